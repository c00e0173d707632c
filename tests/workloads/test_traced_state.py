"""The arrays that a workload finds, and leaves, on objects, in dicts and in globals."""

import collections
import dataclasses
import threading
from abc import ABC
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.lang import InOut, f32, kernel
from atlasasm.support.errors import Fault
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing import values
from atlasasm.workloads.tracing.storage import SMALL_BYTES
from helpers.tracing import CALLS, agree, bump, floats, graphs_of, saxpy, shifted

LARGE = SMALL_BYTES // 4 + 1
STATE = None


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass
class Heat(ABC):
    u: np.ndarray
    v: np.ndarray
    layers: list
    time: float = 0.0

    def step(self, dt):
        for layer in self.layers:
            saxpy(dt, saxpy(dt, self.u, layer["weights"]), self.u, z=self.v)
            self.u, self.v = self.v, self.u
        self.time += dt


def heat():
    layers = [{"weights": floats(LARGE, seed)} for seed in (2, 3, 4)]
    return Heat(floats(LARGE), floats(LARGE, 1), layers), 0.5


def test_the_large_arrays_that_an_argument_holds_stay_in_one_graph():
    agree(Heat.step, heat)
    model, dt = heat()
    u, v = model.u, model.v
    (only,) = graphs_of(model.step, dt)
    given = [x.name for x in only.graph.arrays if x.is_given]
    assert given == ["u", "weights", "v", "weights.2", "weights.3"]
    assert model.u is v and model.v is u


def test_host_code_may_change_a_held_array():
    def function(state):
        first = saxpy(2, state["x"], state["y"])
        state["y"][0] = 7
        state["x"] += bump(state["y"])
        return first, state["x"] is state["same"], saxpy(1, state["x"], state["y"])

    agree(function, lambda: ({"x": (x := floats(LARGE)), "y": floats(LARGE, 1), "same": x},))


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[:3], lambda x: x[1:]])
def test_a_held_array_that_has_another_name(alias):
    x = np.zeros(2 * LARGE, "f4")
    captured, held = alias(x), Plain(x=x)
    for function, other in [
        (lambda held, _: (bump(held.x), held.x is captured, captured[1])[1:], None),
        (lambda held, y: (bump(held.x), held.x is y, y[1])[1:], captured),
        (lambda held, y: (bump(held.x), held.x is y[0], y[0][1])[1:], [captured]),
    ]:
        expected = captured is x, x[0] + 1
        assert atlasasm.workload(function)(held, other) == expected
        assert held.x is x


def test_threads_may_share_an_objects_arrays():
    model, x = Plain(weights=floats(LARGE)), floats(LARGE, 1)

    @atlasasm.workload
    def forward(model, x):
        is_real = type(model.weights) is np.ndarray
        assert is_real or threading.current_thread() is not first
        return saxpy(2, saxpy(2, x, model.weights), model.weights)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(threading.current_thread).result()
        expected = pool.submit(forward, model, x).result().tobytes()
    first = None
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(forward, model, x) for _ in range(CALLS)]
        results = [forward(model, x) for _ in range(CALLS)] + [x.result() for x in others]
    assert {x.tobytes() for x in results} == {expected}
    assert type(model.weights) is np.ndarray


def test_what_is_left_in_an_object_or_a_global_is_real(monkeypatch):
    monkeypatch.setitem(globals(), "STATE", None)

    def function(x, log):
        global STATE
        STATE = log["last"] = saxpy(1, x, x)
        chain = None
        for _ in range(1500):
            chain = Plain(x=x, before=chain)
        return chain

    log = collections.defaultdict(list)
    result = atlasasm.workload(function)(floats(4), log)
    assert {type(x) for x in (STATE, log["last"], result.x, result.before.x)} == {np.ndarray}


def test_an_attribute_that_the_function_does_not_name_is_not_searched(monkeypatch):
    model, searched = Plain(x=floats(4), data=[[0], [1]]), []
    monkeypatch.setattr(values, "_mutable_items", lambda x: searched.append(x) or [])
    assert atlasasm.workload(lambda model: (bump(model.x), model)[1])(model) is model
    assert not searched


def test_an_array_that_a_fault_left_uncomputed_does_not_pass_for_zeros():
    def function(model, x):
        model.x = shifted(x, 1)
        model.history.append(ops.sum(model.x, engine="vector"))

    model = Plain(x=None, history=[])
    with pytest.raises(Fault):
        atlasasm.workload(function)(model, floats(4))
    for use in (lambda: model.x[0], lambda: bump(model.x), lambda: model.history[0] + 1):
        with pytest.raises(WorkloadError, match="no values, since the graph that was to compute"):
            use()


def test_an_array_whose_graph_never_ran_does_not_pass_for_zeros():
    workload, kept = atlasasm.workload(lambda x: kept.append(saxpy(1, x, x))), []
    with pytest.raises(WorkloadError, match="no such task"):
        workload.schedule(place={"typo": "vector"})(floats(4))
    with pytest.raises(WorkloadError, match="no values"):
        kept[0].sum()


def test_a_handler_sees_what_a_faulting_launch_has_written():
    @kernel(lanes=1, engine="vector")
    def count(x: InOut[f32, "n"]):
        for i in range(len(x) + 1):
            x[i] = 1

    def function(x):
        counted = np.zeros_like(x)
        try:
            count(counted)
        except Fault:
            return counted

    assert function(floats(4)).all()
    agree(function, lambda: (floats(4),))
