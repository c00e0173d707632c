"""Local variables that nothing has written, and threads that exit instead of a barrier."""

import functools

import numpy as np
import pytest

import atlasasm
from helpers.cuda_source import require_nvrtc
from helpers.engines import PLAINEST

SOURCE = """
#define KERNEL(name) extern "C" __global__ void name(int *x, int n)
#define t threadIdx.x
__device__ __noinline__ int total(int *x, int n) {
    int s;
    for (int i = 0; i < n; i++) s += x[i];
    return s;
}
struct __align__(4) Bytes { char a, b, c, d; };
KERNEL(sum) { x[32 + t] = total(x, n); }
KERNEL(largest) { int m; for (int i = 0; i < n; i++) if (x[i] > m) m = x[i]; x[32 + t] = m; }
KERNEL(guarded) { int v; if (t < n) v = x[t]; __syncthreads(); if (t < n) x[t] = v + 1; }
KERNEL(unused) { int v; if (t < n) v = x[t]; v *= 3; __syncthreads(); x[t] = t < n ? v : 0; }
KERNEL(broadcast) { int v; if (!t) v = x[0]; x[32 + t] = __shfl_sync(~0u, v, 0) + 1; }
KERNEL(partial) { Bytes b; if (t < n) b.c = x[t]; b.a = 1; ((Bytes *)x)[t] = b; }
KERNEL(exits) { x[t] = 1; if (t < n) { __syncthreads(); x[32 + t] = 2; } }
KERNEL(runs_on) { if (t < n) __syncthreads(); x[t] = 1; }
"""


@functools.cache
def program(debug):
    require_nvrtc()
    return atlasasm.assemble(SOURCE, name="k.cu", debug=debug)


@pytest.fixture(params=[False, True], ids=["optimised", "debug"])
def findings(request):
    def run(name):
        check = atlasasm.Check()
        kernel = PLAINEST.compile(program(request.param), kernel=name).observed(check)
        kernel[1, 32](np.ones(64, np.int32), 5)
        return [(x.kind, SOURCE.splitlines()[x.line - 1].split()[0]) for x in check.findings]

    return run


def test_computing_with_an_unwritten_variable_is_a_finding(findings):
    assert findings("sum") == [("unwritten-local", "for")]
    assert findings("largest") == [("unwritten-local", "KERNEL(largest)")]


@pytest.mark.parametrize("name", ["guarded", "unused", "broadcast", "partial"])
def test_one_that_is_only_moved_or_has_no_effect_is_not(findings, name):
    assert findings(name) == []


def test_threads_may_skip_a_barrier_only_to_exit(findings):
    assert findings("exits") == []
    assert findings("runs_on") == [("skipped-barrier", "KERNEL(runs_on)")]
