"""Each quick way to reach memory gives the vector engine's bits, and its faults."""

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.compiler.remarks import Remark
from atlasasm.engines.cpu import engine
from atlasasm.objects.link import InputFile, build
from atlasasm.runtime import packing
from atlasasm.runtime.arrays import zeros
from atlasasm.targets.llvm import toolchain
from helpers.engines import PLAINEST, Setup, assert_same_outcome, outcome

NATIVE = Setup("native")


def remarks_of(source):
    (kernel,) = build([InputFile("test.atl", source)]).kernels.values()
    launch = Specialisation((256, 1, 1), True)
    return compile_kernel(kernel, launch, {"gangs"}, CompileOptions()).remarks()


def has_remark(source, remark):
    return any(remark in found for found in remarks_of(source).by_pc.values())


def faults_among(source, calls):
    """Compares the engines on each call, and counts the calls that fault."""
    program, faults = atlasasm.assemble(source), 0
    for number, call in enumerate(calls):
        wanted = outcome(PLAINEST, program, call)
        assert_same_outcome(outcome(NATIVE, program, call), wanted, f"call {number}")
        faults += isinstance(wanted, str)
    return faults


def noise(count, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * 8, np.uint8).view(dtype)[:count]


@pytest.mark.parametrize("type_", ["u8", "u16", "u32", "u64"])
def test_an_index_with_flipped_bits_loads_and_stores(type_):
    source = f"""
        .param flip u64
        .param cut u32
        .in x {type_}[m]
        .out y {type_}[k]
        .param n u64
        .lanes n
            xor.u64 r0, %gid, flip
            ldg.{type_} r1, x[r0]
            rem.u32 r2, %gid, cut
            bra.eq.u32 r2, 2, @skip
            add.{type_} r1, r1, %lane
            stg.{type_} y[r0], r1
        @skip:
    """
    assert has_remark(source, Remark.SHUFFLED)
    x = noise(512, f"u{int(type_[1:]) // 8}")
    calls = [
        {"flip": flip, "cut": cut, "x": x, "k": 512, "n": n}
        for flip in (0, 1, 5, 16, 31, 63, 300)
        for cut, n in ((1, 512), (3, 512), (1, 499))
    ]
    assert faults_among(source, calls) == 0
    whole = {"flip": 5, "cut": 1, "x": x, "k": 512, "n": 512}
    wrong = [{"x": x[:511]}, {"k": 511}, {"flip": 1 << 63, "n": 1}, {"flip": 512, "n": 1}]
    assert faults_among(source, [whole | change for change in wrong]) == len(wrong)


@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.parametrize("type_", ["u8", "u16", "u64"])
def test_interleaved_items_load_up_to_the_last_one(type_, step):
    source = f"""
        .param n u64
        .in x {type_}[m]
        .out y {type_}[n]
        .lanes n
            mul.u64 r0, %gid, {step}
            ldg.{type_} r1, x[r0 + 1]
            stg.{type_} y[%gid], r1
    """
    assert has_remark(source, Remark.SHUFFLED if step <= 4 else Remark.STRIDED)
    x = noise(5000, f"u{int(type_[1:]) // 8}")
    calls = [{"n": n, "x": x[: step * (n - 1) + spare]} for n in (512, 301) for spare in (2, 1)]
    assert faults_among(source, calls) == 2


@pytest.mark.parametrize("small_bytes", [engine.SMALL_BUFFER_BYTES, 64], ids=["small", "large"])
@pytest.mark.parametrize("type_", ["i8", "u16", "i32", "u32", "i64"])
def test_a_gather_faults_just_outside_its_table(type_, small_bytes, monkeypatch):
    monkeypatch.setattr(engine, "SMALL_BUFFER_BYTES", small_bytes)
    source = f"""
        .in index {type_}[n]
        .in table u32[m]
        .out y u32[n]
        .lanes n
            ldg.{type_} r0, index[%gid]
            ldg.u32 r1, table[r0]
            stg.u32 y[%gid], r1
    """
    dtype = np.dtype(f"{type_[0]}{int(type_[1:]) // 8}")
    edges = [99, 100, -1, 1 << 30, (1 << 30) + 1, 1 << 31, 1 << 32, np.iinfo(dtype).max]
    calls = []
    for edge in (e for e in edges if np.iinfo(dtype).min <= e <= np.iinfo(dtype).max):
        index = (np.arange(300) * 7 % 100).astype(dtype)
        index[77] = edge
        calls.append({"index": index, "table": noise(100, "u4")})
    assert faults_among(source, calls) == len(calls) - 1


