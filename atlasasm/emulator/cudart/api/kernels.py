"""Launches, the attributes of kernels, and occupancy."""

import bisect
import functools
import math

from atlasasm.emulator.cudart.api.streams import cudaEventRecord
from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, Unsupported, check_range
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.properties import MULTIPROCESSORS
from atlasasm.runtime.launch import Triple

_MAX_DYNAMIC_SHARED, _CARVEOUT = 8, 9  # of `cudaFuncAttribute`; the rest are about clusters
_COOPERATIVE, _CLUSTER_SIZE, _EVENTS = 2, 4, (7, 12)  # of `cudaLaunchAttributeID`
_LAUNCH_ATTRIBUTE_BYTES = 72
_NO_CLUSTERS = "does not support clusters", "use a kernel for compute capability 8.0"


def _kernel_at(rt: Runtime, address: int) -> GpuKernel:
    return rt.registry.kernel(rt.registry.function(address))


def _launch_mirrored(
    rt: Runtime, kernel: GpuKernel, grid: Triple, block: Triple, shared: int, values: list[bytes]
) -> None:
    if rt.memory.registered:
        with rt.memory.mirroring(values):
            rt.launch(kernel, grid, block, shared, values)
    else:
        rt.launch(kernel, grid, block, shared, values)


def _launch(
    rt: Runtime, address: int, grid: Triple, block: Triple, arguments: int, shared: int, stream: int
) -> None:
    function = rt.registry.function(address)
    kernel = function.kernel or rt.registry.kernel(function)
    data = rt.attached
    if function.slices and not data:
        if not arguments:
            raise CallError(Status.InvalidValue, f"the array of {kernel.name}'s arguments is null")
        data = rt.host.read_arguments(address, kernel.parameter_sizes, arguments)
    values = [data[part] for part in function.slices]
    rt.submit(stream, functools.partial(_launch_mirrored, rt, kernel, grid, block, shared, values))


@call("Q 3I 3I Q Q Q", "cudaLaunchKernel __cudaLaunchKernel", kernel=(0, 3))
def launch(rt: Runtime, address: int, *x: int) -> None:
    _launch(rt, address, (x[0], x[1], x[2]), (x[3], x[4], x[5]), x[6], x[7], x[8])


def _check_resident(rt: Runtime, address: int, sizes: tuple[int, ...], shared: int) -> None:
    """`sizes` starts with a grid and a block."""
    blocks, threads = math.prod(sizes[:3]), math.prod(sizes[3:6])
    most = threads and MULTIPROCESSORS * _kernel_at(rt, address).active_blocks(threads, shared)
    if blocks > most > 0:  # with no room for one block, the launch itself says why
        message = f"only {most:,} blocks can run at once, and the grid has {blocks:,}"
        raise CallError(Status.CooperativeLaunchTooLarge, message)


@call("Q 3I 3I Q Q Q", kernel=(0, 3))
def cudaLaunchCooperativeKernel(rt: Runtime, address: int, *words: int) -> None:
    _check_resident(rt, address, words, words[7])
    launch(rt, address, *words)


@call("Q Q Q", kernel=(1, 2))
def cudaLaunchKernelExC(rt: Runtime, config: int, address: int, arguments: int) -> None:
    *sizes, shared, stream, attributes, count = rt.host.get(config, "6I Q Q Q I")
    events = []
    for index in range(count):
        kind, x, y, z = rt.host.get(attributes + index * _LAUNCH_ATTRIBUTE_BYTES, "i4x3I")
        if kind == _CLUSTER_SIZE and max(x, y, z) > 1:
            raise Unsupported(*_NO_CLUSTERS)
        if kind == _COOPERATIVE and x:
            _check_resident(rt, address, tuple(sizes), shared)
        if kind in _EVENTS:
            events.append(y << 32 | x)
    launch(rt, address, *sizes, arguments, shared, stream)
    for event in events:
        cudaEventRecord(rt, event, stream)


@call("Q Q", "cudaGetKernel cudaGetFuncBySymbol")
def get_kernel(rt: Runtime, out: int, address: int) -> None:
    """A kernel's handle is the address of its host function."""
    rt.registry.function(address)
    rt.host.put(out, "Q", address)


@call("Q Q")
def cudaFuncGetAttributes(rt: Runtime, out: int, address: int) -> None:
    x = _kernel_at(rt, address).attributes
    sizes = x.shared_bytes, x.constant_bytes, x.local_bytes
    numbers = x.max_threads, x.registers, x.ptx_version, x.binary_version, 0, x.max_dynamic_shared
    rt.host.put(out, "3Q 7i 92x", *sizes, *numbers, rt.registry.function(address).carveout)


@call("Q i i", "cudaFuncSetAttribute cudaKernelSetAttributeForDevice")
def set_attribute(rt: Runtime, address: int, attribute: int, value: int) -> None:
    if check_range("a cudaFuncAttribute", attribute, 8, 15) == _MAX_DYNAMIC_SHARED:
        _kernel_at(rt, address).set_max_dynamic_shared(value)
    elif attribute == _CARVEOUT:
        rt.registry.function(address).carveout = check_range("the carveout", value, -1, 100)
    elif value:
        raise Unsupported(*_NO_CLUSTERS)


@call("Q i")
def cudaFuncSetCacheConfig(rt: Runtime, address: int, config: int) -> None:
    rt.registry.function(address)
    check_range("a cudaFuncCache", config, 0, 3)


@call("Q i")
def cudaFuncSetSharedMemConfig(rt: Runtime, address: int, config: int) -> None:
    rt.registry.function(address)
    check_range("a cudaSharedMemConfig", config, 0, 2)


@call("Q Q")
def cudaFuncGetName(rt: Runtime, out: int, address: int) -> None:
    rt.host.put(out, "Q", rt.registry.function(address).name_at)


@call("Q Q i Q")
@call("Q Q i Q", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    rt: Runtime, out: int, address: int, threads: int, shared: int
) -> None:
    check_range("the block's size", threads, 1)
    rt.host.put(out, "i", _kernel_at(rt, address).active_blocks(threads, shared))


@call("Q Q i i")
def cudaOccupancyAvailableDynamicSMemPerBlock(
    rt: Runtime, out: int, address: int, blocks: int, threads: int
) -> None:
    kernel = _kernel_at(rt, address)
    check_range("the block's size", threads, 1)
    check_range("the number of blocks", blocks, 1, kernel.active_blocks(threads, 0))
    sizes = range(kernel.attributes.max_dynamic_shared + 1)
    end = bisect.bisect(sizes, False, key=lambda x: kernel.active_blocks(threads, x) < blocks)
    rt.host.put(out, "Q", end - 1)
