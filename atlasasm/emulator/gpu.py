"""The emulated GPU: its memory, the modules loaded on it, and launches of their kernels."""

import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence

from atlasasm.api.options import Options
from atlasasm.emulator.context import GpuContext
from atlasasm.emulator.memory import GpuMemory
from atlasasm.emulator.modules import GpuModule
from atlasasm.emulator.properties import Device
from atlasasm.emulator.translation import Translator
from atlasasm.isa.c_types import Declarations
from atlasasm.objects.link import InputFile
from atlasasm.support.diagnostics import SourceFile


class EmulatedGpu(GpuContext):
    """Every call does its work before it returns, so streams need no state here.

    With "race" in `nowarn`, a kernel that races on shared memory is run, and not refused.
    `debug_ptx` gives, for a kernel's symbol, a build of its file with `-G`, which has the names.
    """

    def __init__(
        self,
        options: Options | None = None,
        nowarn: Collection[str] = (),
        debug_ptx: Callable[[str], str | None] | None = None,
    ) -> None:
        options = options or Options()
        super().__init__(options, frozenset(nowarn), GpuMemory(options.limit))
        self.lock = self.memory.lock
        self._debug_ptx = debug_ptx
        self._modules: weakref.WeakSet[GpuModule] = weakref.WeakSet()

    @property
    def device(self) -> Device:
        return Device(self.memory.machine.limit)

    def load(
        self,
        ptx: Sequence[InputFile],
        declared: Declarations | None = None,
        sources: Mapping[str, SourceFile] | None = None,
    ) -> GpuModule:
        """Several files are linked. Nothing is translated until it is asked for.

        `declared` and `sources` are as for `translate_ptx`.
        """
        module = GpuModule(self, Translator(ptx, declared, sources or {}, self._debug_ptx))
        with self.lock:
            self._modules.add(module)
        return module

    def reset(self, call: object = "a reset of the device") -> None:
        """Free every allocation, and give variables their initial values. Kernels stay valid."""
        with self.lock:
            self.memory.free_all(call)
            for module in self._modules:
                module.reset(call)


_process_gpu: list[EmulatedGpu] = []
_creating = threading.Lock()


def process_gpu() -> EmulatedGpu:
    """The one that Numba and Triton share in this process."""
    if not _process_gpu:
        with _creating:
            _process_gpu[:] = _process_gpu or [EmulatedGpu()]
    return _process_gpu[0]


def configure_process_gpu(options: Options, nowarn: Collection[str] = ()) -> None:
    """Kernels that have already been launched keep their engines."""
    gpu = process_gpu()
    gpu.options, gpu.nowarn, gpu.memory.machine.limit = options, frozenset(nowarn), options.limit
