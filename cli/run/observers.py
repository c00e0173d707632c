"""`--trace`, `--check` and `--profile`: observing a run, and showing what was seen."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from atlasasm.api.engines import EngineSelector
from atlasasm.api.observers import Check, Observer, Profile, Trace, observe
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.support.diagnostics import FINDINGS
from atlasasm.support.errors import Fault
from atlasasm.support.files import atomic_write
from atlasasm.tools.observe.check.findings import Finding

from .. import reporting
from .options import RunOptions
from .outputs import check_writable, display_columns

if TYPE_CHECKING:
    from atlasasm.stream.job import KernelJob


def findings_json(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [
        reporting.diagnostic_json(finding.diagnostic)
        | {"count": finding.count, "accesses": [x._asdict() for x in finding.accesses]}
        for finding in findings
    ]


class RunObservers:
    """The trace, check and profile of one run.

    With `to_stderr`, a trace or profile goes to standard error, since results take standard output.
    """

    def __init__(self, given: RunOptions, *, to_stderr: bool) -> None:
        options, policy = given.observe, given.warning_policy
        self._options, self._to_stderr, self._optimise = options, to_stderr, bool(given.opt)
        self._has_run, self._scope = False, ""
        self.paths = [x for x in (options.trace_file, options.profile_html) if x is not None]
        for path in self.paths:
            if path in ("", "-"):
                raise click.UsageError("--trace-file and --profile-html need the name of a file")
            check_writable(path)
        self._check = self._profile = trace = None
        refinements = options.trace_lanes, options.trace_lines, options.trace_file
        if options.trace or any(value is not None for value in refinements):
            file = options.trace_file or (sys.stderr if to_stderr else sys.stdout)
            try:
                trace = Trace(file, lanes=options.trace_lanes, lines=options.trace_lines)
            except ArgumentError as error:
                raise click.UsageError(f"{error.message}: {error.diagnostic.hint}") from None
        if options.checks:
            on = FINDINGS.keys() - policy.nowarn - (set() if options.check_nan else {"nan"})
            off, every_block = FINDINGS.keys() & policy.refused, options.check_every_block
            self._check = Check(on=on, off=off, gpu=options.check_gpu, every_block=every_block)
        if options.profile or options.profile_html:
            self._profile = Profile()
        self._observers: list[Observer] = [x for x in (trace, self._check, self._profile) if x]

    @contextlib.contextmanager
    def reporting_failure(self, fields: dict[str, Any] | None) -> Iterator[None]:
        """Wrap the run, so that a fault or Ctrl-C still shows what was observed until then.

        Under `--json`, the observations are added to `fields` however the run ends.
        """
        try:
            yield
        except (Fault, KeyboardInterrupt):
            if self._has_run:
                if fields is not None:
                    fields |= self._json_fields()
                self.report(as_json=fields is not None, is_complete=False)
            raise
        if fields is not None:
            fields |= self._json_fields()

    def run(
        self,
        kernel: CheckedKernel,
        prepared: PreparedLaunch,
        numbered: Mapping[str, Array],
        engines: EngineSelector | None = None,
    ) -> None:
        self._has_run = True
        observe(self._observers, kernel, prepared, numbered, engines, optimise=self._optimise)

    def run_stream_start(self, job: "KernelJob") -> None:
        """Observe only the start of a stream, which may be far too long to observe whole."""
        from atlasasm.stream.job import observe_start

        kernel = job.program.launcher.kernel
        run = functools.partial(self.run, kernel, numbered={})
        if length := observe_start(job, run, is_checked=self._check is not None):
            self._scope = f" in the input's start, with {job.plan.size} = {length}"
            if not self._check:
                click.echo(f"observed only{self._scope}", err=True)

    def _json_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self._check:
            fields["findings"] = findings_json(self._check.findings)
            if proof := self._check.proof:
                fields["proof"] = proof._asdict()
        if self._profile:
            classes = self._profile.classes
            fields["profile"] = {
                "lines": [dataclasses.asdict(line) for line in self._profile.lines],
                "arrays": [dataclasses.asdict(array) for array in self._profile.arrays],
                "classes": dataclasses.asdict(classes) if classes else None,
            }
        return fields

    def report(self, *, as_json: bool, is_complete: bool) -> int:
        """Show the profile, then the findings, and return the exit status that they call for."""
        if self._profile and self._options.profile_html:
            with atomic_write(self._options.profile_html) as stream:
                stream.write(self._profile.html().encode())
        if self._profile and self._options.profile and not as_json:
            width = display_columns(sys.stderr if self._to_stderr else sys.stdout)
            click.echo(f"\n{self._profile.text(width)}", nl=False, err=self._to_stderr)
        sys.stdout.flush()
        findings = self._check.findings if self._check else ()
        reporting.print_diagnostics(finding.diagnostic for finding in findings)
        if self._check and self._check.proof:
            click.echo(f"note: {self._check.proof}", err=True)
        if findings or (self._check and is_complete):
            found = counted(len(findings), "finding") if findings else "no findings"
            click.echo(f"--check: {found}{self._scope}", err=True)
        return reporting.FOUND if findings else 0
