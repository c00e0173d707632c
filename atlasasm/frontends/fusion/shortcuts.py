"""What one operation on tracers has added to a trace, so that a later call need not work it out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from atlasasm.frontends.fusion.graph import Dtype, FusionGraph, Node

_FITS_EVERY_FLOAT = 65504  # the greatest f16


def scalar_of(value: Any, dtype: Dtype) -> int | float:
    """A number as NumPy converts it to the type. It may raise `OverflowError`."""
    if dtype.kind == "f" and type(value) in (int, float) and abs(value) <= _FITS_EVERY_FLOAT:
        return float(dtype.type(value))
    with np.errstate(over="ignore"):
        converted: int | float = dtype.type(value).item()
    return converted


class Shortcut:
    """It leads from the node `before` to `node`, for operands of the same nodes and types.

    `numbers` are the operands that were no tracers, and `scalars` what they added to the graph.
    """

    __slots__ = "_dtypes", "node", "numbers", "scalars"

    def __init__(
        self,
        operation: object,
        numbers: Sequence[Any],
        scalars: Sequence[int | float],
        before: Node,
        node: Node,
    ) -> None:
        self.numbers, self.scalars, self.node = numbers, scalars, node
        self._dtypes: list[Dtype] | None = None  # if other values would give the same steps
        # An exponent chooses the steps. So may an integer that is compared, or that gives a type.
        is_arithmetic = isinstance(operation, np.ufunc) and node.step.dtype != np.bool_
        has_integers = any(isinstance(number, int) for number in numbers)
        if operation is not np.power and (is_arithmetic or not has_integers):
            self._dtypes = []
            while node.previous and node is not before:
                if node.step.name == "scalar":
                    self._dtypes.insert(0, node.step.dtype)
                node = node.previous

    def add_scalars(self, graph: FusionGraph, numbers: Sequence[Any]) -> bool:
        """Add a call's own numbers to its graph, unless they may need other steps."""
        for number, first in zip(numbers, self.numbers, strict=True):
            if number is not first and (number != first or not number):  # 0.0 equals -0.0
                break
        else:
            graph.scalars += self.scalars
            return True
        if self._dtypes is None:
            return False
        try:
            graph.scalars += [*map(scalar_of, numbers, self._dtypes)]
        except OverflowError:
            return False
        return True
