"""The commands: argument parsing and presentation only.

Each `atlas_*` module is one command. The modules here import each other relatively, since this
folder is installed as `atlasasm.cli` and mypy reads it in place.
"""

import os
import sys
from typing import Any

_default_hook = sys.excepthook


def _report_uncaught(kind: type[BaseException], *details: Any) -> None:
    """Show no traceback for a Ctrl-C that comes while a command is still being imported."""
    if not issubclass(kind, KeyboardInterrupt):
        _default_hook(kind, *details)


# A Python program that opens the debugger imports this too, and keeps its own tracebacks.
if os.path.basename(sys.argv[0]).startswith(("atlas-", "-m")):
    sys.excepthook = _report_uncaught
