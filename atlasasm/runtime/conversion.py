"""Turning numbers and arrays into a type.

A number on its own, in a list or in text is rounded once to a float type. Every other conversion
is exact or refused.
"""

import contextlib
import functools
import math
import numbers
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from atlasasm.isa.types import Type, float_bits, value_of
from atlasasm.runtime.arrays import DTYPES, Array, bits_of, element_type, numbers_of, zeros
from atlasasm.runtime.interop import is_array, to_numpy

Number = int | float | Fraction | Decimal

# A decimal exponent beyond this is out of every type's range, and too costly to expand.
_MAX_DECIMAL_EXPONENT = 400
_FLOAT_LAYOUTS = {Type.f32: struct.Struct("<f"), Type.f64: struct.Struct("<d")}
_CHUNK = 1 << 16
# NumPy's scalar types, each with the type of Python's that holds all of its values.
_PYTHON_TYPES: dict[type, type] = {
    np.dtype(code).type: float if code in "efd" else int for code in "bhilqBHILQefd"
}
# Values of these types never change, and converting one runs no code of the caller's.
NUMBER_TYPES = frozenset({bool, int, float, np.bool_, *_PYTHON_TYPES})


class ConversionError(ValueError):
    """A value that a type cannot hold. The caller puts the value's name before the text."""

    def __init__(self, text: str, position: int = 0) -> None:
        super().__init__(text)
        self.position = position


