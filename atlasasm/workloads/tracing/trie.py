"""The graphs that a workload has recorded, as a trie. A repeated call only follows its edges."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from atlasasm.support.diagnostics import Diagnostic
from atlasasm.workloads.executor import Executor
from atlasasm.workloads.graph import GraphArray, Task, TaskGraph
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tracing.gains import Gains
from atlasasm.workloads.tracing.storage import UNUSED

_MOST_EDGES = 4096
_MOST_EXECUTORS = 16  # of a node


class Node:
    """A graph so far. Which of its arrays are kept is known only when it ends."""

    __slots__ = "arrays", "edges", "executors", "replay_count", "replays", "tasks"

    def __init__(self, arrays: tuple[GraphArray, ...] = (), tasks: tuple[Task, ...] = ()) -> None:
        self.arrays, self.tasks = arrays, tasks
        self.edges: dict[object, Edge | str] = {}  # a text says why the call is not a task
        self.replays: dict[int, Callable[..., Any]] = {}  # by a call's offset in its bytecode
        self.replay_count = 0
        # By the reference counts of the arrays' storages, each with the arrays that it returns.
        self.executors: dict[tuple[int, ...], tuple[Executor, list[int]]] = {}

    def graph(self, counts: tuple[int, ...]) -> TaskGraph:
        """Ctrl-C in a replay may have left more storages than the graph has arrays."""
        arrays = (
            x._replace(name=x.name or f"array.{number}", is_kept=x.is_given or count > UNUSED)
            for number, (x, count) in enumerate(zip(self.arrays, counts, strict=False))
        )
        return TaskGraph(tuple(arrays), self.tasks)

    def executor(self, counts: tuple[int, ...], schedule: Schedule) -> tuple[Executor, list[int]]:
        graph, known = self.graph(counts), [*self.executors.values()]
        computed = [number for number, x in enumerate(graph.arrays) if x.is_kept and not x.is_given]
        found = next((x for x in known if x[1] == computed), None)
        if len(known) >= _MOST_EXECUTORS:
            self.executors.clear()
        self.executors[counts] = found = found or (Executor(graph, schedule), computed)
        return found


@dataclass(slots=True)
class Edge:
    """What a call adds, after its own arrays and scalars have joined the graph."""

    name: str  # of what is called
    node: Node
    constants: list[int]  # further scalars
    result: Any  # a `Place` or `Passed`, a tuple of those, or None
    written: frozenset[int]  # arrays
    warnings: list[Diagnostic]
    is_handled: bool  # the call is in a `try` or `with`
    uses: int = 0


class Trie:
    def __init__(self) -> None:
        self.root, self._size, self.gains = Node(), 0, Gains()

    def add(self, node: Node, key: object, edge: Edge | str) -> None:
        node.edges[key] = edge
        self._size += 1
        if self._size > _MOST_EDGES:
            self.root, self._size = Node(), 0
