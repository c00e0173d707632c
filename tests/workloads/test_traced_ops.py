"""Fused functions, ops, views and temporaries in workloads."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.lang import Out, f32, kernel
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.graph import View
from helpers.tracing import agree, floats, graphs_of, saxpy, tasks_of

centre = atlasasm.fuse(lambda x, mean: (x - mean) * 0.5)
both = atlasasm.fuse(lambda x, y: (x + y, x > y))
norm = atlasasm.fuse(lambda x: (x * x).sum())
raised = atlasasm.fuse(lambda x, power: x**power)


def ones(like):
    return saxpy(0, like, centre(np.zeros_like(like), -2))


ONE_GRAPH = {
    "a mean for a fused function": lambda x, y: centre(x, ops.mean(x)),
    "a sum for a kernel": lambda x, y: saxpy(norm(x), x, y),
    "several results": lambda x, y: both(saxpy(2, x, y), y),
    "out": lambda x, y: centre(x, 1.5, out=y),
    "out in place": lambda x, y: centre(x, 1.5, out=x),
    "out that overlaps": lambda x, y: centre(x[1:], 1.5, out=x[:-1]),
    "an array from outside": lambda x, y: atlasasm.fuse(lambda a: ops.relu(a - y) + y * a)(x),
    "slices": lambda x, y: saxpy(2, saxpy(3, x, y)[2:], y[:-2])[1:4],
    "steps": lambda x, y: saxpy(2, x[::2], y[::-2]),
    "a transpose": lambda x, y: centre(x.reshape(6, -1).T, y[:6]).T.ravel(),
    "temporaries": lambda x, y: saxpy(1, ones(x), np.zeros(len(x), x.dtype, like=x)),
    "copies": lambda x, y: saxpy(2, x.copy(), np.copy(y), z=x),
    "softmax": lambda x, y: ops.softmax(x.reshape(6, -1), 0),
    "matmul": lambda x, y: ops.matmul(x.reshape(6, -1), y.reshape(6, -1).T),
    "cumsum": lambda x, y: ops.cumsum(x.reshape(6, -1).T),
    "argmax": lambda x, y: (ops.argmax(x[::3]), ops.argmin(y.reshape(2, 3, -1).T, 1)),
    "a loss": lambda x, y: ops.huber_loss(x, y, delta=0.25),
    "bf16": lambda x, y: ops.relu(x.view(ml_dtypes.bfloat16)[1::2].copy()),
    "nothing": lambda x, y: saxpy(2, x[:0], y[:0]),
}


@pytest.mark.parametrize("name", ONE_GRAPH)
def test_these_need_no_values(name):
    function, make = ONE_GRAPH[name], lambda: (floats(120), floats(120, 1))
    agree(function, make)
    assert len(graphs_of(function, *make())) == 1
    like = SimpleNamespace(dtype="f4", shape=(120,))
    assert atlasasm.workload(function)._trace(like, like).graph.tasks


@pytest.mark.parametrize(
    "function",
    [
        lambda x: raised(x, ops.max(np.zeros_like(x)) + 2),
        lambda x: raised(x, ops.max(centre(np.zeros_like(x), -6))),
        lambda x: centre(x, ops.mean(x) * 2),
        lambda x: centre(x.astype(np.float64), ops.mean(x)),
        lambda x: centre(x[::2], 1, out=x[1::2]),
        lambda x: ops.leaky_relu(x, ops.mean(x), engine="vector"),
        lambda x: ops.argmax(x.reshape(6, -1)[:0], 1),
        lambda x: ops.sum([ops.min(x), ops.max(x)]),
        lambda x: ops.dot(x, x[1:]),
        lambda x: centre(x, 1, out=x[1:]),
        lambda x: ops.relu(x.astype(">f4")),
    ],
)
def test_other_calls_give_what_plain_calls_give(function):
    agree(function, lambda: (floats(120),))


@pytest.mark.parametrize("reduce", [ops.max, ops.min, ops.sum])
@pytest.mark.parametrize("length", [1, 100])
def test_a_lazy_scalar_that_is_a_nan(reduce, length):
    chosen = atlasasm.fuse(lambda x, s: np.where(x == x, x, s))

    @kernel(lanes=1)
    def store(s: f32, y: Out[f32, 1]):
        y[0] = s

    def function(x):
        return chosen(x, reduce(x)), store(reduce(x))

    agree(function, lambda: (np.full(length, 0xFFC01234, "u4").view("f4"),))


def test_a_fused_function_runs_at_each_call():
    settings = {"scale": 1.0}
    scaled = atlasasm.fuse(lambda x: x * settings["scale"] if settings["scale"] < 9 else -x)
    workload, x = atlasasm.workload(lambda x: scaled(scaled(x))), floats(10)
    for settings["scale"] in [*range(12), 0.0, -0.0]:
        assert workload(x).tobytes() == scaled(scaled(x)).tobytes()


def test_tasks_and_arrays_are_named_as_in_the_function():
    def function(picture, y):
        return saxpy(norm(y), saxpy(1, picture.T[0], y), ops.relu(y), z=np.empty_like(y))

    graph = atlasasm.workload(function)._trace(floats((5, 3)), floats(5)).graph
    assert tasks_of(graph) == ["lambda", "relayout", "saxpy", "relu", "saxpy.2"]
    assert [x.role == "relayout" for x in graph.tasks] == [False, True, False, False, False]
    assert [x.name for x in graph.arrays] == [
        *("picture", "y", "lambda.out", "picture.relayout", "saxpy.z", "relu.out", "saxpy.2.z")
    ]
    assert [x.name for x in graph.arrays if x.is_kept and not x.is_given] == ["saxpy.2.z"]
    assert graph.tasks[-1].at.line == function.__code__.co_firstlineno + 1


def test_a_trace_touches_no_memory():
    weights = floats(3)

    def function(a, rows, pair):
        total = ops.sum(centre(rows, weights), 1)
        return {"z": saxpy(a, total, pair[0]), "mean": ops.mean(pair[1])}

    def like(*shape):
        return SimpleNamespace(dtype=np.float32, shape=shape)

    n = 1 << 28
    trace = atlasasm.workload(function)._trace(like(), like(n, 3), [like(n), like(n)])
    assert [*trace.arguments] == ["a", "rows", "pair[0]", "pair[1]"]
    assert [x.tobytes() for x in trace.constants.values()] == [weights.tobytes()]
    assert type(trace.result["z"]) is View
    assert trace.result["z"].shape == (n,)
    assert trace.scalar_results == {trace.result["mean"]}
    (task,) = (x for x in trace.graph.tasks if x.name == "saxpy")
    assert [x.view for x in task.operands if x.is_scalar] == [trace.arguments["a"]]


def test_a_trace_refuses_host_code_even_if_the_function_catches_that():
    def function(x):
        try:
            return x if x[0] > 0 else saxpy(1, x, x)
        except Exception:
            return x

    with pytest.raises(WorkloadError) as caught:
        atlasasm.workload(function)._trace(floats(4))
    assert caught.value.kind == "HostCode"
    assert "is not one graph: host code needs the values of an array" in str(caught.value)
    assert caught.value.diagnostic.location.line == function.__code__.co_firstlineno + 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: saxpy(1, x, x, z=np.zeros(4, "f4")), "np.zeros(shape, like=x)"),
        (lambda x: saxpy(1, x.view("i4"), x), "x must be converted from int32"),
    ],
)
def test_a_trace_says_why_a_launch_is_no_task(function, reason):
    with pytest.raises(WorkloadError) as caught:
        atlasasm.workload(function)._trace(floats(4))
    assert reason in str(caught.value)
