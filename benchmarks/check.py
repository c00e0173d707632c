#!/usr/bin/env python3
"""Time `--check` beside `oclgrind --data-races` on the same kernels, and weigh its shadow memory.

    check.py [--power 20] [WORKLOAD ...]
    check.py --matmul [SIDE ...] [--every-block]

Each launch has 2 ** power lanes. A time is that of the launch alone, the second in its process,
and both results are checked against NumPy's. Needs numba, pyopencl and Debian's oclgrind.

`--matmul` needs none of those. It times the check of a tiled matrix product, with and without its
second barrier, beside the native run of the correct one. `--every-block` adds the time of a check
that skips no block, and compares their findings.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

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
SIDES = (256, 512, 1000, 1024)
MATMUL = (Path(__file__).parents[1] / "examples" / "matmul.atl").read_text()
CUDA_MATMUL = """
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float a_tile[16][16], b_tile[16][16];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        b_tile[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < 16; i++) total += a_tile[y][i] * b_tile[i][x];
        __syncthreads(); // second
    }
    if (row < n && column < n) c[row * n + column] = total;
}
"""


def inputs(work, power):
    return work.inputs(1 << power // 2 if work.name == "stencil" else 1 << power)


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def opencl_seconds(work, power):
    """In the process that runs under Oclgrind."""
    import peers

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

    # A check that skips blocks needs almost no shadow memory.
    kernel = atlasasm.compile(atlasasm.assemble(source))
    kernel = kernel.observed(atlasasm.Check(every_block=True))
    tracemalloc.start()
    kernel(**arguments)
    kept = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.Filter(True, "*/shadow_memory.py")]
    )
    tracemalloc.stop()
    # A batch's copies of blocksum's shared array are checked too.
    checked = result.nbytes + (4 << min(power, 19)) * (work.name == "blocksum")
    return seconds, sum(entry.size for entry in kept.statistics("filename")) / checked


def matmul_kernel(language, is_racy):
    if language == "assembly":
        source = MATMUL.replace("bar.sync   1", "") if is_racy else MATMUL
        return atlasasm.compile(atlasasm.assemble(source), engine="native")
    source = CUDA_MATMUL.replace("__syncthreads(); // second", "") if is_racy else CUDA_MATMUL
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "matmul.cu")).write_text(source)
        return atlasasm.compile(atlasasm.load(path), engine="native")


def multiply(language, kernel, a, b):
    c, blocks = np.zeros_like(a), -(-len(a) // 16)
    if language == "assembly":
        return kernel(a=a, b=b, c=c)
    kernel[(blocks, blocks), (16, 16)](a, b, c, len(a))
    return c


def time_matmuls(sides, every_block):
    for language in ("assembly", "CUDA C++"):
        correct, racy = (matmul_kernel(language, is_racy) for is_racy in (False, True))
        for side in sides:
            a, b = np.random.default_rng(0).random((2, side, side), np.float32)
            run = functools.partial(multiply, language, a=a, b=b)
            native, expected = best_of(3, functools.partial(run, correct))
            for name, kernel in (("racy", racy), ("correct", correct)):
                check, full = atlasasm.Check(), atlasasm.Check(every_block=True)
                seconds, result = best_of(2, functools.partial(run, kernel.observed(check)))
                assert np.array_equal(result, expected)
                assert len(check.findings) == 2 * (kernel is racy)
                line = f"{language:9}{side:5} {name:8} native {native * 1e3:7.2f} ms"
                line += f"  check {seconds * 1e3:6.0f} ms {seconds / native:5.0f}x"
                if every_block:
                    seconds, _ = timed(functools.partial(run, kernel.observed(full)))
                    assert check.findings == full.findings
                    line += f"  every block {seconds * 1e3:6.0f} ms {seconds / native:5.0f}x"
                print(line, flush=True)


def best_of(count, run):
    return min((timed(run) for _ in range(count)), key=lambda pair: pair[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=DEFAULT)
    parser.add_argument("--power", type=int, default=20)
    parser.add_argument("--under-oclgrind", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--matmul", type=int, nargs="*", metavar="SIDE")
    parser.add_argument("--every-block", action="store_true")
    options = parser.parse_args()
    if options.matmul is not None:
        time_matmuls(options.matmul or SIDES, options.every_block)
        return
    import peers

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
