"""Float sums that no order of their terms can change. `runtime/sums.py` explains the method.

Bin b has the bits from 2^(64 b - 1056) up. An accumulator is two signed integers of 128 bits, for
its highest bin and the one below, then that bin's number and a lock. In the bin `NOT_FINITE` the
two integers count the terms that are +inf and -inf, and a NaN counts as both.

An adder is one thread's way to a buffer. If the buffer is a reduction, an addition waits in the
adder's queue while its memory is fetched. Once the thread has made one addition for every other
element of a small buffer, it takes accumulators of its own.
"""

import functools
from enum import IntEnum
from typing import NamedTuple

from atlasasm.compiler.builtins.folding import folded
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, SummedBuffer
from atlasasm.compiler.ir.function_builder import ACQUIRE, RELEASE, FunctionBuilder
from atlasasm.compiler.ir.nodes import Block, Function, Linkage, Op
from atlasasm.compiler.ir.types import (
    BOOL,
    PTR,
    UNSIGNED,
    VOID,
    ValueType,
    Vector,
    number_type,
    vector_of,
)
from atlasasm.isa.types import Type
from atlasasm.runtime.sums import ACCUMULATOR_BYTES, NOT_FINITE

LEAST_TERMS = 8  # fewer are added faster one by one

_MOST_CACHED_ACCUMULATORS = 1 << 12
_BIN_OFFSET, _LOCK_OFFSET = 32, 36
_QUEUE_LENGTH = 16
_MOST_OWN_ACCUMULATORS = 1 << 18
_U64 = Type.u64


class _AdderWord(IntEnum):
    ELEMENTS = 0
    SHARED = 1  # the accumulators of all threads
    COUNT = 2
    IS_REDUCTION = 3
    OWN = 4  # the thread's own accumulators, or 0
    QUEUED = 5  # how many additions have entered the queue
    MADE = 6  # how many have gone to the shared accumulators, by any way
    QUEUE = 7  # an index and a term's bits for each of the last ones


ADDER_BYTES = 8 * (_AdderWord.QUEUE + 2 * _QUEUE_LENGTH)


class _Sum(NamedTuple):
    """A term or an accumulator. Each integer is its low word and then its high word."""

    high0: Op
    high1: Op
    low0: Op
    low1: Op
    bin: Op


def open_adder(b: FunctionBuilder, adder: Op, buffer: SummedBuffer, is_reduction: Op) -> None:
    count = b.div(b.argument("size", buffer.name), buffer.type.size)
    memory = b.argument("base", buffer.name), b.argument("sums", buffer.name)
    for word, value in enumerate([*memory, count, b.convert(is_reduction, _U64), *[b.bits(0)] * 3]):
        b.set_word(adder, word, value)


def add(b: FunctionBuilder, adder: Op, index: Op, term: Op) -> Op:
    """It gives the element's old value, unless the buffer is a reduction."""
    own, old, done = b.word(adder, _AdderWord.OWN), b.variable("old", b.bits(0, term.type)), Block()
    with b.unless(b.compare("ne", own, 0)):
        b.set(old, b.call(f"sum_add_shared_{term.type}", term.type, adder, index, term))
        b.jump(done)
    address = b.index(own, index, ACCUMULATOR_BYTES)
    total, (finite, is_finite) = _read(b, address), _finite_term(b, term)
    # A zero has the lowest bin but adds nothing, and a branch on it would often be mispredicted.
    gap = b.select(b.compare("eq", term, 0), b.bits(0), b.xor(total.bin, finite.bin))
    with b.unless(b.and_(b.compare("eq", gap, 0), is_finite)):
        b.call(f"sum_add_uneven_{term.type}", VOID, address, term)
        b.jump(done)
    level = *_add(b, total[:2], finite[:2]), *_add(b, total[2:4], finite[2:4])
    for word, value in enumerate(level):
        b.set_word(address, word, value)
    b.enter(done)
    return b.get(old)


