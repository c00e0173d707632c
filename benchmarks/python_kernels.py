#!/usr/bin/env python3
"""The eight kernels in Python against the same in assembly: the Python one's time over the other's.

python_kernels.py [WORKLOAD ...]
"""

import functools
import sys

import peers
from compare import KERNELS, arguments

import atlasasm


def main():
    python = atlasasm.load(KERNELS / "in_python.py")
    for name in sys.argv[1:] or peers.WORKLOADS:
        given = arguments(name, peers.WORKLOADS[name].inputs())
        programs = {"assembly": atlasasm.load(KERNELS / f"{name}.atl"), "python": python}
        kernels = {x: atlasasm.compile(p, name, engine="native") for x, p in programs.items()}
        wanted, got = (kernel(**given) for kernel in kernels.values())
        assert got.tobytes() == wanted.tobytes()
        runs = {x: functools.partial(k, out=got, **given) for x, k in kernels.items()}
        assembly, ours = (ms[0] for ms in peers.race(runs, rounds=30).values())
        print(f"{name:11}{ours / assembly:5.2f}   ms: {ours:.2f} and {assembly:.2f}", flush=True)


if __name__ == "__main__":
    main()
