"""`Debugger` and `kernel.debug`: the debugger on a call's own arrays."""

import builtins
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import atlasasm
from atlasasm import AtlasError, Debugger, LaunchConfig
from atlasasm.cli.debugger import embedded
from atlasasm.lang import In, InOut, f32, global_id, kernel
from helpers.tools import ROOT

DOUBLE = """\
.equ FACTOR = 2
.inout x f32[n]
.lanes n
    ldg.f32 r0, x[%gid]
    mul.f32 r0, r0, FACTOR
    stg.f32 x[%gid], r0
"""


def compiled(source, **options):
    return atlasasm.compile(atlasasm.assemble(source), engine="vector", **options)


@pytest.fixture
def x():
    return np.arange(4, dtype=np.float32)


def test_commands_return_their_text_and_print_nothing(x, capfd, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    debugger = Debugger(compiled(DOUBLE)[LaunchConfig(lanes=5)], x=x)
    assert debugger.execute("print x[3] * FACTOR") == "x[3] * FACTOR = 6.0\n"
    assert debugger.execute("# two\np n\n\np %gid") == "n = 4\n%gid = 0\n"
    text = debugger.execute("continue")
    assert "error: x[4] is outside x: f32[4]" in text and "\x1b" not in text
    assert (debugger.stop_reason, debugger.lane, debugger.line) == ("fault", 4, 4)
    assert debugger.fault.kind == "BufferOutOfBounds"
    assert capfd.readouterr() == ("", "")


def test_it_tells_why_it_stopped(x):
    debugger = Debugger(compiled(DOUBLE), x=x)
    reasons = [debugger.stop_reason]
    for command in ("break 5\nc", "watch x[2]\nc", "c", "reverse-step", "start"):
        debugger.execute(command)
        reasons.append(debugger.stop_reason)
    assert reasons[:4] == ["start", "breakpoint", "watchpoint", "end"]
    assert reasons[4:] == ["step", "start"] and debugger.fault is None
    assert repr(debugger) == f"<Debugger: start, step 0, lane {debugger.lane} at line 4>"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("contineu", "did you mean continue"),
        ("print nothing", "nothing"),
        ("reload", "cannot be loaded again"),
        ("source missing.txt", "cannot read missing.txt"),
        ("save x no/such/folder.npy", "no/such"),
        (7, "execute takes a str"),
    ],
)
def test_a_bad_command_is_an_error(x, command, message):
    debugger = Debugger(compiled(DOUBLE), x=x)
    with pytest.raises(AtlasError, match=message):
        debugger.execute(command)
    assert debugger.execute("p n") == "n = 4\n"


def test_lines_stop_at_a_failure_or_quit(x):
    debugger = Debugger(compiled(DOUBLE), x=x)
    with pytest.raises(AtlasError) as caught:
        debugger.execute("p n\nwrong\nstep")
    assert caught.value.__notes__ == ["in the command `wrong`", "after this output:\nn = 4"]
    assert (debugger.execute("quit\nstep"), debugger.step) == ("", 0)


def test_it_has_its_own_copy_of_the_arrays(x):
    debugger = Debugger(compiled(DOUBLE), x=x)
    debugger.execute("run")
    assert x.tolist() == [0, 1, 2, 3] and debugger.arrays["x"].tolist() == [0, 2, 4, 6]
    x[:] = 9
    debugger.arrays["x"][:] = 9
    debugger.execute("start\nset x[0] = 5\nrun")
    assert debugger.evaluate("x").tolist() == [0, 2, 4, 6]


def test_an_output_that_a_call_clears_is_left_alone():
    count = compiled(".out total u32[1]\n.lanes 3\natom.add.u32 r0, total[0], 1")
    total = np.array([7], np.uint32)
    debugger = Debugger(count, total=total)
    debugger.execute("run")
    assert (total[0], debugger.evaluate("total[0]")) == (7, 3)


def test_a_backend_is_seen_and_not_changed():
    backend = atlasasm.Backend("vector")
    handle, pool = backend.allocate_buffer(4), backend.allocate_pool(4)
    backend.copy_to_buffer(handle, np.uint32(5))
    backend.copy_to_pool(pool, 0, np.uint32(30))
    source = """.inout x u32[1]\n.param p u64\n.lanes 1
        ldg.u32 r0, x[0]
        pool.load.u32 r1, p, 0
        add.u32 r0, r0, r1
        stg.u32 x[0], r0
        pool.store.u32 p, 0, r0
        pool.free p"""
    debugger = Debugger(compiled(source, backend=backend), x=handle, p=pool)
    for _ in range(2):
        debugger.execute("run")
        assert debugger.arrays["x"].tolist() == [35]
    assert backend.copy_from_buffer(handle) == np.uint32(5).tobytes()
    assert backend.pool_view(pool, "u32").tolist() == [30]


