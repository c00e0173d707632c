"""Fat binaries, as an executable's section holds them."""

from atlasasm.emulator.fatbin import best_ptx, read_entries, split_section
from fuzz.mutation import scrambled
from fuzz.outcomes import may_refuse
from helpers.fatbins import CUBIN, entry, fat_binary

STAGES = ("split into entries", "with PTX")
ACCEPTED = "with PTX"

_TEXT = ".version 8.0\n.target sm_80\n.entry k() {\nmma.sync;\nret;\nret;\nret;\nret;\n}\n"


def seeds():
    yield fat_binary(entry("", kind=CUBIN), entry(_TEXT, 80, "zstd"))
    yield fat_binary(entry(_TEXT, 90, "lz4"), entry(_TEXT, 75))
    yield fat_binary(entry(_TEXT, 80, "lz4")) + bytes(8) + fat_binary(entry(_TEXT, 80, "zstd"))


def mutated(data, rng):
    return scrambled(data, rng) if rng.random() < 0.9 else data[: rng.randint(0, len(data))]


def mended(data):
    return data


def check(data):
    with may_refuse():
        parts = [x for x in split_section(data) if list(read_entries(x))]
        yield "split into entries"
        if [best_ptx(part) for part in parts]:
            yield "with PTX"
