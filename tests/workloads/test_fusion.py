"""Fusion through `@workload`: what is fused, what is not and why, and that no bit changes."""

import inspect
import itertools
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.compiler.vectoriser.block import BlockEmitter
from atlasasm.lang import *
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import Span, footprints_of
from atlasasm.workloads.fusion import fuse_tasks
from atlasasm.workloads.schedule import Schedule
from helpers.cuda_source import require_nvrtc
from helpers.engines import FAST_NATIVE, Setup, on_every_engine, ready
from helpers.fusion_graphs import check_seed

N = 1000
POINT = np.dtype([("weight", "f4"), ("tag", "i2"), ("place", "f8")], align=True)


@kernel(lanes="n")
def saxpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


@kernel(lanes="n")
def scale(a: f32, x: InOut[f32, "n"]):
    x[global_id()] *= a


@kernel
def guarded(x: In[f32, "n"], z: Out[f32, "n"]):
    i = block_id() * block_dim() + lane_id()
    if i >= n or x[i] < 0:
        return
    z[i] = x[i] + 1


@kernel(lanes="n")
def mirror(x: In[f32, "n"], z: Out[f32, "n"]):
    z[global_id()] = x[n - 1 - global_id()]


@kernel(lanes=("w", "h"), block=(16, 4))
def gradient(x: In[f32, "h", "w"], z: Out[f32, "h", "w"]):
    column, row = global_id(0), global_id(1)
    if 0 < row < h - 1 and 0 < column < w - 1:
        z[row, column] = x[row, column + 1] - x[row - 1, column]


@kernel(lanes="n", merge={"counts": "add"})
def histogram(x: In[f32, "n"], counts: Out[u32, 8]):
    atomic_add(counts, i32(abs(x[global_id()])) & 7, 1)


@kernel(lanes="n", merge={"total": "add"})
def block_total(x: In[f32, "n"], total: Out[f32, 1]):
    part = block_add(x[global_id()])
    if lane_id() == 0:
        atomic_add(total, 0, part)


def sample(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape or N).astype(np.float32)


def fused(function, *arguments, **choices):
    """The tasks after fusion, and the decisions. A call must give the bits of plain calls."""
    workload = atlasasm.workload(function).schedule(**choices)
    outcomes = []
    for call in (function, workload):
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        result = call(*copies)
        results = result if isinstance(result, tuple) else (result,)
        outcomes.append([np.asarray(x).tobytes() for x in (*results, *copies) if x is not None])
    assert outcomes[0] == outcomes[1]
    graph, decisions = fuse_tasks(workload._trace(*arguments).graph, Schedule().changed(choices))
    return graph.tasks, decisions


def one_task(function, *arguments, **choices):
    tasks, decisions = fused(function, *arguments, **choices)
    assert len(tasks) == 1, decisions
    return tasks[0]


def directions(task):
    return [x.direction for x in task.checked.image.signature.buffers]


def chain(a, x, y):
    for _ in range(4):
        x = saxpy(a, x, y)
    return x


@pytest.mark.parametrize("seed", range(32))
def test_generated_graphs_keep_their_bits_and_faults(seed):
    check_seed(seed, Setup("vector"))


@pytest.mark.parametrize("seed", range(64, 68))
def test_generated_graphs_in_native_code(seed):
    check_seed(seed, FAST_NATIVE if seed % 2 else Setup("native"))


def test_generated_graphs_are_fused_and_some_fault():
    labels = {label for seed in (0, 11) for label in check_seed(seed, Setup("vector"))}
    assert labels == {"fused", "eliminated", "fused fault"}


@on_every_engine()
def test_a_chain_keeps_no_array_between_its_kernels(setup):
    step = setup.compile(saxpy)
    x, y = sample(), sample(seed=1)

    def twice(a, x, y):
        return step(a=a, x=step(a=2, x=x, y=y), y=y)

    task = one_task(twice, 1.5, x, y)
    assert (task.name, directions(task)) == ("saxpy+saxpy.2", ["in", "in", "out"])
    assert task.kernel._options == step._options
    wanted = np.float32(1.5) * (2 * x + y) + y
    assert atlasasm.workload(twice).schedule()(1.5, x, y).tobytes() == wanted.tobytes()


