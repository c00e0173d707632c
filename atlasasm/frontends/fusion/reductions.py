"""The axes and types of a reduction, by NumPy's rules."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from atlasasm.frontends.fusion.errors import checked_dtype
from atlasasm.frontends.fusion.graph import Dtype


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    if type(axis) is int:
        return (int(normalize_axis_index(axis, rank)),)
    return tuple(range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank)))


def summed_type(dtype: Dtype) -> Dtype:
    if dtype.kind not in "biu":
        return dtype.newbyteorder("=")
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


@functools.lru_cache(maxsize=256)
def reduction_types(name: str, given: Dtype, wanted: Dtype | None) -> tuple[Dtype, Dtype, str]:
    """The types of the result and of the accumulator, and how terms are combined."""
    dtype = checked_dtype(_reduced_type(name, given) if wanted is None else wanted)
    if dtype == np.bool_:  # they add by `or`: a count of them could wrap to zero
        return dtype, np.dtype(np.uint8), "min" if name == "min" else "max"
    is_half = dtype.itemsize == 2 and dtype.kind not in "iu"
    return dtype, np.dtype(np.float32) if is_half else dtype, name.replace("mean", "sum")


def _reduced_type(name: str, dtype: Dtype) -> Dtype:
    if name == "mean" and dtype.kind in "biu":
        return np.dtype(np.float64)
    return dtype if name in ("min", "max") else summed_type(dtype)
