"""Looking at an executable before it runs, to say what stands in its way and what to do."""

import platform
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from atlasasm.emulator import fatbin
from atlasasm.objects.recognition import ELF_MAGIC
from atlasasm.support.errors import AssemblyError

from .programs import HOW_TO_SHARE_RUNTIME, refusal

_RUNTIME_VERSIONS = ("12", "13")
_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
_DRIVER = "the driver API"
# For each of NVIDIA's libraries, what its functions and headers start with.
_LIBRARIES = {
    "cuBLAS": "cublas",
    "cuDNN": "cudnn",
    "cuFFT": "cufft",
    "cuRAND's host API": "curand",
    "cuSOLVER": "cusolver",
    "cuSPARSE": "cusparse",
    "cuTENSOR": "cutensor",
    "NCCL": "nccl",
    "NPP": "npp",
    "nvJPEG": "nvjpeg",
}
_DRIVER_CALL = re.compile(
    r"cu(Init|Ctx|Device|Driver|Module|Library|Mem|Launch|Stream|Event|Func|Get|Graph|Pointer)"
    r"([A-Za-z0-9_]*)"
)


class _Contents(NamedTuple):
    imports: list[str]
    needed: list[str]  # shared libraries
    fat_binaries: bytes
    holds_runtime: bool


def check_executable(path: str, name: str) -> bool:
    """Whether it links the CUDA runtime. Raises an `AssemblyError` if it could not use ours."""
    try:
        with open(path, "rb") as stream:
            contents = _read(stream, name)
    except (ELFError, OSError, OverflowError, ValueError, MemoryError):  # the system will judge
        return False
    if contents is None:
        return False
    for symbol in contents.imports:
        if error := library_refusal(name, symbol):
            raise error
    runtimes = [x for x in contents.needed if x.startswith("libcudart.so.")]
    for version in (x.split(".")[2] for x in runtimes):
        if version not in _RUNTIME_VERSIONS:
            message = f"{name} was built with CUDA {version}"
            raise refusal("UnsupportedOperation", message, "build it with CUDA 12 or 13")
    entries = [*_entries(contents.fat_binaries)]
    if not runtimes and contents.holds_runtime:
        message = f"{name} has the CUDA runtime linked in statically, as is nvcc's default"
        hint = HOW_TO_SHARE_RUNTIME
        if fatbin.lacks_ptx(entries):
            hint += f". It has no PTX either: {fatbin.HOW_TO_EMBED_PTX}"
        hint += ". Compile with -lineinfo -g too, so that reports show the source"
        raise refusal("UnsupportedOperation", message, hint)
    if fatbin.lacks_ptx(entries):
        raise fatbin.missing_ptx(name, entries)
    return bool(runtimes)


def library_refusal(name: str, symbol: str) -> AssemblyError | None:
    """The error for a program that uses this function or header, if it is of NVIDIA's libraries."""
    if _DRIVER_CALL.fullmatch(symbol):
        library = _DRIVER
        hint = "only the runtime API is emulated: call its cuda... functions instead"
    elif library := next((x for x, y in _LIBRARIES.items() if _belongs(symbol, y)), ""):
        hint = (
            "NVIDIA's libraries need a real GPU: build without these calls, "
            "or put a kernel or host code in their place"
        )
    else:
        return None
    return refusal("UnsupportedOperation", f"{name} uses {library} ({symbol})", hint)


def _belongs(symbol: str, prefix: str) -> bool:
    return re.fullmatch(rf"{prefix}[is]?([A-Z]\w+|(_v2)?\.h)", symbol) is not None


def _entries(section: bytes) -> Iterator[fatbin.Entry]:
    for fat_binary in fatbin.split_section(section):
        yield from fatbin.read_entries(fat_binary)


def _read(stream: BinaryIO, name: str) -> _Contents | None:
    if stream.read(len(ELF_MAGIC)) != ELF_MAGIC:
        return None
    elf = ELFFile(stream)
    # A relocatable program keeps its PTX in the second.
    fat_binaries = _section(elf, ".nv_fatbin") + _section(elf, "__nv_relfatbin")
    # The static runtime loads the driver by name, and can name its own errors.
    constants = _section(elf, ".rodata")
    holds_runtime = b"libcuda.so.1\0" in constants and b"cudaErrorStubLibrary\0" in constants
    needed = [
        vars(tag)["needed"]
        for section in elf.iter_sections("SHT_DYNAMIC")
        if isinstance(section, DynamicSection)
        for tag in section.iter_tags("DT_NEEDED")
    ]
    if not (fat_binaries or holds_runtime or any(x.startswith("libcu") for x in needed)):
        return None
    if elf["e_machine"] != _MACHINES.get(platform.machine(), elf["e_machine"]):
        message = f"{name} is for {elf.get_machine_arch()}, and this is {platform.machine()}"
        raise refusal("UnsupportedOperation", message, "build it on this machine")
    tables = (x for x in elf.iter_sections("SHT_DYNSYM") if isinstance(x, SymbolTableSection))
    imports = [x.name for t in tables for x in t.iter_symbols() if x["st_shndx"] == "SHN_UNDEF"]
    return _Contents(sorted(imports), needed, fat_binaries, holds_runtime)


def _section(elf: ELFFile, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section else b""
