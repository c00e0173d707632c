"""What a workload's function has in place of arrays."""

from typing import Any, Protocol

import numpy as np

from atlasasm.runtime.arrays import Array, Shape


class Recording(Protocol):
    def flush(self) -> None:
        """Run the launches that are recorded."""


class LazyArray:
    __slots__ = "__weakref__", "dtype", "memory", "name", "number", "recording", "shape"

    def __init__(
        self, recording: Recording, name: str, dtype: np.dtype[Any], shape: Shape, memory: Any
    ) -> None:
        self.recording, self.name, self.dtype, self.shape = recording, name, dtype, shape
        self.memory: Array | None = memory
        self.number = -1  # in the graph that is being recorded

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self.recording.flush()
        return np.array(self.memory, dtype, copy=copy)
