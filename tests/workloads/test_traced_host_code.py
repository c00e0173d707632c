"""Whatever host code does between its launches, a workload gives what its function gives."""

import collections
import contextlib
import copy
import dataclasses
import errno
import functools
import math
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.lang import In, Out, bf16, f32, global_id, kernel
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AtlasWarning, Fault
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.recorder import MOST_TASKS, CallRecorder
from atlasasm.workloads.tracing.storage import SMALL_BYTES
from helpers.tracing import CALLS, agree, bump, floats, graphs_of, saxpy, shifted, tasks_of

LARGE = SMALL_BYTES // 4 + 1
Pair = collections.namedtuple("Pair", "left right")


def pair(n=12):
    return floats(n), floats(n, 1)


def in_place(z, y):
    alias = z
    z += y
    z[2:5] *= 2
    z[z > 3] = 0
    z[0], z[1:3], z[8:] = 1, y[:2], 7
    z[3:9] = z[2:8]
    return alias


def into_numpy(z, y):
    total = np.zeros(12, "f4")
    view = total[:]
    total += z
    total *= ops.sum(z)
    total[0] = ops.max(z)
    total[4:] = z[4:]
    np.add(total, z, out=z)
    return view


def read_only(z, y):
    z.flags.writeable = False
    return bump(z)


def through_views(z, y):
    np.split(z, 2)[1][:] = 5
    z.real[0] = z.flat[1] = 2
    z[8:].flat = 4
    z.reshape(3, 4).sort(axis=0)
    return z.reshape(3, 4).diagonal()


