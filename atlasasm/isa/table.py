"""The instruction table: each instruction's encoding, operands, types, effects and summary."""

from typing import Any

from atlasasm.isa.limits import FULL_WARP, WARP_SIZE
from atlasasm.isa.opcode import Effect, Opcode, Order, Role, Slot
from atlasasm.isa.types import ALL_TYPES as ANY
from atlasasm.isa.types import FLOAT_TYPES as FLOAT
from atlasasm.isa.types import HALF_TYPES, Type
from atlasasm.isa.types import INTEGER_TYPES as INTEGER

OPCODES: dict[str, Opcode] = {}

_ATOMIC = tuple(t for t in ANY if t.bits >= 16)
_ATOMIC_INTEGER = tuple(t for t in _ATOMIC if not t.is_float)

_D = Slot("d", Role.DESTINATION, "T")
_A, _B, _C = (Slot(name, Role.SOURCE, "T") for name in "abc")
_P = Slot("p", Role.PREDICATE_DESTINATION)
_Q, _S = (Slot(name, Role.PREDICATE) for name in "qs")
_AT = Slot("[addr]", Role.MEMORY, "T")
_LABEL = Slot("@L", Role.LABEL)
_OLD = Slot("d", Role.OLD_VALUE, "T")
_CLASS = Slot("a", Role.SOURCE, Type.u8)
_POOL, _OFFSET = (Slot(name, Role.SOURCE, Type.u64) for name in "ab")
_CONVERTED = (_D, Slot("a", Role.SOURCE, "S"))
_SHIFTED = (_D, _A, Slot("b", Role.SOURCE, Type.u32))

_LOAD_FAULTS = ("InvalidBufferHandle", "BufferOutOfBounds")
_STORE_FAULTS = ("InvalidBufferHandle", "ReadOnlyBuffer", "BufferOutOfBounds")
_ANY_MEMORY_FAULTS = (
    *_LOAD_FAULTS, "SharedOutOfBounds", "LocalOutOfBounds", "InvalidPointer", "MisalignedAtomic"
)  # fmt: skip
_POOL_FAULTS = ("InvalidPoolHandle", "PoolOutOfBounds")
_BAD_CLASS = ("InvalidClassIndex",)


def _result(type_: Type) -> Slot:
    return Slot("d", Role.DESTINATION, type_)


def _count(type_: Type) -> Slot:
    return Slot("N", Role.CONSTANT, type_)


class _Section:
    """Adds the rows of one category, which share the given fields."""

    def __init__(self, category: str, **shared: Any) -> None:
        self._fields = {"category": category, **shared}

    def __call__(
        self, code: int, name: str, slots: tuple[Slot, ...], summary: str, **fields: Any
    ) -> None:
        fields = {"mnemonic": name, **self._fields, **fields}
        OPCODES[name] = Opcode(code=code, name=name, slots=slots, summary=summary, **fields)


# fmt: off
_row = _Section("move", types=ANY)
_row(1, "mov", (_D, _A), "Copy a.")
_row(2, "mov_imm", (_D, Slot("N", Role.BITS, "T")),
     "Load the low bits of the integer N as a bit pattern, even for a float type. If N is a float "
     "literal, load its value.")
_row(3, "cvt", _CONVERTED,
     "Convert a from type S to type T. An integer is sign- or zero-extended according to S, and "
     "wraps to fit T. A float result is rounded once. Float to integer rounds toward zero and "
     "saturates, and NaN gives 0.", source_types=ANY)
_row(4, "bitcast", _CONVERTED, "Keep the bits of a and change its type. The widths must be equal.",
     source_types=ANY)
_row(5, "sel", (_D, Slot("p", Role.PREDICATE), *(Slot(name, Role.CHOICE, "T") for name in "ab")),
     "Copy a if p is true, and otherwise b. Only the chosen source is read.")

_row = _Section("arithmetic", types=ANY)
_row(16, "add", (_D, _A, _B), "a + b.", either_sign=True)
_row(17, "sub", (_D, _A, _B), "a - b.", either_sign=True)
_row(18, "mul", (_D, _A, _B), "a * b.", either_sign=True)
_row(19, "div", (_D, _A, _B),
     "a / b. Integers round toward zero. The most negative integer divided by -1 gives itself.",
     faults=("DivisionByZero",))
