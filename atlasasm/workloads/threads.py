"""Threads that run launches, and that can be interrupted as Ctrl-C interrupts the main thread."""

import contextlib
import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Collection

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)
_PATIENCE_SECONDS = 0.02


class Job:
    """Work that starts at once. `on_end` gets it on its own thread, with any `error` set."""

    def __init__(self, work: Callable[[], object], on_end: Callable[["Job"], object]) -> None:
        self.error: BaseException | None = None
        self._work, self._on_end = work, on_end
        self._lock, self._is_working, self._is_interrupted = threading.Lock(), False, False
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._run,), name="atlas-task")
        self._thread.daemon = True
        try:
            self._thread.start()
        except BaseException:  # after Ctrl-C here, nobody else would stop it
            stop_all([self])
            raise

    def _run(self) -> None:
        try:
            try:
                with self._lock:
                    self._is_working = not self._is_interrupted
                if self._is_working:
                    self._work()
            finally:
                with self._lock:
                    self._is_working = False
                if self._is_interrupted:
                    time.sleep(0)  # lets it arrive, since Python 3.11 cannot safely withdraw it
                    raise KeyboardInterrupt
        except BaseException as error:
            self.error = error
        self._on_end(self)

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in the work, once. Every engine stops its launch for that."""
        with self._lock:
            if self._is_working and not self._is_interrupted:
                _raise_in_thread(self._thread.ident, KeyboardInterrupt)
            self._is_interrupted = True

    def wait(self) -> None:
        """Not even Ctrl-C ends the wait, since the work uses its caller's memory."""
        while self._thread.is_alive():
            with contextlib.suppress(KeyboardInterrupt):
                self._thread.join(_PATIENCE_SECONDS)


def stop_all(jobs: Collection[Job]) -> None:
    for job in jobs:
        job.interrupt()
    for job in jobs:
        job.wait()
