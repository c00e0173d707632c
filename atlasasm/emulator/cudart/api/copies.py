"""Copies and fills in one, two and three dimensions, and those of variables."""

import functools
from typing import NamedTuple

import numpy as np

from atlasasm.emulator.cudart.api.devices import check_device
from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.host_memory import address_for_host
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, Unsupported
from atlasasm.emulator.handles import END_OF_HOST
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import counted

_KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_TO_DEVICE, _FROM_DEVICE, _WITHIN_DEVICE, _DEFAULT = 1, 2, 3, 4  # the first two are also its bits
_PIECE_BYTES = 16 << 20  # of what passes through a temporary array


class Rows(NamedTuple):
    """One side of a copy."""

    pointer: int
    pitch: int


def _is_only_on_device(rt: Runtime, pointer: int) -> bool:
    found = rt.memory.find(pointer)
    return pointer >= END_OF_HOST and not (found and found.host_address)


def _check_kind(rt: Runtime, to: int, from_: int, kind: int) -> None:
    """Pinned and managed memory may be on either side."""
    if kind not in range(len(_KINDS)):
        raise CallError(Status.InvalidMemcpyDirection, f"{kind} is not a cudaMemcpyKind")
    for role, pointer, bit in ("destination", to, _TO_DEVICE), ("source", from_, _FROM_DEVICE):
        if not pointer:
            raise CallError(Status.InvalidValue, f"the {role} is null")
        if kind == _DEFAULT:
            continue
        if kind & bit and pointer < END_OF_HOST and not rt.memory.find(pointer):
            place = "host"
        elif not kind & bit and _is_only_on_device(rt, pointer):
            place = "device"
        else:
            continue
        message = f"the kind is cudaMemcpy{_KINDS[kind]}, but the {role} is a {place} pointer"
        right = _is_only_on_device(rt, to) + 2 * _is_only_on_device(rt, from_)
        hint = f"the destination comes first, and these pointers need cudaMemcpy{_KINDS[right]}"
        is_swapped = {kind, right} == {_TO_DEVICE, _FROM_DEVICE}
        if place == "host" and not is_swapped and _holds_device_pointer(rt, pointer):
            hint = f"the {role} is the address of a device pointer: pass that pointer, with no &"
        raise CallError(Status.InvalidValue, message, hint)


def _holds_device_pointer(rt: Runtime, address: int) -> bool:
    try:
        return rt.memory.find(rt.host.get(address, "Q")[0]) is not None
    except CallError:
        return False


def _check_pitch(side: Rows, width: int) -> None:
    if side.pitch < width:
        message = f"a row of {counted(width, 'byte')} is wider than the pitch, {side.pitch:,}"
        raise CallError(Status.InvalidPitchValue, message)


def _check_extent(side: Rows, width: int, height: int) -> None:
    if side.pointer + side.pitch * (height - 1) + width >= END_OF_HOST:
        what = f"{counted(width * height, 'byte')} at {side.pointer:#x}"
        raise CallError(Status.InvalidValue, f"{what} run past the end of the host's memory")


def _copy(rt: Runtime, to: Rows, from_: Rows, width: int, height: int, site: object) -> None:
    memory = rt.gpu.memory
    target, source = rt.memory.plain_address(to.pointer), rt.memory.plain_address(from_.pointer)
    if target is None and source is None:
        if height == 1:
            memory.copy(to.pointer, from_.pointer, width, site)
        else:
            memory.copy_rows(*to, *from_, width, height, site)
    elif target is None:
        assert source is not None
        if height == 1:
            rt.host.read_into(memory.writing(to.pointer, width, site), source)
        else:
            _read_rows(rt, memory.writing_rows(*to, width, height, site), Rows(source, from_.pitch))
    elif source is None:
        if height == 1:
            rt.host.write(target, memory.reading(from_.pointer, width, site))
        else:
            rows = np.ascontiguousarray(memory.reading_rows(*from_, width, height, site))
            rt.host.write(target, rows, height, to.pitch)
    else:
        _copy_on_host(rt, Rows(target, to.pitch), Rows(source, from_.pitch), width, height)


