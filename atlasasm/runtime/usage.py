"""What a kernel's code can reach, so that a launch prepares and checks no more than that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    BufferName,
    ConstantName,
    Literal,
    Register,
    ScalarName,
    ScratchName,
    Special,
    array_of,
)
from atlasasm.isa.pointers import own_handles, variable_handles
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type, identity_bits
from atlasasm.runtime.pointer_targets import Unknown, pointer_targets

_LANE_INDICES = ("lane", "block", "global", "gid")


@dataclass(frozen=True, slots=True)
class KernelUsage:
    boundary: bool
    resonance: bool
    pools: bool
    # For each size that is read: the integer type with the least range that reads it, and where.
    narrowest_reads: dict[str, tuple[Type, int]]
    lane_index: tuple[int, Special | Register] | None  # the first read of one, and where
    # For each buffer that an atomic wider than its elements may reach: the widest, in bytes.
    alignments: dict[str, int]
    reads_grid_size: bool
    changed_buffers: frozenset[str]  # those that are cleared, or that a store may reach
    stores_anywhere: bool  # through a handle or a pointer that only the run tells
    reaches_any_buffer: bool  # by such a store, or such a load
    loaded_arrays: frozenset[str]  # the buffers, constants and variables that a load may reach
    loads_anywhere: bool
    # The outputs that a launch fills first, passed or not, each with the bit pattern: a merge's
    # identity, and zero for any other that the kernel may read or update.
    cleared_outputs: dict[str, int]
    addressed_buffers: frozenset[str]  # those that a `lea` names
    handles: dict[str, int]  # of the buffers and constant arrays, on a machine with no others
    variables: dict[str, int]  # the handles of those that it may reach
    written_variables: frozenset[str]  # those that a store is known to go to
    may_write_variables: bool  # also through a pointer of unknown provenance

    @property
    def changes_machine(self) -> bool:
        """Whether it needs more of a `Machine` than the memory limit."""
        return self.boundary or self.resonance or self.pools


class _Access(NamedTuple):
    """An instruction, and one array that it may reach, or the source of that array's handle."""

    instruction: Instruction
    array: object

    @property
    def loads(self) -> bool:
        return Effect.LOADS in self.instruction.opcode.effects

    @property
    def stores(self) -> bool:
        return Effect.STORES in self.instruction.opcode.effects

    @property
    def is_named(self) -> bool:
        return isinstance(self.array, BufferName | ConstantName | ScratchName)


