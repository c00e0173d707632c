"""Copies of a launch's memory, so that the debugger can run it again later."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.runtime.arrays import Array, aligned_copy
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.pools import Pools


class Snapshot(NamedTuple):
    """Some of a launch's memory, as it was at one moment."""

    buffers: Mapping[int, Array]  # the bytes, by handle
    resonance: Array | None = None
    pools: Pools | None = None


def reached_handles(prepared: PreparedLaunch) -> set[int]:
    """The launch's own buffers, and any others of the machine that it may access."""
    usage, launch = prepared.launcher.usage, prepared.launch
    if usage.reaches_any_buffer:
        return set(launch.memory.buffers)
    return {*_handles(launch, launch.arrays), *(prepared.other_buffers or ())}


def read_handles(prepared: PreparedLaunch) -> set[int]:
    """The buffers that the launch may read."""
    usage, launch = prepared.launcher.usage, prepared.launch
    if usage.loads_anywhere:
        return set(launch.memory.buffers)
    return _handles(launch, usage.loaded_arrays)


def written_handles(prepared: PreparedLaunch) -> set[int]:
    """The buffers whose bytes the launch may change, such as an input that is also its output."""
    usage, launch = prepared.launcher.usage, prepared.launch
    buffers = launch.memory.buffers
    if usage.stores_anywhere:
        written = {handle for handle, buffer in buffers.items() if buffer.writable}
    else:
        written = _handles(launch, usage.changed_buffers | usage.written_variables)
    return written | {
        handle
        for handle in reached_handles(prepared) - written
        if any(np.may_share_memory(buffers[handle].data, buffers[x].data) for x in written)
    }


def _handles(launch: Launch, names: Iterable[str]) -> set[int]:
    return {launch.arrays[name].handle for name in names if name in launch.arrays}


def take_snapshot(prepared: PreparedLaunch, handles: Iterable[int]) -> Snapshot:
    """Copy these buffers, and R and the pools if the kernel uses them."""
    memory, on_host = prepared.launch.memory, prepared.machine.on_host
    return Snapshot(
        {handle: aligned_copy(on_host(memory.buffers[handle].data)) for handle in handles},
        None if memory.resonance is None else memory.resonance.copy(),
        memory.pools and memory.pools.copy(),
    )


def starting_from(prepared: PreparedLaunch, snapshot: Snapshot) -> PreparedLaunch:
    """The launch for the debugger, with the snapshot in place of that part of its memory.

    Buffers that it cannot reach are left out, and it has no timeout. No engine may run it.
    """
    memory = prepared.launch.memory
    kept = {*reached_handles(prepared), *snapshot.buffers}
    buffers = {
        handle: buffer._replace(data=snapshot.buffers.get(handle, buffer.data))
        for handle, buffer in memory.buffers.items()
        if handle in kept
    }
    memory = dataclasses.replace(
        memory,
        buffers=buffers,
        resonance=memory.resonance if snapshot.resonance is None else snapshot.resonance,
        pools=snapshot.pools or memory.pools,
        device_buffers=None,
        table=None,
    )
    launch = dataclasses.replace(prepared.launch, memory=memory, timeout=None)
    return dataclasses.replace(prepared, _launch=launch)
