"""A kernel with what the verifier proved about it, which the engines rely on."""

from dataclasses import dataclass

from atlasasm.isa.image import Image
from atlasasm.isa.operands import Predicate, Register
from atlasasm.isa.types import Type


@dataclass(frozen=True, eq=False)
class CheckedKernel:
    """Every read not in `unproven` finds a value of the right type, on every path."""

    image: Image
    reachable: frozenset[int]
    # By position: the operands whose reads must be checked there, as `reads()` gives them.
    unproven: dict[int, frozenset[Register | Predicate]]
    # By position and register number: the one integer type that an element's index can have
    # there. A register that can hold none is unproven, and counts as u64.
    index_types: dict[tuple[int, int], Type]
