"""A fused call that is like an earlier one takes shortcuts, and still sees all that has changed."""

import gc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm import fuse, lang
from atlasasm.api.fast_paths import FIRST_TRY
from atlasasm.frontends.fusion import graph
from atlasasm.runtime.launcher import Launcher
from helpers.arrays import close

X = np.arange(-3, 9, dtype="f4")
GAIN = 2.0


def assert_follows(function, calls, engine="vector", ulps=0):
    """Each call comes twice, and all of them again, so that each meets the others' shortcuts."""
    fused = fuse(function, engine=engine)
    for values in [values for values in calls for _ in range(2)] * 2:
        with np.errstate(all="ignore"):
            wanted = function(*values)
        found = fused(*values)
        close(found, wanted, ulps)
        assert np.array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


def test_it_follows_globals_closures_attributes_and_arrays(monkeypatch):
    settings, offset, table = types.SimpleNamespace(step=1.0, apply=np.abs), 0.5, X.copy()

    def function(x):
        return settings.apply(GAIN * x + offset) / settings.step - table

    fused, prepares, prepare = fuse(function, engine="native"), [], Launcher.prepare
    for _ in range(FIRST_TRY + 1):
        fused(X)
    monkeypatch.setattr(Launcher, "prepare", lambda *given: prepares.append(1) or prepare(*given))
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    close(fused(X), function(X))
    offset = -7.25
    close(fused(X), function(X))
    settings.step = 4.0
    close(fused(X), function(X))
    table[:] = 5
    close(fused(X), function(X))
    table = X[::-1].copy()
    close(fused(X), function(X))
    assert not prepares
    settings.apply = np.negative
    close(fused(X), function(X))


def test_the_function_runs_once_for_each_call():
    counts = []
    fused = fuse(lambda x: counts.append(1) or x * len(counts), engine="vector")
    assert [fused(X)[4] for _ in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("function", [lambda x, a: x * a, lambda x, a: np.multiply(a, x)])
def test_a_scalar_may_change_its_value_and_its_type(function):
    numbers = 1.5, 0.0, -0.0, 0.1, np.nan, 1e300, 2, 0, True, np.float64(2), np.float32(-0.0)
    assert_follows(function, [(X, number) for number in numbers])


def test_operands_keep_their_sides():
    def function(x, y, way):
        return (
            (x - y, y - x)[0] if way == 0 else y - x if way == 1 else 2 - x if way == 2 else x - 2
        )

    assert_follows(function, [(X, X * X, way) for way in range(4)])


def test_an_exponent_chooses_its_steps():
    x = np.float32([-np.inf, -0.0, 0.25, 3])
    assert_follows(np.power, [(x, a) for a in (0.5, 2.5, 2.0, 3, 2, 5)], ulps=2)


def test_an_integer_may_leave_its_type():
    x = np.array([-128, 0, 5, 127], "i1")
    assert_follows(lambda x, a: (x < a) * 1, [(x, a) for a in (3, 1000, 6, -1000)])
    fused = fuse(lambda x, a: x + a, engine="vector")
    for a in (1, 2):
        close(fused(x, a), x + a)
    with pytest.raises(atlasasm.AtlasError, match="128 does not fit int8"):
        fused(x, 128)


def test_functions_of_several_numbers_keep_their_order():
    calls = [(X, 1.0, 2.0), (X, 3.0, 2.0), (X, 1.0, 4.0), (X, 1, 4), (X, 2, 4)]
    assert_follows(lambda x, a, b: np.where(x > 0, a, b), calls)
    fused = fuse(lambda x, a, b: lang.fma(a, x, b), engine="vector")
    for x, a, b in calls:
        close(fused(x, a, b), a * x + b)


@pytest.mark.parametrize("reduce", [lambda x: x, lambda x: x.sum(0), lambda x: x.max(-1)])
def test_arrays_may_change_their_layout(reduce):
    square = np.arange(16, dtype="f4").reshape(4, 4)
    unaligned = np.frombuffer(b"\0" + square.tobytes(), "f4", offset=1).reshape(4, 4)
    wide = np.arange(48, dtype="f4").reshape(4, 12)
    others = [square + 1, square.T, square[0], square[:, :1].copy(), wide[:, ::3], wide[:, :4]]
    others += [square.astype(">f4"), unaligned, square > 5, square.tolist(), square[1, 1, ...]]
    assert_follows(lambda x, y: reduce(x * y), [(square, other) for other in others])


def test_each_call_checks_its_out():
    fused = fuse(lambda x: x + 1, engine="native")
    for _ in range(FIRST_TRY + 1):
        fused(X, out=X.copy())
    for start, step in ((0, 1), (1, 1), (0, 2)):
        both = np.arange(30, dtype="f4")
        out = both[start::step][:12]
        assert fused(both[:12], out=out) is out and out.tolist() == list(range(1, 13))
    for out in (np.zeros(12, "i4"), np.zeros((12, 1), "f4")):
        with pytest.raises(atlasasm.AtlasError, match="the result is float32"):
            fused(X, out=out)


def test_a_tracer_of_an_earlier_call_is_refused():
    kept = []
    fused = fuse(lambda x, old: kept.append(x) or x + (kept[0] if old else x), engine="vector")
    fused(X, False)
    with pytest.raises(atlasasm.AtlasError, match="belongs to another call"):
        fused(X, True)


def test_options_that_differ_share_no_launch():
    def function(x):
        return x + 1

    for _ in range(2):
        fuse(function, engine="vector")(X)
        with pytest.raises(atlasasm.AtlasError, match="memory limit"):
            fuse(function, engine="vector", memory_limit=40)(X)


def test_threads_may_trace_while_traces_are_forgotten(monkeypatch):
    monkeypatch.setattr(graph, "_MOST_NODES", 50)
    fused = fuse(lambda x, a: (a * x + x).sum(), engine="vector")
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda a: fused(X[: 5 + a % 7], a), range(200))
    assert list(sums) == [(a + 1) * X[: 5 + a % 7].sum() for a in range(200)]


def test_it_keeps_neither_arrays_nor_globals_alive():
    scope, x = {"table": X.copy()}, X.copy()
    fused = fuse(eval("lambda x: x + table", scope), engine="vector")
    references = weakref.ref(scope["table"]), weakref.ref(x), weakref.ref(fused(x))
    del scope, x, fused
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
