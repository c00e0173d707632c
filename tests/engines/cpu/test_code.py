"""What the generated code looks like, and that it suits other processors."""

import re
import subprocess

import numpy as np
import pytest
from llvmlite import binding

import atlasasm
from atlasasm.compiler import pipeline
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.remarks import Remark
from atlasasm.objects.link import InputFile, build
from atlasasm.targets.llvm import toolchain
from atlasasm.targets.llvm.printer import render_llvm
from helpers.tools import ROOT, system_tool

HEAD = ".in x f32[n]\n.out y f32[n]\n.lanes n\n"
C_LIBRARY = {"calloc", "free", "clock_gettime", "sched_yield", "memcpy", "memset", "fma", "fmaf"}
C_LIBRARY |= {name + f for name in ("floor", "ceil", "trunc", "rint") for f in ("", "f")}

EVERY_KIND_OF_ARITHMETIC = (
    ".in x f64[n]\n.out y f64[n, 64]\n.lanes n\n.block 16\nldg.f64 r0, x[%gid]\n.set column = 0\n"
    ".macro keep t\ncvt.f64.\\t r3, r2\nstg.f64 y[%gid, column], r3\n"
    ".set column = column + 1\n.endm\n"
    + "".join(
        f"cvt.{t}.f64 r1, r0\n"
        + "".join(f"{name}.{t} r2, r1{more}\nkeep {t}\n" for name, more in forms)
        for types, forms in {
            ("f16", "bf16", "f32", "f64"): [
                *((name, "") for name in ("sin", "tanh", "round", "floor", "sqrt")),
                *(("fma", ", r1, r1"), ("mad", ", r1, r1"), ("min", ", 0")),
            ],
            ("i8", "u32", "i64", "u64"): [
                ("popc", ""),
                ("clz", ""),
                ("mulhi", ", r1"),
                ("div", ", 7"),
            ],
        }.items()
        for t in types
    )
)


def in_gangs(source, block=(256, 1, 1), **options):
    (kernel,) = build([InputFile("test.atl", source)]).kernels.values()
    return pipeline.compile_kernel(
        kernel, Specialisation(block, True), {"gangs"}, CompileOptions(**options)
    )


def module_text(source, block=(256, 1, 1), **options):
    return render_llvm(in_gangs(source, block, **options))[0]


def remarks_of(source):
    found = in_gangs(source).remarks().by_pc
    return set().union(*found.values())


def vector_loads(text):
    return re.findall(r"= load <\d+ x float>", text)


@pytest.mark.parametrize(
    "load",
    [
        "ldg.f32 r0, x[%gid]",
        "mad.i32 r1, %block, 256, %lane\nldg.f32 r0, x[r1 - 1]",
        "mov_imm.u64 r1, 1\nmov_imm.u32 r2, 2\nshl.u64 r3, r255, r2\nldg.f32 r0, [r1 + r3]",
        "mov.u64 r1, %gid\n@next: ldg.f32 r0, x[r1]\nadd.u64 r1, r1, n\nbra.lt.f32 r0, 0, @next",
        "add.u64 r1, %gid, 1\nadd.u64 r1, r1, n\nbar.sync 0\nldg.f32 r0, x[r1]",
        "rem.u64 r1, %gid, n\nldg.f32 r0, x[r1]",
    ],
)
def test_neighbouring_lanes_load_as_one_vector(load):
    source = f"{HEAD}{load}\nstg.f32 y[%gid], r0"
    assert Remark.GATHER not in remarks_of(source)
    assert vector_loads(module_text(source))


def test_an_index_from_memory_gathers():
    assert Remark.GATHER in remarks_of(
        f"{HEAD}ldg.u32 r1, [x + %gid*4]\nldg.f32 r0, x[r1]\nstg.f32 y[%gid], r0"
    )


def test_an_address_that_all_lanes_share_loads_once():
    assert not vector_loads(module_text(f"{HEAD}ldg.f32 r0, x[%block]\nstg.f32 y[%gid], r0"))


def test_a_nan_is_made_canonical_only_where_it_is_stored():
    loop = "mov.f32 r0, 0\nmov.u32 r2, 9\n"
    loop += "@top: ldg.f32 r1, x[%gid]\nmad.f32 r0, r1, r1, r0\nloop r2, @top\n"
    assert module_text(f"{HEAD}{loop}stg.f32 y[%gid], r0", fast_path_work=0).count("fcmp uno") == 1


def test_no_arithmetic_may_be_fused_or_assumed_not_to_wrap():
    text = module_text(EVERY_KIND_OF_ARITHMETIC, (32, 1, 1))
    assert not re.search(r"\b(fast|contract|reassoc|nnan|ninf|nsz|arcp|afn|fmuladd)\b", text)
    assert not re.search(r"\b(nsw|nuw) <", text)


@pytest.fixture
def processor(monkeypatch):
    """Compiles for another processor than this one."""

    def choose(triple, cpu):
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        monkeypatch.setattr(toolchain, "host", lambda: (triple, cpu, ""))

    return choose


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512"),
        ("aarch64-unknown-linux-gnu", "generic"),
    ],
)
def test_the_code_needs_only_the_c_library(triple, cpu, processor, tmp_path):
    processor(triple, cpu)
    for source in (EVERY_KIND_OF_ARITHMETIC, (ROOT / "examples" / "pools.atl").read_text()):
        object_file = toolchain.compile_object(module_text(source, (8, 1, 1)), optimise=True)
        (tmp_path / "kernel.o").write_bytes(object_file)
        listing = subprocess.check_output(
            [system_tool("readelf"), "-sW", tmp_path / "kernel.o"], text=True
        )
        needed = set(re.findall(r" UND (\S+)", listing))
        assert "clock_gettime" in needed
        assert needed <= C_LIBRARY


def test_this_processor_and_the_plainest_of_its_family_give_the_same_bits(processor, monkeypatch):
    program = atlasasm.assemble(EVERY_KIND_OF_ARITHMETIC)
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000) * 2.0 ** rng.integers(-30, 70, 3000)
    x[:4] = np.nan, np.inf, -0.0, 0.5
    wanted = atlasasm.compile(program, engine="vector")(x=x)
    assert atlasasm.compile(program, engine="native")(x=x).tobytes() == wanted.tobytes()
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    triple = toolchain.host()[0]
    processor(triple, "x86-64" if triple.startswith("x86_64") else "generic")
    assert atlasasm.compile(program, engine="native")(x=x).tobytes() == wanted.tobytes()
