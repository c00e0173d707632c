"""The guard lets the fast version run wherever that is safe and usual, and nowhere else."""

# ruff: noqa: F821

import random
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.vectoriser.block import BlockEmitter
from atlasasm.lang import In, InOut, f32, global_id, kernel
from helpers.engines import FAST_NATIVE, PLAINEST, ready
from helpers.guarded import SIDES, Pages
from helpers.index_programs import PARAMETERS, generate_indices

UNRUN = 1 << 63
MOST_ITEMS = 1 << 20


@pytest.fixture
def only_fast(monkeypatch):
    """Blocks for which the guard fails do nothing."""
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    emit = BlockEmitter.emit
    with (
        mock.patch.object(BlockEmitter, "emit", lambda x, *row: x._kernel.guard and emit(x, *row)),
        ready(FAST_NATIVE),
    ):
        yield


def run(kernel, shape, x, parameters):
    """Each lane's total and highest index, and the fault if there is one."""
    totals, highests = np.zeros(shape, np.uint32), np.full(shape, UNRUN, np.uint64)
    try:
        kernel(x=x, totals=totals, highests=highests, **parameters)
    except atlasasm.Fault as fault:
        return totals, highests, fault
    return totals, highests, None


@pytest.mark.parametrize("seed", range(12))
def test_no_lane_of_the_fast_version_leaves_its_array(seed, only_fast):
    program, pick = generate_indices(seed), random.Random(seed)
    tracing = PLAINEST.compile(atlasasm.assemble(program.tracing))
    loading = FAST_NATIVE.compile(atlasasm.assemble(program.loading), threads=1, timeout=20)
    numbers = [0, 1, 2, 3, 4, 5, 8, 16, 17, 64, 100, 128, 300] * 3 + [
        -1,
        -3,
        1 << 31,
        1 << 32,
        1 << 62,
    ]
    for _ in range(12):
        parameters = {name: pick.choice(numbers) for name in PARAMETERS}
        shape = [size * pick.randint(1, 5) + pick.choice((0, 0, 1)) for size in program.block[::-1]]
        wanted, highests, is_endless = run(tracing, shape, np.zeros(1, np.uint32), parameters)
        if is_endless:
            continue
        limits = [int(x) for x in (highests.max(), pick.choice(highests.flat)) if x < MOST_ITEMS]
        for count in {1000, *limits, *(limit + 1 for limit in limits)}:
            x = Pages(pick.choice(SIDES)).copy(np.arange(count, dtype=np.uint32))
            totals, marks, fault = run(loading, shape, x, parameters)
            has_run = marks != UNRUN
            assert np.array_equal(totals[has_run], wanted[has_run]), (parameters, shape, count)
            assert not count or (highests[has_run] < count).all(), (parameters, shape, count)
            assert not fault or highests.max() >= count


@kernel(lanes="w, h", block=(16, 2))
def clamped_stencil(x: In[f32, "h, w"], out: InOut[f32, "h, w"]):
    row, column = global_id(1), global_id(0)
    out[row, column] = x[max(row - 1, 0), column] + x[row, min(column + 1, w - 1)]


@kernel(lanes="w, h", block=(16, 2))
def row_sums(x: In[f32, "h, w"], out: InOut[f32, "h, w"]):
    total = f32(0)
    for column in range(0, w - 1, 2):
        total += x[global_id(1), column] + x[global_id(1), column + 1]
    out[global_id(1), global_id(0)] = total


@kernel(grid=4, block=16)
def grid_stride(x: In[f32, "n"], out: InOut[f32, "n"]):
    for i in range(global_id(), n, 64):
        out[i] = x[i]


def blocks_run(function, shape):
    out = np.zeros(shape, np.float32)
    FAST_NATIVE.compile(function, threads=1)(x=np.ones(shape, np.float32), out=out)
    return out != 0


def test_every_block_away_from_an_edge_is_fast(only_fast):
    wanted = np.zeros((7, 16 * 200 + 5), bool)
    wanted[2:6, :-5] = True
    assert np.array_equal(blocks_run(clamped_stencil, wanted.shape), wanted)


def test_a_loop_is_tested_for_its_last_round_exactly(only_fast):
    assert blocks_run(row_sums, (4, 32)).all()


def test_only_the_block_where_a_grid_stride_loop_ends_is_left_out(only_fast):
    has_run = blocks_run(grid_stride, 64 * 3 + 20)
    assert [has_run[first::64].all() for first in range(0, 64, 16)] == [True, False, True, True]


@pytest.mark.parametrize(("rounds", "inner"), [(1 << 60, 1), (1 << 20, 1 << 60)])
def test_a_timeout_stops_counted_loops(rounds, inner):
    @kernel(lanes="n")
    def spin(out: InOut[f32, "n"], rounds: int, inner: int):
        total = out[global_id()]
        for _ in range(rounds):
            for _ in range(inner):
                total = total * total + 0.25
        out[global_id()] = total

    with ready(FAST_NATIVE), pytest.raises(atlasasm.Fault) as caught:
        FAST_NATIVE.compile(spin, timeout=0.05)(
            out=np.zeros(256, np.float32), rounds=rounds, inner=inner
        )
    assert caught.value.kind == "Timeout"
