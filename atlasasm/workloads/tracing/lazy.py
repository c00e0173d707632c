"""What a workload's function has in place of arrays and of the results of reductions.

Views, shapes and copies need no values. For anything else the recorded launches run, and NumPy
does the work.
"""

import copy
import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from sys import _getframe, getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from atlasasm.api.tracers import current_tracer
from atlasasm.frontends.fusion.tracing import PendingScalar, Traced
from atlasasm.runtime.arrays import Array, zeros
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.workloads.tracing.delegation import (
    BINARY_OPERATORS,
    Flags,
    define_attributes,
    define_operators,
)
from atlasasm.workloads.tracing.layout import Layout, is_plain, memory_of, view_key, whole_layout
from atlasasm.workloads.tracing.sites import is_calling
from atlasasm.workloads.tracing.storage import UNUSED, Recorder, Storage, new_storage

_QUERIES = ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "device")
_QUERY_FUNCTIONS = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
_VIEW_FUNCTIONS = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze),
    *(np.expand_dims, np.flip, np.broadcast_to),
)


class Lazy:
    __slots__ = "__weakref__", "_layout", "_real", "_storage"

    _layout: Layout
    _real: Any  # the array or the scalar, once host code has needed it
    _storage: Storage

    if TYPE_CHECKING:  # the attributes of NumPy's types are added below

        def __getattr__(self, name: str) -> Any: ...

    def _computed(self) -> Array:
        storage = self._storage
        storage.recorder.settle()
        if storage.memory is None:
            dtype, shape = self._layout.whole
            storage.memory = zeros(shape, dtype)
        return storage.memory


class LazyScalar(Lazy, PendingScalar):
    __slots__ = ()
    __array_priority__ = -1.0  # NumPy's scalars leave an operator to it, and arrays do not
    __iter__ = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._layout.dtype.type

    def _value(self) -> Any:
        if (value := self._real) is None:
            layout, storage = self._layout, self._storage
            if storage.memory is None:
                storage.recorder.settle()
            memory: Any = storage.memory
            value = self._real = memory[0] if layout.is_only_item else layout.over(memory)[()]
        return value

    def _unless_known(self) -> Any:
        if self._storage.memory is not None:
            return self._value()
        return new_lazy(self._layout.changed(is_writable=False, is_scalar=False), self._storage)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._value(), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._value().__reduce_ex__(protocol)


def _scalar_operator(apply: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: LazyScalar, other: Any) -> Any:
        if (kind := type(other)) is LazyScalar:
            other = other._value() if other._real is None else other._real
        elif kind is Traced:
            return NotImplemented
        value = self._value() if self._real is None else self._real
        return apply(other, value) if is_reflected else apply(value, other)

    return method


def _scalar_function(apply: Callable[..., Any]) -> Any:
    return lambda self, *others: apply(self._value(), *others) if others else apply(self._value())


