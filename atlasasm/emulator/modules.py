"""A module on the emulated GPU: its kernels, and its variables, each of which is an allocation."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from atlasasm.emulator.context import GpuContext
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.handles import handle_of
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.memory import Allocation
from atlasasm.emulator.translation import Translator
from atlasasm.isa.module import ModuleVariable
from atlasasm.isa.types import Type
from atlasasm.isa.verify import verify
from atlasasm.runtime.arrays import BYTE
from atlasasm.support.collector import collector_paused

_Key = tuple[str, str]  # a variable's file and symbol


class GpuModule:
    """Each kernel is linked by itself, so one that cannot be translated stops no other."""

    def __init__(self, gpu: GpuContext, translator: Translator) -> None:
        self._gpu, self._translator = gpu, translator
        self._kernels: dict[str, GpuKernel] = {}
        self._variables: dict[_Key, Allocation] = {}
        self._by_symbol: dict[str, Allocation] = {}
        self._initial_values: dict[Allocation, bytes] = {}  # zeros follow them

    @property
    def kernel_symbols(self) -> Collection[str]:
        return self._translator.index.kernels.keys()

    def has_kernel(self, symbol: str) -> bool:
        return symbol in self._translator.index.kernels

    def has_variable(self, symbol: str) -> bool:
        return symbol in self._translator.index.variables

    def kernel(self, symbol: str) -> GpuKernel:
        """It is translated when it is first asked for, which may raise an `AssemblyError`."""
        with self._gpu.memory.lock:
            if symbol not in self._kernels:
                self._kernels[symbol] = self._load_kernel(symbol)
            return self._kernels[symbol]

    def variable(self, symbol: str) -> Allocation:
        with self._gpu.memory.lock:
            if symbol not in self._by_symbol:
                variable, others = self._declaration(symbol)
                self._allocate(others)
                self._by_symbol[symbol] = self._variables[_key(variable)]
            return self._by_symbol[symbol]

    def place_variable(self, symbol: str, managed: Allocation) -> None:
        """Keep a `__managed__` variable in this memory. No kernel may have used it yet."""
        memory = self._gpu.memory
        with memory.lock:
            variable, others = self._declaration(symbol)
            assert _key(variable) not in self._variables and len(managed.data) >= variable.nbytes
            own = managed
            if memory.buffer_at(handle_of(managed.pointer)) is managed:
                managed.kind, managed.origin = "variable", variable.shown_name
            else:  # a kernel needs a whole buffer, and this is a part of an arena
                own = memory.adopt(managed.data, "variable", variable.shown_name)
            self._variables[_key(variable)], self._by_symbol[symbol] = own, managed
            self._allocate(others)

    def reset(self, call: object) -> None:
        for allocation in self._initial_values:
            self._gpu.memory.fill(allocation.pointer, 0, len(allocation.data), call)
            self._initialise(allocation)
        for kernel in self._kernels.values():
            kernel.reset()

    @collector_paused()
    def _load_kernel(self, symbol: str) -> GpuKernel:
        if not self.has_kernel(symbol):
            raise CudaError(ErrorCode.SymbolNotFound, f"the module has no kernel {symbol}")
        module, nowarn = self._translator.linked(symbol), self._gpu.nowarn
        bodies = tuple(
            replace(body, nowarn=body.nowarn | (nowarn & {"race"}))
            for body in module.bodies
            if not body.is_kernel or (body.cuda and body.cuda.symbol == symbol)
        )
        (kernel,) = verify(replace(module, bodies=bodies)).kernels.values()
        self._allocate(module.variables)
        variables = {name: self._variables[_key(x)] for name, x in kernel.image.variables.items()}
        return GpuKernel(self._gpu, kernel, variables, self._translator.index.architecture(symbol))

    def _declaration(self, symbol: str) -> tuple[ModuleVariable, Sequence[ModuleVariable]]:
        """The variable, and all those that it may point to."""
        variables = self._translator.linked(symbol).variables if self.has_variable(symbol) else ()
        if found := next((x for x in variables if x.symbol == symbol), None):
            return found, variables
        raise CudaError(ErrorCode.SymbolNotFound, f"the module has no variable {symbol}")

    def _allocate(self, variables: Sequence[ModuleVariable]) -> None:
        """Those of a linked part of the module, unless another part had them too."""
        memory, by_name = self._gpu.memory, dict[str, Allocation]()
        for variable in variables:
            if (key := _key(variable)) not in self._variables:
                name = variable.shown_name
                data = memory.new_bytes(variable.nbytes, f"the variable {name}")
                allocation = memory.adopt(data, "variable", name, writable=variable.is_writable)
                self._variables[key] = allocation
            by_name[variable.name] = self._variables[key]
        for variable in variables:
            if (allocation := by_name[variable.name]) not in self._initial_values:
                value = bytearray(variable.data)
                for offset, target, addend in variable.relocations:
                    pointer = by_name[target].pointer + addend & Type.u64.mask
                    value = value.ljust(offset, b"\0")
                    value[offset : offset + 8] = pointer.to_bytes(8, "little")
                self._initial_values[allocation] = bytes(value)
                self._initialise(allocation)

    def _initialise(self, allocation: Allocation) -> None:
        value = self._initial_values[allocation]
        allocation.data[: len(value)] = np.frombuffer(value, BYTE)


def _key(variable: ModuleVariable) -> _Key:
    return variable.location.source.name if variable.location else "", variable.symbol
