"""The memory for windows, which a plan's steps share and keep between runs.

A buffer's base is shifted so that a window stands for it, but inactive lanes read anywhere in the
buffer. So address space is reserved on both sides. No stray store could get past that, either.
"""

import contextlib
import mmap
from collections.abc import Iterator

import numpy as np

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.pools import reserved_pages

_HUGE_PAGE_BYTES = 2 << 20
_LEAST_FOR_HUGE_PAGES = 256 << 10


class _Reservation:
    def __init__(self, size: int, margin: int) -> None:
        self.size, self.margin = size, margin
        try:
            self._pages = reserved_pages(size + 2 * (margin + _HUGE_PAGE_BYTES))
        except OSError:
            raise MemoryError from None
        start = address_of(np.frombuffer(self._pages, np.uint8))
        self.address = start + margin + -(start + margin) % _HUGE_PAGE_BYTES
        # Small pages fall into the cache's sets unevenly.
        if size >= _LEAST_FOR_HUGE_PAGES and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
            with contextlib.suppress(OSError):
                self._pages.madvise(advice, self.address - start, size + -size % _HUGE_PAGE_BYTES)


class Scratch:
    """Threads may borrow at once, and then each has memory of its own."""

    def __init__(self) -> None:
        self._idle: list[_Reservation] = []

    @contextlib.contextmanager
    def lent(self, count: int, size: int, reach: int) -> Iterator[range]:
        """The addresses of `count` pieces, for windows on arrays of up to `reach` bytes."""
        pitch = size + CACHE_LINE
        try:
            held = self._idle.pop()
        except IndexError:
            held = _Reservation(count * pitch, reach)
        if held.size < count * pitch or held.margin < reach:
            held = _Reservation(max(held.size, count * pitch), max(held.margin, reach))
        yield range(held.address, held.address + count * pitch, pitch)
        self._idle.append(held)
