"""Checks for reads of uninitialised memory, and for output elements that are never written."""

import math

import numpy as np

from atlasasm.engines.vector.accessors import Gather
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import Area, StepEvent
from atlasasm.engines.vector.values import Array
from atlasasm.isa.cuda import ZEROED_SHARED
from atlasasm.isa.elements import RecordType, number_offsets
from atlasasm.isa.python_terms import in_source_terms
from atlasasm.isa.signature import Buffer
from atlasasm.support.diagnostics import Diagnostic
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import WRITE, WRITES, action_of
from atlasasm.tools.observe.check.shadow_memory import ShadowMemory
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.observation import LaunchObserver, Observation
from atlasasm.tools.observe.records import lane_record

_CHUNK = 1 << 18
_HINTS = {
    "unwritten-read": "write it first; or declare it .inout, if it has content before the launch",
    "unwritten-shared": "it is zero here, but undefined on a GPU: write it first",
    "unwritten-local": "it is zero here, but undefined on a GPU: write it first",
}


def checked_outputs(observation: Observation) -> dict[Area, Buffer]:
    return {
        observation.catalog.arrays[buffer.name].area: buffer
        for buffer in observation.image.signature.buffers
        if buffer.direction == "out" and not buffer.merge
    }


class InitChecker(LaunchObserver):
    """Outputs accessed only by atomics are exempt, since they start from zero on purpose."""

    def __init__(
        self, findings: Findings, shadow: ShadowMemory, undefined: UndefinedValues | None
    ) -> None:
        self._findings, self._shadow, self._undefined = findings, shadow, undefined
        self._catalog = findings.observation.catalog
        self._outputs = checked_outputs(findings.observation)
        self._accessed_by_atomics: set[Area] = set()

    def after_step(self, step: StepEvent) -> None:
        transfer, pc = step.transfer, step.group.pc
        if transfer is None or not transfer.loads:
            return
        area = transfer.area
        if step.operation.instruction.is_atomic and area.kind != "shared":
            self._accessed_by_atomics.add(area)
        kind = "unwritten-shared" if area.kind == "shared" else "unwritten-read"
        is_checked = (
            area.kind == "shared" and area.key not in ZEROED_SHARED
        ) or area in self._outputs
        is_exempt = not is_checked or area in self._accessed_by_atomics
        if is_exempt or not self._findings.is_enabled(kind, pc):
            return
        mapped = self._shadow.of(area, step.batch)
        assert mapped
        offsets, size = transfer.offsets() + mapped.start, transfer.type.size
        unwritten = mapped.region.unwritten(offsets, size)
        if self._undefined and unwritten.any():  # a word of a struct may end in padding
            unwritten = mapped.region.unwritten(offsets, 1)
        _report_reads(self._findings, kind, step, unwritten, self._undefined)

    def finish(self, *, is_complete: bool) -> None:
        if is_complete and self._findings.is_enabled("unwritten-output", 0):
            for area, buffer in self._outputs.items():
                self._check_output(area, buffer)

    def _check_output(self, area: Area, buffer: Buffer) -> None:
        mapped, array = self._shadow.of(area), self._catalog.by_area[area]
        assert mapped
        if WRITE not in mapped.region.tables and mapped.region.tables.keys() & WRITES:
            return
        starts, step = np.array(number_offsets(buffer.element)), buffer.element.size
        total = math.prod(buffer.outer(array.shape)) * len(starts)
        is_record = isinstance(buffer.holds, RecordType)  # then padding does not count
        count = 0
        ends: list[int] = []
        for low in range(0, total, _CHUNK):
            numbers = np.arange(low, min(low + _CHUNK, total))
            if len(starts) == 1:
                offsets = numbers * step + starts[0]
            else:
                offsets = numbers // len(starts) * step + starts[numbers % len(starts)]
            found = offsets[
                mapped.region.unwritten(offsets + mapped.start, 1 if is_record else step)
            ]
            count += len(found)
            ends += found[[0, -1]].tolist() if len(found) else []
        if not count:
            return
        first, last = (self._catalog.byte_name(area, 0, ends[end]) for end in (0, -1))
        message = f"{first} is never written"
        if count > 1:
            noun = "values" if is_record else "elements"
            share = f"{count:,} of the {total:,} {noun} of {array.name}"
            message = f"{share} are never written: the first is {first}, the last {last}"
        hint = "check the launch and the bounds tests; if it is meant, use .nowarn unwritten-output"
        hint = in_source_terms(hint, buffer.location)
        warning = Diagnostic("warning", "unwritten-output", message, buffer.location, hint=hint)
        self._findings.add(("unwritten-output", area), count, lambda: Finding(warning))


class LocalInitChecker(LaunchObserver):
    """Keeps a byte for each byte of the local arrays, which is all ones once that is written."""

    def __init__(self, findings: Findings, undefined: UndefinedValues | None) -> None:
        self._findings, self._undefined = findings, undefined
        self._written: dict[Area, Array] = {}

    def before_frame(self, batch: Batch, area: Area, offsets: Array, size: int) -> None:
        if (written := self._written.get(area)) is not None:
            written[offsets // written.shape[1]] = 0

    def after_batch(self, batch: Batch) -> None:
        self._written.clear()

    def after_step(self, step: StepEvent) -> None:
        transfer = step.transfer
        if transfer is None or transfer.area.kind != "local":
            return
        if transfer.area not in self._written:
            shape = step.batch.local[str(transfer.area.key)].table.shape
            self._written[transfer.area] = np.zeros(shape, np.uint8)
        dtype, ones = np.dtype(f"u{transfer.type.size}"), transfer.type.mask
        items = Gather.of_bytes(self._written[transfer.area].reshape(-1), dtype, transfer.offsets())
        if transfer.loads and self._findings.is_enabled("unwritten-local", step.group.pc):
            unwritten = items.read() & 1 == 0 if self._undefined else items.read() != ones
            _report_reads(self._findings, "unwritten-local", step, unwritten, self._undefined)
        if transfer.stores:
            items.write(np.full(transfer.lanes.count, ones, dtype))


def _report_reads(
    findings: Findings,
    kind: str,
    step: StepEvent,
    unwritten: Array,
    undefined: UndefinedValues | None,
) -> None:
    def describe() -> Finding:
        pc, gid, _, _, address, _ = lane_record(step, int(unwritten.argmax()))
        assert address and step.transfer
        catalog, instruction = findings.observation.catalog, step.operation.instruction
        element = catalog.item_name(address, pc)
        verb = "atomically updates" if step.transfer.stores else "reads"
        message = f"{catalog.lane_name(gid)} {verb} {element}, which nothing has written"
        hint = in_source_terms(_HINTS[kind], findings.observation.image.locations[pc])
        warning = findings.warning(kind, pc, message, hint)
        return Finding(warning, (findings.access(action_of(instruction), pc, gid, element),))

    if count := int(np.count_nonzero(unwritten)):
        assert step.transfer
        key = kind, findings.line_key(step.group.pc), step.transfer.area
        if undefined and not step.transfer.stores:
            undefined.add(key, unwritten, describe)
        else:
            findings.add(key, count, describe)
