"""Checks accesses to an arena against the allocations in it. Engines check only its own bounds."""

import functools

import numpy as np

from atlasasm.engines.vector.events import StepEvent
from atlasasm.isa.pointers import buffer_base
from atlasasm.runtime.launch import HostProgram
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import action_of
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.records import lane_record

_KIND = "stray-access"


class ArenaChecker(LaunchObserver):
    def __init__(self, findings: Findings, program: HostProgram) -> None:
        self._findings, self._program = findings, program
        self._parts = functools.cache(program.arena_parts)

    def after_step(self, step: StepEvent) -> None:
        transfer, pc = step.transfer, step.group.pc
        if not transfer or transfer.area.kind != "buffer":
            return
        if (parts := self._parts(handle := int(transfer.area.key))) is None:
            return
        (starts, ends), offsets = parts, transfer.offsets().astype(np.int64)
        limits = ends[starts.searchsorted(offsets, "right") - 1]
        (strays,) = (offsets + transfer.type.size > limits).nonzero()
        if len(strays) and self._findings.is_enabled(_KIND, pc):
            index = strays.item(0)
            pointer = buffer_base(handle) + offsets.item(index)
            key = _KIND, self._findings.line_key(pc), action_of(step.operation.instruction)
            self._findings.add(key, len(strays), lambda: self._describe(step, index, pointer))

    def _describe(self, step: StepEvent, index: int, pointer: int) -> Finding:
        findings, (pc, gid, *_) = self._findings, lane_record(step, index)
        action = action_of(step.operation.instruction)
        message, hint, notes = self._program.outside_parts(pointer, action)
        thread = f"in {findings.observation.catalog.lane_name(gid)}"
        warning = findings.warning(_KIND, pc, message, hint or "", thread, *notes)
        return Finding(warning, (findings.access(action, pc, gid),))
