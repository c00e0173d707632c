"""Makes a call's arguments lazy, and its results real."""

import copy
import dataclasses
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from atlasasm.runtime.arrays import DATA_POINTERS, POINTER_BYTES, Array
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.workloads.tracing.layout import is_plain, whole_layout
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, LazyArray, lazy_of, new_lazy, real
from atlasasm.workloads.tracing.reach import Reach, is_library_module
from atlasasm.workloads.tracing.storage import Recorder, Storage, new_storage

_START = operator.itemgetter(0)
_LEAVES = frozenset({*NUMBER_TYPES, ndarray, str, type(None)})


def positional_names(function: Callable[..., Any]) -> tuple[tuple[str, ...], str]:
    """Of its parameters, and of its `*args`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return (), "args"
    names = tuple(x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD)
    return names, next((x.name for x in parameters if x.kind is x.VAR_POSITIONAL), "args")


def names_for(positional: tuple[tuple[str, ...], str]) -> Iterator[str]:
    names, rest = positional
    return itertools.chain(names, (f"{rest}[{x}]" for x in itertools.count()))


class Arguments:
    """A list, a dict or an object stays the caller's own, and is among the `others`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._by_id: dict[int, LazyArray] = {}
        self.arrays: dict[str, LazyArray] = {}
        self.held: list[tuple[str, LazyArray]] = []  # in place of arrays that the others hold
        self.others: list[tuple[str, Any]] = []

    def take(self, name: str, value: Any) -> Any:
        kind = type(value)
        if kind in NUMBER_TYPES:
            return value
        if kind in LAZY_TYPES and value._storage.recorder.is_finished:
            value = real(value)
            kind = type(value)
        if (kind is ndarray or kind is np.memmap) and is_plain(value):
            if (lazy := self._by_id.get(id(value))) is None:
                lazy = self._by_id[id(value)] = self.arrays[name] = lazy_of(self._recorder, value)
            return lazy
        if _is_tuple(kind) and not NUMBER_TYPES.issuperset(map(type, value)):
            return tuple.__new__(kind, [self.take(*x) for x in _items(name, value)])
        self.others.append((name, value))
        return value

    def take_held(self, name: str, array: Array) -> LazyArray:
        if (lazy := self._by_id.get(id(array))) is None:
            lazy = self._by_id[id(array)] = lazy_of(self._recorder, array)
            self.held.append((name, lazy))
        return lazy

    def share(self, reached: Iterable[tuple[str, Array]] | None) -> None:
        """Those that overlap each other, or one of the arrays. None stands for any memory."""
        if reached is None:
            for lazy in self._by_id.values():
                lazy._storage.share()
            return
        spans = [_span(x._real, x._storage) for x in self._by_id.values()]
        spans += [_span(x, None) for _, x in reached]
        spans.sort(key=_START)
        end, furthest = 0, None
        for start, stop, storage in spans:
            if start < end:
                for each in filter(None, (storage, furthest)):
                    each.share()
            if stop > end:
                end, furthest = stop, storage


def _span(array: Array, storage: Storage | None) -> tuple[int, int, Storage | None]:
    if type(array) is ndarray and array.flags.forc:
        return (start := DATA_POINTERS[id(array) // POINTER_BYTES]), start + array.nbytes, storage
    return *byte_bounds(array), storage


class Placeholders(Arguments):
    """For a call that will not run. Anything with a `dtype` and a `shape` is an array."""

    def take(self, name: str, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {key: self.take(f"{name}[{key!r}]", x) for key, x in value.items()}
        if kind is list or _is_tuple(kind):
            items = [self.take(*x) for x in _items(name, value)]
            return items if kind is list else tuple.__new__(kind, items)
        is_array = hasattr(value, "dtype") and hasattr(value, "shape")
        if not is_array or isinstance(value, np.generic | type) or hasattr(value, "nnz"):  # sparse
            self.others.append((name, value))
            return value
        layout = whole_layout(np.dtype(value.dtype), tuple(map(int, value.shape)))
        self.arrays[name] = new_lazy(layout, new_storage(self._recorder, layout.sample))
        return self.arrays[name]


def _is_tuple(kind: type) -> bool:
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _items(name: str, items: Any) -> Iterator[tuple[str, Any]]:
    if fields := getattr(items, "_fields", None):
        return zip((f"{name}.{x}" for x in fields), items, strict=True)
    return ((f"{name}[{position}]", x) for position, x in enumerate(items))


def resolved(value: Any, change: Callable[[Any], Any], seen: set[int] | None = None) -> Any:
    """With `change` applied to what is lazy. All but tuples change in place, unless `seen`."""
    if type(value) in LAZY_TYPES:
        return change(value)
    holders: list[Any] = []  # a chain of them may be too long for recursion
    result, seen = _changed(value, change, holders), set() if seen is None else seen
    while holders:
        if id(holder := _attributes(holders.pop())) not in seen:
            seen.add(id(holder))
            for key, item, store in _mutable_items(holder):
                if (new := _changed(item, change, holders)) is not item:
                    store(holder, key, new)
    return result


def _changed(value: Any, change: Callable[[Any], Any], holders: list[Any]) -> Any:
    kind = type(value)
    if kind in LAZY_TYPES:
        return change(value)
    if kind in _LEAVES:
        return value
    if not _is_tuple(kind):
        holders.append(value)
        return value
    items = [_changed(x, change, holders) for x in value]
    return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)


def _attributes(value: Any) -> Any:
    """Those of an instance of the user's class. Anything else stands for itself."""
    if isinstance(value, (list, dict, type, FunctionType, ModuleType)):
        return value
    is_own = not is_library_module(type(value).__module__)
    return getattr(value, "__dict__", value) if is_own else value


def resolve_reached(reach: Reach, change: Callable[[Any], Any]) -> set[int]:
    """What a function has left in the containers that it can reach. Returns those that are done."""
    seen = {id(container) for container, _ in reach.containers}
    for container, start in reach.containers:
        keys = container if isinstance(container, dict) else range(len(container))
        unused = reach.unused_keys(container)
        for key in [*itertools.islice(reversed(keys), max(len(keys) - start, 0))]:
            kind = type(item := container[key])
            is_passed = kind in _LEAVES or (key in unused and kind not in LAZY_TYPES)
            if not is_passed and (new := resolved(item, change, seen)) is not item:
                container[key] = new
    for scope, name in reach.globals:
        if name in scope:
            scope[name] = resolved(scope[name], change, seen)
    return seen.difference(id(container) for container, start in reach.containers if start)


def _mutable_items(value: Any) -> list[tuple[Any, Any, Callable[[Any, Any, Any], None]]]:
    if isinstance(value, list | dict):
        if _LEAVES.issuperset(map(type, value.values() if isinstance(value, dict) else value)):
            return []
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return [(key, x, operator.setitem) for key, x in [*pairs]]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [x.name for x in dataclasses.fields(value)]
        return [(x, getattr(value, x, None), object.__setattr__) for x in names]
    return (
        [(key, x, setattr) for key, x in vars(value).items()]
        if type(value) is SimpleNamespace
        else []
    )


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of a result, with `change` applied to each part of this type."""
    if type(value) is kind:
        return change(value)
    if _is_tuple(type(value)):
        return tuple.__new__(type(value), [mapped(x, kind, change) for x in value])
    if items := _mutable_items(value):
        value = copy.copy(value)
        for key, item, store in items:
            store(value, key, mapped(item, kind, change))
    return value


def leaves(value: Any) -> Iterator[Any]:
    """Depth first, through tuples, lists and the values of dicts. None is left out."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield value
