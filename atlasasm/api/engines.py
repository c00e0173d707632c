"""The engines by name, and the choice that `auto` makes."""

from functools import cached_property
from typing import TYPE_CHECKING

from atlasasm.errors import AtlasError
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
        if name not in ENGINE_NAMES:
            choices = ", ".join(ENGINE_NAMES)
            raise AtlasError("InvalidArgument", f"no engine is named {name!r}: use {choices}")
        self._kernel = kernel
        self._name = name
        self._threads = threads
        self._optimise = optimise

    def choose(self, launch: Launch) -> Engine:
        return self._native if self._name == "native" else self._vector

    @cached_property
    def _vector(self) -> Engine:
        from atlasasm.vector import VectorEngine

        return VectorEngine(self._kernel, optimise=self._optimise)

    @cached_property
    def _native(self) -> "NativeEngine":
        from atlasasm.targets.native.engine import NativeEngine

        return NativeEngine(self._kernel, threads=self._threads, optimise=self._optimise)