_row(20, "rem", (_D, _A, _B),
     "The remainder of a / b, with the sign of a. For b = -1 it is always 0.", types=INTEGER,
     faults=("DivisionByZero",))
_row(21, "mulhi", (_D, _A, _B), "The high half of the full product a * b.", types=INTEGER)
_row(22, "mad", (_D, _A, _B, _C), "a * b + c, rounded twice.", either_sign=True)
_row(23, "fma", (_D, _A, _B, _C), "a * b + c, rounded once.", types=FLOAT)
_row(24, "min", (_D, _A, _B),
     "The lesser of a and b. If one is a NaN, the result is the other. -0 is less than +0.")
_row(25, "max", (_D, _A, _B),
     "The greater of a and b. If one is a NaN, the result is the other. -0 is less than +0.")
_row(26, "abs", (_D, _A),
     "The absolute value. Integers wrap. For a float, only the sign bit changes.")
_row(27, "neg", (_D, _A), "-a. Integers wrap. For a float, only the sign bit changes.")
_row(28, "floor", (_D, _A), "Round down to a whole number.", types=FLOAT)
_row(29, "ceil", (_D, _A), "Round up to a whole number.", types=FLOAT)
_row(30, "trunc", (_D, _A), "Round toward zero to a whole number.", types=FLOAT)
_row(31, "round", (_D, _A), "Round to the nearest whole number, ties to even.", types=FLOAT)
_row(40, "ftz", (_D, _A), "Flush to zero: a, or a zero with its sign if a is subnormal.",
     types=FLOAT)
_row(32, "div.nofault", (_D, _A, _B), "As div, but b = 0 sets every bit of the result.",
     types=INTEGER)
_row(33, "rem.nofault", (_D, _A, _B), "As rem, but b = 0 sets every bit of the result.",
     types=INTEGER)

_row = _Section("logic", types=INTEGER)
_row(48, "and", (_D, _A, _B), "Bitwise and.", either_sign=True)
_row(49, "or", (_D, _A, _B), "Bitwise or.", either_sign=True)
_row(50, "xor", (_D, _A, _B), "Bitwise exclusive or.", either_sign=True)
_row(51, "not", (_D, _A), "Flip every bit.")
_row(52, "shl", _SHIFTED, "Shift left by b modulo the width.")
_row(53, "shr", _SHIFTED, "Shift right by b modulo the width; arithmetic for signed types.")
_row(54, "rotl", _SHIFTED, "Rotate left by b modulo the width.")
_row(55, "rotr", _SHIFTED, "Rotate right by b modulo the width.")
_row(56, "popc", (_D, _A), "Count the set bits.")
_row(57, "clz", (_D, _A), "Count the leading zero bits. For 0, the result is the type's width.")

_row = _Section("predicate")
_row(64, "set", (_P, _A, _B),
     "Compare a with b. If either is a NaN, only ne is true. ltu, leu, gtu and geu compare "
     "integers as unsigned.", types=ANY, conditional=True)
_row(65, "and.pred", (_P, _Q, _S), "q and s.")
_row(66, "or.pred", (_P, _Q, _S), "q or s.")
_row(67, "xor.pred", (_P, _Q, _S), "q or s, but not both.")
_row(68, "not.pred", (_P, _Q), "Not q.")
_row(69, "mov.pred", (_P, _Q), "Copy q.")

_row = _Section("transcendental", types=FLOAT)
_row(80, "sqrt", (_D, _A), "The square root, correctly rounded.")
_row(81, "rsqrt", (_D, _A), "1 / sqrt(a), rounded twice.")
_row(82, "exp", (_D, _A), "e to the power a.")
_row(83, "log", (_D, _A), "The natural logarithm.")
_row(84, "log2", (_D, _A), "The logarithm to base 2; exact for a power of two.")
_row(85, "log10", (_D, _A), "The logarithm to base 10.")
_row(86, "sin", (_D, _A), "The sine of a, which is in radians.")
_row(87, "cos", (_D, _A), "The cosine of a, which is in radians.")
_row(88, "tan", (_D, _A), "The tangent of a, which is in radians.")
_row(89, "tanh", (_D, _A), "The hyperbolic tangent.")
_row(90, "sigmoid", (_D, _A), "1 / (1 + exp(-a)).")
_row(91, "exp2", (_D, _A), "2 to the power a; exact for a whole number.")

