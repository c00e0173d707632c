"""Intrinsics that another package defines, against plain Python."""
# ruff: noqa: F821

import json
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import atlasasm
from atlasasm import AssemblyError, intrinsic
from atlasasm.lang import In, InOut, Out, f16, f32, global_id, kernel, lane_id, u8, u32, where
from atlasasm.targets.llvm import processors
from atlasasm.workloads.planner import make_plan
from atlasasm.workloads.schedule import Schedule
from helpers.engines import FAST_NATIVE, C, bits, on_every_engine, ready, require
from helpers.tools import ROOT, require_module, run_command

PACKAGE = '''
import atlasasm
import numpy as np
from atlasasm.lang import u32

@atlasasm.intrinsic({
    "llvm": """
        %r = call <N x i32> @llvm.bitreverse.vNi32(<N x i32> %x)
        ret <N x i32> %r
    """,
    "c": "u32 r = 0; for (int i = 0; i < 32; i++) r |= (x >> i & 1) << (31 - i); return r;",
    "words": "reverse the bits",
})
def reverse(x: u32) -> u32:
    return sum((x >> i & 1) << 31 - i for i in range(32))

class Words(atlasasm.Target):
    name = "words"

    def emit(self, kernels):
        calls = [x for block in kernels[0].code.values() for x in block if x.name == "intrinsic"]
        return {"k.txt": "".join(kernels[0].lowerings[x.detail] for x in calls)}
'''
KERNEL = """
from atlasasm.lang import In, InOut, Out, f16, f32, global_id, kernel, lane_id, u8, u32, where
from atlas_bits import reverse

@kernel(lanes="n", stream="n")
def flip(x: In[u32, "n"], y: Out[u32, "n"]):
    y[global_id()] = reverse(x[global_id()])
"""
POINTS = """
[atlasasm.intrinsics]
bits = atlas_bits
[atlasasm.targets]
words = atlas_bits:Words
"""
X = np.arange(70, dtype=np.uint32) * np.uint32(0x9E3779B9)
REVERSED = [int(f"{x:032b}"[::-1], 2) for x in X.tolist()]


class Site:
    """A folder of packages, as pip would leave it, and the commands of a user who has it."""

    def __init__(self, folder):
        self.folder, self.packages = folder, folder / "site"
        self.record = self.packages / "atlas_bits-1.0.dist-info"
        self.record.mkdir(parents=True)
        (self.record / "METADATA").write_text("Name: atlas-bits\nVersion: 1.0\n")
        (self.record / "entry_points.txt").write_text(POINTS)
        (self.packages / "atlas_bits.py").write_text(PACKAGE)
        (folder / "flip.py").write_text(KERNEL)
        np.save(folder / "x.npy", X)
        self.env = os.environ | {"PYTHONPATH": str(self.packages), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(self, *words):
        # `preexec_fn` asks for a new process, which reads PYTHONPATH.
        return run_command(*words, cwd=self.folder, env=self.env, preexec_fn=None)

    def result(self, path, *words):
        done = self.run("atlas-run", path, "x=x.npy", "-o", "y=y.npy", *words)
        assert done.returncode == 0, done.stderr
        return np.load(self.folder / "y.npy").tolist()

    def program(self):
        """That of the kernel, once this process has imported the package."""
        sys.path.insert(0, str(self.packages))
        try:
            return atlasasm.load(self.folder / "flip.py")
        finally:
            sys.path.remove(str(self.packages))
            sys.modules.pop("atlas_bits")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def error_of(function, *values, **named):
    with pytest.raises(AssemblyError) as caught:
        function(*values, **named)
    (found,) = caught.value.diagnostics
    return found


def line_of(place):
    return place.location.source.line(place.location.line).strip()


def applying(function, **options):
    @kernel(lanes="n", **options)
    def apply(x: InOut[u32, "n"]):
        x[global_id()] = 0
        x[global_id()] = function(u32(global_id()))

    return apply


def successor(lowerings=None, **options):
    @intrinsic(lowerings, **options)
    def following(x: u32) -> u32:
        return x + 1

    return following


def adding(step):
    return {"llvm": f"%r = add i32 %x, {step}\nret i32 %r"}


def test_an_installed_package_serves_files_that_name_its_intrinsic(site):
    (site.folder / "flip.atx").write_bytes(site.program().to_bytes())
    assert site.result("flip.atx", "--check") == REVERSED


def test_a_file_cannot_import_a_module_that_no_package_declares(site):
    (site.folder / "flip.atx").write_bytes(site.program().to_bytes())
    shutil.rmtree(site.record)
    (site.packages / "atlas_bits.py").write_text("open('imported', 'w')")
    done = site.run("atlas-run", "flip.atx", "x=x.npy")
    assert "flip.py:7:22: error: the intrinsic atlas_bits.reverse is not defined" in done.stderr
    assert done.returncode == 1
    assert not (site.folder / "imported").exists()


def test_a_package_that_fails_to_import_is_named(site, monkeypatch):
    (site.record / "entry_points.txt").write_text("[atlasasm.intrinsics]\nx = atlas_bad")
    (site.packages / "atlas_bad.py").write_text("raise SystemExit('no')")
    monkeypatch.syspath_prepend(site.packages)
    run = atlasasm.compile(atlasasm.assemble('intrinsic.u8 r0, "atlas_bad.f(u8)", 1'))
    assert error_of(run).notes[0].message == "importing atlas_bad raised SystemExit: no"


def test_a_pickle_imports_the_intrinsic_in_another_process(site):
    shutil.rmtree(site.record)
    data = pickle.dumps((atlasasm.compile(site.program()), X))
    script = "import pickle, sys; k, x = pickle.load(sys.stdin.buffer); print(k(x=x).tolist())"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=data, capture_output=True, env=site.env, check=True)
    assert json.loads(done.stdout) == REVERSED


