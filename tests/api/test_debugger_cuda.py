"""CUDA C++ that was loaded optimised is debugged with its variables."""

import os

import numpy as np
import pytest

import atlasasm
from atlasasm import Debugger
from helpers.cuda_source import require_nvrtc

SOURCE = """\
#include "step.h"
struct Range { int low; float high; };
__device__ int base;
__constant__ int table[2] = {10, 20};
__global__ void shift(const float *x, float *out, Range range) {
    int at = threadIdx.x + base + STEP;
    float value = x[at] + table[threadIdx.x & 1] + range.high;
    printf("%d\\n", at);
    out[threadIdx.x] = value;
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def program(tmp_path):
    require_nvrtc()
    (tmp_path / "step.h").write_text("#define STEP 1\n")
    (tmp_path / "shift.cu").write_text(SOURCE)
    program = atlasasm.load(tmp_path / "shift.cu")
    program.variables["base"][...] = 2
    return program


def test_a_call_and_its_fault_have_variables(program, tmp_path):
    (tmp_path / "shift.cu").write_text("what was loaded counts")
    kernel, out = atlasasm.compile(program, engine="vector"), np.zeros((2, 1), np.float32)
    debugger = Debugger(kernel[1, 2], X, out, (1, 0.5))
    debugger.execute("lane 1\nuntil 9")
    assert (debugger.evaluate("at"), debugger.evaluate("value")) == (4, 24.5)
    assert debugger.evaluate("range") == {"low": 1, "high": 0.5}
    assert debugger.evaluate("x[1]@2").tolist() == [1, 2]
    debugger.execute("continue")
    assert debugger.arrays["out"].tolist() == [[13.5], [24.5]] and not out.any()

    with pytest.raises(atlasasm.Fault) as caught:
        kernel[1, 4](X, np.zeros(4, np.float32), (1, 0.5))
    program.variables["base"][...] = 0
    debugger = Debugger(caught.value)
    assert (debugger.lane, debugger.evaluate("at"), debugger.evaluate("base")) == (3, 6, 2)


def test_after_a_header_has_changed_the_optimised_code_is_debugged(program, tmp_path):
    header = tmp_path / "step.h"
    header.write_text("#define STEP 0\n")
    os.utime(header, (0, header.stat().st_mtime + 60))
    kernel = atlasasm.compile(program, engine="vector")
    debugger = Debugger(kernel[1, 1], X, np.zeros(1, np.float32), (1, 0.5))
    assert "This code is optimised" in debugger._repr_html_()
    debugger.execute("run")
    assert debugger.arrays["out"].tolist() == [13.5]


def test_a_debug_build_with_no_variables_is_not_called_optimised(tmp_path):
    require_nvrtc()
    (tmp_path / "bare.cu").write_text("__global__ void bare(int *x) { *x = 1; }\n")
    kernel = atlasasm.compile(atlasasm.load(tmp_path / "bare.cu"), engine="vector")
    assert "optimised" not in Debugger(kernel[1, 1], np.zeros(1, np.int32))._repr_html_()


FIELDS = """\
struct P { float x, y; };
__device__ void bump(int *n) { ++*n; }
__device__ float dot(P a, P b, int s) { a.x = 7; bump(&s); return (a.x * b.x + a.y * b.y) * s; }
__global__ void k(float *o, P a) { P b = {3, 4}; o[0] = dot(a, b, 5); }
"""


def test_a_function_on_one_line_stops_between_its_arguments_and_its_first_statement(tmp_path):
    require_nvrtc()
    (tmp_path / "my dot.cu").write_text(FIELDS)
    kernel = atlasasm.compile(atlasasm.load(tmp_path / "my dot.cu", debug=True), engine="vector")
    for location in ("dot if a.x == 1", '"my dot.cu":3', "'my dot.cu:3'"):
        debugger = Debugger(kernel[1, 1], np.zeros(1, np.float32), (1, 2))
        debugger.execute(f"break {location}\ncontinue")
        found = [debugger.evaluate(name) for name in "abs"]
        assert found == [{"x": 1, "y": 2}, {"x": 3, "y": 4}, 5]
    assert "s is 5" in debugger.execute('delete\ndprintf "my dot.cu":3, "s is %d", s\nrun')


def test_a_stop_that_cannot_show_every_variable_leaves_out_parameters(tmp_path):
    require_nvrtc()
    parameters = ", ".join(f"int parameter{index}" for index in range(12))
    body = "int own = parameter3 + 1;\no[0] = own;"
    (tmp_path / "k.cu").write_text(f"__global__ void k(int *o, {parameters}) {{\n{body}\n}}")
    kernel = atlasasm.compile(atlasasm.load(tmp_path / "k.cu", debug=True), engine="vector")
    debugger = Debugger(kernel[1, 2], np.zeros(1, np.int32), *range(12))
    shown = debugger.execute("until 3\nlane 1")
    assert "holds: own = 4, o = &o[0]" in shown and " more" in shown
