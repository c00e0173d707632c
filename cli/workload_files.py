"""Finds the workload that a command line names, at the top level of a Python file."""

import contextlib
import dataclasses
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from atlasasm.objects.link import InputFile, read_input
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.support.diagnostics import Diagnostic, SourceFile, listed
from atlasasm.support.errors import AssemblyError, AtlasError, AtlasWarning

from . import reporting
from .options import WarningPolicy

if TYPE_CHECKING:
    from atlasasm.workloads.workload import Workload


class FoundWorkload(NamedTuple):
    name: str
    workload: "Workload"
    source: SourceFile  # the Python file

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Inside, an exception from the user's function becomes an error at its line."""
        from atlasasm.frontends.python.importing import raised_at

        try:
            yield
        except ArgumentError as error:
            if not error.diagnostic.location and (at := raised_at(self.source, error)):
                error.diagnostic = dataclasses.replace(error.diagnostic, location=at)
            raise
        except (AtlasError, MemoryError, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            text, at = str(error), raised_at(self.source, error)
            message = f"{self.name} raised {type(error).__name__}{': ' * bool(text)}{text}"
            raise AssemblyError([Diagnostic("error", "PythonError", message, at)]) from None

    @contextlib.contextmanager
    def reporting(self, policy: WarningPolicy) -> Iterator[None]:
        """As `calling`, and then it shows the warnings of the launches."""
        with recording_warnings() as noticed, self.calling():
            yield
        reporting.print_diagnostics(policy.apply(dict.fromkeys(noticed)))


@contextlib.contextmanager
def recording_warnings() -> Iterator[list[Diagnostic]]:
    noticed: list[Diagnostic] = []
    with warnings.catch_warnings(record=True, action="always", category=AtlasWarning) as caught:
        yield noticed
    for x in caught:
        if isinstance(x.message, AtlasWarning):
            noticed.append(x.message.diagnostic)
        else:
            warnings.showwarning(x.message, x.category, x.filename, x.lineno)


def refuse_options(values: Mapping[str, Any]) -> None:
    """Those of these options of the present command that are given."""
    for parameter in click.get_current_context().command.params:
        if values.get(parameter.name or ""):
            message = f"{parameter.opts[0]} is not for a workload, whose own code loads and "
            raise click.UsageError(f"{message}launches its kernels")


def workload_among(
    files: Sequence[str], name: str | None
) -> contextlib.AbstractContextManager[FoundWorkload | None]:
    """As `finding_workload`. It reads only Python files, and none that can be read just once."""
    inputs = [
        read_input(x) if x.lower().endswith(".py") and os.path.isfile(x) else InputFile(x, b"")
        for x in files
    ]
    return finding_workload(inputs, name)


@contextlib.contextmanager
def finding_workload(
    inputs: Sequence[InputFile], name: str | None
) -> Iterator[FoundWorkload | None]:
    """The workload that `-k` names, or else the only one of a file that has no kernel.

    It gives None if a kernel is meant. Call the workload, or link the inputs, inside the block:
    there the file can import its neighbours, and linking does not run it a second time.
    """
    with contextlib.ExitStack() as files:
        found = None
        for given in inputs:
            if given.is_python and isinstance(given.data, bytes) and (name or not inputs[1:]):
                from atlasasm.frontends.python.importing import imported_file

                source, names = files.enter_context(imported_file(given.name, given.data))
                found = found or _choose(source, names, name, is_alone=not inputs[1:])
        if found and inputs[1:]:
            raise click.UsageError(
                f"a workload loads its own kernels, so give only {found.source.name}"
            )
        yield found


def _choose(
    source: SourceFile, names: Mapping[str, Any], name: str | None, is_alone: bool
) -> FoundWorkload | None:
    from atlasasm.frontends.python.kernels import KernelDefinition

    # A file that has no workload does not pay for importing them.
    module = sys.modules.get("atlasasm.workloads.workload")
    workloads = [key for key, x in names.items() if module and isinstance(x, module.Workload)]
    kernels = [key for key, x in names.items() if isinstance(x, KernelDefinition)]
    if name is None and workloads and not kernels:
        if workloads[1:]:
            message = f"{source.name} has several workloads: {listed(workloads)}"
            raise ArgumentError(message, hint="choose one with -k NAME")
        (name,) = workloads
    if name is not None and name in workloads:
        return FoundWorkload(name, names[name], source)
    if name is not None and workloads and is_alone and name not in kernels:
        known = [*workloads, *kernels]
        hint = suggestion(name, known) or f"it has {listed(known)}"
        if callable(names.get(name)):
            hint = f"mark {name} with @atlasasm.workload"
        raise ArgumentError(f"{source.name} has no kernel or workload named {name}", hint=hint)
    return None
