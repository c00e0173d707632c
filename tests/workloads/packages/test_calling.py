"""C programs that call a built workload get what plain calls give."""

import functools
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from helpers.packages import STRICT, built, output_of, require, unpack
from helpers.tools import require_c_library
from helpers.workload_packages import Host

PIPELINES = Path(__file__).with_name("pipelines.py")
FRONT_ENDS = PIPELINES.with_name("front_ends.py")
OK, REFUSED, FAULTED = range(3)
SANITISED = "-fsanitize=address,undefined"


@functools.cache
def _names(file):
    return runpy.run_path(str(file))


def plain(name, *arguments, file=PIPELINES):
    return _names(file)[name].__wrapped__(*arguments)


def host_for(name, words, target="native", *flags, **options):
    require(target)
    shutil.copy(PIPELINES, ".")
    return Host(
        built("pipelines.py", target, "package", "-k", name, *words.split()), *flags, **options
    )


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_gives(outcome, **expected):
    assert outcome.status == OK, outcome.message
    for name, array in expected.items():
        assert outcome.arrays[name].tobytes() == np.asarray(array).tobytes(), name


def groups(host):
    return [step["tasks"] for step in host.workload["steps"]]


@pytest.mark.parametrize("target", ["native", "cuda"])
def test_a_fused_chain_follows_its_scalar(here, target):
    host, (x, y) = host_for("chain", "n=1001", target), random(2, 1001)
    assert len(groups(host)) == 1 and host.workload["workspace_bytes"] == 0
    assert_gives(host.call({"x": x, "y": y}), result=plain("chain", x, y, 2.5))
    a = np.float32(-0.3)
    assert_gives(host.call({"x": x, "y": y, "a": a}), result=a * (2 * (a * x + y) + y) + x)


def test_temporaries_share_the_workspace(here):
    host, x = host_for("repeated", "x=f32[1000] steps=5 -O0"), random(1000)
    assert len(groups(host)) == 15 and host.workload["workspace_bytes"] < 4 * x.nbytes
    for workspace in (False, True):
        assert_gives(host.call({"x": x, "workspace": workspace}), result=plain("repeated", x, 5))
    refused = host.call({"x": x}, at={"workspace": ("x", 0)})
    assert refused.status == REFUSED and "shares memory with workspace" in refused.message


@pytest.mark.parametrize("target", ["aarch64-sve2", "opencl"])
def test_stencils_run_as_tiles_on_a_cpu(here, target):
    host, x = host_for("stencils", "x=f32[203,37]", target), random(203, 37)
    if target == "opencl":
        assert len(groups(host)) == 3
    else:
        (step,) = host.workload["steps"]
        assert (step["tiles"], len(step["windows"])) == (51, 2)
    for threads in (1, 3, 64):
        assert_gives(host.call({"x": x}, threads=threads), result=plain("stencils", x))


def test_a_pipeline_runs_as_tiles(here):
    host, x = host_for("piped", "x=f32[2048,1024]", compiler="g++"), random(2048, 1024)
    assert [len(x["windows"]) for x in host.workload["steps"]] == [2]
    assert_gives(host.call({"x": x}), result=plain("stencils", x))


def test_tiles_merge_sums_and_keep_an_intermediate_result(here):
    require_c_library("stdio.h", SANITISED)
    host, x = host_for("summary", "x=f32[20011] -O0", "c", SANITISED), random(20011)
    assert [len(tasks) for tasks in groups(host)] == [4]
    for threads in (1, 5):
        assert_gives(host.call({"x": x}, threads=threads), **plain("summary", x)._asdict())


def test_threads_share_tiles_that_work_in_place(here):
    host, arrays = host_for("leapfrog", "x=f32[50000] y=f32[50000]"), random(2, 50000)
    (step,) = host.workload["steps"]
    assert step["seams"] > 0
    plain("leapfrog", *(expected := arrays.copy()))
    for threads in (1, 4):
        outcome = host.call(dict(zip("xy", arrays, strict=True)), threads=threads)
        assert_gives(outcome, x=expected[0], y=expected[1])


@pytest.mark.parametrize("name", ["fused_lookups", "tiled_lookups"])
def test_a_group_reports_the_first_fault_of_plain_calls(here, name):
    host = host_for(name, "x=f32[10] first=i32[3000] second=i32[3000]")
    assert len(groups(host)) == 1
    x, (first, second) = random(10), np.random.default_rng(0).integers(0, 10, (2, 3000), np.int32)
    arguments = {"x": x, "first": first, "second": second}
    assert_gives(host.call(arguments), result=x[first] + x[second])
    # The group comes to the second kernel's fault long before the first one's.
    for places, index, task in [(second, 5, "gather.2"), (first, 2900, "gather")]:
        places[index] = 77
        with pytest.raises(atlasasm.Fault) as caught:
            plain(name, x, first, second)
        fault, outcome = caught.value, host.call(arguments, threads=1)
        assert outcome[:5] == (FAULTED, fault.kind, fault.line, fault.block, fault.lane)
        assert fault.block * 256 + fault.lane == index
        assert f"with 77 (in {task}, called at pipelines.py:" in outcome.message


