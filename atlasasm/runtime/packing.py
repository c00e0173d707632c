"""Packs the 64-bit argument words that compiled code takes, and unpacks those of its faults."""

import array
import contextlib
import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.abi import BUFFER_FIELDS, CACHE_LINE, Argument, BufferState, FaultSite
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.launch import BufferMemory, Launch
from atlasasm.runtime.sums import ACCUMULATOR_BYTES

_USUAL_CACHE_BYTES = 32 << 20
_LEAST_CACHE_BYTES = 8 << 20
_NEVER = Type.u64.mask  # as the mask of the addresses whose stores bypass the cache

_Reader = Callable[[Launch], int]


@functools.cache
def _cache_bytes() -> int:
    """The size of the largest cache that one core uses."""
    sizes = [_USUAL_CACHE_BYTES]
    with contextlib.suppress(OSError, ValueError):
        paths = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = [int(path.read_text().strip().removesuffix("K")) << 10 for path in paths] or sizes
    return max(*sizes, _LEAST_CACHE_BYTES)


def _streaming(keys: Sequence[str | int], launch: Launch) -> int:
    """Stores bypass the cache where the launch's own buffers would flush it anyway."""
    buffers, size = launch.memory.buffers, 0
    for key in keys:
        if buffer := buffers.get(key if isinstance(key, int) else launch.arrays[key].handle):
            size += len(buffer.data)
    is_large = size > _LEAST_CACHE_BYTES // 2 and size > _cache_bytes() * 0.75
    return CACHE_LINE - 1 if is_large else _NEVER


_FIELDS: dict[str, Callable[[BufferMemory], int]] = {
    "base": lambda buffer: address_of(buffer.data),
    "size": lambda buffer: len(buffer.data),
    "state": lambda buffer: BufferState.WRITABLE if buffer.writable else BufferState.READ_ONLY,
}
_LAUNCH_WORDS: dict[str, _Reader] = {
    "origin": lambda launch: launch.origin,
    "shared_bytes": lambda launch: launch.shared_bytes,
    "resonance": lambda launch: address_of(np.asarray(launch.memory.resonance)),
    "prints": lambda launch: address_of(np.asarray(launch.memory.prints)),
    "resonance_sum": lambda launch: struct.unpack("Q", struct.pack("d", launch.resonance_sum))[0],
}


class ArgumentPacker:
    def __init__(self, arguments: Sequence[Argument]) -> None:
        streaming = functools.partial(_streaming, [x.key for x in arguments if x.kind == "base"])
        self._readers = [streaming if x.kind == "streaming" else _reader(x) for x in arguments]
        kinds = [argument.kind for argument in arguments]
        self.table_words = [kinds.index(k) for k in ("table", "table_rows") if k in kinds]

    def pack(self, launch: Launch) -> tuple[list[int], object]:
        """The words, and what must stay alive for as long as they are used."""
        words = [read(launch) for read in self._readers]
        if not self.table_words:
            return words, None
        address, rows = self.table_words
        if kept := launch.memory.table:
            words[address], words[rows] = kept.address, kept.rows
            return words, None
        table = handle_table(launch.memory.buffers)
        words[address], words[rows] = table.buffer_info()[0], len(table) // len(BUFFER_FIELDS)
        return words, table


def accumulator_bytes(arguments: Sequence[Argument], launch: Launch) -> dict[int, int]:
    """The size of the zeroed memory that each `sums` argument points to, by its position."""
    return {
        place: ACCUMULATOR_BYTES * math.prod(launch.arrays[str(key)].shape)
        for place, (kind, key, _) in enumerate(arguments)
        if kind == "sums"
    }


def _reader(argument: Argument) -> _Reader:
    kind, key, axis = argument
    name = str(key)
    match kind:
        case "scalar":
            return lambda launch: launch.scalars[name]
        case "handle":
            return lambda launch: launch.arrays[name].handle
        case "dimension":
            return lambda launch: launch.arrays[name].shape[axis]
        case "grid":
            return lambda launch: launch.geometry.grid[axis]
        case "extent":
            return lambda launch: launch.geometry.extent[axis]
        case "table" | "table_rows" | "sums":
            return lambda _launch: 0  # `pack` makes the table once, and `LaunchRecord` the sums
    if kind in _LAUNCH_WORDS:
        return _LAUNCH_WORDS[kind]
    field = _FIELDS[kind]
    if isinstance(key, str):
        return lambda launch: field(launch.memory.buffers[launch.arrays[name].handle])
    return lambda launch: field(buffer) if (buffer := launch.memory.buffers.get(key)) else 0


def fault_values(site: FaultSite, words: Sequence[int]) -> tuple[int, ...]:
    """`Stop.values`, from the words that a fault site has reported."""
    return tuple(
        int(value_of(word, Type.i64 if signed else Type.u64)) + offset
        for word, (signed, offset) in zip(words, site.values, strict=False)
    )


def handle_table(
    buffers: dict[int, BufferMemory], base_of: Callable[[BufferMemory], int] = _FIELDS["base"]
) -> "array.array[int]":
    """A buffer's row is its handle modulo the number of rows, chosen so that none clash."""
    counts = (len(buffers) + 1 + step * step for step in itertools.count())
    rows = next(n for n in counts if len({handle % n for handle in buffers}) == len(buffers))
    width = len(BUFFER_FIELDS)
    table = array.array("Q", bytes(8 * width * rows))
    for handle, buffer in buffers.items():
        row = [handle, base_of(buffer), *(_FIELDS[field](buffer) for field in BUFFER_FIELDS[2:])]
        table[handle % rows * width : (handle % rows + 1) * width] = array.array("Q", row)
    return table
