#!/usr/bin/env python3
"""Time `--check` beside `oclgrind --data-races` on the same kernels, and weigh its shadow memory.

    check.py [--power 20] [WORKLOAD ...]

Each launch has 2 ** power lanes. A time is that of the launch alone, the second in its process,
and both results are checked against NumPy's. Needs numba, pyopencl and Debian's oclgrind.
"""

import argparse
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import peers

import atlasasm

KERNELS = Path(__file__).parent / "kernels"
# Mandelbrot and matmul are left out: they take far longer under Oclgrind.
DEFAULT = ("saxpy", "gelu", "stencil", "blocksum", "histogram", "hash")
# OpenCL's histogram has one atomic for each byte, unlike the one in kernels/.
HISTOGRAM = """
.in    x   u8[n]
.out   out u32[256] merge add
.lanes n
    ldg.u8 r0, x[%gid]
    atom.add.u32 _, out[r0], 1
"""
WARMING_POWER = 10


def inputs(work, power):
    return work.inputs(1 << power // 2 if work.name == "stencil" else 1 << power)


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def opencl_seconds(work, power):
    """In the process that runs under Oclgrind."""
    bind = peers.cl_bind
    launches = []

    def timing_bind(*arguments, **options):
        run = bind(*arguments, **options)
        return lambda: launches.append(timed(run))

    peers.cl_bind = timing_bind
    for size in (WARMING_POWER, power):
        work.peers["opencl"](*inputs(work, size))
    assert "Oclgrind" in peers.cl_queue().device.name
    seconds, result = launches[-1]
    work.check(result, work.peers["numpy"](*inputs(work, power))(), "oclgrind")
    return seconds


def atlas_figures(work, power):
    """The seconds, and the bytes of shadow memory for each byte that has a shadow."""
    source = HISTOGRAM if work.name == "histogram" else (KERNELS / f"{work.name}.atl").read_text()
    check = atlasasm.Check()
    kernel = atlasasm.compile(atlasasm.assemble(source)).observed(check)
    data = inputs(work, power)
    kernel(**dict(zip("xy", inputs(work, WARMING_POWER), strict=False)))
    arguments = dict(zip("xy", data, strict=False))
    seconds, result = timed(lambda: kernel(**arguments))
    work.check(result, work.peers["numpy"](*data)(), "atlas")
    assert not [finding for finding in check.findings if finding.kind == "race"]

    tracemalloc.start()
    kernel(**arguments)
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/shadow.py")])
    tracemalloc.stop()
    # A batch's copies of blocksum's shared array are checked too.
    checked = result.nbytes + (4 << min(power, 19)) * (work.name == "blocksum")
    return seconds, sum(entry.size for entry in kept.statistics("filename")) / checked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=DEFAULT)
    parser.add_argument("--power", type=int, default=20)
    parser.add_argument("--under-oclgrind", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in options.workloads:
        work = peers.WORKLOADS[name]
        if options.under_oclgrind:
            print(opencl_seconds(work, options.power))
            continue
        own = [sys.executable, __file__, name, f"--power={options.power}", "--under-oclgrind"]
        done = subprocess.run(
            ["oclgrind", "--data-races", *own], stdout=subprocess.PIPE, check=True
        )
        theirs, (ours, shadow) = float(done.stdout), atlas_figures(work, options.power)
        figures = f"oclgrind {theirs:.1f} s  atlas {ours:.3f} s  shadow {shadow:.1f} bytes a byte"
        print(f"{name:10}{theirs / ours:6.0f}x   {figures}", flush=True)


if __name__ == "__main__":
    main()
