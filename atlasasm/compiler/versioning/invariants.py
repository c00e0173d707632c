"""Computes a value that is the same for a whole run of blocks, away from where the kernel does."""

from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Op


def recomputed(b: IRBuilder, value: Op, copies: dict[Op, Op]) -> Op:
    """`copies` has what is already computed there, and receives the rest."""
    pending = [value]
    while pending:
        op = pending.pop()
        if missing := [arg for arg in op.args if arg not in copies]:
            pending += [op, *missing]
        elif op not in copies:
            args = tuple(copies[arg] for arg in op.args)
            copies[op] = b.op(op.kind, op.type, args, op.attribute)
    return copies[value]