def _read_rows(rt: Runtime, target: Array, source: Rows) -> None:
    packed = target if target.flags.c_contiguous else np.empty(target.shape, np.uint8)
    rt.host.read_into(packed, source.pointer, len(target), source.pitch)
    if packed is not target:
        target[...] = packed


def _copy_on_host(rt: Runtime, to: Rows, from_: Rows, width: int, height: int) -> None:
    _check_extent(to, width, height)
    _check_extent(from_, width, height)
    for row in range(height):
        for start in range(0, width, _PIECE_BYTES):
            size = min(_PIECE_BYTES, width - start)
            piece = rt.host.read(from_.pointer + row * from_.pitch + start, size)
            rt.host.write(to.pointer + row * to.pitch + start, piece)


def _submit_copies(
    rt: Runtime, pairs: list[tuple[Rows, Rows]], width: int, height: int, kind: int, stream: int
) -> None:
    """`pairs` has the destination and source of each slice."""
    if not (pairs and width and height):
        rt.submit(stream)
        return
    _check_kind(rt, pairs[0][0].pointer, pairs[0][1].pointer, kind)
    for side in pairs[0]:
        _check_pitch(side, width)
    site = rt.site_for_monitors()

    def copy() -> None:
        for to, from_ in pairs:
            _copy(rt, to, from_, width, height, site)

    rt.submit(stream, copy)


@call("Q Q Q i")
@call("Q Q Q i Q", "cudaMemcpyAsync")
def cudaMemcpy(rt: Runtime, to: int, from_: int, size: int, kind: int, stream: int = 0) -> None:
    _submit_copies(rt, [(Rows(to, size), Rows(from_, size))], size, 1, kind, stream)


@call("Q i Q i Q")
@call("Q i Q i Q Q", "cudaMemcpyPeerAsync")
def cudaMemcpyPeer(
    rt: Runtime, to: int, to_device: int, from_: int, from_device: int, size: int, stream: int = 0
) -> None:
    check_device(to_device or from_device)
    cudaMemcpy(rt, to, from_, size, _WITHIN_DEVICE, stream)


@call("Q Q Q Q Q Q i")
@call("Q Q Q Q Q Q i Q", "cudaMemcpy2DAsync")
def cudaMemcpy2D(
    rt: Runtime,
    to: int,
    to_pitch: int,
    from_: int,
    from_pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: int = 0,
) -> None:
    _submit_copies(rt, [(Rows(to, to_pitch), Rows(from_, from_pitch))], width, height, kind, stream)


def _slices(rt: Runtime, side: tuple[int, ...], width: int, height: int, depth: int) -> list[Rows]:
    """`side` is a `cudaPos` and then a `cudaPitchedPtr`."""
    x, y, z, pointer, pitch, _, rows = side
    if not (width and height and depth):
        return []
    _check_pitch(Rows(pointer, pitch), x + width)
    if y + height > rows and z + depth > 1:
        message = f"it reaches row {y + height - 1:,}, but a slice has {counted(rows, 'row')}"
        raise CallError(Status.InvalidValue, message)
    first, step = pointer + (z * rows + y) * pitch + x, rows * pitch
    extent = (depth - 1) * step + (height - 1) * pitch + width
    if (address := rt.memory.plain_address(first)) is None:
        rt.gpu.memory.span(first, extent, rt.call.name)
    else:
        _check_extent(Rows(address, 0), extent, 1)
        rt.host.read(address + extent - 1, 1)
    return [Rows(first + index * step, pitch) for index in range(depth)]


@call("Q")
@call("Q Q", "cudaMemcpy3DAsync")
def cudaMemcpy3D(rt: Runtime, parameters: int, stream: int = 0) -> None:
    fields = rt.host.get(parameters, "8Q 8Q 3Q i")
    source, target, (width, height, depth, kind) = fields[:8], fields[8:16], fields[16:]
    if source[0] or target[0]:
        raise Unsupported("does not support CUDA arrays", "use memory from cudaMalloc3D")
    slices = (_slices(rt, side[1:], width, height, depth) for side in (target, source))
    _submit_copies(rt, list(zip(*slices, strict=True)), width, height, kind, stream)


