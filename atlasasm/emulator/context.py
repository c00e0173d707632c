"""What the modules and kernels of one emulated GPU share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from atlasasm.api.options import Options
from atlasasm.emulator.memory import GpuMemory
from atlasasm.runtime.printing import PrintOutput


class DeviceCode(Protocol):
    """All of a program's kernels, for a debugger to check names against."""

    def kernel_names(self) -> list[str]: ...

    def line_ranges(self) -> Iterator[tuple[str, range]]:
        """For each function, each file that its code comes from, and the lines there."""


@dataclass(eq=False)
class GpuContext:
    options: Options
    nowarn: frozenset[str]
    memory: GpuMemory
    print_output: PrintOutput = field(default_factory=PrintOutput)
    device_code: DeviceCode | None = None  # Python programs compile theirs as they go
