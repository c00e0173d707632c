"""Where a run's results go: to files, to tables, or to JSON."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Container, Mapping, Sequence
from typing import IO, TYPE_CHECKING

import click
import numpy as np

from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.runtime.arrays import DTYPES, Array
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.runtime.machine import Machine
from atlasasm.support.diagnostics import listed, printable
from atlasasm.support.errors import AtlasError
from atlasasm.support.files import is_read_only
from atlasasm.tools.datafiles.files import FORMATS, DataFile, write_file
from atlasasm.tools.datafiles.json_arrays import json_numbers, write_json_array
from atlasasm.tools.datafiles.pictures import check_picture, require_pillow

from ..array_display import array_lines, resonance_lines
from ..output_files import is_special_file, open_output, refuse_terminal
from ..reporting import shows_colour
from .options import Assignment, declared_as, parse_assignment

if TYPE_CHECKING:
    from atlasasm.stream.plan import StreamPlan
    from atlasasm.stream.sinks import RowSink

_PIPE_COLUMNS = 80


class Destinations:
    """The `-o` options, all checked before the run."""

    def __init__(
        self,
        words: Sequence[str],
        outputs: Sequence[str],
        given: Sequence[Assignment],
        variables: Container[str],
    ) -> None:
        self._variables = variables
        self._known = list(outputs)
        self._known += [assignment.name for assignment in given if assignment.handle is not None]
        self._files: list[tuple[DataFile, list[Assignment]]] = []
        for word in words:
            named = parse_assignment(word)
            named = named and declared_as(named, outputs)
            if named and "." in named.name and named.name not in outputs:
                named = None  # a file, such as `out.n=4.npy`
            file = parse_output_file(named.value if named else word)
            targets = [self._checked_target(named)] if named else self._implied_targets(word, file)
            shared = (others for known, others in self._files if known == file)
            if file.format == "npz" and (others := next(shared, None)):
                others += targets
            else:
                self._files.append((file, targets))

    @property
    def paths(self) -> list[str]:
        return [file.path for file, _ in self._files]

    @property
    def names(self) -> list[str]:
        return [target.name for _, targets in self._files for target in targets]

    def _checked_target(self, target: Assignment) -> Assignment:
        name, known = target.name, self._known
        if name not in known and name not in self._variables and target.handle != BOUNDARY_HANDLE:
            if target.handle is not None:
                hint = f"make it first, such as {name}:f32=zeros:8"
            else:
                choices = f"use {listed(known, 'or')}" if known else "the kernel declares none"
                hint = suggestion(name, known) or choices
            raise ArgumentError(f"-o {target.word}: there is no output named {name}", hint=hint)
        if target.type and target.handle != BOUNDARY_HANDLE:
            raise click.UsageError(f"-o {target.word}: {name} has a type already, so leave it out")
        return target

    def _implied_targets(self, word: str, file: DataFile) -> list[Assignment]:
        """`-o FILE` means the only output, or all the outputs if FILE is a .npz file."""
        if len(self._known) != 1 and not (self._known and file.format == "npz"):
            choice = f"NAME is {listed(self._known, 'or')}" if self._known else "there is no output"
            raise click.UsageError(f"-o {word} is not of the form NAME=FILE; {choice}")
        return [Assignment(name, None, word, None, word) for name in self._known]

    def check_streamable(self) -> None:
        for file, _ in self._files:
            if file.format == "png":
                message = f"a picture is made whole, so {file.path} cannot be streamed to"
                raise click.UsageError(f"{message}: write a .npy file, or do not stream")

    def check_pictures(self, results: Mapping[str, Array], machine: Machine) -> None:
        """Refuse an output that no picture can show. Only the results' shapes need be known."""
        for file, (target, *_) in self._files:
            if file.format == "png":
                check_picture(target.name, _array_of(target, results, machine))

    def sinks(self, plan: "StreamPlan", files: contextlib.ExitStack) -> "dict[str, RowSink]":
        """A sink for each streamed output. `write` skips a file that a sink writes directly."""
        from atlasasm.stream import sinks

        found: dict[str, RowSink] = {}
        for cut in plan.outputs:
            name = cut.buffer.name
            own = [entry for entry in self._files if any(x.name == name for x in entry[1])]
            format_ = (own[0][0].format or "csv") if len(own) == 1 else ""
            if format_ not in sinks.INCREMENTAL_FORMATS:
                found[name] = sinks.SpoolSink(cut, files)
                continue
            self._files.remove(own[0])
            if (path := own[0][0].path) == "-":
                raw = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
                found[name] = sinks.FileSink(cut, plan.total, raw, "<stdout>", format_)
            else:
                found[name] = sinks.file_sink(cut, plan.total, path, format_, files)
        return found

    def write(self, results: Mapping[str, Array], machine: Machine) -> dict[str, Array]:
        """Write every file, or none. Return the results that went to no file."""
        with contextlib.ExitStack() as files:
            # Standard output cannot be taken back, so it comes last.
            for file, targets in sorted(self._files, key=lambda entry: entry[0].path == "-"):
                output = open_output(file.path, files)
                arrays = {target.name: _array_of(target, results, machine) for target in targets}
                write_file(output.stream, file.format or "csv", arrays, file.key)
                output.sync()
        written = set(self.names)
        return {name: array for name, array in results.items() if name not in written}


