"""Runs programs with the stand-in for `libcudart`. Each process gets a GPU of its own."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from atlasasm.emulator.cudart.runtime import Report
from atlasasm.emulator.cudart.server import Server, open_server
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.support.signals import unwind_on_signal

__all__ = ["Report", "run_program", "serving"]

_GRACE_SECONDS = 2.0
_WATCH_SECONDS = 0.1  # of this process's CPU time


def run_program(
    argv: Sequence[str],
    new_gpu: Callable[[], EmulatedGpu],
    report: Callable[[Report], None],
    *,
    is_debugged: bool = False,
    started: Callable[["subprocess.Popen[bytes]"], None] = lambda child: None,
    connected: Callable[[], None] = lambda: None,
) -> int:
    """Answer the calls of a program and its children on this thread, until the program ends.

    Gives its exit status, or minus the signal that ended it. Raises an `OSError` if it cannot
    start. `connected` is called when a process makes its first call. Ctrl-C ends the running
    launch, and the rest is up to the program. But if that `is_debugged`, it ignores Ctrl-C.
    """

    def connect() -> EmulatedGpu:
        connected()
        return new_gpu()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if callable(usual):
            with contextlib.suppress(KeyboardInterrupt):
                usual(number, frame)
        if server.is_launching:
            raise KeyboardInterrupt
        if is_debugged:
            child.terminate()

    usual = signal.getsignal(signal.SIGINT)
    with unwind_on_signal(), open_server(connect, report) as server:
        with _handling(signal.SIGINT, signal.SIG_IGN if is_debugged else usual):
            environment = os.environ | server.environment(os.environ)
            child = subprocess.Popen(argv, env=environment, close_fds=False)
        waiter = threading.Thread(target=_stop_after, args=(child, server), daemon=True)
        waiter.start()
        try:
            started(child)
            on_interrupt = usual if usual == signal.SIG_IGN else interrupt
            with _handling(signal.SIGINT, on_interrupt), _watching(server):
                server.serve()
        finally:
            child.terminate()
            server.close()
            waiter.join(_GRACE_SECONDS)
            child.kill()
            status = child.wait()
    return status


@contextlib.contextmanager
def serving(
    new_gpu: Callable[[], EmulatedGpu], report: Callable[[Report], None]
) -> Iterator[dict[str, str]]:
    """Answer calls on another thread. Gives the environment variables that programs need."""
    with open_server(new_gpu, report) as server:

        def serve() -> None:
            with contextlib.closing(server):  # so that no program waits for a thread that failed
                server.serve()

        thread = threading.Thread(target=serve, name="libcudart", daemon=True)
        thread.start()
        try:
            yield server.environment(os.environ)
        finally:
            server.stop()
            thread.join(_GRACE_SECONDS)


def _stop_after(child: "subprocess.Popen[bytes]", server: Server) -> None:
    child.wait()
    server.stop()


@contextlib.contextmanager
def _handling(number: int, handler: Any) -> Iterator[bool]:
    """Gives whether the handler is set, which only the main thread can do."""
    if threading.current_thread() is not threading.main_thread():
        yield False
        return
    previous = signal.signal(number, handler)
    try:
        yield True
    finally:
        signal.signal(number, previous)


@contextlib.contextmanager
def _watching(server: Server) -> Iterator[None]:
    """So that a kernel does not run on for a process that was killed, as by ctest's timeout."""
    with _handling(signal.SIGVTALRM, lambda *_: server.abandon_if_disconnected()) as is_set:
        if is_set:
            signal.setitimer(signal.ITIMER_VIRTUAL, _WATCH_SECONDS, _WATCH_SECONDS)
        try:
            yield
        finally:
            if is_set:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
