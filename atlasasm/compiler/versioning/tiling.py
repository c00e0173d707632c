"""Chooses a gang's width and the factor of coarsening, which together make a register tile."""

import dataclasses
from typing import NamedTuple

from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.gangs import choose_width
from atlasasm.compiler.versioning.coarsening import axes_between, can_coarsen, coarsen, shrunk
from atlasasm.compiler.versioning.limits import has_whole_gangs
from atlasasm.compiler.versioning.variance import Axes, Variance

_MOST_COPIES = 32


class Tile(NamedTuple):
    width: int
    factor: int


def coarsen_lanes(kernel: KernelIR, options: CompileOptions) -> None:
    if kernel.coarsening > 1 or options.coarsening == 1:
        return
    tile = _Tiling(kernel, options).choose()
    if tile.factor > 1:
        kernel.width = tile.width
        coarsen(kernel, options, tile.factor)


def legal_factors(kernel: KernelIR, options: CompileOptions, width: int) -> list[int]:
    """Those that leave whole gangs of this width, and code that is not too large."""
    return list(_Tiling(kernel, options).factors(width))


class _Tiling:
    def __init__(self, kernel: KernelIR, options: CompileOptions) -> None:
        (self._region,) = kernel.regions
        self._kernel, self._options = kernel, options
        self._strides = uniformity_in_gang(kernel, options)
        self._variances: dict[Axes, Variance] = {}

    def choose(self) -> Tile:
        kernel, options = self._kernel, self._options
        width = choose_width(dataclasses.replace(kernel), options)["width"]
        best = self._for_reuse(width) or self._for_latency(width)
        if not options.coarsening:
            return best
        # A narrower gang may leave room for the factor.
        widths = [best.width] if options.width else [best.width, min(best.width, kernel.width)]
        tiles = (Tile(x, factor) for x in widths for factor in self.factors(x))
        return min(tiles, key=lambda x: abs(x.factor - options.coarsening), default=best)

    def factors(self, width: int) -> dict[int, Variance]:
        kernel, found = self._kernel, {}
        for factor in range(1, _MOST_COPIES + 1):
            smaller = shrunk(kernel.block, factor)
            after = smaller and dataclasses.replace(kernel, block=smaller, width=width)
            if not (smaller and after and has_whole_gangs(after, self._options)):
                continue
            axes = axes_between(kernel.block, smaller)
            if axes not in self._variances:
                self._variances[axes] = Variance(self._region, axes)
            variance = self._variances[axes]
            is_small = self._added_ops(variance, factor) <= self._options.coarsened_ops
            if factor == 1 or (is_small and can_coarsen(kernel, variance)):
                found[factor] = variance
        return found

    def _added_ops(self, variance: Variance, factor: int) -> int:
        """An access that is still checked brings its slow path."""
        copied = (op for op in self._region.ops() if variance[op])
        size = sum(1 + self._options.checked_access_ops * bool(op.conditions) for op in copied)
        return (factor - 1) * (size + len(variance.serial))

    def _is_vector(self, op: Op) -> bool:
        return op.has_result and op.type is not BOOL and self._strides[op].stride is None

    def _registers(self, values: list[Op], width: int) -> int:
        return sum(-(-op.type.size * width // self._options.vector_bytes) for op in values)

    def _for_reuse(self, widest: int) -> Tile | None:
        """For a loop in which the copies share loads: the tile with the fewest loads for a lane."""
        options, costs = self._options, {}
        is_fixed = options.width or self._kernel.has_warps
        narrowest = widest if is_fixed else min(widest, self._kernel.width)
        for width in (x for x in (widest, widest // 2, widest // 4) if x >= narrowest):
            for factor, variance in self.factors(width).items():
                looping = [x for x in self._region.blocks if x.loop and x not in variance.serial]
                loads = [op for block in looping for op in block.ops if op.kind is ops.LOAD]
                shared = [op for op in loads if self._is_vector(op) and not variance[op]]
                held = self._held(looping, variance, width) * factor
                if factor > 1 and shared and 2 * held <= options.vector_registers:
                    own = [op for op in loads if op not in shared]
                    vectors = [op for op in own if self._is_vector(op)]
                    each = self._registers(vectors, width) + len(own) - len(vectors)
                    total = self._registers(shared, width) + factor * each
                    costs[Tile(width, factor)] = total / (width * factor)
        return min(costs, key=costs.__getitem__, default=None)

    def _held(self, looping: list[Block], variance: Variance, width: int) -> int:
        """The registers that a copy holds from one round of a loop to the next."""
        counts = [0]
        for header in (block for block in looping if block.loop and block.is_header):
            assert header.loop
            code = [op for block in self._region.body_of(header.loop) for op in block.ops]
            used = {arg for op in code if op.kind is not ops.PHI for arg in op.args}
            held = [*header.phis(), *used.difference(code)]
            counts.append(
                self._registers([x for x in held if variance[x] and self._is_vector(x)], width)
            )
        return max(counts)

    def _for_latency(self, width: int) -> Tile:
        return Tile(width, 1)
