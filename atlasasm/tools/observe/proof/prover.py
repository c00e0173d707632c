"""Checks one block of each class in full, and proves that the other blocks add nothing new.

The representatives run together as one batch, under the usual checkers. `SymbolicBlocks` gives the
constraints under which another block does the same, and classes that break them are split. Then
`Footprints` covers what only the whole grid can show. Races within a block count for the whole
class. Any other finding, or a fault, ends the proof, so that a full check reports it.
"""

import math
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NoReturn

from atlasasm.engines.vector import VectorEngine
from atlasasm.engines.vector.batch import batch_start, blocks_per_batch
from atlasasm.engines.vector.events import Area
from atlasasm.engines.vector.interpreter import Interpreter
from atlasasm.engines.vector.scheduler import LOWEST_BLOCK_FROM
from atlasasm.runtime.launch import Geometry, Stop
from atlasasm.runtime.sums import summed_buffers
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.initcheck import checked_outputs
from atlasasm.tools.observe.check.race_reports import RaceReporter
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.check.written_memory import WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof.classes import BlockClass, NoProofError, first_guess
from atlasasm.tools.observe.proof.code import CodeFacts
from atlasasm.tools.observe.proof.footprints import Footprints
from atlasasm.tools.observe.proof.memo import StepMemo
from atlasasm.tools.observe.proof.races import RepresentativeRaces
from atlasasm.tools.observe.proof.symbolic import SymbolicBlocks

# In a smaller launch, a step takes little longer for all the blocks than for a few.
LEAST_LANES = 1 << 14
LEAST_BLOCKS_IN_A_CLASS = 4  # on average
_MOST_CLASSES = 64
_MOST_ROUNDS = 3
_MOST_STEPS = 1 << 19  # a representative may loop for ever, while a lower block would fault
_SHARE_OF_A_TIMEOUT = 1 / 4


class _NoFindings(Findings):
    def add(self, key: Hashable, count: int, describe: Callable[[], Finding]) -> NoReturn:
        raise NoProofError("there is a finding other than a race within a block")


class _NoUndefinedValues(UndefinedValues):
    def add(self, *_: object, **__: object) -> NoReturn:
        raise NoProofError("data may decide whether an undefined value is used")


def is_worth_proving(geometry: Geometry) -> bool:
    is_large = geometry.block_count * geometry.block_size >= LEAST_LANES
    return is_large and len(first_guess(geometry.grid)) <= _most_classes(geometry)


def _most_classes(geometry: Geometry) -> int:
    return min(geometry.block_count // LEAST_BLOCKS_IN_A_CLASS, _MOST_CLASSES)


class Prover:
    """`writable` has the handles of the buffers that the launch may write."""

    def __init__(
        self,
        engine: VectorEngine,
        facts: CodeFacts,
        findings: Findings,
        writable: Collection[int],
        written: WrittenMemory | None,
    ) -> None:
        self._code, self._facts, self._findings = engine.allocated_code, facts, findings
        self._observation, self._launch = findings.observation, findings.observation.launch
        self._writable = writable
        self._written = written if self._observation.image.is_cuda else None
        self._time_in_step = 0  # until which the scheduler of a full check favours no block
        self.classes: Sequence[BlockClass] = ()
        self.footprints = Footprints(self._launch, writable, self._written)

    def prove(self, *observers: LaunchObserver) -> Stop | None:
        """Raises `NoProofError`, or gives a `Stop` after Ctrl-C. It leaves memory as it was."""
        geometry, timeout = self._launch.geometry, self._launch.timeout
        if self._facts.obstacle:
            raise NoProofError(self._facts.obstacle)
        if "nan" not in self._findings.off:
            raise NoProofError("data decides where a NaN is made")
        deadline = math.inf if timeout is None else time.monotonic() + timeout * _SHARE_OF_A_TIMEOUT
        most = min(_most_classes(geometry), blocks_per_batch(self._code, self._launch))
        classes = first_guess(geometry.grid)
        for _ in range(_MOST_ROUNDS):
            if len(classes) > most:
                break
            self.classes = sorted(classes, key=lambda x: x.corner[::-1])
            try:
                if stop := self._run(observers, deadline):
                    self.report(is_complete=False)
                    return stop
            finally:
                self.footprints.restore()
            classes = self._symbolic.constraints.refine(self.classes)
            if len(classes) == len(self.classes):
                self._prove_the_rest()
                return None
        raise NoProofError("too many blocks differ from each other")

    def _run(self, observers: Sequence[LaunchObserver], deadline: float) -> Stop | None:
        launch, rows = self._launch, len(self.classes)
        self._blocks = [x.first_block(launch.geometry.grid) for x in self.classes]
        self.footprints = Footprints(launch, self._writable, self._written)
        none = _NoFindings(self._observation, self._findings.off)
        self._races = races = RepresentativeRaces(rows, none, _NoUndefinedValues)
        lanes = rows * launch.geometry.block_size
        self._symbolic = SymbolicBlocks(
            self._facts, launch.geometry, lanes, self.footprints, races.tables
        )
        interpreter = Interpreter(self._code, launch, chosen=self._blocks)
        others = [*races.checkers.others, *observers]
        memo = StepMemo(interpreter, self._facts, self._symbolic, races, others)

        def keep_going() -> bool:
            memo.skip_repeats()
            if memo.steps < LOWEST_BLOCK_FROM:
                self._time_in_step = races.time
            return memo.steps < _MOST_STEPS and time.monotonic() < deadline

        try:
            interpreter.run(keep_going, [self._symbolic, self.footprints, races, *others, memo])
        except KeyboardInterrupt:
            if stop := interpreter.early_stop("Interrupted"):
                return stop
            raise
        if interpreter.fault or interpreter.next_group:
            raise NoProofError("a block faults, or runs for too long")
        races.finish(is_complete=True)
        return None

    def _prove_the_rest(self) -> None:
        if self._facts.has_calls and self._races.pcs & self._observation.lines.in_toolkit:
            raise NoProofError("a race's line depends on the latest caller of a toolkit function")
        may_part = self._races.have_different_paths or self._symbolic.detours
        if may_part and self._races.may_pair_otherwise(self._time_in_step, self._findings.line_key):
            raise NoProofError("the order of the blocks may decide which accesses are paired")
        outputs = checked_outputs(self._observation)
        is_checked = self._findings.is_enabled("unwritten-output", 0)
        self.footprints.prove(self.classes, [int(x.key) for x in outputs if is_checked])

    def barriers(self) -> frozenset[int] | None:
        """Where barriers make every engine's results those of the vector engine, if any do."""
        image, arrays = self._observation.image, self._launch.arrays
        summed = {Area("buffer", arrays[x.name].handle): x.type for x in summed_buffers(image)}
        for area, ((name, type_), *others) in self._races.atomics.items():
            is_exact = not type_.is_float or (name, type_) == ("atom.add", summed.get(area))
            if others or not is_exact:
                return None
        return self._races.barriers(self._symbolic.detours) if self._facts.is_order_free else None

    def report(self, *, is_complete: bool = True) -> None:
        """Add the races to the findings. Unless `is_complete`, only the representatives' count."""
        checkers, geometry = self._races.checkers, self._launch.geometry
        size = blocks_per_batch(self._code, self._launch)
        self._races.report(
            RaceReporter(self._findings, checkers.stamps, checkers.shadow),
            self._blocks,
            [x.size if is_complete else 1 for x in self.classes],
            [batch_start(geometry, block, size) for block in self._blocks],
        )
