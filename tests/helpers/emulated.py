"""Engines that run any launch on 64-bit ARM, under qemu-user.

For each processor one driver stays running. It loads each kernel as a library, and runs it on the
threads of the C interface. A launch's memory is copied there, and back.
"""

import array
import atexit
import contextlib
import ctypes
import functools
import itertools
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from atlasasm.api import engines
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import compile_kernel
from atlasasm.runtime.abi import (
    ABANDONED,
    BUFFER_FIELDS,
    MIN_POOL_BUCKETS,
    POOL_LOCK_WORDS,
    LaunchWord,
    PoolEntry,
    PoolTable,
    WorkerWord,
)
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.launch import Stop
from atlasasm.runtime.launcher import BoundLaunch
from atlasasm.runtime.packing import ArgumentPacker, accumulator_bytes, fault_values
from atlasasm.targets.aot.interface.header import runtime_headers
from atlasasm.targets.builtin import llvm_module
from atlasasm.targets.llvm import toolchain
from atlasasm.targets.llvm.processors import ALL_LEVELS, with_registers
from helpers.tools import system_tool


class Emulation(NamedTuple):
    level: str
    cpu: str  # as qemu takes it
    vector_bytes: int  # of SVE


EMULATIONS = {
    "neon": Emulation("aarch64-neon", "cortex-a57", 0),
    "sve-256": Emulation("aarch64-sve", "a64fx,sve256=on,sve512=off", 32),
    "sve-512": Emulation("aarch64-sve", "a64fx", 64),
    "sve2": Emulation("aarch64-sve2", "max,sve128=on,pauth=off", 16),
    "sve-only-256": Emulation("aarch64-sve-256", "a64fx,sve256=on,sve512=off", 32),
    "sve-only-512": Emulation("aarch64-sve-512", "a64fx", 64),
    "sve2-only-256": Emulation("aarch64-sve2-256", "max,sve256=on,pauth=off", 32),
    "sve2-only-512": Emulation("aarch64-sve2-512", "max,sve512=on,pauth=off", 64),
}

_ALLOCATE, _FREE, _WRITE, _READ, _OPEN, _FIND, _CALL, _EXECUTE, _VECTOR_BYTES = range(9)
_ALIGNMENT = 128
_SYMBOL = "kernel"
_USUAL_THREADS = 2

_library_numbers = itertools.count()  # the loader knows a library by its path


def register(monkeypatch):
    """Make each of `EMULATIONS` the name of an engine."""
    for name in EMULATIONS:
        monkeypatch.setitem(engines.FACTORIES, name, functools.partial(EmulatedEngine, name))


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory(prefix="atlas-emulated-")
    atexit.register(folder.cleanup)
    return Path(folder.name)


def _output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@functools.cache
def _driver_command():
    compiler, driver = system_tool("aarch64-linux-gnu-gcc"), _folder() / "driver"
    source = Path(__file__).with_name("emulated_driver.c")
    for name, header in runtime_headers("object").items():
        (_folder() / name).write_text(header.content)
    options = "-O1", "-I", _folder(), "-pthread", "-Wl,--no-as-needed"
    _output_of(compiler, *options, source, "-lm", "-ldl", "-o", driver)
    root = Path(_output_of(compiler, "-print-file-name=libc.so.6")).resolve().parents[1]
    return "-L", root, driver


class _Driver:
    def __init__(self, emulation):
        command = [system_tool("qemu-aarch64"), "-cpu", emulation.cpu, *_driver_command()]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lock = threading.Lock()
        atexit.register(self._process.communicate)
        assert self.ask(_VECTOR_BYTES) == emulation.vector_bytes

    @property
    def is_alive(self):
        return self._process.poll() is None

    def ask(self, *words, sending=b"", receiving=None):
        try:
            self._process.stdin.write(struct.pack("<8Q", *words, *[0] * (8 - len(words))) + sending)
            self._process.stdin.flush()
            if receiving is not None:
                self._process.stdout.readinto(receiving)
            reply = self._process.stdout.read(8)
            assert len(reply) == 8, f"the driver ended with the status {self._process.wait()}"
        except BaseException:
            self._process.kill()  # it is out of step now
            self._process.wait()
            raise
        return int.from_bytes(reply, "little")

    def put(self, data, kept):
        """The address of a copy, which lasts as long as the `ExitStack`."""
        data = bytes(data)
        address = self.ask(_ALLOCATE, len(data))
        kept.callback(lambda: self.is_alive and self.ask(_FREE, address))
        self.ask(_WRITE, address, len(data), sending=data)
        return address

    def get(self, address, size):
        data = bytearray(size)
        self.ask(_READ, address, size, receiving=data)
        return data

    def load(self, object_file, names):
        """The address of each name."""
        path = _folder() / f"{next(_library_numbers)}.o"
        library = path.with_suffix(".so")
        path.write_bytes(object_file)
        _output_of(system_tool("aarch64-linux-gnu-ld"), "-shared", path, "-o", library)
        with contextlib.ExitStack() as kept:
            kept.callback(path.unlink)
            kept.callback(library.unlink)
            handle = self.ask(_OPEN, self.put(bytes(library) + b"\0", kept))
            assert handle, "the library does not load"
            return {x: self.ask(_FIND, handle, self.put(f"{x}\0".encode(), kept)) for x in names}


