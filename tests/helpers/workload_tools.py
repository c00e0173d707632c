"""Workloads for the tests of `explain`, the debugger and the commands, which take this file."""

from typing import NamedTuple

import numpy as np

import atlasasm
from atlasasm import ops
from atlasasm.lang import *


@kernel(lanes="n")
def axpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]  # line: axpy


@kernel(lanes="n")
def smooth(x: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = x[max(i, 1) - 1] + x[min(i + 1, n - 1)]


@kernel(lanes="n")
def look(x: In[f32, "n"], table: In[f32, "m"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = table[i32(x[i])]  # line: look


@kernel(lanes="n")
def double(x: InOut[f32, "n"]):
    x[global_id()] *= 2


@kernel(lanes="n")
def halve(x: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i // 2] = x[i]


@atlasasm.workload
def twice(x, y, a=2.0):
    """Two launches."""
    return axpy(3, axpy(a, x, y), y)


@atlasasm.workload
def stencils(x):
    return smooth(smooth(axpy(1, x, x)))


@atlasasm.workload
def lookup(x, table):
    doubled = axpy(1, x, x)
    found = look(doubled, table)  # line: lookup
    return axpy(1, found, found)


@atlasasm.workload
def grow(x, limit):
    rounds = 0
    while ops.sum(x) < limit:  # line: grow
        double(x)
        rounds += 1
    return rounds


@atlasasm.workload
def racy(x: In[f32, "n"]):
    return halve(axpy(1, x, x))  # line: racy


class Summary(NamedTuple):
    rows: np.ndarray
    total: np.float32


@atlasasm.workload
def summary(x: In[f32, "h", "w"], mode="plain"):
    print("in", mode, "mode")
    return Summary(axpy(1, x[0], x[1]), ops.sum(x))


def line_of(mark):
    with open(__file__) as file:
        return next(n for n, text in enumerate(file, 1) if text.endswith(f"# line: {mark}\n"))
