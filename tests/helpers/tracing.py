"""Compares workloads with their functions."""
# ruff: noqa: F821

import dataclasses

import numpy as np

import atlasasm
from atlasasm.lang import In, InOut, Out, f32, global_id, i32, kernel

CALLS = 7  # enough that the last ones are replayed


@kernel(lanes="n", engine="vector")
def saxpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


@kernel(lanes="n", engine="vector")
def bump(x: InOut[f32, "n"], by: i32 = 1):
    x[global_id()] += f32(by)


@kernel(lanes="n", engine="vector")
def shifted(x: In[f32, "n"], by: i32, y: Out[f32, "n"]):
    """It faults unless `by` is 0."""
    y[global_id()] = x[global_id() + by]


def floats(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def described(value, arguments=()):
    """Its exact types and bits, and which of its arrays are arguments."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        same = [x is value for x in arguments]
        flags = value.flags.c_contiguous, value.flags.writeable
        return kind, value.dtype, value.shape, value.tobytes(), same, flags
    if dataclasses.is_dataclass(value):
        return kind, described(vars(value), arguments)
    if isinstance(value, dict):
        return kind, {key: described(x, arguments) for key, x in value.items()}
    if isinstance(value, tuple | list):
        return kind, [described(x, arguments) for x in value]
    return kind, repr(value)


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except Exception as error:
        result = type(error), str(error)
    return described(result, arguments), described(arguments)


def agree(function, make, raises=None):
    """On the arguments from `make`: the same result or error, and the same changes to them."""
    expected, workload = outcome(function, make()), atlasasm.workload(function)
    if raises is not None:
        assert raises in repr(expected[0])
    for call in [workload] * CALLS + [workload.schedule()]:
        found = outcome(call, make())
        assert found == expected, f"{found}\nis not\n{expected}"


def graphs_of(function, *values):
    endings = []
    atlasasm.workload(function)._watch(endings.append, values, {})
    return endings


def tasks_of(graph):
    return [x.name for x in graph.tasks]
