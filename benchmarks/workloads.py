#!/usr/bin/env python3
"""Workloads beside the same functions with plain calls, and beside XLA and SciPy.

A ratio is the other's time over the workload's. Every contender allocates its result. Needs jax
and scipy.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import peers
import scipy.sparse
import scipy.sparse.linalg

import atlasasm
from atlasasm import ops
from atlasasm.lang import In, Out, f32, f64, global_id, i32, kernel, sqrt, u8

WEIGHTS = (0.25, 0.5, 0.25)
TOLERANCE = 1e-8


@kernel(lanes="n")
def saxpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


def chain(x, y, saxpy=saxpy):
    for a in (1.5, -0.5, 2.0, 0.25):
        x = saxpy(a, x, y)
    return x


def clamp(index, length):
    return min(max(index, 0), length - 1)


@kernel(lanes="w, h")
def blur(image: In[f32, "h", "w"], out: Out[f32, "h", "w"]):
    x, y, total = global_id(0), global_id(1), f32(0)
    for dy in (-1, 0, 1):
        for dx in (-1, 0, 1):
            total += WEIGHTS[dy + 1] * WEIGHTS[dx + 1] * image[clamp(y + dy, h), clamp(x + dx, w)]
    out[y, x] = total


@kernel(lanes="w, h")
def gradient(image: In[f32, "h", "w"], out: Out[f32, "h", "w"]):
    x, y = global_id(0), global_id(1)
    across = image[y, clamp(x + 1, w)] - image[y, clamp(x - 1, w)]
    down = image[clamp(y + 1, h), x] - image[clamp(y - 1, h), x]
    out[y, x] = sqrt(across * across + down * down)


@kernel(lanes="w, h")
def threshold(image: In[f32, "h", "w"], level: f32, out: Out[u8, "h", "w"]):
    x, y = global_id(0), global_id(1)
    out[y, x] = 255 if image[y, x] > level else 0


def edges(image):
    return threshold(gradient(blur(image)), 0.2)


def edges_in_jax(image):
    """It leaves out a border of two pixels. Padding the edges would make XLA 20 times slower."""
    (h, w), total = image.shape, 0.0
    for y in range(3):
        for x in range(3):
            total += WEIGHTS[y] * WEIGHTS[x] * image[y : y + h - 2, x : x + w - 2]
    across, down = total[1:-1, 2:] - total[1:-1, :-2], total[2:, 1:-1] - total[:-2, 1:-1]
    return jnp.where(jnp.sqrt(across * across + down * down) > 0.2, np.uint8(255), np.uint8(0))


@kernel(lanes="n")
def sparse_product(
    starts: In[i32, "n + 1"],
    columns: In[i32, "entries"],
    values: In[f64, "entries"],
    x: In[f64, "n"],
    y: Out[f64, "n"],
):
    i, total = global_id(), f64(0)
    for entry in range(starts[i], starts[i + 1]):
        total += values[entry] * x[columns[entry]]
    y[i] = total


@kernel(lanes="n")
def daxpy(a: f64, x: In[f64, "n"], y: In[f64, "n"], z: Out[f64, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


def conjugate_gradient(starts, columns, values, b):
    x, r, p = np.zeros_like(b), b, b
    squares = ops.dot(r, r)
    limit = squares * TOLERANCE**2
    while squares > limit:
        q = sparse_product(starts, columns, values, p)
        step = squares / ops.dot(p, q)
        x, r = daxpy(step, p, x), daxpy(-step, q, r)
        squares, before = ops.dot(r, r), squares
        p = daxpy(squares / before, p, r)
    return x


def race(title, function, arguments, peer_name, peer):
    """Returns the workload's result and the peer's."""
    runs = {"workload": atlasasm.workload(function), "plain calls": function}
    runs = {name: functools.partial(run, *arguments) for name, run in runs.items()}
    runs[peer_name] = peer
    for _ in range(8):  # until `auto` has compiled every kernel
        ours, plain, theirs = (run() for run in runs.values())
    assert ours.tobytes() == plain.tobytes()
    times = {name: ms[0] for name, ms in peers.race(runs, rounds=9).items()}
    ms = times.pop("workload")
    others = "  ".join(f"{name} {x:7.2f} ms, {x / ms:5.2f}x" for name, x in times.items())
    print(f"{title:42}{ms:7.2f} ms  {others}", flush=True)
    return ours, np.asarray(theirs)


def in_xla(function, *arrays):
    compiled, on_device = jax.jit(function), [jnp.asarray(x) for x in arrays]
    return lambda: compiled(*on_device).block_until_ready()


def main():
    rng = np.random.default_rng(0)
    x, y = (rng.random(1 << 24, np.float32) for _ in range(2))
    peer = in_xla(functools.partial(chain, saxpy=lambda a, x, y: a * x + y), x, y)
    ours, theirs = race("four saxpys of 2^24", chain, (x, y), "XLA", peer)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

    image = x.reshape(4096, 4096)
    peer = in_xla(edges_in_jax, image)
    ours, theirs = race("blur, gradient, threshold of 4,096^2", edges, (image,), "XLA", peer)
    assert (ours[2:-2, 2:-2] != theirs).mean() < 1e-5  # XLA fuses multiplications and additions

    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (64, 64))
    matrix, b = scipy.sparse.kronsum(line, line, "csr"), rng.random(4096)
    ours, theirs = race(
        "conjugate gradient, 4,096 unknowns",
        conjugate_gradient,
        (matrix.indptr, matrix.indices, matrix.data, b),
        "SciPy",
        lambda: scipy.sparse.linalg.cg(matrix, b, rtol=TOLERANCE)[0],
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


if __name__ == "__main__":
    main()
