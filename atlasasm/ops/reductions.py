"""Sums, extremes, the dot product and the prefix sum."""

import math
from typing import Any

import numpy as np

from atlasasm.api.fusion import Runner
from atlasasm.frontends.fusion import drivers
from atlasasm.frontends.fusion.reductions import summed_type
from atlasasm.ops import kernels
from atlasasm.ops.extremes import first_extreme
from atlasasm.ops.operation import ArrayOp, array_of, axis_of, launch
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError


@ArrayOp
def sum(runner: Runner, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The sum over the axes, by default all."""
    return runner.fused(lambda x: x.sum(axis, keepdims=keepdims), array_of("x", x))


@ArrayOp
def mean(runner: Runner, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The mean over the axes, by default all."""
    return runner.fused(lambda x: x.mean(axis, keepdims=keepdims), array_of("x", x))


@ArrayOp
def min(runner: Runner, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The least over the axes, by default all. A NaN wins."""
    return runner.fused(lambda x: x.min(axis, keepdims=keepdims), array_of("x", x))


@ArrayOp
def max(runner: Runner, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The greatest over the axes, by default all. A NaN wins."""
    return runner.fused(lambda x: x.max(axis, keepdims=keepdims), array_of("x", x))


@ArrayOp
def argmin(runner: Runner, x: Any, axis: int | None = None) -> Any:
    """The first index of the least, along an axis or in C order."""
    return _first_index(runner, min, array_of("x", x), axis)


@ArrayOp
def argmax(runner: Runner, x: Any, axis: int | None = None) -> Any:
    """The first index of the greatest, along an axis or in C order."""
    return _first_index(runner, max, array_of("x", x), axis)


def _first_index(runner: Runner, extreme: ArrayOp, x: Array, axis: int | None) -> Any:
    axis = None if axis is None or (not x.ndim and axis in (0, -1)) else axis_of(axis, x)
    if not x.size:  # this refuses an empty axis
        return np.zeros(extreme.on(runner, x, axis).shape, np.int64)
    terms = runner.contiguous(x).reshape(-1) if axis is None else x
    return runner.delivered(first_extreme(runner, terms, axis or 0, is_max=extreme is max))


@ArrayOp
def dot(runner: Runner, x: Any, y: Any) -> Any:
    """The sum of the products of two vectors."""
    x, y = array_of("x", x), array_of("y", y)
    if x.ndim != 1 or x.shape != y.shape:
        message = f"dot takes two vectors of one length, not the shapes {x.shape} and {y.shape}"
        raise ArgumentError(message, hint="matmul multiplies matrices")
    return sum_of_products(runner, x, y)


def sum_of_products(runner: Runner, x: Array, y: Array) -> Any:
    """The sum of `x * y` along the last axis."""
    dtype = np.result_type(x, y)
    wide = adding_type(dtype)

    def dot(x: Any, y: Any) -> Any:
        return sum_as(x.astype(wide) * y.astype(wide), -1, dtype)

    return runner.fused(dot, x, y)


def sum_as(terms: Any, axis: int, dtype: np.dtype[Any]) -> Any:
    """In a fused function: the sum, cast when it is complete. A bool says if any term is true."""
    return terms.sum(axis, dtype) if dtype == np.bool_ else terms.sum(axis).to(dtype)


def adding_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Floats of 16 bits are added as f32."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype


@ArrayOp
def cumsum(runner: Runner, x: Any, axis: int | None = None) -> Any:
    """The inclusive prefix sum, along an axis or in C order."""
    x = runner.contiguous(array_of("x", x))
    x = x.reshape(-1) if axis is None or not x.ndim else x
    axis = axis_of(axis or 0, x)
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    terms = x.view(np.uint8) if x.dtype == np.bool_ else x
    return _scan(runner, terms.reshape(shape), summed_type(x.dtype)).reshape(x.shape)


def _scan(runner: Runner, x: Array, dtype: np.dtype[Any]) -> Array:
    """Each lane scans one part, from the scanned totals of the parts before it."""
    outer, length, inner = x.shape
    adding, parts = adding_type(dtype), -(-length // drivers.LANE_TERMS)
    types, is_vector = (x.dtype.newbyteorder("="), adding), outer == inner == 1
    totals = runner.empty((outer, parts, inner), adding)
    if parts > 1:
        launch(runner, kernels.part_totals(*types, is_vector), x=x, out=totals)
        totals = _scan(runner, totals, adding)
    out = runner.empty(x.shape, dtype)
    launch(runner, kernels.scan_parts(*types, dtype, is_vector), x=x, totals=totals, out=out)
    return out