_row = _Section("reduction", types=ANY)
_FOLDED = (_D, Slot("rB", Role.RANGE, "T"), _count(Type.u32))
_row(112, "reduce.add", _FOLDED,
     "The sum of this lane's N consecutive registers that start at rB, added to 0 from left to "
     "right.")
_row(113, "reduce.min", _FOLDED,
     "The least of this lane's N consecutive registers that start at rB.")
_row(114, "reduce.max", _FOLDED,
     "The greatest of this lane's N consecutive registers that start at rB.")
_row(115, "reduce.mul", _FOLDED,
     "The product of this lane's N consecutive registers that start at rB, multiplied from left to "
     "right.")

_row = _Section("control", effects=Effect.BRANCHES)
_row(128, "bra", (_LABEL,),
     "Branch to the label. With .p, branch only if p is true; with .!p, only if it is false.",
     guarded=True)
_row(129, "bra.cc", (_A, _B, _LABEL),
     "Compare a with b as setCC does, and branch if the result is true.", mnemonic="bra", types=ANY,
     conditional=True)
_row(130, "loop", (Slot("r", Role.COUNTER, Type.u32), _LABEL),
     "If r > 0, subtract 1 from r and branch. So a loop that ends with this instruction runs r + 1 "
     "times.")
_row(131, "call", (Slot("@L", Role.CALLEE),),
     "Call a local label or a function. Registers are not saved, and recursion is legal.",
     faults=("CallStackOverflow",))
_row(132, "ret", (), "Return from the latest call.", guarded=True, faults=("CallStackUnderflow",))
_row(133, "exit", (), "End the lane.", guarded=True)
_row(134, "trap", (_count(Type.u32),), "Fault with the code N.", guarded=True, faults=("Trap",))

_row = _Section("synchronisation", effects=Effect.BARRIER, faults=("BarrierDivergence",))
_row(144, "bar.sync", (_count(Type.u8),),
     "Wait for every running lane of the block. The block's memory accesses before the barrier "
     "happen before those after it. N is only a name for the barrier.")
_row(145, "block.add", (_D, _A),
     "A barrier that gives every lane the sum of a over the block's running lanes, added in a "
     "fixed tree.", types=ANY)
_row(146, "block.min", (_D, _A),
     "A barrier that gives every lane the least a of the running lanes.", types=ANY)
_row(147, "block.max", (_D, _A),
     "A barrier that gives every lane the greatest a of the running lanes.", types=ANY)
_row(148, "scan.add", (_D, _A),
     "An inclusive prefix sum, and a barrier. Each lane gets the sum of a over the block's running "
     "lanes up to and including itself.", types=INTEGER)
_row(149, "block.count", (_result(Type.u32), _Q),
     "A barrier that gives every lane the number of running lanes in which q is true.")
_row(150, "block.and", (_P, _Q), "A barrier that tells whether q is true in every running lane.")
_row(151, "block.or", (_P, _Q), "A barrier that tells whether q is true in any running lane.")

_row = _Section("synchronisation", orders=(Order.acquire, Order.release))
_FENCE = "Make this lane's earlier memory accesses visible before its later ones, to {}."
_row(152, "memfence.thread", (), _FENCE.format("the lane itself"))
_row(153, "memfence.block", (), _FENCE.format("its block"))
_row(154, "memfence.device", (), _FENCE.format("the device"))
_row(155, "memfence.system", (), _FENCE.format("the system"))

_row = _Section("warp", effects=Effect.WARP, faults=("InvalidWarpMask", "WarpDivergence"))
_MASK = Slot("mask", Role.SOURCE, Type.u32, FULL_WARP)
_SHUFFLED = (*_SHIFTED, Slot("width", Role.SOURCE, Type.u32, WARP_SIZE), _MASK)
_LANES = _result(Type.u32)
_row(224, "shfl.idx", _SHUFFLED, "The a of lane b of this lane's segment.", types=ANY)
_row(225, "shfl.up", _SHUFFLED,
     "The a of the lane that is b below this one, or its own a if that is outside its segment.",
     types=ANY)
_row(226, "shfl.down", _SHUFFLED,
     "The a of the lane that is b above this one, or its own a if that is outside its segment.",
     types=ANY)
_row(227, "shfl.xor", _SHUFFLED,
     "The a of the lane whose number is this one's xor b, or its own a if that is in a later "
     "segment.", types=ANY)
