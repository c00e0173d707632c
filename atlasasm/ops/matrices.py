"""The transpose and the matrix product."""

from typing import Any

import numpy as np

from atlasasm.fusion.running import Runner
from atlasasm.ops import kernels
from atlasasm.ops.operation import Op, array_of, launch
from atlasasm.ops.reductions import adding_type
from atlasasm.runtime.refusals import ArgumentError


@Op
def transpose(runner: Runner, x: Any) -> Any:
    """A new array in C order, with the axes reversed."""
    x = array_of("x", x)
    if x.ndim != 2 or not x.flags.c_contiguous or x.dtype == np.bool_ or not x.dtype.isnative:
        return runner.fused(lambda x: x, x.T)
    out = runner.empty(x.shape[::-1], x.dtype)
    launch(runner, kernels.transpose(x.dtype), x=x, out=out)
    return out


@Op
def matmul(runner: Runner, a: Any, b: Any) -> Any:
    """The product of two matrices, or of a matrix and a vector."""
    a, b = array_of("a", a), array_of("b", b)
    if not (a.ndim in (1, 2) and b.ndim in (1, 2) and a.shape[-1] == b.shape[0]):
        raise ArgumentError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    dtype = np.result_type(a, b)
    if np.bool_ in (a.dtype, b.dtype):
        raise ArgumentError("matmul takes no bools", hint="cast them with astype")
    adding = adding_type(dtype)
    if b.ndim == 1:
        return runner.fused(
            lambda a, b: (a.astype(adding) * b.astype(adding)).sum(-1).to(dtype), a, b
        )
    rows = a if a.ndim == 2 else a[np.newaxis]
    out = runner.empty((len(rows), b.shape[1]), dtype)
    kernel = kernels.matmul(*(x.dtype.newbyteorder("=") for x in (a, b)), adding, dtype)
    launch(runner, kernel, a=rows, b=b, out=out)
    return out if a.ndim == 2 else out[0]
