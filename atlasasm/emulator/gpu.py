"""The emulated GPU: its memory, the modules loaded on it, and launches of their kernels."""

import functools
from collections.abc import Sequence

from atlasasm.api import monitors
from atlasasm.api.options import Options
from atlasasm.api.program import Program
from atlasasm.emulator.memory import Allocation, GpuMemory
from atlasasm.objects.link import InputFile, build
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.launch import Triple
from atlasasm.runtime.printing import PrintOutput


class EmulatedGpu:
    """Every call does its work before it returns, so streams need no state here."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.memory = GpuMemory(self.options.limit)
        self.print_output = PrintOutput()

    def load(self, ptx: Sequence[InputFile]) -> "GpuModule":
        """Several files are linked."""
        return GpuModule(self, ptx)


class GpuModule:
    def __init__(self, gpu: EmulatedGpu, ptx: Sequence[InputFile]) -> None:
        self.gpu, self.program = gpu, Program(build(ptx))

    def kernel(self, symbol: str) -> "GpuKernel":
        return GpuKernel(self, symbol)

    def variable(self, symbol: str) -> Allocation:
        variables = self.program.variables
        data = variables[symbol].reshape(-1).view("u1")
        return Allocation(variables.pointer(symbol), data, "variable", symbol)


class GpuKernel:
    def __init__(self, module: GpuModule, symbol: str) -> None:
        self._gpu, self._launcher = module.gpu, module.program._launcher(symbol)
        self._launcher.print_output = self._gpu.print_output
        self._engines = self._gpu.options.engines(self._launcher.kernel)
        image = self._launcher.kernel.image
        assert image.kernel.cuda
        self.arguments = image.kernel.cuda.arguments
        sizes = {x.name: x.type.size for x in image.signature.parameters}
        sizes |= {x.name: x.dimensions[0] for x in image.signature.buffers}  # type: ignore[misc]
        self.parameter_sizes = [8 if x.offset else sizes[x.name] for x in self.arguments]

    def launch(self, grid: Triple, block: Triple, shared: int, values: Sequence[bytes]) -> None:
        """`values` are the parameters' bytes. Raises a `CudaError` or a `Fault`."""
        options = self._gpu.options
        given = {
            x.spelling: int.from_bytes(value, "little") if x.kind == "pointer" else value
            for x, value in zip(self.arguments, values, strict=True)
        }
        config = LaunchConfig(grid, block, shared=shared)
        prepared = self._launcher.prepare(given, self._gpu.memory.machine, config, options.seconds)
        monitors.run_monitored(prepared, self._engines, bool(options.opt))


@functools.cache
def process_gpu() -> EmulatedGpu:
    """The one that Numba and Triton share in this process."""
    return EmulatedGpu()
