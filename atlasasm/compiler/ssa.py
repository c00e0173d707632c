"""Turns variables into values, simplifying and sharing operations on the way."""

from collections import defaultdict
from collections.abc import Hashable

from atlasasm.compiler.accesses import resolve_buffer
from atlasasm.compiler.builder import Builder
from atlasasm.compiler.ir import IMPURE, LEAVES, Block, Loop, Op, Variable
from atlasasm.compiler.liveness import live_in


def convert(blocks: list[Block], *, optimise: bool) -> None:
    """Give arranged blocks new operations in SSA form. The old ones are left unchanged."""
    _Conversion(blocks, optimise).run()


class _SharingBuilder(Builder):
    """Reuses an equal operation, and drops an equal check, from any dominating block."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._known: dict[Hashable, Op] = {}
        self._scopes: list[tuple[Block, int]] = []

    def enter(self, block: Block) -> None:
        while self._scopes and self._scopes[-1][0] is not block.dominator:
            _, size = self._scopes.pop()
            while len(self._known) > size:
                self._known.popitem()
        self._scopes.append((block, len(self._known)))

    def append(self, op: Op) -> Op:
        key: Hashable
        if op.name == "check":
            if op.args[0].constant:
                return op
            key = op.args[0]
        elif op.name in IMPURE:
            return super().append(op)
        else:
            key = (op.name, op.type, op.args, op.detail)
        if key not in self._known:
            self._known[key] = super().append(op)
        return self._known[key]


class _Conversion:
    def __init__(self, blocks: list[Block], optimise: bool) -> None:
        self._blocks = blocks
        self._live = live_in(blocks)
        self._b = _SharingBuilder(blocks[0]) if optimise else Builder(blocks[0], simplify=False)
        self._new: dict[Op, Op] = {}
        self._at_end: dict[Block, dict[Variable, Op]] = {}
        self._assigned = _assigned_in_loops(blocks)

    def run(self) -> None:
        header_phis: list[tuple[Block, Variable, Op]] = []
        for block in self._blocks:
            old_ops, block.ops = block.ops, []
            self._b.block = block
            if isinstance(self._b, _SharingBuilder):
                self._b.enter(block)
            values = self._at_end[block] = {}
            for variable in self._live[block]:
                values[variable] = self._incoming(block, variable)
                if block.is_header and block.ops and block.ops[-1] is values[variable]:
                    header_phis.append((block, variable, values[variable]))
            for op in old_ops:
                self._rebuild(op, values)
            block.condition = block.condition and self._value(block.condition)
        for block, variable, phi in header_phis:
            phi.args = tuple(self._at_end[source][variable] for source in block.predecessors)

    def _incoming(self, block: Block, variable: Variable) -> Op:
        if not block.predecessors:
            return self._b.bits(0, variable.type)
        if block.loop and block.is_header:
            if variable not in self._assigned[block.loop]:
                return self._at_end[block.predecessors[0]][variable]
            return self._phi(block, variable, ())
        args = tuple(self._at_end[source][variable] for source in block.predecessors)
        if all(arg is args[0] for arg in args) and (
            args[0].name in LEAVES or not self._leaves_loop(block, variable)
        ):
            return args[0]
        return self._phi(block, variable, args)

    def _leaves_loop(self, block: Block, variable: Variable) -> bool:
        """Whether the block follows a loop that assigns the variable."""
        for source in block.predecessors:
            loop = source.loop
            while loop and block not in loop:
                if variable in self._assigned[loop]:
                    return True
                loop = loop.parent
        return False

    @staticmethod
    def _phi(block: Block, variable: Variable, args: tuple[Op, ...]) -> Op:
        block.ops.append(Op("phi", variable.type, args, None, block.place))
        return block.ops[-1]

    def _value(self, op: Op) -> Op:
        return self._b.op(op.name, op.type, (), op.detail) if op.name in LEAVES else self._new[op]

    def _rebuild(self, op: Op, values: dict[Variable, Op]) -> None:
        b = self._b
        b.place = op.place or b.place
        args = tuple(map(self._value, op.args))
        if op.name == "get":
            self._new[op] = values[op.detail]
        elif op.name == "set":
            values[op.detail] = args[0]
        elif op.name == "buffer":
            self._new[op] = resolve_buffer(b, op.detail, args[0])
        elif not (op.name == "save" and args[0].restores(op.detail)):
            self._new[op] = b.op(op.name, op.type, args, op.detail)


def _assigned_in_loops(blocks: list[Block]) -> dict[Loop, set[Variable]]:
    assigned: dict[Loop, set[Variable]] = defaultdict(set)
    for block in blocks:
        if block.loop:
            assigned[block.loop].update(op.detail for op in block.ops if op.name == "set")
            if block.is_latch and block.loop.parent:
                assigned[block.loop.parent] |= assigned[block.loop]
    return assigned
