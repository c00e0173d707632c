#!/usr/bin/env python3
"""Large kernels: how long they take to compile, and whether each instruction gets slower.

    large.py [--threads N] [SHAPE ...]

For each shape it prints the seconds from the source of 4,000 instructions to the end of the first
call, and the time for each instruction at 8,000 over that at 1,000. Both should be 2 at most.
"""

import argparse
import os
import random
import runpy
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import listings
import numpy as np

import atlasasm

LANES = 1 << 16
ROOM = listings.MOST_OFFSET
ROUND = 8  # about so many instructions go with each access


def assembly(count, access):
    """A chain of arithmetic, with the lines of `access` in each round."""
    rng = random.Random(0)
    lines = [f".in x f32[n + {ROOM}]", f".out y f32[n + {ROOM}]", ".lanes n"]
    lines += ["cvt.u32.u64 r0, %gid", "mov.u32 r1, r0"]
    lines += [f"ldg.f32 r{n}, x[%gid + {n}]" for n in range(4, 9)]
    for number in range(count // ROUND):
        lines += [line.format(offset=rng.randrange(ROOM), odd=2 * number + 1) for line in access]
        for step in range(ROUND - len(access)):
            total, other = 5 + step % 4, 4 + step % 4
            lines.append(f"mad.f32 r{total}, r{total}, {rng.uniform(-0.4, 0.4):.3f}, r{other}")
    return "\n".join([*lines, "stg.f32 y[%gid], r8", ""])


def python_source(count):
    rng = random.Random(0)
    lines = [
        "from atlasasm.lang import *",
        '@kernel(lanes="n")',
        f'def long(x: In[f32, "n + {ROOM}"], y: Out[f32, "n + {ROOM}"]):',
        "    i = global_id()",
        "    a = b = x[i]",
    ]
    for _ in range(count // ROUND):
        lines.append(f"    a = a * {rng.uniform(-0.4, 0.4):.3f} + x[i + {rng.randrange(ROOM)}]")
        lines.append("    b = (b * 0.25 + a) * 0.5 - a")
    return "\n".join([*lines, "    y[i] = b", ""])


def cuda_source(count):
    rng = random.Random(0)
    lines = [
        "__global__ void chain(const float *x, float *y, int n) {",
        "    int i = blockIdx.x * blockDim.x + threadIdx.x;",
        "    if (i >= n) return;",
        "    float a = x[i], b = a;",
    ]
    for offset in rng.sample(range(ROOM), count // ROUND):
        lines.append(f"    a = a * {rng.uniform(-0.4, 0.4):.3f}f + x[i + {offset}];")
        lines.append("    b = ((b * 0.25f + a) * 0.5f - a) * 0.5f + fminf(a, b) * 0.125f;")
    return "\n".join([*lines, "    y[i] = b;", "}", ""])


_INDEX = ["mad.u32 r1, r1, 1664525, {odd}", "shr.u32 r2, r1, 20"]
SHAPES = {
    "mixed": (".atl", partial(listings.atlas_listing, branches=False)),
    "branches": (".atl", listings.atlas_listing),
    "loads": (".atl", partial(assembly, access=["add.u32 r2, r0, {offset}", "ldg.f32 r4, x[r2]"])),
    "stores": (".atl", partial(assembly, access=["stg.f32 y[%gid + {offset}], r8"])),
    "gathers": (".atl", partial(assembly, access=[*_INDEX, "ldg.f32 r4, x[r2]"])),
    "scatters": (".atl", partial(assembly, access=[*_INDEX, "stg.f32 y[r2], r8"])),
    "python": (".py", python_source),
    "cuda": (".cu", cuda_source),
}


def measured(shape, count, threads):
    """The seconds until the first call has ended, and those of a later call."""
    suffix, source = SHAPES[shape]
    x = np.random.default_rng(0).random(LANES + ROOM, np.float32)
    arguments = {"x": x, "y": np.zeros_like(x)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{shape}{suffix}")
        path.write_text(source(count))
        start = time.perf_counter()
        program = runpy.run_path(path)["long"].program if suffix == ".py" else atlasasm.load(path)
    kernel = atlasasm.compile(program, engine="native", threads=threads)
    if suffix == ".cu":
        kernel, arguments["n"] = kernel[LANES // 256, 256], LANES
    kernel(**arguments)
    first = time.perf_counter() - start
    return first, min(timeit.repeat(partial(kernel, **arguments), number=1, repeat=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if unknown := [x for x in options.shapes if x not in SHAPES]:
        parser.error(f"no shape is named {unknown[0]}")
    os.environ["ATLAS_CACHE_DIR"] = ""
    print(f"{'':10}{'compiling 4,000':>16}{'ps for each at 1,000':>22}{'at 8,000':>10}{'ratio':>7}")
    for shape in options.shapes or SHAPES:
        try:
            times = {n: measured(shape, n, options.threads) for n in (1000, 4000, 8000)}
        except atlasasm.AtlasError as error:  # CUDA C++ needs NVRTC
            print(f"{shape:10}skipped: {str(error).splitlines()[0]}")
            continue
        small, large = (times[n][1] / n / LANES * 1e12 for n in (1000, 8000))
        row = f"{times[4000][0]:14.2f} s{small:22.1f}{large:10.1f}{large / small:7.2f}"
        print(f"{shape:10}{row}", flush=True)


if __name__ == "__main__":
    main()
