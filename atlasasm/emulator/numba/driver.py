"""The functions of CUDA's driver that numba-cuda calls. They return what `cuda.bindings` does,
without the status.

Every call finishes before it returns, so a stream is only a number.
"""

import collections
import functools
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, SupportsInt

from cuda.bindings import driver as binding
from numba.cuda.cudadrv.driver import CudaAPIError

from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.memory import Allocation, MemoryKind
from atlasasm.emulator.python_calls import Call
from atlasasm.runtime.arrays import Array, address_of
from atlasasm.runtime.cuda_pointers import memory_at
from atlasasm.support.errors import AtlasError

CONTEXT = binding.CUcontext(1)
DISCARDED = -1  # an address of the host to which nothing is copied

_VERSION = 13000
_FIRST_HANDLE = 16  # lower ones are the default streams


def unsupported(what: str) -> AtlasError:
    return AtlasError("UnsupportedOperation", f"atlasasm's emulated GPU does not support {what}")


class _Contexts(threading.local):
    depth = 0  # how often the thread has pushed the one context


class Driver:
    def __init__(self) -> None:
        self._contexts = _Contexts()
        self._handles = itertools.count(_FIRST_HANDLE)
        self._events: dict[int, float | None] = {}  # when each was last recorded
        self._untimed: set[int] = set()
        self._freed: collections.deque[int] = collections.deque()
        self._live: set[int] = set()

    def function(self, name: str) -> Callable[..., Any]:
        """A function by its name in the driver."""
        getattr(binding, name)  # an AttributeError, as Numba's own driver gives
        if name in _NO_EFFECT:
            return functools.wraps(getattr(binding, name))(lambda *_: ())
        if method := getattr(self, name, None):
            return method if name in _FINALISERS else self.calling(method)
        is_async = name.endswith("Async") and hasattr(self, name.removesuffix("Async"))
        if is_async:
            plain = self.function(name.removesuffix("Async"))
            return lambda *arguments: plain(*arguments[:-1])

        def refuse(*_: object) -> None:
            topic = "sharing memory between processes, " * name.startswith("cuIpc")
            raise unsupported(f"{topic}the driver's {name}")

        return refuse

    def calling(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """It raises Numba's exception where CUDA refuses the call."""

        @functools.wraps(method)
        def call(*arguments: Any) -> Any:
            try:
                if self._freed:
                    self._finish_freeing()
                return method(*arguments)
            except CudaError as error:
                is_drivers = error.code != ErrorCode.InvalidConfiguration
                code = binding.CUresult(error.code if is_drivers else ErrorCode.InvalidValue)
                raise CudaAPIError(code, f"{code.name}: {error.message}") from None

        return call

    def _finish_freeing(self) -> None:
        gpu = process_gpu()
        with gpu.lock:
            while self._freed:
                gpu.memory.free(self._freed.popleft(), "Numba's garbage collection")

    # The device and its context

    def cuDriverGetVersion(self) -> int:
        return _VERSION

    def cuDeviceGetCount(self) -> int:
        return 1

    def cuDeviceGetAttribute(self, attribute: SupportsInt, device: object) -> int:
        return process_gpu().device.attribute(int(attribute))

    def cuDeviceCanAccessPeer(self, device: object, peer: object) -> int:
        return 0

    def cuDevicePrimaryCtxRetain(self, device: object) -> Any:
        return CONTEXT

    def cuCtxGetCurrent(self) -> Any:
        return CONTEXT if self._contexts.depth else binding.CUcontext(0)

    def cuCtxGetDevice(self) -> Any:
        return binding.CUdevice(0)

    def cuCtxPushCurrent(self, context: object) -> None:
        self._contexts.depth += 1

    def cuCtxPopCurrent(self) -> Any:
        self._contexts.depth = max(self._contexts.depth - 1, 0)
        return CONTEXT

    # Memory

    def cuMemGetInfo(self) -> tuple[int, int]:
        gpu = process_gpu()
        return gpu.memory.available, gpu.device.total_memory

    def cuMemAlloc(self, size: int) -> Any:
        if size <= 0:
            raise CudaError(ErrorCode.InvalidValue, f"{Call()} asks for {size} bytes")
        pointer = process_gpu().memory.allocate(int(size), Call()).pointer
        self._live.add(pointer)
        return binding.CUdeviceptr(pointer)

    def cuMemAllocManaged(self, size: int, flags: int) -> Any:
        return binding.CUdeviceptr(self._share(_new_memory(size), "managed"))

    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        return self._share(_new_memory(size), "pinned")

    def cuMemHostRegister(self, address: int, size: int, flags: int) -> None:
        if address in self._live:
            code = binding.CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
            raise CudaAPIError(code, f"{code.name}: {Call()} pins memory that is pinned")
        self._share(_host_bytes(address, size), "pinned")

    def _share(self, data: Array, kind: MemoryKind) -> int:
        address = address_of(data)
        process_gpu().memory.adopt(data, kind, Call(), address)
        self._live.add(address)
        return address

    def cuMemFree(self, pointer: SupportsInt) -> None:
        """The garbage collector may call this in the middle of anything, so the next call frees."""
        if int(pointer) not in self._live:
            code = binding.CUresult.CUDA_ERROR_INVALID_VALUE
            raise CudaAPIError(code, f"{code.name}: no allocation starts at {int(pointer):#x}")
        self._live.remove(int(pointer))
        self._freed.append(int(pointer))

    cuMemFreeHost = cuMemHostUnregister = cuMemFree

    def cuMemHostGetDevicePointer(self, address: int, flags: int) -> Any:
        found = _allocation(address)
        return binding.CUdeviceptr(found.pointer + found.offset_of(address))

    def cuMemGetAddressRange(self, pointer: SupportsInt) -> tuple[Any, int]:
        found = _allocation(int(pointer))
        return binding.CUdeviceptr(int(pointer) - found.offset_of(int(pointer))), len(found.data)

    def cuPointerGetAttribute(self, attribute: Any, pointer: SupportsInt) -> Any:
        if attribute != binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
            raise unsupported(f"cuPointerGetAttribute with {attribute.name}")
        return self.cuMemHostGetDevicePointer(int(pointer), 0)

    def cuMemcpyHtoD(self, to: SupportsInt, from_: SupportsInt, size: int) -> None:
        if size:
            target = process_gpu().memory.writing(int(to), size, Call())
            target[:] = _host_bytes(int(from_), size)

    def cuMemcpyDtoH(self, to: SupportsInt, from_: SupportsInt, size: int) -> None:
        if size and to != DISCARDED:
            source = process_gpu().memory.reading(int(from_), size, Call())
            _host_bytes(int(to), size)[:] = source

    def cuMemcpyDtoD(self, to: SupportsInt, from_: SupportsInt, size: int) -> None:
        if size:
            process_gpu().memory.copy(int(to), int(from_), size, Call())

    def cuMemsetD8(self, pointer: SupportsInt, byte: int, size: int) -> None:
        if size:
            process_gpu().memory.fill(int(pointer), byte & 0xFF, size, Call())

    # Streams and events

    def cuStreamCreate(self, flags: int) -> Any:
        return binding.CUstream(next(self._handles))

    def cuEventCreate(self, flags: int) -> Any:
        handle = next(self._handles)
        self._events[handle] = None
        if flags & binding.CUevent_flags.CU_EVENT_DISABLE_TIMING:
            self._untimed.add(handle)
        return binding.CUevent(handle)

    def cuEventDestroy(self, event: SupportsInt) -> None:
        self._events.pop(int(event), None)
        self._untimed.discard(int(event))

    def cuEventRecord(self, event: SupportsInt, stream: object) -> None:
        if int(event) not in self._untimed:
            self._events[int(event)] = time.perf_counter()

    def cuEventElapsedTime(self, start: SupportsInt, end: SupportsInt) -> float:
        first, last = self._events.get(int(start)), self._events.get(int(end))
        if first is None or last is None:
            message = "both events must have been made with timing, and recorded"
            raise CudaError(ErrorCode.InvalidResourceHandle, message)
        return 1000 * (last - first)

    # Modules and kernels, whose handles are the objects of `core`

    def cuLibraryGetGlobal(self, library: Any, symbol: bytes) -> tuple[Any, int]:
        variable = library.module.variable(symbol.decode())
        return binding.CUdeviceptr(variable.pointer), len(variable.data)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(
        self, kernel: Any, block_size: int, shared: int, flags: int = 0
    ) -> int:
        return int(kernel.loaded.active_blocks(block_size, shared))

    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = (
        cuOccupancyMaxActiveBlocksPerMultiprocessor
    )

    def cuKernelSetAttribute(self, attribute: Any, value: int, kernel: Any, device: object) -> None:
        """The other attributes only tune a GPU."""
        largest = binding.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if attribute == largest:
            kernel.loaded.set_max_dynamic_shared(value)


_NO_EFFECT = frozenset([
    "cuInit", "cuCtxSynchronize", "cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset",
    "cuStreamDestroy", "cuStreamQuery", "cuStreamSynchronize", "cuStreamWaitEvent",
    "cuEventQuery", "cuEventSynchronize", "cuLibraryUnload", "cuKernelSetCacheConfig",
    "cuMemAdvise", "cuMemPrefetchAsync", "cuProfilerStart", "cuProfilerStop",
])  # fmt: skip
_FINALISERS = ("cuMemFree", "cuMemFreeHost", "cuMemHostUnregister", "cuEventDestroy")

DRIVER = Driver()


def _new_memory(size: int) -> Array:
    return process_gpu().memory.new_bytes(int(size), Call())


def _host_bytes(address: int, size: int) -> Array:
    return memory_at(address, size, None)


def _allocation(pointer: int) -> Allocation:
    if found := process_gpu().memory.find(pointer):
        return found
    raise CudaError(ErrorCode.InvalidValue, f"{Call()}: {pointer:#x} is in no allocation")
