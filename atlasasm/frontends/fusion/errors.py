"""Refuses what cannot be fused, at the user's line."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from atlasasm.frontends.fusion.graph import CallSite, Dtype
from atlasasm.frontends.python.sources import location_of, source_of
from atlasasm.frontends.python.types import dtype_named
from atlasasm.support.diagnostics import Diagnostic, Location
from atlasasm.support.errors import AssemblyError

_INTERNAL_MODULES = ("numpy", "atlasasm.frontends.", "atlasasm.api.fusion", "atlasasm.workloads")
_LIBRARY_MODULES = (*_INTERNAL_MODULES, "atlasasm.api.", "atlasasm.ops")
_refusals: ContextVar[list[AssemblyError]] = ContextVar("refusals")


def caller(skipped: tuple[str, ...] = _INTERNAL_MODULES) -> CallSite:
    """The innermost frame that is the user's, or by default an op's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(skipped):
        frame = frame.f_back
    return CallSite(frame.f_code, frame.f_lasti, frame.f_globals)


def located(origin: CallSite) -> Location:
    code, offset, namespace = origin
    line, last, start, end = list(code.co_positions())[offset // 2]
    end = end if last == line else None
    return location_of(source_of(code, namespace), line or code.co_firstlineno, start or 0, end)


def refuse(message: str, hint: str | None = None, kind: str = "UnsupportedOperation") -> NoReturn:
    at = located(caller(_LIBRARY_MODULES))
    error = AssemblyError([Diagnostic("error", kind, message, at, hint=hint)])
    _refusals.get([]).append(error)
    raise error


def trace(function: Callable[..., Any], values: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """Call the function on tracers. An error of ours is raised even if the function catches it."""
    refusals: list[AssemblyError] = []
    token = _refusals.set(refusals)
    try:
        return function(*values, **named)
    finally:
        _refusals.reset(token)
        if refusals:
            raise refusals[0] from None


@functools.lru_cache(maxsize=64)
def checked_dtype(dtype: Dtype) -> Dtype:
    if dtype_named(dtype) is None:
        refuse(f"the machine has no type for {dtype}")
    return np.dtype(dtype.type)
