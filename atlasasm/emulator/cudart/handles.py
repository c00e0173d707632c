"""Streams, events, graphs and memory pools, which a program knows by their handles."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from atlasasm.emulator.cudart.channel import Callback
from atlasasm.emulator.cudart.statuses import CallError, Status

Work = Callable[[], None] | Callback

_new_number = itertools.count(1).__next__


class Resource:
    noun: ClassVar[str]


@dataclass(eq=False)
class Capture:
    """The order in which the work was submitted satisfies every dependency between its streams."""

    origin: "Stream"
    work: list[Work] = field(default_factory=list)
    is_invalid: bool = False
    number: int = field(default_factory=_new_number)


@dataclass(eq=False)
class Stream(Resource):
    noun = "stream"
    flags: int = 0
    priority: int = 0
    number: int = field(default_factory=_new_number)
    attributes: dict[int, bytes] = field(default_factory=dict)
    capture: Capture | None = None
    # During a capture: for each stream that it waits for, how far into `Capture.work`.
    follows: dict["Stream", int] = field(default_factory=dict)


@dataclass(eq=False)
class Event(Resource):
    noun = "event"
    flags: int = 0
    seconds: float | None = None
    capture: Capture | None = None
    follows: dict[Stream, int] = field(default_factory=dict)


@dataclass(eq=False)
class Graph(Resource):
    noun = "graph"
    work: tuple[Work, ...]


@dataclass(eq=False)
class ExecutableGraph(Resource):
    noun = "executable graph"
    work: tuple[Work, ...]


@dataclass(eq=False)
class Pool(Resource):
    noun = "memory pool"
    attributes: dict[int, bytes] = field(default_factory=dict)


Kind = TypeVar("Kind", bound=Resource)

_HANDLES = range(0x1000, 1 << 64, 16)


class Handles:
    """None is ever reused, so the use of a destroyed one is always found."""

    def __init__(self) -> None:
        self._live: dict[int, Resource] = {}
        self._last = _HANDLES.start

    def add(self, resource: Resource) -> int:
        self._last += _HANDLES.step
        self._live[self._last] = resource
        return self._last

    def get(self, handle: int, kind: type[Kind]) -> Kind:
        if isinstance(found := self._live.get(handle), kind):
            return found
        if not found and handle <= self._last and handle in _HANDLES:
            message = f"the {kind.noun} has been destroyed"
        else:
            message = f"{handle:#x} is not the handle of any {kind.noun}"
        raise CallError(Status.InvalidResourceHandle, message)

    def remove(self, handle: int, kind: type[Kind]) -> None:
        self.get(handle, kind)
        del self._live[handle]

    def clear(self) -> None:
        self._live.clear()
