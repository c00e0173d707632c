"""Converts a caller's objects into the arrays that a kernel declares."""

import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from atlasasm.isa.limits import MAX_DIMENSIONS
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import (
    BYTE,
    DTYPES,
    Array,
    address_of,
    element_name,
    element_type,
    type_of,
)
from atlasasm.runtime.conversion import ConversionError, converted, from_numbers, is_numeric
from atlasasm.runtime.elements import as_words, from_items, stored_form
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.runtime.interop import is_view, takes_assignment, to_numpy
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.sizes import Given, declared_type

_SEQUENCES = (list, tuple, range)
_BYTES = (bytes, bytearray, mmap.mmap)
_INTEGERS = (int, np.integer)


class Flat(NamedTuple):
    """An argument whose elements, in C order, take whatever shape the kernel declares."""

    array: Array


class ArrayArgument(NamedTuple):
    """An argument as the kernel will see it: contiguous, aligned, and of its declared type."""

    array: Array
    given: Given
    original: Any = None  # the caller's array, of any library, if `array` is a copy of it


def take_array(
    buffer: Buffer, value: object, machine: Machine, alignment: int = 0
) -> ArrayArgument:
    """Use `value` in place if possible, else copy it. Wide atomics need a larger `alignment`."""
    if isinstance(value, _SEQUENCES) and not isinstance(value, Flat):
        array = words_of(buffer, value)
        return ArrayArgument(array, array.shape)
    flat = flat_elements(buffer, value, machine)
    array = words_of(buffer, value) if flat is None else flat
    given = array.shape if flat is None else array.size
    if buffer.direction != "in":
        if flat is None and not is_view(array, value):
            return _staged(buffer, value, array, machine)
        check_writable(buffer, array)
    is_placed = address_of(array) % (alignment or buffer.type.size) == 0
    if type_of(array.dtype) is buffer.type and array.flags.c_contiguous and is_placed:
        return ArrayArgument(array, given)
    machine.check_room(f"a copy of {buffer.name}", array.size * buffer.type.size)
    return ArrayArgument(converted_rows(buffer, array), given, array)


def _staged(buffer: Buffer, value: object, array: Array, machine: Machine) -> ArrayArgument:
    """Stage an output in a copy, because its library (Dask, h5py, Zarr) gives no view."""
    if not takes_assignment(value):
        message = (
            f"the kernel writes {buffer.name}, but a {type(value).__name__} gives only a copy "
            "of its elements, and takes none back"
        )
        raise ArgumentError(message, hint="pass a NumPy array", declared=buffer.location)
    machine.check_room(f"a copy of {buffer.name}", array.nbytes)
    check_writable(buffer, np.empty(0, array.dtype))
    return ArrayArgument(converted_rows(buffer, array), array.shape, value)


def array_of(buffer: Buffer, value: object) -> Array:
    """Convert nested lists to the buffer's type. Anything else is viewed in its own type."""
    if isinstance(value, _SEQUENCES):
        return _from_list(buffer, value)
    return view_of(buffer.name, value)


def words_of(buffer: Buffer, value: object) -> Array:
    """As `array_of`, but it takes bools or records for a buffer that holds them."""
    if buffer.holds is None:
        return array_of(buffer, value)
    if isinstance(value, _SEQUENCES):
        items, shape = flatten(buffer.name, value, len(buffer.outer(buffer.dimensions)))
        return as_words(buffer.holds, from_items(buffer.name, buffer.holds, items, shape))
    return stored_form(buffer, view_of(buffer.name, value, takes_records=True))


def flat_elements(buffer: Buffer, value: object, machine: Machine) -> Array | None:
    """The elements of an argument that has no shape: a handle, or bytes."""
    if isinstance(value, Flat):
        return as_words(buffer.holds, value.array).reshape(-1) if buffer.holds else value.array
    if isinstance(value, _BYTES):
        data = np.frombuffer(value, BYTE)
    elif machine.is_persistent and isinstance(value, _INTEGERS):
        data = machine.buffer(int(value), sync=False)
    else:
        return None
    if len(data) % buffer.element.size:
        size = counted(len(data), "byte")
        message = f"{buffer.name} has {size}, which is no whole number of {buffer.element} elements"
        raise ArgumentError(message, declared=buffer.location)
    return data.view(DTYPES[buffer.type])


