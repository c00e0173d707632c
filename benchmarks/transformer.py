#!/usr/bin/env python3
"""A transformer block as GPU kernels, with 16 x 16 tiles in shared memory, beside plain NumPy.

A ratio is NumPy's time over ours. NumPy's matrix products are those of its BLAS, on all cores.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

import atlasasm

FEATURES = Path(__file__).parent / "features"
SOURCES = {"python": FEATURES / "transformer.py", "cuda": FEATURES / "transformer.cu"}
TILE, ROW, HEAD = 16, 256, 64


def inputs(tokens, features):
    """The tokens, and each layer's pair of weights and biases."""
    random = np.random.default_rng(0)

    def pair(*shape):
        weights = random.normal(size=shape) / (shape[0] if shape[1:] else 1) ** 0.5
        return weights.astype(np.float32), random.normal(size=shape[-1]).astype(np.float32)

    n = features
    shapes = {"norm1": [n], "qkv": [n, 3 * n], "merge": [n, n]}
    shapes |= {"norm2": [n], "up": [n, 4 * n], "down": [4 * n, n]}
    layers = {name: pair(*shape) for name, shape in shapes.items()}
    return random.normal(size=(tokens, n)).astype(np.float32), layers


def with_numpy(x, layers):
    def norm(x, name):
        centred = x - x.mean(1, keepdims=True)
        deviation = np.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5)
        return centred / deviation * layers[name][0] + layers[name][1]

    def linear(x, name):
        return x @ layers[name][0] + layers[name][1]

    q, k, v = linear(norm(x, "norm1"), "qkv").reshape(len(x), 3, -1, HEAD).transpose(1, 2, 0, 3)
    scores = q @ k.transpose(0, 2, 1) * HEAD**-0.5
    weights = np.exp(scores - scores.max(2, keepdims=True))
    weights /= weights.sum(2, keepdims=True)
    x = x + linear((weights @ v).transpose(1, 0, 2).reshape(x.shape), "merge")
    h = linear(norm(x, "norm2"), "up")
    h = 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))
    return x + linear(h, "down")


def launches(language, x, layers, engine="native"):
    """The block's launches in order, each with its kernel's name, and the array that they fill."""
    program, steps = atlasasm.load(SOURCES[language]), []
    compiled = functools.cache(lambda name: atlasasm.compile(program, name, engine=engine))
    m, n = x.shape
    heads, rows = n // HEAD, -(-m // TILE)

    def launch(name, shape, grid, block, sizes, **arrays):
        """A kernel in Python takes its grid and its sizes from the arrays."""
        kernel, out = compiled(name), np.zeros(shape, np.float32)
        if language == "cuda":
            kernel = functools.partial(kernel[atlasasm.LaunchConfig(grid, block)], **sizes)
        steps.append((name, functools.partial(kernel, out=out, **arrays)))
        return out

    def norm(x, name):
        gain, bias = layers[name]
        return launch("layer_norm", x.shape, m, ROW, {"n": n}, x=x, gain=gain, bias=bias)

    def linear(a, name):
        b, bias = layers[name]
        grid, sizes = (len(bias) // TILE, rows), {"m": m, "k": len(b), "n": len(bias)}
        return launch("linear", (m, len(bias)), grid, (TILE, TILE), sizes, a=a, b=b, bias=bias)

    def elementwise(name, x, **others):
        flat = {key: array.reshape(-1) for key, array in ({"x": x} | others).items()}
        return launch(name, x.size, -(-x.size // ROW), ROW, {"n": x.size}, **flat).reshape(x.shape)

    qkv = linear(norm(x, "norm1"), "qkv").reshape(m, 3, heads, HEAD)
    tiles = (TILE, TILE), {"m": m, "n": n}
    scores = launch("scores", (heads, m, m), (rows, rows, heads), *tiles, qkv=qkv).reshape(-1, m)
    weights = launch("softmax", scores.shape, heads * m, ROW, {"n": m}, x=scores)
    given = {"weights": weights.reshape(heads, m, m), "qkv": qkv}
    mixed = launch("attend", (m, heads, HEAD), (HEAD // TILE, rows, heads), *tiles, **given)
    x = elementwise("add", x, y=linear(mixed.reshape(m, n), "merge"))
    hidden = elementwise("gelu", linear(norm(x, "norm2"), "up"))
    return steps, elementwise("add", x, y=linear(hidden, "down"))


def run(steps):
    for _, step in steps:
        step()


def main():
    import peers

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--features", type=int, default=512, help=f"a multiple of {HEAD}")
    options = parser.parse_args()
    x, layers = inputs(options.tokens, options.features)
    runs = {"numpy": functools.partial(with_numpy, x, layers)}
    for language in SOURCES:
        steps, out = launches(language, x, layers)
        run(steps)
        np.testing.assert_allclose(out, runs["numpy"](), rtol=1e-3, atol=1e-3)
        runs[language] = functools.partial(run, steps)
    # The threads of a BLAS spin for a long time after their work.
    best = {name: ms[0] for name, ms in peers.race(runs, turn=0.2, settle=0.2).items()}
    for language in SOURCES:
        ours, theirs = best[language], best["numpy"]
        print(f"{language:8}{theirs / ours:5.2f}x   ms: {ours:.2f} and {theirs:.2f} for NumPy")


if __name__ == "__main__":
    main()
