"""The helper threads that all launches share. `helpers.ll` has their side of the work."""

import ctypes
import functools
import threading
import time
from collections.abc import Sequence
from typing import Any

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.support.forks import at_fork, delaying_forks

_PATIENCE_NANOSECONDS = 400_000


class _Functions:
    def __init__(self) -> None:
        from atlasasm.engines.cpu.jit import bundled_library

        names = "atlas_serve", "atlas_post", "atlas_withdraw"
        self._library = bundled_library("helpers.ll", names)
        symbols, pointer = self._library.symbols, ctypes.c_void_p
        waiting = (pointer, ctypes.c_int32, ctypes.c_int64)
        self.addresses = symbols["atlas_post"], symbols["atlas_withdraw"]
        self.serve = ctypes.CFUNCTYPE(None, *waiting)(symbols["atlas_serve"])
        self.post = ctypes.PYFUNCTYPE(None, *[pointer] * 4)(symbols["atlas_post"])
        self.withdraw = ctypes.CFUNCTYPE(ctypes.c_int32, *waiting)(symbols["atlas_withdraw"])


helper_functions = functools.cache(_Functions)


class _Helper:
    def __init__(self) -> None:
        self.functions = helper_functions()
        self._room: Any = ctypes.create_string_buffer(2 * CACHE_LINE)
        self.mailbox = ctypes.addressof(self._room) + -ctypes.addressof(self._room) % CACHE_LINE
        self._asleep = threading.Lock()
        self._thread: threading.Thread | None = None

    def _serve(self) -> None:
        while self._asleep.acquire() and self._thread is threading.current_thread():
            self.functions.serve(self.mailbox, time.CLOCK_MONOTONIC, _PATIENCE_NANOSECONDS)

    def post(self, function: int, launch: int, worker: int) -> None:
        if self._thread is None:
            self._start()
        self.functions.post(self.mailbox, function, launch, worker)
        self._wake()

    def expect_work(self) -> None:
        if self._thread is None:
            self._start()
        self._wake()

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._serve, name="atlas-helper", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # no more threads are allowed, so the work is later taken back
            self._thread = None

    def end_thread(self) -> None:
        """End the thread. The next `post` starts another."""
        thread, self._thread = self._thread, None
        if thread and thread.is_alive():
            self._wake()
            thread.join()

    def _wake(self) -> None:
        """Wake the thread even if it is awake, since it may be just about to sleep."""
        if self._asleep.locked():
            self._asleep.release()


class _Helpers:
    """The thread pool. A helper has one owner at a time, and Ctrl-C at any point leaks none."""

    def __init__(self) -> None:
        self._reset()
        at_fork(before=self._end_idle_threads, after_in_child=self._reset)

    def _reset(self) -> None:
        self._all: list[_Helper] = []
        self._owners: dict[_Helper, object] = {}
        self._growing = threading.Lock()

    def _end_idle_threads(self) -> None:
        """Python warns of a fork in a process that has other threads."""
        owner = object()
        for helper in self._all:
            if self._owners.setdefault(helper, owner) is owner:
                try:
                    helper.end_thread()
                finally:
                    del self._owners[helper]

    def offer(self, owner: object, function: int, launch: int, workers: Sequence[int]) -> None:
        """Have `function(launch, worker)` called for as many workers as there are free helpers."""
        if len(self._all) < len(workers):
            self._grow(len(workers))
        given = 0
        for helper in self._all:
            if given < len(workers) and self._owners.setdefault(helper, owner) is owner:
                helper.post(function, launch, workers[given])
                given += 1

    def _grow(self, count: int) -> None:
        with delaying_forks(), self._growing:
            while len(self._all) < count:
                self._all.append(_Helper())

    def borrow(self, owner: object) -> int:
        """The mailbox of one free helper, for native code to post to; or 0."""
        if not self._all:
            self._grow(1)
        for helper in self._all:
            if self._owners.setdefault(helper, owner) is owner:
                helper.expect_work()
                return helper.mailbox
        return 0

    def give_up(self, owner: object, heir: object = None) -> None:
        """Free the helper that `owner` has borrowed, or if it may be working, give it to `heir`."""
        for helper in self._all:
            if self._owners.get(helper) is owner:
                if heir is None:
                    del self._owners[helper]
                else:
                    self._owners[helper] = heir
                return

    def recall(self, owner: object) -> bool:
        """Wait briefly for the owner's helpers. Returns whether all have finished or withdrawn."""
        for helper in self._all:
            if self._owners.get(helper) is owner:
                withdraw = helper.functions.withdraw
                if not withdraw(helper.mailbox, time.CLOCK_MONOTONIC, _PATIENCE_NANOSECONDS):
                    return False
                del self._owners[helper]
        return True


helpers = _Helpers()
