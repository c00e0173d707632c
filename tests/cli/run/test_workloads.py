"""atlas-run and atlas-dbg on a workload."""

import shlex
import shutil

import numpy as np
import pytest

from atlasasm.cli import atlas_dbg, entry
from helpers import workload_tools
from helpers.workload_tools import line_of

PAIR = "w.py -k twice x:f32=range:4 y:f32=ones:4"


@pytest.fixture(autouse=True)
def file(folder):
    shutil.copy(workload_tools.__file__, "w.py")


def outputs(done):
    return {name: x["data"] for name, x in done.json["outputs"].items()}


def test_generators_numbers_and_defaults(run):
    assert outputs(run(f"{PAIR} --json")) == {"out": [4, 10, 16, 22]}
    assert outputs(run(f"{PAIR} a=1 --engine vector --json")) == {"out": [4, 7, 10, 13]}


@pytest.mark.parametrize("option", ["", "--chunk 1024"])
def test_files_need_no_types(run, option):
    x = np.arange(4096, dtype=np.float32)
    np.save("x.npy", x)
    x.tofile("y.bin")
    done = run(f"w.py -k twice x=x.npy y:f32=y.bin -o z.npy {option}")
    assert (done.status, done.out) == (0, "")
    assert ("4 chunks of 1,024" in done.err) == bool(option)
    assert np.array_equal(np.load("z.npy"), 10 * x)
    assert "x.npy" in run(f"w.py -k twice x=x.npy y=x.npy -o x.npy {option}").err
    assert np.array_equal(np.load("x.npy"), x)


def test_a_changed_argument_is_an_output(run):
    words = "w.py -k grow x:f32=1,2 limit=10 --json"
    assert outputs(run(words)) == {"x": [4, 8], "out": [2]}
    assert outputs(run(f"{words} -o x=x.npy")) == {"out": [2]}
    assert np.load("x.npy").tolist() == [4, 8]


def test_annotations_fields_strings_and_prints(run):
    done = run("w.py -k summary x=1,2,3,4 h=2 w=2 mode=fast --json")
    assert outputs(done) == {"rows": [4, 6], "total": [10]}
    assert done.err == "in fast mode\n"


def test_a_kernel_of_the_same_file_runs_as_ever(run):
    assert outputs(run("w.py -k double x=1,2 --json")) == {"x": [2, 4]}
    assert "-k NAME" in run("w.py x=1,2").err


def test_explain_takes_types_or_values(run):
    assert (
        "1. fused(axpy, axpy.2)\n" in run("w.py -k twice x=f32[999999] y=f32[999999] --explain").out
    )
    assert "a routine of 3 graphs" in run("w.py -k grow x:f32=1,2 limit=10 --explain").out


def test_help(run):
    assert run("w.py -k twice --help").out.startswith(
        "workload twice(x, y, a=2.0)\n\n  Two launches."
    )


def test_check(run):
    done = run("w.py -k racy x=range:8 --check --json")
    assert done.status == 4
    assert [x["kind"] for x in done.json["findings"]] == ["race", "unwritten-output"]
    assert f"in launch 1 of halve, from w.py:{line_of('racy')}\n" in done.err
    clean = run(f"{PAIR} --check")
    assert (clean.status, clean.err) == (0, "--check: no findings in 2 launches\n")


def test_profile(run, folder):
    assert "--profile: 2 launches in " in run(f"{PAIR} --profile --profile-html p.html").err
    assert "a * x[i] + y[i]" in (folder / "p.html").read_text()


def test_a_fault_gives_the_command_that_debugs_it(run, monkeypatch, capsys):
    done = run("w.py -k lookup x:f32=range:8 table:f32=range:10")
    assert done.status == 3
    assert f"note: the workload launches look at w.py:{line_of('lookup')}\n" in done.err
    command = shlex.split(done.err.rpartition("debug: ")[2])
    monkeypatch.setattr("sys.argv", [*command, "-e", "why x[i]", "--batch"])
    with pytest.raises(SystemExit) as stop:
        entry.run_command(atlas_dbg.command)
    shown = capsys.readouterr().out
    assert stop.value.code == 3
    assert "Fault in lane 5 " in shown
    assert "│ launch 1 of axpy, lane 5 " in shown


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("w.py -k twise", 1, "no kernel or workload named twise"),
        ("w.py -k twice x:f32=1,2", 1, "twice needs a value for y"),
        ("w.py -k twice x=range:4 y=range:4", 1, "write it, as in x:f32=..."),
        ("w.py -k twice x=f32[4] y=f32[4]", 1, "enough only for --explain"),
        ("w.py -k twice x=rnge:4", 1, "cannot read rnge"),
        ("w.py -k racy x:f64=1,2", 1, "x is annotated f32, so it cannot be given as f64"),
        ("w.py -k summary x=1,2,3 h=2 w=2", 1, "x has 3 elements, which do not fill [2, 2]"),
        ("w.py -k summary x=ones:1x2", 1, "summary raised IndexError"),
        ("w.py -k twice x:f32=1,2 y:f32=1,2,3", 1, "return axpy(3, axpy(a, x, y), y)"),
        (f"{PAIR} b=1", 1, "twice has no argument named b"),
        (f"{PAIR} -o z=z.npy", 1, "there is no output named z"),
        (f"{PAIR} --block 4", 2, "--block is not for a workload"),
        (f"{PAIR} --timeout 4", 2, "--timeout is not for a workload"),
        (f"{PAIR} -O0", 2, "-O is not for a workload"),
        (f"{PAIR} -D N", 2, "-D is not for a workload"),
        (f"{PAIR} --trace", 2, "--trace is for one kernel"),
        (f"{PAIR} --check --stream", 2, "stream cannot be checked"),
        (f"{PAIR} --explain --json", 2, "--explain only shows a report"),
        (f"{PAIR} saxpy.atl", 2, "give only w.py"),
        ("saxpy.atl --explain", 2, "--explain is for a workload"),
    ],
)
def test_refusals(run, words, status, message):
    done = run(words)
    assert done.status == status
    assert message in done.err
