"""Modules on the emulated GPU: their variables, and translating only what is used."""

import importlib.util
import os
import sys

import numpy as np
import pytest

import atlasasm
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.ptx_index import PtxIndex, named_paths
from atlasasm.isa.pointers import buffer_base
from atlasasm.support.diagnostics import SourceFile
from helpers.engines import Setup
from helpers.gpu import gpu_for, items, launch, load_kernels, load_ptx, upload, with_kernels


def value(module, symbol):
    return items(module.variable(symbol), np.int32)


def entry(name, code):
    """A kernel that stores `%v`."""
    return f""".visible .entry {name}(.param .u64 out) {{ .reg .u64 %p, %f; .reg .u32 %v;
        ld.param.u64 %p, [out]; {code} st.global.u32 [%p], %v; }}\n"""


def returning(name, number):
    return f".visible .func (.reg .u32 %r) {name}() {{ mov.u32 %r, {number}; ret; }}\n"


def result(gpu, module, name):
    launch(module, name, out := upload(gpu, [0], np.int32))
    return items(out, np.int32)[0]


@pytest.mark.parametrize("setup", [Setup("vector"), Setup("native")], ids=str)
def test_each_module_has_its_own_variables_and_any_can_point_to_them(setup):
    gpu, first = with_kernels(setup)
    second = load_kernels(gpu)
    gpu.memory.fill(first.variable("taps").pointer, 10, 1, "cudaMemcpyToSymbol")
    launch(first, "count", 0)
    launch(second, "count", 0)
    assert (result(gpu, first, "read_counter"), value(second, "counter")) == (15, [6])
    launch(second, "poke", first.variable("counter"))
    assert (value(first, "counter"), value(second, "counter")) == ([7], [6])
    with pytest.raises(atlasasm.Fault, match="the variable taps, which is read-only"):
        launch(second, "poke", first.variable("taps"))
    with pytest.raises(CudaError, match="the variable taps cannot be freed"):
        gpu.memory.free(first.variable("taps").pointer, "cudaFree")


def test_a_reset_frees_allocations_and_starts_variables_again():
    gpu, module = with_kernels()
    x = upload(gpu, [1])
    launch(module, "count", 3)
    gpu.reset("cudaDeviceReset")
    launch(module, "count", 1)
    assert value(module, "counter") == [7]
    with pytest.raises(atlasasm.Fault, match="freed by cudaDeviceReset"):
        launch(module, "read_counter", x)


@pytest.mark.parametrize("is_part", [False, True])
def test_a_managed_variable_is_in_memory_that_the_host_sees(is_part):
    gpu, module = with_kernels()
    address = buffer_base(handle := gpu.memory.low_handles()[0])
    seen = np.zeros(2 if is_part else 1, np.int32)
    managed = gpu.memory.adopt(seen.view(np.uint8), "managed", "m", address, handle)
    if is_part:
        managed = gpu.memory.adopt_part(managed, 4, 4, "m")
    module.place_variable("counter", managed)
    seen[-1] *= 2
    launch(module, "count", 2)
    assert seen[-1] == 13 and module.variable("counter").pointer == managed.host_address


def test_a_kernel_that_cannot_be_translated_stops_no_other():
    gpu = gpu_for()
    bad = entry("malformed", "add.u32 %v, %nothing, 1;")
    bad += entry("unsupported", "mov.u32 %v, %cluster_ctarank;")
    module = load_ptx(gpu, bad + entry("good", "mov.u32 %v, 3; // } .entry no() {\n"))
    assert [*module.kernel_symbols] == ["malformed", "unsupported", "good"]
    assert result(gpu, module, "good") == 3
    for name, message in (("malformed", "test.ptx:5:.*%nothing"), ("unsupported", "test.ptx:7:")):
        with pytest.raises(atlasasm.AssemblyError, match=message):
            module.kernel(name)
    for find in (module.kernel, module.variable):
        with pytest.raises(CudaError) as caught:
            find("no")
        assert caught.value.code is ErrorCode.SymbolNotFound


def test_files_link_and_keep_their_private_variables_apart():
    gpu = gpu_for()
    caller = ".extern .func (.reg .u32 %r) f();\n.extern .global .u32 both;\n"
    caller += ".global .u32 own = 1;\n"
    caller += entry("k", "call (%v), f; atom.global.add.u32 %v, [both], %v;")
    caller += entry("mine", "ld.global.u32 %v, [own];")
    callee = ".visible .global .u32 both = 10;\n.global .u32 own = 2;\n"
    callee += ".visible .func (.reg .u32 %r) f() { ld.global.u32 %r, [own]; ret; }"
    module = load_ptx(gpu, caller, callee)
    assert [result(gpu, module, name) for name in ("mine", "k", "k")] == [1, 10, 12]
    assert value(module, "both") == [14]


