"""The CPU engines: they compile a kernel once for each shape of block, and bind its launches."""

import array
import dataclasses
import threading
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.remarks import Remarks
from atlasasm.engines.cpu import availability, pools, tuned
from atlasasm.engines.cpu.execution import EntryFunction, LaunchRecord
from atlasasm.engines.cpu.threads import available_threads
from atlasasm.engines.cpu.tuned import Settings, Tuning
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime import kernel_cache
from atlasasm.runtime.abi import (
    ENTRY_POINT,
    MAX_THREADS,
    SMALL_BUFFER_BYTES,
    KernelDescriptor,
    LaunchWord,
    symbol_for,
)
from atlasasm.runtime.budget import resource_limits
from atlasasm.runtime.launch import Launch, MachineMemory, Stop
from atlasasm.runtime.launcher import BoundLaunch, LaunchRecords, PreparedLaunch
from atlasasm.runtime.lowering_errors import blaming_lowerings
from atlasasm.runtime.packing import ArgumentPacker
from atlasasm.runtime.strided_names import unit_strides
from atlasasm.support import cache
from atlasasm.support.collector import collector_paused
from atlasasm.support.errors import AtlasError
from atlasasm.support.forks import delaying_forks

if TYPE_CHECKING:
    from atlasasm.compiler.pipeline import Compilation

_ARGUMENTS = int(LaunchWord.ARGUMENTS)
_DEFAULT = Settings()
# Arguments that come from the machine, which any launch or call of a backend's may change.
_MACHINE_KINDS = ("resonance", "resonance_sum", "prints")
# A thread reserves 72 MiB for its stack and heap. Under `ulimit -v`, all may take about a quarter.
_ADDRESS_SPACE_FOR_A_HELPER = 256 << 20
# A launch with so many lanes, or so large a buffer, is worth compiling a fast version for.
LARGE_LANES, LARGE_BYTES = 1 << 14, 1 << 17


class LoadedKernel:
    """A kernel's code in this process. `symbols` has its entry point and the pools' `EXPORTS`."""

    def __init__(
        self, descriptor: KernelDescriptor, symbols: Mapping[str, int], library: object
    ) -> None:
        self.descriptor, self.symbols, self.library = descriptor, symbols, library
        self.code = EntryFunction(symbols[ENTRY_POINT], descriptor)
        self.packer = ArgumentPacker(descriptor.arguments)


def exported_names(descriptor: KernelDescriptor) -> tuple[str, ...]:
    return ENTRY_POINT, *(pools.EXPORTS if descriptor.uses_pools else ())


def load_object(content: bytes, descriptor: KernelDescriptor, symbol: str) -> LoadedKernel:
    """`symbol` is the name of the entry point in the object file."""
    from atlasasm.engines.cpu.jit import JitLibrary

    names = {name: symbol_for(name, symbol) for name in exported_names(descriptor)}
    library = JitLibrary(content, names.values())
    return LoadedKernel(descriptor, {x: library.symbols[names[x]] for x in names}, library)


