"""A launch in progress, as one fixed sequence of steps over state that can be copied."""

import copy
import dataclasses
from collections.abc import Callable

import numpy as np

from atlasasm.isa.table import OPCODES
from atlasasm.runtime.engine import Stop
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.memory import MachineMemory
from atlasasm.vector import compute, control, transfer
from atlasasm.vector.affine import Value, as_array
from atlasasm.vector.batch import Batch
from atlasasm.vector.code import Code, Operation
from atlasasm.vector.faults import LaneFault
from atlasasm.vector.plan import blocks_per_batch
from atlasasm.vector.schedule import Group

# With its usual, larger buffers NumPy copies an operand that is broadcast over rows of a block.
_UFUNC_BUFFER_ITEMS = 256

# Given the values read, it does the instruction. None means that all lanes go on to the next.
Handler = Callable[[Batch, Operation, Group, list[Value]], control.Successors | None]

_SPECIAL_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("mov", "mov.pred"), compute.move),
    "mov_imm": compute.move_bits,
    **dict.fromkeys(("div", "rem"), compute.divide),
    **dict.fromkeys(("mirror", "nbr.count", "nbr.get", "unity.class"), compute.of_class),
    "bound.map": compute.map_boundary,
    "cls.get": compute.block_class,
    "unity.test": compute.test_unity,
    "phase.get": compute.get_phase,
    "phase.adv": compute.advance_phase,
    **dict.fromkeys(("bra", "bra.cc"), control.branch),
    "loop": control.loop,
    "call": control.call,
    "ret": control.return_,
    "exit": control.end,
    "trap": control.trap,
    "bar.sync": control.barrier,
    **dict.fromkeys(("block.add", "block.min", "block.max", "scan.add"), control.collective),
    **dict.fromkeys(("ldg", "lds"), transfer.load),
    **dict.fromkeys(("stg", "sts"), transfer.store),
    **{name: transfer.atomic for name in OPCODES if name.startswith("atom.")},
    **{name: transfer.fence for name in OPCODES if name.startswith("memfence.")},
    "pool.alloc": transfer.allocate_pool,
    "pool.free": transfer.free_pool,
    **dict.fromkeys(("pool.load", "pool.store"), transfer.access_pool),
    "res.accum": transfer.accumulate_resonance,
}
_HANDLERS = {opcode: _SPECIAL_HANDLERS.get(name, compute.pure) for name, opcode in OPCODES.items()}


class Machine:
    """Batches run in turn. On a fault, lower blocks finish and higher ones are dropped."""

    def __init__(self, code: Code, launch: Launch) -> None:
        self._most_blocks = blocks_per_batch(code, launch)
        self.batch = Batch(code, launch, 0, self._most_blocks)
        self.fault: Stop | None = None  # of the lowest block that has faulted so far

    @property
    def next_group(self) -> Group | None:
        """What the next step runs, or None at the end."""
        return self.batch.schedule.current

    def copy(self, memory: MachineMemory) -> "Machine":
        """A machine that goes on from here by itself, in `memory`, a copy of this one's."""
        twin = copy.copy(self)
        twin.batch = self.batch.copy(dataclasses.replace(self.batch.launch, memory=memory))
        return twin

    def step(self) -> None:
        """Run one instruction for one group of lanes. One that faults changes nothing."""
        self.run(lambda: False)

    def run(self, keep_going: Callable[[], bool]) -> None:
        """Take steps, to the end or until `keep_going` says no after one of them."""
        with np.errstate(all="ignore"):
            np.setbufsize(_UFUNC_BUFFER_ITEMS)
            while self.batch.schedule.current:
                self._step()
                if not keep_going():
                    return

    def halted(self, kind: str) -> Stop | None:
        """A stop at the first lane of the lowest block that has not ended, if there is one."""
        if not self.next_group:
            self._start_next_batch()  # Ctrl-C may have come between two
        if not self.next_group:
            return None
        group = min([self.next_group, *self.batch.schedule.parked()], key=lambda g: g.lanes.first)
        return self._stop(kind, group, group.lanes.first)

    def _step(self) -> None:
        batch = self.batch
        group = batch.schedule.current
        assert group
        operation = batch.code[group.pc]
        batch.registers.focus(group.lanes, batch.narrowing)
        try:
            values = batch.read(operation, group.lanes)
            if operation.handle_in_register:
                group, values = self._part_with_one_buffer(operation, group, values)
            successors = _HANDLERS[operation.instruction.opcode](batch, operation, group, values)
        except LaneFault as fault:
            self.fault = self._stop(fault.kind, group, fault.lane, fault.values)
            batch.schedule.drop_from(fault.lane // batch.layout.width)
            return
        if successors is None:
            successors = (Group(group.pc + 1, group.depth, group.lanes),)
        batch.schedule.advance(successors)
        if not batch.schedule.current:
            self._start_next_batch()

    def _part_with_one_buffer(
        self, operation: Operation, group: Group, values: list[Value]
    ) -> tuple[Group, list[Value]]:
        """Leave the lanes that name another buffer than the first lane's for a later step."""
        batch = self.batch
        handles = as_array(values[0], group.lanes)
        same, others, _ = group.lanes.split(handles == handles.item(0))
        if not (same and others):
            return group, values
        batch.schedule.park(group._replace(lanes=others))
        batch.schedule.current = group = group._replace(lanes=same)
        batch.registers.focus(same)
        return group, batch.read(operation, same)

    def _start_next_batch(self) -> None:
        done = self.batch
        first_block = done.first_block + done.layout.height
        if not self.fault and first_block < done.launch.geometry.block_count:
            self.batch = Batch(done.code, done.launch, first_block, self._most_blocks)

    def _stop(self, kind: str, group: Group, lane: int, values: tuple[int, ...] = ()) -> Stop:
        row, column = divmod(lane, self.batch.layout.width)
        calls = self.batch.calls(group, lane)
        return Stop(kind, group.pc, self.batch.first_block + row, column, calls, values)