USES = [
    *(in_place, into_numpy, read_only, through_views),
    lambda z, y: (z + 1, 2 - z, -z, z**2, z @ y, z > y, divmod(z, y), abs(z), np.float32(2) * z),
    lambda z, y: (z.sum(), z.mean(), z.argmax(), z.astype("f8"), z.tolist(), z.clip(0, 1)),
    lambda z, y: (np.linalg.norm(z), np.concatenate([z, y]), np.where(z > 1, z, y), np.modf(z)),
    lambda z, y: (np.array(z), np.array([z, y]), np.asarray(z, "f8"), np.add.reduce(z)),
    lambda z, y: (z[3], z[-1], z[[1, 2]], z[y > 0.5], z[..., None], z[ops.argmax(y)], z[True]),
    lambda z, y: (str(z), repr(z), f"{z}", f"{z[0]:.2f}", bytes(z), z[0] in z, [*z]),
    lambda z, y: (len(z), z.shape, z.ndim, z.size, z.nbytes, z.strides, z.flags.c_contiguous),
    lambda z, y: (isinstance(z, np.ndarray), np.isscalar(z), np.shape(z), np.result_type(z, 1)),
    lambda z, y: (pickle.loads(pickle.dumps(z)), copy.copy(z), copy.deepcopy([z]), z.flatten()),
    lambda z, y: (np.from_dlpack(z), np.shares_memory(z, z[1:]), np.shares_memory(z, y)),
    lambda z, y: [saxpy(2, row, row) for row in z.reshape(3, 4)],
    lambda z, y: (z.reshape(3, 4).T.reshape(2, 6), z.reshape((4, -1), order="F"), z.view("u1")),
    lambda z, y: (np.flip(z), np.expand_dims(z, 0), np.broadcast_to(z, (2, 12)), np.ravel(z[::2])),
    lambda z, y: (np.ones_like(z), np.full_like(z, 2.5, "i4"), np.zeros_like(z.reshape(3, 4).T)),
    lambda z, y: (np.zeros_like(z, shape=3), np.ones(2, like=z), np.zeros_like(a=z, order="F")),
    lambda z, y: saxpy(1, z * 2, np.sqrt(y)),
    lambda z, y: saxpy(1, [1.0] * 12, z.astype("f8").round()),
    lambda z, y: saxpy(1, z[:6], z[6:], z=y[::2]),
    lambda z, y: saxpy(1, z[:-1], y[1:], z=z[1:]),
    lambda z, y: saxpy(z[:1].reshape(()), z, y),
    lambda z, y: bump(z, ops.argmax(y)),
    lambda z, y: (np.concatenate(collections.deque([z, y])), np.shape(a=z)),
    lambda z, y: z.reshape(5),
    lambda z, y: z[12],
    lambda z, y: (hasattr(z, "mask"), hasattr(z, "filename"), z.__array_namespace__()),
    lambda z, y: bool(z),
    lambda z, y: saxpy(1, z, y[1:]),
    lambda z, y: saxpy("one", z, y),
    lambda z, y: saxpy(1, z, y, w=y),
    lambda z, y: saxpy(1e60, z, y),
]
SCALAR_USES = [
    lambda s: (s + 1, 1 - s, s * s, s / 3, -s, abs(s), s**2, 2**s, s // 2, s % 2, divmod(s, 2)),
    lambda s: (np.float64(2) * s, np.float16(2) - s, np.ones(2) * s, s * np.ones(2), s < 3),
    lambda s: (float(s), int(s), bool(s), complex(s), round(s), round(s, 1), hash(s), {s: 1}[s]),
    lambda s: (str(s), repr(s), f"{s:.3f}", "%g" % s, math.sqrt(s), math.floor(s)),  # noqa: UP031
    lambda s: (np.sqrt(s), np.maximum(s, 1), np.isnan(s), np.array([s, s]), np.mean([s, 1])),
    lambda s: (s.dtype, s.shape, s.item(), s.astype("f8"), np.float64(s), s[()], max(s, 1)),
    lambda s: (isinstance(s, np.floating), isinstance(s, float), np.ndim(s), np.iterable(s)),
    lambda s: (pickle.loads(pickle.dumps(s)), copy.deepcopy(s), np.full(2, s), np.isclose(s, s)),
    lambda s: range(s),
]


@pytest.mark.parametrize("use", USES)
def test_a_lazy_array_acts_as_an_array(use):
    agree(lambda x, y: use(bump(saxpy(2, bump(x), y)), y), pair)


@pytest.mark.parametrize("use", SCALAR_USES)
def test_a_lazy_scalar_acts_as_a_scalar(use):
    agree(lambda x, y: use(ops.dot(x, y)), pair)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.resize(12), "cannot change its shape"),
        (lambda x: np.random.default_rng(0).shuffle(x), "shuffle cannot take"),
    ],
)
def test_what_a_lazy_array_would_get_wrong_is_refused(use, message):
    with pytest.raises(TypeError, match=message):
        atlasasm.workload(use)(x := floats((4, 3)))
    assert np.array_equal(x, floats((4, 3)))


@dataclasses.dataclass(frozen=True)
class Solution:
    x: np.ndarray
    steps: list


def test_results_are_real():
    def function(x, y):
        z = saxpy(2, x, y)
        return Pair(x, z), [{"y": bump(y)}], Solution(z[1:], [ops.sum(z)]), None

    agree(function, pair)
    result = atlasasm.workload(function)(*pair())
    assert np.shares_memory(result[0].right, result[2].x)


def test_arguments_of_every_kind(tmp_path):
    def function(both, state, mapped, frozen, *rest, scale=2.0, offset=floats(12, 2)):  # noqa: B008
        state["x"] = saxpy(scale, both.left, state["x"])
        state["log"].append(ops.sum(state["x"]))
        bump(state["counts"][0])
        return saxpy(1, bump(mapped), frozen), saxpy(1, rest[0][0], offset), mapped.shape, frozen

    def make():
        mapped = np.memmap(tmp_path / "data", "f4", "w+", shape=12)
        state = {"x": floats(12), "log": [], "counts": [floats(3)]}
        frozen = np.frombuffer(floats(12).tobytes(), "f4")
        return Pair(*pair()), state, mapped, frozen, (floats((12, 2))[::-1, 1],)

    agree(function, make)


@kernel(lanes="n")
def chosen(mask: In[bool, "n"], x: In[bf16, "n"], y: Out[bf16, "n"], kept: Out[bool, "n"]):
    i = global_id()
    y[i], kept[i] = x[i] if mask[i] else bf16(1), not mask[i]


