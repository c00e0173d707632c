"""How the twelve types are stored in NumPy arrays, and where an array's memory is."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atlasasm.isa.types import Type

Array = NDArray[Any]
Shape = tuple[int, ...]

ALIGNMENT = 64
BYTE = np.dtype(np.uint8)

# bf16 is two opaque bytes, as in a .npy file, so that ml_dtypes need not be loaded for it.
DTYPES: dict[Type, np.dtype[Any]] = {
    type_: np.dtype("V2" if type_ is Type.bf16 else f"{type_.name[0]}{type_.size}")
    for type_ in Type
}
_TYPES = {dtype: type_ for type_, dtype in DTYPES.items()}

# In NumPy's C ABI the data pointer directly follows an array's object header. Reading it there is
# several times quicker than `array.ctypes.data` or the buffer protocol, and a small launch needs
# one for each array. Index this with `id(array) // POINTER_BYTES`.
DATA_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
POINTER_BYTES = ctypes.sizeof(ctypes.c_size_t)


def public_dtype(type_: Type) -> np.dtype[Any]:
    """The dtype of the arrays that Python callers get."""
    if type_ is not Type.bf16:
        return DTYPES[type_]
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def type_of(dtype: np.dtype[Any]) -> Type | None:
    """The Atlas type with this dtype's layout, including its byte order, if there is one."""
    if type_ := _TYPES.get(dtype):
        return type_
    return Type.bf16 if dtype.type.__name__ == "bfloat16" and dtype.isnative else None


def element_type(dtype: np.dtype[Any]) -> Type | None:
    """As `type_of`, but for either byte order."""
    return type_of(dtype if dtype.isnative else dtype.newbyteorder("="))


def address_of(array: Array) -> int:
    """The same as `array.ctypes.data`."""
    assert issubclass(type(array), np.ndarray)  # a lazy array passes `isinstance`
    address: int = DATA_POINTERS[id(array) // POINTER_BYTES]
    return address


def zeros(shape: Shape, dtype: np.dtype[Any] = BYTE) -> Array:
    """A new array that starts on a cache line."""
    block = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT, BYTE)
    return np.ndarray(shape, dtype, block, -DATA_POINTERS[id(block) // POINTER_BYTES] % ALIGNMENT)


def aligned_copy(array: Array) -> Array:
    copy = zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def bits_of(array: Array) -> Array:
    """A view of each element's bit pattern."""
    order = "" if array.dtype.isnative else array.dtype.byteorder
    return array.view(f"{order}u{array.itemsize}")


def numbers_of(array: Array) -> Array:
    """The same values in a dtype that NumPy can compute with: bf16 becomes f32."""
    if element_type(array.dtype) is not Type.bf16:
        return array
    return np.asarray(bits_of(array).astype(np.uint32) << np.uint32(16)).view(np.float32)


def element_name(name: str, shape: Shape, position: int, first_row: int = 0) -> str:
    """Such as `a[1, 2]`, for a position counted in C order, in rows from `first_row` on."""
    row, *others = map(int, np.unravel_index(position, shape or (1,)))
    return f"{name}{format_shape((first_row + row, *others))}"


def format_shape(shape: tuple[object, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"
