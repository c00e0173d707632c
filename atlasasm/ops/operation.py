"""What all ops share: their options, their programs, and how they take arrays."""

import functools
import inspect
from collections.abc import Callable
from threading import get_ident
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from atlasasm.api.fusion import Runner
from atlasasm.api.fusion_arrays import as_array
from atlasasm.api.options import Options
from atlasasm.api.program import Program
from atlasasm.api.python_kernel import Kernel
from atlasasm.api.tracers import tracers
from atlasasm.frontends.fusion.tracing import Traced
from atlasasm.frontends.python.types import dtype_named
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError

_type_of = functools.lru_cache(maxsize=64)(dtype_named)


class ArrayOp:
    """A fixed sequence of launches. It also takes the options of `compile`, such as `engine`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.on = function  # with a `Runner` as its first argument
        signature = inspect.signature(function)
        self.__signature__ = signature.replace(parameters=[*signature.parameters.values()][1:])

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if tracers and (tracer := tracers.get(get_ident())):
            return tracer.call(self, values, named)
        runner = self._take_runner(named)
        return self.on(runner, *values, **named)

    def programs(self, /, *values: Any, **named: Any) -> tuple[Program, ...]:
        """The programs that this call would launch, in order. Nothing runs."""
        runner = self._take_runner(named)._replace(programs=(programs := list[Program]()))
        self.on(runner, *values, **named)
        return tuple(programs)

    def _take_runner(self, named: dict[str, Any]) -> Runner:
        """It removes the options from a call's arguments."""
        options = {name: named.pop(name) for name in [*named] if name in Options.__slots__}
        try:
            return _runner(**options)
        except TypeError:  # a value without a hash, which `Options` refuses more clearly
            return Runner(Options(**options))

    def __reduce__(self) -> str:
        return self.on.__name__

    def __repr__(self) -> str:
        return f"<atlasasm.ops.{self.on.__name__}>"


@functools.lru_cache(maxsize=64, typed=True)
def _runner(**options: Any) -> Runner:
    """Checking the options takes longer than a small launch."""
    return Runner(Options(**options))


def elementwise(function: Callable[..., Any]) -> ArrayOp:
    """Make an op of a function of arrays. Called inside a fused function, it joins that kernel."""

    @functools.wraps(function)
    def run(runner: Runner, x: Any, /, *values: Any, **named: Any) -> Any:
        if isinstance(x, Traced):
            return function(real(x), *values, **named)
        return runner.fused(as_real, array_of("x", x), *values, **named)

    @functools.wraps(function)
    def as_real(x: Any, *values: Any, **named: Any) -> Any:
        return function(real(x), *values, **named)

    op = ArrayOp(run)
    op.__signature__ = inspect.signature(function)
    return op


def real(x: Any) -> Any:
    """Integers count as f64."""
    return x.astype(np.float64) if x.dtype.kind in "biu" else x


def array_of(name: str, value: Any) -> Array:
    """Ops use no operators on their arguments, so they can take an `np.matrix` as an array."""
    is_plain = isinstance(value, int | float | np.matrix)
    array = as_array(name, np.asarray(value) if is_plain else value)
    if _type_of(array.dtype) is None:
        raise ArgumentError(f"the machine has no type for {name}, which is {array.dtype}")
    return array


def axis_of(axis: Any, array: Array) -> int:
    try:
        return int(normalize_axis_index(axis, array.ndim))
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{axis!r} is no axis of an array of shape {array.shape}") from error


def launch(runner: Runner, kernel: Kernel, **arguments: Any) -> None:
    runner.launch(kernel, lambda: kernel.program, arguments)
