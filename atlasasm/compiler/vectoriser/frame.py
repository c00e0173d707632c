"""What all parts of a thread's function share: its records, its faults and its polling."""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from atlasasm.compiler.analysis.gang_layout import GangLayout
from atlasasm.compiler.builtins.polling import MAY_GO_ON
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import BLOCK_AXES, Coordinate, Variable
from atlasasm.compiler.ir.function_builder import VOLATILE, FunctionBuilder
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Linkage, Op
from atlasasm.compiler.ir.types import BOOL, PTR, ValueType, mask_type, vector_of
from atlasasm.compiler.options import CompileOptions, Feature
from atlasasm.compiler.remarks import Remark
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import (
    ABANDONED,
    CACHE_LINE,
    ENTRY_POINT,
    Argument,
    FaultSite,
    LaunchWord,
    SourceLocation,
    WorkerWord,
)


@dataclass
class Totals:
    """What the versions of a kernel need between them."""

    saved_bytes: int = 0
    spare_shared_bytes: int = 0
    has_nontemporal_stores: bool = False


class ThreadFrame:
    def __init__(self, kernel: KernelIR, options: CompileOptions) -> None:
        self.options, self.totals = options, Totals()
        self.b = b = FunctionBuilder(ENTRY_POINT, (PTR, PTR), Linkage.EXPORTED)
        self.launch, self.worker = b.parameters
        self.block_count = b.word(self.launch, LaunchWord.BLOCK_COUNT)
        self.pools = b.read(PTR, b.index(self.launch, LaunchWord.POOLS, 8))
        self.shared = b.word(self.worker, WorkerWord.SHARED)
        self.worker_number = b.word(self.worker, WorkerWord.NUMBER)
        self._saved = b.read(PTR, b.index(self.worker, WorkerWord.SAVED, 8))
        self._credit = b.variable("credit", b.bits(options.poll_interval, Type.i64))
        b.enter(Block())  # what is added to the entry block later still comes before all else

        self.block = Variable("block", Type.u64)
        self.block_coordinates = {x: Variable(x.replace(".", "_"), Type.u64) for x in BLOCK_AXES}
        self.block_coordinates[Coordinate.BLOCK] = self.block
        self.stopped = Block()
        self.sites: list[FaultSite] = []
        self._first_site = b.bits(1)
        self.outlined: list[Function] = []
        self._function_numbers = itertools.count()
        readers = (op for op in kernel.ops() if op.kind in (ops.LOAD, ops.ATOMIC))
        self._read = {op.base_argument for op in readers}
        self._has_fence = any(op.kind is ops.FENCE for op in kernel.ops())
        self._adopt(kernel)

    def _adopt(self, kernel: KernelIR) -> None:
        self.kernel, self.width = kernel, kernel.width
        self.layout, self.mask_type = GangLayout.of(kernel, self.options), mask_type(self.width)
        self.all_lanes = self.b.bits((1 << self.width) - 1, self.mask_type)
        self.remarks: dict[tuple[int, Remark], None] = {}
        self._slots: dict[object, Op] = {}
        # A load that a fast version still checks mostly has a loaded index.
        checked = (op for op in kernel.ops() if op.kind is ops.LOAD and op.conditions)
        self.has_gathers = bool(kernel.guard) and any(checked)
        self._local_memory = self._reserve_locals() if kernel.local else None

    def for_version(self, kernel: KernelIR) -> "ThreadFrame":
        """The frame for another version in the same function, whose gangs may differ."""
        other = copy.copy(self)
        other._adopt(kernel)
        return other

    def vector_type(self, element: ValueType) -> ValueType:
        return vector_of(element, self.width)

    def remark(self, pc: int | None, remark: Remark) -> None:
        if pc is not None:
            self.remarks[pc, remark] = None

    def may_bypass_cache(self, store: Op) -> bool:
        """Whether it goes to a buffer that the kernel does not read, and so needs in no cache.

        Not every instruction that LLVM makes of a fence orders such a store.
        """
        base = store.base_argument
        is_unread = base is not None and base.kind == "base" and base not in self._read
        is_allowed = not self._has_fence and Feature.NONTEMPORAL_STORE not in self.options.lacks
        return is_unread and is_allowed

    def size_of(self, base: Argument) -> Op:
        return self.b.argument("size", base.key)

    def slot(self, key: object, size: int) -> Op:
        """Stack memory for a short while. All uses of one key in one function share it."""
        if (own := (self.b.entry, key)) not in self._slots:
            self._slots[own] = self.b.slot(size)
        return self._slots[own]

    def zeroed_slot(self, key: object, size: int) -> Op:
        """The same, with zeros when the function starts. The size is a multiple of 8."""
        if (self.b.entry, key) not in self._slots:
            slot = self.slot(key, size)
            with self.b.inserting(self.b.entry, len(self.b.entry.ops)):
                for word in range(size // 8):
                    self.b.set_word(slot, word, 0)
        return self.slot(key, size)

    def _reserve_locals(self) -> tuple[Op, int]:
        """The address, and how far apart the gangs' arrays lie: 0 if none outlasts a barrier."""
        size = self.kernel.local_bytes * self.width
        later = (op for region in self.kernel.regions[1:] for op in region.ops())
        step = size * any(arg.kind is ops.LOCAL for op in later for arg in op.args)
        start = self.reserve(size + step * (self.layout.gang_count - 1))
        with self.b.inserting(self.b.entry, len(self.b.entry.ops)):
            return self.b.bitcast(start, Type.u64), step

    def local_address(self, number: int, gang: Op) -> Op:
        """Of the memory that has a gang's copies of a local array."""
        assert self._local_memory
        b, (start, step) = self.b, self._local_memory
        return b.add(b.add(start, b.mul(gang, step)), self.kernel.local_offset(number) * self.width)

    def reserve(self, size: int) -> Op:
        """Memory of this thread's own, for what would not fit on its stack."""
        with self.b.inserting(self.b.entry, len(self.b.entry.ops)):
            address = self.b.index(self._saved, self.totals.saved_bytes)
        self.totals.saved_bytes += size + -size % CACHE_LINE
        return address

    def as_mask(self, word: Op) -> Op:
        return self.b.and_(self.b.convert(word, self.mask_type), self.all_lanes)

    def is_full(self, mask: Op) -> Op:
        return self.b.compare("eq", mask, self.all_lanes)

    def lowest_lane(self, mask: Op) -> Op:
        """The number in its gang of the first active lane. There must be one."""
        return self.b.unary(ops.CTZ, self.b.convert(mask, Type.u64))

    def fault(self, site: FaultSite, lane: Op, reported: Sequence[Op] = ()) -> None:
        """Record a fault and leave. This ends the block."""
        self.fault_among([site], self.b.bits(0), lane, reported)

    def fault_among(
        self, sites: Sequence[FaultSite], which: Op, lane: Op, reported: Sequence[Op]
    ) -> None:
        self.b.set_word(self.worker, WorkerWord.SITE, self.b.add(which, self.number_sites(sites)))
        self.b.set_word(self.worker, WorkerWord.LANE, lane)
        for index, value in enumerate(reported, WorkerWord.VALUES):
            self.b.set_word(self.worker, index, value)
        self.b.jump(self.stopped)

    def number_sites(self, sites: Sequence[FaultSite]) -> Op:
        """Add them to the kernel's. It gives the number by which the first is reported."""
        self.sites += sites
        return self.b.add(self._first_site, len(self.sites) - len(sites))

    @contextlib.contextmanager
    def in_function(
        self, linkage: Linkage, first_site: Op
    ) -> Iterator[tuple[Function, list[FaultSite]]]:
        """Build a function that returns no lanes after a fault. Each call has its own sites."""
        b, outer = self.b, (self.stopped, self.sites, self._first_site)
        self.stopped, self.sites, self._first_site = Block(), [], first_site
        with b.in_function(f"access{next(self._function_numbers)}", linkage) as function:
            yield function, self.sites
            b.start(self.stopped)
            b.return_(b.bits(0, self.mask_type))
        self.outlined.append(function)
        self.stopped, self.sites, self._first_site = outer

    def count(self, work: Op) -> None:
        b = self.b
        b.set(self._credit, b.sub(b.get(self._credit), b.bitcast(work, Type.i64)))

    def poll(
        self,
        work: Op,
        location: SourceLocation,
        first_lane: Op,
        mask: Op,
        *,
        waits: bool = False,
        spilled: Sequence[Variable] = (),
    ) -> None:
        """Count work, and now and then ask whether to go on. Every long cycle has a poll.

        The `spilled` variables wait out the call in memory. Left to itself, LLVM may keep them
        there in every round of the loop.
        """
        b = self.b
        self.count(work)
        with b.unless(b.compare("ge", b.get(self._credit), 0)):
            b.set(self._credit, self.options.poll_interval)
            slots = {x: self.slot((x.type, n), x.type.size) for n, x in enumerate(spilled)}
            for variable, slot in slots.items():
                b.write(slot, b.get(variable), VOLATILE)
            if waits:  # the thread that it waits for may have no core
                b.call("sched_yield", Type.i32)
            with b.unless(b.call(MAY_GO_ON, BOOL, self.launch, self.worker, b.get(self.block))):
                lane = b.add(first_lane, self.lowest_lane(mask))
                self.fault(FaultSite(ABANDONED, location), lane)
            for variable, slot in slots.items():
                b.set(variable, b.read(variable.type, slot, VOLATILE))


class GangPosition:
    """Where the gang of a given number lies in its block."""

    def __init__(self, frame: ThreadFrame, number: Op) -> None:
        self._frame, self.number = frame, number
        b, layout = frame.b, frame.layout
        row = b.div(number, layout.gangs_per_row)
        self._column = b.mul(b.rem(number, layout.gangs_per_row), layout.width)
        self._start = b.add(b.mul(row, layout.row_length), self._column)
        together, gap = frame.kernel.lane_spacing
        skipped = b.mul(b.div(self._start, together), gap)
        self.first_lane = b.add(self._start, skipped)  # as a fault names it

    def existing_lanes(self) -> Op:
        """The mask of the lanes that lie within the row."""
        b, layout, full = self._frame.b, self._frame.layout, self._frame.all_lanes
        tail = layout.row_length % layout.width
        if not tail:
            return full
        is_last = b.compare("eq", self._column, layout.row_length - tail)
        return b.select(is_last, b.bits((1 << tail) - 1, full.type), full)

    def coordinate(self, coordinate: Coordinate, *, as_vector: bool) -> Op:
        """A lane's coordinate: of each lane, or else of the first."""
        b, layout, lanes = self._frame.b, self._frame.layout, self._start
        if as_vector:
            steps = b.constants(range(layout.width), Type.u16)
            lanes = b.add(b.splat(b.convert(lanes, Type.u16), layout.width), steps)
        elif coordinate is Coordinate.LANE_X and layout.follows_x:
            return self._column
        x, y, _ = layout.block
        match coordinate:
            case Coordinate.LANE_X:
                lanes = b.rem(lanes, x)
            case Coordinate.LANE_Y:
                lanes = b.rem(b.div(lanes, x), y)
            case Coordinate.LANE_Z:
                lanes = b.div(lanes, x * y)
        return b.convert(lanes, Type.u64)
