"""`atlas-build` on a workload: its words, its errors, and what its package says."""

import os
import shutil
import textwrap
from pathlib import Path

import pytest

import atlasasm
from helpers.packages import atlas_build_command, built, contents, manifest_of, unpack
from helpers.tools import run_command

PIPELINES = Path(__file__).with_name("pipelines.py")
PRELUDE = """\
import itertools
import numpy as np
import atlasasm
from atlasasm.lang import *

@kernel(lanes="n")
def scale(x: In[f32, "n"], a: f32, y: Out[f32, "n"]):
    y[global_id()] = a * x[global_id()]

"""


def write(parameters, body, top=""):
    """The function's body starts on line 13."""
    function = f"@atlasasm.workload\ndef run({parameters}):\n{textwrap.indent(body, '    ')}\n"
    Path("flow.py").write_text(f"{PRELUDE}{top}\n{function}")


def build(words):
    """For the target that is the quickest to build for."""
    return built("flow.py", "opencl", "package", "-O0", "-k", "run", *words.split())


def failure(words):
    status, _, errors = atlas_build_command("flow.py", "--target", "c", "-o", "out", *words.split())
    assert not Path("out").exists()
    return status, errors


def test_the_header_states_what_is_fixed(here):
    write(
        'x: In[f32, "h", "w + 1"], steps, a: f32 = 0.5, b=3, *, result=None, mode="up"',
        "for _ in range(steps):\n    x = scale(scale(x.ravel(), a), b)\nreturn x",
    )
    package = build("h=2 w=4 steps=2 b=f32")
    header = (package / "codegen/opencl/run.h").read_text()
    assert header.startswith(
        "/* The workload run, for the shapes below. Written by atlas-build. */\n"
        "/* It is built for result = None. */\n"
        "/* It is built for mode = 'up'. */\n"
        "/* It is built for steps = 2. */\n"
    )
    assert (
        "    const float *x; /* x: f32[2, 5] */\n"
        "    float a; /* a: f32 = 0.5 */\n"
        "    float b; /* b: f32 = 3.0 */\n"
        "    float *result; /* result: f32[10], a result */\n"
    ) in header
    workload = manifest_of(package)["workload"]
    assert [x["name"] for x in workload["tasks"]] == ["scale", "scale.2", "scale.3", "scale.4"]
    assert workload["function"] == "run_launch" and workload["kernels"] == ["scale"]


def test_a_dataclass_names_its_results(here):
    top = 'import dataclasses; Pair = dataclasses.make_dataclass("Pair", ["half", "twice"])'
    write("x", "return Pair(scale(x, 0.5), scale(x, 2))", top)
    arguments = manifest_of(build("x=f32[4]"))["workload"]["arguments"]
    assert [x["field"] for x in arguments] == ["x", "half", "twice"]


def test_the_graph_is_written_before_and_after_scheduling(here):
    write("x, a", "return scale(scale(x[2:], a), 2)")
    Path("flow.py").write_text(Path("flow.py").read_text() + "run = run.schedule(tile=False)\n")
    package = build("x=f32[12] a=f32")
    assert (package / "ir/graph-traced.txt").read_text() == (
        "arrays\n"
        "  x          f32[12]  given\n"
        "  a          f32      given\n"
        "  scale.y    f32[10]  temporary\n"
        "  scale.2.y  f32[10]  result\n"
        "\n"
        "tasks\n"
        "  scale(a=a, x=x[2:12]) -> scale.y\n"
        "    10 lanes in blocks of 256, at flow.py:13\n"
        "  scale.2(a=2.0, x=scale.y) -> scale.2.y\n"
        "    10 lanes in blocks of 256, at flow.py:13\n"
    )
    scheduled = (package / "ir/graph-scheduled.txt").read_text()
    assert "scale.y    f32[10]  never stored" in scheduled
    assert "in place of scale and scale.2\n\ndecisions\n  fused: scale and scale.2" in scheduled
    workload = manifest_of(package)["workload"]
    assert workload["tasks"][-1]["replaces"] == ["scale", "scale.2"]
    assert workload["schedule"].items() >= {"fuse": True, "tile": False}.items()


def test_the_manifest_has_the_layouts(here):
    write("x", "return scale(scale(x, 2)[::-1], 2)")
    workload = manifest_of(build("x=f32[1000]"))["workload"]
    edges = {(x["producer"], x["consumer"]): x for x in workload["layouts"]}
    split = {"distribution": "split", "axis": 0, "halo": 0, "order": "C", "place": "host"}
    assert edges[None, "scale"]["needed"] == edges["scale.2", None]["given"] == split
    assert "copy" in edges["scale", "relayout"]["relayouts"]


REFUSED = [
    ("x", "return scale(x, 1)", "", "run needs the type of x"),
    ("x", "return scale(x, 1)", "x=f33[4]", "none is named f33"),
    ("x", "return scale(x, 1)", "x=f32[-4]", "the shape of x takes whole numbers"),
    ("x", "return scale(x, 1)", "x=f32[99999999999999]", "x is too large"),
    ("x", "return scale(x, 1)", "x=data.npy", "x=data.npy is neither a type nor a value"),
    ("x", "return scale(x, 1)", "x=f32[4] xx=1", "no argument named xx"),
    ("x", "return scale(x, 1)", "x=f32[4,4]", "f32[n] has 1 dimension"),
    ("x, a=2.5", "return scale(x, a)", "x=f32[4]", "write a=f32 for an argument with that default"),
    ("x, a: float", "return scale(x, a)", "x=f32[4]", "run needs the type of a"),
    ("x, a: u8 = 300", "return scale(x, 1)", "x=f32[4]", "a is 300"),
    ('x: In[f32, "n"]', "return scale(x, 1)", "", "needs the size n, for the shape of x"),
    ('x: In[f32, "n"]', "return scale(x, 1)", "n=1.5", "n is a size"),
    ('x: In[f32, "n / 2"]', "return scale(x, 1)", "n=3", "n / 2 of x is no whole number"),
    ('x: In[f32, "n"]', "return scale(x, 1)", "n=3 x=f32[4]", "its annotation is f32[3]"),
    ("x", "return x", "x=f32[4]", "run launches no kernel"),
    ("x", "return scale(x, 1), 3", "x=f32[4]", "returns a value of type int"),
    ("x, a", "scale(x, 1, a.reshape(1))", "x=f32[1] a=f32", "scale changes a"),
    ("x", "return 1 / 0", "x=f32[4]", "flow.py:13:12: error: run raised ZeroDivisionError"),
]


