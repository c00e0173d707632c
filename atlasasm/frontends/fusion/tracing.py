"""Tracers: stand-ins for arrays that record what is done to them. Types follow NumPy's rules."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from atlasasm.frontends.fusion.errors import caller, checked_dtype, refuse
from atlasasm.frontends.fusion.graph import Dtype, FusionGraph, Node, TraceStep
from atlasasm.frontends.fusion.reductions import axes_of, reduction_types
from atlasasm.frontends.fusion.shortcuts import Shortcut, scalar_of
from atlasasm.frontends.python.maths import MATHS

_NUMBERS = (int, float, np.generic)
_REDUCTIONS = {"add": "sum", "minimum": "min", "maximum": "max"}
_ON_BOOLS = {"add": "logical_or", "multiply": "logical_and"}
_MULTIPLIED_POWERS = (-1, 0, 1, 2, 3, 4)
_QUERIES = ("shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj")
_METHODS = {
    **{name: name for name in ("sum", "mean", "min", "max", "clip", "astype", "copy")},
    **{f"{name}_like": f"_{name}" for name in ("zeros", "ones", "full")},
}
_SPELLINGS = {"a_min": "min", "a_max": "max"}
_OTHER_REDUCTION = "only a final sum, mean, min or max can; atlasasm.ops has more reductions"
_HINTS = {
    "view": "cast with .astype; if an np.matrix meets this array, use np.asarray on the matrix",
    **dict.fromkeys(("round", "around"), "use np.rint, as in np.rint(x * 100) / 100 for 2 places"),
    **{x: f"use atlasasm.ops.{x}" for x in ("argmin", "argmax", "cumsum", "dot", "matmul")},
    **dict.fromkeys(("prod", "cumprod", "std", "var", "any", "all"), _OTHER_REDUCTION),
    **dict.fromkeys(("reduce", "accumulate", "reduceat"), _OTHER_REDUCTION),
}


class PendingScalar:
    """A NumPy scalar that a workload may not have computed yet."""

    __slots__ = ()

    def _value(self) -> Any:
        raise NotImplementedError

    def _unless_known(self) -> Any:
        """Its value if that is at hand, or else a lazy array of no axes."""
        raise NotImplementedError


def _check_options(name: str, options: dict[str, Any]) -> None:
    """Refuse NumPy's keyword arguments, except those that would change nothing."""
    idle = {"out": None, "where": True}
    ignored = ("order", "subok", "device")
    given = [x for x in options if x not in ignored and options[x] is not idle.get(x, ...)]
    if given:
        hint = "use np.where" if "where" in given else None
        refuse(f"{name} cannot be fused with {', '.join(given)}=", hint)


def _tracer(graph: FusionGraph, node: Node) -> "Traced":
    traced = Traced()
    traced.graph, traced.node = graph, node
    return traced


def trace_input(
    graph: FusionGraph, value: Any, name: str, take: Callable[[str, Any], NDArray[Any]]
) -> "Traced":
    """Add an input to the graph. `take` checks it and gives its array, unless it is a known one."""
    array = value if type(value) is np.ndarray else take(name, value)
    # With the flags, the node also tells whether the array can be used as it lies.
    key = name, array.dtype, array.shape, array.flags.num
    node = graph.last.memo.get(key)
    if node is None:
        array = take(name, value) if array is value else array
        step = TraceStep("array", checked_dtype(array.dtype), (), (len(graph.arrays), name))
        node = graph.last.memo[key] = Node(graph.last, step, array.shape, graph.root.origin)
    graph.arrays.append(array)
    traced = Traced()
    traced.graph, traced.is_input = graph, True
    traced.node = graph.last = node
    return traced


