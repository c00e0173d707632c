"""Optimisation remarks: what the vectoriser made of an access or a branch, for a profile."""

from enum import Enum
from typing import NamedTuple


class Remark(Enum):
    ONCE = "one access for the whole vector"
    VECTOR = "one vector access"
    SHUFFLED = "vector accesses, and shuffles"
    SCALAR = "a scalar access"
    STRIDED = "an access for each lane, but one bounds test"
    GATHER = "a gather"
    BY_LANE = "lane by lane"
    PRIVATISED = "lane by lane, into a copy for each thread unless the buffer is large"
    COMBINED = "the lanes take turns in registers, and memory is updated once"
    LOCKED = "lane by lane, each a locked instruction"
    PERMUTED = "a vector permutation"
    IN_STEP = "the whole warp at once, in vector registers"
    BRANCH = "a real branch"
    MASK = "masks, since lanes may differ"


class Remarks(NamedTuple):
    width: int  # the lanes of a vector, or 0 if the kernel cannot be compiled
    by_pc: dict[int, set[Remark]]  # an inlined instruction may have several
