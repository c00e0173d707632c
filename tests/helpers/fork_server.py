"""Starts commands by forking a process that has their modules loaded, which saves the imports.

Each command has a stand-in script, which hands its arguments, folder, environment and standard
streams to the server, and exits as the fork does. It passes on no signals and no resource limits.

The stand-ins import this file without site-packages, so its top imports only what they need.
"""

import _socket
import marshal
import os
import sys

# A fork cannot take on other values of these, since only a new interpreter reads them.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "COVERAGE_")
_NEEDING_EXTRAS = ("cluster", "dask", "derive", "engines.device", "lsp", "nvrtc", "pictures")
_NEEDING_EXTRAS += ("emulator.numba.", "emulator.triton.", ".testing", ".jax_", ".torch_")
_STREAMS = (0, 1, 2)


def stand_in(address, script):
    """Run `script` in a fork of the server, or else in this process."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in _STREAMS)
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    arguments = [script, *sys.argv[1:]]
    connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
    status = marshal.loads(connection.recv(64))
    if status is None:
        os.execv(script, arguments)
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status % 256)


def _read_at_start(environment):
    return {name: text for name, text in environment.items() if name.startswith(_READ_AT_START)}


def _serve(listener):
    """Serve until standard input is closed. In each fork, return the script that it must run."""
    import select

    children = []
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not (child := os.fork()):
                listener.close()
                return _start(connection)
        children = [x for x in [*children, child] if not os.waitpid(x, os.WNOHANG)[0]]
    sys.exit()


def _start(connection):
    """Fork again: the child becomes the command, and this process reports how that ended."""
    import socket

    streams = socket.recv_fds(connection, 1, len(_STREAMS))[1]
    with connection.makefile("rb") as request:
        arguments, folder, environment = marshal.load(request)
    status = None
    if _read_at_start(environment) == _read_at_start(os.environ):
        command = os.fork()
        if not command:
            _become(arguments, folder, environment, streams)
            return arguments[0]
        for stream in streams:
            os.close(stream)
        status = _wait(command, connection)
    try:
        connection.sendall(marshal.dumps(status))
    finally:
        os._exit(0)


def _become(arguments, folder, environment, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old = getattr(sys, name)
        settings = {"encoding": old.encoding, "errors": old.errors, "newline": "\n"}
        new = open(number, old.mode, closefd=False, **settings)  # noqa: SIM115
        new.buffer.raw.name = old.name
        by_line = old.line_buffering or old.write_through or new.isatty()
        new.reconfigure(line_buffering=by_line, write_through=old.write_through)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments


def _wait(command, connection):
    """The command's exit status. If the stand-in is killed first, the command is killed too."""
    import signal
    import threading

    ended = threading.Event()

    def kill_with_the_stand_in():
        connection.recv(1)
        if not ended.is_set():
            os.kill(command, signal.SIGKILL)

    threading.Thread(target=kill_with_the_stand_in, daemon=True).start()
    status = os.waitpid(command, 0)[1]
    ended.set()
    return os.waitstatus_to_exitcode(status)


def _preload():
    import gc
    import importlib
    import pkgutil

    import atlasasm
    import atlasasm.cli

    for package in (atlasasm, atlasasm.cli):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(word in module.name for word in _NEEDING_EXTRAS):
                importlib.import_module(module.name)
    for name in ("numpy.ma", "numpy.random", "rich.progress"):
        importlib.import_module(name)
    gc.freeze()  # a fork's collections would copy every page


def _run(script):
    """Run it and exit as Python does, but leave the modules: freeing them would double the time."""
    import atexit
    import runpy
    import threading

    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        threading._shutdown()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os._exit(stop.code or 0)


if __name__ == "__main__":
    import socket

    _preload()
    _run(_serve(socket.socket(fileno=int(sys.argv[1]))))
