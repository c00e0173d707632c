"""Copies of memory at many moments, which share the pages that did not change.

Memory goes by its address in this process, so a view, a device pointer and a tensor all find the
same bytes. Nothing here keeps the program's arrays alive.
"""

import ctypes
import weakref
from typing import Any, NamedTuple

import numpy as np

from atlasasm.runtime.arrays import Array, address_of

PAGE_BYTES = 1 << 14
_ZEROS = bytes(PAGE_BYTES)
_REFERENCE_BYTES = 8


class Span(NamedTuple):
    """`rows` runs of `width` bytes, which start `pitch` bytes apart."""

    address: int
    width: int
    rows: int = 1
    pitch: int = 0

    @classmethod
    def of(cls, data: Array) -> "Span":
        """Of flat bytes, or of rows of bytes."""
        if data.flags.c_contiguous:
            return cls(address_of(data), data.nbytes)
        return cls(address_of(data), data.shape[1], len(data), data.strides[0])

    def index_of(self, address: int) -> int | None:
        """The position of a byte among those of the span, if it is one of them."""
        distance = address - self.address
        row, column = divmod(distance, self.pitch) if self.pitch else (0, distance)
        is_inside = 0 <= row < self.rows and 0 <= column < self.width
        return row * self.width + column if is_inside else None

    def address_at(self, index: int) -> int:
        row, column = divmod(index, self.width)
        return self.address + row * self.pitch + column

    @property
    def end(self) -> int:
        return self.address + (self.rows - 1) * self.pitch + self.width


class SavedBytes(NamedTuple):
    """The bytes from `address` up to `end`, as they were. The pages start at `first`."""

    address: int
    end: int
    first: int
    pages: tuple[bytes, ...]
    block: object  # keeps its pages at hand for a later copy of the same memory

    def at(self, address: int) -> int:
        number, offset = divmod(address - self.first, PAGE_BYTES)
        return self.pages[number][offset]

    def array(self) -> Array:
        """A read-only copy."""
        data = np.frombuffer(b"".join(self.pages), np.uint8)
        return data[self.address - self.first : self.end - self.first]


_Key = tuple[int, int, int]  # the id of an owner, and the address and size of its memory


class _Block:
    """All the memory of one owner, with each page as it was when last saved."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.memory = memoryview((ctypes.c_char * span.width).from_address(span.address))
        self.pages: dict[int, bytes] = {}
        self.nbytes = 0
        self.last: SavedBytes | None = None
        self.private: Span | None = None  # the part that changes only when we are told
        self.may_have_changed = True


class MemorySaver:
    """It holds one copy of the live memory that it has seen. `take_cost` tells of all the rest."""

    def __init__(self) -> None:
        self._live: dict[_Key, _Block] = {}
        self._blocks: weakref.WeakValueDictionary[Span, _Block] = weakref.WeakValueDictionary()
        self._ended: list[tuple[_Key, bool]] = []  # the collector may add to it at any moment
        self._cost = 0

    def take_cost(self) -> int:
        """The bytes that only older copies have come to hold since the last call."""
        cost, self._cost = self._cost, 0
        return cost

    def take_freed(self) -> list[Span]:
        """What NumPy or torch has freed since the last call. Call it before each `save`."""
        freed = []
        while self._ended:
            key, was_owner = self._ended.pop(0)
            block = self._live.pop(key)
            block.last = block.private = None
            self._cost += block.nbytes
            self._blocks[block.span] = block
            freed += [block.span] * was_owner
        return freed

    def mark_private(self, data: Array) -> None:
        """From now on these bytes change only where `mark_changed` is called."""
        self._block_of(data).private = Span.of(data)

    def is_private(self, data: Array) -> bool:
        return self._block_of(data).private is not None

    def mark_changed(self, data: Array) -> None:
        self._block_of(data).may_have_changed = True

    def save(self, data: Array) -> SavedBytes:
        """Flat bytes, or the whole stretch that holds some rows."""
        block, span = self._block_of(data), Span.of(data)
        last = block.last if block.last and block.last[:2] == (span.address, span.end) else None
        if last and not block.may_have_changed and span == block.private:
            return last
        origin, memory, pages = block.span.address, block.memory, block.pages
        numbers = range((span.address - origin) // PAGE_BYTES, -((origin - span.end) // PAGE_BYTES))
        for number in numbers:
            now = memory[number * PAGE_BYTES : (number + 1) * PAGE_BYTES]
            old = pages.get(number)
            if old is None and _ZEROS.startswith(now):
                pages[number], last = _ZEROS, None
            elif old is None or not old.startswith(now):  # it is `memcmp`, which `==` is not
                pages[number], last = now.tobytes(), None
                if old is None or old is _ZEROS:
                    block.nbytes += len(now)
                else:
                    self._cost += len(now)
        if last is None:
            first = origin + numbers.start * PAGE_BYTES
            kept = tuple(map(pages.__getitem__, numbers))
            last = SavedBytes(span.address, span.end, first, kept, block)
            self._cost += _REFERENCE_BYTES * len(block.last.pages) if block.last else 0
        block.last, block.may_have_changed = last, False
        return last

    def _block_of(self, data: Array) -> _Block:
        owner, address, size, frees = _owner_of(data)
        if (block := self._live.get(key := (id(owner), address, size))) is None:
            # Other memory may come in a new array for each launch.
            block = self._blocks.pop(Span(address, size), None) or _Block(Span(address, size))
            self._cost -= block.nbytes
            self._live[key] = block
            weakref.finalize(owner, self._ended.append, (key, frees)).atexit = False
        return block


def _owner_of(data: Array) -> tuple[object, int, int, bool]:
    """What holds all of its memory, that memory's address and size, and whether it frees it."""
    owner = data
    link: Any = data.base
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = link if link.flags.forc else owner
        elif hasattr(link, "untyped_storage"):  # a tensor
            storage = link.untyped_storage()
            return storage, storage.data_ptr(), storage.nbytes(), True
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    address = address_of(owner)
    size = owner.nbytes if owner.flags.forc else Span.of(owner).end - address
    return owner, address, size, owner.flags.owndata
