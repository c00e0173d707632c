"""atlas-dbg as a command, without a terminal. The docs show most of what it prints."""

import contextlib
import os
import random
import re
import shlex
import signal
import subprocess

import click
import numpy as np
import pytest

import atlasasm
from atlasasm.cli.debugger import commands, registry  # noqa: F401
from atlasasm.cli.debugger.program import ProgramSession
from atlasasm.cli.debugger.session import LoadedProgram, QuitError, ResumeError, Session
from atlasasm.support.errors import AtlasError
from helpers.debugging import batch, debuggee_of
from helpers.recording import recorded
from helpers.tools import ROOT, SCRIPTS, run_command

SOURCE = """
    .out out u32[n]
    .lanes n
    .block 8
    .reg x
    mul.u32 x, %gid, 3
    call @more
    @done: stg.u32 out[%gid], x
    exit
    @more: add.u32 x, x, 1
    ret
"""


def run(folder, *lines, source=SOURCE, arguments=("n=16",)):
    return batch(folder, source, *lines, arguments=arguments)


def test_print_is_one_line_and_a_batch_says_nothing_else(tmp_path):
    done = run(tmp_path, "print/x %gid + 255", "p out", arguments=["n=40"])
    assert (done.returncode, done.stdout) == (0, f"%gid + 255 = 0xff\nout = {[0] * 40}\n")


def test_info_classes_counts_the_accesses_up_to_the_present(tmp_path):
    source = ".lanes 200\nldg.u8 r0, [Φ(5, 0, 0)]\nldg.u8 r0, [Φ(9, 0, 0)]\nexit"
    lines = "step 2", "info classes", "reverse-step", "info classes"
    done = run(tmp_path, *lines, source=source, arguments=())
    assert re.findall(r"Counted: (\d+) accesses", done.stdout) == ["400", "200"]


def test_scripts_and_commands_run_in_the_order_given(tmp_path):
    (tmp_path / "script").write_bytes(b"\xef\xbb\xbf# a comment\r\n\r\n  print 2\r\n")
    done = run(tmp_path, "p 3", arguments=["n=1", "-e", "p 1", "-x", "script"])
    assert done.stdout == "1 = 1\n2 = 2\n3 = 3\n"


def test_a_failure_ends_a_batch_and_names_its_line(tmp_path):
    (tmp_path / "script").write_text("print 1\nprnit 2\nprint 3\n")
    done = run(tmp_path, arguments=["n=1", "-x", "script"])
    assert (done.returncode, done.stdout) == (1, "1 = 1\n")
    assert (
        done.stderr == "script:2: error: there is no command prnit\n  hint: did you mean print?\n"
    )


def test_a_script_that_runs_itself_is_stopped(tmp_path):
    (tmp_path / "script").write_text("set out[0] += 2\nsource script")
    done = run(tmp_path, arguments=["n=1", "-ex", "source script"])
    assert done.stdout.endswith("out[0] = 40\n")
    assert done.stderr == "script:2: error: scripts are nested more than 20 deep\n"


@pytest.mark.parametrize(
    ("arguments", "lines", "status"),
    [
        (["n=4", "--lanes", "5"], ["run", "print x"], 3),
        (["n=4", "--lanes", "5"], ["step"], 0),
        (["n=4"], ["quit 7", "nonsense"], 7),
        (["n=0"], [], 1),
        ([], [], 1),
        (["n=4", "-x", "missing"], [], 1),
        (["n=4", "--history", "lots"], [], 2),
    ],
)
def test_the_exit_status(tmp_path, arguments, lines, status):
    assert run(tmp_path, *lines, arguments=arguments).returncode == status


def test_in_a_pipe_a_wrong_command_loses_nothing_and_a_blank_line_repeats(tmp_path):
    run(tmp_path)
    typed = "step\n\nstep -1\nprint (\n\xff\nprint x\n"
    done = run_command("atlas-dbg", "k.atl", "n=4", input=typed, cwd=tmp_path, encoding="latin-1")
    assert (done.returncode, done.stderr.count("error:")) == (1, 3)
    assert "k.atl:9, step 2\n" in done.stdout
    assert done.stdout.endswith("(atlas) print x\nx = 0\n")


