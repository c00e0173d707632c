"""The one way to launch a kernel, which every caller takes.

1. `Launcher.prepare` checks a call's arguments. What depends only on their names and shapes is
   worked out once, as a `ShapeBinding`, and cached.
2. `Engine.bind` makes a `BoundLaunch` for that binding. The caller caches it.
3. `BoundLaunch.run` runs a prepared call, which supplies just its addresses and scalars.

A small launch spends most of its time here, so the usual case calls few functions. A call that
repeats the `CallPattern` of an earlier one may skip all three steps (`api/fast_paths.py`).
"""

import copy
import functools
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.cuda_traps import refuse_unsupported
from atlasasm.isa.image import Image
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import print_record_words
from atlasasm.runtime.arguments import ArrayArgument, take_array
from atlasasm.runtime.arrays import (
    BYTE,
    DATA_POINTERS,
    DTYPES,
    POINTER_BYTES,
    Array,
    Shape,
    address_of,
    aligned_copy,
    bits_of,
    zeros,
)
from atlasasm.runtime.binding import BufferPair, ShapeBinding, bind_shapes, shaping_scalars
from atlasasm.runtime.budget import over_limit
from atlasasm.runtime.config import COMPILE_OPTIONS, LaunchConfig
from atlasasm.runtime.conversion import NUMBER_TYPES, ConversionError, scalar_converter
from atlasasm.runtime.elements import bool_bits
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.runtime.faults import stop_error
from atlasasm.runtime.interop import write_back
from atlasasm.runtime.launch import BoundArray, BufferMemory, Launch, MachineMemory, Stop
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.overlaps import Overlaps
from atlasasm.runtime.printing import PrintOutput, Transcript, empty_log
from atlasasm.runtime.sizes import Given
from atlasasm.runtime.sums import ACCUMULATOR_BYTES, summed_buffers
from atlasasm.runtime.usage import find_usage
from atlasasm.runtime.variables import VariableMemory
from atlasasm.support.diagnostics import listed

_MOST_BINDINGS = 256


class LaunchRecords(NamedTuple):
    """The packed words of a bound launch, and the positions of those that a call supplies.

    A caller takes a record from `idle`, sets its `words`, which lie at its `address`, and calls its
    `run`. It puts the record back unless that returns a `Stop`.
    """

    idle: list[Any]
    addresses: list[tuple[int, str]]
    scalars: list[tuple[int, str]]
    handles: list[tuple[int, str]]
    new: Callable[[], Any]  # makes a record for a caller that keeps one of its own


class BoundLaunch(NamedTuple):
    """An engine's launch for one `ShapeBinding`. Threads may run it at once.

    `run` takes any prepared call that has this binding. It runs every lane to its end, or returns
    what stopped the launch.
    """

    engine_name: str
    run: Callable[["PreparedLaunch"], Stop | None]
    records: LaunchRecords | None = None  # if `run` takes nothing else from a call


class InPlaceArray(NamedTuple):
    """An argument that the kernel uses as it is: a C-contiguous, aligned NumPy array."""

    buffer: str
    may_be_read_only: bool
    alignment: int = 1  # if it needs more than its dtype's


class CallPattern(NamedTuple):
    """The arguments of a call that needs no copy, by their names.

    `prepare` does the same for any call whose arrays have these dtypes and shapes, whose `pairs`
    overlap as they did, and whose shaping scalars are equal.
    """

    arrays: dict[str, InPlaceArray]
    scalars: dict[str, tuple[str, Callable[[Any], int]]]  # the signature's name, and a converter
    pairs: tuple[BufferPair, ...]


Bind = Callable[["PreparedLaunch"], BoundLaunch]


class Engine(Protocol):
    """Runs one kernel. It is made from a `CheckedKernel` and options."""

    name: str
    is_on_device: bool  # then a backend's buffers stay on the device between launches

    def bind(self, prepared: "PreparedLaunch") -> BoundLaunch:
        """Do all the work that calls with this binding share. The result holds no call's arrays."""


