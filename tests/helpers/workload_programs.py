"""Random functions that call kernels, and random schedules for them.

A function is a list of statements over a list of pictures. Its meaning is what plain calls do.
"""

import random
from typing import NamedTuple

import numpy as np

import atlasasm
from atlasasm import ops
from atlasasm.lang import In, InOut, Out, atomic_add, f32, global_id, i32, kernel, u32


def clamp(index, length):
    return min(max(index, 0), length - 1)


@kernel(lanes="w, h", block=(16, 2))
def scale(a: f32, x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    y[global_id(1), global_id(0)] = a * x[global_id(1), global_id(0)]


@kernel(lanes="w, h", block=(8, 4))
def mix(x: In[f32, "h", "w"], z: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    y[i, j] = x[i, j] * 0.75 - z[i, j]


@kernel(lanes="w, h", block=(16, 2))
def split(x: In[f32, "h", "w"], low: Out[f32, "h", "w"], high: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    if x[i, j] < 0.25:  # the other elements stay as they were
        low[i, j] = x[i, j]
        return
    high[i, j] = x[i, j]


@kernel(lanes="w, h", block=(16, 2))
def accumulate(x: In[f32, "h", "w"], total: InOut[f32, "h", "w"]):
    total[global_id(1), global_id(0)] += x[global_id(1), global_id(0)]


@kernel(lanes="w, h", block=(16, 2))
def window(up: i32, down: i32, x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    y[i, j] = x[clamp(i - up, h), clamp(j + 1, w)] - 0.5 * x[clamp(i + down, h), j]


@kernel(lanes="w, h", block=(32, 1))
def interior(x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    if 0 < i < h - 1 and 0 < j < w - 1:
        y[i, j] = x[i - 1, j] + x[i + 1, j] - x[i, j - 1] * x[i, j + 1]


@kernel(lanes="w, h", block=(16, 2))
def flip(x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    y[h - 1 - global_id(1), global_id(0)] = x[global_id(1), global_id(0)]


@kernel(lanes="h", block=4)
def running_sums(x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, total = global_id(), f32(0)
    for j in range(w):
        total += x[i, j] * 0.125
        y[i, j] = total


@kernel(lanes="w, h", block=(16, 2), merge={"counts": "add"})
def histogram(x: In[f32, "h", "w"], counts: Out[u32, 4]):
    atomic_add(counts, u32(abs(x[global_id(1), global_id(0)]) * 16) % 4, 1)


@kernel(lanes="w, h", block=(16, 2))
def require(limit: f32, x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    y[i, j] = x[i, j + (w if x[i, j] > limit and j == 0 else 0)]


shift = atlasasm.compile(
    atlasasm.assemble(
        ".kernel shift\n.param b f32\n.in x f32[n]\n.out y f32[n]\n.lanes n\n.block 32\n"
        "ldg.f32 r0, x[%gid]\nadd.f32 r0, r0, b\nstg.f32 y[%gid], r0\n.end"
    )
)
squash = atlasasm.fuse(lambda x, y: np.tanh(x * y + 1))


def _branch(x, y, a):
    return scale(a, x) if ops.max(x) > ops.mean(y) + a else x


def _poke(x, _y, a):
    x[0, ::2] = a


def _rows(x, y, a):
    scale(a, x[:-1], y[1:])


def _leak(x, _y, a):
    real = np.asarray(x)
    result = scale(a, x)
    real[-1] += 1
    return result


def _captured(x, _y, a):
    weights = np.full(x.shape, a, np.float32)
    result = mix(x, weights)
    weights[...] = 0
    return result


def _into_zeros(x, _y, _a):
    total = np.zeros_like(x)
    accumulate(x, total)
    return total


# Each takes two pictures and a number. The repeats weight the choice.
STATEMENTS = [
    *[lambda x, y, a: scale(a, x)] * 4,
    *[lambda x, y, a: mix(x, y)] * 4,
    *[lambda x, y, a: window(1, 1, x)] * 3,
    *[lambda x, y, a: window(3, -1, x)] * 2,
    *[lambda x, y, a: interior(x)] * 2,
    *[lambda x, y, a: shift(b=a, x=x.ravel()).reshape(x.shape)] * 2,
    *[lambda x, y, a: accumulate(x, y)] * 2,
    lambda x, y, a: split(x),
    lambda x, y, a: split(x, high=y).low,
    lambda x, y, a: mix(x, y, x),
    lambda x, y, a: window(1, 2, x, y),
    lambda x, y, a: squash(x, y),
    lambda x, y, a: squash(x, y[0]),
    lambda x, y, a: ops.relu(x),
    lambda x, y, a: ops.softmax(x),
    lambda x, y, a: scale(ops.mean(y), x),
    lambda x, y, a: scale(a, x[::-1]),
    lambda x, y, a: flip(x),
    lambda x, y, a: running_sums(x),
    lambda x, y, a: histogram(x),
    lambda x, y, a: require(a + 0.5, x),
    _rows,
    _into_zeros,
]
HOST_CODE = [_branch, _poke, _leak, _captured, lambda x, y, a: x + y]


class Program(NamedTuple):
    statements: list  # each with the places of its pictures, counted back from the latest
    kept: list  # the places of the pictures that it returns

    def __call__(self, first, second, a):
        pictures, others = [first, second], []
        for statement, x, y in self.statements:
            x, y = (pictures[-1 - place % len(pictures)] for place in (x, y))
            results = statement(x, y, a)
            for result in results if isinstance(results, tuple) else [results]:
                if result is not None:
                    (pictures if result.shape == first.shape else others).append(result)
        return [*(pictures[-1 - place % len(pictures)] for place in self.kept), *others]


def random_program(rng: random.Random) -> Program:
    choices = STATEMENTS + HOST_CODE * (rng.random() < 0.3)
    statements = [
        (rng.choice(choices), rng.choice([0, 0, 0, 0, 1, 2]), rng.randrange(4))
        for _ in range(rng.randint(2, 9))
    ]
    return Program(statements, [0, *rng.sample(range(1, 6), rng.choice([0, 0, 1]))])


def random_arguments(rng: random.Random, shape):
    pictures = np.random.default_rng(rng.randrange(1 << 32)).random((2, *shape), np.float32)
    special = np.float32([np.nan, -0.0, np.inf, 1e-42])
    if rng.random() < 0.3:
        pictures[0].flat[rng.randrange(pictures[0].size)] = rng.choice(special)
    return pictures[0].copy(), pictures[1].copy(), rng.choice([0.5, -1.25, 0.375, 2.0])


def random_schedule(rng: random.Random, names):
    """`names` are those of the tasks. A schedule that names some may be refused."""
    choices = {
        "fuse": rng.choice([True, True, False]),
        "tile": rng.choice([True, False, 1, 2, 3, 4, 8, 13, 64]),
        "depth": rng.choice([None, None, None, 1, 2, 5]),
        "place": rng.choice([None, "native", "native", "vector"]),
    }
    if names and rng.random() < 0.3:
        start = rng.randrange(len(names))
        group = tuple(names[start : start + rng.randint(2, 3)])
        choices |= rng.choice(
            [
                {"fuse": [group]},
                {"tile": {group: rng.choice([1, 4, 6])}},
                {"place": {name: rng.choice(["native", "vector"]) for name in group}},
            ]
        )
    return choices