def _fill(rt: Runtime, to: Rows, byte: int, width: int, height: int, site: object) -> None:
    if (address := rt.memory.plain_address(to.pointer)) is not None:  # registered memory
        rt.gpu.memory.rows(*to, width, height, site)
        rt.host.write(address, np.full((height, width), byte, np.uint8), height, to.pitch)
    elif height == 1:
        rt.gpu.memory.fill(to.pointer, byte, width, site)
    else:
        rt.gpu.memory.fill_rows(*to, byte, width, height, site)


def _submit_fills(
    rt: Runtime, slices: list[Rows], value: int, width: int, height: int, stream: int
) -> None:
    site = rt.site_for_monitors()
    fills = (functools.partial(_fill, rt, x, value & 0xFF, width, height, site) for x in slices)
    rt.submit(stream, *(fills if width and height else ()))


@call("Q i Q")
@call("Q i Q Q", "cudaMemsetAsync")
def cudaMemset(rt: Runtime, pointer: int, value: int, size: int, stream: int = 0) -> None:
    _submit_fills(rt, [Rows(pointer, size)], value, size, 1, stream)


@call("Q Q i Q Q")
@call("Q Q i Q Q Q", "cudaMemset2DAsync")
def cudaMemset2D(
    rt: Runtime, pointer: int, pitch: int, value: int, width: int, height: int, stream: int = 0
) -> None:
    _submit_fills(rt, [Rows(pointer, pitch)], value, width, height, stream)


@call("4Q i 3Q")
@call("4Q i 3Q Q", "cudaMemset3DAsync")
def cudaMemset3D(rt: Runtime, *words: int) -> None:
    pitched, (value, width, height, depth, *stream) = words[:4], words[4:]
    slices = _slices(rt, (0, 0, 0, *pitched), width, height, depth)
    _submit_fills(rt, slices, value, width, height, stream[0] if stream else 0)


def _in_variable(rt: Runtime, symbol: int, offset: int, size: int, kind: int, bit: int) -> int:
    variable = rt.registry.variable(symbol)
    if kind not in (bit, _WITHIN_DEVICE, _DEFAULT):
        message = f"the kind must be cudaMemcpy{_KINDS[bit]}, DeviceToDevice or Default"
        raise CallError(Status.InvalidMemcpyDirection, message)
    if offset + size > len(variable.data):
        what = f"{counted(size, 'byte')} at offset {offset:,}"
        has = f"{variable.origin}, which has {counted(len(variable.data), 'byte')}"
        raise CallError(Status.InvalidValue, f"{what} run past the end of {has}")
    return variable.pointer + offset


@call("Q Q Q Q i")
@call("Q Q Q Q i Q", "cudaMemcpyToSymbolAsync")
def cudaMemcpyToSymbol(
    rt: Runtime, symbol: int, from_: int, size: int, offset: int, kind: int, stream: int = 0
) -> None:
    to = _in_variable(rt, symbol, offset, size, kind, _TO_DEVICE)
    cudaMemcpy(rt, to, from_, size, kind, stream)


@call("Q Q Q Q i")
@call("Q Q Q Q i Q", "cudaMemcpyFromSymbolAsync")
def cudaMemcpyFromSymbol(
    rt: Runtime, to: int, symbol: int, size: int, offset: int, kind: int, stream: int = 0
) -> None:
    from_ = _in_variable(rt, symbol, offset, size, kind, _FROM_DEVICE)
    cudaMemcpy(rt, to, from_, size, kind, stream)


@call("Q Q")
def cudaGetSymbolAddress(rt: Runtime, out: int, symbol: int) -> None:
    rt.host.put(out, "Q", address_for_host(rt.registry.variable(symbol)))


@call("Q Q")
def cudaGetSymbolSize(rt: Runtime, out: int, symbol: int) -> None:
    rt.host.put(out, "Q", len(rt.registry.variable(symbol).data))
