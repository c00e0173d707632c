"""`atlasasm.ops` against NumPy."""

import math
import warnings

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from helpers.arrays import LAYOUTS, close, sample

erfc = np.vectorize(math.erfc, otypes=["f8"])


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
}
LOSSES = {
    "mse_loss": lambda x, y: (x - y) ** 2,
    "mae_loss": lambda x, y: abs(x - y),
    "huber_loss": lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5),
    "binary_cross_entropy": lambda x, y: y * np.log1p(np.exp(-x)) + (1 - y) * np.log1p(np.exp(x)),
}


def in_f64(function, *arrays, **named):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(function(*(x.astype("f8") for x in arrays), **named)).astype("f4")[()]


@pytest.fixture(params=LAYOUTS)
def make(request):
    return LAYOUTS[request.param]


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "argmin", "argmax", "cumsum"])
def test_reductions_and_the_prefix_sum(make, name):
    x = make(np.int32)
    for axis in (None, *range(x.ndim)):
        try:
            with warnings.catch_warnings(action="ignore"):
                wanted = getattr(np, name)(x, axis)
        except ValueError:
            with pytest.raises(atlasasm.AtlasError, match=r"test_ops\.py:.*empty"):
                getattr(ops, name)(x, axis)
        else:
            close(getattr(ops, name)(x, axis, engine="vector"), wanted)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(make, name):
    x = make(np.float32)
    close(getattr(ops, name)(x, engine="vector"), in_f64(ACTIVATIONS[name], x), 4, floor=1)


def test_gelu_by_tanh():
    def wanted(x):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    close(ops.gelu(sample(99), approximate=True), in_f64(wanted, sample(99)), 4, floor=1)


def test_softmax(make):
    x = make(np.float32)
    for axis in range(x.ndim):
        logarithms = in_f64(log_softmax, x, axis=axis)
        close(ops.log_softmax(x, axis, engine="vector"), logarithms, 4, floor=1)
        close(ops.softmax(x, axis, engine="vector"), np.exp(logarithms), 16)


def test_softmax_of_large_values_halves_and_integers():
    assert ops.softmax(np.float32([1000, 1000, -np.inf])).tolist() == [0.5, 0.5, 0]
    close(ops.softmax(np.zeros(4096, "f2")), np.full(4096, 1 / 4096, "f2"))
    close(ops.softmax([0, 0]), np.array([0.5, 0.5]))


@pytest.mark.parametrize("name", LOSSES)
def test_losses(make, name):
    x = make(np.float32)
    y, op = np.asarray(abs(sample(x.shape, 1)) % 1), getattr(ops, name)
    close(op(x, y, "none", engine="vector"), in_f64(LOSSES[name], x, y), 4, floor=1)
    close(op(x, y, engine="vector"), in_f64(lambda *both: LOSSES[name](*both).mean(), x, y), 8)


@pytest.mark.parametrize("n", [0, 1, 333])
def test_cross_entropy(n):
    logits, labels = sample((n, 14))[:, ::2], np.arange(n) % 7
    wanted = in_f64(lambda x: (-log_softmax(x))[np.arange(n), labels].sum(), logits)
    close(ops.cross_entropy(logits, labels, "sum"), wanted, 8)


def test_a_label_outside_the_classes_is_a_fault():
    with pytest.raises(atlasasm.Fault, match=r"logits\[1, -1\] is outside"):
        ops.cross_entropy(sample((2, 3)), [0, -1])


def test_transpose(make):
    x = make(np.float32)
    turned = ops.transpose(x, engine="vector")
    close(turned, x.T[()])
    assert turned.flags.c_contiguous


@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 2), (3, 0, 2), (1, 1, 1), (37, 301, 45)])
def test_products(m, k, n):
    a, b = sample((m, 2 * k), 0, "i4")[:, ::2], sample((n, k), 1, "i2").T
    for left, right in ((a, b), (a, b[:, 0]), (b[:, 0], b), (a.astype("f4"), b)):
        close(ops.matmul(left, right), left @ right)
    close(ops.dot(b[:, 0].astype("i4"), b[::-1, 0]), b[:, 0].astype("i4") @ b[::-1, 0])


def test_halves_are_added_as_f32():
    x = np.ones(5000, "f2")
    assert ops.sum(x) == ops.dot(x, x) == ops.cumsum(x)[-1] == ops.matmul(x, x[:, None])[0] == 5000


def test_every_op_gives_the_same_bits_on_both_engines_from_ordinary_programs():
    x, y = sample((41, 300)), abs(sample((41, 300), 1)) % 1
    special = {"dot": (x[0], y[0]), "matmul": (x, y.T), "cross_entropy": (x, np.arange(41))}
    for name in ops.__all__:
        op, given = getattr(ops, name), special.get(name, (x, y) if name in LOSSES else (x,))
        assert op(*given, engine="native").tobytes() == op(*given, engine="vector").tobytes(), name
        for program in op.programs(*given):
            assert atlasasm.assemble(str(program)) == program
            assert not any(each.category == "atomic" for each in program.instructions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.dot([1, 2], [1]), "two vectors of one length"),
        (lambda: ops.matmul([[1, 2]], [[1, 2]]), "cannot multiply the shapes"),
        (lambda: ops.mse_loss([1.0], [[1.0]]), "but target has"),
        (lambda: ops.mse_loss([1.0], [1.0], "max"), "reduction takes"),
        (lambda: ops.softmax([1.0], 1), "1 is no axis"),
        (lambda: ops.sum(["a"]), "real numbers"),
        (lambda: ops.sum([1], engine="gpu"), "no engine is named"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(atlasasm.AtlasError, match=message):
        call()


def with_ties(shape, dtype):
    """Few distinct values, with zeros of both signs, and in some rows infinities and NaNs."""
    rng = np.random.default_rng(0)
    x = (rng.integers(-40, 41, shape) * (rng.random(shape) < 0.01)).astype(dtype)
    if x.dtype.kind == "f":
        x = np.where(rng.random(shape) < 0.5, x, -x)
        x.flat[rng.integers(x.size, size=6)] = [np.nan, np.nan, np.inf, np.inf, -np.inf, -np.inf]
    return x


@pytest.mark.parametrize(
    ("name", "dtype", "engine"),
    [
        ("argmax", "f4", "native"),
        ("argmin", "u1", "native"),
        *(("argmin", x, "vector") for x in ("f2", "f8", "i8")),
        ("argmax", "?", "vector"),
    ],
)
def test_the_first_of_equal_extremes_or_the_first_nan_wins(name, dtype, engine):
    for shape in ((9, 16384 + 3), (65, 35), (3, 70, 2)):
        x = with_ties(shape, dtype)
        for given, axis in ((x, None), (x, 1), (x.T, -1), (x.T, -2)):
            close(getattr(ops, name)(given, axis, engine=engine), getattr(np, name)(given, axis))
