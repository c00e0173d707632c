"""Where in the user's code a call is, and whether that code could catch its fault."""

import dis
import functools
import sys
from types import CodeType, FrameType

from atlasasm.api.monitors import is_library
from atlasasm.frontends.fusion.errors import located
from atlasasm.frontends.fusion.graph import CallSite
from atlasasm.support.diagnostics import Location

Frames = tuple[tuple[CodeType, int], ...]  # each with the offset of its call


def frames_below(frame: FrameType | None, root: FrameType | None) -> Frames:
    """From `frame` outwards, up to the workload's function."""
    frames = []
    while frame is not None and frame is not root:
        frames.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(frames)


def user_location() -> Location:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and (is_library(frame.f_globals) or _is_numpy(frame)):
        frame = frame.f_back
    return located(CallSite(frame.f_code, frame.f_lasti, frame.f_globals))


def _is_numpy(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "numpy"


def user_stack_level() -> int:
    """For `warnings.warn` in the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_library(frame.f_globals):
        frame, level = frame.f_back, level + 1
    return level


def is_calling(frame: FrameType, name: str) -> bool:
    """Whether it is in a call of compiled code, which may have this name."""
    code = frame.f_code
    return name in code.co_names and "CALL" in dis.opname[code.co_code[frame.f_lasti]]


def is_handled(frame: FrameType | None, root: FrameType | None) -> bool:
    """Whether one of these frames is in a `try` or `with` of the user's."""
    while frame is not None and frame is not root:
        is_ours = str(frame.f_globals.get("__name__")).startswith("atlasasm.")
        if not is_ours and _has_handler(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _has_handler(code: CodeType, offset: int) -> bool:
    """Python adds handlers of its own, as for comprehensions. They only pass an exception on."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for _ in entries:
        target = next((x.target for x in entries if x.start <= offset < x.end), None)
        if target is None:
            return False
        if dis.opname[code.co_code[target]] == "PUSH_EXC_INFO":
            return True
        offset = target
    return False
