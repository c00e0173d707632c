"""Allocating and freeing memory of every kind, and questions about pointers."""

from atlasasm.emulator.cudart.api.devices import check_device
from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.handles import Pool
from atlasasm.emulator.cudart.host_memory import address_for_host, is_managed
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, Unsupported, check_range
from atlasasm.emulator.errors import CudaError
from atlasasm.emulator.handles import END_OF_HOST
from atlasasm.emulator.memory import Allocation

_PITCH_ALIGNMENT = 512
_MEMORY_TYPES = {"pinned": 1, "device": 2, "variable": 2}
_MANAGED_TYPE = 3
_NO_DEVICE = -2
_CPU, _DEVICE_LOCATION = -1, 1
_RELEASE_THRESHOLD = 4  # a pool's attribute of 8 bytes; those before it are ints


@call("Q Q")
def cudaMalloc(rt: Runtime, out: int, size: int) -> None:
    """It writes to the program just once, since each round trip takes longer than allocating."""
    try:
        pointer = size and rt.gpu.memory.allocate(size, rt.site()).pointer
    except CudaError:
        rt.host.put(out, "Q", 0)
        raise
    try:
        rt.host.put(out, "Q", pointer)
    except CallError:
        if pointer:
            rt.gpu.memory.free(pointer, rt.call.name)
        raise


def _allocate_rows(rt: Runtime, out: int, width: int, rows: int) -> int:
    pitch = width + -width % _PITCH_ALIGNMENT
    cudaMalloc(rt, out, pitch * rows)
    return pitch % 2**64


@call("Q Q Q Q")
def cudaMallocPitch(rt: Runtime, out: int, pitch_out: int, width: int, height: int) -> None:
    rt.host.put(pitch_out, "Q", _allocate_rows(rt, out, width, height))


@call("Q 3Q")
def cudaMalloc3D(rt: Runtime, out: int, width: int, height: int, depth: int) -> None:
    rt.host.put(out + 8, "3Q", _allocate_rows(rt, out, width, height * depth), width, height)


@call("Q Q I")
def cudaMallocManaged(rt: Runtime, out: int, size: int, flags: int) -> None:
    rt.host.put(out, "Q", 0)
    check_range("the size", size, 1)
    check_range("the flags", flags, 1, 2)
    rt.host.put(out, "Q", address_for_host(rt.memory.allocate_managed(size, rt.site())))


@call("Q Q I")
@call("Q Q", "cudaMallocHost")
def cudaHostAlloc(rt: Runtime, out: int, size: int, flags: int = 0) -> None:
    rt.host.put(out, "Q", 0)
    check_range("the flags", flags, 0, 7)
    if size:
        address = address_for_host(rt.memory.allocate_pinned(size, rt.site()))
        rt.memory.flags[address] = flags
        rt.host.put(out, "Q", address)


def _check_origin(rt: Runtime, pointer: int, is_pinned: bool) -> None:
    """Each kind of memory has its own call to free it."""
    found = rt.memory.find(pointer)
    if not found or found.kind == "variable":
        return
    is_registered = found.host_address in rt.memory.registered
    if is_registered or (found.kind == "pinned") != is_pinned:
        right = "cudaFree" if is_pinned else "cudaFreeHost"
        message = f"the pointer is to {found.kind} memory, from {found.origin}"
        hint = f"use {'cudaHostUnregister' if is_registered else right}"
        raise CallError(Status.InvalidValue, message, hint)


@call("Q")
def cudaFree(rt: Runtime, pointer: int) -> None:
    if pointer:
        _check_origin(rt, pointer, is_pinned=False)
        rt.memory.free(pointer, rt.site())


@call("Q")
def cudaFreeHost(rt: Runtime, pointer: int) -> None:
    if pointer:
        _check_origin(rt, pointer, is_pinned=True)
        rt.memory.free(pointer, rt.site())


