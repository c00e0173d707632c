"""Writes a function that follows one edge of the trie, for a call that repeats an earlier one.

It decides nothing. Its guards test that the call is like one that `Tracer.record` has taken along
this edge, and it passes any other call on. Its source holds no text of the user's.
"""

import sys
from collections.abc import Sequence
from typing import Any

from atlasasm.runtime.conversion import NUMBER_TYPES, ConversionError
from atlasasm.workloads.tracing.calls import Varying
from atlasasm.workloads.tracing.draft import Passed, Place
from atlasasm.workloads.tracing.lazy import LazyArray, LazyScalar
from atlasasm.workloads.tracing.sites import Frame
from atlasasm.workloads.tracing.storage import Storage
from atlasasm.workloads.tracing.trie import Edge, Node

_MOST_REPLAYS = 8  # of a node
_MOST_FRAMES = 12


def add_replay(
    node: Node,
    edge: Edge,
    call: tuple[Any, tuple[Any, ...], dict[str, Any]],
    operands: Sequence[Any],
    taken: Sequence[Any],
    frames: Sequence[Frame],
) -> None:
    """Each of the call's arguments has one operand, which the graph has `taken` as shown."""
    if len(frames) > _MOST_FRAMES:
        return
    if node.replays >= _MOST_REPLAYS:
        node.forget_replays()
    callee, values, named = call
    writer = _Writer(node)
    writer.guard_call(callee, len(values), named)
    writer.guard_frames(frames)
    arguments = zip((*values, *named.values()), operands, taken, strict=True)
    if all(writer.take(f"x{position}", *x) for position, x in enumerate(arguments)):
        writer.follow(edge)
        node.replay, node.replays = writer.function(), node.replays + 1


class _Writer:
    def __init__(self, node: Node) -> None:
        self._names: dict[str, Any] = {
            **{x.__name__: x for x in (LazyArray, LazyScalar, Storage, ConversionError)},
            "getframe": sys._getframe,
            "NUMBER_TYPES": NUMBER_TYPES,
            "other": node.replay,
        }
        self._lines: list[str] = []
        self._known = len(node.arrays)
        self._joined: list[str] = []  # the names of the storages that join the graph
        self._scalars: list[str] = []

    def _constant(self, value: object) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _unless(self, *conditions: str) -> None:
        self._lines.append(f"if not ({' and '.join(conditions)}): {self._MISS}")

    _MISS = "return other(tracer, callee, values, named, depth + 1)"

    def guard_call(self, callee: Any, count: int, named: dict[str, Any]) -> None:
        keys = f"[*named] == {self._constant([*named])}" if named else "not named"
        self._unless(f"callee is {self._constant(callee)}", f"len(values) == {count}", keys)
        for first, stop, source in (
            (0, count, "values"),
            (count, count + len(named), "named.values()"),
        ):
            if first < stop:
                self._lines.append(f"{''.join(f'x{x}, ' for x in range(first, stop))}= {source}")
        self._lines.append("storages = tracer.storages")

    def guard_frames(self, frames: Sequence[Frame]) -> None:
        conditions, source = [], "getframe(depth)"
        for code, offset in frames:
            conditions.append(f"(frame := {source}).f_lasti == {offset}")
            conditions.append(f"frame.f_code is {self._constant(code)}")
            source = "frame.f_back"
        self._unless(*conditions, f"{source} is tracer.frame")

    def take(self, name: str, given: Any, operand: Any, taken: Any) -> bool:
        """Returns whether it can guard such an argument."""
        if type(operand) is Varying:
            self._lines.append(f"if type({name}) is LazyScalar: {name} = {name}._real")
            self._unless(f"type({name}) in NUMBER_TYPES")
            self._lines.append(f"try: {name} = {self._constant(operand.convert)}({name})")
            self._lines.append(f"except ConversionError: {name} = None")
            self._unless(f"{name} is not None")
            self._scalars.append(name)
        elif given is not operand:
            return False
        elif type(taken) is Place:
            self._take_lazy(name, given, taken)
        else:
            value = self._constant(given)
            is_equal = f"type({name}) is type({value}) and {name} == {value}"
            # Zeros are equal although their signs may differ.
            is_exact = type(given) is not tuple and (given != 0 or type(given) is int)
            self._unless(f"{name} is {value} or {is_equal}" if is_exact else f"{name} is {value}")
        return True

    def _take_lazy(self, name: str, lazy: Any, place: Place) -> None:
        storage, joined = f"{name}_storage", self._joined
        conditions = [
            f"type({name}) is {type(lazy).__name__}",
            f"{name}._layout is {self._constant(place.layout)}",
            f"({storage} := {name}._storage).owner is tracer",
        ]
        if place.number < self._known:
            conditions.append(f"{storage} is storages[{place.number}]")
        elif place.number < self._known + len(joined):
            conditions.append(f"{storage} is {joined[place.number - self._known]}")
        else:
            conditions.append(
                f"{storage}.memory is {'not ' * (lazy._storage.memory is not None)}None"
            )
            conditions += [f"{storage} not in storages"] * bool(self._known)
            conditions += [f"{storage} is not {x}" for x in joined]
            joined.append(storage)
        self._unless(*conditions)

    def follow(self, edge: Edge) -> None:
        made = range(self._known + len(self._joined), len(edge.node.arrays))
        self._lines += [f"storages.append({x})" for x in self._joined]
        for name in (f"s{number}" for number in made):
            self._lines.append(f"{name} = Storage(); {name}.memory = None")
            self._lines.append(f"{name}.recorder = {name}.owner = tracer; storages.append({name})")
        self._lines += [f"tracer.scalars.append({x})" for x in (*self._scalars, *edge.constants)]
        self._lines.append(f"tracer.node = {self._constant(edge.node)}")
        result = self._result(edge.result)
        self._lines.append(f"return {result}")

    def _result(self, result: Any) -> str:
        if type(result) is Passed:
            return f"x{result.position}"
        if type(result) is Place:
            name, layout = f"r{len(self._lines)}", self._constant(result.layout)
            self._lines.append(
                f"{name} = {'LazyScalar' if result.layout.is_scalar else 'LazyArray'}(); "
                f"{name}._layout = {layout}; {name}._real = None; "
                f"{name}._storage = storages[{result.number}]"
            )
            return name
        if result is None:
            return "None"
        items = "".join(f"{self._result(x)}, " for x in result)
        return f"tuple.__new__({self._constant(type(result))}, ({items}))"

    def function(self) -> Any:
        body = "".join(f"    {line}\n" for line in self._lines)
        source = f"def replay(tracer, callee, values, named, depth):\n{body}"
        self._names["__name__"] = __name__
        exec(compile(source, "<replay>", "exec"), self._names)
        return self._names["replay"]
