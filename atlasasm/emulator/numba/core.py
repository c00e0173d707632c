"""Stand-ins for the objects of `cuda.core` that numba-cuda uses, with just what it asks of them."""

import ctypes
import functools
import os
import re
import struct
import uuid
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from cuda import core
from cuda.bindings import driver as binding
from numba.cuda._compat import CUDA_CORE_GE_1_0
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv.driver import CudaAPIError, host_pointer
from numba.cuda.cudadrv.error import NvrtcCompilationError

from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.modules import GpuModule
from atlasasm.emulator.numba.driver import CONTEXT, DISCARDED, DRIVER, unsupported
from atlasasm.emulator.python_calls import Call
from atlasasm.isa.c_types import Declarations
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.types import Type
from atlasasm.objects.link import InputFile
from atlasasm.support import nvrtc

_DECLARED = re.compile(r"^\.extern \.func\s+\(\.param \.b64 \w+\)\s+(\w+)", re.MULTILINE)
_DEFINED_VOID = re.compile(r"^\.visible \.func\s+(\w+)\(", re.MULTILINE)


class Device:
    def __init__(self, number: int) -> None:
        device = process_gpu().device
        self.device_id, self.name = number, device.name
        self.compute_capability, self.uuid = device.capability, str(uuid.UUID(bytes=device.uuid))
        self.context = SimpleNamespace(handle=CONTEXT, _handle=CONTEXT)

    def set_current(self) -> None:
        """Numba pushes the context itself."""


class Stream(NamedTuple):
    handle: Any

    @classmethod
    def from_handle(cls, handle: Any) -> "Stream":
        return cls(binding.CUstream(int(handle)))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.handle)


class Program:
    """A linked `.cu` file. `cuda.core` would ask the driver whether it can load the PTX."""

    def __init__(self, text: str, language: str, options: Any) -> None:
        self._text, self._language, self._options = text, language, options

    def compile(self, form: str, logs: Any) -> Any:
        options = self._options
        if form != "ptx":
            return core.Program(self._text, self._language, options).compile(form, logs=logs)
        flags = [*map(os.fsdecode, options.as_bytes("nvrtc"))]
        flags += [] if options.debug or options.lineinfo else ["--generate-line-info"]
        request = nvrtc.Request(options.name, self._text, tuple(flags))
        (reply,) = nvrtc.compile_all([request], "PTX")
        if reply.output is None:
            raise NvrtcCompilationError(f"NVRTC cannot compile {options.name}:\n{reply.log}")
        if reply.log:
            logs.write(reply.log)
        return core.ObjectCode.from_ptx(reply.output, name=options.name)


class Linker:
    """It keeps the PTX, where nvJitLink would make machine code."""

    def __init__(self, *codes: Any, options: object = None) -> None:
        self._codes = codes

    def link(self, form: str) -> Any:
        files = []
        for number, code in enumerate(self._codes):
            if code.code_type != "ptx":
                raise unsupported(f"linking {code.name}: link its .cu or .ptx file instead")
            text = code.code if isinstance(code.code, str) else code.code.decode(errors="replace")
            name = f"<numba-{number}>" if code.name in ("", "<cudapy-ptx>") else code.name
            files.append(InputFile(name.removesuffix(".ptx") + ".ptx", text.rstrip("\0")))
        if form == "ptx":  # for `inspect_lto_ptx`
            return SimpleNamespace(code="\n".join(str(x.data) for x in files).encode())
        return Library(_with_void_results(files))

    def get_info_log(self) -> str:
        return ""

    get_error_log = get_info_log

    def close(self) -> None:
        """It holds nothing."""


