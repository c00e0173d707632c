#!/usr/bin/env python3
"""Whether a real hot tier would speed the native engine, where 80% of loads go to 8 classes.

    hot_classes.py [--misses]

Each variant is the code that the engine would have to run. --misses also counts cache misses with
valgrind, which takes ten minutes.
"""

import functools
import math
import re
import subprocess
import sys
import timeit

import numpy as np

import atlasasm

LOADS = 1 << 22
CLASSES, CLASS_BYTES, SLOT_BYTES = 96, 12288, 4096
HOT = np.array([3, 17, 22, 40, 57, 64, 71, 88])
TIER = 93 * CLASS_BYTES  # the copies lie in the last three classes, which no load asks for
SOURCE = """
.in  at    u32[n]
.in  moves u32[288]                 ; for each 4,096 bytes, how far away their copy lies
.in  hot   u32[8]
.out sums  u32[n / 4096]
.grid n / 65536
.block 16                           ; one vector, so that `at` is read in order
.reg i, offset, sum, value, left
{before}
    mad.u64 i, %block, 65536, %lane
    mov.u32 sum, 0
    mov.u32 left, 4095
@next:
    ldg.u32 offset, at[i]
{redirect}
    cvt.u64.u32 offset, offset
    ldg.u32 value, [buf0 + offset]
    add.u32 sum, sum, value
    add.u64 i, i, 16
    loop left, @next
    stg.u32 sums[%gid], sum
"""
REDIRECT = "shr.u32 r0, offset, 12\nldg.u32 r0, moves[r0]\nadd.u32 offset, offset, r0"
# Each block first touches the 512 cache lines of the hot classes.
PREFETCH = """
    mov.u32 left, 31
@touch:
    shr.u32 r0, left, 2
    ldg.u32 r0, hot[r0]
    and.u32 r1, left, 3
    mad.u32 r1, r1, 16, %lane
    mad.u32 r0, r1, 64, r0
    cvt.u64.u32 r0, r0
    ldg.u32 r0, [buf0 + r0]
    stg.u32 sums[%gid], r0
    loop left, @touch
"""
VARIANTS = {
    "as it is": ("", ""),
    "prefetched by each block": (PREFETCH, ""),
    "copied, and each address looked up": ("", REDIRECT),
    "copied, if the lookup cost nothing": ("", ""),
}


class Bench:
    """All variants use the same memory, since where it lies can change a time threefold."""

    def __init__(self):
        rng = np.random.default_rng(0)
        near = rng.choice(HOT, LOADS) * CLASS_BYTES + 4 * rng.integers(0, SLOT_BYTES // 4, LOADS)
        far = 4 * rng.integers(0, TIER // 4, LOADS)
        self.wanted = np.where(rng.random(LOADS) < 0.8, near, far).astype(np.uint32)
        self.at = np.empty_like(self.wanted)
        self.moves = np.zeros(CLASSES * CLASS_BYTES // SLOT_BYTES, np.uint32)
        pool = rng.integers(0, 256, CLASSES * CLASS_BYTES, np.uint8)
        for slot, start in enumerate(HOT * CLASS_BYTES):
            self.moves[start // SLOT_BYTES] = TIER + slot * SLOT_BYTES - start
            pool[TIER + slot * SLOT_BYTES :][:SLOT_BYTES] = pool[start:][:SLOT_BYTES]
        self.backend = atlasasm.Backend("native", threads=1)
        self.backend.copy_to_buffer(0, pool)

    def launch(self, name):
        """It holds until the next is made."""
        is_moved = "cost nothing" in name
        self.at[...] = self.wanted + is_moved * self.moves[self.wanted // SLOT_BYTES]
        before, redirect = VARIANTS[name]
        program = atlasasm.assemble(SOURCE.format(before=before, redirect=redirect))
        kernel = atlasasm.compile(program, backend=self.backend)
        return functools.partial(kernel, at=self.at, moves=self.moves, hot=HOT * CLASS_BYTES)


def misses(name, launches):
    """Of reads, in a first-level cache of 32 KiB and 8 ways, over the whole process."""
    tool = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", "--D1=32768,8,64"]
    command = [*tool, "--cachegrind-out-file=/dev/null", sys.executable, __file__, name, launches]
    report = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return int(re.search(r"D1  misses:.*?([\d,]+) rd", report.stderr)[1].replace(",", ""))


def main():
    bench = Bench()
    if sys.argv[2:]:
        run = bench.launch(sys.argv[1])
        for _ in range(int(sys.argv[2])):
            run()
        return
    assert len({bench.launch(name)().tobytes() for name in VARIANTS}) == 1
    times = dict.fromkeys(VARIANTS, math.inf)
    for name in 10 * list(VARIANTS):
        times[name] = min(times[name], 1e3 * min(timeit.repeat(bench.launch(name), number=1)))
    for name, ms in times.items():
        line = f"{name}: {1e6 * ms / LOADS:.3f} ns a load, {times['as it is'] / ms:.2f}x"
        if "--misses" in sys.argv:
            misses(name, 1)  # valgrind shows another processor, for which it is compiled anew
            more = misses(name, 11) - misses(name, 1)
            line += f", {more / 10 / LOADS:.1%} of loads miss"
        print(line, flush=True)


if __name__ == "__main__":
    main()
