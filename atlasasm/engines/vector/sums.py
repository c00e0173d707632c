"""Additions to a float `merge add` output, by the binned summation of `runtime/sums.py`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector import atomics, floats
from atlasasm.engines.vector.values import DTYPES, Array, unsigned
from atlasasm.isa.types import Type
from atlasasm.runtime.sums import NOT_FINITE

ACCUMULATOR = np.dtype(
    [
        ("remainders", np.uint64, 2),
        ("carries", np.int64, 2),
        ("written", np.uint64),  # the bits that the element was last given
        ("slot", np.int32),  # scratch space for `_distinct`
        ("bin", np.int16),
        ("special", np.float16),
    ]
)
# Bin b has the bits from 2^(64 b - 1056) up. Its scale brings them just below 1.
_SCALES = np.ldexp(1.0, 992 - 64 * np.arange(33))
_DIGITS = 4  # of 32 bits, so that those of a whole batch add up exactly in f64


class _Sums(NamedTuple):
    """Accumulators along the last axis. A bin's integer is `carries * 2^64 + remainders`."""

    remainders: Array  # a row for the high bin, and one for the low
    carries: Array
    bin: Array  # the number of the high bin
    special: Array  # the sum of the terms that are not finite

    def at(self, indices: Array) -> "_Sums":
        return _Sums(*(field[..., indices] for field in self))


def add(type_: Type, elements: Array, accumulators: Array, indices: Array, terms: Array) -> None:
    """Add each lane's term to the element at its index."""
    touched, slots = _distinct(accumulators["slot"], indices)
    sums = _added(_read(elements, accumulators, touched), slots, terms)
    _write(elements, accumulators, touched, sums, _rounded(sums, type_))


def fetch_and_add(
    type_: Type, elements: Array, accumulators: Array, indices: Array, terms: Array
) -> Array:
    """Like `add`, but returns the value that each lane finds in its element."""
    order, segments = atomics.sort_by_address(indices)
    touched = indices[order[segments.starts]]
    initial = _read(elements, accumulators, touched)
    terms, specials = _split_finite(terms[order])
    bins = atomics.segmented_scan(np.maximum, segments, initial.bin, _bins(terms))
    sums = _raised_to(initial.at(np.arange(len(touched)).repeat(segments.lengths)), bins)
    if specials is not None:
        sums.special[:] = atomics.segmented_scan(np.add, segments, initial.special, specials)
    digits = np.zeros((_DIGITS, len(terms)), np.int64)
    for bin_ in np.unique(bins).tolist():
        parts = _digits(np.where(bins <= bin_, terms, 0) * _SCALES[bin_])
        for row, part in zip(digits, parts, strict=False):
            running = atomics.segmented_scan(np.add, segments, np.zeros(len(touched)), part)
            np.copyto(row, running, "unsafe", bins == bin_)
    sums, ends = _with_digits(sums, digits), segments.starts + segments.lengths - 1
    after = _rounded(sums, type_)
    old = atomics.old_values(order, segments, elements[touched], after)
    _write(elements, accumulators, touched, sums.at(ends), after[ends])
    return old


def exported(accumulators: Array) -> Array:
    """In the form in which a launch hands them out."""
    return _as_words(_Sums(*(accumulators[name].T for name in _Sums._fields)))


@np.errstate(all="ignore")
def combined(left: Array, right: Array) -> Array:
    """Exported accumulators that hold the terms of both."""
    a, b = _from_words(left), _from_words(right)
    bins = np.maximum(a.bin, b.bin)
    a, b = _raised_to(a, bins), _raised_to(b, bins)
    remainders = a.remainders + b.remainders
    carries = a.carries + b.carries + (remainders < a.remainders)
    return _as_words(_Sums(remainders, carries, bins, a.special + b.special))


@np.errstate(all="ignore")
def rounded(words: Array, type_: Type) -> Array:
    """The elements for some exported accumulators."""
    return _rounded(_from_words(words), type_) if len(words) else np.empty(0, DTYPES[type_])


def _as_words(sums: _Sums) -> Array:
    (high, low), (high_carries, low_carries) = sums.remainders, unsigned(sums.carries)
    words = np.stack([high, high_carries, low, low_carries, sums.bin.astype(np.uint64)], axis=1)
    (places,) = sums.special.nonzero()
    special, words[places] = sums.special[places], (0, 0, 0, 0, NOT_FINITE)
    words[places, 0], words[places, 2] = ~(special < 0), ~(special > 0)
    return words


def _from_words(words: Array) -> _Sums:
    is_finite, special = words[:, 4] != NOT_FINITE, np.zeros(len(words), np.float16)
    above, below = (~is_finite & (words[:, at] | words[:, at + 1] != 0) for at in (0, 2))
    special[above], special[below], special[above & below] = np.inf, -np.inf, np.nan
    fields = words.T * is_finite
    return _Sums(fields[0:4:2], fields[1:4:2].view(np.int64), fields[4].astype(np.int16), special)


