"""The fields of a row of the instruction table."""

from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Literal

from atlasasm.isa.types import Type


class Role(Enum):
    """What may stand in an operand slot."""

    __hash__ = object.__hash__  # Enum's own is a Python call

    DESTINATION = auto()  # Register
    OLD_VALUE = auto()  # Register or Discard
    SOURCE = auto()  # any Source
    CHOICE = auto()  # a Source that is read only if `sel` chooses it
    COUNTER = auto()  # a Register that is read, then written
    RANGE = auto()  # the first Register of as many as the next operand says
    CLASS_REGISTER = auto()  # a Register that is read; a constant here means another row
    PREDICATE_DESTINATION = auto()  # Predicate
    PREDICATE = auto()  # Predicate, or Literal 0 or 1
    CONSTANT = auto()  # Literal
    BITS = auto()  # the 64-bit Literal of `mov_imm`
    MEMORY = auto()  # Address, PhiAddress or Element
    MESSAGE = auto()  # Message
    INTRINSIC = auto()  # IntrinsicCall
    LABEL = auto()  # Label
    CALLEE = auto()  # Label or FunctionName


class Effect(Flag):
    """What an instruction does besides writing its destination."""

    NONE = 0
    LOADS = auto()
    STORES = auto()
    POOL = auto()
    BRANCHES = auto()  # may jump, call, return or end the lane
    BARRIER = auto()
    RESONANCE = auto()
    WARP = auto()  # it waits for other lanes of its warp
    PRINTS = auto()


class Condition(Enum):
    """A comparison. The values are the codes that files store."""

    eq = 0
    ne = 1
    lt = 2
    le = 3
    gt = 4
    ge = 5
    ltu = 6
    leu = 7
    gtu = 8
    geu = 9

    @property
    def is_unsigned(self) -> bool:
        return self.name.endswith("u")


class Order(Enum):
    """A memory order. The values are the codes that files store."""

    relaxed = 1
    acquire = 2
    release = 3
    acq_rel = 4


class Scope(Enum):
    """The lanes with which an access or a fence synchronises. Files store the values."""

    block = 1
    device = 2
    system = 3


@dataclass(frozen=True, slots=True)
class Slot:
    """An operand position. Its type is fixed, or the instruction's first ("T") or second ("S").

    Source may leave out a last operand that has a `default`. An `Instruction` always holds it.
    """

    name: str
    role: Role
    type: Type | Literal["T", "S"] | None = None
    default: int | None = None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Opcode:
    """One row: `mnemonic[.condition][.order][.scope][.type[.source_type]][.guard] slots`."""

    code: int  # the encoding in files: never reused or changed
    name: str  # unique; the mnemonic too, unless two rows share one
    mnemonic: str
    category: str
    slots: tuple[Slot, ...]
    summary: str
    types: tuple[Type, ...] = ()
    source_types: tuple[Type, ...] = ()
    effects: Effect = Effect.NONE
    conditional: bool = False  # takes a Condition
    orders: tuple[Order, ...] = ()  # it may take one; an access may then take a Scope too
    guarded: bool = False  # may take `.p` or `.!p`
    either_sign: bool = False  # an integer literal may fit the signed or the unsigned type
    faults: tuple[str, ...] = ()  # beyond those of reading a register

    @property
    def fewest_operands(self) -> int:
        """How many operands source must write."""
        return sum(slot.default is None for slot in self.slots)

    @property
    def takes_any_memory(self) -> bool:
        """Whether its address may be a pointer or a local array."""
        return "InvalidPointer" in self.faults

    def scopes(self, order: Order | None) -> tuple[Scope, ...]:
        """The scopes that it may take with this order. Only an atomic access takes one."""
        is_atomic = self.category == "atomic" or (self.category == "memory" and order is not None)
        return tuple(Scope) if is_atomic else ()

    def __repr__(self) -> str:
        return f"<{self.name}>"
