"""A check that skips the blocks which are proved to repeat others, and runs them unobserved."""

import contextlib
import functools
from dataclasses import replace
from typing import NamedTuple

from atlasasm.api.engines import EngineSelector
from atlasasm.engines.vector import VectorEngine
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.launch import Stop
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.snapshots import written_handles
from atlasasm.support.errors import AtlasError
from atlasasm.tools.observe.check.findings import Findings
from atlasasm.tools.observe.check.written_memory import WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof.classes import NoProofError
from atlasasm.tools.observe.proof.code import CodeFacts, with_barriers
from atlasasm.tools.observe.proof.prover import Prover


class Proof(NamedTuple):
    """Of a launch's `blocks`, so many were `checked` in full. `engine` computed the results."""

    blocks: int
    checked: int
    engine: str

    def __str__(self) -> str:
        return (
            f"{self.checked} of the {self.blocks:,} blocks were checked, and the others are proved "
            f"to repeat them. The engine {self.engine} computed the results"
        )


@functools.lru_cache(maxsize=32)
def _analysed(kernel: CheckedKernel) -> tuple[VectorEngine, CodeFacts]:
    engine = VectorEngine(kernel)
    return engine, CodeFacts(kernel, engine.allocated_code)


@functools.lru_cache(maxsize=32)
def _ordered(
    kernel: CheckedKernel, barriers: frozenset[int], engines: EngineSelector
) -> tuple[EngineSelector, list[int]]:
    changed, origins = with_barriers(kernel, barriers)
    return engines.for_kernel(changed), origins


class ProvedCheck:
    """`observers` see only the steps of the blocks that are checked."""

    def __init__(
        self,
        findings: Findings,
        written: WrittenMemory | None,
        engines: EngineSelector,
        observers: tuple[LaunchObserver, ...],
    ) -> None:
        self._findings, self._written, self._engines = findings, written, engines
        self._observers, self._kernel = observers, findings.observation.kernel
        self.proof: Proof | None = None
        self.obstacle: str | None = None  # why there is no proof

    def run(self, prepared: PreparedLaunch) -> Stop | None:
        """Without a proof, the findings' own observation sees the whole launch."""
        observation, (vector, facts) = self._findings.observation, _analysed(self._kernel)
        prover = Prover(vector, facts, self._findings, written_handles(prepared), self._written)
        try:
            stop = prover.prove(*self._observers) or self._run_unobserved(prepared, vector, prover)
        except NoProofError as error:
            self.obstacle = str(error)
        else:
            observation.observers.clear()
            return stop
        del prover  # with its copies of the buffers
        return vector.run(prepared.launch, [observation])

    def _run_unobserved(
        self, prepared: PreparedLaunch, vector: VectorEngine, prover: Prover
    ) -> Stop | None:
        barriers, origins, bound = prover.barriers(), None, vector.bind(prepared)
        if barriers is not None and not self._engines.is_on_device:
            engines, moved = self._engines, None
            if barriers:
                engines, moved = _ordered(self._kernel, barriers, engines)
            # A check needs no compiler, and the proof names the engine that ran.
            with contextlib.suppress(AtlasError):
                bound, origins = engines.bind(prepared, is_checked=True), moved
        stop = bound.run(prepared)
        if stop and stop.kind not in ("Timeout", "Interrupted"):
            prover.footprints.restore()
            raise NoProofError("a block faults")
        prover.report(is_complete=not stop)
        if stop and origins:
            return replace(stop, pc=origins[stop.pc], calls=tuple(origins[x] for x in stop.calls))
        if not stop:
            prover.footprints.note_writes()
            blocks = prepared.launch.geometry.block_count
            self.proof = Proof(blocks, len(prover.classes), bound.engine_name)
        return stop
