"""Memoises the representatives' steps, since the rounds of a loop mostly repeat each other.

A step that computes, jumps, or accesses shared or local memory is skipped if it has run before in
the same lanes with the same deciding inputs. Its old result is written again. So data goes stale,
but the proof assumes nothing about data, and the representatives' results are thrown away.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.decode import PROVENANCE_KEY
from atlasasm.engines.vector.events import StepEvent
from atlasasm.engines.vector.interpreter import Interpreter
from atlasasm.engines.vector.registers import Registers, TaggedValue
from atlasasm.engines.vector.scheduler import Group
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof.code import CodeFacts
from atlasasm.tools.observe.proof.races import RepresentativeRaces
from atlasasm.tools.observe.proof.strides import Difference
from atlasasm.tools.observe.proof.symbolic import SymbolicBlocks

_MOST_BYTES = 64 << 20
_BYTES_OF_A_STEP = 2048  # without its arrays
_MOST_SKIPPED = 4096  # at once, since a loop may never end


class _Remembered(NamedTuple):
    step: StepEvent
    inputs: list[TaggedValue]  # the key has the ids of their arrays, so they must stay alive
    results: list[tuple[int, TaggedValue]]
    difference: Difference | None


class StepMemo(LaunchObserver):
    """It must see a step after `symbolic` does."""

    def __init__(
        self,
        interpreter: Interpreter,
        facts: CodeFacts,
        symbolic: SymbolicBlocks,
        races: RepresentativeRaces,
        checkers: Sequence[LaunchObserver],
    ) -> None:
        self._interpreter, self._facts = interpreter, facts
        self._symbolic, self._races, self._checkers = symbolic, races, checkers
        self._steps: dict[Hashable, _Remembered] = {}
        self._key: Hashable | None = None  # of the next step
        self._inputs: list[TaggedValue] = []
        self._bytes = 0
        self.steps = 0  # run or skipped

    def skip_repeats(self) -> None:
        batch = self._interpreter.batch
        group, registers, self._key = batch.scheduler.current, batch.registers, None
        if not group or group.pc not in self._facts.memoised or group.depth:
            return
        if not batch.scheduler.is_alone:
            return
        registers.activate(group.lanes, batch.compaction)
        pc, limit = group.pc, self.steps + _MOST_SKIPPED
        shown: list[StepEvent] = []  # the checker of barriers needs each loop's turns and last work
        while (found := self._find(pc, group, registers)) and self.steps < limit:
            step, _, results, difference = found
            for key, value in results:
                registers.write(key, value)
            if difference is not None:
                self._symbolic.registers[results[0][0]] = difference
            if step.transfer and step.transfer.area.kind == "shared":
                self._races.after_step(step)
            pc = step.successors[0].pc
            if step.transfer or pc in self._facts.labels:
                if step.transfer and shown and shown[-1].successors[0].pc not in self._facts.labels:
                    shown.pop()
                shown.append(step)
            self.steps += 1
        for step in shown:
            for checker in self._checkers:
                checker.after_step(step)
        if pc != group.pc:
            batch.scheduler.current = group._replace(pc=pc)
            if batch.code[pc].is_warp:
                self._interpreter.resolve_next_group()

    def _find(self, pc: int, group: Group, registers: Registers) -> _Remembered | None:
        self._key = None
        if (keys := self._facts.memoised.get(pc)) is None or pc in self._symbolic.detours:
            return None
        # These are all the lanes that still run, so their number tells which they are.
        parts: list[Hashable] = [pc, group.lanes.shape]
        self._inputs = [registers.read(key) for key in keys]
        for key, (data, _, _) in zip(keys, self._inputs, strict=True):
            difference = self._symbolic.registers.get(key)
            if isinstance(difference, np.ndarray):
                return None
            if isinstance(data, np.ndarray):
                parts += (data.tobytes() if data.size == 1 else id(data)), difference
            else:
                parts += data, difference
        self._key = tuple(parts)
        return self._steps.get(self._key)

    def after_step(self, step: StepEvent) -> None:
        operation, registers, key = step.operation, step.batch.registers, step.operation.result_key
        self.steps += 1
        if self._key is None or len(step.successors) > 1 or not step.batch.scheduler.is_alone:
            return
        difference = None if key is None else self._symbolic.registers.get(key)
        if isinstance(difference, np.ndarray):
            return
        is_global = step.transfer and step.transfer.area.kind == "buffer"
        if is_global or step.group.pc in self._symbolic.detours:
            return
        keys = [] if key is None else [key, *[PROVENANCE_KEY + key] * bool(operation.derivation)]
        results = [(x, registers.read(x)) for x in keys]
        if self._bytes > _MOST_BYTES:
            self._steps, self._bytes = {}, 0
        arrays = (
            x for x in (*step.values, *(x.data for _, x in results)) if isinstance(x, np.ndarray)
        )
        self._bytes += _BYTES_OF_A_STEP + sum(x.nbytes for x in arrays)
        self._steps[self._key] = _Remembered(step, self._inputs, results, difference)
