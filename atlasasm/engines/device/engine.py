"""The engine for OpenCL and CUDA."""

import array
import contextlib
import math
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.compiler.capabilities import needs
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.engines.device.device import Device, DeviceJob
from atlasasm.engines.device.placement import BufferPlacement
from atlasasm.engines.device.variants import Variants
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.abi import ABANDONED, BUFFER_FIELDS, Argument
from atlasasm.runtime.arrays import BYTE, Array, zeros
from atlasasm.runtime.device_abi import (
    ADDRESSES,
    EXACT_DIVISION_MACRO,
    NO_BLOCK,
    ControlWord,
    DeviceDescriptor,
)
from atlasasm.runtime.errors import launch_fault
from atlasasm.runtime.geometry import format_axes
from atlasasm.runtime.launch import Launch, Stop, Triple
from atlasasm.runtime.launcher import BoundLaunch, PreparedLaunch
from atlasasm.runtime.lowering_errors import blaming_lowerings
from atlasasm.runtime.packing import ArgumentPacker, fault_values, handle_table
from atlasasm.support.errors import AssemblyError, AtlasError
from atlasasm.targets.errors import check_local_memory, limit_exceeded, missing_capability
from atlasasm.targets.gpu.printer import render_device

_SYMBOL = "atlas_kernel"
_NEVER_ON_A_DEVICE = ("pools", "recursion")
_LONGEST_NAP, _NAP_SHARE = 0.02, 0.01  # in seconds; of the launch's time so far


class Prebuilt(NamedTuple):
    """A package's kernel. `needs` is as `capabilities.needs` gave it."""

    block: Triple
    code: str
    symbol: str
    descriptor: DeviceDescriptor
    needs: Mapping[str, int]
    cubins: Sequence[bytes]


class _LoadedVariant(NamedTuple):
    function: object
    descriptor: DeviceDescriptor
    plain: ArgumentPacker  # for the words that are not addresses


def _loaded_variant(function: object, descriptor: DeviceDescriptor) -> _LoadedVariant:
    plain = [argument for argument in descriptor.arguments if argument.kind not in ADDRESSES]
    return _LoadedVariant(function, descriptor, ArgumentPacker(plain))


