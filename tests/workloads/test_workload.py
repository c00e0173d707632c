import numpy as np

import atlasasm
from atlasasm.lang import In, Out, f32, global_id, kernel


@kernel(lanes="n")
def saxpy(a: f32, x: In[f32, "n"], y: In[f32, "n"], z: Out[f32, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


def chain(a, x, y):
    return saxpy(a, saxpy(2, x, y), y)


def test_a_workload_follows_its_arguments():
    workload = atlasasm.workload(chain)
    for a, n in [(1.5, 100), (2.5, 100), (2.5, 7)]:
        x, y = np.random.default_rng(n).random((2, n), np.float32)
        assert workload(a, x, y).tobytes() == (np.float32(a) * (2 * x + y) + y).tobytes()
