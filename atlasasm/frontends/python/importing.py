"""Imports a `.py` file, by running it, and collects its kernels into a module."""

import contextlib
import importlib.util
import linecache
import math
import os
import sys
import traceback
import types
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from atlasasm.frontends.asm import Assembled
from atlasasm.frontends.asm.numbers import Number
from atlasasm.frontends.python.kernels import KernelDefinition, translated
from atlasasm.frontends.python.library import module_of
from atlasasm.frontends.python.sources import location_of
from atlasasm.isa.verify import check_structure
from atlasasm.support.diagnostics import Diagnostic, Location, SourceFile
from atlasasm.support.errors import AssemblyError, AtlasWarning
from atlasasm.support.warning_filters import ignoring_warnings


class ImportedFile(NamedTuple):
    source: SourceFile
    names: dict[str, Any]  # those of its top level


_open_files: dict[tuple[str, bytes], ImportedFile] = {}


@contextlib.contextmanager
def imported_file(name: str, data: bytes) -> Iterator[ImportedFile]:
    """Run the file. Inside the block it is a module, and importing it again does not run it."""
    if known := _open_files.get((name, data)):
        yield known
        return
    source = SourceFile(name, "")
    with _as_module(name) as module:
        try:
            source = SourceFile(name, importlib.util.decode_source(data))
            # With no timestamp, the entry is never checked against the file, which may change.
            linecache.cache[name] = len(data), None, source.text.splitlines(True), name
            with ignoring_warnings(AtlasWarning), contextlib.redirect_stdout(sys.stderr):
                exec(compile(source.text, name, "exec", dont_inherit=True), vars(module))
        except AssemblyError:
            raise
        except (Exception, SystemExit) as error:
            raise AssemblyError([_failure(source, error)]) from None
        _open_files[name, data] = file = ImportedFile(source, vars(module))
        try:
            yield file
        finally:
            _open_files.pop((name, data), None)


def import_kernels(
    name: str, data: bytes, defines: Iterable[str], nowarn: Collection[str]
) -> Assembled:
    """Assemble every kernel that is bound to a top-level name."""
    # The linker reports the warnings. The filter's lock also guards `imported_file`.
    with (
        ignoring_warnings(AtlasWarning),
        contextlib.redirect_stdout(sys.stderr),
        imported_file(name, data) as (source, names),
    ):
        found = {id(x): (key, x) for key, x in names.items() if isinstance(x, KernelDefinition)}
        kernels = {key: translated(definition) for key, definition in found.values()}
    if not kernels:
        hint = "mark a function at its top level with atlasasm.lang's @kernel"
        message = f"{name} defines no kernel"
        raise AssemblyError([Diagnostic("error", "UndefinedName", message, hint=hint)])
    bodies = [replace(kernel.body, name=key) for key, kernel in kernels.items()]
    places = (at for body in bodies for at in body.locations)
    sources = {name: source} | {at.source.name: at.source for at in places}
    constants = {key: _exact(x) for k in kernels.values() for key, x in k.constants.items()}
    check_structure(whole := module_of(bodies))
    unused = "-D {} has no effect on a Python file"
    noticed = [Diagnostic("warning", "unused-define", unused.format(x)) for x in defines]
    wanted = tuple(warning for warning in noticed if warning.kind not in nowarn)
    return Assembled(whole, wanted, tuple(sources.values()), constants)


def _exact(number: float) -> Number:
    if isinstance(number, int):
        return Number(int(number))
    return Number(Fraction(number) if number and math.isfinite(number) else number, True)


@contextlib.contextmanager
def _as_module(path: str) -> Iterator[types.ModuleType]:
    """A temporary module. Sibling files that it imports are dropped, so a reload sees edits."""
    folder, known = os.path.dirname(os.path.abspath(path)), set(sys.modules)
    module = types.ModuleType(f"<{os.path.basename(path)}>")
    module.__file__ = os.path.abspath(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, folder)
    try:
        yield module
    finally:
        linecache.cache.pop(path, None)  # the file may also have been imported, from another text
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)
        for name in set(sys.modules) - known:
            if os.path.dirname(getattr(sys.modules[name], "__file__", None) or "") == folder:
                del sys.modules[name]


def raised_at(source: SourceFile, error: BaseException) -> Location | None:
    """The innermost place in the file that the error's traceback has."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == source.name]
    if not frames:
        return None
    frame = frames[-1]
    end = frame.end_colno if frame.end_lineno == frame.lineno else None
    return location_of(source, frame.lineno or 1, frame.colno or 0, end)


def _failure(source: SourceFile, error: BaseException) -> Diagnostic:
    at, text = raised_at(source, error), str(error)
    is_syntax = isinstance(error, SyntaxError | UnicodeError) and not at
    if isinstance(error, SyntaxError) and error.lineno and not at:
        at, text = Location(source, error.lineno, error.offset or 1), error.msg
    message = f"importing {source.name} raised {type(error).__name__}{': ' * bool(text)}{text}"
    hint = 'it is run to find its kernels: put other work under `if __name__ == "__main__":`'
    return Diagnostic("error", "PythonError", message, at, hint=None if is_syntax else hint)