_row(228, "vote.all", (_P, _Q, _MASK), "Whether q is true in all the lanes that meet.")
_row(229, "vote.any", (_P, _Q, _MASK), "Whether q is true in any of the lanes that meet.")
_row(230, "vote.uni", (_P, _Q, _MASK), "Whether q is the same in all the lanes that meet.")
_row(231, "vote.ballot", (_LANES, _Q, _MASK),
     "The mask of the lanes that meet and in which q is true.")
_row(232, "match.any", (_LANES, _A, _MASK),
     "The mask of the lanes that meet and whose a has the same bits as this lane's.", types=ANY)
_row(233, "match.all", (_LANES, _A, _MASK),
     "The mask of the lanes that meet, if a has the same bits in all of them, and otherwise 0.",
     types=ANY)
_row(234, "warp.add", (_D, _A, _MASK),
     "The sum of a over the lanes that meet, added in a fixed tree.", types=ANY)
_row(235, "warp.min", (_D, _A, _MASK), "The least a of the lanes that meet.", types=ANY)
_row(236, "warp.max", (_D, _A, _MASK), "The greatest a of the lanes that meet.", types=ANY)
_row(237, "warp.and", (_D, _A, _MASK), "The bitwise and of a over the lanes that meet.",
     types=INTEGER)
_row(238, "warp.or", (_D, _A, _MASK), "The bitwise or of a over the lanes that meet.",
     types=INTEGER)
_row(239, "warp.xor", (_D, _A, _MASK), "The bitwise exclusive or of a over the lanes that meet.",
     types=INTEGER)
_row(240, "bar.warp", (_MASK,),
     "Wait for the lanes of the mask. Their memory accesses before it happen before those after "
     "it.")
_row(241, "activemask", (_LANES,),
     "The mask of the warp's lanes that run this instruction together.", faults=())

_row = _Section("memory", types=ANY)
_row(160, "ldg", (_D, _AT), "Load from a buffer.", effects=Effect.LOADS, faults=_LOAD_FAULTS)
_row(161, "stg", (_AT, _A), "Store to a buffer.", effects=Effect.STORES, faults=_STORE_FAULTS)
_row(162, "lds", (_D, _AT), "Load from a shared array. With any other base it acts as ldg.",
     effects=Effect.LOADS, faults=("SharedOutOfBounds",))
_row(163, "sts", (_AT, _A), "Store to a shared array. With any other base it acts as stg.",
     effects=Effect.STORES, faults=("SharedOutOfBounds",))
_row(164, "ld", (_D, _AT), "Load from any array, or through a pointer.", effects=Effect.LOADS,
     orders=(Order.relaxed, Order.acquire), faults=_ANY_MEMORY_FAULTS)
_row(165, "st", (_AT, _A), "Store to any array, or through a pointer.", effects=Effect.STORES,
     orders=(Order.relaxed, Order.release), faults=("ReadOnlyBuffer", *_ANY_MEMORY_FAULTS))

_row = _Section("pointer")
_row(168, "lea", (_result(Type.u64), Slot("[addr]", Role.MEMORY)),
     "A pointer to the address, which need not be in bounds.", faults=("InvalidPointer",))
_POINTER = (_P, Slot("a", Role.SOURCE, Type.u64))
_row(169, "isspace.global", _POINTER, "Whether the pointer a is one to a buffer or a constant.")
_row(170, "isspace.shared", _POINTER, "Whether the pointer a is one to a shared array.")
_row(171, "isspace.local", _POINTER, "Whether the pointer a is one to a local array.")
_row(157, "shared.dynamic", (_result(Type.u32),),
     "The bytes of the array `shared`, whose size is set at launch.")
_row(158, "shared.static", (_result(Type.u32),), "The bytes of the kernel's other shared arrays.")

_row = _Section("atomic", types=_ATOMIC, effects=Effect.LOADS | Effect.STORES, orders=tuple(Order),
                faults=("ReadOnlyBuffer", *_ANY_MEMORY_FAULTS))
_row(176, "atom.add", (_OLD, _AT, _A), "Add a; d gets the old value.", either_sign=True)
_row(177, "atom.min", (_OLD, _AT, _A), "Keep the lesser, as min does; d gets the old value.")
_row(178, "atom.max", (_OLD, _AT, _A), "Keep the greater, as max does; d gets the old value.")
_row(179, "atom.exch", (_OLD, _AT, _A), "Store a; d gets the old value.")
_row(180, "atom.and", (_OLD, _AT, _A), "Bitwise and with a; d gets the old value.",
     types=_ATOMIC_INTEGER, either_sign=True)
