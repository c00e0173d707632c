"""Undoes what a call does to its caller's data, for `explain` and the debugger.

Copies of the arguments would not do: a function may also write arrays that it finds elsewhere, and
which of them overlap decides where its graphs end.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from atlasasm.api.monitors import is_library
from atlasasm.runtime.arguments import view_of
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.support.errors import AtlasError
from atlasasm.workloads.tracing.reach import Reach


@contextlib.contextmanager
def undoing(function: Callable[..., Any], arguments: Iterable[Any]) -> Iterator[None]:
    """Restores the arrays that it can reach, and its arguments' items and attributes."""
    parts = [*parts_of([*arguments, getattr(function, "__self__", None)])]
    reached = [x for _, x in Reach(function, []).arrays]
    arrays = {id(x): _writable(x) for x in (*parts, *reached)}
    contents = [(x, x.tobytes()) for x in arrays.values() if x is not None]
    containers = [(x, x.copy()) for x in parts if isinstance(x, list | dict)]
    try:
        yield
    finally:
        for array, data in contents:
            if array.tobytes() != data:
                array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)
        for container, items in containers:
            if isinstance(container, list):
                container[:] = items
            else:
                for key in container.keys() - items:
                    del container[key]
                dict.update(container, items)


def parts_of(values: Iterable[Any], has_attributes: bool = True) -> Iterator[Any]:
    """Each value once, with the items of containers and the `__dict__` of a program's objects."""
    pending, seen = [*values], dict[int, Any]()
    while pending:
        if type(value := pending.pop()) in NUMBER_TYPES or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, list | tuple | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif has_attributes and _has_own_attributes(value):
            pending.append(vars(value))


def _has_own_attributes(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not isinstance(getattr(value, "__dict__", None), dict):
        return False
    module = sys.modules.get(type(value).__module__)
    return type(value) is SimpleNamespace or not (module and is_library(vars(module)))


def _writable(value: Any) -> Array | None:
    array = np.asarray(value) if isinstance(value, np.ndarray) else None
    if array is None and (hasattr(type(value), "__dlpack__") or type(value) is bytearray):
        with contextlib.suppress(AtlasError):
            array = view_of("", value, takes_records=True)
    is_plain = array is not None and array.flags.writeable and not array.dtype.hasobject
    return array if is_plain else None
