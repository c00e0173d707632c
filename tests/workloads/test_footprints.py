"""Footprints are exact for usual kernels, and hold for the accesses of any."""

from fractions import Fraction

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.lang import *
from atlasasm.ops import kernels
from atlasasm.workloads.footprints import Footprint, Span, fixed_scalars, footprints_of
from helpers import footprints
from helpers.budget import scaled
from helpers.cuda_source import require_nvrtc
from helpers.footprints import checked_footprints, compiled, task_and_memory
from helpers.observing import variant

H, W = 70, 100
ROW = 4 * W
PICTURE = np.zeros((H, W), np.float32)
PLANE = {"lanes": "w, h", "block": (32, 8)}
Picture, Result = In[f32, "h", "w"], Out[f32, "h", "w"]


def found(kernel, **arguments):
    return checked_footprints(*task_and_memory(kernel, **arguments))


def rows(count, before=0, after=0):
    return Span(count * ROW, -before * ROW, (count + after) * ROW)


@kernel(**PLANE)
def clamped(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    out[j, i] = x[max(j - 1, 0), max(i - 1, 0)] + x[min(j + 2, h - 1), min(i + 1, w - 1)]


@kernel(**PLANE)
def guarded(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    total = f32(0)
    for step in range(-20, 21):
        if 0 <= j + step < h:
            total += x[j + step, (i + 1) % w]
    out[j, i] = total


@kernel(lanes="w * h")
def flat(x: Picture, out: Result):
    j, i = divmod(global_id(), w)
    if 0 < j < h - 1:
        out[j, i] = x[j - 1, i] + x[j + 1, i]
    else:
        out[j, i] = 0


@kernel(lanes="h", block=8)
def by_rows(x: Picture, out: Result):
    for i in range(w):
        out[global_id(), i] = x[global_id(), i]


@kernel(lanes="w / 2, h / 2", block=(32, 8))
def halved(x: Picture, out: Out[f32, "h / 2", "w / 2"]):
    i, j = global_id(0), global_id(1)
    out[j, i] = x[2 * j, 2 * i] + x[2 * j + 1, 2 * i + 1]


@kernel(**PLANE)
def doubled(x: Picture, out: Out[f32, "2 * h", "2 * w"]):
    i, j = global_id(0), global_id(1)
    for down in range(2):
        for across in range(2):
            out[2 * j + down, 2 * i + across] = x[j, i]


@kernel(lanes="2 * w, 2 * h", block=(32, 8))
def stretched(x: Picture, out: Out[f32, "2 * h", "2 * w"]):
    i, j = global_id(0), global_id(1)
    out[j, i] = x[j // 2, i // 2]


@kernel(**PLANE)
def flipped(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    out[h - 1 - j, w - 1 - i] = x[j, i]


@pytest.mark.parametrize(
    ("function", "reads", "writes"),
    [
        (clamped, rows(8, 1, 2), rows(8)),
        (guarded, rows(8, 20, 20), rows(8)),
        (flat, Span(1024, -ROW, 1024 + ROW), Span(1024, 0, 1024)),
        (by_rows, rows(8), rows(8)),
        (halved, rows(16), rows(4)),
        (doubled, rows(8), rows(32)),
        (stretched, rows(4), rows(16)),
        (flipped, rows(8), Span(-8 * ROW, (H - 8) * ROW, H * ROW)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_usual_kernels_have_exact_footprints(function, reads, writes):
    result = found(function, x=PICTURE)
    assert result.operands == {"x": Footprint(reads, None), "out": Footprint(None, writes, True)}
    assert not result.may_fault


def test_a_stencil_in_three_dimensions_has_slabs_of_planes():
    @kernel(lanes="w, h, d", block=(8, 4, 2))
    def stencil(x: In[f32, "d, h, w"], out: Out[f32, "d, h, w"]):
        i, j, k = global_id(0), global_id(1), global_id(2)
        out[k, j, i] = (
            x[max(k - 1, 0), max(j - 1, 0), i] + x[min(k + 1, d - 1), j, min(i + 1, w - 1)]
        )

    result = found(stencil, x=np.zeros((9, 10, 20), np.float32))
    assert (result.axis, result.slabs, result.may_fault) == (2, 5, False)
    assert result.operands["x"].reads == Span(1600, -800, 2400)


def test_a_transpose_through_shared_memory_follows_the_other_axis():
    result = found(kernels.transpose(np.dtype(np.float32)), x=PICTURE)
    assert [result.operands[x].other_axis for x in ("x", "out")] == [None, 1]
    assert result.operands["out"].is_overwritten
    assert not result.may_fault


def test_a_pitch_may_be_a_fraction():
    source = ".in x u8[n]\n.out y u8[3*n]\n.lanes 3*n\n.block 4\n"
    source += "div.u64 r0, %gid, 3\nldg.u8 r1, x[r0]\nstg.u8 y[%gid], r1"
    assert found(compiled(source), x=np.zeros(9, np.uint8)).operands["x"].reads.pitch == Fraction(
        4, 3
    )


def test_reductions_and_fused_functions_never_fault():
    @atlasasm.workload
    def reductions(x, table):
        return ops.dot(x, x), ops.max(x), ops.sum(table, 1), ops.sum(table, 0), ops.relu(table)

    trace = reductions._trace(np.zeros(100_003, np.float32), np.zeros((37, 9001), np.float32))
    results = [footprints_of(task) for task in trace.graph.tasks]
    assert not any(x.may_fault for x in results)
    assert all(x.operands["out"].is_overwritten for x in results)
    assert results[0].operands["x"].reads == Span(32768, 0, 32768)


CUDA = """
#define KERNEL(name) __global__ void name(const float *x, float *y, int w, int h)
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x
KERNEL(stencil) {
    INDEX, j = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < w && j < h)
        y[j * w + i] = x[max(j - 1, 0) * w + i] + x[min(j + 1, h - 1) * w + min(i + 1, w - 1)];
}
KERNEL(flat) { INDEX, j = i / 100; if (j < h) y[j * 100 + i % 100] = j ? x[i - 100] : 0; }
KERNEL(in_place) { INDEX; if (i < w * h) y[i] += x[i]; }
KERNEL(by_rows) {
    INDEX;
    if (i >= h) return;
    float sum = 0;
    for (int k = 0; k < w; k++) sum += x[i * w + k];
    y[i] = sum;
}
KERNEL(tree) {
    __shared__ float sums[256];
    INDEX, t = threadIdx.x;
    sums[t] = i < w * h ? x[i] : 0;
    for (int gap = blockDim.x / 2; gap; gap /= 2) {
        __syncthreads();
        if (t < gap) sums[t] += sums[t + gap];
    }
    if (t == 0) y[blockIdx.x] = sums[0];
}
KERNEL(shuffles) {
    INDEX;
    float sum = i < w * h ? x[i] : 0;
    for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
    if (threadIdx.x % 32 == 0) atomicAdd(y, sum);
}
"""
BLOCK, ONE = Span(1024, 0, 1024), Span(0, 0, 4)


def test_cuda_kernels_have_exact_footprints(tmp_path):
    require_nvrtc()
    (path := tmp_path / "kernels.cu").write_text(CUDA)
    program = atlasasm.load(path)
    for name, launch, length, reads, result in [
        ("stencil", ((4, 9), (32, 8)), H * W, rows(8, 1, 1), Footprint(None, rows(8), True)),
        ("flat", (28, 256), H * W, Span(1024, -ROW, 1024 - ROW), Footprint(None, BLOCK, True)),
        ("in_place", (28, 256), H * W, BLOCK, Footprint(BLOCK, BLOCK)),
        ("by_rows", (3, 32), H, rows(32), Footprint(None, Span(128, 0, 128), True)),
        ("tree", (28, 256), 28, BLOCK, Footprint(None, Span(4, 0, 4), True)),
        ("shuffles", (28, 256), 1, BLOCK, Footprint(ONE, ONE, merge="add")),
    ]:
        function, y = atlasasm.compile(program, kernel=name)[launch], np.zeros(length, np.float32)
        both = found(function, x=PICTURE, y=y, w=W, h=H)
        assert both.operands == {"x": Footprint(reads, None), "y": result}, name
        assert not both.may_fault, name
        assert found(function, x=PICTURE[:-1], y=y, w=W, h=H).may_fault or name == "flat"


HEAD = ".in x u32[n]\n.inout y u32[n]\n.param k u32\n.lanes n\n.block 64\n.shared s u32[64]\n"


def small(code):
    function = compiled(HEAD + "ldg.u32 r0, x[%gid]\n" + code.replace("; ", "\n"))
    return found(function, x=np.arange(256, dtype=np.uint32), y=np.zeros(256, np.uint32), k=3)


@pytest.mark.parametrize(
    "code",
    [
        "ldg.u32 r1, x[%gid«+1|»]",
        "«|and.u32 r0, r0, 255; »ldg.u32 r1, x[r0]",
        "div.u32 r1, 7, «r0|k»",
        "seteq.u64 p0, %gid, «255|256»; trap.p0 1",
        "mov.u32 r1, 0; @top:; add.u32 r1, r1, «2|1»; bra.ne.u32 r1, 101, @top",
        "@top:; ld.acquire.u32 r1, y[0]«; bra.eq.u32 r1, 0, @top|»",
        "bra.lt.u32 «%lane|%block», 2, @on; bar.sync 0; @on:; bar.sync 0",
        "bra.lt.u32 %lane, 2, @on; shfl.«up|down».u32 r0, r0, 1; @on:; shfl.down.u32 r0, r0, 1",
        "shfl.up.u32 r0, r0, 1, 32, «1|-1»",
        "sts.u32 s[%lane], r0; «|bar.sync 0; »xor.u32 r1, %lane, 1; lds.u32 r0, s[r1]",
        "shr.u32 r1, %lane, «1|0»; sts.u32 s[r1], r0",
        "atom.add.u32 _, [y + «2|4»], 1",
        "«bra.eq.u32 r0, 0, @on; |»mov.u32 r1, 1; @on:; stg.u32 y[%gid], r1",
        "call @f; «ret|exit»; @f:; ret",
        "mov.u64 r1, «x|y»; stg.u32 [r1 + %gid*4], r0",
    ],
)
def test_a_kernel_may_fault_and_its_twin_may_not(code):
    assert small(variant(code, 1)).may_fault
    assert not small(variant(code, 2)).may_fault


def test_a_launch_with_a_timeout_may_fault():
    task, _ = task_and_memory(atlasasm.compile(clamped.program, timeout=5), x=PICTURE)
    assert footprints_of(task).may_fault


@pytest.mark.parametrize(
    "code",
    [
        "bra.eq.u32 r0, 9, @on; stg.u32 y[%gid], 1; exit; @on:; «|stg.u32 y[%gid], 2»",
        "bra.gt.u64 %gid, «254|255», @on; stg.u32 y[%gid], 1; @on:",
        "stg.«u16|u32» [y + %gid*4], 1",
        "«ldg.u32 r0, y[%gid]; |»stg.u32 y[%gid], r0",
    ],
)
def test_a_buffer_is_not_overwritten_and_its_twin_is(code):
    assert not small(variant(code, 1)).operands["y"].is_overwritten
    assert small(variant(code, 2)).operands["y"].is_overwritten


@pytest.mark.parametrize(
    ("code", "merge"),
    [
        ("atom.max.u32 r1, y[r0], r0", "max"),
        ("atom.add.u32 r1, y[r0], 1; atom.add.u32 _, y[0], 2", "add"),
        ("atom.add.u32 r1, y[r0], 1; atom.add.u32 _, y[0], r1", None),
        ("atom.add.u32 _, y[r0], 1; atom.min.u32 _, y[0], 2", None),
        ("atom.add.u32 _, y[r0], 1; ldg.u32 r1, y[0]", None),
        ("atom.add.u16 _, [y + 0], 1", None),
        ("atom.exch.u32 _, y[r0], 1", None),
    ],
)
def test_a_merge_is_by_one_atomic_whose_result_is_unused(code, merge):
    assert small(code).operands["y"].merge == merge


@pytest.mark.parametrize(
    "code",
    [
        "cvt.u64.u32 r1, r0; st.u32 *r1, 1",
        "@f:; stg.u32 y[%gid], 1; bra.eq.u32 r0, 0, @on; call @f; @on:",
    ],
    ids=["a pointer from data", "recursion"],
)
def test_what_cannot_be_followed_may_touch_anything(code):
    result = small(code)
    assert result.may_fault
    assert result.operands["y"].writes == Span(0, 0, 1024)


@pytest.mark.parametrize(("length", "is_proved"), [(10, True), (1300, False)])
def test_a_long_kernel_is_not_followed_again_for_each_of_its_stores(length, is_proved):
    source = f"""
    .out z f32[8, 16]
    .lanes 8
        mov.f32 r0, 1
    .for i = 0, {length}
        add.f32 r0, r0, r0
    .endfor
    .for i = 0, 16
        st.f32 z[%gid, i], r0
    .endfor
    """
    task, _ = task_and_memory(compiled(source))
    assert footprints_of(task).operands["z"].is_overwritten == is_proved


def test_a_long_chain_of_divisions_is_bounded():
    chain = "mad.u32 r1, r1, 1001, 500; div.u32 r1, r1, 1000; min.u32 r1, r1, 254; " * 150
    assert small(f"mov.u32 r1, %gid; {chain}stg.u32 y[r1], r0").operands["y"].writes


def test_only_scalars_that_bound_an_index_are_fixed():
    @kernel(lanes="n")
    def noisy(
        x: InOut[f32, "n"], seed: u32, step: i32, shift: i64, end: i64, taps: i64, scale: f32
    ):
        i = global_id()
        noise = (u32(i) ^ seed) * u32(2654435761)
        if i < end and noise & 1:
            for tap in range(taps):
                x[i] += x[tap + shift] * scale + f32(step * seed)
        if step > 10:
            x[i] = 0

    checked = atlasasm.compile(noisy.program)._launcher.kernel
    assert fixed_scalars(checked) == {"n", "shift", "end", "taps"}


def test_scalars_that_the_race_guard_watches_are_fixed():
    assert fixed_scalars(compiled(HEAD + "stg.u32 y[%gid], k")._launcher.kernel) == {"n"}
    assert fixed_scalars(compiled(HEAD + "sts.u32 s[%lane], k")._launcher.kernel) == {"n", "k"}


def test_tasks_of_one_binding_share_their_analysis():
    function = atlasasm.compile(clamped.program)
    first, second = (footprints_of(task_and_memory(function, x=PICTURE)[0]) for _ in range(2))
    assert first.operands["x"].reads is second.operands["x"].reads


@pytest.mark.parametrize("seeds", scaled(range(3), range(3, 24)), ids=str)
def test_generated_indices_stay_within_their_footprints(seeds):
    results = [x for seed in seeds for x in footprints.check_indices(seed)]
    assert {x.may_fault for x in results} == {False, True}


@pytest.mark.parametrize("seeds", scaled(range(25), range(25, 100)), ids=str)
def test_generated_stores_cover_what_is_said_to_be_overwritten(seeds):
    results = [x for seed in seeds for x in footprints.check_stores(seed)]
    assert {x.operands["out"].is_overwritten for x in results} == {False, True}


@pytest.mark.parametrize("seeds", scaled(range(12), range(12, 60)), ids=str)
def test_generated_barriers_and_races_fault_only_if_they_may(seeds):
    results = [x for seed in seeds for x in footprints.check_barriers(seed)]
    assert {x.may_fault for x in results} == {False, True}


@pytest.mark.parametrize("seeds", scaled(range(1), range(1, 7)), ids=str)
def test_generated_programs_stay_within_their_footprints(seeds):
    results = [x for seed in seeds for x in footprints.check_program(seed)]
    assert all(x.operands["hashes"].writes for x in results)