def test_bools_and_bf16():
    def function(mask, x):
        first = chosen(mask, x)
        return chosen(first.kept[::-1], first.y)

    def make():
        return floats(9) > 0.5, floats(9).astype(ml_dtypes.bfloat16)

    agree(function, make)
    assert len(graphs_of(function, *make())) == 1


def test_records_are_copied_by_their_bytes():
    def make():
        return (np.arange(24, dtype="u1").view([("a", "u2"), ("b", "u2"), ("c", "u2")]),)

    agree(lambda x: (ops.sum(x["a"]), x[::-1].copy(), x[1]["b"]), make)


# Memory that host code can reach


def changes_a_local(x, y):
    weights, results = np.ones(len(x), "f4"), []
    for _ in range(3):
        results.append(saxpy(2, x, weights))
        weights += 1
    return results


def reads_a_local(x, y):
    out = np.zeros(len(x), "f4")
    before = saxpy(1, out, x)
    saxpy(2, x, y, z=out[:])
    return before, float(out[0])


def keeps_a_real_view(x, y):
    view = np.asarray(z := saxpy(2, x, y))[1:]
    first = saxpy(1, z, z)
    view[0] = 5
    bump(z)
    return first, view[0], saxpy(1, view, z[:-1]), z


def writes_by_a_method(x, y):
    weights = np.ones(len(x), "f4")
    z = saxpy(2, x, weights)
    weights.fill(3)
    return z


def writes_by_a_ufunc(x, y):
    weights = np.ones(len(x), "f4")
    z = saxpy(2, x, weights)
    np.negative(weights, weights)
    return z


def writes_as_if_counting(x, y):
    count = 0
    count = np.ones(len(x), "f4")
    z = saxpy(2, x, count)
    count += 1
    return z


@pytest.mark.parametrize("n", [12, LARGE])
@pytest.mark.parametrize(
    "function",
    [
        *(changes_a_local, reads_a_local, keeps_a_real_view),
        *(writes_by_a_method, writes_by_a_ufunc, writes_as_if_counting),
    ],
)
def test_a_real_array_is_never_used_late(function, n):
    agree(function, lambda: pair(n))


HELD = {}
HELD_ARRAY = None


class Holder:
    def __init__(self, array):
        self._array = array

    @property
    def first(self):
        return self._array[0]

    def __call__(self):
        return HELD_ARRAY[0]


class Slotted:
    __slots__ = ("array",)

    def __init__(self, array):
        self.array = array


def by_default(array):
    return lambda x=array: x[0]


def by_import():
    import sys

    return sys.modules[__name__].HELD_ARRAY[0]


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda x: None, lambda _: HELD_ARRAY[0]),
        (lambda x: None, lambda _: HELD["x"][0][0]),
        (lambda x: None, lambda _: globals()["HELD_ARRAY"][0]),
        (lambda x: None, lambda _: by_import()),
        (lambda x: [x[:1]], lambda held: held[0][0]),
        (Holder, lambda held: held.first),
        (Holder, lambda held: getattr(held, "_" + "array")[0]),
        (lambda x: Holder(None), lambda held: held()),
        (Slotted, lambda held: held.array[0]),
        (lambda x: SimpleNamespace(x=x), lambda held: held.x[0]),
        (lambda x: collections.deque([x]), lambda held: held[0][0]),
        (lambda x: functools.partial(np.take, x), lambda held: held(0)),
        (lambda x: x.item, lambda held: held(0)),
        (lambda x: lambda: x[0], lambda held: held()),
        (by_default, lambda held: held()),
        (memoryview, lambda held: held[0]),
        (lambda x: x.view(np.recarray), lambda held: held[0]),
    ],
)
def test_an_argument_that_has_another_name(hold, read, monkeypatch):
    x = np.zeros(4, "f4")
    monkeypatch.setitem(globals(), "HELD_ARRAY", x)
    monkeypatch.setitem(HELD, "x", [x])
    workload = atlasasm.workload(lambda x, held: (bump(x), read(held))[1])
    assert [workload(x, hold(x)) for _ in range(CALLS)] == [*range(1, CALLS + 1)]


