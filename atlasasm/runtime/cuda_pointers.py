"""The memory that a CUDA kernel's pointers point into: arrays, or a backend's buffers."""

import mmap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from atlasasm.isa.c_types import CType
from atlasasm.isa.pointers import ARRAY_SHIFT, base_of, buffer_base
from atlasasm.isa.types import Type
from atlasasm.runtime.arguments import flatten, view_of
from atlasasm.runtime.arrays import BYTE, DATA_POINTERS, POINTER_BYTES, Array
from atlasasm.runtime.cuda_dtypes import dtype_text, element_of, mismatch, takes_any_dtype
from atlasasm.runtime.elements import from_items
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.interop import is_view
from atlasasm.runtime.machine import Machine

NOTHING = np.zeros(0, BYTE)

_Compared = Collection[frozenset[str]]


class InteriorPointer(NamedTuple):
    """It points `offset` bytes into an array, as a view with negative strides does."""

    data: Array  # flat bytes
    offset: int


@dataclass(slots=True)
class PassedPointer:
    """A pointer in an argument. It points `offset` bytes into `data`, unless it has `bits`."""

    argument: str  # the name in the signature
    name: str  # for messages, such as `x` or `list.items`
    data: Array  # flat bytes
    parameter: str | None  # the one for its offset, if it is a buffer of the signature
    offset: int = 0
    handle: int = 0  # of a backend's buffer
    bits: int | None = None  # of one that points into nothing, such as null
    field: int | None = None  # its offset in a struct
    is_read_only: bool = False


def check_dtype(name: str, type_: CType | None, dtype: np.dtype[Any]) -> None:
    """Refuse an array that contradicts a pointer's type."""
    target, problem = type_.target.element if type_ else None, None
    if dtype.hasobject or not dtype.isnative:
        problem = f"its dtype is {dtype}"
    elif target and not takes_any_dtype(target):
        problem = mismatch(target, dtype)
    if problem:
        own = target and dtype_text(target)
        hint = f"pass an array of {own}" if own else None
        raise ArgumentError(f"{name} is a {type_ or 'pointer'}, but {problem}", hint=hint)


def array_for(name: str, type_: CType | None, value: Any, is_written: bool) -> Array:
    """An array over the value's own memory, or a copy if that will do as well."""
    if isinstance(value, list | tuple | range):
        element = type_ and element_of(type_.target.element)
        if is_written or not element:
            reason = "the kernel may write it" if element else "the type of its elements is unknown"
            message = f"{name} must be an array, not a {type(value).__name__}: {reason}"
            raise ArgumentError(message)
        items, shape = flatten(name, value) if isinstance(element, Type) else (value, (len(value),))
        return from_items(name, element, items, shape)
    if isinstance(value, bytes | bytearray | mmap.mmap):
        array = np.frombuffer(value, BYTE)
    else:
        array = view_of(name, value, takes_records=True)
        check_dtype(name, type_, array.dtype)
    if not array.flags.c_contiguous:
        hint = f"pass np.ascontiguousarray({name})"
        hint += f", or {name}.T for the memory as it lies" * array.flags.f_contiguous
        raise ArgumentError(f"{name} is used in place, so it must be C-contiguous", hint=hint)
    if is_written and not array.flags.writeable:
        raise ArgumentError(f"the kernel may write {name}, but the array is read-only")
    if is_written and not is_view(array, value):
        problem = f"a {type(value).__name__} gives only a copy of its elements"
        raise ArgumentError(
            f"the kernel may write {name}, but {problem}", hint="pass a NumPy array"
        )
    return array


def point_at_number(pointer: PassedPointer, number: int, machine: Machine) -> None:
    """On a backend, a number is a buffer's handle or a pointer into a buffer."""
    if not -(1 << 63) <= number < 1 << 64:
        raise ArgumentError(f"{pointer.name} does not fit in 64 bits")
    bits = number & Type.u64.mask
    handle = (base_of(bits) >> ARRAY_SHIFT) - 1
    if machine.is_persistent and 0 < bits < 1 << 32:
        pointer.data, pointer.handle = machine.buffer(bits, sync=False), bits
    elif handle > 0 and handle in machine.buffers:
        pointer.data, pointer.handle = machine.buffer(handle, sync=False), handle
        pointer.offset = bits - buffer_base(handle)
    else:
        pointer.bits = bits


def join_overlapping(pointers: Sequence[PassedPointer], compared: _Compared) -> bool:
    """Give pointers into one memory the same `data`, which covers all their arrays. True if any.

    Arrays are one memory if they overlap, or if they are parts of one array and their arguments
    are in one of the `compared` sets.
    """
    spans = [
        [start := DATA_POINTERS[id(x.data) // POINTER_BYTES], start + len(x.data), index]
        for index, x in enumerate(pointers)
        if not x.handle and x.bits is None
    ]
    spans.sort()
    if compared:
        _stretch(spans, pointers, compared)
    groups: list[list[list[int]]] = []
    end = 0
    for span in spans:
        if span[0] < end:
            groups[-1].append(span)
            end = max(end, span[1])
        else:
            groups.append([span])
            end = span[1]
    if len(groups) == len(spans):
        return False
    for group in groups:
        if len(group) > 1:
            _join(group, pointers)
    return True


def _stretch(
    spans: list[list[int]], pointers: Sequence[PassedPointer], compared: _Compared
) -> None:
    """Make a span reach into each later one that belongs with it."""
    for position, span in enumerate(spans):
        first = pointers[span[2]]
        for start, _, index in spans[position + 1 :]:
            second = pointers[index]
            # Unrelated mappings may lie side by side, and a store to a read-only one would crash.
            touches = start == span[0] + len(first.data)
            is_one = _owner(first.data) is _owner(second.data) or (
                touches and first.is_read_only == second.is_read_only
            )
            if is_one and any(first.argument in x and second.argument in x for x in compared):
                if not len(first.data) and len(second.data):
                    raise _empty_slice(first.name)
                span[1] = max(span[1], start + 1)


def _owner(array: Array) -> object:
    return array if array.base is None else array.base


def _empty_slice(name: str) -> ArgumentError:
    return ArgumentError(
        f"{name} is an empty slice, which NumPy places at the start of its array",
        hint="for a pointer to the end of x, pass np.ndarray(0, x.dtype, x, x.nbytes)",
    )


def _join(spans: list[list[int]], pointers: Sequence[PassedPointer]) -> None:
    members = [(start, pointers[index]) for start, _, index in spans]
    first, end = members[0][0], max(start + len(x.data) for start, x in members)
    data = members[0][1].data
    if len(data) < end - first or not data.flags.writeable:
        data = memory_at(first, end - first, [x.data for _, x in members])
    is_read_only = all(x.is_read_only for _, x in members)
    for start, pointer in members:
        pointer.data, pointer.is_read_only = data, is_read_only
        pointer.offset += start - first


class _Memory:
    def __init__(self, address: int, size: int, owners: object) -> None:
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}
        self.base = owners


def memory_at(address: int, size: int, owners: object) -> Array:
    """Bytes that NumPy takes for writable. They keep the arrays that hold them alive."""
    return np.asarray(_Memory(address, size, owners))
