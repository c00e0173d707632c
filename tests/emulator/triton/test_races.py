"""Each race that is reported has a twin that is not."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl

import atlasasm


def findings(kernel, programs, *arguments):
    with atlasasm.checking(raises=False) as check:
        kernel[(programs,)](*arguments)
    return [str(finding) for finding in check.findings]


def zeros(count=256):
    return np.zeros(count, np.int32)


@triton.jit
def scatter(y, indices, values):
    i = tl.arange(0, 256)
    tl.store(y + tl.load(indices + i), tl.load(values + i))


def test_one_program_may_store_one_value_many_times():
    indices = np.arange(256, dtype=np.int32) % 5
    assert findings(scatter, 1, zeros(), indices, indices + 1) == []
    (found,) = findings(scatter, 1, zeros(), indices, np.arange(256, dtype=np.int32))
    assert "two different values" in found


def test_two_programs_may_not():
    indices = np.arange(256, dtype=np.int32)
    (found,) = findings(scatter, 2, zeros(), indices, indices)
    assert "of program 1" in found and "of program 0" in found and "tl.atomic_add" in found
    assert re.search(r"in launch \d+ of scatter, from \S*test_races.py:\d+", found)


@triton.jit
def count(counter, y, SHARES: tl.constexpr, WAITS: tl.constexpr):
    old = tl.load(counter)
    if WAITS:
        tl.debug_barrier()
    tl.store(counter, old + 1)
    if SHARES:
        tl.store(y + tl.arange(0, 128), old)


def test_a_repeated_load_races_only_if_it_is_used():
    assert findings(count, 1, zeros(), zeros(), False, False) == []
    assert findings(count, 1, zeros(), zeros(), True, True) == []
    (found,) = findings(count, 1, zeros(), zeros(), True, False)
    assert "counter[0]" in found and "tl.debug_barrier()" in found


def test_an_update_by_two_programs_races():
    found = findings(count, 2, zeros(), zeros(), False, False)
    assert found and all("different programs" in each for each in found)


@triton.jit
def reverse(x, y, WAITS: tl.constexpr):
    i = tl.arange(0, 16)
    values = tl.load(x + 15 - i)
    if WAITS:
        tl.debug_barrier()
    tl.store(y + i, values)


def test_a_small_block_races_with_itself_through_two_arguments():
    x = zeros(17)[1:]
    assert findings(reverse, 1, x, x, True) == []
    (found,) = findings(reverse, 1, x, x, False)
    assert "different threads" in found


@pytest.mark.parametrize("has_lines", [True, False])
def test_a_reduction_is_silent(has_lines, monkeypatch):
    @triton.jit
    def total(x, y):
        tl.store(y, tl.sum(tl.load(x + tl.arange(0, 256))))

    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", str(int(not has_lines)))
    x, y = np.arange(256, dtype=np.int32), zeros(1)
    assert findings(total, 1, x, y) == [] and y == x.sum()
    if has_lines:  # then the PTX alone tells that it is Triton's
        compiled, check = total[(1,)](x, y), atlasasm.Check()
        kernel = atlasasm.compile(atlasasm.assemble(compiled.asm["ptx"])).observed(check)
        kernel[atlasasm.LaunchConfig(1, 128, shared=compiled.metadata.shared)](x, y, None, None)
        assert not check.findings
