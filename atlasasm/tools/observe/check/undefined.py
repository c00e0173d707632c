"""Follows undefined values through a CUDA kernel, to report only those that matter.

Correct code reads such values: the optimiser hoists a load above its condition, a struct is copied
with its padding, and a reduction shuffles from idle lanes and discards what it gets. As in
Valgrind's Memcheck, a value matters once it decides a branch or an address, or leaves the kernel.
But one from global memory may go back there as a copy, whose later reads are followed in turn.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.decode import DecodedOp
from atlasasm.engines.vector.events import Area, StepEvent, Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.isa.opcode import Effect
from atlasasm.support.diagnostics import Note
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.observation import LaunchObserver

_ORIGIN = np.uint32  # 0 for a defined value, or else 1 plus the index of its `_Origin`
# High bits say what has happened to it since, so that `maximum` keeps the graver.
_MIXED, _SHIFTED, _COMPUTED = (_ORIGIN(1 << bit) for bit in (29, 30, 31))
_NUMBER = _MIXED - _ORIGIN(1)
_COPYING = ("mov", "bitcast")
# These pack fields and set bit fields, so some bits of their result may be defined and used.
_MIXING = ("cvt", "and", "or", "shr")
_USES = Effect.BRANCHES | Effect.PRINTS


@dataclass
class _Origin:
    key: Hashable
    finding: Finding
    may_be_copied: bool
    unreported: int = 0


class UndefinedValues(LaunchObserver):
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._origins: list[_Origin] = []
        self._numbers: dict[Hashable, int] = {}
        self._registers: dict[int, Array] = {}  # by slot, then by lane id
        self._memory: dict[Area, Array] = {}  # by the offset of a stored value
        self._made: Array | None = None  # in this step, for each of its lanes
        # It is told which lanes of a store to global memory copy an undefined value.
        self.on_copy: Callable[[Transfer, Array], None] = lambda transfer, is_copy: None

    def add(
        self,
        key: Hashable,
        is_undefined: Array,
        describe: Callable[[], Finding],
        may_be_copied: bool = False,
    ) -> None:
        """This step's result is undefined in some of its lanes. It is a finding if it is used."""
        if key not in self._numbers:
            self._origins.append(_Origin(key, describe(), may_be_copied))
            self._numbers[key] = len(self._origins)
        number = self._numbers[key]
        self._origins[number - 1].unreported += int(np.count_nonzero(is_undefined))
        self._made = is_undefined.astype(_ORIGIN) * _ORIGIN(number)

    def after_batch(self, batch: Batch) -> None:
        self._registers.clear()
        self._memory.clear()

    def after_step(self, step: StepEvent) -> None:
        made, self._made = self._made, None
        operation, ids = step.operation, step.group.lanes.ids
        is_stored = step.transfer and step.transfer.area in self._memory
        if made is None and not is_stored and not self._registers:
            return
        slot = step.batch.registers.slot
        keys = [*(x.key for x in operation.inputs), operation.result_key]
        keys = [None if x is None else slot(x) for x in keys]
        if made is None and not is_stored and self._registers.keys().isdisjoint(keys):
            return
        none = np.zeros(len(ids), _ORIGIN)
        inputs = [self._registers[x][ids] if x in self._registers else none for x in keys[:-1]]
        result = self._result(step, inputs, none)
        if made is not None:
            result = np.where(made, made, result)
        if (key := keys[-1]) is not None and (key in self._registers or result.any()):
            if key not in self._registers:
                self._registers[key] = np.zeros(step.batch.layout.size, _ORIGIN)
            self._registers[key][ids] = result

    def _result(self, step: StepEvent, inputs: list[Array], none: Array) -> Array:
        opcode, lanes = step.operation.instruction.opcode, step.group.lanes
        if step.transfer:
            return self._transfer(step, step.transfer, inputs, none)
        if opcode.name == "sel":
            chosen = np.where(lanes.flat(as_array(step.values[0], lanes)), *inputs[1:])
            return np.where(inputs[0], inputs[0], chosen)
        if opcode.name.startswith("shfl.") and (meeting := step.meeting):
            key = step.operation.inputs[0].key
            if (
                key is None
                or (origins := self._registers.get(step.batch.registers.slot(key))) is None
            ):
                return none
            sources = meeting.sources()[meeting.lanes.ids.searchsorted(lanes.ids)]
            return np.where(sources < 0, none, origins.take(sources, mode="clip"))
        any_input: Array = reduce(np.maximum, inputs, none)
        if opcode.effects & _USES:
            self._use(step, any_input)
        elif opcode.name.partition(".")[0] == "and" or opcode.name == "or.pred":
            # The optimiser turns `a && b` into this, and a defined operand may settle it.
            for own, value in zip(inputs, step.values, strict=True):
                settles = lanes.flat(as_array(value, lanes)) == (opcode.name == "or.pred")
                any_input = np.where(settles & (own == 0), none, any_input)
        return np.where(any_input, _changed(any_input, step.operation), none)

    def _transfer(
        self, step: StepEvent, transfer: Transfer, inputs: list[Array], none: Array
    ) -> Array:
        is_private = transfer.area.kind in ("shared", "local")
        is_store = transfer.stores and not transfer.loads
        self._use(step, reduce(np.maximum, inputs[:-1] if is_store else inputs, none))
        if not is_private:
            if is_store and inputs[-1].any():
                self._store_global(step, transfer, inputs[-1])
            return none
        area, batch = transfer.area, step.batch
        if area not in self._memory:
            if not (is_store and inputs[-1].any()):
                return none
            name = str(area.key)
            table = batch.shared[name] if area.kind == "shared" else batch.local[name].table
            self._memory[area] = np.zeros(table.size, _ORIGIN)
        if is_store:
            self._memory[area][transfer.offsets()] = inputs[-1]
        found: Array = self._memory[area][transfer.offsets()]
        return found

    def _store_global(self, step: StepEvent, transfer: Transfer, origins: Array) -> None:
        may_be_copied = np.array([False, *(x.may_be_copied for x in self._origins)])
        is_excused = may_be_copied[origins & _NUMBER] & (origins < _SHIFTED)
        self.on_copy(transfer, is_excused & (origins < _MIXED))
        origins = origins * ~is_excused
        if origins.any() and not self._is_padding(step, transfer, origins):
            self._use(step, origins)

    def _is_padding(self, step: StepEvent, transfer: Transfer, origins: Array) -> bool:
        names, pc = self._findings.observation.catalog.cuda, step.group.pc
        assert names
        offset = transfer.offsets().item(origins.argmax())
        array = names.array(*transfer.area, offset, pc)
        return names.is_padding(array, offset, transfer.type.size, pc)

    def _use(self, step: StepEvent, origins: Array) -> None:
        for number in np.unique(origins[origins != 0] & _NUMBER).tolist():
            self._report(self._origins[number - 1], step.group.pc)

    def _report(self, origin: _Origin, pc: int) -> None:
        def describe() -> Finding:
            diagnostic, at = origin.finding.diagnostic, findings.observation.lines.location(pc)
            if diagnostic.location and diagnostic.location[:2] != at[:2]:
                notes = (*diagnostic.notes, Note("the undefined value is used here", at))
                diagnostic = replace(diagnostic, notes=notes)
            return replace(origin.finding, diagnostic=diagnostic)

        findings = self._findings
        findings.add(origin.key, origin.unreported, describe)
        origin.unreported = 0


def _changed(origins: Array, operation: DecodedOp) -> Array:
    """A left shift may be a multiplication, until an `or` of two values shows that it packs."""
    instruction, name = operation.instruction, operation.instruction.opcode.name
    if name in _COPYING:
        return origins
    if name == "or" and all(x.key is not None for x in operation.inputs):
        return origins & ~_SHIFTED | _MIXED
    is_float = any(x and x.is_float for x in (instruction.type, instruction.source_type))
    if name in _MIXING and not is_float:
        return origins | _MIXED
    return origins | (_SHIFTED if name == "shl" else _COMPUTED)
