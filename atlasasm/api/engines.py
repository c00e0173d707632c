"""The engines by name, and the choice that `auto` makes."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from atlasasm.api.costs import LOADING_SECONDS, Costs
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.engine import Engine
from atlasasm.runtime.launch import Launch

if TYPE_CHECKING:
    from atlasasm.targets.native.engine import NativeEngine

ENGINE_NAMES = ("auto", "native", "vector")


class Engines:
    """One kernel's engines, each made when it is first chosen."""

    def __init__(
        self, kernel: CheckedKernel, name: str, *, threads: int | None, optimise: bool
    ) -> None:
        self._kernel = kernel
        self._name = name
        self._threads = threads
        self._optimise = optimise
        self._vector_seconds = 0.0

    def choose(self, launch: Launch, count: int = 1) -> Engine:
        """The engine for so many launches like this one, settled before any lane runs."""
        if self._name == "native" or (self._name == "auto" and self._compiling_pays(launch, count)):
            return self._native
        return self._vector

    def _compiling_pays(self, launch: Launch, count: int) -> bool:
        """Whether the vector engine, with these launches, would take longer than compiling."""
        if self._vector_seconds == math.inf:
            return True
        self._vector_seconds += count * self._costs.vector_seconds(launch.geometry)
        if self._vector_seconds < LOADING_SECONDS:
            return False
        if self._vector_seconds > self._costs.compiling_seconds or self._native.is_cached(launch):
            self._vector_seconds = math.inf
        return self._vector_seconds == math.inf

    @cached_property
    def _costs(self) -> Costs:
        return Costs(self._kernel)

    @cached_property
    def _vector(self) -> Engine:
        from atlasasm.vector import VectorEngine

        return VectorEngine(self._kernel, optimise=self._optimise)

    @cached_property
    def _native(self) -> "NativeEngine":
        from atlasasm.targets.native.engine import NativeEngine

        return NativeEngine(self._kernel, threads=self._threads, optimise=self._optimise)