def _array_of(target: Assignment, results: Mapping[str, Array], machine: Machine) -> Array:
    if target.type or target.name not in results:
        data = machine.buffer(BOUNDARY_HANDLE)
        return data.view(DTYPES[target.type]) if target.type else data
    return results[target.name]


def parse_output_file(text: str) -> DataFile:
    """The FILE of `-o NAME=FILE`, which must be writable and of a known format."""
    file = DataFile.parse_output(text)
    if file.path == "/dev/stdout":  # which must not be replaced when it leads to a file
        file = file._replace(path="-")
    path = file.path
    if not path:
        raise click.UsageError("-o NAME=FILE has no FILE")
    if file.format == "png":
        require_pillow()
    elif file.key:
        raise click.UsageError(f":{file.key} is for pictures, and {path} is none")
    if path == "-":
        if file.format in ("npy", "npz", "bin", "png"):
            refuse_terminal()
        return file
    if file.format is None and not is_special_file(path) and not _is_folder(path):
        extensions = listed((f".{name}" for name in FORMATS), "or")
        raise click.UsageError(f"the format of {path} is not known: end its name in {extensions}")
    check_writable(path)
    return file


def check_writable(path: str) -> None:
    """Refuse a path that cannot be written, before a long run is spent on it."""
    folder = os.path.dirname(os.path.realpath(path))
    if _is_folder(path):
        problem = "it is a folder"
    elif not is_special_file(path) and not os.path.isdir(folder):
        problem = f"there is no folder {os.path.dirname(path) or folder}"
    elif not is_special_file(path) and not os.access(folder, os.W_OK | os.X_OK):
        problem = "its folder is read-only"
    elif os.path.exists(path) and is_read_only(path):
        problem = "it is read-only"
    else:
        return
    raise AtlasError("FileError", f"cannot write {path}: {problem}")


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) or path.endswith(os.sep)


def display_columns(stream: IO[str]) -> int:
    return shutil.get_terminal_size().columns if stream.isatty() else _PIPE_COLUMNS


def _nonzero(resonance: Array | None) -> dict[int, float]:
    values = [] if resonance is None else resonance.tolist()
    return {class_: value for class_, value in enumerate(values) if value != 0}


def show_json(
    arrays: Mapping[str, Array], resonance: Array | None, others: Mapping[str, object]
) -> None:
    stream = sys.stdout.buffer
    stream.write(b'{"outputs": {')
    for index, (name, array) in enumerate(arrays.items()):
        stream.write(f"{', ' if index else ''}{json.dumps(name)}: ".encode())
        write_json_array(stream, array)
    sums = _nonzero(resonance)
    by_class = json.dumps(dict(zip(sums, json_numbers(np.array([*sums.values()])), strict=True)))
    stream.write(f'}}, "resonance": {by_class}, {json.dumps(others)[1:]}\n'.encode())


def show_tables(arrays: Mapping[str, Array], resonance: Array | None, *, to_stderr: bool) -> bool:
    """Print the results, and return whether there were any."""
    stream = sys.stderr if to_stderr else sys.stdout
    width = display_columns(stream)
    tables = [array_lines(printable(name), array, width) for name, array in arrays.items()]
    if sums := _nonzero(resonance):
        tables.append(resonance_lines(sums, width))
    if tables:
        click.echo("\n\n".join(map("\n".join, tables)), err=to_stderr, color=shows_colour(stream))
    return bool(tables)
