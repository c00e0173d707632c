"""Reading and writing the memory of a checked access: by an index for each lane, or by a view."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from atlasasm.engines.vector.lanes import BoundingBox, Lanes, PerAxis
from atlasasm.engines.vector.values import Array


class Gather(NamedTuple):
    """Gathers and scatters. Each lane has an index into `items`, a flat view of the memory."""

    items: Array
    indices: Array

    @classmethod
    def of_items(cls, memory: Array, dtype: np.dtype[Any], index: Array) -> "Gather":
        items = np.ndarray((memory.size // dtype.itemsize,), dtype, memory.data)
        return cls(items, index.view(np.int64))

    @classmethod
    def of_bytes(cls, memory: Array, dtype: np.dtype[Any], offsets: Array) -> "Gather":
        """For unaligned items: the view has one that starts at every byte."""
        items = np.ndarray((memory.size - dtype.itemsize + 1,), dtype, memory.data, strides=(1,))
        return cls(items, offsets.view(np.int64))

    def read(self) -> Array:
        values: Array = self.items[self.indices.reshape(-1)]
        return values.reshape(self.indices.shape)

    def offsets(self) -> Array:
        """Each lane's byte offset from the start of the memory."""
        offsets: Array = self.indices * self.items.strides[0]
        return offsets

    def write(self, values: Array, ufunc: np.ufunc | None = None) -> None:
        """Store the values in lane order, or combine them with memory by `ufunc`."""
        index, values = np.broadcast_arrays(self.indices, values)
        if ufunc:
            ufunc.at(self.items, index.reshape(-1), values.reshape(-1))
        else:
            self.items[index.reshape(-1)] = values.reshape(-1)


class StridedView(NamedTuple):
    """The lanes' items as a NumPy view, with the six axes of their bounding box."""

    view: Array
    lanes: Lanes
    start: int  # the byte offset of the view's first item

    def read(self) -> Array:
        return self._by_lane(self.view.copy())

    def offsets(self) -> Array:
        """Each lane's byte offset from the start of the memory."""
        shape, strides = self.view.shape, self.view.strides
        blocks = _distances(shape[:3], strides[:3]) + self.start
        return self._by_lane(blocks[:, None] + _distances(shape[3:], strides[3:]))

    def _by_lane(self, values: Array) -> Array:
        values = values.reshape(math.prod(self.view.shape[:3]), -1)
        return values if self.lanes.bounding_box.exact else self.lanes.take(values)

    def write(self, values: Array) -> None:
        counts, (height, width) = self.view.shape, values.shape
        shape = _collapsed(counts[:3], height > 1) + _collapsed(counts[3:], width > 1)
        self.view[...] = values.reshape(shape)


class ViewLayout(NamedTuple):
    shape: PerAxis
    strides: PerAxis
    is_injective: bool  # whether each byte of the view is sure to belong to exactly one lane


@functools.lru_cache(maxsize=1024)
def view_layout(steps: PerAxis, box: BoundingBox, item_bytes: int) -> ViewLayout:
    counts, is_injective, reach = box.counts, box.exact, item_bytes
    strides = tuple(step if count > 1 else 0 for step, count in zip(steps, counts, strict=True))
    for stride, count in sorted(zip(map(abs, strides), counts, strict=True)):
        is_injective &= count == 1 or stride >= reach
        reach += stride * (count - 1)
    shape = _collapsed(counts[:3], any(strides[:3])) + _collapsed(counts[3:], any(strides[3:]))
    return ViewLayout(shape, strides, is_injective)


Accessor = Gather | StridedView


@functools.lru_cache(maxsize=64)
def _distances(counts: PerAxis, strides: PerAxis) -> Array:
    """From the first point of three axes to each one."""
    z, y, x = (np.arange(count) * stride for count, stride in zip(counts, strides, strict=True))
    distances: Array = z[:, None, None] + y[:, None] + x
    return distances.reshape(-1)


def _collapsed(counts: PerAxis, varies: bool) -> PerAxis:
    """Three axes of a shape, reduced to length 1 if the value is the same along them all."""
    return counts if varies else (1, 1, 1)
