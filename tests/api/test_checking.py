import pickle
import threading

import numpy as np
import pytest

import atlasasm
from atlasasm import CheckError, checking, ops
from atlasasm.api import monitors
from helpers.budget import scaled
from helpers.cuda_source import require_nvrtc
from helpers.tools import ROOT

# The lanes race on y if two of their indices are equal.
SCATTER = """.in at u32[n]
.out y u32[n]
.lanes n
.nowarn unwritten-output
ldg.u32 r0, at[%gid]
stg.u32 y[r0], 1"""
REVERSE = """.inout x u32[4]
.block 4
.shared tile u32[4]
sts.u32 tile[%lane], 7
sub.u32 r1, 3, %lane
lds.u32 r0, tile[r1]
stg.u32 x[%lane], r0"""
APART, EQUAL = np.uint32([0, 1, 2]), np.uint32([0, 1, 1])


def compiled(source):
    return atlasasm.compile(atlasasm.assemble(source))


@pytest.fixture(scope="module")
def scatter():
    return compiled(SCATTER)


def kinds(check):
    return [finding.kind for finding in check.findings]


def test_a_finding_is_raised_at_the_end_of_the_block(scatter):
    with pytest.raises(CheckError) as caught, checking() as check:
        scatter(at=APART)
        assert not check.findings
        scatter(at=EQUAL)
        after = scatter(at=APART)
    assert after.tolist() == [1, 1, 1] and monitors.active == []
    assert caught.value.findings == check.findings and kinds(check) == ["race"]
    assert str(caught.value).startswith("1 finding: race at <source>:6\n<source>:6:1: warning")
    assert f"note: in launch 2 of main, from {__file__}:" in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_another_error_goes_first_and_carries_the_findings(scatter):
    with pytest.raises(KeyError) as caught, checking():
        scatter(at=EQUAL)
        raise KeyError
    assert "[-Wrace]" in caught.value.__notes__[0]


def test_a_fault_is_raised_at_once_and_its_replay_is_exact():
    kernel = compiled(".inout x u32[1]\nld.u32 r0, x[0]\nst.u32 x[0], 9\nld.u32 r0, x[r0]")
    with checking(), pytest.raises(atlasasm.Fault) as caught:
        kernel(x=np.uint32([5]))
    assert caught.value._launch.replay(caught.value).is_exact


def test_a_finding_of_many_launches_is_there_once(scatter):
    with checking(raises=False) as check:
        for at in (EQUAL, APART, EQUAL[::-1].copy(), EQUAL):
            scatter(at=at)
    (finding,) = check.findings
    assert (finding.launches, finding.count) == (3, 3)
    assert "it occurs in 3 launches, with 3 cases in all" in str(finding)


def test_findings_of_one_line_on_two_arrays_stay_apart():
    with checking(raises=False) as check:
        atlasasm.compile(atlasasm.assemble(".out a u8[1]\n.out b u8[1]\nexit"))()
    assert kinds(check) == ["unwritten-output"] * 2


def test_the_options_are_those_of_a_check(scatter):
    root = compiled(".shared s f32[1]\nlds.f32 r0, s[0]\ndiv.f32 r0, r0, r0")
    with checking(off=["race"]):
        scatter(at=EQUAL)
        root()
    with checking(on="nan", gpu=True, raises=False) as check:
        root()
    assert kinds(check) == ["unwritten-shared", "nan"]


