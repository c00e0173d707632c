"""Groups of tasks that run tile by tile, against plain calls."""

import ctypes
import functools
import random
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import atlasasm
from atlasasm.engines.cpu.stages import WINDOWS, StagedRecord
from atlasasm.lang import *
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.planner import make_plan
from atlasasm.workloads.tiling import accesses, scratch
from atlasasm.workloads.tiling.runs import halo_share
from atlasasm.workloads.tiling.step import TiledStep
from atlasasm.workloads.tiling.tiles import cut_into_tiles
from helpers.cuda_source import require_nvrtc
from helpers.engines import FAST_NATIVE, PLAIN_NATIVE, C
from helpers.tools import ROOT

POISON = 0xA5


def clamp(index, length):
    return min(max(index, 0), length - 1)


def stencil(x: In[u32, "h", "w"], up: i32, down: i32, y: Out[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    above, below = x[clamp(i - up, h), clamp(j + 1, w)], x[clamp(i + down, h), clamp(j - 1, w)]
    y[i, j] = 3 * above + 5 * below + 7 * x[i, j] + u32(i)


def inner(x: In[u32, "h", "w"], y: Out[u32, "h", "w"]):
    """It leaves the border as it is."""
    j, i = global_id(0), global_id(1)
    if 0 < i < h - 1 and j > 0:
        y[i, j] = x[i - 1, j] + 3 * x[i + 1, j - 1]


def update(x: In[u32, "h", "w"], y: InOut[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    y[i, j] = 9 * y[i, j] + x[clamp(i + 1, h), j]


def fork(x: In[u32, "h", "w"], y: Out[u32, "h", "w"], z: Out[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    y[i, j] = x[i, j] + 1
    z[i, j] = 3 * x[clamp(i - 1, h), j]


def splat(x: In[u32, "h", "w"], y: Out[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    atomic_add(y, (clamp(i + 1, h), j), x[i, j])
    atomic_add(y, (i, j), u32(1))


def halve(x: In[u32, "r", "w"], y: Out[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    y[i, j] = x[clamp(2 * i, r), j] + 3 * x[clamp(2 * i + 1, r), j]


def double(x: In[u32, "r", "w"], y: Out[u32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    y[i, j] = x[clamp(i // 2, r), j] + u32(i)


def count(x: In[u32, "h", "w"], bins: Out[u32, 8]):
    atomic_add(bins, x[global_id(1), global_id(0)] % 8, u32(1))


def least(x: In[u32, "h", "w"], rows: Out[u32, "h"]):
    atomic_min(rows, global_id(1), x[global_id(1), global_id(0)])


def total(x: In[u32, "h", "w"], result: Out[f32, 1]):
    atomic_add(result, 0, f32(x[global_id(1), global_id(0)]))


def scale(x: In[u32, "h", "w"], factor: f32, y: Out[f32, "h", "w"]):
    y[global_id(1), global_id(0)] = factor * f32(x[global_id(1), global_id(0)])


def flip(x: In[u32, "h", "w"], y: Out[u32, "h", "w"]):
    y[global_id(1), global_id(0)] = x[h - 1 - global_id(1), global_id(0)]


def scatter(x: In[u32, "h", "w"], y: Out[u32, "h", "w"]):
    y[x[global_id(1), global_id(0)] % h, global_id(0)] = 1 << 31


def look_up(x: In[u32, "h", "w"], table: In[u32, "n"], y: Out[u32, "h", "w"]):
    y[global_id(1), global_id(0)] = table[x[global_id(1), global_id(0)]]


def spin(x: In[u32, "h", "w"], y: Out[u32, "h", "w"]):
    value = x[global_id(1), global_id(0)]
    while value % 2:
        value += 2
    y[global_id(1), global_id(0)] = value


def spin_on_entry(x: In[u32, "h", "w"], table: In[u32, "n"], y: Out[u32, "h", "w"]):
    value = table[x[global_id(1), global_id(0)]]
    while value % 2:
        value += 2
    y[global_id(1), global_id(0)] = value


MERGES = {count: {"bins": "add"}, least: {"rows": "min"}, total: {"result": "add"}}


@functools.cache
def made(function, rows=2, threads=3, engine="native", **options):
    options |= {"merge": MERGES[function]} if function in MERGES else {}
    options |= {"block": (16, rows), "threads": threads, "engine": engine}
    return kernel(lanes="w, h", nowarn="partial-block", **options)(function)


def picture(height=40, width=21, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 32, (height, width), np.uint32)


def plan_of(function, *arguments, **choices):
    workload = atlasasm.workload(function).schedule(**{"fuse": False, **choices})
    return make_plan(workload._trace(*arguments).graph, workload._schedule)


@pytest.fixture(autouse=True)
def tiled_runs(monkeypatch):
    """The steps that have run tile by tile. All that they must set themselves holds garbage."""
    steps, running, run_step, run_record = [], threading.local(), TiledStep.run, StagedRecord.run

    def poison_outputs(step, memory, scalars):
        for number in step.initialised:
            memory[number].reshape(-1).view(np.uint8).fill(POISON)
        running.step = step
        run_step(step, memory, scalars)

    def poison_windows(record):
        (bound, *_) = running.step._bound.values()
        for address in record._own_values[:, WINDOWS].tolist():
            ctypes.memset(address, POISON, bound.window_bytes)
        steps.append(running.step)
        # Threads would hardly join so short a launch.
        record._code.nanoseconds_a_block = 1e9
        return run_record(record)

    monkeypatch.setattr(TiledStep, "run", poison_outputs)
    monkeypatch.setattr(StagedRecord, "run", poison_windows)
    return steps


def outcome(function, arguments):
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    results = function(*copies)
    results = results if isinstance(results, tuple) else (results,)
    return [np.asarray(x).tobytes() for x in (*results, *copies) if x is not None]


def compare(function, *arguments, tile=4, calls=2):
    workload = atlasasm.workload(function).schedule(fuse=False, tile=tile)
    expected = outcome(function, arguments)
    for _ in range(calls):
        assert outcome(workload, arguments) == expected


def chain(x, threads=3, engine="native"):
    step = made(stencil, threads=threads, engine=engine)
    return step(step(step(x, 1, 1), 2, 0), 0, 3)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("tile", [1, 6, 1000])
def test_a_chain_of_stencils_never_has_whole_intermediates(tiled_runs, tile, threads):
    def by_numpy(x, up, down):
        i, j = np.indices(x.shape)
        padded = np.pad(x, 3, mode="edge")
        return (
            3 * padded[i + 3 - up, j + 4] + 5 * padded[i + 3 + down, j + 2] + 7 * x + i.astype("u4")
        )

    x = picture(301)
    workload = atlasasm.workload(lambda x: chain(x, threads)).schedule(fuse=False, tile=tile)
    assert np.array_equal(workload(x), by_numpy(by_numpy(by_numpy(x, 1, 1), 2, 0), 0, 3))
    (step,) = tiled_runs
    assert len(step.private) == 2 and step.threads == (threads if tile < 1000 else 1)
    assert tile == 1000 or step.scratch_bytes < threads * x.nbytes / 4


def test_tiles_are_plain_data():
    graph = plan_of(chain, picture(12, 4)).traced
    tiling = cut_into_tiles(graph, graph.tasks, 3)
    assert (tiling.rows, tiling.count) == (4, 3)
    assert tiling.bounds.tolist() == [[0, 4, 6, 6], [0, 4, 6, 6], [0, 2, 4, 6]]
    assert tiling.firsts.tolist() == [[0, 1, 3], [0, 2, 4], [0, 2, 4]]
    assert tiling.slabs(0, 1) == range(4, 6) and tiling.slabs(0, 1, is_first=True) == range(1, 6)
    (first,) = graph.tasks[0].written_arrays
    assert [(x // 16).tolist() for x in tiling.window(first)] == [[0, 6, 12], [8, 12, 12]]
    assert not tiling.ordered_arrays


def test_a_result_that_later_tasks_read_is_copied_out(tiled_runs):
    def function(x):
        y, z = made(fork)(x)
        return y, made(stencil)(made(inner)(z), 1, 1), made(stencil)(y, 3, 0)

    compare(function, picture())
    assert tiled_runs[0].threads == 3 and len(tiled_runs[0].tiling.exported) == 1


def test_tiles_clear_what_no_lane_stores(tiled_runs):
    compare(lambda x: made(inner)(made(inner)(made(splat)(x))), picture())
    assert len(tiled_runs[0].private) == 2 and len(tiled_runs[0].initialised) == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_steps_between_two_of_the_callers_arrays(tiled_runs, threads):
    def function(a, b):
        for _ in range(3):
            made(inner, threads=threads)(a, b)
            made(update, threads=threads)(b, a)

    compare(function, picture(300), picture(300, seed=1))
    step = tiled_runs[0]
    assert (
        len(step.tasks) == 6 and step.threads == threads and bool(step.runs.seams) == (threads > 1)
    )


def test_pictures_of_several_sizes(tiled_runs):
    def function(x):
        return made(double, 3)(made(stencil)(made(halve)(x, h=31), 1, 1), h=61)

    compare(function, picture(61))
    assert len(tiled_runs[0].private) == 2 and tiled_runs[0].tiling.count > 8


@pytest.mark.parametrize("consumer", [count, least, total])
def test_a_reduction_takes_each_lane_once(tiled_runs, consumer):
    def function(x):
        y = made(stencil)(x, 1, 1)
        return made(consumer)(y), made(stencil)(y, 2, 2)

    compare(function, picture(200))
    assert len(tiled_runs[0].tasks) == 3 and tiled_runs[0].threads == 3


def test_scalars_and_arrays_change_between_calls(tiled_runs):
    def function(x, factor):
        return made(scale)(made(stencil)(x, 1, 1), factor)

    workload = atlasasm.workload(function).schedule(fuse=False, tile=4)
    for seed in range(3):
        arguments = picture(seed=seed), seed + 0.5
        assert outcome(workload, arguments) == outcome(function, arguments)
    assert tiled_runs[0] is tiled_runs[2] and len(tiled_runs[0]._bound) == 1


def test_threads_may_call_at_once(tiled_runs):
    workload, right = atlasasm.workload(chain).schedule(fuse=False, tile=2), []

    def call(x):
        right.extend(np.array_equal(workload(x), chain(x)) for _ in range(10))

    callers = [threading.Thread(target=call, args=(picture(900, seed=n),)) for n in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            action(caller)
    assert right == [True] * 30 and len(tiled_runs) == 30


def test_all_workloads_take_turns_with_one_scratch_memory(tiled_runs, monkeypatch):
    monkeypatch.setattr(scratch, "_idle", [])
    compare(lambda x: chain(made(flip)(chain(x))), picture())
    compare(chain, picture(90))
    assert len(set(tiled_runs)) == 3 and len(scratch._idle) == 1


def test_windows_as_large_as_arrays_are_not_kept(tiled_runs, monkeypatch):
    monkeypatch.setattr(scratch, "_idle", [])
    compare(chain, picture(1100, 1024), tile=2000, calls=1)
    assert tiled_runs and not scratch._idle


UNDER_A_LIMIT = """
import resource, runpy
import numpy as np
import atlasasm

def address_space():
    return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

def function(x):
    for _ in range(6):
        x = blur(picture=x)
    return x

blur = atlasasm.compile(runpy.run_path("examples/edges.py")["blur"].program, threads=1)
workload, x = atlasasm.workload(function).schedule(tile=8), np.ones((4096, 2560), np.float32)
wanted = function(x)[-1].copy()
workload._trace(x)
resource.setrlimit(resource.RLIMIT_AS, (address_space() + 9 * x.nbytes // 2, -1))
assert np.array_equal(workload(x)[-1], wanted)
np.empty((3, *x.shape), x.dtype)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs ulimit -v")
def test_windows_take_little_address_space_and_keep_none():
    subprocess.run([sys.executable, "-c", UNDER_A_LIMIT], check=True, cwd=ROOT)


def test_without_address_space_for_windows_the_tasks_run_whole(tiled_runs, monkeypatch):
    def refuse(size):
        raise OSError("Cannot allocate memory")

    monkeypatch.setattr(scratch, "_idle", [])
    monkeypatch.setattr(scratch, "reserved_pages", refuse)
    compare(lambda x: made(inner)(chain(x)), picture())
    assert not tiled_runs


def test_a_group_keeps_what_another_task_wrote_to_its_array(tiled_runs):
    def function(x):
        both = np.zeros((2 * len(x), x.shape[1]), x.dtype, like=x)
        made(inner)(x, both[: len(x)])
        made(flip, engine="vector")(x, both[len(x) :])
        return chain(both)

    compare(function, picture())
    assert tiled_runs


@kernel(lanes="n", engine="native")
def shrink(x: In[u32, "n"], a: u64, b: u64, y: Out[u32, "n"]):
    y[global_id()] = x[u64(global_id()) * (a - 1) // a * (b - 1) // b] + 1


@pytest.mark.parametrize("a", [3_000_017, 100_000_007])
def test_a_pitch_with_a_huge_denominator(tiled_runs, a):
    x = np.arange(1 << 20, dtype=np.uint32)
    compare(lambda x: shrink(shrink(x, 2, 3), a, a + 12), x, tile=4096, calls=1)
    assert tiled_runs[0].private and tiled_runs[0].tiling.count == 256


def generated(seed):
    """Some launches on three arrays of the caller's, with fresh or reused outputs."""
    rng = random.Random(seed)
    threads, in_place = rng.choice([1, 3, 3]), rng.choice([0, 0, 0.3, 1])
    height, width, choices = rng.randint(1, 150), rng.randint(1, 40), rng.random()

    def function(*given):
        rng, arrays, results = random.Random(choices), [*given], []
        for _ in range(rng.randint(2, 7)):
            x = arrays[-1] if rng.random() < 0.7 else rng.choice(arrays)
            other = rng.choice([y for y in arrays if y is not x])
            output = [other] if rng.random() < in_place else []
            kind = rng.choice([stencil] * 4 + [inner, update, fork, splat, halve, least, total])
            launch = made(kind, rng.choice([2, 3]) if kind is stencil else 2, threads)
            if kind is stencil:
                arrays.append(launch(x, rng.randint(-1, 4), rng.randint(0, 4), *output))
            elif kind is halve:
                arrays.append(made(double, 3, threads)(launch(x, h=-(-height // 2)), h=height))
            elif kind is fork:
                arrays += launch(x, *output)
            elif kind in MERGES:
                results.append(launch(x))
            else:
                arrays.append(launch(x, other) if kind is update else launch(x, *output))
        return arrays[-1], *results, *(x for x in arrays if rng.random() < 0.15)

    return function, [picture(height, width, seed + n) for n in range(3)], rng.randint(1, 12)


@pytest.mark.parametrize("seed", range(16))
def test_generated_chains(tiled_runs, seed):
    for number in range(8 * seed, 8 * seed + 8):
        function, arrays, tile = generated(number)
        compare(function, *arrays, tile=tile)
    assert len(tiled_runs) > 8


@pytest.mark.parametrize("threads", [1, 3])
def test_the_fault_is_that_of_plain_calls(tiled_runs, threads):
    def function(x, first, second):
        launch = made(look_up, threads=threads)
        return launch(launch(x, first), second)

    x, table = np.zeros((40, 21), np.uint32), np.array([1, 7], np.uint32)
    x[0, 0], x[33, 5] = 1, 9  # a tile meets the later kernel's fault first
    workload, messages = atlasasm.workload(function).schedule(fuse=False, tile=2), []
    for call in (function, workload):
        with pytest.raises(atlasasm.Fault) as caught:
            call(x, table, table)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and "table[9]" in messages[0] and tiled_runs
    assert (workload(x * 0, table, table) == 7).all()


def test_a_fault_stops_a_thread_that_would_never_end(tiled_runs):
    x = np.zeros((40, 21), np.uint32)
    x[0, 0], x[2:] = 2, 1
    table = np.array([0, 0, 1], np.uint32)
    workload = atlasasm.workload(lambda x, table: made(spin_on_entry)(made(fork)(x)[0], table))
    with pytest.raises(atlasasm.Fault, match=r"table\[3\]"):
        workload.schedule(fuse=False, tile=2)(x, table)
    assert tiled_runs


def test_ctrl_c_stops_every_thread(tiled_runs):
    workload = atlasasm.workload(lambda x: made(spin)(made(inner)(x))).schedule(fuse=False, tile=2)
    x = np.zeros((40, 21), np.uint32)
    workload(x)
    x[:, ::2] = 1
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        workload(x)
    assert len(tiled_runs) == 2 and not workload(x * 0).any()


@kernel(grid="n / 32", block=32, engine="native")
def reverse(x: In[u32, "n"], waits: i32, y: Out[u32, "n"]):
    held = shared(u32, 32)
    held[lane_id()] = x[global_id()]
    if waits:
        barrier()
    y[global_id()] = held[31 - lane_id()]


def test_the_race_guard_sees_each_kernel(tiled_runs):
    def function(x, waits):
        return reverse(reverse(reverse(x, 1), waits), 1)

    compare(function, picture().reshape(-1)[:640], 1, tile=64, calls=5)
    assert len(tiled_runs[0].tasks) == 3
    with pytest.raises(atlasasm.Fault, match="race"):
        atlasasm.workload(function).schedule(fuse=False, tile=64)(np.arange(640, dtype="u4"), 0)


CUDA = """
__device__ __noinline__ float at(const float *x, int index) { return x[index]; }
__global__ void smooth(const float *x, float *y, int w, int h) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < h && j < w)
        y[i * w + j] = x[max(i - 1, 0) * w + j] * 0.3f + at(x, min(i + 1, h - 1) * w + j);
}
"""


@pytest.mark.parametrize("opt", [0, None])
def test_cuda_kernels(tiled_runs, tmp_path, opt):
    """Without the optional passes, `at` finds its buffer in the handle table."""
    require_nvrtc()
    (tmp_path / "smooth.cu").write_text(CUDA)
    smooth = atlasasm.compile(atlasasm.load(tmp_path / "smooth.cu"), threads=3, opt=opt)[
        (2, 50), (16, 4)
    ]

    def function(x, y):
        between = np.zeros_like(x)
        smooth(x, between, 21, 199)
        smooth(between, y, 21, 199)

    compare(function, picture(199).astype(np.float32), np.ones((199, 21), np.float32))
    assert tiled_runs[0].tiling.count == 50 and tiled_runs[0].private
    (bound,) = tiled_runs[0]._bound.values()
    assert bool(bound.kernels[0].packer.table_words) == (opt == 0)


GATHER = """
.in  x u32[n]
.out y u32[n]
.lanes n
.block 32
    and.u64 r0, %gid, 3
    bra.eq.u64 r0, 0, @done
    xor.u64 r0, %gid, 21
    rem.u64 r0, r0, 32
    mad.u64 r0, %block, 32, r0
    ldg.u32 r1, x[r0]
    stg.u32 y[%gid], r1
@done:
    exit
"""


@pytest.mark.parametrize("setup", [PLAIN_NATIVE, FAST_NATIVE, C], ids=str, indirect=True)
def test_other_code_for_the_same_kernels(tiled_runs, setup):
    step = setup.compile(made(stencil, 8).program, threads=2)
    compare(lambda x: step(x=step(x=x, up=1, down=1), up=9, down=0), picture(300, 100))
    assert tiled_runs


def test_inactive_lanes_may_read_far_from_a_window(tiled_runs):
    gather = atlasasm.compile(atlasasm.assemble(GATHER), engine="native")
    compare(lambda x: gather(x=gather(x=x)), np.arange(1 << 22, dtype="u4"), tile=4096, calls=1)
    assert tiled_runs[0].private


def test_a_wrong_footprint_harms_only_windows(tiled_runs, monkeypatch):
    def mistaken(task):
        return footprints_of(task)._replace(operands=footprints_of(honest).operands)

    x = picture(20_000)
    (honest,) = plan_of(lambda x: made(scale)(x, 1), x).traced.tasks
    monkeypatch.setattr(accesses, "footprints_of", mistaken)
    workload = atlasasm.workload(lambda x: made(flip)(made(scatter)(x)))
    workload.schedule(fuse=False, tile=2)(x)
    assert tiled_runs[0].private and np.array_equal(x, picture(20_000))


def refusal(function, *arguments, **choices):
    (decision,) = (
        x for x in plan_of(function, *arguments, **choices).decisions if x.action != "relayout"
    )
    assert decision.action == "tile" and not decision.is_done
    return decision.reason


@pytest.mark.parametrize(
    ("consumer", "reason"),
    [
        (made(flip), "what flip may read of inner.y does not advance with its blocks"),
        (made(inner, engine="vector"), "inner.2 runs on the engine vector, which takes only whole"),
        (made(inner, timeout=9), "inner.2 has a timeout, which is for a whole launch"),
        (made(inner, 64), "inner.2 has a single block, so all would be one tile"),
    ],
)
def test_a_decision_says_why_not(consumer, reason):
    assert reason in refusal(lambda x: consumer(made(inner)(x)), picture(width=8), tile=4)


def test_a_named_group_is_required():
    def function(x):
        return made(flip)(made(stencil)(made(inner)(x), 1, 1))

    plan = plan_of(function, picture(), tile={("inner", "stencil"): 5})
    assert [(x.tasks, x.reason) for x in plan.decisions if x.action == "tile"] == [
        (("inner", "stencil"), "in 7 tiles of 6 rows")
    ]
    with pytest.raises(WorkloadError, match=r"tile stencil and flip: .* flip needs it replicated"):
        plan_of(function, picture(), tile=["stencil", "flip"])
    assert [x.action for x in plan_of(function, picture(), tile=False).decisions] == ["relayout"]


@pytest.mark.parametrize("last", [atlasasm.ops.max, atlasasm.fuse(lambda x: x + 1)])
def test_a_tiles_size_counts_rows_whichever_launch_is_last(last):
    def tiles(tile, width):
        x = np.empty((256, width), "u4")
        return str(plan_of(lambda x: last(made(inner)(x)), x, tile=tile).steps[0].tiling)

    assert (tiles(8, 2048), tiles(64, 2048)) == ("32 tiles of 8 rows", "4 tiles of 64 rows")
    assert re.fullmatch("4 tiles of about 6[4-6] rows", tiles(64, 2001))


def test_by_default_only_what_gains_is_tiled():
    def function(x):
        return made(inner)(made(inner)(x))

    assert "stays in the cache anyway" in refusal(function, picture())
    assert "a thread's share of the cache" in refusal(function, np.empty((64, 1 << 19), "u4"))
    assert "a whole array is only 4 MiB" in refusal(function, np.empty((32, 1 << 15), "u4"))
    (step,) = plan_of(function, np.empty((4096, 4096), "u4")).steps
    assert step.scratch_bytes < 3 << 20


def test_by_default_no_thread_is_left_with_most_of_the_work():
    def part(x):
        y = made(inner)(x)
        return y, made(inner)(y[:2048])

    x = np.empty((4096, 1024), "u4")
    assert refusal(part, x) == "much of inner would be in a single tile"
    serial = made(inner, threads=1)
    assert refusal(lambda x: serial(made(inner)(x)), x) == "inner.2 has fewer threads"


def test_by_default_windows_are_not_made_only_to_be_copied():
    def kept(x):
        return (y := made(inner)(x)), made(inner)(y)

    def read_twice(x):
        y = made(inner)(x)
        return made(update)(y, made(inner)(y))

    x = np.empty((4096, 1024), "u4")
    assert "copying them out would gain nothing" in refusal(kept, x)
    assert [len(step.tasks) for step in plan_of(read_twice, x).steps] == [3]


def test_by_default_a_long_loop_is_not_repeated_for_halos():
    x = np.empty((2048, 2048), "u4")
    assert "computing halos twice" in refusal(lambda x: made(inner, 8)(made(spin, 8)(x)), x)
    for first, second in ((inner, inner), (spin, spin)):
        plan = plan_of(lambda x, f=first, g=second: made(g, 8)(made(f, 8)(x)), x)
        assert [type(step) for step in plan.steps] == [TiledStep]


@pytest.mark.parametrize("threads", [1, 3])
def test_many_time_steps_make_groups_whose_halos_pay(threads):
    def function(x):
        for _ in range(60):
            x = made(inner, 8, threads)(x)
        return x

    steps = plan_of(function, np.empty((2048, 1024), "u4")).steps
    assert 4 <= len(steps) <= 15
    assert all(threads == 1 or halo_share(x.tiling) <= 0.05 for x in steps if x.tasks[1:])
