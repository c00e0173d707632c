"""The code for accesses in a large kernel: its results, its faults, and how it grows."""

import dataclasses
import functools
import random
import re
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.targets.llvm import processors
from atlasasm.targets.llvm.printer import render_llvm
from helpers.engines import PLAINEST, C, Setup, assert_same_outcome, compacted, outcome, ready

ROOM = 40
# A block is one gang, so that every engine finds the same fault first.
HEAD = f""".in x u32[m]
.in flags u32[n]
.out y u32[rows, n + {ROOM}]
.param start u32
.lanes n
.block 16
add.u64 r10, %gid, 0
cvt.u32.u64 r11, %gid
add.u32 r11, r11, start
cvt.i32.u64 r12, %gid
mov.u32 r0, 1
mov.u32 r1, 2
mov.u32 r2, 3
ldg.u32 r3, flags[%gid]
setne.u32 p0, r3, 0
"""


def access(rng, row, start):
    """Lines that read x at about the lane's place, or that use the lane's item in a row of y."""
    k, value = rng.randrange(ROOM), f"r{rng.randrange(3)}"
    narrow = f"add.u32 r6, r11, {(k - start) % (1 << 32)}"
    loads = (
        f"ldg.u32 r4, x[%gid + {k}]",
        f"ldg.u32 r4, [x + %gid*4 + {4 * k}]",
        f"add.u64 r5, r10, {k}\nldg.u32 r4, x[r5]",
        f"{narrow}\nldg.u32 r4, x[r6]",
        f"{narrow}\ncvt.u64.u32 r5, r6\nldg.u32 r4, [x + r5*4 + {4 * (k % 2)}]",
        f"sub.i32 r7, r12, {-k}\nldg.u32 r4, x[r7]",
        f"ldg.u32 r4, x[%block + {k}]",
        f"and.u32 r6, {value}, 31\nldg.u32 r4, x[r6 + {k % 8}]",
        f"ldg.u32 r4, y[{rng.randrange(row + 1)}, %gid + 3]",
    )
    if rng.random() < 0.3:
        return f"stg.u32 y[{row}, %gid + 3], {value}"
    return f"{rng.choice(loads)}\nmad.u32 {value}, {value}, 31, r4"


def random_program(seed):
    rng = random.Random(seed)
    # With the second, the 32-bit sum wraps inside a gang, and the constants bring it back.
    start, rows = rng.choice([0, (1 << 32) - 21]), 60
    lines = [access(rng, row, start) for row in range(rows)]
    first, last = sorted(rng.sample(range(rows), 2))
    lines[first:last] = ["bra.p0 @joined", *lines[first:last], "@joined:"]
    lines += [f"stg.u32 y[{rows + k}, %gid], r{k}" for k in range(3)]
    return atlasasm.assemble(HEAD + "\n".join(lines)), {"start": start, "rows": rows + 3}


@functools.lru_cache(maxsize=1)
def launches(seed):
    """Full and partial gangs, with room to spare, with none, and with too little."""
    (program, fixed), rng, found = random_program(seed), np.random.default_rng(seed), []
    for n, m in (64, 200), (37, 37 + ROOM), (37, 30 + ROOM), (64, 70), (48, 20):
        for flags in np.zeros(n, np.uint32), rng.integers(0, 2, n, np.uint32):
            found.append(fixed | {"x": rng.integers(0, 1 << 32, m, np.uint32), "flags": flags})
    return program, [(each, outcome(PLAINEST, program, each)) for each in found]


def registers_of(size):
    def changed(options, *_):
        return dataclasses.replace(options, vector_bytes=size)

    return mock.patch.object(processors, "with_registers", changed)


@pytest.mark.parametrize(
    ("seed", "setup"), [(0, C), *((x, Setup("native")) for x in range(4))], ids=str
)
def test_batches_give_the_results_and_faults_of_each_access(seed, setup, monkeypatch, tmp_path):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))
    program, cases = launches(seed)
    assert {type(expected) for _, expected in cases} == {str, dict}
    # Vectors of 64 bytes come with masked stores.
    with ready(setup), compacted(), registers_of(64 if seed % 2 else 32):
        for arguments, expected in cases:
            assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")


def test_a_lane_whose_index_wraps_faults_among_merged_checks():
    """In lane 0 the third sum wraps. As an exact integer, that index would be in bounds."""
    loads = (f"add.u32 r1, r0, {k % (1 << 32)}\nldg.u32 r2, x[r1 + 9]\n" for k in (0, 5, -1, 2))
    source = ".in x u32[m]\n.out y u32[n]\n.lanes n\ncvt.u32.u64 r0, %gid\n" + "".join(loads)
    with compacted(), pytest.raises(atlasasm.Fault) as caught:
        kernel = atlasasm.compile(
            atlasasm.assemble(source + "stg.u32 y[%gid], r2"), engine="native"
        )
        kernel(x=np.zeros(1000, np.uint32), n=256)
    assert (caught.value.kind, caught.value.lane, caught.value.line) == ("BufferOutOfBounds", 0, 10)


def module_of(line, count):
    lines = [".in x u32[m]", ".out y u32[m]", ".lanes m", "ldg.u32 r0, x[%gid]", "mov.u32 r1, r0"]
    lines += (f"{line.format(k)}\nmad.u32 r0, r0, 3, r1" for k in range(count))
    kernel = atlasasm.assemble("\n".join([*lines, "stg.u32 y[%gid], r0"]))._launcher(None).kernel
    unit = compile_kernel(kernel, Specialisation((64, 1, 1), True), {"gangs"}, CompileOptions())
    return render_llvm(unit)[0]


@pytest.mark.parametrize(
    ("line", "most_blocks"),
    [
        ("ldg.u32 r1, x[%gid + {}]", 0.6),
        ("stg.u32 y[%gid + {}], r0", 0.3),
        ("ldg.u32 r1, x[r0 + {}]", 1.1),
        ("stg.u32 y[r0 + {}], r0", 0.2),
    ],
)
def test_an_access_in_a_large_kernel_costs_few_blocks_and_no_function(line, most_blocks):
    small, large = (module_of(line, count) for count in (100, 200))
    assert large.count(":\n") - small.count(":\n") <= 100 * most_blocks
    assert len({*re.findall(r"@access\d+", large)}) == len({*re.findall(r"@access\d+", small)})


@pytest.mark.parametrize(("vector_bytes", "width"), [(32, 16), (64, 32)])
def test_a_long_chain_gets_two_registers_for_each_value(vector_bytes, width):
    chain = ".for i = 0, 400\nmad.u32 r0, r0, r0, i\n.endfor\n"
    source = f".out y u32[n]\n.lanes n\ncvt.u32.u64 r0, %gid\n{chain}stg.u32 y[%gid], r0"
    kernel = atlasasm.assemble(source)._launcher(None).kernel
    options = CompileOptions(vector_bytes=vector_bytes, most_vector_bytes=1)
    unit = compile_kernel(kernel, Specialisation((64, 1, 1), True), {"gangs"}, options)
    assert unit.ir.width == width


def test_accesses_of_one_shape_share_their_slow_path():
    text = module_of("ldg.u32 r1, x[%gid + 1{}]", 9)
    calls = re.findall(r"call \w+ (@access\d+)", text)
    assert max(map(calls.count, calls)) >= 9
