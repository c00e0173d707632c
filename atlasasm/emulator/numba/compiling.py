"""Wraps Numba's compiler, to get what reports need: source lines, names and types."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba.cuda.core.errors import NumbaDebugInfoWarning, TypingError

from atlasasm.emulator.numba.core import Library
from atlasasm.emulator.numba.declarations import declarations_of
from atlasasm.emulator.numba.driver import unsupported
from atlasasm.support.warning_filters import ignoring_warnings


@dataclass(slots=True)
class Settings:
    debug: bool = False


settings = Settings()


def compile_cuda(original: Callable[..., Any], function: Any, *types_: Any, **options: Any) -> Any:
    """Compile a function of `@cuda.jit`. `cuda.compile_ptx` does not come here."""
    result = None
    if not options["debug"] and (settings.debug or not options["lineinfo"]):
        result = _with_lines(functools.partial(original, function, *types_), options)
    result = result or original(function, *types_, **options)
    result.library.modules[0].atlas_declared = declarations_of(result)
    return result


def _with_lines(compile_: Callable[..., Any], options: dict[str, Any]) -> Any:
    """None if Numba cannot describe the function, as with a tuple of empty tuples.

    An error of the program's own comes again when it is compiled as it was written.
    """
    nvvm = options["nvvm_options"] | ({"opt": 0, "g": None} if settings.debug else {})
    try:
        with ignoring_warnings(NumbaDebugInfoWarning):
            return compile_(**options | {"lineinfo": True, "nvvm_options": nvvm})
    except TypingError:
        raise
    except Exception:
        return None


def compile_extra(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Give a debug build its variables. Numba's `debug=True` would also make `1 / 0` an error."""
    flags = options.get("flags")
    if settings.debug and flags and "g" in (flags.nvvm_options or ()):
        flags.dbg_directives_only, flags.dbg_extend_lifetimes = False, True
    return original(*arguments, **options)


def delvar(original: Callable[..., None], lowering: Any, name: str) -> None:
    """Numba zeroes a variable after its last use, and the debugger would show that as its value.

    Only its reference counting needs the zeros.
    """
    if lowering.context.enable_nrt or not (settings.debug and lowering.flags.dbg_extend_lifetimes):
        original(lowering, name)


def get_cubin(original: Callable[..., Library], library: Any, cc: object = None) -> Library:
    if library.needs_cudadevrt:
        raise unsupported("cooperative launches, which grid-wide barriers need")
    linked = original(library, cc)
    linked.debug_build = getattr(library, "atlas_debug_build", None)
    # The kernel's module is first. One from the cache has no modules, and is declared already.
    if found := [x.atlas_declared for x in library.modules if hasattr(x, "atlas_declared")]:
        variables = {symbol: x for each in found for symbol, x in each.variables.items()}
        linked.declared = found[0]._replace(variables=variables)
    return linked
