"""A Python kernel: each pixel becomes the weighted mean of its neighbours.

atlas-run examples/blur.py image=range:3x4
"""

from atlasasm.lang import In, Out, f32, global_id, kernel

WEIGHTS = (0.25, 0.5, 0.25)


def clamp(index, length):
    return min(max(index, 0), length - 1)


@kernel(lanes="w, h", block=(32, 8))
def blur(image: In[f32, "h", "w"], out: Out[f32, "h", "w"]):
    x, y = global_id(0), global_id(1)
    total = 0.0
    for dy in (-1, 0, 1):
        row = clamp(y + dy, h)
        for dx in (-1, 0, 1):
            weight = WEIGHTS[dy + 1] * WEIGHTS[dx + 1]
            total += weight * image[row, clamp(x + dx, w)]
    out[y, x] = total
