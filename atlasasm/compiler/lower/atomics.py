"""Lowers atomics, and the fences that their memory orders stand for."""

import contextlib
import functools
from collections.abc import Iterator

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, Fence, FenceScope, MemoryOrder
from atlasasm.compiler.ir.builder import IRBuilder, pure_function
from atlasasm.compiler.ir.nodes import Access, Function, Op
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.lower.arithmetic import calculate, storage
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Order
from atlasasm.isa.operands import ScratchName, array_of
from atlasasm.isa.types import HALF_TYPES, Type

_ACQUIRING = (Order.acquire, Order.acq_rel)
_RELEASING = (Order.release, Order.acq_rel)
_SCOPES = list(FenceScope)


def atomic(b: IRBuilder, name: str, type_: Type, args: tuple[Op, ...], access: Access) -> Op:
    """`name` is such as "add", "atomic_store", or "atomic_load", which ignores its one operand."""
    update = AtomicOp.OTHER
    is_arithmetic_on_halves = type_ in HALF_TYPES and name in ("add", "min", "max")
    if not (is_arithmetic_on_halves or name in ("inc", "dec", "addftz")):
        update = AtomicOp(name.removeprefix("atomic_"))
    access = access._replace(update=update, combine=update_function(name, type_))
    return b.op(ops.ATOMIC, storage(type_), args, access)


@functools.cache
def update_function(name: str, type_: Type) -> Function:
    """The new value in memory, from the old one and the operands."""

    def update(b: IRBuilder, old: Op, a: Op, *others: Op) -> Op:
        match name:
            case "atomic_load":
                return old
            case "atomic_store" | "exch":
                return a
            case "cas":
                return b.select(b.compare("eq", old, a), others[0], old)
            case "inc":
                return b.select(b.compare("lt", old, a), b.add(old, 1), 0)
            case "dec":  # 0 wraps around to above any `a`
                return b.min(b.sub(old, 1), a)
            case "addftz":
                terms = [calculate(b, "ftz", type_, [x]) for x in (old, a)]
                return calculate(b, "ftz", type_, [calculate(b, "add", type_, terms)])
        return calculate(b, name, type_, [old, a])

    return pure_function(storage(type_), 3 if name == "cas" else 2, update)


class Ordering:
    """Every atomic in the IR is relaxed. A fence before it releases, and one after it acquires."""

    def __init__(self, builder: IRBuilder, image: Image) -> None:
        self._b = builder
        # Only what is released can be acquired, so most kernels need no fence at all.
        released = (_scope(x) for x in image.code if _order(x) in _RELEASING)
        self._widest_release = max(released, key=_SCOPES.index, default=None)

    def fence(self, instruction: Instruction) -> None:
        if order := _order(instruction):
            self._emit(instruction, None if order is Order.acq_rel else MemoryOrder(order.name))

    @contextlib.contextmanager
    def around(self, instruction: Instruction) -> Iterator[None]:
        """The body makes the instruction's access."""
        if _order(instruction) in _RELEASING:
            self._emit(instruction, MemoryOrder.RELEASE)
        yield
        if _order(instruction) in _ACQUIRING:
            self._emit(instruction, MemoryOrder.ACQUIRE)

    def _emit(self, instruction: Instruction, order: MemoryOrder | None) -> None:
        if self._widest_release:
            scope = min(_scope(instruction), self._widest_release, key=_SCOPES.index)
            self._b.op(ops.FENCE, VOID, (), Fence(scope, order))


def _order(instruction: Instruction) -> Order | None:
    """With the defaults filled in. None if it orders nothing."""
    name = instruction.opcode.name
    if name.startswith("memfence."):
        return None if name == "memfence.thread" else instruction.order or Order.acq_rel
    if instruction.category == "atomic" and instruction.written():
        return instruction.order or Order.acquire
    return instruction.order


def _scope(instruction: Instruction) -> FenceScope:
    if instruction.memory is None:
        return FenceScope(instruction.opcode.name.removeprefix("memfence."))
    if isinstance(array_of(instruction.memory), ScratchName):  # no other block can see it
        return FenceScope.BLOCK
    return FenceScope(instruction.scope.name) if instruction.scope else FenceScope.DEVICE
