"""Code for one length of SVE uses the whole register, and runs at no other length."""

import re
import subprocess

import pytest

import atlasasm
from atlasasm.compiler.options import Specialisation
from atlasasm.engines.cpu.engine import NativeEngine
from atlasasm.engines.cpu.tuned import Settings
from atlasasm.targets.llvm import toolchain
from helpers.packages import EXAMPLES, STRICT, atlas_build_command, built, manifest_of, output_of
from helpers.tools import system_tool

GRAVITON_3 = "aarch64-unknown-linux-gnu", "neoverse-v1", "+neon,+sve"


def pretend_arm(monkeypatch, bits):
    monkeypatch.setattr(toolchain, "host", lambda: GRAVITON_3)
    monkeypatch.setattr(toolchain, "sve_bits", lambda: bits)


@pytest.mark.parametrize(("bits", "register"), [(128, "v"), (256, "z"), (512, "z")])
def test_the_native_engine_compiles_for_the_hosts_length(monkeypatch, bits, register):
    """A gang of 32 floats takes one multiplication for each register that it fills."""
    pretend_arm(monkeypatch, bits)
    program = atlasasm.assemble(
        ".inout x f32[32]\n.grid 1\n.block 32\n"
        "ldg.f32 r0, x[%lane]\nmul.f32 r0, r0, r0\nstg.f32 x[%lane], r0"
    )
    engine = NativeEngine(program._launcher(None).kernel, threads=1, optimise=True)
    text, _ = engine.render(Specialisation((32, 1, 1), False), Settings(width=32))
    assembly, _ = toolchain.compile_for(GRAVITON_3, text, optimise=True)
    blocks = (re.findall(r"fmul\t(\w)", x) for x in re.split(r"(?m)^\.LBB", assembly))
    assert max(blocks, key=len) == [register] * (32 * 32 // bits)


def test_where_llvm_aborts_the_code_is_for_any_length(monkeypatch):
    text = """define void @square(ptr %p) vscale_range(2,2) {
        %x = load <8 x float>, ptr %p
        %y = fmul <8 x float> %x, %x
        store <8 x float> %y, ptr %p
        ret void
    }"""
    monkeypatch.setattr(toolchain, "_emit_in_child", lambda _: None)
    assembly, _ = toolchain.compile_for(GRAVITON_3, text, optimise=True)
    assert re.findall(r"fmul\t(\w)", assembly) == ["v", "v"]


def test_the_cache_tells_the_lengths_apart(monkeypatch):
    fingerprints = set()
    for bits in (128, 256, 512):
        pretend_arm(monkeypatch, bits)
        fingerprints.add(toolchain.fingerprint())
    assert len(fingerprints) == 3


def test_a_package_runs_only_at_its_length(here, monkeypatch):
    package = built(EXAMPLES / "collatz.atl", "aarch64-sve", "package", "--sve-bits", "256")
    assert manifest_of(package)["target"]["level"] == "aarch64-sve-256"
    assembly = (package / "codegen/aarch64-sve/collatz.s").read_text()
    assert re.search(r"\tz\d+\.d", assembly)
    assert "umov" not in assembly  # which would build each mask a lane at a time
    sources = package / "build/example.c", *package.rglob("*.o")
    output_of("aarch64-linux-gnu-gcc", *STRICT, "-static", *sources, "-lm")

    def run_on(cpu):
        command = [system_tool("qemu-aarch64"), "-cpu", cpu, "a.out"]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_on("max,sve256=on,pauth=off").stdout.startswith("collatz ran")
    for cpu, refusal in {
        "max,sve128=on,pauth=off": "256 bits, but these have 128 [UnusableTarget]",
        "a64fx": "256 bits, but these have 512 [UnusableTarget]",
        "cortex-a57": "which this processor lacks [UnusableTarget]",
    }.items():
        done = run_on(cpu)
        assert (done.returncode, done.stdout, refusal in done.stderr) == (1, "", True)
    pretend_arm(monkeypatch, 512)
    with pytest.raises(atlasasm.AtlasError, match="registers do not have 256 bits"):
        atlasasm.compile(atlasasm.load(package))(start=[1])


def test_other_targets_have_no_length(here):
    done = atlas_build_command("saxpy.atl", "--target", "c", "-o", "out", "--sve-bits", "256")
    assert (done.status, "--sve-bits is for" in done.errors) == (2, True)
