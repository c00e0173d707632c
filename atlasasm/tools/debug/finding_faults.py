"""Going to a fault or a finding that was reported earlier."""

import contextlib

from atlasasm.support.diagnostics import FINDINGS
from atlasasm.support.errors import Fault
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.check.findings import Finding


def run_to_fault(debugger: Debugger, fault: Fault) -> StopEvent:
    """Run from the start to the fault. If it does not come again, the run ends elsewhere."""
    if fault.kind == "SharedMemoryRace":  # the debugger runs such a kernel, and `check` finds it
        debugger.check(FINDINGS.keys() - {"race"})
        stop = debugger.resume()
    else:
        lane = (fault.block or 0) * debugger.catalog.geometry.block_size + (fault.lane or 0)
        try:
            debugger.focus_on(lane)
        except DebugError:  # an earlier block faults
            stop = debugger.resume()
        else:
            stop = debugger.to_fault()
    if stop.reason is StopReason.INTERRUPTED:
        raise InterruptError
    return stop


def run_to_finding(debugger: Debugger, finding: Finding) -> bool:
    """Run from the start to just before it. If it does not come again, go to its lane and line."""
    place = finding.file, finding.line
    debugger.check(FINDINGS.keys() - {finding.kind})
    try:
        while (stop := debugger.resume()).reason is StopReason.HIT:
            if any((x.file, x.line) == place for hit in stop.hits for x in hit.findings):
                return True
            if debugger.has_ended:
                break
    finally:
        debugger.catchpoint = None
    # An access out of bounds is a finding of the checker, and a fault in the debugger.
    if stop.fault and ((again := debugger.explain_fault(stop.fault)).file, again.line) == place:
        return True
    if stop.reason is not StopReason.INTERRUPTED:
        debugger.restart()
        with contextlib.suppress(DebugError):
            for access in finding.accesses[:1]:
                debugger.focus_on(access.block * debugger.catalog.geometry.block_size + access.lane)
                stop = debugger.until(f"{access.file}:{access.line}")
    if stop.reason is StopReason.INTERRUPTED:
        raise InterruptError
    return False


def is_same_fault(
    debugger: Debugger, stop: StopEvent, fault: Fault, *, is_rebuilt: bool = False
) -> bool:
    """If the code `is_rebuilt`, the line may differ: an optimiser merges equal accesses."""
    if fault.kind == "SharedMemoryRace":
        return any(hit.findings for hit in stop.hits)
    if stop.fault is None:
        return False
    again = debugger.explain_fault(stop.fault)
    is_same = all(getattr(again, x) == getattr(fault, x) for x in ("kind", "block", "lane"))
    return is_same and (again.line == fault.line or (is_rebuilt and again.message == fault.message))
