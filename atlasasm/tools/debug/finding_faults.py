"""Going to a fault that an engine reported earlier."""

from atlasasm.support.diagnostics import FINDINGS
from atlasasm.support.errors import Fault
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.run_control import StopEvent, StopReason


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


def is_same_fault(debugger: Debugger, stop: StopEvent, fault: Fault) -> bool:
    if fault.kind == "SharedMemoryRace":
        return any(hit.findings for hit in stop.hits)
    if stop.fault is None:
        return False
    again = debugger.explain_fault(stop.fault)
    return all(getattr(again, x) == getattr(fault, x) for x in ("kind", "block", "lane", "line"))
