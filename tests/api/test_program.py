"""Programs, the builder, and what the package exports."""

import copy
import subprocess
import sys

import pytest

import atlasasm

TWO_KERNELS = """
.kernel first
.out z u8[1]
@top: stg.u8 z[0], 1
@only:
.end
.kernel {}
.out z u8[1]
    mov.u8 r0, 2
@top: stg.u8 z[0], r0
.end
"""


def run(program, **options):
    return atlasasm.compile(program, engine="vector", **options)().tolist()


def test_main_is_the_default_kernel():
    program = atlasasm.assemble(TWO_KERNELS.format("main"))
    assert program.kernels == ("first", "main")
    assert (run(program), run(program, kernel="first")) == ([2], [1])
    with pytest.raises(atlasasm.AtlasError, match=r"did you mean first\?"):
        run(program, kernel="frist")
    with pytest.raises(atlasasm.AtlasError, match="several kernels: first and second"):
        run(atlasasm.assemble(TWO_KERNELS.format("second")))


def test_labels_resolve_to_places_in_instructions():
    program = atlasasm.assemble(TWO_KERNELS.format("second"))
    assert (
        str(program.instructions[program.resolve_label("top", body="second")]) == "stg.u8 z[0], r0"
    )
    assert (program.resolve_label("@only"), program.resolve_label("second")) == (1, 1)
    with pytest.raises(atlasasm.AtlasError, match="first and second each have a label @top"):
        program.resolve_label("top")
    with pytest.raises(atlasasm.AtlasError, match=r"did you mean only\?") as caught:
        program.resolve_label("onyl")
    assert caught.value.kind == "UndefinedLabel"


@pytest.mark.parametrize("format_", ["atx", "hologram"])
def test_a_program_survives_bytes_and_text(format_):
    program = atlasasm.assemble("@a: mov_imm.u32 r1, 3\nloop r1, @a\nexit")
    assert atlasasm.Program.from_bytes(program.to_bytes(format_)) == program
    assert {atlasasm.assemble(atlasasm.disassemble(program)), copy.deepcopy(program)} == {program}
    assert program != atlasasm.assemble("exit")


def test_load_links_files(tmp_path):
    (tmp_path / "util.atl").write_text(".global get\n.func get\nmov.u8 r0, K\n.end")
    (tmp_path / "main.atl").write_text(".extern get\n.out z u8[1]\ncall @get\nstg.u8 z[0], r0")
    program = atlasasm.load(tmp_path / "main.atl", str(tmp_path / "util.atl"), defines={"K": 9})
    assert (run(program), program.warnings) == ([9], ())


def test_warnings_and_errors_are_diagnostics():
    assert [w.kind for w in atlasasm.assemble("mov.u8 r0, r1").warnings] == ["uninitialized"]
    assert not atlasasm.assemble("mov.u8 r0, r1", nowarn=["uninitialized"]).warnings
    with pytest.raises(atlasasm.AssemblyError) as caught:
        atlasasm.assemble("bra @nowhere\nbra @elsewhere")
    assert (caught.value.kind, len(caught.value.diagnostics)) == ("UndefinedLabel", 2)


def test_the_builder_takes_text_and_instructions():
    (add,) = atlasasm.assemble("add.u8 r0, r0, 3").instructions
    builder = atlasasm.Builder().add(".out z u8[1]").add("mov.u8 r0, 0\nmov.u32 r1, 4")
    builder.add_label("again").add(add).add("loop r1, @again").add("stg.u8 z[0], r0")
    assert run(builder.build()) == [15]
    with pytest.raises(atlasasm.AtlasError) as caught:
        builder.add_label("@again").build()
    assert caught.value.kind == "DuplicateLabel"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: atlasasm.compile("exit"),
        lambda: atlasasm.assemble(None),
        lambda: atlasasm.load(),
        lambda: atlasasm.load("no such file.atl"),
        lambda: atlasasm.Program("exit"),
        lambda: atlasasm.assemble("exit").to_bytes("elf"),
        lambda: atlasasm.Builder().add(3),
        lambda: atlasasm.Builder().add_label("a: exit"),
        lambda: atlasasm.compile(atlasasm.assemble("exit"))[4],
        lambda: atlasasm.compile(atlasasm.assemble("exit"), backend="native"),
    ],
)
def test_mistakes_are_atlas_errors(mistake):
    with pytest.raises(atlasasm.AtlasError):
        mistake()


def test_every_export_exists():
    assert [getattr(atlasasm, name).__name__ for name in atlasasm.__all__] == atlasasm.__all__
    assert not hasattr(atlasasm, "Launcher")


def test_assembling_loads_no_engine():
    script = (
        "import sys, atlasasm\n"
        "atlasasm.assemble('exit'), atlasasm.LaunchConfig(1)\n"
        "print({'numpy', 'llvmlite', 'ml_dtypes', 'click'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
