#!/usr/bin/env python3
"""The engine c against native, and opencl against the hand-written OpenCL peers.

    targets.py [WORKLOAD ...]

A ratio is our time over the other's, so less is better. Both OpenCL contenders use one device.
"""

import functools
import statistics
import sys

import peers
from compare import KERNELS, arguments

import atlasasm


def ratios(work):
    data = work.inputs()
    runs = {name: build(*data) for name, build in work.peers.items() if name.startswith("opencl")}
    written = list(runs)
    want = runs[written[0]]().copy()
    program, out = atlasasm.load(KERNELS / f"{work.name}.atl"), peers.empty(want.shape, want.dtype)
    for engine in ("native", "c", "opencl"):
        kernel = atlasasm.compile(program, engine=engine)
        runs[f"--engine {engine}"] = run = functools.partial(
            kernel, out=out, **arguments(work.name, data)
        )
        out[...] = 0
        work.check(run(), want, engine)
    best = {name: ms[0] for name, ms in peers.race(runs).items()}
    native, c, opencl = (best[f"--engine {engine}"] for engine in ("native", "c", "opencl"))
    peer = min(best[name] for name in written)
    times = f"c {c:7.2f} of {native:6.2f} ms: {c / native:4.2f}"
    print(
        f"{work.name:11}{times}   opencl {opencl:7.2f} of {peer:6.2f} ms: {opencl / peer:4.2f}",
        flush=True,
    )
    return c / native, opencl / peer


def main():
    c, opencl = zip(
        *(ratios(peers.WORKLOADS[x]) for x in sys.argv[1:] or peers.WORKLOADS), strict=True
    )
    print(
        f"geomean: c {statistics.geometric_mean(c):.2f}, "
        f"opencl {statistics.geometric_mean(opencl):.2f}"
    )


if __name__ == "__main__":
    main()