def test_workers_of_a_cluster_find_an_installed_intrinsic(site):
    require_module("distributed")
    assert site.result("flip.py", "--stream", "--cluster", "local:1") == REVERSED


def test_an_edited_lowering_meets_no_stale_code(site):
    assert site.result("flip.py", "--engine", "native") == REVERSED
    (site.packages / "atlas_bits.py").write_text(PACKAGE.replace("bitreverse", "bswap"))
    assert site.result("flip.py", "--engine", "native") == X.byteswap().tolist()


@pytest.mark.parametrize(("target", "lowering"), [("native", "llvm"), ("c", "c")])
def test_a_built_package_runs_without_the_intrinsics_package(site, target, lowering):
    require(C)
    assert site.run("atlas-build", "flip.py", "--target", target, "-o", "out").returncode == 0
    (entry,) = json.loads((site.folder / "out/manifest.json").read_text())["entry_points"]
    assert entry["intrinsics"] == [
        {"name": "atlas_bits.reverse", "parameters": ["u32"], "result": "u32", "lowering": lowering}
    ]
    shutil.rmtree(site.packages)
    assert site.result("out") == REVERSED


def test_a_plug_in_target_gets_its_own_lowering_when_built(site):
    assert site.run("atlas-build", "flip.py", "--target", "words", "-o", "out").returncode == 0
    assert (site.folder / "out/codegen/words/k.txt").read_text() == "reverse the bits"


def test_nothing_is_built_for_a_target_without_a_lowering(site):
    done = site.run("atlas-build", "flip.py", "--target", "opencl", "-o", "out")
    message = "the intrinsic atlas_bits.reverse has no lowering for the target opencl"
    assert done.stderr.startswith(f"flip.py:7:22: error: {message} [MissingLowering]")
    assert "it is defined here, for vector, llvm, c and words" in done.stderr
    assert done.returncode == 1
    assert not (site.folder / "out").exists()


def test_each_level_is_built_with_the_best_lowering_that_it_includes(tmp_path):
    for target, lowering in [("x86-64-v3", "x86-64-v2"), ("aarch64-neon", "portable")]:
        example, folder = ROOT / "examples/crc32c.py", tmp_path / target
        assert run_command("atlas-build", example, "--target", target, "-o", folder).returncode == 0
        (entry,) = json.loads((folder / "manifest.json").read_text())["entry_points"]
        assert entry["intrinsics"][0]["lowering"] == lowering
        assembly = (folder / "codegen" / target / "crc32c.s").read_text()
        assert ("\tcrc32b\t" in assembly) == (lowering != "portable")


