"""Following an item of memory back through the log, to the launches that may have written it."""

from collections.abc import Iterator
from typing import NamedTuple

from atlasasm.runtime.budget import format_size
from atlasasm.tools.debug.launches.log import HostCall, LaunchLog, SavedLaunch
from atlasasm.tools.debug.launches.pages import SavedBytes

_MOST_COPIES = 4  # that are listed


class Store(NamedTuple):
    """A launch that may have written the item, and that left it with the value in question."""

    launch: SavedLaunch
    handle: int
    offset: int
    value: bytes
    inside: range  # the bytes of the item that lie in this buffer
    is_certain: bool  # as it changed the item


class Trail:
    """Where an item that a launch started with has been.

    The host may change an array with no call, so each saved copy on the way must hold the value.
    """

    def __init__(
        self, log: LaunchLog, reader: SavedLaunch, handle: int, offset: int, size: int
    ) -> None:
        saved = reader.before[handle]
        self._log, self._position, self._address = log, reader.position, saved.address + offset
        self._value = bytes(saved.at(self._address + index) for index in range(size))
        self._copies: list[str] = []
        self.ending: str | None = None  # where it came from, if not from a launch

    @property
    def copies(self) -> list[str]:
        """The copies that it has been followed through, latest first."""
        notes = [f"copied by {call}" for call in self._copies]
        if (more := len(notes) - _MOST_COPIES) > 1:
            notes[_MOST_COPIES - 1 : -1] = [f"through {more:,} more copies"]
        return notes

    def stores(self) -> Iterator[Store]:
        """Latest first. If they run out, `ending` is set, unless nothing has touched the item."""
        for entry in self._log.before(self._position):
            if isinstance(entry, SavedLaunch):
                yield from self._pass_launch(entry)
            else:
                self.ending = self._pass_call(entry)
            if self.ending:
                return
        if not self._log.is_whole:
            budget = format_size(self._log.budget)
            self.ending = f"older than the history, which --history limits to {budget}"

    def _pass_launch(self, launch: SavedLaunch) -> Iterator[Store]:
        address, size = self._address, len(self._value)
        holders = {
            handle: range(max(x.address - address, 0), min(x.end - address, size))
            for handle, x in launch.before.items()
            if x.address < address + size and address < x.end
        }
        for handle, inside in holders.items():
            if not self._is_in(launch.after.get(handle) or launch.before[handle], inside):
                self.ending = f"changed by the host after {launch}"
                return
        written = [handle for handle in holders if handle in launch.after]
        for handle in written:
            before, inside = launch.before[handle], holders[handle]
            has_changed = not self._is_in(before, inside)
            if launch.ending == "stopped":
                doubt = "" if has_changed else "perhaps "
                self.ending = f"{doubt}written by {launch}, which did not finish"
                return
            is_certain = has_changed and handle == written[-1]
            yield Store(launch, handle, address - before.address, self._value, inside, is_certain)
        if any(map(launch.clears, written)):
            self.ending = f"cleared at the start of {launch}"

    def _is_in(self, saved: SavedBytes, inside: range) -> bool:
        return all(saved.at(self._address + index) == self._value[index] for index in inside)

    def _pass_call(self, entry: HostCall) -> str | None:
        target, size = entry.target, len(self._value)
        if not (target.address < self._address + size and self._address < target.end):
            return None
        places = {
            i: at for i in range(size) if (at := target.index_of(self._address + i)) is not None
        }
        if not places:
            return None
        if entry.kind == "free":  # so this is another array, which has the same address
            return "from the host"
        if entry.kind == "allocate":
            if entry.is_private:
                return f"never written since {entry.call}"
            who = "changed by the host" if any(self._value) else "0 from the start or from the host"
            return f"{who}: no launch has written it since {entry.call}"
        partly = "partly " * (len(places) < size)
        if entry.source is None:
            what = "filled" if entry.kind == "fill" else "copied from the host"
            if entry.kind == "fill" and len({self._value[index] for index in places}) > 1:
                return f"changed by the host after {entry.call}"
            since = "" if entry.is_private else ", unless the host has changed it since"
            return f"{partly}{what} by {entry.call}{since}"
        sources = {index: entry.source.address_at(at) for index, at in places.items()}
        if (was := entry.content) and any(was.at(x) != self._value[i] for i, x in sources.items()):
            return f"changed by the host after {entry.call}"
        if partly or sources[size - 1] - sources[0] != size - 1:
            return f"partly copied by {entry.call}"
        self._address = sources[0]
        self._copies.append(entry.call)
        return None
