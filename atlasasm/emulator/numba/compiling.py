"""What reports need of Numba's compiler: source lines, and the names of parameters and arrays."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core.errors import NumbaDebugInfoWarning, NumbaError
from numba.cuda.misc.firstlinefinder import get_func_def_lineno
from numba.cuda.np.numpy_support import as_dtype

from atlasasm.emulator.numba.core import Library
from atlasasm.emulator.numba.driver import unsupported
from atlasasm.emulator.parameters import Parameter
from atlasasm.support.warning_filters import ignoring_warnings


@dataclass(slots=True)
class Settings:
    debug: bool = False


settings = Settings()


def compile_cuda(original: Callable[..., Any], function: Any, *types_: Any, **options: Any) -> Any:
    """Compile a function of `@cuda.jit`. `cuda.compile_ptx` does not come here."""
    with contextlib.ExitStack() as contexts:
        if not options["debug"] and _can_have_lines(function):
            if not options["lineinfo"]:
                contexts.enter_context(ignoring_warnings(NumbaDebugInfoWarning))
            options["lineinfo"] = True
            if settings.debug:
                options["nvvm_options"] |= {"opt": 0, "g": None}
        result = original(function, *types_, **options)
    result.library.atlas_parameters = _parameters(result)
    return result


def _can_have_lines(function: Any) -> bool:
    """Numba parses the function's own lines, which fails for a lambda inside a longer statement."""
    try:
        get_func_def_lineno(function)
    except SyntaxError:
        return False
    return True


def compile_extra(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Give a debug build its variables. Numba's `debug=True` would also make `1 / 0` an error."""
    flags = options.get("flags")
    if settings.debug and flags and "g" in (flags.nvvm_options or ()):
        flags.dbg_directives_only, flags.dbg_extend_lifetimes = False, True
    return original(*arguments, **options)


def get_cubin(original: Callable[..., Library], library: Any, cc: object = None) -> Library:
    if library.needs_cudadevrt:
        raise unsupported("cooperative launches, which grid-wide barriers need")
    linked = original(library, cc)
    # One that was read from the cache has them already.
    linked.parameters = getattr(library, "atlas_parameters", linked.parameters)
    return linked


def _parameters(result: Any) -> list[Parameter]:
    """One for each parameter in the PTX, where each part of a value is passed by itself."""
    found: list[Parameter] = []
    models = result.target_context.data_model_manager

    def add(name: str, type_: Any) -> None:
        if isinstance(type_, types.BaseTuple):
            fields = getattr(type_, "fields", ())
            for index, item in enumerate(type_):
                add(f"{name}.{fields[index]}" if fields else f"{name}[{index}]", item)
            return
        count = len(list(_leaves(models[type_].get_argument_type())))
        if isinstance(type_, types.Array) and count == 5 + 2 * type_.ndim:
            shape = range(len(found) + 5, len(found) + 5 + type_.ndim)
            strides = range(shape.stop, shape.stop + type_.ndim)
            found.extend(Parameter(f"{name}.{x}") for x in ("meminfo", "parent", "size", "itemsize"))
            found.append(Parameter(name, _dtype(type_.dtype), tuple(shape), tuple(strides)))
            for field in ("shape", "strides"):
                found.extend(Parameter(f"{name}.{field}[{axis}]") for axis in range(type_.ndim))
        elif isinstance(type_, types.Record | types.CPointer):
            found.append(Parameter(name, _dtype(getattr(type_, "dtype", type_))))
        elif isinstance(type_, types.Complex):
            found.extend(Parameter(f"{name}.{part}") for part in ("real", "imag"))
        else:
            found.extend(Parameter(name + f"[{x}]" * (count > 1)) for x in range(count))

    for name, type_ in zip(result.fndesc.args, result.fndesc.argtypes, strict=True):
        add(name, type_)
    return found


def _leaves(parts: Any) -> Iterator[Any]:
    if isinstance(parts, tuple | list):
        for part in parts:
            yield from _leaves(part)
    else:
        yield parts


def _dtype(type_: Any) -> np.dtype[Any]:
    """Bytes if NumPy has no such type."""
    if isinstance(type_, np.dtype):
        return type_
    try:
        return np.dtype(as_dtype(type_))
    except (NumbaError, NotImplementedError):
        return np.dtype(np.uint8)
