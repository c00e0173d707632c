"""Combines the lanes of a vector into one value."""

from collections.abc import Callable

from atlasasm.compiler.ir.function_builder import FunctionBuilder
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import element_of, lanes_of, vector_of


def folded(b: FunctionBuilder, vector: Op, combine: Callable[[Op, Op], Op]) -> Op:
    """By halves. A compiler turns each trip through the stack into shuffles."""
    element, lanes = element_of(vector.type), lanes_of(vector.type) or 1
    while lanes > 1:
        slot = b.slot(vector.type.size)
        b.write(slot, vector)
        lanes //= 2
        half = vector_of(element, lanes) if lanes > 1 else element
        vector = combine(b.read(half, slot), b.read(half, b.index(slot, half.size)))
    return vector
