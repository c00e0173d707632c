"""A handle table that is kept up to date, so that no launch has to pack one."""

import array

from atlasasm.runtime.abi import BUFFER_FIELDS, SMALL_BUFFER_BYTES, BufferState
from atlasasm.runtime.arrays import DATA_POINTERS, POINTER_BYTES, Array

_WIDTH = len(BUFFER_FIELDS)
_HANDLE, _BASE, _SIZE, _STATE = map(BUFFER_FIELDS.index, ("handle", "base", "size", "state"))
_MISSING, _READ_ONLY, _WRITABLE = map(int, BufferState)


class HandleTable:
    """A buffer's row is its handle modulo `rows`. The owner chooses handles whose rows are free."""

    def __init__(self, rows: int) -> None:
        self._start(rows)
        self.huge_buffers = 0  # compiled code must know if there are any

    def _start(self, rows: int) -> None:
        self.rows, self._words = rows, array.array("Q", bytes(8 * _WIDTH * rows))
        self.address = self._words.buffer_info()[0]

    def is_free(self, handle: int) -> bool:
        return self._words[handle % self.rows * _WIDTH + _STATE] == _MISSING

    def add(self, handle: int, data: Array, writable: bool) -> None:
        """The owner keeps `data` alive until it removes the handle."""
        words, start = self._words, handle % self.rows * _WIDTH
        words[start + _HANDLE] = handle
        words[start + _BASE] = DATA_POINTERS[id(data) // POINTER_BYTES]
        words[start + _SIZE] = len(data)
        words[start + _STATE] = _WRITABLE if writable else _READ_ONLY
        self.huge_buffers += len(data) >= SMALL_BUFFER_BYTES

    def remove(self, handle: int) -> None:
        words, start = self._words, handle % self.rows * _WIDTH
        self.huge_buffers -= words[start + _SIZE] >= SMALL_BUFFER_BYTES
        words[start + _SIZE], words[start + _STATE] = 0, _MISSING

    def grow(self) -> None:
        """Handles that differ modulo n also differ modulo 2n, so none come to clash."""
        old = self._words
        self._start(2 * self.rows)
        for start in range(0, len(old), _WIDTH):
            if old[start + _STATE] != _MISSING:
                to = old[start + _HANDLE] % self.rows * _WIDTH
                self._words[to : to + _WIDTH] = old[start : start + _WIDTH]
