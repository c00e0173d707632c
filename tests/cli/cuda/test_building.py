"""`atlas-cuda` on source files."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from atlasasm import AssemblyError
from atlasasm.cli.cuda.nvcc_flags import read_flags
from helpers.terminal import terminal
from helpers.tools import link_with_nvcc, run_command, system_tool


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(text), encoding)
    return name


def atlas_cuda(*words, **options):
    system_tool("nvcc")
    return run_command("atlas-cuda", *words, **options)


@pytest.mark.parametrize(
    ("given", "common", "libraries"),
    [
        ("", "-arch=compute_80", ""),
        ("-arch sm_90a -O3 -cudart static -lineinfo", "-arch=compute_90 -O3", ""),
        ("-gencode arch=compute_86,code=sm_86 -gencode=arch=compute_75", "-arch=compute_75", ""),
        ("-arch=sm_35 -x cu -dlto -rdc true", "-arch=compute_75 -rdc=true", ""),
        ("-arch=native -Xcompiler -G -lm -l gomp", "-arch=compute_80 -Xcompiler -G", "m gomp"),
    ],
)
def test_flags_are_made_to_give_only_ptx(given, common, libraries):
    assert read_flags([given], False)[:3] == (common.split(), libraries.split(), False)


def test_flags_that_change_how_files_are_built():
    flags = read_flags(["-G", "-x cu --relocatable-device-code=true"], False)
    assert flags.is_unoptimised and flags.is_all_cuda and flags.is_relocatable


@pytest.mark.parametrize("given", ["-o x", "-c", "--ptx", "'open"])
def test_flags_that_cannot_work_are_refused(given):
    with pytest.raises(AssemblyError, match="--cuda-flags"):
        read_flags([given], False)


def test_objects_are_cached_until_a_header_changes():
    """Host files build quickly, and are cached as `.cu` files are."""
    name = "a $(b) `c`, 'd'"
    write(f"{name}/near.h", '#define NEAR "far.h"\n#include NEAR\n')
    write("include dir/far.h", "#define FAR 1\n")
    main = """
        #include <stdio.h>
        #include "near.h"
        int main(int n, char **words) { puts("é"); return FAR + N + n; }
    """
    write(f"{name}/main.c", main, "latin-1")
    spy = write("bin/nvcc", f'#!/bin/sh\necho "$@" >>calls\nexec {system_tool("nvcc")} "$@"')
    Path(spy).chmod(0o755)
    toolkit = Path(system_tool("nvcc")).resolve().parents[1]
    Path("lib").symlink_to(toolkit / "lib")
    changes = {"PATH": f"bin{os.pathsep}{os.environ['PATH']}", "TMPDIR": "include dir"}

    def run():
        words = "-I", "include dir", "-D", "N=10", f"{name}/main.c", "--", "x.c"
        done = atlas_cuda(*words, env=os.environ | changes, text=False)
        assert done.stdout == b"\xe9\n", done.stderr
        return done.returncode, Path("calls").read_text().count(" -c ")

    assert run() == (13, 1)
    Path("include dir/far.h").touch()
    assert run() == (13, 1)
    write("include dir/far.h", "#define FAR 2\n")
    assert run() == (14, 2)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nint main() { return zero; }", ["a.c:2:21: error: 'zero'", "nvcc cannot build a.c"]),
        ("int f;", ["there is no main in a.c", "atlas-run a.c"]),
        ('#include "absent.h"', ["absent.h", "-I DIR"]),
        ("int cufftDestroy(); int main() { cufftDestroy(); }", ["uses cuFFT (cufftDestroy)"]),
    ],
    ids=["error", "no main", "header", "cuFFT"],
)
def test_a_build_that_fails(text, said):
    done = atlas_cuda("-l", "cufft", write("a.c", text))
    assert done.returncode == 1 and all(part in done.stderr for part in said), done.stderr


def test_a_terminal_is_told_of_a_build_that_is_not_cached(tmp_path):
    system_tool("nvcc")
    write("a.c", "int main() { return 7; }")
    with terminal("atlas-cuda a.c; echo again; atlas-cuda a.c", tmp_path) as shown:
        first, second = shown.wait_for("status 7").split("again")
    assert "building a.c ..." in first and "building" not in second


def test_nvcc_builds_relocatable_files_with_objects_and_the_removed_api():
    main = """
        #include <cstdio>
        __device__ int twice(int);
        extern "C" int three();
        int rate(const cudaDeviceProp &);
        __global__ void k(int x) { printf("%d\\n", twice(x)); }
        int main() {
            k<<<1, 1>>>(three());
            cudaThreadSynchronize();
            cudaDeviceProp properties;
            cudaGetDeviceProperties(&properties, 0);
            int wanted;
            cudaDeviceGetAttribute(&wanted, cudaDevAttrClockRate, 0);
            return !wanted || rate(properties) != wanted;
        }
    """
    host = "#include <cuda_runtime.h>\nint rate(const cudaDeviceProp &p) { return p.clockRate; }"
    three = write("three.c", "int three() { return 3; }")
    subprocess.run([system_tool("gcc"), "-c", three], check=True)
    twice = write("twice.cu", "__device__ int twice(int x) { return 2 * x; }", "utf-16")
    files = write("main.cu", main), twice, write("host.cpp", host), "three.o"
    done = atlas_cuda("-G", "--cuda-flags", "-rdc=true -arch=sm_86", *files)
    assert (done.returncode, done.stdout, done.stderr) == (0, "6\n", "")


def test_nvcc_builds_a_call_into_another_file_that_cannot_run():
    text = """
        __device__ void f(int);
        __global__ void k() { int unset; f(unset); }
        int main() { k<<<1, 1>>>(); }
    """
    done = atlas_cuda("-G", write("a.cu", text))
    assert done.returncode == 3 and "build both with -rdc=true" in done.stderr
    assert '"unset" is used before its value is set' in done.stderr  # nvcc's own warning


def test_nvcc_builds_by_default_what_must_be_refused():
    source = write("a.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    nvcc = system_tool("nvcc")
    subprocess.run([nvcc, source, f"-L{Path(nvcc).parents[1] / 'lib'}"], check=True)
    done = atlas_cuda("./a.out")
    assert done.returncode == 1 and "-cudart shared" in done.stderr


def test_nvcc_builds_a_library_for_a_python_program():
    library = """
        __global__ void k(int *x) { *x = 7; }
        extern "C" int seven() {
            int *x, result;
            cudaMalloc(&x, 4);
            k<<<1, 1>>>(x);
            cudaMemcpy(&result, x, 4, cudaMemcpyDeviceToHost);
            return result;
        }
    """
    flags = ["-shared", "-Xcompiler=-fPIC", "-arch=compute_80", "-o", "k.so"]
    link_with_nvcc(write("k.cu", library), *flags)
    done = atlas_cuda(
        "--cudart", write("s.py", "import ctypes; exit(ctypes.CDLL('./k.so').seven())")
    )
    assert (done.returncode, done.stderr) == (7, "")