class CpuLaunch:
    """A launch record that is packed once. Each run writes its own call's words into it."""

    def __init__(self, engine: "CpuEngine", prepared: PreparedLaunch) -> None:
        launch = prepared.launch
        self._engine, self._specialisation = engine, engine._specialisation(launch)
        self._loaded = loaded = engine._loaded(self._specialisation)
        arguments = loaded.descriptor.arguments

        def positions(kind: str, names: Container[object]) -> list[tuple[int, str]]:
            words = enumerate(arguments, _ARGUMENTS)
            return [(at, str(x.key)) for at, x in words if x.kind == kind and x.key in names]

        self._addresses = positions("base", prepared.addresses)
        self._scalars = positions("scalar", prepared.scalars)
        self._handles = positions("handle", prepared.handles)
        # A machine that keeps its own table also gives one binding buffers of different sizes.
        self._table = table = launch.memory.table
        self._sizes = positions("size", prepared.arrays) if table else []
        self._table_words = [_ARGUMENTS + at for at in loaded.packer.table_words]
        varying = _MACHINE_KINDS if table else ("table", *_MACHINE_KINDS)
        self._uses_machine = loaded.descriptor.uses_pools or any(
            isinstance(x.key, int) or x.kind in varying for x in arguments
        )
        words, _ = loaded.packer.pack(launch)
        without_arrays = dataclasses.replace(launch, memory=MachineMemory({}))
        self._new_record = partial(LaunchRecord, loaded.code, without_arrays, engine.threads, words)
        self._idle: list[LaunchRecord] = []  # each thread that calls at once needs its own

    @property
    def records(self) -> LaunchRecords | None:
        if self._uses_machine or self._table:
            return None
        positions = self._addresses, self._scalars, self._handles
        return LaunchRecords(self._idle, *positions, self._new_record)

    def run(self, prepared: PreparedLaunch) -> Stop | None:
        try:
            record = self._idle.pop()
        except IndexError:
            record = self._new_record()
        if prepared.sums is not None:
            record.kept_sums = prepared.sums
        if self._uses_machine:
            stop = self._run_on_machine(record, prepared)
        else:
            words, addresses = record.words, prepared.addresses
            for position, name in self._addresses:
                words[position] = addresses[name]
            if self._scalars:
                for position, name in self._scalars:
                    words[position] = prepared.scalars[name]
            if self._handles:
                for position, name in self._handles:
                    words[position] = prepared.handles[name]
            if table := self._table:
                for position, name in self._sizes:
                    words[position] = len(prepared.arrays[name])
                if self._table_words:
                    address, rows = self._table_words
                    words[address], words[rows] = table.address, table.rows
            stop = record.run()
        if stop is None:
            self._idle.append(record)
        return stop

    def _run_on_machine(self, record: LaunchRecord, prepared: PreparedLaunch) -> Stop | None:
        """Numbered buffers, R, pools and the log change between calls, so all is packed again."""
        launch, loaded, engine = prepared.launch, self._loaded, self._engine
        if engine._specialisation(launch) != self._specialisation:  # a huge buffer came or went
            return CpuLaunch(engine, prepared).run(prepared)
        words, _alive = loaded.packer.pack(launch)
        record.words[_ARGUMENTS:] = array.array("Q", words)
        if not loaded.descriptor.uses_pools:
            return record.run()
        memory = launch.memory
        assert memory.pools is not None
        with pools.lent(
            memory.pools, loaded.symbols, engine.threads, kept=memory.is_persistent
        ) as table:
            record.words[LaunchWord.POOLS] = table
            return record.run()


