"""Prepares a launch on the emulated GPU from its parameters' bytes.

It takes the same time however many allocations are live, and whatever their sizes. The handle
table is the memory's own, and sizes are written at each launch, so one binding serves them all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from atlasasm.emulator.context import DeviceCode, GpuContext
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.handles import END_OF_HOST, HALF_SPAN, LAUNCH_HANDLES, NOWHERE, handle_of
from atlasasm.emulator.memory import Allocation
from atlasasm.emulator.wording import FindCaller, ProgramTerms
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda_names import short_name
from atlasasm.isa.pointers import ARRAY_SHIFT, buffer_base
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import SMALL_BUFFER_BYTES
from atlasasm.runtime.arrays import BYTE, DATA_POINTERS, POINTER_BYTES, Array, address_of
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.runtime.cuda_pointers import InteriorPointer, memory_at
from atlasasm.runtime.cuda_usage import confined_buffers
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.runtime.launch import (
    BoundArray,
    BufferMemory,
    Geometry,
    Launch,
    MachineMemory,
    Triple,
)
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.printing import empty_log

Value = bytes | Array | InteriorPointer

_MASK = Type.u64.mask
_MOST_BINDINGS = 4096
# A binding fixes whether stores bypass the cache, and whether offsets fit 32 bits. So launches
# share one only if their buffers' total size agrees in the bits above these.
_SIZE_BITS = 22
# A word of unknown type is taken for an address only from here up. A program that is not
# position-independent has its heap among the values of ordinary sizes and counts.
_LEAST_GUESSED_ADDRESS = 1 << 36
_from_bytes = int.from_bytes


@dataclass(slots=True)
class GpuLaunch(PreparedLaunch):
    """Its `other_buffers` last only for this launch: struct arguments and lent arrays."""

    number: int = 0  # among its kernel's launches, from 1
    caller: FindCaller | None = None
    temporaries: Sequence[int] = ()  # those of `other_buffers` that a pointer may name
    lent_parts: Mapping[int, Allocation] | None = None  # those that are parts of arenas


class GpuLauncher(CudaLauncher):
    """The caller holds the memory's lock. `check` refuses a grid, block and shared size."""

    def __init__(
        self,
        kernel: CheckedKernel,
        gpu: GpuContext,
        variables: Mapping[str, Allocation],
        check: Callable[[Triple, Triple, int], None],
    ) -> None:
        super().__init__(kernel)
        self._gpu, self._memory, self._check = gpu, gpu.memory, check
        self._variables = {
            name: handle_of(variables[name].pointer) for name in self.usage.variables
        }
        self._launches = 0
        signature, arguments = kernel.image.signature, self.arguments.values()
        sizes: dict[str, Any] = {x.name: x.type.size for x in signature.parameters}
        sizes |= {x.name: x.dimensions[0] for x in signature.buffers}
        self.parameter_sizes: list[int] = [8 if x.offset else sizes[x.name] for x in arguments]
        self._pointers: list[tuple[int, str, str, str]] = []
        self._words: list[tuple[int, str]] = []  # 64-bit integers, which may be pointers too
        self._numbers: list[tuple[int, str]] = []
        self._structs: list[tuple[int, str]] = []
        for index, x in enumerate(arguments):
            if x.offset:
                self._pointers.append((index, x.name, x.offset, sizes[x.name]))
            elif x.kind == "struct":
                self._structs.append((index, x.name))
            elif signature.scalar_type(x.name) in (Type.u64, Type.i64):
                self._words.append((index, x.name))
            else:
                self._numbers.append((index, x.name))
        own = [*self._constants, *self.buffers, *(name for _, name in self._words)]
        self._own_handles = dict(zip(own, LAUNCH_HANDLES, strict=False))
        if len(own) > len(LAUNCH_HANDLES):
            limit = f"more than {len(LAUNCH_HANDLES)} pointers, structs and 64-bit integers"
            raise CudaError(ErrorCode.InvalidValue, f"{short_name(self._body)} takes {limit}")
        fixed = (*self._constants, *(name for _, name in self._structs))
        self._fixed_handles = {name: self._own_handles[name] for name in fixed}
        self._fixed_buffers = {self._own_handles[name]: x for name, x in self._constants.items()}
        addressed = self.usage.addressed_buffers.union(self._constants)
        self._addressed = [self._own_handles[name] for name in fixed if name in addressed]

    @property
    def device_code(self) -> DeviceCode | None:
        return self._gpu.device_code

    @cached_property
    def _confined(self) -> frozenset[str]:
        return confined_buffers(self.kernel)

    @property
    def may_roam_arenas(self) -> bool:
        """Whether some of its accesses to an arena would be checked only against the whole."""
        names = (name for _, name, _, _ in self._pointers)
        return self.usage.reaches_any_buffer or not self._confined.issuperset(names)

    def forget_bindings(self) -> None:
        self._bindings.clear()

    def prepare_values(
        self,
        grid: Triple,
        block: Triple,
        shared: int,
        values: Sequence[Any],
        caller: FindCaller | None,
    ) -> GpuLaunch:
        """It calls few functions in the usual case, since a small launch spends its time here."""
        if len(values) != len(self.parameter_sizes):
            counts = f"{counted(len(self.parameter_sizes), 'argument')}, not {len(values)}"
            raise CudaError(ErrorCode.InvalidValue, f"{short_name(self._body)} takes {counts}")
        memory = self._memory
        buffers, has_host_memory = memory.machine.buffers, memory.host_starts
        arrays: dict[str, Array] = {}
        addresses: dict[str, int] = {}
        scalars: dict[str, int] = {}
        handles, others = self._fixed_handles.copy(), self._fixed_buffers.copy()
        temporaries = self._addressed.copy()
        parts: dict[int, Allocation] = {}
        total = read_only = 0
        for index, name, offset, size in self._pointers:
            is_freed = False
            if type(value := values[index]) is bytes:
                bits = _from_bytes(value, "little")
                if has_host_memory and bits < END_OF_HOST:
                    bits = memory.translate(bits)
                    if memory.is_arena(handle_of(bits)):
                        if not (part := memory.find(bits)):
                            is_freed = memory.freed(bits) is not None
                        elif name in self._confined:  # as a buffer of its own, it has exact bounds
                            parts[self._own_handles[name]] = part
                            value = InteriorPointer(part.data, bits - part.pointer)
            if type(value) is bytes:
                if (handle := (bits + HALF_SPAN >> ARRAY_SHIFT) - 1) not in buffers or is_freed:
                    handle = NOWHERE
                data, writable = buffers[handle]
                scalars[offset] = bits - (handle + 1 << ARRAY_SHIFT) & _MASK
            else:
                temporaries.append(handle := self._own_handles[name])
                others[handle], scalars[offset] = self._lent(index, name, value)
                data, writable = others[handle]
            if not writable:
                read_only |= 1 << index
            arrays[name], handles[name] = data, handle
            addresses[name] = DATA_POINTERS[id(data) // POINTER_BYTES]
            scalars[size] = length = len(data)
            total += length
        for index, name in self._numbers:
            scalars[name] = _from_bytes(values[index], "little")
        for index, name in self._words:
            if type(value := values[index]) is bytes:
                bits = _from_bytes(value, "little")
                is_address = has_host_memory and _LEAST_GUESSED_ADDRESS <= bits < END_OF_HOST
                scalars[name] = memory.translate(bits) if is_address else bits
            else:
                temporaries.append(handle := self._own_handles[name])
                others[handle], start = self._lent(index, name, value)
                scalars[name] = buffer_base(handle) + start
                total += len(others[handle].data)
        for index, name in self._structs:
            value = self._translated(values[index]) if has_host_memory else values[index]
            arrays[name] = data = np.frombuffer(bytearray(value), BYTE)
            addresses[name] = DATA_POINTERS[id(data) // POINTER_BYTES]
            others[handles[name]] = BufferMemory(data, False)
        is_huge = total >= SMALL_BUFFER_BYTES and any(
            len(x) >= SMALL_BUFFER_BYTES
            for x in (*arrays.values(), *(x for x, _ in others.values()))
        )
        sizes = total >> _SIZE_BITS, is_huge, not memory.table.huge_buffers
        key = grid, block, shared, sizes, read_only
        binding = self._bindings.get(key) or self._bind(key, grid, block, shared)
        self._launches = number = self._launches + 1
        self.print_output = self._gpu.print_output
        return GpuLaunch(
            self, binding, memory.machine, arrays, addresses, scalars, handles, {}, 0, others,
            None, number, caller, temporaries, parts,
        )  # fmt: skip

    def enter_temporaries(self, prepared: GpuLaunch) -> None:
        assert prepared.other_buffers
        for handle in prepared.temporaries:
            self._memory.table.add(handle, *prepared.other_buffers[handle])

    def remove_temporaries(self, prepared: GpuLaunch) -> None:
        for handle in prepared.temporaries:
            self._memory.table.remove(handle)

    def _lent(
        self, index: int, name: str, value: Array | InteriorPointer
    ) -> tuple[BufferMemory, int]:
        """The buffer, and the byte of it at which the pointer points."""
        data, start = value if isinstance(value, InteriorPointer) else (value, 0)
        if data.flags.writeable:
            return BufferMemory(data), start
        if name in self._stored:
            spelling = [*self.arguments][index]
            raise ArgumentError(f"the kernel may write {spelling}, but the array is read-only")
        return BufferMemory(memory_at(address_of(data), len(data), data), False), start

    def _translated(self, struct: bytes) -> bytes:
        """Any aligned word of it may be a pointer to memory that the host sees."""
        data = bytearray(struct)
        words = memoryview(data)[: len(data) & -8].cast("Q")
        for position, bits in enumerate(words):
            if _LEAST_GUESSED_ADDRESS <= bits < END_OF_HOST:
                words[position] = self._memory.translate(bits)
        return bytes(data)

    def _bind(
        self, key: tuple[object, ...], grid: Triple, block: Triple, shared: int
    ) -> ShapeBinding:
        self._check(grid, block, shared)
        extent = grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.clear()
        binding = self._bindings[key] = ShapeBinding(
            geometry=Geometry(grid, block, extent),
            empty=False,
            shared_bytes=shared,
            shared_views={},
            timeout=self._gpu.options.seconds,
            scalars={},
            shapes={},
            handles=self._own_handles,
            allocated=(),
            pairs=(),
            warnings=(),
        )
        return binding

    def describe(self, prepared: PreparedLaunch) -> Launch:
        """It has only the buffers that the kernel can reach, since tools copy them all."""
        assert isinstance(prepared, GpuLaunch)
        image, memory, binding = self.kernel.image, self._memory, prepared.binding
        live, others = memory.machine.buffers, prepared.other_buffers or {}
        shapes = {name: array.shape for name, array in prepared.arrays.items()}
        shapes |= {name: constant.shape for name, constant in image.constants.items()}
        shapes |= {name: image.variables[name].shape for name in self._variables}
        handles = prepared.handles | self._variables
        arrays = {name: BoundArray(handle, shapes[name]) for name, handle in handles.items()}
        if self.usage.reaches_any_buffer:
            buffers = live | others
        else:
            buffers = {x: live[x] for x in handles.values() if x in live} | others
        log = empty_log(self.print_words) if self.print_words else None
        reached = MachineMemory(buffers, is_persistent=True, prints=log, table=memory.table)
        launch = Launch(binding.geometry, reached, prepared.scalars, arrays, binding.shared_bytes)
        launch.timeout = binding.timeout
        number, parts = prepared.number, prepared.lent_parts or {}
        launch.program = ProgramTerms(memory, image, {*others}, number, prepared.caller, parts)
        return launch
