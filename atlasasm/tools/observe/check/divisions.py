"""A check for the integer divisions by zero that do not fault."""

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.events import StepEvent
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.records import lane_record

_KIND = "division-by-zero"
DIVISIONS = ("div.nofault", "rem.nofault")


class DivisionChecker(LaunchObserver):
    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def after_step(self, step: StepEvent) -> None:
        if step.operation.instruction.opcode.name not in DIVISIONS:
            return
        findings, (pc, _, lanes) = self._findings, step.group
        is_zero = as_array(step.values[1], lanes) == 0
        if is_zero.any() and findings.is_enabled(_KIND, pc):
            found = np.flatnonzero(lanes.flat(is_zero))
            key = _KIND, findings.line_key(pc)
            findings.add(key, len(found), lambda: self._describe(step, found.item(0)))

    def _describe(self, step: StepEvent, index: int) -> Finding:
        findings, record = self._findings, lane_record(step, index)
        lane = findings.observation.catalog.lane_name(record.lane)
        message = f"{lane} divides {record.inputs[0]} by zero"
        note = "the result has every bit set here, but CUDA does not define it"
        warning = findings.warning(_KIND, record.pc, message, "test the divisor first", note)
        return Finding(warning, (findings.access("compute", record.pc, record.lane),))
