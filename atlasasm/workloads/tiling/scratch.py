"""The memory for windows, which all plans share and keep between runs.

A buffer's base is shifted so that a window stands for it, but inactive lanes read anywhere in the
buffer. So address space is reserved on both sides. No stray store could get past that, either.
"""

import contextlib
import mmap
import sys

import numpy as np

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.budget import resource_limits
from atlasasm.runtime.pools import reserved_pages

_HUGE_PAGE_BYTES = 2 << 20
_LEAST_FOR_HUGE_PAGES = 256 << 10
_MOST_KEPT_BYTES = 8 << 20  # for a thread. Larger windows gain nothing from the cache


class _Reservation:
    def __init__(self, size: int, margin: int) -> None:
        self.size, self.margin = size, margin
        self._pages = reserved_pages(size + 2 * (margin + _HUGE_PAGE_BYTES))
        start = address_of(np.frombuffer(self._pages, np.uint8))
        self.address = start + margin + -(start + margin) % _HUGE_PAGE_BYTES
        # Small pages fall into the cache's sets unevenly.
        if size >= _LEAST_FOR_HUGE_PAGES and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
            with contextlib.suppress(OSError):
                self._pages.madvise(advice, self.address - start, size + -size % _HUGE_PAGE_BYTES)


_idle: list[_Reservation] = []  # each thread that calls at once needs its own


class Scratch:
    """`count` pieces of `size` bytes, for windows on arrays of up to `reach` bytes.

    It raises `OSError` if address space is short.
    """

    def __init__(self, count: int, size: int, reach: int) -> None:
        pitch = size + CACHE_LINE
        try:
            held = _idle.pop()
        except IndexError:
            held = _Reservation(count * pitch, reach)
        if held.size < count * pitch or held.margin < reach:
            held = _Reservation(max(held.size, count * pitch), max(held.margin, reach))
        self._held = held
        self.addresses = range(held.address, held.address + count * pitch, pitch)

    def release(self) -> None:
        """Under `ulimit -v`, the margins would take room from the caller's arrays."""
        if self.addresses.step <= _MOST_KEPT_BYTES and all(
            limit == sys.maxsize for limit in resource_limits()
        ):
            _idle.append(self._held)
