"""The graphs that a workload has recorded, as a trie. A repeated call only follows its edges."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from atlasasm.support.diagnostics import Diagnostic
from atlasasm.workloads.executor import Executor
from atlasasm.workloads.graph import GraphArray, Task, TaskGraph
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tracing.storage import UNUSED

# It takes the tracer, a call's callee, values and keywords, and how many frames up its caller is.
Replay = Callable[[Any, Any, tuple[Any, ...], dict[str, Any], int], Any]

_MOST_NODES = 4096
_MOST_EXECUTORS = 16  # of a node


def _record(tracer: Any, callee: Any, values: Any, named: Any, depth: int) -> Any:
    return tracer.record(callee, values, named, depth + 1)


class Node:
    """A graph so far. Which of its arrays are kept is known only when it ends."""

    __slots__ = "_by_kept", "arrays", "edges", "executors", "replay", "replays", "tasks"

    def __init__(self, arrays: tuple[GraphArray, ...] = (), tasks: tuple[Task, ...] = ()) -> None:
        self.arrays, self.tasks = arrays, tasks
        self.edges: dict[object, Edge | str] = {}  # a text says why the call is not a task
        self.executors: dict[tuple[int, ...], Executor] = {}  # by the storages' reference counts
        self._by_kept: dict[tuple[GraphArray, ...], Executor] = {}
        self.forget_replays()

    def forget_replays(self) -> None:
        self.replay: Replay = _record
        self.replays = 0

    def graph(self, counts: tuple[int, ...]) -> TaskGraph:
        arrays = (
            x._replace(name=x.name or f"array.{number}", is_kept=x.is_given or count > UNUSED)
            for number, (x, count) in enumerate(zip(self.arrays, counts, strict=True))
        )
        return TaskGraph(tuple(arrays), self.tasks)

    def executor(self, counts: tuple[int, ...], schedule: Schedule) -> Executor:
        if len(self.executors) >= _MOST_EXECUTORS:
            self.executors.clear()
            self._by_kept.clear()
        graph = self.graph(counts)
        executor = self._by_kept.get(graph.arrays) or Executor(graph, schedule)
        self.executors[counts] = self._by_kept[graph.arrays] = executor
        return executor


@dataclass(slots=True)
class Edge:
    """What a call adds, after its own arrays and scalars have joined the graph."""

    node: Node
    constants: list[int]  # further scalars
    result: Any  # a `Place` or `Passed`, a tuple of those, or None
    written: frozenset[int]  # arrays
    warnings: list[Diagnostic]
    is_handled: bool  # the call is in a `try` or `with`
    uses: int = 0


class Trie:
    def __init__(self) -> None:
        self.root, self._size = Node(), 0

    def add(self, node: Node, key: object, edge: Edge | str) -> None:
        node.edges[key] = edge
        self._size += 1
        if self._size > _MOST_NODES:
            self.root, self._size = Node(), 0
