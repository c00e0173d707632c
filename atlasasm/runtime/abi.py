"""The calling convention of compiled code on a CPU: `void atlas_run(u64 *launch, u64 *worker)`.

All the threads of a launch call it with the same launch record, and each with its own worker
record. A package's C headers get their constants from here (`targets/aot/interface/constants.py`).
Stored packages depend on the position of every word, so none may move.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, get_args

from atlasasm.isa.image import Image
from atlasasm.isa.limits import MAX_DIMENSIONS, MAX_PRINTS

ENTRY_POINT = "atlas_run"
CACHE_LINE = 64
SMALL_BUFFER_BYTES = (1 << 31) - 1
MAX_THREADS = 1024
CLAIMS_PER_THREAD = 64  # a thread takes its share of the blocks in about this many pieces
# Spare bytes after a worker's memory. A gang reads and rewrites whole vectors of shared memory,
# which may extend past its end. Code may meet an older runtime, so it cannot count on more than
# this: a kernel that needs more adds it to its descriptor's `shared_bytes`.
OVERHANG_BYTES = 256

# Generated C needs these. The last two only let loops over `sqrtf` and `floorf` be vectorised.
C_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")

# The columns of the handle table, which finds a buffer whose handle is known only at run time.
BufferField = Literal["handle", "base", "size", "state"]
BUFFER_FIELDS: tuple[BufferField, ...] = get_args(BufferField)

ArgumentKind = Literal[
    BufferField,  # of the buffer whose name or handle is `key`
    "dimension",  # of that buffer, along `axis`
    "scalar",  # the parameter or size named `key`
    "grid",  # the number of blocks along `axis`
    "extent",  # the number of lanes along `axis`
    "origin",
    "shared_bytes",  # the size of the array `shared`
    "resonance",  # the address of R
    "resonance_sum",
    "streaming",  # a store may bypass the cache if these bits of its address are 0
    "table",  # the address of the handle table
    "table_rows",
    "sums",  # the address of the zeroed accumulators of the buffer named `key`
    "prints",  # the address of the zeroed log, whose words are `PrintWord`
]

# The kind of the fault sites at which a thread gives up its block, after a timeout or Ctrl-C.
ABANDONED = "Abandoned"


class BufferState(IntEnum):
    MISSING = 0
    READ_ONLY = 1
    WRITABLE = 2


class LaunchWord(IntEnum):
    """The 64-bit words of the launch record. The two that threads write have a cache line each."""

    NEXT_BLOCK = 0
    LAST_BLOCK = 8  # signed: a thread gives up any block above this one
    BLOCK_COUNT = 16
    BLOCKS_PER_CLAIM = 17
    CLOCK = 18  # the monotonic clock's id for `clock_gettime`
    POOLS = 19  # the address of the `PoolTable`
    ARGUMENTS = 20  # the first of the descriptor's `arguments`


class WorkerWord(IntEnum):
    """The 64-bit words of a worker record. Those from `SITE` on report a fault."""

    SHARED = 0  # the address of the block's shared memory
    SAVED = 1  # the address of the memory for values that are live across a barrier
    NUMBER = 2  # from 1
    CALLBACK = 3  # 0, or `i64 (void)`, which returns the nanoseconds until its next call
    CALLBACK_TIME = 4
    SITE = 5  # from 1, or 0 if the worker ran out of blocks
    BLOCK = 6
    LANE = 7
    VALUES = 8
    COUNT = VALUES + MAX_DIMENSIONS


class PoolTable(IntEnum):
    """The 64-bit words of the hash table in which compiled code keeps its pools."""

    BUCKETS = 0
    BUCKET_COUNT = 1  # a power of two
    LIVE = 2
    MOST = 3  # a limit on `LIVE`, read only by older packages, which charge no bookkeeping
    FIRST_HANDLE = 4  # lower handles belong to the caller
    NEXT_HANDLE = 5
    ROOM = 6  # the bytes that may still be allocated
    LOCKS = 7  # the address of the locks, indexed by `WorkerWord.NUMBER`
    THREADS = 8


POOL_LOCK_WORDS = 16  # the size of a lock, padded to keep it apart from its neighbours
BOOKKEEPING_BYTES = 64  # each pool is charged this beside its size
MIN_POOL_BUCKETS = 1024


class PoolEntry(IntEnum):
    """The 64-bit words of one pool's entry in the `PoolTable`."""

    HANDLE = 0
    BASE = 1
    SIZE = 2
    NEXT = 3


class PrintWord(IntEnum):
    """The 64-bit words of the log of prints, on devices too. `runtime/printing.py` explains it."""

    TAKEN = 0  # how many records have been claimed, which may pass `MAX_PRINTS` a little
    WRITTEN = 1
    LEFT_OUT = 8  # every late print adds to it, so it has a cache line of its own
    LOCK = 16
    CUTOFF = 17  # 0, or once the records are a heap, 1 more than their highest key
    RECORDS = 24


# A record is a key, the position of its `print`, and the bits of each value. The key is the lane's
# `%gid`, and below that, in so many bits, the number of prints that the lane has made before.
PRINT_NUMBER_BITS = MAX_PRINTS.bit_length()


def print_record_words(image: Image) -> int:
    """The size of each record of the kernel's log, or 0 if it has no `print`."""
    prints = (x for x in image.code if x.opcode.name == "print")
    return max((2 + len([*x.reads()]) for x in prints), default=0)


class Argument(NamedTuple):
    """A 64-bit word that the launch supplies."""

    kind: ArgumentKind
    key: str | int = ""
    axis: int = 0


class SourceLocation(NamedTuple):
    """A source instruction, and the inlined calls that lead to it."""

    pc: int
    calls: tuple[int, ...] = ()


class FaultSite(NamedTuple):
    """A point at which the code may fault. `values` tells how to read each word that it reports."""

    kind: str
    location: SourceLocation
    values: tuple[tuple[bool, int], ...] = ()  # whether the word is signed; what to add to it

    @classmethod
    def reporting(cls, kind: str, location: SourceLocation, count: int) -> "FaultSite":
        """A site that reports `count` plain unsigned words."""
        return cls(kind, location, ((False, 0),) * count)


@dataclass(frozen=True)
class KernelDescriptor:
    """What a caller must know about one compiled kernel."""

    arguments: tuple[Argument, ...]
    sites: tuple[FaultSite, ...]
    frame_bytes: int  # an upper bound on the function's use of its thread's stack
    call_stack_bytes: int  # the lanes' call stacks, at the start of shared memory
    shared_bytes: int = field(metadata={"json": "local_bytes"})  # without the array `shared`
    saved_bytes: int  # at `WorkerWord.SAVED`
    uses_pools: bool


def symbol_for(name: str, entry_point: str) -> str:
    """What the export `atlas_run` or `atlas_pools_X` is called in code with this entry point."""
    return entry_point if name == ENTRY_POINT else entry_point + name.removeprefix("atlas")
