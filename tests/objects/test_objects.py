"""Objects and programs: what they keep, what the system's tools make of them, and old files."""

import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import Message, Register
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.objects.disassembly import disassemble
from atlasasm.objects.elf import container, read_module, write_module
from atlasasm.objects.link import InputFile, build, read_input
from atlasasm.support.diagnostics import Location, SourceFile
from atlasasm.support.errors import AssemblyError
from helpers.objects import assemble, object_of, places
from helpers.tools import system_tool

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def everything(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    return assemble(Path("everything.atl").read_bytes(), "everything.atl")


@pytest.fixture
def program(everything):
    return build(
        [InputFile("everything.ato", write_module(everything)), read_input("util.atl")]
    ).module


def tool_output(name, *arguments):
    done = subprocess.run([system_tool(name), *arguments], capture_output=True, errors="replace")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(data):
    with pytest.raises(AssemblyError) as caught:
        build([InputFile("x.ato", data)])
    return caught.value


def test_code_locations_and_spellings_survive(everything, program):
    for module in (everything, program):
        loaded = read_module("x", write_module(module))
        assert loaded == module
        assert places(loaded) == places(module)
        spellings = [[v.spelling for v in m.bodies[0].variables] for m in (loaded, module)]
        assert spellings[0] == spellings[1]


def test_a_location_keeps_its_chain_and_text(everything):
    body = read_module("x", write_module(everything)).bodies[0]
    inner = [place for place in body.locations if place.source.name == "macros.inc"][-1]
    assert inner.source.line(inner.line) == "    add.f32 \\d, t, t"
    assert inner.expansion[:2] == ("macro", "twice")
    assert inner.expansion.at.expansion[:2] == ("for", "k = 2")


def test_source_need_not_be_assembly_or_valid_text():
    module = assemble("exit")
    place = Location(SourceFile("k\udcff.py", "def f():\n    return '\0\udc80\U0001f600'"), 2, 5, 6)
    module = replace(module, bodies=(replace(module.bodies[0], locations=(place, place)),))
    assert read_module("x", write_module(module)).bodies[0].locations == (place, place)


def test_bytes_depend_on_the_input_alone(everything):
    data = write_module(everything)
    assert object_of((SAMPLES / "everything.atl").read_bytes(), "everything.atl") == data
    assert write_module(read_module("x", data)) == data


def test_version_1_files_open(everything, program):
    """Never regenerate these files: users hold others like them."""
    for name, expected in (("version1.ato", everything), ("version1.atx", program)):
        data = (SAMPLES / name).read_bytes()
        assert read_module(name, data) == expected
        assert {place.source.name for place in places(read_module(name, data))} <= {
            "everything.atl",
            "macros.inc",
            "util.atl",
        }
    linked = build([read_input("version1.atx")])
    assert list(linked.kernels) == ["everything", "second"]
    first = linked.module.bodies[0].locations[0]
    assert first.source.line(first.line).strip() == "mov.u64 i, %global.x"


def test_version_1_codes_keep_their_meaning():
    """The sample has every instruction, type, condition and special operand of that version."""
    module = read_module("codes", (SAMPLES / "version1-codes.ato").read_bytes())
    assert module == assemble(module.bodies[0].location.source.text)
    assert len({instruction.opcode for instruction in module.bodies[0].instructions}) == 94


def test_the_codes_of_warps_pointers_and_print_keep_their_meaning():
    """The sample has each of those instructions and operands, and each order with each scope."""
    module = read_module("codes", (SAMPLES / "version1-warps.ato").read_bytes())
    assert module == assemble(module.bodies[0].location.source.text)
    code = [instruction for body in module.bodies for instruction in body.instructions]
    older = read_module("codes", (SAMPLES / "version1-codes.ato").read_bytes()).bodies[0]
    assert len({each.opcode for each in (*code, *older.instructions)}) == 124
    assert len({(each.order, each.scope) for each in code}) == 20


def test_the_code_of_an_intrinsic_keeps_its_meaning():
    module = read_module("codes", (SAMPLES / "version1-intrinsics.ato").read_bytes())
    assert module == assemble(module.bodies[0].location.source.text)
    assert str(module.bodies[0].instructions[0]) == 'intrinsic.f64 r0, "a.b(u64, i8)", r255, -3'


def test_local_arrays_and_formats_survive():
    module = assemble((SAMPLES / "pointers.atl").read_bytes())
    loaded = read_module("x", write_module(module))
    assert (loaded, places(loaded)) == (module, places(module))


def test_an_order_is_a_condition_that_the_first_release_refuses():
    """That release knows ten conditions, and would pass over a field of the order's own."""
    text = container.unpack(object_of("memfence.block.acquire")).sections[".text"]
    assert struct.unpack("<I", text)[0] >> 24 & 63 > 10


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ((200, 19, 1, 0xFF), "is not UTF-8"),
        ((201, 1, 20, 1, 0x61), "is named by its module"),
        ((200, 19, 2**32 - 1, 0), "ends inside an instruction"),
        ((200, 19 | 1 << 8, 0), "ends inside an instruction"),
        ((200, 19 | 1 << 8, 0, 19), "stands for nothing"),
        ((168, 1, 16, 17), "stands for nothing"),
    ],
)
def test_damaged_formats_and_local_arrays_are_refused(words, problem):
    contents = container.unpack(object_of("exit"))
    contents.sections[".text"] = struct.pack(f"<{len(words)}I", *words)
    contents.symbols[0] = contents.symbols[0]._replace(size=4 * len(words))
    error = refusal(container.pack(contents))
    assert (error.kind, problem in error.message) == ("InvalidObject", True)


