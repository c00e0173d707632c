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
from helpers.index_programs import PARAMETERS, generate_indices, written_indices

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


class Comparison:
    """An index program, as the vector engine traces it and as its fast version loads."""

    def __init__(self, program):
        self.program = program
        self.tracing = PLAINEST.compile(atlasasm.assemble(program.tracing))
        self.loading = FAST_NATIVE.compile(atlasasm.assemble(program.loading), threads=1)

    def trace(self, shape, parameters):
        """Each lane's highest index, or None if a loop is too long."""
        self.shape, self.parameters = shape, parameters
        x = np.zeros((1,) * self.program.rank, np.uint32)
        self.wanted, self.highests, is_endless = run(self.tracing, shape, x, parameters)
        return None if is_endless else self.highests

    def lanes_run(self, count, side=SIDES[0]):
        """With so many items along each axis of the array."""
        sums = sum(np.indices((count,) * self.program.rank, np.uint32, sparse=True))
        x = Pages(side).copy(sums)
        totals, marks, self.fault = run(self.loading, self.shape, x, self.parameters)
        has_run, case = marks != UNRUN, (self.parameters, self.shape, count)
        assert np.array_equal(totals[has_run], self.wanted[has_run]), case
        assert not count or (self.highests[has_run] < count).all(), case
        assert not self.fault or self.highests.max() >= count, case
        return has_run


@pytest.mark.parametrize("seed", range(12))
def test_no_lane_of_the_fast_version_leaves_its_array(seed, only_fast):
    program, pick = generate_indices(seed), random.Random(seed)
    comparison, most = Comparison(program), MOST_ITEMS ** (1 / program.rank)
    numbers = [0, 1, 2, 3, 4, 5, 8, 16, 17, 64, 100, 128, 300] * 3
    numbers += -1, -3, 1 << 31, 1 << 32, 1 << 62
    for _ in range(12):
        parameters = {name: pick.choice(numbers) for name in PARAMETERS}
        shape = [size * pick.randint(1, 5) + pick.choice((0, 0, 1)) for size in program.block[::-1]]
        if (highests := comparison.trace(shape, parameters)) is not None:
            limits = [int(x) for x in (highests.max(), pick.choice(highests.flat)) if x < most]
            for count in {1000, *limits, *(limit + 1 for limit in limits)}:
                comparison.lanes_run(count, pick.choice(SIDES))


def loop(start, test, step, body="use i"):
    return f"mov.u64 i, {start}; @top:; bra.{test}, @end; {body}; {step}; bra @top; @end:"


