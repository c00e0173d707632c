"""The types of a Python kernel's values, and the type in which two of them meet."""

import builtins
from typing import NamedTuple

from atlasasm.isa.types import Type


class Kind(NamedTuple):
    """A type of the machine, or one of Python's own, which is `plain` and yields to a float."""

    type: Type
    plain: builtins.type | None = None

    def __str__(self) -> str:
        return self.plain.__name__ if self.plain else str(self.type)

    @property
    def is_float(self) -> bool:
        return self.type.is_float

    def holds(self, number: float) -> bool:
        """Whether an integer type has this value."""
        return self.type.lowest <= number <= self.type.highest


BOOL, INT, FLOAT = Kind(Type.u8, bool), Kind(Type.i64, int), Kind(Type.f64, float)
U8, U32, U64, F32, F64 = map(Kind, (Type.u8, Type.u32, Type.u64, Type.f32, Type.f64))


def common(a: Kind, b: Kind) -> Kind | None:
    """None where a float would have to widen, or no integer type holds both."""
    if a == b or b == BOOL:
        return a
    if a == BOOL:
        return b
    if a.is_float or b.is_float:
        return _common_float(*((a, b) if a.is_float else (b, a)))
    if U64 in (a, b):
        other = b if a == U64 else a
        return U64 if other.plain or not other.type.is_signed else None
    if a.plain or b.plain:
        return Kind(Type.i64) if a.type is b.type else INT
    if a.type.is_signed == b.type.is_signed:
        return a if a.type.bits > b.type.bits else b
    bits = max(x.type.bits * (1 if x.type.is_signed else 2) for x in (a, b))
    return Kind(Type[f"i{bits}"])


def _common_float(real: Kind, other: Kind) -> Kind | None:
    if other.plain:
        return real
    if other.is_float:
        return other if real.plain else None
    return real if real.type is Type.f64 or 2 * other.type.bits <= real.type.bits else None