@pytest.mark.parametrize(("parameters", "body", "words", "message"), REFUSED)
def test_what_cannot_be_built_is_explained(here, parameters, body, words, message):
    write(parameters, body)
    status, errors = failure(f"-k run {words}")
    assert status == 1 and message in errors


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return scale(x, 2 if a > 0 else 3)", "fix that with a=VALUE"),
        ("while scale(x, a)[0] > 1:\n    x = scale(x, a)", "a package holds only launches"),
        ("return scale(x, next(calls))", "gives scale other arguments at each call"),
        ("return scale(np.float32([next(calls)]), a)", "an array with other values at each call"),
        ("scale(x, a, np.zeros(4, np.float32))", "make it with np.zeros_like(x)"),
    ],
)
def test_nothing_is_frozen_in_silence(here, body, message):
    write("x, a", body, top="calls = itertools.count()")
    status, errors = failure("-k run x=f32[4] a=f32")
    assert status == 1 and errors.startswith("flow.py:13:")
    assert "[HostCode]" in errors and message in errors


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-k run x=f32[4] --block 8", 2, "--block is not for a workload"),
        ("-k run x=f32[4] -D A", 2, "-D is not for a workload"),
        ("-k run x=f32[4] saxpy.atl", 2, "give only flow.py"),
        ("x=f32[4]", 2, "or for a workload that -k names"),
        ("-k rum", 1, "did you mean run?"),
        ("-k helper", 1, "mark helper with @atlasasm.workload"),
    ],
)
def test_the_command_line_must_fit(here, words, status, message):
    write("x", "return scale(x, 1)", top="def helper(): pass")
    found, errors = failure(words)
    assert found == status and message in errors


@pytest.mark.parametrize("words", [[], ["-k", "scale"]])
def test_kernels_build_as_before_and_the_file_runs_once(here, words):
    write("x", "return scale(x, 1)", top="print('ran')")
    done = atlas_build_command("flow.py", "--target", "opencl", "-o", "package", *words)
    assert done == (0, "", "ran\n")
    assert "workload" not in manifest_of("package")
    assert Path("package/codegen/opencl/scale.h").exists()


def test_a_file_with_only_a_workload_needs_no_name(here):
    Path("kernels.py").write_text(PRELUDE)
    Path("flow.py").write_text(
        "import atlasasm\n@atlasasm.workload\ndef run(x):\n"
        "    from kernels import scale\n    return scale(x, 2)\n"
    )
    manifest = manifest_of(built("flow.py", "opencl", "package", "x=f32[4]"))
    assert manifest["workload"]["name"] == "run"
    assert [x["name"] for x in manifest["sources"]] == ["flow.py", "kernels.py"]


def test_a_launchs_warning_is_the_commands(here):
    Path("flow.py").write_text(
        PRELUDE.replace('(lanes="n")', "(block=None)").replace('"n"', "1")
        + "run = atlasasm.workload(lambda x: scale(x, 2))\n"
    )
    status, errors = failure("-k run x=f32[1] -Werror")
    assert status == 1 and errors.count("single-lane") == 1


def test_a_stored_package_opens_and_offers_its_kernels(here):
    """The sample stands for what users have built, so it is never made again."""
    unpack(PIPELINES.with_name("format-1.tar.xz"), here)
    program = atlasasm.load("package")
    assert len(program.kernels) == 2
    saxpy = atlasasm.compile(program, "saxpy", engine="vector")
    assert saxpy(a=3, x=[1, 2], y=[5, 5]).tolist() == [8, 11]
    with pytest.raises(atlasasm.AtlasError, match="the workload chain, which runs only from C"):
        atlasasm.compile(program, "chain")
    done = run_command("atlas-run", here / "package", "x=1,2,3,4")
    assert done.returncode == 1
    assert "call chain_launch of codegen/x86-64-v2/chain.h, or choose one of its" in done.stderr
    write("x", "return scale(x, 2)")
    assert manifest_of(build("x=f32[4]"))["workload"]["name"] == "run"


def test_a_build_depends_on_neither_its_folder_nor_its_cores(here, monkeypatch):
    packages = []
    for folder, cores in (("here", 1), ("elsewhere", 64)):
        os.mkdir(here / folder)
        shutil.copy(PIPELINES, here / folder)
        monkeypatch.chdir(here / folder)
        monkeypatch.setattr("atlasasm.engines.cpu.engine.available_threads", lambda n=cores: n)
        words = "-k", "piped", "x=f32[2048,1024]"
        packages.append(contents(built("pipelines.py", "c", "package", *words)))
    assert packages[0] == packages[1]
    assert b"atlas_run_tiles" in packages[0]["codegen/c/piped.h"]
    assert not any(bytes(here) in content for content in packages[0].values())
