"""One launch, fully bound and checked: all that an engine is given."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.runtime.memory import MachineMemory

Triple = tuple[int, int, int]


def coordinates(index: int, axes: Triple) -> Triple:
    """Of a block in its grid, or of a lane in its block."""
    return index % axes[0], index // axes[0] % axes[1], index // (axes[0] * axes[1])


class Geometry(NamedTuple):
    """A lane starts if its `%global` coordinates are all below `extent`."""

    grid: Triple
    block: Triple
    extent: Triple

    @property
    def block_count(self) -> int:
        return math.prod(self.grid)

    @property
    def block_size(self) -> int:
        return math.prod(self.block)

    @property
    def is_ragged(self) -> bool:
        """Whether some block has lanes that do not start."""
        return any(e < g * b for g, b, e in zip(self.grid, self.block, self.extent, strict=True))


class BoundArray(NamedTuple):
    """A declared or constant buffer, as this launch has it."""

    handle: int
    shape: tuple[int, ...]


@dataclass(slots=True)
class Launch:
    """It has at least one lane, and is within the limits on lanes, blocks and shared memory."""

    geometry: Geometry
    memory: MachineMemory
    scalars: dict[str, int]  # bit patterns of the parameters and sizes
    arrays: dict[str, BoundArray]  # the signature's buffers and the image's constants
    shared_bytes: int = 0  # the size of the array `shared`
    origin: int = 0
    resonance_sum: float = 0.0  # R summed from the left, for `unity.test`
    timeout: float | None = None  # seconds, from when the first lane starts
