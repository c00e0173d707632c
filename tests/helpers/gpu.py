"""Launching on an emulated GPU, as a stand-in does."""

import functools
import struct

import numpy as np

from atlasasm.api.options import Options
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.emulator.memory import Allocation
from atlasasm.frontends.cuda.compilation import compile_cuda
from atlasasm.objects.link import InputFile
from atlasasm.support.diagnostics import SourceFile
from helpers.cuda_source import require_nvrtc
from helpers.engines import PLAINEST
from helpers.ptx import HEADER

KERNELS = """\
struct Box { float *data; int n; };
struct Node { Node *next; int value; };
__device__ int counter = 5;
__device__ int *to_counter = &counter;
__constant__ int taps[4] = {1, 2, 3, 4};
#define KERNEL extern "C" __global__ void
KERNEL add(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += x[i];
}
KERNEL number(Box box) {
    if (threadIdx.x < box.n) box.data[threadIdx.x] = threadIdx.x;
}
KERNEL pick(const __grid_constant__ Box a, const __grid_constant__ Box b, int *out) {
    const Box *volatile chosen = threadIdx.x ? &a : &b;
    out[threadIdx.x] = chosen->n;
}
KERNEL total(const Node *node, int *sum) {
    for (*sum = 0; node; node = node->next) *sum += node->value;
}
KERNEL poke(unsigned long long address) { *(int *)address = 7; }
KERNEL distance(char *begin, char *end, long long *out) { *out = end - begin; }
KERNEL keep(int *x, int **to) { *to = x; }
KERNEL count(int i) { *to_counter += taps[i]; }
KERNEL read_counter(int *out) { *out = counter; }
KERNEL reverse(float *x) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
KERNEL racy(float *x) {
    __shared__ float tile[64];
    tile[threadIdx.x] = threadIdx.x;
    x[threadIdx.x] = tile[63 - threadIdx.x];
}
KERNEL __launch_bounds__(128) bounded() {}
KERNEL say(int n) { printf("%d of %d\\n", counter, n); assert(n > 0); }
"""


def gpu_for(setup=PLAINEST, **settings):
    opt = 1 if setup.opt is None else setup.opt
    return EmulatedGpu(Options(setup.engine, opt=opt), **settings)


@functools.cache
def _compiled():
    return compile_cuda(SourceFile("kernels.cu", f"#include <assert.h>\n{KERNELS}"), {}, [])


def with_kernels(setup=PLAINEST, **settings):
    """A new GPU, and `KERNELS` on it."""
    require_nvrtc()
    gpu = gpu_for(setup, debug_ptx=lambda symbol: _compiled().debug_ptx.text, **settings)
    return gpu, load_kernels(gpu)


def load_kernels(gpu):
    return gpu.load([InputFile("kernels.ptx", _compiled().ptx.text)], None, _compiled().sources)


def load_ptx(gpu, *texts, **given):
    return gpu.load([InputFile("test.ptx", HEADER + text) for text in texts], **given)


def upload(gpu, values, dtype=np.float32, origin="cudaMalloc at main.cu:3"):
    data = np.asarray(values, dtype).ravel().view(np.uint8)
    allocation = gpu.memory.allocate(len(data), origin)
    gpu.memory.writing(allocation.pointer, len(data), "cudaMemcpy")[:] = data
    return allocation


def items(allocation, dtype=np.float32):
    return allocation.data.view(dtype).tolist()


def box(pointer, n):
    return struct.pack("<Qi4x", pointer, n)


def launch(module, name, *values, grid=1, block=1, shared=0, caller=None):
    """An allocation or an integer becomes the bytes of its parameter."""
    kernel = module.kernel(name)
    numbers = (x.pointer if isinstance(x, Allocation) else x for x in values)
    packed = [
        (x % (1 << 8 * size)).to_bytes(size, "little") if isinstance(x, int) else x
        for x, size in zip(numbers, kernel.parameter_sizes, strict=True)
    ]
    grid, block = ((x, 1, 1) if isinstance(x, int) else x for x in (grid, block))
    kernel.launch(grid, block, shared, packed, caller)
