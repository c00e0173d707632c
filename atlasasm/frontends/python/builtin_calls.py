"""Finds the lowering of a call that is not inlined, and lowers Python's built-in functions."""

import builtins
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from atlasasm.frontends.python import (
    intrinsics,
    iteration,
    maths,
    named_tuples,
    plugin_calls,
    promotion,
)
from atlasasm.frontends.python.arrays import is_table, shape_of
from atlasasm.frontends.python.builder import CodeBuilder, CompileError, WrongCallError
from atlasasm.frontends.python.conversions import as_bool, as_int, cast, explicit_cast, scalar
from atlasasm.frontends.python.dimensions import formula_of, with_formula
from atlasasm.frontends.python.intrinsic_calls import LOWERINGS
from atlasasm.frontends.python.intrinsics import Intrinsic, PluginIntrinsic
from atlasasm.frontends.python.iteration import items_of
from atlasasm.frontends.python.operators import compare, reduce_bools, select
from atlasasm.frontends.python.print_calls import print_values
from atlasasm.frontends.python.promotion import operate, operate_unary, promote
from atlasasm.frontends.python.types import BOOL, INT, WIDE, dtype_named
from atlasasm.frontends.python.values import (
    Array,
    Emitter,
    Scalar,
    StoredList,
    constant,
    describe,
    is_named_tuple,
    python_class,
)
from atlasasm.isa import python_terms

Lowering = Callable[..., Any]

_CHOOSING = ("where", "clip", "minimum", "maximum", "fmin", "fmax")
_ITERATING = (intrinsics.unroll, enumerate, zip, reversed, any, all)
_EXHAUSTING = (sum, min, max, tuple, list)


def find_lowering(function: object) -> Lowering | None:
    """The function that takes the builder and the arguments, if the compiler knows the callee."""
    if function is int:
        return functools.partial(_to_int, "trunc")
    if dtype := dtype_named(function):
        return lambda code, x: explicit_cast(code, x, dtype)
    if isinstance(function, Emitter):
        return lambda code, *values: function.write(*values)
    if isinstance(function, PluginIntrinsic):
        return plugin_calls.lowering_of(function._definition)
    if is_named_tuple(function):
        return functools.partial(named_tuples.construct, function)
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        return None
    if isinstance(function, Intrinsic):
        return iteration.unrolled if name == "unroll" else LOWERINGS.get(name) or _numeric(name)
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


def exhausts(function: object) -> bool:
    """Whether it takes all of an iterable at once, so that a generator need not be lazy."""
    return any(function is known for known in _EXHAUSTING)


def call(
    code: CodeBuilder,
    name: str,
    function: object,
    lower: Lowering,
    /,
    *values: object,
    **named: object,
) -> Any:
    try:
        inspect.signature(lower).bind(code, *values, **named)
    except TypeError as error:
        message = f"wrong call of {name}: {error}"
        raise code.error("InvalidOperand", message, _usage(name, function, lower)) from None
    try:
        return lower(code, *values, **named)
    except WrongCallError as error:
        assert error.diagnostic
        raise CompileError(replace(error.diagnostic, hint=_usage(name, function, lower))) from None


def _usage(name: str, function: object, lower: Lowering) -> str:
    """A hint with the function's signature in a kernel."""
    if isinstance(function, Intrinsic):
        return f"{name}{function.__doc__}".removesuffix(".")
    if isinstance(lower, functools.partial) and lower.func is _apply:
        return f"write {name}({', '.join('abc'[: maths.MATHS[lower.args[0]][0]])})"
    _, *parameters = inspect.signature(lower).parameters.values()
    shown = (
        str(x.replace(annotation=x.empty)) if x.default is x.empty else f"{x.name}=..."
        for x in parameters
    )
    return f"write {name}({', '.join(shown)})"


def _numeric(name: str) -> Lowering | None:
    return functools.partial(_apply, name) if name in maths.MATHS else None


def _apply(name: str, code: CodeBuilder, *arguments: object) -> Scalar:
    """A numeric function. Those that do arithmetic promote integers, as the operators do."""
    values = [scalar(code, argument) for argument in arguments]
    if len(values) == maths.MATHS[name][0]:
        if name == "add" and all(x.dtype == BOOL for x in values):
            return reduce_bools(code, "|", values)
        if name in maths.OPERATORS:
            return operate(code, maths.OPERATORS[name], *values)
        if name in _OF_INTEGERS and not any(x.dtype.is_float for x in values):
            return _OF_INTEGERS[name](code, *values)
        if name in _CHOOSING:
            first = 1 if name == "where" else 0
            values[first:] = promotion.promote_choices(code, *values[first:])
    return maths.apply(code, name, *values)


def _truncated_remainder(code: CodeBuilder, a: Scalar, b: Scalar) -> Scalar:
    rest = as_int(code, operate(code, "%", *(_magnitude(code, x) for x in (a, b))))
    return select(code, compare(code, "<", a, constant(0)), operate_unary(code, "-", rest), rest)


