"""What `atlas-build` asks of a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atlasasm.compiler.passes import Compilation


class Target(ABC):
    """It supports the `capabilities`, and `requires` these properties of the passes."""

    name: str
    summary: str = ""
    capabilities: Set[str] = frozenset()
    requires: Set[str] = frozenset({"regions", "lean"})

    @abstractmethod
    def emit(self, kernels: Sequence["Compilation"]) -> Mapping[str, str | bytes]:
        """The files of `codegen/NAME/`, by name."""
