"""What `atlas-cuda` makes of its words, and of executables. gcc builds look-alikes of nvcc's."""

import subprocess
from pathlib import Path

import pytest

from atlasasm import AssemblyError
from atlasasm.cli.cuda.executables import check_executable
from atlasasm.cli.cuda.programs import Sources, identify
from helpers.fatbins import CUBIN, entry, fat_binary
from helpers.tools import run_command, system_tool

WITH_PTX, WITHOUT_PTX = fat_binary(entry("ret;")), fat_binary(entry("", 86, kind=CUBIN))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def executable(library="libcudart.so.13", call="cudaFree", code=WITH_PTX, text=""):
    def gcc(source, *options):
        command = [system_tool("gcc"), "-x", "c", "-", "-x", "none", *options]
        subprocess.run(command, input=source, text=True, check=True)

    gcc(f"void {call}(void) {{}}", "-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", "lib.so")
    gcc(
        f"""__attribute__((section(".nv_fatbin"))) const char code[] = {{{str([*code])[1:-1]}}};
        const char text[] = "{text}"; void {call}(void); int main() {{ {call}(); }}""",
        "lib.so",
    )
    return "a.out"


@pytest.mark.parametrize(
    ("words", "files", "arguments"),
    [
        ("a.cu b.CPP c.o 5 d.cu", "a.cu b.CPP c.o", "5 d.cu"),
        ("a.cu -- in.c --", "a.cu", "in.c --"),
        ("main.c a.cu --check -- x", "main.c a.cu", "--check -- x"),
        ("a.cuh a.cu a.h b.cu in.h 5", "a.cu b.cu", "in.h 5"),
    ],
)
def test_files_end_at_the_first_other_word(words, files, arguments):
    assert identify(words.split(), False) == Sources(files.split(), arguments.split())


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("./absent", 1, "./absent does not exist"),
        ("absent-command", 1, "is not on PATH"),
        ("absent.py", 1, "absent.py: No such file"),
        ("local", 1, "write ./local"),
        ("./data", 1, "chmod +x"),
        ("./", 1, "is a folder"),
        ("k.ptx", 1, "atlas-run runs a single kernel"),
        ("-D N=1 ./local", 2, "are for building .cu files"),
        ("--check --engine native ./local", 2, "need the vector engine"),
        ("--check -arch=sm_80 a.cu", 2, "write --cuda-flags -arch=sm_80"),
        ("-lineinfo a.cu", 2, "-lineinfo is a flag of nvcc"),
    ],
)
def test_a_program_that_cannot_start(words, status, said):
    Path("data").touch()
    Path("local").touch(0o755)
    done = run_command("atlas-cuda", *words.split())
    assert (done.returncode, done.stdout) == (status, "") and said in done.stderr


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"code": WITHOUT_PTX}, "no PTX, only machine code for sm_86.*CMAKE_CUDA_ARCHITECTURES"),
        ({"code": WITH_PTX[:-8]}, "damaged"),
        ({"library": "libcudart.so.11.0"}, "built with CUDA 11.*12 or 13"),
        ({"library": "libcublas.so.13", "call": "cublasCreate_v2"}, r"cuBLAS \(cublasCreate_v2\)"),
        ({"library": "libcuda.so.1", "call": "cuInit"}, "the driver API"),
        (
            {"library": "libx.so", "text": r"libcuda.so.1\0cudaErrorStubLibrary"},
            "statically.*-cudart shared.*CMAKE_CUDA_RUNTIME_LIBRARY.*-lineinfo -g",
        ),
    ],
    ids=["no PTX", "damaged", "CUDA 11", "cuBLAS", "driver", "static"],
)
def test_an_executable_that_cannot_use_the_stand_in_is_refused(settings, said):
    with pytest.raises(AssemblyError, match=f"(?s){said}"):
        check_executable(executable(**settings), "a.out")


def test_one_file_with_ptx_is_enough_but_not_on_another_processor():
    path = Path(executable(call="cuserid_of_mine", code=WITHOUT_PTX + WITH_PTX))
    assert check_executable(path, "a.out")
    data = path.read_bytes()
    path.write_bytes(data[:18] + b"\x15\0" + data[20:])
    with pytest.raises(AssemblyError, match=r"is for .*PowerPC"):
        check_executable(path, "a.out")
    path.write_bytes(data[:200])
    assert not check_executable(path, "a.out")


def test_any_other_command_runs_with_a_note():
    done = run_command("atlas-cuda", "sh", "-c", "cat; echo said >&2; exit 5", input="typed")
    assert (done.returncode, done.stdout) == (5, "typed")
    assert done.stderr.startswith("said\nnote: the program did not use the emulated GPU\n")


def test_an_option_after_the_program_gets_a_note():
    done = run_command("atlas-cuda", "--profile", "true", "--check", "--profile", "--", "--debug")
    assert done.stderr.startswith("note: --check is passed to the program")
    assert done.stderr.count("is passed") == 1


def test_the_debugger_of_kernels_points_to_atlas_cuda():
    done = run_command("atlas-dbg", executable())
    assert done.returncode == 1 and "atlas-cuda --debug" in done.stderr
