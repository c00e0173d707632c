"""The values that a CUDA kernel takes by value: numbers as bits, and structs as bytes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from atlasasm.isa.c_types import CType, Member
from atlasasm.isa.cuda import number_type
from atlasasm.isa.limits import MAX_NESTING
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import BYTE, Array
from atlasasm.runtime.conversion import NUMBER_TYPES, ConversionError, as_number, scalar_converter
from atlasasm.runtime.cuda_dtypes import dtype_text, mismatch
from atlasasm.runtime.elements import bool_bits
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.support.diagnostics import listed

_BYTES = (bytes, bytearray, memoryview, np.void)

# Takes a pointer field's name, type, value and offset. Its bits are set later.
PointerField = Callable[[str, CType, Any, int], None]


def number_converter(machine: Type, type_: CType | None) -> Callable[[Any], int]:
    """A function that gives a number's bits. Bytes of the right length count as they are."""
    if type_ and number_type(type_) is machine:
        exact = bool_bits if type_.kind == "bool" else scalar_converter(machine)
    else:
        exact = scalar_converter(machine) if machine.is_float else _signless(machine)
    names = type_.enumerators if type_ else {}

    def convert(value: Any) -> int:
        if type(value) in NUMBER_TYPES:
            return exact(value)
        if isinstance(value, _BYTES) and len(data := _bytes_of(value)) == machine.size:
            return int.from_bytes(data, "little")
        if isinstance(value, str) and names:
            return _enumerator(value, names) & machine.mask
        if isinstance(value, str) and machine.size == len(value) == 1 and value.isascii():
            return ord(value)
        return exact(value)

    return convert


def _signless(machine: Type) -> Callable[[Any], int]:
    """PTX declares an `int` as it does an `unsigned`, and may declare a float as plain bits."""
    signed, unsigned = (scalar_converter(Type[f"{sign}{machine.bits}"]) for sign in "iu")

    def convert(value: Any) -> int:
        if (
            type(value) is not int
            and isinstance(value, np.floating)
            and value.nbytes == machine.size
        ):
            return int.from_bytes(value.tobytes(), "little")
        with contextlib.suppress(ConversionError):
            return unsigned(value)
        return signed(value)

    return convert


def _enumerator(name: str, names: Mapping[str, int]) -> int:
    if (own := name.rpartition("::")[2]) in names:
        return names[own]
    raise ConversionError(f"is {name!r:.48}, but must be a number or {listed(names, 'or')}")


def _bytes_of(value: Any) -> bytes:
    return value.tobytes() if isinstance(value, np.generic | np.ndarray) else bytes(value)


