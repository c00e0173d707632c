"""A long job for LLVM runs in a child process, which Ctrl-C ends at once."""

import marshal
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import atlasasm
from atlasasm.targets.llvm import emission, toolchain

SOURCE = """.in x u32[n]
.out y u32[n]
.lanes n
ldg.u32 r0, x[%gid]
mul.u32 r0, r0, {}
stg.u32 y[%gid], r0
"""
X = np.arange(100, dtype=np.uint32)


def scaling(factor):
    return atlasasm.compile(atlasasm.assemble(SOURCE.format(factor)), engine="native")


@pytest.fixture
def children(monkeypatch, tmp_path):
    """Every job counts as long. The list has the children that were started."""
    started, real = [], subprocess.Popen

    def start(*args, **options):
        started.append(real(*args, **options))
        return started[-1]

    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(toolchain, "_MOST_LINES_IN_PROCESS", 0)
    monkeypatch.setattr(subprocess, "Popen", start)
    return started


def test_a_child_compiles_by_the_short_pipeline(children, monkeypatch):
    monkeypatch.setattr(toolchain, "_MOST_FULLY_OPTIMISED_LINES", (0, 0))
    monkeypatch.setattr(emission, "emit", None)  # so this process cannot
    assert np.array_equal(scaling(3)(x=X), 3 * X)
    assert [child.returncode is None for child in children] == [False]


def test_ctrl_c_ends_the_child_and_leaves_nothing_behind(children, monkeypatch, tmp_path):
    start, main = subprocess.Popen, threading.get_ident()

    def start_endless(*args, **options):
        child = start(*args, **options)
        child.send_signal(signal.SIGSTOP)
        threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
        return child

    kernel = scaling(5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(subprocess, "Popen", start_endless)
        kernel(x=X)
    assert [child.returncode for child in children] == [-signal.SIGKILL]
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(toolchain, "_MOST_LINES_IN_PROCESS", 10**6)
    assert np.array_equal(kernel(x=X), 5 * X)


@pytest.mark.parametrize("name", ["", "host-program", "python-that-is-gone", "python-that-fails"])
def test_without_a_child_the_process_compiles_by_itself(name, children, monkeypatch, tmp_path):
    (tmp_path / "python-that-fails").write_text("#!/bin/sh\nprintf '(cut short'; exit 3")
    (tmp_path / "python-that-fails").chmod(0o755)
    monkeypatch.setattr(sys, "executable", name and str(tmp_path / name))
    assert np.array_equal(scaling(7)(x=X), 7 * X)
    assert len(children) == name.endswith("fails")


@pytest.mark.parametrize("script", ["exit 1", 'echo Found it; exec "{}" "$@"'])
def test_a_child_that_starts_badly_is_sent_nothing(script, monkeypatch, tmp_path):
    wrapper, signals = tmp_path / "python", []
    wrapper.write_text(f"#!/bin/sh\n{script.format(sys.executable)}")
    wrapper.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(wrapper))
    before = signal.signal(signal.SIGPIPE, lambda number, _: signals.append(number))
    try:
        assert toolchain.compile_object("; more than a pipe holds\n" * 50_000, optimise=True)
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert not signals


def test_a_child_leaves_when_its_parent_has_gone():
    steps = (f"%v{n + 1} = mul i64 %v{n}, %v{n // 2}" for n in range(100_000))
    text = "\n".join(["define i64 @f(i64 %v0) {", *steps, "ret i64 %v100000 }"])
    request = marshal.dumps(tuple(emission.Job(toolchain.host(), text, "full")))
    command = [sys.executable, "-P", emission.__file__, str(len(request))]
    done = subprocess.run(command, input=request, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, emission.READY, b"")