@pytest.mark.parametrize(
    "parts",
    [lambda x: (x, x), lambda x: (x[1:], x[:-1]), lambda x: (x[:6], x[::2]), lambda x: (x, x[:])],
)
def test_arguments_that_overlap(parts):
    def function(x, y):
        before = saxpy(2, y, y)
        bump(x)
        return before, saxpy(1, y, before, z=x), saxpy(3, y, x), x is y

    agree(function, lambda: parts(floats(12)))


def test_a_repeated_call_notices_that_its_arguments_have_become_one():
    def function(x, y):
        return saxpy(2, bump(x), y), bump(y)

    workload = atlasasm.workload(function)
    for parts in [lambda x: (x[:4], x[4:])] * CALLS + [
        lambda x: (x[:4],) * 2,
        lambda x: (x[:4], x[2:6]),
    ]:
        assert np.array_equal(workload(*parts(floats(8))), function(*parts(floats(8))))


def test_large_captured_arrays_stay_in_a_graph_that_has_no_host_code():
    class Layer:
        def __init__(self):
            self.weights = np.random.default_rng(0).random(LARGE, "f4")

        def __call__(self, x):
            return saxpy(total(x), x, self.weights)

    model, total = Layer(), atlasasm.fuse(lambda x: np.abs(x).sum())

    def quiet(x):
        rounds = 0
        while rounds < 2:
            x = model(x)
            rounds += 1
        return x

    def busy(x):
        model.weights[0] = 1
        return quiet(x)

    (only,) = graphs_of(quiet, floats(LARGE))
    assert [x.name for x in only.graph.arrays if x.is_given] == ["x", "weights"]
    reasons = [x.reason for x in graphs_of(busy, floats(LARGE))]
    reason = (
        "saxpy reads weights, which host code may change, since the function finds it in a global, "
        "a closure, an object or a list: pass it as an argument"
    )
    assert reasons == [reason, reason, "the function returns"]


def test_launches_wait_again_once_host_code_has_let_go():
    def function(x):
        total = np.asarray(bump(x)).sum()
        return bump(bump(x * total)), bump(x)

    first, second = graphs_of(function, floats(4))
    assert (first.reason, first.at.line) == (
        "host code needs the values of an array",
        function.__code__.co_firstlineno + 1,
    )
    assert tasks_of(second.graph) == ["bump", "bump.2", "bump.3"]


class Model:
    def __init__(self):
        self.state, self.hidden = floats(12), set()

    @atlasasm.workload
    def step(self, x):
        self.state = saxpy(0.5, self.state, x)
        return self.state


def test_a_method_keeps_its_state():
    model, expected, x = Model(), floats(12), floats(12, 1)
    for step in [model.step] * CALLS + [model.step.schedule(fuse=False)]:
        expected = saxpy(0.5, expected, x)
        assert step(x) is model.state
        assert type(model.state) is np.ndarray
        assert model.state.tobytes() == expected.tobytes()
    assert pickle.loads(pickle.dumps(model.step))(x).tobytes() == model.step(x).tobytes()


def test_a_lazy_array_that_outlives_its_call_goes_on_working():
    x, y = pair()
    later = atlasasm.workload(lambda x: (lambda z, s: lambda: (z, s))(saxpy(2, x, y), ops.sum(x)))
    (z, s), expected = later(x)(), saxpy(2, x, y)
    assert type(z) is not np.ndarray
    assert bump(z) is z
    expected += 1
    for use in (
        lambda z, s: saxpy(s, z[1:], z[:-1]),
        lambda z, s: atlasasm.fuse(lambda a: a * s + z)(z),
        lambda z, s: atlasasm.workload(lambda a: saxpy(s, a, z))(z),
        lambda z, s: ops.cumsum(z) + np.zeros_like(z) + z.copy(),
    ):
        assert use(z, s).tobytes() == use(expected, ops.sum(x)).tobytes()