class Pair(NamedTuple):
    low: f32
    high: f32


@kernel(lanes="n")
def widen(kernel: In[f32, "n"], self: InOut[f32, "n"], command: f32):  # noqa: F821
    i = global_id(0)
    pair = Pair(kernel[i] - command, kernel[i] + command)
    both = (i, pair.high > 2)
    self[i] = pair.high - pair.low + both[0]


def test_values_of_a_python_kernel_whose_names_could_clash(x):
    debugger = Debugger(widen, kernel=x, self=x.copy(), command=0.5)
    debugger.execute("lane 2\nnext 3")
    assert debugger.evaluate("pair") == {"low": 1.5, "high": 2.5}
    assert debugger.evaluate("both") == (2, True) and debugger.evaluate("i > 1") is True
    assert debugger.evaluate("1 / 4") == 0.25
    with pytest.raises(AtlasError, match="missing"):
        debugger.evaluate("missing")
    assert Debugger(widen[1, 4], x, x.copy(), 0.5).evaluate("kernel[1:3]").tolist() == [1, 2]


def test_only_kernels_and_faults_can_be_debugged(x):
    for wrong in (atlasasm.assemble(DOUBLE), atlasasm.ops.sum, None):
        with pytest.raises(AtlasError, match="takes a kernel or a Fault"):
            Debugger(wrong)
    with pytest.raises(AtlasError, match="arguments go by name"):
        Debugger(compiled(DOUBLE), x)
    with pytest.raises(AtlasError, match="no lanes"):
        Debugger(compiled(DOUBLE), x=x[:0])


def test_it_works_off_the_main_thread(x):
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(lambda: Debugger(compiled(DOUBLE), x=x).execute("run")).result()
    assert "x = [0.0, 2.0, 4.0, 6.0]" in text


def test_source_text_stays_text_in_a_notebook(x):
    page = Debugger(compiled(DOUBLE.replace("%gid]\n", "%gid] ; <b>\n", 1)), x=x)._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_the_prompt_reads_standard_input(x, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("step\n\nwrong\np r0 + n\nquit\nrun\n"))
    debugger = compiled(DOUBLE).debug(x=x)
    out, err = capsys.readouterr()
    assert "(atlas) p r0 + n\nr0 + n = 4.0\n" in out and "no command wrong" in err
    assert debugger.step == 2
    assert widen.debug(x, x.copy(), 1).arrays["self"].tolist() == [2, 3, 4, 5]  # it reads `run`


def test_the_prompt_ends_if_no_input_can_come(x, monkeypatch, capsys):
    assert compiled(DOUBLE).debug(x=x).step == 0  # pytest refuses to read
    monkeypatch.setattr(embedded, "_SECONDS_FOR_FIRST_COMMAND", 0)
    read, write = os.pipe()
    with open(read) as silent, open(write, "w"):
        monkeypatch.setattr(sys, "stdin", silent)
        compiled(DOUBLE).debug(x=x)
    assert "No command came" in capsys.readouterr().out


def test_a_notebook_gets_colours_in_one_stream_and_its_stop_button_leaves(x, monkeypatch, capsys):
    lines = ["wrong", "step"]

    def typed(prompt):
        assert prompt == "(atlas) "
        if not lines:
            raise KeyboardInterrupt
        return lines.pop(0)

    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(embedded, "_is_notebook", lambda: True)
    monkeypatch.setattr(builtins, "input", typed)
    assert compiled(DOUBLE).debug(x=x).step == 1
    out, err = capsys.readouterr()
    assert "\x1b[31m" in out and "no command wrong" in out and err == ""


def test_a_program_keeps_its_exception_hook_and_loads_no_terminal_library_until_then():
    script = """import sys, atlasasm
k = atlasasm.compile(atlasasm.load("examples/saxpy.atl"), engine="vector")
assert atlasasm.Debugger and not {"rich", "click"} & sys.modules.keys()
k.debug(x=[1], y=[2])
assert sys.excepthook is sys.__excepthook__"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input="run\n", capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "") and "z = [4.5]" in done.stdout
