"""Calls like an earlier one take a short cut, which must notice every difference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm.api.repeats import Repeat

SOURCE = """
.param  a u32
.param  n u64
.in     x u32[m]
.out    y u32[n]
.out    total u32[1] merge add
.lanes  n
    ldg.u32 r0, x[%gid]
    div.u32 r0, r0, a
    stg.u32 y[%gid], r0
    atom.add.u32 _, total[0], r0
"""
X = np.arange(100, dtype="u4")


@pytest.fixture
def kernel(monkeypatch):
    kernel = atlasasm.compile(atlasasm.assemble(SOURCE), engine="native")
    run, repeated = Repeat.run, []
    monkeypatch.setattr(Repeat, "run", lambda *given: repeated.append(run(*given)) or repeated[-1])
    for _ in range(3):
        kernel(a=1, n=100, x=X)
        kernel(a=1, n=100, x=X, y=X.copy(), total=X[:1].copy())
    assert repeated.count(True) >= 2
    return kernel


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "change",
    [
        {"a": 3},
        {"n": 40},
        {"x": X[::-1].copy()},
        {"x": X[::-1]},
        {"x": frozen(X + 1)},
        {"x": X.astype(">u4")},
        {"x": np.frombuffer(b"\0" + X.tobytes(), "u4", offset=1)},
        {"x": list(range(5, 105))},
    ],
)
def test_a_changed_argument_is_used(kernel, change):
    given = {"a": 1, "n": 100, "x": X} | change
    wanted = np.array(given["x"])[: given["n"]] // given["a"]
    y, total = kernel(**given)
    assert (y.tolist(), total.tolist()) == (wanted.tolist(), [wanted.sum()])


def test_each_call_has_outputs_of_its_own(kernel):
    first, second = kernel(a=1, n=100, x=X), kernel(a=2, n=100, x=X)
    assert (first.y.tolist(), second.y.tolist()) == (X.tolist(), (X // 2).tolist())


def test_given_outputs_are_filled_wherever_they_lie(kernel):
    for y in (np.zeros(100, "u4"), np.zeros(200, "u4")[::2]):
        total = np.full(1, 9, "u4")
        kernel(a=1, n=100, x=X, y=y, total=total)
        assert (y.tolist(), total.tolist()) == (X.tolist(), [4950])


@pytest.mark.parametrize(
    "change", [{"a": -1}, {"a": 0.5}, {"x": X + 0.5}, {"y": frozen(X.copy())}, {"a": 0}]
)
def test_a_bad_call_gets_the_error_of_a_first_call(kernel, change):
    given = {"a": 1, "n": 100, "x": X, "y": X.copy(), "total": X[:1].copy()} | change
    messages = []
    for called in (kernel, atlasasm.compile(atlasasm.assemble(SOURCE), engine="native")):
        with pytest.raises(atlasasm.AtlasError) as caught:
            called(**given)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert kernel(a=1, n=100, x=X).total.tolist() == [4950]


def test_threads_may_repeat_a_call_at_once(kernel):
    with ThreadPoolExecutor(4) as threads:
        totals = threads.map(lambda a: int(kernel(a=a, n=100, x=X).total[0]), range(1, 2000))
    assert list(totals) == [(X // a).sum() for a in range(1, 2000)]
