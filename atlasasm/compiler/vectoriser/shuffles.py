"""Builds vectors from the lanes of others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import ValueType, element_of
from atlasasm.compiler.vectoriser.frame import ThreadFrame


class Element(NamedTuple):
    vector: Op
    lane: int


def sources(elements: Iterable[Element]) -> list[Op]:
    return list(dict.fromkeys(element.vector for element in elements))


def assembled(frame: ThreadFrame, elements: Mapping[int, Element], type_: ValueType) -> Op:
    """A vector with these elements in these lanes, and anything in the others."""
    b, width = frame.b, frame.width
    first, *others = sources(elements.values())
    result = b.bitcast(first, type_)
    order = [elements[x].lane if x in elements else x for x in range(width)]
    if not others:
        return result if order == [*range(width)] else b.shuffle(result, result, order)
    placed: set[int] = set()
    for other in others:
        taken = {lane for lane, element in elements.items() if element.vector is other}
        kept = range(width) if placed else order
        lanes = [width + order[x] if x in taken else kept[x] for x in range(width)]
        result = b.shuffle(result, b.bitcast(other, type_), lanes)
        placed |= taken
    return result


def transposed(frame: ThreadFrame, rows: Sequence[Op]) -> list[Op]:
    """As many vectors as they have lanes. Each step swaps one bit of a row with one of a lane."""
    b, width = frame.b, frame.width
    vectors = [b.bitcast(row, rows[0].type) for row in rows]
    for bit in (1 << power for power in range(width.bit_length() - 1)):
        lower = [width + (x ^ bit) if x & bit else x for x in range(width)]
        upper = [width + x if x & bit else x ^ bit for x in range(width)]
        vectors = [
            b.shuffle(vectors[row & ~bit], vectors[row | bit], upper if row & bit else lower)
            for row in range(width)
        ]
    return vectors


def extracted(frame: ThreadFrame, element: Element) -> Op:
    """Through a slot of its own, which a compiler then does without."""
    b, (vector, lane) = frame.b, element
    slot, type_ = frame.slot((Element, vector.type), vector.type.size), element_of(vector.type)
    b.write(slot, vector)
    return b.read(type_, b.index(slot, lane, type_.size))
