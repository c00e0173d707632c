"""A check that skips blocks must report and compute just what a check of every block does."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.engines.vector import batch, scheduler
from atlasasm.frontends.cuda.compilation import compile_cuda
from atlasasm.objects.link import InputFile
from atlasasm.support.diagnostics import SourceFile
from atlasasm.tools.observe.proof import prover
from helpers.block_patterns import BlockPatterns
from helpers.cuda_source import require_nvrtc
from helpers.tools import run_command

EXAMPLES = Path(__file__).parents[3] / "examples"


def outcome(kernel, check, arguments, config=None):
    """The findings, and the fault or else the arrays."""
    kernel = kernel.observed(check)
    try:
        (kernel[config] if config else kernel)(**arguments)
    except atlasasm.Fault as fault:
        return check.findings, str(fault)
    return check.findings, {name: np.asarray(x).tobytes() for name, x in arguments.items()}


def compared(source, arguments, *, engine="vector", config=None, **options):
    """The check that may skip, once it has agreed with the one that may not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", atlasasm.AtlasWarning)
        program = atlasasm.assemble(source) if isinstance(source, str) else source
        kernel = atlasasm.compile(program, engine=engine)
        check, full = (atlasasm.Check(every_block=x, **options) for x in (False, True))
        found, expected = (outcome(kernel, x, arguments(), config) for x in (check, full))
    assert [*map(str, found[0])] == [*map(str, expected[0])]
    assert found == expected
    assert full.proof is None
    return check


@pytest.fixture(autouse=True)
def small_launches_too(monkeypatch):
    monkeypatch.setattr(prover, "LEAST_LANES", 0)


def with_batches_of(monkeypatch, lanes):
    for name in ("_BATCH_LANES", "_LOOPING_BATCH_LANES", "_BARRIER_BATCH_LANES"):
        monkeypatch.setattr(batch, name, lanes)


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs(seed, monkeypatch):
    monkeypatch.setattr(prover, "LEAST_BLOCKS_IN_A_CLASS", 1)
    with_batches_of(monkeypatch, 1 << 17 if seed % 2 else 256)
    proved = 0
    for number in range(10 * seed, 10 * seed + 10):
        program, engine = BlockPatterns(number), "vector" if number % 8 else "native"
        check = compared(program.source, program.arguments, engine=engine, gpu=number % 5 == 0)
        proved += check.proof is not None
    assert proved


HEAD = """
.in     x i32[800]
.inout  y i32[1600]
.grid   100
.block  8
.shared tile i32[9]
    ld.i32 r0, x[%gid]
    st.i32 tile[%lane], r0
"""
READ_NEXT = "ld.i32 r0, tile[%lane + 1]\n@end:\nst.i32 y[%gid], r0"


def arrays():
    return {"x": np.arange(800, dtype=np.int32), "y": np.zeros(1600, np.int32)}


@pytest.mark.parametrize(
    ("test", "block", "count", "is_proved"),
    [
        ("bra.ne.u64 %block, 77, @end", 77, 7, True),
        ("bra.ne.u64 %gid, 619, @end", 77, 1, True),
        ("bra.lt.u64 %global.x, 795, @end", 99, 4, True),
        ("bra.lt.u64 %block, 40, @end", 40, 60 * 7, True),
        ("mul.i8 r1, %block, 2\nbra.ge.i8 r1, 0, @end", 64, 36 * 7, True),
        ("mul.i8 r1, %block, 3\ncvt.i64.i8 r2, r1\nbra.ne.i64 r2, -1, @end", 85, 7, False),
        ("min.u64 r1, %block, 90\nbra.lt.u64 r1, 90, @end", 90, 70, True),
        ("rem.u64 r1, %block, 50\nbra.ne.u64 r1, 27, @end", 27, 14, False),
        ("bra.ne.i32 r0, 619, @end", 77, 1, False),
        ("seteq.i32 p0, r0, 619\nsel.u32 r1, p0, 1, 0\nbra.eq.u32 r1, 0, @end", 77, 1, False),
        (
            "mov.u32 r1, 0\nbra.ne.i32 r0, 619, @on\nmov.u32 r1, 1\n@on:\nbra.eq.u32 r1, 0, @end",
            77,
            1,
            False,
        ),
    ],
)
def test_a_race_in_only_some_blocks(test, block, count, is_proved):
    check = compared(f"{HEAD}{test}\n{READ_NEXT}", arrays)
    (race,) = check.findings
    assert (race.accesses[0].block, race.count) == (block, count)
    assert (check.proof is not None) == is_proved


def unless_619(usual, rare):
    """Puts one of two values in r1, as a lane's data decides."""
    return f"seteq.i32 p0, r0, 619\nsel.u64 r1, p0, {rare}, {usual}\n"


