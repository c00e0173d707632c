"""The queue through which a block's gangs are refilled: see `versioning/refilling.py`."""

import contextlib
from collections.abc import Iterator, Sequence

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.compiler.ir.types import ValueType
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.compiler.vectoriser.values import GangValues, SingleLane, Spills
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import WorkerWord


class LaneQueue:
    """Each array has an element for each lane of the block."""

    def __init__(self, frame: ThreadFrame) -> None:
        self._frame, self._b = frame, frame.b
        self._length = Variable("queue_length", Type.u64)
        self._arrays: dict[int, Op] = {}

    def clear(self) -> None:
        self._b.set(self._length, 0)

    @contextlib.contextmanager
    def naming_owners(self, region: Region) -> Iterator[None]:
        """In the region that takes from the queue, a fault is that of the entry's lane."""
        if not any(op.kind is ops.QUEUE_LENGTH for op in region.ops()):
            yield
            return
        b, frame, stopped = self._b, self._frame, self._frame.stopped
        frame.stopped = Block()
        yield
        last = b.block
        b.start(frame.stopped)
        entry = self._element(0, Type.u64, b.word(frame.worker, WorkerWord.LANE))
        b.set_word(frame.worker, WorkerWord.LANE, b.read(Type.u64, entry))
        b.jump(stopped)
        frame.stopped, b.block = stopped, last

    def emit(self, values: GangValues, op: Op, mask: Op) -> None:
        b, frame = self._b, self._frame
        if op.kind is ops.ACTIVE_COUNT:
            values.assign(op, b.convert(b.unary(ops.POPC, b.convert(mask, Type.u64)), op.type))
        elif op.kind is ops.QUEUE_LENGTH:
            values.assign(op, b.get(self._length))
        elif op.kind is ops.READ_LANE:
            first = self._element(op.number, op.type, values.position.first_lane)
            # Inactive lanes repeat the first, since some operations are not safe for any operand.
            padding = b.splat(b.read(op.type, first), frame.width)
            values.assign(op, b.select(values.spread(mask), b.read(padding.type, first), padding))
        elif op.kind is ops.ENQUEUE:
            with self._each_lane(values, mask) as lane:
                self._write(lane, length := b.get(self._length), op.args, 0)
                b.set(self._length, b.add(length, 1))
        elif mask is frame.all_lanes and values.strides[op.args[0]].stride == 1:
            for number, value in enumerate(op.args[1:], op.number):
                first = self._element(number, value.type, values.first(op.args[0]))
                b.write(first, values.vector(value))
        else:
            with self._each_lane(values, mask) as lane:
                self._write(lane, lane[op.args[0]], op.args[1:], op.number)

    def _element(self, array: int, type_: ValueType, index: Op) -> Op:
        if array not in self._arrays:
            self._arrays[array] = self._frame.reserve(type_.size * self._frame.kernel.block_size)
        return self._b.index(self._arrays[array], index, type_.size)

    def _write(self, lane: SingleLane, index: Op, data: Sequence[Op], first_array: int) -> None:
        for number, value in enumerate(data, first_array):
            self._b.write(self._element(number, value.type, index), lane[value])

    @contextlib.contextmanager
    def _each_lane(self, values: GangValues, mask: Op) -> Iterator[SingleLane]:
        b, spills = self._b, Spills(values)
        remaining = b.variable("remaining", mask)
        with b.loop() as done:
            mask = b.get(remaining)
            yield SingleLane(values, spills, self._frame.lowest_lane(mask))
            b.set(remaining, rest := b.and_(mask, b.sub(mask, 1)))
            b.leave_unless(b.compare("ne", rest, 0), done)