@pytest.mark.parametrize("flags", [["-a"], ["-a", "-W"]])
def test_readelf_has_no_complaint(tmp_path, everything, program, flags):
    for module in (everything, program, assemble(""), assemble(".func größe\n.end")):
        (tmp_path / "x").write_bytes(write_module(module))
        assert "corrupt" not in tool_output("readelf", *flags, tmp_path / "x")


def test_nm_size_and_readelf_see_the_symbols(tmp_path, everything):
    path = tmp_path / "x.ato"
    path.write_bytes(write_module(everything))
    kinds = {line.split()[-1]: line.split()[-2] for line in tool_output("nm", path).splitlines()}
    assert kinds == {
        "everything": "T",
        "second": "T",
        "helper": "t",
        "scale": "U",
        "weights": "U",
        "first": "r",
        "tile": "b",
        "everything.own": "b",
    }
    assert tool_output("size", path).split()[8] == str(4 * 4 * 5 + 16)
    assert " scale + 0" in tool_output("readelf", "-rW", path)


def test_the_reader_follows_symbols_and_relocations():
    contents = container.unpack(object_of("call @f\n.func f\n.end\n.func g\n.end"))
    assert [symbol.name for symbol in contents.symbols] == ["f", "g", "main"]
    contents.symbols[1] = contents.symbols[1]._replace(name="other")
    contents.relocations[4] = 2
    assert "call @other" in disassemble(read_module("x", container.pack(contents)))


def test_a_newer_version_is_told_from_damage():
    error = refusal(container.seal(bytearray(object_of("exit")), version=2))
    assert error.kind == "UnsupportedVersion"
    assert "x.ato needs a newer release of atlasasm: it has format version 2" in str(error)


def test_an_unknown_instruction_asks_for_a_newer_release():
    contents = container.unpack(object_of("exit"))
    contents.sections[".text"] = struct.pack("<I", 4000)
    error = refusal(container.pack(contents))
    assert (error.kind, "instruction of code 4000" in error.message) == ("UnsupportedVersion", True)


def test_unknown_fields_and_sections_are_skipped():
    contents = container.unpack(object_of("exit"))
    record = contents.sections[".atlas.module"]
    contents.sections[".atlas.module"] = record.replace(b'"symbol"', b'"later":[1],"symbol"')
    data = bytearray(container.pack(contents))
    data += struct.pack("<IIQQQQIIQQ", 0, 1, 0, 0, 0, 4, 0, 0, 1, 0)
    data[60] += 1  # the number of sections
    assert read_module("x", container.seal(data)) == assemble("exit")


@pytest.mark.parametrize(
    ("instruction", "kind"),
    [
        (
            Instruction(OPCODES["sqrt"], (Register(0), Register(255)), Type.u64),
            "InvalidInstruction",
        ),
        (Instruction(OPCODES["bra"], (Register(0),)), "InvalidOperand"),
        (Instruction(OPCODES["print"], (Message("%n", (Register(255),)),)), "InvalidOperand"),
        (Instruction(OPCODES["print"], (Message("%f", (Register(255),)),)), "TypeMismatch"),
        (Instruction(OPCODES["mov"], (Register(0), Register(255)), Type.f32), "TypeMismatch"),
    ],
)
def test_a_loaded_object_is_verified_like_source(instruction, kind):
    module = assemble(".kernel k\nexit\n.end")
    module = replace(module, bodies=(replace(module.bodies[0], instructions=(instruction,)),))
    error = refusal(write_module(module))
    assert (error.kind, error.diagnostics[0].line) == (kind, 2)
