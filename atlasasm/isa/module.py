"""An object or a linked program in memory. Front ends, object files and the linker all share it."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from atlasasm.isa.cuda import CudaFunction
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import MAX_SOURCE_BYTES
from atlasasm.isa.signature import Signature
from atlasasm.isa.types import Type
from atlasasm.support.diagnostics import Location


@dataclass(frozen=True, slots=True)
class Constant:
    """A read-only buffer of one dimension."""

    name: str
    type: Type
    data: bytes
    exported: bool = False
    location: Location | None = field(default=None, compare=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.data) // self.type.size,)


# Who may change a variable: kernels and the host, only the host, or neither.
VariableAccess = Literal["writable", "readonly", "const"]
ACCESSES: tuple[VariableAccess, ...] = get_args(VariableAccess)


class Relocation(NamedTuple):
    """The eight bytes at `offset` start as a pointer to the variable `target`, plus `addend`."""

    offset: int
    target: str
    addend: int = 0  # modulo 2^64


@dataclass(frozen=True, slots=True)
class ModuleVariable:
    """An array that all the kernels of a program share, and that lasts between launches.

    It starts as `data` followed by zeros, so `data` never ends in one. One that `is_weak` is
    exported, and gives way to another definition.
    """

    name: str
    type: Type
    shape: tuple[int, ...]
    access: VariableAccess = "writable"
    data: bytes = b""
    relocations: tuple[Relocation, ...] = ()  # by offset
    exported: bool = False
    is_weak: bool = False
    location: Location | None = field(default=None, compare=False, repr=False)
    spelling: str = field(default="", compare=False)  # its name in C++
    symbol: str = field(default="", compare=False)  # its name in PTX
    is_untyped: bool = field(default=False, compare=False)  # `type` only divides it into bits

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.type.size

    @property
    def is_writable(self) -> bool:
        return self.access == "writable"

    @property
    def is_constant(self) -> bool:
        """Whether a `Constant` could take its place, as for the table behind CUDA's `sinf`."""
        is_plain = len(self.shape) == 1 and not self.relocations
        return self.access == "const" and is_plain and self.nbytes <= MAX_SOURCE_BYTES

    def as_constant(self) -> Constant:
        data = self.data.ljust(self.nbytes, b"\0")
        return Constant(self.name, self.type, data, self.exported, self.location)

    @property
    def shown_name(self) -> str:
        return self.spelling or self.name


@dataclass(frozen=True, slots=True)
class _ScratchArray:
    """An array of constant shape that starts as zeros."""

    name: str
    type: Type
    shape: tuple[int, ...]
    location: Location | None = field(default=None, compare=False, repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.type.size


@dataclass(frozen=True, slots=True)
class SharedArray(_ScratchArray):
    """An array of one block."""


@dataclass(frozen=True, slots=True)
class LocalArray(_ScratchArray):
    """An array of one lane. A function's is part of its frame, so each call has its own."""


@dataclass(frozen=True, slots=True)
class RegisterVariable:
    """A name for a register or predicate: an alias of a numbered one, or a private one.

    `name` is legal in source and unique in its body; `spelling` is what the user wrote, which
    differs for a macro's private names. With a `count`, it declares `name0`, `name1`, ... from
    `index` up. A body's private indices have no gaps and follow the order of its variables.
    """

    name: str
    index: int
    is_predicate: bool = False
    count: int | None = None
    spelling: str = field(default="", compare=False)
    location: Location | None = field(default=None, compare=False, repr=False)

    def names(self) -> list[str]:
        """The names that it declares, from `index` up."""
        suffixes = [""] if self.count is None else range(self.count)
        return [f"{self.name}{suffix}" for suffix in suffixes]


# A debugger's expression over the body's own names, a tuple, or None for any other object.
DebugValue = str | tuple["DebugValue", ...] | None


@dataclass(frozen=True, slots=True)
class DebugBinding:
    """Debug information: a Python name's value, from the instruction `start` until it is rebound.

    `location` is that of the function, with the inlined call as its expansion. A name that
    `is_outer` comes from an enclosing scope. If it `is_fixed`, some reads bypass its register, so a
    debugger cannot set it.
    """

    name: str
    start: int
    meaning: DebugValue
    location: Location
    is_outer: bool = False
    is_fixed: bool = False


@dataclass(frozen=True, slots=True)
class Body:
    """A kernel or a function. Only a kernel has a signature.

    The `exit` or `ret` at its end is implied. A label's index may equal the instruction count.
    Equality compares code, not source locations.
    """

    name: str
    instructions: tuple[Instruction, ...]
    labels: dict[str, int]
    signature: Signature | None = None
    exported: bool = False
    bare: bool = False  # the kernel `main` of a listing with no `.kernel` around it
    variables: tuple[RegisterVariable, ...] = ()  # including the file's aliases in scope
    constants: tuple[Constant, ...] = ()
    shared: tuple[SharedArray, ...] = ()
    local: tuple[LocalArray, ...] = field(default=(), kw_only=True)
    nowarn: frozenset[str] = frozenset()  # including its file's
    bindings: tuple[DebugBinding, ...] = field(default=(), compare=False, repr=False)
    # The texts of Python's assertions, by the index of their `trap`.
    messages: dict[int, str] = field(default_factory=dict, compare=False, repr=False)
    # One for each instruction, then one for the end.
    locations: tuple[Location, ...] = field(kw_only=True, compare=False, repr=False)
    location: Location = field(kw_only=True, compare=False, repr=False)
    cuda: CudaFunction | None = field(default=None, kw_only=True, compare=False, repr=False)

    @property
    def is_kernel(self) -> bool:
        return self.signature is not None

    def own_names(self) -> set[str]:
        """Every name that it declares, except labels."""
        signature = self.signature or Signature()
        names = {*signature.sizes, *(parameter.name for parameter in signature.parameters)}
        names.update(buffer.name for buffer in signature.buffers)
        names.update(constant.name for constant in self.constants)
        names.update(array.name for array in self.shared)
        names.update(array.name for array in self.local)
        for variable in self.variables:
            names.update(variable.names())
        return names


@dataclass(frozen=True, slots=True)
class External:
    """A function, constant buffer or variable that another object must export."""

    name: str
    location: Location | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Module:
    """Its bodies, constants, variables, shared arrays and externals all differ in name.

    A linked program is a module with no externals.
    """

    bodies: tuple[Body, ...] = ()
    constants: tuple[Constant, ...] = ()
    shared: tuple[SharedArray, ...] = ()
    externals: tuple[External, ...] = ()
    linked: bool = False
    variables: tuple[ModuleVariable, ...] = ()

    @property
    def kernels(self) -> tuple[Body, ...]:
        return tuple(body for body in self.bodies if body.is_kernel)
