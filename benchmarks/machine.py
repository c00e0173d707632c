#!/usr/bin/env python3
"""What the engines get out of the machine: threads, memory, single instructions and pools.

Needs numba.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import compare
import numpy as np
import peers

import atlasasm

ADD = Path(__file__).resolve().parents[1] / "examples" / "vector_add.atl"
COPY = ".in x u32[n]\n.out y u32[n]\n.lanes n\nldg.u32 r0, x[%gid]\nstg.u32 y[%gid], r0"
ROUNDS = 256
# Each is run `ROUNDS` times by each lane, on the result of the round before.
CHAINS = {
    "add.f32": ("f32", "add.f32 r0, r0, 1.5"),
    "mul.u32 and xor": ("u32", "mul.u32 r0, r0, r0\nxor.u32 r0, r0, r9"),
    "div.f32": ("f32", "div.f32 r0, 3, r0"),
    "sin.f32": ("f32", "sin.f32 r0, r0"),
    "add.f64": ("f64", "add.f64 r0, r0, 1.5"),
    "pool.store and pool.load": ("u32", "pool.store.u32 r8, 4, r0\npool.load.u32 r0, r8, 4"),
}
SIMULATED = """
import time, numpy as np
from numba import cuda
@cuda.jit
def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]
a, b, c = np.ones((3, 16384), np.float32)
start = time.perf_counter()
add[64, 256](a, b, c)
print(time.perf_counter() - start)
assert (c == 2).all()
"""
PEAK_MEMORY = """
import re, sys, numpy as np, atlasasm
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
program = atlasasm.assemble('''
    .out y u8[n]
    .grid n / 256
    .block 256
    .shared s u32[256]
    popc.u32 r0, %gid
    sts.u32 s[%lane], r0
    bar.sync 0
    cvt.u8.u32 r0, r0
    stg.u8 y[%gid], r0
''')
kernel, y = atlasasm.compile(program, engine=sys.argv[1]), np.ones(1 << 26, np.uint8)
kernel(y=y[:256])
before = peak()
kernel(y=y[: 1 << int(sys.argv[2])])
print(peak() - before)
"""


def least_ms(**runs):
    for run in runs.values():
        run()
    return {name: times[0] for name, times in peers.race(runs).items()}


def printed_by(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | variables))


def threads():
    cores = len(os.sched_getaffinity(0))
    counts = sorted({*(1 << power for power in range(cores.bit_length())), cores})
    for name in ("mandelbrot", "hash"):
        program = atlasasm.load(compare.KERNELS / f"{name}.atl")
        arguments = compare.arguments(name, peers.WORKLOADS[name].inputs())
        kernels = {str(n): atlasasm.compile(program, engine="native", threads=n) for n in counts}
        out = kernels["1"](**arguments)
        ms = least_ms(**{n: functools.partial(k, out=out, **arguments) for n, k in kernels.items()})
        speeds = ", ".join(f"{n}: {ms['1'] / ms[n]:.2f}x" for n in ms)
        print(f"{name} by threads: {speeds}")


def bandwidth(n=1 << 25):
    x, y = peers.aligned(np.arange(n, dtype=np.uint32)), peers.empty(n, np.uint32)
    runs = {"np.copyto": lambda: np.copyto(y, x)}
    for title, options in {
        "native, one thread": {"engine": "native", "threads": 1},
        "native": {"engine": "native"},
        "vector": {"engine": "vector"},
    }.items():
        runs[title] = functools.partial(
            atlasasm.compile(atlasasm.assemble(COPY), **options), x=x, y=y
        )
    speeds = (f"{title} {2 * x.nbytes / ms / 1e6:.1f}" for title, ms in least_ms(**runs).items())
    print(f"GB/s, copying {x.nbytes >> 20} MiB: {', '.join(speeds)}")


def instructions(lanes=1 << 15):
    for title, (type_, lines) in CHAINS.items():
        before, after = ("pool.alloc r8, 8", "pool.free r8") if "pool" in title else ("", "")
        program = atlasasm.assemble(
            f".out y {type_}[{lanes}]\n.lanes {lanes}\n{before}\ncvt.{type_}.u64 r0, %gid\n"
            f"mov.u32 r9, {ROUNDS - 1}\n@again:\n{lines}\nloop r9, @again\n{after}\n"
            f"stg.{type_} y[%gid], r0"
        )
        ms = least_ms(
            **{x: atlasasm.compile(program, engine=x, threads=1) for x in ("native", "vector")}
        )
        times = (f"{engine} {1e6 * ms[engine] / lanes / ROUNDS:.3g}" for engine in ms)
        print(f"ns for each lane, one thread, {title}: {', '.join(times)}")


def vector_add():
    kernels = {x: atlasasm.compile(atlasasm.load(ADD), engine=x) for x in ("native", "vector")}
    for n in (4096, 16384):
        a, b, c = np.ones((3, n), np.float32)
        ms = least_ms(**{x: functools.partial(k, a=a, b=b, c=c) for x, k in kernels.items()})
        print(
            f"vector add at n = {n:,}, in ms: native {ms['native']:.4f}, vector {ms['vector']:.4f}"
        )
    simulated = 1e3 * printed_by(SIMULATED, NUMBA_ENABLE_CUDASIM="1")
    ratio = simulated / ms["vector"]
    print(f"vector against Numba's CUDA simulator: {ratio:,.0f}x ({simulated:,.0f} ms)")


def memory():
    for engine in ("native", "vector"):
        sizes = (
            f"2^{power} {printed_by(PEAK_MEMORY, engine, power):.1f}" for power in (20, 23, 26)
        )
        print(f"MiB beyond the buffers, {engine}, by lanes: {', '.join(sizes)}")


def main():
    for measure in (threads, bandwidth, instructions, vector_add, memory):
        measure()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
