"""Runs a pipeline, with a thread for each stage."""

import collections
import functools
import queue
from collections.abc import Iterable, Sequence

import numpy as np

from atlasasm.runtime.arrays import ALIGNMENT, BYTE, Array, zeros
from atlasasm.workloads.graph import Memory
from atlasasm.workloads.pipelining.pipelines import Pipeline
from atlasasm.workloads.steps import overwritten_arrays
from atlasasm.workloads.tasks import scalar_bits
from atlasasm.workloads.threads import Job, stop_all
from atlasasm.workloads.windows import Window, WindowedTask, fill_cleared, whole_window

_NOTHING = Window(0, np.empty(0, BYTE))


class _Fifo:
    """Its queues hold no lock between two calls, so a stage can be interrupted anywhere."""

    def __init__(self, depth: int) -> None:
        self._tiles: queue.SimpleQueue[Window | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._unused = depth
        self.seen: collections.deque[Window] = collections.deque()  # by the consumer

    def put(self, tile: Window) -> None:
        if self._unused:
            self._unused -= 1
        elif not self._room.get():
            raise KeyboardInterrupt
        self._tiles.put(tile)

    def peek(self, count: int) -> None:
        while len(self.seen) < count:
            if (tile := self._tiles.get()) is None:
                raise KeyboardInterrupt
            self.seen.append(tile)

    def get(self) -> None:
        self.seen.popleft()
        self._room.put(True)

    def close(self) -> None:
        self._tiles.put(None)
        self._room.put(False)


class _Ring:
    """Memory for windows. It is used again after `length` of them, since new pages are slow."""

    def __init__(self, length: int, is_zeroed: bool) -> None:
        self._length, self._is_zeroed = length, is_zeroed
        self._buffers: collections.deque[Array] = collections.deque()

    def window(self, part: range) -> Window:
        """It is aligned as the whole array would be."""
        buffer = self._buffers.popleft() if len(self._buffers) == self._length else _NOTHING.data
        if len(buffer) < len(part) + ALIGNMENT:
            buffer = zeros((len(part) + ALIGNMENT,))
        self._buffers.append(buffer)
        data = buffer[part.start % ALIGNMENT :][: len(part)]
        if self._is_zeroed:
            data.fill(0)
        return Window(part.start, data)


class PipelineStep:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.tasks, self.private = pipeline, pipeline.tiling.tasks, pipeline.streamed
        graph, seen, initialised = pipeline.tiling.graph, set[int](), set[int]()
        for task in self.tasks:
            cleared = task.kernel._launcher.usage.cleared_outputs
            # Unless it is one of the fills, an output that a plain call clears must be zeros.
            unfilled = {x.view.array for x in task.operands if x.name in cleared}
            initialised |= overwritten_arrays(graph, task) - seen - unfilled
            seen |= task.arrays
        self.initialised = frozenset(initialised)
        sizes = {x: int(np.diff(pipeline.edges[x]).max()) for x in self.private}
        # Besides what a channel holds, its producer fills a tile, and its consumer joins some.
        self.scratch_bytes = sum(
            sizes.get(link.array, 0) * (min(depth, pipeline.tiling.count) + 2)
            for link, depth in zip(pipeline.links, pipeline.network.depths, strict=True)
        )

    @functools.cached_property
    def _windowed(self) -> list[WindowedTask]:
        return [
            WindowedTask(
                task, frozenset(x.name for x in task.operands if x.view.array in self.private)
            )
            for task in self.tasks
        ]

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        used = {x for task in self.tasks for x in task.arrays} - self.private
        whole = {x: whole_window(array) for x in used if (array := memory[x]) is not None}
        bits = [scalar_bits(task, memory, scalars) for task in self.tasks]
        for task in self.tasks:
            for operand, _ in self.pipeline.tiling.fills:
                if operand in task.operands:
                    fill_cleared(task, operand, whole[operand.view.array])
        fifos, jobs = list(map(_Fifo, self.pipeline.network.depths)), list[Job]()
        ended: queue.SimpleQueue[Job] = queue.SimpleQueue()
        starts, windowed = [_Fifo(1) for _ in self.tasks], self._windowed

        def work(stage: int) -> None:
            starts[stage].peek(1)  # no stage runs before Ctrl-C can find them all
            self._run_stage(stage, windowed[stage], fifos, whole, bits[stage])

        try:
            for stage in range(len(starts)):
                jobs.append(Job(functools.partial(work, stage), ended.put))
            for start in starts:
                start.put(_NOTHING)
            for _ in jobs:
                if error := ended.get().error:
                    raise error
        finally:
            for fifo in starts + fifos:
                fifo.close()
            stop_all(jobs)

    def _run_stage(
        self,
        stage: int,
        windowed: WindowedTask,
        fifos: Sequence[_Fifo],
        whole: dict[int, Window],
        bits: dict[str, int],
    ) -> None:
        pipeline, links, task = self.pipeline, self.pipeline.links, windowed.task
        inputs = {x.array: fifos[n] for n, x in enumerate(links) if x.consumer == stage}
        operands = {x.name: x.view.array for x in task.operands if not x.is_scalar}
        windows, tile = whole | dict.fromkeys(task.arrays & self.private, _NOTHING), -1
        rings = {x: self._ring(stage, x) for x in task.arrays & self.private}
        for kind, channel, _, count in pipeline.network.stages[stage].actions:
            if kind == "peek":
                fifos[channel].peek(count)
            elif kind == "get":
                fifos[channel].get()
            elif kind == "put" and (array := links[channel].array) in self.private:
                start, stop = pipeline.edges[array][tile : tile + 2].tolist()
                fifos[channel].put(Window(start, windows[array].part(start, stop)))
            elif kind == "put":
                fifos[channel].put(_NOTHING)
            else:
                slabs = pipeline.tiling.slabs(stage, tile := tile + 1)
                for array, ring in rings.items():
                    names = (name for name, x in operands.items() if x == array and slabs)
                    needed = [windowed.bytes_of(name, slabs) for name in names]
                    if array in inputs:
                        windows[array] = _joined(inputs[array].seen, _hull(needed), ring)
                    else:
                        own = range(*pipeline.edges[array][tile : tile + 2].tolist())
                        windows[array] = _next_window(windows[array], own, needed, ring)
                windowed.run(slabs, {name: windows[x] for name, x in operands.items()}, bits)

    def _ring(self, stage: int, array: int) -> _Ring:
        """A producer's has the tiles in its channels, and one more. A consumer's joins tiles."""
        pairs = zip(self.pipeline.links, self.pipeline.network.depths, strict=True)
        depths = [depth for x, depth in pairs if (x.array, x.producer) == (array, stage)]
        return _Ring(max(depths, default=0) + 1, bool(depths) and array not in self.initialised)


def _next_window(last: Window, tile: range, needed: list[range], ring: _Ring) -> Window:
    """For a producer. It takes over what the slabs before have written beyond their tile."""
    ahead = range(max(tile.start, last.start), last.start + len(last.data))
    window = ring.window(_hull([tile, ahead, *needed]))
    window.part(ahead.start, ahead.stop)[:] = last.part(ahead.start, ahead.stop)
    return window


def _hull(parts: Iterable[range]) -> range:
    parts = [x for x in parts if x]
    return range(min(x.start for x in parts), max(x.stop for x in parts)) if parts else range(0)


def _joined(tiles: Sequence[Window], part: range, ring: _Ring) -> Window:
    """A window on these bytes. Those that no tile holds only round it out, and are not read."""
    for tile in tiles:
        if tile.start <= part.start and part.stop <= tile.start + len(tile.data):
            return tile
    window = ring.window(part)
    for tile in tiles:
        window.part(tile.start, tile.start + len(tile.data))[:] = tile.part(part.start, part.stop)
    return window