def find_usage(kernel: CheckedKernel) -> KernelUsage:
    image = kernel.image
    code = {pc: image.code[pc] for pc in sorted(kernel.reachable)}
    effects = {instruction.opcode.effects for instruction in code.values()}
    written = {target[0] for instruction in code.values() if (target := instruction.written())}
    narrowest: dict[str, tuple[Type, int]] = {}
    lane_index, reads_grid_size, buffers = None, False, image.signature.buffers
    for pc, instruction in code.items():
        for operand, type_, _ in instruction.reads():
            if isinstance(operand, ScalarName) and operand.name in image.signature.sizes:
                known = narrowest.get(operand.name)
                if type_ and (known is None or type_.highest < known[0].highest):
                    narrowest[operand.name] = type_, pc
            elif isinstance(operand, Special) and operand.name.startswith("griddim"):
                reads_grid_size = True
            elif (
                lane_index is None
                and isinstance(operand, Special | Register)
                and operand not in written
                and _is_lane_index(operand)
            ):
                lane_index = pc, operand
    accesses, addressed = _accesses(kernel)
    loaded = {x.array for x in accesses if x.loads}
    if any(isinstance(array, Register | Unknown) for array in loaded):
        # Such a load may reach any buffer whose handle or address is taken.
        loaded |= {operand for x in code.values() for operand in x.operands} | addressed
    stored = {x.array for x in accesses if x.stores}
    stores_anywhere = any(x.stores and not x.is_named for x in accesses)
    written_buffers = (
        x.name
        for x in buffers
        if x.direction != "in" and (stores_anywhere or BufferName(x.name) in stored)
    )
    cleared = {
        x.name: identity_bits(x.merge, x.type) if x.merge else 0
        for x in buffers
        if x.merge or (x.direction == "out" and BufferName(x.name) in loaded)
    }
    variables = _reached_variables(kernel, accesses)
    writable = [name for name in variables if image.is_writable(name)]
    return KernelUsage(
        boundary=any(map(_may_reach_boundary, accesses)),
        resonance=any(Effect.RESONANCE in effect for effect in effects),
        pools=any(Effect.POOL in effect for effect in effects),
        narrowest_reads=narrowest,
        lane_index=lane_index,
        alignments=_alignments(buffers, accesses),
        reads_grid_size=reads_grid_size,
        changed_buffers=frozenset((*cleared, *written_buffers)),
        stores_anywhere=stores_anywhere,
        reaches_any_buffer=not all(x.is_named for x in accesses),
        loaded_arrays=frozenset(x.name for x in loaded if isinstance(x, BufferName | ConstantName)),
        loads_anywhere=any(x.loads and not x.is_named for x in accesses),
        cleared_outputs=cleared,
        handles=own_handles(kernel),
        addressed_buffers=frozenset(x.name for x in addressed if isinstance(x, BufferName)),
        variables=variables,
        written_variables=frozenset(x for x in writable if ConstantName(x) in stored),
        may_write_variables=any(stores_anywhere or ConstantName(x) in stored for x in writable),
    )


def _reached_variables(kernel: CheckedKernel, accesses: Iterable[_Access]) -> dict[str, int]:
    """A pointer or a handle that comes from memory may be that of any variable."""
    image, handles = kernel.image, variable_handles(kernel.image)
    if not handles or not all(access.is_named for access in accesses):
        return handles
    leaves = (leaf for instruction in image.code for leaf in instruction.leaves())
    named = {leaf.name for leaf in leaves if isinstance(leaf, ConstantName)}
    return {name: handle for name, handle in handles.items() if name in named}


def _accesses(kernel: CheckedKernel) -> tuple[list[_Access], set[object]]:
    """The loads, stores and atomics, and the arrays whose addresses are taken."""
    targets, accesses, addressed = pointer_targets(kernel), [], set[object]()
    for pc in kernel.reachable:
        instruction = kernel.image.code[pc]
        if memory := instruction.memory:
            if instruction.is_memory_access:
                accesses += [_Access(instruction, x) for x in targets.get(pc, [array_of(memory)])]
            else:
                addressed.add(array_of(memory))
    return accesses, addressed


def _alignments(buffers: Sequence[Buffer], accesses: Iterable[_Access]) -> dict[str, int]:
    """An atomic's offset is checked, but some processors trap unless its address is aligned too."""
    atomics = {
        (access.array, x.type.size, access.stores, access.is_named)
        for access in accesses
        if (x := access.instruction).is_atomic and x.type and isinstance(x.memory, Address)
    }
    alignments: dict[str, int] = {}
    for base, size, stores, is_named in atomics:
        for buffer in buffers:
            is_reached = not (stores and buffer.direction == "in") and (
                not is_named or base == BufferName(buffer.name)
            )
            if is_reached and size > alignments.get(buffer.name, buffer.type.size):
                alignments[buffer.name] = size
    return alignments


def _is_lane_index(operand: Special | Register) -> bool:
    if isinstance(operand, Special):
        return operand.name.partition(".")[0] in _LANE_INDICES
    return operand.index in PRESET_REGISTERS and _is_lane_index(PRESET_REGISTERS[operand.index][0])


def _may_reach_boundary(access: _Access) -> bool:
    if isinstance(access.array, Literal):
        return access.array.bits == BOUNDARY_HANDLE
    return not access.is_named