@call("Q Q I")
def cudaHostRegister(rt: Runtime, address: int, size: int, flags: int) -> None:
    check_range("the size", size, 1)
    check_range("the flags", flags, 0, 15)
    rt.memory.register(address, size, rt.site())
    rt.memory.flags[address] = flags


@call("Q")
def cudaHostUnregister(rt: Runtime, address: int) -> None:
    rt.memory.unregister(address, rt.site())


def _seen_by_host(rt: Runtime, pointer: int) -> Allocation:
    found = rt.memory.find(pointer)
    if not found or not found.host_address:
        message = f"{pointer:#x} is not in pinned memory"
        raise CallError(Status.InvalidValue, message, "use cudaHostAlloc or cudaHostRegister")
    return found


def _both_pointers(rt: Runtime, allocation: Allocation, pointer: int) -> tuple[int, int]:
    """The same place as kernels see it, and as the host does, if it does."""
    host = allocation.host_address or 0
    offset = pointer - (host if pointer < END_OF_HOST else allocation.pointer)
    if region := rt.memory.registered.get(host):
        region.is_exposed = True
    return allocation.pointer + offset, host and host + offset


@call("Q Q I")
def cudaHostGetDevicePointer(rt: Runtime, out: int, pointer: int, flags: int) -> None:
    check_range("the flags", flags, 0, 0)
    rt.host.put(out, "Q", _both_pointers(rt, _seen_by_host(rt, pointer), pointer)[0])


@call("Q Q")
def cudaHostGetFlags(rt: Runtime, out: int, pointer: int) -> None:
    rt.host.put(out, "I", rt.memory.flags.get(address_for_host(_seen_by_host(rt, pointer)), 0))


@call("Q Q")
def cudaPointerGetAttributes(rt: Runtime, out: int, pointer: int) -> None:
    layout = "iiQQ64x" if rt.version >= 13 else "iiQQ"
    if found := rt.memory.find(pointer):
        type_ = _MANAGED_TYPE if is_managed(found) else _MEMORY_TYPES[found.kind]
        rt.host.put(out, layout, type_, 0, *_both_pointers(rt, found, pointer))
    else:
        rt.host.put(out, layout, 0, _NO_DEVICE, 0, pointer)


@call("Q Q")
def cudaMemGetInfo(rt: Runtime, free_out: int, total_out: int) -> None:
    for out, size in (free_out, rt.gpu.memory.available), (total_out, rt.gpu.device.total_memory):
        if out:
            rt.host.put(out, "Q", size)


# Managed memory is in one place, so hints about where to keep it are only checked.


def _check_managed(rt: Runtime, pointer: int, size: int) -> None:
    found = rt.memory.find(pointer)
    if not found or not is_managed(found):
        raise CallError(Status.InvalidValue, f"{pointer:#x} is not in managed memory")
    rt.gpu.memory.span(pointer, size, rt.call.name)


def _takes_location(rt: Runtime) -> bool:
    """In place of a device's number."""
    return rt.version >= 13 or rt.call.name.endswith("_v2")


def _check_place(rt: Runtime, kind: int, number: int) -> None:
    """CUDA 12 passes just a device's number where CUDA 13 passes the two ints of a location."""
    if _takes_location(rt):
        check_device(number if kind == _DEVICE_LOCATION else 0)
    elif kind != _CPU:
        check_device(kind)


@call("Q Q 2i Q Q", "cudaMemPrefetchAsync cudaMemPrefetchAsync_v2")
def prefetch(rt: Runtime, pointer: int, size: int, kind: int, number: int, *last: int) -> None:
    _check_managed(rt, pointer, size)
    _check_place(rt, kind, number)
    rt.submit(last[1] if _takes_location(rt) else last[0])


@call("Q Q i 2i", "cudaMemAdvise cudaMemAdvise_v2")
def advise(rt: Runtime, pointer: int, size: int, advice: int, kind: int, number: int) -> None:
    _check_managed(rt, pointer, size)
    if check_range("a cudaMemoryAdvise", advice, 1, 6) in (3, 5, 6):  # the others ignore the place
        _check_place(rt, kind, number)