def test_the_program_is_an_ordinary_one_with_the_lines_of_its_parts():
    task = one_task(chain, 1.5, sample(), sample(seed=1))
    program = task.kernel._owner.program
    assert atlasasm.assemble(str(program)) == program
    assert atlasasm.Program.from_bytes(program.to_bytes()) == program
    assert pickle.loads(pickle.dumps(task.kernel)).signature == task.kernel.signature
    assert task.checked.image.locations[:-1] == task.parts[0].checked.image.locations[:-1] * 4


def test_other_sizes_share_the_kernel():
    first, second = (one_task(chain, 1.5, sample(n), sample(n)) for n in (300, 777))
    assert first.kernel is second.kernel


def test_footprints_are_as_exact_as_those_of_the_parts():
    task = one_task(chain, 1.5, sample(), sample(seed=1))
    assert footprints_of(task) == footprints_of(task.parts[0])
    assert not footprints_of(task).may_fault


def test_a_kept_intermediate_is_stored_and_never_loaded():
    def both(x, y):
        return (between := saxpy(2, x, y)), saxpy(3, between, y)

    task = one_task(both, sample(), sample(seed=1))
    assert directions(task) == ["in", "in", "out", "out"]
    assert not task.kernel._launcher.usage.cleared_outputs


def test_updates_in_place_and_a_write_after_a_read():
    def update(x, y):
        z = saxpy(2, x, y)
        scale(3, x)
        saxpy(4, x, z, y)

    assert directions(one_task(update, sample(), sample(seed=1))) == ["inout", "inout"]


def test_an_element_that_is_not_written_reads_as_zero_under_any_blocks():
    def skipping(x):
        return guarded[11, 96](saxpy(1, guarded[143, 7](x), x))

    task = one_task(skipping, sample())
    assert task.binding.geometry.extent == (N, 1, 1)
    assert not {"div", "rem"} & {x.opcode.name for x in task.checked.image.code}


def test_rows_and_records_stay_in_local_arrays():
    @kernel(lanes="n")
    def spread(x: In[f32, "n"], rows: Out[f32, "n", 3], points: Out[POINT, "n"]):
        i = global_id()
        for j in range(3):
            rows[i, j] = x[i] * f32(j + 1)
        points[i].weight, points[i].tag = x[i], i16(i)

    @kernel(lanes="n")
    def gather(flat: In[f32, "3 * n"], points: In[POINT, "n"], z: Out[f64, "n"]):
        i = global_id()
        total = points[i].place + points[i].tag
        for j in range(3):
            total += f64(flat[3 * i + j] * points[i].weight)
        z[i] = total

    def both(x):
        rows, points = spread(x)
        return gather(rows.reshape(-1), points)

    task = one_task(both, sample())
    assert [x.nbytes for x in task.checked.image.local.values()] == [12, 16]


@pytest.mark.parametrize("setup", [Setup("vector"), FAST_NATIVE], ids=str, indirect=True)
def test_halves_are_rounded_and_nans_kept_as_a_store_would(setup):
    @kernel(lanes="n", engine=setup.engine)
    def narrow(x: In[f32, "n"], half: Out[f16, "n"], copy: Out[f32, "n"], more: Out[f32, "n"]):
        i = global_id()
        half[i], copy[i], more[i] = f16(x[i]) * f16(1.3), x[i], x[i] + 1

    @kernel(lanes="n", engine=setup.engine)
    def show(half: In[f16, "n"], copy: In[u32, "n"], more: In[u32, "n"], z: Out[u32, "n", 3]):
        i = global_id()
        z[i, 0], z[i, 1], z[i, 2] = bitcast(u32, f32(half[i]) * 3), copy[i], more[i]

    def both(x):
        half, copy, more = narrow(x)
        return show(half, copy.view(np.uint32), more.view(np.uint32))

    x = sample() * 40_000
    x.view(np.uint32)[::7] = 0xFFA00123
    assert directions(one_task(both, x)) == ["in", "out"]