def _with_void_results(files: Sequence[InputFile]) -> list[InputFile]:
    """Numba declares a C function that returns `void` with a result, which it then ignores.

    A GPU's linker lets that pass and ours does not, so the definition gets a result too.
    """
    declared = {name for file in files for name in _DECLARED.findall(str(file.data))}

    def mended(header: re.Match[str]) -> str:
        result = "(.param .b64 unused) " if header[1] in declared else ""
        return f".visible .func {result}{header[1]}("

    return [file._replace(data=_DEFINED_VOID.sub(mended, str(file.data))) for file in files]


class Library:
    """Linked PTX, which Numba takes for a cubin. `cache=True` pickles it."""

    debug_build: Callable[[], CheckedKernel | None] | None = None

    def __init__(self, files: Sequence[InputFile]) -> None:
        self.files = files
        self.declared: Declarations | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in ("files", "declared")}

    @functools.cached_property
    def module(self) -> GpuModule:
        return process_gpu().load(self.files, self.declared)

    @property
    def handle(self) -> "Library":
        return self

    @property
    def code(self) -> bytes:
        raise unsupported("SASS, since it makes no machine code: inspect_asm() gives the PTX")

    def get_kernel(self, symbol: str) -> "Kernel":
        loaded = DRIVER.calling(self.module.kernel)(symbol)
        loaded.offer_debug_build(self.debug_build)
        return Kernel(loaded)


def load_module_image(original: Callable[..., Any], context: object, code: Any, *rest: Any) -> Any:
    """`create_module_ptx` loads PTX that was never linked."""
    return original(context, code if type(code) is Library else Linker(code).link("cubin"), *rest)


class Kernel:
    def __init__(self, loaded: GpuKernel) -> None:
        self.loaded, own = loaded, loaded.attributes
        self.handle = self._handle = self
        values = {
            "num_regs": own.registers,
            "const_size_bytes": own.constant_bytes,
            "local_size_bytes": own.local_bytes,
            "shared_size_bytes": own.shared_bytes,
            "max_threads_per_block": own.max_threads,
        }
        methods = {name: functools.partial(int, value) for name, value in values.items()}
        self.attributes = SimpleNamespace(**(values if CUDA_CORE_GE_1_0 else methods))


def launch(stream: object, config: Any, kernel: Kernel, *arguments: Any) -> None:
    try:
        _launch(config, kernel.loaded, arguments)
    except CudaAPIError as error:
        from cuda.core._utils.cuda_utils import CUDAError  # private, so not needed until now

        raise CUDAError(error.msg) from None


@DRIVER.calling
def _launch(config: Any, loaded: GpuKernel, arguments: Sequence[Any]) -> None:
    values = [
        _parameter_bytes(value, size)
        for value, size in zip(arguments, loaded.parameter_sizes, strict=True)
    ]
    loaded.launch(config.grid, config.block, config.shmem_size, values, Call().caller)


def _parameter_bytes(value: Any, size: int) -> bytes:
    """A GPU reads as many bytes as the kernel declares, whatever was passed."""
    if type(value) is not int:
        if isinstance(value, ctypes._SimpleCData | np.generic):
            data = value.tobytes() if isinstance(value, np.generic) else bytes(value)
            return data[:size].ljust(size, b"\0")
        if isinstance(value, float):
            return struct.pack("d", value)[:size]
        value = int(value or 0)
    return int(value & Type.u64.mask).to_bytes(8, "little")[:size]


def device_view(
    value: Any, stream: object = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[Any, bool]:
    """An argument in device memory, and whether it had to be copied there."""
    if getattr(value, "__cuda_memory__", False):
        return value._strided_memory_view_shim, False
    array, is_copy = devicearray.auto_device(value, 0, copy, user_explicit)
    view = array._strided_memory_view_shim
    fields = {name: getattr(view, name) for name in view.__slots__}
    return SimpleNamespace(**fields, owner=array), is_copy  # the owner keeps it allocated


def host_view(value: Any, stream_ptr: object) -> Any:
    """Where to copy an argument back to. Numba would do so even for a file mapped read-only."""
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    return SimpleNamespace(ptr=DISCARDED if is_read_only else host_pointer(value))
