"""What the stages have recorded, and how it runs. It grows with the tiles, so it is small."""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from atlasasm.runtime.arrays import aligned_copy, zeros
from atlasasm.support.errors import Fault
from atlasasm.workloads.channels.sites import Site
from atlasasm.workloads.graph import TracedNetwork, View
from atlasasm.workloads.network import Network
from atlasasm.workloads.network_checks import Simulation
from atlasasm.workloads.tracing.layout import Layout, layout_of, whole_layout
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, lazy_of, new_lazy
from atlasasm.workloads.tracing.storage import new_storage
from atlasasm.workloads.tracing.tracer import Tracer


class Tile:
    """An array of one stage. It has memory only from the call that makes it to its last use."""

    __slots__ = "array", "layout", "stage", "writes"

    def __init__(self, layout: Layout, stage: int) -> None:
        self.layout, self.stage = layout, stage
        self.array: Any = None  # None stands for zeros
        self.writes = 0  # the recorded calls that change it


class Part(NamedTuple):
    tile: Tile
    layout: Layout


class Call(NamedTuple):
    site: Site
    callee: Callable[..., Any]
    arguments: tuple[Any, ...]
    names: tuple[str, ...]  # of the last arguments
    results: tuple[Tile | None, ...]


class Put(NamedTuple):
    site: Site
    source: Any
    writes: int  # of the source's tile, so far
    tile: Tile  # which the consumer gets


Work = collections.deque[Call | Put]


def assign(target: Any, source: Any) -> None:
    """Under a tracer, only an array of the same shape becomes a task."""
    if type(target) in LAZY_TYPES:
        if type(source) not in LAZY_TYPES:
            source = lazy_of(target._storage.recorder, aligned_copy(np.asarray(source)))
        layout = source._layout.changed(is_writable=False, is_scalar=False)
        source = np.broadcast_to(new_lazy(layout, source._storage), target.shape)
    target[...] = source


class Replay:
    """Makes the recorded calls: plainly, or else into a `tracer` that does not run them."""

    def __init__(self, may_change: Callable[[Any], bool], tracer: Tracer | None) -> None:
        self._may_change, self._tracer = may_change, tracer

    def run(self, network: Network, work: Sequence[Work]) -> None:
        """It drops each piece of work when that is done, which frees the tiles."""
        tracer, calls = self._tracer, [0] * len(work)
        tasks: list[list[tuple[str, ...]]] = [[] for _ in work]
        tiles: list[list[View]] = [[] for _ in network.channels]
        for stage, action in Simulation(network, network.depths):
            count = tracer.task_count if tracer else 0
            if action.kind != "get":
                calls[stage] += action.kind == "run"
                try:
                    tile = self._do(work[stage].popleft())
                except Fault as fault:
                    fault.add_note(
                        f"in call {calls[stage]:,} of the stage {network.stages[stage].name}"
                    )
                    raise
                if tracer and tile is not None:
                    tiles[action.channel].append(tracer.view(tile))
                del tile
            if tracer:
                tasks[stage].append(tuple(x.name for x in tracer.node.tasks[count:]))
        if tracer:
            traced = TracedNetwork(network, tuple(map(tuple, tasks)), tuple(map(tuple, tiles)))
            tracer.networks.append(traced)

    def _do(self, work: Call | Put) -> Any:
        """Returns the array that it puts, if any."""
        if isinstance(work, Put):
            work.tile.array = self._put(work)
            return work.tile.array
        arguments = [self.value(x) for x in work.arguments]
        split = len(arguments) - len(work.names)
        named = dict(zip(work.names, arguments[split:], strict=True))
        result = work.site.call(work.callee, arguments[:split], named)
        arrays = result if issubclass(type(result), tuple) else [result]
        for tile, array in zip(work.results, arrays, strict=False):
            if tile:
                tile.array = self._copied(work.site, array) if _has_gaps(array) else array
        return None

    def _put(self, put: Put) -> Any:
        """The consumer gets the producer's own memory, unless either could then see a change."""
        source = put.source.tile if type(put.source) is Part else put.source
        changes = source.writes > put.writes if type(source) is Tile else self._may_change(source)
        array = self.value(put.source)
        if self._tracer and type(array) not in LAZY_TYPES:
            return lazy_of(self._tracer, aligned_copy(np.asarray(array)))
        if put.tile.layout.is_scalar:  # nothing can change it
            return array if self._tracer else array[()]
        is_copied = changes or put.tile.writes or _has_gaps(array)
        return self._copied(put.site, array) if is_copied else array

    def _copied(self, site: Site, array: Any) -> Any:
        return site.call(operator.methodcaller("copy"), [array], {})

    def value(self, argument: Any) -> Any:
        if type(argument) is Tile:
            tile, layout = argument, argument.layout
        elif type(argument) is Part:
            tile, layout = argument
        else:
            return argument
        if tile.array is None:
            dtype, shape = layout.whole
            tile.array = (
                new_lazy(whole_layout(dtype, shape), new_storage(self._tracer, None))
                if self._tracer
                else zeros(shape, dtype)
            )
        if layout is tile.layout:
            return tile.array
        if not self._tracer:
            part = layout.over(np.asarray(tile.array))
            return part[()] if layout.is_scalar else part
        own = tile.array._layout
        place = layout.dtype, layout.shape, layout.strides, own.offset + layout.offset
        moved = layout_of(own.whole, *place, layout.is_writable, layout.is_scalar)
        return new_lazy(moved, tile.array._storage)


def _has_gaps(array: Any) -> bool:
    return not (
        array._layout.is_contiguous if type(array) in LAZY_TYPES else array.flags.c_contiguous
    )
