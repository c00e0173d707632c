"""Loads, stores, moves and pointers."""

import numpy as np
import pytest

import atlasasm
from helpers.engines import every_setup
from helpers.ptx import program_of
from helpers.ptx_kernels import SAMPLES, kernel_text, launch, run


@every_setup
def test_the_forms_of_accesses_and_moves(setup):
    x = [0xFE000001, 2, 0x11112222, 4]
    got = launch(atlasasm.load(SAMPLES / "memory.ptx"), x, size=16, setup=setup)
    assert got == [*x[::-1], 0x22221111, 2, *x[:2], 11, 12, 0xFFFFFFFE, 7, 1, 32, 22, 9]


_SHORT_FRAME = ".local .align 8 .b8 __local_depot0[16]; mov.b32 %r0, __local_depot0;"


@every_setup
def test_llvms_frame_has_32_bit_addresses(setup):
    body = """st.local.v2.b32 [%r0+8], {5, 6}; ld.u32 %r1, [%x]; add.s32 %r1, %r1, %r0;
        ld.local.b32 %r2, [%r1+-4]; cvt.u64.u32 %d0, %r0; cvta.local.u64 %d0, %d0;
        ld.b32 %r3, [%d0+8]; st.v2.b32 [%y], {%r2, %r3};"""
    program = program_of(kernel_text(_SHORT_FRAME + body))
    assert launch(program, [16], size=2, setup=setup) == [6, 5]
    with pytest.raises(atlasasm.Fault, match="LocalOutOfBounds"):
        launch(program, [20], size=2, setup=setup)


@every_setup
def test_a_32_bit_address_chooses_among_parameters(setup):
    body = """mov.b32 %r0, x; mov.b32 %r1, y; setp.eq.u32 %p0, %t, 0; selp.b32 %r2, %r0, %r1, %p0;
        ld.u32 %r3, [%x+8]; add.s32 %r2, %r2, %r3; ld.param.b64 %d0, [%r2];
        ld.u32 %r4, [%d0+4]; add.u32 %r4, %r4, 1; mad.wide.u32 %d1, %t, 8, %y; st.u32 [%d1], %r4;"""
    program = program_of(kernel_text(body))
    assert launch(program, [0, 7, 0], size=3, threads=2, setup=setup) == [8, 0, 1]
    with pytest.raises(atlasasm.Fault, match="not that of a parameter"):
        launch(program, [0, 7, 4], size=3, threads=2, setup=setup)


@every_setup
def test_an_address_in_llvms_frame_may_be_cut_to_32_bits(setup):
    body = """.local .align 8 .b8 __local_depot0[16]; mov.b64 %d0, __local_depot0;
        add.u64 %d1, %d0, 4; cvt.u32.u64 %r0, %d1; st.local.b32 [%r0+4], 5;
        cvta.local.u64 %d2, %d0; ld.b32 %r1, [%d2+8]; ld.local.b32 %r2, [%d0+8];
        st.v2.b32 [%y], {%r1, %r2};"""
    assert run(body, size=2, setup=setup) == [5, 5]


def test_a_pointer_cannot_be_made_short():
    with pytest.raises(atlasasm.AtlasError, match="32-bit addresses"):
        run(_SHORT_FRAME + "cvta.to.local.u64 %d0, %x;")


def test_a_vector_load_may_overwrite_its_own_pointer():
    body = "ld.v2.u64 {%x, %d0}, [%x]; st.v2.u64 [%y], {%d0, %x};"
    assert run(body, [1, 2, 3, 4], size=4) == [3, 4, 1, 2]


def test_a_vector_move_reads_before_it_writes():
    body = """mov.v2.u32 {%r0, %r1}, {1, 2}; mov.v2.u32 {%r0, %r1}, {%r1, %r0};
        mov.v4.u32 {%r2, %r3, _, _}, %ntid; st.v4.u32 [%y], {%r0, %r1, %r2, %r3};"""
    assert run(body, size=4) == [2, 1, 1, 1]


def test_scopes_may_repeat_labels_and_registers():
    step = "{ .reg .b32 %r0; .reg .pred p; L: add.u32 %r1, %r1, 1; and.b32 %r0, %r1, 3;"
    step += "setp.ne.u32 p, %r0, 0; @p bra L; }"
    assert run(f"mov.u32 %r0, 5; {step * 2} st.v2.u32 [%y], {{%r0, %r1}};", size=2) == [5, 8]