@dataclass(slots=True)
class PreparedLaunch:
    """One call, checked and ready to run. So far it has changed only the outputs that it clears."""

    launcher: "Launcher"
    binding: ShapeBinding
    machine: Machine
    arrays: dict[str, Array]  # the declared buffers, as the kernel sees them
    addresses: dict[str, int]  # of those arrays
    scalars: dict[str, int]  # bit patterns of the scalars that were passed
    handles: dict[str, int]  # of the declared and constant buffers
    originals: dict[str, Any]  # the caller's arrays, for the written buffers that are copies
    allocated_bytes: int = 0  # what the call has taken of the memory limit
    other_buffers: dict[int, BufferMemory] | None = None  # by handle; they replace declared ones
    _launch: Launch | None = None
    sums: dict[str, Array] | None = field(default=None, kw_only=True)  # as in `Launch`

    @property
    def launch(self) -> Launch:
        """The call in full detail. It is built on demand, since a bound launch seldom needs it."""
        if self._launch is None:
            self._launch = self.launcher.describe(self)
        return self._launch

    @property
    def image(self) -> Image:
        return self.launcher.kernel.image

    @property
    def memory_limit(self) -> int:
        return self.machine.limit

    def run(self, bind: Bind) -> BoundLaunch | None:
        """Run every lane to its end, or raise a `Fault`, or a `KeyboardInterrupt` that holds one.

        Returns the launch that ran, or None if no lane starts and so no engine is needed.
        """
        bound = None
        if not self.binding.empty:
            if self.launcher.usage.may_write_variables:
                with self.launcher.variables.lock:
                    stop = (bound := bind(self)).run(self)
            else:
                stop = (bound := bind(self)).run(self)
            if self.launcher.print_words:
                self._show_prints(stop)
            if stop:
                raise self.failure(stop)
        if self.originals:
            for name, original in self.originals.items():
                write_back(name, original, self.arrays[name])
        return bound

    def _show_prints(self, stop: Stop | None) -> None:
        transcript = Transcript(self.launcher.print_output)
        transcript.add(self.launcher.kernel, self.launch, stop)
        transcript.close()

    def claim(self, what: str, size: int) -> None:
        """Count `size` bytes against the memory limit, for this call only."""
        used = self.allocated_bytes + self.machine.used
        if used + size > self.machine.limit:
            raise over_limit(what, size, used, self.machine.limit)
        self.allocated_bytes += size

    def set_array(self, name: str, array: Array) -> None:
        self.arrays[name] = array
        self.addresses[name] = DATA_POINTERS[id(array) // POINTER_BYTES]

    def failure(self, stop: Stop) -> BaseException:
        return stop_error(stop, self.image, self.launch, self.memory_limit)


class Launcher:
    """Prepares the calls of one kernel. Threads may call at once.

    Without the `variables` of its program, it has a copy of its own.
    """

    def __init__(self, kernel: CheckedKernel, variables: VariableMemory | None = None) -> None:
        refuse_unsupported(kernel.image)
        self.kernel = kernel
        image, signature = kernel.image, kernel.image.signature
        self.buffers = {buffer.name: buffer for buffer in signature.buffers}
        self.outputs = tuple(buffer for buffer in signature.buffers if buffer.direction != "in")
        self.usage = usage = find_usage(kernel)
        self.variables = variables or VariableMemory(image.variables.values())
        self._variable_bytes = sum(image.variables[name].nbytes for name in usage.variables)
        self.print_words, self.print_output = print_record_words(image), PrintOutput()
        self._overlaps = Overlaps(kernel, usage)
        scalars = (*(parameter.name for parameter in signature.parameters), *signature.sizes)
        self._converters = {name: scalar_converter(signature.scalar_type(name)) for name in scalars}
        self._converters |= {x.name: bool_bits for x in signature.parameters if x.is_bool}
        self.shaping = shaping_scalars(signature)
        self._summed = [buffer.name for buffer in summed_buffers(image)]
        self._cleared = list(usage.cleared_outputs.items())
        self._allocate: Callable[[Shape, np.dtype[Any]], Array] = zeros
        self._constants = {
            name: BufferMemory(aligned_copy(np.frombuffer(constant.data, BYTE)), False)
            for name, constant in image.constants.items()
        }
        # For the buffers whose alignment NumPy's flags tell: not bf16, nor under wide atomics.
        self._plain_dtypes = {
            x.name: DTYPES[x.type]
            for x in signature.buffers
            if x.type is not Type.bf16 and not x.holds and x.name not in usage.alignments
        }
        self._bindings: dict[tuple[object, ...], ShapeBinding] = {}

    def named(self, unnamed: Sequence[Any], arguments: dict[str, Any]) -> dict[str, Any] | None:
        """A call's arguments, all by name, or None if the kernel takes none in order."""
        return None

    def prepare(
        self,
        arguments: Mapping[str, Any],
        machine: Machine,
        config: LaunchConfig | None = None,
        timeout: float | None = None,
        allows_races: bool = False,
    ) -> PreparedLaunch:
        """Check a call's arguments, and allocate the outputs that it leaves out.

        With `allows_races`, outputs may overlap in any way, for the race checker to judge.
        """
        arrays: dict[str, Array] = {}
        addresses: dict[str, int] = {}
        scalars: dict[str, int] = {}
        taken: dict[str, ArrayArgument] = {}  # the arrays that cannot be used just as they are
        key: list[object] = [config, timeout, *arguments]
        for name, value in arguments.items():
            if type(value) is ndarray and value.dtype is self._plain_dtypes.get(name):
                flags = value.flags
                if flags.carray or (
                    flags.c_contiguous and flags.aligned and self.buffers[name].direction == "in"
                ):
                    arrays[name] = value
                    addresses[name] = DATA_POINTERS[id(value) // POINTER_BYTES]
                    key.append(value.shape)
                    continue
            if name in self.buffers:
                alignment = self.usage.alignments.get(name, 0)
                taken[name] = take_array(self.buffers[name], value, machine, alignment)
                key.append(taken[name].given)
            else:
                scalars[name] = bits = self.scalar_bits(name, value)
                key.append(bits if name in self.shaping else None)

        binding = self._bindings.get(tuple(key))
        if binding is None:
            shapes: dict[str, Given] = {name: array.shape for name, array in arrays.items()}
            shapes |= {name: argument.given for name, argument in taken.items()}
            binding = bind_shapes(self.kernel, self.usage, config, timeout, scalars, shapes)
            if len(self._bindings) >= _MOST_BINDINGS:
                self._bindings.clear()
            self._bindings[tuple(key)] = binding

        prepared = PreparedLaunch(
            self, binding, machine, arrays, addresses, scalars, binding.handles, {}
        )
        if self._variable_bytes:
            prepared.claim("the memory of the variables", self._variable_bytes)
        if taken:
            self._add_taken(prepared, taken)
        for written, other, low, high in binding.pairs:
            if taken or low < addresses[other] - addresses[written] < high:
                self._resolve_overlaps(prepared, allows_races)
                break
        if binding.allocated or self._cleared:
            self._initialise_outputs(prepared, arguments)
        if machine.is_persistent or machine.buffers:
            self._take_handles(prepared, arguments)
        return prepared

    def prepare_only(
        self,
        arguments: Mapping[str, Any],
        machine: Machine,
        config: LaunchConfig | None,
        timeout: float | None = None,
        allocate: Callable[[Shape, np.dtype[Any]], Array] = zeros,
    ) -> PreparedLaunch:
        """As `prepare`, for a launch that will run on copies: it clears none of the outputs."""
        twin = copy.copy(self)
        twin._cleared, twin._allocate = [], allocate
        prepared = twin.prepare(arguments, machine, config, timeout)
        prepared.launcher = self
        return prepared

    def pattern_of(
        self, arguments: Mapping[str, Any], prepared: PreparedLaunch
    ) -> CallPattern | None:
        """For a call on an empty machine. None if it needs more than its words to be written."""
        binding = prepared.binding
        if binding.warnings or self.usage.may_write_variables or self.print_words:
            return None
        allocated = (self.buffers[name] for name, *_ in binding.allocated)
        if any(buffer.holds or buffer.type is Type.bf16 for buffer in allocated):
            return None
        pattern = self._pattern(arguments, binding)
        if not pattern or any(type(arguments[x]) not in NUMBER_TYPES for x in pattern.scalars):
            return None
        arrays = pattern.arrays.items()
        is_in_place = all(
            prepared.addresses[x.buffer] == address_of(arguments[name]) for name, x in arrays
        )
        return pattern if is_in_place else None

    def _pattern(self, arguments: Mapping[str, Any], binding: ShapeBinding) -> CallPattern | None:
        pattern = CallPattern({}, {}, binding.pairs)
        for name, value in arguments.items():
            if name not in self.buffers:
                pattern.scalars[name] = name, self._converters[name]
            elif type(value) is ndarray and value.dtype is self._plain_dtypes.get(name):
                pattern.arrays[name] = InPlaceArray(name, self.buffers[name].direction == "in")
            else:
                return None
        return pattern

    def _take_handles(self, prepared: PreparedLaunch, arguments: Mapping[str, Any]) -> None:
        prepared.handles = prepared.machine.take_handles(prepared.binding.handles)
        if self.usage.addressed_buffers and prepared.machine.is_persistent:
            self._keep_backend_handles(prepared, arguments)

    def _keep_backend_handles(self, prepared: PreparedLaunch, arguments: Mapping[str, Any]) -> None:
        """A pointer holds a handle, so only the backend's own lets it outlive the launch."""
        for name in self.buffers:
            given = arguments.get(name)
            if name in self.usage.addressed_buffers and isinstance(given, int | np.integer):
                data = prepared.machine.buffer(int(given), sync=False)
                is_in_place = prepared.addresses[name] == address_of(data)
                if is_in_place and given not in prepared.handles.values():
                    prepared.handles[name] = int(given)

    def _add_taken(self, prepared: PreparedLaunch, taken: Mapping[str, ArrayArgument]) -> None:
        for name, (array, _, original) in taken.items():
            prepared.set_array(name, array.reshape(prepared.binding.shapes[name]))
            if original is not None:
                prepared.allocated_bytes += array.nbytes
                if self.buffers[name].direction != "in":
                    prepared.originals[name] = original

    def _resolve_overlaps(self, prepared: PreparedLaunch, allows_races: bool) -> None:
        arrays = prepared.arrays
        for name in self._overlaps.inputs_to_copy(
            prepared.binding, prepared.addresses, arrays, prepared.originals, allows_races
        ):
            prepared.claim(f"a copy of {name}", arrays[name].nbytes)
            prepared.set_array(name, aligned_copy(prepared.machine.on_host(arrays[name])))

    def _initialise_outputs(self, prepared: PreparedLaunch, passed: Container[str]) -> None:
        arrays, binding = prepared.arrays, prepared.binding
        for name, dtype, size in binding.allocated:
            prepared.claim(f"the output {name}", size)
            prepared.set_array(name, self._allocate(binding.shapes[name], dtype))
        for name in self._summed:  # all of them are cleared outputs too
            prepared.claim(f"the exact sums of {name}", ACCUMULATOR_BYTES * arrays[name].size)
        for name, bits in self._cleared:
            if bits or name in passed:
                bits_of(prepared.machine.on_host(arrays[name]))[...] = bits

    def describe(self, prepared: PreparedLaunch) -> Launch:
        """Build `prepared.launch`: the machine's memory, with the call's buffers added."""
        usage, binding, machine = self.usage, prepared.binding, prepared.machine
        if usage.boundary:
            machine.buffer(BOUNDARY_HANDLE)  # makes it
        buffers, arrays = machine.buffers.copy(), {}
        for name, handle in prepared.handles.items():
            arrays[name] = BoundArray(handle, binding.shapes[name])
            if buffer := self.buffers.get(name):
                data = prepared.arrays[name].ravel().view(BYTE)
                buffers[handle] = BufferMemory(data, buffer.direction != "in")
            else:
                buffers[handle] = self._constants[name]
        if prepared.other_buffers:
            buffers |= prepared.other_buffers
        for name, handle in usage.variables.items():
            arrays[name] = BoundArray(handle, self.variables.declared[handle].shape)
            buffers[handle] = self.variables.buffer(handle)
        resonance = machine.resonance() if usage.resonance else None
        pools = machine.pools(prepared.allocated_bytes) if usage.pools else None
        log = empty_log(self.print_words) if self.print_words else None
        memory = MachineMemory(
            buffers, resonance, pools, machine.is_persistent, machine.device_buffers, log
        )
        scalars = binding.scalars | prepared.scalars
        launch = Launch(binding.geometry, memory, scalars, arrays, binding.shared_bytes)
        launch.timeout, launch.shared_views = binding.timeout, binding.shared_views
        launch.sums = prepared.sums
        if resonance is not None:
            # Not `sum`, which compensates for rounding since Python 3.12.
            launch.resonance_sum = functools.reduce(operator.add, resonance.tolist())
        return launch

    def changed_in_place(
        self, arguments: Mapping[str, Any], prepared: PreparedLaunch
    ) -> tuple[str, ...]:
        """The caller's own arrays that the launch writes as it runs. A list is never one."""
        return tuple(
            name
            for name in self.buffers
            if name in self.usage.changed_buffers
            and name not in prepared.originals
            and not isinstance(arguments.get(name, ()), list | tuple | range)
        )

    def scalar_bits(self, name: str, value: object) -> int:
        """The bit pattern of a value for a parameter or size."""
        convert = self._converters.get(name)
        if convert is None:
            known = [*self.buffers, *self._converters]
            takes = f"it takes {listed(known)}" if known else "it declares no parameters or buffers"
            message = f"{self.kernel.image.kernel.name} has no argument named {name}"
            hint = suggestion(str(name), known) or takes
            if name in COMPILE_OPTIONS:
                hint = f"give {name}= to @kernel(...) or atlasasm.compile(...), not to the call"
            raise ArgumentError(message, hint=hint)
        try:
            return convert(value)
        except ConversionError as error:
            raise ArgumentError(f"{name} {error}") from None
