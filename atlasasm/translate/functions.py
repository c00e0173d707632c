"""Which functions a kernel can call without inlining them, and Python's built-in ones."""

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from atlasasm.translate import intrinsics, maths, sequences
from atlasasm.translate.arrays import is_table, shape_of
from atlasasm.translate.code import Code
from atlasasm.translate.conversions import cast, explicit_cast, scalar, truth
from atlasasm.translate.kinds import INT
from atlasasm.translate.machine import MACHINE
from atlasasm.translate.operators import binary, combined
from atlasasm.translate.sequences import items_of
from atlasasm.translate.values import Array, Emitter, Scalar, constant, kind_named
from atlasasm.translate.vocabulary import Intrinsic

Writer = Callable[..., Any]

_ITERATING = (intrinsics.unroll, enumerate, zip, reversed, any, all, sum, min, max)


def writer_of(function: object) -> Writer | None:
    """What takes a `Code` and the arguments, if the compiler knows the function."""
    if kind := kind_named(function):
        return lambda code, x: explicit_cast(code, x, kind)
    if isinstance(function, Emitter):
        return lambda code, *values: function.write(*values)
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        return None
    if isinstance(function, Intrinsic):
        return sequences.unrolled if name == "unroll" else MACHINE.get(name) or _numeric(name)
    if function is getattr(builtins, name, None):
        return _BUILTINS.get(name)
    if function is getattr(math, name, None):
        return _MATH[name] if name in _MATH else _numeric(name)
    is_ufunc = type(function).__name__ == "ufunc"
    if is_ufunc or (name in ("where", "clip") and function.__module__ == "numpy"):
        return _numeric(name)
    return None


def iterates(function: object) -> bool:
    return any(function is known for known in _ITERATING)


def call(code: Code, name: str, write: Writer, *values: object, **named: object) -> Any:
    try:
        inspect.signature(write).bind(code, *values, **named)
    except TypeError as error:
        raise code.refusal("InvalidOperand", f"wrong call of {name}: {error}") from None
    return write(code, *values, **named)


def _numeric(name: str) -> Writer | None:
    return (lambda code, *x: maths.apply(code, name, *x)) if name in maths.MATHS else None


def _len(code: Code, x: Any) -> Scalar:
    if isinstance(x, Array):
        return shape_of(code, x)[0]
    return constant(len(x if is_table(x) and not isinstance(x, range) else items_of(code, x)))


def _extreme(name: str, code: Code, first: object, *others: object) -> Scalar:
    items = (first, *others) if others else items_of(code, first)
    if not items:
        raise code.refusal("InvalidOperand", f"{name} needs at least one value")
    choose = functools.partial(maths.python_extreme, name, code)
    return functools.reduce(choose, (scalar(code, item) for item in items))


def _sum(code: Code, items: object) -> Scalar:
    total = constant(0)
    for item in items_of(code, items):
        total = binary(code, "+", total, scalar(code, item))
    return total


def _whole(name: str, code: Code, x: object) -> Scalar:
    """As in Python, the result is an `int`."""
    value = scalar(code, x)
    if value.literal is not None and math.isfinite(value.literal):
        return constant(getattr(math, name, round)(value.literal))
    return cast(code, maths.apply(code, name, value), INT) if value.kind.is_float else value


def _divmod(code: Code, a: object, b: object) -> tuple[Scalar, ...]:
    return tuple(binary(code, symbol, scalar(code, a), scalar(code, b)) for symbol in ("//", "%"))


def _quantified(symbol: str, code: Code, items: object) -> Scalar:
    return combined(code, symbol, [truth(code, item) for item in items_of(code, items)])


_BUILTINS: dict[str, Writer] = {
    "abs": lambda code, x: maths.apply(code, "abs", x),
    "pow": lambda code, a, b: maths.apply(code, "power", a, b),
    "enumerate": sequences.enumerated,
    "round": functools.partial(_whole, "rint"),
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    "range": sequences.range_of,
    "len": _len,
    "sum": _sum,
    "divmod": _divmod,
    "zip": sequences.zipped,
    "reversed": sequences.backwards,
    "any": functools.partial(_quantified, "|"),
    "all": functools.partial(_quantified, "&"),
}
_MATH: dict[str, Writer | None] = {
    **{name: functools.partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    "pow": _numeric("real_power"),
    "remainder": None,  # IEEE's, unlike NumPy's of that name
}
