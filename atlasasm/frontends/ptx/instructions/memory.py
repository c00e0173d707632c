"""Loads, stores, address spaces, cache control and the stack."""

import contextlib
from dataclasses import replace
from typing import Any

from atlasasm.frontends.ptx import calling
from atlasasm.frontends.ptx.builder import Value
from atlasasm.frontends.ptx.errors import UnsupportedError
from atlasasm.frontends.ptx.instructions.lockstep import VOLATILE, volatile_access
from atlasasm.frontends.ptx.operation import PtxOperation, instruction
from atlasasm.frontends.ptx.symbols import ArraySymbol, ParameterSymbol
from atlasasm.frontends.ptx.syntax import Expression, Name
from atlasasm.frontends.ptx.types import VECTOR_LENGTHS
from atlasasm.frontends.ptx.unsupported import lacking
from atlasasm.isa.cuda import TRAP
from atlasasm.isa.opcode import Order, Scope
from atlasasm.isa.operands import Address, LocalName, Register
from atlasasm.isa.types import Type

# Each block is a cluster of its own.
_SHARED = ("shared", "shared::cta", "shared::cluster")
_PARAMETERS = ("param", "param::entry", "param::func")
SPACES = ("global", "local", "const", *_SHARED, *_PARAMETERS)
SCOPES = {"cta": Scope.block, "cluster": Scope.block, "gpu": Scope.device, "sys": Scope.system}
ALLOCA_BYTES = 4096  # for each call of a function

_TYPES = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"
_L2_PRIORITIES = tuple(f"L2::evict_{x}" for x in ("normal", "first", "last", "unchanged"))
_L1_PRIORITIES = (*(x.replace("L2", "L1") for x in _L2_PRIORITIES), "L1::no_allocate")
# An instruction may have one modifier of each group. None of them changes a result.
_LOAD_HINTS = (
    ("ca", "cg", "cs", "lu", "cv"),
    ("nc",),
    ("L2::64B", "L2::128B", "L2::256B"),
    _L1_PRIORITIES,
    _L2_PRIORITIES,
)
_STORE_HINTS = (("wb", "cg", "cs", "wt"), _L1_PRIORITIES, _L2_PRIORITIES)


@instruction("ld ldu", _TYPES)
def _load(i: PtxOperation) -> None:
    fields, lockstep = _semantics(i, stores=False)
    destination, source = _operands(i, _LOAD_HINTS)
    targets, size = _elements(i, destination), i.type.machine.size
    if len(targets) == 1 and (chosen := _chosen_parameter(i, source, targets[0])):
        i.write(targets[0], chosen, may_be_wider=True)
        return
    parameter, offset = _parameter(i, source, size * len(targets))
    address = None if parameter else i.address(source)
    if address and any(x and x.operand == address.base for x in map(i.register, targets[:-1])):
        kept = i.code.compute("mov", Type.u64, address.base).operand
        assert isinstance(kept, Register)
        address = replace(address, base=kept)
    with lockstep:
        for position, target in enumerate(targets):
            type_ = i.preferred_type(target, i.type, is_move=True)
            if parameter:
                value = calling.read_parameter(parameter, offset + position * size, type_)
                i.write(target, value, may_be_wider=True)
            elif address and not _is_sink(target):
                value = i.code.compute("ld", type_, advanced(address, position * size), **fields)
                i.write(target, value, may_be_wider=True)


@instruction("st", _TYPES)
def _store(i: PtxOperation) -> None:
    fields, lockstep = _semantics(i, stores=True)
    destination, source = _operands(i, _STORE_HINTS)
    sources, size = _elements(i, source), i.type.machine.size
    parameter, offset = _parameter(i, destination, size * len(sources))
    if parameter and not parameter.is_writable:
        raise i.error("a kernel's parameter cannot be written")
    address = None if parameter else i.address(destination)
    with lockstep:
        for position, operand in enumerate(sources):
            if len(sources) > 1 and _is_sink(operand):
                continue
            type_ = i.preferred_type(operand, i.type, is_move=True)
            value = i.read(operand, type_, may_be_wider=True)
            if parameter:
                calling.write_parameter(parameter, offset + position * size, value)
            elif address:
                i.code.emit("st", value.type, advanced(address, position * size), value, **fields)


