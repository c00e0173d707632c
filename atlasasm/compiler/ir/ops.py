"""The table of IR operations. Passes, the verifier, the printer and the parser all read it.

An operation is defined for every operand that its comment allows. Lowering guards the rest, so
that a target may run pure operations in inactive lanes. Integers wrap. The bits of a NaN are
unspecified until `canonical`.

A signature lists the operand types and the result type. A letter stands for any type of its class,
and for the same type wherever it recurs; `A2` may differ from `A`. A lane-wise operation also takes
vectors of those types.

| Symbol | Types |
|---|---|
| `I`, `F`, `N` | integers; floats; either |
| `L` | integers and `bool` |
| `A`, `X` | any scalar; any scalar or vector |
| `<A>` | a vector of `A` |
| `*` | any further operands |
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cached_property, partial


class Stage(IntEnum):
    """How far a kernel has come. `verifier.py` lists what holds at each stage."""

    LOWERED = 0  # one lane's code, with variables
    SPLIT = 1  # cut at its barriers into regions
    LOOPS = 2  # with canonical loops and ordered blocks
    SSA = 3  # with phis in place of variables
    VECTOR = 4  # one CPU thread's code, on vectors and masks, and again with variables


class SideEffect(Enum):
    NONE = 0  # equal operands give equal results
    READS = 1  # the result depends on where it runs, but it can go if nothing uses it
    FAULTS = 2  # it must run, but it changes nothing
    WRITES = 3


@dataclass(frozen=True, eq=False)
class OpKind:
    """One row of the table."""

    name: str
    signature: str
    attribute: str = ""  # the property of `Op` that reads its attribute
    stages: tuple[Stage, ...] = tuple(Stage)
    effect: SideEffect = SideEffect.NONE
    evaluate: Callable[..., int] | None = None  # its result on constant integers
    cost: int = 1  # a rough time to run it
    is_leaf: bool = False  # it has no operands, and stands in no block
    is_lanewise: bool = False
    is_comparison: bool = False
    is_commutative: bool = False
    is_cheap: bool = False  # cheaper than a branch around it
    is_indexing: bool = False  # on integers, cheaper than taking one lane out of a vector
    is_divergent: bool = False  # lanes get different results from equal operands
    is_access: bool = False
    is_barrier: bool = False
    uses_pools: bool = False
    uses_queue: bool = False
    ignores_nan_bits: bool = False  # the result is the same for any NaN operand
    only_moves: bool = False  # it does no arithmetic on the bits that it passes on

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    @cached_property
    def is_pure(self) -> bool:
        return self.effect is SideEffect.NONE

    @cached_property
    def must_run(self) -> bool:
        return self.effect in (SideEffect.FAULTS, SideEffect.WRITES)


KINDS: dict[str, OpKind] = {}

_LANE = (Stage.LOWERED, Stage.SPLIT, Stage.LOOPS, Stage.SSA)
_REGIONS = _LANE[1:]
_VARIABLES = (*_LANE[:-1], Stage.VECTOR)
_VECTOR = (Stage.VECTOR,)
_READS, _FAULTS, _WRITES = SideEffect.READS, SideEffect.FAULTS, SideEffect.WRITES

_leaf = partial(OpKind, is_leaf=True)
_lanewise = partial(OpKind, is_lanewise=True)
_cheap = partial(_lanewise, is_cheap=True)
_indexing = partial(_cheap, is_indexing=True)
_arithmetic = partial(_indexing, ignores_nan_bits=True)
_comparison = partial(_arithmetic, is_comparison=True)
_rounding = partial(_lanewise, ignores_nan_bits=True)
_access = partial(OpKind, attribute="access", stages=_LANE, cost=4, is_access=True)
_pool = partial(OpKind, stages=_LANE, effect=_WRITES, uses_pools=True)
_vector = partial(OpKind, stages=_VECTOR)

# Leaves
CONST = _leaf("const", "-> X", "number")  # the bits, in every lane
ARGUMENT = _leaf("argument", "-> u64", "argument")
COORDINATE = _leaf("coordinate", "-> u64", "coordinate", _LANE)
SHARED = _leaf("shared", "-> u64", "number", _LANE)  # the address of this offset in shared memory
LOCAL = _leaf("local", "-> u64", "number", _LANE)  # the address of this local array
POINTER = _leaf("pointer", "-> u64", "argument", (Stage.LOWERED,))  # to the buffer of this handle
GANG_LANE = _leaf("gang_lane", "-> u64", stages=(Stage.SSA,))  # a lane's number in its gang
RESUMED = _leaf("resumed", "-> u32", stages=_REGIONS)  # the number of the barrier just passed
CONSTANTS = _leaf("constants", "-> <I>", "numbers", _VECTOR)  # the bits of each lane
UNDEFINED = _leaf("undefined", "-> X")  # any value will do

# Arithmetic
ADD = _arithmetic("add", "N N -> N", evaluate=operator.add, is_commutative=True)
SUB = _arithmetic("sub", "N N -> N", evaluate=operator.sub)
MUL = _arithmetic("mul", "N N -> N", evaluate=operator.mul, is_commutative=True)
DIV = _rounding("div", "N N -> N")  # an integer divisor is not 0, and a signed one is not -1
REM = _lanewise("rem", "I I -> I")  # likewise
MULHI = _lanewise("mulhi", "I I -> I")
MIN = _cheap("min", "I I -> I", evaluate=min)
MAX = _cheap("max", "I I -> I", evaluate=max)
FMA = _cheap("fma", "F F F -> F", ignores_nan_bits=True)
SQRT = _rounding("sqrt", "F -> F")
FLOOR = _rounding("floor", "F -> F")
CEIL = _rounding("ceil", "F -> F")
TRUNC = _rounding("trunc", "F -> F")
ROUND = _rounding("round", "F -> F")  # to nearest even
FLUSH = _cheap("flush", "F -> F", ignores_nan_bits=True)  # a subnormal becomes a zero of its sign
CANONICAL = _cheap("canonical", "F -> F", ignores_nan_bits=True)  # any NaN becomes the one NaN

# Bits. A shift count is less than the width.
AND = _indexing("and", "L L -> L", evaluate=operator.and_, is_commutative=True)
OR = _cheap("or", "L L -> L", evaluate=operator.or_, is_commutative=True)
XOR = _cheap("xor", "L L -> L", evaluate=operator.xor, is_commutative=True)
SHL = _indexing("shl", "I I -> I", evaluate=operator.lshift)
SHR = _indexing("shr", "I I -> I", evaluate=operator.rshift)
ROTL = _cheap("rotl", "I I -> I")
POPC = _lanewise("popc", "I -> I")
CLZ = _lanewise("clz", "I -> I")
CTZ = _vector("ctz", "u64 -> u64")  # of a word that is not 0

# Comparisons. With a NaN, only `ne` holds.
EQ = _comparison("eq", "N N -> bool", evaluate=operator.eq)
NE = _comparison("ne", "N N -> bool", evaluate=operator.ne)
LT = _comparison("lt", "N N -> bool", evaluate=operator.lt)
LE = _comparison("le", "N N -> bool", evaluate=operator.le)
SELECT = _cheap("select", "bool A A -> A", only_moves=True)  # one condition may serve all lanes

# Conversions. A float that becomes an integer is in the integer's range. An f16 is held as its
# bits, and the attribute has the functions that do the conversion with integers, in order.
CONVERT = _lanewise("convert", "A -> N", evaluate=int, is_indexing=True, ignores_nan_bits=True)
BITCAST = _indexing("bitcast", "A -> A2", only_moves=True)
FROM_F16 = _lanewise("from_f16", "u16 -> f32", "functions")
TO_F16 = _rounding("to_f16", "f32 -> u16", "functions")  # a NaN becomes canonical
ROUND_F16 = _rounding("round_f16", "f32 -> f32", "functions")

# The lowering that another package gives for the target. It is defined for all operands.
INTRINSIC = _lanewise("intrinsic", "N * -> N2", "callee", cost=4)

# Memory that the launch does not change
LOOKUP = _lanewise("lookup", "u32 -> N", "numbers")  # an entry of the attribute, by an index in it
PEEK = _lanewise("peek", "u64 -> u64")  # the word at a valid address
BUFFER = OpKind("buffer", "u64 -> u64", "argument", _LANE)  # this field of a handle's buffer

# Checked memory. `Access` describes the operands. The type of a store is that of its value.
CHECK = OpKind("check", "bool * -> void", "fault", _LANE, _FAULTS)  # then the values to report
LOAD = _access("load", "u64 u64 * -> N", effect=_FAULTS, only_moves=True)
STORE = _access("store", "u64 u64 N * -> N", effect=_WRITES, only_moves=True)
ATOMIC = _access("atomic", "u64 u64 N * -> N", effect=_WRITES, is_divergent=True)
CLEAR = OpKind("clear", "u64 u64 -> void", "", (Stage.LOWERED,), _WRITES)  # a local array's frame
# The array that a provenance and a pointer name in a gang's lowest active lane, and an `ArrayWord`.
LOWEST_ARRAY = OpKind("lowest_array", "u64 u64 -> u64", "", (Stage.SSA,), _READS)
ARRAY_WORD = OpKind("array_word", "u64 -> u64", "number", (Stage.SSA,), _READS)
PIN = OpKind("pin", "N -> void", "", _LANE, _FAULTS)  # the value is computed by here, and no later
FENCE = OpKind("fence", "-> void", "fence", effect=_WRITES)
# The log's address, then the first words of a record. The attribute is how many words one has.
PRINT = OpKind("print", "u64 u64 u64 * -> void", "number", _LANE, _WRITES, cost=20)

# Warps. The members of `warp` are the lanes that meet by the machine's rules, so it may wait. Those
# of `exchange` are the lanes of the mask that are active in the gang, so no pass may change which
# lanes come to one together.
WARP = OpKind("warp", "u32 * -> N", "exchange", (Stage.LOWERED,), _WRITES, is_divergent=True)
EXCHANGE = OpKind("exchange", "u32 * -> N", "exchange", _LANE, _READS, cost=4, is_divergent=True)

# Barriers, in a fast version that is not yet split. Elsewhere they end blocks.
_barrier = partial(OpKind, stages=_REGIONS, effect=_WRITES, is_barrier=True)
SYNC = _barrier("sync", "-> void")
COLLECTIVE = _barrier("collective", "N -> N", "combination")
# Lane l gets the l-th of the block's words: first those without the flag, in order, then the rest.
PARTITION = _barrier("partition", "N bool -> N", cost=16, is_divergent=True)

# The queue from which a fast version refills its gangs. Each of its numbered arrays has an element
# for each lane of the block. Several values go to several arrays in a row.
_queue = partial(OpKind, stages=_REGIONS, effect=_READS, uses_queue=True)
ACTIVE_COUNT = _queue("active_count", "-> u32")  # of the lanes in the gang
QUEUE_LENGTH = _queue("queue_length", "-> u64")
ENQUEUE = _queue("enqueue", "* -> void", effect=_WRITES)  # from the first array on
READ_LANE = _queue("read_lane", "-> N", "number", is_divergent=True)  # this lane's element
WRITE_LANE = _queue("write_lane", "u64 * -> void", "number", effect=_WRITES)  # the given lane's

# Pools. No pool is freed between `pool_hold` and `pool_release`.
POOL_ALLOC = _pool("pool_alloc", "-> u64", "number", is_divergent=True)  # a handle, or 0
POOL_FREE = _pool("pool_free", "u64 -> bool", is_divergent=True)  # whether the pool was live
POOL_FIND = _pool("pool_find", "u64 -> u64")  # the address of its `PoolEntry`, or 0
POOL_HOLD = _pool("pool_hold", "-> void")
POOL_RELEASE = _pool("pool_release", "-> void")

# Variables. In a lane's code, one that has not been set reads as 0.
GET = OpKind("get", "-> X", "variable", _VARIABLES, _READS, only_moves=True)
SET = OpKind("set", "X -> void", "variable", _VARIABLES, _WRITES, only_moves=True)
PHI = OpKind("phi", "* -> A", stages=(Stage.SSA,), effect=_READS, only_moves=True)
SAVE = OpKind("save", "A -> void", "variable", _REGIONS, _WRITES, only_moves=True)  # at a barrier
RESTORE = OpKind("restore", "-> A", "variable", _REGIONS, _READS, only_moves=True)  # after it

# Functions
PARAMETER = OpKind("parameter", "-> A", effect=_FAULTS, only_moves=True)
RETURN = OpKind("return", "* -> void", effect=_WRITES, only_moves=True)
CALL = _vector("call", "* -> A", "callee", effect=_WRITES)  # the kernel's, or the C library's
CALL_INDIRECT = _vector("call_indirect", "ptr -> u64", effect=_WRITES)

# Vectors and masks
SPLAT = _vector("splat", "A -> <A>")
SHUFFLE = _vector("shuffle", "<N> <N> -> <N>", "numbers")  # these lanes of the two, side by side
PERMUTE = _vector("permute", "<u32> <u32> -> <u32>")  # the second names lanes of the first
# The words that a mask chooses, packed into the lowest lanes. Only for registers of 16 words.
COMPRESS = _vector("compress", "<u32> u16 -> <u32>")
TO_MASK = _vector("to_mask", "<bool> -> I")
FROM_MASK = _vector("from_mask", "I -> <bool>")

# Unchecked memory. Only atomic accesses need to be aligned.
SLOT = _vector("slot", "-> ptr", "number", effect=_READS)  # so many bytes of the stack
INDEX = _vector("index", "ptr u64 -> ptr", "number")  # the attribute is the size of an element
READ = _vector("read", "ptr -> X", "flags", effect=_READS)
WRITE = _vector("write", "ptr X -> void", "flags", effect=_WRITES)
READ_STRIDED = _vector("read_strided", "ptr -> <N>", "number", effect=_READS)  # so many bytes apart
# Every n-th element. It may read those in between.
READ_INTERLEAVED = _vector("read_interleaved", "ptr -> <N>", "number", effect=_READS)
WRITE_STRIDED = _vector("write_strided", "ptr <N> -> void", "number", effect=_WRITES)
WRITE_MASKED = _vector("write_masked", "ptr <N> I -> void", effect=_WRITES)
GATHER = _vector("gather", "ptr <I> -> <N>", effect=_READS)  # at unsigned byte offsets
UPDATE = _vector("update", "ptr I -> I", "flags", effect=_WRITES)  # atomically; the old value
COMPARE_SWAP = _vector("compare_swap", "ptr I I -> I", "flags", effect=_WRITES)  # the old value
PREFETCH = _vector("prefetch", "ptr -> void", effect=_WRITES)
# Fixes the value of a read that may race, which a compiler could otherwise repeat. The attribute
# is 1 if the value reaches an address, a check or a mask.
FREEZE = _vector("freeze", "X -> X", "number", effect=_READS)
