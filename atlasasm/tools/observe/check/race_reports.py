"""The report of a race: both accesses, why nothing orders them, and how to fix it."""

import functools

import numpy as np

from atlasasm.engines.vector.events import POOLS, Area
from atlasasm.isa.operands import BufferName, array_of
from atlasasm.runtime.pointer_targets import pointer_targets
from atlasasm.support.diagnostics import Location, Note, expansion_notes, listed
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import (
    ATOMIC,
    ATOMIC_READ,
    BLOCK_ATOMIC,
    BLOCK_ATOMIC_READ,
    READ,
    WRITE,
)
from atlasasm.tools.observe.check.race_hints import HintedAccess, explain_race
from atlasasm.tools.observe.check.racecheck import FREE, Hazards
from atlasasm.tools.observe.check.shadow_memory import ShadowMemory
from atlasasm.tools.observe.check.stamps import Stamps
from atlasasm.tools.observe.records import shared_stride

VERBS = {
    READ: "reads",
    WRITE: "writes",
    FREE: "frees",
    **dict.fromkeys((ATOMIC, BLOCK_ATOMIC), "atomically updates"),
    **dict.fromkeys((ATOMIC_READ, BLOCK_ATOMIC_READ), "atomically reads"),
}


class RaceReporter:
    def __init__(self, findings: Findings, stamps: Stamps, shadow: ShadowMemory) -> None:
        self._findings, self._stamps, self._shadow = findings, stamps, shadow
        self._observation = findings.observation

    def add(self, hazards: Hazards, weight: int = 1) -> None:
        """Group by pair of lines, and by whether the race is within a block or between two.

        Each hazard counts as `weight` cases.
        """
        findings, layout = self._findings, self._stamps
        pc = layout.pc_of(hazards.stamps.item(0))
        is_foreign = layout.are_foreign(hazards.others, hazards.stamps)
        categories = 2 * layout.sites_of(hazards.others) + is_foreign
        counts = np.bincount(categories.astype(np.intp))
        for category in counts.nonzero()[0].tolist():
            index = int((categories == category).argmax())
            other_pc = layout.pc_of(hazards.others.item(index))
            if findings.is_enabled("race", pc, other_pc):
                lines = frozenset(map(findings.line_key, (pc, other_pc)))
                key = "race", lines, self._shadow.identity(hazards.area), category % 2
                describe = functools.partial(self._describe, hazards, index)
                findings.add(key, weight * int(counts[category]), describe)

    def _describe(self, hazards: Hazards, index: int) -> Finding:
        findings, catalog, layout = self._findings, self._observation.catalog, self._stamps
        stamps = hazards.stamps.item(index), hazards.others.item(index)
        (pc, other_pc), (gid, other_gid) = map(layout.pc_of, stamps), map(layout.gid_of, stamps)
        element, other_element = self._elements(hazards, hazards.bytes.item(index), pc, other_pc)
        accesses = (
            findings.access(_action(hazards.kind), pc, gid, element),
            findings.access(_action(hazards.other_kind), other_pc, other_gid, other_element),
        )
        own = f"{catalog.lane_name(gid)} {VERBS[hazards.kind]} {element}"
        if hazards.kind == FREE:
            own = f"{catalog.lane_name(gid)} frees the pool of {element}"
        other = f"{catalog.lane_name(other_gid)} {VERBS[hazards.other_kind]} {other_element}"
        at, other_at = map(self._observation.lines.location, (pc, other_pc))
        notes = other_access_notes(other, other_at, is_same=pc == other_pc)
        arguments = self._two_arguments(pc, other_pc)
        if arguments:
            notes.insert(0, Note(f"{arguments} are the same memory, passed twice"))
        elif element != other_element:
            notes.append(Note("those are the same memory, passed twice"))
        later, earlier = (
            HintedAccess(point, x.block, x.lane, location, element, catalog.geometry.block_size)
            for point, location, x in zip((pc, other_pc), (at, other_at), accesses, strict=True)
        )
        order = self._shadow.order
        lacking = order.lacking(hazards.others[[index]], hazards.stamps[[index]]) if order else None
        reason, hint = explain_race(self._observation.kernel, earlier, later, lacking)
        if arguments:
            hint = f"pass separate arrays for {arguments}"
        return Finding(findings.warning("race", pc, f"race: {own}", hint, *notes, reason), accesses)

    def _two_arguments(self, *pcs: int) -> str | None:
        """Such as "u and v", if the accesses are known to go through different arguments."""
        kernel, image = self._observation.kernel, self._observation.image
        targets, found = pointer_targets(kernel), set[object]()
        for pc in pcs:
            memory = image.code[pc].memory
            arrays = targets.get(pc, [memory and array_of(memory)])
            if len(arrays) != 1:
                return None
            found.update(arrays)
        names = [x for x in image.buffers if BufferName(x) in found]
        cuda = image.kernel.cuda
        spellings = {x.name: x.spelling for x in cuda.arguments} if cuda else {}
        return listed([spellings.get(x) or x for x in names]) if len(names) == 2 else None

    def _elements(self, hazards: Hazards, byte: int, pc: int, other_pc: int) -> tuple[str, str]:
        catalog, area, owner = self._observation.catalog, hazards.area, 0
        if area.kind == "shared":
            byte %= shared_stride(hazards.batch, area)
        elif area == POOLS:
            assert hazards.batch.launch.memory.pools
            owner, byte = hazards.batch.launch.memory.pools.holder_of(byte)
        element = catalog.byte_name(area, owner, byte, pc)
        memory = self._observation.image.code[other_pc].memory
        if memory and isinstance(named := array_of(memory), BufferName):
            other_area: Area = catalog.arrays[named.name].area
            mapped, other = self._shadow.of(area), self._shadow.of(other_area)
            assert mapped and other
            offset = mapped.start + byte - other.start
            return element, catalog.byte_name(other_area, 0, offset, other_pc)
        return element, element


def _action(kind: str) -> str:
    return kind if kind in (READ, WRITE, FREE) else ATOMIC


def other_access_notes(access: str, location: Location, *, is_same: bool) -> list[Note]:
    """The notes on a race's earlier access. `is_same` tells that both have the same pc."""
    if is_same:
        unit = "statement" if location.source.is_compiled else "instruction"
        return [Note(f"{access} in the same {unit}")]
    return [Note(f"{access} here", location), *expansion_notes(location)]
