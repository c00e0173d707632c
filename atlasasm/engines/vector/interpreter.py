"""The interpreter: a launch as a deterministic sequence of steps over state that can be copied.

A step runs one instruction for one group of lanes, which may come from many blocks.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from atlasasm.engines.vector import compute, control, pointers, printing, warps
from atlasasm.engines.vector.affine import Value, as_array
from atlasasm.engines.vector.batch import Batch, blocks_per_batch, shared_shapes
from atlasasm.engines.vector.decode import DecodedKernel, DecodedOp
from atlasasm.engines.vector.events import Area, StepEvent, StepObserver
from atlasasm.engines.vector.frames import LocalTable, row_bytes
from atlasasm.engines.vector.lanes import LaneFault, StrayAccess
from atlasasm.engines.vector.memory import MemoryStep, has_moved, is_spinning
from atlasasm.engines.vector.scheduler import Group
from atlasasm.engines.vector.sums import ACCUMULATOR
from atlasasm.engines.vector.values import Array, constant
from atlasasm.isa.operands import Indirect
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.runtime.launch import Launch, Stop
from atlasasm.runtime.sums import summed_buffers

# With its default, larger buffers NumPy copies an operand that is broadcast over a block's lanes.
_UFUNC_BUFFER_ITEMS = 256

Allocate = Callable[[Area, tuple[int, int]], Array]
# A handler runs an instruction, given its inputs. If it returns None, the lanes fall through.
Handler = Callable[[Batch, DecodedOp, Group, list[Value]], control.Successors | None]

# An instruction that is in neither table is a pure function, which `semantics.py` defines.
_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("mov", "mov.pred"), compute.move),
    "print": printing.print_,
    "mov_imm": compute.move_immediate,
    **dict.fromkeys(("div", "rem"), compute.divide),
    **dict.fromkeys(("mirror", "nbr.count", "nbr.get", "unity.class"), compute.look_up_class),
    "bound.map": compute.map_boundary,
    "cls.get": compute.get_class,
    "unity.test": compute.unity_test,
    "phase.get": compute.get_phase,
    "phase.adv": compute.advance_phase,
    **dict.fromkeys(("bra", "bra.cc"), control.branch),
    "loop": control.loop,
    "call": control.call,
    "ret": control.return_,
    "exit": control.exit_,
    "trap": control.trap,
    "bar.sync": control.barrier,
    **dict.fromkeys(("block.add", "block.min", "block.max", "scan.add"), control.collective),
    **dict.fromkeys(("block.count", "block.and", "block.or"), control.block_vote),
    **{name: warps.run for name, opcode in OPCODES.items() if opcode.category == "warp"},
    **dict.fromkeys(("shared.dynamic", "shared.static"), compute.get_shared_size),
    "lea": pointers.load_address,
    **{name: pointers.is_in_space for name in OPCODES if name.startswith("isspace.")},
}
_MEMORY_HANDLERS: dict[str, Callable[[MemoryStep, list[Value]], None]] = {
    **dict.fromkeys(("ld", "ldg", "lds"), MemoryStep.load),
    **dict.fromkeys(("st", "stg", "sts"), MemoryStep.store),
    **{name: MemoryStep.atomic for name in OPCODES if name.startswith("atom.")},
    **{name: MemoryStep.fence for name in OPCODES if name.startswith("memfence.")},
    "pool.alloc": MemoryStep.allocate_pool,
    "pool.free": MemoryStep.free_pool,
    **dict.fromkeys(("pool.load", "pool.store"), MemoryStep.access_pool),
    "res.accum": MemoryStep.accumulate_resonance,
}


def _zeros(_area: Area, shape: tuple[int, int]) -> Array:
    return np.zeros(shape, np.uint8)


def _local_tables(
    code: DecodedKernel, launch: Launch, max_blocks: int, allocate: Allocate
) -> dict[str, LocalTable]:
    tables = {}
    for frame in code.frames.values():
        lanes = min(max_blocks, launch.geometry.block_count) * launch.geometry.block_size
        for name in frame.arrays:
            size = code.image.local[name].nbytes
            table = allocate(Area("local", name), (frame.capacity * lanes, row_bytes(size)))
            tables[name] = LocalTable(table, size, frame.capacity, frame.key)
    return tables


class Interpreter:
    """Runs a launch batch by batch. After a fault, lower blocks finish and higher ones are dropped.

    `allocate` returns a zeroed table of bytes, for a shared or local array or for a sum's
    accumulators. The debugger supplies its own, so that it can journal them. With `only_block`, the
    other blocks do not run. With `chosen`, just those run, as one batch: see `Batch`.
    """

    def __init__(
        self,
        code: DecodedKernel,
        launch: Launch,
        allocate: Allocate | None = None,
        max_blocks: int | None = None,
        only_block: int | None = None,
        chosen: Sequence[int] = (),
    ) -> None:
        first, self._end = 0, launch.geometry.block_count
        if only_block is not None:
            first, self._end, max_blocks = only_block, only_block + 1, 1
        if chosen:
            self._end = max_blocks = len(chosen)
        self._max_blocks = max_blocks or blocks_per_batch(code, launch)
        allocate = allocate or _zeros
        self._shared = {
            name: allocate(Area("shared", name), shape)
            for name, shape in shared_shapes(code, launch, self._max_blocks).items()
        }
        self._local = _local_tables(code, launch, self._max_blocks, allocate)
        sums: dict[tuple[int | str, Type], Array] = {}
        for buffer in summed_buffers(code.image):
            handle, shape = launch.arrays[buffer.name]
            table = allocate(Area("sums", handle), (math.prod(shape), ACCUMULATOR.itemsize))
            sums[handle, buffer.type] = table.reshape(-1).view(ACCUMULATOR)
        self.batch = Batch(
            code, launch, first, self._max_blocks, self._shared, self._local, sums, chosen
        )
        self.fault: Stop | None = None  # the fault of the lowest block so far
        self._settle()

    @property
    def next_group(self) -> Group | None:
        """The lanes that the next step runs, or None at the end."""
        return self.batch.scheduler.current

    def copy(self) -> "Interpreter":
        """An independent interpreter at the same step. Memory is shared, and is not copied."""
        twin = copy.copy(self)
        twin.batch = self.batch.copy()
        return twin

    def step(self) -> None:
        """Take one step. A step that faults changes no register and no memory."""
        self.run(lambda: False)

    def run(self, keep_going: Callable[[], bool], observers: Sequence[StepObserver] = ()) -> None:
        """Take steps until the launch ends, or `keep_going` returns False after a step."""
        with np.errstate(all="ignore"):
            np.setbufsize(_UFUNC_BUFFER_ITEMS)
            while self.batch.scheduler.current:
                self._step(observers)
                if not keep_going():
                    return

    def resolve_next_group(self) -> None:
        """Split `next_group` now if the next step would, so that its lanes are exact."""
        batch = self.batch
        if batch.meeting and batch.meeting.fault:
            batch.meeting = None  # the debugger may have mended its cause
        self._settle()
        group = batch.scheduler.current
        if group and (operation := batch.code[group.pc]).array_in_register:
            batch.registers.activate(group.lanes, batch.compaction)
            with contextlib.suppress(LaneFault):
                self._split_by_array(operation, group, batch.read(operation, group.lanes))

    def early_stop(self, kind: str) -> Stop | None:
        """A `Stop` at the lowest lane that is still running, or None if the launch has ended."""
        if not self.next_group:
            self._start_next_batch(())  # Ctrl-C may have come between two batches
        if not self.next_group:
            return None
        group = min([self.next_group, *self.batch.scheduler.parked()], key=lambda g: g.lanes.first)
        return self._stop(kind, group, group.lanes.first)

    def _step(self, observers: Sequence[StepObserver]) -> None:
        batch = self.batch
        group = batch.scheduler.current
        assert group
        operation = batch.code[group.pc]
        batch.registers.activate(group.lanes, batch.compaction)
        try:
            values = batch.read(operation, group.lanes)
            if operation.array_in_register:
                group, values = self._split_by_array(operation, group, values)
            for observer in observers:
                observer.before_step(batch, operation, group)
            name, transfer, successors = operation.instruction.opcode.name, None, None
            if name in _MEMORY_HANDLERS:
                memory_step = MemoryStep(batch, operation, group.lanes, observers)
                _MEMORY_HANDLERS[name](memory_step, values)
                transfer = memory_step.transfer
            else:
                successors = _HANDLERS.get(name, compute.pure)(batch, operation, group, values)
                if operation.frame and name == "call":
                    MemoryStep(batch, operation, group.lanes, observers).open_frame()
        except LaneFault as fault:
            if isinstance(fault, StrayAccess) and self._skip(operation, group, fault, observers):
                return
            self.fault = self._stop(fault.kind, group, fault.lane, fault.values)
            batch.meeting = None
            batch.scheduler.drop_from(fault.lane // batch.layout.width)
            self._settle()
            for observer in observers:
                observer.on_fault(self.fault)
            return
        if operation.derivation:
            pointers.track(batch, operation, group.lanes, values)
        if successors is None:
            successors = (Group(group.pc + 1, group.depth, group.lanes),)
        if observers:
            step = StepEvent(batch, operation, group, values, transfer, successors)
            for observer in observers:
                observer.after_step(step)
        if operation.is_warp:
            warps.end_turn(batch)
        spins = operation.polls and is_spinning(batch, operation, group.pc, group.lanes)
        if operation.polls and batch.code.traits.has_warps:
            address = values[: operation.address_inputs]
            moved = spins and has_moved(batch, group.pc, group.lanes, address)
            batch.scheduler.count_poll(spins=spins, has_moved=moved)
        if operation.wakes and not spins:
            batch.scheduler.wake()
        yields = operation.polls and batch.scheduler.ends_turn()
        batch.scheduler.advance(successors, spins=spins or yields)
        if not batch.scheduler.current:
            self._start_next_batch(observers)
        if batch.code.traits.has_warps:
            warps.settle(self.batch)

    def _skip(
        self,
        operation: DecodedOp,
        group: Group,
        stray: StrayAccess,
        observers: Sequence[StepObserver],
    ) -> bool:
        """Move the lanes of an excused stray access on. The others run it in a later step."""
        batch, lanes = self.batch, group.lanes
        indices = lanes.flat(stray.mask).nonzero()[0]
        first, last = (
            self._stop(stray.kind, group, lanes.ids.item(x), tuple(stray.values_at(x)))
            for x in indices[[0, -1]].tolist()
        )
        if not any(observer.excuses(first, last, len(indices)) for observer in observers):
            return False
        strays, others, _ = lanes.split(stray.mask)
        assert strays
        if others:
            batch.scheduler.park(group._replace(lanes=others))
        batch.registers.activate(strays)
        values = batch.read(operation, strays)
        batch.write(operation, constant(0, operation.instruction.type))
        if operation.derivation:
            pointers.track(batch, operation, strays, values)
        batch.scheduler.advance((Group(group.pc + 1, group.depth, strays),))
        self._settle()
        return True

    def _settle(self) -> None:
        if self.batch.code.traits.has_warps:
            warps.settle(self.batch)

    def _split_by_array(
        self, operation: DecodedOp, group: Group, values: list[Value]
    ) -> tuple[Group, list[Value]]:
        """Keep the lanes whose array is the first lane's, and park the others for a later step."""
        batch = self.batch
        if isinstance(operation.memory, Indirect):
            arrays = pointers.bases(batch, operation, group.lanes, values)
        else:
            arrays = as_array(values[0], group.lanes)
        same, others, _ = group.lanes.split(arrays == arrays.item(0))
        if not (same and others):
            return group, values
        batch.scheduler.park(group._replace(lanes=others))
        batch.scheduler.current = group = group._replace(lanes=same)
        batch.registers.activate(same)
        return group, batch.read(operation, same)

    def _start_next_batch(self, observers: Sequence[StepObserver]) -> None:
        done = self.batch
        first_block = done.blocks.stop
        if self.fault or first_block == self._end:
            return
        for observer in observers:
            observer.after_batch(done)
        for table in done.shared.values():
            table.fill(0)
        for local in done.local.values():
            if local.key is None:
                local.table.fill(0)
        self.batch = Batch(
            done.code,
            done.launch,
            first_block,
            self._max_blocks,
            self._shared,
            self._local,
            done.sums,
        )
        self.batch.prints = done.prints

    def _stop(self, kind: str, group: Group, lane: int, values: tuple[int, ...] = ()) -> Stop:
        row, column = divmod(lane, self.batch.layout.width)
        calls = self.batch.calls(group.depth, lane)
        block = (self.batch.specials.chosen or self.batch.blocks)[row]
        return Stop(kind, group.pc, block, column, calls, values)
