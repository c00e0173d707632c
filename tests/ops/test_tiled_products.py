"""Large float products add their terms in one order, whatever the tile and the engine."""

import numpy as np
import pytest

from atlasasm import ops
from atlasasm.ops import matrices, tiled_products
from helpers.arrays import close, sample
from helpers.engines import OPENCL, Setup

NATIVE, VECTOR = Setup("native"), Setup("vector")


@pytest.fixture(autouse=True)
def every_product_is_large(monkeypatch):
    monkeypatch.setattr(matrices, "_LEAST_TILED_SIDE", 1)


def in_runs(a, b):
    """For small whole factors, whose products and fused sums are exact in f64."""
    a, b, total = a.astype("f8"), b.astype("f8"), np.float32(0)
    for start in range(0, len(b), 64):
        run = np.float32(0)
        for i in range(start, min(start + 64, len(b))):
            run = (np.outer(a[:, i], b[i]) + run).astype("f4")
        total = total + run
    return total


def factors(shape, seed):
    return np.float32(np.random.default_rng(seed).integers(-(2**13), 2**13, shape))


@pytest.mark.parametrize(
    ("setup", "tile_bytes"),
    [(NATIVE, 256), (NATIVE, 64), (VECTOR, 32), (OPENCL, 64)],
    ids=str,
    indirect=["setup"],
)
def test_the_terms_are_fused_in_runs_of_64(setup, tile_bytes, monkeypatch):
    monkeypatch.setattr(tiled_products, "tile_bytes", lambda: tile_bytes)
    monkeypatch.setattr(matrices, "_LEAST_SPAN", 2048)
    a, b = factors((53, 1100), 0), factors((1100, 131), 1)
    wanted = in_runs(a[:, :1024], b[:1024]) + in_runs(a[:, 1024:], b[1024:])
    close(ops.matmul(a, b, engine=setup.engine), wanted)


@pytest.mark.parametrize("types", ["f2 f2", "? >f8"])
def test_types_layouts_and_parts(types):
    left, right = types.split()
    a = (sample((1030, 7), 0) > 0).astype(left).T
    b = np.sign(sample((1030, 10), 1)).astype(right)[:, ::2]
    close(ops.matmul(a, b, engine="vector"), a @ b)


def test_the_zeros_that_fill_a_tile_meet_no_infinity():
    a, b = np.ones((5, 3), "f4"), np.ones((3, 7), "f4")
    a[4, 2], b[2, 6], b[0, 0] = np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        close(ops.matmul(a, b, engine="vector"), (a[..., None] * b).sum(1))


def test_a_long_sum_does_not_drift():
    rows = np.random.default_rng(0).random((2, 100_001), "f4")
    for a in (rows, np.full_like(rows, 0.1)):
        exact = a.astype("f8") @ a.T.astype("f8")
        close(ops.matmul(a, a.T.copy(), engine="native"), exact.astype("f4"), 6)
