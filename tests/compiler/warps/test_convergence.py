"""Which warp instructions need the scheduler, and what a shuffle becomes on a processor."""

import re

import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from helpers.rendering import assembly

HEAD = ".in x u32[n]\n.out y u32[n]\n.lanes n\nldg.u32 r0, x[%gid]\n"
TAIL = "\n@end:\nstg.u32 y[%gid], r0\n"
SHUFFLE = "shfl.xor.u32 r0, r0, 1"
ARMS = f"bra.eq.u32 r0, 0, @other\n{SHUFFLE}\nbra @join\n@other:\n{SHUFFLE}\n@join:\n"
HALF = "bra.ge.u32 %lane, 16, @on\nactivemask r0\n@on:\n"

TOGETHER = {
    "straight": SHUFFLE,
    "others exit": f"bra.eq.u32 r0, 0, @end\n{SHUFFLE}",
    "after an uneven loop": f"mov.u32 r1, r0\n@top:\nloop r1, @top\n{SHUFFLE}",
    "first warp": f"bra.ge.u32 %lane, 32, @on\n{SHUFFLE}\n@on:\nbar.sync 0",
    "first warp, inclusively": f"bra.gt.u32 %lane, 31, @on\n{SHUFFLE}\n@on:\nbar.sync 0",
    "by a vote": f"@top:\n{SHUFFLE}\nsetlt.u32 p0, r0, 5\nvote.any p0, p0\nbra.p0 @top",
    "by a broadcast": f"shfl.idx.u32 r1, r0, 0\n@top:\n{SHUFFLE}\nloop r1, @top",
    "activemask before a barrier": f"{HALF}bar.sync 0",
    "activemask before a full mask": f"{HALF}bar.warp",
    "activemask before a later one": f"{HALF}activemask r1",
    "activemask in an uneven loop": "mov.u32 r1, r0\n@top:\nactivemask r0\nloop r1, @top\nbar.warp",
}
APART = {
    "activemask before a part of a mask": f"{HALF}bar.warp 0xffff0000",
    "activemask before an earlier one": (
        "bra @start\n@on:\nactivemask r1\nbra @end\n"
        "@start:\nbra.ge.u32 %lane, 16, @on\nactivemask r0\nbra @on"
    ),
    "activemask before itself": f"mov.u32 r1, r0\n@top:\n{HALF}loop r1, @top",
    "activemask before an access": f"{HALF}stg.u32 y[%gid], r0\nbar.warp",
    "activemask beside an access": (
        "bra.ge.u32 %lane, 16, @other\nactivemask r0\nbra @on\n"
        "@other:\nstg.u32 y[%gid], r0\n@on:\nbar.warp"
    ),
    "activemask beside an access, the other way round": (
        "bra.ge.u32 %lane, 16, @other\nstg.u32 y[%gid], r0\nbra @on\n"
        "@other:\nactivemask r0\n@on:\nbar.warp"
    ),
    "half a warp": f"bra.ge.u32 %lane, 16, @on\n{SHUFFLE}, 32, 0xffff\n@on:\nbar.sync 0",
    "one lane more": f"bra.gt.u32 %lane, 32, @on\n{SHUFFLE}\n@on:\nbar.sync 0",
    "two arms": f"bra.eq.u32 r0, 0, @other\n{SHUFFLE}\nbra @end\n@other:\n{SHUFFLE}",
    "the other arm waits first": f"bra.eq.u32 r0, 0, @other\nbar.sync 0\nexit\n@other:\n{SHUFFLE}",
    "skipping": f"mov.u32 r1, 3\n@top:\nbra.eq.u32 r0, r1, @on\n{SHUFFLE}\n@on:\nloop r1, @top",
    "own masks": f"match.any.u32 r1, r0\n{SHUFFLE}, 32, r1",
}


def scheduled(body):
    kernel, results = atlasasm.assemble(HEAD + body + TAIL)._launcher(None).kernel, {}
    compile_kernel(
        kernel,
        Specialisation((128, 1, 1), True),
        {"gangs"},
        CompileOptions(),
        after=lambda _pass, found, _unit: results.update(found),
    )
    return results["scheduled"]


@pytest.mark.parametrize("name", TOGETHER)
def test_lanes_that_stay_together_need_no_scheduler(name):
    assert scheduled(TOGETHER[name]) == 0


@pytest.mark.parametrize("name", APART)
def test_lanes_that_may_come_apart_are_scheduled(name):
    assert scheduled(APART[name]) > 0


@pytest.mark.parametrize("barriers", [1, 12])
def test_a_barrier_brings_lanes_together_again(barriers):
    assert scheduled(ARMS + f"bar.sync 0\n{SHUFFLE}\n" * barriers) == 2
    assert scheduled(ARMS + f"{SHUFFLE}\n" * barriers) == 2 + barriers


@pytest.mark.parametrize(("deciding", "own"), [("activemask r1", 1), ("ldg.u32 r1, x[0]", 0)])
def test_what_lanes_saw_while_apart_may_part_them_after_a_barrier(deciding, own):
    branch = f"bra.eq.u32 r1, 0, @on\n{SHUFFLE}\n@on:\nbar.sync 0"
    assert scheduled(f"{deciding}\n{ARMS}bar.sync 0\n{branch}") == 2
    assert scheduled(f"{ARMS}{deciding}\nbar.sync 0\n{branch}") == 3 + own


@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64-v4"])
def test_a_shuffle_by_any_indices_is_a_permutation(level):
    code = assembly(HEAD + "shfl.idx.u32 r0, r0, r0" + TAIL, level)
    assert re.search(r"vperm(d|ps)\s", code)
    assert "vpinsr" not in code
