"""Gives the lazy types the operators and the attributes of NumPy's."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_COMPARISONS = "lt", "le", "eq", "ne", "gt", "ge"
_UNARY = {"neg": operator.neg, "pos": operator.pos, "abs": abs, "invert": operator.invert}
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    **{x.__name__: x for x in (bool, int, float, complex, str, repr, format)},
    "index": operator.index,
}


def define_operators(kind: type, binary: Callable[..., Any], unary: Callable[..., Any]) -> None:
    applied = {x: getattr(operator, f"__{x}__") for x in (*BINARY_OPERATORS, *_COMPARISONS)}
    for name, apply in (applied | {"divmod": divmod}).items():
        setattr(kind, f"__{name}__", binary(apply))
        if name not in _COMPARISONS:
            setattr(kind, f"__r{name}__", binary(apply, is_reflected=True))
    for name, apply in (_UNARY | _CONVERSIONS).items():
        setattr(kind, f"__{name}__", unary(apply))


def define_attributes(kind: type, names: Iterable[str], attribute: Callable[[str], Any]) -> None:
    """A `__getattr__` would slow down every access to a slot."""
    for name in names:
        if not name.startswith("_") and not hasattr(kind, name):
            setattr(kind, name, attribute(name))


class Flags:
    """Of a lazy array. `writeable` can be set, and the others only read."""

    __slots__ = ("_lazy",)

    def __init__(self, lazy: Any) -> None:
        self._lazy = lazy

    def __getitem__(self, name: Any) -> Any:
        return self._lazy._layout.sample.flags[name]

    def __repr__(self) -> str:
        return repr(self._lazy._layout.sample.flags)

    @property
    def writeable(self) -> Any:
        return self._lazy._layout.is_writable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        self._lazy.setflags(value)


define_attributes(
    Flags,
    dir(np.empty(0).flags),
    lambda x: property(operator.attrgetter(f"_lazy._layout.sample.flags.{x}")),
)
