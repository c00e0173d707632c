"""Measuring the memory that snapshots keep alive. They share most of it, which counts once."""

import sys
from collections.abc import Iterable
from types import FunctionType, MethodType

import numpy as np

from atlasasm.vector.lanes import Box, Lanes

_ENTRY_BYTES = 250  # what the ledger itself spends on each object
_HOLDERS = (tuple, dict, set, np.ndarray, Lanes, FunctionType, MethodType)


class _Entry:
    __slots__ = ("holders", "parts", "size", "subject")

    def __init__(self, subject: object) -> None:
        self.subject = subject  # which keeps its id from being used again
        self.holders = 1
        self.size = sys.getsizeof(subject) + _ENTRY_BYTES
        if isinstance(subject, Box):
            # It may yet come to hold its ids and their rows.
            self.size += 16 * subject.count
        self.parts = [part for part in _parts(subject) if isinstance(part, _HOLDERS)]


class Ledger:
    """It counts references, so adding or removing costs only as much as is not shared."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self.nbytes = 0

    def add(self, root: object) -> None:
        pending = [root]
        while pending:
            subject = pending.pop()
            if entry := self._entries.get(id(subject)):
                entry.holders += 1
            else:
                entry = self._entries[id(subject)] = _Entry(subject)
                self.nbytes += entry.size
                pending += entry.parts

    def remove(self, root: object) -> None:
        pending = [root]
        while pending:
            entry = self._entries[id(pending.pop())]
            entry.holders -= 1
            if not entry.holders:
                del self._entries[id(entry.subject)]
                self.nbytes -= entry.size
                pending += entry.parts


def _parts(subject: object) -> Iterable[object]:
    if isinstance(subject, tuple):
        return subject
    if isinstance(subject, np.ndarray):
        return (subject.base,)
    if isinstance(subject, dict):
        return subject.values()
    if isinstance(subject, FunctionType):
        return [cell.cell_contents for cell in subject.__closure__ or ()]
    if isinstance(subject, MethodType):
        return (subject.__self__,)
    if isinstance(subject, Lanes) and not isinstance(subject, Box):
        return [part for part in vars(subject).values() if isinstance(part, np.ndarray)]
    return ()
