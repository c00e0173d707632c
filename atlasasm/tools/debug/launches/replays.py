"""Saved launches on the vector engine, where `why` goes on when a value is older than a launch."""

import gc
import time
import weakref
from collections import deque
from collections.abc import Callable

from atlasasm.engines.vector.events import Area
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.launches.log import LaunchLog, SavedLaunch
from atlasasm.tools.debug.launches.stores import StoreFinder
from atlasasm.tools.debug.launches.trail import Store, Trail
from atlasasm.tools.debug.provenance import ValueOrigin
from atlasasm.tools.observe.records import Datum, TypedAddress

_KEPT_REPLAYS = 4  # between two questions. One answer may always use as many, whatever they take
_TIMELINE_SHARE = 8  # a replay's snapshots get this fraction of the budget
_LEAST_BUDGET = 64 << 20  # for replays, which would be slow without snapshots
_PROGRESS_SECONDS = 1.0
# What to say of an item that nothing in the log has touched, by the role of its array.
_UNTOUCHED = dict.fromkeys(("variable", "readonly"), "its first value: no launch had written it")
_UNTOUCHED["out"] = "no launch had written it"


class _NoRoomError(Exception):
    """The answer so far holds all the replays that there is room for."""


class Replay:
    """A debugger on a saved launch. Nothing that it does reaches the program."""

    def __init__(self, replays: "Replays", saved: SavedLaunch, debugger: Debugger) -> None:
        self.saved, self._replays, self.debugger = saved, replays, debugger
        self.debugger.past, self.debugger.shows_prints = self, False
        self.search = self.debugger.origin_search()
        self.end: int | None = None  # its last step's time, once it has run so far

    @property
    def nbytes(self) -> int:
        buffers = sum(x.end - x.address for x in self.saved.before.values())
        return 2 * buffers + self.debugger.timeline.history_bytes

    def follow(self, origin: ValueOrigin) -> None:
        """Find where an item came from that this launch started with."""
        self._replays.follow(self, origin)

    def start_search(self, *, to_enter: bool) -> None:
        self._replays.start_search(needs_whole=to_enter)

    def interrupt(self) -> None:
        self._replays.interrupt()


