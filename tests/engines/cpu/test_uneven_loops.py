"""Loops that lanes leave one by one, and stores in several arms, against the vector engine.

Each program is compiled for some processor's registers, whichever this one has.
"""

import dataclasses
import random
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler import pipeline
from atlasasm.compiler.ir import ops
from atlasasm.targets.llvm import processors
from helpers.budget import scaled
from helpers.engines import FAST_NATIVE, PLAINEST, assert_same_outcome, outcome, ready

TABLE = np.random.default_rng(0).integers(0, 2**32, 64, dtype=np.uint32)
BLOCKS = ["256", "128", "32, 4", "64, 2, 2", "16, 8"]
REGISTERS = ["a", "b", "c"]


def step(rng):
    d, x = rng.choice(REGISTERS), rng.choice([*REGISTERS, "%lane", "k", "seed", "rounds"])
    return rng.choice(
        [
            f"mad.u32 {d}, {d}, 0x2C1B3C6D, {x}",
            f"shr.u32 t, {x}, 7\nxor.u32 {d}, {d}, t",
            f"and.u32 t, {x}, 63\nldg.u32 t, table[t]\nadd.u32 {d}, {d}, t",
            f"or.u32 t, {x}, 1\nrem.u32 t, {d}, t\nadd.u32 {d}, {d}, t",
            f"cvt.u64.u32 long, {x}\nmad.u64 wide, wide, 3, long",
            f"cvt.f32.u32 part, {x}\nmad.f32 real, real, 0.5, part",
            f"setlt.u32 p0, {d}, {x}\nxor.pred flag, flag, p0",
            f"sel.u32 {d}, flag, {d}, {x}",
        ]
    )


def chance(rng, rarity):
    register = rng.choice(REGISTERS)
    return f"mul.u32 t, {register}, 0x9E3779B1\nsetlt.u32 p0, t, {2**32 // rarity}"


def statement(rng, label):
    logic = f"{rng.choice(['and', 'or'])}.pred p0, p0, {rng.choice(['flag', 'p1'])}"
    inner = "add.u32 t2, t2, 1\nand.u32 t, t2, 3\nbra.ne.u32 t, 0"
    return rng.choice(
        [
            *[step(rng)] * 4,
            f"{chance(rng, 5)}\n{logic}"
            f"\nbra.p0 @{rng.choice(['X', label])}\n{step(rng)}\n@{label}:",
            *[f"{chance(rng, rng.choice([8, 30]))}\nbra.p0 @{rng.choice('XYZ')}"] * 2,
            f"{chance(rng, 2)}\nbra.p0 @{label}\n{step(rng)}\n@{label}:",
            f"mov.u32 t2, a\n@{label}: {step(rng)}\n{inner}, @{label}",
        ]
    )


def arm(rng, name, store_counts):
    work = rng.choice(["", f"mov.u32 c, {rng.randrange(9)}", step(rng)])
    rows = range(rng.choice(store_counts))
    stores = (f"stg.u32 out[{n}, %block, %lane], {rng.choice(REGISTERS)}" for n in rows)
    return "\n".join([f"@{name}: {work}", *stores, "bra @join" if 0 in store_counts else "exit"])


def program(seed):
    rng = random.Random(seed)
    store_counts = rng.choice([[0], [0], [0], [0, 1, 2], [2]])
    lines = [
        ".param k u32\n.in table u32[64]\n.out out u32[7, 3, 256]",
        f".grid 3\n.block {rng.choice(BLOCKS)}",
        ".reg a, b, c, t, t2, seed, rounds, wide, long, real, part\n.pred flag",
        "mad.u32 a, %gid, 0x7FEB352D, k\nmov.u32 b, %lane.y\nmov.u32 c, %block\nmov.u32 rounds, 0",
        "mul.u32 seed, a, a\nmov.u64 wide, %gid\nmov.f32 real, 1\nsetlt.u32 flag, %lane, 70",
        "seteq.u32 p1, %block, 1",
        rng.choice(["", f"{chance(rng, 5)}\nbra.p0 @Y\nadd.u32 seed, k, 5"]),
        f"@loop: {chance(rng, 12)}\nbra.p0 @X\nmad.u32 a, a, 5, seed",
        *(statement(rng, f"s{n}") for n in range(rng.randint(1, 5))),
        "add.u32 rounds, rounds, 1\nbra.lt.u32 rounds, 40, @loop",
        *(arm(rng, name, store_counts) for name in "ZYX"),
        "@join: cvt.u32.u64 t, wide\ncvt.u32.f32 t2, real\nsel.u32 b, flag, b, rounds",
        *(
            f"stg.u32 out[{n}, %block, %lane], {register}"
            for n, register in enumerate([*REGISTERS, "t", "t2"], 2)
        ),
    ]
    return atlasasm.assemble("\n".join(lines))


@contextmanager
def noting_versions():
    original, versions = pipeline.Compilation.fast_version, []

    def noted(unit, options):
        versions.append(original(unit, options))
        return versions[-1]

    with (
        mock.patch.object(pipeline.Compilation, "fast_version", noted),
        mock.patch.dict("os.environ", ATLAS_CACHE_DIR=""),
    ):
        yield versions