_drivers = {}


def _driver(name):
    if name not in _drivers or not _drivers[name].is_alive:
        _drivers[name] = _Driver(EMULATIONS[name])
    return _drivers[name]


class _Mirror:
    """Copies of spans of this process's memory. Those that overlap here do so there too."""

    def __init__(self, driver, spans, kept):
        self._driver, merged = driver, []
        for start, size in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], start + size)
            else:
                merged.append([start, start + size])
        self._shifts = []
        for start, end in merged:
            padding = start % _ALIGNMENT
            copy = driver.put(bytes(padding) + ctypes.string_at(start, end - start), kept)
            self._shifts.append((start, end, copy + padding - start))

    def there(self, address):
        return address and next(address + by for a, b, by in self._shifts if a <= address <= b)

    def bring_back(self, address, size):
        ctypes.memmove(address, bytes(self._driver.get(self.there(address), size)), size)


class EmulatedEngine:
    is_on_device = False

    def __init__(self, name, kernel, *, threads, optimise):
        self.name, self._kernel = name, kernel
        self._threads, self._optimise = threads or _USUAL_THREADS, optimise
        self._loaded = {}

    def bind(self, prepared):
        return BoundLaunch(self.name, lambda call: self._run(call.launch))

    def _run(self, launch):
        driver, memory = _driver(self.name), launch.memory
        with driver.lock, contextlib.ExitStack() as kept:
            descriptor, symbols = self._load(driver, launch.geometry.block)
            spans = [(address_of(x.data), len(x.data), x.writable) for x in memory.buffers.values()]
            states = (x for x in (memory.resonance, memory.prints) if x is not None)
            spans += ((address_of(state), state.nbytes, True) for state in states)
            if descriptor.uses_pools:
                _, addresses, sizes = memory.pools.live()
                spans += zip(addresses.tolist(), sizes.tolist(), itertools.repeat(True))
            mirror = _Mirror(driver, [span[:2] for span in spans], kept)
            words = [0] * LaunchWord.ARGUMENTS + _arguments(
                driver, descriptor, launch, mirror, kept
            )
            threads = min(self._threads, launch.geometry.block_count)
            with contextlib.ExitStack() as pools:
                if descriptor.uses_pools:
                    lending = _lent_pools(driver, symbols, memory, mirror, threads)
                    words[LaunchWord.POOLS] = pools.enter_context(lending)
                stop = _execute(driver, symbols[_SYMBOL], descriptor, launch, words, threads, kept)
                for address, size, is_writable in spans:
                    if is_writable:
                        mirror.bring_back(address, size)
            return stop

    def _load(self, driver, block):
        """As `atlas-build` compiles it."""
        if (driver, block) not in self._loaded:
            level, optimise = ALL_LEVELS[EMULATIONS[self.name].level], self._optimise
            launch = Specialisation(block, ragged=True, has_small_buffers=False, is_large=True)
            options = with_registers(
                CompileOptions(optimise=optimise), level.features, level.sve_bits
            )
            unit = compile_kernel(self._kernel, launch, {"gangs"}, options)
            text, descriptor = llvm_module(unit, _SYMBOL, level)
            _, code = toolchain.compile_for(
                level.llvm_machine, text, optimise=optimise, syntax=None
            )
            pools = [f"{_SYMBOL}_pools_{x}" for x in ("open", "list", "close")]
            names = [_SYMBOL, *pools * descriptor.uses_pools]
            self._loaded[driver, block] = descriptor, driver.load(code, names)
        return self._loaded[driver, block]


