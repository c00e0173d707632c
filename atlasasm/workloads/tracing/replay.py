"""Writes a function that follows one edge of the trie, for a call that repeats an earlier one.

It decides nothing. Its guards test that the call is like one that the recorder has taken along
this edge, and it passes any other call on. Its source holds no text of the user's.
"""

import struct
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from atlasasm.isa.types import Type
from atlasasm.runtime.conversion import NUMBER_TYPES, ConversionError, scalar_converter
from atlasasm.workloads.tracing.calls import Varying
from atlasasm.workloads.tracing.draft import NotATask, Passed, Place
from atlasasm.workloads.tracing.lazy import LazyArray, LazyScalar
from atlasasm.workloads.tracing.sites import Frames
from atlasasm.workloads.tracing.storage import Storage
from atlasasm.workloads.tracing.trie import Edge, Node

_MOST_REPLAYS = 16  # of a node
_MOST_FRAMES = 12
_MISS = "return other(tracer, callee, values, named, frame)"
_NAMES: dict[str, object] = {
    **{x.__name__: x for x in (LazyArray, LazyScalar, Storage, ConversionError, NotATask)},
    "__name__": __name__,
    "ndarray": np.ndarray,
    "NUMBER_TYPES": NUMBER_TYPES,
    "DOUBLES": frozenset({float, np.float64}),
    "FLOATS": frozenset({float, np.float64, np.float32}),
}
# For which floats `struct` gives the bits that a converter gives. It takes half as long.
_PACKINGS = {
    scalar_converter(type_): (test, struct.Struct(packed).pack, struct.Struct(bits).unpack)
    for type_, test, packed, bits in (
        (Type.f32, "type({0}) in FLOATS and -1e38 < {0} < 1e38", "f", "I"),
        (Type.f64, "type({0}) in DOUBLES and {0} == {0}", "d", "Q"),
    )
}


def _record(tracer: Any, callee: Any, values: Any, named: Any, frame: Any) -> Any:
    return tracer.record(callee, values, named, frame)


def write_replay(
    node: Node,
    edge: Edge,
    call: tuple[Any, tuple[Any, ...], dict[str, Any]],
    operands: Sequence[Any],
    taken: Sequence[Any],
    frames: Frames,
    shared: Collection[int],
) -> None:
    """Each of the call's arguments has one operand, which the graph has `taken` as shown."""
    if not 0 < len(frames) <= _MOST_FRAMES:
        return
    if node.replay_count >= _MOST_REPLAYS:
        node.replays, node.replay_count = {}, 0
    (callee, values, named), offset = call, frames[0][1]
    writer = _Writer(len(node.arrays), shared)
    writer.guard_call(callee, len(values), named, frames)
    arguments = zip((*values, *named.values()), operands, taken, strict=True)
    if all(writer.take(f"x{position}", *x) for position, x in enumerate(arguments)):
        writer.follow(edge)
        node.replays[offset] = writer.function(node.replays.get(offset, _record))
        node.replay_count += 1


