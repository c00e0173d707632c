"""Every kind of fault reads the same, and helps, on both engines."""

import pickle

import numpy as np
import pytest

import atlasasm
from atlasasm import LaunchConfig

pytestmark = pytest.mark.parametrize("engine", ["vector", "native"])

DECLARATIONS = """
.in x f32[n]
.out m u32[2, 3]
.const table u8 = 1, 2, 3
.shared tile f32[4]
.block 1
"""

# Each program's last line faults.
CASES = [
    ("ldg.f32 r0, x[%gid + 10]", "BufferOutOfBounds", "x[10] is outside x: f32[10]"),
    ("ldg.f32 r0, x[%gid - 1]", "BufferOutOfBounds", "x[-1] is outside x: f32[10]"),
    ("stg.u32 m[0, %gid + 3], 1", "BufferOutOfBounds", "m[0, 3] is outside m: u32[2, 3]"),
    ("ldg.u8 r0, table[n]", "BufferOutOfBounds", "table[10] is outside table: u8[3]"),
    (
        "ldg.f32 r0, [x + %gid*4 - 8]",
        "BufferOutOfBounds",
        "x[-2] is outside x: f32[10] (a 4-byte load at byte -8)",
    ),
    (
        "mov.u64 r1, m\nstg.u64 [r1 + 20], 1",
        "BufferOutOfBounds",
        "an 8-byte store at byte 20 is outside m: u32[2, 3], which has 24 bytes",
    ),
    (
        "ldg.u32 r0, [Φ(95, 47, 254)]",
        "BufferOutOfBounds",
        "a 4-byte load at byte 1179646 is outside the boundary pool, which has 1,179,648 bytes",
    ),
    ("sts.f32 tile[n], 0", "SharedOutOfBounds", "tile[10] is outside tile: f32[4]"),
    (
        "lds.u8 r0, [shared + n]",
        "SharedOutOfBounds",
        "a 1-byte load at byte 10 is outside shared, which has 0 bytes",
    ),
    (
        "atom.add.u32 _, [m + n], 1",
        "MisalignedAtomic",
        "a 4-byte atomic at byte 10 of m: u32[2, 3] is misaligned",
    ),
    ("ldg.u8 r0, [buf77]", "InvalidBufferHandle", "no buffer has the handle 77"),
    ("mov.u64 r1, n\nldg.u8 r0, [r1]", "InvalidBufferHandle", "no buffer has the handle 10"),
    (
        "mov.u64 r1, x\nstg.f32 [r1], 0",
        "ReadOnlyBuffer",
        "a 4-byte store would change the read-only x: f32[10]",
    ),
    ("pool.free n", "InvalidPoolHandle", "no pool has the handle 10"),
    (
        "pool.alloc r1, 16\npool.load.u64 r0, r1, n",
        "PoolOutOfBounds",
        "an 8-byte load at byte 10 is outside pool 1, which has 16 bytes",
    ),
    (
        "pool.alloc r1, 1 << 30",
        "PoolAllocationFailed",
        "no room for a pool of 1 GiB within the memory limit of 1 MiB",
    ),
    (
        ".reg total = r4\nadd.u32 r0, 1, total",
        "UninitializedRegister",
        "r4 (total) is read, but holds no value",
    ),
    ("exit.p3", "UninitializedRegister", "p3 is read, but holds no value"),
    ("mov.i8 r1, 1\nneg.f32 r0, r1", "TypeMismatch", "r1 holds i8, but is read as f32"),
    (
        "mov.f32 r1, 1\nldg.f32 r0, x[r1]",
        "TypeMismatch",
        "r1 holds f32, but an index must be an integer",
    ),
    ("div.i32 r0, -7, %gid", "DivisionByZero", "division of -7 by zero: %gid is 0"),
    ("mov.u8 r1, 96\nmirror r0, r1", "InvalidClassIndex", "there is no class 96: they are 0 to 95"),
    (
        "mov.u8 r1, 48\nbound.map r0, 0, r1, 0",
        "InvalidBoundaryCoordinates",
        "a class has no page 48: they are 0 to 47",
    ),
    ("trap 42", "Trap", "the kernel trapped with the code 42"),
    ("ret", "CallStackUnderflow", "ret has no call to return from"),
    ("@again: call @again", "CallStackOverflow", "calls are nested more than 256 deep"),
]


