"""Exact floating point where NumPy lacks it: NaNs, 16-bit types, conversions and `fma`."""

from collections.abc import Callable

import numpy as np

from atlasasm.engines.vector.values import DTYPES, SIGNED, Array, unsigned
from atlasasm.isa.types import HALF_TYPES, Type

_BELOW_TIE = (1 << Type.f64.fraction_bits - Type.f32.fraction_bits - 1) - 1
_BELOW_THREE_BITS = (1 << Type.f64.fraction_bits - 2) - 1
_LEAST_EXACT_PRODUCT = 2.0**-900  # whose error cannot underflow


def nan_lanes(a: Array, type_: Type) -> Array | None:
    """A mask of the NaNs, or None if there are none."""
    if type_ in HALF_TYPES:
        found: Array = unsigned(a) & (type_.sign_bit - 1) > type_.infinity_bits
        return found if found.any() else None
    greatest = a.max()
    return None if greatest == greatest else np.isnan(a)


def canonical(a: Array, type_: Type) -> Array:
    """Replace each NaN by the positive quiet NaN with no payload."""
    nans = nan_lanes(a, type_)
    return a if nans is None else np.where(nans, type_.nan_bits, unsigned(a)).view(a.dtype)


def widen(a: Array, type_: Type) -> Array:
    """A 16-bit float as f32; anything else as it is."""
    if type_ is Type.bf16:
        return (a.astype(np.uint32) << 16).view(np.float32)
    return a.astype(np.float32) if type_ is Type.f16 else a


def round_to(a: Array, type_: Type) -> Array:
    """An f32 or f64 rounded once, to nearest even, to any float type."""
    if type_ not in HALF_TYPES:
        return a.astype(DTYPES[type_], copy=False)
    if a.dtype == np.float64:
        single = a.astype(np.float32)
        a = _make_odd(single, np.where(np.isfinite(single), a - single, 0))
    if type_ is Type.f16:
        return a.astype(np.float16)
    bits = unsigned(a)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(a), type_.nan_bits, rounded).astype(np.uint16)


def _make_odd(nearest: Array, error: Array) -> Array:
    """`nearest + error` rounded to odd, so that a later rounding to fewer bits is correct."""
    inexact = (error < 0) | (error > 0)
    overshot = inexact & (np.signbit(nearest) != np.signbit(error))
    odd: Array = (unsigned(nearest) - overshot) | inexact
    return odd.view(nearest.dtype)


def convert(a: Array, source: Type, target: Type) -> Array:
    """The `cvt` instruction."""
    a = widen(a, source)
    if source.is_float:
        return round_to(a, target) if target.is_float else _saturate(a, target)
    if target not in HALF_TYPES:
        return a.astype(DTYPES[target])
    if source.bits == 64:
        # Round to odd within the 53 bits of an f64, so that only the last step really rounds.
        low = a.dtype.type(0x7FF)
        huge = np.abs(a.astype(np.float64)) >= 2.0**53
        a = np.where(huge, (a | (a & low) + low) & ~low, a)
    return round_to(a.astype(np.float64), target)


def _saturate(a: Array, target: Type) -> Array:
    dtype = DTYPES[target]
    beyond = float(target.highest + 1)
    if target.lowest <= float(a.min()) and float(a.max()) < beyond:
        return a.astype(dtype)
    inside = np.where(a < beyond, np.maximum(a, float(target.lowest)), 0).astype(dtype)
    return np.where(a >= beyond, dtype.type(target.highest), inside)


def to_sort_keys(a: Array, type_: Type, *, nans_last: bool) -> Array:
    """Integers that compare as these floats do, with -0 below +0 and NaNs at one end."""
    keys = _flip_negatives(a.view(SIGNED[type_.size]), type_)
    nans = nan_lanes(a, type_)
    if nans is None:
        return keys
    return np.where(nans, type_.sign_bit - 1 if nans_last else -type_.sign_bit, keys)


def from_sort_keys(keys: Array, type_: Type) -> Array:
    return _flip_negatives(keys, type_).view(DTYPES[type_])


def _flip_negatives(bits: Array, type_: Type) -> Array:
    flipped: Array = bits ^ (bits >> (type_.bits - 1) & (type_.sign_bit - 1))
    return flipped


def fused_multiply_add(type_: Type, a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once."""
    if type_ is Type.f64:
        return _fused_double(a, b, c)
    a, b, c = (widen(x, type_).astype(np.float64) for x in (a, b, c))
    product = a * b  # which is exact in f64
    total = product + c
    # Rounding twice goes wrong only where the first rounding made a tie, whose low bits are 0.
    may_tie = unsigned(total) & _BELOW_TIE == 0
    return round_to(_mended(total, may_tie, _sum_to_odd, product, c), type_)


def _mended(result: Array, doubtful: Array, exact: Callable[..., Array], *operands: Array) -> Array:
    """The result, with `exact` of the operands where it is doubtful. Those lanes are few."""
    if not doubtful.any():
        return result
    places = np.flatnonzero(doubtful)
    if 4 * len(places) > doubtful.size:
        return exact(*operands)
    at = np.unravel_index(places, result.shape)
    result[at] = exact(*(np.broadcast_to(x, result.shape)[at] for x in operands))
    return result


def _sum_to_odd(a: Array, b: Array) -> Array:
    total = a + b
    is_exact = ((total - a == b) & (total - b == a)).all()
    return total if is_exact else _make_odd(*_two_sum(a, b))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product and its exact error (Dekker), unless a step leaves the range of f64."""
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product = a * b
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _split(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _fused_double(a: Array, b: Array, c: Array) -> Array:
    """The sum of the two rounding errors corrects the plain result.

    Rounding that sum misleads only if it leaves so few bits that they could make a tie.
    """
    product, product_error = _two_product(a, b)
    head, tail = _two_sum(product, c)
    correction = tail + product_error
    result = head + correction
    doubtful = unsigned(correction) & _BELOW_THREE_BITS == 0
    if doubtful.any():
        doubtful &= (correction - tail != product_error) | (correction - product_error != tail)
    sizes = np.abs(product)
    if not (sizes.min() >= _LEAST_EXACT_PRODUCT and np.isfinite(result).all()):
        is_zero = (a == 0) | (b == 0)
        result = np.where(is_zero, head, result)
        doubtful = ~is_zero & (doubtful | (sizes < _LEAST_EXACT_PRODUCT) | ~np.isfinite(result))
    return _mended(result, doubtful, _fused_in_any_range, a, b, c)


def _fused_in_any_range(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, on significands so that no step overflows or underflows."""
    (a_part, a_power), (b_part, b_power), (c_part, c_power) = map(np.frexp, (a, b, c))
    power = a_power + b_power
    gap = c_power - power
    # An addend far below the product only breaks ties; one far above it is the result.
    far = 200
    product, product_error = _two_product(a_part, b_part)
    head, tail = _two_sum(np.ldexp(c_part, np.clip(gap, -far, far)), product)
    total, error = _two_sum(head, _make_odd(*_two_sum(tail, product_error)))
    result = np.ldexp(total, power)

    # A subnormal result was rounded again, and wrongly if the first rounding made a false tie.
    lost = total - np.ldexp(result, -power)
    false_tie = (np.abs(lost) == np.ldexp(0.5, -1074 - power)) & (lost * error > 0)
    result = np.where(false_tie, np.ldexp(total + lost, power), result)

    ordinary_product = np.isfinite(product) & (product != 0)
    addend_decides = ~np.isfinite(c) | ((gap > far) & (c != 0))
    return np.where(ordinary_product, np.where(addend_decides, c, result), a * b + c)
