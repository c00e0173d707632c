"""The nodes of the IR. A kernel holds regions and functions, which hold blocks of operations."""

import threading
import weakref
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import (
    NOWHERE,
    AtomicOp,
    Coordinate,
    ExchangeMode,
    FaultInfo,
    Fence,
    LocalLayout,
    MemoryFlags,
    PointerTarget,
    SharedLayout,
    Space,
    SummedBuffer,
    Variable,
)
from atlasasm.compiler.ir.ops import OpKind, Stage
from atlasasm.compiler.ir.types import VOID, ValueType
from atlasasm.compiler.remarks import Remark
from atlasasm.runtime.abi import Argument, FaultSite, SourceLocation
from atlasasm.support.forks import delaying_forks

_A = TypeVar("_A")


class IRError(Exception):
    """IR that cannot be parsed, or that breaks an invariant. Neither is ever a user's mistake."""


class Linkage(Enum):
    INTERNAL = auto()
    OUT_OF_LINE = auto()  # internal, and never inlined
    COLD = auto()  # likewise, and seldom called
    UNOPTIMISED = auto()  # likewise, or at least not worth the time to optimise
    EXPORTED = auto()


@dataclass(eq=False, repr=False)
class Function:
    """The first block is the entry, and it starts with the parameters.

    A function with no name is one block of pure code, which an attribute refers to. It is never
    changed, so kernels may share it.
    """

    blocks: list["Block"]
    name: str = ""
    linkage: Linkage = Linkage.INTERNAL

    def ops(self) -> Iterator["Op"]:
        return (op for block in self.blocks for op in block.ops)

    @property
    def parameters(self) -> list["Op"]:
        return [op for op in self.blocks[0].ops if op.kind is ops.PARAMETER]

    @property
    def result_type(self) -> ValueType:
        returned = (op.args[0] for op in self.ops() if op.kind is ops.RETURN and op.args)
        return next((value.type for value in returned), VOID)


class Access(NamedTuple):
    """The operands are a base address, a byte offset, data, conditions, and values to report.

    The access is made if every condition holds. Otherwise the lane faults.

    A generic access makes its own checks. It has a provenance for its base and a whole pointer for
    its offset. It reports the pointer whose bits name the array if the provenance is 0, and then
    the leaf and the number of open frames of each local array among the `pointer_targets`.
    """

    space: Space
    conditions: int = 0
    fault: FaultInfo | None = None
    update: AtomicOp | None = None
    combine: Function | None = None  # an atomic's new value, from the old one and the data


class Collective(NamedTuple):
    """Sets `result` from every running lane's `operand`. An absent lane gives `identity`.

    A scan has one variable for both. A reduction combines the lanes in the machine's fixed tree.
    """

    operand: Variable
    result: Variable
    identity: int
    combine: Function
    extreme: AtomicOp | None = None  # which it finds, if that is the least or the greatest float

    @property
    def is_scan(self) -> bool:
        return self.operand is self.result


class Partition(NamedTuple):
    """Reorders the lanes' `words` by their `flags`, as a `partition` operation does."""

    words: Variable
    flags: Variable


class Combination(NamedTuple):
    """What a `collective` operation makes of its operand, as a `Collective` does."""

    identity: int
    combine: Function
    is_scan: bool = False
    extreme: AtomicOp | None = None


class Exchange(NamedTuple):
    """The operands are a mask, and then a value and a selector if the mode takes them."""

    mode: ExchangeMode
    group: int = 0  # lanes that wait at `warp` operations of one group can meet
    identity: int = 0  # what a reduction takes from a lane that is not a member
    combine: Function | None = None


class Barrier(NamedTuple):
    number: int  # from 1; 0 stands for the start of the kernel
    location: SourceLocation = NOWHERE
    collective: Collective | None = None
    partition: Partition | None = None


class TypedAttribute(Generic[_A]):
    """A property that reads an operation's attribute, if the table gives the operation this one."""

    def __init__(self, type_: type[_A]) -> None:
        self.type = type_

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, op: "Op", _owner: type) -> _A:
        assert op.kind.attribute == self._name, f"{op.kind.name} has no {self._name}"
        return op.attribute  # type: ignore[return-value]