def fault_of(source, engine, config=None, **arguments):
    program = atlasasm.assemble(source, name="k.atl")
    kernel = atlasasm.compile(program, engine=engine, memory_limit=1 << 20)
    with pytest.raises(atlasasm.Fault) as caught:
        kernel[config or LaunchConfig(grid=1)](**arguments)
    return caught.value


@pytest.mark.parametrize(("code", "kind", "message"), CASES, ids=[case[0] for case in CASES])
def test_message(engine, code, kind, message):
    source = DECLARATIONS + code
    fault = fault_of(source, engine, x=np.zeros(10, np.float32))
    assert (fault.kind, fault.message, fault.line) == (kind, message, source.count("\n") + 1)


def test_a_report_shows_the_macro_the_lane_and_the_calls(engine):
    source = """\
.macro put i
    stg.u8 [r0 + \\i], 1
.endm
.func store
    put %gid
.end
.kernel k
.out z u8[1000]
.lanes 1001
    mov.u64 r0, z
    call @store
.end
"""
    fault = fault_of(source, engine, LaunchConfig())
    assert (fault.file, fault.line, fault.block, fault.lane) == ("k.atl", 2, 3, 232)
    assert [call.line for call in fault.call_stack] == [11]
    assert [line for line in str(fault).splitlines() if "^" not in line] == [
        "k.atl:2:5: error: z[1000] is outside z: u8[1000] (a 1-byte store at byte 1000)"
        " [BufferOutOfBounds]",
        "    2 |     stg.u8 [r0 + \\i], 1",
        "k.atl:5:5: note: in the macro put, used here",
        "    5 |     put %gid",
        "note: in `stg.u8 [r0 + %gid], 1`, at block 3, lane 232, %gid 1000",
        "k.atl:11:5: note: in @store, called from here",
        "   11 |     call @store",
    ]
    assert str(pickle.loads(pickle.dumps(fault))) == str(fault)


def test_coordinates_in_three_dimensions(engine):
    source = "seteq.u64 p0, %gid, 7 * 8 + 6\ntrap.p0 1"
    fault = fault_of(source, engine, LaunchConfig(grid=(2, 2, 2), block=(4, 2)))
    assert "block 7 (1, 1, 1), lane 6 (2, 1), %global (6, 3, 1)" in str(fault)


def test_recursion_is_folded(engine):
    fault = fault_of("call @a\n@a: call @b\n@b: call @a", engine)
    notes = [note.message for note in fault.diagnostic.notes[1:]]
    assert len(fault.call_stack) == 256
    assert notes == [
        "in @b, called from here",
        "in @a, called from here",
        "those 2 calls repeat, 127 times in all",
        "in @b, called from here",
        "in @a, called from here",
    ]
    assert "in @a, called from here, 256 times" in str(fault_of("@a: call @a", engine))


def test_divergence_shows_both_barriers(engine):
    source = "bra.eq.u64 %lane, 1, @other\nbar.sync 0\nexit\n@other: bar.sync 0"
    fault = fault_of(source, engine, LaunchConfig(block=2))
    assert fault.kind == "BarrierDivergence"
    assert {fault.line, fault.diagnostic.notes[1].location.line} == {2, 4}


def test_an_index_that_wrapped_is_explained(engine):
    fault = fault_of(".out z u8[4]\nsub.u32 r0, %gid, 1\nstg.u8 z[r0], 0", engine)
    assert fault.diagnostic.hint == "4294967295 is -1 wrapped around in an unsigned type"


def test_a_timeout_says_where_and_leaves_the_backend_usable(engine):
    backend = atlasasm.Backend(engine, timeout=0.05)
    with pytest.raises(atlasasm.Fault, match=r"still running here after 0\.05 s") as caught:
        backend.execute_program(atlasasm.assemble("mov.u8 r0, 0\n@spin: bra @spin"))
    assert (caught.value.kind, caught.value.line) == ("Timeout", 2)
    backend.execute_program(atlasasm.assemble("res.accum 3, 1.5"))
    assert backend.resonance[3] == 1.5
