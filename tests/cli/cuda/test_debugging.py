"""`atlas-cuda --debug`: where a program stops, and how it goes on."""

import subprocess
import textwrap
from pathlib import Path

import click
import numpy as np
import pytest

import atlasasm
from atlasasm.cli.debugger.options import LaunchName
from helpers.recording import recorded
from helpers.terminal import terminal
from helpers.tools import ROOT, SCRIPTS, require_module, system_tool

SOURCE = """\
.kernel step
.inout x u32[n]
.lanes n
    ldg.u32 r0, x[%gid]
    add.u32 r1, r0, 1
    stg.u32 x[%gid], r1
    print "stepped to %u\\n", r1
.end

.kernel gather
.in x u32[n]
.out y u32[n]
.lanes n
    ldg.u32 r0, x[%gid]
    ldg.u32 r1, x[r0]
    stg.u32 y[%gid], r1
.end

.kernel spin
.in x u32[n]
.lanes n
@forever:
    bra @forever
.end

.kernel collide
.out y u32[1]
.lanes 2
    mov.u32 r0, %gid
    stg.u32 y[0], r0
.end
"""
PROGRAM = atlasasm.assemble(SOURCE)
STEP, GATHER = (atlasasm.compile(PROGRAM, kernel=x, engine="vector") for x in ("step", "gather"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def debugged(capsys):
    """Three steps and a gather, which faults if it `faults`. Gives its output and its ending."""

    def run(*commands, faults=False, **options):
        x = np.zeros(1, np.uint32)
        try:
            with recorded(*commands, **options):
                for _ in range(3):
                    STEP(x=x)
                GATHER(x=x if faults else x * 0)
            ending = x.tolist()
        except (SystemExit, atlasasm.Fault) as error:
            ending = error.code if isinstance(error, SystemExit) else error.kind
        return *capsys.readouterr(), ending

    return run


def stops(out):
    return [
        line.partition(",")[0] for line in out.splitlines() if " launch " in line and "from" in line
    ]


def test_a_program_that_does_not_fault_runs_as_usual(debugged):
    assert debugged() == ("stepped to 1\nstepped to 2\nstepped to 3\n", "", [3])


def test_a_fault_stops_there_and_then_reaches_the_program(debugged):
    out, err, ending = debugged("print r0", "reverse-step", "continue", "continue", faults=True)
    assert stops(out) == ["Stopped in launch 1 of gather"] and "r0 = 3\n" in out
    assert err.count("x[3] is outside") == 2 and ending == "BufferOutOfBounds"


def test_a_fault_that_the_replay_has_shown_does_not_stop_again(debugged):
    out, err, ending = debugged("run", "continue", breaks=["gather"], faults=True)
    assert stops(out) == ["At the start of launch 1 of gather"]
    assert (err.count("is outside"), ending) == (1, "BufferOutOfBounds")


@pytest.mark.parametrize(
    ("options", "commands", "launches"),
    [
        ({"breaks": ["step:2"]}, ["c"], ["2 of step"]),
        ({"breaks": ["st*"]}, ["c"] * 3, ["1 of step", "2 of step", "3 of step"]),
        ({"breaks": ["step:3", "gather"]}, ["c"], ["3 of step", "1 of gather"]),
        ({"breaks": ["step:1"]}, ["nl", "nl gather"], ["1 of step", "2 of step", "1 of gather"]),
        ({"breaks": ["step:1"]}, ["next-launch step:3"], ["1 of step", "3 of step"]),
        ({"breaks": ["step"]}, [], ["1 of step"]),
        ({"launch_skip": 2, "launch_count": 1}, ["c"], ["3 of step"]),
    ],
)
def test_it_stops_at_the_start_of_the_chosen_launches(debugged, options, commands, launches):
    out, err, ending = debugged(*commands, **options)
    assert stops(out) == [f"At the start of launch {x}" for x in launches]
    assert (err, ending) == ("", [3])


def test_prints_appear_once_and_set_does_not_reach_the_program(debugged):
    commands = "set x[0] = 40", "continue", "print x", "info output", "continue"
    out, _, ending = debugged(*commands, breaks=["step:2"])
    assert "The program will not see it" in out and "x = [41]" in out
    assert [x[-2:].strip() for x in out.splitlines() if "stepped" in x] == ["1", "41", "2", "3"]
    assert ending == [3]


def test_breakpoints_hold_in_later_launches_of_their_own_kernel(debugged):
    commands = "break 15", "break 6 if r1 == 3", "c", "print r1", "c", "info breakpoints", "c"
    out, err, _ = debugged(*commands, breaks=["step:1"])
    assert "Breakpoint 1 at <source>:15 (not in this kernel)" in out and "r1 = 3\n" in out
    assert stops(out)[1:] == ["Stopped in launch 3 of step", "Stopped in launch 1 of gather"]
    assert "<source>:6 (not in this kernel) if r1 == 3" in out and err == ""


def test_commands_at_a_breakpoint_and_a_sourced_script_go_on_across_launches(debugged):
    Path("s").write_text("break 6\ncommands\nsilent\nprint r1\ncontinue\nend\ncontinue\nprint n\n")
    out, _, _ = debugged("source s", "print x", breaks=["step:1", "gather"])
    printed = [line for line in out.splitlines() if " = " in line and "holds" not in line]
    assert printed == ["r1 = 1", "r1 = 2", "r1 = 3", "n = 1", "x = [0]"]


def test_visiting_earlier_launches_and_coming_back(debugged):
    out, _, _ = debugged(
        *("rewind x[0]", "print x[0]", "stepi", "print x[0]", "rewind r0", "rewind x[0]"),
        *("launch step:1", "continue", "print x", "info launches", "launch", "print r0"),
        faults=True,
    )
    assert stops(out)[1:] == [
        *(f"In launch {number} of step" for number in (3, 2, 1)),
        "In launch 1 of gather",
    ]
    assert "x[0] = 2\n" in out and "x[0] = 3\n" in out and "\nx = [1]\n" in out
    assert "->  step:1 " in out and "gather:1 (faulted)" in out and out.endswith("r0 = 3\n")


def test_why_names_each_launch_and_ignores_a_set_in_an_earlier_one(debugged):
    out, _, _ = debugged("rewind x[0]", "set r1 = 9", "launch", "why r0", faults=True)
    tree = out[out.rindex("r0 = 3  by") :]
    assert [f"launch {n} of step, lane 0" in tree for n in (1, 2, 3)] == [True] * 3
    assert "= 9" not in tree and tree.endswith("x[0] = 0, from the host\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("launch step:3", "launch 3 of step has not come yet"),
        ("launch stop", "no kernel stop has been launched\n  hint: did you mean step?"),
        ("next-launch step:1", "launch 1 of step has begun already"),
        ("next-launch step:0", "count from 1"),
        ("reload", "a running program cannot be reloaded"),
        ("break 1 +", "is no location"),
    ],
)
def test_a_command_that_fails_ends_a_batch(debugged, command, message):
    out, err, ending = debugged(command, "print n", breaks=["step:2"])
    assert message in err and "n = 1" not in out and ending == 1


def test_a_launch_that_the_history_has_dropped(debugged):
    _, err, _ = debugged("launch step:1", breaks=["step:3"], history=0)
    assert "the history, which --history limits, lacks launch 1 of step" in err


@pytest.mark.parametrize(("command", "faults", "status"), [("q", 0, 0), ("q", 1, 3), ("q 7", 1, 7)])
def test_quit_ends_the_program(debugged, command, faults, status):
    assert debugged(command, breaks=["step:2"] * (not faults), faults=faults)[2] == status


def test_what_never_came_is_reported_at_the_end(debugged):
    _, err, _ = debugged("break nowhere", "continue", "print n", breaks=["step:1", "step:4"])
    assert err.splitlines() == [
        "atlas-cuda: breakpoint 1, at nowhere, was never hit",
        "atlas-cuda: the program ended with 1 command left to run",
        "atlas-cuda: launch 4 of step never came",
        "  note: the program launched step (3) and gather (1)",
    ]


def test_it_stops_just_before_each_new_finding(capsys):
    collide = atlasasm.compile(PROGRAM, kernel="collide")
    with recorded("print r0", "continue"), atlasasm.checking(raises=False):
        collide()
        collide()
    out = capsys.readouterr().out
    assert stops(out) == ["Stopped just before the finding"] and "-> 30 |" in out


def test_after_a_timeout_it_stops_at_the_start_and_never_replays_that_launch(capsys):
    source = ".inout x u32[1]\n.lanes 1\nstg.u32 x[0], 0\n@forever: bra @forever"
    spin = atlasasm.compile(atlasasm.assemble(source), engine="vector", timeout=0.01)
    with recorded("continue", "why x[0]", breaks=["gather"]):
        with pytest.raises(atlasasm.Fault):
            spin(x=(x := np.ones(1, np.uint32)))
        GATHER(x=x)
    out = capsys.readouterr().out
    assert "This is the start of launch 1 of main" in out
    assert "x[0] = 0, written by launch 1 of main, which did not finish" in out


def test_names_of_launches():
    assert LaunchName.parse("ns::scan<int, 4>:12") == ("ns::scan<int, 4>", 12)
    assert LaunchName.parse("ns::scan") == ("ns::scan", None)
    for text in ("", "3", ":3", "scan:", "scan:x", "scan:-1", "scan:0"):
        with pytest.raises(click.UsageError):
            LaunchName.parse(text)


def script(body):
    Path("k.atl").write_text(SOURCE)
    head = """
        import sys, numpy as np, atlasasm
        step, gather, spin = (
            atlasasm.compile(atlasasm.load("k.atl"), kernel=name, engine="vector")
            for name in ("step", "gather", "spin")
        )
        x = np.zeros(1, np.uint32)
    """
    Path("main.py").write_text(textwrap.dedent(head) + textwrap.dedent(body))


def atlas_cuda(*words, **options):
    """With no controlling terminal."""
    command = [SCRIPTS / "atlas-cuda", *words]
    options |= {"capture_output": True, "text": True, "timeout": 120, "start_new_session": True}
    return subprocess.run(command, **options)


def test_without_a_terminal_the_program_keeps_its_input_and_goes_on():
    script("step(x=x)\nprint(input())\nsys.exit(5)")
    done = atlas_cuda("--break", "step", "-e", "print n", "main.py", input="quit\n")
    assert done.stdout.endswith("n = 1\nstepped to 1\nquit\n") and done.returncode == 5
    assert "there is no terminal for the prompt" in done.stderr


def test_the_prompt_leaves_the_programs_streams_alone_and_ctrl_c_ends_only_a_command(tmp_path):
    script("""
        import threading
        step(x=x)
        print(input(), flush=True)
        threading.Thread(target=lambda: spin(x=x)).start()
    """)
    command = "echo data | atlas-cuda --break step --break spin main.py > out 2>&1"
    with terminal(command, tmp_path) as user:
        user.wait_for("At the start of launch 1 of step", "launch 1 of step | lane 0")
        user.type("continue", "Enter")
        user.wait_for("launch 1 of spin | lane 0")
        user.type('dprintf 23, "spinning"', "Enter")
        user.wait_for("Breakpoint 1")
        user.type("run", "Enter")
        user.wait_for("spinning\nspinning")
        user.type("", "C-c")
        user.wait_for("Interrupted.", "launch 1 of spin | lane 0")
        user.type("why x[0]", "Enter")
        user.wait_for("launch 1 of step, lane 0")
        user.type("quit 6", "Enter")
        user.wait_for("status 6")
    assert Path("out").read_text() == "stepped to 1\ndata\n"


def test_the_radix_sort_is_right_once_its_scan_is_mended():
    system_tool("nvcc")
    source = (ROOT / "examples/radix_sort.cu").read_text()
    Path("sort.cu").write_text(source.replace("[i] = sums[i];", "[i] = sums[i] - counts[i];"))
    commands = "-e", "why keys[1]", "-e", "break 25", "-e", "continue", "-e", "continue"
    done = atlas_cuda("--batch", "--break", "count:2", *commands, "sort.cu")
    assert (
        "launch 1 of scatter" in done.stdout and "copied by cudaMemcpy at sort.cu:55" in done.stdout
    )
    assert "Stopped in launch 2 of scan" in done.stdout
    assert done.stdout.endswith("0 1 2 ... 255\n") and (done.returncode, done.stderr) == (0, "")


def test_quitting_at_a_fault_gives_the_error_exitcode():
    system_tool("nvcc")
    words = "--error-exitcode", "9", "--batch", "-e", "quit"
    assert atlas_cuda(*words, ROOT / "examples/whole_program.cu", "1000").returncode == 9


def test_why_goes_from_a_triton_kernel_to_a_numba_kernel_and_to_tensors():
    for name in ("numba_cuda", "triton", "torch"):
        require_module(name)
    Path("main.py").write_text(
        textwrap.dedent("""
        import torch, triton, triton.language as tl
        from numba import cuda
        @cuda.jit
        def double(a):
            i = cuda.grid(1)
            a[i] = 2 * i
        @triton.jit
        def copy(source, target):
            i = tl.arange(0, 128)
            tl.store(target + i, tl.load(source + i) + tl.sum(i) * 0)
        a, t = cuda.device_array(128, "i4"), torch.zeros(200, dtype=torch.int32)
        double[1, 128](a)
        copy[(1,)](a, t[10:])
        copy[(1,)](t, torch.zeros(128, dtype=torch.int32))
        """)
    )
    commands = "-e", "why source[15]", "-e", "info args", "-e", "print i"
    done = atlas_cuda("--batch", "--break", "copy:2", *commands, "main.py")
    assert "source[15] = 10  by tl.store(" in done.stdout and "launch 1 of copy" in done.stdout
    assert "by a[i] = 2 * i" in done.stdout and "launch 1 of double" in done.stdout
    assert "i = 5  by i = cuda.grid(1)" in done.stdout and "threadIdx.x = 5" in done.stdout
    assert "target = " in done.stdout and "_scratch" not in done.stdout
    assert "Triton keeps no record of variables" in done.stderr and done.returncode == 1


def test_a_misspelt_kernel_is_refused_unless_it_is_a_pattern(debugged):
    _, err, ending = debugged("next-launch gahter", breaks=["step:1"])
    assert "no kernel is named gahter" in err and "did you mean gather?" in err and ending == 1
    _, err, ending = debugged("next-launch gahter*", breaks=["step:1"])
    assert "never came" in err and ending == [3]


def test_pytest_opens_no_second_debugger_for_one_fault():
    Path("test_it.py").write_text(
        "import numpy, atlasasm\n"
        f"def test_it(): atlasasm.compile(atlasasm.assemble({SOURCE!r}), kernel='gather', "
        "engine='vector')(x=numpy.uint32([5]))"
    )
    done = atlas_cuda("--batch", "-e", "continue", SCRIPTS / "pytest", "--atlas", "--pdb", "-s")
    assert "Stopped in launch 1 of gather" in done.stdout and "1 failed" in done.stdout
    assert "entering" not in done.stdout


LIBRARY = """\
#include <cub/device/device_for.cuh>
struct Data { int *label; int **table; int n; };
struct Fill { int *p; __device__ void operator()(int i) const { p[i] = i + 1; } };
__global__ void point(Data d, int *other) { d.table[0] = other; other[1] = 1; }
__global__ void use(Data d, float *out) {
    int *far = d.table[0];
    int at = d.label[threadIdx.x] + far[1];
    d.label[at] = 0;
}
int main() {
    Data d; int *other;
    cudaMalloc(&d.label, 8), cudaMalloc(&d.table, 8), cudaMalloc(&other, 8);
    cub::DeviceFor::Bulk(2, Fill{d.label});
    point<<<1, 1>>>(d, other);
    use<<<1, 1>>>(d, nullptr);
}
"""


def test_memory_has_the_users_names_and_a_librarys_launch_is_folded():
    system_tool("nvcc")
    Path("main.cu").write_text(LIBRARY)
    commands = ["why/3 at", "why far[1]", "info launches", "rewind d.label[0]"]
    words = [word for command in commands for word in ("-e", command)]
    done = atlas_cuda("--batch", *words, "-e", "break main.cu:13", "main.cu")
    assert "write to d.label[2]: the array ends at d.label[1]" in done.stderr
    assert "d.label[0] = 1  by cub::DeviceFor::Bulk(2, Fill{d.label});" in done.stdout
    assert "launch 1 of cub::detail::for_each::static_kernel, from main.cu:13" in done.stdout
    assert "the int at byte 4 of the allocation from cudaMalloc at main.cu:12 = 1" in done.stdout
    assert "far[1] = 1  by" in done.stdout and "buf" not in done.stdout
    assert "p[i] = i + 1" not in done.stdout.partition("Just before")[0]
    assert "no kernel of the program has code at main.cu:13" in done.stderr
    done = atlas_cuda("--batch", "--break", "point", "-e", "nl use", "-e", "nl zzz", "main.cu")
    assert "start of launch 1 of use" in done.stdout and "no kernel is named zzz" in done.stderr