def _arguments(driver, descriptor, launch, mirror, kept):
    words, table = ArgumentPacker(descriptor.arguments).pack(launch)
    for place, argument in enumerate(descriptor.arguments):
        if argument.kind in ("base", "resonance", "prints"):
            words[place] = mirror.there(words[place])
        elif argument.kind == "table":
            for at in range(BUFFER_FIELDS.index("base"), len(table), len(BUFFER_FIELDS)):
                table[at] = mirror.there(table[at])
            words[place] = driver.put(table, kept)
    for place, size in accumulator_bytes(descriptor.arguments, launch).items():
        words[place] = driver.put(bytes(size), kept)
    return words


def _execute(driver, entry, descriptor, launch, words, threads, kept):
    settings = [descriptor.frame_bytes, descriptor.shared_bytes, descriptor.saved_bytes]
    settings += [launch.geometry.block_count, launch.shared_bytes, threads]
    settings.append(0 if launch.timeout is None else max(int(launch.timeout * 1e9), 1))
    stop_bytes, stack_bytes = 8 * WorkerWord.COUNT, descriptor.call_stack_bytes
    given = [driver.put(array.array("Q", each), kept) for each in (words, settings)]
    stop, stacks = (driver.put(bytes(size), kept) for size in (stop_bytes, stack_bytes))
    if not driver.ask(_EXECUTE, entry, *given, stop, stacks, stack_bytes):
        raise MemoryError
    worker = array.array("Q", driver.get(stop, stop_bytes))
    if not worker[WorkerWord.SITE]:
        return None
    site, lane = descriptor.sites[worker[WorkerWord.SITE] - 1], worker[WorkerWord.LANE]
    calls = site.location.calls
    if stack_bytes:
        rows = array.array("I", driver.get(stacks, stack_bytes))
        depth, *open_calls = rows[lane :: launch.geometry.block_size]
        calls = (*open_calls[:depth], *calls)
    kind = "Timeout" if site.kind == ABANDONED else site.kind
    values = fault_values(site, worker[WorkerWord.VALUES :])
    return Stop(kind, site.location.pc, worker[WorkerWord.BLOCK], lane, calls, values)


@contextlib.contextmanager
def _lent_pools(driver, symbols, memory, mirror, threads):
    """As `engines.cpu.pools.lent`, across the two processes."""
    pools = memory.pools
    open_, list_, close = (symbols[f"{_SYMBOL}_pools_{x}"] for x in ("open", "list", "close"))
    handles, addresses, sizes = pools.live()
    addresses = np.array([mirror.there(address) for address in addresses.tolist()], np.uint64)
    entries = np.stack([handles, addresses, sizes, np.zeros_like(handles)], axis=1)
    with contextlib.ExitStack() as kept:
        table = array.array("Q", [0] * len(PoolTable))
        table[PoolTable.BUCKET_COUNT] = MIN_POOL_BUCKETS
        table[PoolTable.LIVE] = len(handles)
        table[PoolTable.FIRST_HANDLE] = table[PoolTable.NEXT_HANDLE] = pools.next_handle
        table[PoolTable.ROOM] = pools.room
        table[PoolTable.LOCKS] = driver.put(bytes(8 * POOL_LOCK_WORDS * (threads + 1)), kept)
        table[PoolTable.THREADS] = threads
        address = driver.put(table, kept)
        assert driver.ask(_CALL, open_, address, driver.put(entries.tobytes(), kept))
        yield address
        table = array.array("Q", driver.get(address, 8 * len(table)))
        if memory.is_persistent:
            size = 8 * len(PoolEntry) * table[PoolTable.LIVE]
            room = driver.put(bytes(size), kept)
            driver.ask(_CALL, list_, address, room)
            left = np.frombuffer(driver.get(room, size), np.uint64).reshape(-1, len(PoolEntry))
            pools.free(np.setdiff1d(handles, left[:, PoolEntry.HANDLE]))
            for handle, base, length, _ in sorted(left.tolist()):
                if handle >= table[PoolTable.FIRST_HANDLE]:
                    pools.adopt([handle], [length])
                    pools.view(handle)[:] = np.frombuffer(driver.get(base, length), np.uint8)
        pools.next_handle = table[PoolTable.NEXT_HANDLE]
        driver.ask(_CALL, close, address, 0)
