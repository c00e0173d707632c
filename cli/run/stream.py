"""`atlas-run --stream`: a run that goes chunk by chunk, with its progress bar and summary."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from atlasasm.api.streams import executor_of, worker_recipe
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.stream.job import KernelJob, Progress
from atlasasm.stream.opening import value_source
from atlasasm.stream.plan import cut_buffers
from atlasasm.support.signals import unwind_on_signal

from .. import reporting
from .inputs import AssignedValues, suggesting_example
from .session import RunSession
from .tuning import announce_tuning

_BAR_WIDTH = 24  # with room for a ^C, which would otherwise wrap and leave the bar behind


class StreamSession(RunSession):
    def run(self) -> int:
        self._destinations.check_streamable()
        with unwind_on_signal(resends=False), contextlib.ExitStack() as files:
            job = self._make_job(files)
            reporting.print_diagnostics(self._given.warning_policy.apply(job.warnings()))
            with contextlib.ExitStack() as running:
                if self._observers:
                    running.enter_context(self._observers.reporting_failure(self._json_fields))
                    self._observers.run_stream_start(job)
                self._run_job(job, files, running)
                done = job.progress()
            kept = job.finish()
            results = {
                x.name: as_elements(x, kept[x.name])
                for x in self._launcher.outputs
                if x.name in kept
            }
            results |= self._variables.results(self._destinations.names)
            shown = self._destinations.write(results, self._machine)
        if self._json_fields is None:
            is_clustered = self._given.streaming.cluster is not None
            click.echo(stream_summary(done, is_clustered=is_clustered), err=True)
        else:
            self._json_fields["stream"] = json_summary(done)
        return self._show(shown, done.resonance, job.engine_name)

    def _make_job(self, files: contextlib.ExitStack) -> KernelJob:
        launcher, machine, assignments = self._launcher, self._machine, self._assignments
        executor = executor_of(launcher, self._engines, self._options, self._given.config)
        cut = cut_buffers(launcher.kernel.image)
        if numbered := next((x.name for x in assignments if x.handle is not None), None):
            message = f"{numbered} cannot be streamed: a stream has only the declared buffers"
            raise ArgumentError(message)
        self._variables.set(machine, self._given.rounding)
        with suggesting_example(launcher, assignments):
            inputs = AssignedValues(
                launcher, machine, assignments, self._given.rounding, unread=cut
            )
            sources = {
                x.name: value_source(cut[x.name], x.value, inputs.request(cut[x.name]), files)
                for x in assignments
                if x.name in cut
            }
            _, chunk, pool, _ = self._given.streaming
            return KernelJob(executor, machine, inputs.arguments, sources, chunk=chunk, pool=pool)

    def _run_job(
        self, job: KernelJob, files: contextlib.ExitStack, running: contextlib.ExitStack
    ) -> None:
        client = None
        if (address := self._given.streaming.cluster) is not None:
            from .cluster import connect

            client = running.enter_context(connect(address))
        job.sinks = self._destinations.sinks(job.plan, files)
        announce_tuning(self._budget)
        job.start(running.enter_context(_progress_bar(job)))
        if client is None:
            job.run_here()
            return
        from atlasasm.api.program import Program
        from atlasasm.stream.cluster import run_on_cluster

        program, config = Program(self._linked), self._given.config
        run_on_cluster(job, client, worker_recipe(program, self._launcher, self._options, config))


@contextlib.contextmanager
def _progress_bar(job: KernelJob) -> Iterator[Callable[[Progress], None] | None]:
    """A bar on a terminal, erased at the end. It counts input bytes, or else output bytes."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    plan = job.plan
    size_of = plan.input_bytes if plan.inputs else plan.slot_bytes
    columns = (
        bars.BarColumn(_BAR_WIDTH),
        bars.TaskProgressColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, **options) as bar:
        task = bar.add_task("", total=None if plan.total is None else size_of(plan.total))
        yield lambda now: bar.update(task, completed=size_of(now.done))


def json_summary(done: Progress) -> dict[str, Any]:
    return {
        "length": done.done,
        "chunk": done.chunk,
        "chunks": -(-done.done // done.chunk),
        "input_bytes": done.input_bytes,
        "pool_bytes": done.pool_bytes,
        "seconds": done.seconds,
    }


def stream_summary(done: Progress, *, is_clustered: bool) -> str:
    chunks = f"{counted(json_summary(done)['chunks'], 'chunk')} of {done.chunk:,}"
    if not done.input_bytes:
        return f"streamed {chunks} in {done.seconds:.2f} s"
    ratio = done.input_bytes / done.pool_bytes
    pool = f"{'pools' if is_clustered else 'a pool'} of {format_size(done.pool_bytes)}"
    times = f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
    speed = f"{done.input_bytes / done.seconds / 1e6:,.1f} MB/s"
    return f"streamed {format_size(done.input_bytes)} through {pool} ({times}): {chunks}, {speed}"
