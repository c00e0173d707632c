# mypy: disable-error-code=name-defined
"""`argmin` and `argmax`, which read each element once.

A launch finds the extreme of each part of the axis, and its index. More follow on those extremes
until one part is left.
"""

import functools
import math
from typing import Any

import numpy as np

from atlasasm import lang
from atlasasm.api.fusion import Runner
from atlasasm.frontends.fusion.drivers import LANES, LEAST_WIDE
from atlasasm.lang import In, Kernel, Out, block_id, global_id, i64, kernel, lane_id, u32, where
from atlasasm.ops.operation import launch
from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.runtime.arrays import Array

BLOCK_TERMS = 256 * CACHE_LINE  # so that a byte can count the lines of a part of bytes
LANE_TERMS = 32


def first_extreme(runner: Runner, x: Array, axis: int, *, is_max: bool) -> Array:
    """The axis is not empty."""
    order = sorted(range(x.ndim), key=lambda each: -x.strides[each])
    if not x.flags.c_contiguous and x.transpose(order).flags.c_contiguous:
        found = first_extreme(runner, x.transpose(order), order.index(axis), is_max=is_max)
        return runner.contiguous(found.transpose(np.argsort([x for x in order if x != axis])))
    x = runner.contiguous(x)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    outer, length, inner = math.prod(before), x.shape[axis], math.prod(after)
    values = (x.view(np.uint8) if x.dtype == np.bool_ else x).reshape(outer, length, inner)
    element, indices = values.dtype.newbyteorder("="), np.empty(0, np.int64)
    while True:
        is_row = inner == 1 and length >= LANES
        length = -(-length // (BLOCK_TERMS if is_row else LANE_TERMS))
        given = {"x": values, "earlier": indices.reshape(-1)}
        values = runner.empty((outer * (length > 1), length, inner), element)
        indices = runner.empty((outer, length, inner), indices.dtype)
        if is_row:
            chosen = _by_blocks(element, is_max)
        else:
            chosen = _by_lanes(element, is_max, 1 if inner == 1 else "inner", inner >= LEAST_WIDE)
        launch(runner, chosen, **given, values=values, indices=indices)
        if length == 1:
            return indices.reshape((*before, *after))


def _better(early: Any, late: Any, is_max: bool) -> Any:
    """Of two pairs of a value and its place. The first NaN is the best."""
    wins = (early[0] == early[0]) & (not (late[0] <= early[0] if is_max else late[0] >= early[0]))
    return where(wins, late[0], early[0]), where(wins, late[1], early[1])


def _report(x: Any, earlier: Any, values: Any, indices: Any, part: Any, first: Any) -> None:
    """The first launch has no `earlier` indices, and the last wants no `values`."""
    row, _, column = part
    if len(values):
        values[part] = x[row, first, column]
    _, length, inner = x.shape
    indices[part] = earlier[(row * length + first) * inner + column] if len(earlier) else first


@functools.cache
def _by_blocks(element: Any, is_max: bool) -> Kernel:
    """A block takes one part of a row, which has at least `LANES` elements.

    Its lanes read one cache line at a time, which the native engine prefetches.
    """
    lanes = CACHE_LINE // element.itemsize
    gather = lang.block_max if is_max else lang.block_min
    counter = np.dtype(f"u{element.itemsize}").type  # as wide as a value, to share its masks

    @kernel(grid="outer * parts", block=lanes)
    def extremes_of_rows(
        x: In[element, "outer, length, 1"],
        earlier: In[i64, "count"],
        values: Out[element, "wanted, parts, 1"],
        indices: Out[i64, "outer, parts, 1"],
    ) -> None:
        row, part = divmod(block_id(), parts)
        # A line steps back to fit in the row. To see an element twice changes nothing.
        last = min((part + 1) * BLOCK_TERMS, length) - lanes
        start = min(part * BLOCK_TERMS, last)
        best, found, line = x[row, start + lane_id(), 0], counter(0), counter(0)
        for at in range(start, last + lanes, 4 * lanes):
            a, b, c, d = [
                (x[row, min(at + k * lanes, last) + lane_id(), 0], counter(line + k))
                for k in range(4)
            ]
            new = _better(_better(a, b, is_max), _better(c, d, is_max), is_max)
            best, found = _better((best, found), new, is_max)
            line = counter(line + 4)
        place = min(u32(found) * lanes, u32(last - start)) + u32(lane_id())
        rank = where(best != best, u32(0), where(best == gather(best), u32(1), u32(2)))
        first = start + lang.block_min(rank * BLOCK_TERMS + place) % BLOCK_TERMS
        if lane_id() == 0:
            _report(x, earlier, values, indices, (row, part, 0), first)

    return extremes_of_rows


@functools.cache
def _by_lanes(element: Any, is_max: bool, inner: int | str, is_wide: bool) -> Kernel:
    """A lane takes one part. A wide launch has `inner` as its x."""
    lanes = "inner, outer * parts" if is_wide else f"outer * parts * {inner}"

    @kernel(lanes=lanes, block=(LANES, 4) if is_wide else 4 * LANES)
    def extremes(
        x: In[element, "outer", "length", inner],
        earlier: In[i64, "count"],
        values: Out[element, "wanted", "parts", inner],
        indices: Out[i64, "outer", "parts", inner],
    ) -> None:
        piece, column = (global_id(1), global_id(0)) if is_wide else divmod(global_id(), x.shape[2])
        row, part = divmod(piece, parts) if parts > 1 else (piece, 0)
        start = part * LANE_TERMS
        best, found = x[row, start, column], u32(0)
        for step in range(1, min(length, LANE_TERMS)):
            value = x[row, min(start + step, length - 1), column]
            best, found = _better((best, found), (value, u32(step)), is_max)
        _report(x, earlier, values, indices, (row, part, column), start + found)

    return extremes
