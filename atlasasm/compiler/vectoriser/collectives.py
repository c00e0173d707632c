"""Reductions and scans of a whole block, on the vectors of all its gangs at once."""

from collections.abc import Callable, Sequence
from functools import partial

from atlasasm.compiler.builtins.folding import folded
from atlasasm.compiler.ir.attributes import AtomicOp
from atlasasm.compiler.ir.nodes import Collective, Op
from atlasasm.compiler.ir.types import number_type
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.compiler.vectoriser.shuffles import Element, extracted

_SHIFTED_BYTES = 16  # within so many, a shift of a vector's lanes is cheap on every processor
_CHAINS = 4  # of comparisons that do not wait for each other


def reduction(frame: ThreadFrame, collective: Collective, vectors: Sequence[Op]) -> Op:
    b, type_ = frame.b, number_type(collective.operand.type)
    exact = partial(_tree, frame, vectors, partial(b.inline, collective.combine))
    if not (type_.is_float and collective.extreme and vectors[1:]):
        return exact()
    # A plain comparison finds the least or greatest float in a sixth of the instructions. It is
    # wrong only about the sign of a zero, and where there is nothing but NaNs.
    is_least = collective.extreme is AtomicOp.MIN
    worst = type_.infinity_bits | (0 if is_least else type_.sign_bit)

    def better(best: Op, other: Op) -> Op:
        return b.select(b.compare("lt" if is_least else "gt", other, best), other, best)

    chains = [b.bits(worst, vectors[0].type)] * min(_CHAINS, len(vectors) // 2)
    for number, vector in enumerate(vectors):
        chains[number % len(chains)] = better(chains[number % len(chains)], vector)
    result = b.variable("extreme", best := _tree(frame, chains, better))
    with b.unless(b.and_(b.compare("ne", best, 0), b.compare("ne", best, b.bits(worst, type_)))):
        b.set(result, exact())
    return b.get(result)


def _tree(frame: ThreadFrame, vectors: Sequence[Op], combine: Callable[[Op, Op], Op]) -> Op:
    """The machine's fixed tree: first between the gangs, and then within one."""
    nodes = list(vectors)
    while len(nodes) > 1:
        half = 1 << (len(nodes) - 1).bit_length() - 1
        nodes = [*map(combine, nodes[:half], nodes[half:]), *nodes[len(nodes) - half : half]]
    return (
        folded(frame.b, nodes[0], combine)
        if frame.width > 1
        else extracted(frame, Element(nodes[0], 0))
    )


class Scan:
    """Running sums of one gang after another. Integers may be added in any order."""

    def __init__(self, frame: ThreadFrame, collective: Collective) -> None:
        self._b, self._width, self._combine = frame.b, frame.width, collective.combine
        self._identities = frame.b.bits(
            collective.identity, frame.vector_type(collective.operand.type)
        )
        self._carry = frame.b.variable("carry", self._identities)

    def next(self, sums: Op) -> Op:
        b, width, lanes = self._b, self._width, range(self._width)
        run = max(_SHIFTED_BYTES * 8 // sums.type.bits, 1)
        for reach in (1 << power for power in range(width.bit_length() - 1)):
            if reach < run:  # within short runs, as Hillis and Steele do
                lower = [x - reach if x % run >= reach else width for x in lanes]
            else:  # and between them, as Sklansky does
                lower = [x - x % reach - 1 if x & reach else width for x in lanes]
            sums = b.inline(self._combine, b.shuffle(sums, self._identities, lower), sums)
        carry, total = b.get(self._carry), b.shuffle(sums, sums, [width - 1] * width)
        b.set(self._carry, b.inline(self._combine, carry, total))
        return b.inline(self._combine, carry, sums)
