"""The NAME=TYPE[SHAPE] words that describe the arguments of a workload."""

import ast
import contextlib
import dataclasses
import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from atlasasm.frontends.python.intrinsics import ArrayType
from atlasasm.frontends.python.records import record_named
from atlasasm.frontends.python.types import BOOL, dtype_named
from atlasasm.isa.limits import MAX_DIMENSIONS
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Shape, public_dtype, type_of
from atlasasm.runtime.conversion import ConversionError, scalar_bits
from atlasasm.runtime.elements import bool_bits, dtype_of
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.support.diagnostics import listed
from atlasasm.workloads.graph_text import type_text
from atlasasm.workloads.packaging.interface import ArraySpec

from .run.options import Assignment
from .workload_files import FoundWorkload

TYPED = re.compile(r"(bool|[a-z]+\d+)\s*(?:\[(.*)\])?", re.IGNORECASE)
_LENGTH = re.compile(r"\s*[0-9][0-9_]{0,30}\s*")
_FUNCTIONS = {"floor": math.floor, "ceil": math.ceil, "min": min, "max": max}
_MOST_BYTES = 1 << 46
_FORMS = "write {0}=f32[4,100] for an array, {0}=f32 for a scalar, or {0}=2.5 for a fixed value"


class TypedWords:
    """Gives each parameter of the function an `ArraySpec` or a fixed value."""

    def __init__(self, found: FoundWorkload, assignments: Sequence[Assignment]) -> None:
        self._name, self._function = found.name, found.workload._function
        self._words = {re.split("[:=]", x.word)[0]: x for x in assignments}
        parameters = inspect.signature(self._function).parameters.items()
        self._parameters = {
            name: x for name, x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        }
        self._globals = getattr(inspect.unwrap(self._function), "__globals__", {})
        self._annotations = {name: self._annotation(x) for name, x in self._parameters.items()}
        self._sizes: dict[str, int] = {}

    def arguments(self) -> dict[str, Any]:
        given = {x: self._given(x) for x in self._words if x in self._parameters}
        self._bind_sizes(given)
        arguments = {}
        for name, parameter in self._parameters.items():
            annotation = self._annotations[name]
            value = given[name] if name in given else self._implied(parameter)
            if value is None and name not in given:
                continue
            if isinstance(value, ArraySpec):
                _check_size(name, value)
                if isinstance(annotation, ArrayType) and value != (own := self._declared(name)):
                    message = f"{name} is given as {type_text(value.dtype, value.shape)}, but its "
                    raise ArgumentError(f"{message}annotation is {type_text(own.dtype, own.shape)}")
                value = _with_default(name, value, parameter.default)
            arguments[name] = value
        return arguments

    def _annotation(self, parameter: inspect.Parameter) -> object:
        if not isinstance(parameter.annotation, str):
            return parameter.annotation
        with contextlib.suppress(Exception):  # it may name what only a type checker imports
            return eval(parameter.annotation, self._globals)
        return None

    def _given(self, name: str) -> Any:
        text, type_ = self._words[name].value.strip(), self._words[name].type
        if self._annotations[name] is str:
            return text
        if typed := TYPED.fullmatch(text):
            return _spec(name, typed[1].lower(), typed[2])
        value = _literal(name, text)
        if type_ is None:
            return value
        dtype = public_dtype(type_)
        return np.array(_bits(name, value, dtype), f"u{type_.size}").view(dtype)[()]

    def _implied(self, parameter: inspect.Parameter) -> ArraySpec | None:
        """For a parameter that no word gives. None leaves it its default."""
        name, annotation = parameter.name, self._annotations[parameter.name]
        if isinstance(annotation, ArrayType) and parameter.default is not None:
            return self._declared(name)
        # Python's int and float take the type of what they meet, so they give none.
        if (dtype := dtype_named(annotation)) and (dtype == BOOL or not dtype.weak):
            return ArraySpec(annotated_dtype(name, annotation), is_scalar=True)
        if parameter.default is parameter.empty:
            raise ArgumentError(f"{self._name} needs the type of {name}", hint=_FORMS.format(name))
        if isinstance(default := parameter.default, int | float | np.generic):
            type_ = (
                "bool" if isinstance(default, bool) else "i32" if type(default) is int else "f32"
            )
            hint = f"write {name}={type_} for an argument with that default, or {name}={default}"
            raise ArgumentError(f"{name} has a default, but no type", hint=f"{hint} to fix it")
        return None

    def _dimensions(self, name: str) -> Iterator[ast.expr]:
        annotation = self._annotations[name]
        for dimension in annotation.dimensions if isinstance(annotation, ArrayType) else ():
            try:
                tree = ast.parse(str(dimension).strip(), mode="eval").body
            except (SyntaxError, ValueError):
                raise ArgumentError(f"{dimension!r} cannot be a dimension of {name}") from None
            yield from tree.elts if isinstance(tree, ast.Tuple) else [tree]

    def _bind_sizes(self, given: Mapping[str, Any]) -> None:
        """From the words that name them, and from the shapes that are given."""
        nodes = (
            x for name in self._parameters for d in self._dimensions(name) for x in ast.walk(d)
        )
        sizes = {x.id for x in nodes if isinstance(x, ast.Name)}.difference(_FUNCTIONS)
        for name, word in self._words.items():
            if name in sizes and _LENGTH.fullmatch(word.value):
                self._sizes[name] = int(word.value.replace("_", ""))
            elif name in sizes:
                raise ArgumentError(f"{name} is a size, so it takes a whole number from 0 up")
            elif name not in self._parameters:
                known = [*self._parameters, *sorted(sizes.difference(self._parameters))]
                hint = suggestion(name, known) or f"it takes {listed(known or ['none'])}"
                raise ArgumentError(f"{self._name} has no argument named {name}", hint=hint)
        for name, value in given.items():
            for node, length in zip(
                self._dimensions(name), getattr(value, "shape", ()), strict=False
            ):
                if isinstance(node, ast.Name):
                    self._sizes.setdefault(node.id, length)

    def _declared(self, name: str) -> ArraySpec:
        annotation = self._annotations[name]
        assert isinstance(annotation, ArrayType)
        shape = tuple(self._length(name, node) for node in self._dimensions(name))
        return ArraySpec(annotated_dtype(name, annotation.element), shape)

    def _length(self, name: str, node: ast.expr) -> int:
        constants = {key: x for key, x in self._globals.items() if type(x) is int}
        values = {key: Fraction(x) for key, x in (constants | self._sizes).items()}
        text, known = ast.unparse(node), {"__builtins__": {}, **_FUNCTIONS, **values}
        for x in ast.walk(node):
            if isinstance(x, ast.Name) and x.id not in known:
                message = f"{self._name} needs the size {x.id}, for the shape of {name}"
                raise ArgumentError(message, hint=f"write {x.id}=1000, for example")
        with contextlib.suppress(ArithmeticError, AttributeError, TypeError, ValueError):
            if (length := eval(text, known)) == int(length) >= 0:
                return int(length)
        raise ArgumentError(f"the dimension {text} of {name} is no whole number from 0 up")


