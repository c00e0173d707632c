"""Functions that take turns, each on a thread of its own, so that one can wait in mid-call."""

import functools
import queue
from collections.abc import Callable, Sequence

from atlasasm.workloads.threads import Job, stop_all


class Coroutine:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._resumed: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._paused: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._job: Job | None = None
        self.is_ready: Callable[[], object] = functools.partial(bool, True)
        self.has_ended = False

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        """On its own thread. If it is cancelled meanwhile, this raises `GeneratorExit`."""
        if not is_ready():
            self.is_ready = is_ready
            self._paused.put(None)
            self._wait()

    def _wait(self) -> None:
        if not self._resumed.get():
            self._resumed.put(False)  # in case it waits again as it unwinds
            raise GeneratorExit

    def _run(self) -> None:
        self._wait()  # until `cancel` can find its job
        self._work()

    def resume(self) -> None:
        """Until it waits or ends. Raises what it raises."""
        self._job = self._job or Job(self._run, self._paused.put)
        self._resumed.put(True)
        if ended := self._paused.get():
            self.has_ended = True
            if ended.error:
                raise ended.error

    def cancel(self) -> None:
        self._resumed.put(False)
        stop_all([self._job] if self._job else [])


def run_while_ready(coroutines: Sequence[Coroutine]) -> None:
    """Until each has ended, or waits for what no other will bring about."""
    while ready := next((x for x in coroutines if not x.has_ended and x.is_ready()), None):
        ready.resume()