class CpuEngine(ABC):
    """Runs code that follows `runtime/abi.py`. A subclass says how that code is made."""

    name: str
    is_on_device = False

    def __init__(self, kernel: CheckedKernel, *, threads: int | None, optimise: bool) -> None:
        self._kernel = kernel
        affordable = (1 + limit // _ADDRESS_SPACE_FOR_A_HELPER for limit in resource_limits())
        self.threads = min(threads or available_threads(), MAX_THREADS, *affordable)
        self._options = CompileOptions(optimise=optimise)
        self._has_lanes = kernel.image.signature.lanes is not None
        self._compiled: dict[Specialisation, LoadedKernel] = {}
        self._compiling = threading.Lock()

    @abstractmethod
    def _load(self, launch: Specialisation) -> LoadedKernel:
        """Compile or load the code. It is called once for each specialisation."""

    def bind(self, prepared: PreparedLaunch) -> BoundLaunch:
        launch = CpuLaunch(self, prepared)
        return BoundLaunch(self.name, launch.run, launch.records)

    def code_for(self, launch: Launch) -> LoadedKernel:
        """For a caller that makes its own launch records."""
        return self._loaded(self._specialisation(launch))

    def _specialisation(self, launch: Launch) -> Specialisation:
        # A kernel with `.lanes` tests the extent even when it need not, to be compiled only once.
        block, ragged = launch.geometry.block, self._has_lanes or launch.geometry.is_ragged
        if launch.memory.table and not launch.memory.table.huge_buffers:
            return Specialisation(block, ragged)
        for buffer in launch.memory.buffers.values():
            if len(buffer.data) >= SMALL_BUFFER_BYTES:
                return Specialisation(block, ragged, has_small_buffers=False)
        return Specialisation(block, ragged)

    def _loaded(self, launch: Specialisation) -> LoadedKernel:
        if loaded := self._compiled.get(launch):
            return loaded
        if obstacle := availability.obstacle():
            message = f"the engine {self.name} cannot run here: {obstacle}"
            raise AtlasError("UnusableTarget", message)
        with delaying_forks(), self._compiling:
            if launch not in self._compiled:
                self._compiled[launch] = self._load(launch)
            return self._compiled[launch]

    @cached_property
    def _digest(self) -> str:
        return kernel_cache.kernel_digest(self._kernel)

    @cached_property
    def _targets(self) -> tuple[str, ...]:
        return (self.name,)

    @cached_property
    def has_lowerings(self) -> bool:
        """Whether it can compile each of the kernel's intrinsics."""
        return all(x.choice(self._targets) for x in self._kernel.intrinsics)

    def _key(self, launch: Specialisation, settings: Settings = _DEFAULT) -> str:
        return cache.key_of(self.name, self._digest, launch, settings.applied_to(self._options))

    def _in_gangs(self, launch: Specialisation) -> "Compilation":
        from atlasasm.compiler.pipeline import compile_kernel

        options = dataclasses.replace(self._options, targets=self._targets)
        return compile_kernel(self._kernel, launch, {"gangs"}, options)


class NativeEngine(CpuEngine):
    """Compiles with LLVM, or loads from the cache. The compiler is imported only if needed."""

    name = "native"

    def __init__(
        self, kernel: CheckedKernel, *, threads: int | None, optimise: bool, is_tuned: bool = True
    ) -> None:
        """With `is_tuned`, it compiles as the results of tuning in the cache say."""
        super().__init__(kernel, threads=threads, optimise=optimise)
        self.tuning: Tuning | None = None  # the latest result that it has found or used
        self._is_tuned = is_tuned and optimise
        self._unit_strides = unit_strides(kernel.image)

    def _specialisation(self, launch: Launch) -> Specialisation:
        general = super()._specialisation(launch)
        if self._options.optimise and self._is_large(launch):
            general = general._replace(is_large=True)
        if not self._unit_strides:
            return general
        met = (pair for pair in self._unit_strides if launch.scalars[pair[0]] == pair[1])
        return general._replace(scalars=tuple(met))

    @staticmethod
    def _is_large(launch: Launch) -> bool:
        """Few lanes may still loop over much memory."""
        geometry, buffers = launch.geometry, launch.memory.buffers.values()
        has_many_lanes = geometry.block_count * geometry.block_size >= LARGE_LANES
        return has_many_lanes or any(len(buffer.data) >= LARGE_BYTES for buffer in buffers)

    @cached_property
    def _targets(self) -> tuple[str, ...]:
        if not self._kernel.intrinsics:
            return self._options.targets
        from atlasasm.targets.llvm import processors

        return processors.host_targets()

    def is_cached(self, launch: Launch) -> bool:
        """Whether the code for this launch is loaded or on disk."""
        wanted = self._specialisation(launch)
        return wanted in self._compiled or cache.holds(self._key(wanted))

    def _in_gangs(self, launch: Specialisation, settings: Settings = _DEFAULT) -> "Compilation":
        from atlasasm.compiler.pipeline import compile_kernel
        from atlasasm.targets.llvm import processors

        # The key need not have the registers: an entry has the toolchain's fingerprint.
        here = processors.host()
        options = processors.with_registers(self._options, here.features, here.sve_bits)
        options = dataclasses.replace(options, targets=self._targets)
        return compile_kernel(self._kernel, launch, {"gangs"}, settings.applied_to(options))

    def remarks(self, launch: Launch) -> Remarks:
        wanted = self._specialisation(launch)
        return self._in_gangs(wanted, self._settings(wanted)).remarks()

    def _settings(self, launch: Specialisation) -> Settings:
        if kept := self._is_tuned and tuned.read(self._key(launch)):
            self.tuning = kept
        return kept.settings if kept else _DEFAULT

    def _load(self, launch: Specialisation) -> LoadedKernel:
        return self.build(launch, self._settings(launch))

    @collector_paused()
    def render(self, launch: Specialisation, settings: Settings) -> tuple[str, KernelDescriptor]:
        """The kernel's LLVM IR."""
        from atlasasm.targets.llvm import processors, toolchain
        from atlasasm.targets.llvm.printer import render_llvm

        return render_llvm(
            self._in_gangs(launch, settings),
            converts_f16=toolchain.converts_f16(),
            permuted_lanes=processors.permuted_lanes(processors.host().features),
            sve_bits=processors.host().sve_bits,
        )

    def build(
        self,
        launch: Specialisation,
        settings: Settings,
        rendered: tuple[str, KernelDescriptor] | None = None,
    ) -> LoadedKernel:
        from atlasasm.targets.llvm import toolchain

        key = self._key(launch, settings)
        stored = kernel_cache.read(key, toolchain.fingerprint())
        with blaming_lowerings(self._kernel, self._targets):
            if stored is None:
                text, descriptor = rendered or self.render(launch, settings)
                stored = descriptor, toolchain.compile_object(text, optimise=self._options.optimise)
                kernel_cache.write(key, toolchain.fingerprint(), *stored)
            descriptor, object_file = stored
            try:
                return load_object(object_file, descriptor, ENTRY_POINT)
            except RuntimeError as error:  # a lowering may need a function that is not there
                raise AtlasError("CompilerError", f"cannot load the code: {error}") from error