def test_text_and_files_keep_a_call(site):
    program = site.program()
    assert re.search(r'intrinsic.u32 \w+, "atlas_bits.reverse\(u32\)", \w+', str(program))
    for copy in atlasasm.assemble(str(program)), atlasasm.Program.from_bytes(program.to_bytes()):
        assert copy.instructions == program.instructions
        assert atlasasm.compile(copy, engine="vector")(x=X).tolist() == REVERSED


@pytest.mark.parametrize(
    ("line", "kind", "text"),
    [
        ("intrinsic.u32 r0, r1", "SyntaxError", "a name in double quotes"),
        ('intrinsic.u32 r0, "a b(u8)", 1', "InvalidOperand", "named by its module"),
        ('intrinsic.u32 r0, "a.b(f16)", 1', "InvalidOperand", "1 to 8 parameters"),
        ('intrinsic.u32 r0, "a.b(u8)", 1, 2', "InvalidOperand", "takes 1 argument, not 2"),
        ('intrinsic.u32 r0, "a.b(u8)", %lane', "InvalidOperand", "not a register or a constant"),
        ('intrinsic.u32 r0, "a.b(u8)", r255', "TypeMismatch", "read as u8, but holds u64"),
        ('intrinsic.u32 r0, "a.b(u8)", r1', "UninitializedRegister", "before anything writes"),
    ],
)
def test_a_wrong_call_in_assembly_is_refused(line, kind, text):
    found = error_of(atlasasm.assemble, f".kernel k\n{line}\n.end")
    assert found.kind == kind
    assert text in found.message


def test_a_call_must_have_the_types_of_the_definition():
    program = atlasasm.assemble(f'intrinsic.f32 r0, "{successor().name}(u8)", 1')
    message = error_of(atlasasm.compile(program)).message
    assert message.endswith("is called as (u8) -> f32, but it is (u32) -> u32")


def plain_crc(row):
    crc = 0xFFFFFFFF
    for byte in row:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@on_every_engine()
def test_the_example_gives_the_checksums_of_plain_python(setup):
    rows = np.random.default_rng(1).integers(0, 256, (37, 9), np.uint8)
    rows[0] = [*b"123456789"]
    got = setup.compile(atlasasm.load(ROOT / "examples/crc32c.py"))(rows=rows).tolist()
    assert got == [*map(plain_crc, rows.tolist())]
    assert got[0] == 0xE3069283


@intrinsic(
    {
        "llvm": """
            %bits = bitcast <N x float> %x to <N x i32>
            %top = lshr <N x i32> %bits, splat (i32 16)
            %number = uitofp <N x i32> %top to <N x float>
            %r = fadd <N x float> %number, %y
            ret <N x float> %r
        """,
        **dict.fromkeys(("c", "opencl", "cuda"), "return (f32)(bits_of_f32(x) >> 16) + y;"),
    }
)
def top_plus(x: f32, y: f32) -> f32:
    return (x.view(np.uint32) >> 16).astype(np.float32) + y


@kernel(lanes="n")
def with_nans(a: f32, x: In[f32, "n"], out: Out[f32, "n", 4]):
    i = global_id()
    out[i] = top_plus(x[i], 0), top_plus(x[i] * a, 0), top_plus(0, y=x[i]), top_plus(a, a)


@on_every_engine()
def test_an_intrinsic_sees_and_makes_nans_as_arithmetic_does(setup):
    x = np.uint32([0xFFD50001, 0x7F800000]).view(np.float32)
    got = setup.compile(with_nans.program)(a=0, x=x)
    wanted = np.float32([[0xFFD5, 0x7FC0, np.nan, 0], [0x7F80, 0x7FC0, np.inf, 0]])
    assert bits(got).tolist() == bits(wanted).tolist()


