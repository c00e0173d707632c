"""The stand-in's symbols, signatures, structs and codes, against NVIDIA's headers and library."""

import importlib
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from atlasasm.emulator.cudart import library
from atlasasm.emulator.cudart.calls import DECLARED
from atlasasm.emulator.cudart.device_struct import fields_of, packed_properties
from atlasasm.emulator.cudart.process import run_program
from atlasasm.emulator.cudart.statuses import Status
from atlasasm.emulator.cudart.table import IN_C, SYMBOLS
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.support.errors import AtlasError
from helpers.tools import require_module, system_tool

SIZE_OF_PARAMETER = """
#include <cstddef>
#include <tuple>
#include <cuda_runtime_api.h>
template <int N, class... T> constexpr int size_of(cudaError_t (*)(T...)) {
    return sizeof(std::tuple_element_t<N, std::tuple<T...>>);
}
"""


@pytest.fixture
def toolkit():
    """That of NVIDIA's packages, from the extra `cuda`."""
    require_module("nvidia")
    folders = (Path(x, "cu13") for x in importlib.import_module("nvidia").__path__)
    return next(x for x in folders if (x / "lib" / "libcudart.so.13").exists())


def exported(path):
    with path.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        return {x.name for x in symbols if isinstance(x["st_shndx"], int)}


def test_every_symbol_of_the_real_library_exists(toolkit, tmp_path):
    ours = exported(library.install(tmp_path)[0])
    assert ours == set(SYMBOLS)
    assert exported(toolkit / "lib" / "libcudart.so.13") <= ours
    assert {name for name, x in DECLARED.items() if x.kind != "internal"} | IN_C <= ours


def test_signatures_properties_and_codes_are_those_of_the_headers(toolkit):
    facts = [f"{status.spelling} == {status.value}" for status in Status]
    layout = ""
    for name, code in fields_of(13).items():
        layout += code
        size = struct.calcsize(code)
        facts.append(f"offsetof(cudaDeviceProp, {name}) == {struct.calcsize(layout) - size}")
        facts.append(f"sizeof(cudaDeviceProp::{name}) == {size}")
    facts.append(f"sizeof(cudaDeviceProp) == {len(packed_properties({}, 13))}")
    header = (toolkit / "include" / "cuda_runtime_api.h").read_text(errors="replace")
    for name, call in DECLARED.items():
        if f"CUDARTAPI {name}(" in header:
            # The fourth is a stream in CUDA 12, and flags in CUDA 13.
            sizes = [8, 8, 8, 4, 8] if name == "cudaMemPrefetchAsync" else None
            for index, size in enumerate(sizes or map(struct.calcsize, call.parameters)):
                facts.append(f"size_of<{index}>({name}) == {size}")
    assert len(facts) > 600
    text = SIZE_OF_PARAMETER + "".join(f'static_assert({x}, "{x}");\n' for x in facts)
    words = ["-std=c++17", "-w", "-fsyntax-only", f"-I{toolkit / 'include'}", "-xc++", "-"]
    subprocess.run([system_tool("g++"), *words], input=text, text=True, check=True)


def test_a_program_of_cuda_12_gets_its_own_layout(tmp_path):
    """In CUDA 12.6's header, `major` is at byte 360 of 1,032."""
    source = """
        int cudaGetDeviceProperties_v2(int *, int), cudaRuntimeGetVersion(int *);
        int main(void) {
            int fields[259] = {[257] = 1, [258] = 1}, version;
            if (cudaGetDeviceProperties_v2(fields, 0) || cudaRuntimeGetVersion(&version)) return 1;
            return fields[90] == 8 && !fields[257] && fields[258] ? version / 1000 : 2;
        }
    """
    old, main = library.install(tmp_path)[1], tmp_path / "main"
    words = [system_tool("gcc"), "-xc", "-", "-xnone", old, "-o", main]
    subprocess.run(words, input=source, text=True, check=True)
    assert run_program([str(main)], EmulatedGpu, pytest.fail) == 12


def test_only_the_first_run_needs_a_compiler(tmp_path, monkeypatch):
    library.install(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert run_program(["true"], EmulatedGpu, pytest.fail) == 0
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    with pytest.raises(AtlasError, match="atlas-cuda needs a C compiler"):
        run_program(["true"], EmulatedGpu, pytest.fail)
