"""The engines by name, and the choice that `auto` makes."""

import importlib
import math
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from atlasasm.api.costs import LOADING_SECONDS, Costs
from atlasasm.api.race_guard import RaceGuard
from atlasasm.engines.cpu import availability
from atlasasm.engines.loading import factory_for
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.launcher import BoundLaunch, Engine, PreparedLaunch
from atlasasm.runtime.strided_names import unit_strides
from atlasasm.support.forks import delaying_forks

if TYPE_CHECKING:
    from atlasasm.engines.cpu.engine import CpuEngine, NativeEngine
    from atlasasm.engines.cpu.tuned import Tuning
    from atlasasm.engines.vector import VectorEngine

_MOST_BOUND_LAUNCHES = 32

# So that `auto` finds the code that another `compile` of the kernel has loaded.
_native_engines: "weakref.WeakValueDictionary[object, NativeEngine]" = weakref.WeakValueDictionary()


@delaying_forks()
def _vector_engine(kernel: CheckedKernel, optimise: bool) -> "VectorEngine":
    from atlasasm.engines.vector import VectorEngine

    return VectorEngine(kernel, optimise=optimise)


@delaying_forks()
def _on_cpu(kernel: CheckedKernel, *, threads: int | None, optimise: bool) -> Engine:
    from atlasasm.engines.cpu.c_engine import CEngine

    return CEngine(kernel, threads=threads, optimise=optimise)


def _on_device(name: str, kernel: CheckedKernel, *, threads: int | None, optimise: bool) -> Engine:
    from atlasasm.engines.device.engine import DeviceEngine

    device = importlib.import_module(f"atlasasm.engines.device.{name}").default_device()
    return DeviceEngine(kernel, device, optimise=optimise)


# The engines that `auto` never chooses.
FACTORIES: dict[str, Callable[..., Engine]] = {
    "c": _on_cpu,
    **{name: partial(_on_device, name) for name in ("opencl", "cuda")},
}


def engine_names() -> tuple[str, ...]:
    return "auto", "native", "vector", *FACTORIES


class Search(NamedTuple):
    """A request to tune, for `budget` seconds. With `afresh`, an earlier result is replaced."""

    budget: float
    afresh: bool = False