class StructPacker:
    """Lays one argument out in `data`, from its bytes, or from its fields in a tuple or a dict."""

    def __init__(self, size: int, pointer_field: PointerField) -> None:
        self.data: Array = np.zeros(size, BYTE)
        self._pointer_field = pointer_field

    def pack(self, name: str, type_: CType | None, value: Any) -> Array:
        size = len(self.data)
        if type_ and type_.size == size:
            self._put(name, type_, value, 0, 0)
        elif isinstance(value, (*_BYTES, np.generic, np.ndarray)):
            self._put_bytes(name, None, value, 0, size)
        elif size > 1 or not _is_nothing(value):
            message = (
                f"{name} takes {counted(size, 'byte')}, whose layout the program does not give"
            )
            raise ArgumentError(message, hint="pass an np.void, an array or bytes of that size")
        return self.data

    def _put(self, name: str, type_: CType, value: Any, at: int, depth: int) -> None:
        if depth > MAX_NESTING or not 0 <= at <= len(self.data) - type_.size:
            raise ArgumentError(f"the program's description of {name} is damaged")
        if type_.kind in ("pointer", "reference") and type_.size == Type.u64.size:
            self._pointer_field(name, type_, value, at)
        elif type_.kind not in ("struct", "union", "array"):
            self._put_bits(_number_bits(name, type_, value), at, type_.size)
        elif isinstance(value, _BYTES) or _is_memory(value, type_):
            self._put_bytes(name, type_, value, at, type_.size)
        elif type_.kind == "array":
            count, step = type_.count or 0, type_.target.size
            if not _is_sequence(value) or len(value) != count:
                raise ArgumentError(f"{name} must have {counted(count, 'element')}")
            for index, item in enumerate(value):
                self._put(f"{name}[{index}]", type_.target, item, at + index * step, depth + 1)
        elif type_.members or not (type_.size == 1 and _is_nothing(value)):
            for member, item in _member_values(name, type_, value):
                path, start = f"{name}.{member.name}", at + member.offset
                if member.bits:
                    self._put_bit_field(path, member, item, start)
                else:
                    self._put(path, member.type, item, start, depth + 1)

    def _put_bits(self, bits: int, at: int, size: int) -> None:
        self.data[at : at + size] = np.frombuffer(bits.to_bytes(size, "little"), BYTE)

    def _put_bit_field(self, name: str, member: Member, value: Any, at: int) -> None:
        bits, width = _number_bits(name, member.type, value), member.bits
        if member.type.kind == "signed":
            bias = 1 << width - 1
            fits = (bits + bias) % (1 << 8 * member.type.size) < 2 * bias
        else:
            fits = bits < 1 << width
        if not fits:
            raise ArgumentError(f"{name} is {value}, which {counted(width, 'bit')} cannot hold")
        part = self.data[at:][: (member.first_bit + width + 7) // 8]
        bits = int.from_bytes(part.tobytes(), "little") | bits % (1 << width) << member.first_bit
        self._put_bits(bits % (1 << 8 * len(part)), at, len(part))

    def _put_bytes(self, name: str, type_: CType | None, value: Any, at: int, size: int) -> None:
        dtype, data = getattr(value, "dtype", BYTE), _bytes_of(value)
        problem = f"it has {counted(len(data), 'byte')}, not {size}" if len(data) != size else None
        if dtype.hasobject or not dtype.isnative:
            problem = f"its dtype is {dtype}"
        elif type_ and type_.kind != "array":
            problem = mismatch(type_, dtype) or problem
        if problem:
            own = type_ and dtype_text(type_)
            message = f"{name} is a {type_ or 'struct'}, but {problem}"
            raise ArgumentError(message, hint=f"its dtype must be {own}" if own else None)
        self.data[at : at + size] = np.frombuffer(data, BYTE)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _is_memory(value: Any, type_: CType) -> bool:
    """Whether an array stands for the bytes of a struct or an array, and not for elements."""
    if not isinstance(value, np.ndarray):
        return False
    return type_.kind != "array" or (value.dtype == BYTE and value.nbytes == type_.size)


def _is_nothing(value: Any) -> bool:
    """What stands for an empty struct, such as a functor."""
    return value is None or (isinstance(value, tuple | list | dict) and not value)


def _number_bits(name: str, type_: CType, value: Any) -> int:
    try:
        if machine := number_type(type_):
            return number_converter(machine, type_)(value)
        number, span = as_number(value), 1 << 8 * type_.size  # such as an __int128
        lowest = -span // 2 if type_.kind == "signed" else 0
        if type_.kind == "float" or not isinstance(number, int) or not 0 <= number - lowest < span:
            raise ConversionError(f"is no value of {type_}")
        return number % span
    except ConversionError as error:
        raise ArgumentError(f"{name} {error}") from None


def _member_values(name: str, type_: CType, value: Any) -> list[tuple[Member, Any]]:
    """Each member that is given, with its value. A tuple sets only a union's first member."""
    members = {member.name: member for member in type_.members if member.type.size > 0}
    if not members:
        message = f"{name} is a {type_}, whose layout the program does not give"
        raise ArgumentError(message, hint="pass an np.void, an array or bytes of its size")
    if isinstance(value, Mapping):
        for key in (key for key in value if key not in members):
            hint = suggestion(str(key), members) or f"it has {listed(members)}"
            raise ArgumentError(f"{name} is a {type_}, which has no field {key}", hint=hint)
        given = [members[key] for key in value]
        if missing := [x.name for x in _besides(given, [*members.values()])]:
            noun = "field" if len(missing) == 1 else "fields"
            raise ArgumentError(f"{name} is missing the {noun} {listed(missing)}")
        return [(member, value[member.name]) for member in given]
    wanted = _besides([], [*members.values()])
    if len(wanted) == 1 and not _is_sequence(value):
        return [(wanted[0], value)]
    if not _is_sequence(value) or len(value) != len(wanted):
        fields = f"{counted(len(wanted), 'field')}: {listed(x.name for x in wanted)}"
        hint = "give them in order or by name"
        raise ArgumentError(f"{name} is a {type_}, which has {fields}", hint=hint)
    return list(zip(wanted, value, strict=True))


def _besides(given: Sequence[Member], members: Sequence[Member]) -> list[Member]:
    """The members that share no bit with those that are given, nor with each other."""

    def bits(member: Member) -> range:
        start = 8 * member.offset + member.first_bit
        return range(start, start + (member.bits or 8 * member.type.size))

    taken, others = [*map(bits, given)], []
    for member in members:
        own = bits(member)
        if own and all(own.stop <= x.start or x.stop <= own.start for x in taken):
            taken.append(own)
            others.append(member)
    return others
