"""The arrays of a fused call: taking its inputs, laying them out, and allocating its results."""

import contextlib
import itertools
import math
import mmap
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from atlasasm.frontends.fusion.errors import refuse
from atlasasm.frontends.fusion.graph import Dtype
from atlasasm.frontends.fusion.kernels import Pattern
from atlasasm.runtime.arguments import view_of
from atlasasm.runtime.arrays import (
    ALIGNMENT,
    BYTE,
    DATA_POINTERS,
    POINTER_BYTES,
    Array,
    Shape,
    address_of,
)
from atlasasm.runtime.errors import ArgumentError

_OPERATORS = tuple(
    f"__{name}__" for name in ("array_ufunc", "add", "sub", "mul", "truediv", "pow", "neg")
)


# Clearing new pages takes a third of a simple kernel's time, so the memory of a large result that
# is dropped is reused for the next. Until then the system may take its pages back.
_LEAST_REUSED_BYTES, _MOST_REUSED_BYTES = 4 << 20, 512 << 20
_idle: deque[mmap.mmap] = deque(maxlen=2)


class Inputs:
    """Takes the arrays of one call. A kernel sees only elements, so labels must agree."""

    _converted: tuple[tuple[str, object], ...] = ()  # as the caller gave them

    def take(self, name: str, value: object) -> Array:
        array = as_array(name, value)
        if array is not value:
            self._converted += ((name, value),)
            check_labels(self._converted)
        return array

    def capture(self, name: str, value: object) -> Array:
        """Take an array from an outer scope. An error points at the line that uses it."""
        try:
            return self.take(name, value)
        except ArgumentError as error:
            refuse(error.message, error.diagnostic.hint, error.kind)


def as_array(name: str, value: object) -> Array:
    """Refuses a subclass with arithmetic of its own, such as `np.matrix` or an array with units."""
    kind = type(value)
    if kind is np.ndarray:
        return view_of(name, value)
    is_foreign = issubclass(kind, np.ndarray) and not hasattr(value, "mask")  # see `view_of`
    if is_foreign and any(getattr(kind, x) is not getattr(np.ndarray, x) for x in _OPERATORS):
        message = f"{name} is a {kind.__name__}, whose operators are not those of an array"
        raise ArgumentError(message, hint=f"pass np.asarray({name}), to work on its elements")
    return view_of(name, np.asarray(value) if isinstance(value, list | tuple | range) else value)


def check_labels(named: Iterable[tuple[str, Any]]) -> None:
    """pandas and xarray pair elements by their labels, and a kernel pairs them by position."""
    labelled = [(name, labels) for name, value in named if (labels := _labels(value))]
    for (first, ours), (second, theirs) in itertools.pairwise(labelled):
        if not all(map(_are_equal, ours[::-1], theirs[::-1])):
            hint = "align them first, or pass their .values to pair the elements by position"
            raise ArgumentError(f"{first} and {second} have different labels", hint=hint)


def _labels(value: Any) -> list[tuple[object, Any]]:
    """The name and the index of each axis."""
    library = type(value).__module__.partition(".")[0]
    if library == "xarray" and hasattr(value, "indexes"):
        return [(axis, value.indexes.get(axis)) for axis in value.dims]
    return [(None, index) for index in getattr(value, "axes", ())] if library == "pandas" else []


def _are_equal(a: tuple[object, Any], b: tuple[object, Any]) -> bool:
    return a[0] == b[0] and (a[1] is None or b[1] is None or a[1].equals(b[1]))


class Operand(NamedTuple):
    """An input as flat `memory`. Without a `pattern`, that is just its elements in C order."""

    memory: Array
    pattern: Pattern | None = None
    start: int = 0
    strides: tuple[int, ...] = ()


def arrange(
    arrays: Sequence[Array], shape: Shape, order: Sequence[int] | None = None
) -> tuple[Shape, list[Operand]]:
    """Broadcast the arrays to `shape`, permute the axes, and merge those that can be merged.

    Returns the merged axes' lengths and the operands. No array is copied for its strides.
    """
    views = [_usable(array) for array in arrays]
    views = [x if x.shape == shape else np.broadcast_to(x, shape) for x in views]
    if order is not None and len(order) > 1:
        views, shape = [x.transpose(order) for x in views], tuple(shape[axis] for axis in order)
    if all(view.flags.c_contiguous for view in views):
        return (math.prod(shape),), [Operand(view.ravel()) for view in views]
    lengths: list[int] = []
    columns: list[list[int]] = []
    for axis, length in enumerate(shape):
        strides = [view.strides[axis] // view.itemsize for view in views]
        if columns and columns[-1] == [stride * length for stride in strides]:
            lengths[-1], columns[-1] = lengths[-1] * length, strides
        elif length > 1:
            lengths.append(length)
            columns.append(strides)
    rows = zip(views, zip(*columns, strict=True), strict=True)
    return tuple(lengths), [_operand(view, lengths, strides) for view, strides in rows]


def flattened(array: Array) -> Array:
    """A contiguous array as a kernel takes it."""
    return array.ravel().view(np.uint8) if array.dtype.kind == "b" else array.ravel()


def is_whole(array: Array, operand: Operand) -> bool:
    """Whether the operand's memory is just the array, `flattened`."""
    is_there = address_of(operand.memory) == address_of(array)
    return array.flags.c_contiguous and is_there and operand.memory.size == array.size


def _usable(array: Array) -> Array:
    """Bools become bytes. An array is copied only if it is byte-swapped or unaligned."""
    is_even = array.flags.c_contiguous or not any(
        stride % array.itemsize for stride in array.strides
    )
    if not (array.dtype.isnative and is_even and address_of(array) % array.itemsize == 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _operand(view: Array, lengths: list[int], strides: tuple[int, ...]) -> Operand:
    if view.flags.c_contiguous:
        return Operand(view.ravel())
    reaches = [(length - 1) * stride for length, stride in zip(lengths, strides, strict=True)]
    upwards = view[tuple(slice(None, None, -1 if x < 0 else 1) for x in view.strides)]
    span = 1 + sum(map(abs, reaches))
    bits = as_strided(upwards.view(f"u{view.itemsize}"), (span,), (view.itemsize,), writeable=False)
    pattern = tuple(stride if stride in (0, 1) else None for stride in strides)
    return Operand(bits.view(view.dtype), pattern, -sum(x for x in reaches if x < 0), strides)


def new_result(shape: Shape, dtype: Dtype) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if _LEAST_REUSED_BYTES <= size <= _MOST_REUSED_BYTES and hasattr(mmap, "MADV_FREE"):
        pages = _pages(size)
        block = np.frombuffer(pages, BYTE)  # the base of every view
        weakref.finalize(block, _recycle, pages).atexit = False
    else:
        block = np.empty(size + ALIGNMENT, BYTE)
    return np.ndarray(shape, dtype, block, -DATA_POINTERS[id(block) // POINTER_BYTES] % ALIGNMENT)


def _pages(size: int) -> mmap.mmap:
    for pages in [*_idle]:
        if len(pages) == size:
            with contextlib.suppress(ValueError):  # another thread has taken it
                _idle.remove(pages)
                return pages
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _recycle(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_FREE)
        _idle.append(pages)
