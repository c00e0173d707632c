"""Loads of which a clamp or a remainder moves some lanes, beside a fast version."""

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.vectoriser import effects
from helpers.engines import FAST_NATIVE, ready

SOURCE = """
.in  x {type}[h, m]
.out y {type}[h, w]
.param shift i64
.param last i64
.lanes w, h
.block 32, 2
    add.i64 r0, %global.x, shift
    {edge}
    ldg.{type} r1, x[%global.y, r0]
    stg.{type} y[%global.y, %global.x], r1
"""
CLAMP = "max.i64 r0, r0, 0\n    min.i64 r0, r0, last"
REMAINDER = "cvt.u64.i64 r2, last\n    cvt.u64.i64 r0, r0\n    rem.u64 r0, r0, r2"


def compiled(type_, edge):
    return FAST_NATIVE.compile(atlasasm.assemble(SOURCE.format(type=type_, edge=edge)))


@pytest.mark.parametrize(
    ("type_", "edge", "columns"),
    [
        ("u32", CLAMP, lambda i, last: np.clip(i, 0, last)),
        ("u8", REMAINDER, lambda i, last: i.astype("u8") % np.uint64(last)),
    ],
    ids=["clamp", "remainder"],
)
def test_each_lane_gets_its_own_element(monkeypatch, type_, edge, columns):
    copied, copy_run = [], effects.copy_run
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    monkeypatch.setattr(effects, "copy_run", lambda *x: copied.append(x) or copy_run(*x))
    x = np.arange(210).reshape(3, 70).astype(f"uint{type_[1:]}")
    with ready(FAST_NATIVE):
        kernel = compiled(type_, edge)
        for shift in range(-35, 36):
            for last in (1, 15, 16, 31, 63, 69):
                found = kernel(x=x, shift=shift, last=last, w=70)
                assert np.array_equal(found, x[:, columns(np.arange(70) + shift, last)])
    assert copied


def test_the_lowest_lane_out_of_bounds_faults():
    with ready(FAST_NATIVE), pytest.raises(atlasasm.Fault, match=r"x\[0, 28\]"):
        compiled("u32", CLAMP)(x=np.zeros((2, 28), np.uint32), shift=-1, last=40, w=32)
