"""The operands of instructions. A source operand takes its type from its slot."""

from dataclasses import dataclass

from atlasasm.isa.classes import CLASS_BYTES, PAGE_BYTES
from atlasasm.isa.types import Type


@dataclass(frozen=True, slots=True)
class Register:
    """`r0`..`r255`, or from 256 up a body's private register. Only the latter has a `name`."""

    index: int
    name: str | None = None

    def __str__(self) -> str:
        return self.name or f"r{self.index}"


@dataclass(frozen=True, slots=True)
class Predicate:
    """`p0`..`p15`, or from 16 up a body's private predicate. Only the latter has a `name`."""

    index: int
    name: str | None = None

    def __str__(self) -> str:
        return self.name or f"p{self.index}"


@dataclass(frozen=True, slots=True)
class Literal:
    """A bit pattern of the slot's type, unsigned. `mov_imm` keeps all 64 bits, like the crate."""

    bits: int


@dataclass(frozen=True, slots=True)
class Special:
    """One of `SPECIALS`, without the `%`."""

    name: str

    def __str__(self) -> str:
        return f"%{self.name}"


@dataclass(frozen=True, slots=True)
class Named:
    """An operand that refers to a declaration by name."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class ScalarName(Named):
    """A parameter or size of the kernel."""


@dataclass(frozen=True, slots=True)
class BufferName(Named):
    """A buffer of the kernel's signature. As a source, its handle."""


@dataclass(frozen=True, slots=True)
class ConstantName(Named):
    """A constant buffer of the body; else a constant or variable of the module, or an external."""


@dataclass(frozen=True, slots=True)
class SharedName(Named):
    """A shared array of the body, else of the module; or `LAUNCH_SHARED`."""


@dataclass(frozen=True, slots=True)
class LocalName(Named):
    """A local array of the body."""


@dataclass(frozen=True, slots=True)
class Label(Named):
    """A label of the same body."""


@dataclass(frozen=True, slots=True)
class FunctionName(Named):
    """A function of the module, or an external one."""


Source = Register | Literal | Special | ScalarName | BufferName | ConstantName
ScratchName = SharedName | LocalName  # the arrays that have no handle


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + index*scale + displacement]`. A literal base is `bufN`; an index is never one.

    `scale` and `displacement` are taken modulo 2^64, and `scale` is 1 without an index.
    """

    base: Source | ScratchName
    index: Source | None = None
    scale: int = 1
    displacement: int = 0


@dataclass(frozen=True, slots=True)
class Indirect(Address):
    """`*(base + index*scale + displacement)`. The base is a pointer, in a register or parameter."""


@dataclass(frozen=True, slots=True)
class PhiAddress:
    """`[Φ(class, page, byte)]`, in the boundary pool."""

    class_: int
    page: int
    byte: int

    @property
    def offset(self) -> int:
        return self.class_ * CLASS_BYTES + self.page * PAGE_BYTES + self.byte


@dataclass(frozen=True, slots=True)
class Index:
    """`source + offset` as an exact integer. The offset's magnitude is below 2^64."""

    source: Register | Special | ScalarName | None
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Element:
    """`array[i, j]`, with one index a dimension."""

    array: BufferName | ConstantName | ScratchName
    indices: tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class Message:
    """The operand of `print`: a format, and one value for each of its conversions."""

    text: str
    values: tuple[Register | Predicate | Special | ScalarName, ...] = ()


@dataclass(frozen=True, slots=True)
class IntrinsicCall:
    """The last operand of `intrinsic`: its name, and a type and an argument for each parameter."""

    name: str
    types: tuple[Type, ...]
    arguments: tuple[Register | Literal, ...]

    @property
    def callee(self) -> str:
        """As source and files have it."""
        return f"{self.name}({', '.join(map(str, self.types))})"


@dataclass(frozen=True, slots=True)
class Discard:
    """`_`, for an atomic's old value."""

    def __str__(self) -> str:
        return "_"


Memory = Address | PhiAddress | Element
Operand = Source | Memory | Predicate | Label | FunctionName | Discard | Message | IntrinsicCall

LAUNCH_SHARED = SharedName("shared")

# Files store a special operand by its index here, so new ones go at the end.
SPECIALS = (
    *(
        f"{name}{axis}"
        for name in ("lane", "block", "blockdim", "griddim")
        for axis in ("", ".x", ".y", ".z")
    ),
    "global.x",
    "global.y",
    "global.z",
    "gid",
    "origin",
)

# The registers that hold a value when a lane starts.
PRESET_REGISTERS = {
    252: (Special("lane.x"), Type.u32),
    253: (Special("block.x"), Type.u32),
    254: (Special("blockdim.x"), Type.u32),
    255: (Special("gid"), Type.u64),
}


def array_of(memory: Memory) -> Source | ScratchName:
    """A shared or local array; or a source that gives a handle, or for `Indirect` a pointer."""
    if isinstance(memory, PhiAddress):
        return Literal(0)
    return memory.base if isinstance(memory, Address) else memory.array


def key_of(operand: Register | Predicate) -> int:
    """One numbering for both: registers count up from 0, and predicates down from -1."""
    return operand.index if isinstance(operand, Register) else ~operand.index