@pytest.mark.parametrize(("type_", "step"), [("u8", 1), ("u32", 1), ("u16", 2), ("u64", 7)])
def test_lanes_that_are_off_may_hang_over_the_end_of_a_row(type_, step):
    source = f"""
        .param low u64
        .param high u64
        .in x {type_}[h, m]
        .out y {type_}[h, m]
        .lanes 70, h
        .block 64, 2
            bra.lt.u64 %global.x, low, @end
            bra.gt.u64 %global.x, high, @end
            mul.u64 r0, %global.x, {step}
            ldg.{type_} r1, x[%global.y, r0 - {3 * step}]
            stg.{type_} y[%global.y, r0 - {3 * step}], r1
        @end:
    """
    x = noise(5 * 40 * step, f"u{int(type_[1:]) // 8}").reshape(5, -1)
    spans = [(3, 42), (20, 20), (3, 3), (2, 42), (3, 43), (64, 69)]
    assert faults_among(source, [{"low": a, "high": b, "x": x} for a, b in spans]) == 3


@pytest.mark.parametrize("width", [16, 32])
def test_lanes_that_are_off_are_not_read_where_a_gangs_span_wraps_around(width):
    source = f"""
        .in x u16[h, m]
        .out y u16[1]
        .block {width}
            mul.u64 r0, %lane, {2**63 // (width - 1) + 1}
            bra.ge.u64 r0, m, @end
            ldg.u16 r1, x[1, r0]
            stg.u16 y[0], r1
        @end:
    """
    x = np.arange(200, dtype="u2").reshape(2, 100)
    assert NATIVE.compile(atlasasm.assemble(source))(x=x).tolist() == [100]


@pytest.mark.parametrize("type_", ["i8", "u8", "i32", "u64"])
def test_a_clamped_index_reads_the_edge(type_):
    source = f"""
        .param shift {type_}
        .param low {type_}
        .param high {type_}
        .in x u32[m]
        .out y u32[300]
        .lanes 300
            add.{type_} r0, %gid, shift
            max.{type_} r0, r0, low
            min.{type_} r0, r0, high
            ldg.u32 r1, x[r0]
            stg.u32 y[%gid], r1
    """
    back = np.array(-5).astype(f"{type_[0]}{int(type_[1:]) // 8}")[()]
    calls = [
        {"shift": shift, "low": low, "high": high, "x": noise(127, "u4")}
        for shift in (0, 1, back)
        for low, high in ((0, 126), (0, 63), (1, 62), (64, 100), (9, 9), (50, 3), (0, 127))
    ]
    assert faults_among(source, calls) == 3


def test_a_gang_that_starts_again_changes_memory_once():
    source = """
        .param edge u64
        .in x u32[m]
        .inout y u32[n]
        .lanes n
            ldg.u32 r0, y[%gid]
            bra.ge.u64 %gid, edge, @rim
            ldg.u32 r1, x[%gid]
            add.u32 r0, r0, r1
        @rim:
            add.u32 r0, r0, 1
            stg.u32 y[%gid], r0
    """
    kernel = NATIVE.compile(atlasasm.assemble(source))
    for edge in (0, 1, 63, 64, 100, 300):
        y = kernel(edge=edge, x=np.full(edge, 10, "u4"), y=np.zeros(300, "u4"))
        assert y.tolist() == [11] * edge + [1] * (300 - edge)


def test_lanes_follow_their_links_side_by_side():
    source = """
        .in next u32[m]
        .out y u32[m]
        .lanes m
            mov.u32 r0, %gid
            mov.u32 r1, 0
        @follow:
            ldg.u32 r0, next[r0]
            ldg.u32 r0, next[r0]
            add.u32 r1, r1, 1
            bra.ne.u32 r0, 0, @follow
            stg.u32 y[%gid], r1
    """
    assert remarks_of(source).width == 32
    halves = np.arange(700, dtype="u4") // 2
    assert (
        faults_among(source, [{"next": halves}, {"next": np.append(halves, np.uint32(701))}]) == 1
    )


COUNTING = """
    .in x {0}[n]
    .inout bins {0}[m]
    .lanes n
        ldg.{0} r0, x[%gid]
        rem.u64 r1, %gid, m
        atom.{1}.{0} _, bins[r1], r0
"""