STORE = "st.i32 y[%gid], r0\n"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f"{STORE}st.i32 y[%gid + 400], r0", "race"),
        (f"{STORE}ld.i32 r0, y[%gid + 400]", "race"),
        (f"{STORE}mad.u64 r1, %gid, 2, 401\nbra.gt.u64 r1, 900, @e\nld.i32 r0, y[r1]\n@e:", "race"),
        (f"{STORE}bra.ne.u64 %gid, 619, @e\nld.i32 r0, y[300]\n@e:", "race"),
        ("sub.u64 r1, %block, 50\nbra.gt.u64 r1, 1, @e\nst.i32 y[%lane], r0\n@e:", "race"),
        (f"{unless_619('%gid', 300)}st.i32 y[r1], r0", "race"),
        ("atom.add.i32 _, y[r0], 1\nbra.ne.u64 %gid, 0, @e\nld.i32 r0, y[400]\n@e:", "race"),
        (f"bar.sync 0\n{unless_619('%lane', 0)}st.i32 tile[r1], r0", "race"),
        (f"{unless_619('%lane', 0)}ld.i32 r0, tile[r1]", "race"),
        (f"{unless_619('%lane', 0)}atom.add.i32 _, tile[r1], 1", "race"),
        (f"bar.sync 0\n{unless_619(0, 8)}ld.i32 r0, tile[r1]", "unwritten-shared"),
        ("sub.i32 r1, r0, 619\ndiv.nofault.i32 r0, r0, r1", "division-by-zero"),
        (f"{unless_619(0, 1)}ld.i32 r0, [x + r1]", "misaligned-element"),
        (f"bra.eq.u64 %gid, 619, @past\nbar.sync 0\n@past:\n{STORE}", "skipped-barrier"),
    ],
)
def test_what_the_first_blocks_do_not_show_is_still_found(body, kind):
    check = compared(HEAD + body, arrays, gpu=kind != "race")
    assert [x.kind for x in check.findings] == [kind]
    assert check.proof is None


@pytest.mark.parametrize("engine", ["vector", "native"])
def test_a_fault_in_a_skipped_block_is_reported_from_the_original_memory(engine):
    body = "ld.i32 r1, y[%gid]\nadd.i32 r1, r1, 619\nst.i32 y[%gid], r1\n"
    body += "sub.i32 r1, r1, r0\ndiv.i32 r0, r0, r1"
    assert compared(HEAD + body, arrays, engine=engine).proof is None
    with pytest.raises(atlasasm.Fault, match="block 77"):
        atlasasm.compile(atlasasm.assemble(HEAD + body)).observed(atlasasm.Check())(**arrays())


def test_an_output_with_a_hole_in_the_interior():
    source = (
        ".out y i32[800]\n.lanes 800\n.block 8\nbra.eq.u64 %gid, 619, @e\nst.i32 y[%gid], 1\n@e:"
    )
    (finding,) = compared(source, lambda: {"y": np.zeros(800, np.int32)}).findings
    assert finding.message == "y[619] is never written"


@pytest.mark.parametrize(
    ("body", "engine"),
    [
        ("bra.lt.i32 r0, 300, @on\nneg.i32 r0, r0\n@on:\nst.i32 y[%gid], r0", "native"),
        ("shr.i32 r1, r0, 1\nld.i32 r0, x[r1]\nst.i32 y[%gid], r0", "native"),
        ("and.i32 r1, r0, 15\natom.add.i32 _, y[r1], r0", "native"),
        ("bar.sync 0\nand.i32 r1, r0, 3\natom.add.i32 _, tile[r1], 1", "native"),
        ("scan.add.i32 r0, r0\nst.i32 y[%gid], r0", "native"),
        ("mad.u64 r1, %lane, 100, %block\nst.i32 y[r1], r0", "native"),
        ("sub.u64 r1, 799, %gid\nst.i32 y[r1], r0", "native"),
        ("atom.add.i32 r1, y[0], 1\natom.max.i32 _, y[r1], r0", "vector"),
        ("st.i32 tile[0], r0\nld.i32 r0, tile[0]\nst.i32 y[%gid], r0", "vector"),
    ],
)
def test_kernels_that_are_proved(body, engine):
    assert compared(HEAD + body, arrays, engine="native").proof == (100, 3, engine)


def test_examples_are_those_of_the_first_batch_that_has_them(monkeypatch):
    """A later block has the race at an earlier step."""
    body = "mov.u32 r1, 1\n@round:\nmad.u32 r2, r1, 80, 10\nbra.lt.u32 %block, r2, @skip\n"
    body += "ld.i32 r0, tile[%lane + 1]\n@skip:\nloop r1, @round"
    assert compared(HEAD + body, arrays).findings[0].accesses[0].block == 90
    with_batches_of(monkeypatch, 256)
    check = compared(HEAD + body, arrays)
    assert check.proof and check.findings[0].accesses[0].block == 10


@pytest.mark.parametrize("missing", ["bar.sync  0", "bar.sync   1"])
def test_a_racy_matmul_has_the_results_of_lanes_in_step(missing):
    source = (EXAMPLES / "matmul.atl").read_text().replace(missing, "").replace("= 16 ", "= 4 ")
    a, b = np.random.default_rng(0).integers(0, 9, (2, 30, 30)).astype(np.float32)
    outputs = []

    def arguments():
        outputs.append(np.zeros_like(a))
        return {"a": a, "b": b, "c": outputs[-1]}

    check = compared(source, arguments, engine="native")
    assert check.proof == (64, 9, "native")
    assert {x.kind for x in check.findings} == {"race"}
    assert np.array_equal(outputs[0], a @ b)