@call("Q Q Q")
def cudaStreamAttachMemAsync(rt: Runtime, stream: int, pointer: int, size: int) -> None:
    _check_managed(rt, pointer, size)
    rt.submit(stream)


# Pools hold no memory: each allocation from one is a buffer of its own, so that it is checked.


def _check_not_captured(rt: Runtime, stream: int) -> None:
    if rt.stream(stream).capture:
        raise Unsupported("is not supported in a graph", "allocate and free outside the capture")


@call("Q Q Q")
def cudaMallocAsync(rt: Runtime, out: int, size: int, stream: int) -> None:
    _check_not_captured(rt, stream)
    cudaMalloc(rt, out, size)


@call("Q Q Q Q")
def cudaMallocFromPoolAsync(rt: Runtime, out: int, size: int, pool: int, stream: int) -> None:
    rt.handles.get(pool, Pool)
    cudaMallocAsync(rt, out, size, stream)


@call("Q Q")
def cudaFreeAsync(rt: Runtime, pointer: int, stream: int) -> None:
    _check_not_captured(rt, stream)
    cudaFree(rt, pointer)


def _default_pool(rt: Runtime) -> int:
    if "default" not in rt.context.pools:
        rt.context.pools["default"] = rt.handles.add(Pool())
    return rt.context.pools["default"]


@call("Q i")
def cudaDeviceGetDefaultMemPool(rt: Runtime, out: int, device: int) -> None:
    check_device(device)
    rt.host.put(out, "Q", _default_pool(rt))


@call("Q i")
def cudaDeviceGetMemPool(rt: Runtime, out: int, device: int) -> None:
    check_device(device)
    rt.host.put(out, "Q", rt.context.pools.get("current") or _default_pool(rt))


@call("i Q")
def cudaDeviceSetMemPool(rt: Runtime, device: int, pool: int) -> None:
    check_device(device)
    rt.handles.get(pool, Pool)
    rt.context.pools["current"] = pool


@call("Q Q")
def cudaMemPoolCreate(rt: Runtime, out: int, properties: int) -> None:
    kind, device = rt.host.get(properties, "8xii")
    if kind != _DEVICE_LOCATION:
        raise Unsupported("supports only pools of device memory", "use cudaMallocHost")
    check_device(device)
    rt.host.put(out, "Q", rt.handles.add(Pool()))


@call("Q")
def cudaMemPoolDestroy(rt: Runtime, pool: int) -> None:
    if pool == _default_pool(rt):
        raise CallError(Status.InvalidValue, "the default pool cannot be destroyed")
    rt.handles.remove(pool, Pool)
    if rt.context.pools.get("current") == pool:
        del rt.context.pools["current"]


@call("Q")
def cudaMemPoolTrimTo(rt: Runtime, pool: int) -> None:
    rt.handles.get(pool, Pool)


def _pool_default(attribute: int) -> bytes:
    if check_range("a cudaMemPoolAttr", attribute, 1, 8) > _RELEASE_THRESHOLD:
        raise Unsupported("does not support a pool's statistics", "use cudaMemGetInfo")
    return bytes(8) if attribute == _RELEASE_THRESHOLD else (1).to_bytes(4, "little")


@call("Q i Q")
def cudaMemPoolSetAttribute(rt: Runtime, pool: int, attribute: int, value: int) -> None:
    data = rt.host.read(value, len(_pool_default(attribute)))
    rt.handles.get(pool, Pool).attributes[attribute] = data


@call("Q i Q")
def cudaMemPoolGetAttribute(rt: Runtime, pool: int, attribute: int, out: int) -> None:
    rt.host.write(
        out, rt.handles.get(pool, Pool).attributes.get(attribute, _pool_default(attribute))
    )
