import struct
import subprocess
from pathlib import Path

import pytest

from atlasasm import AssemblyError
from atlasasm.emulator.fatbin import best_ptx, linked_ptx, split_section
from helpers.fatbins import CUBIN, entry, fat_binary
from helpers.tools import system_tool

PTX = (
    ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k()\n{\n" + "ret;\n" * 99 + "}"
)


@pytest.mark.parametrize(("mode", "flag"), [("none", 0), ("speed", 0x2000), ("size", 0x8000)])
def test_what_nvidias_tool_packs_is_read(mode, flag, tmp_path):
    (tmp_path / "k.ptx").write_text(PTX)
    tool = Path(system_tool("nvcc")).with_name("fatbinary")
    options = [f"--compress-mode={mode}", "--image3=kind=ptx,sm=80,file=k.ptx", "--create=k"]
    subprocess.run([tool, "-64", *options], cwd=tmp_path, check=True)
    data = (tmp_path / "k").read_bytes()
    assert struct.unpack_from("<I", data, 56)[0] & 0xA000 == flag
    assert best_ptx(data).split() == PTX.split()


@pytest.mark.parametrize(
    ("architectures", "chosen"), [((75, 80, 90), 80), ((90, 75, 70), 75), ((120, 86, 100), 86)]
)
def test_the_architecture_is_that_which_a_driver_would_take(architectures, chosen):
    entries = (entry(f"sm_{x}", x, "zstd") for x in architectures)
    assert best_ptx(fat_binary(entry("cubin", kind=CUBIN), *entries)) == f"sm_{chosen}"


def test_tensor_cores_are_avoided_if_there_is_a_choice():
    tensor = entry("ret;\n\twmma.load.a.sync;", 80)
    assert best_ptx(fat_binary(tensor, entry("call gamma.x;", 75))) == "call gamma.x;"
    assert "wmma" in best_ptx(fat_binary(tensor, entry("mma.sync;", 75)))


def test_without_ptx_the_error_says_how_to_build():
    with pytest.raises(AssemblyError, match=r"(?s)no PTX, only .* sm_86.*compute_80.*80-virtual"):
        best_ptx(fat_binary(entry("", 86, kind=CUBIN)))


def test_a_relocatable_program_leaves_out_the_device_runtime():
    runtime = ".visible .func (.param .b32 func_retval0) cudaLaunchDeviceV2(\n"
    caller = runtime.replace(".visible", ".extern")
    assert linked_ptx(fat_binary(entry(x)) for x in (PTX, runtime, caller)) == [PTX, caller]


def test_a_section_is_split_at_its_padding():
    parts = [fat_binary(entry("a")), fat_binary(), fat_binary(entry("b", 75, "lz4"))]
    assert list(split_section(parts[0] + bytes(24) + parts[1] + parts[2] + bytes(8))) == parts


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
@pytest.mark.parametrize(
    ("start", "patch", "said"),
    [
        (0, b"ELF", "not one that nvcc writes"),
        (9, b"\x7f", "cut short"),
        (20, bytes(4), "size is wrong"),
        (72, b"\x09\0", "cannot be decompressed"),
        (78, b"\x01", "larger than the limit"),
        (96, b"\xff" * 16, "cannot be decompressed"),
    ],
)
def test_damage_is_an_error(compression, start, patch, said):
    data = bytearray(fat_binary(entry(PTX, 80, compression)))
    data[start : start + len(patch)] = patch
    with pytest.raises(AssemblyError, match=said):
        best_ptx(bytes(data))
