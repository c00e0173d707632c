"""What a caller passes to a stream, as sources and sinks."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from atlasasm.api.stream_elements import DatasetWords, words_of_dask
from atlasasm.isa.python_terms import in_source_terms
from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arguments import (
    Flat,
    array_of,
    check_writable,
    flat_elements,
    numpy_name,
    words_of,
)
from atlasasm.runtime.arrays import element_type, public_dtype
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.interop import is_array, is_view, write_back
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.overlaps import overlap
from atlasasm.stream import sinks
from atlasasm.stream.opening import file_source, stream_source
from atlasasm.stream.plan import CutBuffer
from atlasasm.stream.sources import ArraySource, IteratorSource, RowSource
from atlasasm.support.diagnostics import listed
from atlasasm.tools.datafiles.binary import NPY_MAGIC
from atlasasm.tools.datafiles.files import DataFile
from atlasasm.tools.datafiles.request import ArrayRequest
from atlasasm.tools.datafiles.values import read_data_file


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def data_file(path: Any) -> DataFile:
    return DataFile.parse(os.fsdecode(path))


def is_file(value: object) -> bool:
    return isinstance(value, io.IOBase) or hasattr(value, "readinto")


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "rechunk")


def is_sliceable(value: object) -> bool:
    """Whether it is like a dataset of h5py or Zarr, which `np.asarray` would read whole."""
    is_array = hasattr(value, "shape") and isinstance(getattr(value, "dtype", None), np.dtype)
    return is_array and hasattr(value, "__getitem__") and not hasattr(value, "__dlpack__")


def _is_pair(value: object, rank: int) -> bool:
    """Whether an `.inout` is given as `(source, target)`, and not as a tuple of two rows."""
    if not isinstance(value, tuple) or len(value) != 2:
        return False
    are_streams = (
        is_path(x) or is_file(x) or callable(x) or isinstance(x, Iterator) for x in value
    )
    return any(are_streams) or getattr(value[1], "ndim", None) == rank


def _as_words(buffer: Buffer, value: Any, *, is_written: bool) -> Any:
    """Adapt what is passed for bools or records. Files and functions are adapted where used."""
    buffer = buffer if is_written else dataclasses.replace(buffer, direction="in")
    if is_dask(value):
        return words_of_dask(buffer, value)
    if isinstance(value, Iterator) and not is_file(value):
        return (words_of(buffer, piece) for piece in value)
    if is_sliceable(value):
        return DatasetWords(buffer, value)
    return words_of(buffer, value) if is_array(value) or isinstance(value, list | tuple) else value


class StreamArguments:
    """A call's arguments as sources and sinks.

    `origins` and `targets` hold what each cut buffer is read from and written to.
    """

    def __init__(
        self,
        buffers: Mapping[str, Buffer],
        cut: Mapping[str, Buffer],
        arguments: Mapping[str, Any],
        machine: Machine,
        files: contextlib.ExitStack,
    ) -> None:
        self._buffers, self.machine, self._files = buffers, machine, files
        self.whole = {name: value for name, value in arguments.items() if name not in cut}
        self.origins: dict[str, Any] = {}
        self.targets: dict[str, Any] = {}
        self._passed: dict[str, Any] = {}  # for the targets that are words of bools or records
        self._in_place: set[str] = set()
        self.written_directly: list[str] = []
        # The other passed arrays, which get their rows only once the stream has come to its end.
        self._held_back: dict[str, sinks.ArraySink] = {}
        for name, value in arguments.items():
            if name in cut:
                self._assign(cut[name], value)
            elif name in self._buffers:
                self._take_whole(self._buffers[name], value)
        self._check_overlaps()
        self.sources = {name: self._source(cut[name], x) for name, x in self.origins.items()}

    def _take_whole(self, buffer: Buffer, value: object) -> None:
        if buffer.direction != "in" and (is_path(value) or is_file(value) or callable(value)):
            message = f"{buffer.name} is merged, and not cut, so it is written only to an array"
            raise ArgumentError(message, hint="leave it out, and save the result")
        if buffer.direction != "in":
            self.targets[buffer.name] = self._writable(buffer, value)
            self._in_place.add(buffer.name)
        elif is_path(value):
            array, is_flat = read_data_file(data_file(value), self._request(buffer))
            self.whole[buffer.name] = Flat(array) if is_flat else array

    def _assign(self, buffer: Buffer, value: Any) -> None:
        is_pair = buffer.direction == "inout" and _is_pair(
            value, len(buffer.outer(buffer.dimensions))
        )
        origin, target = value if is_pair else (value, value)
        is_only_read = isinstance(target, Iterator | list | tuple | range) or is_dask(target)
        if buffer.holds:
            self._passed[buffer.name] = target
            words = _as_words(
                buffer, target, is_written=buffer.direction != "in" and not is_only_read
            )
            origin = words if origin is target else _as_words(buffer, origin, is_written=False)
            target = words
        is_stream = is_path(target) or is_file(target) or callable(target)
        if buffer.direction == "out" and is_stream:
            self.targets[buffer.name] = target
            return
        if buffer.direction == "out" and is_only_read:
            message = f"{buffer.name} is written, so it cannot be given as {type(value).__name__}"
            raise ArgumentError(message, hint="pass an array, a path, a binary file or a function")
        self.origins[buffer.name] = origin
        if buffer.direction == "in" or (not is_pair and (is_stream or is_only_read)):
            return
        self.targets[buffer.name] = target if is_stream else self._writable(buffer, target)
        self._in_place |= {buffer.name} if origin is target and not is_stream else set()

    def _writable(self, buffer: Buffer, value: Any) -> Any:
        if is_sliceable(value):
            if element_type(value.dtype) is not buffer.type:
                message = f"{buffer.name} is written as {buffer.type}, not {value.dtype}"
                raise ArgumentError(message, hint=f"pass an array of {numpy_name(buffer.type)}")
            return value
        array = self._array(buffer, value)
        if is_array(value) and not is_view(array, value):
            problem = f"a {type(value).__name__} gives only a copy of its elements"
            raise ArgumentError(
                f"{buffer.name} is written, but {problem}", hint="pass a NumPy array"
            )
        check_writable(buffer, array)
        return value if isinstance(value, np.ndarray) else array

    def _array(self, buffer: Buffer, value: object) -> Any:
        flat = flat_elements(buffer, value, self.machine)
        return array_of(buffer, value) if flat is None else flat

    def _check_overlaps(self) -> None:
        """Refuse an output that shares storage. Chunks are copies, so writes would be mistimed."""
        read = {x: v for x, v in (self.whole | self.origins).items() if x not in self._in_place}
        for name, target in self.targets.items():
            others = [(other, value) for other, value in self.targets.items() if other != name]
            for other, value in (*read.items(), *others):
                if _share_storage(target, value):
                    hint = "write to another place"
                    if at := self._buffers[name].location:
                        hint = in_source_terms(f"declare one buffer .inout, or {hint}", at)
                    raise ArgumentError(f"{name} is written where {other} lies", hint=hint)

    def _request(self, buffer: Buffer) -> ArrayRequest:
        return ArrayRequest.of(buffer, self.machine.check_room)

    def _source(self, buffer: Buffer, value: Any) -> RowSource:
        if is_path(value):
            return file_source(buffer, data_file(value), self._request(buffer), self._files)
        if is_file(value):
            name = f"the file for {buffer.name}"
            file = _binary(value, name)
            is_npy = hasattr(file, "peek") and file.peek(len(NPY_MAGIC)).startswith(NPY_MAGIC)
            return stream_source(file, name, self._request(buffer), is_raw=not is_npy)
        if callable(value):
            hint = "call a generator function, and pass what it gives"
            raise ArgumentError(f"{buffer.name} is read, so it cannot be a function", hint=hint)
        if is_dask(value):
            from atlasasm.stream.dask_arrays import dask_source

            return dask_source(buffer, value)
        if isinstance(value, Iterator):
            return IteratorSource(buffer, value)
        if is_sliceable(value):
            return ArraySource(buffer, value)
        is_flat = flat_elements(buffer, value, self.machine) is not None
        return ArraySource(buffer, self._array(buffer, value), is_flat=is_flat)

    def is_lazy(self) -> bool:
        origins = self.origins.values()
        are_arrays = all(is_dask(x) or isinstance(x, np.ndarray) for x in origins)
        return are_arrays and any(map(is_dask, origins)) and not self.targets

    def sink(self, cut: CutBuffer, total: int | None, may_be_refused: bool) -> sinks.RowSink:
        """`total` is the streamed size, and `may_be_refused` as in a `StreamJob`."""
        name = cut.buffer.name
        target = self.targets.get(name)
        if target is None:
            return sinks.MemorySink(cut, total, self.machine)
        if is_path(target):
            path, format_, _ = data_file(target)
            if format_ not in sinks.INCREMENTAL_FORMATS:
                endings = listed((f".{x}" for x in sinks.INCREMENTAL_FORMATS), "or")
                raise ArgumentError(f"{path} cannot be streamed to", hint=f"end it in {endings}")
            return sinks.file_sink(cut, total, path, str(format_), self._files)
        if is_file(target):
            where = f"the file for {name}"
            if hasattr(target, "writable") and not target.writable():
                raise ArgumentError(f"{where} is not open for writing")
            return sinks.FileSink(cut, total, _binary(target, where), where, "bin")
        if callable(target):
            return sinks.CallbackSink(cut, target)
        sink = sinks.ArraySink(target, name)
        if not may_be_refused and total is not None:
            sink.check_shape(cut.shape(total))
            self.written_directly.append(name)
            return sink
        self._held_back[name] = sink
        return sinks.SpoolSink(cut, self._files)

    def results(self, collected: Mapping[str, Any]) -> dict[str, Any]:
        results = dict(self.targets)
        for name, sink in self._held_back.items():
            sink.check_shape(collected[name].shape)
        for name, array in collected.items():
            array = array.view(public_dtype(self._buffers[name].type))
            if name in self._held_back:
                self._held_back[name].write_all(collected[name])
            elif name in results:
                write_back(name, results[name], array)
            else:
                results[name] = as_elements(self._buffers[name], array)
        return results | {x: self._passed[x] for x in self.targets if x in self._passed}


def _binary(file: Any, name: str) -> Any:
    if isinstance(file, io.TextIOBase):
        raise ArgumentError(f"{name} is opened for text", hint="open it with 'b' in its mode")
    return file


def _share_storage(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return overlap(left, right)
    left, right = (
        getattr(x, "filename", x) if isinstance(x, np.memmap) else x for x in (left, right)
    )
    if is_path(left) and is_path(right):
        return os.path.realpath(data_file(left).path) == os.path.realpath(data_file(right).path)
    return False
