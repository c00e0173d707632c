"""The race checker for Triton, whose compiler gives several threads of a program the same element.

Their accesses are one access in the source. So between the threads of one program:

- stores of one value to one address do not race;
- if several load one address in one instruction, the first is checked as usual, and the others
  race only if a value that they load there is used;
- shared memory is not checked, since only the compiler uses it, and places its barriers.

The barriers that the emulated GPU adds order nothing here, since a real GPU would not have them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import Area, StepEvent, Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.isa.cuda import TRITON_ORDER_BARRIER
from atlasasm.isa.operands import Literal
from atlasasm.runtime.cuda_usage import stored_buffers
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import ATOMIC, BLOCK_ATOMIC, READ, WRITE
from atlasasm.tools.observe.check.racecheck import CONFLICTS, Accesses, Hazards, RaceChecker
from atlasasm.tools.observe.check.undefined import UndefinedValues

_REPEATED_READ = "repeated read"
_ADDED_BARRIER = "bar.sync", (Literal(TRITON_ORDER_BARRIER),)


class TritonRaceChecker(RaceChecker):
    _conflicts = (
        CONFLICTS
        | {kind: (*CONFLICTS[kind], _REPEATED_READ) for kind in (WRITE, ATOMIC, BLOCK_ATOMIC)}
        | {_REPEATED_READ: CONFLICTS[READ]}
    )

    def __init__(self, findings: Findings, *args: Any) -> None:
        super().__init__(*args)
        arrays, stored = self._launch.arrays, stored_buffers(findings.observation.kernel)
        mapped = (self._shadow.of(Area("buffer", arrays[name].handle)) for name in stored)
        self._stored = {x.region for x in mapped if x}  # arguments that overlap share one
        self._loaded = _LoadedValues(findings, self._note_use)
        self._used: set[int] = set()  # the pcs of the repeated reads whose values are used
        self._waiting: dict[int, dict[int, Hazards]] = {}  # by such a pc, then by the other pc
        self._before: Array | None = None  # what a store is about to replace
        self._unchanging: Array = np.empty(0)  # the stamps of the stores that change nothing

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        super().before_transfer(batch, transfer)
        if transfer.stores and transfer.area.kind == "buffer":
            self._before = _bits(transfer.items()).copy()

    def after_step(self, step: StepEvent) -> None:
        instruction = step.operation.instruction
        if (instruction.opcode.name, instruction.operands) != _ADDED_BARRIER:
            super().after_step(step)
        self._loaded.after_step(step)

    def after_batch(self, batch: Batch) -> None:
        super().after_batch(batch)
        self._loaded.after_batch(batch)
        self._waiting.clear()

    def _compare(self, step: StepEvent, accesses: Accesses) -> None:
        transfer, (kind, mapped, offsets, stamps) = step.transfer, accesses
        assert transfer
        is_global_store = kind == WRITE and transfer.area.kind == "buffer"
        if is_global_store or (kind == READ and mapped.region in self._stored):
            keys = [self._stamps.blocks_of(stamps), offsets]
            if kind == WRITE:
                values = _bits(transfer.lanes.flat(as_array(step.values[-1], transfer.lanes)))
                is_kept = (values == self._before) & (values == _bits(transfer.items()))
                keys, self._unchanging = [*keys, values], stamps[is_kept]
            repeats = _repeats(keys)
            if kind == READ and repeats.any():
                self._loaded.mark(repeats, step.group.pc)
                super()._compare(step, accesses.part(repeats)._replace(kind=_REPEATED_READ))
            accesses = accesses.part(~repeats)
        super()._compare(step, accesses)

    def _found(self, hazards: Hazards) -> None:
        if hazards.area.kind == "shared":
            return
        is_foreign = self._stamps.are_foreign(hazards.others, hazards.stamps)
        if _REPEATED_READ in (hazards.kind, hazards.other_kind):
            self._await_use(hazards.part(~is_foreign))  # the first read races with other programs
        elif hazards.kind == hazards.other_kind == WRITE:
            matters = is_foreign | ~np.isin(hazards.stamps, self._unchanging)
            if matters.any():
                super()._found(hazards.part(matters))
        else:
            super()._found(hazards)

    def _await_use(self, hazards: Hazards) -> None:
        if hazards.kind == _REPEATED_READ:
            hazards, reads, writes = hazards._replace(kind=READ), hazards.stamps, hazards.others
        else:
            hazards = hazards._replace(other_kind=READ)
            reads, writes = hazards.others, hazards.stamps
        sites = self._stamps.sites_of(reads)
        for site, first in zip(*np.unique(sites, return_index=True), strict=True):
            part, pc = hazards.part(sites == site), self._stamps.pcs[site]
            if pc in self._used:
                super()._found(part)
            else:
                self._waiting.setdefault(pc, {}).setdefault(
                    self._stamps.pc_of(writes.item(first)), part
                )

    def _note_use(self, pc: int) -> None:
        self._used.add(pc)
        for hazards in self._waiting.pop(pc, {}).values():
            super()._found(hazards)


class _LoadedValues(UndefinedValues):
    """Follows the results of some loads, and tells `on_use` the pc of each one that matters."""

    def __init__(self, findings: Findings, on_use: Callable[[int], None]) -> None:
        super().__init__(findings)
        self._on_use = on_use

    def mark(self, lanes: Array, pc: int) -> None:
        self.add(pc, lanes, lambda: Finding(self._findings.warning("race", pc, "", "")))

    def _report(self, origin: Any, pc: int) -> None:
        self._on_use(origin.key)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _repeats(keys: list[Array]) -> Array:
    """For each lane, whether an earlier one agrees with it in every key."""
    order = np.lexsort(keys)
    repeats = np.zeros(len(order), np.bool_)
    repeats[order[1:]] = np.logical_and.reduce([x[order[1:]] == x[order[:-1]] for x in keys])
    return repeats
