"""The kernels of a transformer block. transformer.cu has the same ones in CUDA C++."""

from atlasasm.lang import *

TILE, ROW, HEAD = 16, 256, 64


@kernel(grid="m", block=ROW)
def layer_norm(
    x: In[f32, "m", "n"], gain: In[f32, "n"], bias: In[f32, "n"], out: Out[f32, "m", "n"]
):
    row = block_id()
    total = squares = 0.0
    for i in range(lane_id(), n, ROW):
        total += x[row, i]
    mean = block_add(total) / f32(n)
    for i in range(lane_id(), n, ROW):
        squares += (x[row, i] - mean) * (x[row, i] - mean)
    scale = rsqrt(block_add(squares) / f32(n) + 1e-5)
    for i in range(lane_id(), n, ROW):
        out[row, i] = (x[row, i] - mean) * scale * gain[i] + bias[i]


def tile_product(total, a_item, b_item):
    """Add this lane's element of the product of two tiles, of which it brings one item each."""
    a_tile, b_tile = shared(f32, (TILE, TILE)), shared(f32, (TILE, TILE))
    x, y = lane_id(0), lane_id(1)
    a_tile[y, x], b_tile[y, x] = a_item, b_item
    barrier()
    for i in range(TILE):
        total += a_tile[y, i] * b_tile[i, x]
    barrier()
    return total


@kernel(grid="ceil(n / TILE), ceil(m / TILE)", block=(TILE, TILE))
def linear(a: In[f32, "m", "k"], b: In[f32, "k", "n"], bias: In[f32, "n"], out: Out[f32, "m", "n"]):
    column, row, total = global_id(0), global_id(1), 0.0
    for start in range(0, k, TILE):
        i, j = start + lane_id(0), start + lane_id(1)
        a_item = a[row, i] if row < m and i < k else 0.0
        b_item = b[j, column] if column < n and j < k else 0.0
        total = tile_product(total, a_item, b_item)
    if row < m and column < n:
        out[row, column] = total + bias[column]


@kernel(grid="ceil(m / TILE), ceil(m / TILE), heads", block=(TILE, TILE))
def scores(qkv: In[f32, "m", 3, "heads", HEAD], out: Out[f32, "heads", "m", "m"]):
    column, row, head, total = global_id(0), global_id(1), block_id(2), 0.0
    for start in range(0, HEAD, TILE):
        query = qkv[row, 0, head, start + lane_id(0)] if row < m else 0.0
        key = qkv[column, 1, head, start + lane_id(1)] if column < m else 0.0
        total = tile_product(total, query, key)
    if row < m and column < m:
        out[head, row, column] = total * HEAD**-0.5


@kernel(grid="m", block=ROW)
def softmax(x: In[f32, "m", "n"], out: Out[f32, "m", "n"]):
    row, greatest, total = block_id(), -3e38, 0.0
    for i in range(lane_id(), n, ROW):
        greatest = max(greatest, x[row, i])
    greatest = block_max(greatest)
    for i in range(lane_id(), n, ROW):
        out[row, i] = term = exp(x[row, i] - greatest)
        total += term
    total = block_add(total)
    for i in range(lane_id(), n, ROW):
        out[row, i] /= total


@kernel(grid="HEAD // TILE, ceil(m / TILE), heads", block=(TILE, TILE))
def attend(
    weights: In[f32, "heads", "m", "m"],
    qkv: In[f32, "m", 3, "heads", HEAD],
    out: Out[f32, "m", "heads", HEAD],
):
    column, row, head, total = global_id(0), global_id(1), block_id(2), 0.0
    for start in range(0, m, TILE):
        i, j = start + lane_id(0), start + lane_id(1)
        weight = weights[head, row, i] if row < m and i < m else 0.0
        value = qkv[j, 2, head, column] if j < m else 0.0
        total = tile_product(total, weight, value)
    if row < m:
        out[row, head, column] = total


@kernel(lanes="n")
def gelu(x: In[f32, "n"], out: Out[f32, "n"]):
    v = x[global_id()]
    out[global_id()] = 0.5 * v * (1 + tanh(0.7978845608 * (v + 0.044715 * v * v * v)))


@kernel(lanes="n")
def add(x: In[f32, "n"], y: In[f32, "n"], out: Out[f32, "n"]):
    out[global_id()] = x[global_id()] + y[global_id()]