class _Writer:
    """The graph has `known` arrays before the call."""

    def __init__(self, known: int, shared: Collection[int]) -> None:
        self._known, self._shared, self._names = known, shared, _NAMES.copy()
        self._lines: list[str] = []
        self._storages: dict[int, str] = {}  # the names of those that join the graph
        self._scalars: list[str] = []

    def _constant(self, value: object) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _require(self, *conditions: str) -> None:
        self._lines.append(f"if not ({' and '.join(conditions)}): {_MISS}")

    def guard_call(self, callee: Any, count: int, named: dict[str, Any], frames: Frames) -> None:
        conditions = [f"callee is {self._constant(callee)}", f"len(values) == {count}"]
        conditions.append(f"[*named] == {self._constant([*named])}" if named else "not named")
        conditions.append(f"frame.f_code is {self._constant(frames[0][0])}")
        outer = "frame.f_back"
        for code, offset in frames[1:]:
            conditions.append(f"(outer := {outer}).f_lasti == {offset}")
            conditions.append(f"outer.f_code is {self._constant(code)}")
            outer = "outer.f_back"
        self._require(*conditions, f"{outer} is tracer.frame")
        names = [f"x{position}," for position in range(count + len(named))]
        for part, source in ((names[:count], "values"), (names[count:], "named.values()")):
            self._lines += [f"{' '.join(part)} = {source}"] * bool(part)
        self._lines.append("storages = tracer.storages")

    def take(self, name: str, given: Any, operand: Any, taken: Any) -> bool:
        """Returns whether it can guard such an argument."""
        if type(operand) is Varying:
            self._take_number(name, operand.convert)
        elif type(taken) is Place and type(given) is np.ndarray:
            self._require(f"type({name}) is ndarray")
            self._lines += [f"try: {name}_lazy = tracer.own({name})", f"except NotATask: {_MISS}"]
            self._take_lazy(f"{name}_lazy", operand, taken)
        elif given is not operand:
            return False
        elif type(taken) is Place:
            self._take_lazy(name, operand, taken)
        else:
            value = self._constant(given)
            is_equal = f"type({name}) is type({value}) and {name} == {value}"
            # Zeros are equal although their signs may differ.
            is_exact = type(given) is not tuple and (given != 0 or type(given) is int)
            self._require(f"{name} is {value} or {is_equal}" if is_exact else f"{name} is {value}")
        return True

    def _take_number(self, name: str, convert: Any) -> None:
        lines = [
            f"if type({name}) is LazyScalar and {name}._storage.memory is not None:",
            f"    {name} = {name}._value()",
            f"if type({name}) not in NUMBER_TYPES: {_MISS}",
            f"try: {name} = {self._constant(convert)}({name})",
            f"except ConversionError: {_MISS}",
        ]
        if convert in _PACKINGS:
            is_usual, *packing = _PACKINGS[convert]
            pack, unpack = map(self._constant, packing)
            quick = f"if {is_usual.format(name)}: {name}, = {unpack}({pack}({name}))"
            lines = [quick, "else:", *(f"    {x}" for x in lines)]
        self._lines += lines
        self._scalars.append(name)

    def _take_lazy(self, name: str, lazy: Any, place: Place) -> None:
        storage, owner = f"{name}_storage", "None" if place.number in self._shared else "tracer"
        conditions = [
            f"type({name}) is {type(lazy).__name__}",
            f"{name}._layout is {self._constant(place.layout)}",
            f"({storage} := {name}._storage).owner is {owner}",
        ]
        conditions += [f"{storage}.recorder is tracer"] * (owner == "None")
        if place.number < self._known:
            conditions.append(f"{storage} is storages[{place.number}]")
        elif place.number in self._storages:
            conditions.append(f"{storage} is {self._storages[place.number]}")
        else:
            relation = "is" if lazy._storage.memory is None else "is not"
            conditions.append(f"{storage}.memory {relation} None")
            conditions += [f"{storage} not in storages"] * bool(self._known)
            conditions += [f"{storage} is not {x}" for x in self._storages.values()]
            self._storages[place.number] = storage
        self._require(*conditions)

    def follow(self, edge: Edge) -> None:
        for number in range(self._known + len(self._storages), len(edge.node.arrays)):
            self._storages[number] = name = f"s{number}"
            self._lines.append(f"{name} = Storage(); {name}.memory = None")
            self._lines.append(f"{name}.recorder = {name}.owner = tracer")
        self._lines += [f"storages.append({x})" for x in self._storages.values()]
        self._lines += [f"tracer.scalars.append({x})" for x in (*self._scalars, *edge.constants)]
        self._lines.append(f"tracer.node = {self._constant(edge.node)}")
        result = self._result(edge.result)
        if self._shared:
            self._lines.append(f"tracer.protect({self._constant(edge)}, {sorted(self._shared)})")
        self._lines.append(f"return {result}")

    def _result(self, result: Any) -> str:
        if type(result) is Passed:
            return f"x{result.position}"
        if type(result) is Place:
            name, (number, layout) = f"r{len(self._lines)}", result
            self._lines.append(
                f"{name} = {'LazyScalar' if layout.is_scalar else 'LazyArray'}(); "
                f"{name}._layout = {self._constant(layout)}; {name}._real = None; "
                f"{name}._storage = {self._storages.get(number, f'storages[{number}]')}"
            )
            return name
        if result is None:
            return "None"
        items = "".join(f"{self._result(x)}, " for x in result)
        return f"tuple.__new__({self._constant(type(result))}, ({items}))"

    def function(self, other: Any) -> Any:
        """It passes the calls that it misses to `other`."""
        body = "".join(f"    {line}\n" for line in self._lines)
        source = f"def replay(tracer, callee, values, named, frame):\n{body}"
        self._names["other"] = other
        exec(compile(source, "<replay>", "exec"), self._names)
        return self._names["replay"]