def test_a_fast_version_calls_it_in_addresses_and_on_uniform_values():
    following = successor(adding(1))

    @kernel(lanes="n")
    def shifted(k: u32, x: In[u32, "m"], y: Out[u32, "n"]):
        y[global_id()] = x[following(u32(global_id()))] + x[following(k)]

    with ready(FAST_NATIVE):
        run = FAST_NATIVE.compile(shifted.program)
        assert run(k=2, x=X, n=69).tolist() == (X[1:] + X[3]).tolist()
        with pytest.raises(atlasasm.Fault, match=r"x\[70\] is outside"):
            run(k=2, x=X, n=70)


@pytest.mark.parametrize("engine", ["native", "c"])
def test_a_missing_lowering_is_refused_before_anything_is_written(engine):
    require(C)
    following, x = successor({"cuda": "return x + 1;"}), X.copy()
    found = error_of(applying(following, engine=engine), x)
    assert found.kind == "MissingLowering"
    assert (
        found.message == f"the intrinsic {following.name} has no lowering for the target {engine}"
    )
    assert line_of(found) == "x[global_id()] = function(u32(global_id()))"
    assert found.notes[0].message == "it is defined here, for vector and cuda"
    assert f'for "{engine.replace("native", "llvm")}" or a portable one' in found.hint
    assert x.tolist() == X.tolist()


@pytest.mark.parametrize(("lowerings", "engine"), [({}, "vector"), (adding(1), "native")])
def test_auto_chooses_among_the_engines_that_have_a_lowering(lowerings, engine, monkeypatch):
    monkeypatch.setattr("atlasasm.api.costs.Costs.vector_seconds", lambda *_: 1e3)
    apply, x = applying(successor(lowerings)), X.copy()
    apply(x)
    assert x.tolist() == [*range(1, 71)]
    assert bool(apply._compiled._engines._native._compiled) == (engine == "native")


def test_the_observers_and_the_debugger_need_only_the_function():
    apply, profile = applying(successor()), atlasasm.Profile()
    apply.observed(profile, atlasasm.Check())(x := X.copy())
    assert x.tolist() == [*range(1, 71)]
    assert "an intrinsic has no lowering for the native engine" in " ".join(str(profile).split())
    debugger = apply.debug(X.copy())
    debugger.execute("continue")
    assert "5" in str(debugger.execute("print x[4]"))


def test_definitions_of_one_name_stay_apart():
    namespaces = [{"__name__": name, "u32": u32, "intrinsic": intrinsic} for name in "aab"]
    for step, names in enumerate(namespaces):
        exec(f"@intrinsic()\ndef f(x: u32) -> u32: return x + {step}", names)
    functions = [names["f"] for names in namespaces]
    assert [x.name for x in functions[::2]] == ["a.f", "b.f"]
    for step, function in enumerate(functions):
        pickle.loads(pickle.dumps(applying(function)))(x := X.copy())
        assert x.tolist() == [*range(step, 70 + step)]


def test_a_workload_fuses_only_what_can_be_compiled():
    def twice_of(function):
        @kernel(lanes="n")
        def step(x: In[u32, "n"], y: Out[u32, "n"]):
            y[global_id()] = function(x[global_id()])

        return atlasasm.workload(lambda x: step(step(x))).schedule()

    for lowerings, count in (adding(1), 1), ({}, 2):
        twice = twice_of(successor(lowerings))
        assert twice(X).tolist() == (X + 2).tolist()
        assert len(make_plan(twice._trace(X).graph, Schedule()).scheduled.tasks) == count


