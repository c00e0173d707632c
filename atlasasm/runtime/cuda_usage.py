"""What a CUDA kernel does with its pointer arguments."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.opcode import Effect, Role
from atlasasm.isa.operands import BufferName, Indirect, Literal, ScalarName, array_of
from atlasasm.isa.types import Type
from atlasasm.runtime.pointer_targets import pointer_targets

_CARRYING = frozenset(
    ["lea", "mov", "cvt", "bitcast", "sel", "min", "max"]
) | {"add", "sub", "neg", "and", "or", "xor", "not"}  # fmt: skip
_MEMORY = object()  # whatever is stored may be loaded again
_Origin = TypeVar("_Origin")


def stored_buffers(kernel: CheckedKernel) -> frozenset[str]:
    """Those that a store is known to reach. One through a loaded pointer may reach others too."""
    code, targets = kernel.image.code, pointer_targets(kernel)
    return frozenset(
        array.name
        for pc in kernel.reachable
        if (memory := code[pc].memory) and Effect.STORES in code[pc].opcode.effects
        for array in targets.get(pc, [array_of(memory)])
        if isinstance(array, BufferName)
    )


def compared_arguments(
    kernel: CheckedKernel, arguments: list[KernelArgument]
) -> set[frozenset[str]]:
    """Sets of these arguments whose pointers may meet in one instruction, as in `end - begin`."""
    code = [kernel.image.code[pc] for pc in kernel.reachable]
    origins: dict[object, frozenset[str]] = defaultdict(frozenset)
    for argument in arguments:
        is_struct = argument.kind == "struct"
        operand = (BufferName if is_struct else ScalarName)(argument.offset or argument.name)
        origins[operand] = frozenset([argument.name])
    users: dict[object, set[object]] = defaultdict(set)
    meetings = []
    for instruction in code:
        if instruction.type and instruction.type.is_float:
            continue
        name, memory, written = instruction.opcode.name, instruction.memory, instruction.written()
        sources: list[object] = [
            x.operand for x in instruction.reads() if name == "lea" or x.role is not Role.MEMORY
        ]
        if memory and instruction.is_memory_access:
            if instruction.type not in (Type.u64, Type.i64):
                continue
            for source in sources:
                users[source].add(_MEMORY)
            sources = [_MEMORY, array_of(memory)]
        elif name == "mad":
            sources = sources[-1:]
        else:
            meetings += [sources] * (name != "sel")
            sources = sources if name in _CARRYING else []
        for source in sources if written else ():
            users[source].add(written and written[0])
    _spread(origins, users)
    met = ([origins[x] for x in sources if origins[x]] for sources in meetings)
    return {functools.reduce(operator.or_, sets) for sets in met if len(sets) > 1}


def confined_buffers(kernel: CheckedKernel) -> frozenset[str]:
    """Those whose pointers only serve as addresses, or are tested for null.

    The kernel cannot tell where they are, so a launch may give them other handles.
    """
    origins: dict[object, frozenset[object]] = defaultdict(frozenset)
    users: dict[object, set[object]] = defaultdict(set)
    escapes, meetings = list[object](), list[list[object]]()
    for instruction in (kernel.image.code[pc] for pc in kernel.reachable):
        name, memory, written = instruction.opcode.name, instruction.memory, instruction.written()
        is_wide, result = instruction.type in (Type.u64, Type.i64), written and written[0]
        sources: list[object] = [x.operand for x in instruction.reads()]
        if memory and instruction.is_memory_access:
            escapes += (x.operand for x in instruction.reads() if x.role is not Role.MEMORY)
            meetings.append([x.operand for x in instruction.reads() if x.role is Role.MEMORY])
            sources = [_MEMORY] * is_wide
        elif memory and name == "lea" and not isinstance(memory, Indirect):
            origins[result] |= {array_of(memory)}
            continue
        elif name == "lea" or (is_wide and name in ("mov", "sel", "add", "mad")):
            escapes += sources[:-1] * (name == "mad")
            sources = sources[-1:] if name == "mad" else sources
            meetings += [sources] * (name != "sel")
        elif name in ("seteq", "setne") and Literal(0) in sources:
            continue
        else:
            escapes += sources
            sources = sources if name in _CARRYING else []
        for source in sources if written and (is_wide or name == "lea") else ():
            users[source].add(result)
            if source is _MEMORY or isinstance(source, ScalarName):  # either may hold a pointer
                origins[source] = frozenset([_MEMORY])
    _spread(origins, users)
    for sources in meetings:  # one may be minus a pointer, as in `p + (q - r)`
        escapes += sources * (sum(bool(origins[x]) for x in sources) > 1)
    escaped = {origin for source in escapes for origin in origins[source]}
    return frozenset(name for name in kernel.image.buffers if BufferName(name) not in escaped)


def _spread(
    origins: dict[object, frozenset[_Origin]], users: Mapping[object, Iterable[object]]
) -> None:
    """Give each operand the origins of all that flow into it."""
    pending = list(origins)
    while pending:
        names = origins[source := pending.pop()]
        for user in users[source]:
            if not names <= origins[user]:
                origins[user] |= names
                pending.append(user)
