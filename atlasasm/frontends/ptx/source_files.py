"""The files that `.file` directives name, and which of them are read."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from atlasasm.frontends.asm import decode_source
from atlasasm.isa.limits import MAX_SOURCE_BYTES
from atlasasm.support.diagnostics import SourceFile

# Where code with no lines comes from, such as NVRTC's intrinsics and the maths library.
BUILT_IN = SourceFile("<built-in>", "", is_compiled=True, is_toolkit=True)

_CUDA_SUFFIXES = (".cu", ".cuh")
_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".c", ".cc", ".cpp", ".cxx", ".py")
_TOOLKIT = re.compile(
    r"""(?: ^/usr(?:/local)?/include | ^/usr/lib/.*/include
          | (?: ^/(?:usr/local|opt)/cuda | /cuda-\d[\d.]* | /CUDA/v[\d.]+ | /targets/\w+-linux
              | -packages/(?:nvidia|cuda)/[^/]+ ) /include
          | -packages(?=/(?:numba|numba_cuda|triton)/(?!.*\btests/))
        ) /(?:cccl/)?(.+)""",
    re.VERBOSE,
)
_NVRTC_HEADER = re.compile(r"(?:.*/)?(__nv_\w*nvrtc\w*\.h)")


class SourceFinder:
    """A PTX file may name any path, and objects keep the text of their sources, so few are read.

    They are CUDA files anywhere, and other C++ or Python files below the working directory or the
    folder of the PTX or of a CUDA file. `given` has, by path, the files that the caller has read.
    """

    def __init__(self, ptx: str, paths: Iterable[str], given: Mapping[str, SourceFile]) -> None:
        self._given = {_real(path): source for path, source in given.items()}
        self._beside = os.path.dirname(_real(ptx))
        cuda_files = [x for x in map(_real, paths) if x.endswith(_CUDA_SUFFIXES)]
        folders = [os.path.dirname(x) for x in cuda_files if os.path.isfile(x)]
        self._folders = [x for x in (_real("."), self._beside, *folders) if x != os.sep]

    def source(self, path: str, lines: Iterable[int]) -> SourceFile:
        """It has no text if the file is missing, or has changed so that one of `lines` is blank."""
        if given := self._given.get(_real(path)):
            return replace(given, is_compiled=True)
        if name := toolkit_name(path):
            return replace(BUILT_IN, name=name)
        moved = os.path.join(self._beside, re.split(r"[/\\]", path)[-1])
        for candidate in (path, os.path.join(self._beside, path), moved):
            source = self._read(candidate)
            if source and all(source.line(line).strip() for line in lines):
                return replace(source, is_compiled=True)
            if source:
                break
        return SourceFile(shown_path(path), "", is_compiled=True)

    def _read(self, path: str) -> SourceFile | None:
        real = _real(path)
        is_near = any(real.startswith(folder + os.sep) for folder in self._folders)
        if not (real.endswith(_CUDA_SUFFIXES) or (is_near and real.endswith(_SUFFIXES))):
            return None
        if not os.path.isfile(real):
            return None
        try:
            with open(real, "rb") as stream:
                data = stream.read(MAX_SOURCE_BYTES + 1)
        except OSError:
            return None
        return decode_source(shown_path(path), data) if len(data) <= MAX_SOURCE_BYTES else None


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):  # a null character, or a working directory that is gone
        return ""


def shown_path(path: str) -> str:
    """Relative to the working directory, if it is below that."""
    here = _real(".")
    if os.path.isabs(path) and here not in ("", os.sep):
        return os.path.normpath(path).removeprefix(here + os.sep)
    return path


def toolkit_name(path: str) -> str | None:
    """A header's name as `#include` has it, if it is CUDA's or the system's."""
    path = os.path.normpath(path.replace("\\", "/"))
    if match := _TOOLKIT.search(path) or _NVRTC_HEADER.fullmatch(path):
        return match[1]
    root, found, name = path.rpartition("/include/")
    is_toolkit = found and os.path.isfile(f"{root}/include/cuda_runtime.h")
    return name.removeprefix("cccl/") if is_toolkit else None
