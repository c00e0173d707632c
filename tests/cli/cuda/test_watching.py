"""`atlas-cuda --check` and `--profile`. The monitors are tested in this process, which is quick."""

import re
import subprocess

import click
import numpy as np
import pytest

import atlasasm
from atlasasm.api.repeated_launches import Footprint
from atlasasm.cli.cuda.options import gpu_options
from atlasasm.cli.cuda.outcomes import Outcomes
from atlasasm.cli.cuda.watching import watching
from atlasasm.cli.debugger.options import InOrder
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.objects.link import InputFile
from helpers.ptx import HEADER
from helpers.tools import SCRIPTS, run_command

SOURCE = """.kernel racy
.inout y u32[1]
.lanes 2
st.u32 y[0], 1
.end
.kernel divide
.param x f32
div.f32 r0, x, x
.end"""
SCRIPT = f"""import numpy, atlasasm
racy = atlasasm.compile(atlasasm.assemble({SOURCE!r}), kernel="racy")
for number in range(3):
    print("launch", number)
    racy(y=numpy.zeros(1, "u4"))
"""


@click.command(cls=InOrder)
@gpu_options
def parse(given):
    return given


@pytest.fixture
def watched(tmp_path, capsys, monkeypatch):
    """Takes options, and gives what they report of a small program, and if it has a finding."""
    monkeypatch.chdir(tmp_path)
    program = atlasasm.assemble(SOURCE)
    racy, divide = (atlasasm.compile(program, kernel=x) for x in ("racy", "divide"))

    def run(*options):
        given = parse.main(options, standalone_mode=False)
        with watching(given, outcomes := Outcomes(tmp_path)):
            memory = EmulatedGpu().memory
            pointer = memory.allocate(4096, "cudaMalloc").pointer
            memory.writing(pointer, 1024, "cudaMemcpy")
            pinned = memory.adopt(np.zeros(1024, np.uint8), "pinned", "cudaMallocHost")
            memory.copy(pointer, pinned.pointer, 1024, "cudaMemcpy")
            memory.reading(pointer, 4, "cudaMemcpy")
            for x in range(3):
                racy(y=np.zeros(1, np.uint32))
                divide(x=x)
        return capsys.readouterr().err, "finding" in outcomes

    return run


