"""The shape of a launch, as a caller asks for it."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

from atlasasm.support.errors import AtlasError

_Axes = SupportsIndex | Iterable[SupportsIndex]

COMPILE_OPTIONS = ("engine", "threads", "opt", "timeout", "memory_limit", "tune", "backend")
TUNING_SECONDS = 10.0  # unless the caller gives another budget


@dataclass(frozen=True, init=False)
class LaunchConfig:
    """A launch in blocks (`grid`) or in `lanes`. What it leaves out comes from the kernel.

    Each of `grid`, `block` and `lanes` is a number or up to three of them, x first. `shared` is
    the size in bytes of the array `shared`.
    """

    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None
    lanes: tuple[int, int, int] | None
    shared: int

    def __init__(
        self,
        grid: _Axes | None = None,
        block: _Axes | None = None,
        *,
        lanes: _Axes | None = None,
        shared: SupportsIndex | None = 0,
    ) -> None:
        if grid is not None and lanes is not None:
            raise AtlasError("InvalidLaunchConfig", "a launch is given as grid or lanes, not both")
        fields = self.__dict__
        fields["grid"] = None if grid is None else _triple("grid", grid)
        fields["block"] = None if block is None else _triple("block", block)
        fields["lanes"] = None if lanes is None else _triple("lanes", lanes)
        fields["shared"] = 0 if shared is None else _count("shared", shared)


def _triple(name: str, axes: _Axes) -> tuple[int, ...]:
    if type(axes) is int and 0 <= axes < 1 << 64:
        return axes, 1, 1
    counts = [_count(name, axis) for axis in (axes if hasattr(axes, "__iter__") else [axes])]
    if not 1 <= len(counts) <= 3:
        raise AtlasError("InvalidLaunchConfig", f"{name} has 1 to 3 axes, not {len(counts)}")
    return (*counts, 1, 1)[:3]


def _count(name: str, value: Any) -> int:
    if type(value) is int and 0 <= value < 1 << 64:
        return value
    if hasattr(value, "__index__") and 0 <= (count := operator.index(value)) < 1 << 64:
        return count
    message = f"{name} takes whole numbers from 0 to 2^64 - 1, not {value!r}"
    raise AtlasError("InvalidLaunchConfig", message)