def _operator(name: str, ufunc: Any, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    """NumPy's dispatch takes longer than a shortcut, so this looks for one of `_recorded` first."""
    dispatch = getattr(NDArrayOperatorsMixin, f"__{name}__")

    def apply(self: "Traced", other: Any) -> Any:
        graph, operand = self.graph, type(other)
        is_traced = operand is Traced and other.graph is graph
        if is_traced:
            operand = other.node
        key = (ufunc, operand, self.node) if is_reflected else (ufunc, self.node, operand)
        shortcut = graph.last.memo.get(key)
        if shortcut is None:
            return dispatch(self, other)
        if is_traced or other is shortcut.numbers[0]:
            graph.scalars += shortcut.scalars
        elif not shortcut.add_scalars(graph, [other]):
            return dispatch(self, other)
        traced = Traced()
        traced.graph = graph
        traced.node = graph.last = shortcut.node
        return traced

    return apply


def _operators(name: str, ufunc: Any) -> tuple[Callable[[Any, Any], Any], ...]:
    return _operator(name, ufunc), _operator(f"r{name}", ufunc, is_reflected=True)


class Traced(NDArrayOperatorsMixin):
    """A stand-in for an array, whose elements are the values of one step."""

    graph: FusionGraph
    node: Node
    is_input = False  # whether it is the caller's own array, which must not be changed

    __add__, __radd__ = _operators("add", np.add)
    __sub__, __rsub__ = _operators("sub", np.subtract)
    __mul__, __rmul__ = _operators("mul", np.multiply)
    __truediv__, __rtruediv__ = _operators("truediv", np.true_divide)
    __lt__, __le__ = _operator("lt", np.less), _operator("le", np.less_equal)
    __gt__, __ge__ = _operator("gt", np.greater), _operator("ge", np.greater_equal)

    def _step(self, step: TraceStep, shape: tuple[int, ...]) -> "Traced":
        return _tracer(self.graph, self.graph.add(step, shape, caller))

    @property
    def dtype(self) -> Dtype:
        return self.node.step.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the branch that it would for the array."""
        return np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def _operand(self, value: Any) -> Any:
        """Python's numbers stay as they are, since they take the other operand's type."""
        if type(value) is Traced:
            if value.graph is not self.graph:
                refuse("this array belongs to another call of a fused function")
            return value
        if issubclass(type(value), PendingScalar):
            value = value._value()
        if isinstance(value, _NUMBERS):
            return np.bool_(value) if isinstance(value, bool) else value
        if isinstance(value, Reduced):
            value.refuse_use()
        return trace_input(self.graph, value, "array", self.graph.capture)

    def _pending(self, value: Any) -> Any:
        """A NaN that is passed as a scalar becomes the standard one."""
        if isinstance(value, np.generic) or value.dtype.kind in "biu":
            return value
        traced = self._operand(value)
        return self._where(np.isnan(traced), value.dtype.type(math.nan), traced)

    def _recorded(
        self, operation: object, values: Sequence[Any], apply: Callable[[Any, list[Any]], "Traced"]
    ) -> "Traced":
        """The result of `apply(operation, operands)`, by a shortcut if a call has done the same."""
        graph, operands, numbers, parts = self.graph, [], [], [operation]
        for value in values:
            # An array of no axes gives the same bits, except as an exponent.
            if issubclass(type(value), PendingScalar) and operation is not np.power:
                value = self._pending(value._unless_known())
            operands.append(operand := self._operand(value))
            if type(operand) is Traced:
                parts.append(operand.node)
            else:
                parts.append(type(operand))
                numbers.append(operand)
        before, count = graph.last, len(graph.scalars)
        shortcut = before.memo.get(key := tuple(parts))
        if shortcut and shortcut.add_scalars(graph, numbers):
            graph.last = shortcut.node
            return _tracer(graph, shortcut.node)
        result = apply(operation, operands)
        before.memo[key] = Shortcut(operation, numbers, graph.scalars[count:], before, result.node)
        return result

    def _in_type(self, value: Any, dtype: Dtype) -> "Traced":
        if isinstance(value, Traced):
            return value if value.dtype is dtype else value.astype(dtype, copy=False)
        try:
            self.graph.scalars.append(scalar_of(value, checked_dtype(dtype)))
        except OverflowError:
            refuse(f"{value} does not fit {dtype}", "cast the array with astype", "InvalidLiteral")
        return self._step(TraceStep("scalar", dtype, (), len(self.graph.scalars) - 1), ())

    def _applied(self, name: str, operands: Sequence[Any], types: Sequence[Dtype]) -> "Traced":
        """Add a step. `types` lists the operands' types, then the result's."""
        parts = [self._in_type(*pair) for pair in zip(operands, types, strict=False)]
        try:
            distinct = {part.shape for part in parts} - {()}
            shape = distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
        except ValueError:
            shapes = " and ".join(str(part.shape) for part in parts if part.shape)
            refuse(f"the shapes {shapes} cannot be broadcast together", kind="InvalidArgument")
        step = TraceStep(name, checked_dtype(types[-1]), tuple(part.node.number for part in parts))
        return self._step(step, shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "reduce" and name in _REDUCTIONS:
            return Reduced(_REDUCTIONS[name], inputs[0], **{"axis": 0, **options})
        if method == "__call__" and name == "divmod" and not options:
            return np.floor_divide(*inputs), np.remainder(*inputs)
        if method != "__call__" or name not in MATHS:
            hint = "a fused function takes element-wise ufuncs, where, clip and a final reduction"
            hint = _HINTS.get(name if method == "__call__" else method, hint)
            refuse(f"{name}{'' if method == '__call__' else f'.{method}'} cannot be fused", hint)
        if not options:
            return self._recorded(ufunc, inputs, self._ufunc)
        (out,), casting = options.pop("out", (None,)), options.pop("casting", "same_kind")
        dtype = options.pop("dtype", None)
        if options:
            _check_options(name, options)
        if dtype is None and casting == "same_kind":
            return self._recorded(ufunc, inputs, self._ufunc)._stored(out)
        result = self._ufunc(ufunc, [self._operand(value) for value in inputs], dtype, casting)
        return result._stored(out, casting)

    def _stored(self, out: Any, casting: Any = "same_kind") -> "Traced":
        """Apply `out=` or `+=`, which may only change an array that the function has made."""
        if out is None:
            return self
        if not isinstance(out, Traced) or out.is_input:
            refuse("a fused function cannot change its arrays", "write `x = x + y`, not `x += y`")
        stored = self._applied(
            "cast", [self.astype(out.dtype, casting=casting), out], [out.dtype] * 3
        )
        if stored.shape != out.shape:
            refuse(f"the shape {stored.shape} does not fit {out.shape}", kind="InvalidArgument")
        if not out.shape:  # NumPy has a scalar here, which `+=` replaces
            return self
        out.node = stored.node
        return out

    def _ufunc(
        self, ufunc: Any, operands: list[Any], dtype: Any = None, casting: str = "same_kind"
    ) -> "Traced":
        name, given = ufunc.__name__, [_type_for_promotion(x) for x in operands]
        fixed = {} if dtype is None else {"signature": (*[None] * len(given), np.dtype(dtype))}
        try:
            types = list(ufunc.resolve_dtypes((*given, None), casting=casting, **fixed))
        except TypeError as error:
            refuse(str(error), kind="TypeMismatch")
        if types[0] == np.bool_:
            name = _ON_BOOLS.get(name, name)
        if name == "power":
            return self._power(operands[0], operands[1], types)
        if types[-1] == np.bool_ and int in given and types[0].kind in "iu":
            return self._compared(ufunc, operands, types)
        return self._applied(name, operands, types)

    def _power(self, base: Any, exponent: Any, types: list[Dtype]) -> "Traced":
        """For one exponent of 0.5 NumPy takes the root, which differs from C's at -0 and -inf."""
        has_root = types[0] in (np.float32, np.float64)
        if isinstance(exponent, Traced):
            power = self._applied("power", [base, exponent], types)
            if not (has_root and exponent.size == 1 and (power.size > 1 or not exponent.ndim)):
                return power
            root = self._applied("sqrt", [base], types[:2])
            return self._where(exponent.astype(types[1]) == 0.5, root, power)
        if has_root and exponent == 0.5:
            return self._applied("sqrt", [base], types[:2])
        if exponent < 0 and types[1].kind in "iu":
            refuse("an integer cannot be raised to a negative power", kind="InvalidLiteral")
        if exponent in _MULTIPLIED_POWERS:
            exponent = self._step(TraceStep("literal", types[1], (), int(exponent)), ())
        return self._applied("power", [base, exponent], types)

    def _compared(self, ufunc: Any, operands: list[Any], types: list[Dtype]) -> "Traced":
        """NumPy compares an integer array with any Python integer, also one outside its type."""
        for place, value in enumerate(operands):
            if isinstance(value, int):
                limits = np.iinfo(types[place])
                if not limits.min <= value <= limits.max:
                    operands[place] = float(max(min(value, 1), -1)) * math.inf
                    return self._ufunc(ufunc, operands)
        return self._applied(ufunc.__name__, operands, types)

    def __pow__(self, exponent: Any) -> Any:
        """On an array, but not a scalar, NumPy's `**` has special cases that `np.power` lacks."""
        is_scalar = not self.shape and not self.is_input
        if type(exponent) is float and exponent == 0.5 and self.dtype.kind == "f":
            if is_scalar:
                return self._applied("power", [self, exponent], [self.dtype] * 3)
            return np.sqrt(self)
        is_square = type(exponent) is int and exponent == 2 and not is_scalar
        return np.square(self) if is_square else np.power(self, exponent)

    def _apply_intrinsic(self, name: str, arguments: Sequence[Any]) -> "Traced":
        if name == "where":
            return self._where(*arguments)
        if name not in MATHS:
            refuse(f"{name} cannot be fused", "write a kernel with atlasasm.lang")
        return self._recorded(name, arguments, self._intrinsic)

    def _intrinsic(self, name: str, operands: list[Any]) -> "Traced":
        dtype = np.result_type(*map(_promoted, operands))
        dtype = dtype if dtype.kind not in "biu" else np.result_type(dtype, np.float16)
        return self._applied(name, operands, [dtype] * (len(operands) + 1))

    def _where(self, condition: Any, a: Any, b: Any, /) -> "Traced":
        return self._recorded("where", (condition, a, b), self._selected)

    def _selected(self, name: str, operands: list[Any]) -> "Traced":
        dtype = np.result_type(*map(_promoted, operands[1:]))
        return self._applied(name, operands, [np.dtype(bool), dtype, dtype, dtype])

    def __array_function__(self, function: Any, _: Any, values: Any, named: Any) -> Any:
        name = {"amin": "min", "amax": "max"}.get(function.__name__, function.__name__)
        if name == "where" and len(values) == 3:
            return self._where(*values)
        if name in _QUERIES:
            return function(*map(_placeholder, values), **named)
        if name not in _METHODS:
            hint = _HINTS.get(name, "atlasasm.ops has ready kernels for whole arrays")
            refuse(f"{name} cannot be fused", hint)
        named = {_SPELLINGS.get(key, key): value for key, value in named.items()}
        first, *others = values or [named.pop("a")]
        first = self._operand(first)
        if not isinstance(first, Traced):  # a number, which np.clip bounds by arrays
            first = self._in_type(first, np.asarray(first).dtype)
        return getattr(first, _METHODS[name])(*others, **named)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
        device: None = None,
    ) -> "Traced":
        wanted = checked_dtype(np.dtype(dtype))
        if casting != "unsafe" and not np.can_cast(self.dtype, wanted, casting):
            message = f"{self.dtype} cannot be cast to {wanted} by the rule {casting!r}"
            refuse(message, kind="TypeMismatch")
        if wanted == self.dtype:
            return self.copy() if copy else self
        return self._step(TraceStep("cast", wanted, (self.node.number,)), self.shape)

    def copy(self, order: str = "K", subok: bool = False) -> "Traced":
        return _tracer(self.graph, self.node)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> "Traced":
        """As in NumPy, a Python integer outside the array's type is ignored as a bound."""
        _check_options("clip", options)
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            min = None if type(min) is int and min <= limits.min else min
            max = None if type(max) is int and max >= limits.max else max
        given = {"maximum": min, "minimum": max}
        bounds = {name: self._operand(x) for name, x in given.items() if x is not None}
        clipped = self.astype(np.result_type(self.dtype, *map(_promoted, bounds.values())))
        for name, bound in bounds.items():
            clipped = self._applied(name, [clipped, bound], [clipped.dtype] * 3)
        return clipped._stored(out)

    def _full(self, fill_value: Any, dtype: Any = None, **options: Any) -> "Traced":
        _check_options("this", options)
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        # The second operand gives it its shape.
        return self._applied("cast", [self._operand(fill_value), self], [dtype] * 3)

    _zeros = functools.partialmethod(_full, 0)
    _ones = functools.partialmethod(_full, 1)

    def sum(self, *values: Any, **options: Any) -> "Reduced":
        return Reduced("sum", self, *values, **options)

    def mean(self, *values: Any, **options: Any) -> "Reduced":
        return Reduced("mean", self, *values, **options)

    def min(self, axis: Any = None, *values: Any, **options: Any) -> "Reduced":
        return Reduced("min", self, axis, None, *values, **options)

    def max(self, axis: Any = None, *values: Any, **options: Any) -> "Reduced":
        return Reduced("max", self, axis, None, *values, **options)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        refuse("an array has no single truth value", "use np.where, and & | ~ for and, or, not")

    def __float__(self) -> NoReturn:
        refuse("an array is no single number", "use NumPy's function, not that of math")

    def __getitem__(self, index: object) -> NoReturn:
        refuse("an array cannot be indexed in a fused function", "pass the slice as an argument")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        hint = "for `y[mask] = 0`, write `y = np.where(mask, 0, y)`"
        refuse("elements cannot be assigned in a fused function", hint)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        hint = "to change its type, use .astype"
        refuse("this needs the array's elements, which a fused function never holds", hint)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        hint = _HINTS.get(name, "apply it to the argument, or to the result")
        refuse(f".{name} cannot be fused", hint)


