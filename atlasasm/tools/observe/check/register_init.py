"""Checks for uses of a C++ variable that is kept in a register, and that nothing has written.

Correct code copies, packs, selects and shuffles such registers, as when only one lane has a value.
So a value is undefined only once it is computed from one, and `UndefinedValues` follows it on.
"""

from collections.abc import Container

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import StepEvent
from atlasasm.engines.vector.values import Array
from atlasasm.isa.image import Image
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.observation import LaunchObserver

_KIND = "unwritten-local"
_HINT = "it is zero here, but undefined on a GPU: give it a value where it is declared"
_COPYING = ("mov", "bitcast")
_COMPUTING = ("add", "sub", "mul", "mad", "fma", "div", "rem", "min", "max", "set")


def zeroing_pcs(image: Image) -> set[int]:
    """Numba zeroes its variables itself, and Triton computes with the lanes that it masks off."""
    return {
        placement.start + index
        for placement in image.placements
        if (cuda := placement.body.cuda) and not (image.is_numba or image.is_triton)
        for index in range(min(cuda.zeroed_registers, len(placement.body.instructions)))
    }


class RegisterInitChecker(LaunchObserver):
    def __init__(
        self, findings: Findings, undefined: UndefinedValues, zeroing: Container[int]
    ) -> None:
        self._findings, self._undefined, self._zeroing = findings, undefined, zeroing
        self._unwritten: dict[int, Array] = {}  # by slot, then by lane id

    def after_batch(self, batch: Batch) -> None:
        self._unwritten.clear()

    def after_step(self, step: StepEvent) -> None:
        is_zeroing, operation = step.group.pc in self._zeroing, step.operation
        if not (is_zeroing or self._unwritten):
            return
        ids, slot, unwritten = step.group.lanes.ids, step.batch.registers.slot, self._unwritten
        inputs = (slot(x.key) for x in operation.inputs if x.key is not None)
        read = [unwritten[x][ids] for x in inputs if x in unwritten]
        result: Array | bool = is_zeroing
        if read and (found := np.any(read, axis=0)).any():
            name = operation.instruction.opcode.name
            if name in _COPYING:
                result = found
            elif name.partition(".")[0] in (*_COMPUTING, "bra"):
                self._report(step, found)
        if operation.result_key is None:
            return
        if (target := slot(operation.result_key)) not in unwritten and np.any(result):
            unwritten[target] = np.zeros(step.batch.layout.size, np.bool_)
        if target in unwritten:
            unwritten[target][ids] = result
            if not unwritten[target].any():
                del unwritten[target]

    def _report(self, step: StepEvent, is_unwritten: Array) -> None:
        findings, pc = self._findings, step.group.pc

        def describe() -> Finding:
            gid = step.group.lanes.ids.item(is_unwritten.argmax()) + step.batch.first_gid
            lane = findings.observation.catalog.lane_name(gid)
            message = f"{lane} uses a local variable that nothing has written"
            warning = findings.warning(_KIND, pc, message, _HINT)
            return Finding(warning, (findings.access("compute", pc, gid),))

        if findings.is_enabled(_KIND, pc):
            key = _KIND, findings.line_key(pc)
            if step.operation.result_key is None:  # a branch
                findings.add(key, int(np.count_nonzero(is_unwritten)), describe)
            else:
                self._undefined.add(key, is_unwritten, describe)
