"""Assignments to elements and slices of lazy arrays are tasks, with NumPy's results."""

import numpy as np
import pytest

import atlasasm
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from helpers.tracing import agree, floats, tasks_of


def assigning(statement):
    scope = {"np": np}
    exec(f"def function(u, g):\n    u = u.copy()\n    {statement}\n    return u", scope)
    return scope["function"]


def grids():
    return floats((6, 8)), floats((6, 8), 1)


@pytest.mark.parametrize(
    ("statement", "tasks"),
    [
        ("u[:, 0] = -0.0", ["assign"]),
        ("u[5, -2] = 1", ["copy.2"]),
        ("u[:, 0] = u[:, 1]", ["copy.2", "assign"]),
        ("u[1:-1, 1:-1] = g[1:-1, 1:-1]", ["assign"]),
        ("u[1:, 1:] = u[:-1, :-1]", ["copy.2", "assign"]),
        ("u[::-2, ::-3] = g[0, :3]", ["assign"]),
        ("u[1:7, :6].T[:5, :5] = u[:5, :5]", ["copy.2", "assign"]),
        ("u.reshape(3, 4, 4)[1:, ::2, 1:] = g[:2, :3]", ["assign"]),
        ("u.view('f4,f4,f4,f4')[1:, 0] = g.view('f4,f4,f4,f4')[:-1, 1]", ["assign"]),
    ],
)
def test_an_assignment_is_a_task(statement, tasks):
    function = assigning(statement)
    agree(function, grids)
    graph = atlasasm.workload(function)._trace(*grids()).graph
    assert tasks_of(graph) == ["copy", *tasks]
    assert not footprints_of(graph.tasks[-1]).may_fault


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("u[:, 0] = g.view('i4')[:, 0]", "it converts int32 to float32"),
        ("u[:, 0] = g[0]", r"the shapes \(8,\) and \(6,\) differ"),
        ("u[0, ::2] = u[0, :4]", "the two sides overlap, and have different steps"),
        ("u.reshape(2, 3, 2, 4)[..., ::3] = 0", "has more than 3 axes"),
    ],
)
def test_why_an_assignment_is_left_to_numpy(statement, reason):
    function = assigning(statement)
    agree(function, grids)
    with pytest.raises(WorkloadError, match=reason):
        atlasasm.workload(function)._trace(*grids())


def test_a_boundary_condition_can_be_streamed():
    function = assigning("u[:, 0] = u[:, 1]; u[1:-1, 2:-1] = g[1:-1, 2:-1]; u[700, 3] = 1")
    u, g = floats((1000, 8)), floats((1000, 8), 1)
    assert np.array_equal(atlasasm.workload(function).stream(u, g, chunk=256), function(u, g))
