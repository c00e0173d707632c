"""Fat binaries, in which nvcc embeds a file's device code once for each architecture.

One is a header and then entries. Each entry has a header of its own, and holds PTX, a cubin or
LTO IR, perhaps compressed. With `-rdc=true`, a program registers a wrapper of version 2, which
lists one fat binary for each object: the linked one has no PTX.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from atlasasm.isa.limits import MAX_SOURCE_BYTES
from atlasasm.support.diagnostics import Diagnostic, listed
from atlasasm.support.errors import AssemblyError

_HEADER = struct.Struct("<IHHQ")  # magic, version, own size, size of the entries
# Kind, own size, padded size, compressed size, architecture, flags, uncompressed size.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_MAGIC = 0xBA55ED50
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000

_ARCHITECTURE = 80  # the emulated GPU's
_TENSOR_CORES = re.compile(r"^\s*\{?\s*(?:w?g?mma|ldmatrix|tcgen05)\.", re.MULTILINE)
# nvcc links libcudadevrt, the runtime for launches from kernels, into every relocatable program.
_DEVICE_RUNTIME = re.compile(r"^\.visible \.func \([^()]*\) cudaLaunchDeviceV2\(", re.MULTILINE)

HOW_TO_EMBED_PTX = (
    "build it with nvcc -arch=compute_80, with no -code or -dlto; "
    "in CMake, set CMAKE_CUDA_ARCHITECTURES to 80-virtual"
)


class Entry(NamedTuple):
    kind: int
    architecture: int  # such as 80
    flags: int
    content: memoryview
    size: int  # once decompressed


def best_ptx(fat_binary: bytes) -> str:
    """The PTX that is likeliest to run. Raises an `AssemblyError` if there is none.

    As a driver would, this takes the newest that is not newer than the GPU, and failing that the
    oldest. But it passes over PTX that uses tensor cores, if other PTX does not.
    """
    entries = list(read_entries(fat_binary))
    ranked = sorted(
        (x for x in entries if x.kind == _PTX),
        key=lambda x: (x.architecture > _ARCHITECTURE, abs(x.architecture - _ARCHITECTURE)),
    )
    if not ranked:
        raise missing_ptx("a file of the program", entries)
    for text in map(_text_of, ranked):
        if not _TENSOR_CORES.search(text):
            return text
    return _text_of(ranked[0])


def linked_ptx(fat_binaries: Iterable[bytes]) -> list[str]:
    """The PTX to link for a relocatable program, from the fat binaries that its wrapper lists."""
    return [text for text in map(best_ptx, fat_binaries) if not _DEVICE_RUNTIME.search(text)]


def lacks_ptx(entries: Iterable[Entry]) -> bool:
    """Whether there is device code, but none of it is PTX."""
    kinds = {x.kind for x in entries}
    return bool(kinds) and _PTX not in kinds


def missing_ptx(name: str, entries: Iterable[Entry]) -> AssemblyError:
    cubins = sorted({x.architecture for x in entries if x.kind == _CUBIN})
    only = f", only machine code for {listed(f'sm_{x}' for x in cubins)}" if cubins else ""
    message = f"{name} has no PTX{only}"
    return AssemblyError(
        [Diagnostic("error", "UnsupportedOperation", message, hint=HOW_TO_EMBED_PTX)]
    )


def split_section(section: bytes) -> Iterator[bytes]:
    """The fat binaries of an ELF section, which the linker has joined with zeros between."""
    start = 0
    while found := re.compile(b"[^\0]").search(section, start):
        start = found.start() + _extent(section, found.start())[1]
        yield section[found.start() : start]


def read_entries(fat_binary: bytes) -> Iterator[Entry]:
    start, end = _extent(fat_binary, 0)
    while start < end:
        if start + _ENTRY.size > end:
            raise _damaged("an entry's header is cut short")
        kind, own, padded, packed, architecture, flags, size = _ENTRY.unpack_from(fat_binary, start)
        if own < _ENTRY.size or start + own + padded > end or packed > padded:
            raise _damaged("an entry's size is wrong")
        content = memoryview(fat_binary)[start + own : start + own + (packed or padded)]
        yield Entry(kind, architecture, flags, content, size)
        start += own + padded


def _extent(data: bytes, start: int) -> tuple[int, int]:
    """Where the entries of the fat binary at `start` begin and end, counted from there."""
    if len(data) - start < _HEADER.size:
        raise _damaged("its header is cut short")
    magic, version, own, size = _HEADER.unpack_from(data, start)
    if magic != _MAGIC or version != 1 or own < _HEADER.size:
        raise _damaged("its header is not one that nvcc writes")
    if start + own + size > len(data):
        raise _damaged("it is cut short")
    return own, own + size


def _text_of(entry: Entry) -> str:
    data = _decompressed(entry) if entry.flags & (_LZ4 | _ZSTD) else bytes(entry.content)
    return data.rstrip(b"\0").decode("utf-8", "replace")


def _decompressed(entry: Entry) -> bytes:
    import cramjam

    if entry.size > MAX_SOURCE_BYTES:
        message = f"the program's PTX is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB"
        raise AssemblyError([Diagnostic("error", "LimitExceeded", message)])
    try:
        if entry.flags & _LZ4:
            return bytes(cramjam.lz4.decompress_block(bytes(entry.content), output_len=entry.size))
        data = bytearray(entry.size)
        return bytes(data[: cramjam.zstd.decompress_into(bytes(entry.content), data)])
    except cramjam.DecompressionError:
        raise _damaged("its PTX cannot be decompressed") from None


def _damaged(reason: str) -> AssemblyError:
    message = f"the program's fat binary is damaged: {reason}"
    return AssemblyError([Diagnostic("error", "InvalidObject", message, hint="build it again")])
