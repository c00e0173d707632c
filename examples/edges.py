"""Find the edges in a picture, with three kernels that run tile by tile.

python examples/edges.py
"""

import numpy as np

import atlasasm
from atlasasm.lang import *


def clamp(index, length):
    return min(max(index, 0), length - 1)


@kernel(lanes=("w", "h"), block=(32, 8))
def blur(picture: In[f32, "h", "w"], blurred: Out[f32, "h", "w"]):
    x, y = global_id(0), global_id(1)
    total = f32(0)
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += picture[clamp(y + dy, h), clamp(x + dx, w)]
    blurred[y, x] = total * (1 / 9)


@kernel(lanes=("w", "h"), block=(32, 8))
def gradient(picture: In[f32, "h", "w"], slope: Out[f32, "h", "w"]):
    """The Sobel operator."""
    x, y = global_id(0), global_id(1)
    across, down = f32(0), f32(0)
    for d in range(-1, 2):
        weight, row, column = f32(2 - abs(d)), clamp(y + d, h), clamp(x + d, w)
        across += weight * (picture[row, clamp(x + 1, w)] - picture[row, clamp(x - 1, w)])
        down += weight * (picture[clamp(y + 1, h), column] - picture[clamp(y - 1, h), column])
    slope[y, x] = abs(across) + abs(down)


@kernel(lanes=("w", "h"), block=(32, 8))
def threshold(slope: In[f32, "h", "w"], level: f32, is_edge: Out[u8, "h", "w"]):
    x, y = global_id(0), global_id(1)
    is_edge[y, x] = 1 if slope[y, x] > level else 0


def plain_edges(picture, level):
    return threshold(gradient(blur(picture)), level)


edges = atlasasm.workload(plain_edges)

if __name__ == "__main__":
    y, x = np.ogrid[-1024:1024, -1024:1024]
    disc = (np.hypot(x, y) < 800).astype(np.float32)
    found = edges(disc, 1.0)
    print(f"{found.sum():,} of {found.size:,} pixels lie on an edge")
    print("the same as plain calls:", np.array_equal(found, plain_edges(disc, 1.0)))
