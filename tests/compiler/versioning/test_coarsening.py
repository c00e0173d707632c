"""Coarsening and unrolling change no result, and every fault and print keeps its lane."""

# ruff: noqa: F821

import dataclasses
import math
import random
import runpy

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.pipeline import Compilation
from atlasasm.lang import In, Out, barrier, f32, global_id, kernel, lane_id, shared
from helpers.budget import scaled
from helpers.cuda_source import require_nvrtc
from helpers.engines import FAST_NATIVE, PLAINEST, assert_same_outcome, outcome, ready
from helpers.opt import FAST_PASSES, stages
from helpers.tools import ROOT

AVX2 = {"vector_bytes": 32, "vector_registers": 16}
AVX512 = {"vector_bytes": 64, "vector_registers": 32}


class FastVersions:
    """`options` apply to each fast version, and `tiles` gets its width and factor."""

    def __init__(self):
        self.options, self.tiles = {}, []


@pytest.fixture
def fast(monkeypatch):
    found, original = FastVersions(), Compilation.fast_version

    def fast_version(unit, options):
        made = original(unit, dataclasses.replace(options, **found.options))
        found.tiles.append(made and (made.width, made.coarsening))
        return made

    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    monkeypatch.setattr(Compilation, "fast_version", fast_version)
    with ready(FAST_NATIVE):
        yield found


REGISTERS = [f"r{n}" for n in range(4)]
STARTS = ["%lane", "%gid", "%block", "%lane.x", "%lane.y", "%lane.z", "3", "k"]
BLOCKS = [(64,), (96,), (16, 4), (32, 6), (8, 2, 4), (16, 4, 2), (2, 16), (2, 4, 8), (4, 1, 3)]


def statement(rng, label, end, size):
    """A jump goes forwards as far as `end`, or else backwards for as long as its fuel lasts."""
    d, a, start = *rng.choices(REGISTERS, k=2), rng.choice(STARTS[:-1])
    test = f"{rng.choice(['eq', 'ne', 'lt', 'ge'])}.u32 {rng.choice([a, *STARTS])}"
    forms = {
        f"mad.u32 {d}, {a}, {rng.choice([3, 5, start])}, {rng.choice(REGISTERS)}": 4,
        f"mov.u32 {d}, {start}": 1,
        f"bra.{test}, {rng.randrange(4)}, @{rng.randint(label + 1, end)}": 3,
        f"bra.eq.u32 fuel, 0, @{label + 1}\nsub.u32 fuel, fuel, 1\n"
        f"bra.{test}, {rng.choice([2, 'fuel'])}, @{rng.randint(end - 6, label)}": 2,
        f"mov.u32 r9, 0\n@c{label}: mad.u32 {d}, {d}, 3, r9\nadd.u32 r9, r9, 1\n"
        f"bra.lt.u32 r9, {rng.choice([3, 11, 'k', '%lane.x', '%lane.y'])}, @c{label}": 2,
        f"mov.u32 r7, {start}\nmov.u32 r9, 0\n@i{label}: mad.u32 {d}, {d}, 3, r7\n"
        "add.u32 r7, r7, k\n"
        f"add.u32 r9, r9, 1\nbra.lt.u32 r9, k, @i{label}\nxor.u32 {a}, {a}, r7": 1,
        f"mov.u64 r8, {start}\nldg.u32 {d}, [x + r8*4 + {4 * rng.randrange(3)}]": 3,
        f"and.u32 r9, {a}, 511\nldg.u32 {d}, x[r9]": 1,
        f"stg.u32 out[4, %block, %lane], {a}": 1,
        f"ldg.u32 {d}, out[4, %block, %lane]": 1,
        f"and.u32 r9, {a}, 3\nst.u32 own[r9], {d}": 1,
        f"and.u32 r9, {a}, 3\nld.u32 {d}, own[r9]": 1,
        f"atom.add.u32 r9, out[5, 0, 0], {a}": 0.5,
        f'print "%d %d %d\\n", %block, %lane, {a}': 0.2,
        f"seteq.u32 p0, %gid, {rng.randrange(3 * size)}\nsel.u32 r9, p0, 512, 0\n"
        f"ldg.u32 {d}, x[r9]": 0.4,
    }
    return rng.choices(list(forms), list(forms.values()))[0]


def program(rng):
    block = rng.choice(BLOCKS)
    size, lines = math.prod(block), [f"mov.u32 {x}, {rng.choice(STARTS)}" for x in REGISTERS]
    for first in (0, 7):
        lines += (f"@{n}: {statement(rng, n, first + 6, size)}" for n in range(first, first + 6))
        lines.append(f"@{first + 6}:")
        if rng.random() < 0.3:
            lines.append(f"sts.u32 tile[%lane], r0\nbar.sync 0\nsub.u32 r9, {size - 1}, %lane")
            lines.append(
                f"lds.u32 r1, tile[{rng.choice(['r9', '%lane.x', '%lane.y'])}]\nbar.sync 0"
            )
    lines += (f"stg.u32 out[{n}, %block, %lane], {x}" for n, x in enumerate(REGISTERS))
    return f""".param k u32\n.in x u32[n]\n.out out u32[6, 3, {size}]\n.grid 3
        .block {", ".join(map(str, block))}\n.shared tile u32[{size}]\n.local own u32[4]
        .reg fuel\nmov.u32 fuel, 3\n""" + "\n".join(lines)


