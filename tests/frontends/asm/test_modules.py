"""What a source's declarations become."""

import pytest

from atlasasm.isa.expressions import format_expression
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Condition, Order, Role, Scope
from atlasasm.isa.operands import FunctionName, Label
from atlasasm.isa.table import OPCODES
from helpers.assembly import assembled, code_of


@pytest.mark.parametrize(
    ("source", "kernels"),
    [
        ("", ["main"]),
        ("; only a comment", ["main"]),
        (".func f\n.end", []),
        (".global T\n.const T u8 = 1", []),
        (".reg acc = r1\n.kernel k\n.end", ["k"]),
        (".kernel k\n.end\nexit", ["k", "main"]),
        (".func f\n.end\n.block 4", ["main"]),
    ],
)
def test_when_there_is_a_bare_main(source, kernels):
    found = assembled(source).module.kernels
    assert [(body.name, body.bare) for body in found] == [(k, k == "main") for k in kernels]


def test_signature():
    source = """
        .equ HALO = 1
        .out z f32[rows * k, ceil(n / 2)] merge MAX
        .in x f32[rows + 2 * HALO, n - 1]
        .param k i32 = -1
        .lanes n, rows
    """
    signature = assembled(source).module.kernels[0].signature
    assert signature.sizes == ("rows", "n")
    assert signature.parameters[0].default == 0xFFFFFFFF
    assert signature.lanes.axes == ("n", "rows")
    assert [(b.merge, *map(format_expression, b.dimensions)) for b in signature.buffers] == [
        ("max", "rows * k", "ceil(n / 2)"),
        (None, "rows + 2", "n - 1"),
    ]


def test_a_header_may_declare_what_the_file_defines():
    module = assembled(".extern f, g, T\n.global f\n.func f\nldg.u8 r0, T[1]\n.end").module
    assert [external.name for external in module.externals] == ["g", "T"]
    assert module.bodies[0].exported


def test_call_prefers_a_local_label():
    source = "call @f\ncall @g\n@f:\n.func f\n.end\n.func g\n.end"
    first, second = assembled(source).module.bodies[0].instructions
    assert (first.operands, second.operands) == ((Label("f"),), (FunctionName("g"),))


def test_an_instruction_keeps_its_place_and_its_chain():
    source = ".macro m\n@l:  exit  ; note\n.endm\n.for i = 5, 6\n m\n.endfor"
    location = assembled(source).module.bodies[0].locations[0]
    assert location[1:4] == (2, 6, 4)
    use = location.expansion
    assert (use.kind, use.name, use.at.line) == ("macro", "m", 5)
    assert use.at.expansion[:2] == ("for", "i = 5")


def test_a_private_register_remembers_its_spelling():
    (body,) = assembled(".for i = 0, 2\n.reg t\n.endfor").module.bodies
    assert [(v.name, v.spelling, v.index) for v in body.variables] == [
        ("t", "t", 256),
        ("t_2", "t", 257),
    ]


_SAMPLE_OPERANDS = {
    Role.PREDICATE_DESTINATION: "p1",
    Role.PREDICATE: "p2",
    Role.BITS: "0",
    Role.MEMORY: "[buf1 + 4]",
    Role.MESSAGE: '"%d", r3',
    Role.INTRINSIC: '"a.b(u32, f32)", r3, 1.5',
    Role.LABEL: "@l",
    Role.CALLEE: "@l",
}


@pytest.mark.parametrize("opcode", OPCODES.values(), ids=OPCODES)
def test_every_row_of_the_table_assembles(opcode):
    for type_ in opcode.types or [None]:
        condition = Condition.le if opcode.conditional else None
        blank = Instruction(opcode, (), type_, type_ if opcode.source_types else None, condition)
        constant = "1.0" if opcode.name == "unity.test" else "1"
        samples = {**_SAMPLE_OPERANDS, Role.CONSTANT: constant}
        operands = ", ".join(samples.get(slot.role, "r3") for slot in opcode.slots)
        text = f"{blank.mnemonic} {operands}".rstrip()
        assert code_of(f"@l: {text}") == [text]
        assert assembled(f"@l: {text}").module.bodies[0].instructions[0].opcode is opcode


@pytest.mark.parametrize(
    ("written", "whole"),
    [
        ("shfl.up.f32 r0, r1, 2", "shfl.up.f32 r0, r1, 2, 32, 0xffffffff"),
        ("shfl.up.f32 r0, r1, 2, 8", "shfl.up.f32 r0, r1, 2, 8, -1"),
        ("shfl.up.f32 r0, r1, 2, 32, 0xf", "shfl.up.f32 r0, r1, 2, 32, 15"),
        ("bar.warp", "bar.warp ~0"),
        ("ld.u8 r0, *r1", "ld.u8 r0, *(r1 + 0)"),
        ("ld.u8 r0, *(r1 + r2*4 - 8)", "ld.u8 r0, *(r1 + 4 * (r2 - 2))"),
        ("st.release.system.u8 *r1, 1", "ST.Release.SYSTEM.u8 *R1, 1"),
    ],
)
def test_the_short_form_is_the_same_instruction(written, whole):
    assert code_of(whole) == [written]
    assert assembled(written).module == assembled(whole).module


@pytest.mark.parametrize(
    ("text", "order", "scope"),
    [
        ("ld.u32 r0, *r1", None, None),
        ("ld.acquire.u32 r0, *r1", Order.acquire, None),
        ("atom.or.block.u32 _, *r1, 1", None, Scope.block),
        ("atom.or.acq_rel.system.u32 _, *r1, 1", Order.acq_rel, Scope.system),
        ("memfence.block.release", Order.release, None),
    ],
)
def test_orders_and_scopes(text, order, scope):
    (instruction,) = assembled(text).module.bodies[0].instructions
    assert (instruction.order, instruction.scope) == (order, scope)


def test_a_local_array_belongs_to_its_body():
    main, f = assembled(
        "ld.u8 r0, t[1]\n.func f\n.local t f32[2, 3]\n.end\n.local t u8[2]"
    ).module.bodies
    assert [(array.name, array.nbytes) for array in (*main.local, *f.local)] == [
        ("t", 2),
        ("t", 24),
    ]


@pytest.mark.parametrize("word", ["ld", "st", "lea", "print", "local", "activemask", "acquire"])
def test_the_words_of_instructions_stay_free_as_names(word):
    macro = f".macro {word} t, d\nmov.\\t \\d, 1\n.endm\n{word} u8, r0"
    assert code_of(macro) == ["mov.u8 r0, 1"]
    code = [f"mov.pred {word}, 1", f"bra.{word} @{word}"]
    assert code_of("\n".join([f".pred {word}", f"@{word}:", *code])) == code
