"""The runtime's end of the socket to one process. `stand_in.c` is the other end.

The process sends a call: a header, its arguments and, for a launch, the kernel's arguments. The
runtime answers with commands, the last of which is `RETURN` or `CALL_BACK`.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from atlasasm.emulator.cudart.statuses import CallError, Status
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import counted

SOCKET_NAME = "socket"
SOCKET_BUFFER_BYTES = 1 << 20
# Each end spins before it sleeps, since waking takes longer than most calls do. But on a busy
# machine each turn of a spin gives away a whole time slice, so after a slow turn it stops spinning.
SPIN_NANOSECONDS = 200_000
SLOW_TURN_NANOSECONDS = 500_000
NO_SPIN_NANOSECONDS = 50_000_000

_HEADER = struct.Struct("=HHI")
_COMMAND = struct.Struct("=5Q")
_WORD = struct.Struct("=Q")
_MOST_CALL_BYTES = 1 << 16


class Command(IntEnum):
    RETURN = auto()
    CALL_BACK = auto()
    READ = auto()
    WRITE = auto()
    READ_STRING = auto()
    READ_ARGUMENTS = auto()
    BACKTRACE = auto()
    MAP = auto()
    UNMAP = auto()
    PRINT = auto()


class Callback(NamedTuple):
    """A function of the program, and up to three arguments for it."""

    function: int
    first: int
    second: int = 0
    third: int = 0


class Disconnected(BaseException):
    """The process has ended. Like an interrupt, this must pass through whatever is running."""


class Poller:
    def __init__(self, *sockets: socket.socket) -> None:
        self._poll = select.poll()
        self._spins_from = 0
        for each in sockets:
            self.add(each)

    def add(self, connection: socket.socket) -> None:
        self._poll.register(connection, select.POLLIN)

    def remove(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)

    def wait(self) -> list[tuple[int, int]]:
        """The descriptors that can be read, each with its events."""
        start = now = time.monotonic_ns()
        while self._spins_from <= now < start + SPIN_NANOSECONDS:
            if ready := self._poll.poll(0):
                return ready
            os.sched_yield()
            before, now = now, time.monotonic_ns()
            if now - before > SLOW_TURN_NANOSECONDS:
                self._spins_from = now + NO_SPIN_NANOSECONDS
        return self._poll.poll()


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("=3i", credentials)[0]
        self._poller = Poller(connection)

    def close(self) -> None:
        self._socket.close()

    @property
    def is_connected(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLHUP)
        return not poller.poll(0)

    def receive_call(self) -> tuple[int, int, bytes]:
        """The call's number, that of its thread, and its arguments."""
        try:
            data = self._socket.recv(_MOST_CALL_BYTES)
        except ConnectionError:
            raise Disconnected from None
        if len(data) < _HEADER.size:
            data += self._receive(_HEADER.size - len(data))
        number, size, thread = _HEADER.unpack_from(data)
        if missing := _HEADER.size + size - len(data):
            data += self._receive(missing)
        return number, thread, data[_HEADER.size :]

    def finish(self, status: int, sticky: int, has_context: bool) -> None:
        self._send(_COMMAND.pack(Command.RETURN, status, sticky, has_context, 0))

    def call_back(self, callback: Callback) -> None:
        """Afterwards the process makes the call `resume`."""
        self._command(Command.CALL_BACK, *callback)

    def read_into(self, target: Array, address: int, rows: int = 1, pitch: int = 0) -> None:
        """Fill a contiguous array from the program's memory, where its rows lie `pitch` apart."""
        self._command(Command.READ, address, target.size // rows, rows, pitch)
        self._receive_into(target.data.cast("B"))
        self._check_copied("read", address, target.size)

    def write(self, address: int, data: Array | bytes, rows: int = 1, pitch: int = 0) -> None:
        view = memoryview(data if isinstance(data, bytes) else data.data).cast("B")
        command = _COMMAND.pack(Command.WRITE, address, len(view) // rows, rows, pitch)
        if len(view) <= _MOST_CALL_BYTES:  # sent as one, they wake the program only once
            self._send(command + view)
        else:
            self._send(command)
            self._send(view)
        self._check_copied("written", address, len(view))

    def read(self, address: int, size: int) -> bytes:
        self.read_into(data := np.empty(size, np.uint8), address)
        return data.tobytes()

    def get(self, address: int, layout: str) -> tuple[Any, ...]:
        """The fields of a struct. `layout` is in the notation of `struct`."""
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def put(self, address: int, layout: str, *values: object) -> None:
        self.write(address, struct.pack(layout, *values))

    def read_string(self, address: int) -> str:
        self._command(Command.READ_STRING, address)
        return self._receive(self._word()).decode(errors="replace")

    def read_arguments(self, function: int, sizes: Sequence[int], address: int) -> bytes:
        """A kernel's arguments, end to end. The process then sends them with later launches."""
        self._command(Command.READ_ARGUMENTS, function, len(sizes), address)
        self._send(struct.pack(f"={len(sizes)}H", *sizes))
        return self._receive(sum(sizes))

    def backtrace(self) -> tuple[int, ...]:
        """The return addresses of the calling thread, innermost first."""
        self._command(Command.BACKTRACE)
        return tuple(memoryview(self._receive(self._word())).cast("Q"))

    def map(self, file: int, size: int, address: int = 0) -> int:
        """Where the program now sees the file: at `address` if that is given. 0 if it cannot."""
        self._command(Command.MAP, address, size)
        try:
            socket.send_fds(self._socket, [b"\0"], [file])
        except ConnectionError:
            raise Disconnected from None
        return self._word()

    def unmap(self, address: int, size: int) -> None:
        self._command(Command.UNMAP, address, size)

    def print(self, text: str, descriptor: int = 1) -> None:
        """Write to the program's `stdout`, or with 2 its `stderr`, and flush that."""
        data = text.encode(errors="backslashreplace")
        self._command(Command.PRINT, descriptor, len(data))
        self._send(data)
        self._word()

    def _check_copied(self, done: str, address: int, size: int) -> None:
        if not self._word():
            what = f"{counted(size, 'byte')} of host memory at {address:#x} cannot be {done}"
            raise CallError(Status.InvalidValue, what if address else "a host pointer is null")

    def _command(self, *words: int) -> None:
        self._send(_COMMAND.pack(*words, *(0,) * (5 - len(words))))

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._socket.sendall(data, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise Disconnected from None

    def _word(self) -> int:
        value: int = _WORD.unpack(self._receive(_WORD.size))[0]
        return value

    def _receive(self, size: int) -> bytes:
        self._receive_into(memoryview(data := bytearray(size)))
        return bytes(data)

    def _receive_into(self, view: memoryview) -> None:
        while view.nbytes:
            self._poller.wait()
            try:
                count = self._socket.recv_into(view)
            except ConnectionError:
                count = 0
            if not count:
                raise Disconnected
            view = view[count:]