class Replays:
    """Opens the launches of a log as `why` needs them, and keeps the last few."""

    def __init__(
        self,
        log: LaunchLog,
        debuggee_of: Callable[[PreparedLaunch], Debuggee],
        on_slow: Callable[[SavedLaunch], None],
    ) -> None:
        self.log, self._debuggee_of, self._on_slow = log, debuggee_of, on_slow
        # By the launch's position, and the block if only one runs.
        self._open = weakref.WeakValueDictionary[tuple[int, int | None], Replay]()
        self._recent: deque[Replay] = deque(maxlen=_KEPT_REPLAYS)
        self._stores = StoreFinder(self._keeps_going)
        self._needs_whole = False
        self.budget = max(log.budget, _LEAST_BUDGET)
        self._interrupted = False
        self._progress_due = 0.0

    def debuggee(self, saved: SavedLaunch) -> Debuggee:
        return self._debuggee_of(saved.restored())

    def visit(self, saved: SavedLaunch) -> Replay:
        """A replay for the user, who may edit it, at its start."""
        return Replay(self, saved, Debugger(self.debuggee(saved), self.budget))

    def hand_over(self, replay: Replay) -> None:
        """The user may edit it from now on, so searches get another."""
        del self._open[replay.saved.position, None]
        if replay in self._recent:
            self._recent.remove(replay)

    def forget(self) -> None:
        """Free the memory of the replays, as the program goes on."""
        self._recent.clear()
        self._open.clear()

    def start_search(self, *, needs_whole: bool) -> None:
        self._needs_whole = needs_whole
        self._interrupted, self._progress_due = False, time.monotonic() + _PROGRESS_SECONDS
        for replay in self._open.values():
            replay.debugger.timeline.interrupted = False
            replay.search.forget_tree()

    def interrupt(self) -> None:
        self._interrupted = True
        for reference in self._open.valuerefs():
            if replay := reference():
                replay.debugger.timeline.interrupted = True

    def follow(self, reader: Replay, origin: ValueOrigin) -> None:
        item = origin.storage
        assert isinstance(item, TypedAddress)
        handle = int(item.area.key)
        if handle not in reader.saved.before or reader.saved.clears(handle):
            return
        trail = Trail(self.log, reader.saved, handle, item.offset, item.type.size)
        try:
            for store in trail.stores():
                if found := self._write_in_one_block(store, origin) or self._write(store, origin):
                    origin.launch, origin.storage, origin.time = (
                        found.launch,
                        found.storage,
                        found.time,
                    )
                    origin.is_folded = store.launch.is_in_library
                    origin.write, origin.notes = found.write, [*trail.copies, *found.notes]
                    return
                if store.is_certain:
                    reason = _why_not(store.launch)
                    trail.ending = f"changed by {store.launch}, but not in its replay: {reason}"
                    break
        except _NoRoomError:
            maybe = "" if store.is_certain else "perhaps "
            trail.ending = (
                f"{maybe}from {store.launch}, but --history has no room for another replay"
            )
        role = reader.debugger.catalog.by_area[item.area].role
        origin.notes = [*trail.copies, trail.ending or _UNTOUCHED.get(role, "from the host")]

    def _write_in_one_block(self, store: Store, read: ValueOrigin) -> ValueOrigin | None:
        """A shortcut through a long launch, if the likely block does leave the value."""
        if self._needs_whole or (store.launch.position, None) in self._open:
            return None
        block = self._stores.likely_block(
            store.launch, store.handle, store.offset + store.inside[0]
        )
        if block is None:
            return None
        return self._find_write(self._replay(store.launch, block), store, read)

    def _write(self, store: Store, read: ValueOrigin) -> ValueOrigin | None:
        offsets = (store.offset + index for index in store.inside)
        if store.is_certain or self._stores.stores_to(store.launch, store.handle, offsets):
            return self._find_write(self._replay(store.launch, None), store, read)
        return None

    def _find_write(self, replay: Replay, store: Store, read: ValueOrigin) -> ValueOrigin | None:
        """The item that was read, as the earlier launch has it, if its replay writes that."""
        assert isinstance(read.storage, TypedAddress)
        timeline, compiler = replay.debugger.timeline, replay.debugger.compiler
        if replay.end is None:
            timeline.run(lambda: self._keeps_going(store.launch))
            if self._interrupted:
                raise InterruptError
            replay.end = timeline.time
        item = TypedAddress(Area("buffer", store.handle), 0, store.offset, read.storage.type)
        replay.search.find_write(found := ValueOrigin(read.name, read.value, item, replay.end))
        if not (found.write and (written := found.write.record.address)):
            return None
        found.launch, pc = replay, found.write.record.pc
        if (written.offset, written.type.size) == (item.offset, item.type.size):
            found.storage, name = written, compiler.item_name(written, pc)
            found.notes = [note for note in found.notes if note != f"which wrote {name}"]
            is_typed = compiler.catalog.by_area[item.area].role != "numbered"
            if isinstance(compiler, CExpressionCompiler):
                is_typed = is_typed or bool(compiler.access(item.area, item.offset, 1, pc))
            has_name = is_typed and not store.launch.is_in_library
            found.notes[:0] = [f"written as {name}"] * (has_name and name != read.name)
        timeline.seek(replay.end)
        data, left = timeline.memory.bytes_of(item.area), bytearray(store.value)
        for index in store.inside:
            left[index] = data[store.offset + index]
        if left != store.value:
            if timeline.only_block is not None:
                return None
            if store.launch.ending == "faulted" and not store.is_certain:
                return None  # the program's own run did not come so far
            shown = compiler.item_value(item, Datum(item.type, int.from_bytes(left, "little")), pc)
            found.notes.append(f"but this replay leaves {shown}: {_why_not(store.launch)}")
        return found

    def _replay(self, saved: SavedLaunch, block: int | None) -> Replay:
        if (replay := self._open.get((saved.position, block))) is None:
            if self._is_full():
                self._recent.clear()
                gc.collect()
                if self._is_full():
                    raise _NoRoomError
            debugger = Debugger(self.debuggee(saved), self.budget // _TIMELINE_SHARE, block)
            replay = self._open[saved.position, block] = Replay(self, saved, debugger)
        if replay not in self._recent:
            self._recent.append(replay)
        return replay

    def _is_full(self) -> bool:
        replays = list(self._open.values())
        return len(replays) >= _KEPT_REPLAYS and sum(x.nbytes for x in replays) > self.budget

    def _keeps_going(self, saved: SavedLaunch) -> bool:
        if (now := time.monotonic()) > self._progress_due:
            self._progress_due = now + _PROGRESS_SECONDS
            self._on_slow(saved)
        return not self._interrupted


def _why_not(launch: SavedLaunch) -> str:
    if launch.ending == "faulted":
        return "the launch faulted, and other blocks ran on meanwhile"
    return "the result depends on the order of atomics, or on a race"
