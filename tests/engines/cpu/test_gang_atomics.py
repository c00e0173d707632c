"""Atomics that a gang makes together give what its lanes would have given one by one."""

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.compiler.remarks import Remark
from atlasasm.objects.link import InputFile, build
from helpers.engines import FAST_NATIVE, PLAINEST, C, Setup, bits

NATIVE = Setup("native")
DTYPES = {"i16": "i2", "i32": "i4", "u32": "u4", "u64": "u8", "f16": "f2", "f32": "f4", "f64": "f8"}


def compiled(source):
    (kernel,) = build([InputFile("test.atl", source)]).kernels.values()
    return compile_kernel(kernel, Specialisation((64, 1, 1), True), {"gangs"}, CompileOptions())


def operands(count, dtype, seed):
    rng = np.random.default_rng(seed)
    if dtype[0] != "f":
        return rng.integers(-3, 6, count).astype(dtype)
    x = rng.normal(size=count).astype(dtype)
    x[: count // 4] *= np.finfo(dtype).tiny  # some sums are subnormal
    x[rng.integers(count, size=3)] = 0.0, -0.0, -np.nan
    return x


# Each row of `cells` and `olds` has one way to an address: the block's, a loaded one, and the
# lane's own, in a buffer and then in shared memory. Only the lanes that are `active` take part.
EVERY_WAY = """
    .in    x T[n]
    .in    active u8[n]
    .in    at u32[n]
    .inout cells T[6, n]
    .out   olds T[6, n]
    .lanes n
    .block 64
    .shared own T[3, 64]
        ldg.T r0, x[%gid]
        ldg.u32 r1, at[%gid]
        ldg.u8 r2, active[%gid]
        bra.eq.u8 r2, 0, @wait
        atom.OP.T r3, cells[0, %block], DATA
        stg.T olds[0, %gid], r3
        atom.OP.T r3, cells[1, r1], DATA
        stg.T olds[1, %gid], r3
        atom.OP.T _, cells[2, %block], DATA
        atom.OP.T r3, own[0, 0], DATA
        stg.T olds[3, %gid], r3
        atom.OP.T _, own[1, 0], DATA
        atom.OP.T r3, own[2, %lane], DATA
        stg.T olds[5, %gid], r3
    @wait:
        bar.sync 0
    .for i = 0, 3
        lds.T r3, own[i, %lane]
        stg.T cells[i + 3, %gid], r3
    .endfor
"""


MNEMONICS = "add.i16 min.i32 max.u64 and.u32 exch.f32 cas.i32 inc.u32 addftz.f32 add.f16 min.f64"


@pytest.mark.parametrize(
    ("setup", "mnemonic"),
    [*((FAST_NATIVE, x) for x in MNEMONICS.split()), (NATIVE, "add.f32"), (C, "add.i16")],
    ids=str,
    indirect=["setup"],
)
def test_one_thread_takes_the_lanes_in_order_whichever_way_they_go(setup, mnemonic):
    operation, type_ = mnemonic.split(".")
    source = EVERY_WAY.replace("DATA", "r0, 2" if operation == "cas" else "r0")
    source = source.replace("OP", operation).replace("T", type_)
    assert Remark.COMBINED in set().union(*compiled(source).remarks().by_pc.values())
    program, n, rng = atlasasm.assemble(source), 64 * 9 + 5, np.random.default_rng(0)
    share = np.repeat([1, 1, 0.5, 0.5, 0.03, 0.03, 0, 1, 0.9, 1], 64)[:n]
    given = {"x": operands(n, DTYPES[type_], 1), "active": np.uint8(rng.random(n) < share)}
    given["at"] = np.uint32(np.where(np.arange(n) // 64 % 2, 7, rng.integers(9, size=n)))
    cells = operands(6 * n, DTYPES[type_], 2).reshape(6, n)
    cells[:, :2] = 0
    wanted, got = (
        each.compile(program, threads=1)(**given, cells=cells.copy()) for each in (PLAINEST, setup)
    )
    for ours, theirs in zip(got, wanted, strict=True):
        assert np.array_equal(bits(ours), bits(theirs))


def test_threads_that_contend_for_one_address_lose_nothing():
    source = """
        .in x u32[n]
        .out counts u32[2]
        .out total f64[1]
        .out most i32[1]
        .out kept u32[n]
        .lanes n
            ldg.u32 r0, x[%gid]
            bra.eq.u32 r0, 0, @done
            atom.add.u32 r1, counts[0], 1
            stg.u32 kept[r1], r0
            atom.add.u32 _, counts[1], r0
            cvt.f64.u32 r2, r0
            atom.add.f64 _, total[0], r2
            atom.max.i32 _, most[0], %gid
        @done:
            exit
    """
    x = np.random.default_rng(0).integers(4, size=400_000, dtype="u4")
    counts, total, most, kept = NATIVE.compile(atlasasm.assemble(source), threads=4)(x=x)
    assert counts.tolist() == [np.count_nonzero(x), x.sum()]
    assert (total[0], most[0]) == (x.sum(), np.flatnonzero(x)[-1])
    assert np.array_equal(np.sort(kept), np.sort(x))


@pytest.mark.parametrize(("operation", "ufunc"), [("add", np.add), ("min", np.minimum)])
def test_a_thread_copies_a_large_buffer_once_that_pays(operation, ufunc):
    source = f"""
        .in at u32[n]
        .inout bins i32[m]
        .lanes n
            ldg.u32 r0, at[%gid]
            atom.{operation}.i32 _, bins[r0], %gid
    """
    kernel = NATIVE.compile(atlasasm.assemble(source), threads=3)
    rng = np.random.default_rng(0)
    for n, m in ((100, 20_000), (150_001, 20_000), (150_000, 300), (5000, 1 << 22 | 1)):
        at, wanted = rng.integers(m, size=n, dtype="u4"), rng.integers(n, size=m, dtype="i4")
        got = kernel(at=at, bins=wanted.copy())
        ufunc.at(wanted, at, np.arange(n, dtype="i4"))
        assert np.array_equal(got, wanted), (n, m)
    at[4321] = m
    with pytest.raises(atlasasm.Fault, match=rf"bins\[{m}\] is outside") as caught:
        kernel(at=at, bins=wanted)
    assert (caught.value.block, caught.value.lane) == divmod(4321, 256)


SWAPPING = """
    .in x u32[n]
    .inout cell u32[1]
    .out olds u32[n]
    .lanes n
    .block 64
    .reg term, seen, expected, new
        ldg.u32 term, x[%gid]
        {}
    @done:
        stg.u32 olds[%gid], seen
"""
SWAP = "atom.cas.u32 seen, cell[0], expected, new"
RETRY = f"{SWAP}\nbra.ne.u32 seen, expected, @retry"
LOAD, START = "ld.relaxed.u32 seen, cell[0]\n", "@retry: mov.u32 expected, seen\n"
ADD = "add.u32 new, expected, term\n"
ADDING = {
    "from a load": LOAD + START + ADD + RETRY,
    "from a guess": f"mov.u32 seen, 7\n{START}{ADD}{RETRY}",
    "with a load in each round": f"@retry: ld.relaxed.u32 expected, cell[0]\n{ADD}{RETRY}",
}
LEAVE = "bra.le.u32 term, seen, @done\n"
RAISING = {
    "tested first": f"{LOAD}{START}{LEAVE}mov.u32 new, term\n{RETRY}",
    "tested last": f"""{LOAD}{LEAVE}{START}mov.u32 new, term
        {SWAP}
        bra.eq.u32 seen, expected, @done
        bra.gt.u32 term, seen, @retry""",
}


def run_swapping(loop, x):
    source = SWAPPING.format(loop)
    updates = {op.access.update for op in compiled(source).ir.ops() if op.kind is ops.ATOMIC}
    assert AtomicOp.CAS not in updates
    return NATIVE.compile(atlasasm.assemble(source), threads=3)(x=x, cell=np.uint32([5]))


@pytest.mark.parametrize("name", ADDING)
def test_each_lane_of_a_swap_loop_adds_to_what_another_left(name):
    x = np.random.default_rng(0).integers(1, 9, 100_001, dtype="u4")
    cell, olds = run_swapping(ADDING[name], x)
    order = olds.argsort()
    assert [*olds[order], *cell] == [5, *(5 + x[order].cumsum())]


@pytest.mark.parametrize("name", RAISING)
def test_a_swap_loop_that_may_give_up_only_ever_raises_its_cell(name):
    x = (np.arange(100_001) + np.random.default_rng(0).integers(99, size=100_001)).astype("u4")
    cell, olds = run_swapping(RAISING[name], x)
    winners = np.flatnonzero(olds < x)
    winners = winners[olds[winners].argsort()]
    assert [*olds[winners], *cell] == [5, *x[winners]]
    assert cell[0] == x.max()
    assert {*olds.tolist()} <= {5, *x[winners].tolist()}
