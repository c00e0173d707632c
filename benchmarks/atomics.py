#!/usr/bin/env python3
"""Contended and large atomics, beside a serial loop in Numba, which needs none.

A ratio is Numba's time over ours. Each call starts from a cleared output.
"""

import functools
from pathlib import Path

import numba
import numpy as np
import peers

import atlasasm

N = 1 << 22


def counter(x, out):
    for value in x:
        if value > 0:
            out[0] += 1


def append(x, out, count):
    for value in x:
        if value > 0:
            out[count[0]] = value
            count[0] += 1


def greatest(x, out):
    most = -np.inf
    for value in x:
        most = max(most, value)
    out[0] = most


def add(x, out):
    total = np.float32(0)
    for value in x:
        total += value
    out[0] = total


def counts(at, out):
    for place in at:
        out[place] += 1


def ranks(at, out, rank):
    for i, place in enumerate(at):
        rank[i] = out[place]
        out[place] += 1


def sums(at, x, out):
    for i, place in enumerate(at):
        out[place] += x[i]


def cases():
    """A title, the kernel's name, its peer, and the arguments of both."""
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, N).astype("f4")  # small whole numbers have one sum in any order
    one = functools.partial(np.zeros, 1)
    yield "a counter", "counter", counter, {"x": x, "out": one("u4")}
    yield "an append", "append", append, {"x": x, "out": np.zeros(N, "f4"), "count": one("u4")}
    yield "a float max", "greatest", greatest, {"x": x, "out": one("f4")}
    yield "a float add", "float_add", add, {"x": x, "out": one("f4")}
    yield "the same by compare-and-swap", "swap_loop", add, {"x": x, "out": one("f4")}
    yield "a float sum, with merge add", "float_sum", add, {"x": x, "out": one("f4")}
    for power in (10, 16, 20, 24):
        at = rng.integers(1 << power, size=N, dtype="u4")
        whole, real = np.zeros(1 << power, "u4"), np.zeros(1 << power, "f4")
        yield f"counts in 2^{power} bins", "counts", counts, {"at": at, "out": whole}
        given = {"at": at, "out": whole, "rank": np.zeros(N, "u4")}
        yield f"ranks in 2^{power} bins", "ranks", ranks, given
        if power <= 20:
            yield f"float sums in 2^{power} bins", "sums", sums, {"at": at, "x": x, "out": real}


def cleared(serial, given):
    given.get("count", given["out"])[:] = 0
    serial(*given.values())


def main():
    program = atlasasm.load(Path(__file__).with_name("features") / "atomics.atl")
    compiled = functools.cache(numba.njit)
    for title, name, serial, given in cases():
        own = {**given, "out": given["out"].view("u4")} if name == "swap_loop" else given
        runs = {
            "native": functools.partial(atlasasm.compile(program, name, engine="native"), **own),
            "numba": functools.partial(cleared, compiled(serial), given),
        }
        results = []
        for run in runs.values():
            run()
            results.append(np.sort(given["out"]) if name == "append" else given["out"].copy())
        assert np.array_equal(*results), title
        (ours, _), (theirs, _) = peers.race(runs, rounds=3).values()
        print(f"{title:32}{ours:8.2f} ms  numba {theirs:7.2f} ms {theirs / ours:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
