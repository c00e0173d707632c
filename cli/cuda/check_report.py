"""`atlas-cuda --check`: findings as they occur, and a summary at the end."""

import contextlib
import sys
from collections.abc import Iterator

from atlasasm.api import monitors
from atlasasm.api.checking import CheckMonitor, place_of, totals_of
from atlasasm.api.monitors import LaunchFilter, launches
from atlasasm.api.observers import Check
from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import FINDINGS, printable
from atlasasm.tools.observe.check.findings import Finding

from .. import reporting
from .options import GpuOptions
from .outcome_monitor import OutcomeMonitor
from .outcomes import Outcomes


@contextlib.contextmanager
def checked(given: GpuOptions, outcomes: Outcomes) -> Iterator[CheckMonitor]:
    def show(finding: Finding) -> None:
        outcomes.add("finding")
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be closed
            sys.stdout.flush()
        reporting.print_report(str(finding))

    on = FINDINGS.keys() - {*given.nowarn} - (set() if given.check_nan else {"nan"})
    off = FINDINGS.keys() & given.refused
    options = Check(on=on, off=off, gpu=given.check_gpu, every_block=given.check_every_block)
    selected = LaunchFilter(given.kernels, given.launch_skip, given.launch_count)
    monitor = CheckMonitor(options, selected, show, OutcomeMonitor(outcomes, "checked"))
    try:
        with monitors.monitoring(monitor):
            yield monitor
    finally:
        if monitor.checked or monitor.repeated or monitor.skipped:
            lines = [*_summary(monitor, selected)]
            is_weaker = monitor.checked and "unwritten-global" not in given.nowarn
            if is_weaker and (count := monitor.assumed_written):
                lines.append(
                    f"note: launches that were not checked may write {counted(count, 'allocation')}"
                    ", so reads of unwritten memory are not found there"
                )
            if "refused" in outcomes:
                lines.append("--check: a call was refused, which is a finding too")
            reporting.print_report("\n".join(map(printable, lines)))


def _summary(monitor: CheckMonitor, selected: LaunchFilter) -> Iterator[str]:
    findings, covered = monitor.findings, monitor.checked + monitor.repeated
    if monitor.proved:
        yield (
            f"note: in {launches(monitor.proved)}, a few blocks were checked, and the others are "
            "proved to repeat them"
        )
    line = f"--check: {counted(len(findings), 'finding') if findings else 'no findings'} in "
    line += f"{covered:,} of " * bool(monitor.skipped) + launches(covered + monitor.skipped)
    if monitor.repeated:
        line += f" ({monitor.repeated:,} repeated an earlier one, and needed no check)"
    if monitor.interrupted:
        line += f", but the check is incomplete: {monitor.interrupted:,} did not finish"
    yield line
    for finding in findings:
        if finding.launches > 1:
            yield f"  {place_of(finding)}: {totals_of(finding)}"
    if not covered:
        yield f"note: {selected.why_none()}"
