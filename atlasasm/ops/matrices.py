"""The transpose and the matrix product."""

from typing import Any

import numpy as np

from atlasasm.api.fusion import Runner
from atlasasm.ops import kernels
from atlasasm.ops.operation import ArrayOp, array_of, launch
from atlasasm.ops.reductions import adding_type, sum_as, sum_of_products
from atlasasm.ops.tiled_products import multiply_in_tiles
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError

_LEAST_SPAN = 1024
_LEAST_TILED_SIDE = 300  # a thinner product would not pay for packing and padding


@ArrayOp
def transpose(runner: Runner, x: Any) -> Any:
    """A new array in C order, with the axes reversed."""
    x = array_of("x", x)
    if x.ndim != 2 or not x.flags.c_contiguous or x.dtype == np.bool_ or not x.dtype.isnative:
        return runner.fused(lambda x: x, x.T)
    out = runner.empty(x.shape[::-1], x.dtype)
    launch(runner, kernels.transpose(x.dtype), x=x, out=out)
    return out


@ArrayOp
def matmul(runner: Runner, a: Any, b: Any) -> Any:
    """The product of two matrices, or of a matrix and a vector."""
    a, b = array_of("a", a), array_of("b", b)
    if not (a.ndim in (1, 2) and b.ndim in (1, 2) and a.shape[-1] == b.shape[0]):
        raise ArgumentError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return sum_of_products(runner, a, b)
    dtype, rows = np.result_type(a, b), a if a.ndim == 2 else a[np.newaxis]
    # Trues are counted, in a type that no part of a sum can wrap.
    adding = np.dtype(np.int32) if dtype == np.bool_ else adding_type(dtype)
    # One long sum would drift, so its parts are added as a tree. They take less room than a and b.
    span = max(_LEAST_SPAN, 4 * min(len(rows), b.shape[1]))
    is_large = min(len(rows), *b.shape) >= _LEAST_TILED_SIDE
    rows, b = (x.view(np.uint8) if x.dtype == np.bool_ else x for x in (rows, b))
    multiply = _large_product if is_large and adding.kind == "f" else _product
    out = multiply(runner, rows, b, span, adding, dtype)
    return out if a.ndim == 2 else out[0]


def _product(runner: Runner, a: Array, b: Array, span: int, adding: Any, dtype: Any) -> Any:
    parts = max(-(-len(b) // span), 1)
    is_final = parts == 1 and dtype != np.bool_
    out = runner.empty((parts * len(a), b.shape[1]), dtype if is_final else adding)
    kernel = kernels.matmul(*(x.dtype.newbyteorder("=") for x in (a, b)), adding, out.dtype)
    launch(runner, kernel, a=a, b=b, span=span, out=out)
    by_part = out.reshape(parts, len(a), b.shape[1])
    return out if is_final else runner.fused(lambda x: sum_as(x, 0, dtype), by_part)


def _large_product(runner: Runner, a: Array, b: Array, span: int, adding: Any, dtype: Any) -> Any:
    a, b = (transpose.on(runner, x.T) if x.flags.fnc else x for x in (a, b))
    parts = multiply_in_tiles(runner, a, b, span, adding)
    if len(parts) == 1:
        return runner.fused(lambda x: x.astype(dtype), parts[0])
    return runner.fused(lambda x: sum_as(x, 0, dtype), parts)
