"""Solve a sparse system by conjugate gradients, as a workload with host code between its launches.

python examples/workload.py
"""

import numpy as np

import atlasasm
from atlasasm import ops
from atlasasm.lang import In, Out, f64, global_id, kernel


@kernel(lanes="n")
def multiply(x: In[f64, "n"], y: Out[f64, "n"]):
    """By the matrix that has 4 on its diagonal, and -1 on either side."""
    i = global_id()
    left = x[i - 1] if i > 0 else f64(0)
    right = x[i + 1] if i + 1 < n else f64(0)
    y[i] = 4 * x[i] - left - right


@kernel(lanes="n")
def axpy(a: f64, x: In[f64, "n"], y: In[f64, "n"], z: Out[f64, "n"]):
    i = global_id()
    z[i] = a * x[i] + y[i]


def plain_solve(b, tolerance=1e-10):
    x, residual, direction = np.zeros_like(b), b, b
    error, rounds = ops.dot(b, b), 0
    while error > tolerance**2:
        product = multiply(direction)
        step = error / ops.dot(direction, product)  # a division needs values, so a graph ends
        x = axpy(step, direction, x)
        residual = axpy(-step, product, residual)
        error, previous = ops.dot(residual, residual), error
        direction = axpy(error / previous, direction, residual)  # and so does another
        rounds += 1
    return x, rounds


solve = atlasasm.workload(plain_solve)

if __name__ == "__main__":
    b = np.random.default_rng(0).random(4096)
    x, rounds = solve(b)
    print(f"after {rounds} rounds, the largest error is {abs(multiply(x) - b).max():.1e}")
    print("the same as plain calls:", np.array_equal(x, plain_solve(b)[0]))
