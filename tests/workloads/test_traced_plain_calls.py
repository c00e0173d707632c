"""A workload stops recording what cannot gain, and says why a graph ends."""

import ctypes

import numpy as np
import pytest

import atlasasm
from atlasasm.workloads.tracing import gains
from atlasasm.workloads.tracing.pending import PendingGraph
from helpers.tools import optional_module
from helpers.tracing import agree, bump, floats, graphs_of, saxpy, shifted


def test_a_line_that_keeps_ending_its_graph_makes_plain_calls(monkeypatch):
    def function(x, by):
        real, graphs[:] = np.ones(4, "f4"), []
        for step in range(20):
            shifted(real, by * (step == 15), y=np.zeros(4, "f4"))
            bump(real)
            saxpy(1, x, real, z=real)
        return saxpy(1, saxpy(1, x, real), x)

    graphs, execute = [], PendingGraph._execute
    monkeypatch.setattr(PendingGraph, "_execute", lambda *x: graphs.append(0) or execute(*x))
    atlasasm.workload(function)(floats(4), 0)
    assert len(graphs) == 3 * 4 + 1
    agree(function, lambda: (floats(4), 0))
    agree(function, lambda: (floats(4), 1), raises="Fault")


def test_a_loop_over_many_small_rows_is_called_plainly_for_a_while(monkeypatch):
    monkeypatch.setattr(gains, "_PLAIN_LAUNCHES", 4)
    monkeypatch.setattr(gains, "_PLAIN_CALLS", 2)

    @atlasasm.workload
    def rows(x):
        for row in x:
            bump(row)
        return type(x) is np.ndarray

    x = np.zeros((80, 2), "f4")
    assert [rows(x) for _ in range(4)] == [False, True, True, False]
    assert (x == 4).all()


def test_new_shapes_at_each_call_are_called_plainly_unless_they_are_large():
    workload = atlasasm.workload(lambda x: (bump(x), type(x) is np.ndarray)[1])
    assert [workload(floats(n)) for n in range(1, 19)] == [False] * 16 + [True] * 2
    assert not workload(floats(gains.LARGE_BYTES // 4 + 1))
    assert not workload(floats(20))


def address_view(x):
    address = x.__array_interface__["data"][0]
    return np.ctypeslib.as_array((ctypes.c_float * len(x)).from_address(address))


def test_a_library_may_keep_the_address_of_a_lazy_array():
    def function(x):
        y = saxpy(1, x, x)
        seen = address_view(y)
        before = seen.tolist()
        bump(y)
        after, z = seen.tolist(), saxpy(1, y, y)
        seen[0] = 7
        return before, after, z

    assert function(np.ones(1, "f4")) == ([2], [3], [6])
    agree(function, lambda: (floats(4),))


def test_pillow_takes_a_lazy_array():
    image = optional_module("PIL.Image")
    workload = atlasasm.workload(lambda x: image.fromarray(saxpy(1, x, x).reshape(2, 3)))
    x = floats(6)
    assert workload(x).tobytes() == (x + x).tobytes()


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x, y: bump(np.zeros(4, "f4")), "NumPy made it: make it with np.zeros_like(x)"),
        (lambda x, y: (np.asarray(x), bump(x)), "it holds a NumPy view of it"),
        (lambda x, y: bump(y[0]), "other names or addresses lead to its memory"),
        (lambda x, y: (address_view(z := x.copy()), bump(z)), "a library has taken its address"),
    ],
)
def test_a_reason_says_how_host_code_can_reach_an_array(function, why):
    y = floats(4)
    assert why in graphs_of(function, floats(4), (y, y[1:]))[-2].reason


def test_host_code_before_the_first_launch_is_shown():
    def function(x):
        return bump(x.astype("f4") / 255)

    first, last = graphs_of(function, np.arange(4))
    assert (first.graph.tasks, first.reason) == ((), "host code needs the values of an array")
    assert first.at.line == function.__code__.co_firstlineno + 1
    assert len(last.graph.tasks) == 1
