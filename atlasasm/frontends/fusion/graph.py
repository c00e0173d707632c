"""The record of one call of a fused function: a list of steps, each on earlier ones.

Every call runs its function again, but most record the same steps as an earlier one. So the traces
of a function are kept as a trie, and what follows from a trace is kept at its last node.
"""

import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Dtype = np.dtype[Any]

_MOST_NODES = 1 << 13
_SOURCE_NAMES = "__name__", "__file__", "__loader__", "__spec__"  # all that `linecache` reads


class TraceStep(NamedTuple):
    """A function of `frontends/python/maths.py` applied to earlier steps, or a special step.

    "scalar" reads the graph's scalar number `detail`, and "array" has the number and the name of an
    input. "literal" is `detail` itself. "cast" converts its first argument.
    """

    name: str
    dtype: Dtype
    arguments: tuple[int, ...] = ()
    detail: Any = None


class CallSite(NamedTuple):
    """The bytecode instruction in the user's function that made a step."""

    code: CodeType
    offset: int
    namespace: dict[str, Any]


class Node:
    """A step, which also stands for all the steps before it. A root has none, and only an origin.

    Its `memo` has the nodes that follow it, and anything else that depends only on its steps.
    """

    __slots__ = "memo", "number", "origin", "previous", "shape", "step"

    def __init__(
        self, previous: "Node | None", step: TraceStep, shape: tuple[int, ...], origin: CallSite
    ) -> None:
        self.previous, self.step, self.shape = previous, step, shape
        self.number: int = previous.number + 1 if previous else -1
        # It outlives the call, so it must not keep the function's globals alive.
        code, offset, scope = origin
        self.origin = CallSite(code, offset, {x: scope[x] for x in _SOURCE_NAMES if x in scope})
        self.memo: dict[object, Any] = {}
        if next(_node_counts) % _MOST_NODES == 0:
            forget_traces()


_node_counts = itertools.count(1)
_roots: dict[tuple[int, int], Node] = {}  # a root keeps its code's id in use


def new_root(origin: CallSite) -> Node:
    return Node(None, TraceStep("root", np.dtype(bool)), (), origin)


def shared_root(code: CodeType, offset: int, namespace: dict[str, Any]) -> Node:
    """The root of all the traces that start at one place."""
    root = _roots.get((id(code), offset))
    if root is None:
        root = _roots[id(code), offset] = new_root(CallSite(code, offset, namespace))
    return root


def forget_traces() -> None:
    _roots.clear()


class FusionGraph:
    """Scalars become kernel parameters, so a new value never needs a new kernel.

    `capture` converts an array that the function takes from an outer scope, or refuses it.
    """

    __slots__ = "arrays", "capture", "last", "name", "root", "scalars"

    def __init__(self, name: str, root: Node, capture: Callable[[str, Any], NDArray[Any]]) -> None:
        self.name, self.capture = name, capture
        self.root = self.last = root
        self.arrays: list[NDArray[Any]] = []
        self.scalars: list[int | float] = []  # each is a value of its step's type

    def add(
        self, step: TraceStep, shape: tuple[int, ...], find_origin: Callable[[], CallSite]
    ) -> Node:
        node: Node | None = self.last.memo.get((step, shape))
        if node is None:
            origin = find_origin() if step.arguments else self.root.origin
            node = self.last.memo[step, shape] = Node(self.last, step, shape, origin)
        self.last = node
        return node

    @property
    def nodes(self) -> list[Node]:
        """By their numbers."""
        nodes, node = [], self.last
        while node.previous:
            nodes.append(node)
            node = node.previous
        return nodes[::-1]
