"""Finds the arrays among a stream's arguments, and their dtypes and shapes, without their data."""

import copy
import dataclasses
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from atlasasm.api.stream_arguments import data_file, is_dask, is_file, is_path, is_sliceable
from atlasasm.isa.elements import BOOLEAN, record_of
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.arguments import view_of
from atlasasm.runtime.arrays import Shape, element_type, format_shape, public_dtype
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.runtime.interop import is_array
from atlasasm.runtime.machine import Machine
from atlasasm.tools.datafiles import binary
from atlasasm.tools.datafiles.files import DataFile
from atlasasm.tools.datafiles.request import ArrayRequest
from atlasasm.tools.datafiles.values import read_data_file, unreadable_file_error
from atlasasm.workloads.graph import View

Dtype = np.dtype[Any]


@dataclasses.dataclass(frozen=True)
class Described:
    """What the function is traced on, in place of an array."""

    dtype: Dtype
    shape: Shape


def mapped(name: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """A copy of nested containers. `change` takes the name and value of each leaf."""
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({k: mapped(f"{name}[{k!r}]", x, change) for k, x in value.items()})
        return changed
    fields = getattr(value, "_fields", None)
    if type(value) in (tuple, list) or (
        isinstance(value, tuple) and fields and not _is_view(value)
    ):
        names = [f"{name}.{x}" for x in fields] if fields else None
        items = [
            mapped(names[n] if names else f"{name}[{n}]", x, change) for n, x in enumerate(value)
        ]
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    return change(name, value)


def mapped_result(value: Any, change: Callable[[str, View], Any], name: str = "out") -> Any:
    """As `mapped`, for the arrays of a traced result, which may also be in an object's fields."""

    def leaf(name: str, x: Any) -> Any:
        if _is_view(x):
            return change(name, x)
        if dataclasses.is_dataclass(x) and not isinstance(x, type):
            fields = [field.name for field in dataclasses.fields(x)]
        elif type(x) is SimpleNamespace:
            fields = [*vars(x)]
        else:
            return x
        changed = copy.copy(x)
        for field in fields:
            item = mapped_result(getattr(x, field, None), change, f"{name}.{field}")
            object.__setattr__(changed, field, item)
        return changed

    return mapped(name, value, leaf)


def _is_view(value: object) -> bool:
    return type(value) is View


def buffer_for(name: str, direction: Any, dtype: Dtype, shape: Shape) -> Buffer:
    """How sources and sinks see an array. One of no dimensions has a single row."""
    shape = shape or (1,)
    if dtype.kind == "b":
        return Buffer(name, direction, Type.u8, shape, holds=BOOLEAN)
    if type_ := element_type(dtype):
        return Buffer(name, direction, type_, shape)
    try:
        record = record_of(dtype) if dtype.names else None
    except ValueError as error:
        raise ArgumentError(f"{name} cannot be streamed: {error}") from None
    if record is None:
        raise ArgumentError(f"{name} cannot be streamed, because its dtype is {dtype}")
    words = record.size // record.word.size
    return Buffer(name, direction, record.word, (*shape, words), holds=record)


def shape_of(buffer: Buffer) -> Shape:
    """Of the words of a buffer that `buffer_for` has made."""
    return cast("Shape", buffer.dimensions)


class Describer:
    """`values` gains each array that `described` meets, as the caller has passed it."""

    def __init__(self, like: Any, machine: Machine) -> None:
        if not isinstance(like, Mapping | None):
            hint = 'such as like={"x": (np.float32, (1000, 640))}'
            raise ArgumentError(f"like takes a dict by arguments' names, not {like!r}", hint=hint)
        self._like, self._machine = dict(like or {}), machine
        self._seen: list[str] = []
        self.values: dict[str, Any] = {}

    def described(self, name: str, value: Any) -> Any:
        if (
            type(value) is tuple
            and len(value) == 2
            and any(self._is_stream(name, x) for x in value)
        ):
            source = self._leaf(name, value[0])
            self.values[name] = self.values.get(name, value[0]), value[1]
            return source
        return mapped(name, value, self._leaf)

    def check_like(self) -> None:
        for name in (x for x in self._like if x not in self._seen):
            hint = suggestion(str(name), self._seen)
            raise ArgumentError(f"like describes {name}, but no such argument is passed", hint=hint)

    def _is_stream(self, name: str, value: Any) -> bool:
        """A string is a path only if it names a format, or `like` describes it."""
        if name in self._like and (is_path(value) or callable(value)):
            return True
        is_named = isinstance(value, str) and data_file(value).format is not None
        return is_named or isinstance(value, os.PathLike | Iterator) or is_file(value)

    def _leaf(self, name: str, value: Any) -> Any:
        self._seen.append(name)
        if self._is_stream(name, value):
            self.values[name] = value
            return self._of_stream(name, value, *self._given(name))
        if isinstance(value, np.generic | type) or not (is_array(value) or is_sliceable(value)):
            return value
        if name in self._like:
            raise ArgumentError(f"like describes {name}, which has a dtype and shape of its own")
        array = value if is_sliceable(value) else view_of(name, value, takes_records=True)
        if is_dask(array) and any(map(math.isnan, array.shape)):
            hint = f"call {name}.compute_chunk_sizes() first"
            raise ArgumentError(f"the shape of {name} is not known", hint=hint)
        self.values[name] = value if array.shape else np.asarray(array).reshape(1)
        return Described(_native(array.dtype), tuple(map(int, array.shape)))

    def _given(self, name: str) -> tuple[Dtype | None, Shape | None]:
        if name not in self._like:
            return None, None
        like = self._like[name]
        try:
            if hasattr(like, "dtype") and hasattr(like, "shape") and not isinstance(like, type):
                like = like.dtype, like.shape
            dtype, shape = like if isinstance(like, tuple) else (like, None)
            if shape is not None:
                shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
            if dtype is None or (
                shape is not None and (shape[0] < -1 or min(*shape[1:], 0, 0) < 0)
            ):
                raise ValueError
            return _native(np.dtype(dtype)), shape
        except (TypeError, ValueError, IndexError):
            message = f"like gives {like!r} for {name}, which is no dtype or (dtype, shape)"
            raise ArgumentError(message, hint="only the first dimension may be -1") from None

    def _of_stream(
        self, name: str, value: Any, dtype: Dtype | None, shape: Shape | None
    ) -> Described:
        if dtype and shape and shape[0] >= 0:
            return Described(dtype, shape)
        request = ArrayRequest(name, None, None, self._machine.check_room, keeps_dtype=True)
        found: tuple[Dtype | None, Shape | int | None] = None, None
        if is_path(value):
            found = self._of_path(name, data_file(value), dtype, request)
        elif is_file(value) and value.seekable() and value.readable():
            found = _of_file(value, f"the file for {name}", request, hasattr(value, "peek"))
        dtype = dtype or found[0]
        if dtype is None or found[1] is None:
            lacks = "length" if dtype else "dtype" if found[1] is not None else "dtype and shape"
            form = "np.float32" if found[1] is not None else "(np.float32, (1000, 640))"
            message = f"a workload's stream must know the {lacks} of {name} before it starts"
            raise ArgumentError(message, hint=f"say so, as in like={{{name!r}: {form}}}")
        if isinstance(found[1], tuple):
            return Described(_native(dtype), (found[1][0], *shape[1:]) if shape else found[1])
        row = shape[1:] if shape else ()
        rows, rest = divmod(found[1], math.prod(row) * dtype.itemsize or 1)
        if rest:
            whole = f"rows of {dtype}{format_shape(row)}" if row else f"{dtype} elements"
            size = counted(found[1], "byte")
            raise ArgumentError(f"{name} has {size}, which is no whole number of {whole}")
        return Described(dtype, (rows, *row))

    def _of_path(
        self, name: str, file: DataFile, dtype: Dtype | None, request: ArrayRequest
    ) -> tuple[Dtype | None, Shape | int | None]:
        """Its own dtype, and its shape or else its bytes. Only a regular file can be read twice."""
        if file.path == "-" or (os.path.exists(file.path) and not os.path.isfile(file.path)):
            return None, None
        try:
            with open(file.path, "rb") as stream:
                is_npy = stream.peek(len(binary.NPY_MAGIC)).startswith(binary.NPY_MAGIC)
                if is_npy or file.format in ("bin", "npy"):
                    return _of_file(stream, file.path, request, True, file.format == "npy")
        except OSError as error:
            raise unreadable_file_error(file, request, error) from None
        if dtype is None:
            return None, 0
        request = dataclasses.replace(request, type=buffer_for(name, "in", dtype, ()).type)
        array, is_flat = read_data_file(file, request)  # such a format is always read whole
        return dtype, array.size * dtype.itemsize if is_flat else array.shape


def _of_file(
    stream: Any, name: str, request: ArrayRequest, may_be_npy: bool, is_npy: bool = False
) -> tuple[Dtype | None, Shape | int]:
    start, size = stream.tell(), binary.remaining(stream)
    if not size:
        raise binary.empty_file_error(name)
    if not is_npy and not (may_be_npy and stream.peek(1).startswith(binary.NPY_MAGIC)):
        return None, size
    layout = binary.npy_layout(stream, name, size, request)
    stream.seek(start)
    return layout.dtype, layout.shape or (1,)


def _native(dtype: Dtype) -> Dtype:
    type_ = element_type(dtype)
    return public_dtype(type_) if type_ else dtype
