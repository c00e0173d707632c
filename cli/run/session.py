"""One run of `atlas-run`, from its loaded kernel to its results."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from atlasasm.api.engines import Search
from atlasasm.api.options import Options
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.launchers import launcher_of
from atlasasm.runtime.machine import Machine
from atlasasm.support.diagnostics import printable

from .. import reporting
from ..output_files import protect_data, protect_inputs
from .inputs import output_names, prepare_launch, read_paths
from .options import Assignment, RunOptions, tuning_budget
from .outputs import Destinations, show_json, show_tables
from .prints import RunPrints
from .program import ChosenKernel
from .tuning import announce_tuning, report_tuning, tuning_json
from .variables import RunVariables


class RunSession:
    """Creating it checks the outputs, before any data is read.

    `json_fields` is None without `--json`. Observers add to it, even if the launch fails.
    """

    def __init__(
        self,
        loaded: ChosenKernel,
        files: Sequence[str],
        assignments: Sequence[Assignment],
        given: RunOptions,
        json_fields: dict[str, Any] | None,
    ) -> None:
        self._linked, self._kernel = loaded
        self._given, self._json_fields = given, json_fields
        self._budget = budget = tuning_budget(given.tune, given.tune_seconds)
        tune = Search(budget, afresh=True) if budget else given.tune
        options = Options(
            given.engine, given.threads, given.opt, given.timeout, given.memory_limit, tune
        )
        self._launcher, self._machine = launcher_of(self._kernel), Machine(options.limit)
        self._options, self._engines = options, options.engines(self._kernel)
        self._variables = variables = RunVariables(self._launcher, assignments)
        self._assignments = assignments = variables.arguments
        read = read_paths([*files, *variables.paths], self._launcher, assignments)
        outputs = output_names(self._launcher, assignments)
        self._destinations = Destinations(given.outputs, outputs, assignments, variables)
        written = self._destinations.paths
        self._stdout_is_taken = "-" in written
        self._prints = RunPrints(json_fields, to_stderr=self._stdout_is_taken)
        self._launcher.print_output = self._prints
        self._observers = None
        if given.observe.is_enabled:
            from .observers import RunObservers

            self._observers = RunObservers(given, to_stderr=self._stdout_is_taken or given.as_json)
            written = [*written, *self._observers.paths]
        sources = {location.source.name for location in self._kernel.image.locations}
        protect_inputs([*read, *sources, *self._linked.files_read], written)
        if self._observers:  # a trace for Perfetto is itself JSON
            protect_data(*(x for x in self._observers.paths if not x.lower().endswith(".json")))
        if given.as_json and self._stdout_is_taken:
            raise click.UsageError("--json and an output named - would both go to standard output")

    def run(self) -> int:
        """Launch the kernel, write or show its results, and return the exit status."""
        launcher, given, ran = self._launcher, self._given, None
        self._variables.set(self._machine, given.rounding)
        prepared, numbered, results, _ = prepare_launch(
            launcher, self._machine, self._assignments, given.config, given.rounding
        )
        prepared.launch.timeout = self._options.seconds
        reporting.print_diagnostics(given.warning_policy.apply(prepared.binding.warnings))
        if given.observe.checks:
            for note in self._variables.unset_notes():
                click.echo(f"note: {printable(note)}", err=True)
        results |= numbered | self._variables.results(self._destinations.names)
        self._destinations.check_pictures(results, self._machine)
        if self._observers:
            with self._observers.reporting_failure(self._json_fields):
                self._observers.run(self._kernel, prepared, numbered, self._engines)
        else:
            announce_tuning(self._budget)
            ran = prepared.run(self._engines.bind)
        shown = self._destinations.write(results, self._machine)
        return self._show(shown, prepared.launch.memory.resonance, ran.engine_name if ran else None)

    def _show(self, shown: Mapping[str, Array], resonance: Array | None, engine: str | None) -> int:
        observers, as_json = self._observers, self._given.as_json
        tuning = self._engines.tuning
        if self._json_fields is not None:
            self._json_fields |= {"tuning": tuning_json(tuning)} if tuning else {}
            name = engine or self._options.engine.replace("auto", "vector")
            show_json(shown, resonance, {"engine": name, **self._json_fields})
        else:
            if shown or resonance is not None or observers or self._budget:
                self._prints.end_line()
            if self._budget:
                report_tuning(tuning, is_for_cache=True)
            has_shown = show_tables(shown, resonance, to_stderr=self._stdout_is_taken)
            if not (has_shown or self._prints.has_printed or self._given.outputs or observers):
                name = kernel_name(self._kernel.image.kernel)
                click.echo(f"{name} ran, and has no outputs to show", err=True)
        return observers.report(as_json=as_json, is_complete=True) if observers else 0
