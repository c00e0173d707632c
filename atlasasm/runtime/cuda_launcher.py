"""Launches a kernel that came from PTX, with the arguments that its source declares.

It turns them into those of the kernel's signature, which `Launcher` then prepares. Pointers into
one memory get one handle, so that they compare and subtract as on a GPU.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from atlasasm.isa.c_types import CType
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.cuda_names import argument_text, kernel_name, prototype
from atlasasm.isa.pointers import buffer_base
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import BYTE, Array, address_of, aligned_copy
from atlasasm.runtime.binding import BufferPair, ShapeBinding
from atlasasm.runtime.config import COMPILE_OPTIONS, LaunchConfig
from atlasasm.runtime.conversion import ConversionError
from atlasasm.runtime.cuda_geometry import check_block, check_config
from atlasasm.runtime.cuda_pointers import (
    NOTHING,
    InteriorPointer,
    PassedPointer,
    array_for,
    join_overlapping,
    memory_at,
    point_at_number,
)
from atlasasm.runtime.cuda_usage import compared_arguments, stored_buffers
from atlasasm.runtime.cuda_values import StructPacker, number_converter
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.runtime.interop import is_array
from atlasasm.runtime.launch import BufferMemory
from atlasasm.runtime.launcher import CallPattern, InPlaceArray, Launcher, PreparedLaunch
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.variables import VariableMemory
from atlasasm.support.diagnostics import listed

_MASK = Type.u64.mask
_INTEGERS = (int, np.integer)


class CudaLauncher(Launcher):
    """Its calls take `arguments` by their spellings. They have no outputs to return."""

    # A compiler that keeps its own sources can build the kernel again, with its variables.
    debug_build: Callable[[], CheckedKernel | None] | None = None

    def __init__(self, kernel: CheckedKernel, variables: VariableMemory | None = None) -> None:
        super().__init__(kernel, variables)
        body, signature = kernel.image.kernel, kernel.image.signature
        assert body.cuda
        self.arguments = {x.spelling: x for x in body.cuda.arguments}
        self.outputs = ()
        self._body, self._has_bounds = body, bool(body.cuda.most_threads or signature.block)
        self._offsets = {x.offset: 0 for x in body.cuda.arguments if x.offset}
        self._converters = {
            x.name: number_converter(signature.scalar_type(x.name), x.type)
            for x in body.cuda.arguments
            if x.kind == "scalar"
        }
        self._plain_dtypes |= dict.fromkeys(self.buffers, BYTE)
        self._accepted: dict[str, np.dtype[Any]] = {}  # the last dtype for each pointer

    def named(self, unnamed: Sequence[Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments, all by name."""
        named = dict(zip(self.arguments, unnamed, strict=False))
        if len(named) < len(unnamed):
            counts = f"{counted(len(self.arguments), 'argument')}, not {len(unnamed)}"
            raise ArgumentError(f"{prototype(self._body)} takes {counts}")
        for name in arguments:
            if name in named:
                raise ArgumentError(f"{name} is given twice")
        return named | arguments if arguments else named

    def check_names(self, names: Collection[str]) -> None:
        """Refuse a call that does not give just the kernel's arguments."""
        body = self._body
        for name in (name for name in names if name not in self.arguments):
            hint = suggestion(str(name), self.arguments) or f"it is {prototype(body)}"
            if name in COMPILE_OPTIONS:
                hint = f"give {name}= to atlasasm.compile(...), not to the call"
            elif any(x.shown_name == name for x in self.variables.declared.values()):
                hint = f"{name} is a variable: set program.variables[{name!r}]"
            raise ArgumentError(f"{kernel_name(body)} has no argument named {name}", hint=hint)
        if missing := [x for name, x in self.arguments.items() if name not in names]:
            noun = "an argument" if len(missing) == 1 else "arguments"
            message = f"{kernel_name(body)} is missing {noun}, "
            message += listed(argument_text(body, x) for x in missing)
            raise ArgumentError(message, missing=tuple(x.spelling for x in missing))

    def may_be_pointer(self, argument: KernelArgument) -> bool:
        """Whether it is a pointer, or 64 bits of which the program does not give the type."""
        if argument.kind != "scalar" or argument.type:
            return argument.kind == "pointer"
        return self.kernel.image.signature.scalar_type(argument.name) in (Type.u64, Type.i64)

    def may_write(self, argument: KernelArgument, type_: CType | None) -> bool:
        """Whether it may write through a pointer of this type that is in the argument."""
        if argument.name in self._stored:
            return True
        is_const = type_ and type_.target.element.is_const
        return not is_const and self.usage.stores_anywhere

    def prepare(
        self,
        arguments: Mapping[str, Any],
        machine: Machine,
        config: LaunchConfig | None = None,
        timeout: float | None = None,
        allows_races: bool = False,
    ) -> PreparedLaunch:
        if arguments.keys() != self.arguments.keys():
            self.check_names(arguments)
        given: dict[str, Any] = {}
        pointers: list[PassedPointer] = []
        is_plain = not machine.buffers and not machine.is_persistent and not self.usage.alignments
        for spelling, argument in self.arguments.items():
            value, name = arguments[spelling], argument.name
            if argument.kind == "pointer":
                is_usual = type(value) is ndarray and value.dtype is self._accepted.get(name)
                if is_usual and value.flags.carray:
                    given[name] = data = value.ravel().view(BYTE)
                    pointers.append(PassedPointer(name, spelling, data, argument.offset))
                    continue
                pointers.append(self._pointer(argument, spelling, argument.type, value, machine))
                given[name], is_plain = NOTHING, False
            elif argument.kind == "struct":
                count = len(pointers)
                given[name] = self._struct(argument, value, machine, pointers)
                is_plain &= len(pointers) == count
            elif type(value) is not int and _is_memory(value) and self.may_be_pointer(argument):
                pointers.append(self._pointer(argument, spelling, None, value, machine))
                given[name], is_plain = 0, False
            else:
                given[name] = value
        if len(pointers) > 1 and join_overlapping(pointers, self._compared):
            is_plain = False
        if not (config and config.grid and config.block) or 0 in config.grid + config.block:
            check_config(self._body, config or LaunchConfig())
        if not is_plain:
            copies = self._make_usable(pointers, machine)
            given |= {x.argument: x.data for x in pointers if x.parameter}
        prepared = super().prepare(given, machine, config, timeout)
        prepared.scalars |= self._offsets
        if self._has_bounds:
            check_block(self._body, prepared.binding.geometry.block)
        if not is_plain:
            self._link(prepared, pointers)
            for name, (copy, original) in copies.items():
                prepared.arrays[name], prepared.originals[name] = copy, original
        return prepared

    def _pattern(self, arguments: Mapping[str, Any], binding: ShapeBinding) -> CallPattern | None:
        if self._compared:  # more than their addresses decides whether arrays are one memory
            return None
        arrays, scalars, sizes = {}, {}, {}
        for spelling, argument in self.arguments.items():
            value, name = arguments[spelling], argument.name
            if argument.kind == "scalar":
                scalars[spelling] = name, self._converters[name]
            elif argument.kind == "pointer" and _is_whole_memory(value):
                arrays[spelling] = InPlaceArray(name, False, self.usage.alignments.get(name, 1))
                sizes[name] = value.nbytes
            else:
                return None
        # Even arrays that are only read share a handle if they overlap.
        pairs = (BufferPair(a, b, -sizes[b], sizes[a]) for a, b in itertools.combinations(sizes, 2))
        return CallPattern(arrays, scalars, tuple(pairs))

    def _pointer(
        self, argument: KernelArgument, name: str, type_: CType | None, value: Any, machine: Machine
    ) -> PassedPointer:
        pointer = PassedPointer(argument.name, name, NOTHING, argument.offset)
        if type(value) is InteriorPointer:
            value, pointer.offset = value
        if type(value) is np.void and value.nbytes == Type.u64.size:
            value = int.from_bytes(value.tobytes(), "little")
        if value is None or isinstance(value, _INTEGERS):
            if value and type_ and not machine.is_persistent:
                hint = "a number is a handle or a pointer only on a Backend"
                raise ArgumentError(f"{name} is a {type_}, so it takes an array or None", hint=hint)
            point_at_number(pointer, int(value or 0), machine)
            return pointer
        if isinstance(value, float | np.generic):
            raise ArgumentError(f"{name} is a {type_ or 'pointer'}, so it takes an array or None")
        if isinstance(value, ndarray | bytes):  # a store that may go anywhere is checked as it runs
            is_written = argument.name in self._stored
        else:
            is_written = self.may_write(argument, type_)
        array = array_for(name, type_, value, is_written)
        if array is value and argument.kind == "pointer":
            self._accepted[argument.name] = array.dtype
        pointer.data, pointer.is_read_only = array.ravel().view(BYTE), not array.flags.writeable
        return pointer

    def _struct(
        self, argument: KernelArgument, value: Any, machine: Machine, pointers: list[PassedPointer]
    ) -> Array:
        name = argument.name
        (size,) = self.buffers[name].dimensions
        assert isinstance(size, int)
        if type(value) is np.void and value.dtype is self._accepted.get(name):
            return np.frombuffer(value.tobytes(), BYTE)

        def add_pointer(path: str, type_: CType, target: Any, offset: int) -> None:
            pointers.append(self._pointer(argument, path, type_, target, machine))
            pointers[-1].field = offset

        data = StructPacker(size, add_pointer).pack(argument.spelling, argument.type, value)
        if type(value) is np.void:
            self._accepted[name] = value.dtype
        return data

    def _make_usable(
        self, pointers: Sequence[PassedPointer], machine: Machine
    ) -> dict[str, tuple[Array, Array]]:
        """Copy memory that is misaligned. Returns each copy to write back, with its original."""
        copies = {}
        for pointer in pointers:
            data = pointer.data
            if (
                self._widest_atomic > 1
                and len(data)
                and address_of(data) % self._alignment(pointer)
            ):
                machine.check_room(f"a copy of {pointer.name}", len(data))
                usable = aligned_copy(data)
                if not pointer.is_read_only:
                    copies[f"the copy of {pointer.name}"] = usable, data
            elif pointer.is_read_only and not data.flags.writeable:
                usable = memory_at(address_of(data), len(data), data)
            else:
                continue
            for other in pointers:
                other.data = usable if other.data is data else other.data
        return copies

    def _link(self, prepared: PreparedLaunch, pointers: Sequence[PassedPointer]) -> None:
        """Give each memory a handle, and each pointer its bits."""
        machine, own = prepared.machine, prepared.binding.handles
        is_shared = machine.is_persistent or bool(machine.buffers)
        handles: dict[str, int] = {}
        by_data: dict[int, int] = {}
        others: dict[int, BufferMemory] = {}
        for pointer in pointers:
            handle, bits, is_buffer = pointer.handle, pointer.bits, bool(pointer.parameter)
            if not handle and bits is None:
                handle = by_data.get(id(pointer.data), 0)
            if not handle and (is_buffer or bits is None):
                if is_shared:
                    (handle,) = machine.take_handles(["pointer"]).values()
                else:
                    handle = (
                        own[pointer.argument] if is_buffer else max([0, *own.values(), *others]) + 1
                    )
                by_data[id(pointer.data)] = handle
                if pointer.is_read_only or not is_buffer:
                    others[handle] = BufferMemory(pointer.data, not pointer.is_read_only)
            base = buffer_base(handle)
            bits = base + pointer.offset if bits is None else bits
            if pointer.parameter:
                handles[pointer.argument] = handle
                prepared.scalars[pointer.parameter] = bits - base & _MASK
            elif pointer.field is None:
                prepared.scalars[pointer.argument] = bits
            else:
                prepared.arrays[pointer.argument][pointer.field :][:8].view(np.uint64)[:] = bits
        if len(handles) < len(own):
            rest = machine.take_handles(x for x in own if x not in handles) if is_shared else {}
            handles = own | rest | handles
        prepared.handles, prepared.other_buffers = handles, others

    def _take_handles(self, prepared: PreparedLaunch, arguments: Mapping[str, Any]) -> None:
        """`_link` does it, and takes none for a backend's own buffers."""

    def _resolve_overlaps(self, prepared: PreparedLaunch, allows_races: bool) -> None:
        """Arguments that overlap are one memory."""

    @cached_property
    def _stored(self) -> frozenset[str]:
        usage = self.usage
        return stored_buffers(self.kernel) if usage.stores_anywhere else usage.changed_buffers

    def _alignment(self, pointer: PassedPointer) -> int:
        """Some processors trap at an atomic access unless its address is aligned."""
        if pointer.parameter:
            return self.usage.alignments.get(pointer.argument, 1)
        return self._widest_atomic

    @cached_property
    def _widest_atomic(self) -> int:
        code = self.kernel.image.code
        atomics = (code[pc] for pc in self.kernel.reachable if code[pc].is_atomic)
        return max((x.type.size for x in atomics if x.type), default=1)

    @cached_property
    def _compared(self) -> set[frozenset[str]]:
        holders = [
            x for x in self.arguments.values() if x.kind == "struct" or self.may_be_pointer(x)
        ]
        structs = {x.name for x in holders if x.kind == "struct"}
        return {x for x in compared_arguments(self.kernel, holders) if len(x) > 1 or x & structs}

    def scalar_bits(self, name: str, value: object) -> int:
        try:
            return self._converters[name](value)
        except ConversionError as error:
            spelling = next(key for key, x in self.arguments.items() if x.name == name)
            raise ArgumentError(f"{spelling} {error}") from None

    def changed_in_place(
        self, arguments: Mapping[str, Any], prepared: PreparedLaunch
    ) -> tuple[str, ...]:
        return tuple(
            name
            for name, x in self.arguments.items()
            if self.may_be_pointer(x)
            and (is_array(arguments[name]) and np.ndim(arguments[name]) > 0)
            and self.may_write(x, x.type)
        )


def _is_whole_memory(value: object) -> bool:
    return type(value) is ndarray and value.flags.carray and value.size > 0


def _is_memory(value: object) -> bool:
    """Whether a value for 64 bits of unknown type is meant as a pointer."""
    return value is None or (is_array(value) and not isinstance(value, np.generic))
