"""How often each part of an array is read and written, on a grid of bounded size."""

import math

import numpy as np

from atlasasm.observe.catalog import NamedArray
from atlasasm.runtime.refusals import counted
from atlasasm.vector.events import Transfer
from atlasasm.vector.places import Window
from atlasasm.vector.values import Array

_SIDE = 64
_MOST_CELLS_OF_A_RUN = 16 * _SIDE


class MemoryMap:
    """A matrix keeps its shape, with leading dimensions stacked. A run is folded into rows."""

    def __init__(self, array: NamedArray) -> None:
        self.array = array
        self._count = count = max(math.prod(array.shape), 1)
        self._width = array.shape[-1] if len(array.shape) > 1 else None
        if self._width:
            self.shape = min(count // self._width, _SIDE), min(self._width, _SIDE)
            self.cells = math.prod(self.shape)
        else:
            self.cells = min(count, _MOST_CELLS_OF_A_RUN)
            self.shape = -(-self.cells // _SIDE), min(self.cells, _SIDE)
        self.reads, self.writes = np.zeros((2, self.cells), np.int64)

    @property
    def cell_elements(self) -> str:
        elements = counted(round(self._count / self.cells), "element")
        return f"about {elements}" if self._count % self.cells else elements

    def add(self, transfer: Transfer, row_bytes: int | None) -> None:
        """The copies of a shared array, which lie `row_bytes` apart, count as one."""
        offsets = _distinct_offsets(transfer)
        elements = (offsets % row_bytes if row_bytes else offsets) // self.array.type.size
        if self._width:
            (rows, columns), (height, width) = np.divmod(elements, self._width), self.shape
            cells = rows * height // (self._count // self._width) * width
            cells += columns * width // self._width
        else:
            cells = elements * self.cells // self._count
        counts = np.bincount(cells, minlength=self.cells) * (transfer.lanes.count // len(cells))
        self.reads += counts * transfer.loads
        self.writes += counts * transfer.stores


def _distinct_offsets(transfer: Transfer) -> Array:
    """Each stands for as many lanes as any other."""
    place = transfer.place
    if not (isinstance(place, Window) and transfer.lanes.hull.exact):
        return place.offsets().reshape(-1)
    view = place.view[tuple(slice(None if stride else 1) for stride in place.view.strides)]
    return place._replace(view=view).offsets().reshape(-1)
