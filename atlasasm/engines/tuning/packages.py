"""Tunes a kernel's code as a package will have it."""

from typing import NamedTuple

from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.engines.cpu.engine import LoadedKernel, load_object
from atlasasm.engines.cpu.tuned import Settings
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.targets.builtin import Processor, code_symbol, llvm_module
from atlasasm.targets.llvm import toolchain
from atlasasm.targets.llvm.processors import ALL_LEVELS

_SYMBOL = code_symbol("trial")


class PackageCompiler(NamedTuple):
    """For `search.tune`. This machine must be able to run the code for `processor`."""

    kernel: CheckedKernel
    launch: Specialisation
    options: CompileOptions
    processor: Processor

    def render(self, settings: Settings) -> tuple[str, KernelDescriptor]:
        options = settings.applied_to(self.options)
        unit = compile_kernel(self.kernel, self.launch, {"gangs"}, options)
        return llvm_module(
            unit, _SYMBOL, ALL_LEVELS[self.processor.level], self.processor.tuned_for
        )

    def load(self, settings: Settings, text: str, descriptor: KernelDescriptor) -> LoadedKernel:
        machine = ALL_LEVELS[self.processor.level].llvm_machine
        _, object_file = toolchain.compile_for(machine, text, optimise=True, syntax=None)
        return load_object(object_file, descriptor, _SYMBOL)
