"""The commands' entry points. Each imports its command only once Ctrl-C can be handled."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def _report_uncaught(hook: Callable[..., object], kind: type[BaseException], *details: Any) -> None:
    """Show no traceback for a Ctrl-C that comes while a command is still being imported."""
    if not issubclass(kind, KeyboardInterrupt):
        hook(kind, *details)


def _start(module: str) -> None:
    sys.excepthook = functools.partial(_report_uncaught, sys.excepthook)
    importlib.import_module(f".{module}", __package__).main()


atlas_as = functools.partial(_start, "atlas_as")
atlas_build = functools.partial(_start, "atlas_build")
atlas_cuda = functools.partial(_start, "atlas_cuda")
atlas_dbg = functools.partial(_start, "atlas_dbg")
atlas_dis = functools.partial(_start, "atlas_dis")
atlas_fmt = functools.partial(_start, "atlas_fmt")
atlas_ld = functools.partial(_start, "atlas_ld")
atlas_lsp = functools.partial(_start, "atlas_lsp")
atlas_run = functools.partial(_start, "atlas_run")
