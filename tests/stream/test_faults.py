"""A fault counts over the whole input, and a check finds what depends on the cut."""

import numpy as np
import pytest

import atlasasm
from support.streams import DIVIDE, EVERYTHING, FLOAT_SUM, compiled, everything, floats, pieces

HEAD = ".in x i32[n]\n.out y i32[n]\n.lanes n\n.stream n\n"
ROWS = ".in x i32[n, 20]\n{}\n.block 8, 4\n.stream n, {}\n"
ROWS += "ldg.i32 r0, x[%global.y, %global.x]\ndiv.i32 r0, 1, r0"
ONES = np.ones(1000, "i4")


def fault_of(call, **arguments):
    with pytest.raises(atlasasm.Fault) as caught:
        call(**arguments)
    return caught.value


@pytest.mark.parametrize("engine", ["vector", "native"])
@pytest.mark.parametrize(
    ("source", "shape", "chunk"),
    [
        (DIVIDE, 1000, 256),
        (DIVIDE.replace(".stream n", ".stream n, 10"), 1000, 70),
        (DIVIDE.replace(".lanes n", ".grid n / 8\n.block 8"), 1000, 64),
        (ROWS.format(".lanes 20, n", 4), (50, 20), 8),
        (ROWS.format(".lanes 20, n", 1), (50, 20), 7),
    ],
)
def test_a_fault_is_where_a_whole_run_has_it(source, shape, chunk, engine):
    x, kernel = ONES.reshape(shape).copy(), compiled(source, engine)
    x.flat[777] = 0
    whole, streamed = fault_of(kernel, x=x), fault_of(kernel.stream, x=x, chunk=chunk)
    assert (streamed.block, streamed.lane) == (whole.block, whole.lane)
    *lines, note = str(streamed).splitlines()
    assert lines == str(whole).splitlines()
    assert f"%origin {777 // x[0].size // chunk * chunk}, with n = " in note


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ("x[r0]", "x[519] is outside this chunk, which holds x[256:512]"),
        (
            "[x + r0*4]",
            "the access at byte 2076 of x is outside this chunk, which holds x[256:512]",
        ),
        ("x[r0 + 900]", "x[1419] is outside x: i32[1000]"),
        ("x[r0 - 300]", "x[219] is outside this chunk, which holds x[256:512]"),
    ],
)
def test_an_access_beyond_the_chunk_names_rows_of_the_input(access, message):
    source = (
        f"{HEAD}add.u64 r0, %origin, %gid\nbra.ne.u64 r0, 263, @end\nldg.i32 r1, {access}\n@end:"
    )
    assert fault_of(compiled(source).stream, x=ONES, chunk=256).message == message


def test_a_fault_comes_before_a_later_failure_to_read():
    x = ONES.copy()
    x[300] = 0
    assert fault_of(compiled(DIVIDE).stream, x=iter([x[:600], "?"]), chunk=256).lane == 44


def findings_of(source, **arguments):
    check = atlasasm.Check()
    compiled(source).observed(check).stream(**arguments)
    return check.findings


DEPENDENT = {
    "a stencil that stops at its ends": "mov.i32 r0, 0\nbra.eq.u64 %gid, 0, @put\n"
    "ldg.i32 r0, x[%gid - 1]\n@put:",
    "a row's number without %origin": "mov.i32 r0, %gid",
    "the length": "mov.i32 r0, n",
    "a period of several blocks": "and.i32 r0, %gid, 1023",
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_check_finds_a_result_that_depends_on_the_cut(name):
    source = f"{HEAD}{DEPENDENT[name]}\nstg.i32 y[%gid], r0"
    for x in (np.ones(1100, "i4"), pieces(np.ones(20_000, "i4"), 999)):
        (finding,) = findings_of(source, x=x)
        assert (finding.kind, finding.line) == ("chunk-dependent", 4)
    assert not findings_of(f"{source}\n.nowarn chunk-dependent", x=ONES)


def test_a_check_is_silent_otherwise_and_the_stream_still_gets_every_row():
    assert not findings_of(FLOAT_SUM, x=floats(9000))
    given, check = everything(9000), atlasasm.Check(off=["unwritten-output"])
    wanted = compiled(EVERYTHING)(**everything(9000))
    given["x"] = pieces(given["x"], 1000)
    got = compiled(EVERYTHING).observed(check).stream(**given, chunk=2048)
    assert not check.findings
    assert all(map(np.array_equal, got, wanted))


def test_a_check_says_that_a_kernel_faults_only_in_chunks():
    source = f"{HEAD}add.u64 r0, %origin, %gid\nldg.i32 r1, x[r0]\nstg.i32 y[%gid], r1"
    (finding,) = findings_of(source, x=ONES)
    assert finding.message == "the kernel faults in chunks, but not whole"
