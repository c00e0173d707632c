#!/usr/bin/env python3
"""Streaming saxpy through files: peak memory, speed, a small pool, and what a cluster costs.

    streaming.py [FOLDER]

It needs 8 GB in FOLDER, by default the temporary one, and as much memory to cache them.
"""

import contextlib
import functools
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from starting import SCRIPTS, process

import atlasasm
from atlasasm.stream import cluster

KERNELS = Path(__file__).parent / "kernels"
SAXPY = KERNELS / "saxpy.atl"
MB = 10**6
NOWHERE = f"bin:{os.devnull}"  # for the time without the disk's
NUMPY_CHUNKS = (1 << 16, 1 << 18, 1 << 20)


class Files:
    """x and y, which hold `size` bytes together, and the name of the output."""

    def __init__(self, folder, size):
        self.x, self.y, self.out = (folder / f"{name}.bin" for name in ("x", "y", "out"))
        self.size = size
        piece = np.random.default_rng(0).random(50 * MB // 4, np.float32).tobytes()
        for path in (self.x, self.y):
            with path.open("wb") as stream:
                stream.writelines([piece] * (size // 2 // len(piece)))

    def least_seconds(self, runs, rounds=5):
        """Each run writes a new file, since freeing the old one would be much of its time."""
        times = {name: [] for name in runs}
        for _ in range(rounds):
            for name, run in runs.items():
                self.out.unlink(missing_ok=True)
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
        return {name: min(seconds) for name, seconds in times.items()}

    def stream(self, kernel, **options):
        return functools.partial(kernel.stream, x=self.x, y=self.y, out=self.out, **options)

    def numpy_loop(self, chunk):
        x, y = np.empty((2, chunk), np.float32)
        with self.x.open("rb") as xs, self.y.open("rb") as ys, self.out.open("wb") as out:
            while count := xs.readinto(x) // 4:
                ys.readinto(y)
                x *= np.float32(2.5)
                x += y
                out.write(x[:count])
        self.sync()

    def copy(self):
        shutil.copyfile(self.x, self.out)
        self.sync()

    def sync(self):
        """As a stream does, before its output takes its name."""
        with self.out.open("r+b") as out:
            os.fsync(out.fileno())


def compiled(path):
    return atlasasm.compile(atlasasm.load(path), engine="native")


def memory(files):
    command = (SCRIPTS / "atlas-run", SAXPY, f"x={files.x}", f"y={files.y}", "-o", files.out)
    for _ in range(2):  # the first fills the cache of compiled kernels
        files.out.unlink(missing_ok=True)
        seconds, peak = process(*command, "--stream", "--engine", "native")
    print(f"atlas-run, {files.size // MB:,} MB: peak {peak * 1024 / MB:.0f} MB, {seconds:.2f} s")


def speed(files):
    kernel = compiled(SAXPY)
    files.numpy_loop(NUMPY_CHUNKS[0])
    wanted = files.out.read_bytes()
    files.stream(kernel, pool=36 << 10)()
    assert files.out.read_bytes() == wanted
    runs = {
        "stream": files.stream(kernel),
        **{f"numpy {n:,}": functools.partial(files.numpy_loop, n) for n in NUMPY_CHUNKS},
        "copy of x": files.copy,
        "stream to no file": functools.partial(files.stream(kernel), out=NOWHERE),
        **{
            f"pool {n} KiB, to no file": functools.partial(
                files.stream(kernel, pool=n << 10), out=NOWHERE
            )
            for n in (768, 3072, 49152)
        },
    }
    seconds = files.least_seconds(runs)
    for name, taken in seconds.items():
        print(f"{files.size // MB:,} MB, {name}: {taken:.3f} s")
    best = min(taken for name, taken in seconds.items() if name.startswith("numpy"))
    print(f"the best NumPy loop's time over ours: {best / seconds['stream']:.2f}x")


def small_pool(files):
    (seconds,) = files.least_seconds({"": files.stream(compiled(SAXPY), pool=36 << 10)}, 3).values()
    print(
        f"{files.size // MB} MB through 36 KiB ({files.size / (36 << 10):,.0f}x): {seconds:.2f} s"
    )


def task_cost(client, count=500):
    """Of tasks that do next to nothing, with as many in flight as a stream keeps."""
    source = ".out total u32[1] merge add\n.in x u8[n]\n.lanes n\n.stream n\nexit"
    kernel, usual = atlasasm.compile(atlasasm.assemble(source)), cluster._SENT_PART_BYTES
    cluster._SENT_PART_BYTES = 1
    seconds, own = [], []
    for _ in range(3):
        start, used = time.perf_counter(), time.process_time()
        kernel.stream(x=np.zeros(256 * count, np.uint8), chunk=256, client=client)
        seconds.append(time.perf_counter() - start)
        own.append(time.process_time() - used)
    cluster._SENT_PART_BYTES = usual
    wall, serial = (1e3 * min(times) / count for times in (seconds, own))
    print(f"a task takes {wall:.1f} ms, and {serial:.1f} ms of the client's and scheduler's time")


@contextlib.contextmanager
def two_workers():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **addresses, **quiet) as workers,
        Client(workers) as client,
    ):
        yield client


def on_a_cluster(files):
    start = time.perf_counter()
    with two_workers() as client:
        print(f"two local workers start in {time.perf_counter() - start:.1f} s")
        task_cost(client)
        kernel, x = compiled(SAXPY), np.memmap(files.x, np.float32, "r")
        alone = atlasasm.compile(atlasasm.load(SAXPY), engine="native", threads=1)
        runs = {
            "here, one thread": files.stream(alone),
            "two workers, shared files": files.stream(kernel, client=client),
            "two workers, rows sent": functools.partial(
                kernel.stream, x=x, y=x, out=len, client=client
            ),
        }
        for name, seconds in files.least_seconds(runs, 3).items():
            print(f"{files.size // MB:,} MB, {name}: {seconds:.2f} s")


def main():
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as name:
        for size, measures in (
            (100 * MB, (memory, small_pool)),
            (4000 * MB, (memory,)),
            (1000 * MB, (speed, on_a_cluster)),
        ):
            files = Files(Path(name), size)
            for measure in measures:
                measure(files)
                sys.stdout.flush()


if __name__ == "__main__":
    main()
