"""Plain data about one launch: its geometry, its memory, and what stopped it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from atlasasm.isa.elements import Boolean
from atlasasm.isa.types import Type
from atlasasm.runtime.device_buffers import DeviceBuffers
from atlasasm.runtime.pools import Pools

if TYPE_CHECKING:
    from atlasasm.runtime.fault_wording import Wording
    from atlasasm.runtime.handle_table import HandleTable
    from atlasasm.support.diagnostics import Note

Triple = tuple[int, int, int]


class BufferMemory(NamedTuple):
    """A buffer's bytes, flat and contiguous. Two buffers may overlap."""

    data: NDArray[np.uint8]
    writable: bool = True


@dataclass(slots=True)
class MachineMemory:
    """The memory that a launch can reach, with its buffers by handle.

    The boundary pool (buffer 0), R and the pools are left out if the kernel cannot use them.
    """

    buffers: dict[int, BufferMemory]
    resonance: NDArray[np.float64] | None = None
    pools: Pools | None = None
    is_persistent: bool = False  # whether pools outlive the launch
    device_buffers: DeviceBuffers | None = None
    prints: NDArray[np.uint64] | None = None  # the log, if the kernel has a `print`
    table: "HandleTable | None" = None  # if the machine keeps one that has all these buffers


def coordinates(index: int, axes: Triple) -> Triple:
    """The x, y and z of a block in its grid, or of a lane in its block."""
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


class BoundView(NamedTuple):
    """A `SharedView`, as this launch has it. It starts `offset` bytes into the array `shared`."""

    element: Type | Boolean
    shape: tuple[int, ...]
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.size


class HostProgram(Protocol):
    """The whole program that starts a launch on the emulated GPU. `str()` says which launch."""

    @property
    def shared_hint(self) -> str:
        """How it can give more dynamic shared memory."""

    @property
    def overrun_hint(self) -> str:
        """What to do about an access past the end of an allocation."""

    def frozen(self) -> "HostProgram":
        """A copy that later allocations and frees do not change."""

    def buffer_name(self, handle: int) -> str | None:
        """For an allocation that is no argument."""

    def target_note(self, name: str, handle: int, start: int) -> "Note | None":
        """Which allocation a pointer argument points into."""

    def bad_pointer(self, pointer: int, access: str, name: str) -> "Wording | None":
        """The fault of an access through the pointer, unless that is for a live allocation."""

    def arena_parts(self, handle: int) -> NDArray[np.int64] | None:
        """If allocations share this buffer, a row of their starts, in order, and one of their ends.

        An empty one at 0 comes first.
        """

    def outside_parts(self, pointer: int, action: str) -> "Wording":
        """What is wrong with an access to an arena that is in none of its allocations."""


@dataclass(slots=True)
class Launch:
    """A checked launch, within the limits on lanes, blocks and shared memory."""

    geometry: Geometry
    memory: MachineMemory
    scalars: dict[str, int]  # bit patterns of the parameters and sizes
    arrays: dict[str, BoundArray]  # the signature's buffers and the image's constants
    shared_bytes: int = 0  # the size of the array `shared`
    origin: int = 0
    resonance_sum: float = 0.0  # R summed from the left, for `unity.test`
    timeout: float | None = None  # seconds, from when the first lane starts
    shared_views: Mapping[str, BoundView] = field(default_factory=dict)
    program: HostProgram | None = None
    # If given, a CPU engine leaves here each summed buffer's accumulators: see `runtime/sums.py`.
    sums: dict[str, NDArray[np.uint64]] | None = None


@dataclass(frozen=True, slots=True)
class Stop:
    """Why and where a launch ended early. `faults.py` words it, the same for every engine.

    | kind | values |
    |---|---|
    | `BufferOutOfBounds`, `SharedOutOfBounds`, `LocalOutOfBounds` of an element | each index |
    | those of an address, `MisalignedAtomic` | handle (0 if shared or local), byte offset |
    | any fault of an access through a pointer | its array's base, the byte offset from that |
    | `InvalidPointer` of `lea` | handle |
    | `InvalidBufferHandle`, `ReadOnlyBuffer`, `InvalidPoolHandle` | handle |
    | `PoolOutOfBounds` | handle, byte offset, the pool's size |
    | `UninitializedRegister` | the read's place in `Instruction.reads()` |
    | `TypeMismatch` | that place, the `Type.value` found |
    | `DivisionByZero` | the dividend's bits |
    | `InvalidClassIndex`; `InvalidBoundaryCoordinates` | the class; the page |
    | `BarrierDivergence` | another lane of the block, the position where it waits |
    | `InvalidWarpMask` | the mask |
    | `WarpDivergence` | the mask, the lanes of it that never meet |
    | `Trap`, `PoolAllocationFailed`, `CallStackOverflow`, `CallStackUnderflow` | none |
    | `Timeout`, `Interrupted` (Ctrl-C) | none |

    An index is exact, with its offset added. A byte offset is modulo 2^64.
    """

    kind: str
    pc: int
    block: int
    lane: int
    calls: tuple[int, ...] = ()  # positions of the open calls, outermost first
    values: tuple[int, ...] = ()
