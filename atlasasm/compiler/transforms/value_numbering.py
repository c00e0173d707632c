"""Value numbering: folds operations, and reuses an equal one from any dominating block.

It also removes a check that a dominating one implies, and a phi that has only one value.
"""

from collections.abc import Hashable

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import DELETE, rewrite
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.options import CompileOptions


def number_values(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        numbering = ValueNumbering(region.blocks[0])
        rewrite(region, numbering.rule, numbering, on_entry=numbering.enter)


class ValueNumbering(IRBuilder):
    """`_available` is a scoped table: it has what the current block and its dominators define."""

    def __init__(self, entry: Block) -> None:
        super().__init__(entry)
        self._available: dict[Hashable, Op] = {}
        self._scopes: list[tuple[Block, int]] = []
        self._homes: dict[Op, Block] = {}

    def enter(self, _b: IRBuilder) -> None:
        while self._scopes and self._scopes[-1][0] is not self.block.dominator:
            _, size = self._scopes.pop()
            while len(self._available) > size:
                self._available.popitem()
        self._scopes.append((self.block, len(self._available)))

    def append(self, op: Op) -> Op:
        key = op.kind, op.type, op.args, op.attribute
        if key not in self._available:
            self._available[key], self._homes[op] = super().append(op), self.block
        return self._available[key]

    def rule(self, _b: IRBuilder, op: Op) -> Op | None:
        if op.kind.is_pure:
            return self.op(op.kind, op.type, op.args, op.attribute)
        self._homes[op] = self.block
        if op.kind is ops.CHECK:
            holds = op.args[0]
            if holds.constant or self._available.setdefault(holds, op) is not op:
                return DELETE
        elif op.kind is ops.PHI and len({*op.args}) == 1:
            loop = None if op.args[0].kind.is_leaf else self._homes[op.args[0]].loop
            if loop is None or self.block in loop:  # else the phi is its way out of a loop
                return op.args[0]
        return None
