"""Kernels and workloads for the tests of `to_jax` and `to_torch`."""

# ruff: noqa: F821

import collections
import contextlib

import numpy as np

import atlasasm
from atlasasm.api import monitors
from atlasasm.api.frameworks.calls import make_call
from atlasasm.api.frameworks.operations import array_type
from atlasasm.lang import (
    In,
    InOut,
    Out,
    atomic_add,
    atomic_min,
    bf16,
    f16,
    f32,
    f64,
    global_id,
    i32,
    kernel,
)
from helpers.cuda_source import require_nvrtc
from helpers.tools import ROOT


@kernel(lanes="n")
def saxpy(x: In[f32, "n"], y: In[f32, "n"], a: f32, z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


@kernel(lanes="n")
def add_reversed(x: In[f32, "n"], y: InOut[f32, "n"]):
    i = global_id()
    y[i] += x[n - 1 - i]


@kernel(lanes="n")
def gather(x: In[f32, "m"], at: In[i32, "n"], y: Out[f32, "n"]):
    y[global_id()] = x[at[global_id()]]


@kernel(lanes="n")
def spread(x: In[f32, "n"], y: Out[f32, "n * step"], step: i32 = 2):
    y[global_id() * step] = x[global_id()]


@kernel(lanes="n", merge={"least": "min"})
def several(
    x: In[bf16, "n"],
    keep: In[bool, "n"],
    halves: Out[f16, "n"],
    signs: Out[bool, "n"],
    least: Out[i32, 1],
    flip: bool = False,
):
    i = global_id()
    halves[i] = f16(f32(x[i]) / 2) if keep[i] else f16(0)
    signs[i] = (f32(x[i]) < 0) != flip
    atomic_min(least, 0, i32(f32(x[i])))


@kernel(lanes="n")
def widen(x: In[f32, "n"], a: f64, y: Out[f64, "n"]):
    y[global_id()] = a * f64(x[global_id()])


@kernel(lanes="n")
def squares(x: In[f64, "n"], a: f64, y: Out[f64, "n"]):
    i = global_id()
    y[i] = a * x[i] * x[i]


@kernel(lanes="n", merge={"grad_a": "add"})
def squares_backward(
    x: In[f64, "n"], a: f64, grad_y: In[f64, "n"], grad_x: Out[f64, "n"], grad_a: Out[f64, 1]
):
    i = global_id()
    grad_x[i] = 2 * a * x[i] * grad_y[i]
    atomic_add(grad_a, 0, x[i] * x[i] * grad_y[i])


@kernel(lanes="n")
def multiply(x: In[f64, "n"], y: InOut[f64, "n"]):
    y[global_id()] *= x[global_id()]


@kernel(lanes="n")
def multiply_backward(
    x: In[f64, "n"], y: In[f64, "n"], grad_y: InOut[f64, "n"], grad_x: Out[f64, "n"]
):
    i = global_id()
    grad_x[i] = grad_y[i] * y[i]
    grad_y[i] *= x[i]


@atlasasm.fuse
def product(x, y):
    return x * y


@atlasasm.fuse
def product_backward(x, y, grad_result):
    return grad_result * y, grad_result * x


@atlasasm.workload
def chain(x, y, a):
    return saxpy(saxpy(x, y, a), y, a)


Updated = collections.namedtuple("Updated", "twice x")


@atlasasm.workload
def update(x, y):
    add_reversed(x, y)
    return Updated(saxpy(y, y, 1.0), x)


@atlasasm.workload
def fourth_powers(x):
    return squares(squares(x, 1.0), 1.0)


@atlasasm.workload
def fourth_powers_backward(x, grad_result):
    inner = squares_backward(squares(x, 1.0), 1.0, grad_result).grad_x
    return {"grad_x": squares_backward(x, 1.0, inner).grad_x}


@atlasasm.workload
def double_until(x, limit):
    count = 0
    while np.asarray(x).max() < limit:
        x, count = saxpy(x, x, 1.0), count + 1
    return x, count


def cuda_saxpy():
    require_nvrtc()
    return atlasasm.compile(atlasasm.load(ROOT / "examples/saxpy.cu"))


def assembled_saxpy(**options):
    return atlasasm.compile(atlasasm.load(ROOT / "examples/saxpy.atl"), **options)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def same_bits(found, wanted):
    found, wanted = np.asarray(found), np.asarray(wanted)
    return (found.dtype, found.shape, found.tobytes()) == (
        wanted.dtype,
        wanted.shape,
        wanted.tobytes(),
    )


@contextlib.contextmanager
def watching_addresses():
    """Gives a list of the launches' addresses, each by the names of the buffers."""
    seen = []

    class Watcher(monitors.Monitor):
        def watch(self, launch):
            seen.append(dict(launch.prepared.addresses))
            return contextlib.nullcontext()

    with monitors.monitoring(Watcher()):
        yield seen


def call_of(operation, arguments):
    """The `Call` and the `CallType` for arguments among which the arrays are NumPy's."""
    types = {k: array_type(k, x) for k, x in arguments.items() if isinstance(x, np.ndarray)}
    others = {k: x for k, x in arguments.items() if k not in types}
    type_ = operation.type_of_call(types | others)
    return make_call(operation, types, others, type_, is_in_place=True), type_
