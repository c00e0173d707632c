#!/usr/bin/env python3
"""Time the kernels in further/ beside parallel Numba, in one run, after checking their results.

    further.py [KERNEL ...]

The ratio is Numba's time over ours, measured as in compare.py.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import peers
from further_peers import PROBLEMS

import atlasasm

KERNELS = Path(__file__).parent / "further"
CRATE_BLOCK = 256


def bound(name, problem, tune=False):
    program = atlasasm.load(KERNELS / f"{name}.atl")
    if not name.startswith("crate_"):
        out = peers.empty(problem.out.shape, problem.out.dtype)
        kernel = atlasasm.compile(program, engine="native", tune=tune)
        run = functools.partial(kernel, out=out, **problem.inputs, **problem.sizes)
        return peers.Bound(run, lambda: out, kernel)
    # A listing without a signature has its inputs in the first buffers, and its output next.
    backend = atlasasm.Backend(engine="native", tune=tune)
    for array in problem.inputs.values():
        backend.copy_to_buffer(backend.allocate_buffer(array.nbytes), array)
    handle = backend.allocate_buffer(problem.out.nbytes)
    config = atlasasm.LaunchConfig(problem.out.size // CRATE_BLOCK, CRATE_BLOCK)
    return peers.Bound(
        functools.partial(backend.execute_program, program, config),
        lambda: np.frombuffer(backend.copy_from_buffer(handle), problem.out.dtype),
        atlasasm.compile(program, backend=backend),
    )


def compare(name):
    """Print one kernel's times and return its ratio."""
    problem = PROBLEMS[name]()
    theirs = functools.partial(problem.peer, problem.out, *problem.inputs.values())
    ours, result, _ = bound(name, problem)
    theirs(), ours()
    if problem.tolerance:
        np.testing.assert_allclose(result(), problem.out, problem.tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(result(), problem.out, err_msg=name)
    best = {who: ms[0] for who, ms in peers.race({"numba": theirs, "atlas": ours}).items()}
    ratio = best["numba"] / best["atlas"]
    print(f"{name:11}{ratio:7.2f}x   ms: numba {best['numba']:.2f}  atlas {best['atlas']:.2f}")
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", default=list(PROBLEMS))
    peers.summarise({name: compare(name) for name in parser.parse_args().kernels})


if __name__ == "__main__":
    main()