def test_findings_come_as_they_occur_and_give_status_4(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = [SCRIPTS / "atlas-cuda", "--check", "script.py"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(words, cwd=tmp_path, text=True, timeout=120, **streams)
    assert re.fullmatch(
        r"launch 0\n<source>:4:1: warning: race: .*\nnote: in launch 1 of racy, from \S*script.py:5"
        r"\n.*launch 1\nlaunch 2\n--check: 1 finding in 3 launches \(2 repeated .*\)\n"
        r"  race at <source>:4: it occurs in 3 launches, with 3 cases in all\n",
        done.stdout,
        re.DOTALL,
    )
    assert done.returncode == 4


@pytest.mark.parametrize(
    ("options", "summary", "has_finding"),
    [
        ("--check -Wno-race", "--check: no findings in 6 launches", False),
        ("--check-nan -Wno-race", "--check: 1 finding in 6 launches", True),
        (
            "--check-nan -k divide --launch-skip 1",
            "no findings in 2 of 6 launches\n",
            False,
        ),
        ("--check --launch-count 1", "--check: 1 finding in 1 of 6 launches\n", True),
        ("--check -k race", "named race. The program launched racy and divide\n", False),
        ("--check -k r* --launch-skip 3", "--launch-skip 3 leaves none of 3 launches\n", False),
    ],
)
def test_the_options_of_a_check(watched, options, summary, has_finding):
    report, found = watched(*options.split())
    assert summary in report and found == has_finding


@pytest.mark.parametrize(("name", "status"), [("race", 2), ("racy", 0)])
def test_a_check_that_chooses_no_launch_fails(tmp_path, name, status):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_command("atlas-cuda", "--check", "-Wno-race", "-k", name, "script.py", cwd=tmp_path)
    assert done.returncode == status and ("nothing was checked" in done.stderr) == bool(status)


LONG_SYMBOL = "_ZN3lib4fillI90" + "T" * 90 + "EEvPi"


@pytest.fixture
def filling(tmp_path, capsys):
    """Gives what the options report of two launches that each write a part of new memory."""

    def run(*options):
        text = f"""{HEADER}.entry {LONG_SYMBOL}(.param .u64 p) {{
            .reg .u64 a; ld.param.u64 a, [p]; st.global.u32 [a], 1; }}"""
        gpu = EmulatedGpu()
        kernel = gpu.load([InputFile("k.ptx", text)]).kernel(LONG_SYMBOL)
        with watching(parse.main(options, standalone_mode=False), Outcomes(tmp_path)):
            for _ in range(2):
                pointer = gpu.memory.allocate(8, "cudaMalloc").pointer
                kernel.launch((1, 1, 1), (1, 1, 1), 0, [pointer.to_bytes(8, "little")])
        return capsys.readouterr().err

    return run


def test_choosing_launches_says_if_it_weakens_the_check(filling):
    assert "not checked may write 1 allocation" in filling("--check", "--launch-skip", "1")
    assert "note:" not in filling("--check")
    assert "note:" not in filling("--check", "--launch-skip", "1", "-Wno-unwritten-global")


def test_a_long_name_is_shortened_and_can_be_chosen_so(filling):
    report = filling("--profile", "-k", "lib::fill<...>")
    assert "launch 1 of lib::fill<...>" in report and "Profile of lib::fill<...>" in report
    assert "  lib::fill<...>\n" in report
    assert filling("--check", "-k", "fil").endswith("The program launched lib::fill<...>\n")


def test_the_summary_tells_of_an_interrupted_launch(watched, capsys, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Footprint, "after_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        watched("--check", "-Wno-race")
    assert "in 1 launch, but the check is incomplete: 1 did not finish" in capsys.readouterr().err


def test_a_profile_has_a_table_of_kernels_and_one_of_copies(watched):
    report, _ = watched("--profile")
    heading, _, *kernels, _, to_device, to_host = report.splitlines()
    assert re.fullmatch(r"--profile: 6 launches in .*s, on this CPU and not on a GPU", heading)
    rows = [row.split() for row in kernels]
    assert {(row[3], row[-1]) for row in rows} == {("3", "racy"), ("3", "divide")}
    assert sum(float(row[0].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.2)
    assert to_device.split() == ["2", "2", "KiB", "host", "to", "device"]
    assert to_host.split() == ["1", "4", "bytes", "device", "to", "host"]


@pytest.mark.parametrize(
    ("options", "launches"),
    [
        ("-k *", ["1 of racy", "1 of divide"]),
        ("-k divide --launch-skip 1 --launch-count 5", ["2 of divide", "3 of divide"]),
    ],
)
def test_selected_launches_have_their_lines_profiled(watched, options, launches):
    report, _ = watched("--profile", *options.split())
    assert re.findall(r"--profile: launch (\d of \w+), from .*\nProfile of", report) == launches
    assert "div.f32 r0, x, x" in report and "the times leave out 2 launches" in report


def test_each_profile_of_lines_gets_a_page(watched, tmp_path):
    report, _ = watched("--profile-html", "out.html")
    assert "Hot spots" not in report
    for name, kernel in (("out.html", "racy"), ("out-2.html", "divide")):
        assert f"<h1>Profile of {kernel}</h1>" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        ("-k scan", "choose launches for --check, --debug or --profile", 2),
        ("--check -Wno-races", "no warning is named 'races'", 2),
        ("--profile-html absent/out.html", "there is no folder absent", 1),
    ],
)
def test_bad_options_are_refused_before_the_program_runs(tmp_path, options, message, status):
    done = run_command("atlas-cuda", *options.split(), "true", cwd=tmp_path)
    assert message in done.stderr and done.returncode == status
