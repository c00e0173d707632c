"""Workloads of kernels from assembly, CUDA C++, fused functions and ops."""

import numpy as np

import atlasasm
from atlasasm import ops
from atlasasm.lang import *

# Two programs, whose kernels, functions and constants have the same names.
ASSEMBLY = """
.global table, look_up
.const table f32 = {}
.func look_up
    ldg.f32 r1, table[r0]
.end
.kernel main
.in x f32[n]
.out y f32[n]
.lanes n
    and.u64 r0, %gid, 1
    call @look_up
    ldg.f32 r2, x[%gid]
    mul.f32 r2, r2, r1
    stg.f32 y[%gid], r2
.end
"""
first, second = (atlasasm.compile(atlasasm.assemble(ASSEMBLY.format(x))) for x in ("2, 3", "5, 7"))

CUDA = """
template <int STEP> __global__ void reverse(const float *x, float *y, float a) {
    extern __shared__ float held[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    held[threadIdx.x] = x[i];
    __syncthreads();
    y[i] = a * held[blockDim.x - 1 - threadIdx.x] + STEP;
}
__global__ void scale_until(float *start, const float *end) {
    if (start + threadIdx.x < end) start[threadIdx.x] *= end - start;
}
struct Step { char sign; double by; };
__global__ void advance(Step step, const float *mask, float *y) {
    if (!mask || mask[threadIdx.x] > 0) y[threadIdx.x] += step.sign * step.by;
}
"""

PARTICLE = np.dtype([("mass", np.float32), ("charge", np.int16)], align=True)


@kernel(lanes="n")
def weigh(particles: In[PARTICLE, "n"], doubles: bool, is_heavy: Out[bool, "n"]):
    i = global_id()
    is_heavy[i] = particles[i].mass * (2 if doubles else 1) > f32(particles[i].charge)


@atlasasm.fuse
def soften(x, a):
    return exp(-x * x) * a


def mixed(x, a, matrix, particles: In[PARTICLE, 9], doubles: bool = True):
    softened = soften(second(x=first(x=x)), a)
    product = ops.matmul(matrix.T, softened.reshape(8, -1))
    return product.T, ops.sum(softened), weigh(particles, doubles), x[3:9]


def cuda(x, a):
    program = atlasasm.assemble(CUDA, name="kernels.cu")
    reverse = atlasasm.compile(program, "reverse<3>")
    y, z = np.zeros_like(x), np.zeros_like(x)
    reverse[4, 64, 256](x, y, a)
    reverse[8, 32, 128](y, z, 2)
    atlasasm.compile(program, "scale_until")[1, 32](z[4:10], z[14:])
    advance = atlasasm.compile(program, "advance")[1, 32]
    advance((-1, 0.5), None, z[32:])
    advance({"sign": 1, "by": 4}, x, z[64:])
    return z


mixed, cuda = (atlasasm.workload(x).schedule() for x in (mixed, cuda))
