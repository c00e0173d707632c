"""Where the bundled library lies, and output files that appear whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

BUNDLED_LIBRARY = os.path.join(os.path.dirname(__file__), "library")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, buffered: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an exception.

    Nest these in an `ExitStack` to write several outputs before any of them appears.
    """
    target, buffering = os.path.realpath(path), -1 if buffered else 0
    draft = os.path.join(os.path.dirname(target), f".atlas-{os.urandom(8).hex()}.tmp")
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):
            # A device or a pipe must be written to, never replaced.
            with open(path, "wb", buffering) as stream:
                yield stream
            return
        with open(draft, "xb", buffering) as stream:
            yield stream
        if mode is not None:
            os.chmod(draft, stat.S_IMODE(mode))
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename in (draft, None):
            error.filename, error.filename2 = os.fspath(path), None
        raise
