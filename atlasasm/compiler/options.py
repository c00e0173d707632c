"""All that compiled code depends on, beside the kernel and the compiler's own source."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Specialisation(NamedTuple):
    """What compiled code assumes about its launches."""

    block: tuple[int, int, int]
    ragged: bool  # some lanes of a block may lie outside the extent
    has_small_buffers: bool = True  # each is below `SMALL_BUFFER_BYTES`
    scalars: tuple[tuple[str, int], ...] = ()  # the names and bits of parameters that are fixed
    is_large: bool = False  # enough work to pay for compiling a fast version

    @property
    def block_size(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]


class Feature(Enum):
    """What a target may lack. Passes then do without it, so that its printer need not."""

    F16_CONVERSION = auto()
    CANONICAL_NAN = auto()
    MIN_MAX = auto()
    ROTATION = auto()
    HIGH_PRODUCT = auto()  # `mulhi`, other than of u64
    NARROW_BIT_COUNT = auto()  # `popc` and `clz`, below 32 bits
    VECTOR_DIVISION = auto()  # of integers
    PERMUTATION = auto()  # of a vector's lanes, in an order that is known only at run time
    ATOMIC_MIN_MAX = auto()
    NONTEMPORAL_STORE = auto()
    VECTOR_MASK = auto()  # good code for a mask that is kept as a vector


@dataclass(frozen=True)
class CompileOptions:
    """The compiler's switches and tuning constants. Their `repr` is part of the cache key.

    "Work" is the sum of the operations' costs in `ir/ops.py`.
    """

    optimise: bool = True
    # The target, and then the others whose lowerings of intrinsics suit it, the best first.
    targets: tuple[str, ...] = ("native", "llvm")
    lacks: tuple[Feature, ...] = ()
    has_gangs: bool = True  # `compile_kernel` sets it from what the target requires

    # The processor's vector registers. These are AVX2's, for a target that names no processor.
    vector_bytes: int = 32  # in one register
    vector_registers: int = 16

    # What tuning searches. With 0 the heuristics choose, and any other is made legal.
    width: int = 0  # the lanes of a gang
    unrolling: int = 0  # the copies of an innermost loop's body
    coarsening: int = 0  # how many lanes' work one lane does

    # Lowering and splitting
    inlining_growth: int = 4000  # how many instructions inlining may add
    unrolled_array_bytes: int = 512  # no loop is unrolled for a larger local array
    unrolled_rounds: int = 64  # of one loop, for a local array
    unrolled_shuffle_rounds: int = 8  # of one loop, for a shuffle
    unrolled_ops: int = 20_000  # how many operations unrolling may add, before they are folded
    region_growth: int = 3  # how many times larger the code may get, for a region at each barrier
    rematerialised_ops: int = 16  # an expression this small is recomputed after a barrier

    # Waiting
    spinning_rounds: int = 16  # of a loop that may spin, before its lane yields in each
    most_tested_beside_spins: int = (
        16  # more warp operations are not tried in step, to compile fast
    )

    # The fast version
    fast_version_ops: int = 2500  # a larger kernel has none
    fast_version_instructions: int = 2000  # nor has a longer one, since it is lowered again
    split_loop_ops: int = 400  # a larger loop is not split
    unpolled_work: int = 1 << 26  # of a counted loop, which then polls only before it starts
    most_versioned_work: int = 200  # of a scalar loop that has a copy without checks

    # Unrolling and coarsening, in the fast version
    short_loop_length: int = 8  # a loop with no more rounds is unrolled fully
    short_loop_ops: int = 4000  # how many operations that may add, before they are folded
    coarsened_ops: int = 4000  # how many operations coarsening may add
    checked_access_ops: int = 20  # what a check counts as, with its slow path
    interleaved_ops: int = 4  # of arithmetic, before the next copy has its turn
    vectors_in_flight: int = 6  # so many independent chains keep the processor's units busy
    long_chain_ops: int = 16  # the processor overlaps shorter chains of its own accord

    # Barriers in a fast version. This work is in vectors of the usual width, over all the gangs.
    most_unrolled_gangs: int = 64  # of a block
    unrolled_gang_work: int = 10_000  # in all the regions whose gangs have code of their own
    unrolled_region_work: int = 1200  # in one of them
    speculated_ops: int = 40  # in such a region, under branches that are not static
    shuffled_vectors: int = 8  # a shared access that spans more goes through memory

    # The width of a gang
    usual_width: int = 16
    wider_widths: tuple[int, ...] = (64, 32)
    irregular_width: int = 32  # at most, with gathers or divergent loops, unless they are fast
    chains_in_flight: int = 4  # the registers of one value that hide the latency of a loop
    shortest_row: int = 4  # gangs span shorter rows, which would leave most lanes idle
    most_irregular_accesses: int = 8  # a kernel with more keeps the usual width
    most_vector_bytes: int = 1 << 16  # over all operations: compiling takes time in proportion
    long_block_ops: int = 100  # with so many in the mean, two registers' width is always allowed
    gather_cost: int = 5  # for each lane, in scalar operations
    sweep_cost: int = 9  # the same for a scatter, or where each lane reads a row of its own
    mispredicted_branch_cost: int = 15

    # Refilling gangs
    sparse_share: int = 4  # a gang with no more than one in so many lanes active is sparse
    refill_patience: int = 150  # the work between two looks at whether it is
    most_refilled_work: int = 400  # a larger loop is too slow to compile twice

    # If-conversion
    if_converted_ops: int = 8  # on one arm of a branch

    # The fast path
    fast_path_work: int = 1200  # a second version of a larger kernel is too slow to compile
    fast_path_wasted_ops: int = 80  # at most so many precede a branch at which it may give up
    fast_path_ops_per_access: int = 24  # with fewer accesses, the slow paths do not matter

    # Vector code
    poll_interval: int = 1 << 14  # the work between two looks at the clock
    recomputed_depth: int = 8  # of the expression that gives one lane's value
    most_interleaved_stride: int = 4  # in elements: up to this, a load takes those between too
    tile_prefetch_bytes: int = 512
    block_prefetch_bytes: int = 4096  # in a fast version with barriers
    stream_prefetch_bytes: int = 2048  # in one with gathers
    loop_prefetch_bytes: int = 4096

    # Atomics
    privatised_bytes: int = 1 << 16  # each thread may copy a buffer this large before it starts
    most_privatised_bytes: int = 1 << 24  # and one this large once its locked updates add up
    copy_cost: int = 8  # copying and merging so many elements costs about one locked update
    prefetched_atomic_bytes: int = 1 << 23  # a smaller buffer is taken to be in a cache
    most_tuned_atomics: int = 16  # with more, or in a small launch, they get the shortest code

    # Large kernels
    fewest_outlined_accesses: int = 4  # of one shape, to share a function for their slow path
    inline_plain_ops: int = 1500  # with more code than this for plain accesses, they are batched
    inline_access_ops: int = 4000  # with more for the other accesses, those become calls
    general_inline_share: float = 0.25  # of both, if a fast version runs most blocks
    batched_accesses: int = 12  # that share one test: their values all take registers at once
    shortest_outlined_row: int = 5  # of calls for accesses, to be left unoptimised

    # Range analysis
    range_analysis_ops: int = 3000  # a larger kernel keeps all its checks
    short_loop_rounds: int = 1024  # a device's lane polls once in so many rounds

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64
