"""What each instruction computes, as a pure function of arrays that broadcast together.

A NaN in a result may have any sign and payload: the interpreter makes it canonical before its bits
can be seen. Call these functions with NumPy's floating-point warnings off.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from atlasasm.engines.vector import floats
from atlasasm.engines.vector.floats import round_to, widen
from atlasasm.engines.vector.intrinsics import evaluate
from atlasasm.engines.vector.values import DTYPES, UNSIGNED, Array, constant, unsigned
from atlasasm.isa import classes
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.intrinsics import call_of, defined
from atlasasm.isa.opcode import Condition
from atlasasm.isa.operands import Literal
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import HALF_TYPES, Type, identity_bits

ArrayFunction = Callable[..., Array]


def _arithmetic(function: ArrayFunction, type_: Type) -> ArrayFunction:
    """16-bit floats are computed in f32, which has enough bits that double rounding is harmless."""
    if type_ not in HALF_TYPES:
        return function
    return lambda *values: round_to(function(*(widen(x, type_) for x in values)), type_)


def _divide(type_: Type) -> ArrayFunction:
    if type_.is_float:
        return _arithmetic(np.divide, type_)

    def signed(a: Array, b: Array) -> Array:
        quotient: Array = (unsigned(np.abs(a)) // unsigned(np.abs(b))).view(a.dtype)
        return _with_sign(quotient, a ^ b)

    return signed if type_.is_signed else np.floor_divide


def _with_sign(magnitude: Array, sign: Array) -> Array:
    negative = sign >> (8 * sign.itemsize - 1)
    signed: Array = (magnitude ^ negative) - negative
    return signed


def _remainder(type_: Type) -> ArrayFunction:
    divide = _divide(type_)  # NumPy divides by a uniform value much faster than it takes a modulus
    return lambda a, b: a - divide(a, b) * b


def _without_fault(make: Callable[[Type], ArrayFunction], type_: Type) -> ArrayFunction:
    divide = make(type_)
    return lambda a, b: divide(a, b) if b.all() else divide(a, b) | -(b == 0).astype(b.dtype)


def _high_product(type_: Type, a: Array, b: Array) -> Array:
    if type_.bits < 64:
        wide = np.int64 if type_.is_signed else np.uint64
        return (a.astype(wide) * b.astype(wide) >> type_.bits).astype(a.dtype)
    low = 0xFFFFFFFF
    x, y = unsigned(a), unsigned(b)
    cross = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    other = (x & low) * (y >> 32) + (cross & low)
    high: Array = ((x >> 32) * (y >> 32) + (cross >> 32) + (other >> 32)).view(a.dtype)
    return high - (a >> 63 & b) - (b >> 63 & a) if type_.is_signed else high


def _multiply_add(type_: Type) -> ArrayFunction:
    multiply, add = _arithmetic(np.multiply, type_), _arithmetic(np.add, type_)
    return lambda a, b, c: add(multiply(a, b), c)


def _rsqrt(type_: Type) -> ArrayFunction:
    root, invert = _arithmetic(np.sqrt, type_), _arithmetic(lambda a: 1 / a, type_)
    return lambda a: invert(root(a))


def _min_max(choose: np.ufunc, type_: Type) -> ArrayFunction:
    if not type_.is_float:
        return choose
    keys = functools.partial(floats.to_sort_keys, type_=type_, nans_last=choose is np.minimum)
    return lambda a, b: floats.from_sort_keys(choose(keys(a), keys(b)), type_)


def _absolute(type_: Type, a: Array) -> Array:
    result: Array = unsigned(a) & (type_.sign_bit - 1) if type_.is_float else np.abs(a)
    return result.view(a.dtype)


def _negate(type_: Type, a: Array) -> Array:
    result: Array = unsigned(a) ^ type_.sign_bit if type_.is_float else np.negative(a)
    return result.view(a.dtype)


def _flush_to_zero(type_: Type) -> ArrayFunction:
    least = type_.least_normal
    return _arithmetic(lambda a: a * (np.abs(a) >= least), type_)


def _shift(shift: np.ufunc, type_: Type) -> ArrayFunction:
    return lambda a, count: shift(a, (count & (type_.bits - 1)).astype(a.dtype, copy=False))


def _rotate_left(type_: Type, a: Array, count: Array) -> Array:
    bits, last = unsigned(a), type_.bits - 1
    count = count.astype(bits.dtype)
    rotated: Array = bits << (count & last) | bits >> (-count & last)
    return rotated.view(a.dtype)


def _rotate_right(type_: Type, a: Array, count: Array) -> Array:
    return _rotate_left(type_, a, -count)


def _popcount(type_: Type, a: Array) -> Array:
    counts: Array = np.bitwise_count(unsigned(a))
    return counts.astype(DTYPES[type_])


def _leading_zeros(type_: Type, a: Array) -> Array:
    smeared = unsigned(a)
    for level in range(type_.bits.bit_length() - 1):
        smeared = smeared | smeared >> (1 << level)
    return _popcount(type_, ~smeared)


def _select(type_: Type, chosen: Array, a: Array, b: Array) -> Array:
    if chosen.size == 1:
        return a if chosen.item() else b
    # A blend of bits is several times faster than `np.where` under an irregular mask.
    mask = -chosen.astype(UNSIGNED[type_.size])
    blend: Array = unsigned(b) ^ (unsigned(a) ^ unsigned(b)) & mask
    return blend.view(a.dtype)


def _reduce(operation: str, type_: Type) -> ArrayFunction:
    combine, start = (
        TYPED_FUNCTIONS[operation](type_),
        constant(identity_bits(operation, type_), type_),
    )
    return lambda *values: functools.reduce(combine, values, start)


def _transcendental(name: str, type_: Type) -> ArrayFunction:
    from atlasasm.engines.vector.numpy_ops import NumpyOps
    from atlasasm.isa.maths import FUNCTIONS

    function, ops = FUNCTIONS[name], NumpyOps()
    computed_as = Type.f32 if type_ in HALF_TYPES else type_
    return _arithmetic(lambda a: function(ops, a.ravel(), computed_as).reshape(a.shape), type_)


def _typed(function: ArrayFunction) -> Callable[[Type], ArrayFunction]:
    """A table entry for a function whose first argument is the type."""
    return lambda type_: functools.partial(function, type_)


def _plain(function: ArrayFunction) -> Callable[[Type], ArrayFunction]:
    """A table entry for a function that is the same for every type."""
    return functools.partial(_arithmetic, function)


# By opcode: from the instruction's type to its function.
TYPED_FUNCTIONS: dict[str, Callable[[Type], ArrayFunction]] = {
    **{
        name: functools.partial(_transcendental, name)
        for name, opcode in OPCODES.items()
        if opcode.category == "transcendental"
    },
    **{f"reduce.{name}": functools.partial(_reduce, name) for name in ("add", "min", "max", "mul")},
    "sqrt": _plain(np.sqrt),
    "rsqrt": _rsqrt,
    "sel": _typed(_select),
    "add": _plain(np.add),
    "sub": _plain(np.subtract),
    "mul": _plain(np.multiply),
    "div": _divide,
    "rem": _remainder,
    "div.nofault": functools.partial(_without_fault, _divide),
    "rem.nofault": functools.partial(_without_fault, _remainder),
    "mulhi": _typed(_high_product),
    "mad": _multiply_add,
    "fma": _typed(floats.fused_multiply_add),
    "min": functools.partial(_min_max, np.minimum),
    "max": functools.partial(_min_max, np.maximum),
    "abs": _typed(_absolute),
    "neg": _typed(_negate),
    "floor": _plain(np.floor),
    "ceil": _plain(np.ceil),
    "trunc": _plain(np.trunc),
    "round": _plain(np.rint),
    "ftz": _flush_to_zero,
    "and": _plain(np.bitwise_and),
    "or": _plain(np.bitwise_or),
    "xor": _plain(np.bitwise_xor),
    "not": _plain(np.invert),
    "shl": functools.partial(_shift, np.left_shift),
    "shr": functools.partial(_shift, np.right_shift),
    "rotl": _typed(_rotate_left),
    "rotr": _typed(_rotate_right),
    "popc": _typed(_popcount),
    "clz": _typed(_leading_zeros),
}

_CLASSES = range(classes.CLASS_COUNT)
_NEIGHBOURS = [classes.neighbours(class_) for class_ in _CLASSES]


def _boundary_offset(class_: Array, page: Array, byte: Array) -> Array:
    start = class_.astype(np.uint64) * classes.CLASS_BYTES
    offset: Array = start + page.astype(np.uint64) * classes.PAGE_BYTES + byte
    return offset


def _neighbour(n: int) -> ArrayFunction:
    """`nbr.get` with a given N."""
    return np.array([row[n] if n < len(row) else 0 for row in _NEIGHBOURS], np.uint8).take


# Uniform predicates are common, and NumPy's logical functions are slow to broadcast them.
def _on_bits(function: np.ufunc) -> ArrayFunction:
    return lambda *predicates: function(*map(unsigned, predicates)).view(np.bool_)


_UNTYPED: dict[str, ArrayFunction] = {
    "and.pred": _on_bits(np.bitwise_and),
    "or.pred": _on_bits(np.bitwise_or),
    "xor.pred": _on_bits(np.bitwise_xor),
    "not.pred": np.logical_not,
    "mirror": np.array([classes.mirror(class_) for class_ in _CLASSES], np.uint8).take,
    "nbr.count": np.array([len(row) for row in _NEIGHBOURS], np.uint32).take,
    "unity.class": np.array([class_ in classes.UNITY_CLASSES for class_ in _CLASSES]).take,
    "bound.map": _boundary_offset,
}


def _comparison(condition: Condition, type_: Type) -> ArrayFunction:
    compare: ArrayFunction = getattr(operator, condition.name[:2])
    if condition.is_unsigned:
        return lambda a, b: compare(unsigned(a), unsigned(b))
    if type_ in HALF_TYPES:
        return lambda a, b: compare(widen(a, type_), widen(b, type_))
    return compare


def last_literal(instruction: Instruction) -> int:
    operand = instruction.operands[-1]
    assert isinstance(operand, Literal)
    return operand.bits


def function_of(instruction: Instruction) -> ArrayFunction | None:
    """The function from the instruction's inputs to its result, or None if there is none."""
    name, type_, source = instruction.opcode.name, instruction.type, instruction.source_type
    if name == "intrinsic":
        return functools.partial(evaluate, defined(call_of(instruction).name))
    if name == "nbr.get":
        return _neighbour(last_literal(instruction))
    if type_ is None:
        return _UNTYPED.get(name)
    if instruction.condition:
        return _comparison(instruction.condition, type_)
    if name == "bitcast":
        return lambda a: a.view(DTYPES[type_])
    if source:
        return functools.partial(floats.convert, source=source, target=type_)
    return TYPED_FUNCTIONS[name](type_) if name in TYPED_FUNCTIONS else None


def block_reduce(combine: ArrayFunction, values: Array, present: Array | None) -> Array:
    """Reduce each row by the fixed tree of `block.add`. A lane not `present` is left out."""
    while (width := values.shape[1]) > 1:
        half = 1 << ((width - 1).bit_length() - 1)
        pairs = width - half
        low, high = values[:, :pairs], values[:, half:]
        paired = combine(low, high)
        if present is not None:
            has_low, has_high = present[:, :pairs], present[:, half:]
            paired = np.where(has_high, np.where(has_low, paired, high), low)
            present = np.hstack([has_low | has_high, present[:, pairs:half]])
        values = paired if pairs == half else np.hstack([paired, values[:, pairs:half]])
    return values
