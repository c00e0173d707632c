"""Barriers, collectives and shared memory in the fast version of a kernel."""

import contextlib
import dataclasses
import importlib.util
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.ir import ops
from atlasasm.compiler.options import CompileOptions
from atlasasm.targets.llvm import processors
from helpers.barrier_programs import generate
from helpers.budget import scaled
from helpers.cuda_source import require_nvrtc
from helpers.engines import FAST_NATIVE, PLAINEST, assert_same_outcome, bits, outcome, ready
from helpers.guarded import guarded
from helpers.opt import EVERY_PASS, FAST_PASSES, stages

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
RANDOM = np.random.default_rng(0)


@contextlib.contextmanager
def fast(**changes):
    """Any launch gets a fast version, with these options."""
    usual = processors.with_registers

    def changed(*args):
        return dataclasses.replace(usual(*args), **changes)

    with ready(FAST_NATIVE), mock.patch.object(processors, "with_registers", changed):
        yield


def native(source, name=None):
    program = atlasasm.load(source) if isinstance(source, Path) else atlasasm.assemble(source)
    return atlasasm.compile(program, name, engine="native")


def last_ir(program, passes=FAST_PASSES):
    (kernel,) = program._linked.kernels.values()
    *_, (_, ir) = stages(kernel, options=CompileOptions(), passes=passes)
    return ir


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    """Its keys would not tell the changed options apart."""
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")


@pytest.mark.parametrize("seed", scaled(0, *range(1, 10)))
def test_random_programs_agree_with_the_vector_engine(seed):
    source, arguments = generate(seed)
    program = atlasasm.assemble(source)
    expected = outcome(PLAINEST, program, arguments)
    with fast(width=(0, 0, 4, 0, 64)[seed % 5]):
        got = outcome(FAST_NATIVE, program, arguments)
    if "[BarrierDivergence]" in expected:  # engines may name different lanes as the other one
        assert "[BarrierDivergence]" in got
    else:
        assert_same_outcome(got, expected, f"seed {seed}")


@pytest.mark.scaled
def test_the_random_programs_reach_each_change():
    reached = set()
    for seed in range(20):
        program = atlasasm.assemble(generate(seed)[0])
        ir, general = last_ir(program), last_ir(program, EVERY_PASS[:11])
        changes = {
            "unrolled": len(ir.barriers()) > len(general.barriers()),
            "merged": len(ir.barriers()) < len(general.barriers()),
            "partition": ir.partitions(),
            "partly cleared": ir.shared.cleared not in ((), ((0, 0),)),
            "warps": any(op.kind is ops.EXCHANGE for op in ir.ops()),
        }
        reached |= {name for name, is_made in changes.items() if is_made}
    assert reached == changes.keys()


