"""The function that each thread runs: it claims blocks, and chooses a version for each."""

from atlasasm.compiler.analysis.atomics import may_spin
from atlasasm.compiler.builtins import polling, pools, printing
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import BLOCK_AXES, AtomicOp, Coordinate, Fence, FenceScope
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Op
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.vectoriser.atomics import Atomics
from atlasasm.compiler.vectoriser.block import BlockEmitter
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.compiler.vectoriser.pointers import find_array_function
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import KernelDescriptor, LaunchWord

_LONGEST_RUN = 1 << 12  # of blocks, so that one at which the guard fails is found in a few tries


def vectorise(kernel: KernelIR, options: CompileOptions) -> None:
    frame = ThreadFrame(kernel, options)
    kernel.functions = _ThreadEmitter(frame).functions()
    if kernel.fast_version:
        kernel.width, kernel.fast_version = max(kernel.width, kernel.fast_version.width), None
    kernel.regions, kernel.stage = [], ops.Stage.VECTOR
    kernel.sites, kernel.saved_bytes = tuple(frame.sites), frame.totals.saved_bytes
    kernel.shared = kernel.shared._replace(spare_bytes=frame.totals.spare_shared_bytes)
    kernel.remarks = tuple(frame.remarks)


def arguments_of(kernel: KernelIR) -> list[Op]:
    """The arguments that the code uses, in the order of their words in the launch record."""
    return list({x: None for op in kernel.ops() for x in op.args if x.kind is ops.ARGUMENT})


def describe(kernel: KernelIR, frame_bytes: int) -> KernelDescriptor:
    """What a caller must know about a vectorised kernel. Its printer knows its stack frame."""
    return KernelDescriptor(
        tuple(op.argument for op in arguments_of(kernel)),
        kernel.sites,
        frame_bytes,
        kernel.shared.call_stack_bytes,
        kernel.shared.static_bytes + kernel.shared.spare_bytes,
        kernel.saved_bytes,
        uses_pools=any(function.name == pools.HOLD_ALL for function in kernel.functions),
    )


