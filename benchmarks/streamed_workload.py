#!/usr/bin/env python3
# ruff: noqa: F821
"""A workload of three stages through files: its peak memory, and its bits on two Dask workers.

    streamed_workload.py [FOLDER]

It needs 8 GB in FOLDER, by default the temporary one.
"""

import hashlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from starting import process

import atlasasm
from atlasasm.lang import In, Out, f32, global_id, kernel

MB, WIDTH = 10**6, 2500
LIKE = {"x": (np.float32, (-1, WIDTH))}


@kernel(lanes="w, h", block=(64, 4))
def calibrate(x: In[f32, "h, w"], gain: f32, y: Out[f32, "h, w"]):
    row, column = global_id(1), global_id(0)
    y[row, column] = gain * x[row, column] - 1


@kernel(lanes="w, h", block=(64, 4))
def blur(x: In[f32, "h, w"], y: Out[f32, "h, w"]):
    row, column = global_id(1), global_id(0)
    vertical = x[max(row - 1, 0), column] + x[min(row + 1, h - 1), column]
    horizontal = x[row, max(column - 1, 0)] + x[row, min(column + 1, w - 1)]
    y[row, column] = (vertical + horizontal + x[row, column]) / 5


@kernel(lanes="w, h", block=(64, 4))
def soften(x: In[f32, "h, w"], y: Out[f32, "h, w"]):
    row, column = global_id(1), global_id(0)
    y[row, column] = x[row, column] / (1 + abs(x[row, column]))


def stages(x):
    return soften(blur(calibrate(x, 2.5)))


workload = atlasasm.workload(stages).schedule(place="native")


def write_input(path, size):
    piece = np.random.default_rng(0).random(10 * MB // 4, np.float32)
    with path.open("wb") as stream:
        for number in range(size // piece.nbytes):
            stream.write(piece + np.float32(number))


def check_end(x, y, rows):
    """The last rows must be those of plain calls. The first of those lacks its neighbour."""
    given, found = (np.memmap(path, np.float32, "r").reshape(-1, WIDTH) for path in (x, y))
    assert stages(np.array(given[-rows:]))[1:].tobytes() == found[1 - rows :].tobytes()


def digest(path):
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def on_two_workers(x, y):
    from streaming import two_workers

    with two_workers() as client:
        start = time.perf_counter()
        workload.stream(x, out=y, like=LIKE, client=client)
        return time.perf_counter() - start


def main(folder=None):
    with tempfile.TemporaryDirectory(dir=folder) as name:
        x, y = Path(name, "x.bin"), Path(name, "y.bin")
        # The first run fills the cache of compiled kernels.
        for size in (100 * MB, 100 * MB, 4000 * MB):
            y.unlink(missing_ok=True)
            write_input(x, size)
            seconds, peak = process(sys.executable, __file__, x, y)
            check_end(x, y, 10_000)
            memory = f"peak {peak * 1024 / MB:.0f} MB"
            print(f"{size // MB:,} MB: {memory}, {seconds:.2f} s, SHA-256 {digest(y)}", flush=True)
        y.unlink()
        seconds = on_two_workers(x, y)
        print(f"{size // MB:,} MB on two workers: {seconds:.2f} s, SHA-256 {digest(y)}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        workload.stream(sys.argv[1], out=sys.argv[2], like=LIKE)
    else:
        main(*sys.argv[1:])
