"""Takes the arrays of a stream to where the caller wants them: each as a whole, or some of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arrays import BYTE, DTYPES, Array
from atlasasm.runtime.errors import ArgumentError
from atlasasm.stream.plan import CutBuffer
from atlasasm.stream.sinks import RowSink
from atlasasm.workloads.graph import View
from atlasasm.workloads.streaming.arguments import mapped, mapped_result, shape_of
from atlasasm.workloads.windows import Window, whole_window


def whole_cut(buffer: Buffer, total: int | None = None) -> CutBuffer:
    """For a source or a sink that knows only the whole shape. By default `total` is its rows."""
    rows, *row = shape_of(buffer)
    return CutBuffer(buffer, 1, 1, tuple(row), whole=(rows if total is None else total, rows))


def result_targets(result: Any, out: Any) -> tuple[dict[str, View], dict[str, Any]]:
    """The arrays of a traced result, and what `out` gives for some of them, by their names."""
    views: dict[str, View] = {}
    targets: dict[str, Any] = {}
    mapped_result(result, views.__setitem__)
    fields = () if type(result) is View else getattr(result, "_fields", ())
    if fields and isinstance(out, tuple | list) and len(out) == len(fields):
        out = dict(zip(fields, out, strict=True))
    mapped("out", out, targets.__setitem__)
    by_field = {_as_key(name): name for name in views}
    targets = {by_field.get(k, k): x for k, x in targets.items() if x is not None}
    for name in targets:
        if name not in views:
            has = f"its arrays are {', '.join(views)}" if views else "it has no array"
            message = f"{name} is given, but the workload's result has no such array: {has}"
            raise ArgumentError(message, hint="out has the form of the result, with None for gaps")
        if not views[name].shape:
            raise ArgumentError(f"{name} is a scalar, so it is only returned", hint="give it None")
    return views, targets


def _as_key(name: str) -> str:
    """A dict in `out` may stand for a named tuple, or an object with fields."""
    whole, dot, field = name.rpartition(".")
    return f"{whole}[{field!r}]" if dot and field.isidentifier() else name


class Destination(NamedTuple):
    """A view of an array, which goes to a sink."""

    view: View
    buffer: Buffer
    sink: RowSink


class ViewSinks(RowSink):
    """Takes an array's rows, and passes whole rows of each view to its own sink."""

    def __init__(self, destinations: Sequence[Destination]) -> None:
        self._destinations, self._position = destinations, 0
        self._unsent = [np.empty(0, BYTE) for _ in destinations]

    def write(self, rows: Array) -> None:
        held = Window(self._position, whole_window(rows).data)
        self._position += rows.nbytes
        for number, (view, buffer, sink) in enumerate(self._destinations):
            data, cut = held.part(view.offset, view.offset + view.nbytes), whole_cut(buffer)
            if len(self._unsent[number]):
                data = np.concatenate([self._unsent[number], data])
            if count := len(data) // (cut.row_bytes or 1):
                words = data[: count * cut.row_bytes].view(DTYPES[buffer.type])
                sink.write(words.reshape(count, *cut.row))
            self._unsent[number] = data[count * cut.row_bytes :].copy()


def lazy_view(array: Any, view: View) -> Any:
    """`View.of` for a Dask array."""
    if (array.dtype, array.shape) == (view.dtype, view.shape):
        return array
    flat = array.reshape(-1)
    if array.dtype != view.dtype or view.offset % view.dtype.itemsize:
        part = flat.view(BYTE)[view.offset : view.offset + view.nbytes]
        flat = part.rechunk(max(part.chunksize[0] // 8, 1) * 8 * view.dtype.itemsize).view(
            view.dtype
        )
    else:
        flat = flat[view.offset // view.dtype.itemsize :][: math.prod(view.shape)]
    return flat.reshape(view.shape)