@pytest.mark.parametrize("engine", ["native", "vector"])
def test_the_command_that_atlas_run_offers_goes_to_the_same_fault(tmp_path, engine):
    (tmp_path / "odd name.atl").write_text(
        """
        .in x u32[n]
        bra.lt.u32 %block, AT, @end
        setge.u32 p0, %lane, 200
        trap.p0 1
        ldg.u32 r0, x[%lane]
        @end:
        """
    )
    launch = ["x=range:70", "-DAT=600", "--grid", "500,2", "--block", "256"]
    ran = run_command("atlas-run", "odd name.atl", *launch, "--engine", engine, cwd=tmp_path)
    report, offer = ran.stderr.split("  debug: ")
    name, *words = shlex.split(offer)
    done = run_command(name, *words, "--batch", "-e", "print %block", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (3, report)
    assert done.stdout.endswith("%block = 600\n")


def test_reload_keeps_breakpoints_on_their_lines_and_survives_an_error(tmp_path):
    run(tmp_path)
    source = tmp_path / "k.atl"
    original = source.read_text()
    process = subprocess.Popen(
        [SCRIPTS / "atlas-dbg", "k.atl", "n=8"],
        cwd=tmp_path,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )

    def answer(text):
        process.stdin.write(f"{text}\nprint 12345\n")
        process.stdin.flush()
        return "".join(iter(process.stdout.readline, "12345 = 12345\n"))

    with process:
        answer("break 9 if %gid == 2\nbreak @done\nwatch out[%gid + 3]\ndisable 2\ncontinue")
        source.write_text("nonsense\n" + original)
        assert "x = 6\n" in answer("reload\nprint x").partition("error")[2]
        source.write_text("\n\n" + original.replace("@done: ", "").replace(", 3", ", 5"))
        assert "Breakpoint 2 is deleted: there is no label" in answer("reload")
        assert "lane 2 (2 of block 0) at k.atl:11" in answer("continue")
        assert "out[3] changed from 0 to 16" in answer("continue")


def test_save_writes_the_present_content_and_spares_the_inputs(tmp_path):
    np.save(tmp_path / "in.npy", np.arange(4, dtype=np.float32))
    source = ".inout x f32[n]\n.lanes n\nstg.f32 x[%gid], 9"
    lines = ("save x[1:3] 'a b.csv'", "step", "save x after.npy", "save x in.npy")
    done = run(tmp_path, *lines, source=source, arguments=["x=in.npy"])
    assert (tmp_path / "a b.csv").read_text().split() == ["1.0", "2.0"]
    assert np.load(tmp_path / "after.npy").tolist() == [9] * 4
    assert (done.returncode, np.load(tmp_path / "in.npy").tolist()) == (1, [0, 1, 2, 3])


def test_control_characters_and_markup_stay_text(tmp_path):
    source = "mov.u32 r0, 1 ; [red]\x1b[2J\x07\nmov.u32 r1, 2"
    lines = ("list", 'dprintf 2, "\x1b[1m[b]%d", r0', "run", "info b", "print \x1b[0m")
    done = run(tmp_path, *lines, source=source, arguments=())
    assert "; [red]\\x1b[2J\\x07" in done.stdout
    assert "\n\\x1b[1m[b]1\n" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_linked_program_is_debugged_with_its_names(tmp_path):
    run(tmp_path)
    run_command("atlas-ld", "k.atl", "-o", "k.atx", cwd=tmp_path)
    (tmp_path / "k.atl").unlink()
    lines = ("-e", "break @done if x == 7", "-e", "run", "-e", "why x")
    done = run_command("atlas-dbg", "k.atx", "n=4", "--batch", *lines, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "x = 7  by add.u32 x, x, 1  lane 2 (2 of block 0), line 9" in done.stdout


def test_ctrl_c_ends_a_batch_and_says_where(tmp_path):
    (tmp_path / "k.atl").write_text("@spin: bra @spin")
    lines = ["-e", 'dprintf @spin, "turn"', "-e", "run"]
    command = [SCRIPTS / "atlas-dbg", "k.atl", "--batch", *lines]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        while process.stdout.readline() not in ("turn\n", ""):
            pass
        process.send_signal(signal.SIGINT)
        assert "Interrupted.\nlane 0" in process.stdout.read()
        assert process.wait() == 130


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    (tmp_path / "k.atl").write_text("@spin: bra @spin")
    line = f"{shlex.quote(str(SCRIPTS))}/atlas-dbg k.atl --batch -e 'trace on' -e run | head -n 3"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line], cwd=tmp_path, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (141, b"")


def new_session(source=SOURCE, **arguments):
    program = LoadedProgram(debuggee_of(source, arguments), [])
    return Session(program, lambda: program, None)


@pytest.mark.parametrize("name", registry.COMMANDS)
def test_each_example_in_the_help_works(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checks.txt").write_text("print 1")
    session = new_session(SOURCE + "\n" * 5, n=16)
    if name.endswith("launch"):
        with recorded() as monitor:
            scan = atlasasm.compile(atlasasm.assemble(f".kernel scan\n{SOURCE}\n.end"))
            for _ in range(2):
                scan(n=16)
        session = ProgramSession(monitor.replays, monitor.replays.log.launches()[-1])
    for line in ("break 9", "continue", f"help {name}"):
        registry.execute(session, line)
    example = capsys.readouterr().out.partition("Example: ")[2].strip()
    if name in ("rewind", "down"):
        registry.execute(session, "continue" if name == "rewind" else "up")
    with contextlib.suppress(QuitError, ResumeError):
        registry.execute(session, example)
    assert registry.parse_command(example)[0].name == name


@pytest.mark.parametrize("page", ["docs/debugging.md", "man/atlas-dbg.1"])
def test_the_manual_names_every_command(page):
    text = (ROOT / page).read_text().replace("\\-", "-")
    mark = "`" if page.endswith(".md") else "\\fB"
    assert [name for name in registry.COMMANDS if mark + name not in text] == []


@pytest.mark.parametrize("seed", range(4))
def test_jumbled_commands_get_clear_errors(seed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, session = random.Random(seed), new_session(n=12)
    words = (
        "x out r0 p0 R buf0 buf1 %gid %lane @done 0 1 7 99 1e40 -1 nan 1.5 if block , : = == / *"
    )
    words = [*words.split(), "[", "]", "(", ")", '"%d"', '"', "pool(1)", "out[1]", ":f32", "$new"]
    words += ["9" * 30, "\0", "é", "f16(x)", "Φ(1,2,3)", "<<", "&&", "out[2:2]", "a.npy"]
    refused = 0
    for _ in range(1500):
        name = rng.choice([name for name in registry.COMMANDS if name != "quit"])
        form = rng.choice(["", "", "", "/x", "/3", "/h", "/4fb", "/"])
        try:
            registry.execute(
                session, " ".join([name + form, *rng.choices(words, k=rng.randrange(5))])
            )
        except (AtlasError, click.UsageError):
            refused += 1
    assert 100 < refused < 1400
    assert set(os.listdir()) <= {"a.npy"}
