"""Keeping a memory-mapped array out of this process's memory once it has been passed."""

import mmap

import numpy as np

_EVERY_BYTES = 8 << 20


class PageReleaser:
    """It does nothing for other arrays, nor for a private mapping, which would lose its changes."""

    def __init__(self, array: object) -> None:
        self._mapping, self._touched, is_shared = None, 0, False
        while isinstance(array, np.ndarray):
            is_shared = isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
            array = array.base
        if is_shared and isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping = array

    def count(self, touched: int) -> None:
        self._touched += touched
        if self._mapping is not None and self._touched >= _EVERY_BYTES:
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._touched = 0
