"""Random mixtures of launches and host code. One workload runs them all, so it replays many."""

import random

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from helpers.tracing import bump, floats, outcome, saxpy, shifted

scaled = atlasasm.fuse(lambda x, a: x * a, engine="vector")
N = 6


def assign(target, source):
    target[...] = source
    return target


def halves(x, y):
    x[: N // 2] = y[N // 2 :]
    return x


# Each takes two arrays and a scalar, and gives one or the other.
STEPS = [
    lambda x, y, a: saxpy(a, x, y),
    lambda x, y, a: saxpy(0.5, x, y),
    lambda x, y, a: saxpy(a, x, x, z=y),
    lambda x, y, a: bump(x),
    lambda x, y, a: (bump(x[2:], 2), x)[1],
    lambda x, y, a: scaled(x, a),
    lambda x, y, a: scaled(x, 0.25, out=y),
    lambda x, y, a: ops.mean(x, engine="vector"),
    lambda x, y, a: shifted(x, int(x[0] > 4)),
    lambda x, y, a: x[::-1],
    lambda x, y, a: x.reshape(2, -1).T.ravel(),
    lambda x, y, a: x.copy(),
    lambda x, y, a: np.zeros_like(x),
    lambda x, y, a: np.asarray(x)[:],
    lambda x, y, a: np.array(x),
    lambda x, y, a: x - y,
    lambda x, y, a: x[1] * a,
    lambda x, y, a: np.negative(x, out=y),
    lambda x, y, a: assign(x, y),
    lambda x, y, a: assign(x, 1.5),
    lambda x, y, a: halves(x, y),
]


def interpret(program, x, y, held):
    arrays, scalar = [x, y, held[0]], 0.5
    for step, first, second, target in program:
        result = STEPS[step](arrays[first], arrays[second], scalar)
        if result.ndim:
            arrays[target] = result
        else:
            scalar = result
    return arrays, scalar


def arguments_of(layout):
    """They may overlap."""
    memory = floats(3 * N)
    x, y, z = (memory[start : start + N] for start in layout)
    return x, y, [z]


@pytest.mark.parametrize("seed", range(4))
def test_a_random_function(seed, monkeypatch):
    for module in ("held", "recorder", "tracer") if seed % 2 else ():  # every array counts as large
        monkeypatch.setattr(f"atlasasm.workloads.tracing.{module}.SMALL_BYTES", 0)
    rng, workload = random.Random(seed), atlasasm.workload(interpret)

    def step():
        return rng.randrange(len(STEPS)), *rng.choices(range(3), k=3)

    first = [step() for _ in range(8)]
    for _ in range(40):
        program = [step() if rng.random() < 0.1 else x for x in first]
        layout = (0, N, 2 * N) if rng.random() < 0.8 else rng.choices((0, 2, N, 2 * N), k=3)
        ours, theirs = (outcome(f, (program, *arguments_of(layout))) for f in (workload, interpret))
        assert ours == theirs, (program, layout)