def test_a_stencil_takes_its_pointwise_consumers():
    def edges(picture):
        return atlasasm.fuse(lambda x: x > 0.5)(ops.relu(gradient(picture)))

    task = one_task(edges, sample(21, 37))
    assert (directions(task), task.binding.geometry.extent) == (["in", "out"], (37, 21, 1))
    assert footprints_of(task).operands["out"].writes == Span(4 * 37, 0, 4 * 37)
    assert footprints_of(task).operands["out"].is_overwritten


@pytest.mark.parametrize("last", [histogram, block_total])
def test_a_merge_can_be_the_last_stage(last):
    task = one_task(lambda x: last(guarded[8, 128](saxpy(2, x, x))), sample())
    assert [x.merge for x in task.checked.image.signature.buffers] == [None, "add"]


def test_indices_that_a_lane_divides_or_counts_are_followed():
    @kernel(lanes="h * w")
    def unravel(x: In[f32, "h", "w"], z: Out[f32, "h", "w"]):
        row, column = divmod(global_id(), w)
        z[row, column] = x[row, 0]

    @kernel(lanes="h")
    def running(x: In[f32, "h", "w"], z: Out[f32, "h", "w"]):
        total = f32(0)
        for column in range(w):
            total += x[global_id(), column]
            z[global_id(), column] = total

    picture = sample(21, 37)
    assert directions(one_task(lambda x: ops.relu(unravel(x)), picture)) == ["in", "out"]
    assert one_task(lambda x: running(running(x)), picture, fuse=["running"])


def test_slices_that_match_are_fused():
    def halves(x):
        z = np.zeros_like(x)
        saxpy(2, x[:500], x[500:], z[500:])
        return saxpy(3, z[500:], x[1:501])

    assert directions(one_task(halves, sample())) == ["in", "in", "in", "out"]


CUDA = """
__global__ void wave(int n, float a, const float *x, float *z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = sinf(a * x[i]);
}
__global__ void strided(size_t n, const float4 *x, float4 *z) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        z[i] = make_float4(x[i].w, x[i].x + 1, x[i].y, x[i].z);
}
__global__ void across(int w, int h, const float *x, float *z) {
    int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
    if (c < 1 || c >= w - 1 || r >= h) return;
    z[r * w + c] = x[r * w + c + 1] - x[r * w + c - 1];
}
__global__ void count(int n, const float *x, unsigned *counts) {
    __shared__ unsigned own[8];
    if (threadIdx.x < 8) own[threadIdx.x] = 0;
    __syncthreads();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&own[(int)fabsf(x[i]) & 7], 1);
    __syncthreads();
    if (threadIdx.x < 8) atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}
"""


