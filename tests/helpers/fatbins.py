"""Fat binaries, laid out as nvcc's are."""

import struct

import cramjam

PTX, CUBIN = 1, 2
_COMPRESSORS = {
    None: (0, bytes),
    "lz4": (0x2000, lambda data: cramjam.lz4.compress_block(data, store_size=False)),
    "zstd": (0x8000, cramjam.zstd.compress),
}


def entry(text, architecture=80, compression=None, kind=PTX):
    flag, compress = _COMPRESSORS[compression]
    data = text.encode() + b"\0"
    packed = bytes(compress(data))
    padded = packed + bytes(-len(packed) % 8)
    sizes = (len(packed), len(data)) if flag else (0, 0)
    fields = kind, 0x101, 80, len(padded), sizes[0], architecture, 0x11 | flag, sizes[1]
    return struct.pack("<HHIQI8xI8xQ8xQ16x", *fields) + padded


def fat_binary(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
