"""A kernel on the emulated GPU: its attributes, and the checks that CUDA makes of its launches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from atlasasm.api import monitors
from atlasasm.emulator.context import GpuContext
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.launcher import GpuLauncher, Value
from atlasasm.emulator.memory import Allocation
from atlasasm.emulator.properties import (
    MAX_BLOCK,
    MAX_GRID,
    MAX_SHARED,
    MAX_SHARED_OPT_IN,
    FunctionAttributes,
)
from atlasasm.emulator.wording import FindCaller
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda import ZEROED_SHARED
from atlasasm.isa.cuda_names import short_name
from atlasasm.isa.limits import MAX_BLOCK_LANES, MAX_BLOCKS
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.cuda_geometry import check_block, check_config
from atlasasm.runtime.errors import counted
from atlasasm.runtime.geometry import format_axes
from atlasasm.runtime.launch import Triple
from atlasasm.support.diagnostics import Note
from atlasasm.support.errors import Fault

_RACE_NOTE = Note("atlas-cuda -Wno-race runs it as it is, but its results may then vary")


class GpuKernel:
    def __init__(
        self,
        gpu: GpuContext,
        kernel: CheckedKernel,
        variables: Mapping[str, Allocation],
        architecture: int,
    ) -> None:
        self._gpu, self._image, self._lock = gpu, kernel.image, gpu.memory.lock
        self.checked, self._architecture = kernel, architecture
        self._launcher = GpuLauncher(kernel, gpu, variables, self._check_launch)
        self._engines = gpu.options.engines(kernel)
        self._bind = self._engines.bind
        self.name = short_name(kernel.image.kernel)
        self.arguments = tuple(self._launcher.arguments.values())
        self.parameter_sizes = self._launcher.parameter_sizes
        self.reset()

    def reset(self) -> None:
        image, cuda, required = self._image, self._image.kernel.cuda, self._image.signature.block
        assert cuda
        shared = sum(x.nbytes for name, x in image.shared.items() if name not in ZEROED_SHARED)
        most = math.prod(x for x in required.axes if isinstance(x, int)) if required else 0
        self.attributes = FunctionAttributes(
            shared_bytes=shared,
            constant_bytes=sum(
                x.nbytes for x in image.variables.values() if x.access == "readonly"
            ),
            local_bytes=sum(x.nbytes for x in image.local.values()),
            max_threads=min(most or cuda.most_threads or MAX_BLOCK_LANES, MAX_BLOCK_LANES),
            max_dynamic_shared=max(MAX_SHARED - shared, 0),
            ptx_version=self._architecture,
        )
        self._launcher.forget_bindings()

    @property
    def may_roam_arenas(self) -> bool:
        return self._launcher.may_roam_arenas

    def offer_debug_build(self, build: Callable[[], CheckedKernel | None] | None) -> None:
        self._launcher.debug_build = build

    def set_max_dynamic_shared(self, size: int) -> None:
        most = MAX_SHARED_OPT_IN - self.attributes.shared_bytes
        if not 0 <= size <= most:
            message = f"{self.name} can have 0 to {most:,} bytes of dynamic shared memory"
            raise CudaError(ErrorCode.InvalidValue, f"{message}, not {size:,}")
        with self._lock:
            if size < self.attributes.max_dynamic_shared:
                self._launcher.forget_bindings()
            self.attributes = self.attributes._replace(max_dynamic_shared=size)

    def active_blocks(self, block_size: int, dynamic_shared: int) -> int:
        return self.attributes.active_blocks(block_size, dynamic_shared)

    def best_block(
        self, dynamic_shared: int | Callable[[int], int] = 0, limit: int = 0
    ) -> tuple[int, int]:
        return self.attributes.best_block(dynamic_shared, limit)

    def launch(
        self,
        grid: Triple,
        block: Triple,
        shared: int,
        values: Sequence[Value],
        caller: FindCaller | None = None,
    ) -> None:
        """Raises a `CudaError` if CUDA would refuse the launch, or a `Fault`.

        A value is a parameter's bytes. For a pointer it may be memory of the host, which is lent
        for this launch.
        """
        launcher = self._launcher
        with self._lock:
            prepared = launcher.prepare_values(grid, block, shared, values, caller)
            try:
                if prepared.temporaries:
                    launcher.enter_temporaries(prepared)
                if monitors.active:
                    optimise, line = bool(self._gpu.options.opt), caller and caller()
                    monitors.run_monitored(prepared, self._engines, optimise, (), line)
                else:
                    prepared.run(self._bind)
            except Fault as fault:
                if fault.kind == "SharedMemoryRace":
                    add_notes(fault, Note(f"in {prepared.launch.program}"), _RACE_NOTE)
                from atlasasm.api.post_mortem import keep_launch

                keep_launch(fault, prepared)
                raise
            finally:
                if prepared.temporaries:
                    launcher.remove_temporaries(prepared)

    def _check_launch(self, grid: Triple, block: Triple, shared: int) -> None:
        """Once for each new shape of launch."""
        launch, body = f"the launch of {self.name}", self._image.kernel
        if problem := _excess("grid", grid, MAX_GRID, MAX_BLOCKS, "blocks") or _excess(
            "block", block, MAX_BLOCK, MAX_BLOCK_LANES, "threads"
        ):
            raise CudaError(ErrorCode.InvalidConfiguration, f"{launch} has {problem}")
        code = ErrorCode.InvalidConfiguration
        try:
            check_config(body, LaunchConfig(grid, block))
            code = ErrorCode.InvalidValue
            check_block(body, block)
        except Fault as fault:
            hint = fault.diagnostic.hint
            raise CudaError(code, fault.message + f"; {hint}" * bool(hint)) from None
        if not 0 <= shared <= (most := self.attributes.max_dynamic_shared):
            message = f"{launch} asks for {counted(shared, 'byte')} of dynamic shared memory, "
            message += f"but the limit is {most:,}"
            if shared + self.attributes.shared_bytes <= MAX_SHARED_OPT_IN:
                message += "; cudaFuncAttributeMaxDynamicSharedMemorySize raises it"
            raise CudaError(ErrorCode.InvalidValue, message)


def _excess(name: str, axes: Triple, limits: Triple, total: int, items: str) -> str | None:
    if min(axes) < 0:
        return f"a {name} of {format_axes(axes)} {items}"
    for axis, count, limit in zip("xyz", axes, limits, strict=True):
        if count > limit:
            return f"a {name} of {count:,} {items} along {axis}, but the limit is {limit:,}"
    if math.prod(axes) > total:
        size = f"{format_axes(axes)} = {math.prod(axes):,}"
        return f"a {name} of {size} {items}, but the limit is {total:,}"
    return None


def add_notes(fault: Fault, *notes: Note) -> None:
    fault.diagnostic = replace(fault.diagnostic, notes=(*fault.diagnostic.notes, *notes))