@pytest.mark.parametrize(
    "options", [{"on": ["races"]}, {"skip": -1}, {"count": 1.5}, {"kernels": [len]}], ids=str
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(atlasasm.AtlasError, match=r"races|skip|count|kernels"), checking(**options):
        pytest.fail("the block ran")


def test_only_the_selected_launches_are_checked(scatter):
    with checking(kernels="ma*", skip=1, count=1) as check:
        for at in (EQUAL, APART, EQUAL):
            scatter(at=at)
    assert (check.checked, check.skipped) == (1, 2)


def test_a_name_that_fits_no_kernel_does_not_pass_in_silence(scatter):
    message = "no kernel that ran is named mian. The program launched main"
    with pytest.warns(atlasasm.AtlasWarning, match=message) as caught, checking(kernels="mian"):
        scatter(at=EQUAL)
    assert caught[0].filename == __file__


def test_the_innermost_block_takes_a_launch(scatter):
    with checking(raises=False) as outer:
        with checking(raises=False) as inner:
            scatter(at=EQUAL)
        with checking(off=["race"]):
            scatter(at=EQUAL)
        assert (kinds(outer), kinds(inner)) == ([], ["race"])
        scatter(at=EQUAL)
    assert kinds(outer) == ["race"] and inner.findings[0].launches == 1


def test_a_thread_keeps_its_own_launches_and_another_joins_the_innermost(scatter):
    entered, done, found = threading.Event(), threading.Event(), []

    def elsewhere():
        with checking(raises=False) as check:
            entered.set()
            done.wait(60)
        found.extend(check.findings)

    with checking(raises=False) as own:
        (other := threading.Thread(target=elsewhere)).start()
        entered.wait(60)
        scatter(at=EQUAL)
        done.set()
        other.join()
        (helper := threading.Thread(target=scatter, kwargs={"at": EQUAL})).start()
        helper.join()
    assert found == [] and own.findings[0].launches == 2


def test_a_kernels_own_check_sees_each_launch_too(scatter):
    own = atlasasm.Check()
    with checking(raises=False) as check:
        for _ in range(2):
            scatter.observed(own)(at=EQUAL)
            assert kinds(own) == ["race"]
    assert check.findings[0].launches == 2


def test_a_launch_on_the_same_data_is_checked_once_and_its_race_does_not_fault():
    reverse = compiled(REVERSE)
    with checking(raises=False) as check:
        for _ in range(5):
            reverse(x=np.zeros(4, np.uint32))
    assert (check.checked, check.repeated, check.findings[0].launches) == (1, 4, 5)
    with pytest.raises(atlasasm.Fault, match="SharedMemoryRace"):
        reverse(x=np.zeros(4, np.uint32))


def test_a_launch_is_checked_again_if_what_it_reads_has_changed(scatter):
    at = APART.copy()
    with checking(raises=False) as check:
        scatter(at=at)
        scatter(at=at)
        at[0] = 1
        scatter(at=at)
    assert (check.checked, check.repeated, kinds(check)) == (2, 1, ["race"])


def test_a_launch_that_changes_its_own_input_is_never_taken_for_a_repeat():
    source = """.inout x u32[2]\n.lanes 2\n.out y u32[1] merge add
    ld.u32 r0, x[%gid]\nadd.u32 r0, r0, 1\nst.u32 x[%gid], r0\ndiv.nofault.u32 r0, 1, r0"""
    kernel, x = compiled(source), np.uint32([2**32 - 4] * 2)
    with checking(raises=False) as check:
        for _ in range(4):
            assert not check.findings
            kernel(x=x)
    assert (check.checked, kinds(check)) == (4, ["division-by-zero"])


def test_a_launch_is_checked_again_if_its_arrays_now_overlap():
    source = ".inout a u32[2]\n.inout b u32[2]\n.lanes 2\nsub.u32 r0, 1, %gid\n"
    kernel = compiled(f"{source}st.u32 a[%gid], 0\nst.u32 b[r0], 0")
    a, b = np.zeros((2, 2), np.uint32)
    with checking(raises=False) as check:
        kernel(a=a, b=b)
        kernel.observed(atlasasm.Check())(a=a, b=a)
    assert kinds(check) == ["race"]


def test_a_stream_is_checked_at_its_start_and_in_every_chunk():
    source = """.in x u32[n]\n.out y u32[n]\n.out z u32[n]\n.lanes n\n.stream n
    ldg.u32 r0, x[%gid]\ndiv.nofault.u32 r0, 8, r0\nstg.u32 y[%gid], r0"""
    pieces = [np.ones(1 << 20, np.uint32), np.uint32([2, 0])]
    with checking(raises=False) as check:
        y, _ = compiled(source).stream(x=iter(pieces), chunk=1 << 19)
    assert y[-3:-1].tolist() == [8, 4] and kinds(check) == ["unwritten-output", "division-by-zero"]
    assert "It is a chunk of a stream" in str(check.findings[1])


def test_correct_streams_are_silent():
    kernel = atlasasm.compile(atlasasm.load(ROOT / "examples/stream.atl"))
    source = """.in x f32[n]\n.out y f32[n]\n.lanes n\n.stream n
    ldg.f32 r0, x[%gid]\nbra.eq.u64 %gid, 0, @end\nldg.f32 r0, x[%gid - 1]
    @end: stg.f32 y[%gid], r0"""
    x = np.arange(3000, dtype=np.float32)
    with checking(gpu=True):
        assert kernel.stream(x=x, limit=9.5, chunk=1024).over == 2990
        assert compiled(source).stream(x=x, chunk=1024).tolist() == [0, *range(2999)]


@pytest.mark.parametrize("name", ops.__all__)
@pytest.mark.parametrize("shape", scaled([3, 5], [70, 300], [2, 20_000]), ids=str)
def test_the_ops_are_silent(name, shape):
    x, op = np.random.default_rng(0).random(shape, np.float32), getattr(ops, name)
    others = {"matmul": [x.T], "dot": [x[1]], "cross_entropy": [np.zeros(len(x), np.int64)]}
    is_loss = name.endswith(("loss", "entropy"))
    with checking(gpu=True, on=["stray-access"]) as check:
        op(x[0] if name == "dot" else x, *others.get(name, [x] * is_loss))
        if name in ("sum", "mean", "min", "max", "argmin", "argmax", "cumsum", "softmax"):
            for axis in (0, 1):
                op(x, axis=axis)
    assert check.checked


def test_fused_kernels_are_silent():
    x = np.random.default_rng(0).random((37, 300), np.float32)
    with checking(gpu=True, on=["stray-access"]) as check:
        atlasasm.fuse(lambda a, b: (np.where(a > b, a, b), a < b))(x.T, x[:, 0])
        atlasasm.fuse(lambda a: (a * a).sum(axis=1))(x)
        atlasasm.fuse(lambda a: a + 1)(x, out=x)
    assert check.checked >= 3


def test_one_array_for_two_pointers_is_named_as_the_cause(tmp_path):
    require_nvrtc()
    (path := tmp_path / "shift.cu").write_text(
        "__global__ void shift(const float *u, float *v) { v[threadIdx.x] = u[threadIdx.x + 1]; }"
    )
    data = np.zeros(5, np.float32)
    with pytest.raises(CheckError) as error, checking():
        atlasasm.compile(atlasasm.load(path))[1, 4](data, data)
    (race,) = error.value.findings
    assert race.diagnostic.notes[0].message == "u and v are the same memory, passed twice"
    assert race.diagnostic.hint == "pass separate arrays for u and v"
