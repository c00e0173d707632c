"""Run at the start of each Python process under `atlas-cuda`, from a copy on `PYTHONPATH`.

That Python may be of any version, and may lack atlasasm.
"""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [x for x in sys.path if os.path.abspath(x) != folder]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):  # the one that this file hides
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)
        _join_run(folder)


def _join_run(folder: str) -> None:
    try:
        python_process = importlib.import_module("atlasasm.cli.cuda.python_process")
    except ImportError:
        open(os.path.join(folder, "foreign"), "w").close()
    else:
        python_process.start(folder)


if __name__ == "sitecustomize":
    _start()
