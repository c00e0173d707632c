"""Where the rows of a cut output go."""

import contextlib
import io
import math
import os
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import (
    BYTE,
    DTYPES,
    Array,
    Shape,
    format_shape,
    public_dtype,
    type_of,
    zeros,
)
from atlasasm.runtime.elements import as_elements, dtype_of
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.interop import write_back
from atlasasm.runtime.machine import Machine
from atlasasm.stream.plan import CutBuffer
from atlasasm.stream.sources import PageReleaser, SharedFile
from atlasasm.support.files import PendingOutput, pending_output
from atlasasm.tools.datafiles.binary import npy_header
from atlasasm.tools.datafiles.files import write_file

INCREMENTAL_FORMATS = ("npy", "bin", "csv", "tsv", "txt")
_PIECE_BYTES = 4 << 20


class RowSink(ABC):
    """An output that is written once, from its first row to its last."""

    @property
    def shared_file(self) -> SharedFile | None:
        """A file in which a cluster's workers can write the rows themselves."""
        return None

    @abstractmethod
    def write(self, rows: Array) -> None:
        """Take the next rows. Their memory is reused as soon as this returns."""

    def finish(self, total: int) -> Array | None:
        """Called after the last rows. Returns the whole output, if the sink has kept it."""
        return None


class ArraySink(RowSink):
    """An array, or anything else whose slices can be assigned to. It may be flat."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name, self._position = array, name, 0
        self._pages = PageReleaser(array)

    def check_shape(self, shape: Shape) -> None:
        own = tuple(self._array.shape)
        if own not in (shape, (math.prod(shape),)):
            problem = f"does not fit the array for it, which has shape {format_shape(own)}"
            raise ArgumentError(f"{self._name} has shape {format_shape(shape)}, and {problem}")

    def write(self, rows: Array) -> None:
        array = self._array
        rows = rows.reshape(-1) if len(array.shape) == 1 else rows
        start, self._position = self._position, self._position + len(rows)
        if isinstance(array, np.ndarray):
            write_back(self._name, array[start : self._position], rows)
        else:
            is_bf16 = type_of(rows.dtype) is Type.bf16
            array[start : self._position] = rows.view(public_dtype(Type.bf16)) if is_bf16 else rows
        self._pages.touch(rows.nbytes)

    def write_all(self, spooled: Array) -> None:
        """Copy a spooled output piece by piece, so that memory does not grow with its size."""
        pages, step = PageReleaser(spooled), max(_PIECE_BYTES // (spooled[:1].nbytes or 1), 1)
        for start in range(0, len(spooled), step):
            self.write(spooled[start : start + step])
            pages.touch(_PIECE_BYTES)


class CallbackSink(RowSink):
    def __init__(self, cut: CutBuffer, receive: Callable[[Array], object]) -> None:
        self._receive, self._dtype = receive, public_dtype(cut.buffer.type)
        self._buffer = cut.buffer

    def write(self, rows: Array) -> None:
        if len(rows):
            self._receive(as_elements(self._buffer, rows.copy().view(self._dtype)))


class MemorySink(RowSink):
    """Gathers the output in an array, which counts against the machine's memory limit."""

    def __init__(self, cut: CutBuffer, total: int | None, machine: Machine) -> None:
        self._cut, self._machine = cut, machine
        self._parts: list[Array] = []
        self._whole = None if total is None else self._allocate(cut.shape(total))

    def _allocate(self, shape: tuple[int, ...]) -> ArraySink:
        buffer = self._cut.buffer
        size = math.prod(shape) * buffer.type.size
        self._machine.claim(f"the output {buffer.name}", size)
        self._parts.append(zeros(shape, DTYPES[buffer.type]))
        return ArraySink(self._parts[-1], buffer.name)

    def write(self, rows: Array) -> None:
        (self._whole or self._allocate(rows.shape)).write(rows)

    def finish(self, total: int) -> Array:
        return self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)


