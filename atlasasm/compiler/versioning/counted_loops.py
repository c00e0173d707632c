"""Unrolls counted loops: the shortest fully, and others a few rounds at a time."""

import dataclasses
from functools import partial

from atlasasm.compiler.ir.cfg import natural_loops
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.constants import fold_constants
from atlasasm.compiler.transforms.unrolling import unrolled
from atlasasm.runtime.abi import SourceLocation

_MOST_COPIES = 16


def unroll_short_loops(kernel: KernelIR, options: CompileOptions) -> None:
    """A window's loops become straight code, in which the guard can decide the edge tests."""
    (region,), tried = kernel.regions, set[SourceLocation]()
    # Which lanes come to an exchange together is settled by now.
    if options.unrolling == 1 or kernel.has_warps or not _innermost_tests(region):
        return
    fold_constants(region)
    limit = _size(region.blocks) + options.short_loop_ops
    while tests := _innermost_tests(region) - tried:
        tried |= tests
        room = dataclasses.replace(options, unrolled_ops=limit - _size(region.blocks))
        region = unrolled(region, partial(_test_at, tests), options.short_loop_length, room)
    kernel.regions = [region]


def _size(blocks: list[Block]) -> int:
    return sum(1 + len(block.ops) for block in blocks)


def _innermost_tests(region: Region) -> set[SourceLocation]:
    loops = natural_loops(region.blocks)
    innermost = (body for body in loops.values() if len(loops.keys() & body) == 1)
    return {
        op.location for body in innermost for x in body for op in x.ops if op.kind.is_comparison
    }


def _test_at(tests: set[SourceLocation], op: Op) -> Op | None:
    return op if op.kind.is_comparison and op.location in tests else None


def choose_unrolling(kernel: KernelIR, options: CompileOptions) -> None:
    """Marks the innermost loops for LLVM to unroll. Only tuning asks for it.

    Wide gangs and coarsening already make a round long, and unrolling it may cause spills.
    """
    for region in kernel.regions if options.unrolling > 1 else ():
        for loop in (block.loop for block in region.blocks if block.loop and block.is_latch):
            body = region.body_of(loop)
            if all(block.loop is loop for block in body):
                most = 1 + options.coarsened_ops // _size(body)
                loop.latch.unrolling = min(options.unrolling, most, _MOST_COPIES)
