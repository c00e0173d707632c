"""Whatever the bytes, a reader gives a module or an `AtlasError`, in bounded memory.

Random damage is in tests/fuzz.
"""

import json
import random
import struct
import tracemalloc
from pathlib import Path

import pytest

from atlasasm.objects.crate import write_crate
from atlasasm.objects.elf import container
from atlasasm.objects.link import InputFile, build
from atlasasm.support.errors import AssemblyError
from helpers.objects import archive_of, assemble, object_of

SAMPLES = Path(__file__).parent / "samples"
SMALL = object_of("exit")
CRATE = (SAMPLES / "crate.bin").read_bytes()


def message(data):
    with pytest.raises(AssemblyError) as caught:
        build([InputFile("x.ato", data)])
    assert caught.value.kind == "InvalidObject"
    return caught.value.message


@pytest.mark.parametrize("data", [SMALL, CRATE], ids=["object", "crate"])
def test_every_truncation_says_so(data):
    for size in range(2, len(data)):
        assert "cut short" in message(data[:size]), size


def test_every_changed_byte_is_noticed():
    for at in range(len(SMALL)):
        assert message(SMALL[:at] + bytes([SMALL[at] ^ 0x10]) + SMALL[at + 1 :]).startswith("x.ato")


def test_a_truncated_archive_says_so():
    data = archive_of({"//": b"a_rather_long_name.ato/\n", "/0": SMALL, "#1/4": b"b.o\0" + SMALL})
    assert "cut short" in message(data[:-30])
    assert "cut short" in message(data[:30])


def overlapping_constants():
    contents = container.unpack(object_of(".const c u8 = 1\n.func f\n.end"))
    count, size = 2000, 1 << 18
    contents.symbols[:] = [
        container.ElfSymbol("c", container.OBJECT, False, ".rodata", 0, size)
    ] * count
    constants = [{"symbol": number + 1, "type": "u8"} for number in range(count)]
    contents.sections[".atlas.module"] = json.dumps({"constants": constants}).encode()
    contents.sections[".rodata"] = bytes(size)
    return container.pack(contents)


def with_text(section, text):
    contents = container.unpack(SMALL)
    contents.sections[section] = text
    return container.pack(contents)


def endless_chain():
    contents = container.unpack(SMALL)
    expansions = [{"kind": "macro", "row": row} for row in range(5000)]
    document = {"files": [{}], "expansions": expansions}
    contents.sections[".atlas.sources"] = json.dumps(document).encode()
    rows = (struct.pack("<5I", 0, 1, 1, 1, number) for number in range(5000))
    contents.sections[".atlas.lines"] = b"".join(rows)
    return container.pack(contents)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (overlapping_constants, "c is misplaced"),
        (endless_chain, "chain of expansions is too long"),
        (lambda: with_text(".atlas.module", b"[" * 100_000), "not JSON"),
        (lambda: with_text(".atlas.module", b"9" * 100_000), "not JSON"),
        (lambda: with_text(".text", b""), "lies outside its section"),
        (lambda: struct.pack("<QI", 2**24 - 1, 29), "cut short"),
        (lambda: struct.pack("<QIQ", 1, 26, 2**63), "cut short"),
        (lambda: struct.pack("<QQ", 0, 2**64 - 1), "cut short"),
        (lambda: SMALL + b"\n", "bytes instead of"),
    ],
)
def test_a_small_file_cannot_ask_for_much(make, problem):
    data = make()
    tracemalloc.start()
    try:
        assert problem in message(data)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "is empty"),
        (b"\x93NUMPY\x01\x00v\x00{'descr': '<f4'", "is a NumPy array"),
        (b"PK\x03\x04\x14\0", "is a zip or .npz file"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"!<thin>\n", "thin archive"),
        (bytes(4096), "only zero bytes"),
        (b"\x7fELF\x02\x01\x01" + bytes(9) + b"\1\0\x3e\0" + bytes(200), "of machine code"),
        (random.Random(0).randbytes(4000), "is a binary file"),
        (struct.pack("<64f", *range(64)), "is a binary file"),
        (struct.pack("<64i", *range(64)), "is a binary file"),
        (b"\x02", "is a binary file"),
        ("exit\n".encode("utf-16-le"), "UTF-16 without"),
        (struct.pack("<QI", 0xFEFF, 29), "cut short"),
        (write_crate(assemble("exit\n" * ord(";")))[:100], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_identified(data, problem):
    assert problem in message(data)


@pytest.mark.parametrize(
    "data",
    [
        b"exit",
        b"exit\n\x1a",
        "exit".encode("utf-16"),
        "\ufeffexit".encode("utf-16-be"),
        "exit".encode("utf-32"),
        b"; \0\0\0\0\0\0\0\0\0\0 \x01\x02\xff\nexit",
        b";\0\0\0\0\0\0\0 nothing\nexit",
        b"exit // " + bytes(range(14, 256)) * 40,
    ],
)
def test_source_is_never_taken_for_a_binary(data):
    assert build([InputFile("x.ato", data)]).module.bodies == assemble("exit").bodies
