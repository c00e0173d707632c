"""Reading a package's manifest, and checking its files against it."""

import json
import os
import stat
from dataclasses import dataclass
from typing import Any

from atlasasm.runtime.records import from_json
from atlasasm.support.errors import AtlasError
from atlasasm.targets.aot import layout

_MAX_MANIFEST_BYTES = 256 << 20


@dataclass(frozen=True)
class ListedFile:
    path: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class ListedTarget:
    name: str
    level: str


@dataclass(frozen=True)
class EntryPoint:
    """One kernel. The fields with defaults are present only for a built-in target."""

    kernel: str
    block: tuple[int, int, int]
    needs: dict[str, int]
    code: str = ""
    cubins: tuple[str, ...] = ()
    symbol: str = ""
    abi: object = None  # the descriptor, as JSON, since its class depends on the target


@dataclass(frozen=True)
class ListedWorkload:
    name: str = ""  # empty if the package has only kernels
    function: str = ""
    header: str = ""


@dataclass(frozen=True)
class Manifest:
    """The fields that opening a package needs."""

    target: ListedTarget
    optimise: bool
    entry_points: tuple[EntryPoint, ...]
    files: tuple[ListedFile, ...]
    workload: ListedWorkload = ListedWorkload()


def damaged(folder: str, problem: str) -> AtlasError:
    return AtlasError("InvalidPackage", f"the package {folder} is damaged: {problem}")


def read_manifest(folder: str) -> Manifest:
    document = _document(folder)
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(folder, f"{layout.MANIFEST} gives no format version")
    if version > layout.FORMAT_VERSION:
        raise AtlasError(
            "UnsupportedVersion",
            f"the package {folder} has the format version {version}, but this release reads up "
            f"to {layout.FORMAT_VERSION}: upgrade atlasasm",
        )
    if document.get("checksum") != layout.checksum(document):
        raise damaged(folder, f"{layout.MANIFEST} does not match its checksum")
    try:
        manifest = from_json(Manifest, document)
    except ValueError as error:
        raise damaged(folder, f"{layout.MANIFEST} is malformed: {error}") from None
    for file in manifest.files:
        if not layout.is_inner_path(file.path):
            raise damaged(folder, f"it lists {file.path!r}, which is no path inside it")
    return manifest


def _document(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, layout.MANIFEST)
    if not os.path.isfile(path):
        raise AtlasError("InvalidPackage", f"{folder} is no package: it has no {layout.MANIFEST}")
    try:
        document = json.loads(_read(path, _MAX_MANIFEST_BYTES))
    except (ValueError, RecursionError):
        message = f"{folder} is no package, or is damaged: its {layout.MANIFEST} is no JSON"
        raise AtlasError("InvalidPackage", message) from None
    if not isinstance(document, dict) or document.get("format") != layout.FORMAT:
        message = f"{folder} is no package: atlas-build did not write its {layout.MANIFEST}"
        raise AtlasError("InvalidPackage", message)
    return document


def read_file(folder: str, file: ListedFile) -> bytes:
    """The file's content, checked against its size and digest in the manifest."""
    path = os.path.join(os.path.realpath(folder), file.path)
    if not os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), "")):
        raise damaged(folder, f"{file.path} leads out of it, by a symbolic link")
    if not os.path.exists(path):
        raise damaged(folder, f"{file.path} is missing")
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode) and status.st_size == file.bytes:
        content = _read(path, file.bytes)
        if layout.digest(content) == file.sha256:
            return content
    raise damaged(folder, f"{file.path} has changed since it was built")


def _read(path: str, limit: int) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read(min(limit, os.fstat(stream.fileno()).st_size))
    except OSError as error:
        raise AtlasError("FileError", f"cannot read {path}: {error.strerror}") from error