@pytest.mark.parametrize(
    ("engine", "text", "shown"),
    [
        ("native", "%r = add i32 %y, 1\nret i32 %r", "use of undefined value '%y'"),
        ("native", "ret i64 1", "doesn't match function result type"),
        ("native", "%r = call i32 @llvm.amdgcn.workitem.id.x()\nret i32 %r", "Cannot select"),
        ("native", '%r = call i32 asm "call absent", "=r"()\nret i32 %r', "cannot load the code"),
        ("c", "return x +;", "error"),
        ("c", "return absent(x);", "absent"),
    ],
)
def test_a_lowering_that_does_not_compile_is_an_error_at_its_definition(engine, text, shown):
    require(C)
    if " asm " in text and processors.host().architecture != processors.X86:
        text = text.replace("call absent", "bl absent")
    target = engine.replace("native", "llvm")
    following = successor({target: text})
    found = error_of(applying(following, engine=engine), X.copy())
    assert found.kind == "InvalidIntrinsic"
    assert found.message == f"the lowering of {following.name} for {target} does not compile"
    assert line_of(found) == "def following(x: u32) -> u32:"
    assert shown in str(found)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (lambda x: x[len(x)], "raised IndexError: index 70 is out of bounds"),
        (lambda x: 1, "returned int, not an array"),
        (lambda x: x / 2, "returned float64, not uint32"),
        (lambda x: x[1:], "returned the shape (69,) for arguments of the shape (70,)"),
    ],
)
def test_a_function_that_misbehaves_is_an_error_at_its_definition(body, problem):
    @intrinsic()
    def wrong(x: u32) -> u32:
        return body(x)

    found = error_of(wrong, X)
    assert found.message.startswith(f"{wrong.name} {problem}")
    assert line_of(error_of(applying(wrong), X.copy())) == "def wrong(x: u32) -> u32:"


def test_the_function_may_change_its_arguments_and_runs_outside_a_kernel():
    @intrinsic()
    def doubled(x: u32) -> u32:
        x += x
        return x

    assert doubled(x := X.reshape(7, 10)[:2].copy()).tolist() == (x * 2).tolist()
    assert (doubled(x=4), doubled(4).dtype) == (8, np.uint32)
    with pytest.raises(atlasasm.AtlasError, match="takes u32, not float64"):
        doubled(1.5)
    with pytest.raises(atlasasm.AtlasError, match=r"test_intrinsics\.py:.*cannot be fused"):
        atlasasm.fuse(lambda x: doubled(x))(X)


def untyped(x: int) -> u32: ...
def half(x: u32) -> f16: ...
def defaulted(x: u32 = 1) -> u32: ...
def constant() -> u32: ...
def plain(x: u32) -> u32: ...


@pytest.mark.parametrize(
    ("function", "lowerings", "portable", "message"),
    [
        (untyped, {}, None, "the parameter x needs a machine type"),
        (half, {}, None, "the result needs a machine type"),
        (defaulted, {}, None, "the parameter x must be positional, with no default"),
        (constant, {}, None, "an intrinsic has 1 to 8 parameters"),
        (plain, {"native": "ret i32 0"}, None, "a lowering cannot be for 'native'"),
        (plain, {"c": 3}, None, "the lowering for c must be the body of a function, in ASCII"),
        (plain, {}, "x", "portable takes a function, not 'x'"),
    ],
)
def test_a_wrong_definition_is_refused(function, lowerings, portable, message):
    found = error_of(intrinsic(lowerings, portable=portable), function)
    assert (found.kind, found.message) == ("InvalidIntrinsic", message)


def looping(x):
    while x > 9:
        x = u32(x - 9)
    return x


def dividing(x):
    return u32(u32(9) // x)


def placed(x):
    return u32(x + lane_id())


@pytest.mark.parametrize(
    ("portable", "problem", "line"),
    [(looping, "branches", "while"), (dividing, "divide by zero", "//"), (placed, "lane", "lane_")],
)
def test_a_portable_lowering_only_computes(portable, problem, line):
    found = error_of(successor, portable=portable)
    assert problem in found.message
    assert line in line_of(found)


def test_a_wrong_call_in_a_kernel_is_refused():
    assert "wrong call of function: missing" in error_of(applying, top_plus).message

    @intrinsic()
    def narrow(byte: u8) -> u32: ...

    assert error_of(applying, narrow).message == "the parameter byte takes u8, but this is u32"


def saturating(x):
    return where(x == 0xFFFFFFFF, x, x + 1)


def test_check_finds_a_lowering_that_differs_at_an_edge():
    assert successor(adding(1) | {"wgsl": "return x + 1u;"}).check() == ["llvm"]
    wrong = successor(adding(1), portable=saturating)
    message = f"{wrong.name}(4294967295) is 0, but the lowering for portable gives 4294967295"
    assert error_of(wrong.check).message == message
