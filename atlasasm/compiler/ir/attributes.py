"""The plain values that operations carry beside their operands."""

from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from atlasasm.compiler.ir.types import ValueType
from atlasasm.runtime.abi import FaultSite, SourceLocation

AXES = "xyz"
NOWHERE = SourceLocation(-1)  # of code that no source instruction asked for


class Space(Enum):
    """An address space."""

    GLOBAL = auto()  # buffers, and all else that the launch passes in
    SHARED = auto()  # a block's own memory: the base is a `shared` leaf
    POOL = auto()  # the pools and their table
    LOCAL = auto()  # a lane's own memory: the base is a `local` leaf
    GENERIC = auto()  # any but a pool, as a pointer decides at run time

    @property
    def is_scratch(self) -> bool:
        """Whether no other block can see it, and so on a CPU no other thread."""
        return self in (Space.SHARED, Space.LOCAL)


class FenceScope(StrEnum):
    """Who sees a lane's accesses in order, from the fewest to the most."""

    BLOCK = auto()
    DEVICE = auto()
    SYSTEM = auto()


class Coordinate(StrEnum):
    """A lane's number in its block or a block's in the grid: in all, or along one axis."""

    LANE = "lane"
    LANE_X = "lane.x"
    LANE_Y = "lane.y"
    LANE_Z = "lane.z"
    BLOCK = "block"
    BLOCK_X = "block.x"
    BLOCK_Y = "block.y"
    BLOCK_Z = "block.z"


LANE_AXES = (Coordinate.LANE_X, Coordinate.LANE_Y, Coordinate.LANE_Z)
BLOCK_AXES = (Coordinate.BLOCK_X, Coordinate.BLOCK_Y, Coordinate.BLOCK_Z)
LANE_COORDINATES = (Coordinate.LANE, *LANE_AXES)


class AtomicOp(StrEnum):
    ADD = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    EXCH = auto()
    CAS = auto()
    LOAD = auto()  # it ignores its operand
    STORE = auto()  # its result is not used
    OTHER = auto()  # no target has it, so it takes a loop around a compare-and-swap


class ExchangeMode(Enum):
    """What an exchange gives each of its members, which are some lanes of one warp."""

    MEMBERS = auto()  # their mask
    ACTIVE = auto()  # the same, where the members are those that `activemask` chooses
    BALLOT = auto()  # the mask of those whose value is true
    MATCH = auto()  # the mask of those whose value equals this lane's
    MATCH_ALL = auto()  # their mask if all their values are equal, or else 0
    REDUCE = auto()  # their values, combined in the machine's fixed tree
    # These give a source lane's value, or 0 if that is not a member. Lanes count modulo 32.
    SHUFFLE = auto()  # the source is the last operand
    ROTATE = auto()  # it is this lane plus that operand
    BUTTERFLY = auto()  # it is this lane xor that operand

    @property
    def moves_values(self) -> bool:
        return self.value >= ExchangeMode.SHUFFLE.value

    @property
    def gives_mask(self) -> bool:
        return self.value < ExchangeMode.REDUCE.value


class MemoryOrder(StrEnum):
    RELAXED = auto()
    ACQUIRE = auto()
    RELEASE = auto()


class Fence(NamedTuple):
    scope: FenceScope
    order: MemoryOrder | None = None  # None if it both acquires and releases


class MemoryFlags(NamedTuple):
    """How an unchecked access is made. The last two are hints, which a printer may ignore."""

    order: MemoryOrder | None = None  # None unless it is atomic
    update: AtomicOp | None = None
    volatile: bool = False  # the optimiser would make it slower, and should leave it alone
    nontemporal: bool = False  # it is aligned to a cache line, and should bypass the cache


class FaultInfo(NamedTuple):
    """The fault that a check or an access raises."""

    kind: str
    # If the reported values are indices: whether each is signed, and the offset to add to it.
    indices: tuple[tuple[bool, int], ...] = ()
    lane_offset: int = 0  # after coarsening, what to add to the number of the lane that runs it

    def site(self, location: SourceLocation, value_count: int) -> FaultSite:
        return FaultSite(self.kind, location, self.indices or ((False, 0),) * value_count)


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    name: str
    type: ValueType


class SharedLayout(NamedTuple):
    """A block's shared memory: call stacks, the declared arrays, and last the array `shared`.

    There are call stacks only if some call is not inlined. They are rows with one u32 for each
    lane. Row 0 holds the depth, and row d the position of the d-th open call.
    """

    call_stack_bytes: int = 0
    static_bytes: int = 0  # all but `shared`, whose size the launch gives
    is_dynamic: bool = False  # whether the kernel uses `shared`
    called_barriers: tuple[int, ...] = ()  # the positions of those where the stacks are not empty
    cleared: tuple[tuple[int, int], ...] = ()  # if any are given, a block clears only these ranges
    assumed_bytes: int = 0  # the guard fails if `shared` is smaller
    spare_bytes: int = 0  # after `shared`, for vectors that overhang it


class LocalLayout(NamedTuple):
    """A local array, in as many frames as may be open at once. One in variables is empty."""

    size: int
    frames: int = 1
    granule: int = 0  # a gang's lanes take turns by so many bytes; with 0 each has one piece

    @property
    def frame_bytes(self) -> int:
        return self.size + -self.size % 8

    @property
    def nbytes(self) -> int:
        return self.frames * self.frame_bytes


class PointerTarget(NamedTuple):
    """A shared or local array that a generic access may reach."""

    array: int  # a pointer to its start
    space: Space
    place: int  # the attribute of its `shared` or `local` leaf
    size: int | None = None  # of a declared shared array


class ArrayWord(IntEnum):
    """What a CPU thread remembers of an array. Both sizes are 0 for one that is missing."""

    ARRAY = 0
    BASE = 1
    SIZE = 2
    WRITABLE_SIZE = 3
    STATE = 4


class SummedBuffer(NamedTuple):
    """A buffer whose float additions go through accumulators: see `runtime/sums.py`."""

    name: str
    type: ValueType
