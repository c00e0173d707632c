"""Atomics on a CPU: locked, privatised, or through the accumulators of a float sum.

Integer atomics whose results nobody reads may be applied in any order. So each thread applies them
to a private copy of the buffer, without locking, and merges that when it has finished. It copies a
small buffer at once. In a large launch it copies a larger one too, when its locked updates have
cost about as much as a copy.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from atlasasm.compiler.analysis.atomics import AtomicUsage, index_loads
from atlasasm.compiler.builtins import sums
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, FenceScope, Space, SummedBuffer, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.function_builder import RELAXED
from atlasasm.compiler.ir.nodes import Block, Function, Op
from atlasasm.compiler.ir.types import BOOL, UNSIGNED, Vector, number_type
from atlasasm.compiler.options import Feature
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.isa.types import Type, identity_bits
from atlasasm.runtime.abi import Argument

_R = TypeVar("_R")
_OFTEN_IDLE = (AtomicOp.MIN, AtomicOp.MAX, AtomicOp.AND, AtomicOp.OR)


class PrivateCopy(NamedTuple):
    atomic: Op  # one of those that update the buffer
    length: Op  # in elements
    reserved: Op  # the address of the room for a small copy
    address: Variable  # 0 while the thread has no copy
    patience: Variable  # how many more locked updates it makes before it allocates one


def identity_of(b: IRBuilder, op: Op) -> Op:
    """The operand with which a commutative atomic changes nothing. It is no float addition."""
    type_ = number_type(op.type)
    if type_.is_float:
        return b.bits(type_.nan_bits, type_)
    match op.access.update:
        case AtomicOp.MIN | AtomicOp.MAX as update:
            return b.bits(identity_bits(update, type_), type_)
    return b.bits(-(op.access.update is AtomicOp.AND), type_)


class Atomics:
    def __init__(self, frame: ThreadFrame) -> None:
        self._frame, self._b = frame, frame.b
        kernel, options = frame.kernel, frame.options
        self._usage = AtomicUsage(kernel, optimise=options.optimise)
        self._adders = {x: frame.b.slot(sums.ADDER_BYTES) for x in self._usage.sums}
        self._summed_together: dict[Vector, None] = {}
        self.copies: dict[Argument | None, PrivateCopy] = {}
        count = sum(op.kind is ops.ATOMIC for op in kernel.ops())
        # Whether they get the ways that take more code, and so more time to compile.
        self.are_tuned = options.optimise and 0 < count <= options.most_tuned_atomics
        self.index_loads: dict[Op, Op] = {}
        for version in (kernel, kernel.fast_version) if self.are_tuned else ():
            self.index_loads |= index_loads(version) if version else {}
        # After a fence, even a write of the same value releases.
        fences = (op.fence.scope for op in kernel.ops() if op.kind is ops.FENCE)
        self._skips_idle_writes = options.optimise and all(x is FenceScope.BLOCK for x in fences)

    def functions(self) -> list[Function]:
        """Those that the thread calls, once it is complete."""
        types = dict.fromkeys(number_type(x.type) for x in self._adders)
        return [
            *(each for type_ in types for each in sums.functions(type_)),
            *map(sums.terms_function, self._summed_together),
        ]

    def open(self) -> None:
        """Before the thread's first block."""
        b = self._b
        for base, op in self._usage.reductions.items():
            if not op.type.is_float:
                self.copies[base] = self._open_copy(base, op)
        for buffer, adder in self._adders.items():
            base, is_reduction = Argument("base", buffer.name), b.bits(0, BOOL)
            if base in self._usage.reductions:
                is_reduction = b.all_of(self._overlaps_none(base))
            sums.open_adder(b, adder, buffer, is_reduction)

    def _open_copy(self, base: Argument, op: Op) -> PrivateCopy:
        b, frame, options = self._b, self._frame, self._frame.options
        size, is_apart = frame.size_of(base), b.all_of(self._overlaps_none(base))
        length, lanes = b.div(size, op.type.size), b.mul(frame.block_count, frame.kernel.block_size)
        may_copy = b.and_(is_apart, b.compare("le", size, options.most_privatised_bytes))
        copy = PrivateCopy(
            op,
            length,
            b.bitcast(frame.reserve(options.privatised_bytes), Type.u64),
            b.variable("copy", b.bits(0)),
            b.variable("patience", b.select(may_copy, b.div(length, options.copy_cost), -1)),
        )
        is_small = b.compare("le", size, options.privatised_bytes), b.compare("le", length, lanes)
        with b.if_(b.all_of([is_apart, *is_small])):
            b.set(copy.address, copy.reserved)
            self._fill(copy, copy.reserved)
        return copy

    def _fill(self, copy: PrivateCopy, address: Op) -> None:
        b, op = self._b, copy.atomic
        with b.counting(copy.length) as index:
            b.write(b.index(address, index, op.type.size), identity_of(b, op))

    def count_locked(self, copy: PrivateCopy, updates: Op) -> None:
        """The thread has made so many locked updates for want of this copy."""
        b, patience = self._b, self._b.get(copy.patience)
        # Without the memory, it wraps around, and the thread goes on as before.
        b.set(copy.patience, b.sub(patience, updates))
        with b.unless(b.compare("le", updates, patience)):
            address = b.calloc(copy.length, b.bits(copy.atomic.type.size))
            b.set(copy.address, address)
            if identity_of(b, copy.atomic).constant:
                with b.if_(b.compare("ne", address, 0)):
                    self._fill(copy, address)

    def close(self) -> None:
        """After the thread's last block, also if that stopped."""
        b = self._b
        for op, length, reserved, variable, _ in self.copies.values():
            address = b.get(variable)
            with b.if_(b.compare("ne", address, 0)):
                with b.counting(length) as index:
                    value = b.read(op.type, b.index(address, index, op.type.size))
                    with b.if_(b.compare("ne", value, identity_of(b, op))):
                        self.locked(op, b.index(op.args[0], index, op.type.size), [value])
                if self.are_tuned:
                    b.free(b.select(b.compare("ne", address, reserved), address, 0))
        for buffer, adder in self._adders.items():
            sums.close_adder(b, adder, buffer)

    def _overlaps_none(self, base: Argument) -> list[Op]:
        """What must all hold for a buffer's memory to have no other name."""
        b, tests = self._b, []
        for other in self._usage.other_bases(base):
            for low, high in ((base, other), (other, base)):
                distance = b.sub(b.argument("base", high.key), b.argument("base", low.key))
                tests.append(b.compare("ge", distance, self._frame.size_of(low)))
        return tests

    def may_be_private(self, op: Op) -> bool:
        """Whether a thread may make the access to a copy or to accumulators of its own."""
        summed = (Argument("base", buffer.name) for buffer in self._usage.sums_of(op))
        return op.base_argument in self.copies or any(x in self._usage.reductions for x in summed)

    def may_combine(self, op: Op, width: int, *, is_used: bool) -> bool:
        """Whether lanes with one address can share one update."""
        if self._usage.sums_of(op):  # each old value would have to be rounded
            gains = self.are_tuned and width >= sums.LEAST_TERMS
            return gains and not is_used and self.adder_of(op) is not None
        return op.access.update is not AtomicOp.STORE

    def adder_of(self, op: Op) -> Op | None:
        """That of the float sum which the atomic names."""
        named = (x for x in self._usage.sums_of(op) if op.base_argument == Argument("base", x.name))
        return next((self._adders[buffer] for buffer in named), None)

    def add_terms(self, adder: Op, index: Op, terms: Op) -> Op:
        """Try to add a vector to one element of a float sum. It gives whether that was done."""
        assert isinstance(terms.type, Vector)
        self._summed_together[terms.type] = None
        slot = self._frame.slot(("terms", terms.type), terms.type.size)
        self._b.write(slot, terms)
        return sums.add_terms(self._b, adder, index, slot, terms.type)

    def perform(self, op: Op, address: Op, data: list[Op]) -> Op:
        """One lane's atomic. It gives the old value."""
        b, summed = self._b, self._usage.sums_of(op)
        if op.access.space is Space.SHARED:  # one thread runs the whole block
            return self.unlocked(op, address, data)
        if not summed:
            return self.locked(op, address, data)
        if self.adder_of(op):
            return self._add_to_sum(summed[0], address, *data)
        # A handle may lead to any of the summed buffers, or to another.
        old, done = Variable("old", op.type), Block()
        for buffer in summed:
            size = b.argument("size", buffer.name)
            with b.if_(b.compare("lt", self._offset(buffer, address), size)):
                b.set(old, self._add_to_sum(buffer, address, *data))
                b.jump(done)
        b.set(old, self.locked(op, address, data))
        b.enter(done)
        return b.get(old)

    def unlocked(self, op: Op, address: Op, data: list[Op]) -> Op:
        assert op.access.combine
        old = self._b.read(op.type, address)
        self._b.write(address, self._b.inline(op.access.combine, old, *data))
        return old

    def locked(self, op: Op, address: Op, data: list[Op]) -> Op:
        b, (*_, update, combine) = self._b, op.access
        assert update and combine
        if update is AtomicOp.LOAD:
            return b.bitcast(b.read(UNSIGNED[op.type.bits], address, RELAXED), op.type)
        if update is AtomicOp.STORE:
            b.write(address, b.as_unsigned(data[0]), RELAXED)
            return data[0]
        if update is AtomicOp.EXCH:
            return b.bitcast(b.update(update, address, b.as_unsigned(data[0])), op.type)
        lacks_min_max = Feature.ATOMIC_MIN_MAX in self._frame.options.lacks
        is_missing = lacks_min_max and update in (AtomicOp.MIN, AtomicOp.MAX)
        reads_first = self._skips_idle_writes and update in _OFTEN_IDLE
        needs_loop = op.type.is_float or update in (AtomicOp.CAS, AtomicOp.OTHER) or is_missing
        if needs_loop or reads_first:
            return self.swap_in(op, address, lambda old: (b.inline(combine, old, *data), old))
        return b.update(update, address, data[0])

    def swap_in(self, op: Op, address: Op, compute: Callable[[Op], tuple[Op, _R]]) -> _R:
        """A compare-and-swap loop. From the old value, `compute` gives the new one and a result."""
        b, done = self._b, Block()
        retry = b.enter(Block())
        seen = b.read(UNSIGNED[op.type.bits], address, RELAXED)
        new, result = compute(b.bitcast(seen, op.type))
        if self._skips_idle_writes:  # threads can share a line that they only read
            b.leave_unless(b.compare("ne", b.as_unsigned(new), seen), done)
        found = b.compare_swap(address, seen, b.as_unsigned(new))
        b.leave_unless(b.compare("eq", found, seen), retry, rarely=True)
        b.enter(done)
        return result

    def _offset(self, buffer: SummedBuffer, address: Op) -> Op:
        return self._b.sub(
            self._b.bitcast(address, Type.u64), self._b.argument("base", buffer.name)
        )

    def _add_to_sum(self, buffer: SummedBuffer, address: Op, term: Op) -> Op:
        index = self._b.div(self._offset(buffer, address), term.type.size)
        return sums.add(self._b, self._adders[buffer], index, term)