@pytest.mark.parametrize("reads", [1, 2])
def test_a_long_run_keeps_the_findings_of_lanes_that_go_on_apart(reads, monkeypatch):
    """The lowest block takes the last one's first lanes along, and leaves its others behind."""
    for module in (scheduler, prover):
        monkeypatch.setattr(module, "LOWEST_BLOCK_FROM", 40)
    body = "mov.u32 r1, 9\n@round:\nbar.sync 0\nbra.lt.u64 %gid, 796, @on\nneg.i32 r0, r0\n@on:\n"
    body += "st.i32 tile[%lane], r0\n" + "ld.i32 r2, tile[%lane + 1]\n" * reads + "loop r1, @round"
    head = HEAD.replace("st.i32 tile[%lane], r0", "")
    kernel = atlasasm.compile(atlasasm.assemble(head + body), engine="vector")
    check, full = atlasasm.Check(), atlasasm.Check(every_block=True)
    for each in (check, full):
        kernel.observed(each)(**arrays())
    assert [x.accesses for x in check.findings] == [x.accesses for x in full.findings]
    assert (check.proof is not None) == (reads == 1)


def test_other_observers_and_nans_need_every_block():
    kernel = atlasasm.compile(atlasasm.assemble(HEAD + READ_NEXT))
    check, profile, nans = atlasasm.Check(), atlasasm.Profile(), atlasasm.Check(on=["nan"])
    kernel.observed(check)(**arrays())
    assert check.proof
    kernel.observed(check, profile)(**arrays())
    kernel.observed(nans)(**arrays())
    assert check.proof is None and nans.proof is None


def test_a_loop_that_never_ends_times_out_with_its_findings():
    source = f"{HEAD}ld.i32 r0, tile[%lane + 1]\n@again:\nadd.i32 r0, r0, 1\nbra @again"
    check = atlasasm.Check()
    with pytest.raises(atlasasm.Fault, match="Timeout"):
        atlasasm.compile(atlasasm.assemble(source), timeout=0.4).observed(check)(**arrays())
    assert [x.count for x in check.findings] == [700]


CUDA = """
#define KERNEL(name) extern "C" __global__ void name(int *x, int *y, int n)
#define i (int)(blockIdx.x * blockDim.x + threadIdx.x)
KERNEL(set) { if (i != n) y[i] = i; }
KERNEL(twice) { y[i] = 2 * x[i]; }
KERNEL(neighbours) {
    __shared__ int tile[32];
    tile[threadIdx.x] = x[max(i - 1, 0)];
    if (i < n) y[i] = tile[threadIdx.x ^ 1];
}
"""


@pytest.fixture(scope="module")
def cuda():
    require_nvrtc()
    return compile_cuda(SourceFile("k.cu", CUDA), {}, ())


@pytest.mark.parametrize(
    ("launches", "kinds", "proved"),
    [
        ([("set", -1), ("twice", 0)], [], 2),
        ([("set", 1500), ("twice", 0)], ["unwritten-global"], 1),
        ([("set", -1), ("neighbours", 2040)], ["race"], 2),
    ],
)
def test_a_program_on_the_emulated_gpu(cuda, launches, kinds, proved):
    def run(every_block):
        with atlasasm.checking(raises=False, every_block=every_block) as monitor:
            gpu = EmulatedGpu(debug_ptx=lambda _: cuda.debug_ptx.text)
            module = gpu.load([InputFile("k.ptx", cuda.ptx.text)])
            x, y = (gpu.memory.allocate(8192, "cudaMalloc").pointer for _ in "xy")
            for name, n in launches:
                values = [x.to_bytes(8, "little"), y.to_bytes(8, "little")]
                values.append(n.to_bytes(4, "little", signed=True))
                module.kernel(name).launch((64, 1, 1), (32, 1, 1), 0, values)
                x, y = y, x
        return monitor

    skipping, full = map(run, (False, True))
    assert [*map(str, skipping.findings)] == [*map(str, full.findings)]
    assert [x.kind for x in skipping.findings] == kinds
    assert (skipping.proved, full.proved) == (proved, 0)


def test_the_command_says_what_it_proved(tmp_path):
    (path := tmp_path / "k.atl").write_text(".out y u32[16384]\n.lanes 16384\nst.u32 y[%gid], 1")
    note = "note: 3 of the 64 blocks were checked, and the others are proved to repeat them"
    assert note in run_command("atlas-run", path, "--check").stderr
    assert run_command("atlas-run", path, "--check-every-block").stderr == "--check: no findings\n"
    fields = json.loads(run_command("atlas-run", path, "--check", "--json").stdout)
    assert fields["proof"] == {"blocks": 64, "checked": 3, "engine": "vector"}
