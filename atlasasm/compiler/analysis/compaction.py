"""Chooses the accesses of a large kernel that get compact code, and gathers them into batches.

LLVM's time grows faster than the number of branches. So a batch of plain accesses has one test,
and any other compact access is a call.
"""

from collections.abc import Iterator, Set
from typing import NamedTuple

from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.options import CompileOptions


class Batch(NamedTuple):
    """Accesses that follow each other, of which none needs what another loads."""

    accesses: list[Op]
    is_plain: bool


def compact_accesses(kernel: KernelIR, strides: Uniformity, options: CompileOptions) -> set[Op]:
    """Plain accesses and the others each have a limit on their code, below which none is compact.

    A call is slower than code in line, so the innermost loops still get the room for the others.
    """
    plain, others, looping = dict[Op, int](), dict[Op, int](), list[Op]()
    for block in sorted(kernel.blocks(), key=_depth, reverse=True):
        for op in (op for op in block.ops if op.kind.is_access):
            if size := _inline_size(op, strides, kernel.width):
                (plain if _is_plain(op, strides) else others)[op] = size
                # Yielding puts most of a kernel into loops, few of which go round.
                looping += [op] if block.loop and not kernel.yield_barrier else ()
    share = options.general_inline_share if kernel.fast_version else 1
    compact = {*plain} if sum(plain.values()) > share * options.inline_plain_ops else set()
    if sum(others.values()) > (room := share * options.inline_access_ops):
        compact.update(others)
        for op in filter(others.__contains__, looping):
            if (room := room - others[op]) >= 0:
                compact.remove(op)
    return compact


def in_batches(
    block: Block, compact: Set[Op], strides: Uniformity, options: CompileOptions
) -> Iterator[Op | Batch]:
    """The block's operations in a new order. Only pure ones move, to before or after a batch."""
    batch, later, waiting = Batch([], False), list[Op](), set[Op]()
    for op in block.ops:
        must_wait = not waiting.isdisjoint(op.args)
        if op.kind.is_pure:
            if must_wait:
                later.append(op)
                waiting.add(op)
            else:
                yield op
            continue
        is_plain = op in compact and _is_plain(op, strides)
        has_room = len(batch.accesses) < options.batched_accesses
        if must_wait or not (op in compact and has_room and is_plain == batch.is_plain):
            if batch.accesses:
                yield batch
                yield from later
            batch, later, waiting = Batch([], is_plain), [], set()
        if op in compact:
            batch.accesses.append(op)
            waiting.add(op)
        else:
            yield op
    if batch.accesses:
        yield batch
        yield from later


def _is_plain(op: Op, strides: Uniformity) -> bool:
    """Whether it is one scalar or one vector, if all goes well."""
    is_whole = strides[op].is_uniform or strides[op.args[1]].stride == op.type.size
    return is_whole and op.kind is not ops.ATOMIC and not op.is_generic


def _depth(block: Block) -> int:
    depth, loop = 0, block.loop
    while loop:
        depth, loop = depth + 1, loop.parent
    return depth


def _inline_size(op: Op, strides: Uniformity, width: int) -> int:
    """About how many instructions LLVM gets for it. With 0, compact code would be no shorter."""
    known = strides[op.args[1]]
    if strides[op].is_uniform:
        return 10 * bool(op.conditions)
    if known.stride != op.type.size or op.kind is ops.ATOMIC:
        return 20 + 5 * width
    is_tested = bool(op.conditions or not known.exact)
    return 20 * (is_tested + (op.kind is ops.STORE))
