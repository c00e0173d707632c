"""Devices, their properties and settings, and versions. There is one device, number 0."""

import re
from typing import Any

from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.device_struct import packed_properties
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, check_range

_VERSIONS = {12: 12090, 13: 13000}
_MAP_HOST = 8  # a device flag that is always set
# By `cudaLimit`: stack, printf buffer, heap, launch depth, pending launches, L2 fetches, kept L2.
_DEFAULT_LIMITS = (1024, 1 << 20, 8 << 20, 2, 2048, 64, 0)


def check_device(device: int) -> None:
    if device:
        raise CallError(Status.InvalidDevice, f"there is no device {device}, only device 0")


@call("Q", kind="query")
def cudaGetDeviceCount(rt: Runtime, out: int) -> None:
    rt.host.put(out, "i", 1)


@call("Q", "cudaGetDevice cudaChooseDevice", "query")
def get_device(rt: Runtime, out: int) -> None:
    rt.host.put(out, "i", 0)


@call("i", "cudaSetDevice cudaInitDevice", "query")
def set_device(rt: Runtime, device: int) -> None:
    check_device(device)


@call("Q i", kind="query")
def cudaSetValidDevices(rt: Runtime, devices: int, count: int) -> None:
    check_range("the number of devices", count, 0, 1)
    if count:
        check_device(*rt.host.get(devices, "i"))


@call("Q i", "cudaGetDeviceProperties cudaGetDeviceProperties_v2", "query")
def get_properties(rt: Runtime, out: int, device: int) -> None:
    check_device(device)
    rt.host.write(out, packed_properties(rt.gpu.device.properties, rt.version))


@call("Q i i", kind="query")
def cudaDeviceGetAttribute(rt: Runtime, out: int, attribute: int, device: int) -> None:
    check_device(device)
    rt.host.put(out, "i", rt.gpu.device.attribute(attribute))


def _pci_address(rt: Runtime) -> tuple[Any, ...]:
    return tuple(rt.gpu.device.properties.get(f"pci{x}ID", 0) for x in ("Domain", "Bus", "Device"))


@call("Q i i", kind="query")
def cudaDeviceGetPCIBusId(rt: Runtime, out: int, room: int, device: int) -> None:
    check_device(device)
    check_range("the length", room, 1)
    text = "{:04X}:{:02X}:{:02X}.0".format(*_pci_address(rt))
    rt.host.write(out, text[: room - 1].encode() + b"\0")


@call("Q Q", kind="query")
def cudaDeviceGetByPCIBusId(rt: Runtime, out: int, text_at: int) -> None:
    rt.host.read(text_at, 1)
    text = rt.host.read_string(text_at)
    found = re.fullmatch(r"(?:([\da-f]+):)?([\da-f]+):([\da-f]+)(?:\.0)?", text.lower())
    if not found or tuple(int(x, 16) for x in found.groups("0")) != _pci_address(rt):
        raise CallError(Status.InvalidDevice, f"no device has the PCI address {text}")
    rt.host.put(out, "i", 0)


@call("Q", "cudaRuntimeGetVersion cudaDriverGetVersion", "query")
def get_version(rt: Runtime, out: int) -> None:
    rt.host.put(out, "i", _VERSIONS[rt.version])


@call("", "cudaDeviceSynchronize cudaThreadSynchronize")
def synchronize(rt: Runtime) -> None:
    rt.refuse_in_capture(rt.context.capturing, Status.StreamCaptureUnsupported, "synchronize")


@call("", "cudaDeviceReset cudaThreadExit", "query")
def reset(rt: Runtime) -> None:
    rt.reset()


@call("", "cudaProfilerStart cudaProfilerStop cudaCtxResetPersistingL2Cache")
def have_no_effect(rt: Runtime) -> None:
    """They change no result on a GPU either."""


@call("I")
def cudaSetDeviceFlags(rt: Runtime, flags: int) -> None:
    if flags > 0xFF or flags & 7 not in (0, 1, 2, 4):
        raise CallError(Status.InvalidValue, f"{flags:#x} is not a valid set of flags")
    rt.context.device_flags = flags


@call("Q", kind="query")
def cudaGetDeviceFlags(rt: Runtime, out: int) -> None:
    rt.host.put(out, "I", rt.context.device_flags | _MAP_HOST)


def _check_limit(limit: int) -> None:
    if limit not in range(len(_DEFAULT_LIMITS)):
        raise CallError(Status.UnsupportedLimit, f"{limit} is not a cudaLimit")


@call("i Q", "cudaDeviceSetLimit cudaThreadSetLimit")
def set_limit(rt: Runtime, limit: int, value: int) -> None:
    _check_limit(limit)
    rt.context.limits[limit] = value


@call("Q i", "cudaDeviceGetLimit cudaThreadGetLimit")
def get_limit(rt: Runtime, out: int, limit: int) -> None:
    _check_limit(limit)
    rt.host.put(out, "Q", rt.context.limits.get(limit, _DEFAULT_LIMITS[limit]))


@call("i", "cudaDeviceSetCacheConfig cudaThreadSetCacheConfig")
def set_cache_config(rt: Runtime, config: int) -> None:
    rt.context.cache_config = check_range("a cudaFuncCache", config, 0, 3)


@call("Q", "cudaDeviceGetCacheConfig cudaThreadGetCacheConfig")
def get_cache_config(rt: Runtime, out: int) -> None:
    rt.host.put(out, "i", rt.context.cache_config)


@call("i")
def cudaDeviceSetSharedMemConfig(rt: Runtime, config: int) -> None:
    check_range("a cudaSharedMemConfig", config, 0, 2)


@call("Q")
def cudaDeviceGetSharedMemConfig(rt: Runtime, out: int) -> None:
    """Banks have had four bytes since Maxwell, whatever a program asks for."""
    rt.host.put(out, "i", 1)


@call("Q i i", kind="query")
def cudaDeviceCanAccessPeer(rt: Runtime, out: int, device: int, peer: int) -> None:
    check_device(device or peer)
    rt.host.put(out, "i", 0)


@call("i", "cudaDeviceEnablePeerAccess cudaDeviceDisablePeerAccess")
@call("", "cudaDeviceGetP2PAttribute")
def use_peer(rt: Runtime, peer: int = 0) -> None:
    check_device(peer)
    raise CallError(Status.InvalidDevice, "device 0 is the only one, so it has no peer")
