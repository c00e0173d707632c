"""Computes a value that is the same for a whole run of blocks, away from where the kernel does."""

from atlasasm.compiler.ir import ops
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
            if op.kind in (ops.DIV, ops.REM) and not op.type.is_float:
                args = args[0], _harmless_divisor(b, args[1])
            copies[op] = b.op(op.kind, op.type, args, op.attribute)
    return copies[value]


def _harmless_divisor(b: IRBuilder, divisor: Op) -> Op:
    """The kernel's own test may have been removed, by an assumption that does not hold here."""
    is_usable = b.compare("ne", divisor, 0)
    if divisor.type.is_signed:
        is_usable = b.and_(is_usable, b.compare("ne", divisor, -1))
    return b.select(is_usable, divisor, 1)
