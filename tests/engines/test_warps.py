"""Warp instructions under divergence, against a reference that runs one lane at a time."""

import math

import numpy as np
import pytest

import atlasasm
from helpers.engines import DEVICES, on_every_engine
from helpers.warps import Program, Stuck


def expected(program, starts):
    try:
        return [x for block, own in enumerate(starts) for x in program.run(block, own)]
    except Stuck as stuck:
        return str(stuck)


def outcome(setup, program, starts):
    kernel = setup.compile(atlasasm.assemble(program.source), timeout=60)
    try:
        return kernel(start=starts.ravel()).tolist()
    except atlasasm.Fault as fault:
        return fault.kind


def starts_for(program, seed):
    return np.random.default_rng(seed).integers(0, 2**32, (2, math.prod(program.block)), np.uint32)


@pytest.mark.parametrize("seed", range(8))
@on_every_engine()
def test_a_program_agrees_with_the_reference(setup, seed):
    program = Program(seed, size=6, recursion=setup not in DEVICES)
    starts = starts_for(program, seed)
    assert outcome(setup, program, starts) == expected(program, starts), program.source


TWO_ENTRIES = """
.out   y u32[32]
.block 32
    mov.u32      r0, %lane
    and.u32      r1, r0, 1
    mov.u32      r2, 3
    bar.sync     0
@top:
    bra.eq.u32   r2, 99, @barrier
    bra.eq.u32   r1, 0, @sum
    bra          @odd
@barrier:
    bar.sync     0
    mov.u32      r1, 0
@odd:
    add.u32      r0, r0, 100
@sum:
    warp.add.u32 r3, r0
    add.u32      r0, r0, r3
    loop         r2, @top
    stg.u32      y[%lane], r0
"""


@on_every_engine()
def test_lanes_meet_in_a_loop_that_two_barriers_lead_into(setup):
    """The scheduler's code for the later barriers makes the compiler merge their regions."""
    arms = "bra.eq.u32 r1, 0, @even{0}\nbar.warp\nbra @on{0}\n@even{0}:\nbar.warp\n@on{0}:\n"
    source = TWO_ENTRIES + "".join("bar.sync 0\n" + arms.format(number) for number in range(8))
    y = np.arange(32)
    for _ in range(4):
        y[1::2] += 100
        y += y.sum()
    assert setup.compile(atlasasm.assemble(source + "exit"))().tolist() == y.tolist()


SEEN_WHILE_APART = """
.out   y u32[32]
.block 32
    and.u32      r0, %lane, 1
    bra.eq.u32   r0, 0, @second
    bar.warp
@second:
    bar.warp
    activemask   r1
    bra.eq.u32   r0, 1, @barrier
    bar.warp
@barrier:
    bar.sync     0
    bra.eq.u32   r1, 0x55555555, @even
    shfl.xor.u32 r2, r1, 1
    bra          @store
@even:
    shfl.xor.u32 r2, r1, 1
@store:
    stg.u32      y[%lane], r2
"""


@on_every_engine()
def test_a_mask_from_before_a_barrier_may_part_lanes_after_it(setup):
    """The odd lanes are one `bar.warp` behind, so each half gets its own active mask."""
    y = setup.compile(atlasasm.assemble(SEEN_WHILE_APART))()
    assert y.tolist() == [0xAAAAAAAA, 0x55555555] * 16
