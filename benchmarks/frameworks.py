"""The time of one call inside JAX and PyTorch, beside a plain call and the framework's own.

python benchmarks/frameworks.py jax|torch
"""

# ruff: noqa: F821

import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import atlasasm
from atlasasm.lang import In, Out, f32, global_id, kernel

Cases = dict[str, Callable[[], object]]


@kernel(lanes="n", engine="native")
def saxpy(x: In[f32, "n"], y: In[f32, "n"], a: f32, z: Out[f32, "n"]) -> None:
    i = global_id()
    z[i] = a * x[i] + y[i]


@atlasasm.workload
def chain(x: Any, y: Any, a: float) -> Any:
    for _ in range(4):
        x = saxpy(x, y, a)
    return x


def formula(x: Any, y: Any, a: float) -> Any:
    return a * x + y


def jax_cases(array: Any) -> Cases:
    import jax

    x, y = jax.numpy.array(array), jax.numpy.array(array)

    def waiting(function: Any) -> Callable[[], object]:
        return lambda: function(x, y, 2.0).block_until_ready()

    def jit(function: Any) -> Callable[[], object]:
        return waiting(jax.jit(function, static_argnums=2))

    return {
        "a * x + y under jit": jit(formula),
        "kernel under jit": jit(saxpy.to_jax()),
        "kernel without jit": waiting(saxpy.to_jax()),
        "workload under jit": jit(chain.to_jax()),
    }


def torch_cases(array: Any) -> Cases:
    import torch

    x, y = torch.tensor(array), torch.tensor(array)
    op, chained = saxpy.to_torch(), chain.to_torch()
    compiled = torch.compile(op, fullgraph=True, dynamic=False)
    return {
        "a * x + y": lambda: formula(x, y, 2.0),
        "kernel": lambda: op(x, y, 2.0),
        "kernel under torch.compile": lambda: compiled(x, y, 2.0),
        "workload": lambda: chained(x, y, 2.0),
    }


def measure(framework: str, length: int, calls: int) -> None:
    x, y = np.ones(length, np.float32), np.ones(length, np.float32)
    cases: Cases = {
        "plain kernel": lambda: saxpy(x, y, 2.0),
        "plain workload": lambda: chain(x, y, 2.0),
    }
    for name, call in (cases | {"jax": jax_cases, "torch": torch_cases}[framework](x)).items():
        seconds = min(timeit.repeat(call, number=calls, repeat=7)) / calls
        print(f"{length:>10,}  {name:<28}{seconds * 1e6:>10,.1f} us")


if __name__ == "__main__":
    measure(sys.argv[1], 256, 200)
    measure(sys.argv[1], 1 << 24, 1)
