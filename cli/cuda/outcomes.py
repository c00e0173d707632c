"""What happened in the processes of one run, which decides its exit status."""

import contextlib
from pathlib import Path
from typing import Literal

Outcome = Literal[
    "used",  # something reached the emulated GPU
    "checked",  # a launch
    "fault",
    "finding",
    "refused",  # a call that CUDA refuses, under `--check`
    "foreign",  # a Python process could not import atlasasm
]


class DebuggerExit(SystemExit):
    """After `quit`, it ends an executable. Its argument takes the place of that one's status."""


class Outcomes:
    """A set that any process can add to: each member is an empty file in the run's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, outcome: Outcome) -> None:
        with contextlib.suppress(OSError):  # a process may outlive the run
            (self._folder / outcome).touch()

    def __contains__(self, outcome: Outcome) -> bool:
        return (self._folder / outcome).exists()
