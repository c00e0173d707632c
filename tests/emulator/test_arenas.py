"""Managed allocations that share a buffer are still checked one by one."""

import numpy as np
import pytest

import atlasasm
from atlasasm.isa.pointers import buffer_base
from helpers.engines import Setup
from helpers.gpu import box, items, launch, upload, with_kernels


def parts_of_an_arena(gpu):
    address = buffer_base(handle := gpu.memory.low_handles()[0])
    arena = gpu.memory.adopt(np.zeros(1536, np.uint8), "managed", "an arena", address, handle)
    return [gpu.memory.adopt_part(arena, 512 * n, 16, name) for n, name in enumerate("abc")]


def findings(module, name, *values, **shape):
    with atlasasm.checking(raises=False) as check:
        launch(module, name, *values, **shape)
    return [finding.message for finding in check.findings]


@pytest.mark.parametrize("setup", [Setup("vector"), Setup("native")], ids=str)
def test_an_argument_has_its_own_bounds_and_lifetime(setup):
    gpu, module = with_kernels(setup)
    a, b, _ = parts_of_an_arena(gpu)
    a.data.view(np.float32)[:] = 1, 2, 3, 4
    launch(module, "add", b, a, 4, block=8)
    launch(module, "add", b, b, 4, block=8)
    assert items(b) == [2, 4, 6, 8]
    with pytest.raises(atlasasm.Fault, match=r"ends at y\[2\]") as caught:
        launch(module, "add", b.pointer + 4, a, 4, block=8)
    assert "y points to byte 4 of the allocation of 16 bytes from b" in str(caught.value)
    gpu.memory.free(b.pointer, "cudaFree")
    with pytest.raises(atlasasm.Fault, match=r"use after free: read of y\[0\]"):
        launch(module, "add", b.pointer + 4, a, 1)


def test_a_pointer_that_is_stored_or_subtracted_keeps_its_value():
    gpu, module = with_kernels()
    (a, b, _), out = parts_of_an_arena(gpu), upload(gpu, [0], np.int64)
    launch(module, "keep", b, out)
    assert items(out, np.int64) == [b.pointer]
    launch(module, "distance", a, b, out)
    assert items(out, np.int64) == [512]
    roaming = [x for x in ("add", "keep", "total") if module.kernel(x).may_roam_arenas]
    assert roaming == ["keep", "total"]


def test_a_check_finds_an_overrun_through_any_pointer():
    gpu, module = with_kernels()
    _, b, _ = parts_of_an_arena(gpu)
    assert findings(module, "number", box(b.pointer, 4), block=8) == []
    for start, byte in (0, 16), (-4, -4):
        assert findings(module, "number", box(b.pointer + start, 5), block=8) == [
            f"out-of-bounds write at byte {byte} of the allocation of 16 bytes from b"
        ]


def test_a_check_finds_a_use_after_free_in_a_launch_that_repeats_another():
    gpu, module = with_kernels()
    (a, b, _), out = parts_of_an_arena(gpu), upload(gpu, [0], np.int32)
    a.data.view(np.uint64)[0] = b.pointer
    with atlasasm.checking(raises=False) as check:
        for _ in range(3):
            launch(module, "total", a, out)
        assert not check.findings
        gpu.memory.free(b.pointer, "cudaFree")
        launch(module, "total", a, out)
    assert "use after free" in str(check.findings[0]) and "from b" in str(check.findings[0])