def view_of(name: str, value: object, *, takes_records: bool = False) -> Array:
    """An array over the memory of a NumPy array, a buffer or a DLPack tensor."""
    if type(value) is np.ndarray and is_numeric(value.dtype):
        return value
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        reason = "" if isinstance(error, TypeError) else f": {error}"
        message = f"{name} must be an array, but is of type {type(value).__name__}{reason}"
        raise ArgumentError(message, hint=_framework_hint(value)) from None
    if not (takes_records or is_numeric(array.dtype)):
        raise ArgumentError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    if hasattr(type(array), "mask") and np.ascontiguousarray(array.mask).view(BYTE).any():  # type: ignore[attr-defined]
        message = f"{name} has masked elements, and a kernel sees no mask"
        raise ArgumentError(message, hint=f"fill them first, as np.ma.filled({name}, value) does")
    return np.asarray(array)


def _framework_hint(value: object) -> str | None:
    if any(x.__name__ == "Tracer" and x.__module__.startswith("jax") for x in type(value).__mro__):
        return "under jit, vmap or grad, call the function that .to_jax() makes"
    if getattr(value, "requires_grad", False):
        return "for gradients, call the op that .to_torch(backward=...) makes"
    return None


def _from_list(buffer: Buffer, rows: Sequence[object]) -> Array:
    items, shape = flatten(buffer.name, rows)
    try:
        return from_numbers(items, buffer.type).reshape(shape)
    except ConversionError as error:
        message = f"{element_name(buffer.name, shape, error.position)} {error}"
        raise ArgumentError(message, declared=buffer.location) from None


def flatten(
    name: str, rows: Sequence[object], rank: int = MAX_DIMENSIONS
) -> tuple[list[object], tuple[int, ...]]:
    """The items of nested lists in C order, and their shape, of at most this `rank`."""
    items: list[Any] = list(rows)
    shape: tuple[int, ...] = (len(rows),)
    while items and _is_row(items[0]) and len(shape) < rank:
        length = len(items[0])
        for position, row in enumerate(items):
            if not _is_row(row) or len(row) != length:
                this, first = (element_name(name, shape, at) for at in (position, 0))
                found = f"has {len(row)}" if _is_row(row) else "is no list"
                raise ArgumentError(f"{first} has {counted(length, 'element')}, but {this} {found}")
        items, shape = [item for row in items for item in row], (*shape, length)
    return items, shape


def _is_row(item: object) -> TypeGuard[Sequence[object]]:
    return isinstance(item, _SEQUENCES) or getattr(item, "ndim", 0) > 0


def check_writable(buffer: Buffer, array: Array) -> None:
    hint = None
    if not array.flags.writeable:
        problem = "is read-only"
    elif element_type(array.dtype) is not buffer.type:
        problem, hint = (
            f"has the dtype {array.dtype}",
            f"pass an array of {numpy_name(buffer.type)}",
        )
    elif array.size and any(
        n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)
    ):
        problem = "is broadcast, so its elements share memory"
    else:
        return
    message = f"the kernel writes {buffer.name} as {declared_type(buffer)}, but the array {problem}"
    raise ArgumentError(message, hint=hint, declared=buffer.location)


def numpy_name(type_: Type) -> str:
    return "ml_dtypes.bfloat16" if type_ is Type.bf16 else f"np.{DTYPES[type_].name}"


def converted_rows(buffer: Buffer, array: Array, first_row: int = 0) -> Array:
    try:
        return converted(array, buffer.type)
    except ConversionError as error:
        cast = f"{buffer.name}.astype({numpy_name(buffer.type)})"
        raise ArgumentError(
            f"{element_name(buffer.name, array.shape, error.position, first_row)} {error}",
            hint=f"the array is {array.dtype}: if its values may change, pass {cast}",
            declared=buffer.location,
        ) from None