def as_number(value: object) -> Number:
    """A Python number of the same value as any real scalar."""
    if isinstance(value, np.number):
        value = value.item()
    elif getattr(value, "ndim", None) == 0 and is_array(value):
        value = _only_element(value)
    if isinstance(value, int | float | Fraction | Decimal):
        return value
    if isinstance(value, np.floating):
        return Fraction(*value.as_integer_ratio()) if np.isfinite(value) else float(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    shown = repr(value) if value is None or isinstance(value, str | complex) else None
    raise ConversionError(f"is {_brief(shown or f'of type {type(value).__name__}')}, not a number")


def _only_element(value: object) -> object:
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ConversionError(f"cannot be read: {error}") from None
    if np.any(getattr(array, "mask", False)):
        raise ConversionError("is masked, not a number")
    return numbers_of(np.asarray(array)).item()


@functools.cache
def scalar_converter(type_: Type) -> Callable[[object], int]:
    """A function that gives a number's bit pattern in this type. It is quick for plain ones."""
    if type_ in _FLOAT_LAYOUTS:
        pack = _FLOAT_LAYOUTS[type_].pack

        def convert(value: Any) -> int:
            if (kind := type(value)) in _PYTHON_TYPES:
                value = (kind := _PYTHON_TYPES[kind])(value)
            if -1e38 < value < 1e38 if kind is float else kind is int and abs(value) < 2**53:
                return int.from_bytes(pack(value), "little")
            return _exact_bits(value, type_)

    elif type_.is_float:
        return functools.partial(_exact_bits, type_=type_)
    else:
        lowest, highest, mask = type_.lowest, type_.highest, type_.mask

        def convert(value: Any) -> int:
            if (kind := type(value)) in _PYTHON_TYPES:
                value = (kind := _PYTHON_TYPES[kind])(value)
            if kind is int and lowest <= value <= highest:
                bits: int = value & mask
                return bits
            return _exact_bits(value, type_)

    return convert


def scalar_bits(value: object, type_: Type) -> int:
    """The bit pattern of a number in a type."""
    return scalar_converter(type_)(value)


def _exact_bits(value: object, type_: Type) -> int:
    number = as_number(value)
    if type(number) is not type(value):
        return scalar_bits(number, type_)
    exact = _expanded(number) if isinstance(number, Decimal) else number
    finite = not isinstance(exact, float) or math.isfinite(exact)
    if type_.is_float:
        bits = float_bits(exact, type_)
        if finite and bits & ~type_.sign_bit == type_.infinity_bits:
            greatest = value_of(type_.infinity_bits - 1, type_)
            raise ConversionError(f"is {_shown(number)}, beyond {type_} (at most {greatest:.6g})")
        return bits
    if not finite or exact != int(exact):
        raise ConversionError(f"is {_shown(number)}, but {type_} holds whole numbers only")
    if not type_.lowest <= exact <= type_.highest:
        span = f"{type_.lowest} to {type_.highest}"
        raise ConversionError(f"is {_shown(number)}, outside {type_} ({span})")
    return int(exact) & type_.mask


def _expanded(number: Decimal) -> Fraction | float:
    if number.is_nan():
        return math.nan
    if number.is_infinite() or not number:
        return float(number)
    if abs(number.adjusted()) > _MAX_DECIMAL_EXPONENT:
        exponent = _MAX_DECIMAL_EXPONENT if number.adjusted() > 0 else -_MAX_DECIMAL_EXPONENT
        number = Decimal((number.is_signed(), (1,), exponent))
    return Fraction(number)


def _shown(number: Number) -> str:
    if isinstance(number, int | Fraction):
        bits = max(number.numerator.bit_length(), number.denominator.bit_length())
        if bits > 128:
            return f"a number of {bits} bits"
    return _brief(str(number).lower())


def _brief(text: str) -> str:
    return text if len(text) <= 48 else f"{text[:45]}..."


def rounded(values: Array, type_: Type) -> Array:
    """f64 or narrower floats, each rounded once to a float type."""
    with np.errstate(all="ignore"):
        if type_ is not Type.bf16:
            return values.astype(DTYPES[type_])
        single = values.astype(np.float32)
    # Rounding to odd on the way keeps the second rounding right.
    bits = bits_of(single) - (np.abs(single) > np.abs(values)) | (single != values)
    halves = (bits + (0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    halves[np.isnan(values)] = type_.nan_bits
    result: Array = halves.view(DTYPES[type_])
    return result


def from_nearest(nearest: Array, type_: Type, exact: Callable[[int], object]) -> Array:
    """Numbers rounded once to a float type, given flat as their nearest f64 values.

    `exact` gives the number at a position. It is used only where f64 has lost what decides the
    result: on a tie between two values of the type, and on overflow.
    """
    result = zeros(nearest.shape, DTYPES[type_])
    for start in range(0, len(nearest), _CHUNK):
        part = nearest[start : start + _CHUNK]
        result[start : start + _CHUNK] = narrow = rounded(part, type_)
        doubtful = np.isinf(numbers_of(narrow))
        if type_ is not Type.f64:
            size = bits_of(np.abs(part))
            below, above = (rounded(n.view(np.float64), type_) for n in (size - 1, size + 1))
            doubtful |= (bits_of(below) != bits_of(above)) & (part != 0)
        for position in (np.flatnonzero(doubtful) + start).tolist():
            bits_of(result)[position] = _bits_at(position, exact, type_)
    return result


def from_each(count: int, type_: Type, exact: Callable[[int], object]) -> Array:
    """The numbers that `exact` gives by position, converted one by one."""
    result = zeros((count,), DTYPES[type_])
    bits = bits_of(result)
    bits[:] = np.fromiter((_bits_at(at, exact, type_) for at in range(count)), bits.dtype, count)
    return result


def _bits_at(position: int, exact: Callable[[int], object], type_: Type) -> int:
    try:
        return scalar_bits(exact(position), type_)
    except ConversionError as error:
        error.position = position
        raise


def from_numbers(items: Sequence[Any], type_: Type) -> Array:
    """A flat list of numbers, converted as `scalar_bits` converts each."""
    kinds = set(map(type, items))
    with contextlib.suppress(OverflowError):
        if type_.is_float and kinds <= {int, float}:
            return from_nearest(np.array(items, np.float64), type_, items.__getitem__)
        if not type_.is_float and kinds <= {int}:
            result = zeros((len(items),), DTYPES[type_])
            result[:] = np.array(items, DTYPES[type_])
            return result
    return from_each(len(items), type_, items.__getitem__)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or element_type(dtype) is Type.bf16


def converted(array: Array, type_: Type, rounding: bool = False) -> Array:
    """A C-ordered copy of a numeric array in a type, provided that no value changes.

    With `rounding`, a float type takes the nearest value instead, short of overflow.
    """
    result = zeros(array.shape, DTYPES[type_])
    if element_type(array.dtype) is type_:
        bits_of(result)[...] = bits_of(array)
        return result
    source, target = array.reshape(-1), result.reshape(-1)
    if rounding and type_.is_float:
        with np.errstate(over="ignore"):
            nearest = numbers_of(source).astype(np.float64, copy=False)
        return from_nearest(nearest, type_, source.__getitem__).reshape(array.shape)
    for start in range(0, len(source), _CHUNK):
        part = numbers_of(source[start : start + _CHUNK])
        with np.errstate(all="ignore"):
            cast = rounded(_floats(part), type_) if type_.is_float else part.astype(target.dtype)
            is_same = _same_values(part, numbers_of(cast))
        if not is_same.all():
            first = int(is_same.argmin())
            raise ConversionError(_why_changed(part[first], type_), start + first)
        target[start : start + _CHUNK] = cast
    return result


def _floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _same_values(left: Array, right: Array) -> Array:
    """Exact equality, in which NaN equals NaN. NumPy would round an integer to compare it."""
    if (left.dtype.kind == "f") == (right.dtype.kind == "f"):
        return np.asarray((left == right) | (left != left) & (right != right))
    floats, integers = (left, right) if left.dtype.kind == "f" else (right, left)
    floats = floats.astype(np.promote_types(floats.dtype, np.float64))
    fits = floats < (2.0**64 if integers.dtype.kind == "u" else 2.0**63)
    return np.asarray(fits & (floats == integers) & (floats.astype(integers.dtype) == integers))


def _why_changed(value: np.generic, type_: Type) -> str:
    try:
        scalar_bits(value, type_)
    except ConversionError as error:
        return str(error)
    return f"is {value!s}, which {type_} cannot hold exactly"
