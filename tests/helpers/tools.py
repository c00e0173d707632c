"""Finding and running the commands and system tools."""

import contextlib
import functools
import importlib
import importlib.util
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))


def system_tool(name):
    """The tool's path. Without it the test skips, but fails in CI."""
    path = shutil.which(name)
    if path is None:
        missing(f"{name} is not installed")
    if name.endswith("-linux-gnu-gcc"):  # its C library is a package of its own
        require_c_library("pthread.h", "-static", compiler=path)
    return path


def link_with_nvcc(*words, cwd=None):
    """Build with the shared runtime. NVIDIA's wheels keep it in `lib`, and only by its version."""
    nvcc = system_tool("nvcc")
    lib = Path(nvcc).parents[1] / "lib"
    with tempfile.TemporaryDirectory() as links:
        for runtime in lib.glob("libcudart.so.13"):
            Path(links, "libcudart.so").symlink_to(runtime)
        command = [nvcc, "-cudart=shared", f"-L{links}", f"-L{lib}", *map(str, words)]
        subprocess.run(command, check=True, cwd=cwd)


def require_c_library(header, option, compiler=None):
    """That a program which includes the header links with the option, such as `-lOpenCL`."""
    compiler = compiler or system_tool("gcc")
    if not _links(compiler, header, option):
        missing(f"{compiler} lacks {header} or the library for {option}")


@functools.cache
def _links(compiler, header, option):
    program = f"#include <{header}>\nint main(void) {{ return 0; }}\n"
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, "-x", "c", "-", option]
        done = subprocess.run(command, input=program, text=True, capture_output=True, cwd=folder)
    return not done.returncode


def run_node(script, *arguments, **options):
    """Run a script that requires the packages of tests/package.json, and return what it prints."""
    node, packages = system_tool("node"), ROOT / "build/node/node_modules"
    if not packages.is_dir():
        missing("the npm packages are not installed: run `make build/node`")
    done = subprocess.run(
        [node, script, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, "NODE_PATH": str(packages)},
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def require_module(name):
    """Without this top-level module the test, or the whole file, skips. In CI it fails."""
    if importlib.util.find_spec(name) is None:
        missing(f"{name} is not installed")


def optional_module(name):
    require_module(name.partition(".")[0])
    return importlib.import_module(name)


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


_STAND_IN = """#!/bin/sh
exec {python} -IS -c 'import sys; sys.path.append(sys.argv.pop(1)); import fork_server
fork_server.stand_in(sys.argv.pop(1), sys.argv.pop(1))' {arguments} "$@"
"""
_stand_ins = None


@contextlib.contextmanager
def forked_commands():
    """Meanwhile, `quick_scripts` start each command as a fork of one server."""
    global _stand_ins
    server = Path(__file__).with_name("fork_server.py")
    # A short path, since a socket's address has about 100 bytes.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        for script in SCRIPTS.glob("atlas-*"):
            arguments = shlex.join([str(server.parent), address, str(script)])
            text = _STAND_IN.format(python=shlex.quote(sys.executable), arguments=arguments)
            Path(folder, script.name).write_text(text)
            Path(folder, script.name).chmod(0o755)
        command = [sys.executable, "-P", server, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()
            outer, _stand_ins = _stand_ins, Path(folder)
            try:
                yield _stand_ins
            finally:
                _stand_ins = outer


def quick_scripts():
    """The commands' folder for a test of no signal, resource limit or import. Else use SCRIPTS."""
    return _stand_ins or SCRIPTS


def run_command(name, *arguments, text=True, **options):
    """Run an installed command such as `atlas-as`, which must never show a traceback."""
    folder = SCRIPTS if "preexec_fn" in options else quick_scripts()
    command = [folder / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=text, timeout=120, **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    return done