# Errors


def catches_its_fault(x, y):
    bump(x)
    try:
        shifted(x, 1)
    except Fault:
        bump(y)
    return x


def catches_in_a_caller(x, y):
    for is_careful in (False, True):
        with contextlib.suppress(Fault):
            [shifted(bump(y), int(is_careful)) for _ in range(2)]
    return y


def cannot_catch_an_earlier_fault(x, y):
    z = shifted(bump(x), 1)
    try:
        return z[0]
    except BaseException:
        return bump(y)


def faults_before_an_error(x, y):
    shifted(bump(x), 1)
    bump(y)
    return saxpy(1, x, y[1:])


def raises_after_a_launch(x, y):
    bump(x)
    raise KeyError


@pytest.mark.parametrize(
    ("function", "raises"),
    [
        (catches_its_fault, None),
        (catches_in_a_caller, None),
        (cannot_catch_an_earlier_fault, "OutOfBounds"),
        (faults_before_an_error, "OutOfBounds"),
        (raises_after_a_launch, "KeyError"),
    ],
)
def test_the_first_error_is_that_of_plain_calls(function, raises):
    agree(function, pair, raises)


def test_one_helper_may_be_called_in_a_try_and_outside_it():
    def helper(x, by):
        return shifted(x, by)

    def function(x, by, is_careful):
        if not is_careful:
            return helper(x, by)
        try:
            return helper(x, by)
        except Fault:
            return None

    workload = atlasasm.workload(function)
    for _ in range(CALLS):
        with pytest.raises(Fault):
            workload(floats(4), 1, False)
    assert workload(floats(4), 1, True) is None


def test_a_comprehension_is_no_try_block():
    (only,) = graphs_of(
        lambda x: [bump(x) for _ in range(3)] + [*(bump(x) for _ in "ab")], floats(4)
    )
    assert len(only.graph.tasks) == 5


def test_an_argument_error_comes_from_its_line():
    def function(x):
        saxpy(1, x, x[1:])
        return x

    with pytest.raises(ArgumentError) as caught:
        atlasasm.workload(function)(floats(4))
    (entry,) = (x for x in caught.traceback if x.name == "function")
    assert "saxpy" in str(entry.statement)


def test_a_warning_comes_from_its_line():
    @kernel
    def idle(x: In[f32, "n"], y: Out[f32, 1]):
        y[0] = x[0] + f32(global_id())

    def function(x):
        return idle(x=x)

    for call in (function, *[atlasasm.workload(function)] * CALLS):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(floats(4))
        place = AtlasWarning, __file__, function.__code__.co_firstlineno + 1
        assert [(x.category, x.filename, x.lineno) for x in caught] == [place]


def test_a_kernel_that_prints_runs_at_once(capsys):
    @kernel(lanes=1)
    def show(x: In[f32, "n"], y: Out[f32, 1]):
        print(x[0])
        y[0] = x[0]

    def function(x):
        y = show(bump(x))
        print("host")
        return bump(bump(y))

    assert atlasasm.workload(function)(np.zeros(2, "f4")) == 3
    assert capsys.readouterr().out.split() == ["1.0", "host"]
    first, second = graphs_of(function, floats(2))
    assert first.reason == "show runs as a plain call, since it prints"
    assert len(second.graph.tasks) == 2


# Repeats, nesting and threads


def solve(x, y, limit):
    rounds = 0
    while (size := ops.dot(x, x)) > limit:
        x, rounds = saxpy(-0.5 * size / size, x, x), rounds + 1
        y = saxpy(rounds, x, y) if rounds % 3 else saxpy(size, y, x)
    return x, y, rounds


def test_a_repeated_call_is_replayed_and_follows_its_values(monkeypatch):
    workload = atlasasm.workload(solve)
    for limit in [1e-3, 1.0, 1e-9] * CALLS:
        for ours, theirs in zip(workload(*pair(), limit), solve(*pair(), limit), strict=True):
            assert np.array_equal(ours, theirs)
    monkeypatch.setattr(CallRecorder, "record", None)
    assert workload(*pair(), 1e-6)[2] == solve(*pair(), 1e-6)[2]


