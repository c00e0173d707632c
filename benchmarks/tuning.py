#!/usr/bin/env python3
"""What tuning gains on each kernel of compare.py and further.py.

    tuning.py [--seconds S] [KERNEL ...]

The ratio is the default code's time over the tuned code's, measured afresh as in compare.py. It
should stay below 1.15: where it does not, the compiler's heuristics have something to learn.
"""

import argparse
import functools
import os
import tempfile

import compare
import further
import numpy as np
import peers
from further_peers import PROBLEMS


def binder(name):
    """A function from the options of `compile` to a `Bound` launch."""
    if name in PROBLEMS:
        return functools.partial(further.bound, name, PROBLEMS[name]())
    return functools.partial(compare.bound, name, peers.WORKLOADS[name].inputs(), None)


def ratio_of(name, seconds):
    """Print one kernel's times and return its ratio."""
    bind = binder(name)
    default, tuned = bind(tune=False), bind(tune=seconds)
    default.run(), tuned.run()
    np.testing.assert_array_equal(tuned.result(), default.result(), err_msg=name)
    found = tuned.kernel.tuning
    if found.outcome != "faster":  # it is the same code, so a race would show only noise
        print(f"{name:11}{1:7.2f}x   {str(found).partition(': ')[2]}", flush=True)
        return 1
    ms = {who: x[0] for who, x in peers.race({"default": default.run, "tuned": tuned.run}).items()}
    ratio = ms["default"] / ms["tuned"]
    times = f"default {ms['default']:.2f}  tuned {ms['tuned']:.2f} ({found.settings})"
    print(f"{name:11}{ratio:7.2f}x   ms: {times}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", default=[*peers.WORKLOADS, *PROBLEMS])
    parser.add_argument("--seconds", type=float, default=10, help="to tune each kernel for")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ATLAS_CACHE_DIR"] = cache  # or the other benchmarks would run the tuned code
        peers.summarise({name: ratio_of(name, options.seconds) for name in options.kernels}, max)


if __name__ == "__main__":
    main()
