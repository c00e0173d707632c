"""Translates and links the part of a module that one symbol needs, through the disk cache."""

import contextlib
import functools
import hashlib
import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence

from atlasasm.emulator.ptx_index import PtxIndex, named_paths
from atlasasm.isa.c_types import Declarations
from atlasasm.isa.module import Module
from atlasasm.objects.link import InputFile
from atlasasm.objects.link.cuda_kernels import with_distinct_kernels
from atlasasm.objects.link.inputs import Unit
from atlasasm.objects.link.merging import merge
from atlasasm.objects.link.resolution import resolve
from atlasasm.objects.link.translations import cached_translation
from atlasasm.support.collector import collector_paused
from atlasasm.support.diagnostics import SourceFile
from atlasasm.support.forks import delaying_forks
from atlasasm.support.notebooks import cell_name


class Translator:
    def __init__(
        self,
        ptx: Sequence[InputFile],
        declared: Declarations | None,
        sources: Mapping[str, SourceFile],
        debug_ptx: Callable[[str], str | None] | None,
    ) -> None:
        self._ptx, self._declared, self._sources = ptx, declared, sources
        self._debug_ptx = debug_ptx

    @functools.cached_property
    def index(self) -> PtxIndex:
        files: dict[str, SourceFile] = {}
        for number, given in enumerate(self._ptx, 1):
            # A variable is known by its file's name and its symbol.
            name = f"{given.name} ({number})" if given.name in files else given.name
            files[name] = _decoded(name, given.data)
        return PtxIndex([*files.values()])

    @collector_paused()
    @delaying_forks()
    def linked(self, symbol: str) -> Module:
        """It is not yet verified. Raises an `AssemblyError`."""
        units = []
        for ptx in self.index.cut(symbol):
            has_kernel = symbol in self.index.kernels and symbol in ptx.text
            debug = self._debug_ptx(symbol) if has_kernel and self._debug_ptx else None
            units.append(Unit(ptx.name, self._translated(ptx, debug)))
        return merge(resolve([*with_distinct_kernels(units)], []))

    def _translated(self, ptx: SourceFile, debug: str | None) -> Module:
        paths = named_paths(ptx)
        python = _python_sources([path for path in paths if path not in self._sources])
        cells = {path: cell_name(_as_in_python(path)) for path in python}

        def translate() -> Module:
            from atlasasm.frontends.ptx import translate_ptx  # slow to import
            from atlasasm.frontends.ptx.source_files import shown_path, toolkit_name

            sources = {
                path: _decoded(cells[path] or shown_path(path), text)
                for path, text in python.items()
                if not toolkit_name(path)
            }
            debug_ptx = _decoded(f"{ptx.name} (-G)", debug) if debug else None
            return translate_ptx(ptx, debug_ptx, {**sources, **self._sources}, self._declared)

        texts = [(path, x.name, x.text) for path, x in self._sources.items()]
        sources = python, cells, texts, _stamps(ptx.name, paths)
        inputs = ptx.text, _digest(debug or ""), sources, self._declared_key
        return cached_translation(ptx.name, inputs, translate)

    @functools.cached_property
    def _declared_key(self) -> object:
        """A type's `repr` has only its name."""
        parameters, variables = self._declared or ({}, {})
        groups = [*parameters.items(), *((symbol, (x,)) for symbol, x in variables.items())]
        return [(symbol, [(n, t.table, t.row) for n, t in each]) for symbol, each in groups]


@functools.lru_cache(maxsize=4)
def _digest(text: str) -> bytes:
    """A build with `-G` is large, and is the same for each kernel of its file."""
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _decoded(name: str, data: bytes | str) -> SourceFile:
    text = data if isinstance(data, str) else data.decode(errors="replace")
    return SourceFile(name, text.rstrip("\0").replace("\r\n", "\n"))


def _python_sources(paths: Sequence[str]) -> dict[str, str]:
    """The text of the files that are this process's own code: its modules, and notebooks' cells.

    The front end reads a Python file only near the working directory.
    """
    paths = [
        path for path in paths if path.endswith(".py") or _as_in_python(path) in linecache.cache
    ]
    if not paths:
        return {}
    # `vars`, since asking a lazy module for an attribute may import it.
    modules = (x for x in sys.modules.copy().values() if type(x) is type(sys))
    imported = {str(vars(module).get("__file__")) for module in modules}
    names = {path: _as_in_python(path) for path in paths}
    own = {path: x for path, x in names.items() if x in imported or x in linecache.cache}
    for name in own.values():
        linecache.checkcache(name)
    return {path: text for path, x in own.items() if (text := "".join(linecache.getlines(x)))}


def _as_in_python(path: str) -> str:
    """Numba puts a folder before a name such as `<ipython-input-3>`."""
    name = os.path.basename(path)
    return name if name.startswith("<") else path


def _stamps(ptx_name: str, paths: Sequence[str]) -> list[object]:
    """The size and date of each file that the front end may read as a source."""
    beside, stamps = os.path.dirname(ptx_name), list[object]()
    for path in paths:
        for each in (
            path,
            os.path.join(beside, path),
            os.path.join(beside, os.path.basename(path)),
        ):
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(each)
                stamps.append((each, status.st_size, status.st_mtime_ns))
    return stamps
