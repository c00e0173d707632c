"""A program's accesses take effect in the order of its source, as in Triton's interpreter."""

import numpy as np
import pytest
import triton
import triton.language as tl

from atlasasm.api.options import Options
from atlasasm.emulator.gpu import configure_process_gpu
from atlasasm.emulator.triton.program_order import Extent, Overlap, overlap_of, ptx_for

SIZE = 1024


@pytest.fixture(autouse=True)
def interpreted():
    """The vector engine keeps a program's threads in step, so it would hide a missing barrier."""
    configure_process_gpu(Options(engine="native", timeout=60))
    yield
    configure_process_gpu(Options())


def numbers():
    return np.arange(SIZE, dtype=np.int32)


@triton.jit
def count(x, y):
    old = tl.load(x)
    tl.store(x, old + 1)
    tl.store(y + tl.arange(0, 128), old)


def test_every_thread_has_the_old_scalar():
    x, y = numbers()[7:], numbers()
    count[(1,)](x, y)
    assert x[0] == 8 and (y[:128] == 7).all()


@triton.jit
def increment(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i) + 1)


@pytest.mark.parametrize("shift", [0, 4, 256])
def test_arguments_may_overlap(shift):
    x, expected = numbers(), numbers()
    expected[shift : shift + 256] = expected[:256] + 1
    increment[(1,)](x[:256], x[shift:], 256)
    assert (x == expected).all()


def test_only_launches_that_need_a_barrier_have_one():
    def barriers(block):
        ptx = increment.warmup(numbers(), numbers(), block, grid=(1,)).asm["ptx"]
        return [ptx_for(overlap, ptx).count("bar.sync") for overlap in Overlap]

    assert barriers(256) == [0, 0, 1]
    assert barriers(32) == [0, 1, 1]  # each warp has a copy of the block


@triton.jit(noinline=True)
def clear(x):
    tl.store(x + 127, 0)


@triton.jit
def turn(x, y, turns):
    i, p = tl.arange(0, 128), x
    for step in range(turns):
        values = tl.load(p + 127 - i)
        if step % 2:
            tl.store(p + i, values + step)
        else:
            p += 1
            tl.store(p + i, values)
    while tl.load(x) < 3:
        tl.store(x, tl.load(x) + 1)
    if turns == 0:
        return
    before = tl.load(x + 127)
    clear(x)
    tl.store(y + i, before + tl.load(x + 127 - i))


def test_order_holds_across_loops_branches_and_calls():
    x, y, expected = numbers(), numbers(), numbers()
    turn[(1,)](x, y, 5)
    for step, start in enumerate([0, 1, 1, 2, 2]):
        to = start + 1 - step % 2
        expected[to : to + 128] = expected[start : start + 128][::-1] + step % 2 * step
    before, expected[0], expected[127] = expected[127], 3, 0
    assert (x == expected).all() and (y[:128] == before + expected[127::-1]).all()


def test_the_overlap_of_extents():
    whole, part, other = Extent(0, 100, 0), Extent(0, 10, 0), Extent(100, 110, 100)
    assert overlap_of([other, whole]) is Overlap.SEPARATE
    assert overlap_of([other, whole, part]) is Overlap.SAME
    assert overlap_of([whole, part, Extent(50, 60, 50)]) is Overlap.SHIFTED
    assert overlap_of([whole, Extent(0, 100, 96)]) is Overlap.SHIFTED  # a reversed view
