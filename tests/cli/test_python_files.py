"""The commands on a `.py` file."""

import json
import os
import re
import subprocess
import sys

import pytest

import atlasasm
from helpers.arrays import sample
from helpers.tools import ROOT, require_module, run_command

SOURCE = """\
from atlasasm.lang import *
from neighbour import SCALE

print("imported")

def halve(value):
    half = value // 2
    return half

@kernel(lanes="n")
def steps(start: In[i64, "n"], out: Out[f32, "n"]):
    value = start[global_id()]
    r2 = 0
    while value > 1:
        value = halve(value)
        r2 += 1
    out[global_id()] = f32(r2) ** 1.5 * SCALE

if __name__ == "__main__":
    raise SystemExit("not run")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text(SOURCE)
    (tmp_path / "neighbour.py").write_text("SCALE = 2")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def debug(*lines, program=("k.py", "start=16,2,5")):
    done = run_command("atlas-dbg", *program, "--batch", *(x for e in lines for x in ("-e", e)))
    assert done.returncode == 0, done.stderr
    return done.stdout


def lines_of(text):
    return [int(number) for number in re.findall(r" at k\.py:(\d+), step", text)]


def test_it_runs_and_assembles_into_an_object_that_stands_alone(folder):
    assert run_command("atlas-as", "k.py", "--listing", "k.lst").returncode == 0
    assert re.search(r"r2 \+= 1\n.* add\.i64 r2_, r2_, 1", (folder / "k.lst").read_text())
    for file in ("k.py", "k.ato"):
        done = run_command("atlas-run", file, "start=16,2", "--json", "-l", "std")
        assert json.loads(done.stdout)["outputs"]["out"]["data"] == [16, 2]
        assert done.stderr == "imported\n" * (file == "k.py")
    assert atlasasm.load("k.ato") == atlasasm.load("k.py")


@pytest.mark.parametrize("file", ["k.py", "k.ato"])
def test_the_debugger_stops_on_a_python_line_and_prints_a_variable_by_its_name(file):
    run_command("atlas-as", "k.py")
    lines = "break 16 if value == 4", "run", "print value", "print r2", "registers"
    shown = debug(*lines, program=(file, "start=2,16"))
    assert lines_of(shown) == [16]
    assert "value = 4\nr2 = 1\n" in shown
    assert re.findall(r"^[ *] (\w+) +i64", shown, re.MULTILINE) == ["value", "r2"]


def test_steps_go_by_lines_into_over_and_out_of_helpers():
    assert lines_of(debug(*["step"] * 7)) == [13, 14, 15, 7, 8, 16, 14]
    assert lines_of(debug(*["next"] * 5, *["reverse-next"] * 3)) == [13, 14, 15, 16, 14, 16, 15, 14]
    shown = debug("break halve", "run", "backtrace", "step", "print half * SCALE", "finish")
    assert lines_of(shown) == [7, 8, 15]
    assert "in halve, called at k.py:15" in shown
    assert "half * SCALE = 16" in shown


def test_a_helper_has_its_own_variables_in_each_round_of_an_unrolled_loop():
    lines = "break clamp", "run", *["print index", "continue"] * 4
    shown = debug(*lines, program=(ROOT / "examples" / "blur.py", "image=range:1x1"))
    assert re.findall(r"^index = (.*)", shown, re.MULTILINE) == ["-1", "-1", "0", "1"]


def test_a_profile_has_one_row_for_a_line_that_calls_a_helper():
    shown = run_command("atlas-run", "k.py", "start=4", "--profile").stdout
    assert shown.partition("\nk.py")[2].count("value = halve(value)") == 1


def test_stepi_goes_by_instructions_and_step_passes_over_the_library():
    assert lines_of(debug("tbreak 17", "run", "stepi", "stepi"))[:3] == [17, 17, 17]
    assert "std.atl" not in debug("tbreak 17", "run", "step")


def test_a_fault_and_a_profile_show_python_lines():
    done = run_command("atlas-run", "k.py", "start=4", "--lanes", "2")
    assert done.returncode == 3
    assert "k.py:12:13: error: start[1] is outside" in done.stderr
    profile = run_command("atlas-run", "k.py", "start=4", "--profile", "--json").stdout
    lines = {x["line"] for x in json.loads(profile)["profile"]["lines"] if x["file"] == "k.py"}
    assert lines == {7, 8, 12, 13, 14, 15, 16, 17}


def test_the_debugger_stops_in_a_fused_function(folder):
    fused = atlasasm.fuse(lambda x, y: x * y + 1)
    (folder / "f.atx").write_bytes(fused.programs(sample(3), sample(3))[0].to_bytes())
    shown = debug("stepi 4", "run", "print out", program=("f.atx", "x=1,2", "y=3,4"))
    assert "lambda x, y: x * y + 1" in shown
    assert "out = [4.0, 9.0]" in shown


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x = (", "k.py:1:5: error: importing k.py raised SyntaxError"),
        (b"\n1 / 0", "k.py:2:1: error: importing k.py raised ZeroDivisionError"),
        (b"import sys\nsys.exit(0)", "k.py:2:1: error: importing k.py raised SystemExit"),
        (b"import absent", "No module named 'absent'"),
        (b"x = '\xff'", "PythonError"),
        (b"\0", "PythonError"),
        (b"", "k.py defines no kernel"),
        (SOURCE.replace("// 2", "// [2]").encode(), "k.py:7:21: error: a number is needed"),
        (SOURCE.replace("* SCALE", "* SCALES").encode(), "did you mean `SCALE`?"),
    ],
)
def test_a_bad_file_gets_a_located_error(folder, data, message):
    (folder / "k.py").write_bytes(data)
    done = run_command("atlas-as", "k.py")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert message in done.stderr
    assert not (folder / "k.ato").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n# \xe9" + SOURCE.replace("from", "\nfrom", 1)).encode("latin-1"),
        SOURCE.replace("    ", "\t").replace("\n@", "\x0c\n@").encode(),
    ],
    ids=["windows", "latin-1", "tabs"],
)
def test_a_file_is_read_as_python_reads_it(folder, data):
    wanted = atlasasm.load("k.py")
    (folder / "k.py").write_bytes(data)
    assert atlasasm.load("k.py") == wanted


def test_loading_again_sees_an_edit_of_a_neighbour(folder):
    before = atlasasm.compile(atlasasm.load("k.py"))(start=[2])
    (folder / "neighbour.py").write_text("SCALE = 10")
    assert (before[0], atlasasm.compile(atlasasm.load("k.py"))(start=[2])[0]) == (2, 10)


def test_it_works_in_a_notebook(folder):
    require_module("IPython")
    cells = [
        "from atlasasm.lang import *\ndef twice(x):\n    return 2 * x",
        "%time 1\n@kernel(lanes='n')\ndef f(x: InOut[i32, 'n']):\n    x[0] = twice(x[n - 1])",
        "import numpy\nprint(f(numpy.int32([4])))",
        "@kernel\ndef g(x: In[i32, 'n']):\n    y = twice(x)",
        "@kernel(lanes='n')\ndef h(x: InOut[i32, 'n']):\n    x[x[0]] = 1",
        "h(numpy.int32([4]))",
        "import sys, traceback as t\nprint('ends in', t.extract_tb(sys.last_traceback)[-1].line)",
    ]
    script = "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
    script += f"for cell in {cells}: shell.run_cell(cell, store_history=True)"
    environment = {**os.environ, "IPYTHONDIR": str(folder)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert b"[8]\n" in done.stdout
    assert b":3:16: error: a number is needed here, not the array x" in done.stdout
    fault = done.stdout.partition(b"not the array x")[2]
    assert b"In[5]:3:5: error: x[4] is outside" in fault and b"sys.last_value.debug()" in fault
    assert b"launcher.py" not in fault and b"ends in h(numpy.int32([4]))" in fault


def test_bytes_and_text_are_never_run_as_python():
    for make in (atlasasm.Program.from_bytes, lambda data: atlasasm.assemble(data, name="k.py")):
        with pytest.raises(atlasasm.AssemblyError) as caught:
            make(b"1 / 0")
        assert caught.value.kind != "PythonError"