def _spec(name: str, type_name: str, lengths: str | None) -> ArraySpec:
    if type_name != "bool" and type_name not in Type.__members__:
        hint = f"use {listed([*Type, 'bool'], 'or')}"
        raise ArgumentError(f"{name} has no type: none is named {type_name}", hint=hint)
    dtype = np.dtype(bool) if type_name == "bool" else public_dtype(Type[type_name])
    parts = re.split("[,x]", lengths) if lengths and lengths.strip() else []
    if not all(map(_LENGTH.fullmatch, parts)):
        message = f"the shape of {name} takes whole numbers from 0 up, not [{lengths}]"
        raise ArgumentError(message, hint=_FORMS.format(name))
    shape: Shape = tuple(int(x.replace("_", "")) for x in parts)
    return ArraySpec(dtype, shape, is_scalar=lengths is None)


def _literal(name: str, text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    with contextlib.suppress(ValueError):
        return float(text)  # such as inf
    raise ArgumentError(f"{name}={text} is neither a type nor a value", hint=_FORMS.format(name))


def annotated_dtype(name: str, element: object) -> np.dtype[Any]:
    if dtype := dtype_named(element):
        return np.dtype(bool) if dtype == BOOL else public_dtype(dtype.type)
    with contextlib.suppress(ValueError):
        if record := record_named(element, ""):
            return dtype_of(record)
    raise ArgumentError(f"the annotation of {name} has no type that a kernel takes")


def _bits(name: str, value: object, dtype: np.dtype[Any]) -> int:
    try:
        return scalar_bits(value, type_) if (type_ := type_of(dtype)) else bool_bits(value)
    except ConversionError as error:
        raise ArgumentError(f"{name} {error}") from None


def _with_default(name: str, spec: ArraySpec, default: object) -> ArraySpec:
    if not spec.is_scalar or default is None or default is inspect.Parameter.empty:
        return spec
    return dataclasses.replace(spec, default=_bits(name, default, spec.dtype))


def _check_size(name: str, spec: ArraySpec) -> None:
    if len(spec.shape) > MAX_DIMENSIONS:
        raise ArgumentError(f"{name} has more than {MAX_DIMENSIONS} dimensions")
    if math.prod(filter(None, spec.shape)) * spec.dtype.itemsize > _MOST_BYTES:
        raise ArgumentError(f"{name} is too large for any memory")
