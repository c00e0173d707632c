"""The native engine, with a search before the first launch of each specialisation."""

import math
import threading
from typing import NamedTuple

from atlasasm.compiler.options import Specialisation
from atlasasm.engines.cpu import availability, tuned
from atlasasm.engines.cpu.engine import LoadedKernel, NativeEngine
from atlasasm.engines.cpu.tuned import Settings, Tuning
from atlasasm.engines.tuning.search import tune
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.runtime.launch import Stop
from atlasasm.runtime.launcher import BoundLaunch, PreparedLaunch
from atlasasm.support.forks import delaying_forks

_SIMILAR_SIZE = 4  # launches that differ by no more than this factor


class _NativeCompiler(NamedTuple):
    engine: NativeEngine
    launch: Specialisation

    def render(self, settings: Settings) -> tuple[str, KernelDescriptor]:
        return self.engine.render(self.launch, settings)

    def load(self, settings: Settings, text: str, descriptor: KernelDescriptor) -> LoadedKernel:
        return self.engine.build(self.launch, settings, (text, descriptor))


def _replaces(found: Tuning, kept: Tuning | None) -> bool:
    """A search that was cut short may not have come to the earlier winner."""
    if found.outcome == "no-gain" and kept and (kept.is_complete or kept.outcome == "faster"):
        return found.is_complete
    return found.outcome in ("faster", "no-gain", "different-bits")


class TuningEngine(NativeEngine):
    """A result in the cache saves the search, unless it must search `afresh`."""

    def __init__(
        self, kernel: CheckedKernel, *, threads: int | None, budget: float, afresh: bool
    ) -> None:
        super().__init__(kernel, threads=threads, optimise=True)
        self._budget, self._afresh = budget, afresh
        self._settled: dict[Specialisation, Settings] = {}
        self._searching = threading.Lock()

    def bind(self, prepared: PreparedLaunch) -> BoundLaunch:
        if availability.obstacle() or self._settle(prepared):
            return super().bind(prepared)
        # After a launch that faults, the next one with these shapes is tuned instead.
        bind, bound = super().bind, None

        def run(call: PreparedLaunch) -> Stop | None:
            nonlocal bound
            if bound is None and self._settle(call):
                bound = bind(call)
            return (bound or bind(call)).run(call)

        return BoundLaunch(self.name, run)

    def _settle(self, prepared: PreparedLaunch) -> bool:
        launch = self._specialisation(prepared.launch)
        if launch not in self._settled:
            with delaying_forks(), self._searching:
                if launch not in self._settled:
                    self._choose(launch, prepared)
        return launch in self._settled

    def _choose(self, launch: Specialisation, prepared: PreparedLaunch) -> None:
        key = self._key(launch)
        found = kept = tuned.read(key)
        if found is None or not self._is_enough(found, prepared):
            found = tune(_NativeCompiler(self, launch), prepared, self.threads, self._budget)
            if _replaces(found, kept):
                found = kept = tuned.keep(key, found)
        self.tuning = found
        if found.outcome != "fault":
            self._compiled.pop(launch, None)
            self._settled[launch] = kept.settings if kept else Settings()

    def _is_enough(self, kept: Tuning, prepared: PreparedLaunch) -> bool:
        """Whether a new search would only repeat that one."""
        fewer, more = sorted((kept.lanes, math.prod(prepared.launch.geometry.extent)))
        is_thorough = kept.is_complete or kept.budget >= self._budget
        return is_thorough and more <= _SIMILAR_SIZE * fewer and not self._afresh

    def _settings(self, launch: Specialisation) -> Settings:
        return self._settled.get(launch, Settings())