def run_fast(program, arguments, **options):
    """The outcome, and whether the fast version refills its gangs."""
    is_narrow = options.get("vector_bytes") != 64

    def changed(given, *_):
        return dataclasses.replace(given, **options)

    with (
        mock.patch.object(processors, "with_registers", changed),
        mock.patch.object(processors, "permuted_lanes", lambda _: 0)
        if is_narrow
        else nullcontext(),
        noting_versions() as versions,
    ):
        result = outcome(FAST_NATIVE, program, arguments)
    return result, any(op.kind is ops.ENQUEUE for x in versions if x for op in x.ops())


def compare(seed):
    rng, code, arguments = random.Random(~seed), program(seed), {"k": 3, "table": TABLE}
    options = {
        "vector_bytes": rng.choice([16, 32, 64]),
        "width": rng.choice([4, 8, 16, 32]),
        "refill_patience": rng.choice([0, 150]),
    }
    result, refills = run_fast(code, arguments, **options)
    assert_same_outcome(result, outcome(PLAINEST, code, arguments), f"seed {seed}")
    return refills


@pytest.mark.parametrize("first", scaled(*range(0, 20, 4)))
def test_engines_agree(first):
    assert sum(map(compare, range(first, first + 4))), "none was refilled"


@pytest.mark.parametrize(
    ("failing", "message"),
    [("div.u32 t, 7, t", "DivisionByZero"), ("sub.u32 t, t, 1\nldg.u32 t, table[t]", "Bounds")],
)
def test_a_fault_in_a_refilled_gang_names_its_own_lane(failing, message):
    """Lanes 9 and 201 go on long after the others, and only the second comes to 0."""
    code = atlasasm.assemble(f"""
        .in table u32[64]
        .in rounds u32[256]
        .out out u32[256]
        .lanes 256
        .reg left, t, total
            ldg.u32 left, rounds[%gid]
            mov.u32 total, 0
        @loop:
            and.u32 t, left, 63
            {failing}
            add.u32 total, total, t
            sub.u32 left, left, 2
            bra.lt.u32 left, 1000, @loop
            stg.u32 out[%gid], total
    """)
    rounds = np.ones(256, np.uint32)
    rounds[[9, 201]] = 61, 62
    arguments = {"table": TABLE, "rounds": rounds}
    result, refills = run_fast(code, arguments, refill_patience=0)
    assert refills and message in result and "lane 201" in result
    assert result == outcome(PLAINEST, code, arguments)


ROWS = """
    .in ends {0}[n, 2]
    .in columns u32[entries]
    .in table u32[64]
    .out out u32[n]
    .lanes n
    .reg at, stop, item, total
        ldg.{0} at, ends[%gid, 0]
        ldg.{0} stop, ends[%gid, 1]
        mov.u32 total, 0
    @next:
        {1}
        ldg.u32 item, columns[at]
        mad.u32 total, total, 3, item
        ldg.u32 item, table[item]
        add.u32 total, total, item
        add.{0} at, at, 1
        {2}
    @done:
        stg.u32 out[%gid], total
"""


@pytest.mark.parametrize(
    ("type_", "top", "bottom"),
    [
        ("u32", "bra.ge.u32 at, stop, @done", "bra @next"),
        ("i32", "", "bra.lt.i32 at, stop, @next"),
        ("i64", "bra.ge.i64 at, stop, @done", "bra @next"),
    ],
)
def test_rows_run_lane_by_lane_and_keep_their_faults(type_, top, bottom):
    code, columns = atlasasm.assemble(ROWS.format(type_, top, bottom)), np.arange(50, dtype="u4")
    dtype = f"{type_[0]}{int(type_[1:]) // 8}"
    with ready(FAST_NATIVE), noting_versions() as versions:
        kernel = FAST_NATIVE.compile(code)
        kernel(ends=np.zeros((256, 2), dtype), columns=columns, table=TABLE)
        assert versions[0].width == 1
        assert any(block.ends_short_loop for block in versions[0].blocks())
        for row in [(0, 50), (49, 50), (50, 50), (9, 3), (0, 51), (50, 51), (-1, 3), (3, -1)]:
            ends = np.array([(n % 40, n % 40 + n % 7) for n in range(256)])
            ends[77] = row
            arguments = {"ends": ends.astype(dtype), "columns": columns, "table": TABLE}
            assert result_of(kernel, arguments) == result_of(PLAINEST.compile(code), arguments)


def test_an_index_that_wraps_back_into_its_array_is_checked_in_between():
    """The first round and the last both read `table[0]`."""
    code = atlasasm.assemble("""
        .in stops u64[256]
        .in table u8[8]
        .out out u8[256]
        .lanes 256
        .reg at, stop, index, item, total
            ldg.u64 stop, stops[%gid]
            mov.u64 at, 0
            mov.u8 total, 0
        @next:
            mov.u64 index, at
        .for i = 0, 6
            mul.u64 index, index, 256
        .endfor
            ldg.u8 item, table[index]
            add.u8 total, total, item
            add.u64 at, at, 1
            bra.lt.u64 at, stop, @next
            stg.u8 out[%gid], total
    """)
    arguments = {"stops": np.full(256, 2**16 + 1, "u8"), "table": np.ones(8, "u1")}
    result, _ = run_fast(code, arguments, width=1)
    assert f"table[{2**48}] is outside" in result


def result_of(kernel, arguments):
    try:
        return kernel(**arguments).tolist()
    except atlasasm.Fault as fault:
        return str(fault)
