"""`Channel` and `pipeline`."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from atlasasm.api.options import check_count
from atlasasm.api.tracers import current_tracer, tracers
from atlasasm.runtime.errors import ArgumentError
from atlasasm.workloads.channels.host_arrays import guard_of
from atlasasm.workloads.channels.recording import Recording, StageRecorder
from atlasasm.workloads.channels.sites import user_frame, variables_of
from atlasasm.workloads.channels.variables import Search, check_variables, function_of, replace_in
from atlasasm.workloads.channels.work import Part, Replay, Tile
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.network import DEFAULT_DEPTH, Fifo, Network, Stage
from atlasasm.workloads.network_checks import check_network
from atlasasm.workloads.schedule import plain_schedule
from atlasasm.workloads.tracing.layout import whole_layout
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, real
from atlasasm.workloads.tracing.sites import user_location
from atlasasm.workloads.tracing.tracer import Tracer
from atlasasm.workloads.tracing.values import resolved

_serials = itertools.count()


class Channel:
    """A FIFO that holds up to `depth` tiles, from one stage of a `pipeline` to another.

    Without a `name`, messages and schedules know it by that of its variable.
    """

    def __init__(self, depth: int = DEFAULT_DEPTH, *, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise ArgumentError(f"name takes a string, not {name!r}")
        self.depth, self.name = check_count("depth", depth, least=1), name
        self._at, self._serial = user_location(), next(_serials)

    def put(self, tile: Any, /) -> None:
        """Wait for room, and add an array. What happens to the array later does not change it."""
        _stage().put(self, tile)

    def get(self, *, out: Any = None) -> Any:
        """Wait for the oldest tile, and take it. With `out`, copy it there and return `out`."""
        return _stage().get(self, out)

    def __iter__(self) -> Iterator[Any]:
        """Get each tile, until the stage that puts them has ended."""
        while _stage().has_more(self):
            yield self.get()

    def __repr__(self) -> str:
        return f"Channel(depth={self.depth}{f', name={self.name!r}' if self.name else ''})"


def _stage() -> StageRecorder:
    if isinstance(stage := current_tracer(), StageRecorder):
        return stage
    hint = "do it in a function that is given to atlasasm.pipeline"
    message = "only a stage can put or get a tile"
    raise WorkloadError("InvalidChannel", message, at=user_location(), hint=hint)


def pipeline(*stages: Callable[[], Any]) -> tuple[Any, ...]:
    """Run functions that are joined by `Channel`s, and return a tuple of what they return.

    Each is called once, and its kernels are only recorded. They run when the whole is checked.
    """
    for stage in (x for x in stages if not callable(x)):
        hint = "write pipeline(load, store), or functools.partial(load, x) to give arguments"
        raise ArgumentError(f"a stage is a function, not {type(stage).__name__}", hint=hint)
    tracer = current_tracer()
    if not isinstance(tracer, Tracer | None):
        message = "a stage cannot start a pipeline"
        hint = "give all the stages to one call of atlasasm.pipeline"
        raise WorkloadError("InvalidChannel", message, at=user_location(), hint=hint)
    runs = tracer is None or tracer.runs
    if tracer and runs:
        tracer.flush("a pipeline starts")
    recording = Recording(stages, _numbered(map(_name_of, stages)), runs)
    check_variables(stages, recording.names)
    recording.record()
    schedule = tracer.schedule if tracer else plain_schedule.get(None)
    network = _network(recording, schedule.depth if schedule else None)
    if tracer:
        tracer.channel_names.update(x.name for x in network.channels)
    check_network(network, [*map(recording.stages.index, recording.unfinished)], recording.hint)
    recording.shared.check(recording.names)
    recording.host_arrays.check()
    if tracer and runs:
        tracer.announce_pipeline(network)
    return _replayed(recording, network, tracer, stages)


def _name_of(stage: Any) -> str:
    name = getattr(function_of(stage), "__name__", "")
    return name if name.isidentifier() else "stage"


def _numbered(names: Iterable[str]) -> list[str]:
    """As tasks are: `work`, and then `work.2`."""
    counts, numbered = Counter[str](), []
    for name in names:
        counts[name] += 1
        numbered.append(f"{name}.{counts[name]}" if counts[name] > 1 else name)
    return numbered


def _network(recording: Recording, depth: int | Mapping[str, int] | None) -> Network:
    variables = {id(x): name for name, x in variables_of(user_frame()).items()}
    channels = [*recording.queues]
    names = _numbered(x.name or variables.get(id(x), "channel") for x in channels)
    fifos = (
        Fifo(name, (depth.get(name) if isinstance(depth, Mapping) else depth) or x.depth, x._at)
        for name, x in zip(names, channels, strict=True)
    )
    pairs = zip(recording.names, recording.stages, strict=True)
    return Network(tuple(fifos), tuple(Stage(name, tuple(x.actions)) for name, x in pairs))


def _replayed(
    recording: Recording, network: Network, tracer: Tracer | None, stages: Sequence[Any]
) -> tuple[Any, ...]:
    recording.forget_unused()
    kept, results = recording.tiles, tuple(x.result for x in recording.stages)
    for tile in kept.values():
        tile.writes += 1  # host code may change it, so it needs memory of its own
    replay = Replay(recording.shared.may_change, None if recording.runs else tracer)
    work, thread = [x.work for x in recording.stages], threading.get_ident()
    recording.stages.clear()
    if tracer and recording.runs:
        del tracers[thread]
    try:
        replay.run(network, work)
    finally:
        if tracer:
            tracers[thread] = tracer
    if recording.runs:
        recording.is_finished = True
        for storage, tile in kept.items():
            storage.memory = np.asarray(replay.value(tile))

    def result_of(lazy: Any) -> Any:
        if (guard := guard_of(lazy)) and guard.host is recording.host_arrays:
            return real(lazy)
        if type(lazy) not in LAZY_TYPES or lazy._storage.recorder is not recording:
            return lazy
        if not recording.runs:
            tile = kept.setdefault(lazy._storage, Tile(whole_layout(*lazy._layout.whole), -1))
            return replay.value(Part(tile, lazy._layout))
        return real(lazy)

    for holder in Search(stages).holders.values() if kept else ():
        replace_in(holder, result_of)
    result: tuple[Any, ...] = resolved(results, result_of)
    return result