class Op:
    """An operation, and the value that it yields. Leaves come from `leaf`."""

    __slots__ = ("__weakref__", "args", "attribute", "constant", "kind", "location", "type")

    access = TypedAttribute(Access)
    argument = TypedAttribute(Argument)
    callee = TypedAttribute(str)
    combination = TypedAttribute(Combination)
    coordinate = TypedAttribute(Coordinate)
    exchange = TypedAttribute(Exchange)
    fault = TypedAttribute(FaultInfo)
    fence = TypedAttribute(Fence)
    flags = TypedAttribute(MemoryFlags)
    functions = TypedAttribute(tuple[Function, ...])
    number = TypedAttribute(int)
    numbers = TypedAttribute(tuple[int, ...])
    variable = TypedAttribute(Variable)

    def __init__(
        self,
        kind: OpKind,
        type_: ValueType,
        args: tuple["Op", ...] = (),
        attribute: Hashable = None,
        location: SourceLocation = NOWHERE,
    ) -> None:
        self.kind = kind
        self.type = type_
        self.args = args
        self.attribute = attribute
        self.location = location
        self.constant = self.number if kind is ops.CONST else None  # the bits

    @property
    def has_result(self) -> bool:
        return self.type is not VOID and self.kind is not ops.STORE

    @property
    def integer(self) -> int | None:
        """The number, with its sign, if this is an integer or boolean constant."""
        bits, type_ = self.constant, self.type
        if bits is None or type_.is_float:
            return None
        return bits - (1 << type_.bits) if type_.is_signed and bits >> type_.bits - 1 else bits

    def restores(self, variable: Variable) -> bool:
        return self.kind is ops.RESTORE and self.attribute is variable

    @property
    def data(self) -> tuple["Op", ...]:
        """What an access stores or combines with memory."""
        combine = self.access.combine
        count = len(combine.parameters) - 1 if combine else int(self.kind is not ops.LOAD)
        return self.args[2 : 2 + count]

    @property
    def conditions(self) -> tuple["Op", ...]:
        """What must hold, or else the lane faults."""
        if self.kind.is_access:
            return self.args[2 + len(self.data) :][: self.access.conditions]
        return self.args[:1] if self.kind is ops.CHECK else ()

    @property
    def reported(self) -> tuple["Op", ...]:
        """The values that the fault of a check or an access reports."""
        before = 2 + len(self.data) + self.access.conditions if self.kind.is_access else 1
        return self.args[before:]

    @property
    def fault_info(self) -> FaultInfo | None:
        if self.kind.is_access:
            return self.access.fault
        return self.fault if self.kind is ops.CHECK else None

    @property
    def fault_site(self) -> FaultSite:
        assert self.fault_info
        return self.fault_info.site(self.location, len(self.reported))

    @property
    def lane_offset(self) -> int:
        return self.fault_info.lane_offset if self.fault_info else 0

    @property
    def is_generic(self) -> bool:
        return self.kind.is_access and self.access.space is Space.GENERIC

    @property
    def base_argument(self) -> Argument | None:
        """The argument that an access is based on, unless its base is known only at run time."""
        base = self.args[0]
        return base.argument if base.kind is ops.ARGUMENT else None


_leaves: weakref.WeakValueDictionary[Hashable, Op] = weakref.WeakValueDictionary()
_new_leaf = threading.RLock()  # the dictionary's `setdefault` is not atomic


def leaf(kind: OpKind, type_: ValueType, attribute: Hashable = None) -> Op:
    """Equal leaves are one object, so that values can be compared with `is`."""
    key = kind, type_, attribute
    if found := _leaves.get(key):
        return found
    with delaying_forks(), _new_leaf:
        return _leaves.setdefault(key, Op(kind, type_, (), attribute))


@dataclass(eq=False)
class Loop:
    """A canonical loop: only a preheader and `latch` jump to `header`."""

    header: "Block"
    latch: "Block"
    parent: "Loop | None"

    def __contains__(self, block: "Block") -> bool:
        """By position, which is out of date while a pass moves blocks."""
        return self.header.position <= block.position <= self.latch.position


