"""How an array lies in a piece of memory. Layouts are interned, so `is` compares them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, Shape, address_of
from atlasasm.workloads.graph import View
from atlasasm.workloads.tasks import placeholder

Dtype = np.dtype[Any]
Whole = tuple[Dtype, Shape]  # of C-contiguous memory

_MOST_VIEWS = 256


class Layout:
    """`offset` and `strides` count bytes. With `is_scalar` it stands for a NumPy scalar."""

    def __init__(
        self,
        whole: Whole,
        dtype: Dtype,
        shape: Shape,
        strides: Shape,
        offset: int,
        is_writable: bool,
        is_scalar: bool,
    ) -> None:
        self.whole, self.dtype, self.shape, self.strides = whole, dtype, shape, strides
        self.offset, self.is_writable, self.is_scalar = offset, is_writable, is_scalar
        self._start = _untouched(whole)
        # It answers what needs no values.
        self.sample = self.over(self._start)
        self.is_contiguous = self.sample.flags.c_contiguous
        self.is_whole = self.is_contiguous and is_writable and whole == (dtype, shape)
        self.is_only_item = is_scalar and whole == (dtype, (1,))
        self._views: dict[object, Layout | None] = {}

    def over(self, memory: Array) -> Array:
        data = memory.reshape(-1).view(BYTE)
        array: Array = np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)
        if not self.is_writable:
            array.flags.writeable = False
        return array

    def viewed(self, key: object, view: Callable[[Array], Array]) -> "Layout | None":
        """Of a view that `key` identifies. None if its elements are not aligned."""
        if (layout := self._views.get(key)) is None:
            if len(self._views) >= _MOST_VIEWS:
                self._views.clear()
            layout = self._views[key] = layout_in(self.whole, self._start, view(self.sample))
        return layout

    def changed(self, *, is_writable: bool, is_scalar: bool) -> "Layout":
        place = self.whole, self.dtype, self.shape, self.strides, self.offset
        return layout_of(*place, is_writable, is_scalar)

    def view(self, number: int) -> View:
        assert self.is_contiguous
        return View(number, self.offset, self.dtype, self.shape)


layout_of = functools.lru_cache(maxsize=4096)(Layout)


_shared_placeholder = functools.cache(placeholder)


def _untouched(whole: Whole) -> Array:
    return _shared_placeholder(1 << (size_of(whole) - 1).bit_length())


def size_of(whole: Whole) -> int:
    return math.prod(whole[1]) * whole[0].itemsize


@functools.lru_cache(maxsize=1024)
def whole_layout(dtype: Dtype, shape: Shape) -> Layout:
    sample = np.ndarray(shape, dtype, _untouched((dtype, shape)))
    return layout_of((dtype, shape), dtype, shape, sample.strides, 0, True, False)


def layout_in(whole: Whole, memory: Array, view: Array) -> Layout | None:
    """Of a view of the memory, if kernels can take it."""
    if not is_plain(view):
        return None
    offset = address_of(view) - address_of(memory) if view.size else 0
    place = view.dtype, view.shape, view.strides, offset
    return layout_of(whole, *place, view.flags.writeable, False)


def is_plain(array: Array) -> bool:
    """Whether it holds numbers or records that a launch can use where they lie."""
    dtype = array.dtype
    if dtype.kind not in "biufV" or dtype.hasobject or not dtype.isnative or not dtype.itemsize:
        return False
    flags = array.flags
    is_even = flags.c_contiguous or not any(x % dtype.itemsize for x in array.strides)
    return flags.aligned and is_even


def memory_of(array: Array) -> tuple[Array, Layout]:
    """The contiguous memory that spans a plain array, and how the array lies in it."""
    flags, dtype, strides = array.flags, array.dtype, array.strides
    if flags.c_contiguous:
        memory, offset = array, 0
    elif flags.f_contiguous:
        memory, offset = array.T, 0
    else:
        reaches = [(length - 1) * x for length, x in zip(array.shape, strides, strict=True)]
        first = array[tuple(slice(-1, None) if x < 0 else slice(1) for x in strides)]
        data = first.reshape(1).view(BYTE)
        size = sum(map(abs, reaches)) + dtype.itemsize
        memory = np.lib.stride_tricks.as_strided(data, (size,), (1,)).view(dtype)
        offset = -sum(x for x in reaches if x < 0)
    whole = dtype, memory.shape
    return memory, layout_of(whole, dtype, array.shape, strides, offset, flags.writeable, False)


def view_key(index: Any, rank: int) -> object:
    """What identifies an index that gives a view. None for any other."""
    key: list[object] = []
    integers = 0
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            ends = part.start, part.stop, part.step
            key.append(tuple([x if x is None else operator.index(x) for x in ends]))
        elif part is None or part is Ellipsis:
            key.append(part)
        elif isinstance(part, int | np.integer) and type(part) is not bool:
            key.append(operator.index(part))
            integers += 1
        else:
            return None
    return None if integers == rank == len(key) else tuple(key)
