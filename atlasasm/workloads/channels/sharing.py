"""Which memory the stages use besides their tiles. They may share only what none of them writes."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from atlasasm.runtime.arrays import Array, address_of
from atlasasm.support.diagnostics import Location, Note
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.lazy import LAZY_TYPES


@dataclass(slots=True)
class _Use:
    start: int
    stop: int
    stage: int
    writes: bool
    at: Location
    strided: Array | None  # if it leaves gaps between `start` and `stop`


class SharedMemory:
    def __init__(self) -> None:
        # By where the bytes are counted: a lazy array's storage, or None for addresses.
        self._uses: dict[object, list[_Use]] = {}
        self._latest: dict[object, _Use] = {}
        self._written: dict[object, tuple[list[int], list[int]]] = {}

    def use(self, array: Any, stage: int, writes: bool, at: Location, role: object) -> None:
        """The uses with one `role` tend to follow each other in memory, and are then one."""
        space, start, stop, strided = _extent(array)
        latest = self._latest.get(key := (space, stage, writes, id(at), role))
        is_dense = strided is None and latest and latest.strided is None
        if latest and is_dense and start <= latest.stop and latest.start <= stop:
            latest.start, latest.stop = min(start, latest.start), max(stop, latest.stop)
        elif start < stop:
            self._latest[key] = _Use(start, stop, stage, writes, at, strided)
            self._uses.setdefault(space, []).append(self._latest[key])

    def use_whole(self, what: object, stage: int, writes: bool, at: Location) -> None:
        """For state that is not an array, such as a program's variable."""
        if (key := (what, stage, writes)) not in self._latest:
            self._latest[key] = _Use(0, 1, stage, writes, at, None)
            self._uses.setdefault(what, []).append(self._latest[key])

    def check(self, names: Sequence[str]) -> None:
        for space, uses in self._uses.items():
            uses.sort(key=lambda x: x.start)
            open_uses: dict[tuple[int, bool], list[_Use]] = {}
            for use in uses:
                for (stage, writes), others in open_uses.items():
                    if stage != use.stage and (writes or use.writes):
                        others[:] = [x for x in others if x.stop > use.start]
                        for other in (x for x in others if _meet(x, use)):
                            raise sharing_error(names, other, use)
                open_uses.setdefault((use.stage, use.writes), []).append(use)
            stops = itertools.accumulate((x.stop for x in uses if x.writes), max, initial=0)
            self._written[space] = [x.start for x in uses if x.writes], [*stops]

    def may_change(self, array: Any) -> bool:
        """After `check`: whether a stage writes within its bounds."""
        space, start, stop, _ = _extent(array)
        starts, stops = self._written.get(space, ([], [0]))
        return stops[bisect.bisect_left(starts, stop)] > start


def _extent(array: Any) -> tuple[object, int, int, Array | None]:
    space, start = None, 0
    if type(array) in LAZY_TYPES:
        space, start, array = array._storage, array._layout.offset, array._layout.sample
    address = address_of(array)
    start = address if space is None else start
    if array.flags.c_contiguous:
        return space, start, start + array.nbytes, None
    low, high = byte_bounds(array)
    return space, start + low - address, start + high - address, array


def _meet(one: _Use, other: _Use) -> bool:
    if one.strided is None or other.strided is None:
        return True
    return np.shares_memory(one.strided, other.strided)


def sharing_error(names: Sequence[str], *uses: _Use) -> WorkloadError:
    other, writer = sorted(uses, key=lambda x: (x.writes, x.stage))
    name, verb = names[other.stage], "writes" if other.writes else "reads"
    return WorkloadError(
        "InvalidChannel",
        f"{names[writer.stage]} writes memory that {name} {verb}, outside any channel",
        at=writer.at,
        notes=[Note(f"{name} {verb} it here", other.at)],
        hint="stages run at once, so pass it through a channel, or give each its own array",
    )