@dataclass(eq=False, repr=False)
class Block:
    """With no successor the lane ends. With two it takes the first if `condition` holds.

    With a `barrier` it waits there first. Once regions are split, such a block has no successor.
    """

    location: SourceLocation = NOWHERE
    ops: list[Op] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    condition: Op | None = None
    barrier: Barrier | None = None
    # The source branch that ends it. A pass that removes the branch leaves this, for the remarks.
    branch_pc: int | None = None
    is_likely: bool = False  # the condition nearly always holds
    ends_short_loop: bool = False  # it is the latch of a loop that is known to end soon
    unrolling: int = 1  # a hint, on a latch: how many copies its loop's body should have
    lane_offset: int = 0  # as in `FaultInfo`, if it does the work of only one lane
    # `cfg.update_structure` works these out, in the stages LOOPS and SSA.
    predecessors: list["Block"] = field(default_factory=list)  # a phi's operands are in this order
    position: int = 0
    loop: Loop | None = None
    # The immediate dominator, except that a loop's preheader stands in for the blocks of a loop
    # that this block is outside. So its values can be used here without a phi.
    dominator: "Block | None" = None

    @property
    def is_header(self) -> bool:
        return self.loop is not None and self.loop.header is self

    @property
    def is_latch(self) -> bool:
        return self.loop is not None and self.loop.latch is self

    def phis(self) -> Iterator[Op]:
        for op in self.ops:
            if op.kind is not ops.PHI:
                return
            yield op


@dataclass(eq=False, repr=False)
class Region(Function):
    """One lane's code from some barriers to the next ones. Until the split, it is all the code."""

    after: tuple[int, ...] = (0,)  # the numbers of the barriers that lead here

    @property
    def starts_kernel(self) -> bool:
        return self.after == (0,)

    @property
    def barriers(self) -> list[Barrier]:
        """The barriers at which it can end."""
        return [block.barrier for block in self.blocks if block.barrier]

    def body_of(self, loop: Loop) -> list[Block]:
        return self.blocks[loop.header.position : loop.latch.position + 1]


@dataclass(eq=False, repr=False)
class KernelIR:
    """All that passes and printers know of a kernel. Its text form holds all of it.

    The exception is the `fast_version`, which is a kernel of its own.
    """

    name: str
    regions: list[Region] = field(default_factory=list)  # the one that starts the kernel is first
    functions: list[Function] = field(default_factory=list)  # each after those that it calls
    stage: Stage = Stage.LOWERED
    block: tuple[int, int, int] = (1, 1, 1)
    shared: SharedLayout = field(default_factory=SharedLayout)
    local: tuple[LocalLayout, ...] = ()
    has_pointers: bool = False
    pointer_targets: tuple[PointerTarget, ...] = ()
    has_small_buffers: bool = False  # each is below `SMALL_BUFFER_BYTES`
    sums: tuple[SummedBuffer, ...] = ()
    has_warps: bool = False  # it has `exchange`s, so each gang must be one warp
    yield_barrier: int = 0  # the number of the barrier at which lanes that spin yield, if any
    merges_regions: bool | None = None  # whether all barriers lead to one region, if that is fixed
    width: int = 0  # the lanes of a gang, once gangs are formed
    coarsening: int = 1  # how many of the launch's lanes each lane of `block` stands for
    # In the launch's block, so many lanes stand together, and then so many belong to their copies.
    lane_spacing: tuple[int, int] = (1, 0)
    guard: Function | None = None  # of a fast version: see `versioning/guard.py`
    # The vectoriser replaces the regions with functions, and adds these.
    sites: tuple[FaultSite, ...] = ()
    saved_bytes: int = 0
    remarks: tuple[tuple[int, Remark], ...] = ()  # by source instruction
    fast_version: "KernelIR | None" = None  # only on its way to the vectoriser

    @property
    def block_size(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    @property
    def local_bytes(self) -> int:
        return self.local_offset(len(self.local))

    def local_offset(self, number: int) -> int:
        """How many bytes a lane's local arrays take, before the one with this number."""
        return sum(layout.nbytes for layout in self.local[:number])

    @property
    def code(self) -> list[Function]:
        return [*self.regions, *self.functions]

    def blocks(self) -> Iterator[Block]:
        return (block for function in self.code for block in function.blocks)

    def ops(self) -> Iterator[Op]:
        return (op for block in self.blocks() for op in block.ops)

    def barriers(self) -> list[Barrier]:
        found = {block.barrier for block in self.blocks() if block.barrier}
        return sorted(found, key=lambda barrier: barrier.number)

    def partitions(self) -> list[Partition]:
        return [barrier.partition for barrier in self.barriers() if barrier.partition]

    def collectives(self) -> list[Collective]:
        return [barrier.collective for barrier in self.barriers() if barrier.collective]
