"""Workloads for atlas-build."""

import collections

import numpy as np

import atlasasm
from atlasasm import LaunchConfig
from atlasasm.lang import *


@kernel(lanes="n")
def saxpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


@kernel(lanes="n")
def gather(x: In[f32, "m"], places: In[i32, "n"], y: Out[f32, "n"]):
    i = global_id()
    y[i] = x[places[i]]


@kernel(lanes="n")
def bump(x: InOut[f32, "n"], by: In[f32, "n"]):
    i = global_id()
    x[i] += by[i]


@kernel(lanes="n")
def every_other(x: In[f32, "n"], y: Out[f32, "n"]):
    i = global_id()
    if i % 2:
        y[i] = x[i]


@kernel(lanes="n", merge={"total": "add", "least": "min"})
def summarise(x: In[f32, "n"], total: Out[f32, 1], least: Out[f32, 1]):
    i = global_id()
    atomic_add(total, 0, x[i])
    atomic_min(least, 0, x[i])


@kernel(lanes=("w", "h"), block=(16, 2))
def smooth(x: In[f32, "h", "w"], y: Out[f32, "h", "w"]):
    i, j = global_id(1), global_id(0)
    y[i, j] = x[max(i - 1, 0), j] + x[i, j] * 0.5 + x[min(i + 1, h - 1), min(j + 1, w - 1)]


@kernel(lanes="n")
def slope(x: In[f32, "n"], y: Out[f32, "n"]):
    i = global_id()
    y[i] = x[min(i + 3, n - 1)] - x[max(i - 300, 0)]


@kernel(lanes="n")
def count_down(x: In[f32, "n"], y: Out[f32, "n"]):
    """It never ends for a huge value."""
    i = global_id()
    left = x[min(i + 1, n - 1)]
    while left > 1:
        left -= 1
    y[i] = left


@kernel(lanes="n")
def block_numbers(x: In[f32, "n"], y: Out[f32, "n"]):
    i = global_id()
    y[i] = x[i] + f32(block_id())


def scheduled(**choices):
    return lambda function: atlasasm.workload(function).schedule(**choices)


@scheduled()
def chain(x: In[f32, "n"], y: In[f32, "n"], a: f32 = 2.5):
    return saxpy(a, saxpy(2, saxpy(a, x, y), y), x)


@scheduled(fuse=False, tile=False)
def repeated(x, steps):
    """Its temporaries share buffers, which need zeros again."""
    for _ in range(steps):
        x = saxpy(3, every_other(slope(x)), x)
    return x


@scheduled(tile=4)
def stencils(x):
    return smooth(smooth(smooth(x)))


Summary = collections.namedtuple("Summary", "middle total least")


@scheduled(tile=256, fuse=False)
def summary(x):
    middle = slope(every_other(x))
    return Summary(middle, *summarise(slope(middle)))


piped = stencils.schedule(tile=True, depth=2)


@kernel(lanes="n")
def add_neighbours(x: In[f32, "n"], y: InOut[f32, "n"]):
    i = global_id()
    y[i] += x[max(i - 1, 0)] - x[min(i + 1, n - 1)]


@scheduled(tile=256)
def leapfrog(x, y):
    for _ in range(2):
        add_neighbours(x, y)
        add_neighbours(y, x)


@scheduled()
def fused_lookups(x, first, second):
    return saxpy(1, gather(x, first), gather(x, second))


tiled_lookups = fused_lookups.schedule(fuse=False, tile=256)


@scheduled()
def in_place(x, y):
    bump(x, saxpy(2, y, y))
    saxpy(3, x, y, z=x)
    return x, slope(y)


@scheduled(tile=256)
def endless(x):
    return slope(count_down(slope(x)))


@scheduled(fuse=False)
def two_blocks(x):
    wide = block_numbers[LaunchConfig(block=128)](x)
    return block_numbers[LaunchConfig(block=32)](wide)


TABLE = np.arange(50, dtype=np.float32) ** 1.5


@scheduled()
def captured(places):
    running = saxpy(0.25, np.ones(len(places), np.float32), np.zeros(len(places), np.float32))
    bump(running, gather(TABLE, places))
    return {"sums": running, "part": gather([1, 2, 3], np.array([2, 0, 1, 1], np.int32))[1:3]}
