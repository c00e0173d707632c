"""Notices when recording a workload takes longer than it saves. It is then called plainly."""

from collections.abc import Iterable
from typing import Any

import numpy as np

LARGE_BYTES = 1 << 20  # fusing or tiling launches on more may save what it costs to record them

_NEW_CALLS = 16  # in a row, each of which records new tasks
_PLAIN_LAUNCHES = 256  # in one call
_PLAIN_CALLS = 64  # then one is recorded again, since the workload's use may have changed


class Gains:
    """Of one workload. A race between threads can only cost time."""

    def __init__(self) -> None:
        self.is_certain = False  # it has had a large task, or a pipeline
        self.new_calls = self.plain_calls = self._most_bytes = 0

    def note_call(self, arguments: Iterable[Any], is_new: bool, plain_launches: int) -> None:
        self.new_calls = self.new_calls + 1 if is_new else 0
        is_wasted = self.new_calls >= _NEW_CALLS or plain_launches >= _PLAIN_LAUNCHES
        if is_wasted and not self.is_certain:
            self.plain_calls, self._most_bytes = _PLAIN_CALLS, 2 * _bytes_of(arguments)

    def skips(self, arguments: Iterable[Any]) -> bool:
        """Whether to call the function plainly, while there are `plain_calls` left."""
        self.plain_calls = max(self.plain_calls - 1, 0)
        return not self.is_certain and _bytes_of(arguments) <= max(self._most_bytes, LARGE_BYTES)


def _bytes_of(arguments: Iterable[Any]) -> int:
    return sum(x.nbytes for x in arguments if isinstance(x, np.ndarray))