class FileSink(RowSink):
    """Writes to a file or pipe. `stream` may be unbuffered, and so may make short writes."""

    def __init__(
        self, cut: CutBuffer, total: int | None, stream: Any, name: str, format_: str
    ) -> None:
        self._cut, self._stream, self._name, self._format = cut, stream, name, format_
        self._total, self._header_offset = total, None
        self._needs_heading = True
        if format_ == "npy" and total is None:
            if not _can_seek_back(stream):
                raise ArgumentError(
                    f"a .npy header gives the length, which is not known until the input ends, "
                    f"and {name} cannot be rewritten",
                    hint="write raw elements (bin:) or a file, or pass the length as a size",
                )
            self._header_offset = stream.tell()
        if format_ == "npy":
            self._put(self._header(total or 0))

    def _header(self, total: int) -> bytes:
        buffer = self._cut.buffer
        dtype = dtype_of(buffer.holds) if buffer.holds else DTYPES[buffer.type]
        return npy_header(buffer.outer(self._cut.shape(total)), dtype)

    def write(self, rows: Array) -> None:
        if self._format in ("npy", "bin"):
            self._put(rows.reshape(-1).view(BYTE).data)
        elif rows.size:
            self._put_table(rows)

    def _put_table(self, rows: Array) -> None:
        arrays = {self._name: as_elements(self._cut.buffer, rows)}
        write_file(text := io.BytesIO(), self._format, arrays, has_heading=self._needs_heading)
        self._needs_heading = False
        self._put(text.getvalue())

    def _put(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        with _naming_errors(self._name):
            while rest:
                count = self._stream.write(rest)
                if count is None and isinstance(self._stream, io.RawIOBase):
                    raise OSError("it does not wait for room")
                rest = rest[len(rest) if count is None else count :]

    def finish(self, total: int) -> Array | None:
        if self._header_offset is not None:
            end = self._stream.tell()
            self._stream.seek(self._header_offset)
            self._put(self._header(total))
            self._stream.seek(end)
        if self._format not in ("npy", "bin") and not self._cut.nbytes(total):
            self._put_table(zeros(self._cut.shape(total), DTYPES[self._cut.buffer.type]))
        return None


def _can_seek_back(stream: Any) -> bool:
    """False for a pipe, and for a file opened for appending, where writes always go to the end."""
    try:
        descriptor = stream.fileno()
    except (OSError, AttributeError):
        return bool(getattr(stream, "seekable", bool)())
    return stat.S_ISREG(os.fstat(descriptor).st_mode) and not _is_appending(stream)


def _is_appending(stream: Any) -> bool:
    try:
        import fcntl
    except ImportError:
        return "a" in getattr(stream, "mode", "")
    return bool(fcntl.fcntl(stream.fileno(), fcntl.F_GETFL) & os.O_APPEND)


@contextlib.contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.strerror, error.filename = error.strerror or str(error), name
        raise


class _PendingFileSink(FileSink):
    """Writes to a temporary file, which replaces the output only when the stream has succeeded."""

    def __init__(
        self, cut: CutBuffer, total: int | None, output: PendingOutput, name: str, format_: str
    ) -> None:
        super().__init__(cut, total, output.stream, name, format_)
        self._output = output

    @property
    def shared_file(self) -> SharedFile | None:
        """Sharing gives the temporary file a name, which `kill -9` can leave behind."""
        has_fixed_offsets = self._format in ("npy", "bin") and self._total is not None
        if not has_fixed_offsets or (path := self._output.shared_path()) is None:
            return None
        return SharedFile(path, self._stream.tell(), DTYPES[self._cut.buffer.type], self._name)

    def finish(self, total: int) -> None:
        """Sync now, so that every output is on disk before the first one is renamed."""
        super().finish(total)
        with _naming_errors(self._name):
            self._output.sync()


def file_sink(
    cut: CutBuffer, total: int | None, path: str, format_: str, files: contextlib.ExitStack
) -> FileSink:
    """The file is renamed into place when `files` closes without an exception."""
    output = files.enter_context(pending_output(path, buffered=False))
    return _PendingFileSink(cut, total, output, path, format_)


class SpoolSink(FileSink):
    """Keeps an output in a temporary file, for what can only be shown or written whole."""

    def __init__(self, cut: CutBuffer, files: contextlib.ExitStack) -> None:
        spool = files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        name = f"a temporary file in {tempfile.gettempdir()} for {cut.buffer.name}"
        super().__init__(cut, None, spool, name, "bin")

    def finish(self, total: int) -> Array:
        shape, dtype = self._cut.shape(total), DTYPES[self._cut.buffer.type]
        if not self._cut.nbytes(total):
            return zeros(shape, dtype)
        return np.asarray(np.memmap(self._stream, dtype, "r", 0, shape))
