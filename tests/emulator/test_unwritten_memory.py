"""Reads of device memory that nothing has written, across launches, copies and fills."""

import functools
import gc

import numpy as np
import pytest

from atlasasm import checking
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.frontends.cuda.compilation import compile_cuda
from atlasasm.objects.link import InputFile
from atlasasm.support.diagnostics import SourceFile
from helpers.cuda_source import require_nvrtc

SOURCE = """
struct Padded { char tag; double value; };
struct __align__(8) Pair { int unused, used; };
struct Flags { unsigned first : 1, second : 1; };
struct Box { int *items; };
#define KERNEL(name, In, Out) extern "C" __global__ void name(In *x, Out *y)
#define i threadIdx.x
KERNEL(set, int, int) { y[i] = 1; }
KERNEL(twice, int, int) { y[i] = 2 * x[i] + 1; }
KERNEL(add, float, float) { y[i] += x[i]; }
KERNEL(copy, int, int) { y[i] = x[i]; }
KERNEL(branch, int, int) { if (x[i]) y[i] = 1; }
KERNEL(gather, int, int) { y[i] = y[4 + x[i]]; }
KERNEL(count, int, int) { atomicAdd(y, 1); }
KERNEL(exchange, int, int) { atomicExch(y, 1); }
KERNEL(via_shared, int, int) {
    __shared__ int tile[4];
    tile[i] = x[i];
    __syncthreads();
    y[i] = tile[3 - i];
}
KERNEL(set_padded, int, Padded) { y[i].tag = 1; y[i].value = 2; }
KERNEL(copy_padded, Padded, Padded) { y[i] = x[i]; }
KERNEL(use_padded, Padded, double) { y[i] = x[i].tag + x[i].value; }
KERNEL(pack, unsigned short, unsigned) { y[i] = x[i] << 16 | i; }
KERNEL(use_low, unsigned, int) { if (x[i] << 16) y[i] = 1; }
KERNEL(set_pair, int, Pair) { y[i].used = 1; }
KERNEL(use_pair, long long, int) { y[i] = x[i] / (1ll << 32) + 1; }
KERNEL(set_flag, int, Flags) { y[i].second = 1; }
KERNEL(use_flag, Flags, int) { if (x[i].second) y[i] = 1; }
KERNEL(set_inside, Box, int) { x->items[i] = 1; }
extern "C" __global__ void boxed(Box box, int *y) { y[i] = box.items[i] + 1; }
"""
SIZE = 64


@pytest.fixture(scope="module")
def program():
    require_nvrtc()
    return compile_cuda(SourceFile("k.cu", SOURCE), {}, ())


class Host:
    """A program with three new allocations, whose kernels have four threads."""

    def __init__(self, program, check):
        gpu, self.check = EmulatedGpu(debug_ptx=lambda _: program.debug_ptx.text), check
        self.memory = gpu.memory
        self._kernel = functools.cache(gpu.load([InputFile("k.ptx", program.ptx.text)]).kernel)
        self.a, self.b, self.c = (gpu.memory.allocate(SIZE, "cudaMalloc").pointer for _ in "abc")

    def launch(self, name, *pointers):
        """Returns the messages of the findings that it adds."""
        known = len(self.check.findings)
        values = [x.to_bytes(8, "little") for x in pointers]
        self._kernel(name).launch((1, 1, 1), (4, 1, 1), 0, values)
        assert all(x.kind == "unwritten-global" for x in self.check.findings)
        return [x.message for x in self.check.findings[known:]]

    def is_written(self, pointer):
        """Whether four ints are."""
        with checking(raises=False) as inner:
            self.launch("twice", pointer, self.memory.allocate(SIZE, "cudaMalloc").pointer)
        return not inner.findings


@pytest.fixture
def host(program):
    with checking(raises=False) as check:
        yield Host(program, check)


@pytest.mark.parametrize(
    ("kernel", "access"),
    [
        ("twice", "reads x[0]"),
        ("branch", "reads x[0]"),
        ("gather", "reads x[0]"),
        ("add", "reads y[0]"),
        ("count", "atomically updates y[0]"),
    ],
)
def test_a_value_that_is_used_must_have_been_written(host, kernel, access):
    unwritten, other = (host.a, host.b) if "x[" in access else (host.b, host.a)
    host.memory.fill(other, 0, SIZE, "cudaMemset")
    message = f"threadIdx 0 of blockIdx 0 {access}, which nothing has written"
    assert host.launch(kernel, host.a, host.b) == [message]
    assert "note: the memory is from cudaMalloc\n" in str(host.check.findings[0])
    host.memory.fill(unwritten, 0, 16, "cudaMemset")
    host.launch(kernel, host.a, host.b)
    assert [x.launches for x in host.check.findings] == [1]


