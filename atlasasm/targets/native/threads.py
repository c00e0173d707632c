"""The helper threads that all launches share, and the way back into Python from compiled code."""

import ctypes
import os
import queue
import threading
from collections.abc import Callable, Generator
from typing import Protocol


def available_threads() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Job:
    """Work that a helper may take up, until its owner withdraws it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        # Reentrant, so that an owner who is interrupted in `withdraw` can call it again.
        self._turn = threading.RLock()

    def run(self) -> None:
        if self._turn.acquire(blocking=False):
            try:
                self._work()
            finally:
                self._turn.release()

    def withdraw(self, timeout: float) -> bool:
        """Wait that long for a helper to finish. If this is true, none is at it or ever will be."""
        return self._turn.acquire(timeout=timeout)


class DeepJob:
    """Work that starts at once, on a thread of its own with a stack of the given size."""

    _sizing = threading.Lock()

    def __init__(self, work: Callable[[], None], stack_bytes: int) -> None:
        self._work = work
        self._done = threading.Event()
        with self._sizing:
            usual = threading.stack_size(stack_bytes + -stack_bytes % (1 << 20))
            try:
                threading.Thread(target=self._run, name="atlas-deep", daemon=True).start()
            except RuntimeError:
                raise MemoryError from None
            finally:
                threading.stack_size(usual)

    def _run(self) -> None:
        try:
            self._work()
        finally:
            self._done.set()

    def withdraw(self, timeout: float) -> bool:
        return self._done.wait(timeout)


class _Helpers:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._count = 0
        self._growing = threading.Lock()

    def offer(self, jobs: list[Job]) -> None:
        with self._growing:
            while self._count < len(jobs):
                try:
                    threading.Thread(target=self._serve, name="atlas-helper", daemon=True).start()
                except RuntimeError:  # the system allows no more; the launch manages with fewer
                    break
                self._count += 1
        for job in jobs[: self._count]:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().run()


helpers = _Helpers()


class Watched(Protocol):
    def tick(self) -> int:
        """Look after the launch, and say in how many nanoseconds to do so again."""

    def abort(self, error: BaseException) -> None: ...


class Watch:
    """A callback through which signal handlers and `tick` run while compiled code does.

    A handler raises in the first Python frame that it meets, and ctypes would swallow that.
    So the callback resumes a generator, which already stands inside its `try`.
    """

    def __init__(self) -> None:
        self.watched: Watched | None = None
        ticks = self._ticks()
        next(ticks)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int64)(ticks.__next__)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _ticks(self) -> Generator[int, None, None]:
        while True:
            try:
                while True:
                    yield self.watched.tick() if self.watched else 0
            except GeneratorExit:
                return
            except BaseException as error:
                if self.watched:
                    self.watched.abort(error)
