"""Compilers' results on disk. A cache that is missing, damaged or read-only only costs time.

An entry is a SHA-256 checksum of its key and content, and then the content.
"""

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from atlasasm.support.files import TEMPORARY_PATTERN, atomic_write

_FORMAT = 2  # of entries; releases with different formats may share a folder
_SUFFIX = ".kernel"
_MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32
_ABANDONED_SECONDS = 24 * 3600


def folder() -> Path | None:
    """None if `ATLAS_CACHE_DIR` is set but empty, or the user has no home."""
    chosen = os.environ.get("ATLAS_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual))
    return root / "atlasasm" if root.is_absolute() else None


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr((_FORMAT, parts)).encode()).hexdigest()


def folders_digest(folders: Iterable[str]) -> bytes:
    """A digest of the names and contents of all the files under them."""
    digest = hashlib.sha256()
    for path in folders:
        for entry in _files_under(path):
            with open(entry.path, "rb", buffering=0) as stream:
                digest.update(os.fsencode(entry.name) + b"\0" + stream.readall())
    return digest.digest()


def _files_under(path: str) -> Iterator["os.DirEntry[str]"]:
    """In a fixed order, without bytecode caches or hidden files. `Path.rglob` is slower."""
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _files_under(entry.path)
        elif entry.is_file():
            yield entry


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def holds(key: str, suffix: str = _SUFFIX) -> bool:
    root = folder()
    return root is not None and os.path.isfile(root / f"{key}{suffix}")


def entries(suffix: str) -> list[Path]:
    """The files of the entries of one kind. Only those with the usual suffix are ever trimmed."""
    root = folder()
    return sorted(root.glob(f"{'[0-9a-f]' * 2 * _DIGEST_BYTES}{suffix}")) if root else []


def _is_trusted(owner: int) -> bool:
    """An entry will be run, so it must not be another user's."""
    return not hasattr(os, "geteuid") or owner in (os.geteuid(), 0)


def read_entry(key: str, toolchain: str, suffix: str = _SUFFIX) -> bytes | None:
    """`toolchain` is a fingerprint of the tools, and must be that of the entry's writer."""
    root = folder()
    if root is None or not holds(key, suffix):
        return None
    path = root / f"{key}{suffix}"
    try:
        with path.open("rb") as stream:
            if not _is_trusted(os.fstat(stream.fileno()).st_uid):
                return None
            checksum, content = stream.read(_DIGEST_BYTES), stream.read()
    except OSError:
        return None
    if checksum != _checksum(key + toolchain, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write_entry(key: str, toolchain: str, content: bytes, suffix: str = _SUFFIX) -> None:
    root = folder()
    if root is None:
        return
    with contextlib.suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(root / f"{key}{suffix}", afresh=True) as stream:
            stream.write(_checksum(key + toolchain, content) + content)
        if key.startswith("0"):  # one write in 16, so that most need not list the folder
            trim(root, _MAX_BYTES)


def trim(root: Path, max_bytes: int) -> None:
    """Removes the least recently used entries until the rest fit, and stale temporary files."""
    too_old = time.time() - _ABANDONED_SECONDS
    temporaries, kernels = _glob_stats(root, TEMPORARY_PATTERN), _glob_stats(root, f"*{_SUFFIX}")
    unwanted = [path for status, path in temporaries if status.st_mtime < too_old]
    for status, path in sorted(kernels, key=lambda entry: -entry[0].st_mtime):
        max_bytes -= status.st_size
        if max_bytes < 0:
            unwanted.append(path)
    for path in unwanted:
        with contextlib.suppress(OSError):
            path.unlink()


def _glob_stats(root: Path, pattern: str) -> Iterator[tuple[os.stat_result, Path]]:
    for path in root.glob(pattern):
        with contextlib.suppress(OSError):  # another process may be trimming too
            yield path.lstat(), path
