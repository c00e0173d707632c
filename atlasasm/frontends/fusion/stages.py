"""The launches of a reduction: each reduces parts of the terms, until each result has one part."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from atlasasm.frontends.fusion import drivers
from atlasasm.frontends.fusion.kernels import Reduction


class Stage(NamedTuple):
    """Its input, with its axes in this `order`, has the shape `[outer, length, inner]`."""

    reduction: Reduction
    order: tuple[int, ...]
    length: int
    inner: int
    terms: int  # of each final result
    results: int  # of this stage


@functools.lru_cache(maxsize=256)
def stages_of(
    shape: tuple[int, ...], axes: tuple[int, ...], keeps_axes: bool, fold: Any, is_mean: bool
) -> tuple[Sequence[Stage], Stage, tuple[int, ...]]:
    """The stages that leave parts, the last stage, and the shape of the result."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    after = [axis for axis in kept if axes and axis > axes[-1]]
    order = (*(axis for axis in kept if axis not in after), *axes, *after)
    terms, inner, total = (math.prod(shape[x] for x in part) for part in (axes, after, kept))
    lengths = (1 if axis in axes else x for axis, x in enumerate(shape))
    result_shape = tuple(lengths if keeps_axes else (shape[axis] for axis in kept))
    stages: list[Stage] = []
    length = terms
    while True:
        by_blocks = inner == 1 and length >= drivers.LANES
        parts = max(-(-length // (drivers.BLOCK_TERMS if by_blocks else drivers.LANE_TERMS)), 1)
        divides = parts == 1 and is_mean and fold == "sum"
        driver: Any = "wide" if inner >= drivers.LEAST_WIDE else "lanes"
        reduction = Reduction(fold, "blocks" if by_blocks else driver, total == 1, divides)
        stage = Stage(reduction, order, length, inner, terms, total * parts)
        if parts == 1:
            return stages, stage, result_shape
        stages.append(stage)
        order, length = (0,), parts
