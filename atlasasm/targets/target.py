"""The interface between `atlas-build` and a target. Plug-ins rely on its public names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atlasasm.compiler.ir.printer import Listing
    from atlasasm.compiler.pipeline import Compilation


class TargetKernel:
    """One kernel, after the passes that its target requires."""

    def __init__(self, unit: "Compilation", /) -> None:
        self._unit = unit

    @property
    def name(self) -> str:
        return self._unit.kernel.image.kernel.name

    @property
    def block(self) -> tuple[int, int, int]:
        """The lanes of a block along x, y and z."""
        return self._unit.launch.block

    @property
    def needs(self) -> frozenset[str]:
        """The capabilities that it uses."""
        from atlasasm.compiler.capabilities import needs

        return frozenset(needs(self._unit))

    @property
    def lowerings(self) -> Mapping[str, str]:
        """The text that each intrinsic has for the target, by the name in its operations."""
        target = self._unit.options.targets[0]
        return {
            x.name: x.lowerings[target]
            for x in self._unit.kernel.intrinsics
            if target in x.lowerings
        }

    @property
    def code(self) -> "Listing":
        """The operations of each basic block, by its label."""
        from atlasasm.compiler.ir.printer import list_blocks

        return list_blocks(self._unit.ir, self._unit.lines)


class Target(ABC):
    """`capabilities` are what it supports. `requires` names the IR properties that it needs."""

    name: str
    summary: str = ""
    capabilities: Set[str] = frozenset()
    requires: Set[str] = frozenset({"regions", "lean"})

    @abstractmethod
    def emit(self, kernels: Sequence[TargetKernel]) -> Mapping[str, str | bytes]:
        """The files of `codegen/NAME/`, by name."""
