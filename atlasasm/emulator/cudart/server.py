"""Answers the calls of every process that has loaded the stand-in, one call at a time."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from atlasasm.emulator.cudart import library
from atlasasm.emulator.cudart.channel import SOCKET_NAME, Channel, Disconnected, Poller
from atlasasm.emulator.cudart.runtime import Report, Runtime
from atlasasm.emulator.cudart.table import CALLS
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.support.errors import AtlasError
from atlasasm.support.run_folders import run_folder


class Server:
    def __init__(
        self, folder: Path, new_gpu: Callable[[], EmulatedGpu], report: Callable[[Report], None]
    ) -> None:
        self._folder, self._new_gpu, self._report = folder, new_gpu, report
        self._libraries = library.install(folder)
        self._runtimes: dict[int, Runtime] = {}  # by file descriptor
        self._serving: Runtime | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        self._stopper, self._stopped = socket.socketpair()

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """The variables to change. A preloaded library wins over any search path of a program."""
        preloaded = [*given.get("LD_PRELOAD", "").split(), *map(str, self._libraries)]
        # AddressSanitizer refuses to start after a preloaded library, in case that replaces malloc.
        sanitizer = ["verify_asan_link_order=0", *given.get("ASAN_OPTIONS", "").split()]
        return {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": " ".join(sanitizer)}

    def listen(self) -> None:
        self._listener.bind(str(self._folder / SOCKET_NAME))
        self._listener.listen(socket.SOMAXCONN)

    def serve(self) -> None:
        """Until `stop` is called."""
        poller = Poller(self._listener, self._stopped)
        while True:
            for descriptor, _ in poller.wait():
                if runtime := self._runtimes.get(descriptor):
                    try:
                        self._answer(runtime)
                    except Disconnected:
                        self._serving = None
                        poller.remove(descriptor)
                        self._runtimes.pop(descriptor).close()
                elif descriptor == self._listener.fileno():
                    connection, _ = self._listener.accept()
                    runtime = Runtime(Channel(connection), self._new_gpu(), self._report)
                    self._runtimes[connection.fileno()] = runtime
                    poller.add(connection)
                else:
                    return

    def _answer(self, runtime: Runtime) -> None:
        number, thread, data = runtime.host.receive_call()
        self._serving = runtime
        runtime.answer(CALLS[number], thread, data)
        self._serving = None

    @property
    def is_launching(self) -> bool:
        return self._serving is not None and self._serving.is_launching

    def abandon_if_disconnected(self) -> None:
        """For a signal handler: give up a call whose process has ended, such as a long launch."""
        if (runtime := self._serving) and not runtime.host.is_connected:
            self._serving = None
            raise Disconnected

    def stop(self) -> None:
        """Any thread may call this."""
        self._stopper.close()

    def close(self) -> None:
        """A process that makes another call then ends, with a message."""
        for each in (self._listener, self._stopper, self._stopped):
            each.close()
        while self._runtimes:
            self._runtimes.popitem()[1].host.close()


@contextlib.contextmanager
def open_server(
    new_gpu: Callable[[], EmulatedGpu], report: Callable[[Report], None]
) -> Iterator[Server]:
    """The socket and the libraries lie in a folder that only this user can enter."""
    if sys.platform != "linux":
        raise AtlasError("UnsupportedOperation", "CUDA executables can be run only on Linux")
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(run_folder("atlas-"))
            if os.statvfs(folder).f_flag & os.ST_NOEXEC:
                raise PermissionError(0, f"{os.path.dirname(folder)} does not allow running code")
            server = Server(Path(folder), new_gpu, report)
            stack.callback(server.close)
            server.listen()
        except OSError as error:
            message = f"cannot set up libcudart: {error.strerror}; set TMPDIR to another folder"
            raise AtlasError("FileError", message) from None
        yield server
