"""Builds a function of the stage VECTOR, with structured control flow and unchecked memory."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Sequence

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, MemoryFlags, MemoryOrder, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.nodes import Block, Function, Linkage, Op, leaf
from atlasasm.compiler.ir.types import PTR, VOID, ValueType, vector_of
from atlasasm.isa.types import Type

PLAIN = MemoryFlags()
VOLATILE = MemoryFlags(volatile=True)
RELAXED = MemoryFlags(MemoryOrder.RELAXED)
ACQUIRE = MemoryFlags(MemoryOrder.ACQUIRE)
RELEASE = MemoryFlags(MemoryOrder.RELEASE)

_MADE_ON_DEMAND = frozenset({ops.SPLAT, ops.FROM_MASK, ops.BITCAST})


class FunctionBuilder(IRBuilder):
    """Blocks are listed in the order in which they are started. An address is a ptr or a u64."""

    def __init__(
        self, name: str, parameters: Iterable[ValueType], linkage: Linkage = Linkage.INTERNAL
    ) -> None:
        self.entry = Block()
        super().__init__(self.entry)
        self._function = Function([self.entry], name, linkage)
        self._made: dict[Hashable, Op] = {}
        self.parameters = [self.op(ops.PARAMETER, type_) for type_ in parameters]

    def append(self, op: Op) -> Op:
        """A block needs only one of each of these, which are made wherever they are used."""
        if op.kind not in _MADE_ON_DEMAND:
            return super().append(op)
        key = self.block, op.kind, op.type, op.args
        return self._made.get(key) or self._made.setdefault(key, super().append(op))

    def finish(self) -> Function:
        live = set(reachable(self.entry))
        self._function.blocks = [block for block in self._function.blocks if block in live]
        return self._function

    @contextlib.contextmanager
    def in_function(self, name: str, linkage: Linkage) -> Iterator[Function]:
        """Build another function meanwhile, at first without parameters."""
        outer = self._function, self.entry, self.block
        self.entry = self.block = Block()
        self._function = Function([self.entry], name, linkage)
        self.enter(Block())
        yield self._function
        self.finish()
        self._function, self.entry, self.block = outer

    def start(self, block: Block) -> None:
        self._function.blocks.append(block)
        self.block = block

    def enter(self, block: Block) -> Block:
        self.jump(block)
        self.start(block)
        return block

    @contextlib.contextmanager
    def inserting(self, block: Block, position: int) -> Iterator[None]:
        """Put straight code at an earlier point."""
        current, self.block = self.block, Block()
        yield
        block.ops[position:position] = self.block.ops
        self.block = current

    def leave_unless(self, condition: Op, target: Block, *, rarely: bool = False) -> None:
        onward, self.block.is_likely = Block(), rarely
        self.branch(condition, onward, target)
        self.start(onward)

    @contextlib.contextmanager
    def if_(self, condition: Op, *, likely: bool = False) -> Iterator[None]:
        after = Block()
        self.leave_unless(condition, after, rarely=likely)
        yield
        self._fall_through(after)

    @contextlib.contextmanager
    def unless(self, condition: Op) -> Iterator[Block]:
        """A rare case. It gives the block that follows."""
        rare, after, self.block.is_likely = Block(), Block(), True
        self.branch(condition, after, rare)
        self.start(rare)
        yield after
        self._fall_through(after)

    @contextlib.contextmanager
    def loop(self) -> Iterator[Block]:
        """An endless loop. It gives the block that follows, for `leave_unless`."""
        top, after = self.enter(Block()), Block()
        yield after
        self.jump(top)
        self.start(after)

    @contextlib.contextmanager
    def counting(self, count: Op | int) -> Iterator[Op]:
        """A loop over the u64s below `count`."""
        if count == 1:
            yield self.bits(0)
            return
        counter = self.variable("counter", self.bits(0))
        top, after = self.enter(Block()), Block()
        index = self.get(counter)
        if isinstance(count, Op) or not count:
            self.leave_unless(self.compare("lt", index, count), after)
        yield index
        following = self.add(index, 1)
        self.set(counter, following)
        if isinstance(count, Op):
            self.jump(top)
        else:
            self.branch(self.compare("lt", following, count), top, after)
        self.start(after)

    def _fall_through(self, block: Block) -> None:
        has_returned = self.block.ops and self.block.ops[-1].kind is ops.RETURN
        if not (self.block.successors or has_returned):
            self.jump(block)
        self.start(block)

    def call(self, name: str, type_: ValueType, *args: Op) -> Op:
        return self.op(ops.CALL, type_, args, name)

    def calloc(self, count: Op, size: Op) -> Op:
        """The address as a u64, which is 0 if there is no memory."""
        return self.bitcast(self.call("calloc", PTR, count, size), Type.u64)

    def free(self, address: Op) -> None:
        self.call("free", VOID, self.bitcast(address, PTR))

    def return_(self, *value: Op) -> None:
        self.op(ops.RETURN, VOID, value)

    def variable(self, name: str, initial: Op) -> Variable:
        variable = Variable(name, initial.type)
        self.set(variable, initial)
        return variable

    def splat(self, value: Op, lanes: int) -> Op:
        type_ = vector_of(value.type, lanes)
        if value.kind is ops.CONST:
            return self.bits(value.number, type_)
        return self.op(ops.SPLAT, type_, (value,))

    def constants(self, values: Sequence[int], type_: ValueType) -> Op:
        bits = tuple(value & type_.mask for value in values)
        return leaf(ops.CONSTANTS, vector_of(type_, len(bits)), bits)

    def shuffle(self, a: Op, b: Op, lanes: Iterable[int]) -> Op:
        return self.op(ops.SHUFFLE, a.type, (a, b), tuple(lanes))

    def slot(self, size: int) -> Op:
        with self.inserting(self.entry, len(self.entry.ops)):
            return self.op(ops.SLOT, PTR, (), size)

    def index(self, base: Op, index: Op | int, size: int = 1) -> Op:
        """The address of an element of `size` bytes."""
        offset = index if isinstance(index, Op) else self.bits(index)
        start = self.bitcast(base, PTR)
        return start if offset.constant == 0 else self.op(ops.INDEX, PTR, (start, offset), size)

    def read(self, type_: ValueType, address: Op, flags: MemoryFlags = PLAIN) -> Op:
        return self.op(ops.READ, type_, (self.bitcast(address, PTR),), flags)

    def write(self, address: Op, value: Op, flags: MemoryFlags = PLAIN) -> None:
        self.op(ops.WRITE, VOID, (self.bitcast(address, PTR), value), flags)

    def word(self, record: Op, index: Op | int, flags: MemoryFlags = PLAIN) -> Op:
        """Read from an array of u64s."""
        return self.read(Type.u64, self.index(record, index, 8), flags)

    def set_word(self, record: Op, index: Op | int, value: Op | int) -> None:
        self.write(self.index(record, index, 8), self._like(self.bits(0), value))

    def update(self, update: AtomicOp, address: Op, value: Op, flags: MemoryFlags = RELAXED) -> Op:
        return self.op(ops.UPDATE, value.type, (address, value), flags._replace(update=update))

    def compare_swap(self, address: Op, old: Op, new: Op, flags: MemoryFlags = RELAXED) -> Op:
        return self.op(ops.COMPARE_SWAP, old.type, (address, old, new), flags)
