"""What a Triton kernel takes, and the faults of accesses outside it."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import atlasasm
from atlasasm.emulator.gpu import process_gpu
from atlasasm.runtime.errors import ArgumentError
from helpers.tools import optional_module


@triton.jit
def gather(x, y, step, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i * step))


def gathered(x, step=1, block=8, programs=1):
    y = np.zeros(block * programs, np.float32)
    gather[(programs,)](x, y, step, block)
    return y.tolist()


@pytest.mark.parametrize(
    "dtype",
    [bool, "i1", "u2", "i4", "u8", "f2", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2],
    ids=lambda x: np.dtype(x).name,
)
def test_each_dtype(dtype):
    x = np.array([0, 1, 2, 3, 5, 7, 12, 96]).astype(dtype)
    assert gathered(x) == x.astype(np.float32).tolist()


@pytest.mark.parametrize("dtype", ["c8", ">f4", object, "i4,i4"])
def test_a_dtype_that_triton_lacks_is_refused(dtype):
    with pytest.raises(ArgumentError, match="Triton has no type for an array of"):
        gathered(np.zeros(8, dtype))


@pytest.mark.parametrize("part", [np.s_[3:11], np.s_[1:25:3], np.s_[30:6:-3]], ids=str)
def test_a_view_is_used_in_place_and_has_its_own_bounds(part, checked):
    x = np.arange(40, dtype=np.float32)[part]
    assert gathered(x, part.step or 1) == x.tolist()


@pytest.mark.parametrize(
    ("part", "element"), [(np.s_[:12], r"x\[12\]"), (np.s_[30:0:-3], r"x\[-30\]")], ids=str
)
def test_a_missing_mask_is_a_fault(part, element):
    with pytest.raises(atlasasm.Fault, match=f"out-of-bounds read of {element}") as raised:
        gathered(np.arange(40, dtype=np.float32)[part], part.step or 1, programs=2)
    assert raised.value.block == 1 and raised.value.file.endswith("test_arguments.py")
    assert "tl.load(x + i * step)" in str(raised.value)
    assert "of program 1" in str(raised.value) and "mask=" in str(raised.value)


def test_only_an_aligned_array_is_read_in_vectors(checked):
    x, y = np.arange(520, dtype=np.float32), np.zeros(512, np.float32)
    for start in (4, 1):
        compiled = gather[(1,)](x[start:], y, 1, 512)
        assert np.array_equal(y, x[start:][:512])
        assert ("ld.global.v4" in compiled.asm["ptx"]) == (start == 4)


def test_a_false_promise_of_alignment_is_found():
    @triton.jit
    def kernel(x, start):
        tl.store(tl.multiple_of(x + start + tl.arange(0, 512), 16), 1)

    x = np.zeros(520, np.float32)[1:]
    with atlasasm.checking():
        kernel[(1,)](x, 3)
    with pytest.raises(atlasasm.AtlasError, match="misaligned 16-byte"), atlasasm.checking():
        kernel[(1,)](x, 4)


def test_an_address_in_an_array_is_no_pointer():
    @triton.jit
    def kernel(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1)

    x = np.zeros(1, np.float32)
    with pytest.raises(atlasasm.Fault, match="only through an array that it is given"):
        kernel[(1,)](np.array([x.ctypes.data]))


def test_a_read_only_array_can_only_be_read():
    x = np.broadcast_to(np.float32(3), 8)
    assert gathered(x, 0) == [3] * 8
    with pytest.raises(ArgumentError, match="may write y, but the array is read-only"):
        gather[(1,)](x, x, 0, 8)


def test_arguments_may_overlap():
    x = np.arange(24, dtype=np.float32)
    gather[(1,)](x[8:], x[:12], 2, 8)
    assert x.tolist() == [*range(8, 24, 2), *range(8, 24)]


class Pair(NamedTuple):
    data: object
    count: object


def test_none_and_tuples():
    @triton.jit
    def kernel(y, bias, pairs):
        total = 0.0
        for k in tl.static_range(len(pairs)):
            total += tl.load(pairs[k].data + pairs[k].count)
        if bias is not None:
            total += tl.load(bias)
        tl.store(y, total)

    y, x = np.zeros(1, np.float32), np.arange(10, dtype=np.float32)
    kernel[(1,)](y, None, (Pair(x, 1), Pair(x[2:], 5)))
    assert y == 8
    with pytest.raises(atlasasm.Fault, match=r"read of pairs\[1\]\.data\[9\]"):
        kernel[(1,)](y, None, (Pair(x, 1), Pair(x[2:], 9)))


def test_each_kind_of_number():
    @triton.jit
    def kernel(y, a, b, c, d, e, f: tl.float64, g: tl.float16, h: tl.bfloat16, i: tl.int8):
        values = a, b, c, d, e, f, g, h, i
        for k in tl.static_range(9):
            tl.store(y + k, values[k])

    y, numbers = np.zeros(9), [-7, -(2**40), 2**63, True, 1e39, 0.1, 1.5, 1.0078, -3]
    kernel[(1,)](y, *numbers)
    assert y.tolist() == [-7, -(2**40), 2**63, 1, np.inf, 0.1, 1.5, 1, -3]


def test_an_empty_grid_does_nothing_and_a_bad_one_is_refused():
    assert gathered(np.zeros(0, np.float32), programs=0) == []
    x = np.zeros(8, np.float32)
    for count in (-1, 2.0):
        with pytest.raises(ArgumentError, match="a grid takes whole numbers"):
            gather[(count,)](x, x, 1, 8)
    with pytest.raises(atlasasm.Fault, match="cooperative grid"):
        gather[(2,)](x, x, 1, 4, launch_cooperative_grid=True)


def test_memory_of_the_emulated_gpu():
    class DeviceArray:
        memory = process_gpu().memory.allocate(32, "a test")

        @property
        def __cuda_array_interface__(self):
            return {"typestr": "<f4", "shape": (8,), "data": (self.memory.pointer, False)}

    DeviceArray.memory.data.view(np.float32)[:] = range(8)
    assert gathered(DeviceArray()) == [*range(8)]
    process_gpu().memory.free(DeviceArray.memory.pointer, "a test")
    with pytest.raises(atlasasm.Fault, match="use after free"):
        gathered(DeviceArray())


def test_tensors():
    torch = optional_module("torch")
    device = triton.runtime.driver.active.get_active_torch_device()
    x = torch.arange(32.0, device=device, requires_grad=True).reshape(8, 4).to(torch.bfloat16)
    assert gathered(x[:, 1], 4) == x[:, 1].tolist()
    with pytest.raises(atlasasm.Fault, match=r"x\[28\]: the array ends at x\[24\]"):
        gathered(x[:7, 1], 4)
    bits = torch.ones(8).view(torch.int32)
    assert gathered(triton.reinterpret(bits, tl.float32)) == [1] * 8
    with pytest.raises(ArgumentError, match="x is on the device meta"):
        gathered(torch.zeros(8, device="meta"))


def test_a_descriptor_from_the_host():
    torch = optional_module("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(x):
        x.store([2, 0], x.load([2, 0]) + 1)

    x = torch.zeros(5, 12)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [8, 16]))
    assert x.tolist() == [[0] * 12] * 2 + [[1] * 12] * 3