def test_a_replay_takes_any_scalar():
    workload, x = atlasasm.workload(lambda a, by, x: saxpy(a, bump(x, by), x * 0)), floats(4)
    scalars = [0.1] * CALLS + [-0.0, 3, True, np.float32("inf"), math.nan, np.array(2.0), 2**70]
    for a, by in zip(scalars, [1] * CALLS + [2, 1.0, True, 0, 1, 1, -1], strict=True):
        assert (
            workload(a, by, x.copy()).tobytes() == workload.__wrapped__(a, by, x.copy()).tobytes()
        )


def test_a_long_loop_runs_in_several_graphs():
    def function(x):
        for count in range(MOST_TASKS + 2):
            bump(x[:2], count) if count % 4 == 0 else bump(x)
        return x

    agree(function, lambda: (floats(4),))
    assert [len(x.graph.tasks) for x in graphs_of(function, floats(4))] == [MOST_TASKS, 2]


def test_a_loop_that_keeps_changing_its_shapes_stops_recording():
    def function(x):
        return [bump(x[:length]).size for length in range(50)]

    workload, x = atlasasm.workload(function), np.zeros(50, "f4")
    assert workload(x) == [*range(50)]
    assert x.tolist() == [*range(49, -1, -1)]
    assert workload._trie._size == 32


def test_a_loop_that_keeps_changing_its_grid_stops_recording():
    @kernel(engine="vector")
    def first(x: Out[f32, "n"]):
        if global_id() == 0:
            x[0] = 1

    workload = atlasasm.workload(lambda x: [first[grid, 1](x) for grid in range(2, 42)])
    assert workload(floats(1))[-1] == 1
    assert workload._trie._size == 32


def test_a_call_that_has_no_room_to_be_recorded_is_plain(monkeypatch):
    def refuse(size):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr("atlasasm.workloads.tasks.placeholder", refuse)
    agree(lambda x, y: saxpy(2, bump(x), y), pair)


@atlasasm.workload
def doubled(x, times):
    return doubled(saxpy(1, x, x), times - 1) if times else x


def test_nested_workloads_join_the_outer_graph():
    inner = doubled.schedule(fuse=False)
    (only,) = graphs_of(lambda x: bump(inner(x, 2)), floats(4))
    assert tasks_of(only.graph) == ["saxpy", "saxpy.2", "bump"]


def test_a_schedule_must_name_tasks_of_the_call():
    workload = atlasasm.workload(lambda x: saxpy(bump(x)[0], x, x))
    assert workload.schedule(place={"bump": "vector"})(np.zeros(1, "f4")) == 2
    with pytest.raises(WorkloadError, match="names bmp, but the workload has no such task"):
        workload.schedule(place={"bmp": "vector"})(floats(4))


def test_a_workload_is_pickled_by_name_or_by_code():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    for workload in (doubled.schedule(fuse=False), atlasasm.workload(lambda x, n: saxpy(3, x, x))):
        copied = pickle.loads(pickle.dumps(workload))
        assert copied._schedule.fuse == workload._schedule.fuse
        assert copied(np.ones(1, "f4"), 2) == 4


def test_threads_that_the_function_starts():
    def function(x, y):
        z = saxpy(2, x, y)
        with ThreadPoolExecutor(2) as pool:
            parts = [*pool.map(lambda part: doubled(bump(part), 2), [z[:6], z[6:]])]
        thread = threading.Thread(target=saxpy, args=(1, bump(z), z, y))
        thread.start()
        thread.join()
        return parts, saxpy(1, z, y)

    agree(function, pair)


def test_threads_may_call_one_workload():
    workload, limits = atlasasm.workload(solve), [10.0**-x for x in range(8)] * 3
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda limit: workload(*pair(), limit)[1].tobytes(), limits)]
    assert results == [solve(*pair(), limit)[1].tobytes() for limit in limits]
