"""Tests a call's arrays and writes their addresses into a launch record, in native code.

In Python that takes longer than a small launch. `placing.ll` has the code and the plan's layout.
"""

import array
import functools
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from atlasasm.engines.cpu.jit import JitLibrary, built_in_function, bundled_library
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Shape
from atlasasm.support.forks import delaying_forks

_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400  # an array's flags, in NumPy's ABI


class ArrayGuard(NamedTuple):
    """The value at `place` is an `ndarray`, C-contiguous and aligned, of this very dtype."""

    place: int
    dtype: np.dtype[Any]
    shape: Shape
    is_writable: bool  # or else it may be either
    alignment: int  # a power of two


class PairGuard(NamedTuple):
    """Whether the second array's address, less the first's, is one of the `distances`."""

    first: int
    second: int
    distances: range
    is_inside: bool


@functools.cache
@delaying_forks()
def _library() -> JitLibrary:
    return bundled_library("placing.ll", ["atlas_place"])


def placer(
    arrays: Iterable[ArrayGuard],
    pairs: Iterable[PairGuard],
    addresses: Mapping[int, int],
    constants: Mapping[int, int],
) -> Callable[[int, tuple[Any, ...]], bool]:
    """A function of a launch record's address and a tuple, which must have all the guards' places.

    If the guards pass, it sets words of the record and returns True. By a word's position,
    `addresses` has the place of an array, and `constants` has a value.
    """
    kept: list[object] = []  # all that the plan points to

    def table(rows: Iterable[Iterable[int]]) -> tuple[int, int]:
        kept.append(words := array.array("Q", [x & Type.u64.mask for row in rows for x in row]))
        start, count = words.buffer_info()
        return start, start + count * words.itemsize

    guards = []
    for place, dtype, shape, is_writable, alignment in arrays:
        kept.append(dtype)
        flags = _C_CONTIGUOUS | _ALIGNED | _WRITEABLE * is_writable
        guards.append((place, id(dtype), flags, alignment - 1, len(shape), table([shape])[0]))
    ranges = [(x.first, x.second, x.distances.start, len(x.distances), x.is_inside) for x in pairs]
    stores = [(position, place, 0) for position, place in addresses.items()]
    stores += [(position, -1, value) for position, value in constants.items()]
    tables = *table(guards), *table(ranges), *table(stores)
    plan = struct.pack("8Q", object.__basicsize__, id(np.ndarray), *tables)
    return built_in_function(_library(), "atlas_place", plan, kept)
