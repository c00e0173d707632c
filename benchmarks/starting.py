#!/usr/bin/env python3
"""What it costs to assemble, compile, start and call, each as a ratio to a peer in the same run.

Needs numba and GNU as, and for one row the extra `cuda`.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import listings
import numpy as np
import peers

import atlasasm
from atlasasm import lang
from atlasasm.lang import In, Out, f32, global_id

HERE = Path(__file__).resolve().parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
SAXPY = HERE.parent / "examples" / "saxpy.atl"

# A child's peak memory starts at its parent's, so the parent must be a small one.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""
# Each prints the seconds to its first result, once a first small kernel has loaded the compiler.
ATLAS_COMPILES = """
import sys, time, atlasasm, compare, peers
atlasasm.compile(atlasasm.assemble("exit"), engine="native")()
name = sys.argv[1]
arguments = compare.arguments(name, peers.WORKLOADS[name].inputs(256))
start = time.perf_counter()
atlasasm.compile(atlasasm.load(compare.KERNELS / f"{name}.atl"), engine="native")(**arguments)
print(time.perf_counter() - start)
"""
NUMBA_COMPILES = """
import sys, time, numba, peers
peers.parallel(lambda x: x + x)(peers.empty(4))
work = peers.WORKLOADS[sys.argv[1]]
data = work.inputs(256)
start = time.perf_counter()
work.peers["numba"](*data)
print(time.perf_counter() - start)
"""
CUDA_SAXPY = """
__global__ void saxpy(int n, float a, const float *x, const float *y, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}
"""


def process(*command):
    """Its seconds, and the most memory that it held, in KiB."""
    printed = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
    return tuple(map(float, printed.split()))


def least_seconds(commands, rounds):
    times = [[process(*command)[0] for command in commands] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def report(title, ours, theirs, unit="s"):
    print(f"{title}: {ours / theirs:.2f}x  ({ours:.3g} against {theirs:.3g} {unit})", flush=True)


def assembling(folder):
    (folder / "a.atl").write_text(listings.atlas_listing(100_000))
    (folder / "x86.s").write_text(listings.x86_listing(100_000))
    commands = [
        (SCRIPTS / "atlas-as", folder / "a.atl", "-o", folder / "a.ato"),
        ("as", folder / "x86.s", "-o", folder / "x86.o"),
    ]
    report("atlas-as on 100,000 lines, against GNU as", *least_seconds(commands, 5))


def starting(folder):
    run = (SCRIPTS / "atlas-run", SAXPY, "x=range:8", "y=ones:8")
    commands = {
        "atlas-run of a small example": run,
        "atlas-run of it natively, cached": (*run, "--engine", "native"),
        "atlas-as of it": (SCRIPTS / "atlas-as", SAXPY, "-o", folder / "a.ato"),
    }
    *ours, numpy = least_seconds([*commands.values(), (sys.executable, "-c", "import numpy")], 10)
    for title, seconds in zip(commands, ours, strict=True):
        report(f"{title}, against importing NumPy", seconds, numpy)


def compiling():
    options = {"cwd": HERE, "env": os.environ | {"ATLAS_CACHE_DIR": ""}}
    for name in peers.WORKLOADS:
        commands = [(sys.executable, "-c", x, name) for x in (ATLAS_COMPILES, NUMBA_COMPILES)]
        rounds = [
            [float(subprocess.check_output(command, **options)) for command in commands]
            for _ in range(3)
        ]
        ours, theirs = map(min, zip(*rounds, strict=True))
        report(f"first compile of {name}, against Numba's", ours, theirs)


def long_listing():
    program = atlasasm.assemble(listings.atlas_listing(12_000, branches=False))
    for lanes in (1 << 10, 1 << 20):
        x, seconds = np.ones(lanes + listings.MOST_OFFSET, np.float32), []
        for engine in ("auto", "vector"):
            start = time.perf_counter()
            atlasasm.compile(program, engine=engine)(x=x)
            seconds.append(time.perf_counter() - start)
        report(f"auto on 12,000 instructions and {lanes:,} lanes, against vector", *seconds)


@lang.kernel(lanes="n", engine="native")
def python_saxpy(x: In[f32, "n"], y: In[f32, "n"], out: Out[f32, "n"]):  # noqa: F821
    i = global_id()
    out[i] = 2.5 * x[i] + y[i]


def calling(folder, n=1024):
    """Each runs saxpy, after many calls like it. A subscript is part of the call that is timed."""
    work = peers.WORKLOADS["saxpy"]
    (x, y), out = work.inputs(n), peers.empty(n)
    program, grid = atlasasm.load(HERE / "kernels" / "saxpy.atl"), n // 256
    kernel, backend = atlasasm.compile(program, engine="native"), atlasasm.Backend("native")
    fused = atlasasm.fuse(lambda x, y: 2.5 * x + y, engine="native")
    arrays = {"x": x, "y": y, "out": out}
    runs = {
        "a call": lambda: kernel(x=x, y=y, out=out),
        "a call that allocates its output": lambda: kernel(x=x, y=y),
        "a call by [grid, block]": lambda: kernel[grid, 256](x=x, y=y, out=out),
        "the same, of a Python kernel": lambda: python_saxpy[grid, 256](x, y, out),
    }
    (folder / "saxpy.cu").write_text(CUDA_SAXPY)
    try:
        cuda = atlasasm.compile(atlasasm.load(folder / "saxpy.cu"), engine="native")
        runs["the same, of CUDA C++"] = lambda: cuda[grid, 256](n, 2.5, x, y, out)
    except atlasasm.AtlasError as error:
        print(f"no call of CUDA C++ is timed: {error}")
    runs |= {
        "a call on a backend": lambda: backend.execute_program(program, arguments=arrays),
        "a fused call": lambda: fused(x, y, out=out),
        "a fused call that allocates its result": lambda: fused(x, y),
    }
    numba = work.peers["numba"](x, y)
    for title, run in runs.items():
        out[:] = 0
        result = run()
        # CUDA C++ fuses the multiplication and the addition.
        np.testing.assert_allclose(out if result is None else result, numba(), 1e-6, err_msg=title)
    times = peers.race(runs | {"numba": numba})
    for title in runs:
        ours, theirs = (1e3 * times[name][0] for name in (title, "numba"))
        report(f"{title}, at n = {n:,}, against Numba's", ours, theirs, "us")


def main():
    with tempfile.TemporaryDirectory() as name:
        os.environ["ATLAS_CACHE_DIR"] = name
        # An installed package has its bytecode, also where Python is told to write none.
        os.environ["PYTHONPYCACHEPREFIX"] = name
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        calling(Path(name))
        starting(Path(name))
        assembling(Path(name))
        compiling()
        long_listing()


if __name__ == "__main__":
    main()