def test_a_tree_in_shared_memory_adds_in_its_own_order():
    x = (RANDOM.standard_normal(5 * 256) * 10.0 ** RANDOM.integers(-4, 5, 5 * 256)).astype("f4")
    x[256], x[512:514] = -np.nan, (np.inf, -np.inf)
    sums = x.reshape(5, 256)
    with np.errstate(invalid="ignore"):
        while (half := sums.shape[1] // 2) > 0:
            sums = sums[:, :half] + sums[:, half:]
    with fast():
        got = native(BENCHMARKS / "kernels" / "blocksum.atl")(x=x)
    np.testing.assert_array_equal(bits(got), bits(np.where(np.isnan(sums), np.nan, sums).ravel()))


@pytest.mark.parametrize("width", scaled(0, 8))
def test_a_tile_is_transposed(width):
    x = RANDOM.random((64, 64), np.float32)
    with fast(width=width):
        np.testing.assert_array_equal(native(BENCHMARKS / "further" / "transpose.atl")(x=x), x.T)


def test_extremes_heed_signed_zeros_and_pass_over_nans():
    source = """.in x f32[n, 96]\n.out out f32[n, 2]\n.grid n\n.block 96
        ldg.f32 r0, x[%block, %lane]
        block.min.f32 r1, r0
        block.max.f32 r2, r0
        setne.u32 p0, %lane, 0
        exit.p0
        stg.f32 out[%block, 0], r1
        stg.f32 out[%block, 1], r2"""
    nan, inf = np.nan, np.inf
    # What fills a row, what its lane 70 holds instead, and the least and the greatest.
    rows = [(0.0, -0.0, -0.0, 0.0), (-0.0, 0.0, -0.0, 0.0), (nan, 2, 2, 2), (3, nan, 3, 3)]
    rows += [(nan, nan, nan, nan), (nan, inf, inf, inf), (nan, -inf, -inf, -inf), (1, -5, -5, 1)]
    table = np.array(rows, np.float32)
    x = np.repeat(table[:, :1], 96, axis=1)
    x[:, 70] = table[:, 1]
    with fast():
        np.testing.assert_array_equal(bits(native(source)(x=x)), bits(table[:, 2:].copy()))


def test_each_block_finds_zeros_where_it_has_not_written():
    source = """.out out u32[4, 64]\n.grid 4\n.block 64\n.shared s u32[64]
        bra.ge.u32 %lane, 40, @wait
        sts.u32 s[%lane], 1
    @wait:
        bar.sync 0
        xor.u32 r1, %lane, 63
        lds.u32 r0, s[r1]
        stg.u32 out[%block, %lane], r0
        bar.sync 0
        atom.add.u32 _, s[r1], 7"""
    with fast():
        got = atlasasm.compile(atlasasm.assemble(source), engine="native", threads=1)()
    np.testing.assert_array_equal(got, np.tile(np.arange(64) >= 24, (4, 1)))


def test_lanes_in_different_rounds_of_a_loop_meet_at_its_barrier():
    source = """.out out u32[2, 32]\n.grid 2\n.block 32\n.shared s u32[40]
        mov.u32 r0, 0
        mov.u32 r1, 0
    @round:
        and.u32 r2, %lane, 1
        bra.eq.u32 r2, r0, @skipped
        block.add.u32 r1, r0
    @skipped:
        add.u32 r2, %lane, r0
        lds.u32 r2, s[r2]
        add.u32 r1, r1, r2
        add.u32 r0, r0, 1
        bra.lt.u32 r0, 2, @round
        stg.u32 out[%block, %lane], r1"""
    with fast():
        np.testing.assert_array_equal(native(source)(), 16)


def test_too_small_a_shared_array_still_faults():
    source = """.out out u32[2, 64]\n.grid 2\n.block 64
        sts.u32 [shared + %lane*4], %lane
        bar.sync 0
        xor.u64 r1, %lane, 1
        lds.u32 r0, [shared + r1*4]
        stg.u32 out[%block, %lane], r0"""
    with fast():
        kernel = native(source)
        got = kernel[atlasasm.LaunchConfig(2, 64, shared=256)]()
        with pytest.raises(atlasasm.Fault, match="SharedOutOfBounds") as raised:
            kernel[atlasasm.LaunchConfig(2, 64, shared=255)]()
    np.testing.assert_array_equal(got, np.tile(np.arange(64) ^ 1, (2, 1)))
    assert raised.value.lane == 63


@pytest.mark.parametrize("offset", scaled("+ 8192", "- 256", "+ 0x4000000000"))
def test_an_arm_that_is_not_taken_touches_no_shared_memory(offset):
    source = f""".out out u32[2, 64]\n.param k u32\n.grid 2\n.block 64
        sts.u32 [shared + %lane*4], %lane
        bar.sync 0
        bra.eq.u32 k, 0, @skipped
        sts.u32 [shared + %lane*8 {offset}], k
        lds.u32 r0, [shared {offset}]
    @skipped:
        bar.sync 0
        xor.u64 r1, %lane, 1
        cvt.u64.u32 r2, k
        add.u64 r1, r1, r2
        lds.u32 r0, [shared + r1*4]
        stg.u32 out[%block, %lane], r0"""
    with fast(), guarded("end"):
        kernel = native(source)[atlasasm.LaunchConfig(2, 64, shared=256)]
        np.testing.assert_array_equal(kernel(k=0), np.tile(np.arange(64) ^ 1, (2, 1)))
        with pytest.raises(atlasasm.Fault, match="SharedOutOfBounds"):
            kernel(k=1)


@pytest.mark.scaled
def test_a_round_that_is_not_run_leaves_the_next_array_alone():
    source = """.out out u32[2, 64]\n.param k u32\n.grid 2\n.block 64
        .shared s u32[64]\n.shared next u32[64]
        mov.u64 r0, 0
        cvt.u64.u32 r2, k
    @round:
        bra.ge.u64 r0, r2, @done
        mad.u64 r1, r0, 64, %lane
        sts.u32 s[r1], 1
        bar.sync 0
        add.u64 r0, r0, 1
        bra.lt.u64 r0, 2, @round
    @done:
        rem.u64 r1, %lane, r2
        add.u64 r1, r1, %lane
        sts.u32 next[r1], 20
        bar.sync 0
        lds.u32 r3, s[r1]
        lds.u32 r4, next[r1]
        add.u32 r3, r3, r4
        stg.u32 out[%block, %lane], r3"""
    with fast():
        np.testing.assert_array_equal(native(source)(k=1), 21)


@pytest.mark.scaled
def test_the_widest_vector_stays_within_what_the_descriptor_asks_for():
    """A package may run under the headers of an older one, which add fewer spare bytes."""
    source = """.out out u64[2, 64]\n.param k u32\n.grid 2\n.block 64\n.shared s u64[1]
        bra.ne.u32 %lane, 0, @wait
        sts.u64 s[%lane], %block
    @wait:
        bar.sync 0
        and.u32 r1, %lane, k
        lds.u64 r0, s[r1]
        stg.u64 out[%block, %lane], r0"""
    with fast(width=64), guarded("end"):
        np.testing.assert_array_equal(native(source)(k=0), np.repeat([[0], [1]], 64, axis=1))


SPLIT = """.in x u32[n, 64]\n.out out u32[n, 64]\n.grid n\n.block 64\n.shared s u32[64]
    .shared last u32[1]
    .reg key, flag, ones, total, first, second
    ldg.u32 key, x[%block, %lane]
    and.u32 flag, key, 1
    setne.u32 p0, flag, 0
    scan.add.u32 ones, flag
    {count}
    sub.u32 first, %lane, ones
    sub.u32 second, {last}, total
    add.u32 second, second, ones
    sel.u32 first, p0, second, first
    sts.u32 s[first], key
    bar.sync 0
    lds.u32 key, s[%lane]
    stg.u32 out[%block, %lane], key"""
COUNTS = {
    "counted": "block.count total, p0",
    "shared": """bra.ne.u32 %lane, 63, @wait\nsts.u32 last[0], ones
        @wait:\nbar.sync 0\nlds.u32 total, last[0]""",
}


@pytest.mark.parametrize(
    ("count", "changes"),
    scaled(("shared", {}), ("counted", {"vector_bytes": 32}), ("counted", {"width": 2})),
    ids=str,
)
def test_a_split_is_stable(count, changes):
    source = SPLIT.format(last=63, count=COUNTS[count])
    x = RANDOM.integers(0, 2**32, (6, 64), np.uint32)
    x[0] |= 1
    x[1] <<= 1
    with fast(**changes):
        got = native(source)(x=x)
    expected = np.take_along_axis(x, np.argsort(x & 1, axis=1, kind="stable"), axis=1)
    np.testing.assert_array_equal(got, expected)
    assert last_ir(atlasasm.assemble(source)).partitions()


@pytest.mark.scaled
def test_a_split_that_is_one_place_out_faults_in_its_own_lane():
    x = np.zeros((1, 64), np.uint32)
    x[0, [3, 41]] = 1
    with fast(), pytest.raises(atlasasm.Fault, match="SharedOutOfBounds") as raised:
        native(SPLIT.format(last=64, count=COUNTS["counted"]))(x=x)
    assert raised.value.lane == 41


def _compacted(x):
    rows = x.reshape(-1, 32)
    return np.take_along_axis(rows * (rows > 0), np.argsort(rows <= 0, kind="stable"), axis=1)


TEXTBOOK = {
    "halving": lambda x: x.sum(axis=1),
    "shuffled": lambda x: x.sum(axis=1),
    "sweeps": lambda x: x.cumsum(axis=1) - x,
    "bitonic": np.sort,
    "compacted": _compacted,
}


@pytest.mark.scaled
@pytest.mark.parametrize("name", TEXTBOOK)
def test_textbook_cuda_kernels(name):
    require_nvrtc()
    x = RANDOM.integers(-1000, 1000, (3, 256 if name == "sweeps" else 128), np.int32)
    expected = TEXTBOOK[name](x).ravel()
    out, config = np.zeros(expected.shape, np.int32), atlasasm.LaunchConfig(3, 128, shared=512)
    with fast():
        native(Path(__file__).with_name("textbook.cu"), name)[config](x=x, out=out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.scaled
def test_the_benchmarks_radix_sort_sorts():
    spec = importlib.util.spec_from_file_location("radix_sort", BENCHMARKS / "radix_sort.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    keys = RANDOM.integers(0, 2**32, 5 * module.BLOCK, np.uint32)
    out = np.empty_like(keys)
    with fast():
        module.gpu_style_sort(len(keys), engine="native")(keys, out)
    np.testing.assert_array_equal(out, np.sort(keys))
