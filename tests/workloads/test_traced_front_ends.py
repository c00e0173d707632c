"""Kernels of every front end, and other libraries, in a workload."""

import numpy as np
import pytest

import atlasasm
from helpers.cuda_source import require_nvrtc, write
from helpers.tools import require_module
from helpers.tracing import CALLS, agree, bump, floats, graphs_of, saxpy, tasks_of

SOURCE = """
struct Line { const float *x; float slope; };
__global__ void scale(const float *x, float a, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x ? a * x[i] : a;
}
__global__ void line(Line line, float *y) { y[threadIdx.x] = line.slope * line.x[threadIdx.x]; }
struct Step { float by; int count; const float *weights; };
__global__ void advance(Step step, float *y) {
    if (threadIdx.x < step.count) y[threadIdx.x] += step.weights ? 1 : step.by;
}
"""
VARIABLES = """
__constant__ float OFFSET;
__global__ void lift(float *y) { y[threadIdx.x] += OFFSET; }
"""


def pair():
    return floats(8), floats(8, 1)


def test_cuda_kernels(tmp_path):
    require_nvrtc()
    program = atlasasm.load(write(tmp_path / "k.cu", SOURCE + VARIABLES))
    scale, line, lift = (atlasasm.compile(program, x)[1, 8] for x in ("scale", "line", "lift"))

    def chain(x, y):
        t = np.empty_like(x)
        scale(x, 2, t, len(x))
        scale(t, atlasasm.ops.sum(t), t, n=6)
        scale(t[4:], 3, y[:4], 4)

    def others(x, y):
        for program.variables["OFFSET"] in (1, 2):
            lift(bump(x))
        line({"x": saxpy(2, x, x), "slope": 0.5}, y)
        scale(None, 7, bump(x), 2)
        scale(x[::2], 7, y, 2)

    agree(chain, pair)
    (only,) = graphs_of(chain, *pair())
    assert tasks_of(only.graph) == ["scale", "sum", "scale.2", "scale.3"]
    agree(others, pair, "must be C-contiguous")


def test_a_struct_of_numbers_and_a_null_pointer_stay_in_the_graph(tmp_path):
    require_nvrtc()
    program = atlasasm.load(write(tmp_path / "k.cu", SOURCE))
    scale, advance = (atlasasm.compile(program, x)[1, 8] for x in ("scale", "advance"))

    def function(x, y, step):
        for step["count"] in (3, 5):
            advance(step, y)
        scale(None, 7, x, 2)
        advance((y[0], 8, None), x)

    def make():
        return *pair(), {"by": 0.25, "weights": None}

    agree(function, make)
    first, _ = graphs_of(function, *make())
    assert tasks_of(first.graph) == ["advance", "advance.2", "scale"]
    workload = atlasasm.workload(lambda x, y, by: scale(x, 2, y, 8) or advance((by, 8, None), y))
    for by in range(2 * CALLS):
        x, y = pair()
        workload(x if by % 3 else None, y, by)
        assert np.array_equal(y, (2 * x if by % 3 else np.full(8, 2, "f4")) + by)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f2"])
def test_an_input_of_narrower_integers_is_converted_by_a_task(dtype):
    def make():
        numbers = np.array([-(2**24) - 1, -1, 255, 3] * 4)
        return (numbers // (4096 if dtype == "f2" else 1)).astype(dtype)[::2], floats(8)

    def function(x, y):
        return saxpy(2, x, bump(y))

    agree(function, make, "cannot hold exactly" if dtype == "i4" else None)
    if dtype in ("u1", "i2"):
        (only,) = graphs_of(function, *make())
        assert tasks_of(only.graph) == ["bump", "convert", "saxpy"]


def test_a_backend_runs_its_kernels_at_once():
    backend = atlasasm.Backend()
    on_backend, pool = atlasasm.compile(bump.program, backend=backend), backend.allocate_pool(32)

    def function(x):
        on_backend(x=bump(x))
        return backend.copy_from_pool(pool, 0, 4), bump(x), backend.copy_from_pool(pool, 0, 4)

    before, _, after = atlasasm.workload(function)(backend.pool_view(pool, "f32"))
    assert np.frombuffer(before + after, "f4").tolist() == [2, 3]


def test_checking_sees_every_launch():
    def function(x):
        with atlasasm.checking():
            return bump(saxpy(2, x, x))

    agree(lambda x, y: function(bump(x)), pair)


@pytest.mark.filterwarnings("ignore:Grid size|Host array used")
def test_a_numba_kernel():
    require_module("numba_cuda")
    from atlasasm.emulator.numba import install

    install()
    from numba import cuda

    @cuda.jit
    def add(x, y):
        y[cuda.grid(1)] += x[cuda.grid(1)]

    def function(x, y):
        z = saxpy(2, x, y)
        add[1, 8](bump(x), z)
        device = cuda.to_device(bump(z))
        add[1, 8](device, device)
        device.copy_to_host(y)
        return bump(z), bump(y)

    agree(function, pair)


def test_a_triton_kernel(monkeypatch, tmp_path):
    require_module("triton")
    import triton.language

    from atlasasm.emulator.triton import install

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    install()
    monkeypatch.setitem(globals(), "tl", triton.language)

    @triton.jit
    def add(x, y):
        i = tl.arange(0, 4)
        tl.store(y + i, tl.load(x + 2 * i) + tl.load(y + i))

    def function(x, y):
        z = saxpy(2, x, y)
        add[(1,)](bump(x)[::2], z[1:])
        return bump(z)

    agree(function, pair)


def test_scipy_and_torch():
    require_module("scipy")
    require_module("torch")
    import torch
    from scipy import sparse

    matrix = sparse.csr_matrix(floats((8, 8)))

    def function(x, y):
        tensor = torch.from_dlpack(z := saxpy(2, x, y))
        first = saxpy(1, matrix @ bump(z), z @ matrix)
        before = saxpy(1, z, z)
        tensor += 1
        return first, before, saxpy(1, z, tensor), bump(tensor), z

    agree(function, pair)
    x = np.zeros(1, "f4")
    tensor = torch.from_numpy(x)
    assert atlasasm.workload(lambda x: (bump(x), tensor.item())[1])(x) == 1
