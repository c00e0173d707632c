"""Where a saved launch stores, found by running it, or a few of its blocks, with no debugger."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.engine import VectorEngine
from atlasasm.engines.vector.events import StepObserver, Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.arrays import aligned_copy
from atlasasm.runtime.launch import BufferMemory
from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.launches.log import SavedLaunch

_KEPT_BYTES = 32 << 20
# A launch with fewer blocks or lanes, or fewer instructions in all its lanes, is replayed whole.
_MANY_BLOCKS, _MANY_LANES, _MANY_INSTRUCTIONS = 64, 1 << 16, 200_000_000


class _Footprint(NamedTuple):
    edges: dict[int, Array]  # for each buffer, where its runs of stored bytes start and end
    steps: int


class StoreFinder:
    """`keeps_going` is asked after each step. If it says no, an `InterruptError` follows."""

    def __init__(self, keeps_going: Callable[[SavedLaunch], bool]) -> None:
        self._keeps_going = keeps_going
        self._footprints: dict[tuple[int, int | None], _Footprint] = {}
        self._nbytes = 0
        self._engines: dict[int, tuple[CheckedKernel, VectorEngine]] = {}

    def stores_to(self, saved: SavedLaunch, handle: int, offsets: Iterable[int]) -> bool:
        edges = self._footprint(saved, None).edges.get(handle)
        return edges is not None and bool((edges.searchsorted([*offsets], "right") % 2).any())

    def likely_block(self, saved: SavedLaunch, handle: int, offset: int) -> int | None:
        """In a long launch of independent blocks, a guess at the one that stores to this byte.

        Most blocks store where their neighbours do, but shifted by a fixed stride for each axis.
        """
        geometry, grid = saved.launch.geometry, saved.launch.geometry.grid
        lanes = geometry.block_count * geometry.block_size
        if geometry.block_count < _MANY_BLOCKS or lanes < _MANY_LANES or not _is_independent(saved):
            return None
        units = [math.prod(grid[:axis]) for axis in range(len(grid))]
        middle = sum((count - 1) // 2 * unit for count, unit in zip(grid, units, strict=True))
        edges, steps = self._footprint(saved, middle)
        if steps * lanes < _MANY_INSTRUCTIONS or handle not in edges:
            return None
        axes = []
        for count, unit in zip(grid, units, strict=True):
            if count > 1:
                shifted = self._footprint(saved, middle + unit).edges.get(handle)
                if shifted is None or not (stride := int(shifted[0] - edges[handle][0])):
                    return None
                axes.append((stride, count, unit))
        # For each byte that the middle block stores, the block whose counterpart this one would be.
        stored = np.concatenate([np.arange(*run) for run in edges[handle].reshape(-1, 2)])
        rest = offset - stored + sum((count - 1) // 2 * stride for stride, count, _ in axes)
        blocks, fits = np.zeros_like(rest), np.ones(len(rest), np.bool_)
        for stride, count, unit in sorted(axes, key=lambda axis: -abs(axis[0])):
            index, rest = np.divmod(rest, stride)
            blocks, fits = blocks + index * unit, fits & (index >= 0) & (index < count)
        blocks = blocks[fits & (rest == 0)]
        return int(blocks.max()) if len(blocks) else None

    def _footprint(self, saved: SavedLaunch, block: int | None) -> _Footprint:
        if (key := (saved.position, block)) not in self._footprints:
            if self._nbytes > _KEPT_BYTES:
                self._footprints, self._nbytes = {}, 0
            self._footprints[key] = footprint = self._run(saved, block)
            self._nbytes += sum(edges.nbytes for edges in footprint.edges.values())
        return self._footprints[key]

    def _run(self, saved: SavedLaunch, block: int | None) -> _Footprint:
        prepared = saved.restored()
        kernel, memory = prepared.launcher.kernel, prepared.launch.memory
        for handle in saved.after:
            memory.buffers[handle] = BufferMemory(aligned_copy(memory.buffers[handle].data))
        memory.pools = memory.pools and memory.pools.copy()
        memory.resonance = None if memory.resonance is None else memory.resonance.copy()
        if id(kernel) not in self._engines:
            self._engines[id(kernel)] = kernel, VectorEngine(kernel)
        stores, steps = _StoreMarks(memory.buffers), 0

        def keeps_going() -> bool:
            nonlocal steps
            steps += 1
            return self._keeps_going(saved)

        interpreter = self._engines[id(kernel)][1].start(prepared.launch, only_block=block)
        interpreter.run(keeps_going, [stores])
        if interpreter.next_group:
            raise InterruptError
        edges = {handle: np.flatnonzero(x[1:] != x[:-1]) for handle, x in stores.marks.items()}
        return _Footprint(edges, steps)


def _is_independent(saved: SavedLaunch) -> bool:
    """Whether each block runs as it would alone, unless there is a race."""
    launcher = saved.prepared.launcher
    if saved.ending != "finished" or launcher.usage.pools or launcher.usage.resonance:
        return False
    code = (launcher.kernel.image.code[pc] for pc in launcher.kernel.reachable)
    return not any(x.is_atomic or x.opcode.name.startswith("memfence") for x in code)


class _StoreMarks(StepObserver):
    """A flag for each byte that is stored to, with a spare one at either end of the buffer."""

    def __init__(self, buffers: dict[int, BufferMemory]) -> None:
        self._buffers = buffers
        self.marks: dict[int, Array] = {}

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        if transfer.stores and transfer.area.kind == "buffer":
            if (handle := int(transfer.area.key)) not in self.marks:
                self.marks[handle] = np.zeros(len(self._buffers[handle].data) + 2, np.bool_)
            offsets = transfer.accessor.offsets()
            for byte in range(transfer.type.size):
                self.marks[handle][1 + byte :][offsets] = True
