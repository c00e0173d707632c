"""Autotuning, benchmarking, Triton's cache, and what is refused."""

import os
import runpy
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

import atlasasm
from atlasasm.emulator import triton as stand_in
from atlasasm.support.diagnostics import SourceFile
from helpers.ptx import HEADER
from helpers.tools import SCRIPTS, require_module


@triton.jit
def accumulate(x, total, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i) if IS_EVEN else tl.load(x + i, i < n, other=0)
    tl.atomic_add(total, tl.sum(values))
    tl.store(x + i, values + 1, i < n)


def tuned(blocks, **options):
    kernel = triton.heuristics({"IS_EVEN": lambda x: x["x"].size % x["BLOCK"] == 0})(accumulate)
    return triton.autotune([triton.Config({"BLOCK": x}) for x in blocks], ["n"], **options)(kernel)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_autotune_runs_the_smallest_configuration_that_fits_once():
    kernel = tuned([1000, 8, 32], reset_to_zero=["total"], restore_value=["x"])  # 1000 is invalid
    x, total = np.arange(100), np.array([5])
    kernel[grid](x, total, 100)
    assert kernel.best_config.kwargs == {"BLOCK": 32}
    assert total == 4950 and x.tolist() == [*range(1, 101)]
    kernel[grid](x, total, 100)  # as on a GPU, only a call that tunes resets
    assert total == 4950 + 5050
    kernel[grid](x[:50], total, n=50)
    assert total == sum(range(2, 52))


def test_autotune_fails_if_nothing_fits_or_the_call_sets_its_numbers():
    x = np.arange(100)
    with pytest.raises(triton.compiler.errors.CompileTimeAssertionFailure):
        tuned([4, 8])[grid](x, x, 100)
    with pytest.raises(ValueError, match="BLOCK, which autotune sets"):
        tuned([32, 64])[grid](x, x, 100, BLOCK=32)


def test_do_bench_gives_milliseconds():
    x, total = np.zeros(100, int), np.array([0])
    times = triton.testing.do_bench(
        lambda: accumulate[(4,)](x, total, 100, 32, False), 1, 1, return_mode="all"
    )
    assert min(times) > 0 and x.min() == x.max() > len(times)


def test_a_real_gpu_would_not_find_our_entries_in_the_cache():
    target = triton.runtime.driver.active.get_current_target()
    assert triton.compiler.make_backend(target).hash() != CUDABackend(target).hash()
    assert "cubin" not in accumulate[(0,)](np.zeros(1, int), np.array([0]), 100, 32, False).asm


def test_a_program_can_still_compile_for_a_gpu():
    @triton.jit
    def nothing():
        pass

    source = triton.compiler.ASTSource(nothing, {})
    compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    with pytest.raises(atlasasm.Fault, match="compiled for another target"):
        compiled[1, 1, 1]()
    triton.compile(source)[1, 1, 1]()


def test_each_program_has_its_scratch_memory():
    """Triton asks for it only for features of later GPUs, so this PTX is not its own."""
    ptx = """.entry k(.param .u64 scratch, .param .u64 profile) {
        .reg .b32 %r; .reg .b64 %a; ld.param.u64 %a, [scratch]; mov.u32 %r, %ctaid.x;
        mad.wide.u32 %a, %r, 8, %a; st.u64 [%a], 1; }"""

    def launch(size):
        sizes = {"global_scratch_size": size, "profile_scratch_size": 0, "shared": 0}
        metadata = SimpleNamespace(name="k", num_warps=1, launch_cooperative_grid=False, **sizes)
        run = triton.runtime.driver.active.launcher_cls(SimpleNamespace(signature={}), metadata)
        run(4, 1, 1, 0, SourceFile("k.ptx", HEADER + ptx), None, None, None, None)

    launch(8)
    with pytest.raises(atlasasm.Fault, match=r"__global_scratch\[24\]"):
        launch(6)


FAULTY = """\
import numpy as np, triton, triton.language as tl
@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1)
fill[(1,)](np.zeros(7))
"""


def test_a_fault_names_the_file_that_runs_and_not_the_one_that_filled_the_cache(tmp_path):
    for name in ("first.py", "second.py"):
        (tmp_path / name).write_text(FAULTY)
        with pytest.raises(atlasasm.Fault, match=rf"{name}:4:.*write to x\[7\]"):
            runpy.run_path(tmp_path / name)


def test_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.10.0")
    with pytest.raises(atlasasm.AtlasError, match=r"3\.10\.0 is installed.* 3\.6 to 3\.9"):
        stand_in.install.__wrapped__()


def test_the_interpreter_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    for refused in (stand_in.install.__wrapped__, lambda: triton.jit(grid)):
        with pytest.raises(atlasasm.AtlasError, match="TRITON_INTERPRET is set"):
            refused()


def run_script(folder, text, **environment):
    (folder / "script.py").write_text(text)
    command, environment = [SCRIPTS / "atlas-cuda", "script.py"], os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_script_needs_neither_torch_nor_a_c_compiler(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    done = run_script(tmp_path, FAULTY, PATH="")
    assert done.returncode == 3 and "script.py:4:" in done.stderr


def test_a_cuda_tensor_gets_advice(tmp_path):
    require_module("torch")
    script = "import triton, torch; torch.zeros(1, device='cuda')"
    done = run_script(tmp_path, script, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "get_active_torch_device()" in done.stderr
