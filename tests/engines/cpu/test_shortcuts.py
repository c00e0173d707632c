"""Shorter code that must give the same bits and faults, at the edges of where it applies."""

import numpy as np
import pytest

import atlasasm
from helpers.engines import bits


def elementwise(type_, code, header="", result=None):
    source = f"""
        {header}
        .in x {type_}[n]
        .out out {result or type_}[n]
        .lanes n
            ldg.{type_} r0, x[%gid]
            {code}
            stg.{result or type_} out[%gid], r0
    """
    return atlasasm.compile(atlasasm.assemble(source), engine="native")


@pytest.mark.parametrize("type_", ["u16", "i16", "u32", "i32"])
def test_division_by_a_uniform_integer(type_):
    dtype = np.dtype(f"{type_[0]}{int(type_[1:]) // 8}")
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    kernel = elementwise(type_, f"div.{type_} r0, r0, d", f".param d {type_}")
    for d in (1, 3, 7, 49, 255, 641, most // 3, most - 1, most, *([-3, least] if least else [])):
        multiples = (k * d for k in (-1, 1, 2, 3, 49, most // d, most // d - 1, least // d))
        x = [v + e for v in (least, most, *multiples) for e in (-1, 0, 1) if least <= v + e <= most]
        want = [abs(v) // abs(d) * (1 if (v < 0) == (d < 0) else -1) for v in x]
        assert kernel(x=np.array(x, dtype), d=d).tolist() == want


FLOATS = np.array([0, 1 << 31, 0x7FC00001, 0xFF800001, 0x7F800000, 0xFF800000, 1, 0xBF800000], "u4")


@pytest.mark.parametrize(
    "code",
    [
        "min.f32 r1, r0, 0\nmax.f32 r2, -0.0, r0",
        "max.f32 r1, r0, 0\nmin.f32 r2, r0, -0.0",
        "add.f32 r3, r0, r0\nneg.f32 r1, r3\nabs.f32 r2, r1\nmul.f32 r2, r2, 2",
        "add.f32 r3, r0, r0\ntanh.f32 r1, r3\nmin.f32 r2, r3, r0",
    ],
)
def test_zeros_and_nans_keep_their_bits(code):
    program = atlasasm.assemble(f"""
        .in x f32[n]
        .out out f32[n, 2]
        .lanes n
            ldg.f32 r0, x[%gid]
            {code}
            stg.f32 out[%gid, 0], r1
            stg.f32 out[%gid, 1], r2
    """)
    got, want = (
        atlasasm.compile(program, engine=name)(x=FLOATS.view("f4")) for name in ("native", "vector")
    )
    assert bits(got).tolist() == bits(want).tolist()


def test_a_lanes_number_is_rounded_once():
    """Just above a tie in f32, which a rounding to fewer digits on the way would make a tie."""
    start = (1 << 40) + (1 << 16) - 30
    code = f"add.u64 r1, %gid, {start}\ncvt.f32.u64 r0, r1"
    kernel = elementwise("f32", code)
    want = np.arange(start, start + 64, dtype="u8").astype("f4")
    assert kernel(x=np.zeros(64, "f4")).tolist() == want.tolist()


@pytest.mark.parametrize("type_", ["i8", "u8", "i32", "u32"])
def test_a_gather_from_a_uniform_offset_is_checked_exactly(type_):
    dtype, table = np.dtype(f"{type_[0]}{int(type_[1:]) // 8}"), np.arange(20, dtype="u4")
    code = f"cvt.i64.{type_} r1, r0\ncvt.u64.i64 r1, r1\nmad.u64 r1, r1, 4, start"
    header = ".param start u64\n.in table u32[20]"
    kernel = elementwise(type_, f"{code}\nldg.u32 r0, [table + r1]", header, "u32")
    limits = np.iinfo(dtype)
    for first in (0, 5, -5, 30, -limits.min, 10 - limits.max, 1 << 32, (1 << 61) - 1, 1 << 61):
        indices = {limits.min, limits.max, *(k - first for k in (-1, 0, 19, 20))}
        for index in (x for x in indices if limits.min <= x <= limits.max):
            arguments = {"x": np.full(64, index, dtype), "start": 4 * first % 2**64, "table": table}
            if 0 <= first + index < 20:
                assert kernel(**arguments).tolist() == [first + index] * 64
            else:
                with pytest.raises(atlasasm.Fault, match="BufferOutOfBounds"):
                    kernel(**arguments)
