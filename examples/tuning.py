"""Tuning: the first call searches for the fastest code, and the cache keeps it for later runs.

python examples/tuning.py
"""

import numpy as np

from atlasasm.lang import In, Out, f32, global_id, kernel


@kernel(lanes="n", tune=2)
def cube_roots(x: In[f32, "n"], roots: Out[f32, "n"]):
    i = global_id(0)
    root, change = x[i], x[i]
    while change > root * 1e-5:
        better = (2 * root + x[i] / (root * root)) / 3
        root, change = better, abs(better - root)
    roots[i] = root


if __name__ == "__main__":
    x = np.random.default_rng(0).uniform(1, 1000, 1 << 18).astype(np.float32)
    assert np.allclose(cube_roots(x), np.cbrt(x))
    print(cube_roots.tuning)