class DeviceEngine:
    is_on_device = True

    def __init__(
        self,
        kernel: CheckedKernel,
        device: Device,
        *,
        optimise: bool = True,
        prebuilt: Prebuilt | None = None,
    ) -> None:
        self.name = device.name
        self._kernel, self._device = kernel, device
        self._options = CompileOptions(optimise=optimise, targets=(device.dialect.name,))
        self._prebuilt = prebuilt
        self._owner = f"the device {device.title}"
        self._variants: dict[Specialisation, Variants] = {}
        self._built: dict[Hashable, _LoadedVariant] = {}
        self._building = threading.Lock()

    def bind(self, prepared: PreparedLaunch) -> BoundLaunch:
        geometry = prepared.binding.geometry
        self._check_block(geometry.block)
        with self._building:
            if self._prebuilt:
                built = self._from_package(prepared.launch)
                return BoundLaunch(self.name, lambda call: self._run(built, call.launch))
            variants = self._variants_for(Specialisation(geometry.block, geometry.is_ragged))

        def run(call: PreparedLaunch) -> Stop | None:
            # Which checks can be left out depends on the call's scalars.
            with self._building:
                variant = self._variant(variants, call.launch)
            return self._run(variant, call.launch)

        return BoundLaunch(self.name, run)

    def _run(self, built: _LoadedVariant, launch: Launch) -> Stop | None:
        device, block = self._device, launch.geometry.block
        shared_bytes = self._check_launch(built.descriptor, launch)
        placement, memories, words, written = self._place(built, launch)
        control = zeros((ControlWord.COUNT,), np.dtype(np.uint32))
        control[ControlWord.LOWEST_BLOCK] = NO_BLOCK
        own = [device.copy_in(np.array([*words, 0], np.uint64).view(BYTE))]
        own.append(device.copy_in(control.view(BYTE)))
        count = launch.geometry.block_count
        try:
            job = device.start(built.function, count, block, shared_bytes, [*own, *memories])
            interruption = self._wait(job, built.descriptor, launch.timeout)
        except BaseException:
            # A signal's handler may raise at any point, also before the job is known here.
            with contextlib.suppress(AtlasError):
                device.abandon(own[1])
            raise
        device.copy_out(own[1], 0, control.view(BYTE))
        for key in written:
            placement.copy_back(key)
        return _outcome(built.descriptor, control, interruption)

    def _variants_for(self, wanted: Specialisation) -> Variants:
        if wanted not in self._variants:
            unit = compile_kernel(self._kernel, wanted, {"lean"}, self._options)
            self._require(needs(unit), self._device.dialect.prelude)
            check_local_memory(self.name, unit)
            self._variants[wanted] = Variants(unit)
        return self._variants[wanted]

    def _variant(self, variants: Variants, launch: Launch) -> _LoadedVariant:
        proofs = variants.proofs_for(launch)
        if (variants, proofs) not in self._built:
            source, descriptor = render_device(variants.unit, self._device.dialect, _SYMBOL, proofs)
            self._check_launch(descriptor, launch)
            with blaming_lowerings(self._kernel, self._options.targets):
                function = self._device.compile(source, _SYMBOL)
            self._built[variants, proofs] = _loaded_variant(function, descriptor)
        return self._built[variants, proofs]

    def _from_package(self, launch: Launch) -> _LoadedVariant:
        assert self._prebuilt
        block, code, symbol, descriptor, needed, cubins = self._prebuilt
        if block != launch.geometry.block:
            built, asked = map(format_axes, (block, launch.geometry.block))
            message = f"the package is built for blocks of {built} lanes, not {asked}"
            raise launch_fault("InvalidLaunchConfig", message, hint="build it again with --block")
        if block not in self._built:
            self._require(needed, code)
            self._check_launch(descriptor, launch)
            self._built[block] = _loaded_variant(
                self._device.load(code, symbol, cubins), descriptor
            )
        return self._built[block]

    def _require(self, needed: Mapping[str, int], code: str = "") -> None:
        locations, capabilities = self._kernel.image.locations, self._device.capabilities
        if "f64" in capabilities and EXACT_DIVISION_MACRO in code:
            capabilities = {*capabilities, "exact-division"}
        errors = [
            missing_capability(
                f"the target {self.name}" if x in _NEVER_ON_A_DEVICE else self._owner,
                x,
                locations[pc],
                besides=self.name,
            )
            for x, pc in needed.items()
            if x not in capabilities
        ]
        if errors:
            raise AssemblyError(errors)

    def _check_block(self, block: Triple) -> None:
        limits, image = self._device.limits, self._kernel.image
        fits = all(size <= most for size, most in zip(block, limits.block_axes, strict=True))
        if not fits or math.prod(block) > limits.block_lanes:
            most = f"{limits.block_lanes:,} within {format_axes(limits.block_axes)}"
            message = f"a block of {format_axes(block)} lanes, where it has {most}"
            at = image.signature.block.location if image.signature.block else image.kernel.location
            raise limit_exceeded(self._owner, "block-size", message, at)

    def _check_launch(self, descriptor: DeviceDescriptor, launch: Launch) -> int:
        """Check the device's limits. Returns the bytes of shared memory to ask for."""
        limits, image = self._device.limits, self._kernel.image
        asked = descriptor.shared_bytes + launch.shared_bytes
        asked = max(asked + -asked % 8, 8)
        if (total := asked + descriptor.static_shared_bytes) > limits.shared_bytes:
            largest = max(image.shared.values(), key=lambda x: x.nbytes, default=image.kernel)
            message = f"{total:,} bytes for a block, where it has {limits.shared_bytes:,}"
            raise limit_exceeded(self._owner, "shared-memory", message, largest.location)
        if (count := launch.geometry.block_count) > limits.blocks:
            message = f"{count:,} blocks, where it has {limits.blocks:,}"
            raise limit_exceeded(self._owner, "grid-size", message, image.kernel.location)
        if launch.timeout is not None and descriptor.loop_pc is not None:
            self._require({"stop": descriptor.loop_pc})
        return asked

    def _place(
        self, built: _LoadedVariant, launch: Launch
    ) -> tuple[BufferPlacement, list[object], list[int], list[Hashable]]:
        """Copy the buffers in. Also returns the kernel's memories, words and written buffers."""
        descriptor, memory = built.descriptor, launch.memory

        def key_of(argument: Argument) -> Hashable:
            if argument.kind in ("resonance", "prints"):
                return argument.kind
            return (
                launch.arrays[argument.key].handle
                if isinstance(argument.key, str)
                else argument.key
            )

        arrays: dict[Hashable, Array] = {x: buffer.data for x, buffer in memory.buffers.items()}
        writable: list[Hashable] = [x for x, buffer in memory.buffers.items() if buffer.writable]
        for kind, state in (("resonance", memory.resonance), ("prints", memory.prints)):
            if state is not None:
                arrays[kind], writable = state.view(BYTE), [*writable, kind]
        rows = 0
        if descriptor.has_arena:
            if memory.device_buffers:
                memory.device_buffers.sync_to_host(size=None)
            placement = BufferPlacement(self._device, arrays)
            arena = zeros((placement.lay_in_arena(8 * len(handle_table(memory.buffers))),))
            bases = {id(buffer): placement.offsets[x] for x, buffer in memory.buffers.items()}
            table = np.frombuffer(handle_table(memory.buffers, lambda x: bases[id(x)]), BYTE)
            arena[: len(table)], rows = table, len(table) // (8 * len(BUFFER_FIELDS))
            memories, written = [placement.fill_arena(arena)], writable
        else:
            keys = [key_of(argument) for argument in descriptor.memories]
            placement = BufferPlacement(self._device, {x: arrays.get(x, zeros((0,))) for x in keys})
            placement.copy_in_separately(memory.device_buffers)
            memories = [placement.memories[key] for key in keys]
            written = [key for key in map(key_of, descriptor.written) if key in writable]
        plain = iter(built.plain.pack(launch)[0])
        own = {"table": 0, "table_rows": rows}
        words = [
            next(plain)
            if x.kind not in ADDRESSES
            else own[x.kind]
            if x.kind in own
            else placement.offsets.get(key_of(x), 0)
            for x in descriptor.arguments
        ]
        return placement, memories, words, written

    def _wait(
        self, job: DeviceJob, descriptor: DeviceDescriptor, timeout: float | None
    ) -> BaseException | None:
        """Wait even after Ctrl-C, since the job may use host memory. Returns any interruption."""
        can_stop = descriptor.loop_pc is not None and "stop" in self._device.capabilities
        interruption, began, started = None, time.monotonic(), None
        while True:
            try:
                if interruption and can_stop:
                    job.give_up()
                while can_stop and not interruption and not job.is_done():
                    now = time.monotonic()
                    started = started or (now if job.has_started() else None)
                    if started and timeout is not None and now - started >= timeout:
                        job.give_up()
                        break
                    time.sleep(min((now - began) * _NAP_SHARE, _LONGEST_NAP))
                job.wait()
                return interruption
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error


def _outcome(
    descriptor: DeviceDescriptor, control: Array, interruption: BaseException | None
) -> Stop | None:
    number = int(control[ControlWord.SITE])
    if interruption and not (number and isinstance(interruption, KeyboardInterrupt)):
        raise interruption
    if not number:
        return None
    site = descriptor.sites[number - 1]
    kind = "Interrupted" if interruption else "Timeout" if site.kind == ABANDONED else site.kind
    words = array.array("Q", control[ControlWord.VALUES : ControlWord.CALLS].tobytes())
    block, lane = int(control[ControlWord.LOWEST_BLOCK]), int(control[ControlWord.LANE])
    values = fault_values(site, words) if kind == site.kind else ()
    depth, *calls = control[ControlWord.CALLS :].tolist()
    return Stop(kind, site.location.pc, block, lane, (*calls[:depth], *site.location.calls), values)