class LazyArray(Lazy):
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the branch that it would for the array."""
        return ndarray if self._real is None else type(self._real)

    def _array(self) -> Array:
        """For a use that keeps no view of it."""
        memory, layout = self._computed(), self._layout
        if self._real is None:
            self._real = memory.view() if layout.is_whole else layout.over(memory)
        array: Array = self._real
        return array

    def _lent(self) -> Array:
        """For host code, which may keep it."""
        array = self._array()
        if self._storage.recorder.is_finished:
            return array
        return self._layout.over(self._storage.lend())

    def _view(self, key: object, view: Callable[[Array], Array]) -> Any:
        layout = self._layout.viewed(key, view)
        return view(self._lent()) if layout is None else new_lazy(layout, self._storage)

    def _view_by(self, function: Callable[..., Array], *values: Any, **named: Any) -> Any:
        values = replaced(values, _scalar_value)
        key = function, repr(values), repr(named)
        return self._view(key, lambda x: function(x, *values, **named))

    def __len__(self) -> int:
        return len(self._layout.sample)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        rank = len(self._layout.shape)
        if type(index) is int and rank == 1 and not self._layout.dtype.names:
            return self._array()[index]
        if (key := view_key(index, rank)) is not None:
            return self._view(key, operator.itemgetter(index))
        return _on_host(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        if (store := getattr(current_tracer(), "store", None)) and store(self, index, value):
            return
        if type(value) in (LazyArray, np.void) and is_calling(_getframe(1), "shuffle"):
            # NumPy would swap views as if they were copies, and so lose rows.
            raise TypeError("shuffle cannot take a workload's lazy array: pass it np.asarray(x)")
        records = getattr(self._storage.recorder, "records_assignments", None)
        if not (records and records(self) and self._record_assignment(index, value, records)):
            self._array()[replaced(index, real)] = replaced(value, real)

    def _record_assignment(self, index: Any, value: Any, records: Callable[[Any], bool]) -> bool:
        recorder, rank = self._storage.recorder, len(self._layout.shape)
        if is_element := view_key(index, rank) is None:
            index = (*index, ...) if type(index) is tuple else (index, ...)
            if view_key(index, rank) is None:
                return False
        if type(target := self[index]) is not LazyArray or not records(target):
            return False
        if type(value) in NUMBER_TYPES:
            (number := np.empty((), self._layout.dtype))[() if is_element else ...] = value
            return recorder.fill(target, number) is not None
        return type(value) is LazyArray and recorder.copy(value, target) is not None

    def fill(self, value: Any, /) -> None:
        if type(value) in NUMBER_TYPES:
            self[...] = value
        else:
            self._array().fill(replaced(value, real))

    @property
    def T(self) -> Any:
        return self._view("T", ndarray.transpose)

    def transpose(self, *axes: Any) -> Any:
        return self._view_by(ndarray.transpose, *axes)

    def swapaxes(self, first: int, second: int, /) -> Any:
        return self._view_by(ndarray.swapaxes, first, second)

    def squeeze(self, axis: Any = None) -> Any:
        return self._view_by(ndarray.squeeze, axis)

    def view(self, *values: Any, **named: Any) -> Any:
        if type(self._layout.sample.view(*values, **named)) is not ndarray:
            return self._lent().view(*values, **named)
        return self._view_by(ndarray.view, *values, **named)

    def reshape(self, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
        if not copy:
            try:
                return self._view_by(ndarray.reshape, *shape, order=order, copy=False)
            except ValueError:
                if copy is False or (self._layout.is_contiguous and order == "C"):
                    raise
        if order == "C":
            return self.copy().reshape(*shape)
        return _on_host(ndarray.reshape, (self, *shape), {"order": order, "copy": copy})

    def ravel(self, order: Any = "C") -> Any:
        if order != "C":
            return _on_host(ndarray.ravel, (self, order), {})
        return (self if self._layout.is_contiguous else self.copy())._view("ravel", ndarray.ravel)

    def flatten(self, order: Any = "C") -> Any:
        return self.copy().ravel() if order == "C" else _on_host(ndarray.flatten, (self, order), {})

    def copy(self, order: Any = "C") -> Any:
        is_c_order = order == "C" or (order in ("K", "A") and self._layout.is_contiguous)
        if is_c_order and (made := _recorder(self).copy(self, None)) is not None:
            return made
        return _on_host(ndarray.copy, (self, order), {})

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    @property
    def flags(self) -> Any:
        return Flags(self)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        raise TypeError("a workload's lazy array cannot change its shape: use reshape or np.resize")

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self._array().setflags(write=write)
            self._layout = self._layout.changed(is_writable=bool(write), is_scalar=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array() if copy else self._lent(), dtype, copy=copy)

    @property
    def __array_struct__(self) -> Any:
        """NumPy prefers it to `__array_interface__`, and keeps it while it uses the memory."""
        self._require_numbers()
        return self._lent().__array_struct__

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Nothing tells when its reader drops the address, so the memory stays shared."""
        self._require_numbers()
        array = self._array()
        self._storage.share()
        # Without strides, Pillow asks for a buffer, which a Python class could not yet give.
        strides = {"strides": array.strides} if sys.version_info < (3, 12) else {}
        return array.__array_interface__ | strides

    def _require_numbers(self) -> None:
        """Those two would lose any other dtype. NumPy goes on to `__array__`."""
        if self._layout.dtype.kind == "V":
            raise AttributeError("a lazy array of records has no array interface: use np.asarray")

    def __array_namespace__(self, **named: Any) -> Any:
        return self._layout.sample.__array_namespace__(**named)

    def __dlpack__(self, **named: Any) -> Any:
        return self._lent().__dlpack__(**named)

    def __dlpack_device__(self) -> Any:
        return self._layout.sample.__dlpack_device__()

    def __buffer__(self, flags: int) -> memoryview:
        return self._lent().data

    def __bytes__(self) -> bytes:
        return self._array().tobytes()

    def __contains__(self, item: Any) -> bool:
        return replaced(item, real) in self._array()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._lent().__reduce_ex__(protocol)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *values: Any, **named: Any) -> Any:
        if Traced in map(type, values):
            return NotImplemented
        return _on_host(getattr(ufunc, method), values, named, self, keeps_views=False)

    def __array_function__(self, function: Any, types: Any, values: Any, named: Any) -> Any:
        if Traced in types:
            return NotImplemented
        if function in _QUERY_FUNCTIONS:
            values, named = replaced((values, named), lambda x: x._layout.sample)
            return function(*values, **named)
        is_first = bool(values) and values[0] is self
        if is_first and function in _VIEW_FUNCTIONS:
            return self._view_by(function, *values[1:], **named)
        if (special := _FUNCTIONS.get(function)) and not _recorder(self).is_finished:
            try:
                result = special(self, *values[is_first:], **named)
            except TypeError:  # NumPy takes other arguments, or words the error
                result = None
            if result is not None:
                return result
        return _on_host(function, values, named, self)


