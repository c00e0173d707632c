"""Chooses a gang's width and the factor of coarsening, which together make a register tile."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.gangs import choose_width
from atlasasm.compiler.versioning.coarsening import axes_between, can_coarsen, coarsen, shrunk
from atlasasm.compiler.versioning.limits import has_whole_gangs
from atlasasm.compiler.versioning.variance import Variance
from atlasasm.support.graphs import reached

_MOST_COPIES = 32
_DIVISION_COST = 4  # the divider is the limit long before the other units are
_USUAL_ROUNDS = 8  # of a loop
_WINDOW_LOADS = range(5, 10)  # from one array: a cross or a square of side 3
_WINDOW_ROWS = 4
_WORTHWHILE = 0.8  # a tile must cut the loads to this share, to pay for its compiling


class Tile(NamedTuple):
    width: int
    factor: int


def coarsen_lanes(kernel: KernelIR, options: CompileOptions) -> None:
    if options.coarsening == 1:
        return
    tile = _Tiling(kernel, options).choose()
    if tile.factor > 1:
        kernel.width = tile.width
        coarsen(kernel, options, tile.factor)


class _Tiling:
    def __init__(self, kernel: KernelIR, options: CompileOptions) -> None:
        (self._region,) = kernel.regions
        self._kernel, self._options = kernel, options
        self._variance = functools.cache(functools.partial(Variance, self._region))
        self._strides_at = functools.cache(self._find_strides)
        self._strides = self._strides_at(kernel.width)

    def _find_strides(self, width: int) -> Uniformity:
        return uniformity_in_gang(dataclasses.replace(self._kernel, width=width), self._options)

    def choose(self) -> Tile:
        kernel, options = self._kernel, self._options
        width = choose_width(dataclasses.replace(kernel), options)["width"]
        best = self._for_reuse(width) or self._for_window(width) or self._for_latency(width)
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
            variance = self._variance(axes_between(kernel.block, smaller))
            is_small = self._added_ops(variance, factor) <= self._options.coarsened_ops
            if factor == 1 or (is_small and can_coarsen(kernel, variance)):
                found[factor] = variance
        return found

    def _added_ops(self, variance: Variance, factor: int) -> int:
        """An access that is still checked brings its slow path."""
        copied = (op for op in self._region.ops() if variance[op])
        size = sum(1 + self._options.checked_access_ops * bool(op.fault_info) for op in copied)
        return (factor - 1) * (size + len(variance.serial))

    def _is_vector(self, op: Op) -> bool:
        return op.has_result and op.type is not BOOL and self._strides[op].stride is None

    def _registers(self, values: Iterable[Op], width: int) -> int:
        return sum(-(-op.type.size * width // self._options.vector_bytes) for op in values)

    def _for_reuse(self, widest: int) -> Tile | None:
        """For loops in which the copies share loads: the tile with the fewest loads for a lane."""
        options = self._options
        loads = {
            op: _USUAL_ROUNDS ** len(reached([block.loop], lambda x: filter(None, [x.parent])))
            for block in self._region.blocks
            for op in block.ops
            if block.loop and op.kind is ops.LOAD
        }

        def cost_of(some: Iterable[Op], width: int) -> float:
            return sum(loads[op] * self._load_cost(op, width) for op in some) / width

        best, least = None, _WORTHWHILE * cost_of(loads, widest)
        is_fixed = options.width or self._kernel.has_warps
        narrowest = widest if is_fixed else min(widest, self._kernel.width)
        for width in (x for x in (widest, widest // 2, widest // 4) if loads and x >= narrowest):
            for factor, variance in self.factors(width).items():
                shared = {op for op in loads if not variance[op]}
                cost = cost_of(shared, width) / factor + cost_of(loads.keys() - shared, width)
                is_better = factor > 1 and cost < least and any(map(self._is_vector, shared))
                if (
                    is_better
                    and 2 * factor * self._held(variance, width) <= options.vector_registers
                ):
                    best, least = Tile(width, factor), cost
        return best

    def _for_window(self, width: int) -> Tile | None:
        """For a small stencil: several rows at once, since their windows overlap."""
        blocks, effects = self._region.blocks, [op for op in self._region.ops() if op.kind.must_run]
        is_plain = not any(block.loop for block in blocks) and all(
            op.kind in (ops.LOAD, ops.STORE)
            and not op.conditions
            and self._strides[op.args[1]].stride == op.type.size
            for op in effects
        )
        loads = Counter(op.args[0] for op in effects if op.kind is ops.LOAD)
        is_window = is_plain and max(loads.values(), default=0) in _WINDOW_LOADS
        _, rows, depth = self._kernel.block
        factor = math.gcd(rows, _WINDOW_ROWS) if is_window and depth == 1 else 1
        return Tile(width, factor) if factor > 1 and factor in self.factors(width) else None

    def _load_cost(self, load: Op, width: int) -> int:
        """A vector counts twice, since it takes far more of a cache's bandwidth than a scalar."""
        stride = self._strides_at(width)[load.args[1]].stride
        if stride == load.type.size:
            return 2 * self._registers([load], width)
        return 1 if stride == 0 else width

    def _held(self, variance: Variance, width: int) -> int:
        """The most registers that a copy holds from one round of a loop to the next."""
        counts = [0]
        for loop in {x.loop for x in self._region.blocks if x.loop and x not in variance.serial}:
            code = [op for block in self._region.body_of(loop) for op in block.ops]
            used = {arg for op in code if op.kind is not ops.PHI for arg in op.args}
            held = (*loop.header.phis(), *used.difference(code))
            vectors = [op for op in held if variance[op] and self._is_vector(op)]
            counts.append(self._registers(vectors, width))
        return max(counts)

    def _for_latency(self, width: int) -> Tile:
        """For a long chain of arithmetic: enough copies that no operation waits for the last."""
        options, best = self._options, Tile(width, 1)
        if width == 1 or any(op.kind.is_barrier for op in self._region.ops()):
            return best
        is_looping = any(block.loop for block in self._region.blocks)
        hot = [op for x in self._region.blocks if bool(x.loop) == is_looping for op in x.ops]
        vectors = [op for op in hot if self._is_vector(op)]
        is_long = _longest_chain(vectors) >= (1 if is_looping else options.long_chain_ops)
        if not (is_long and all(map(self._is_regular, hot))):
            return best
        held, size = self._most_live(width), sum(op.type.size * width for op in vectors)
        for factor, variance in self.factors(width).items():
            serial = {op for block in variance.serial for op in block.ops}
            jammed = [op for op in vectors if op not in serial]
            if (
                factor * held <= options.vector_registers
                and factor * size <= options.most_vector_bytes
                and not any(block.is_latch for block in variance.serial)
                and 2 * len(jammed) > len(vectors)
                and best.factor * self._in_flight(jammed, width) < options.vectors_in_flight
            ):
                best = Tile(width, factor)
        return best

    def _in_flight(self, code: list[Op], width: int) -> float:
        """How many registers' worth of its arithmetic can run at once."""
        arithmetic = [op for op in code if op.kind.is_pure]
        arithmetic += [op for op in code if op.kind in (ops.DIV, ops.SQRT)] * _DIVISION_COST
        return self._registers(arithmetic, width) / max(_longest_chain(code), 1)

    def _is_regular(self, op: Op) -> bool:
        """Whether it is not one of those whose own cost hides any latency."""
        if op.kind.is_access:
            return op.kind is not ops.ATOMIC and self._strides[op.args[1]].stride is not None
        return op.kind.is_pure or op.kind in (ops.PHI, ops.CHECK)

    def _most_live(self, width: int) -> int:
        """The most registers that a lane's values take at once, if the blocks run in order."""
        live, most = set[Op](), 0
        for op in reversed(list(self._region.ops())):
            live.discard(op)
            live.update(x for x in op.args if self._is_vector(x) and op.kind is not ops.PHI)
            most = max(most, self._registers(live, width))
        return most


def _longest_chain(code: list[Op]) -> int:
    depths: dict[Op, int] = {}
    for op in code:
        depths[op] = op.kind.is_pure + max((depths.get(arg, 0) for arg in op.args), default=0)
    return max(depths.values(), default=0)