class _ThreadEmitter:
    def __init__(self, frame: ThreadFrame) -> None:
        self._frame, self._b = frame, frame.b
        self._kernel = kernel = frame.kernel
        self._atomics = Atomics(frame)
        self._uses_pools = any(op.kind.uses_pools for op in kernel.ops())

    def functions(self) -> list[Function]:
        self._emit_thread()
        record_words = next((op.number for op in self._kernel.ops() if op.kind is ops.PRINT), 0)
        is_generic = self._kernel.has_pointers and any(op.is_generic for op in self._kernel.ops())
        return [
            *polling.functions(),
            *([find_array_function(self._kernel)] if is_generic else ()),
            *(pools.functions() if self._uses_pools else ()),
            *(printing.functions(record_words) if record_words else ()),
            *self._atomics.functions(),
            *self._frame.outlined,
            self._b.finish(),
        ]

    def _emit_thread(self) -> None:
        b, frame, finished = self._b, self._frame, Block()
        # Blocks are claimed and run in ascending order, so the lowest one always makes progress.
        # But a block that waits for the one before it would wait for another thread's whole run.
        is_chained = may_spin(self._kernel)
        share = b.bits(1) if is_chained else b.word(frame.launch, LaunchWord.BLOCKS_PER_CLAIM)
        self._atomics.open()
        general, fast = BlockEmitter(frame, self._atomics), self._kernel.fast_version
        fast_emitter = fast and BlockEmitter(frame.for_version(fast), self._atomics)
        claim = b.enter(Block())
        first = b.update(AtomicOp.ADD, b.index(frame.launch, LaunchWord.NEXT_BLOCK, 8), share)
        b.leave_unless(b.compare("lt", first, frame.block_count), finished)
        end = b.min(b.add(first, share), frame.block_count)
        self._locate_block(first)
        next_block, ran = b.enter(Block()), Block()
        if fast and fast.guard and fast_emitter:
            self._emit_run(fast_emitter, fast.guard, end, ran)
        if not (fast and fast.guard and _always_holds(fast.guard)):
            general.emit()
        b.enter(ran)
        b.branch(b.compare("lt", self._advance_block(), end), next_block, claim)

        b.start(frame.stopped)
        b.call(polling.RECORD_STOP, VOID, frame.launch, frame.worker, b.get(frame.block))
        if self._uses_pools:
            b.call(ops.POOL_RELEASE.name, VOID, frame.pools, frame.worker_number)
        b.enter(finished)
        self._atomics.close()
        if frame.totals.has_nontemporal_stores:  # which are not otherwise ordered
            b.op(ops.FENCE, VOID, (), Fence(FenceScope.SYSTEM))
        b.return_()

    def _emit_run(self, emitter: BlockEmitter, guard: Function, end: Op, ran: Block) -> None:
        """Run the fast version for as many blocks of this row as the guard allows, if any."""
        b, frame, general = self._b, self._frame, Block()
        column = frame.block_coordinates[Coordinate.BLOCK_X]
        in_row = b.sub(b.argument("grid", axis=0), b.get(column))
        most = b.sub(b.min(b.min(b.sub(end, b.get(frame.block)), in_row), _LONGEST_RUN), 1)
        count, rows = self._further_blocks(guard, most, general), emitter.separate_rows
        starts = {variable: b.get(variable) for variable in (frame.block, column)}
        with b.counting(rows) as row, b.counting(b.add(count, 1)) as step:
            for variable, start in starts.items():
                b.set(variable, b.add(start, step))
            emitter.emit(row if rows > 1 else None)
        b.jump(ran)
        b.start(general)

    def _further_blocks(self, guard: Function, most: Op, general: Block) -> Op:
        """It tries this block alone, then all, all but the last, and then ever fewer."""
        b, found = self._b, Block()
        if _always_holds(guard):
            return most
        tried = b.variable("tried", b.bits(0))
        with b.loop():
            count = b.get(tried)
            holds, is_alone = self._evaluate(guard, count), b.compare("eq", count, 0)
            b.leave_unless(b.or_(holds, b.not_(is_alone)), general)
            b.leave_unless(b.or_(is_alone, b.not_(holds)), found)
            fewer = b.select(b.compare("eq", count, most), b.sub(count, 1), b.shr(count, 1))
            b.set(tried, count := b.select(is_alone, most, fewer))
            b.leave_unless(b.compare("ne", count, 0), found)
        b.start(found)
        return b.get(tried)

    def _evaluate(self, guard: Function, further_blocks: Op) -> Op:
        b, (parameter, *body, returning) = self._b, guard.blocks[0].ops
        values = {parameter: further_blocks}

        def value(op: Op) -> Op:
            if op.kind is ops.COORDINATE:
                return b.get(self._frame.block_coordinates[op.coordinate])
            return values.get(op, op)

        for op in body:
            values[op] = b.op(op.kind, op.type, tuple(map(value, op.args)), op.attribute)
        return value(returning.args[0])

    def _locate_block(self, number: Op) -> None:
        b, frame = self._b, self._frame
        b.set(frame.block, number)
        for axis, coordinate in enumerate(BLOCK_AXES):
            b.set(frame.block_coordinates[coordinate], b.rem(number, b.argument("grid", axis=axis)))
            number = b.div(number, b.argument("grid", axis=axis))

    def _advance_block(self) -> Op:
        """Count the coordinates on, which is cheaper than dividing for each block."""
        b, frame, carry = self._b, self._frame, self._b.bits(1)
        for axis, coordinate in enumerate(BLOCK_AXES):
            moved = b.add(b.get(frame.block_coordinates[coordinate]), carry)
            wraps = b.compare("eq", moved, b.argument("grid", axis=axis))
            b.set(frame.block_coordinates[coordinate], b.select(wraps, b.bits(0), moved))
            carry = b.convert(wraps, Type.u64)
        number = b.add(b.get(frame.block), 1)
        b.set(frame.block, number)
        return number


def _always_holds(guard: Function) -> bool:
    return guard.blocks[0].ops[-1].args[0].constant == 1
