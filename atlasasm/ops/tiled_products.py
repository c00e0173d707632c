# mypy: disable-error-code=name-defined
"""Large products of float matrices, from tiles that stay in the vector registers.

Both factors are first packed in the order in which a tile reads them, and padded with zeros to
whole blocks, so that no block lies at an edge. A lane then computes one column of a tile. It adds a
run of `RUN_TERMS` terms by fused multiply-add, and a launch adds `LAUNCH_RUNS` such runs. So the
shape of a tile changes no bit.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np

from atlasasm.api.fusion import Runner
from atlasasm.compiler.options import CompileOptions
from atlasasm.lang import In, InOut, Kernel, Out, block_id, fma, global_id, kernel, lane_id
from atlasasm.ops.kernels import RUN_TERMS
from atlasasm.ops.operation import launch
from atlasasm.runtime.arrays import Array

ROWS = 6  # of a tile
LAUNCH_RUNS = 16  # of each sum
BLOCK_ROW_BYTES = 256  # a launch's panels of this width stay in the second cache
BLOCK_TILES = 4


def multiply_in_tiles(runner: Runner, a: Array, b: Array, span: int, element: Any) -> Array:
    """A view of one product for each `span` terms, which is rounded up to whole runs."""
    (m, k), n, width = a.shape, b.shape[1], tile_bytes() // element.itemsize
    runs, span = -(-k // RUN_TERMS), -(-span // RUN_TERMS)
    height = m + -m % (BLOCK_TILES * ROWS)
    breadth = n + -n % (BLOCK_ROW_BYTES // element.itemsize)
    shapes = [
        (height // ROWS, runs, RUN_TERMS, ROWS),
        (breadth // width, runs, RUN_TERMS, width),
        (-(-runs // span), height // ROWS, ROWS, breadth // width, width),
    ]
    # As one piece, the next product can use this memory again.
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    pieces = np.split(runner.empty((ends[-1],), element), ends[:-1])
    left, right, out = map(np.reshape, pieces, shapes)
    launch(runner, _pack_rows(a.dtype.newbyteorder("="), element), a=a, out=left)
    launch(runner, _pack_columns(b.dtype.newbyteorder("="), element, width), b=b, out=right)
    for done in range(0, min(span, runs), LAUNCH_RUNS):
        launch(runner, _multiply(element, width), a=left, b=right, span=span, done=done, out=out)
    products: Array = out.reshape(-1, height, breadth)[:, :m, :n]
    return products


@functools.cache
def tile_bytes() -> int:
    """Of a row. Each row takes an eighth of the registers, which leaves some for the factors."""
    from atlasasm.targets.llvm import processors

    options = processors.with_registers(CompileOptions(), processors.host().features)
    return options.vector_bytes * options.vector_registers // 8


@functools.cache
def _pack_rows(given: Any, element: Any) -> Kernel:
    @kernel(grid="runs, tiles", block=(RUN_TERMS, ROWS))
    def pack_rows(a: In[given, "m, k"], out: Out[element, "tiles, runs", RUN_TERMS, ROWS]) -> None:
        i, row = global_id(0), global_id(1)
        factor = element(a[row, i]) if row < m and i < k else element(0)
        out[block_id(1), block_id(0), lane_id(0), lane_id(1)] = factor

    return pack_rows


@functools.cache
def _pack_columns(given: Any, element: Any, width: int) -> Kernel:
    @kernel(lanes=f"panels * {width}, runs * RUN_TERMS", block=(width, 16))
    def pack_columns(
        b: In[given, "k, n"], out: Out[element, "panels, runs", RUN_TERMS, width]
    ) -> None:
        column, i = global_id(0), global_id(1)
        factor = element(b[i, column]) if i < k and column < n else element(0)
        out[block_id(0), i // RUN_TERMS, i % RUN_TERMS, lane_id(0)] = factor

    return pack_columns


@functools.cache
def _multiply(element: Any, width: int) -> Kernel:
    """A part has `span` runs, of which `done` are in `out` already. It adds the next ones."""
    block = width, BLOCK_ROW_BYTES // (width * element.itemsize), BLOCK_TILES

    @kernel(grid=f"ceil(tiles / BLOCK_TILES), ceil(panels / {block[1]}), parts", block=block)
    def matmul(
        a: In[element, "tiles, runs", RUN_TERMS, ROWS],
        b: In[element, "panels, runs", RUN_TERMS, width],
        span: int,
        done: int,
        out: InOut[element, "parts, tiles", ROWS, "panels", width],
    ) -> None:
        tile, panel, part = block_id(0) * BLOCK_TILES + lane_id(2), global_id(1), block_id(2)
        start, totals = part * span + done, [element(0)] * ROWS
        for run in range(start, min(start + LAUNCH_RUNS, (part + 1) * span, runs)):
            sums = [element(0)] * ROWS
            for i in range(RUN_TERMS):
                factor = b[panel, run, i, lane_id(0)]
                sums = [fma(a[tile, run, i, row], factor, sums[row]) for row in range(ROWS)]
            totals = [total + each for total, each in zip(totals, sums, strict=True)]
        for row, total in enumerate(totals):
            place = part, tile, row, panel, lane_id(0)
            out[place] = out[place] + total if done else total

    return matmul
