"""Triton's language, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language.extra import libdevice

import atlasasm
from atlasasm.api.options import Options
from atlasasm.emulator.gpu import configure_process_gpu


def random(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def natively_and_checked(launch):
    """The result of `launch()`, which has the same bits compiled as under the checker."""
    configure_process_gpu(Options(engine="native", timeout=60))
    result = launch()
    with atlasasm.checking():
        assert launch().tobytes() == result.tobytes()
    return result


@triton.jit
def add(x, y, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def test_vector_add():
    x, y = random(2, 1000)

    def launch():
        total = np.zeros_like(x)
        add[lambda meta: (triton.cdiv(meta["x"].size, meta["BLOCK"]),)](x, y, total, 1000, 256)
        return total

    assert np.array_equal(natively_and_checked(launch), x + y)


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    row = tl.load(x + start + i, i < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + i, powers / tl.sum(powers, 0), i < n)


@pytest.mark.parametrize("n", [11, 200])
def test_softmax_in_place(n):
    x = random(5, n)

    def launch():
        y = x.copy()
        softmax[(5,)](y, y, n, triton.next_power_of_2(n))
        return y

    wanted = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(natively_and_checked(launch), wanted, rtol=1e-5)


@triton.jit
def layer_norm(x, scale, shift, y, n, epsilon, BLOCK: tl.constexpr):
    x, y = x + tl.program_id(0) * n, y + tl.program_id(0) * n
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        part = tl.load(x + i, i < n, other=0).to(tl.float32)
        sums, squares = sums + part, squares + part * part
    mean = tl.sum(sums) / n
    factor = tl.rsqrt(tl.sum(squares) / n - mean * mean + epsilon)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        normal = (tl.load(x + i, i < n) - mean) * factor
        tl.store(y + i, normal * tl.load(scale + i, i < n) + tl.load(shift + i, i < n), i < n)


def test_layer_norm():
    x, (scale, shift) = random(4, 300, dtype=np.float16), random(2, 300)

    def launch():
        y = np.zeros(x.shape, np.float32)
        layer_norm[(4,)](x, scale, shift, y, 300, 1e-5, 128)
        return y

    wide = x.astype(float)
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(natively_and_checked(launch), normal * scale + shift, atol=1e-5)


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros([TILE, TILE], c.dtype.element_ty)
    for start in range(0, k, DEPTH):
        i = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + i[None, :], (rows < m) & (i[None, :] < k), other=0)
        right = tl.load(b + i[:, None] * n + columns, (i[:, None] < k) & (columns < n), other=0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def product(a, b, dtype):
    (m, k), n = a.shape, b.shape[1]
    c = np.zeros((m, n), dtype)
    matmul[triton.cdiv(m, 16), triton.cdiv(n, 16)](a, b, c, m, n, k, 16, 32)
    return c


def test_matmul():
    a, b = random(20, 50), random(50, 35)
    c = natively_and_checked(lambda: product(a, b, np.float32))
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8])
def test_dot_of_narrow_types(dtype, checked):
    a, b = ((30 * random(*shape)).clip(-128, 127).round() for shape in [(20, 50), (50, 35)])
    c = product(a.astype(dtype), b.astype(dtype), np.int32 if dtype is np.int8 else np.float32)
    assert np.array_equal(c, a @ b)


def test_a_choice_among_arguments(checked):
    @triton.jit
    def kernel(a, b, y):
        if tl.program_id(0) == 1:  # noqa: SIM108
            value = tl.load(a)
        else:
            value = tl.load(b)
        tl.store(y + tl.program_id(0), value)

    y = np.zeros(3, int)
    kernel[(3,)](np.array([5]), np.array([7]), y)
    assert y.tolist() == [7, 5, 7]


def test_scans_and_sorting(checked):
    @triton.jit
    def kernel(x, y):
        i = tl.arange(0, 256)
        values = tl.load(x + i)
        tl.store(y + i, tl.cumsum(values))
        tl.store(y + 256 + i, tl.sort(values))
        tl.store(y + 512, tl.argmax(values, 0))

    x, y = np.random.default_rng(0).permutation(256).astype(np.int32), np.zeros(513, np.int32)
    kernel[(1,)](x, y)
    assert y.tolist() == [*x.cumsum(), *range(256), x.argmax()]


def test_atomics_and_a_lock(checked):
    @triton.jit
    def kernel(x, counts, largest, lock, totals):
        i = tl.arange(0, 16)
        values = tl.load(x + 16 * tl.program_id(0) + i)
        tl.atomic_add(counts + (values > 0), 1)
        tl.atomic_max(largest, tl.max(values))
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(totals + i, tl.load(totals + i) + values)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    x, counts, lock = (9 * random(6, 16)).round(), np.zeros(2, np.int32), np.zeros(1, np.int32)
    largest, totals = np.zeros(1, np.float32), np.zeros(16, np.float32)
    kernel[(6,)](x, counts, largest, lock, totals)
    assert counts.tolist() == [(x <= 0).sum(), (x > 0).sum()]
    assert largest == x.max() and np.array_equal(totals, x.sum(0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_an_atomic_on_a_half_keeps_to_its_element(dtype, checked):
    @triton.jit
    def kernel(y):
        tl.atomic_add(y + tl.program_id(0) % 3, 1.5)

    y = np.zeros(3, dtype)
    kernel[(7,)](y)
    assert y.tolist() == [4.5, 3, 3]


def test_random_numbers_and_libdevice(checked):
    @triton.jit
    def kernel(bits, uniform, angles):
        i = tl.arange(0, 512)
        tl.store(bits + i, tl.randint(0, i))
        tl.store(uniform + i, tl.rand(7, i))
        tl.store(angles + i, libdevice.asin(tl.rand(7, i)) + tl.sin(i * 4096.0))

    bits, (uniform, angles) = np.zeros(512, np.uint32), np.zeros((2, 512), np.float32)
    kernel[(1,)](bits, uniform, angles)
    assert bits[0] == 0x6627E8D5  # Philox-4x32-10's known answer for a key and a counter of 0
    assert 0 <= uniform.min() < 0.02 and 0.98 < uniform.max() < 1
    wanted = np.arcsin(uniform) + np.sin(np.arange(512) * 4096.0)
    np.testing.assert_allclose(angles, wanted, atol=1e-6)


def test_a_descriptor_pads_and_clips_its_blocks(checked):
    @triton.jit
    def kernel(x, y):
        source = tl.make_tensor_descriptor(x, [5, 12], [12, 1], [8, 16])
        target = tl.make_tensor_descriptor(y, [6, 12], [12, 1], [8, 16])
        target.store([0, 0], source.load([0, 0]) + 1)

    x, y = random(5, 12), np.zeros((6, 12), np.float32)
    kernel[(1,)](x, y)
    assert np.array_equal(y, np.vstack([x, np.zeros(12, np.float32)]) + 1)


@pytest.mark.skipif(triton.__version__ >= "3.9", reason="Triton has removed block pointers")
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_block_pointers(checked):
    @triton.jit
    def kernel(x, y):
        source = tl.make_block_ptr(x, [5, 12], [12, 1], [0, 0], [8, 16], [1, 0])
        target = tl.make_block_ptr(y, [12, 5], [5, 1], [0, 0], [16, 8], [1, 0])
        tl.store(target, tl.load(source, boundary_check=(0, 1)).T, boundary_check=(0, 1))

    x, y = random(5, 12), np.zeros((12, 5), np.float32)
    kernel[(1,)](x, y)
    assert np.array_equal(y, x.T)


def test_device_print(capsys):
    @triton.jit
    def kernel(x):
        tl.device_print("x", tl.load(x + tl.arange(0, 32)))

    kernel[(1,)](np.arange(32, dtype=np.int32) * 2, num_warps=1)
    lines = capsys.readouterr().out.splitlines()
    assert lines == [f"pid (0, 0, 0) idx ({i:2}) x: {2 * i}" for i in range(32)]


def test_device_assert():
    @triton.jit(debug=True)
    def kernel(x):
        tl.device_assert(tl.load(x + tl.program_id(0)) > 0, "x is positive")

    kernel[(3,)](np.array([1, 2, 3]))
    with pytest.raises(atlasasm.Fault, match=r"(?s)x is positive.*program 2"):
        kernel[(3,)](np.array([1, 2, 0]))
