"""What the words after the options name: source files, a Python program or an executable."""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from atlasasm.support.diagnostics import Diagnostic
from atlasasm.support.errors import AssemblyError

HOW_TO_SHARE_RUNTIME = (
    "link it with nvcc -cudart shared; in CMake, set CMAKE_CUDA_RUNTIME_LIBRARY to Shared"
)
SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
LINKED = (".o", ".a", ".so")
_HEADERS = (".h", ".hpp", ".hh", ".hxx", ".cuh")
_KERNELS = (".ptx", ".atl", ".ato", ".atx", ".cuh")
_PYTHON = re.compile(rb"python[\d.]*t?")
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*\bpython")


class Sources(NamedTuple):
    files: Sequence[str]
    arguments: Sequence[str]


class Command(NamedTuple):
    words: Sequence[str]
    path: str  # of the file that is executed
    is_python: bool = False
    debug_ptx: Callable[[str], str | None] | None = None  # from a kernel's symbol to PTX of -G


def identify(words: Sequence[str], is_module: bool) -> Sources | Command:
    name = words[0]
    if is_module:
        return Command([sys.executable, "-m", *words], sys.executable, is_python=True)
    if name.lower().endswith(".py") and not (shutil.which(name) and not os.path.exists(name)):
        _head_of(name)
        return Command([sys.executable, "--", *words], sys.executable, is_python=True)
    if files := _leading_files(words):
        rest, built = words[len(files) :], [x for x in files if not x.lower().endswith(_HEADERS)]
        return Sources(built, rest[1:] if rest and rest[0] == "--" else rest)
    path = shutil.which(name)
    if path is None:
        raise _cannot_run(name)
    is_python = _PYTHON.fullmatch(os.fsencode(os.path.basename(path))) or (
        os.access(path, os.R_OK) and _PYTHON_SCRIPT.match(_head_of(path))
    )
    return Command(words, path, bool(is_python))


def _leading_files(words: Sequence[str]) -> list[str]:
    """Headers may be among them, as after a wildcard. One at the end is the program's argument."""
    suffixes = SOURCES + LINKED + _HEADERS
    files = list(itertools.takewhile(lambda x: x.lower().endswith(suffixes), words))
    while files and files[-1].lower().endswith(_HEADERS):
        files.pop()
    return files


def _head_of(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(256)


def _cannot_run(name: str) -> AssemblyError:
    hint = None
    if name.lower().endswith(_KERNELS):
        message, hint = "is not a whole program", "atlas-run runs a single kernel"
    elif os.path.isdir(name):
        message = "is a folder"
    elif not os.path.exists(name):
        message = "does not exist" if os.sep in name else "is not on PATH"
    elif not os.access(name, os.X_OK):
        message = "is not executable"
        hint = "if it is a program, use chmod +x; a source file's name must end in .cu or .py"
    else:
        message, hint = "is not on PATH", f"for the file in this folder, write ./{name}"
    return refusal("FileError", f"{name} {message}", hint)


def refusal(kind: str, message: str, hint: str | None = None) -> AssemblyError:
    return AssemblyError([Diagnostic("error", kind, message, hint=hint)])
