"""A call without its arrays, as a framework's compiled code holds it, and how it then runs."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.frameworks.operations import (
    ArrayType,
    CallType,
    Operation,
    Result,
    named_leaves,
    rebuilt,
)
from atlasasm.api.tracers import tracers
from atlasasm.runtime.arrays import Array, Shape, address_of, format_shape
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.faults import note_partly_written
from atlasasm.support.errors import AtlasError, Fault

_HUGE_BYTES = 4 << 20
_Environment = ctypes.c_uint64 * 8  # larger than any system's fenv_t


class Constant(NamedTuple):
    name: str
    value: Any
    text: str  # it tells apart equal values, such as 0.0 and -0.0


def constant(name: str, value: Any) -> Constant:
    """An argument that is no array."""
    if any(getattr(x, "ndim", 0) or hasattr(x, "__dlpack__") for _, x in named_leaves(value)):
        message = f"{name} is a {type(value).__name__} that holds arrays"
        raise ArgumentError(message, hint="make each array an argument of its own")
    try:
        hash(value)
    except TypeError:
        message = f"{name} is a {type(value).__name__}, which is no array and may change"
        raise ArgumentError(message, hint="pass an array, a number or a tuple") from None
    return Constant(name, value, repr(value))


@dataclass(frozen=True)
class Call:
    """Its **values** are the arrays that it leaves behind: those `written`, then its outputs."""

    operation: Operation
    arrays: tuple[str, ...]
    constants: tuple[Constant, ...]
    written: tuple[str, ...]
    results: tuple[Result, ...]
    is_in_place: bool  # the arrays that it writes are the caller's own
    may_keep_arrays: bool = False

    def __repr__(self) -> str:
        return self.operation.name

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(x.name for x in self.results if x.argument is None)

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        return self.written + self.output_names

    @cached_property
    def written_places(self) -> tuple[int, ...]:
        return tuple(map(self.arrays.index, self.written))

    @cached_property
    def _fixed(self) -> dict[str, Any]:
        return {x.name: x.value for x in self.constants}

    @cached_property
    def _results(self) -> dict[str, Array | str]:
        return {x.name: x.argument or "" for x in self.results}

    def leaves(self, arguments: Mapping[str, Any], values: Sequence[Any]) -> list[Any]:
        """An array for each of `results`."""
        after = {**arguments, **dict(zip(self.written, values, strict=False))}
        outputs = iter(values[len(self.written) :])
        return [next(outputs) if x.argument is None else after[x.argument] for x in self.results]

    def by_name(self, arguments: Mapping[str, Any], values: Sequence[Any]) -> dict[str, Any]:
        """The arguments that it has written, and its results."""
        results = zip(self._results, self.leaves(arguments, values), strict=True)
        return {**dict(zip(self.written, values, strict=False)), **dict(results)}

    def returned(self, type_: CallType, arguments: Mapping[str, Any], values: Sequence[Any]) -> Any:
        """What a plain call would return."""
        return rebuilt(type_.structure, iter(self.leaves(arguments, values)))

    def run(
        self,
        arrays: Sequence[Array],
        outputs: Sequence[Array],
        numbers: Mapping[str, Any] | None = None,
        batch: Shape = (),
    ) -> None:
        """With a `batch`, every array starts with its axes. One that is only read may broadcast."""
        for output in outputs:
            if output.nbytes >= _HUGE_BYTES:
                _advise_huge_pages(output)
        # XLA's threads flush subnormals to zero, and threads that start here would inherit that.
        save, restore, default = _float_environment()
        save(callers := _Environment())
        # A workload that calls the framework must not record launches on the framework's memory.
        tracer = tracers.pop(get_ident(), None) if tracers else None
        try:
            restore(default)
            fixed = {**self._fixed, **numbers} if numbers else self._fixed
            if batch:
                self._run_each(arrays, outputs, fixed, batch)
            else:
                self._run(arrays, outputs, fixed)
        except Fault as fault:
            unseen = self.output_names if self.is_in_place else fault.partly_written
            _drop_from_note(fault, unseen)
            raise
        finally:
            restore(callers)
            if tracer:
                tracers[get_ident()] = tracer

    def _run(
        self, arrays: Sequence[Array], outputs: Sequence[Array], fixed: dict[str, Any]
    ) -> None:
        arguments, results = fixed.copy(), self._results.copy()
        arguments.update(zip(self.arrays, arrays, strict=True))
        results.update(zip(self.output_names, outputs, strict=True))
        self.operation.run(arguments, results)

    def _run_each(
        self, arrays: Sequence[Array], outputs: Sequence[Array], fixed: dict[str, Any], batch: Shape
    ) -> None:
        rank = len(batch)
        arrays = [
            x if x.shape[:rank] == batch else np.broadcast_to(x, batch + x.shape[rank:])
            for x in arrays
        ]
        for index in np.ndindex(batch):
            item = (*index, ...)
            try:
                self._run([x[item] for x in arrays], [x[item] for x in outputs], fixed)
            except AtlasError as error:
                note_item(error, index)
                raise


def _advise_huge_pages(array: Array) -> None:
    """As NumPy does for its own. Faults on a new buffer's small pages take longer than a kernel."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address_of(array) % mmap.PAGESIZE
        start, size = address_of(array) + skipped, array.nbytes - skipped
        _c_library().madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def _drop_from_note(fault: Fault, names: Sequence[str]) -> None:
    """A launch warns of the arrays that it has left partly written, but no caller sees these."""
    if fault.partly_written:
        left = tuple(x for x in fault.partly_written if x not in names)
        notes = tuple(x for x in fault.diagnostic.notes if not x.message.endswith("partly written"))
        fault.diagnostic, fault.partly_written = replace(fault.diagnostic, notes=notes), ()
        note_partly_written(fault, left)


def note_item(error: AtlasError, index: Shape) -> None:
    error.add_note(f"note: this is item {format_shape(index)} of the batch that vmap made")


def make_call(
    operation: Operation,
    types: Mapping[str, ArrayType],
    others: Mapping[str, Any],
    type_: CallType,
    is_in_place: bool,
) -> Call:
    constants = tuple([constant(name, x) for name, x in others.items()])
    effects = type_.written, type_.results, is_in_place, type_.may_keep_arrays
    return Call(operation, tuple(types), constants, *effects)


@functools.cache
def _c_library() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


@functools.cache
def _float_environment() -> tuple[Callable[..., int], Callable[..., int], ctypes.c_void_p]:
    """C's `fegetenv`, `fesetenv` and `FE_DFL_ENV`. The interpreter is linked with them."""
    library = _c_library()
    is_apple = sys.platform == "darwin"
    default = ctypes.addressof(ctypes.c_char.in_dll(library, "_FE_DFL_ENV")) if is_apple else -1
    return library.fegetenv, library.fesetenv, ctypes.c_void_p(default)
