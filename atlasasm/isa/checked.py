"""A kernel with what the verifier proved about it, which the engines rely on."""

from dataclasses import dataclass
from functools import cached_property

from atlasasm.isa.image import Image
from atlasasm.isa.intrinsics import Definition, resolve
from atlasasm.isa.operands import Predicate, Register, ScalarName
from atlasasm.isa.types import Type
from atlasasm.support.diagnostics import Location


@dataclass(frozen=True, eq=False)
class CheckedKernel:
    """Every read not in `unproven` finds a value of the right type, on every path."""

    image: Image
    reachable: frozenset[int]
    # By pc: the operands whose reads need a run-time check there, as `reads()` gives them.
    unproven: dict[int, frozenset[Register | Predicate]]
    # By pc and register number: the one type that an index or a printed value can have there.
    # A register that can hold none is unproven, and counts as u64.
    index_types: dict[tuple[int, int], Type]

    def index_type(self, pc: int, source: object) -> Type:
        """The type of an element's index, a part of an address, or a printed value."""
        if isinstance(source, Register):
            return self.index_types.get((pc, source.index), Type.u64)
        if isinstance(source, ScalarName):
            return self.image.signature.scalar_type(source.name)
        return Type.u64

    @cached_property
    def has_loops(self) -> bool:
        """Whether a reachable instruction jumps or calls backwards."""
        return any(to <= pc and pc in self.reachable for pc, to in self.image.targets.items())

    @cached_property
    def intrinsics(self) -> dict[Definition, Location]:
        """Those that it calls, each with its first call. Raises if one is not defined."""
        return resolve(self.image, self.reachable)
