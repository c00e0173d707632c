"""The arrays that Triton kernels take: NumPy's, PyTorch's on the CPU, and the emulated GPU's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from triton.runtime import jit

from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.launcher import Value
from atlasasm.emulator.triton.program_order import Extent
from atlasasm.runtime.arrays import BYTE, address_of
from atlasasm.runtime.cuda_pointers import InteriorPointer, memory_at
from atlasasm.runtime.errors import ArgumentError

_NUMBERS = (int, float, bool)


def install() -> None:
    """Triton knows an array by its `data_ptr` method, which only tensors have.

    Only its specialiser is shown a stand-in, so grids, heuristics and hooks see the real array.
    """
    specialise = jit.native_specialize_impl

    def specialise_any(backend: Any, value: Any, *flags: bool) -> Any:
        return specialise(
            backend, value if type(value) in _NUMBERS else _like_tensor(value), *flags
        )

    jit.native_specialize_impl = specialise_any


class _TensorLike:
    def __init__(self, dtype: np.dtype[Any], address: int) -> None:
        if str(dtype) not in jit.type_canonicalisation_dict:
            raise ArgumentError(f"Triton has no type for an array of {dtype}")
        self.dtype, self._address = dtype, address

    def data_ptr(self) -> int:
        return self._address


def _like_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _TensorLike(value.dtype, address_of(np.asarray(value)))
    if isinstance(value, tuple):
        items = map(_like_tensor, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not hasattr(value, "data_ptr") and hasattr(value, "__cuda_array_interface__"):
        interface = value.__cuda_array_interface__
        return _TensorLike(np.dtype(interface["typestr"]), interface["data"][0] or 0)
    return value


def pointer_to(name: str, value: Any) -> Value:
    """An array is lent from its lowest element to its highest, with any gaps between them."""
    while isinstance(value, jit.TensorWrapper):
        value = value.base
    if isinstance(value, np.ndarray):
        array = np.asarray(value)  # it may be a workload's lazy array
        if array.flags.c_contiguous:
            return array.reshape(-1).view(BYTE)
        axes = zip(array.shape, array.strides, strict=True)
        return _span(array, address_of(array), array.itemsize, axes, array.flags.writeable)
    if hasattr(value, "is_cpu"):
        if not value.is_cpu:
            message = f"{name} is on the device {value.device}, which the emulated GPU cannot reach"
            raise ArgumentError(message, hint=f"pass {name}.cpu()")
        size = value.element_size()
        axes = zip(value.shape, [size * stride for stride in value.stride()], strict=True)
        return _span(value, value.data_ptr(), size, axes, is_writable=True)
    if hasattr(value, "__cuda_array_interface__"):
        value = value.__cuda_array_interface__["data"][0]
    elif hasattr(value, "data_ptr"):
        value = value.data_ptr()
    if value is None or (isinstance(value, int) and 0 <= value < 1 << 64):
        return (value or 0).to_bytes(8, "little")
    raise ArgumentError(f"{name} is a pointer, so it takes an array or a tensor, not {value!r:.40}")


def extent_of(pointer: Value) -> Extent:
    """In the host's addresses, since an array may be the same memory as an allocation."""
    if isinstance(pointer, bytes):
        memory = process_gpu().memory
        bits = memory.translate(int.from_bytes(pointer, "little"))
        if not (found := memory.find(bits)):
            return Extent(0, 0, 0)
        pointer = InteriorPointer(found.data, bits - found.pointer)
    data, offset = pointer if isinstance(pointer, InteriorPointer) else (pointer, 0)
    start = address_of(data)
    return Extent(start, start + len(data), start + offset)


def _span(
    owner: object, address: int, size: int, axes: Iterable[tuple[int, int]], is_writable: bool
) -> Value:
    """`axes` has the length of each, and its stride in bytes."""
    below, above = 0, size
    for length, stride in axes:
        if not length:
            return np.zeros(0, BYTE)
        if stride < 0:
            below -= (length - 1) * stride
        else:
            above += (length - 1) * stride
    data = memory_at(address - below, below + above, owner)
    if not is_writable:
        data.flags.writeable = False
    return InteriorPointer(data, below) if below else data
