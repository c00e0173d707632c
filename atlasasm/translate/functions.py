"""Which functions a kernel can call without inlining them, and Python's built-in ones."""

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from atlasasm.translate import maths
from atlasasm.translate.arrays import is_table, shape_of
from atlasasm.translate.code import Code
from atlasasm.translate.conversions import cast, fitted, integer, known_integer, scalar
from atlasasm.translate.kinds import INT
from atlasasm.translate.machine import MACHINE
from atlasasm.translate.operators import binary
from atlasasm.translate.values import (
    Array,
    Emitter,
    Range,
    Scalar,
    constant,
    described,
    kind_named,
    lifted,
)
from atlasasm.translate.vocabulary import Intrinsic

Writer = Callable[..., Any]

MOST_UNROLLED = 1 << 14


def writer_of(function: object) -> Writer | None:
    """What takes a `Code` and the arguments, if the compiler knows the function."""
    if kind := kind_named(function):
        return lambda code, x: cast(code, scalar(code, x), kind)
    if isinstance(function, Emitter):
        return lambda code, *values: function.write(*values)
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        return None
    if isinstance(function, Intrinsic):
        return _unroll if name == "unroll" else MACHINE.get(name) or _numeric(name)
    if function is getattr(builtins, name, None):
        return _BUILTINS.get(name)
    if function is getattr(math, name, None):
        return _MATH[name] if name in _MATH else _numeric(name)
    is_ufunc = type(function).__name__ == "ufunc"
    if is_ufunc or (name in ("where", "clip") and function.__module__ == "numpy"):
        return _numeric(name)
    return None


def call(code: Code, name: str, write: Writer, *values: object, **named: object) -> Any:
    try:
        inspect.signature(write).bind(code, *values, **named)
    except TypeError as error:
        raise code.refusal("InvalidOperand", f"wrong call of {name}: {error}") from None
    return write(code, *values, **named)


def _numeric(name: str) -> Writer | None:
    return (lambda code, *x: maths.apply(code, name, *x)) if name in maths.MATHS else None


def _range(code: Code, first: object, stop: object = None, step: object = None) -> Range:
    given = (constant(0), first) if stop is None else (first, stop)
    bounds = (*given, constant(1) if step is None else step)
    found = Range(*(fitted(code, integer(code, x, "a range's bound"), INT) for x in bounds))
    if found.step.number == 0:
        raise code.refusal("InvalidLiteral", "a range's step cannot be zero")
    return found


def _unroll(code: Code, steps: object) -> Any:
    if not isinstance(steps, Range):
        return items_of(code, steps)
    bounds = steps.start, steps.stop, steps.step
    return range(*(known_integer(code, x, "the range of unroll") for x in bounds))


def items_of(code: Code, sequence: Any) -> tuple[Any, ...]:
    """Of a sequence whose length is known when compiling."""
    if isinstance(sequence, Range):
        sequence = _unroll(code, sequence)
    if not is_table(sequence):
        message = f"a tuple or a constant sequence is needed here, not {described(sequence)}"
        hint = "write `for i in range(len(x))`" if isinstance(sequence, Array) else None
        raise code.refusal("TypeMismatch", message, hint)
    if len(sequence[: MOST_UNROLLED + 1]) > MOST_UNROLLED:
        raise code.refusal("LimitExceeded", f"more than {MOST_UNROLLED:,} items to write out")
    return tuple(map(lifted, sequence))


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


def _zip(code: Code, *sequences: object, strict: Scalar | None = None) -> tuple[Any, ...]:
    columns = [items_of(code, sequence) for sequence in sequences]
    if len(set(map(len, columns))) > 1:
        raise code.refusal("InvalidOperand", "the sequences of zip differ in length")
    return tuple(zip(*columns, strict=True))


_BUILTINS: dict[str, Writer] = {
    "abs": lambda code, x: maths.apply(code, "abs", x),
    "pow": lambda code, a, b: maths.apply(code, "power", a, b),
    "enumerate": lambda code, x: tuple((constant(i), y) for i, y in enumerate(items_of(code, x))),
    "round": functools.partial(_whole, "rint"),
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    "range": _range,
    "len": _len,
    "sum": _sum,
    "divmod": _divmod,
    "zip": _zip,
}
_MATH: dict[str, Writer | None] = {
    **{name: functools.partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    "pow": _numeric("real_power"),
    "remainder": None,  # IEEE's, unlike NumPy's of that name
}
