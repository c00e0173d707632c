"""Temporary folders whose paths go into other programs' variables and commands."""

import contextlib
import os
import re
import stat
import tempfile

# A socket's path must be short. LD_PRELOAD and PYTHONPATH cannot quote their separators, and nvcc
# gives its paths to a shell.
_PLAIN_PATH = re.compile(rb"[\w./+@\x80-\xff-]{1,60}")


def run_folder(prefix: str) -> "tempfile.TemporaryDirectory[str]":
    """Only this user can enter it. It is in /tmp if the usual place has an awkward path."""
    usual = tempfile.gettempdir()
    parent = usual if _PLAIN_PATH.fullmatch(os.fsencode(usual)) else "/tmp"
    return tempfile.TemporaryDirectory(prefix=prefix, dir=_private_place(parent))


def _private_place(parent: str) -> str:
    """A folder that stays, if others can write to `parent`.

    A process that outlives the run still loads code from the run's path, so no other user may be
    able to make that path again.
    """
    with contextlib.suppress(OSError):
        if hasattr(os, "geteuid") and os.stat(parent).st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            place = os.path.join(parent, f"atlasasm-{os.geteuid()}")
            with contextlib.suppress(FileExistsError):
                os.mkdir(place, 0o700)
            status = os.lstat(place)
            if (status.st_uid, status.st_mode) == (os.geteuid(), stat.S_IFDIR | 0o700):
                return place
    return parent