def test_arguments_may_overlap_as_in_plain_calls(here):
    host = host_for("in_place", "x=f32[600] y=f32[600] -O0")
    assert [x["role"] for x in host.workload["arguments"]] == ["inout", "in", "result"]
    for shift in (None, 0, 5):
        x, y = random(2, 600)
        at = {} if shift is None else {"y": ("x", 4 * shift)}
        outcome = host.call({"x": x, "y": y}, at=at)
        if at:
            untouched = np.full(4 * shift, 0xA5, np.uint8).view(np.float32)
            whole = np.concatenate([x, untouched])
            x, y = whole[:600], whole[shift:]
        assert_gives(outcome, x=x, result1=plain("in_place", x, y)[1])
    x, y = random(2, 600)
    outcome = host.call({"x": x, "y": y}, at={"result1": ("y", 8)})
    assert_gives(outcome, x=x, result1=plain("in_place", x, y)[1])
    refused = host.call({"x": x, "y": y}, at={"result1": ("x", 8)})
    assert refused.status == REFUSED and "result1 shares memory with x" in refused.message
    assert_gives(refused._replace(status=OK), x=x)


def test_a_timeout_ends_the_whole_call(here):
    host, x = host_for("endless", "x=f32[4000]"), random(4000)
    assert len(groups(host)) == 1
    assert_gives(host.call({"x": x}), result=plain("endless", x))
    x[2000] = 1e30
    for threads in (1, 4):
        assert host.call({"x": x}, threads=threads, timeout=0.05)[:2] == (FAULTED, "Timeout")
    assert host.call({"x": random(4000)}, timeout=1e-9)[:2] == (FAULTED, "Timeout")


def test_a_kernel_is_built_for_each_of_its_blocks(here):
    host, x = host_for("two_blocks", "x=f32[500] -O0"), random(500)
    assert host.workload["kernels"] == ["block_numbers", "block_numbers_2"]
    wide, narrow = (np.arange(500) // np.array([[128], [32]])).astype(np.float32)
    assert_gives(host.call({"x": x}), result=x + wide + narrow)


def test_captured_arrays_are_embedded(here):
    host, places = host_for("captured", "places=i32[9] -O0"), np.arange(9, dtype=np.int32) * 5
    sums = places.astype(np.float32) ** 1.5 + np.float32(0.25)
    assert_gives(host.call({"places": places}), sums=sums, part=np.float32([1, 2]))


def test_a_stored_package_runs(here):
    require("x86-64-v2", to_run=True)
    unpack(PIPELINES.with_name("format-1.tar.xz"), here)
    (x, y), a = random(2, 300), np.float32(2.5)
    assert_gives(Host("package").call({"x": x, "y": y}), result=a * (2 * (a * x + y) + y) + x)


def test_threads_bad_calls_and_failed_allocations(here):
    require_c_library("stdio.h", SANITISED)
    shutil.copy(PIPELINES, ".")
    lookups = "x=f32[10]", "first=i32[3000]", "second=i32[3000]"
    options = []
    for name, words in (("summary", ["x=f32[20011]"]), ("fused_lookups", lookups)):
        code = built("pipelines.py", "native", name, "-O0", "-k", name, *words) / "codegen/native"
        options += ["-I", code, *code.glob("*.o")]
    wrapped = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=pthread_create"
    source = PIPELINES.with_name("stress.c")
    output_of("gcc", *STRICT, SANITISED, wrapped, source, *options, "-pthread", "-lm")
    assert output_of(Path("a.out").resolve()).splitlines() == [
        "error: the arguments of summary are NULL [InvalidArgument]",
        "error: timeout takes seconds from 0 up [InvalidArgument]",
        "error: summary is a workload, so its only options are `threads` and `timeout` "
        "[InvalidLaunchConfig]",
        "error: total shares memory with least [InvalidArgument]",
        "error: middle is NULL [InvalidArgument]",
        "error: x must be aligned to 4 bytes [InvalidArgument]",
    ]


def test_assembly_fused_functions_ops_and_records(here):
    words = "x=f32[64]", "a=f32", "matrix=f32[8,5]", "-O0"
    host = Host(built(FRONT_ENDS, "native", "package", "-k", "mixed", *words), compiler="clang")
    particles = np.zeros(9, _names(FRONT_ENDS)["PARTICLE"])
    particles["mass"], particles["charge"] = range(9), 7
    arguments = {"x": random(64) / 9, "a": np.float32(1.7), "matrix": random(8, 5)}
    arguments["particles"] = particles
    for more in ({}, {"doubles": False}):
        results = plain("mixed", *(arguments | more).values(), file=FRONT_ENDS)
        named = {f"result{place}": result for place, result in enumerate(results)}
        assert_gives(host.call(arguments | more), **named)
    refused = host.call(arguments, at={"result1": ("x", 16)})  # result3 is a part of x
    assert refused.status == REFUSED and "result1 shares memory with x" in refused.message


def test_cuda_kernels_keep_their_launches_and_pointers(here):
    require("cuda")
    host = Host(built(FRONT_ENDS, "native", "package", "-k", "cuda", "x=f32[256]", "a=f32"))
    assert len(host.workload["kernels"]) == 4
    x, a = random(256), np.float32(0.3)
    expected = a * x.reshape(4, 64)[:, ::-1] + 3
    expected = (2 * expected.reshape(8, 32)[:, ::-1] + 3).ravel()
    fused = plain("cuda", x, a, file=FRONT_ENDS)  # NVRTC contracts the products
    expected[4:14] *= 10
    expected[32:64] -= 0.5
    expected[64:96] += 4 * (x[:32] > 0)
    assert np.allclose(fused, expected)
    assert_gives(host.call({"x": x, "a": a}), result=fused)