def _magnitude(code: CodeBuilder, x: Scalar) -> Scalar:
    return promotion.absolute(code, cast(code, x, WIDE))


def _sign(code: CodeBuilder, x: Scalar) -> Scalar:
    return operate(code, "-", *(compare(code, symbol, x, constant(0)) for symbol in "><"))


def _len(code: CodeBuilder, x: Any) -> Scalar:
    if isinstance(x, Array):
        return shape_of(code, x)[0] if x.shape else constant(len(x.fields))
    if isinstance(x, StoredList):
        return constant(x.length)
    return constant(len(x if is_table(x) and not isinstance(x, range) else items_of(code, x)))


def _extreme(name: str, code: CodeBuilder, first: object, *others: object) -> Scalar:
    items = (first, *others) if others else items_of(code, first)
    if not items:
        raise code.error("InvalidOperand", f"{name} needs at least one value")

    def choose(a: Scalar, b: Scalar) -> Scalar:
        return with_formula(maths.python_extreme(name, code, a, b), name, a, b)

    choices = promotion.promote_choices(code, *(scalar(code, x) for x in items))
    return functools.reduce(choose, choices)


def _sum(code: CodeBuilder, items: object, start: object = constant(0)) -> Scalar:
    """Integers are added as `int`s, as they are to a variable that starts at 0."""
    total = scalar(code, start)
    for item in items_of(code, items):
        term = scalar(code, item)
        are_integers = not total.dtype.is_float and not term.dtype.is_float
        total = operate(code, "+", total, promote(code, term) if are_integers else term)
    return total


def _to_int(name: str, code: CodeBuilder, x: object) -> Scalar:
    """`int`, or a function that rounds to an `int`. It traps where Python would raise."""
    value = scalar(code, x)
    if not value.dtype.is_float:
        return replace(as_int(code, value), formula=formula_of(value))
    if value.number is not None and math.isfinite(value.number):
        return constant(getattr(math, name, round)(value.number))
    limits = (">=", constant(INT.lowest)), ("<", constant(INT.highest + 1))
    tests = [compare(code, symbol, value, limit) for symbol, limit in limits]
    code.trap_unless(reduce_bools(code, "&", tests), python_terms.NO_INTEGER)
    return cast(code, value if name == "trunc" else maths.apply(code, name, value), INT)


def _divmod(code: CodeBuilder, a: object, b: object) -> tuple[Scalar, ...]:
    return tuple(operate(code, symbol, scalar(code, a), scalar(code, b)) for symbol in ("//", "%"))


def _isinstance(code: CodeBuilder, x: object, classes: Any) -> Scalar:
    """A machine number counts as a `float` or an `int`."""
    if isinstance(x, Scalar):
        cls: type = float if x.dtype.is_float else x.dtype.weak or int
    else:
        cls = python_class(x)
    wanted = classes if isinstance(classes, tuple) else (classes,)
    known = (bool, int, float, str, tuple, list, numbers.Number, numbers.Real, numbers.Integral)
    for other in wanted:
        if not is_named_tuple(other) and not any(other is cls for cls in known):
            message = "isinstance takes bool, int, float, str, tuple, list and named tuples"
            raise code.error("TypeMismatch", f"{message}, not {describe(other)}")
    return constant(issubclass(cls, tuple(wanted)))


def _quantified(symbol: str, code: CodeBuilder, items: object) -> Scalar:
    return reduce_bools(code, symbol, [as_bool(code, item) for item in items_of(code, items)])


_OF_INTEGERS: dict[str, Callable[..., Scalar]] = {
    **dict.fromkeys(("abs", "absolute"), promotion.absolute),
    "negative": lambda code, x: operate_unary(code, "-", x),
    "invert": lambda code, x: operate_unary(code, "not" if x.dtype == BOOL else "~", x),
    "square": lambda code, x: operate(code, "*", x, x),
    "reciprocal": lambda code, x: cast(code, operate(code, "/", constant(1), x), INT),
    "fmod": _truncated_remainder,
    "sign": _sign,
}
_BUILTINS: dict[str, Lowering] = {
    "abs": lambda code, x: _apply("abs", code, x),
    "pow": lambda code, a, b: _apply("power", code, a, b),
    "enumerate": iteration.enumerated,
    "round": functools.partial(_to_int, "rint"),
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    "range": iteration.range_of,
    "len": _len,
    "isinstance": _isinstance,
    "print": print_values,
    **dict.fromkeys(("tuple", "list"), lambda code, items=(): items_of(code, items)),
    "sum": _sum,
    "divmod": _divmod,
    "zip": iteration.zipped,
    "reversed": iteration.reverse,
    "any": functools.partial(_quantified, "|"),
    "all": functools.partial(_quantified, "&"),
}
_MATH: dict[str, Lowering | None] = {
    **{name: functools.partial(_to_int, name) for name in ("floor", "ceil", "trunc")},
    "pow": _numeric("real_power"),
    "fmod": _numeric("real_fmod"),
    "remainder": None,  # IEEE's, unlike NumPy's of that name
}