def _distinct(scratch: Array, indices: Array) -> tuple[Array, Array]:
    """The distinct indices, and each lane's position among them. Faster than `np.unique`."""
    if len(scratch) <= len(indices):
        is_touched = np.zeros(len(scratch), np.bool_)
        is_touched[indices] = True
        return is_touched.nonzero()[0], (is_touched.cumsum() - 1)[indices]
    lanes = np.arange(len(indices), dtype=scratch.dtype)
    scratch[indices] = lanes
    distinct = indices[scratch[indices] == lanes]
    scratch[distinct] = lanes[: len(distinct)]
    return distinct, scratch[indices].astype(np.intp)


def _read(elements: Array, accumulators: Array, touched: Array) -> _Sums:
    """Load accumulators. One restarts from its element if another instruction has written that."""
    rows, found = accumulators.take(touched), elements[touched]
    (stale,) = (unsigned(found) != rows["written"]).nonzero()
    rows[stale] = 0
    sums = _Sums(*(rows[name].T.copy() for name in _Sums._fields))
    return _added(sums, stale, found[stale]) if len(stale) else sums


def _write(elements: Array, accumulators: Array, touched: Array, sums: _Sums, new: Array) -> None:
    rows = np.zeros(len(touched), ACCUMULATOR)
    for name, field in zip((*sums._fields, "written"), (*sums, unsigned(new)), strict=True):
        rows[name].T[...] = field
    accumulators.put(touched, rows)
    elements[touched] = new


def _added(sums: _Sums, slots: Array, terms: Array) -> _Sums:
    terms, specials = _split_finite(terms)
    if specials is not None:
        np.add.at(sums.special, slots, specials)
    if sums.bin.min() < _bins(np.maximum(terms.max(keepdims=True), -terms.min())):
        bins = sums.bin.copy()
        np.maximum.at(bins, slots, _bins(terms))
        sums = _raised_to(sums, bins)
    terms *= _SCALES[sums.bin][slots]
    digits = np.zeros((_DIGITS, len(sums.bin)), np.int64)
    for row, part in zip(digits, _digits(terms), strict=False):
        row[:] = np.bincount(slots, part, len(row))
    return _with_digits(sums, digits)


def _split_finite(terms: Array) -> tuple[Array, Array | None]:
    """The finite terms as a new f64 array, and the others if there are any. Zeros fill the gaps."""
    is_finite = np.isfinite(terms)
    if is_finite.all():
        return terms.astype(np.float64), None
    finite, others = np.where(is_finite, terms, 0), np.where(is_finite, 0, terms)
    return finite.astype(np.float64), others.astype(np.float16)


def _bins(terms: Array) -> Array:
    exponents = (unsigned(terms) >> 52).astype(np.int16) & 2047
    return (exponents + 33) >> 6


def _digits(fractions: Array) -> Iterator[Array]:
    """The signed base-2^32 digits after the point, until none are left. Overwrites `fractions`."""
    while unsigned(fractions).max():
        fractions *= 2.0**32
        yield (digits := np.trunc(fractions))
        fractions -= digits


def _raised_to(sums: _Sums, bins: Array) -> _Sums:
    """Move accumulators up to higher bins, dropping whatever falls below the low bin."""
    stays, is_next = bins == sums.bin, bins == sums.bin + 1
    remainders, carries = sums.remainders * stays, sums.carries * stays
    remainders[1] += sums.remainders[0] * is_next
    carries[1] += sums.carries[0] * is_next
    return _Sums(remainders, carries, bins, sums.special)


def _with_digits(sums: _Sums, digits: Array) -> _Sums:
    upper, lower = digits[::2], digits[1::2]
    remainders = sums.remainders + unsigned((upper << 32) + lower)
    carries = sums.carries + ((upper + (lower >> 32)) >> 32) + (remainders < sums.remainders)
    return _Sums(remainders, carries, sums.bin, sums.special)


def _rounded(sums: _Sums, type_: Type) -> Array:
    """Each accumulator's value, rounded once to the type."""
    # The total as three words, and then its magnitude.
    (high, third), (high_carries, low_carries) = sums.remainders, sums.carries
    second = high + unsigned(low_carries)
    signed = high_carries + (low_carries >> 63) + (second < high)
    is_negative, flip = signed < 0, unsigned(signed >> 63)
    first = (unsigned(signed) ^ flip) + (is_negative & (second | third == 0))
    second, third = (second ^ flip) + (is_negative & (third == 0)), (third ^ flip) - flip
    exponents = sums.bin * 64 - 1056
    while (is_short := (first == 0) & (second | third != 0)).any():
        first, second = first | second * is_short, second ^ (second ^ third) * is_short
        third, exponents = third * ~is_short, exponents - is_short * np.int16(64)
    # Its leading 63 or 64 bits, rounded to odd.
    length = np.minimum(np.frexp(first)[1], 64)
    shift = (64 - length).astype(np.uint64)
    head = first << shift | second >> 64 - shift | (second << shift | third != 0)
    value: Array = np.ldexp(head.astype(DTYPES[type_]), exponents + length)
    value *= 1 - 2 * is_negative.view(np.int8)
    if not unsigned(sums.special).any():
        return value
    return floats.canonical(np.where(sums.special == 0, value, sums.special), type_)
