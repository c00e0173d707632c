"""Triton's backend for the emulated GPU: NVIDIA's compiler as far as PTX, and a driver."""

import functools
import re
import tempfile
import time
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends import Backend, backends
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import ty_to_cpp
from triton.language.semantic import TritonSemantic

from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.triton.launcher import TritonLauncher
from atlasasm.emulator.triton.program_order import with_barriers
from atlasasm.isa.cuda import TRITON_COMMENT
from atlasasm.isa.limits import MAX_BLOCK_LANES, WARP_SIZE
from atlasasm.runtime.errors import launch_fault
from atlasasm.support.diagnostics import SourceFile
from atlasasm.support.version import VERSION

# The highest capability at which Triton uses no instruction of the tensor cores, even `ldmatrix`.
_TARGET = GPUTarget("cuda", 70, WARP_SIZE)
_PTX_VERSION = 86  # or Triton would ask ptxas for it
_STAGE = "emulated"  # the last one, in place of `cubin`
_INLINE_ASSEMBLY = re.compile("// begin inline asm.*?// end inline asm", re.DOTALL)
_REGISTERS = 32  # programs divide by this number to estimate occupancy

# Triton's name for each of the device's attributes, with its number in CUDA.
_ATTRIBUTES = {
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
    "sm_clock_rate": 13,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
}


def install() -> None:
    backends["nvidia"] = Backend(EmulatedCompiler, EmulatedDriver)
    triton.runtime.driver.set_active(EmulatedDriver())
    if triton.knobs.compilation.store_binary_only:  # that would keep only a cubin
        triton.knobs.compilation.store_binary_only = False
    TritonSemantic.dot = functools.partialmethod(_dot, TritonSemantic.dot)


def _dot(
    semantic: Any, original: Any, a: Any, b: Any, total: Any, *args: Any, **options: Any
) -> Any:
    """Without tensor cores Triton's compiler fails on an int8 product, but not on an int32 one."""
    result = original(semantic, a, b, total, *args, **options)  # it checks the operands
    if not a.dtype.is_int8() or semantic.builder.options.arch != f"sm{_TARGET.arch}":
        return result
    start = semantic.full(result.type.shape, 0, tl.int32) if total is None else total
    handles = (semantic.cast(x, tl.int32).handle for x in (a, b, start))
    return tl.tensor(semantic.builder.create_dot(*handles, ir.INPUT_PRECISION.IEEE, 0), result.type)


class EmulatedCompiler(CUDABackend):  # type: ignore[misc]
    """For another target than ours it is NVIDIA's, so a program can still compile for a GPU."""

    def __new__(cls, target: GPUTarget) -> Any:
        return super().__new__(cls) if target == _TARGET else CUDABackend(target)

    def __init__(self, target: GPUTarget) -> None:
        super().__init__(target)
        self.binary_ext = _STAGE

    def hash(self) -> str:
        """It is part of every key in Triton's cache, so a real GPU never finds our entries."""
        return f"atlasasm-{VERSION}-{self.target.arch}"

    def parse_options(self, options: dict[str, Any]) -> Any:
        version = options.get("ptx_version") or _PTX_VERSION
        return super().parse_options(options | {"ptx_version": version})

    def make_llir(self, module: Any, *args: Any) -> Any:
        """Triton parses its IR only from a file."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".ttgir") as file:
            file.write(with_barriers(str(module)))
            file.flush()
            ordered = ir.parse_mlir_module(file.name, module.context)
        ordered.context = module.context
        return super().make_llir(ordered, *args)

    def make_ptx(self, code: str, metadata: object, options: object, capability: int) -> Any:
        """For an older GPU, an atomic on a bf16 takes four bytes, and may overrun its array."""
        return super().make_ptx(code, metadata, options, 90)

    def add_stages(self, stages: dict[str, Any], *args: Any) -> None:
        super().add_stages(stages, *args)
        del stages["cubin"]
        stages[_STAGE] = _finished


def _finished(ptx: str, _metadata: object) -> bytes:
    """The PTX's lines keep their numbers."""
    # LLVM counts the lines of inline assembly as the source's, which misplaces every `tl.load`.
    ptx = _INLINE_ASSEMBLY.sub(lambda match: match[0].replace("\t.loc\t", "\t// .loc\t"), ptx)
    return f"{TRITON_COMMENT} {ptx}".encode()


class EmulatedDriver(DriverBase):  # type: ignore[misc]
    launcher_cls = TritonLauncher

    def __init__(self) -> None:
        self.utils = _DriverCalls()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return _TARGET

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise launch_fault("DeviceError", f"there is one emulated GPU, so no device {device}")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(int(_TARGET.arch), 10)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, type_: str) -> str:
        return str(ty_to_cpp(type_))

    def get_device_interface(self) -> "type[_DeviceInterface]":
        return _DeviceInterface

    def get_benchmarker(self) -> Callable[..., Any]:
        do_bench: Callable[..., Any] = triton.testing.do_bench
        return do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no L2 cache to flush between runs."""

    def clear_cache(self, cache: None) -> None:
        pass


class _DriverCalls:
    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        return {name: process_gpu().device.attribute(x) for name, x in _ATTRIBUTES.items()}

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """The module and the function, both the PTX; registers, spills and the most threads."""
        if not binary.startswith(TRITON_COMMENT.encode()):
            message = f"{name} was compiled for another target than the emulated GPU's"
            hint = "give triton.compile no target, or driver.active.get_current_target()"
            raise launch_fault("UnsupportedOperation", message, hint=hint)
        ptx = SourceFile(f"{name}.ptx", binary.decode())
        return ptx, ptx, _REGISTERS, 0, MAX_BLOCK_LANES

    def unload_module(self, module: object) -> None:
        """It goes with its last reference."""

    def set_printf_fifo_size(self, size: int) -> None:
        """The log of prints has a limit of its own."""


class _DeviceInterface:
    """What `triton.testing` uses of `torch.cuda`. Every launch has ended when it returns."""

    class Event:
        def __init__(self, enable_timing: bool = False) -> None:
            self._seconds = 0.0

        def record(self, stream: object = None) -> None:
            self._seconds = time.perf_counter()

        def synchronize(self) -> None:
            pass

        def elapsed_time(self, end: "_DeviceInterface.Event") -> float:
            return 1000 * (end._seconds - self._seconds)

    @staticmethod
    def synchronize(device: object = None) -> None:
        pass

    @staticmethod
    def current_device() -> int:
        return 0
