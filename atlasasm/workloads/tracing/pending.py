"""The graph that a call of a workload has recorded and not yet run, and how it ends."""

import dataclasses
import threading
from collections.abc import Callable
from sys import getrefcount
from typing import Any, NamedTuple, NoReturn

from atlasasm.api.tracers import current_tracer, tracers
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.graph import Memory, TaskGraph, TracedNetwork
from atlasasm.workloads.network import Network
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tracing.sites import user_location
from atlasasm.workloads.tracing.storage import Storage
from atlasasm.workloads.tracing.trie import Node, Trie

_NEEDS_VALUES = "host code needs the values of an array"
_STOPPED = Node()  # it has no replays


class Ending(NamedTuple):
    """A graph of a call that runs. One without tasks tells of a plain call, or of host code."""

    graph: TaskGraph
    scalars: list[int]
    memory: Memory
    reason: str  # why it ends, such as "host code needs the values of an array"
    at: Location | None  # None when the function has returned
    network: Network | None = None  # of a pipeline that runs here


class Unwinding(BaseException):
    """Leaves the function after a late error, which its handlers would not have seen."""


class PendingGraph:
    """Unless it `runs`, it refuses whatever would end the graph."""

    def __init__(
        self,
        schedule: Schedule,
        trie: Trie,
        runs: bool,
        watch: Callable[[Ending], None] | None,
    ) -> None:
        self.schedule, self._trie, self.runs, self._watch = schedule, trie, runs, watch
        self.node = trie.root
        self.storages: list[Storage] = []  # of the graph's arrays
        self.scalars: list[int] = []
        self.networks: list[TracedNetwork] = []
        self.is_finished = False
        self._lock = threading.RLock()  # the function's own threads may use its arrays
        self._failure: BaseException | None = None
        self._borrowed: dict[int, Any] = {}  # lazy arrays, by the ids of the graph's real ones
        self._ended: set[Node] = set()  # unless the call `_is_usual`
        self._is_usual = runs and watch is None and not schedule.is_explicit

    @property
    def task_count(self) -> int:
        return len(self.node.tasks)

    def settle(self) -> None:
        if not self._is_usual or len(tracers) > 1:
            other: object = current_tracer()
            if other is not self and (refuse := getattr(other, "refuse_host_code", None)):
                refuse()
            if not self.runs:
                self._refuse(_NEEDS_VALUES)
            if self._watch and not (self.node.tasks or self._ended or self.is_finished):
                self._announce(_NEEDS_VALUES)  # it ends no graph, but the call is not one graph
        self.flush()

    def flush(self, reason: str = _NEEDS_VALUES, is_late: bool = True) -> None:
        """Run the graph. The function cannot catch an error that `is_late`."""
        self._lock.acquire()  # `with` takes twice as long
        try:
            if self.node.tasks:
                if not self._is_usual:
                    self._announce(reason)
                self._execute([x.memory for x in self.storages])
            elif self._failure:
                raise Unwinding
        except BaseException as error:
            if not is_late:
                raise
            self._fail(error)
        finally:
            self._lock.release()

    def announce_pipeline(self, network: Network) -> None:
        self._trie.gains.is_certain = True
        if self._watch:
            self._watch(self._ending("a pipeline runs", user_location())._replace(network=network))

    def _announce(self, reason: str) -> None:
        if not self.runs:
            self._refuse(reason)
        if self._watch:
            self._watch(self._ending(reason, user_location()))
        self._ended.add(self.node)

    def _execute(self, memory: Memory) -> None:
        node, storages, scalars = self.node, self.storages, self.scalars
        if self._borrowed:
            self._borrowed.clear()
        self.node, self.storages, self.scalars = self._trie.root, [], []
        counts = (*map(getrefcount, storages),)
        try:
            executor, computed = node.executors.get(counts) or node.executor(counts, self.schedule)
            executor.run(memory, scalars)
            for number in computed:
                storages[number].memory = memory[number]
        except BaseException:
            _abandon(storages)
            raise

    def _graph(self) -> TaskGraph:
        graph = self.node.graph((*map(getrefcount, self.storages),))
        return dataclasses.replace(graph, networks=tuple(self.networks))

    def _ending(self, reason: str, at: Location | None) -> Ending:
        return Ending(self._graph(), self.scalars, [x.memory for x in self.storages], reason, at)

    def _fail(self, error: BaseException) -> NoReturn:
        self._failure, self.node = self._failure or error, _STOPPED
        raise Unwinding from None

    def _refuse(self, reason: str) -> NoReturn:
        hint = "here the whole call must be one graph, of launches on its arguments and results"
        message = f"the workload is not one graph: {reason}"
        error = WorkloadError("HostCode", message, at=user_location(), hint=hint)
        if self.is_finished:
            raise error
        self._fail(error)

    def _finish(self) -> None:
        """A lazy array that outlives the call keeps no other array alive."""
        if self.storages and self.runs:  # an error has come before the last graph
            _abandon(self.storages)
        self.is_finished, self.node, self.storages, self._failure = True, _STOPPED, [], None
        self._borrowed.clear()


def _abandon(storages: list[Storage]) -> None:
    for storage in storages:
        if storage.memory is None:
            storage.abandon()