def compare_random_program(seed, fast):
    rng = random.Random(seed)
    fast.options = {"coarsening": rng.choice([2, 3, 4, 8]), "width": rng.choice([1, 4, 8, 16])}
    fast.options |= {"unrolling": rng.choice([0, 0, 1, 3])}
    source = program(rng)
    arguments = {"k": 2, "x": np.arange(512, dtype=np.uint32) * 0x9E3779B1}
    if source.count("%gid, ") > 1:  # which of two faults comes first is not specified
        source = source.replace("p0, 512, 0", "p0, 511, 0")
    got, wanted = (
        outcome(x, atlasasm.assemble(source), arguments) for x in (FAST_NATIVE, PLAINEST)
    )
    assert_same_outcome(got, wanted, f"seed {seed}")


@pytest.mark.parametrize("first", scaled(*range(0, 15, 3)))
def test_random_programs_agree_with_the_vector_engine(first, fast):
    for seed in range(first, first + 3):
        compare_random_program(seed, fast)
    assert any(tile and tile[1] > 1 for tile in fast.tiles)


@pytest.mark.parametrize(
    ("block", "factor"), [("64", 2), ("16, 8", 4), ("16, 2, 2", 8), ("2, 16", 2), ("8, 2, 6", 3)]
)
def test_each_lane_is_named_by_its_own_fault(block, factor, fast):
    fast.options = {"coarsening": factor, "width": 8}
    source = f".in at u32[n]\n.out out u32[4]\n.block {block}\nldg.u32 r0, at[%lane]\n"
    run = FAST_NATIVE.compile(atlasasm.assemble(source + "atom.add.u32 r0, out[r0], 1"))
    size = math.prod(map(int, block.split(",")))
    for lane in range(size):
        with pytest.raises(atlasasm.Fault, match="BufferOutOfBounds") as caught:
            run(at=(np.arange(size) == lane).astype(np.uint32) * 4)
        assert caught.value.lane == lane
    assert fast.tiles == [(8, factor)]


def test_an_access_through_a_pointer_names_its_lane(fast):
    fast.options = {"coarsening": 4, "width": 8}
    program = atlasasm.assemble(
        """.in x u32[n]\n.in y u32[n]\n.out out u32[32]\n.block 8, 4
        lea r0, x[0]\nlea r1, y[0]\nsetlt.u64 p0, %lane.y, 2\nsel.u64 r0, p0, r0, r1
        ld.u32 r2, *(r0 + %lane*4)\nstg.u32 out[%lane], r2"""
    )
    run, x = FAST_NATIVE.compile(program), np.arange(32, dtype=np.uint32)
    assert run(x=x, y=x + 100).tolist() == [*range(16), *range(116, 132)]
    with pytest.raises(atlasasm.Fault, match="BufferOutOfBounds") as caught:
        run(x=x[:31], y=x[:31])
    assert (caught.value.lane, fast.tiles) == (31, [(8, 4)])


def test_a_timeout_names_the_lane_that_does_not_end(fast):
    fast.options = {"coarsening": 4, "width": 8}
    program = atlasasm.assemble(".block 8, 8\n@again: bra.eq.u32 %lane, 59, @again")
    with pytest.raises(atlasasm.Fault, match="Timeout") as caught:
        FAST_NATIVE.compile(program, timeout=0.05)()
    assert (caught.value.lane, fast.tiles) == (59, [(8, 4)])


def test_a_barrier_that_only_some_copies_reach_is_not_coarsened(fast):
    fast.options = {"coarsening": 2}
    source = ".block 16, 2\nbra.eq.u32 %lane.y, 0, @other\nbar.sync 0\nexit\n@other: bar.sync 0"
    with pytest.raises(atlasasm.Fault, match="BarrierDivergence"):
        FAST_NATIVE.compile(atlasasm.assemble(source))()
    assert fast.tiles == [(16, 1)]


@kernel(lanes="n, m", block=(32, 8))
def plain_product(a: In[f32, "m", "k"], b: In[f32, "k", "n"], out: Out[f32, "m", "n"]):
    total = 0.0
    for i in range(k):
        total += a[global_id(1), i] * b[i, global_id(0)]
    out[global_id(1), global_id(0)] = total


@kernel(grid="ceil(n / 16), ceil(m / 16)", block=(16, 16))
def tiled_product(a: In[f32, "m", "k"], b: In[f32, "k", "n"], out: Out[f32, "m", "n"]):
    a_tile, b_tile = shared(f32, (16, 16)), shared(f32, (16, 16))
    x, y, column, row, total = lane_id(0), lane_id(1), global_id(0), global_id(1), 0.0
    for start in range(0, k, 16):
        a_tile[y, x] = a[row, start + x] if row < m and start + x < k else 0.0
        b_tile[y, x] = b[start + y, column] if column < n and start + y < k else 0.0
        barrier()
        for i in range(16):
            total += a_tile[y, i] * b_tile[i, x]
        barrier()
    if row < m and column < n:
        out[row, column] = total


