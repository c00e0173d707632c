"""`atlas-cuda` on Python programs."""

import os
import signal
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

from helpers.tools import SCRIPTS, run_command

UNUSED = "note: the program did not use the emulated GPU\n"
FAULT = """
    import atlasasm
    def launch():
        atlasasm.compile(atlasasm.assemble("trap 1"))[atlasasm.LaunchConfig(1, 1)]()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *parts):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(map(textwrap.dedent, parts)))
    return name


def atlas_cuda(*words, **options):
    command = [SCRIPTS / "atlas-cuda", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("words", [["tools/show.py"], ["-m", "tools.show"]])
def test_a_program_sees_and_does_what_it_would_under_python(words):
    script = """
        import atexit, sys
        atexit.register(print, "at exit")
        print(sys.argv, sys.path, __name__, __file__, input(), sys.stdout is sys.__stdout__)
        print({"numpy", "click", "numba", "triton"} & set(sys.modules))
        raise KeyError(1)
    """
    write("tools/show.py", script)
    words = [*words, "-n=3", "--check", "--", "a b"]
    found = atlas_cuda(*words, input="typed\n")
    wanted = subprocess.run(
        [sys.executable, *words], input="typed\n", capture_output=True, text=True
    )
    note, _, errors = found.stderr.partition("\n")
    assert note.startswith("note: --check is passed to the program")
    assert (found.returncode, found.stdout, errors) == (1, wanted.stdout, wanted.stderr)


def test_a_temporary_folder_that_a_search_path_cannot_name_is_passed_over(tmp_path):
    (awkward := tmp_path / "a:b").mkdir()
    done = atlas_cuda(
        write("main.py", FAULT, "launch()"), env=os.environ | {"TMPDIR": str(awkward)}
    )
    assert done.returncode == 3


def test_stand_ins_are_installed_after_the_import_in_every_process():
    write("triton/__init__.py", "print('imported')")
    script = """
        import importlib.util, subprocess, sys, types
        stand_in = types.SimpleNamespace(install=lambda: print("installed", flush=True))
        sys.modules["atlasasm.emulator.triton"] = stand_in
        assert importlib.util.find_spec("triton")
        print("started")
        import triton
        assert type(triton.__loader__).__name__ == "SourceFileLoader"
        from atlasasm.emulator.gpu import process_gpu
        print(process_gpu().options.threads, flush=True)
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    done = run_command("atlas-cuda", "--threads", "3", sys.executable, "-u", write("s.py", script))
    assert (done.stdout, done.stderr) == ("started\nimported\ninstalled\n3\n" * 2, "")


def test_the_users_own_sitecustomize_still_runs():
    write("site/sitecustomize.py", "VALUE = 5")
    script = write("s.py", "import sitecustomize; print(sitecustomize.VALUE)")
    done = atlas_cuda(script, env=os.environ | {"PYTHONPATH": "site"})
    assert (done.returncode, done.stdout) == (0, "5\n")
    assert done.stderr.startswith(UNUSED) and "--cudart" in done.stderr


def test_a_python_without_atlasasm_is_pointed_out():
    venv.create("bare", symlinks=True)
    done = run_command("atlas-cuda", "bare/bin/python", "-c", "exit(9)")
    assert done.returncode == 9 and "cannot import atlasasm" in done.stderr


def test_an_uncaught_fault_shows_the_programs_frames_and_the_report():
    done = atlas_cuda(write("s.py", FAULT, "launch()"))
    assert done.returncode == 3
    assert done.stderr.count("  File ") == done.stderr.count('s.py", line') == 2
    assert "line 4, in launch" in done.stderr and "[Trap]" in done.stderr


@pytest.mark.parametrize(
    ("options", "ending", "status"),
    [
        ([], "import contextlib\nwith contextlib.suppress(atlasasm.Fault): launch()", 0),
        ([], "import threading; threading.Thread(target=launch).start()", 3),
        (["--error-exitcode", "77"], "launch()", 77),
    ],
    ids=["caught", "thread", "error-exitcode"],
)
def test_the_status_after_a_fault(options, ending, status):
    assert atlas_cuda(*options, write("s.py", FAULT, ending)).returncode == status


def test_death_by_a_signal_is_reported_as_a_shell_does():
    done = run_command("atlas-cuda", write("s.py", "import os; os.kill(os.getpid(), 9)"))
    assert done.returncode == 137 and done.stderr.endswith(": Killed\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("options", [[], ["--cudart"]], ids=["alone", "cudart"])
def test_a_signal_is_passed_on(number, options):
    script = f"""
        import os, signal, time
        signal.signal({number}, lambda *_: os._exit(42))
        print(flush=True)
        for _ in range(1000):  # Python misses a signal that comes just before a sleep
            time.sleep(0.1)
    """
    command = [SCRIPTS / "atlas-cuda", *options, write("s.py", script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == 42
