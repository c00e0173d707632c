"""The fat binaries that a process has registered, with their kernels and variables."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from atlasasm.emulator.cudart.statuses import CallError, Status
from atlasasm.emulator.fatbin import best_ptx, linked_ptx
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.memory import Allocation
from atlasasm.emulator.modules import GpuModule
from atlasasm.objects.link import InputFile


class ManagedVariable(NamedTuple):
    symbol: str
    size: int
    pointer_at: int  # host code reaches the variable through the pointer at this address


@dataclass(eq=False)
class Binary:
    parts: list[bytes]  # one fat binary, or with -rdc one for each object
    is_relocatable: bool
    managed: list[ManagedVariable] = field(default_factory=list)
    module: GpuModule | None = None


@dataclass(eq=False, slots=True)
class Function:
    binary: Binary
    symbol: str
    name_at: int  # where the program has the symbol
    kernel: GpuKernel | None = None
    slices: tuple[slice, ...] = ()  # of each parameter, when they lie end to end
    carveout: int = -1


class Registry:
    """The program names each by an address of its own. Nothing is translated until it is used."""

    def __init__(self, gpu: EmulatedGpu, place: Callable[[ManagedVariable], Allocation]) -> None:
        """`place` gives a `__managed__` variable its memory."""
        self._gpu, self._place = gpu, place
        self._file_numbers = itertools.count(1)
        self.binaries: dict[int, Binary] = {}
        self.functions: dict[int, Function] = {}
        self.variables: dict[int, tuple[Binary, str]] = {}

    def module(self, binary: Binary) -> GpuModule:
        if binary.module is None:
            texts = (
                linked_ptx(binary.parts) if binary.is_relocatable else map(best_ptx, binary.parts)
            )
            files = [InputFile(f"module{next(self._file_numbers)}.ptx", x.encode()) for x in texts]
            module = self._gpu.load(files)
            for variable in binary.managed:
                allocation = self._place(variable)
                self.variables[allocation.host_address or 0] = binary, variable.symbol
                if module.has_variable(variable.symbol):
                    module.place_variable(variable.symbol, allocation)
            binary.module = module
        return binary.module

    def function(self, address: int) -> Function:
        if function := self.functions.get(address):
            return function
        raise CallError(Status.InvalidDeviceFunction, f"{address:#x} is not a __global__ function")

    def kernel(self, function: Function) -> GpuKernel:
        if function.kernel is None:
            function.kernel = self.module(function.binary).kernel(function.symbol)
            ends = itertools.accumulate(function.kernel.parameter_sizes, initial=0)
            function.slices = tuple(itertools.starmap(slice, itertools.pairwise(ends)))
        return function.kernel

    def variable(self, address: int) -> Allocation:
        if address not in self.variables:
            message = f"{address:#x} is not a __device__ or __constant__ variable"
            hint = "pass the variable itself, with no & and no quotes"
            raise CallError(Status.InvalidSymbol, message, hint)
        binary, symbol = self.variables[address]
        return self.module(binary).variable(symbol)
