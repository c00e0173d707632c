"""The part of `atlas-cuda` that runs inside each Python process of the program.

`sitecustomize.py` calls `start`. Python itself runs the script, so all else is as it always is.
A process that uses no GPU must not wait for NumPy or click, so most imports are in functions.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from atlasasm.emulator.python_programs import use_emulated_gpu

from .outcomes import Outcomes

if TYPE_CHECKING:
    from .options import GpuOptions

_SETTINGS = "settings.json"
_HOOK = "sitecustomize.py"


def prepare(folder: Path, given: "GpuOptions") -> str:
    """Fill the run's folder. Returns the `PYTHONPATH` with which Python processes join the run."""
    (folder / _SETTINGS).write_text(json.dumps([given.is_watching, given._asdict()]))
    (folder / _HOOK).write_bytes(Path(__file__).with_name(_HOOK).read_bytes())
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def start(folder: str) -> None:
    if "_atlas_run" in vars(sys):  # under two `atlas-cuda`s, the inner one counts
        return
    vars(sys)["_atlas_run"] = folder
    outcomes = Outcomes(Path(folder))
    is_watching, values = json.loads(Path(folder, _SETTINGS).read_text())
    join = functools.cache(lambda: _join(values, outcomes))

    def before_use() -> None:
        outcomes.add("used")
        join()

    use_emulated_gpu(before_use, debug=values["debug"])
    sys.excepthook = functools.partial(_report_uncaught, sys.excepthook, outcomes)
    threading.excepthook = functools.partial(_note_thread_fault, threading.excepthook, outcomes)
    if is_watching:  # Atlas kernels are watched too, and they need no stand-in
        join()


def _join(values: dict[str, Any], outcomes: Outcomes) -> None:
    from .options import GpuOptions
    from .session import gpu_session

    stack = contextlib.ExitStack()
    stack.enter_context(gpu_session(GpuOptions(**values), outcomes))
    atexit.register(stack.close)


def _note_thread_fault(hook: Callable[[Any], object], outcomes: Outcomes, details: Any) -> None:
    from atlasasm.support.errors import Fault

    if isinstance(details.exc_value, Fault):
        outcomes.add("fault")
    hook(details)


def _report_uncaught(
    hook: Callable[..., object],
    outcomes: Outcomes,
    kind: type[BaseException],
    error: BaseException,
    frames: TracebackType | None,
) -> None:
    from atlasasm.support.errors import AtlasError, Fault

    if not isinstance(error, AtlasError) or hasattr(sys, "ps1"):
        hook(kind, error, frames)
        return
    from .. import reporting
    from .tracebacks import print_error

    print_error(error)
    if isinstance(error, Fault):
        outcomes.add("fault")
    if not sys.flags.inspect:
        sys.exit(reporting.status_of(error))