class EngineSelector:
    """One kernel's engines, each made when it is first chosen, and its bound launches.

    Unless `tune` is a `Search`, it says whether to use the results of earlier ones.
    """

    def __init__(
        self,
        kernel: CheckedKernel,
        name: str,
        *,
        threads: int | None,
        optimise: bool,
        tune: Search | bool = True,
    ) -> None:
        if isinstance(tune, Search) and name == "auto":
            if factory_for(kernel):
                hint = "atlas-build --tune tunes it, and the engine native compiles it afresh"
                raise ArgumentError("a package's code is already built", hint=hint)
            name = "native"
        self.for_windows: EngineSelector | None = None  # of the kernel as a stream rewrites it
        self._tune = tune
        self._kernel = kernel
        self._name = name
        self._threads = threads
        self._optimise = optimise
        self._vector_seconds = 0.0  # estimated, of all launches so far; infinite once native wins
        self._vector = cache(partial(_vector_engine, kernel, optimise))
        self._race_guard = RaceGuard(kernel, self._vector)
        self._unit_strides = unit_strides(kernel.image)
        self._bound: dict[object, BoundLaunch] = {}
        self.keyed_scalars = {*self._race_guard.watched_parameters, *dict(self._unit_strides)}
        self.keys_scalars = bool(self.keyed_scalars)

    def scalars_key(self, scalars: Mapping[str, int]) -> tuple[object, ...]:
        """Calls of one binding share a bound launch if they agree in this."""
        guard = self._race_guard
        # The native engine compiles for unit strides.
        strides = [scalars[name] == size for name, size in self._unit_strides]
        return guard.watches_parameters and guard.parameter_key(scalars), *strides

    def cached(self, prepared: PreparedLaunch) -> BoundLaunch | None:
        """The bound launch for a call, if nothing is left to decide or to check for it."""
        return self._bound.get(self._key(prepared))

    def _key(self, prepared: PreparedLaunch) -> object:
        binding = prepared.binding
        return (binding, self.scalars_key(prepared.scalars)) if self.keys_scalars else binding

    def bind(self, prepared: PreparedLaunch, is_checked: bool = False) -> BoundLaunch:
        """The bound launch for a call, from the cache if an earlier call was like it."""
        bound = self._bound.get(key := self._key(prepared))
        if bound is None:
            bound = self.choose(prepared.launch, 1, is_checked).bind(prepared)
            # Later calls skip `choose`, so it must have nothing left to decide or to check.
            may_change = self._name == "auto" and bound.engine_name == "vector"
            if not may_change and self._race_guard.is_settled(prepared.launch):
                if len(self._bound) >= _MOST_BOUND_LAUNCHES:
                    self._bound.clear()
                self._bound[key] = bound
        return bound

    def for_kernel(self, kernel: CheckedKernel) -> "EngineSelector":
        """A selector with the same options."""
        return EngineSelector(kernel, self._name, threads=self._threads, optimise=self._optimise)

    def choose(self, launch: Launch, count: int = 1, is_checked: bool = False) -> Engine:
        """The engine for `count` launches like this one.

        A race on shared memory raises a `Fault`, unless a `Check` has already reported it.
        """
        if not is_checked:
            self._race_guard.check(launch)
        if self._fixed:
            return self._fixed
        if self._name == "native" or (self._name == "auto" and self._compiling_pays(launch, count)):
            return self._native
        return self._vector()

    @property
    def cpu_engine(self) -> "CpuEngine | None":
        """The engine for a long launch, if that runs compiled code on this processor."""
        from atlasasm.engines.cpu.engine import CpuEngine

        if self._name not in ("auto", "native", "c") or availability.obstacle():
            return None
        if self._fixed:
            return self._fixed if isinstance(self._fixed, CpuEngine) else None
        return self._native if self._native.has_lowerings else None

    def is_guarding(self, launch: Launch) -> bool:
        """Whether `choose` would still look for races in this launch, on its arrays."""
        return not self._race_guard.is_settled(launch)

    @property
    def tuning(self) -> "Tuning | None":
        """The latest result of tuning that a launch has found or used."""
        own = self._native.tuning if "_native" in vars(self) else None
        return own or (self.for_windows.tuning if self.for_windows else None)

    @cached_property
    def is_on_device(self) -> bool:
        return self._fixed is not None and self._fixed.is_on_device

    @cached_property
    def _fixed(self) -> Engine | None:
        """The engine, if it is one of `FACTORIES`, or if `auto` finds the kernel in a package."""
        if self._name in FACTORIES:
            return FACTORIES[self._name](
                self._kernel, threads=self._threads, optimise=self._optimise
            )
        make = factory_for(self._kernel) if self._name == "auto" else None
        return make(self._threads) if make else None

    def _compiling_pays(self, launch: Launch, count: int) -> bool:
        """Whether the vector engine, with these launches, would take longer than compiling."""
        if self._vector_seconds == math.inf:
            return True
        if availability.obstacle() or (self._kernel.intrinsics and not self._native.has_lowerings):
            return False
        costs, before = self._costs, self._vector_seconds
        self._vector_seconds += count * costs.vector_seconds(launch.geometry)
        has_llvm = "atlasasm.targets.llvm.toolchain" in sys.modules
        if self._vector_seconds < LOADING_SECONDS and not has_llvm:
            return False
        if self._native.is_cached(launch):
            self._vector_seconds = math.inf
        elif self._vector_seconds > costs.compiling_seconds:
            self._vector_seconds = before + count * self._measured_seconds(launch, count)
        if self._vector_seconds > costs.compiling_seconds:
            self._vector_seconds = math.inf
        return self._vector_seconds == math.inf

    @delaying_forks()
    def _measured_seconds(self, launch: Launch, count: int) -> float:
        """The vector engine's time, by a dry run that counts loop iterations. Infinite if many."""
        most = self._costs.steps_worth_counting(launch.geometry, count)
        if not most:
            return math.inf
        from atlasasm.tools.observe.dry_run import dry_run

        steps, has_ended, _ = dry_run(self._vector(), launch, lambda steps: steps < most)
        return self._costs.counted_seconds(launch.geometry, steps) if has_ended else math.inf

    @cached_property
    def _costs(self) -> Costs:
        return Costs(self._kernel)

    @cached_property
    @delaying_forks()
    def _native(self) -> "NativeEngine":
        from atlasasm.engines.cpu.engine import NativeEngine

        kernel, threads, optimise, tune = self._kernel, self._threads, self._optimise, self._tune
        if isinstance(tune, Search):
            from atlasasm.engines.tuning.native import TuningEngine

            # A later `compile` must not find the code that was loaded before the search.
            _native_engines.pop((id(kernel), threads, optimise, True), None)
            return TuningEngine(kernel, threads=threads, budget=tune.budget, afresh=tune.afresh)
        made = NativeEngine(kernel, threads=threads, optimise=optimise, is_tuned=tune)
        return _native_engines.setdefault((id(kernel), threads, optimise, tune), made)
