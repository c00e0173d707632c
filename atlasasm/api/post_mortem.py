"""Keeps a launch that has faulted, so that the debugger can replay it.

A launch that does not fault copies nothing, unless a `SavingMonitor` watches it. So by the time of
a fault the launch may have overwritten its own inputs, and then the replay must say so.
"""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from atlasasm.api.monitors import Monitor, MonitoredLaunch, drop_library_frames
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.runtime.arguments import take_array
from atlasasm.runtime.arrays import BYTE, Array, bits_of, zeros
from atlasasm.runtime.boundary import new_boundary_pool
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.pools import Pools
from atlasasm.runtime.snapshots import (
    Snapshot,
    reached_handles,
    read_handles,
    starting_from,
    take_snapshot,
    written_handles,
)
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError, Fault
from atlasasm.support.notebooks import ipython_shell

if TYPE_CHECKING:
    from atlasasm.api.debugger import Debugger, Replay

BUDGET = 256 << 20  # bytes that are copied before a launch, and again at a fault

_MOST_NAMES = 6
_LARGE_COPY = 1 << 20

_large_faults: list["weakref.ref[FaultedLaunch]"] = []  # those with large copies, latest first


class SavingMonitor(Monitor):
    """Copies what each launch may write, up to `budget` bytes, so that a post-mortem is exact."""

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = budget

    @contextlib.contextmanager
    def watch(self, launch: MonitoredLaunch) -> Iterator[None]:
        if launch.stream_part:
            yield
            return
        prepared = launch.prepared
        unknown = written_handles(prepared) - _filled_handles(prepared)
        before = _snapshot_within(self._budget, prepared, unknown)
        try:
            yield
        except Fault as fault:
            keep_launch(fault, prepared, before)
            raise