def add_terms(b: FunctionBuilder, adder: Op, index: Op, terms: Op, type_: Vector) -> Op:
    """It calls `terms_function` with the address of a vector, and gives whether that added it."""
    return b.call(f"sum_add_terms_{type_}", BOOL, adder, index, terms)


def has_many_accumulators(b: FunctionBuilder, adder: Op) -> Op:
    """Whether the thread has its own, and they are worth a `prefetch`."""
    is_large = b.compare("gt", b.word(adder, _AdderWord.COUNT), _MOST_CACHED_ACCUMULATORS)
    return b.and_(is_large, b.compare("ne", b.word(adder, _AdderWord.OWN), 0))


def prefetch(b: FunctionBuilder, adder: Op, index: Op) -> None:
    address = b.index(b.word(adder, _AdderWord.OWN), index, ACCUMULATOR_BYTES)
    for offset in (0, _BIN_OFFSET):
        b.op(ops.PREFETCH, VOID, (b.index(address, offset),))


def close_adder(b: FunctionBuilder, adder: Op, buffer: SummedBuffer) -> None:
    b.call(f"sum_close_{buffer.type}", VOID, adder)


def functions(type_: Type) -> list[Function]:
    """What `add` and `close_adder` call, for buffers of this type."""
    return [build(type_) for build in (_rounded, _deposit, _add_shared, _add_uneven, _close)]


