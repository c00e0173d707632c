#!/usr/bin/env python3
"""Fused chains beside NumPy and numexpr on 2^24 elements, and the ops beside NumPy.

A ratio is the peer's time over ours. Every contender allocates its result.
"""

import functools

import numexpr
import numpy as np
import peers

import atlasasm
from atlasasm import ops

N = 1 << 24
CHAINS = (
    "(x * y + z) * (x - y) + z * z",
    "tanh(x * y + 1) * z + x",
    "where(x > y, sqrt(x * x + y * y), z - x)",
    "exp(-x * x) * sin(y) + z",
    "x * 2 + y * 3 - z * 4 + 5",
)


def race(title, runs, settle=0.02):
    results = [run() for run in runs.values()]
    np.testing.assert_allclose(results[0], results[1], rtol=1e-3, atol=1e-3)
    del results
    times = peers.race(runs, rounds=5, settle=settle)
    ours, *others = ((name, ms[0]) for name, ms in times.items())
    ratios = "  ".join(f"{name} {ms / ours[1]:5.2f}x" for name, ms in others)
    print(f"{title:52}{ours[1]:7.2f} ms  {ratios}", flush=True)


def chains(dtype):
    x, y, z = np.random.default_rng(0).random((3, N), dtype)
    for text in CHAINS:
        function = eval(f"lambda x, y, z: {text}", dict(vars(np)))
        runs = {
            "fused": functools.partial(atlasasm.fuse(function), x, y, z),
            "numpy": functools.partial(function, x, y, z),
            "numexpr": functools.partial(numexpr.evaluate, text, {"x": x, "y": y, "z": z}),
        }
        race(f"{x.dtype} {text}", runs)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def operations():
    x, y = np.random.default_rng(0).random((2, N), np.float32)
    table = x.reshape(4096, 4096)
    whole = (x * 9).astype(np.int64)
    cases = {
        "sum": (ops.sum, np.sum, x),
        "sum of columns": (ops.sum, np.sum, table, 0),
        "sum of rows of 16": (ops.sum, np.sum, x.reshape(-1, 16), 1),
        "max": (ops.max, np.max, x),
        "argmax": (ops.argmax, np.argmax, x),
        "argmax of columns": (ops.argmax, np.argmax, table, 0),
        "argmax of rows": (ops.argmax, np.argmax, table, 1),
        "argmax of rows of 16": (ops.argmax, np.argmax, x.reshape(-1, 16), 1),
        "dot": (ops.dot, np.dot, x, y),
        "cumsum, i64": (ops.cumsum, np.cumsum, whole),
        "softmax": (ops.softmax, softmax, table),
        "mse_loss": (ops.mse_loss, lambda x, y: np.square(x - y).mean(), x, y),
        "transpose": (ops.transpose, lambda x: x.T.copy(), table),
        "fused, with a broadcast row": (atlasasm.fuse(np.add), np.add, table, y[:4096]),
        "fused, every second element": (atlasasm.fuse(np.add), np.add, x[::2], y[::2]),
        "fused, 1,024 elements": (atlasasm.fuse(np.add), np.add, x[:1024], y[:1024]),
    }
    for title, (ours, numpy, *given) in cases.items():
        race(title, {x: functools.partial(f, *given) for x, f in (("ops", ours), ("numpy", numpy))})


def products(dtype):
    for side in (256, 512, 1000, 1001, 1024):
        a, b = np.random.default_rng(0).random((2, side, side), dtype)
        runs = {
            "ops": functools.partial(ops.matmul, a, b),
            "BLAS": functools.partial(np.matmul, a, b),
        }
        race(f"{a.dtype} matmul, {side}", runs, settle=0.15)  # BLAS's threads spin for 0.1 s


if __name__ == "__main__":
    chains(np.float32)
    chains(np.float64)
    operations()
    products(np.float32)
    products(np.float64)
