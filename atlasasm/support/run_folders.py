"""Temporary folders whose paths go into other programs' variables and commands."""

import os
import re
import tempfile

# A socket's path must be short. LD_PRELOAD and PYTHONPATH cannot quote their separators, and nvcc
# gives its paths to a shell.
_PLAIN_PATH = re.compile(rb"[\w./+@\x80-\xff-]{1,70}")


def run_folder(prefix: str) -> "tempfile.TemporaryDirectory[str]":
    """Only this user can enter it. It is in /tmp if the usual place has an awkward path."""
    usual = tempfile.gettempdir()
    parent = usual if _PLAIN_PATH.fullmatch(os.fsencode(usual)) else "/tmp"
    return tempfile.TemporaryDirectory(prefix=prefix, dir=parent)