@pytest.mark.parametrize(
    ("function", "registers", "tile"),
    [
        (plain_product, AVX2, (16, 4)),
        (plain_product, AVX512, (32, 8)),
        (tiled_product, AVX2, (16, 4)),
        (tiled_product, AVX512, (16, 16)),
    ],
)
def test_a_product_fills_half_the_registers_and_adds_in_order(function, registers, tile, fast):
    fast.options = registers
    rng = np.random.default_rng(0)
    a, b = rng.random((35, 41), np.float32), rng.random((41, 70), np.float32)
    wanted = sum(np.outer(column, row) for column, row in zip(a.T, b, strict=True))
    assert FAST_NATIVE.compile(function)(a=a, b=b).tobytes() == wanted.tobytes()
    assert fast.tiles == [tile]


@kernel(lanes="n")
def logistic(x: In[f32, "n"], out: Out[f32, "n"]):
    value = x[global_id()]
    for _ in range(8):
        value = (1 - value) * value * 3.7
    out[global_id()] = value


@pytest.mark.parametrize(("registers", "tile"), [(AVX2, (64, 1)), (AVX512, (64, 2))])
def test_a_long_chain_is_coarsened_if_a_gang_has_few_registers(registers, tile, fast):
    fast.options = registers
    x = wanted = np.linspace(0, 1, 1000, dtype=np.float32)
    for _ in range(8):
        wanted = (1 - wanted) * wanted * np.float32(3.7)
    assert FAST_NATIVE.compile(logistic)(x=x).tobytes() == wanted.tobytes()
    assert fast.tiles == [tile]


@kernel(lanes="w - 2, h - 2", block=(16, 4))
def window(x: In[f32, "h", "w"], out: Out[f32, "h - 2", "w - 2"]):
    total = 0.0
    for down in range(3):
        for along in range(3):
            total = total * 0.5 + x[global_id(1) + down, global_id(0) + along]
    out[global_id(1), global_id(0)] = total


def test_rows_that_share_their_loads_still_get_their_own_windows(fast):
    fast.options = {"coarsening": 4}
    x, wanted = np.random.default_rng(0).random((15, 40), np.float32), np.float32(0)
    for down, along in np.ndindex(3, 3):
        wanted = wanted * np.float32(0.5) + x[down : down + 13, along : along + 38]
    assert FAST_NATIVE.compile(window)(x=x).tobytes() == wanted.tobytes()
    assert fast.tiles == [(16, 4)]


@pytest.mark.parametrize(("type_", "shift"), [("u64", 0), ("i32", 2)])
def test_a_block_that_is_cut_into_rows_is_coarsened_by_them(type_, shift, fast):
    fast.options = {"coarsening": 4}
    source = f""".out out {type_}[5, 128]\n.block 128
        mov.{type_} r0, %lane.x\nmov.{type_} r4, %lane.y\nshl.{type_} r0, r0, {shift}
        and.{type_} r1, r0, {15 << shift}\nshr.{type_} r2, r0, {4 + shift}
        and.{type_} r3, r0, {112 << shift}\n"""
    source += "".join(f"stg.{type_} out[{n}, %lane], r{n}\n" for n in range(5))
    lanes = np.arange(128)
    wanted = lanes << shift, lanes % 16 << shift, lanes // 16, lanes // 16 << 4 + shift, lanes * 0
    assert np.array_equal(FAST_NATIVE.compile(atlasasm.assemble(source))(), wanted)
    assert fast.tiles == [(16, 4)]


@pytest.mark.parametrize("language", ["python", "cuda"])
def test_the_benchmarks_transformer_agrees_with_numpy(language):
    if language == "cuda":
        require_nvrtc()
    transformer = runpy.run_path(str(ROOT / "benchmarks" / "transformer.py"))
    x, layers = transformer["inputs"](20, 64)
    steps, out = transformer["launches"](language, x, layers, "vector")
    transformer["run"](steps)
    np.testing.assert_allclose(out, transformer["with_numpy"](x, layers), rtol=1e-3, atol=1e-3)


def test_a_small_stencil_takes_several_rows_at_once():
    program = atlasasm.load(ROOT / "benchmarks" / "further" / "life.atl")
    (kernel,) = program._linked.kernels.values()
    *_, (_, fast) = stages(kernel, passes=FAST_PASSES)
    assert (fast.coarsening, fast.block) == (4, (64, 1, 1))
    arguments = {"x": np.random.default_rng(0).integers(0, 2, (15, 202), np.uint8)}
    wanted = outcome(PLAINEST, program, arguments)
    assert_same_outcome(outcome(FAST_NATIVE, program, arguments), wanted, "life")
