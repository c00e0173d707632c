"""Each check with a program that it must report, and a near twin that it must not."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

import atlasasm
from helpers.observing import findings, observed, variant
from helpers.tools import ROOT, run_command

# In a source, «A|B» is A for the bug and B for its twin.
CASES = {
    "shared, no barrier": (
        "race: lane 0 (0 of block 0) reads s[1]",
        """.block 2\n.shared s u32[2]
        sts.u32 s[%lane], 1\n«|bar.sync 0»\nxor.u32 r0, %lane, 1\nlds.u32 r1, s[r0]""",
    ),
    "a write after another lane's read": (
        "race: lane 0 (0 of block 0) writes s[0]",
        """.block 2\n.shared s u32[2]
        xor.u32 r0, %lane, 1\nlds.u32 r1, s[r0]\n«memfence.block|block.add.u32 r2, 1»
        sts.u32 s[%lane], 1""",
    ),
    "between blocks, despite a barrier": (
        "race: lane 0 (0 of block 0) reads buf0",
        """«.grid|.block» 2
        stg.u32 [buf0 + %gid*4], 1\nbar.sync 0\nxor.u64 r0, %gid, 1\nldg.u32 r1, [buf0 + r0*4]""",
    ),
    "in one instruction, with one value": (
        "race: lane 0 (0 of block 0) writes x[0]",
        ".out x u32[1]\n.block 2\n«stg.u32|atom.exch.u32 _,» x[0], 7",
    ),
    "by one byte": (
        "race: lane 0 (0 of block 0) writes Φ(0, 0, 3)",
        ".block 2\nstg.u32 [buf0 + %gid*«3|4»], 1",
    ),
    "a read beside an atomic": (
        "race: lane 0 (0 of block 0) reads x[0]",
        """.out x u32[1]\n.block 2\natom.add.u32 _, x[0], 1
        «ldg.u32 r0, x[0]|atom.or.u32 r0, x[0], 0»""",
    ),
    "a lane that has ended": (
        "race: lane 1 (1 of block 0) reads s[0]",
        """.block 2\n.shared s u32[1]
        bra.ne.u32 %lane, 0, @others\nsts.u32 s[0], 1\nexit
        @others: «|bar.sync 0»\nlds.u32 r0, s[0]""",
    ),
    "a pool": (
        "race: lane 0 (0 of block 0) writes [pool(1) + 0]",
        """.block 2\npool.alloc r0, 8\nblock.min.u64 r1, r0
        pool.store.u32 «r1|r0», 0, 1\nbar.sync 0\npool.free r0""",
    ),
    "freeing a pool": (
        "race: lane 0 (0 of block 0) frees the pool of [pool(1) + 4]",
        """.block 2\npool.alloc r0, 8\nblock.min.u64 r1, r0
        pool.load.u32 r2, r1, 4\n«|bar.sync 0»\npool.free r0""",
    ),
    "an output is read first": (
        "unwritten-read: lane 0 (0 of block 0) reads x[0], which nothing has written",
        ".out x u32[2]«| merge add»\n.block 2\nldg.u32 r0, x[%gid]\nstg.u32 x[%gid], r0",
    ),
    "an output is read when half written": (
        "unwritten-read: lane 0 (0 of block 0) reads x[0]",
        """.nowarn misaligned-element\n.out x u32[1]
        stg.«u16|u32» [x], 1\nldg.u32 r0, x[0]\nstg.u32 x[0], 1""",
    ),
    "an output is left out": (
        "unwritten-output: x[1, 2] is never written",
        ".out x u8[2, 3]\n.lanes «5|6»\nstg.u8 [x + %gid], 1",
    ),
    "bins that nothing falls in": (
        "unwritten-output: 6 of the 8 elements of x are never written: the first is x[2]",
        ".out x u32[8]\n.block 2\n«stg.u32|atom.add.u32 _,» x[%lane], 1",
    ),
    "shared memory is read first": (
        "unwritten-shared: lane 1 (1 of block 0) reads s[2]",
        """.block 2\n.shared s u32[3]
        sts.u32 s[%lane], 1\nbar.sync 0\nlds.u32 r0, s[%lane + «1|0»]""",
    ),
    "another block's shared memory": (
        "unwritten-shared: lane 1 (0 of block 1) reads s[0]",
        """.grid 2\n.shared s u32[1]
        bra.eq.u32 %block, «1|2», @on\nsts.u32 s[0], 1\n@on: lds.u32 r0, s[0]""",
    ),
    "a leak on one path": (
        "pool-leak: lane 2 (2 of block 0) allocates a pool of 8 bytes that is never freed",
        ".block 4\npool.alloc r0, 8\nseteq.u32 p0, %lane, «2|4»\nexit.p0\npool.free r0",
    ),
    "an index that is not scaled": (
        "misaligned-element: lane 1 (1 of block 0) accesses byte 1 of t: f32[2], in the middle",
        ".const t f32 = 1, 2\n.block 2\nldg.f32 r0, [t + %gid«|*4»]",
    ),
    "a part of an element": (
        "misaligned-element: lane 0 (0 of block 0) accesses only a part of t[1], as u16",
        ".const t u32 = 1, 2, 3\nldg.«u16|u64» r0, [t + 4]",
    ),
    "a pointer into an element": (
        "misaligned-element: lane 1 (1 of block 0) accesses byte 1 of t: f32[2], in the middle",
        ".const t f32 = 1, 2\n.block 2\nlea r0, t[0]\nld.f32 r1, *(r0 + %gid«|*4»)",
    ),
    "a race through a pointer": (
        "race: lane 0 (0 of block 0) writes x[0]",
        ".out x u32[«1|2»]\n.block 2\nlea r0, x[«0|%lane»]\nst.u32 *r0, 1",
    ),
    "a local array cannot race": (
        "race: lane 0 (0 of block 0) writes a[0]",
        "«.shared|.local» a u32[1]\n.block 2\nlea r0, a[0]\nst.u32 *r0, %lane",
    ),
    "an output is read first through a pointer": (
        "unwritten-read: lane 0 (0 of block 0) reads x[0]",
        ".out x u32[1]\nlea r1, x[0]\n«|st.u32 *r1, 1»\nld.u32 r0, *r1\nst.u32 x[0], r0",
    ),
    "an atomic is first on shared memory": (
        "unwritten-shared: lane 0 (0 of block 0) atomically updates s[0], which nothing",
        ".shared s u32[1]\n«|st.relaxed.u32 s[0], 0»\natom.add.u32 _, s[0], 1",
    ),
    "another lane's local array": (
        "unwritten-local: lane 1 (1 of block 0) reads a[0], which nothing has written",
        ".block 2\n.local a u32[2]\nst.u32 a[%lane], 1\nld.u32 r0, a[«0|%lane»]",
    ),
    "half of a local element": (
        "unwritten-local: lane 0 (0 of block 0) atomically updates a[0]",
        """.nowarn misaligned-element\n.local a u32[1]
        lea r0, a[0]\nst.«u16|u32» *r0, 1\natom.add.u32 _, a[0], 1""",
    ),
    "the frame of a second call": (
        "unwritten-local: lane 0 (0 of block 0) reads a[0]",
        """.func f\n.local a u32[2]\nst.u32 a[r0], 1\nld.u32 r1, a[0]\n.end
        .kernel k\nmov.u32 r0, 0\ncall @f\nmov.u32 r0, «1|0»\ncall @f\n.end""",
    ),
    "a shuffle in a partial warp": (
        "absent-lane: lane 32 (32 of block 0) shuffles from lane 16 of its warp, which does not ex",
        ".block 48\nshfl.down.u32 r0, %lane, 16«|, 16»",
    ),
    "a shuffle from a lane that has exited": (
        "absent-lane: lane 2 (2 of block 0) shuffles from lane 3 of its warp, which has exited",
        ".block 32\nseteq.u32 p0, %lane, «3|32»\nexit.p0\nshfl.xor.u32 r0, %lane, 1",
    ),
    "a shuffle across masks": (
        "absent-lane: lane 16 (16 of block 0) shuffles from lane 0 of its warp, which is not in",
        """.block 32\nand.u32 r0, %lane, 16\nshl.u32 r1, 0xffff, r0
        shfl.idx.u32 r2, %lane, «0|r0», 32, r1""",
    ),
    "a barrier under a condition": (
        "skipped-barrier: lane 2 (2 of block 0) skips this barrier and runs on, while lane 0",
        """.out x u32[4]\n.block 4\nbra.lt.u32 %lane, 2, @wait\n«bra @on|st.u32 x[%lane], 0\nexit»
        @wait: bar.sync 0\n@on: st.u32 x[%lane], 1""",
    ),
    "a loop that lanes leave early": (
        "skipped-barrier: lane 0 (0 of block 0) skips this barrier and runs on",
        """.local a u32[1]\n.block 4\nmov.u32 r0, %lane
        @again: bar.sync 0\nst.u32 a[0], 1\nloop r0, @again\n«st.u32 a[0], 2|»""",
    ),
    "a loop that is tested at its top": (
        "skipped-barrier: lane 0 (0 of block 0) skips this barrier and runs on",
        """.local a u32[1]\n.block 4\nmov.u32 r0, 0\n@again: st.u32 a[0], 0
        bra.gt.u32 r0, %lane, @«on|end»\nblock.add.u32 r1, 1\nst.u32 a[0], 1\nadd.u32 r0, r0, 1
        bra @again\n@on: st.u32 a[0], 2\n@end:""",
    ),
    "different iterations": (
        "skipped-barrier: lane 1 (1 of block 0) comes to this barrier in a later iteration",
        """.block 2\nmov.u32 r0, 1\n@again: bra.eq.u32 r0, «%lane|1», @on
        bar.sync 0\n@on: loop r0, @again""",
    ),
    "a barrier in a function": (
        "skipped-barrier: lane 1 (1 of block 0) skips this barrier and runs on",
        """.func f\nseteq.u32 p0, %lane, 1\n«ret|exit».p0\nbar.sync 0\n.end
        .kernel k\n.local a u32[1]\n.block 2\ncall @f\nst.u32 a[0], 1\n.end""",
    ),
    "a deep block": (
        "gpu-limit: a block has 65 lanes along z, and a GPU allows 64",
        ".block 1, 1, «65|64»\nexit",
    ),
    "a tall grid": (
        "gpu-limit: the grid has 65,536 blocks along y",
        ".grid 1, «65536|65535»\n.block 1\nexit",
    ),
    "large shared arrays": (
        "gpu-limit: the declared shared arrays take 49,153 bytes",
        ".shared s u8[49152]\n«.shared t u8[1]\nst.u8 t[0], 1|»\nst.u8 s[0], 1",
    ),
    "deep frames": (
        "gpu-limit: a lane's local arrays take more than the 524,288 bytes",
        """.func f\n.local a u8[8192]\nloop r0, @deeper\nret\n@deeper: call @f\n.end
        .kernel k\n.local b u8[491520]\nmov.u32 r0, «4|3»\ncall @f\n.end""",
    ),
    "a quotient": (
        "division-by-zero: lane 2 (2 of block 0) divides -7 by zero",
        ".block 4\nsub.i32 r0, %lane, «2|4»\ndiv.nofault.i32 r0, -7, r0",
    ),
    "a remainder by a uniform divisor": (
        "division-by-zero: lane 0 (0 of block 0) divides 0 by zero",
        ".block 4\nrem.nofault.u64 r0, %lane, «%block.x|%blockdim.x»",
    ),
    "a warp's total": (
        "nan: lane 0 (0 of block 0) makes inf",
        ".block 2\nseteq.u32 p0, %lane, «2|1»\nsel.f32 r0, p0, inf, 3e38\nwarp.add.f32 r1, r0",
    ),
    "a root": (
        "nan: lane 0 (0 of block 0) makes nan from finite values",
        "mov.f32 r0, «-1|nan»\nsqrt.f32 r1, r0\nadd.f32 r1, r1, 1",
    ),
    "a conversion": (
        "nan: lane 0 (0 of block 0) makes inf",
        "mov.u32 r0, «70000|60000»\ncvt.f16.u32 r1, r0",
    ),
    "a block's total": (
        "nan: lane 0 (0 of block 0) makes inf",
        ".block 2\nseteq.u32 p0, %lane, «2|1»\nsel.bf16 r0, p0, inf, 3e38\nblock.add.bf16 r1, r0",
    ),
    "an atomic": (
        "nan: lane 1 (1 of block 0) makes a NaN or an infinity in x[0]",
        ".out x f32[1]\n.block 2\natom.add.f32 _, x[0], «3e38|inf»",
    ),
}
ALL = ("nan", "unwritten-shared", "unwritten-local", "skipped-barrier", "gpu-limit")


@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_reported_and_its_twin_is_not(name):
    expected, source = CASES[name]
    on = [kind for kind in ALL if expected.startswith(kind)]
    (finding,) = findings(variant(source, 1), on=on)
    said = finding.message if finding.kind == "race" else f"{finding.kind}: {finding.message}"
    assert said.startswith(expected.replace("buf0", "Φ(0, 0, 4)"))
    assert findings(variant(source, 2), on=on) == ()
    assert findings(f".nowarn {finding.kind}\n{variant(source, 1)}", on=on) == ()
    assert not observed(atlasasm.Check(on=on, off=finding.kind), variant(source, 1)).findings
    if on:
        assert findings(variant(source, 1)) == ()


def test_a_gpu_check_has_each_of_its_findings_unless_it_is_off(tmp_path):
    source = ".block 1, 1, 65\n.shared s u8[1]\n.local a u8[1]\nld.u8 r0, s[0]\nld.u8 r0, a[0]"
    config = atlasasm.LaunchConfig(shared=227 << 10)
    found = observed(atlasasm.Check(gpu=True, off=["unwritten-local"]), source, config).findings
    assert sorted(x.kind for x in found) == ["gpu-limit", "gpu-limit", "unwritten-shared"]
    assert any("takes 232,449 bytes" in x.message for x in found)
    (tmp_path / "k.atl").write_text(source)
    assert kinds_found(tmp_path, ["k.atl"]) == []
    words = ["k.atl", "--check-gpu", "-Wno-unwritten-shared"]
    assert kinds_found(tmp_path, words) == ["gpu-limit", "unwritten-local"]


SHIFT = ".inout x u32[n]\n.out y u32[n]\n.lanes n\nldg.u32 r0, x[%gid]\nstg.u32 y[%gid], r0"


def test_one_array_passed_twice_races_unless_each_lane_keeps_to_its_element():
    data = np.zeros(9, np.uint32)
    assert findings(SHIFT, x=data, y=data) == ()
    (race,) = findings(SHIFT, x=data[:-1], y=data[1:])
    assert race.count == 7
    assert [tuple(access) for access in race.accesses] == [
        ("write", race.file, 5, 0, 0, "y[0]"),
        ("read", race.file, 4, 0, 1, "x[1]"),
    ]
    assert race.diagnostic.notes[0].message == "x and y are the same memory, passed twice"
    assert race.diagnostic.hint == "pass separate arrays for x and y"
    assert findings(SHIFT.replace(".inout", ".in"), x=data[:-1], y=data[1:]) == ()


def test_a_race_between_batches_is_found():
    source = """
        .param n u32
        .out x u32[1]
        .lanes n
        rem.u64 r0, %gid, 400000
        bra.ne.u64 r0, 0, @end
        stg.u32 x[0], 1
        @end:
    """
    assert findings(source, n=400000) == ()
    (race,) = findings(source, n=400001)
    assert "different blocks" in str(race)
    assert {(x.block, x.lane) for x in race.accesses} == {(0, 0), (1562, 128)}


def test_a_fault_keeps_earlier_findings_and_skips_the_final_checks():
    source = ".out x u32[9]\n.block 2\npool.alloc r0, 8\nstg.u32 x[0], 1\ntrap 1"
    assert [finding.kind for finding in findings(source, faults=True)] == ["race"]


def test_a_backend_keeps_its_pools_without_a_finding():
    check, program = atlasasm.Check(), atlasasm.assemble("pool.alloc r0, 8\nstg.u8 [buf1], 1")
    backend = atlasasm.Backend()
    backend.allocate_buffer(4)
    kernel = atlasasm.compile(program, backend=backend).observed(check)
    kernel()
    assert check.findings == ()
    kernel[atlasasm.LaunchConfig(block=2)]()
    assert [finding.accesses[0].element for finding in check.findings] == ["buf1[0]"]


# A product of more than one tile needs both its barriers.
OTHER_INPUTS = {
    "examples/matmul.atl": "a=ones:3x40 b=ones:40x2",
    "examples/recursion.atl": "x=0,5,9",
}


def example_commands():
    headings = "".join(path.read_text() for path in sorted(ROOT.glob("examples/*.*")))
    found = re.findall(r"(?m)^;? *atlas-run (examples/\S*)(.*)", headings)
    return [[path, *shlex.split(OTHER_INPUTS.get(path, rest))] for path, rest in found]


def kinds_found(folder, words):
    done = run_command("atlas-run", *words, "--check", "--json", cwd=folder)
    return [finding["kind"] for finding in json.loads(done.stdout)["findings"]]


@pytest.mark.parametrize("words", example_commands(), ids=lambda words: words[0])
def test_an_example_is_clean_and_needs_each_of_its_barriers(words, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert kinds_found(tmp_path, words) == []
    path = tmp_path / words[0]
    source = path.read_text()
    for barrier in re.finditer(r"bar\.sync \d+", source):
        path.write_text(source[: barrier.start()] + source[barrier.end() :])
        assert "race" in kinds_found(tmp_path, words), source.count("\n", 0, barrier.start()) + 1


def test_the_examples_with_barriers_are_among_those():
    with_barriers = {
        x.name for x in (ROOT / "examples").glob("*.atl") if "bar.sync" in x.read_text()
    }
    assert len(with_barriers) > 1
    assert with_barriers <= {words[0].removeprefix("examples/") for words in example_commands()}
