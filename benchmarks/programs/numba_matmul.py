"""Prints the seconds of one warm launch of a tiled matrix product. Its argument is the size."""

import sys
import time
import warnings

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit
def matmul(a, b, c):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    c[row, column] = total


def main(n):
    warnings.filterwarnings("ignore", "Grid size")
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    arrays = cuda.to_device(a), cuda.to_device(b), cuda.device_array_like(a)
    launch = matmul[(n // TILE, n // TILE), (TILE, TILE)]
    launch(*arrays)
    times = []
    # The default engine compiles a small launch only after a few dozen of them.
    for _ in range(1 if cuda.config.ENABLE_CUDASIM else 100):
        start = time.perf_counter()
        launch(*arrays)
        cuda.synchronize()
        times.append(time.perf_counter() - start)
    np.testing.assert_allclose(arrays[2].copy_to_host(), a @ b, rtol=1e-4)
    print(min(times))


if __name__ == "__main__":
    main(int(sys.argv[1]))