def advanced(address: Address, count: int) -> Address:
    if count == 0:
        return address
    return replace(address, displacement=address.displacement + count & Type.u64.mask)


def _semantics(
    i: PtxOperation, *, stores: bool
) -> tuple[dict[str, Any], contextlib.AbstractContextManager[None]]:
    """The order and scope of the accesses, and what goes around them."""
    space = i.option(*SPACES)
    if stores and space == "const":
        raise i.error("constant memory cannot be written")
    fields: dict[str, Any] = {}
    order = i.option("weak", "volatile", "relaxed", "release" if stores else "acquire")
    if order == "volatile" and space not in ("local", *_PARAMETERS):
        fields = VOLATILE
    elif order and order in Order.__members__:
        i.flag("mmio")
        fields = {"order": Order[order], "scope": SCOPES[i.require(*SCOPES)]}
    if fields and i.type.name == "b128":
        raise UnsupportedError(lacking("atomic accesses of more than 64 bits", i.word))
    lockstep = volatile_access(i, stores=stores) if fields is VOLATILE else contextlib.nullcontext()
    return fields, lockstep


def _operands(i: PtxOperation, hints: tuple[tuple[str, ...], ...]) -> list[Expression]:
    """The two that matter."""
    has_policy = i.flag("L2::cache_hint")
    for group in hints if i.modifiers else ():
        i.option(*group)
    for policy in i.unpack(2, 3 if has_policy else 0)[2:]:
        i.read(policy, Type.u64)
    return i.operands[:2]


def _elements(i: PtxOperation, operand: Expression) -> list[Expression]:
    length = VECTOR_LENGTHS.get(i.option(*VECTOR_LENGTHS) or "", 1)
    return i.elements(operand, 2 if i.type.name == "b128" else length)


def _is_sink(operand: Expression) -> bool:
    return isinstance(operand, Name) and operand.text == "_"


def _parameter(
    i: PtxOperation, operand: Expression, size: int
) -> tuple[ParameterSymbol | None, int]:
    """The `.param` that an address names, if that is held in registers, and the offset."""
    base, offset = i.place(operand)
    symbol = isinstance(base, Name) and i.context.scope.find(base.text)
    if not isinstance(symbol, ParameterSymbol):
        return None, 0
    room = sum(word.number_type.size for word in symbol.words)
    if not 0 <= offset <= room - size or offset % i.type.machine.size:
        raise i.error("the access is misaligned, or lies outside the parameter", base)
    return symbol, offset


def _chosen_parameter(i: PtxOperation, source: Expression, target: Expression) -> Value | None:
    """What an `ld.param` reads, if its address is a 32-bit register: see `short_pointers`."""
    base, offset = i.place(source)
    register = i.register(base) if i.word.startswith("ld.param") else None
    if not (register and register.type and register.type.bits == 32):
        return None
    type_, address = i.preferred_type(target, i.type, is_move=True), register + offset
    value, is_found = None, i.code.literal(0, None)
    for name, start in i.context.short_parameters.items():
        symbol = i.context.scope.find(name)
        if isinstance(symbol, ParameterSymbol) and symbol.layout.size >= type_.size:
            is_this, own = address.eq(start), calling.read_parameter(symbol, 0, type_)
            value, is_found = is_this.select(own, value) if value else own, is_found | is_this
    i.code.trap(TRAP, f"the address of {i.word} is not that of a parameter", ~is_found)
    return value


@instruction("cvta", "u32 u64")
def _convert_address(i: PtxOperation) -> None:
    """All arrays lie in one address space."""
    is_from_generic, space = i.flag("to"), i.require(*SPACES)
    frame = i.context.short_frame
    frame = frame if frame and frame.start and space == "local" else None
    if (space not in _SHARED and i.type.name == "u32") or (frame and is_from_generic):
        raise UnsupportedError(lacking("32-bit addresses outside shared memory", i.word))
    (source,) = i.sources(1)
    i.result(i.code.compute("lea", Type.u64, frame.address(source)) if frame else source)


