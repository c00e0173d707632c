"""How compiled code and its caller meet: `void atlas_run(u64 *launch, u64 *worker)`.

Every thread that takes part calls it with the same launch and a worker record of its own.
"""

from dataclasses import dataclass
from enum import IntEnum

from atlasasm.compiler.ir import Argument, Site
from atlasasm.isa.limits import MAX_DIMENSIONS

ENTRY_POINT = "atlas_run"


class LaunchWord(IntEnum):
    """The two words that threads write lie a cache line apart from all others."""

    NEXT_BLOCK = 0
    LAST_BLOCK = 8  # signed: a thread gives up any block above this one
    BLOCK_COUNT = 16
    BLOCKS_PER_CLAIM = 17
    CLOCK = 18  # what `clock_gettime` calls the monotonic clock
    POOLS = 19  # the address of the table in pools.ll
    ARGUMENTS = 20


class WorkerWord(IntEnum):
    LOCAL = 0  # the address of the block's own memory
    SAVED = 1  # the address of room for what lanes carry over barriers
    NUMBER = 2  # from 1
    CALLBACK = 3  # 0, or `i64 (void)`, which says in how many nanoseconds to call it again
    CALLBACK_TIME = 4
    SITE = 5  # from 1, or 0 if the worker ran out of blocks
    BLOCK = 6
    LANE = 7
    VALUES = 8
    COUNT = VALUES + MAX_DIMENSIONS


# The kind of a site at which a thread finds that it must give up its block.
ABANDONED = "Abandoned"


@dataclass(frozen=True)
class Manifest:
    """What a caller must know about one compiled kernel."""

    arguments: tuple[Argument, ...]
    sites: tuple[Site, ...]
    frame_bytes: int  # more than the function can need of its thread's stack
    call_stack_bytes: int
    local_bytes: int  # without the array `shared`
    saved_bytes: int
    uses_pools: bool
