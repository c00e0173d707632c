"""The compiler predicts the strides of nvcc's addresses. A wrong prediction must change nothing."""

import functools
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.compiler.remarks import Remark
from helpers.engines import Setup, ready
from helpers.tools import require_module

require_module("nvidia")

LANES = np.arange(64)
X = np.random.default_rng(1).integers(0, 1000, 1000, np.int32)


@functools.cache
def program():
    return atlasasm.load(Path(__file__).with_name("strides.cu"))


@functools.cache
def compiled(name, engine):
    return atlasasm.compile(program(), name, engine=engine)[atlasasm.LaunchConfig(1, 64)]


def run(name, x, *scalars, shape=64, engine="native"):
    out = np.zeros(shape, np.int32)
    compiled(name, engine)(x, out, *scalars)
    return out.tolist()


def fault_of(*arguments, **options):
    with pytest.raises(atlasasm.Fault) as caught:
        run(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "name", ["walk", "strided", "across_barriers", "divided", "shifted_volatile"]
)
def test_no_access_is_a_gather_or_goes_by_lane(name):
    launch = Specialisation((64, 1, 1), ragged=False)
    unit = compile_kernel(program()._linked.kernels[name], launch, {"gangs"}, CompileOptions())
    remarks = set().union(*unit.remarks().by_pc.values())
    assert Remark.VECTOR in remarks
    assert not remarks & {Remark.GATHER, Remark.BY_LANE}


@pytest.mark.parametrize("start", [0, 3, 2**32 - 5, 2**32 - 40])
def test_a_loop_may_start_from_an_index_that_wraps(start):
    indices = (start + LANES) % 2**32
    wanted = [X[i : i + 500 : 100].sum() if i < 66 else 0 for i in indices]
    assert run("walk", X, start, 66, 5, 100) == wanted


def test_a_loop_faults_where_it_leaves_its_buffer():
    arguments = "walk", X, 0, 64, 11, 95
    assert fault_of(*arguments) == fault_of(*arguments, engine="vector")


@pytest.mark.parametrize("n", [0, 7, 64, 100, 256, 333, 449, 1000])
def test_lanes_may_leave_an_unrolled_loop_at_different_times(n):
    assert run("strided", X, n) == [X[lane:n:64].sum() for lane in LANES]


@pytest.mark.parametrize("negative", [[], [5], [5, 7, 36, 68], range(100)])
def test_pointers_may_fall_out_of_step_between_barriers(negative):
    x, at, wanted = X + 1, 5 + LANES, 0
    x[list(negative)] *= -1
    usable = np.flatnonzero(x > 0)
    for _ in range(3):
        at = usable[usable.searchsorted(at)]
        wanted, at = wanted + x[at], at + 2
    assert run("across_barriers", x, 5) == wanted.tolist()


@pytest.mark.parametrize("start", [0, 50, -20, -300])
@pytest.mark.parametrize("n", [1, 3, 64, 200, -1, -200])
def test_a_gang_may_span_rows_or_signs(start, n):
    i, live = start + LANES, 64 if n > 0 else 50
    quotient = np.trunc(i / n).astype(int)
    places = [quotient, np.fmod(i, n), np.trunc(i / 64).astype(int), np.fmod(quotient, 7)]
    wanted = X[500 + np.stack(places, 1)] * (live > LANES)[:, None]
    assert run("divided", X, start, n, live, shape=(64, 4)) == wanted.tolist()


def test_a_vector_store_faults_at_the_end_of_its_buffer():
    arguments = "divided", X, 0, 200, 64
    assert fault_of(*arguments, shape=252) == fault_of(*arguments, shape=252, engine="vector")


@pytest.mark.parametrize("engine", ["native", "c"])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_items_of_vector_types_keep_their_order(count, engine):
    name = f"reversed<int{count}>"
    with ready(Setup(engine)):
        for n in (64, 37):
            x = X[: n * count].reshape(n, count)
            assert run(name, x, n, shape=x.shape, engine=engine) == x[:, ::-1].tolist()
        arguments = name, X[: 50 * count], 64
        expected = fault_of(*arguments, shape=256, engine="vector")
        assert fault_of(*arguments, shape=256, engine=engine) == expected


@pytest.mark.parametrize(("first", "n"), [(1, 64), (32, 50), (64, 64), (0, 0), (20, 61)])
def test_a_gang_that_starts_again_repeats_no_write(first, n):
    wanted = [1 if i < first else X[i - 1 : i + 3].sum() if i < n else 0 for i in LANES]
    assert run("edged", X[: n + 2], first, n) == wanted


def test_a_vector_store_that_faults_is_not_made_twice():
    x = np.zeros(256, np.int32)
    with pytest.raises(atlasasm.Fault, match="BufferOutOfBounds"):
        compiled("incremented", "native")(x, 8)
    assert x.max() == 1


@pytest.mark.parametrize("stray", [-1, 64, -(2**21) - 1, 2**29])
def test_a_scattered_shared_access_keeps_its_bounds(stray):
    x = X[:64] % 64
    assert run("counted", x) == np.bincount(x, minlength=64).tolist()
    x[9] = stray
    assert fault_of("counted", x) == fault_of("counted", x, engine="vector")


@pytest.mark.parametrize("name", ["spread_plain", "spread_volatile"])
def test_places_with_no_stride_may_turn_out_to_be_consecutive(name):
    for span, skew, live in [(64, 0, 64), (32, 0, 64), (4, 0, 64), (64, 100, 64), (64, 0, 41)]:
        i = LANES[:live]
        at = 2 * i - (i & (span - 1)) + (i == 7) * skew
        shared, wanted = np.zeros((2, 128), np.int32)
        shared[at] = X[at]
        wanted[at] = shared[at] + shared[i]
        assert run(name, X, span, skew, live, shape=128) == wanted.tolist()
    arguments = name, X, 32, 0, 64
    assert fault_of(*arguments, shape=95) == fault_of(*arguments, shape=95, engine="vector")
