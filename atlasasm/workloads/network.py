"""A process network, as plain data: stages that run at once, joined by bounded FIFOs of tiles."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from atlasasm.support.diagnostics import Location

DEFAULT_DEPTH = 2  # one tile is filled while the other is read


class Fifo(NamedTuple):
    name: str
    depth: int  # the most tiles that it holds
    at: Location | None = None


class Action(NamedTuple):
    """What a stage does next. Equal actions may be one object, so that a long stage stays small.

    `put` waits for room, and `get` for a tile, which it takes. `peek` waits until the channel
    holds so many `tiles`, and takes none. `run` is the stage's next piece of work.
    """

    kind: Literal["put", "get", "peek", "run"]
    channel: int = -1
    at: Location | None = None
    tiles: int = 1


class Stage(NamedTuple):
    name: str
    actions: tuple[Action, ...]


class Network(NamedTuple):
    channels: tuple[Fifo, ...]
    stages: tuple[Stage, ...]

    @property
    def depths(self) -> list[int]:
        return [x.depth for x in self.channels]

    def with_depths(self, depths: Sequence[int]) -> "Network":
        pairs = zip(self.channels, depths, strict=True)
        return self._replace(channels=tuple(x._replace(depth=depth) for x, depth in pairs))

    def users(self, kind: Literal["put", "get"]) -> list[list[int]]:
        """For each channel, the stages that do this to it. A valid network has one."""
        users: list[list[int]] = [[] for _ in self.channels]
        for number, stage in enumerate(self.stages):
            for channel in {x.channel for x in stage.actions if x.kind == kind}:
                users[channel].append(number)
        return users
