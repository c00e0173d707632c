"""Checks for reads of an emulated GPU's memory that nothing has written since it was allocated."""

from collections import Counter
from functools import cache

import numpy as np

from atlasasm.engines.vector.accessors import Gather
from atlasasm.engines.vector.events import Area, StepEvent, Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.support.diagnostics import Note
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import action_of
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.check.written_memory import COPY_OF_UNWRITTEN, WRITTEN, WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.records import lane_record

_KIND = "unwritten-global"
_HINT = "it is zero here, but undefined on a GPU: fill it, or copy to it, before the launch"


class GlobalInitChecker(LaunchObserver):
    """An item is undefined only if none of its bytes is written, since some may be padding."""

    def __init__(
        self, findings: Findings, undefined: UndefinedValues, memory: WrittenMemory
    ) -> None:
        self._findings, self._undefined, self._memory = findings, undefined, memory
        self._buffers = findings.observation.launch.memory.buffers
        self._states = cache(lambda area: memory.states(self._data(area)))
        self._stored: Counter[Area] = Counter()
        undefined.on_copy = self._note_copy

    def after_step(self, step: StepEvent) -> None:
        transfer = step.transfer
        if transfer is None or (states := self._states_of(transfer)) is None:
            return
        ones = _each_byte(WRITTEN, transfer)
        if transfer.loads and self._findings.is_enabled(_KIND, step.group.pc):
            found = states.read()
            if (is_unwritten := found & ones == 0).any():
                self._report(step, transfer, is_unwritten, found)
        if transfer.stores:
            states.write(np.asarray(ones))
            self._stored[transfer.area] += transfer.lanes.count * transfer.type.size

    def finish(self, *, is_complete: bool) -> None:
        for area, count in self._stored.items():
            self._memory.note_writes(self._data(area), count)

    def _data(self, area: Area) -> Array:
        return self._buffers[int(area.key)].data

    def _states_of(self, transfer: Transfer) -> Gather | None:
        if transfer.area.kind != "buffer" or (states := self._states(transfer.area)) is None:
            return None
        return Gather.of_bytes(states, np.dtype(f"u{transfer.type.size}"), transfer.offsets())

    def _note_copy(self, transfer: Transfer, is_copy: Array) -> None:
        if states := self._states_of(transfer):
            self._memory.copies += 1
            states.items[states.indices[is_copy]] = _each_byte(COPY_OF_UNWRITTEN, transfer)

    def _report(
        self, step: StepEvent, transfer: Transfer, is_unwritten: Array, states: Array
    ) -> None:
        findings, instruction = self._findings, step.operation.instruction

        def describe() -> Finding:
            index = int(is_unwritten.argmax())
            pc, gid, _, _, address, _ = lane_record(step, index)
            assert address
            catalog = findings.observation.catalog
            element = catalog.item_name(address, pc)
            verb = "atomically updates" if transfer.stores else "reads"
            what = "is a copy of memory that nothing had" if states[index] else "nothing has"
            message = f"{catalog.lane_name(gid)} {verb} {element}, which {what} written"
            origin = self._memory.origin(self._data(transfer.area))
            notes = [Note(f"the memory is from {origin}")] if origin not in element else []
            warning = findings.warning(_KIND, pc, message, _HINT, *notes)
            return Finding(warning, (findings.access(action_of(instruction), pc, gid, element),))

        key = _KIND, findings.line_key(step.group.pc), transfer.area
        if transfer.stores and instruction.opcode.name != "atom.exch":
            findings.add(key, int(np.count_nonzero(is_unwritten)), describe)
        else:
            self._undefined.add(key, is_unwritten, describe, may_be_copied=True)


def _each_byte(state: int, transfer: Transfer) -> np.unsignedinteger:
    size = transfer.type.size
    return np.frombuffer(bytes([state]) * size, f"u{size}")[0]  # type: ignore[no-any-return]