def _recorder(lazy: Lazy) -> Recorder:
    """A stage of a pipeline records the copies and temporaries of any lazy array."""
    return getattr(current_tracer(), "recording", lazy._storage.recorder)


def _zeros(like: LazyArray, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    lengths = np.broadcast_shapes(replaced(shape, _scalar_value))
    if order != "C" or not is_plain(sample := np.empty(0, dtype)) or sample.ndim > 1:
        return None
    return new_lazy(whole_layout(sample.dtype, lengths), new_storage(_recorder(like), None))


def _zeros_like(like: LazyArray, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = like._layout.dtype if dtype is None else dtype
    if like._layout.is_contiguous or len(like._layout.shape) == 1:
        return _zeros(like, like._layout.shape if shape is None else shape, dtype)
    if shape is not None:
        return None
    # NumPy keeps the order of the axes in memory.
    order = np.argsort([-abs(x) for x in like._layout.strides], kind="stable").tolist()
    made = _zeros(like, tuple(like._layout.shape[x] for x in order), dtype)
    return made if made is None else made.transpose(np.argsort(order).tolist())


def _filled(array: Any, value: Any) -> Any:
    if array is None or type(value) not in NUMBER_TYPES:
        return None
    number = np.full((), value, array.dtype)
    return _recorder(array).fill(array, number)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.ones_like: lambda x, dtype=None, *, shape=None: _filled(
        _zeros_like(x, dtype, shape=shape), 1
    ),
    np.full_like: lambda x, value, dtype=None: _filled(_zeros_like(x, dtype), value),
    np.zeros: _zeros,
    np.empty: _zeros,
    np.zeros_like: _zeros_like,
    np.empty_like: _zeros_like,
    np.reshape: lambda x, shape, order="C", copy=None: x.reshape(shape, order=order, copy=copy),
    np.ravel: LazyArray.ravel,
    np.copy: lambda x, order="K": x.copy(order),
}


def _array_operator(apply: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: LazyArray, other: Any) -> Any:
        if type(other) is Traced:
            return NotImplemented
        return _on_host(apply, (other, self) if is_reflected else (self, other), {}, self, False)

    return method


def _array_function(apply: Callable[..., Any]) -> Any:
    return lambda self, *others: _on_host(apply, (self, *others), {}, self, False)


define_operators(LazyScalar, _scalar_operator, _scalar_function)
define_operators(LazyArray, _array_operator, _array_function)
for _name in BINARY_OPERATORS:
    setattr(LazyArray, f"__i{_name}__", _array_operator(getattr(operator, f"__i{_name}__")))
for _function in (hash, round, math.trunc, math.floor, math.ceil, operator.getitem, copy.copy):
    setattr(LazyScalar, f"__{_function.__name__}__", _scalar_function(_function))


def _array_attribute(name: str) -> Any:
    def of_memmap(lazy: LazyArray) -> Any:
        return getattr(
            lazy._array() if type(lazy._real) is np.memmap else lazy._layout.sample, name
        )

    if not hasattr(ndarray, name):
        return property(of_memmap)
    if callable(method := getattr(ndarray, name)):
        return lambda *values, **named: _on_host(method, values, named)
    return property(
        lambda lazy: _on_host(getattr, (lazy, name), {}),
        lambda lazy, value: _on_host(setattr, (lazy, name, value), {}),
    )


define_attributes(Lazy, _QUERIES, lambda x: property(operator.attrgetter(f"_layout.sample.{x}")))
define_attributes(LazyArray, [*dir(np.memmap), "filename", "mode", "offset"], _array_attribute)
define_attributes(
    LazyScalar,
    [*dir(np.float64), *dir(np.int64)],
    lambda x: property(lambda self: getattr(self._value(), x)),
)

LAZY_TYPES = frozenset({LazyArray, LazyScalar})
_PASSIVE_TYPES = frozenset({*NUMBER_TYPES, *LAZY_TYPES, ndarray, complex})


def new_lazy(layout: Layout, storage: Storage) -> Any:
    lazy = LazyScalar() if layout.is_scalar else LazyArray()
    lazy._layout, lazy._storage, lazy._real = layout, storage, None
    return lazy


def lazy_of(recorder: Recorder, array: Array) -> LazyArray:
    """For a plain array."""
    memory, layout = memory_of(array if type(array) is ndarray else np.asarray(array))
    lazy = LazyArray()
    lazy._layout, lazy._storage, lazy._real = layout, new_storage(recorder, memory), array
    return lazy


def real(lazy: Any) -> Any:
    return lazy._array() if type(lazy) is LazyArray else lazy._value()


def _scalar_value(lazy: Any) -> Any:
    return lazy._value() if type(lazy) is LazyScalar else lazy._array().tolist()


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to what is lazy in nested tuples, lists and dicts. It makes copies."""
    kind = type(value)
    if kind in LAZY_TYPES:
        return change(value)
    if kind is dict:
        return {key: replaced(x, change) for key, x in value.items()}
    if (kind is tuple or kind is list) and not NUMBER_TYPES.issuperset(map(type, value)):
        return kind([replaced(x, change) for x in value])
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return value._make([replaced(x, change) for x in value])
    if issubclass(kind, (list, deque)) and kind is not list:
        return [replaced(x, change) for x in value]
    return value


def _on_host(
    function: Callable[..., Any],
    values: Any,
    named: dict[str, Any],
    first: LazyArray | None = None,
    keeps_views: bool = True,
) -> Any:
    """Call it on the real arrays. Its new arrays become lazy, so that launches can wait again."""
    recorder = (values[0] if first is None else first)._storage.recorder
    lends = keeps_views or not _PASSIVE_TYPES.issuperset(map(type, values))
    passed: list[tuple[Array, LazyArray]] = []

    def take(lazy: Any) -> Any:
        if type(lazy) is LazyScalar:
            return lazy._value()
        passed.append((lazy._lent() if lends else lazy._array(), lazy))
        return passed[-1][0]

    values = [take(x) if type(x) in LAZY_TYPES else replaced(x, take) for x in values]
    results = [function(*values, **(replaced(named, take) if named else named))]
    if is_tuple := type(results[0]) is tuple:
        results = [*results.pop()]
    for place, count in enumerate([*map(getrefcount, results)]):
        result = results[place]
        if type(result) is not ndarray and type(result) is not np.memmap:
            continue
        if count == UNUSED and result.base is None:
            if not recorder.is_finished and is_plain(result):
                results[place] = lazy_of(recorder, result)
        else:
            results[place] = next((lazy for array, lazy in passed if array is result), result)
    return tuple(results) if is_tuple else results[0]