def terms_function(vector: Vector) -> Function:
    """It adds a vector of terms to one element, unless the largest is very large or very small.

    The two bins of the largest are cut into four digits of 32 bits, whose sums are exact in f64.
    """
    type_, count = number_type(vector), vector.lanes
    b = FunctionBuilder(f"sum_add_terms_{vector}", (PTR, _U64, PTR), Linkage.OUT_OF_LINE)
    adder, index, terms = b.parameters
    magnitudes = b.and_(b.read(vector_of(UNSIGNED[type_.bits], count), terms), type_.sign_bit - 1)
    largest = folded(b, magnitudes, functools.partial(b.binary, ops.MAX))
    bin_ = _finite_term(b, b.bitcast(largest, type_))[0].bin
    with b.unless(b.compare("lt", b.sub(bin_, 1), 31)):  # else no f64 is the scale
        b.return_(b.bits(0, BOOL))
    scale = b.bitcast(b.shl(b.sub(b.bits(2047), b.shl(bin_, 6)), 52), Type.f64)
    piece = vector_of(type_, LEAST_TERMS)
    totals = [b.variable("digits", b.bits(0, vector_of(Type.f64, LEAST_TERMS))) for _ in range(4)]
    with b.counting(count // LEAST_TERMS) as number:
        wide = b.convert(b.read(piece, b.index(terms, number, piece.size)), Type.f64)
        rest = b.mul(wide, b.splat(scale, LEAST_TERMS))
        for total in totals:
            digits = b.unary(ops.TRUNC, rest)
            b.set(total, b.add(b.get(total), digits))
            rest = b.mul(b.sub(rest, digits), 2.0**32)
    whole = [b.convert(folded(b, b.get(total), b.add), Type.i64) for total in totals]
    addend = _Sum(*_joined(b, *whole[:2]), *_joined(b, *whole[2:]), bin_)
    own = b.word(adder, _AdderWord.OWN)
    with b.if_(b.compare("ne", own, 0)):
        address = b.index(own, index, ACCUMULATOR_BYTES)
        _write(b, address, _combined(b, _read(b, address), addend))
        b.return_(b.bits(1, BOOL))
    b.call(f"sum_deposit_{type_}", type_, adder, index, *addend)
    with b.if_(b.compare("ne", b.word(adder, _AdderWord.IS_REDUCTION), 0)):
        _count_shared(b, adder)
    b.return_(b.bits(1, BOOL))
    return b.finish()


def _joined(b: FunctionBuilder, high: Op, low: Op) -> tuple[Op, Op]:
    """`high * 2^32 + low` in 128 bits, from two i64s."""
    shifted = b.as_unsigned(b.shl(high, 32)), b.as_unsigned(b.shr(high, 32))
    return _add(b, shifted, (b.as_unsigned(low), _sign(b, low)))


def _read(b: FunctionBuilder, address: Op) -> _Sum:
    bin_ = b.convert(b.read(Type.u32, b.index(address, _BIN_OFFSET)), _U64)
    return _Sum._make([*(b.word(address, word) for word in range(4)), bin_])


def _write(b: FunctionBuilder, address: Op, total: _Sum) -> None:
    for word, value in enumerate(total[:4]):
        b.set_word(address, word, value)
    b.write(b.index(address, _BIN_OFFSET), b.convert(total.bin, Type.u32))


def _flag(b: FunctionBuilder, condition: str, x: Op, y: Op | int) -> Op:
    return b.convert(b.compare(condition, x, y), _U64)


def _sign(b: FunctionBuilder, word: Op) -> Op:
    """All ones if the word's highest bit is set, and else 0."""
    return b.as_unsigned(b.shr(b.bitcast(word, Type.i64), 63))


def _add(b: FunctionBuilder, x: tuple[Op, ...], y: tuple[Op, ...]) -> tuple[Op, Op]:
    low = b.add(x[0], y[0])
    return low, b.add(b.add(x[1], y[1]), _flag(b, "lt", low, x[0]))


def _finite_term(b: FunctionBuilder, term: Op) -> tuple[_Sum, Op]:
    """What the term is if it is finite, and whether it is."""
    bits = b.as_unsigned(b.convert(term, Type.f64))
    exponent, sign = b.and_(b.shr(bits, 52), 2047), _sign(b, bits)
    significand = b.or_(b.shl(_flag(b, "ne", exponent, 0), 63), b.shr(b.shl(bits, 12), 1))
    place = b.add(b.binary(ops.MAX, exponent, 1), 33)
    up = b.and_(place, 63)
    words = []
    for part in (b.shr(significand, b.xor(up, 63)), b.shl(b.shl(significand, 1), up)):
        words += [b.sub(b.xor(part, sign), sign), b.select(b.compare("ne", part, 0), sign, 0)]
    return _Sum._make([*words, b.shr(place, 6)]), b.compare("ne", exponent, 2047)


def _term(b: FunctionBuilder, term: Op) -> _Sum:
    (finite, is_finite), zero = _finite_term(b, term), b.bits(0)
    above, below = (b.convert(b.not_(b.compare(x, term, 0)), _U64) for x in ("lt", "gt"))
    return _choose(b, is_finite, finite, _Sum(above, zero, below, zero, b.bits(NOT_FINITE)))


def _choose(b: FunctionBuilder, condition: Op, x: _Sum, y: _Sum) -> _Sum:
    return _Sum._make(b.select(condition, *pair) for pair in zip(x, y, strict=True))


def _combined(b: FunctionBuilder, x: _Sum, y: _Sum) -> _Sum:
    """What lies below the two highest bins is dropped."""
    is_first = b.compare("gt", x.bin, y.bin)
    large, small = _choose(b, is_first, x, y), _choose(b, is_first, y, x)
    is_level, is_next = (b.compare("eq", b.sub(large.bin, small.bin), gap) for gap in (0, 1))
    high = tuple(b.select(is_level, word, 0) for word in small[:2])
    low = tuple(b.select(is_level, small[n + 2], b.select(is_next, small[n], 0)) for n in (0, 1))
    return _Sum(*_add(b, large[:2], high), *_add(b, large[2:4], low), large.bin)


def _rounded(type_: Type) -> Function:
    b = FunctionBuilder(f"sum_rounded_{type_}", [_U64] * 5)
    total = _Sum._make(b.parameters)
    with b.unless(b.compare("ne", total.bin, NOT_FINITE)):
        above, below = (b.compare("ne", b.or_(*total[n : n + 2]), 0) for n in (0, 2))
        infinity, nan = b.bits(type_.infinity_bits, type_), b.bits(type_.nan_bits, type_)
        negative = b.select(above, nan, b.bits(type_.infinity_bits | type_.sign_bit, type_))
        b.return_(b.select(below, negative, infinity))
    # The whole sum in three words, the lowest first, and then its magnitude.
    words = [total.low0, *_add(b, total[:2], (total.low1, _sign(b, total.low1)))]
    sign = _sign(b, words[2])
    carry = b.and_(sign, 1)
    for n, word in enumerate(words):
        words[n] = b.add(b.xor(word, sign), carry)
        carry = _flag(b, "lt", words[n], carry)
    with b.unless(b.compare("ne", b.or_(b.or_(*words[:2]), words[2]), 0)):
        b.return_(b.bits(0, type_))
    # The scale is applied in two factors, which both exist. This is the sum of their exponents.
    exponents = b.add(b.shl(total.bin, 6), 1055)
    for _ in range(2):
        is_empty = b.compare("eq", words[2], 0)
        words = [b.select(is_empty, *x) for x in zip([b.bits(0), *words], words, strict=False)]
        exponents = b.select(is_empty, b.sub(exponents, 64), exponents)
    zeros = b.unary(ops.CLZ, words[2])
    head = b.or_(b.shl(words[2], zeros), b.shr(b.shr(words[1], 1), b.xor(zeros, 63)))
    rest = b.or_(b.or_(b.and_(head, 1), b.shl(words[1], zeros)), words[0])
    odd = b.or_(b.shr(head, 1), _flag(b, "ne", rest, 0))  # rounded to odd, so it can be again
    value = b.convert(
        b.convert(b.bitcast(b.sub(b.xor(odd, sign), sign), Type.i64), type_), Type.f64
    )
    exponents = b.sub(exponents, zeros)
    for exponent in (b.shr(exponents, 1), b.shr(b.add(exponents, 1), 1)):
        value = b.mul(value, b.bitcast(b.shl(exponent, 52), Type.f64))
    b.return_(b.convert(value, type_))
    return b.finish()


def _addresses(b: FunctionBuilder, adder: Op, index: Op, type_: ValueType) -> tuple[Op, Op, Op]:
    """Of an element, its shared accumulator, and that one's lock."""
    accumulator = b.index(b.word(adder, _AdderWord.SHARED), index, ACCUMULATOR_BYTES)
    element = b.index(b.word(adder, _AdderWord.ELEMENTS), index, type_.size)
    return element, accumulator, b.index(accumulator, _LOCK_OFFSET)


def _deposit(type_: Type) -> Function:
    """It adds to the shared accumulator and to its element, and gives the element's old value."""
    b = FunctionBuilder(f"sum_deposit_{type_}", [PTR, *[_U64] * 6])
    adder, index, addend = *b.parameters[:2], _Sum._make(b.parameters[2:])
    element, accumulator, lock = _addresses(b, adder, index, type_)
    with b.loop() as held:
        b.leave_unless(
            b.compare("ne", b.update(AtomicOp.EXCH, lock, b.bits(1, Type.u32), ACQUIRE), 0), held
        )
        b.call("sched_yield", Type.i32)

    def rounded(total: _Sum) -> Op:
        return b.as_unsigned(b.call(f"sum_rounded_{type_}", type_, *total))

    def finish(total: _Sum, old: Op) -> None:
        _write(b, accumulator, total)
        b.write(lock, b.bits(0, Type.u32), RELEASE)
        b.return_(b.bitcast(old, type_))

    with b.if_(b.compare("ne", b.word(adder, _AdderWord.IS_REDUCTION), 0)):
        total = _combined(b, _read(b, accumulator), addend)
        b.write(element, rounded(total))  # nothing else writes it
        finish(total, b.bits(0, UNSIGNED[type_.bits]))
    expected = b.variable("expected", rounded(_read(b, accumulator)))
    with b.loop():
        old, total = b.get(expected), _combined(b, _read(b, accumulator), addend)
        found = b.compare_swap(element, old, rounded(total))
        with b.if_(b.compare("eq", found, old), likely=True):
            finish(total, old)
        # Another instruction has written the element, so the sum starts again from there.
        _write(b, accumulator, _term(b, b.bitcast(found, type_)))
        b.set(expected, found)
    return b.finish()


def _dequeue(b: FunctionBuilder, adder: Op, place: Op, type_: Type) -> None:
    entry = b.index(adder, b.add(b.mul(place, 2), _AdderWord.QUEUE), 8)
    term = _term(b, b.read(type_, b.index(entry, 8)))
    b.call(f"sum_deposit_{type_}", type_, adder, b.word(entry, 0), *term)


def _add_shared(type_: Type) -> Function:
    b = FunctionBuilder(f"sum_add_shared_{type_}", (PTR, _U64, type_), Linkage.OUT_OF_LINE)
    adder, index, term = b.parameters
    with b.if_(b.compare("eq", b.word(adder, _AdderWord.IS_REDUCTION), 0)):
        b.return_(b.call(f"sum_deposit_{type_}", type_, adder, index, *_term(b, term)))
    for address in _addresses(b, adder, index, type_):
        b.op(ops.PREFETCH, VOID, (address,))
    queued = b.word(adder, _AdderWord.QUEUED)
    place = b.rem(queued, _QUEUE_LENGTH)
    with b.if_(b.compare("ge", queued, _QUEUE_LENGTH)):
        _dequeue(b, adder, place, type_)
    entry = b.index(adder, b.add(b.mul(place, 2), _AdderWord.QUEUE), 8)
    b.set_word(entry, 0, index)
    b.write(b.index(entry, 8), term)
    b.set_word(adder, _AdderWord.QUEUED, b.add(queued, 1))
    _count_shared(b, adder)
    b.return_(b.bits(0, type_))
    return b.finish()


def _count_shared(b: FunctionBuilder, adder: Op) -> None:
    """After an addition to the shared accumulators of a reduction."""
    made, count = b.word(adder, _AdderWord.MADE), b.word(adder, _AdderWord.COUNT)
    b.set_word(adder, _AdderWord.MADE, b.add(made, 1))
    is_due = b.compare("eq", made, b.shr(count, 1))
    with b.if_(b.and_(is_due, b.compare("le", count, _MOST_OWN_ACCUMULATORS))):
        # Without the memory, the thread goes on as before.
        b.set_word(adder, _AdderWord.OWN, b.calloc(count, b.bits(ACCUMULATOR_BYTES)))


def _add_uneven(type_: Type) -> Function:
    """It adds to one of the thread's own accumulators a term that lies in another bin."""
    b = FunctionBuilder(f"sum_add_uneven_{type_}", (PTR, type_), Linkage.OUT_OF_LINE)
    address, term = b.parameters
    _write(b, address, _combined(b, _read(b, address), _term(b, term)))
    b.return_()
    return b.finish()


def _close(type_: Type) -> Function:
    """It empties the queue, and merges the thread's own accumulators."""
    b = FunctionBuilder(f"sum_close_{type_}", (PTR,), Linkage.OUT_OF_LINE)
    (adder,) = b.parameters
    with b.counting(b.min(b.word(adder, _AdderWord.QUEUED), _QUEUE_LENGTH)) as place:
        _dequeue(b, adder, place, type_)
    own = b.word(adder, _AdderWord.OWN)
    with b.counting(b.select(b.compare("ne", own, 0), b.word(adder, _AdderWord.COUNT), 0)) as index:
        total = _read(b, b.index(own, index, ACCUMULATOR_BYTES))
        with b.if_(b.compare("ne", functools.reduce(b.or_, total), 0)):
            b.call(f"sum_deposit_{type_}", type_, adder, index, *total)
    b.free(own)
    b.return_()
    return b.finish()
