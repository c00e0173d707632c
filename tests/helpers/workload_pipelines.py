"""Kernels for stages, and the ways in which a function with a pipeline can be called."""

import threading

import numpy as np
import pytest

import atlasasm
from atlasasm.lang import In, InOut, Out, f32, global_id, kernel
from atlasasm.workloads.executor import Executor
from atlasasm.workloads.schedule import Schedule


@kernel(lanes="n")
def scale(a: f32, x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = a * x[i]


@kernel(lanes="n")
def add_to(x: In[f32, "n"], total: InOut[f32, "n"]):
    i = global_id()
    total[i] += x[i]


def numbers(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def checked(function):
    def call(*arrays):
        with atlasasm.checking():
            return atlasasm.workload(function)(*arrays)

    return call


def traced(function):
    """As a package would run it: the whole call is one graph."""

    def call(*arrays):
        trace = atlasasm.workload(function)._trace(*arrays)
        assert trace.graph.networks
        memory = [trace.constants.get(x) for x in range(len(trace.graph.arrays))]
        for view, array in zip(trace.arguments.values(), arrays, strict=True):
            memory[view.array] = array
        Executor(trace.graph, Schedule(fuse=False, tile=False)).run(memory, trace.scalars)
        return trace.result and trace.result.of(memory[trace.result.array])

    return call


def plain(function):
    return function


in_every_way = pytest.mark.parametrize("way", [plain, atlasasm.workload, checked, traced])


def refusal(function, *values):
    threads = threading.active_count()
    with pytest.raises(atlasasm.AtlasError) as caught:
        function(*values)
    assert threading.active_count() == threads
    return caught.value


def marked(location):
    return location.source.line(location.line)[location.column - 1 :][: location.width]
