"""Arrays whose shape and strides are parameters, as Numba passes them."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from atlasasm.isa.image import Image
from atlasasm.isa.operands import ScalarName
from atlasasm.isa.types import Type, value_of


class StridedLayout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    def indices(self, offset: int, item_size: int) -> tuple[int, ...] | None:
        """None if the byte is between elements. The slowest index takes up any overrun."""
        indices = [0] * len(self.shape)
        axes = [(abs(step), axis) for axis, step in enumerate(self.strides) if step]
        axes = [x for x in axes if self.shape[x[1]] != 1] or sorted(axes)[:1]
        offset += sum(n * (self.shape[axis] - 1) for n, axis in axes if self.strides[axis] < 0)
        for step, axis in sorted(axes, reverse=True):
            index, offset = divmod(offset, step)
            indices[axis] = index if self.strides[axis] > 0 else self.shape[axis] - 1 - index
        return tuple(indices) if 0 <= offset < item_size else None

    def other_indices(self, indices: tuple[int, ...]) -> tuple[int, ...] | None:
        """Those of the same address, if it is the fastest index that takes up the overrun."""
        step, fastest = min((abs(x), axis) for axis, x in enumerate(self.strides) if x)
        inside = [min(max(x, 0), n - 1) for x, n in zip(indices, self.shape, strict=True)]
        excess = sum((x - y) * n for x, y, n in zip(indices, inside, self.strides, strict=True))
        inside[fastest] += excess // self.strides[fastest]
        return None if excess % step or tuple(inside) == indices else tuple(inside)


def layout_of(name: str, scalars: Mapping[str, int]) -> StridedLayout | None:
    """`scalars` has the parameters' bits by their spellings, such as `a.shape[0]`."""

    def items(field: str) -> tuple[int, ...]:
        keys = (f"{name}.{field}[{axis}]" for axis in itertools.count())
        present = itertools.takewhile(scalars.__contains__, keys)
        return tuple(int(value_of(scalars[key], Type.i64)) for key in present)

    shape, strides = items("shape"), items("strides")
    return StridedLayout(shape, strides) if shape and len(shape) == len(strides) else None


def unit_strides(image: Image) -> tuple[tuple[str, int], ...]:
    """Each stride that the code reads, by its parameter's name, with the size of an element.

    Code that is compiled for a stride of that size loads vectors, where it would otherwise gather.
    """
    arguments = image.kernel.cuda.arguments if image.kernel.cuda else ()
    sizes = {x.spelling: x.type.target.size for x in arguments if x.offset and x.type}
    strides = {
        x.name: sizes[array]
        for x in arguments
        if (array := x.spelling.rpartition(".strides[")[0]) in sizes
    }
    leaves = (leaf for instruction in image.code for leaf in instruction.leaves())
    read = {leaf.name for leaf in leaves if isinstance(leaf, ScalarName)} if strides else set()
    return tuple(pair for pair in strides.items() if pair[0] in read)
