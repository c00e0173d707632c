"""A task graph: the launches between two pieces of host code, and the arrays that join them.

It holds no data. A run supplies its `Memory` and its scalars, so one graph serves many calls.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from atlasasm.api.kernel import CompiledKernel
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.arrays import BYTE, Array, Shape
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.network import Network

# For each array of a graph: C-contiguous memory of its dtype and shape, or None if it has none.
Memory = list[Array | None]


class GraphArray(NamedTuple):
    """A contiguous piece of memory. No two of a graph overlap."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    is_given: bool  # it has contents before the graph runs. Any other starts as zeros
    is_kept: bool = False  # host code may look at it afterwards

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class View(NamedTuple):
    """A C-contiguous part of an array, from a byte `offset`."""

    array: int
    offset: int
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def contains(self, other: "View") -> bool:
        spare = self.nbytes - other.nbytes
        return self.array == other.array and 0 <= other.offset - self.offset <= spare

    def overlaps(self, other: "View") -> bool:
        end = min(self.offset + self.nbytes, other.offset + other.nbytes)
        return self.array == other.array and max(self.offset, other.offset) < end

    def of(self, whole: Array | None) -> Array:
        """This part of the array's memory."""
        assert whole is not None
        if whole.dtype == self.dtype and whole.shape == self.shape:
            return whole
        data = whole.reshape(-1).view(BYTE)[self.offset : self.offset + self.nbytes]
        return data.view(self.dtype).reshape(self.shape)


class Operand(NamedTuple):
    argument: str  # as a call spells it
    name: str  # in the kernel's signature
    view: View
    reads: bool  # what the view held before the launch
    writes: bool
    is_scalar: bool = False  # the view has one element, which is the value of a parameter


class VaryingScalar(NamedTuple):
    """A parameter whose bits are item `slot` of a run's scalars. No address depends on it."""

    argument: str
    name: str
    slot: int


@dataclass(frozen=True, eq=False)
class Task:
    """One launch. Its kernel has no effect but to write its operands, or to fault."""

    name: str  # unique in its graph: `blur`, and then `blur.2`
    kernel: CompiledKernel
    operands: tuple[Operand, ...]  # one for each buffer, and for each scalar from an array
    varying: tuple[VaryingScalar, ...]
    fixed: Mapping[str, Any]  # the other arguments of its call, which are the same in every run
    fixed_bits: Mapping[str, int]  # of all the signature's other scalars, sizes included
    binding: ShapeBinding
    at: Location  # of its call
    is_direct: bool = True  # the launch uses each operand in place, as a buffer of its own
    role: Literal["launch", "relayout"] = "launch"
    parts: tuple["Task", ...] = ()  # the traced tasks that this one replaces
    is_generated: bool = False  # by `fuse` or an op, so the user has never seen its parameters

    @property
    def checked(self) -> CheckedKernel:
        return self.kernel._launcher.kernel

    @property
    def originals(self) -> tuple["Task", ...]:
        return self.parts or (self,)

    @cached_property
    def read_arrays(self) -> frozenset[int]:
        return frozenset(x.view.array for x in self.operands if x.reads)

    @cached_property
    def written_arrays(self) -> frozenset[int]:
        return frozenset(x.view.array for x in self.operands if x.writes)

    @cached_property
    def arrays(self) -> frozenset[int]:
        return frozenset(x.view.array for x in self.operands)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


class Edge(NamedTuple):
    """`second` must run after `first`. Their operands overlap, and at least one is written."""

    first: Task
    first_operand: Operand
    second: Task
    second_operand: Operand

    @property
    def is_flow(self) -> bool:
        """Whether `second` reads what `first` writes, and does not merely overwrite it."""
        return self.first_operand.writes and self.second_operand.reads

    @property
    def array(self) -> int:
        return self.first_operand.view.array


class TracedNetwork(NamedTuple):
    """A user's pipeline. Its tasks are in the graph, in an order that respects its depths."""

    network: Network
    tasks: tuple[tuple[tuple[str, ...], ...], ...]  # by stage and action. A put may have a copy
    tiles: tuple[tuple[View, ...], ...]  # that pass through each channel


@dataclass(frozen=True, eq=False)
class TaskGraph:
    """It means what its tasks do when they run one after another."""

    arrays: tuple[GraphArray, ...]
    tasks: tuple[Task, ...]
    networks: tuple[TracedNetwork, ...] = ()  # only in a graph from `Workload._trace`
    replicated: frozenset[int] = frozenset()  # the arrays that a schedule keeps whole

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """Without those that follow from others, through a write to all of a view in between."""
        edges: list[Edge] = []
        uses: dict[int, list[tuple[Task, Operand]]] = {}
        writes: dict[int, list[tuple[Task, Operand]]] = {}
        for task in self.tasks:
            for x in task.operands:
                edges += _edges_to(task, x, (uses if x.writes else writes).get(x.view.array, ()))
            for x in task.operands:
                for found in (uses, writes) if x.writes else (uses,):
                    found.setdefault(x.view.array, []).append((task, x))
        return tuple(edges)

    @cached_property
    def users(self) -> dict[int, tuple[Task, ...]]:
        """The tasks that use each array, in order."""
        users: dict[int, list[Task]] = {}
        for task in self.tasks:
            for array in task.arrays:
                users.setdefault(array, []).append(task)
        return {array: tuple(tasks) for array, tasks in users.items()}

    def fresh_arrays(self, tasks: Sequence[Task]) -> frozenset[int]:
        """Of the arrays that these tasks use, those that are still zeros when they start."""
        used = {array for task in tasks for array in task.arrays}
        return frozenset(
            x for x in used if not self.arrays[x].is_given and self.users[x][0] in tasks
        )

    def private_arrays(self, tasks: Sequence[Task]) -> frozenset[int]:
        """The arrays that nothing but these tasks ever sees."""
        fresh = (x for x in self.fresh_arrays(tasks) if not self.arrays[x].is_kept)
        return frozenset(x for x in fresh if all(user in tasks for user in self.users[x]))


def _edges_to(
    task: Task, operand: Operand, earlier: Sequence[tuple[Task, Operand]]
) -> Iterator[Edge]:
    for other, used in reversed(earlier):
        if used.view.overlaps(operand.view):
            yield Edge(other, used, task, operand)
            if used.writes and used.view.contains(operand.view):
                return
