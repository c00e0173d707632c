"""A check for the misaligned accesses of a CUDA kernel, which work here and fail on a GPU."""

from atlasasm.engines.vector.events import StepEvent
from atlasasm.isa.cuda_terms import vector_parts
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.ordering import action_of
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.records import lane_record, owners_and_offsets

_KIND = "misaligned-access"


class GpuAlignmentChecker(LaunchObserver):
    """Each array counts as aligned for any access, as one from `cudaMalloc` is.

    But Triton takes views, and compiles for the address that each really has.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings, self._parts = findings, vector_parts(findings.observation.image)

    def after_step(self, step: StepEvent) -> None:
        transfer, pc = step.transfer, step.group.pc
        part = self._parts.get(pc)
        if not transfer or (part and part.offset):
            return
        width, offsets = part.width if part else transfer.type.size, transfer.accessor.offsets()
        if part:  # the copies of a shared or local array are aligned only for a scalar
            offsets = owners_and_offsets(step.batch, transfer.area, offsets)[1]
        if transfer.area.kind == "buffer" and self._findings.observation.image.is_triton:
            data = step.batch.launch.memory.buffers[int(transfer.area.key)].data
            offsets = offsets + data.ctypes.data % width
        misaligned = offsets & width - 1
        if misaligned.any() and self._findings.is_enabled(_KIND, pc):
            found = transfer.lanes.flat(misaligned).nonzero()[0]
            key = _KIND, self._findings.line_key(pc)
            self._findings.add(key, len(found), lambda: self._describe(step, found.item(0), width))

    def _describe(self, step: StepEvent, index: int, width: int) -> Finding:
        findings, catalog = self._findings, self._findings.observation.catalog
        pc, gid, _, _, address, _ = lane_record(step, index)
        assert address
        element, action = catalog.byte_name(*address[:3], pc), action_of(step.operation.instruction)
        message = f"{catalog.lane_name(gid)} makes a misaligned {width}-byte {action} at {element}"
        note = f"that is byte {address.offset} of its array; a GPU stops with `misaligned address`"
        hint = f"make the address a multiple of {width}, or access smaller pieces"
        warning = findings.warning(_KIND, pc, message, hint, note)
        return Finding(warning, (findings.access(action, pc, gid, element),))
