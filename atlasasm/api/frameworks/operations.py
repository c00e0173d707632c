"""What JAX and PyTorch need of a kernel or a workload: the types of its results, and a call."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Array, format_shape, public_dtype
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.support.diagnostics import listed

NO_DEFAULT = object()


@dataclass(frozen=True, slots=True)
class ArrayType:
    """Under `torch.compile`, a length may be symbolic."""

    dtype: np.dtype[Any]
    shape: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


class Parameter(NamedTuple):
    is_required: bool = True
    default: Any = NO_DEFAULT
    is_output: bool = False  # a kernel's `Out`
    is_double: bool = False  # a kernel's f64 scalar
    is_read: bool = True  # whether a call may use the values that it has beforehand


class Result(NamedTuple):
    name: str
    argument: str | None = None  # the one that it is, if it is no new array


class CallType(NamedTuple):
    """What a call returns and changes, given the types of its arrays and its other arguments."""

    written: tuple[str, ...]  # the arguments that it changes
    results: tuple[Result, ...]
    outputs: tuple[ArrayType, ...]  # of the results that are new arrays
    structure: Any  # what a plain call returns, with anything in the place of each result
    may_keep_arrays: bool = False  # its Python code may hold on to one after the call


class Operation(Protocol):
    name: str

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """In the order in which a call takes them."""

    @property
    def identity(self) -> str:
        """Another process has the same text only for an operation that computes the same."""

    def type_of_call(self, arguments: Mapping[str, Any]) -> CallType:
        """Each array is an `ArrayType`. Nothing runs."""

    def run(self, arguments: dict[str, Any], results: dict[str, Array | str]) -> None:
        """`results` has uninitialised memory for each, or the name of the argument that it is."""


def by_name(operation: Operation, values: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    parameters = operation.parameters
    if len(values) > len(parameters):
        most = counted(len(parameters), "argument")
        raise ArgumentError(f"{operation.name} takes {most}, not {len(values)}")
    arguments = dict(zip(parameters, values, strict=False))
    for name in named:
        if name in arguments:
            raise ArgumentError(f"{name} is given twice")
        if name not in parameters:
            hint = suggestion(name, parameters) or f"it takes {listed(parameters) or 'none'}"
            raise ArgumentError(f"{operation.name} has no argument named {name}", hint=hint)
    return arguments | named


def named_leaves(structure: Any, name: str = "result") -> Iterator[tuple[str, Any]]:
    """All but None in nested tuples, lists and dicts. A field or key names its own value."""
    if isinstance(structure, dict | tuple | list):
        items = structure.values() if isinstance(structure, dict) else structure
        keys = structure if isinstance(structure, dict) else getattr(structure, "_fields", None)
        prefix = "" if name == "result" else f"{name}_"
        stem = "result" if name == "result" else prefix
        names = (
            [f"{prefix}{x}" for x in keys] if keys else [f"{stem}{i}" for i in range(len(items))]
        )
        for own, item in zip(names, items, strict=True):
            yield from named_leaves(item, own)
    elif structure is not None:
        yield name, structure


def rebuilt(structure: Any, leaves: Iterator[Any]) -> Any:
    """The same structure, with other leaves."""
    if isinstance(structure, dict):
        return {key: rebuilt(x, leaves) for key, x in structure.items()}
    if isinstance(structure, tuple | list):
        items = [rebuilt(x, leaves) for x in structure]
        make: Callable[..., Any] = getattr(structure, "_make", type(structure))
        return make(items)
    return None if structure is None else next(leaves)


def packed(arrays: Mapping[str, Any]) -> Any:
    """As a kernel returns its outputs: None, the only one, or a named tuple."""
    values = arrays.values()
    return _tuple_type(tuple(arrays))(*values) if len(values) > 1 else next(iter(values), None)


@functools.lru_cache(maxsize=256)
def _tuple_type(names: tuple[str, ...]) -> Callable[..., tuple[Any, ...]]:
    return collections.namedtuple("Outputs", names, rename=True)


@functools.lru_cache(maxsize=64)
def numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    """For a dtype of NumPy, JAX or PyTorch. None unless it is a kind of real number or bool."""
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return public_dtype(Type.bf16)
    try:
        found: np.dtype[Any] = np.dtype(name if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        return None
    return found if found.kind in "biuf" and found.isbuiltin == 1 else None


def array_type(name: str, array: Any) -> ArrayType:
    if (dtype := numpy_dtype(array.dtype)) is None:
        raise ArgumentError(f"{name} has the dtype {array.dtype}, which no kernel takes")
    return ArrayType(dtype, tuple(array.shape))


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"
