"""The mask of the lanes that wait at each block, and the form in which it is kept.

A mask is usually an integer. A processor without mask registers takes many instructions to make
one from a comparison, and to blend by it. There a loop that does both keeps a vector instead, with
all ones in each active lane.
"""

from collections import Counter

from atlasasm.compiler.analysis.linearisation import rejoining_blocks
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Block, Loop, Op, Region
from atlasasm.compiler.ir.types import BOOL, ValueType, Vector, element_of
from atlasasm.compiler.options import Feature
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.types import Type

_LOGIC_DEPTH = 4


class BlockMasks:
    """A block needs a variable for its mask only if lanes may come to it in several ways."""

    def __init__(self, region: Region, values: GangValues) -> None:
        self._region, self._values, self._frame = region, values, values.frame
        self._b, self._route = values.frame.b, values.strides.routes[region]
        options = values.frame.options
        self._rejoining = rejoining_blocks(region.blocks) if options.optimise else set()
        self._forms: dict[Loop | None, ValueType] = {None: values.frame.mask_type}
        for block in region.blocks:
            if block.loop and block.is_header:
                self._forms[block.loop] = self._best_form(block.loop)
        self.variables = {
            block: Variable("mask", self._forms[block.predecessors[-1].loop])
            for block in region.blocks[1:]
            if block not in self._rejoining and not self._is_sent_once(block)
        }
        self._known: dict[Block, Op] = {}

    def _is_sent_once(self, block: Block) -> bool:
        """Whether one edge is always the last to have set its mask."""
        source = block.dominator
        if source is None or block.predecessors != [source] or self._route.mixes(block):
            return False
        return len(self._route.following[source]) == 1 or block not in self._route.skipping

    def _best_form(self, loop: Loop) -> ValueType:
        frame, values, options = self._frame, self._values, self._frame.options
        is_wanted = options.optimise and not options.has_mask_registers and frame.width > 1
        if not is_wanted or Feature.VECTOR_MASK in options.lacks:
            return frame.mask_type
        own = [block for block in self._region.body_of(loop) if block.loop is loop]
        tests = [x.condition for x in own if x.condition and not values.has_mask(x.condition)]
        joins = (y for x in own for y in x.successors if (x, y) in self._route.joining)
        blended = [phi for block in joins for phi in block.phis() if phi.type is not BOOL]
        if not (tests and blended):
            return frame.mask_type
        compared = (test.args[0] for test in tests if test.kind.is_comparison)
        is_wide = Counter(op.type.bits == 64 for op in (*blended, *compared))
        return frame.vector_type(Type.i64 if is_wide[True] > is_wide[False] else Type.i32)

    def may_be_empty(self, block: Block) -> bool:
        return block in self._route.skipping and block not in self._rejoining

    def receive(self, block: Block) -> Op:
        """The lanes that run the block, in the form of its loop."""
        if block.dominator and block in self._rejoining:
            mask = self._known[block.dominator]
        else:
            mask = self._known.get(block) or self._b.get(self.variables[block])
        self._known[block] = self._in_form(mask, self._forms[block.loop])
        return self._known[block]

    def clear(self, block: Block) -> None:
        if block in self.variables:
            self._b.set(self.variables[block], 0)

    def send(self, target: Block, mask: Op, *, joins: bool = False) -> None:
        if variable := self.variables.get(target):
            mask = self._in_form(mask, variable.type)
            self._b.set(variable, self._b.or_(mask, self._b.get(variable)) if joins else mask)
        else:
            self._known[target] = mask

    def split(self, mask: Op, condition: Op) -> tuple[Op, Op]:
        """The lanes of the mask in which a boolean of the lane's code holds, and the others."""
        b = self._b
        if isinstance(mask.type, Vector):
            return self._split_vector(mask, condition, _LOGIC_DEPTH)
        taken = b.and_(mask, self._values.mask(condition))
        return taken, b.xor(mask, taken)

    def _split_vector(self, mask: Op, condition: Op, depth: int) -> tuple[Op, Op]:
        """Logic is done on the masks, since LLVM would pack the booleans into bytes for it."""
        b, none = self._b, self._b.bits(0, mask.type)
        if self._values.strides[condition].is_uniform:
            word = b.select(self._values.first(condition), b.bits(-1, element_of(mask.type)), 0)
            taken = b.and_(mask, b.splat(word, self._frame.width))
            return taken, b.xor(mask, taken)
        if depth and condition.kind is ops.XOR and condition.args[1].constant:
            return self._split_vector(mask, condition.args[0], depth - 1)[::-1]
        if depth and condition.kind in (ops.AND, ops.OR):
            order = 1 if condition.kind is ops.AND else -1
            open_, early = self._split_vector(mask, condition.args[0], depth - 1)[::order]
            rest, late = self._split_vector(open_, condition.args[1], depth - 1)[::order]
            decided = b.or_(early, late)
            return (rest, decided) if condition.kind is ops.AND else (decided, rest)
        holds = self._values.vector(condition)
        return b.select(holds, mask, none), b.select(holds, none, mask)

    def bits(self, mask: Op) -> Op:
        return self._in_form(mask, self._frame.mask_type)

    def _in_form(self, mask: Op, type_: ValueType) -> Op:
        b, values = self._b, self._values
        if mask.type is type_:
            return mask
        if isinstance(mask.type, Vector):
            mask = values.packed(b.compare("lt", mask, 0))
        if isinstance(type_, Vector):
            return b.op(
                ops.SELECT, type_, (values.spread(mask), b.bits(-1, type_), b.bits(0, type_))
            )
        return mask