def keep_launch(
    error: BaseException,
    prepared: PreparedLaunch,
    before: Snapshot | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> None:
    """Let a fault open the debugger on its launch. Call this before the memory changes further.

    `before` is memory from before the launch, and `arguments` are the call's own. A later call for
    the same fault adds what it knows.
    """
    if not isinstance(error, Fault):
        return
    if not isinstance(kept := error._launch, FaultedLaunch):
        error._launch = kept = FaultedLaunch(prepared, error.kind == "SharedMemoryRace", before)
        _release_older(kept)
    elif before:
        kept.restore(before)
    if arguments:
        kept.restore_arguments(arguments)


def _release_older(latest: "FaultedLaunch") -> None:
    """A program may keep many faults, so all but the latest share one budget."""
    if latest.nbytes < _LARGE_COPY:
        return
    room, kept = BUDGET, [latest]
    for older in filter(None, [reference() for reference in _large_faults]):
        if (room := room - older.nbytes) < 0:
            older.release()
        else:
            kept.append(older)
    _large_faults[:] = map(weakref.ref, kept)


class FaultedLaunch:
    """The best that is known of the memory that a launch began with."""

    def __init__(self, prepared: PreparedLaunch, was_refused: bool, before: Snapshot | None):
        self._prepared, self._arguments = prepared, dict[str, Any]()
        self._buffers: dict[int, Array] = {}
        memory, program = prepared.launch.memory, prepared.launch.program
        if program:  # later, it may free the allocations that reports name
            prepared.launch.program = program.frozen()
        self._may_write = set() if was_refused else written_handles(prepared)
        self._written = self._may_write.copy()
        self._unsaved = reached_handles(prepared) - _filled_handles(prepared)
        # That is, a backend's pools and R.
        self._is_state_changed = not was_refused and bool(
            memory.pools or memory.resonance is not None
        )
        self._state: Snapshot | None = None
        if not memory.is_persistent:
            self.restore(_new_machine(prepared))
        if before:
            self.restore(before)
        now = _snapshot_within(BUDGET, prepared, self._unsaved)
        self._buffers |= now.buffers
        self._unsaved -= now.buffers.keys()
        self._state = self._state or now._replace(buffers={})

    @property
    def nbytes(self) -> int:
        return sum(map(len, [*self._buffers.values()]))

    def release(self) -> None:
        """Drop the copies, as if there had been no room for them."""
        dropped, self._buffers = self._buffers.keys(), {}
        self._unsaved |= dropped
        self._written |= self._may_write & dropped

    def restore(self, before: Snapshot) -> None:
        self._buffers |= before.buffers
        self._written -= before.buffers.keys()
        self._unsaved -= before.buffers.keys()
        if before.pools or before.resonance is not None:
            self._state, self._is_state_changed = before._replace(buffers={}), False

    def restore_arguments(self, arguments: Mapping[str, Any]) -> None:
        """A list, or an array that the launch had to copy, is still as it was passed."""
        prepared, self._arguments = self._prepared, dict(arguments)
        if prepared.image.is_cuda:
            return
        for name, buffer in prepared.launcher.buffers.items():
            value, handle = arguments.get(name), prepared.handles[name]
            is_copied = name in prepared.originals and isinstance(value, np.ndarray)
            if handle in self._written and (is_copied or type(value) in (list, tuple, range)):
                with contextlib.suppress(AtlasError, MemoryError):
                    array = take_array(buffer, value, prepared.machine).array
                    self.restore(Snapshot({handle: array.ravel().view(BYTE).copy()}))

    def debug(self, fault: Fault) -> "Debugger":
        from atlasasm.api.debugger import debug

        return debug(self.replay(fault))

    def ipython_traceback(self, fault: Fault) -> list[str]:
        """`%debug` uses the same traceback, so it too opens at the user's call."""
        if not ((shell := ipython_shell()) and (traceback := fault.__traceback__)):
            return [str(fault)]
        drop_library_frames(traceback)
        lines = shell.InteractiveTB.structured_traceback(type(fault), fault, traceback)
        return [*lines, "To debug the kernel, run: import sys; sys.last_value.debug()"]

    def replay(self, fault: Fault) -> "Replay":
        from atlasasm.api.debugger import Replay

        prepared = self._prepared
        self.restore(initial_outputs(prepared))
        assert self._state
        # What was too large to copy is used in place, so the debugger needs its own copy now.
        late = take_snapshot(prepared, self._unsaved).buffers
        start = starting_from(prepared, self._state._replace(buffers={**self._buffers, **late}))
        read, notes = read_handles(prepared), []
        changed = self._names(self._written & read)
        if self._is_state_changed:
            memory = prepared.launch.memory
            changed += ["the pools"] * bool(memory.pools) + ["R"] * (memory.resonance is not None)
        if changed:
            notes.append(
                f"This history may be wrong: the launch both reads and writes {_listed(changed)}, "
                "and the replay starts from what it had left there when it faulted."
            )
        if unsaved := self._names(self._unsaved - self._written):
            notes.append(
                f"The latest fault keeps at most {format_size(BUDGET)}, and earlier ones share as "
                f"much. So the replay starts from the present content of {_listed(unsaved)}. "
                "The history is wrong if that has changed."
            )
        is_exact = not changed and not self._unsaved & read
        if outputs := self._names(self._written - read):
            notes.append(
                f"The launch writes {_listed(outputs)} without reading there. Until the replay "
                "writes such an element, it may show a later value, on which no step depends."
            )
        if notes:
            notes.append(_how_to_be_exact(is_large=bool(self._unsaved), arguments=self._arguments))
        return Replay(start, self._arguments, fault, tuple(notes), is_exact)

    def _names(self, handles: set[int]) -> list[str]:
        image, arrays = self._prepared.image, self._prepared.launch.arrays
        shown = {name: variable.shown_name for name, variable in image.variables.items()}
        # Numba keeps its error codes in variables that have only a mangled name.
        shown |= {x: "the compiler's own variables" for x in shown if shown[x].startswith("_Z")}
        if cuda := image.kernel.cuda:
            shown |= {x.name: x.spelling for x in cuda.arguments}
        names = [shown.get(name, name) for name, x in arrays.items() if x.handle in handles]
        others = handles - {x.handle for x in arrays.values()}
        names += ["memory that it reaches through pointers or handles"] * bool(others)
        return list(dict.fromkeys(names))


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return listed([*names[:_MOST_NAMES], f"{more} more"] if more > 1 else names)


def _how_to_be_exact(is_large: bool, arguments: Mapping[str, Any]) -> str:
    ways = ["call kernel.debug(...) on fresh data"] if arguments else []
    if not is_large:
        ways.append("launch it again inside `with atlasasm.checking():`")
    if not arguments:
        ways.append("run the program under `atlas-cuda --debug`")
    return f"For an exact history, {', or '.join(ways)}."


def _filled_outputs(prepared: PreparedLaunch) -> dict[str, int]:
    """The outputs that a call allocates or clears, each with the bits of its elements."""
    allocated = {name: 0 for name, *_ in prepared.binding.allocated}
    return allocated | prepared.launcher.usage.cleared_outputs


def _filled_handles(prepared: PreparedLaunch) -> set[int]:
    return {prepared.handles[name] for name in _filled_outputs(prepared)}


def initial_outputs(prepared: PreparedLaunch) -> Snapshot:
    """The outputs that a call allocates or clears, as its launch finds them."""
    buffers = {}
    for name, bits in _filled_outputs(prepared).items():
        array = zeros((prepared.arrays[name].size,), prepared.arrays[name].dtype)
        if bits:
            bits_of(array)[...] = bits
        buffers[prepared.handles[name]] = array.view(BYTE)
    return Snapshot(buffers)


def _new_machine(prepared: PreparedLaunch) -> Snapshot:
    """What a launch without a backend finds in the boundary pool, R and the pools."""
    memory = prepared.launch.memory
    return Snapshot(
        {BOUNDARY_HANDLE: new_boundary_pool()} if BOUNDARY_HANDLE in memory.buffers else {},
        None if memory.resonance is None else np.zeros_like(memory.resonance),
        memory.pools and Pools(memory.pools.limit),
    )


def _snapshot_within(budget: int, prepared: PreparedLaunch, handles: Iterable[int]) -> Snapshot:
    """As many of the buffers as fit, from the smallest up."""
    memory = prepared.launch.memory
    chosen = []
    for size, handle in sorted((len(memory.buffers[x].data), x) for x in handles):
        if (budget := budget - size) < 0:
            break
        chosen.append(handle)
    try:
        return take_snapshot(prepared, chosen)
    except MemoryError:
        return Snapshot({})
