#!/usr/bin/env python3
"""Time fifteen kernels beside hand-written ispc and Numba, in one run, after checking results.

    experts.py [KERNEL ...]

experts.ispc is built for every vector width of this processor, without fused multiply-add. The
ratio is the time of the fastest of those builds and of Numba over ours, measured as in compare.py.
Needs numba, pyopencl, `ispc`, and a `cc` that has OpenMP.
"""

import argparse
import ctypes
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import compare
import further
import numpy as np
import peers
from further_peers import PROBLEMS

from atlasasm.targets.llvm import processors

HERE = Path(__file__).resolve().parent
KERNELS = (*peers.WORKLOADS, "gather", "search", "collatz", "softmax", "nbody", "roots", "life")
# ispc's targets, by the feature that they need.
TARGETS = {
    "avx2": ("avx2-i32x8", "avx2-i32x16", "avx2-i8x32"),
    "avx512bw": ("avx512skx-i32x16", "avx512skx-i16x32", "avx512skx-i8x64"),
    "neon": ("neon-i32x4", "neon-i32x8"),
}
ISPC_SLACK = 10  # times a kernel's tolerance, since ispc's `exp` is less accurate


def build(target, folder):
    code, library = folder / f"{target}.o", folder / f"{target}.so"
    flags = ["-O2", "--pic", "--woff", "--opt=disable-fma", f"--target={target}"]
    subprocess.run(["ispc", *flags, HERE / "experts.ispc", "-o", code], check=True)
    flags = ["-O2", "-fopenmp", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, HERE / "experts.c", code, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def in_ispc(library, name, out, inputs):
    arrays = [out, *(x for x in inputs if isinstance(x, np.ndarray))]
    addresses = (ctypes.c_void_p * 4)(*(x.ctypes.data for x in arrays))
    lengths = len(out), len(arrays[:2][-1])
    run = functools.partial(library.run_in_parts, library[name], *lengths, addresses)
    return (lambda: (out.fill(0), run())) if name == "histogram" else run


def in_numba_and_atlas(name):
    """Numba's runs, its result and the tolerance; then our run, its inputs and its output."""
    if name in PROBLEMS:
        problem = PROBLEMS[name]()
        inputs = problem.inputs.values()
        theirs = peers.bind(problem.peer, problem.out, *inputs)
        ours, result, _ = further.bound(name, problem)
        return {"numba": theirs}, theirs(), problem.tolerance, ours, inputs, result()
    work = peers.WORKLOADS[name]
    inputs = work.inputs()
    runs = {who: make(*inputs) for who, make in work.peers.items() if who.startswith("numba")}
    ours, result, _ = compare.bound(name, inputs, runs["numba"]())
    return runs, runs["numba"](), work.tolerance, ours, inputs, result()


def ratio_of(name, libraries):
    """Print one kernel's times and return its ratio."""
    numba, want, tolerance, ours, inputs, out = in_numba_and_atlas(name)
    ispc = {target: in_ispc(library, name, out, inputs) for target, library in libraries.items()}
    for who, run in {"atlas": ours, **ispc}.items():
        out.fill(0)
        run()
        slack = tolerance * (ISPC_SLACK if who in ispc else 1)
        np.testing.assert_allclose(out, want, slack, slack, err_msg=f"{name} {who}")
    ms = {who: x[0] for who, x in peers.race({**numba, "atlas": ours, **ispc}, rounds=5).items()}
    target, numba_ms = min(ispc, key=ms.get), min(map(ms.get, numba))
    ratio = min(ms[target], numba_ms) / ms["atlas"]
    times = f"numba {numba_ms:.2f}  ispc {ms[target]:.2f} ({target})  atlas {ms['atlas']:.2f}"
    print(f"{name:11}{ratio:7.2f}x   ms: {times}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", default=KERNELS)
    names = parser.parse_args().kernels
    if unknown := set(names) - set(KERNELS):
        parser.error(f"no kernel is named {min(unknown)}; there are {', '.join(KERNELS)}")
    features = processors.host().features
    targets = [x for feature, some in TARGETS.items() if feature in features for x in some]
    if not (targets and shutil.which("ispc")):
        sys.exit("experts.py needs AVX2 or NEON, and ispc on the PATH, as `make bench` has it")
    with tempfile.TemporaryDirectory() as folder:
        libraries = {target: build(target, Path(folder)) for target in targets}
        peers.summarise({name: ratio_of(name, libraries) for name in names})


if __name__ == "__main__":
    main()