def test_a_kernel_calls_a_function_whose_address_only_another_takes():
    gpu = gpu_for()
    text = returning("f", 4) + returning("g", 5) + ".global .u64 chosen;\n.global .u64 table = g;\n"
    text += entry("choose", "mov.u64 %f, f; st.global.u64 [chosen], %f; mov.u32 %v, 0;")
    call = "ld.global.u64 %f, [chosen]; type: .callprototype (.reg .u32 _) _ ();"
    module = load_ptx(gpu, text + entry("k", f"{call} call (%v), %f, (), type;"))
    assert [result(gpu, module, name) for name in ("choose", "k")] == [0, 4]
    gpu.memory.copy(module.variable("chosen").pointer, module.variable("table").pointer, 8, "copy")
    assert result(gpu, module, "k") == 5


@pytest.mark.parametrize("name", ["f", "call"])
def test_a_function_may_take_its_own_address_just_after_a_comment(name):
    gpu = gpu_for()
    text = f""".global .u64 chosen;
        .func (.reg .u32 %r) {name}() {{ .reg .u64 %f; // call it later
            mov.u64 %f, {name}; st.global.u64 [chosen], %f; mov.u32 %r, 6; ret; }}
    """
    text += entry("choose", f"call (%v), {name};")
    call = "ld.global.u64 %f, [chosen]; type: .callprototype (.reg .u32 _) _ ();"
    module = load_ptx(gpu, text + entry("k", f"{call} call (%v), %f, (), type;"))
    assert [result(gpu, module, kernel) for kernel in ("choose", "k")] == [6, 6]


def test_a_cut_has_just_what_its_symbol_needs_on_the_same_lines():
    lines = [
        ".version 8.0",
        ".func (.param .b32 r) used(.param .b32 a);",
        ".global .attribute(.managed) .align 4 .b8 table[2] = {1, 2};",
        ".const .u32 unused = 3;",
        ".global .u32 a, b;",
        '.entry other() .pragma "nounroll"; { { .loc 1 1 1, function_name $L__info_string0 } }',
        ".weak .func (.param .b32 r) used(.param .b32 a) { mov.u64 %r, table; }",
        ".visible .entry k() { /* } */ call used; .loc 1 1 1, function_name $L__info_string1 }",
        '.file 1 "/a" "\\303\\251.cu"',
        ".section .debug_str {",
        "$L__info_string0: .b8 97,0",
        "$L__info_string1: .b8 98,0",
        "}",
        ".entry cut_short() {",
    ]
    source = SourceFile("a.ptx", "\n".join(lines))
    index = PtxIndex([source])
    (cut,) = index.cut("k")
    assert cut.text.split("\n") == ["" if n in (3, 5, 10) else x for n, x in enumerate(lines)]
    assert ([*index.kernels], [*index.variables]) == (["other", "k"], ["table", "unused"])
    assert named_paths(source) == ["/a/é.cu"]


def faulting(path):
    return f'.file 1 "{path}"\n' + entry("k", "\n.loc 1 2 1\nmov.u32 %v, 0;")


def report(path):
    with pytest.raises(atlasasm.Fault) as caught:
        launch(load_ptx(gpu_for(), faulting(path)), "k", 0)
    return str(caught.value)


def test_a_translation_is_cached_until_its_source_changes(tmp_path, monkeypatch):
    path = tmp_path / "main.cu"
    path.write_text("\nfirst();\n")
    assert "first();" in report(path)
    with monkeypatch.context() as patch:
        patch.setattr("atlasasm.frontends.ptx.translate_ptx", None)
        assert "first();" in report(path)
    path.write_text("\nsecond();\n")
    assert "second();" in report(path)


def test_a_python_file_elsewhere_is_shown_only_if_the_process_imported_it(tmp_path, monkeypatch):
    path = tmp_path / "kernels.py"
    path.write_text("\nprivate = 1\n")
    assert f"{path}:2" in report(path) and "private" not in report(path)
    spec = importlib.util.spec_from_file_location("kernels", os.fspath(path))
    monkeypatch.setitem(sys.modules, "kernels", importlib.util.module_from_spec(spec))
    assert "private = 1" in report(path)
