"""The eight kernels of this folder in Python, with the same arithmetic and launches."""

from atlasasm.lang import *

SLICE = 256 * 64


@kernel(lanes="n", stream="n")
def saxpy(x: In[f32, "n"], y: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = 2.5 * x[i] + y[i]


@kernel(lanes="n", stream="n")
def gelu(x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    v = x[i]
    out[i] = 0.5 * v * (1 + tanh(0.7978845608 * (0.044715 * v * v * v + v)))


@kernel(lanes="w, h", block=(32, 8))
def mandelbrot(out: Out[u32, "h", "w"]):
    column, row = global_id(0), global_id(1)
    cx = f32(column) * (3 / f32(w)) - 2
    cy = f32(row) * (3 / f32(h)) - 1.5
    x = y = 0.0
    count = u32(0)
    while count < 256:
        xx, yy = x * x, y * y
        if xx + yy > 4:
            break
        x, y = xx - yy + cx, 2 * x * y + cy
        count += 1
    out[row, column] = count


@kernel(lanes="n", block=256, stream="n", nowarn="partial-block")
def blocksum(x: In[f32, "n"], out: Out[f32, "ceil(n / 256)"]):
    part = shared(f32, 256)
    lane = lane_id()
    total = part[lane] = x[global_id()]
    barrier()
    stride = 128
    while stride:
        if lane < stride:
            total += part[lane + stride]
            part[lane] = total
        barrier()
        stride >>= 1
    if lane == 0:
        out[block_id()] = total


@kernel(lanes="n, m", block=(32, 8))
def matmul(a: In[f32, "m", "k"], b: In[f32, "k", "n"], out: Out[f32, "m", "n"]):
    column, row = global_id(0), global_id(1)
    total = 0.0
    for i in range(k):
        total += a[row, i] * b[i, column]
    out[row, column] = total


@kernel(lanes="w, h", block=(64, 4))
def stencil(x: In[f32, "h", "w"], out: Out[f32, "h", "w"]):
    j, i = global_id(0), global_id(1)
    total = x[i, j]
    if 0 < i < h - 1 and 0 < j < w - 1:
        total = 0.2 * (total + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])
    out[i, j] = total


@kernel(grid="ceil(n / SLICE)", block=256, stream=("n", SLICE), merge={"out": "add"})
def histogram(x: In[u8, "n"], out: Out[u32, 256]):
    table = shared(u32, 256)
    start = block_id() * SLICE
    for i in range(start + lane_id(), min(start + SLICE, n), 256):
        atomic_add(table, x[i], 1)
    barrier()
    atomic_add(out, lane_id(), table[lane_id()])


@kernel(lanes="n", stream="n")
def hash(x: In[u32, "n"], out: Out[u32, "n"]):
    h = x[global_id()]
    for _ in unroll(range(32)):
        h ^= h >> 15
        h *= 0x2C1B3C6D
    out[global_id()] = h
