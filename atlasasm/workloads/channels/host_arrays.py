"""Keeps host code from changing a NumPy array that a recorded call has yet to use."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, address_of
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.channels.sites import user_frames, variables_of
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.storage import is_immutable


class HostArrays:
    """It makes them read-only. Checksums catch a change through a view that it has not found."""

    def __init__(self) -> None:
        self._frozen: dict[int, Array] = {}
        self._unfrozen: dict[int, Array] = {}
        self._checksums: dict[object, tuple[Array, int, Location]] = {}

    def __bool__(self) -> bool:
        return bool(self._frozen)

    def watch(self, array: Array, at: Location) -> None:
        if is_immutable(array):
            return
        key = address_of(array), array.nbytes, array.flags.c_contiguous or array.strides
        if key not in self._checksums:
            self._checksums[key] = array, _checksum(array), at
        owner = _owner(array)
        if id(owner) in self._frozen:
            self._frozen[id(array)] = array  # a view of a frozen array is born read-only
            array.flags.writeable = False
        elif id(owner) not in self._unfrozen:
            named = (x for frame in user_frames() for x in variables_of(frame).values())
            views = [x for x in named if issubclass(type(x), np.ndarray) and _owner(x) is owner]
            found = {id(x): x for x in (owner, array, *views)}
            if all(x.flags.writeable for x in found.values()) and _can_thaw(owner):
                self._frozen |= found
                for x in found.values():
                    x.flags.writeable = False
            else:  # a view that the user has made read-only must stay so
                self._unfrozen[id(owner)] = owner

    def is_writable(self, array: Array) -> bool:
        """Once it has been released."""
        return bool(array.flags.writeable) or id(array) in self._frozen

    def release(self) -> None:
        for array in self._frozen.values():  # an owner comes before its views
            array.flags.writeable = True
        self._frozen.clear()
        self._unfrozen.clear()

    def check(self) -> None:
        while self._checksums:
            array, checksum, at = self._checksums.popitem()[1]
            if _checksum(array) != checksum:
                raise change_error("host code changes an array after it is used here", at)


def change_error(message: str, at: Location | None) -> WorkloadError:
    hint = "a stage's calls run only when all stages have ended, so give each a new array"
    return WorkloadError("HostCode", f"in a stage, {message}", at=at, hint=hint)


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _can_thaw(owner: Array) -> bool:
    """NumPy will not make an array writable again whose memory is, for example, a tensor's."""
    try:
        owner.flags.writeable = True
    except ValueError:
        return False
    return True


def _checksum(array: Array) -> int:
    checksum = 0
    for part in _contiguous_parts(array):
        checksum = zlib.crc32(part.reshape(-1).view(BYTE), checksum)
    return checksum


def _contiguous_parts(array: Array) -> Iterator[Any]:
    if array.flags.c_contiguous:
        return iter([array])
    parts = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"])
    return map(np.ascontiguousarray, parts)
