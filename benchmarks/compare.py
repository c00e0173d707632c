#!/usr/bin/env python3
"""Time the kernels in kernels/ beside their peers, in one run, after checking their results.

    compare.py [--engine NAME] [--peers numpy,numba,opencl] [--size N] [WORKLOAD ...]

The ratio is the fastest peer's time over ours: above 1, we are ahead. Times are minimums over
interleaved turns, warm, into preallocated outputs. `numba-ikj` reorders the matmul loops, so it is
shown but left out of the ratio. Needs numba, pyopencl and PoCL (7.1 from conda-forge is up to
7 times faster than Debian's 3.1; point OCL_ICD_VENDORS and PATH at it).
"""

import argparse
import functools
from pathlib import Path

import peers

import atlasasm

KERNELS = Path(__file__).parent / "kernels"
OTHER_ALGORITHM = {"numba-ikj"}


def arguments(name, data):
    if name == "mandelbrot":
        return {"h": data[0], "w": data[0]}
    return dict(zip("ab" if name == "matmul" else "xy", data, strict=False))


def bound(name, data, like, engine="native", tune=False):
    """The launch, into a zeroed output with the shape and type of `like`, if that is known."""
    program, given = atlasasm.load(KERNELS / f"{name}.atl"), arguments(name, data)
    if like is None:
        like = atlasasm.compile(program, engine=engine, tune=False)(**given)
    out = peers.empty(like.shape, like.dtype)
    out[...] = 0
    kernel = atlasasm.compile(program, engine=engine, tune=tune)
    return peers.Bound(functools.partial(kernel, out=out, **given), lambda: out, kernel)


def compare(work, engine, families, size):
    """Print one workload's times and return its ratio, or None if it has no chosen peer."""
    data = work.inputs(size) if size else work.inputs()
    runs = {n: build(*data) for n, build in work.peers.items() if n.split("-")[0] in families}
    if not runs:
        return None
    want = next(iter(runs.values()))().copy()
    ours, result, _ = bound(work.name, data, want, engine=engine)
    ours()
    work.check(result(), want, "atlas")
    best = {name: ms[0] for name, ms in peers.race({**runs, "atlas": ours}).items()}
    ratio = min(best[name] for name in runs if name not in OTHER_ALGORITHM) / best["atlas"]
    times = "  ".join(f"{name} {ms:.2f}" for name, ms in best.items())
    print(f"{work.name:11}{ratio:7.2f}x   ms: {times}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(peers.WORKLOADS))
    parser.add_argument("--engine", default="native")
    parser.add_argument("--peers", default="numpy,numba,opencl")
    parser.add_argument("--size", type=int, help="a smaller problem: elements, or the side")
    options = parser.parse_args()
    families = options.peers.split(",")
    ratios = {
        name: ratio
        for name in options.workloads
        if (ratio := compare(peers.WORKLOADS[name], options.engine, families, options.size))
    }
    peers.summarise(ratios)


if __name__ == "__main__":
    main()