def _type_for_promotion(operand: Any) -> Any:
    return (
        operand.dtype if hasattr(operand, "dtype") else int if isinstance(operand, int) else float
    )


def _placeholder(value: Any) -> Any:
    """For a tracer, a real array of the same shape and type that takes no memory."""
    is_traced = isinstance(value, Traced)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if is_traced else value


def _promoted(operand: Any) -> Any:
    return getattr(operand, "dtype", operand)


class Reduced(NDArrayOperatorsMixin):
    """A reduction, which must end a fused function. Its `terms` are in the accumulator's type."""

    def __init__(
        self,
        name: str,
        terms: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        **others: object,
    ) -> None:
        if out is not None or others:
            _check_options(name, {"out": out, **others})
        shape = terms.shape
        axis = None if not shape and axis in (0, -1) and name != "mean" else axis
        try:
            axes = axes_of(axis, len(shape))
        except (ValueError, TypeError) as error:
            refuse(str(error), kind="InvalidArgument")
        self.origin = caller()
        self.name, self.axes, self.keeps_axes = name, axes, keepdims
        given, wanted = terms.dtype, None if dtype is None else np.dtype(dtype)
        self.dtype, adding, self.fold = reduction_types(name, given, wanted)
        is_cast = given is not self.dtype or given is not adding
        self.terms = terms.astype(self.dtype).astype(adding) if is_cast else terms.copy()
        if name in ("min", "max") and 0 in shape and not all(shape[axis] for axis in self.axes):
            refuse(f"an empty array has no {name}", kind="InvalidArgument")

    def to(self, dtype: Dtype) -> "Reduced":
        """Cast the result, once it is added up."""
        self.dtype = dtype
        return self

    def refuse_use(self, *_: object, **__: object) -> NoReturn:
        refuse(f"a {self.name} must come last", "fuse what follows it as a second function")

    __array_ufunc__ = __array_function__ = __bool__ = __float__ = __getitem__ = refuse_use

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        self.refuse_use()