# For each rule, a program whose highest index is just what the rule proves.
OPERANDS = "cvt.u64.i64 k, a; cvt.u64.i64 l, b; mad.u64 m, %global.y, 64, %global.x; "
EXACT = {
    "sum": "add.u64 i, m, k; use i",
    "difference": "mul.u64 i, k, 9; sub.u64 i, i, m; use i",
    "complement": "not.u64 i, m; mad.u64 i, k, 9, i; use i",
    "product": "mad.u64 i, %global.y, k, %global.x; use i",
    "narrow": "cvt.i32.u64 i, m; add.i32 i, i, 5; cvt.u64.i32 i, i; use i",
    "disjoint-or": "shl.u64 i, %block.x, 4; or.u64 i, i, %lane.x; use i",
    "xor": "xor.u64 i, %lane.x, 5; min.u64 i, i, 14; use i",
    "mask": "mul.u64 i, m, 3; and.u64 i, i, 15; add.u64 i, i, k; use i",
    "rounding": "add.u64 i, m, 3; not.u64 j, 3; and.u64 i, i, j; sub.u64 i, 300, i; use i",
    "remainder": "rem.u64 i, m, l; use i",
    "quotient": "div.u64 i, m, l; use i",
    "signed-quotient": "cvt.i64.u64 i, m; div.nofault.i64 i, i, b; cvt.u64.i64 i, i; use i",
    "shift": "shr.u64 i, m, 2; use i",
    "minimum": "mul.u64 i, m, m; and.u64 i, i, 1023; min.u64 i, i, k; use i",
    "select": "cvt.f32.u64 j, m; setlt.f32 p0, j, 3; sel.u64 i, p0, k, %lane.x; use i",
    "loop": loop(0, "ge.u64 i, k", "add.u64 i, i, 1"),
    "inclusive-loop": loop(1, "gt.u64 i, k", "add.u64 i, i, 3"),
    "unequal-loop": loop(0, "eq.u64 i, k", "add.u64 i, i, 4"),
    "falling-loop": loop("k", "le.u64 i, 4", "sub.u64 i, i, 1", "sub.u64 j, k, i; use j"),
    "halving-loop": "mov.u64 j, k; "
    + loop(0, "ge.u64 i, l", "add.u64 i, i, 1; shr.u64 j, j, 1", "use j"),
    "after-loop": loop(0, "ge.u64 i, k", "add.u64 i, i, l", "") + "; use i",
    "late-step": loop(0, "ge.u64 i, k", "shr.u64 j, l, 1; add.u64 i, i, j"),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_guard_holds_up_to_the_last_item_and_no_further(name, only_fast):
    comparison = Comparison(written_indices(OPERANDS + EXACT[name]))
    highest = int(comparison.trace((4, 64), {"a": 40, "b": 7, "c": 0}).max())
    assert comparison.lanes_run(highest + 1).all()
    assert not comparison.lanes_run(highest).all()
    assert not comparison.fault, "the fast version still has the check"


ODD = {
    # The step is computed after the access whose offset is rewritten with it.
    "late-step": """cvt.u32.u64 i, %global.x; @top:; bra.ge.u32 i, 200, @end
cvt.u64.u32 j, i; use j; cvt.u32.i64 k, a; shr.u32 k, k, 1; add.u32 i, i, k; bra @top; @end:""",
    # The guard is extended after the split, when the test for a divisor of 0 has gone.
    "division": """mov.u64 i, 0; bra.eq.u64 %block.y, 0, @end; cvt.u64.i64 k, a
div.u64 k, k, %block.y; @top:; bra.ge.u64 i, k, @end; add.u64 j, i, %lane.x
bra.ge.u64 j, k, @next; use j; @next:; add.u64 i, i, 16; bra @top; @end:""",
    # The divisor is never 0, except in the lanes that do not come to it.
    "idle-divisor": """and.u64 j, %lane, 1; bra.eq.u64 j, 0, @end
cvt.f32.u64 l, %global.x; setlt.f32 p0, l, 20; bra.p0 @other
use %lane; and.u64 k, %lane, 3; add.u64 k, k, 1; bra @join
@other:; use j; and.u64 k, %lane, 7; add.u64 k, k, 9
@join:; div.u64 i, %global.x, k; use i; @end:""",
    "deep-formula": "cvt.u64.i64 k, a; mov.u64 i, %global.x; "
    + "add.u64 i, i, k; shr.u64 i, i, 1; " * 400
    + "use i",
    # Away from the edge, the inner loop has no way to the outer one's next round.
    "lost-latch": """mov.u64 i, 0; @outer:; mov.u64 j, 0; bra.ge.u64 i, %lane.x, @inner
use i; bra @onward; @inner:; bra.gt.u64 %global.x, 2, @stay; bra.lt.u64 i, j, @onward
@stay:; use i; add.u64 j, j, 1; bra.lt.u64 j, 5, @inner; bra @end
@onward:; use i; add.u64 i, i, 1; bra.lt.u64 i, 19, @outer; @end:""",
}


# Common idioms, whose plainest bounds would fail the guard in every block.
SIGNED = "cvt.i64.u64 m, %global.x; mov.i64 l, 200; "
ODD |= {
    name: SIGNED + text + "; cvt.u64.i64 i, i; use i"
    for name, text in {
        "radius": "sub.i64 i, m, b; max.i64 i, i, 0",
        "constant-width": "mov.i64 i, m; bra.ge.i64 m, 64, @wide; use %global.x; @wide:",
        "mirror": "sub.i64 i, m, b; abs.i64 i, i",
        "ring": """mul.i64 i, m, 37; rem.i64 i, i, l; add.i64 i, i, a; setge.i64 p0, i, l
sel.i64 j, p0, l, 0; sub.i64 i, i, j""",
        "negative-choice": """neg.i64 i, b; add.i64 j, i, c; cvt.f32.i64 k, m; setlt.f32 p0, k, 20
sel.i64 i, p0, i, j; add.i64 i, i, a""",
    }.items()
}


@pytest.mark.parametrize("name", ODD)
def test_the_fast_version_runs_away_from_the_edges(name, only_fast):
    comparison = Comparison(written_indices(ODD[name]))
    comparison.trace((4, 64), {"a": 128, "b": 5, "c": 1})
    assert comparison.lanes_run(200)[2:, 16:].all()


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