def test_launches_copies_and_fills_write_just_their_bytes(host):
    host.launch("set", 0, host.a + 16)
    host.memory.writing(host.b + 16, 16, "cudaMemcpy")
    host.memory.fill_rows(host.c + 16, 32, 0, 16, 2, "cudaMemset2D")
    for start in (host.a, host.b, host.c):
        assert [host.is_written(start + x) for x in (12, 16, 20)] == [False, True, False]
    assert host.is_written(host.c + 48)


@pytest.mark.parametrize("way", ["copy", "via_shared", "cudaMemcpy", "cudaMemcpy2D"])
def test_a_copy_is_no_finding_but_passes_on_what_is_unwritten(host, way):
    host.memory.fill(host.a + 4, 0, 8, "cudaMemset")
    if way == "cudaMemcpy":
        host.memory.copy(host.b, host.a, 16, way)
    elif way == "cudaMemcpy2D":
        host.memory.copy_rows(host.b, 8, host.a, 8, 8, 2, way)
    else:
        assert host.launch(way, host.a, host.b) == []
    host.memory.reading(host.b, SIZE, "cudaMemcpy")
    (message,) = host.launch("twice", host.b, host.c)
    assert message.endswith("reads x[0], which is a copy of memory that nothing had written")
    assert host.check.findings[0].count == 2


def test_padding_unused_fields_and_bit_fields_are_silent(host):
    a, b, c = host.a, host.b, host.c
    new = [host.memory.allocate(SIZE, "cudaMalloc").pointer for _ in range(5)]
    for launch in (
        ("set_padded", 0, a),
        ("copy_padded", a, b),
        ("use_padded", b, c),
        ("set_pair", 0, new[0]),
        ("use_pair", new[0], c),
        ("set_flag", 0, new[1]),
        ("use_flag", new[1], c),
        ("pack", new[3], new[4]),
        ("use_low", new[4], c),
        ("exchange", 0, new[2]),
    ):
        assert host.launch(*launch) == [], launch


def test_memory_that_the_host_sees_or_that_is_older_than_the_check_is_written(program):
    host = Host(program, None)
    with checking() as host.check:
        data = np.zeros(SIZE, np.uint8)
        pinned = host.memory.adopt(data, "pinned", "cudaMallocHost", data.ctypes.data)
        assert host.is_written(host.a) and host.is_written(pinned.pointer)


@pytest.mark.parametrize("options", [{"count": 0}, {"off": ["unwritten-global"]}], ids=str)
def test_a_launch_that_is_not_checked_causes_no_report_later(host, options):
    host.memory.writing(host.c, 8, "cudaMemcpy")[:] = np.uint64([host.b]).view(np.uint8)
    with checking(**options):
        host.launch("set", 0, host.a)
        unreached = host.is_written(host.b)
        host.launch("set_inside", host.c, 0)
    assert host.is_written(host.a) and host.is_written(host.b) and not unreached


def test_a_repeated_launch_is_checked_again_once_its_input_is_written(host):
    for _ in range(3):
        host.launch("boxed", host.a, host.b)
    host.memory.fill(host.a, 0, 16, "cudaMemset")  # the bytes stay as they were
    for _ in range(3):
        host.launch("boxed", host.a, host.b)
    assert (host.check.checked, host.check.repeated, host.check.findings[0].launches) == (2, 4, 3)


def test_a_repeat_does_not_hide_what_the_launch_leaves_unwritten(host):
    for _ in range(3):
        host.launch("set", 0, host.a)
    assert host.check.repeated == 2
    assert host.is_written(host.a) and not host.is_written(host.a + 16)


@pytest.mark.parametrize("way", ["copy", "cudaMemcpy"])
def test_a_repeat_writes_over_a_copy_of_unwritten_memory(host, way):
    host.launch("set", 0, host.a)
    if way == "copy":
        host.launch("copy", host.b, host.a)
    else:
        host.memory.copy(host.a, host.b, 16, way)
    host.launch("set", 0, host.a)
    assert host.check.repeated == 1 and host.is_written(host.a)


def test_nothing_is_kept_of_memory_that_is_all_written_or_freed(host):
    host.memory.fill(host.a, 0, SIZE, "cudaMemset")
    for start in range(0, SIZE, 16):
        host.launch("set", 0, host.b + start)
    assert host.check._history.written
    host.memory.free(host.c, "cudaFree")
    assert not host.check._history.written


def test_nothing_is_kept_of_a_gpu_that_is_dropped():
    with checking() as check:
        (gpu := EmulatedGpu()).memory.allocate(SIZE, "cudaMalloc")
        assert check._history.written
        del gpu
        gc.collect()
        assert not check._history.written
