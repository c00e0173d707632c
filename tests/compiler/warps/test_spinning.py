"""Which loops may spin, and that a lane which spins lets the rest of its block run."""

import functools

import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from helpers.budget import scaled
from helpers.engines import OPENCL, C, on_every_engine

HEAD = ".inout x u32[n]\n.lanes n\nldg.u32 r0, x[%gid]\n@top:\n"
AGAIN = "bra.ne.u32 r1, 0, @top"
SWAP = "mov.u32 r1, r0\nshr.u32 r2, r1, 1\natom.cas.u32 r0, x[0], r1, r2"
UPDATE = f"mov.u32 r0, 0\n@swap:\n{SWAP}\nbra.ne.u32 r0, r1, @swap"

SPINNING = {
    "a flag": f"ld.acquire.u32 r1, x[0]\n{AGAIN}",
    "an addition of 0": f"atom.add.u32 r1, x[r0], 0\n{AGAIN}",
    "a lock": f"atom.cas.u32 r1, x[0], 0, 1\n{AGAIN}",
    "a lock in one bit": "and.u32 r1, r0, 6\natom.cas.u32 r0, x[0], r1, 1\nbra.ne.u32 r0, r1, @top",
    "a semaphore": f"{SWAP}\nbra.ne.u32 r0, r1, @top\nbra.eq.u32 r0, 0, @top",
    "a reloaded semaphore": (
        f"ld.relaxed.u32 r0, x[0]\n{SWAP}\nbra.ne.u32 r0, r1, @top\nbra.eq.u32 r0, 0, @top"
    ),
    "a flag beside a retry": (
        f"@swap:\n{SWAP}\nbra.ne.u32 r0, r1, @swap\nld.acquire.u32 r1, x[1]\n{AGAIN}"
    ),
    "a lock that a retry takes": f"{UPDATE}\nbra.ne.u32 r0, 0, @top",
    "through a vote": f"ld.relaxed.u32 r1, x[%gid]\nwarp.or.u32 r1, r1\n{AGAIN}",
    "through a variable": (
        "mov.u32 r1, 1\natom.exch.u32 r2, x[0], 1\nbra.ne.u32 r2, 0, @busy\n"
        f"st.release.u32 x[0], 0\nmov.u32 r1, 0\n@busy:\n{AGAIN}"
    ),
    "its own block's flag": f"ld.acquire.u32 r1, x[%block]\n{AGAIN}",
    "one that it may write": f"ld.acquire.u32 r1, x[%block - 1]\n{AGAIN}\nst.release.u32 x[r0], 1",
    "a count that is taken back": (
        "atom.add.i32 r1, [x], -1\nbra.gt.i32 r1, 0, @end\natom.add.i32 _, [x], 1\nbra @top\n@end:"
    ),
    "with a limit": "ld.relaxed.u32 r1, x[0]\nbra.eq.u32 r1, 0, @end\nloop r0, @top\n@end:",
}
ADVANCING = {
    "a retry": "mov.u32 r1, r0\natom.cas.u32 r0, x[0], r1, 3\nbra.ne.u32 r0, r1, @top",
    "a reload": "ld.relaxed.u32 r1, x[0]\natom.cas.u32 r0, x[0], r1, 3\nbra.ne.u32 r0, r1, @top",
    "a retry with a test": f"bra.lt.u32 r0, 9, @end\n{SWAP}\nbra.ne.u32 r0, r1, @top\n@end:",
    "counted retries": f"ld.relaxed.u32 r0, x[0]\n{SWAP}\nbra.ne.u32 r0, r1, @top\nloop r3, @top",
    "updates with a branch": f"{UPDATE}\nbra.eq.u32 r0, 0, @on\nst.u32 x[1], 1\n@on: loop r3, @top",
    "updates that move on": (
        f"add.u32 r3, r3, 1\n{UPDATE.replace('x[0]', 'x[r3]')}\nbra.ne.u32 r0, 0, @top"
    ),
    "a maximum": "atom.cas.u32 r0, x[0], r0, 9\nbra.lt.u32 r0, 9, @top",
    "a hash table": f"add.u32 r0, r0, 1\natom.cas.u32 r1, x[r0], 0, 1\n{AGAIN}",
    "a queue": "atom.add.u32 r1, x[0], 1\nbra.lt.u32 r1, 100, @top",
    "a counted loop": (
        "ld.relaxed.u32 r1, x[0]\nbra.eq.u32 r1, 0, @on\nst.u32 x[1], 1\n@on: loop r0, @top"
    ),
    "a lower block": f"ld.acquire.u32 r1, x[%block - 1]\n{AGAIN}\nst.release.u32 x[%block], 1",
    "a barrier": f"bar.sync 0\nld.relaxed.u32 r1, x[0]\n{AGAIN}",
}

# Each lane waits for the one after it, and none may pass the barrier before the first has written.
COUNTDOWN = """
    .out y u32[40]
    .block 40
    .shared turn u32[1]
    sub.u32 r1, 39, %lane
@wait:
    ld.acquire.u32 r0, turn[0]
    bra.ne.u32 r0, r1, @wait
    atom.add.release.u32 _, turn[0], 1
    bar.sync 0
    lds.u32 r0, turn[0]
    stg.u32 y[%lane], r0
"""


@pytest.mark.parametrize("name", SPINNING | ADVANCING)
def test_only_a_loop_that_may_wait_for_another_lane_yields(name):
    kernel = atlasasm.assemble(HEAD + (SPINNING | ADVANCING)[name])._launcher(None).kernel
    launch = Specialisation((64, 1, 1), True)
    compiled = compile_kernel(kernel, launch, {"gangs"}, CompileOptions())
    assert bool(compiled.ir.yield_barrier) == (name in SPINNING)


@on_every_engine(C, OPENCL)
def test_a_lane_may_spin_on_a_later_lane_of_its_block(setup):
    assert setup.compile(atlasasm.assemble(COUNTDOWN), timeout=60)().tolist() == [40] * 40


# In each round, one lane of each warp waits for the next warp, and the others wait for that lane.
RELAY = """
    .out y u32[96]
    .block 96
    .shared done u32[4]
    mov.u32 r0, 0
    mov.u32 r4, 0
    shr.u32 r1, %lane, 5
    and.u32 r2, %lane, 31
    bra.eq.u32 r2, 7, @end
@round:
    add.u32 r0, r0, 1
    bra.ne.u32 r2, r0, @meet
    bra.eq.u32 r1, 2, @signal
@wait:
    ld.acquire.u32 r3, done[r1 + 1]
    bra.ne.u32 r3, r0, @wait
@signal:
    st.release.u32 done[r1], r0
    add.u32 r4, r4, r0
@meet:
    shfl.idx.u32 r4, r4, r0
    block.add.u32 r3, r4
    bar.sync 0
    bra.lt.u32 r0, 3, @round
    stg.u32 y[%lane], r3
@end:
"""


@pytest.mark.parametrize("growth", scaled(0, 100), ids=["one region", "a region each"])
def test_shuffles_and_barriers_wait_for_a_lane_that_spins(monkeypatch, growth):
    options = functools.partial(CompileOptions, region_growth=growth)
    monkeypatch.setattr("atlasasm.engines.cpu.engine.CompileOptions", options)
    y = atlasasm.compile(atlasasm.assemble(RELAY), engine="native", timeout=60)()
    assert y.tolist() == [0 if lane % 32 == 7 else 93 * 6 for lane in range(96)]