@instruction("isspacep")
def _is_in_space(i: PtxOperation) -> None:
    space = i.require(*SPACES).partition("::")[0]
    code, pointer = i.code, i.pointer(i.unpack(2)[1])
    if space == "param":
        # Only `cvta.param` makes such a pointer, and here that points to a copy in local memory.
        if "cvta.param" in i.context.file.source.text:
            message = f"{i.word} cannot tell a kernel's parameter from local memory"
            code.trap(TRAP, message, code.compute("isspace.local", None, pointer))
        i.result(code.literal(0, None))
        return
    is_constant = code.literal(0, None)
    for symbol in i.context.file.scope.symbols() if space in ("global", "const") else ():
        if isinstance(symbol, ArraySymbol) and symbol.space == "const":
            start = code.compute("lea", Type.u64, Address(symbol.array))
            is_constant |= pointer - start < symbol.layout.size
    if space == "const":
        i.result(is_constant)
    else:
        is_there = code.compute(f"isspace.{space}", None, pointer)
        i.result(is_there if is_constant.constant == 0 else is_there & ~is_constant)


@instruction("prefetch prefetchu")
def _prefetch(i: PtxOperation) -> None:
    """It never faults, whatever the address."""
    i.option(*SPACES)
    i.require("L1", "L2", "tensormap", *_L2_PRIORITIES)
    i.address(*i.unpack(1))


@instruction("applypriority discard")
def _advise_cache(i: PtxOperation) -> None:
    """After `discard` the bytes may hold anything, so they may as well stay."""
    i.flag("global")
    i.require("L2" if i.name == "discard" else "L2::evict_normal")
    address, size = i.unpack(2)
    i.address(address)
    i.read(size, Type.u32)


@instruction("createpolicy", "b64")
def _create_policy(i: PtxOperation) -> None:
    """A policy is opaque, and nothing here reads it."""
    i.require("range", "fractional", "cvt")
    i.flag("global")
    i.require("L2", *_L2_PRIORITIES)
    i.option(*_L2_PRIORITIES)
    i.unpack(1, 4)
    i.result(i.code.literal(0, Type.u64))


@instruction("alloca", "u64")
def _allocate(i: PtxOperation) -> None:
    _, size, *rest = i.unpack(2, 3)
    alignment = rest[0] if rest else 8
    if not isinstance(alignment, int) or alignment <= 0 or alignment.bit_count() != 1:
        raise i.error("the alignment of alloca must be a power of two")
    i.flag("local")
    (array, top), count = _stack(i), i.read(size, Type.u64)
    start = (top + (alignment - 1)) & -alignment
    end = start + count
    message = f"alloca needs more than the {ALLOCA_BYTES} bytes that one call of a function has"
    i.code.trap(TRAP, message, (count > ALLOCA_BYTES) | (end > ALLOCA_BYTES))
    i.code.assign(top, end)
    assert isinstance(start.operand, Register)
    i.result(i.code.compute("lea", Type.u64, Address(array, start.operand)))


@instruction("stacksave", "u64")
def _save_stack(i: PtxOperation) -> None:
    i.unpack(1)
    i.result(_stack(i)[1])


@instruction("stackrestore", "u64")
def _restore_stack(i: PtxOperation) -> None:
    i.code.assign(_stack(i)[1], i.read(i.unpack(1)[0], Type.u64))


@instruction("alloca stacksave stackrestore", "u32")
def _narrow_stack(i: PtxOperation) -> None:
    raise UnsupportedError(lacking("32-bit addresses outside shared memory", i.word))


def _stack(i: PtxOperation) -> tuple[LocalName, Value]:
    """The function's array for `alloca`, and the count of its bytes that are in use."""
    if i.context.stack is None:
        i.context.stack = i.code.local_array("alloca", ALLOCA_BYTES), i.code.register(Type.u64)
    return i.context.stack
