"""One run of `atlas-run` on a workload."""

import contextlib
import dataclasses
import inspect
import reprlib
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

from atlasasm.api.options import Options
from atlasasm.runtime.arrays import Array, element_type
from atlasasm.runtime.machine import Machine
from atlasasm.stream.job import Progress
from atlasasm.support.diagnostics import Note, printable
from atlasasm.support.errors import Fault
from atlasasm.support.signals import unwind_on_signal
from atlasasm.workloads.streaming.call import StreamOptions, stream

from . import reporting
from .cuda.check_report import checked
from .cuda.options import GpuOptions
from .cuda.outcomes import Outcomes
from .cuda.profile_report import profiled
from .output_files import protect_data, protect_inputs
from .run.observers import findings_json
from .run.options import Assignment, RunOptions, parse_assignment
from .run.outputs import Destinations, check_writable, parse_output_file, show_json, show_tables
from .run.stream import json_summary, stream_summary
from .workload_files import FoundWorkload
from .workload_inputs import ValueWords


class WorkloadSession:
    """Creating it checks the output files. Their names are known only after the call."""

    def __init__(
        self,
        found: FoundWorkload,
        assignments: Sequence[Assignment],
        given: RunOptions,
        json_fields: dict[str, Any] | None,
    ) -> None:
        self._found, self._given, self._json_fields = found, given, json_fields
        self._workload = found.workload
        if given.engine != "auto" and not given.observe.is_enabled:
            self._workload = found.workload.schedule(place=given.engine)
        options = {"takes_types": given.explain, "streams": given.streaming.is_enabled}
        self._words = ValueWords(found, assignments, rounding=given.rounding, **options)
        parameters = inspect.signature(found.workload._function).parameters
        self._stem = "result" if "out" in parameters else "out"
        self._targets = [*map(self._target, given.outputs)]
        written = [parse_output_file(path).path for _, path in self._targets]
        self._stdout_is_taken, self._status = "-" in written, 0
        if (page := given.observe.profile_html) is not None:
            if page in ("", "-"):
                raise click.UsageError("--profile-html needs the name of a file")
            check_writable(page)
            protect_data(page)
            written.append(page)
        protect_inputs([found.source.name, *self._words.paths], written)
        if given.as_json and self._stdout_is_taken:
            raise click.UsageError("--json and an output named - would both go to standard output")

    def _target(self, word: str) -> tuple[str, str]:
        named = parse_assignment(word)
        return (named.name, named.value) if named else (self._stem, word)

    def run(self) -> int:
        call, given = self._words.call(), self._given
        if given.explain:
            with self._calling():
                explanation = self._workload.explain(*call.args, **call.kwargs)
            click.echo(explanation)
            return 0
        arrays = {name: x for name, x in call.arguments.items() if isinstance(x, np.ndarray)}
        checksums = {name: _checksum(x) for name, x in arrays.items()}
        with self._watching(), self._calling():
            if given.streaming.is_enabled:
                result = self._stream(call.arguments)
            else:
                result = self._workload(*call.args, **call.kwargs)
        results = {name: x for name, x in arrays.items() if _checksum(x) != checksums[name]}
        passed = {id(x): name for name, x in arrays.items()}
        streamed = {name for name, _ in self._targets if given.streaming.is_enabled}
        for name, value in _parts(self._stem, result, is_whole=True):
            if name not in streamed and (array := _as_array(name, value)) is not None:
                results[passed.get(id(value), name)] = array
        self._show(self._write(results, arrays))
        return self._status

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """What the function prints must not get into the results."""
        given = self._given
        is_taken = self._stdout_is_taken or given.as_json
        prints = contextlib.redirect_stdout(sys.stderr)
        try:
            with (
                self._found.reporting(given.warning_policy),
                prints if is_taken else contextlib.nullcontext(),
            ):
                yield
        except Fault as fault:
            notes = (*fault.diagnostic.notes, *map(Note, getattr(fault, "__notes__", ())))
            fault.diagnostic = dataclasses.replace(fault.diagnostic, notes=notes)
            raise

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """The monitors are those of `atlas-cuda`, so the workload runs as plain calls."""
        observe, policy = self._given.observe, self._given.warning_policy
        options = GpuOptions(
            check_nan=observe.check_nan,
            check_gpu=observe.check_gpu,
            check_every_block=observe.check_every_block,
            nowarn=[*policy.nowarn],
            refused=[*policy.refused],
            profile=observe.profile or observe.profile_html is not None,
            profile_html=observe.profile_html,
        )
        with contextlib.ExitStack() as monitors:
            monitor = None
            if observe.checks:
                folder = Path(monitors.enter_context(tempfile.TemporaryDirectory()))
                monitor = monitors.enter_context(checked(options, Outcomes(folder)))
            if options.profile:
                monitors.enter_context(profiled(options))
            try:
                yield
            finally:
                self._status = reporting.FOUND if monitor and monitor.findings else 0
                if monitor and self._json_fields is not None:
                    self._json_fields["findings"] = findings_json(monitor.findings)

    def _stream(self, arguments: Mapping[str, Any]) -> Any:
        arguments, out = dict(arguments), dict[Any, str]()
        for name, path in self._targets:
            number = name.removeprefix(self._stem)
            if name in arguments:
                arguments[name] = arguments[name], path
            else:
                out[int(number) if number.isdecimal() else name] = path
        _, chunk, pool, address = self._given.streaming
        seen: dict[None, Progress] = {}
        with unwind_on_signal(resends=False), contextlib.ExitStack() as cluster:
            client = None
            if address is not None:
                from .run.cluster import connect

                client = cluster.enter_context(connect(address))
            targets = out.get(self._stem, out) or None
            options = StreamOptions(
                targets, self._words.like, chunk, pool, client, lambda x: seen.update({None: x})
            )
            result = stream(self._workload._trace, self._workload._schedule, (), arguments, options)
        for done in seen.values():
            if self._json_fields is None:
                click.echo(stream_summary(done, is_clustered=client is not None), err=True)
            else:
                self._json_fields["stream"] = json_summary(done)
        return result

    def _write(self, results: Mapping[str, Array], passed: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the results that went to no file."""
        if self._given.streaming.is_enabled:
            written = {name for name, _ in self._targets}
            return {name: x for name, x in results.items() if name not in written}
        destinations = Destinations(self._given.outputs, [*results], (), passed)
        every, machine = {**passed, **results}, Machine(Options().limit)
        destinations.check_pictures(every, machine)
        return {
            name: x for name, x in destinations.write(every, machine).items() if name in results
        }

    def _show(self, shown: Mapping[str, Array]) -> None:
        if self._json_fields is not None:
            show_json(shown, None, {"engine": self._given.engine, **self._json_fields})
        elif not (show_tables(shown, None, to_stderr=self._stdout_is_taken) or self._targets):
            click.echo(f"{printable(self._found.name)} ran, and has no outputs to show", err=True)


def _checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _parts(name: str, value: Any, is_whole: bool = False) -> Iterator[tuple[str, Any]]:
    """The parts of a result. A field goes by its name, and an item by its place."""
    fields: Mapping[Any, Any] | None = value if isinstance(value, dict) else None
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
    elif isinstance(value, SimpleNamespace):
        fields = vars(value)
    if fields is not None:
        for key, item in fields.items():
            yield from _parts(str(key) if is_whole else f"{name}.{key}", item)
    elif isinstance(value, list) and value and all(isinstance(x, int | float) for x in value):
        yield name, np.array(value)
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value):
            yield from _parts(f"{name}{'_' * (not is_whole)}{place}", item)
    elif value is not None:
        yield name, value


def _as_array(name: str, value: Any) -> Array | None:
    if isinstance(value, np.ndarray | np.generic | int | float):
        dtype = (array := np.asarray(value)).dtype
        if dtype.kind == "b" or dtype.names or element_type(dtype):
            return array
    click.echo(printable(f"note: {name} is left out: it is {reprlib.repr(value)}"), err=True)
    return None