_row(181, "atom.or", (_OLD, _AT, _A), "Bitwise or with a; d gets the old value.",
     types=_ATOMIC_INTEGER, either_sign=True)
_row(182, "atom.xor", (_OLD, _AT, _A), "Bitwise exclusive or with a; d gets the old value.",
     types=_ATOMIC_INTEGER, either_sign=True)
_row(183, "atom.cas", (_OLD, _AT, _A, _B),
     "Store b if the old value equals a; d gets the old value.", types=_ATOMIC_INTEGER)
_row(184, "atom.inc", (_OLD, _AT, _A),
     "Add 1, but store 0 if the old value is a or more; d gets the old value.", types=(Type.u32,))
_row(185, "atom.dec", (_OLD, _AT, _A),
     "Subtract 1, but store a if the old value is 0 or above a; d gets the old value.",
     types=(Type.u32,))
_row(156, "atom.addftz", (_OLD, _AT, _A),
     "Add a, and flush both terms and the sum to zero as ftz does; d gets the old value.",
     types=(Type.f32,))

_row = _Section("pool", effects=Effect.POOL)
_row(192, "pool.alloc", (_result(Type.u64), _count(Type.u64)),
     "Allocate a pool of N zeroed bytes for this lane; d gets its handle.",
     faults=("PoolAllocationFailed",))
_row(193, "pool.free", (_POOL,), "Free the pool whose handle is a.", faults=("InvalidPoolHandle",))
_row(194, "pool.load", (_D, _POOL, _OFFSET),
     "Load from byte offset b of the pool whose handle is a.", types=ANY,
     effects=Effect.POOL | Effect.LOADS, faults=_POOL_FAULTS)
_row(195, "pool.store", (_POOL, _OFFSET, _C),
     "Store c at byte offset b of the pool whose handle is a.", types=ANY,
     effects=Effect.POOL | Effect.STORES, faults=_POOL_FAULTS)

_row = _Section("output", effects=Effect.PRINTS)
_row(200, "print", (Slot('"format", a, ...', Role.MESSAGE),),
     "Print the values, with a format like that of C's printf.")

_row = _Section("intrinsic", types=tuple(t for t in ANY if t not in HALF_TYPES))
_row(201, "intrinsic", (_D, Slot('"name(types)", a, ...', Role.INTRINSIC)),
     "Apply the intrinsic of that name to the arguments, which are registers or literals.")

_row = _Section("class")
_row(208, "cls.get", (_result(Type.u8),), "This block's class: %block.x mod 96.")
_row(209, "mirror", (_result(Type.u8), _CLASS), "The mirror of the class a.", faults=_BAD_CLASS)
_row(210, "nbr.count", (_result(Type.u32), _CLASS), "How many neighbours the class a has: 5 or 6.",
     faults=_BAD_CLASS)
_row(211, "nbr.get", (_result(Type.u8), _CLASS, _count(Type.u8)),
     "Neighbour N of the class a, in ascending order, or 0 past the last.", faults=_BAD_CLASS)
_row(212, "res.accum", (_CLASS, Slot("b", Role.SOURCE, Type.f64)), "Add b to R[a], atomically.",
     effects=Effect.RESONANCE, faults=_BAD_CLASS)
_row(213, "unity.test", (_P, Slot("EPS", Role.CONSTANT, Type.f64)),
     "True if abs(R[0] + ... + R[95]) < EPS, using R's values from the start of the launch.",
     effects=Effect.RESONANCE)
_row(214, "unity.class", (_P, Slot("r", Role.CLASS_REGISTER, Type.u8)),
     "Whether the register holds a unity class: 1 or 4.", mnemonic="unity.test", faults=_BAD_CLASS)
_row(215, "phase.get", (_result(Type.u32),), "This lane's phase counter.")
_row(216, "phase.adv", (_count(Type.u16),), "Advance the phase counter by N, modulo 768.")
_row(217, "bound.map",
     (_result(Type.u64), *(Slot(name, Role.SOURCE, Type.u8) for name in "abc")),
     "The offset of Φ(a, b, c) in the boundary pool.",
     faults=("InvalidClassIndex", "InvalidBoundaryCoordinates"))
# fmt: on

BY_CODE = {opcode.code: opcode for opcode in OPCODES.values()}