def test_cuda_kernels_fuse_with_each_other_and_with_python():
    require_nvrtc()
    program = atlasasm.assemble(CUDA, name="stages.cu")
    wave, strided, across, count = (atlasasm.compile(program, x) for x in program.kernels)

    def mixed(x):
        z, counts = np.zeros_like(x), np.zeros(8, np.uint32, like=x)
        wave[8, 128](N, 1e6, saxpy(2, x, x), z)
        wave[16, 64](N, 3.0, z, z)
        count[4, 256](N, saxpy(5, z, x), counts)
        return counts

    def vectors(x):
        first, second = np.zeros_like(x), np.zeros_like(x)
        strided[2, 128](N // 4, x, first)
        strided[8, 32](N // 4, first, second)
        return second

    def picture(x):
        z = np.zeros_like(x)
        across[(3, 2), (16, 16)](40, 25, x, z)
        return saxpy(2, z, x)

    for function in (mixed, vectors, picture):
        task = one_task(function, sample())
        assert (len(task.operands), task.is_direct) == (2, True)
        assert function is mixed or not footprints_of(task).may_fault


@pytest.mark.parametrize("choices", [{}, {"fuse": False, "tile": 256}, {"depth": 2}])
def test_a_constant_variable_does_not_keep_a_kernel_out_of_the_graph(choices):
    source = """
    .var weights f32[4] const = 0.5, 2
    .kernel weigh
    .in x f32[n]
    .out y f32[n]
    .lanes n
        and.u64 r0, %gid, 3
        ldg.f32 r1, weights[r0]
        ldg.f32 r2, x[%gid]
        mul.f32 r1, r1, r2
        stg.f32 y[%gid], r1
    .end
    """
    weigh, x = atlasasm.compile(atlasasm.assemble(source), engine="native"), sample()
    workload = atlasasm.workload(lambda x: weigh(x=weigh(x=x))).schedule(**choices)
    report = workload.explain(x)
    assert report.fused + report.tiled + report.pipelined == [("weigh", "weigh.2")]
    wanted = (x * np.resize(np.float32([0.25, 4, 0, 0]), len(x))).tobytes()
    assert [workload(x).tobytes() for _ in range(3)] == [wanted] * 3
    assert workload.stream(x, chunk=256).tobytes() == wanted


def test_the_fast_version_runs_every_block(monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    x, emit = sample(4096), BlockEmitter.emit
    workload = atlasasm.workload(lambda x: guarded[64, 64](saxpy(0.25, x, x)))
    wanted = np.where(x < 0, 0, np.float32(0.25) * x + x + 1)
    with (
        mock.patch.object(BlockEmitter, "emit", lambda x, *row: x._kernel.guard and emit(x, *row)),
        ready(FAST_NATIVE),
    ):
        assert workload.schedule(place="native")(x).tobytes() == wanted.tobytes()


def test_a_second_process_finds_the_code_in_the_cache(tmp_path, monkeypatch):
    script, cache = tmp_path / "chain.py", tmp_path / "cache"
    head = "import numpy as np, atlasasm\nfrom atlasasm.lang import *\n"
    call = "atlasasm.workload(chain).schedule(place='native')(2, *np.ones((2, 99), 'f4'))"
    script.write_text("\n".join([head, *map(inspect.getsource, (saxpy, chain)), call]))
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(cache))
    entries = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        subprocess.run([sys.executable, script], check=True)
        entries.append({x: x.stat().st_ino for x in cache.rglob("*") if x.is_file()})
    assert entries[0]
    assert entries[0] == entries[1]


@kernel(lanes="w, h")
def swap_channels(x: In[f32, "h", "w", 3], z: Out[f32, "h", "w", 3]):
    column, row = global_id(0), global_id(1)
    for c in range(3):
        z[row, column, c] = x[row, column, 2 - c]


@kernel(lanes="n")
def reverse_rows(x: In[f32, "n", 8], z: Out[f32, "n", 8]):
    for c in range(8):
        z[global_id(), c] = x[global_id(), 7 - c]


def test_a_flat_launch_joins_one_with_a_pixel_in_each_lane():
    def before(x):
        return swap_channels(ops.relu(x))

    def after(x):
        return ops.relu(swap_channels(x))

    x = sample(7, 13, 3)
    assert directions(one_task(before, x)) == ["in", "out"]
    assert directions(one_task(after, x, fuse=["swap_channels", "relu"])) == ["in", "out"]
    (decision,) = fused(after, x)[1]
    assert decision.reason.startswith("each lane would store 3 results of relu, which is slower")


def test_lanes_with_many_more_elements_stay_apart():
    (decision,) = fused(lambda x: ops.relu(reverse_rows(x)), sample(9, 8))[1]
    assert decision.reason == (
        "each lane of reverse_rows has 8 elements of reverse_rows.z, but each lane of relu has 1"
    )


def test_a_refusal_says_that_a_name_stands_for_all_its_launches():
    workload = atlasasm.workload(lambda x: ops.max(ops.relu(x))).schedule(fuse=["relu", "max"])
    with pytest.raises(WorkloadError, match=r"max names all its launches, and this one is max\.2"):
        workload(sample(1 << 16))


def same_fault(function, text, *arguments, **choices):
    faults = []
    for call in (function, atlasasm.workload(function).schedule(**choices)):
        with pytest.raises(atlasasm.Fault, match=text) as caught:
            call(*arguments)
        faults.append(str(caught.value).partition("\nnote")[0])
    assert faults[0] == faults[1]


def test_a_store_outside_an_intermediate_still_faults():
    @kernel(lanes="n + 1")
    def overrun(x: In[f32, "n"], z: Out[f32, "n"]):
        z[global_id()] = x[0]

    def through(x):
        return saxpy(2, overrun(x), x)

    same_fault(through, r"z\[1000\] is outside", sample(), fuse=["overrun", "saxpy"])


def test_a_fault_is_found_again_with_what_other_tasks_have_written():
    @kernel(lanes="n")
    def checked(first: In[f32, "n"], second: In[f32, "n"], z: Out[i32, "n"]):
        z[global_id()] = 100 // i32(second[global_id()])
        assert first[global_id()] != 231

    def halves(x):
        both = np.zeros(2 * N, np.float32, like=x)
        saxpy(2, x, x, both[:N])
        atlasasm.compile(mirror, threads=1)(x=x, z=both[N:])
        return checked(both[:N], both[N:])

    same_fault(halves, "the assertion fails", np.arange(1, N + 1, dtype=np.float32))


def test_a_loop_that_never_ends_does_not_hide_an_earlier_fault():
    @kernel(lanes="n")
    def validate(parents: In[i32, "n"]):
        assert parents[global_id()] != global_id()

    @kernel(lanes="n")
    def depths(parents: In[i32, "n"], z: Out[i32, "n"]):
        at, steps = i32(global_id()), 0
        while at >= 0:
            at, steps = parents[at], steps + 1
        z[global_id()] = steps

    def tree(parents):
        validate(parents)
        return depths(parents)

    parents = np.full(N, -1, np.int32)
    with pytest.raises(WorkloadError, match="validate might fault, and depths might loop forever"):
        atlasasm.workload(tree).schedule(fuse=["validate", "depths"])(parents)
    parents[[0, -1]] = N - 1
    same_fault(tree, "the assertion fails", parents)


def test_a_loop_in_place_has_an_edge_for_each_step():
    def steps(x):
        for _ in range(200):
            scale(0.5, x)

    graph = atlasasm.workload(steps)._trace(sample()).graph
    assert [(x.first, x.second) for x in graph.edges] == [*itertools.pairwise(graph.tasks)]


def overwrite_mirrored(x):
    z = mirror(x)
    scale(2, x)
    return z


def scale_by_a_result(x):
    return saxpy(saxpy(2, x[:1], x[:1]).reshape(()), x, x)


@kernel(lanes="n")
def accumulate(x: In[f32, "n"], z: Out[f32, "n"]):
    z[global_id()] += x[global_id()]


@kernel(lanes="n")
def centred(x: In[f32, "n"], z: Out[f32, "n"]):
    z[global_id()] = x[global_id()] - block_max(x[global_id()])


def after_a_merge(x):
    return saxpy(2, total := block_total(x), total)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda x: mirror(saxpy(2, x, x)),
            "mirror may read elements of saxpy.z that other lanes of saxpy write",
        ),
        (
            lambda x: saxpy(2, saxpy(2, x, x)[1:], x[1:]),
            "saxpy.2 may read elements of saxpy.z that other lanes of saxpy write",
        ),
        (overwrite_mirrored, "scale may overwrite elements of x that other lanes of mirror read"),
        (scale_by_a_result, "saxpy.2 takes a from saxpy.z, which saxpy writes"),
        (lambda x: accumulate(saxpy(2, x, x), x), "accumulate clears x, which saxpy uses"),
        (lambda x: centred(centred(x)), "centred has barriers, and centred.2 has barriers"),
        (
            lambda x: centred(saxpy(2, x, x)[:900]),
            "centred has barriers, so it must keep its 900 lanes, but saxpy needs 1000",
        ),
        (after_a_merge, "block_total merges into block_total.total, which saxpy uses"),
        (
            lambda x: atlasasm.compile(saxpy, timeout=60)(a=2, x=saxpy(2, x, x), y=x),
            "saxpy.2 has a timeout",
        ),
        (
            lambda x: atlasasm.compile(saxpy, threads=1)(a=2, x=saxpy(2, x, x), y=x),
            "saxpy and saxpy.2 differ in the option threads",
        ),
    ],
)
def test_a_schedule_that_cannot_fuse_is_refused_with_the_reason(function, reason):
    workload = atlasasm.workload(function)
    names = [x.name for x in workload._trace(sample()).graph.tasks]
    assert len(fused(function, sample())[0]) == 2
    with pytest.raises(WorkloadError) as caught:
        workload.schedule(fuse=names)(sample())
    if kind := {"mirror": "LayoutMismatch", "block_total": "UnmergedPartial"}.get(
        reason.split()[0]
    ):
        assert caught.value.kind == kind
        assert [x.reason for x in fused(function, sample())[1]] == [reason]
    else:
        assert caught.value.diagnostic.message.endswith(reason)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("lea r1, x[0]\ncvt.f32.u64 r0, r1", "uses an address as a number"),
        ("lea r1, x[0]\nlea r2, z[0]\nsetlt.u64 p0, r1, r2", "uses an address as a number"),
        (
            "lea r1, x[0]\nlea r2, z[0]\nsel.u64 r1, 1, r1, r2\nld.f32 r0, *r1",
            "chooses the array of an access as it runs",
        ),
        (
            "lea r1, [x + %gid*4]\nand.u64 r1, r1, -16\nld.f32 r0, *r1",
            "uses an address as a number",
        ),
        (
            "lea r1, x[0]\ncvt.i64.u64 r1, r1\nsub.i64 r2, r1, 8\nsetlt.i64 p0, r2, r1",
            "uses an address as a number",
        ),
        ("cvt.f32.u64 r0, x", "uses the handle of an array"),
        ("phase.adv 1", "uses the class extension"),
        ("activemask r1", "depends on which lanes of a warp run together"),
        ("mov.u32 r1, 2\ncall @down", "is recursive, or too long to analyse"),
        (
            "bra.eq.u64 %gid, n, @skip\nmov.f32 r1, 1\n@skip:\nadd.f32 r0, r0, r1",
            "may read a register that is empty or has another type",
        ),
    ],
)
def test_code_that_would_change_in_another_kernel_is_left_alone(code, reason):
    source = f"""
    .func down
        seteq.u32 p0, r1, 0
        ret.p0
        sub.u32 r1, r1, 1
        call @down
    .end
    .kernel odd
    .in x f32[n]
    .out z f32[n]
    .lanes n
        ld.f32 r0, x[%gid]
        {code}
        st.f32 z[%gid], r0
    .end
    """
    odd = atlasasm.compile(atlasasm.assemble(source))
    workload = atlasasm.workload(lambda x: odd(x=saxpy(2, x, x)))
    _, decisions = fuse_tasks(workload._trace(sample()).graph, Schedule())
    assert [x.reason for x in decisions] == [f"odd {reason}"]


