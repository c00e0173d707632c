"""What the modules and kernels of one emulated GPU share."""

from dataclasses import dataclass, field

from atlasasm.api.options import Options
from atlasasm.emulator.memory import GpuMemory
from atlasasm.runtime.printing import PrintOutput


@dataclass(eq=False)
class GpuContext:
    options: Options
    nowarn: frozenset[str]
    memory: GpuMemory
    print_output: PrintOutput = field(default_factory=PrintOutput)
