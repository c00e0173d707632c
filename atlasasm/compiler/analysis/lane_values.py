"""Partial evaluation for each lane of a block.

A value is **static** if it depends only on constants and on a lane's place in its block, as the
indices and conditions of trees, scans and sorting networks do. A set of lanes is an integer with a
bit for each.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, Coordinate, Space, Variable
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.ir.ops import OpKind
from atlasasm.compiler.ir.types import ValueType
from atlasasm.isa.limits import MAX_SHARED_BYTES

Numbers = tuple[int, ...]  # one for each lane, with its sign
_LOGIC_DEPTH = 4


def _quotient(a: int, b: int) -> int:
    """Towards 0. A lane that does not come to the division may have any divisor."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _evaluator(kind: OpKind, type_: ValueType) -> Callable[..., int] | None:
    bits, mask = type_.bits, type_.mask
    special: dict[OpKind, Callable[..., int]] = {
        ops.BITCAST: int,
        ops.SELECT: lambda condition, a, b: a if condition else b,
        ops.SHL: lambda a, count: a << count % bits,
        ops.SHR: lambda a, count: a >> count % bits,
        ops.DIV: _quotient,
        ops.REM: lambda a, b: a - b * _quotient(a, b),
        ops.MULHI: lambda a, b: a * b >> bits,
        ops.POPC: lambda a: (a & mask).bit_count(),
        ops.CLZ: lambda a: bits - (a & mask).bit_length(),
    }
    return special.get(kind, kind.evaluate)


def keeps_static(op: Op) -> bool:
    """Whether it is static if its operands are."""
    if op.kind is ops.COORDINATE:
        return op.coordinate.startswith(Coordinate.LANE)
    if op.kind.is_leaf or op.type.is_float:
        return op.integer is not None
    return _evaluator(op.kind, op.type) is not None


def plain_shared_kind(op: Op) -> OpKind | None:
    """`load` or `store`, if it is one in shared memory. On a CPU an atomic one is no different."""
    if not op.kind.is_access or op.access.space is not Space.SHARED:
        return None
    kinds = {None: op.kind, AtomicOp.LOAD: ops.LOAD, AtomicOp.STORE: ops.STORE}
    return kinds.get(op.access.update)


def array_ends(kernel: KernelIR, dynamic_bytes: int) -> dict[int, int]:
    """By the place of each shared array in use, where the next starts or shared memory ends."""
    shared = (op for op in kernel.ops() if op.kind.is_access and op.access.space is Space.SHARED)
    bases = sorted({op.args[0].number for op in shared} | {kernel.shared.static_bytes})
    return dict(itertools.pairwise([*bases, bases[-1] + dynamic_bytes]))


def members(lanes: int) -> Iterator[int]:
    return (lane for lane, bit in enumerate(f"{lanes:b}"[::-1]) if bit == "1")


class LaneValues:
    """The static values of a kernel in SSA form. `given` has numbers to take for arguments."""

    def __init__(self, kernel: KernelIR, given: Mapping[Op, int] | None = None) -> None:
        self.count, self.everyone = kernel.block_size, (1 << kernel.block_size) - 1
        self._values = {op: (number,) * self.count for op, number in (given or {}).items()}
        self._results: dict[Hashable, Numbers] = {}  # regions repeat each other's arithmetic
        self._truths: dict[Op, int] = {}
        (x, y, _), lanes = kernel.block, range(self.count)
        self._coordinates = {
            Coordinate.LANE: tuple(lanes),
            Coordinate.LANE_X: tuple(lane % x for lane in lanes),
            Coordinate.LANE_Y: tuple(lane // x % y for lane in lanes),
            Coordinate.LANE_Z: tuple(lane // (x * y) for lane in lanes),
        }
        saves = Counter(op.variable for op in kernel.ops() if op.kind is ops.SAVE)
        saves.update(collective.result for collective in kernel.collectives())
        saves.update(partition.words for partition in kernel.partitions())
        saved: dict[Variable, Numbers | None] = {}
        for op in kernel.ops():
            if op.kind is ops.SAVE and saves[op.variable] == 1:
                saved[op.variable] = self.get(op.args[0])
            elif found := saved.get(op.variable) if op.kind is ops.RESTORE else self._derive(op):
                self._values[op] = found

    def get(self, op: Op) -> Numbers | None:
        if op.kind.is_leaf and op not in self._values and keeps_static(op):
            is_coordinate = op.kind is ops.COORDINATE
            constants = (op.integer or 0,) * self.count
            self._values[op] = self._coordinates[op.coordinate] if is_coordinate else constants
        return self._values.get(op)

    def _derive(self, op: Op) -> Numbers | None:
        if op.kind is ops.PHI:
            return self.get(op.args[0]) if len({*op.args}) == 1 else None
        operands = [found for arg in op.args if (found := self.get(arg))]
        if len(operands) < len(op.args) or not keeps_static(op):
            return None
        key = op.kind, op.type, *map(id, operands)
        if key not in self._results:
            evaluate, mask = _evaluator(op.kind, op.type), op.type.mask
            assert evaluate
            sign = op.type.is_signed << op.type.bits - 1
            results = map(evaluate, *operands)
            self._results[key] = tuple([(result + sign & mask) - sign for result in results])
        return self._results[key]

    def truth(self, condition: Op) -> int | None:
        """The lanes in which it holds, if it is static."""
        if condition not in self._truths and (values := self.get(condition)):
            self._truths[condition] = sum(map(operator.lshift, values, range(self.count)))
        return self._truths.get(condition)

    def taking(self, block: Block, successor: Block) -> int:
        """The lanes that may take this edge, if they come to it."""
        if block.condition is None:
            return self.everyone
        return self._possible(block.condition, successor is block.successors[0])

    def _possible(self, condition: Op, value: bool, depth: int = _LOGIC_DEPTH) -> int:
        """The lanes in which a condition may have this value."""
        if (truth := self.truth(condition)) is not None:
            return truth if value else truth ^ self.everyone
        if depth and condition.kind is (ops.AND if value else ops.OR):
            left, right = (self._possible(x, value, depth - 1) for x in condition.args)
            return left & right
        if depth and condition.kind is ops.XOR and condition.args[1].constant:
            return self._possible(condition.args[0], not value, depth - 1)
        return self.everyone

    def reaching(self, region: Region, avoided: Block | None = None) -> dict[Block, int]:
        """The lanes that may come to each block, without leaving the `avoided` one on the way."""
        found = dict.fromkeys(region.blocks, 0) | {region.blocks[0]: self.everyone}
        for block in region.blocks:
            if found[block] and block is not avoided:
                for successor in block.successors:
                    found[successor] |= found[block] & self.taking(block, successor)
        return found

    def passing(self, region: Region, block: Block) -> int:
        """The lanes that cannot come to an end of the region but through this block."""
        lanes = self.everyone
        for end, others in self.reaching(region, block).items():
            lanes &= -1 if end.successors or end is block else ~others
        return lanes

    def offsets(self, access: Op, lanes: int) -> dict[int, int] | None:
        """Each of these lanes' offset in a shared array, if that is static and in bounds.

        An access with no conditions is in bounds only if it is made: the guard may rule that out.
        """
        offsets = self.get(access.args[1])
        if not offsets or any(lanes & ~(self.truth(x) or 0) for x in access.conditions):
            return None
        found = {lane: offsets[lane] for lane in members(lanes)}
        return found if max(found.values(), default=0) < MAX_SHARED_BYTES else None
