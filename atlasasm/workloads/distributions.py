"""How an array is shared out among the blocks of a launch."""

import operator
from dataclasses import dataclass

from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import listed

MERGES = ("add", "min", "max", "and", "or", "xor")


@dataclass(frozen=True)
class Split:
    """Each block uses its own part along an axis, and reads up to `halo` more on each side."""

    axis: int = 0
    halo: int = 0

    def __post_init__(self) -> None:
        for name in ("axis", "halo"):
            value = getattr(self, name)
            if isinstance(value, bool) or not hasattr(value, "__index__"):
                raise ArgumentError(f"the {name} of a Split is an integer, not {value!r}")
            object.__setattr__(self, name, operator.index(value))
        if self.halo < 0:
            raise ArgumentError(f"the halo of a Split is at least 0, not {self.halo}")

    def __str__(self) -> str:
        return f"split along axis {self.axis}" + f" with a halo of {self.halo:,}" * bool(self.halo)


@dataclass(frozen=True)
class Replicated:
    """Any block may use any part, so the array exists whole."""

    def __str__(self) -> str:
        return "replicated"


@dataclass(frozen=True)
class Partial:
    """Each block adds its share by atomics. The array is complete only when all are merged."""

    operation: str = "add"

    def __post_init__(self) -> None:
        if not isinstance(self.operation, str) or self.operation not in MERGES:
            choices = listed(map(repr, MERGES), "or")
            raise ArgumentError(f"a Partial is merged by {choices}, not {self.operation!r}")

    def __str__(self) -> str:
        return f"partial under {self.operation}"


Distribution = Split | Replicated | Partial
