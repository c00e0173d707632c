"""The linker's driver: load the inputs, resolve the symbols, merge, and verify."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.expressions import Defines
from atlasasm.isa.module import Module
from atlasasm.isa.verify import check_structure, verify
from atlasasm.objects.link.cuda_kernels import with_distinct_kernels
from atlasasm.objects.link.inputs import (
    NO_DEFINES,
    InputFile,
    StaticLibrary,
    Unit,
    find_library,
    load_library,
    load_unit,
    read_input,
)
from atlasasm.objects.link.merging import merge
from atlasasm.objects.link.resolution import Resolution, resolve
from atlasasm.objects.recognition import FileKind
from atlasasm.support.collector import collector_paused
from atlasasm.support.diagnostics import Diagnostic
from atlasasm.support.errors import AssemblyError

if TYPE_CHECKING:
    from atlasasm.frontends.asm.numbers import Number


class CudaSource(NamedTuple):
    """A CUDA C++ input. `instantiate` links the program again, with one more of its kernels."""

    templates: dict[str, str]  # the parameters of each, by its name
    instantiate: Callable[[str], "LinkedProgram"]


@dataclass(frozen=True, eq=False)
class LinkedProgram:
    """A verified program. `resolution` tells what came from where, for the link map."""

    module: Module
    kernels: dict[str, CheckedKernel]
    warnings: tuple[Diagnostic, ...]
    resolution: Resolution
    files_read: tuple[str, ...]  # besides the inputs: libraries and included files
    equates: Mapping[str, "Number"]  # the sources' constants; the first file's wins
    cuda_sources: tuple[CudaSource, ...] = ()
    instance: str | None = None  # the symbol of the kernel that `instantiate` added
    # Given this program, it links the inputs again with -G. It gives None if a header has changed.
    debug_build: "Callable[[LinkedProgram], LinkedProgram | None] | None" = None

    @property
    def templates(self) -> dict[str, str]:
        """The parameters of each kernel template of its CUDA C++ inputs, by its name."""
        return {name: x for source in self.cuda_sources for name, x in source.templates.items()}


@collector_paused()
def build(
    inputs: Iterable[InputFile],
    *,
    defines: Defines = NO_DEFINES,
    include_dirs: Sequence[str] = (),
    libraries: Iterable[str] = (),
    library_dirs: Sequence[str] = (),
    nowarn: Collection[str] = (),
    cuda_flags: Sequence[str] = (),
    debug: bool = False,
) -> LinkedProgram:
    """Assemble or load each input, link them and verify the result, or raise `AssemblyError`."""
    inputs, libraries, started = list(inputs), list(libraries), time.time()
    assembling: dict[str, Any] = {
        "defines": dict(defines),
        "include_dirs": include_dirs,
        "nowarn": nowarn,
        "cuda_flags": cuda_flags,
        "debug": debug,
    }
    relink = functools.partial(build, libraries=libraries, library_dirs=library_dirs, **assembling)
    cuda_sources: list[CudaSource] = []
    units: list[Unit] = []
    archives: list[StaticLibrary] = []
    diagnostics: list[Diagnostic] = []
    files_read: list[str] = []
    sources = 0
    for index, given in enumerate(inputs):
        try:
            kind = given.kind
            sources += kind is FileKind.SOURCE
            if kind is FileKind.ARCHIVE:
                archives.append(load_library(given))
                continue
            unit = load_unit(given, **assembling)
            units.append(unit)
            diagnostics += unit.warnings
            if unit.templates is not None:
                instantiate = functools.partial(_relink, relink, inputs, index)
                cuda_sources.append(CudaSource(unit.templates, instantiate))
        except AssemblyError as error:
            diagnostics += error.diagnostics
    for name in dict.fromkeys(libraries):
        try:
            files_read.append(find_library(name, library_dirs))
            archives.append(load_library(read_input(files_read[-1]), include_dirs))
        except AssemblyError as error:
            diagnostics += error.diagnostics
    diagnostics = _merge_unused_defines(diagnostics, defines, sources)
    if any(diagnostic.severity == "error" for diagnostic in diagnostics):
        raise AssemblyError(_not_silenced(diagnostics, nowarn))
    try:
        resolution = resolve(list(with_distinct_kernels(units)), archives)
        module = merge(resolution)
        verified = verify(module)
    except AssemblyError as error:
        raise AssemblyError(_not_silenced([*diagnostics, *error.diagnostics], nowarn)) from None
    warnings = _not_silenced([*diagnostics, *verified.warnings], nowarn)
    for unit in (*units, *(member for archive in archives for member in archive.members)):
        files_read += unit.included
    equates = {name: value for unit in reversed(units) for name, value in unit.equates.items()}
    instance = next((unit.instance for unit in units if unit.instance), None)
    origins = resolution, tuple(files_read), equates, tuple(cuda_sources), instance
    debug_build = functools.partial(_debug_build, relink, inputs, started)
    is_optimised = bool(cuda_sources) and not debug
    return LinkedProgram(
        module, verified.kernels, warnings, *origins, debug_build if is_optimised else None
    )


def with_instance(linked: LinkedProgram, template: str, instance: str) -> LinkedProgram:
    """Link the inputs again, with a kernel such as `scan<int, 4>` from the template `scan`."""
    source = max(linked.cuda_sources, key=lambda source: template in source.templates)
    return _in_order_of(linked, source.instantiate(instance))


def _debug_build(
    relink: Callable[..., LinkedProgram], inputs: list[InputFile], built: float, old: LinkedProgram
) -> LinkedProgram | None:
    if all(os.path.exists(path) and os.path.getmtime(path) <= built for path in old.files_read):
        return _in_order_of(old, relink(inputs, debug=True))
    return None


def _in_order_of(linked: LinkedProgram, larger: LinkedProgram) -> LinkedProgram:
    """The variables keep their order, and so their addresses, as both programs use one memory."""
    order = {variable.name: at for at, variable in enumerate(linked.module.variables)}
    variables = tuple(sorted(larger.module.variables, key=lambda x: order.get(x.name, len(order))))
    if variables == larger.module.variables:
        return larger
    module = replace(larger.module, variables=variables)
    return replace(larger, module=module, kernels=verify(module).kernels)


def _relink(
    relink: Callable[[list[InputFile]], LinkedProgram], inputs: list[InputFile], at: int, name: str
) -> LinkedProgram:
    return relink([*inputs[:at], inputs[at]._replace(instance=name), *inputs[at + 1 :]])


def link_module(module: Module) -> LinkedProgram:
    """Link and verify a single module that a front end built."""
    check_structure(module)
    resolution = resolve([Unit(module.bodies[0].location.source.name, module)], [])
    verified = verify(merged := merge(resolution))
    return LinkedProgram(merged, verified.kernels, verified.warnings, resolution, (), {})


def _merge_unused_defines(
    diagnostics: list[Diagnostic], defines: Defines, sources: int
) -> list[Diagnostic]:
    """Warn of an unused `-D` only if every source reported it, or if there is no source."""
    kind = "unused-define"
    if not sources:
        message = "-D {} has no effect, since no input is source"
        return diagnostics + [Diagnostic("warning", kind, message.format(name)) for name in defines]
    reports: Counter[str] = Counter()
    kept = []
    for diagnostic in diagnostics:
        reports[diagnostic.message] += 1
        if diagnostic.kind != kind or reports[diagnostic.message] == sources:
            kept.append(diagnostic)
    return kept


def _not_silenced(diagnostics: list[Diagnostic], nowarn: Collection[str]) -> tuple[Diagnostic, ...]:
    return tuple(d for d in diagnostics if d.severity == "error" or d.kind not in nowarn)