@every_setup
def test_a_nan_keeps_its_payload_even_through_assembly_text(setup):
    body = """.reg .f32 f; .reg .f16 h; mov.f32 f, 0fFFA00001; mov.b16 h, 0x7FFF;
        st.v2.f32 [%y], {f, 0f7FFFFFFF}; st.b16 [%y+8], h;"""
    program = program_of(kernel_text(body))
    assert atlasasm.assemble(str(program)).instructions == program.instructions
    assert launch(program, size=3, setup=setup) == [0xFFA00001, 0x7FFFFFFF, 0x7FFF]


_WAYS_TO_Y = {
    "difference": "sub.s64 %d1, %y, %x; add.s64 %d0, %x, %d1;",
    "reversed": "sub.s64 %d1, %x, %y; sub.s64 %d0, %x, %d1;",
    "elements": "sub.s64 %d1, %y, %x; shr.s64 %d1, %d1, 2; mad.lo.s64 %d0, %d1, 4, %x;",
    "xor": "xor.b64 %d1, %y, %x; xor.b64 %d0, %d1, %x;",
    "blend": "xor.b64 %d1, %y, %x; not.b64 %d2, %d3; and.b64 %d1, %d1, %d2; xor.b64 %d0, %x, %d1;",
    "negation": "neg.s64 %d1, %x; add.s64 %d1, %d1, %y; add.s64 %d0, %d1, %x;",
    "one loaded": "st.u64 [%x], %y; ld.u64 %d2, [%x]; sub.s64 %d1, %x, %d2; sub.s64 %d0, %x, %d1;",
    "both loaded": """st.v2.u64 [%x], {%x, %y}; ld.v2.u64 {%d2, %d3}, [%x];
        sub.s64 %d1, %d3, %d2; add.s64 %d0, %x, %d1;""",
    "an index from another array": """st.v2.u64 [%x], {%x, %y}; ld.v2.u64 {%d2, %d3}, [%x];
        sub.s64 %d1, %x, %d2; add.s64 %d0, %d3, %d1;""",
}


@every_setup
@pytest.mark.parametrize("way", _WAYS_TO_Y)
def test_a_pointer_may_be_made_from_one_to_another_array(setup, way):
    body = f"{_WAYS_TO_Y[way]} st.u32 [%d0+4], 7;"
    assert run(body, [0] * 4, size=2, setup=setup) == [0, 7]


def test_the_distance_between_shared_arrays_leads_from_one_to_the_other():
    body = """.shared .u32 a, b; st.shared.u32 [b], 3; mov.u32 %r0, a; mov.u32 %r1, b;
        sub.s32 %r2, %r1, %r0; add.s32 %r3, %r0, %r2; ld.shared.u32 %r4, [%r3]; st.u32 [%y], %r4;"""
    assert run(body, size=1) == [3]


def test_an_ordinary_offset_stays_with_its_array():
    body = """ld.v2.u64 {%d1, %d2}, [%x]; sub.s64 %d3, %d1, %d2; shl.b64 %d4, %d3, 8;
        add.s64 %d0, %x, %d4; st.u32 [%d0], 7;"""
    with pytest.raises(atlasasm.Fault) as caught:
        run(body, [0, 1, 0, 0])  # as far as from x to y
    assert caught.value.kind == "BufferOutOfBounds"


def test_isspacep_param_never_gives_a_wrong_answer():
    def ask(code):
        text = f""".entry k(.param .u64 y, .param .u32 n) {{
            .reg .u64 at, asked; .reg .u32 x; .reg .pred p; .local .u32 own;
            ld.param.u64 at, [y]; {code}
            isspacep.param p, asked; selp.u32 x, 1, 2, p; st.u32 [at], x;
        }}"""
        atlasasm.compile(program_of(text), engine="vector")[1, 1](y := np.zeros(1, np.uint32), 0)
        return y

    assert ask("cvta.local.u64 asked, own;") == 2
    assert ask("cvta.param.u64 asked, n; mov.u64 asked, at;") == 2
    with pytest.raises(atlasasm.Fault, match="cannot tell a kernel's parameter from local memory"):
        ask("cvta.param.u64 asked, n;")