@pytest.mark.parametrize("operation", ["add", "min", "max", "and", "or", "xor"])
@pytest.mark.parametrize("type_", ["i32", "u64"])
def test_counts_in_each_threads_copy_reach_the_buffer(type_, operation):
    source, dtype = COUNTING.format(type_, operation), f"{type_[0]}{int(type_[1:]) // 8}"
    assert has_remark(source, Remark.PRIVATISED)
    kernels = [setup.compile(atlasasm.assemble(source)) for setup in (PLAINEST, NATIVE)]
    largest = (1 << 16) // np.dtype(dtype).itemsize
    for lanes, bins in ((3, 2), (5, 9), (200_000, 7), (40_000, largest), (40_000, largest + 1)):
        wanted, got = (k(x=noise(lanes, dtype), bins=noise(bins, dtype, 1)) for k in kernels)
        assert np.array_equal(got, wanted), (lanes, bins)


def test_a_count_is_seen_at_once_through_another_name_of_its_buffer():
    program = atlasasm.assemble("""
        .inout bins u32[1]
        .inout same u32[1]
        .out seen u32[1]
        .lanes 1
            atom.add.u32 _, bins[0], 5
            ldg.u32 r0, same[0]
            stg.u32 seen[0], r0
    """)
    both = np.zeros(1, "u4")
    assert NATIVE.compile(program)(bins=both, same=both).seen.tolist() == [5]


def test_the_counts_of_blocks_below_a_fault_are_kept():
    source = ".inout bins u32[1]\n.grid 9\n.block 4\n"
    source += "setge.u32 p0, %block, 5\ntrap.p0 1\natom.add.u32 _, bins[0], 1"
    bins = np.zeros(1, "u4")
    with pytest.raises(atlasasm.Fault):
        NATIVE.compile(atlasasm.assemble(source))(bins=bins)
    assert bins.tolist() == [20]


@pytest.mark.parametrize("base", ["x", "r0"])
def test_an_atomic_wider_than_its_buffers_elements_gets_an_aligned_address(base, monkeypatch):
    """ARM traps on any other."""
    addresses, run = [], engine.CpuLaunch.run

    def noting(self, prepared):
        addresses.append(prepared.addresses["x"])
        return run(self, prepared)

    monkeypatch.setattr(engine.CpuLaunch, "run", noting)
    source = f".inout x u8[16]\nmov.u64 r0, x\natom.add.u64 _, [{base} + 8], 0x0102"
    kernel = NATIVE.compile(atlasasm.assemble(source))
    for number, start in enumerate((0, 8, 8, 8, 1, 4, 60)):
        x = zeros((128,))[start : start + 16]
        assert kernel(x=x) is x
        assert x.tolist() == [0] * 8 + [2, 1] + [0] * 6
        assert addresses[number] % 8 == 0
        assert (addresses[number] == x.ctypes.data) == (start % 8 == 0)


@pytest.mark.parametrize("skipped", [0, 1, 16])
def test_stores_that_bypass_the_cache_land_at_any_alignment(skipped, monkeypatch):
    monkeypatch.setattr(packing, "_cache_bytes", lambda: 0)
    source = ".out y u32[n]\n.lanes n\nmul.u32 r0, %gid, 3\nstg.u32 y[%gid], r0"
    count, room = (1 << 21) + 5, np.zeros((1 << 21) + 64, "u4")
    start = -room.ctypes.data % 64 // 4 + skipped
    NATIVE.compile(atlasasm.assemble(source))(y=room[start : start + count])
    assert np.array_equal(np.trim_zeros(room), 3 * np.arange(1, count))


@pytest.mark.parametrize("in_hardware", [True, False])
def test_every_f16_converts_and_rounds_alike(in_hardware, monkeypatch):
    if not in_hardware:
        monkeypatch.setenv("ATLAS_CACHE_DIR", "")
        monkeypatch.setattr(toolchain, "converts_f16", lambda: False)
    source = """
        .in x f16[n]
        .in wide f32[n]
        .out y f16[3, n]
        .out z f32[n]
        .lanes n
            ldg.f16 r0, x[%gid]
            cvt.f32.f16 r1, r0
            stg.f32 z[%gid], r1
            mad.f16 r2, r0, 0.333, r0
            stg.f16 y[0, %gid], r2
            ldg.f32 r3, wide[%gid]
            cvt.f16.f32 r3, r3
            stg.f16 y[1, %gid], r3
            stg.f16 y[2, %gid], r0
    """
    x = np.arange(1 << 16, dtype="u2").view("f2")
    ties = x.astype("f4").view("u4") + 0x1000
    calls = [{"x": x, "wide": (ties + step).astype("u4").view("f4")} for step in np.r_[-1:2]]
    assert faults_among(source, [*calls, {"x": x, "wide": noise(1 << 16, "f4")}]) == 0
