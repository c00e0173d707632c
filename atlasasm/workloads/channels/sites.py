"""The places in a stage's code at which it calls kernels and uses channels."""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from types import FrameType, FunctionType
from typing import Any

from atlasasm.api.monitors import is_library
from atlasasm.frontends.fusion.errors import located
from atlasasm.frontends.fusion.graph import CallSite


class Site:
    def __init__(self, frame: FrameType) -> None:
        self._origin = CallSite(frame.f_code, frame.f_lasti, frame.f_globals)
        self.at = located(self._origin)

    @cached_property
    def call(self) -> Callable[[Any, Any, Any], Any]:
        """Makes a call as if from here, for tracebacks, warnings, findings and tasks to name."""
        code, offset, namespace = self._origin
        line, last, start, end = [*code.co_positions()][offset // 2]
        place = {"lineno": line or 1, "end_lineno": last or line or 1}
        place |= {"col_offset": start or 0, "end_col_offset": end or 0}
        tree = ast.parse("lambda callee, values, named: callee(*values, **named)", mode="eval")
        for node in ast.walk(tree):
            vars(node).update(place)
        body = compile(tree, code.co_filename, "eval").co_consts[0]
        return FunctionType(body.replace(co_name=code.co_name), namespace)


def user_frames() -> Iterator[FrameType]:
    """Of this thread, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not is_library(frame.f_globals):
            yield frame
        frame = frame.f_back


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_library(frame.f_globals):
        frame = frame.f_back
    return frame


def variables_of(frame: FrameType) -> dict[str, Any]:
    """With the globals that its code names."""
    scope = frame.f_globals
    return {x: scope[x] for x in frame.f_code.co_names if x in scope} | dict(frame.f_locals)
