"""Programs with no Python, which link what atlas-build wrote."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import atlasasm
from atlasasm.engines.packages import obstacle_to_running
from atlasasm.runtime.abi import C_FLAGS
from atlasasm.targets.builtin import BUILT_IN
from helpers.packages import (
    EXAMPLES,
    STRICT,
    built,
    contents,
    cuda_headers,
    manifest_of,
    output_of,
    require,
    shim_environment,
)
from helpers.tools import require_c_library, run_command, system_tool

HOSTS = Path(__file__).with_name("hosts")
EXPECTED = (HOSTS / "main.txt").read_text()


@pytest.fixture
def code_for(here):
    def build(target):
        require(target)
        shutil.copy(HOSTS / "kernels.atl", here)
        return built("kernels.atl", target, "package") / "codegen" / target

    return build


def link(compiler, code, *others):
    output_of(compiler, *STRICT, "-I", code, HOSTS / "main.c", *others, "-pthread", "-lm")
    return Path("a.out").resolve()


def test_native_code_gives_results_and_faults(code_for):
    code = code_for("native")
    # With the last option, the program itself flushes subnormals.
    program = link("gcc", code, *code.glob("*.o"), "-std=c11", "-ffast-math")
    assert output_of(program) == EXPECTED


@pytest.mark.parametrize(
    "command", ["g++ -O2 -std=c++11", "clang -O2", "gcc -O1 -fsanitize=address,undefined"]
)
def test_other_compilers_give_the_same(code_for, command):
    code, (compiler, *options) = code_for("native"), command.split()
    if "-fsanitize" in command:
        require_c_library("stdio.h", options[-1])
    assert output_of(link(compiler, code, *code.glob("*.o"), *options)) == EXPECTED


def test_c_gives_results_and_faults(code_for):
    code = code_for("c")
    output_of("gcc", *C_FLAGS, "-O0", "-c", *code.glob("*.c"))
    assert output_of(link("gcc", code, *Path().glob("*.o"))) == EXPECTED


@pytest.mark.parametrize(
    ("target", "cpu"),
    [("aarch64-neon", "cortex-a57"), ("aarch64-sve2", "max,pauth=off")],
)
def test_arm_code_gives_results_and_faults(code_for, target, cpu):
    code = code_for(target)
    program = link("aarch64-linux-gnu-gcc", code, *code.glob("*.o"), "-static")
    assert output_of("qemu-aarch64", "-cpu", cpu, program) == EXPECTED


def test_opencl_gives_results_and_faults(code_for):
    require("opencl", to_run=True)
    require_c_library("CL/cl.h", "-lOpenCL")
    assert output_of(link("gcc", code_for("opencl"), "-std=c11", "-lOpenCL")) == EXPECTED


def test_cuda_gives_results_and_faults_on_the_shim(code_for):
    code = code_for("cuda")
    environment = shim_environment(code)
    options = "-isystem", cuda_headers(), "-L", environment["LD_LIBRARY_PATH"], "-lcuda"
    assert output_of(link("gcc", code, "-std=c11", *options), env=environment) == EXPECTED
    for text in code.glob("*-text.h"):
        text.write_text('"no PTX"')
    assert output_of(link("gcc", code, "-std=c11", *options), env=environment) == EXPECTED


def make_run(package, *settings, **options):
    """`make` must leave what was built as it is."""
    system_tool("cc")
    before = contents(package)
    environment = {k: v for k, v in options.pop("env", os.environ).items() if "MAKE" not in k}
    printed = output_of("make", "-s", "-C", package / "build", "run", *settings, env=environment)
    assert contents(package).items() >= before.items()
    atlasasm.load(package)
    return printed


@pytest.mark.parametrize("target", [name for name in BUILT_IN if name != "cuda"])
def test_the_host_example_runs(here, target):
    is_other = target.startswith("aarch64") != (platform.machine() == "aarch64")
    if not is_other and (reason := obstacle_to_running(BUILT_IN[target])) and "x86" in target:
        pytest.skip(reason)
    if target.startswith("aarch64"):
        system_tool("aarch64-linux-gnu-gcc"), system_tool("qemu-aarch64")
    if target == "opencl":
        require_c_library("CL/cl.h", "-lOpenCL")
    require(target, to_run=target in ("c", "opencl"))
    package = built("saxpy.atl", target, "package")
    assert make_run(package) == "saxpy ran\nz: 0 3.5 7 10.5 14 17.5 21 24.5\n"


def test_the_host_example_for_cuda_runs_on_the_shim(here):
    require("cuda")
    package = built("saxpy.atl", "cuda", "package")
    environment = shim_environment(package / "codegen/cuda")
    settings = f"CUDA_HOME={cuda_headers().parent}", f"LDFLAGS=-L{environment['LD_LIBRARY_PATH']}"
    assert make_run(package, *settings, env=environment).startswith("saxpy ran\nz: 0 3.5 7 ")


def test_a_c_program_falls_back_on_the_ptx(here):
    require("cuda")
    code = built("saxpy.atl", "cuda", "package") / "codegen/cuda"
    for_others = (code / "saxpy-cubins.h").read_text().replace("cubin2, ", "")  # that of sm_90
    (code / "saxpy-cubins.h").write_text(for_others)
    environment = shim_environment(code)
    options = "-isystem", cuda_headers(), "-L", environment["LD_LIBRARY_PATH"], "-lcuda"
    output_of("gcc", "package/build/example.c", *options, "-pthread", "-lm")
    assert output_of(Path("a.out").resolve(), env=environment).startswith("saxpy ran\nz: 0 3.5 7 ")


@pytest.mark.parametrize("target", ["native", "c"])
@pytest.mark.parametrize(
    ("example", "wanted"),
    [
        ("pools", "commonest_digit ran\ndigit: 0 1 2 3 4 5 6 7\n"),
        ("recursion", "recursion ran\nfibonacci: 0 1 1 2 3 5 8 13\n"),
    ],
    ids=["pools", "recursion"],
)
def test_pools_and_recursion_work_from_c(here, target, example, wanted):
    package = built(EXAMPLES / f"{example}.atl", target, "package")
    assert make_run(package, "CFLAGS=-O0 -Wall -Werror") == wanted


def test_pools_keep_to_their_limit(here):
    code = built(EXAMPLES / "pools.atl", "native", "package") / "codegen/native"
    Path("main.c").write_text("""
        #include "commonest_digit.h"
        int main(void) {
            uint64_t x = 7;
            uint8_t digit;
            commonest_digit_arguments call = {1, &x, &digit};
            atlas_options options = {.pool_bytes = 10 + 64};
            atlas_fault fault;
            if (commonest_digit_launch(&call, &options, &fault)) return 1;
            options.pool_bytes--;
            return !commonest_digit_launch(&call, &options, &fault) || puts(fault.kind) < 0;
        }
    """)
    output_of("gcc", "-I", code, "main.c", *code.glob("*.o"), "-pthread", "-lm")
    assert output_of(Path("a.out").resolve()) == "PoolAllocationFailed\n"


def test_a_kernel_with_a_large_frame_gets_a_stack_of_its_own(here):
    steps = "\n".join(
        f"ldg.u32 r1, x[r0]\nadd.u32 r0, r1, {n % 2}\nand.u32 r0, r0, 7" for n in range(602)
    )
    Path("deep.atl").write_text(
        f".kernel deep\n.inout x u32[8]\n.out y u32[n]\n.lanes n\nmov.u32 r0, %lane\n{steps}\n"
        "stg.u32 y[%gid], r0\n.end\n"
    )
    package = built("deep.atl", "native", "package")
    assert manifest_of(package)["entry_points"][0]["abi"]["frame_bytes"] > 1 << 20
    assert make_run(package).endswith("y: 5 6 7 0 1 2 3 4\n")


@pytest.mark.parametrize(
    ("target", "compiler", "emulator", "cpu"),
    [
        ("aarch64-sve", "aarch64-linux-gnu-gcc", "qemu-aarch64", "cortex-a57"),
        ("aarch64-sve2", "aarch64-linux-gnu-gcc", "qemu-aarch64", "a64fx"),
        ("x86-64-v2", "x86_64-linux-gnu-gcc", "qemu-x86_64", "core2duo"),
        ("x86-64-v3", "x86_64-linux-gnu-gcc", "qemu-x86_64", "Nehalem"),
        ("x86-64-v4", "x86_64-linux-gnu-gcc", "qemu-x86_64", "Haswell"),
    ],
)
def test_a_processor_that_lacks_the_features_is_refused(here, target, compiler, emulator, cpu):
    package = built("saxpy.atl", target, "package")
    output_of(compiler, "-static", package / "build/example.c", *package.rglob("*.o"), "-lm")
    command = [system_tool(emulator), "-cpu", cpu, "a.out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    refusal = f"error: saxpy was built for {target}, which this processor lacks [UnusableTarget]\n"
    assert done.stderr.endswith(refusal)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_c_is_not_fused_under_a_compilers_own_defaults(compiler, here):
    source = built(EXAMPLES / "saxpy.atl", "c", "package") / "codegen/c/saxpy.c"
    fusing = ["-mfma"] * (platform.machine() == "x86_64")
    assembly = output_of(compiler, "-O2", *fusing, "-Wno-psabi", "-S", "-o-", source)
    assert "mul" in assembly
    assert not re.search("fmadd|fmla", assembly)


def test_the_host_example_says_that_it_has_no_valid_pointers(tmp_path):
    (source := tmp_path / "follow.atl").write_text(".param p u64\n.lanes 1\nst.u32 *p, 1")
    package = tmp_path / "package"
    assert run_command("atlas-build", source, "--target", "c", "-o", package).returncode == 0
    command = [system_tool("make"), "-s", "-C", package / "build", "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "the made-up data of example.c holds no valid ones" in result.stderr
