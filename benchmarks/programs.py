#!/usr/bin/env python3
"""Unchanged programs on the emulated GPU, against the other ways to run them with no GPU.

    programs.py [CASE ...]

Each side of a comparison runs in a process of its own, since a simulator is chosen at import.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
ATLAS_CUDA = Path(sys.executable).with_name("atlas-cuda")


def seconds_of(script, *arguments, emulated, **environment):
    """What a script of `programs/` prints: the time of one warm launch."""
    runner = ATLAS_CUDA if emulated else sys.executable
    command = [runner, PROGRAMS / script, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def numba_matmul():
    """The simulator starts a Python thread for each of a block's, so its matrices are small."""
    ours = seconds_of("numba_matmul.py", 64, emulated=True)
    theirs = seconds_of("numba_matmul.py", 64, emulated=False, NUMBA_ENABLE_CUDASIM="1")
    print(
        f"Numba's tiled matmul, 64 x 64: {ours * 1e3:.3f} ms, and {theirs:.2f} s in its simulator:"
        f" {theirs / ours:,.0f} times as fast"
    )
    large = seconds_of("numba_matmul.py", 1024, emulated=True)
    print(f"the same, 1024 x 1024: {large * 1e3:.1f} ms, {2 * 1024**3 / large / 1e9:.1f} GFLOP/s")


def triton_softmax():
    """One program for each row. The interpreter's time goes by the rows, so long ones favour it."""
    for shape in ((1024, 1000), (512, 4096)):
        ours = seconds_of("triton_softmax.py", *shape, emulated=True)
        theirs = seconds_of("triton_softmax.py", *shape, emulated=False, TRITON_INTERPRET="1")
        print(
            f"Triton's softmax, {shape[0]} x {shape[1]}: {ours * 1e3:.2f} ms, and {theirs:.2f} s in"
            f" its interpreter: {theirs / ours:,.0f} times as fast"
        )


def launches_from_c():
    printed = subprocess.check_output([ATLAS_CUDA, PROGRAMS / "launches.cu"])
    alone, waiting = (float(seconds) * 1e6 for seconds in printed.split())
    print(f"a small launch from C: {alone:.1f} us, or {waiting:.1f} us with cudaDeviceSynchronize")


CASES = {"numba": numba_matmul, "triton": triton_softmax, "launch": launches_from_c}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    for name in parser.parse_args().cases:
        CASES[name]()


if __name__ == "__main__":
    main()