def test_an_output_that_is_cleared_first_is_still_cleared():
    assert one_task(lambda x, z: scale(3, accumulate(x, z)), sample(), sample(seed=1))


@kernel(lanes="n")
def halve(x: In[f32, "n"], z: Out[f32, "n"]):
    value = x[global_id()]
    while abs(value) > 0.1:
        value /= 2
    z[global_id()] = value


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: halve(halve(x)), "halve and halve.2 have long loops, so they would gain little"),
        (lambda x: halve(saxpy(2, x, x)[:9]), "halve would leave most of the lanes idle"),
    ],
)
def test_fusion_that_would_not_pay_needs_a_schedule(function, reason):
    tasks, decisions = fused(function, sample())
    assert [x.reason for x in decisions] == [reason]
    assert one_task(function, sample(), fuse=[x.name for x in tasks])


def test_an_array_with_a_depth_is_not_fused_away():
    graph = atlasasm.workload(lambda x: scale(2, saxpy(2, x, x)))._trace(sample()).graph
    _, decisions = fuse_tasks(graph, Schedule(depth={"saxpy.z": 2}))
    assert [x.reason for x in decisions] == ["the schedule gives saxpy.z a depth"]


def test_a_long_chain_is_cut_unless_the_schedule_names_it():
    def long(x):
        for _ in range(40):
            x = saxpy(0.5, x, x)
        return x

    tasks, decisions = fused(long, sample(8))
    assert [len(x.parts) for x in tasks] == [32, 8]
    assert decisions[-1].reason == "one kernel would be too long to compile and run quickly"
    assert len(one_task(long, sample(8), fuse=["saxpy"]).parts) == 40
    assert len(fused(long, sample(8), fuse=False)[0]) == 40
