"""Fast paths, which repeat an earlier call with other addresses and scalars.

A fast path decides nothing. Its guards test that a call is like one that `Launcher.prepare` has
passed, and it then writes the call's words into a launch record and runs that. For any other call
it returns `MISSED` and has changed nothing, so the general path words every error.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from atlasasm.api import monitors
from atlasasm.api.configuring import MISSED
from atlasasm.api.engines import EngineSelector
from atlasasm.runtime.arrays import DATA_POINTERS, POINTER_BYTES, Array, bits_of, zeros
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.conversion import NUMBER_TYPES, ConversionError
from atlasasm.runtime.faults import note_partly_written
from atlasasm.runtime.launch import Stop
from atlasasm.runtime.launcher import CallPattern, Launcher, LaunchRecords, PreparedLaunch

# It takes a call's positional and keyword arguments, and returns its result or `MISSED`.
FastCall = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]

# The calls that take the general path before a fast path is made: the first takes milliseconds.
FIRST_TRY = 16
_MOST_ENTRIES = 32


def no_fast_call(values: tuple[Any, ...], named: Mapping[str, Any]) -> object:
    return MISSED


@dataclass(slots=True)
class Entry:
    """The calls with one configuration, the same names and shapes, and as many by position."""

    config: LaunchConfig | None
    positional: int
    call: FastCall = no_fast_call
    general_calls: int = 0


class FastPaths:
    """Those of one kernel, under all of its configurations. `pack` joins several outputs."""

    def __init__(
        self, launcher: Launcher, engines: EngineSelector, pack: Callable[..., Any]
    ) -> None:
        self._launcher, self.engines, self.pack = launcher, engines, pack
        self._entries: dict[tuple[object, ...], Entry] = {}

    def entry(
        self, config: LaunchConfig | None, arguments: Mapping[str, Any], positional: int
    ) -> Entry:
        parts: list[object] = [config, positional, *arguments]
        for name, value in arguments.items():
            if type(value) is ndarray:
                parts.append(value.shape)
            elif name in self._launcher.shaping and type(value) in NUMBER_TYPES:
                parts.append(value)
        entry = self._entries.get(key := tuple(parts))
        if entry is None:
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries.clear()
            entry = self._entries[key] = Entry(config, positional)
        return entry

    def count(self, entry: Entry, arguments: Mapping[str, Any], prepared: PreparedLaunch) -> None:
        """Count a call that has taken the general path, and perhaps make a fast path like it.

        It tries whenever the count has doubled, so that it costs little where it never helps.
        """
        entry.general_calls = count = entry.general_calls + 1
        if count < FIRST_TRY or count & (count - 1):
            return
        bound = self.engines.cached(prepared)
        if bound and bound.records and (pattern := self._launcher.pattern_of(arguments, prepared)):
            entry.call = FastPath(self, entry, arguments, prepared, pattern, bound.records).call


class FastPath:
    """It keeps none of the first call's arrays. Threads may call at once.

    A value's place counts through the call's arguments, and then the outputs that it allocates.
    """

    def __init__(
        self,
        paths: FastPaths,
        entry: Entry,
        arguments: Mapping[str, Any],
        first: PreparedLaunch,
        pattern: CallPattern,
        records: LaunchRecords,
    ) -> None:
        launcher, binding = first.launcher, first.binding
        self._launcher, self._machine, self._binding = launcher, first.machine, binding
        self._config, self._idle, self._names = entry.config, records.idle, tuple(arguments)
        keywords = self._names[entry.positional :]
        self._positional, self._keywords = entry.positional, len(keywords)
        # Of one key it would return no tuple.
        self._by_keyword: Callable[[Mapping[str, Any]], tuple[Any, ...]] = (
            operator.itemgetter(*keywords) if keywords[1:] else lambda named: (named[keywords[0]],)
        )
        places = {x.buffer: self._names.index(name) for name, x in pattern.arrays.items()}
        self._place = _placer(arguments, first, pattern, records, places)

        self._bits = dict(first.scalars)
        self._scalars = [
            (self._names.index(name), arguments[name], scalar, convert)
            for name, (scalar, convert) in pattern.scalars.items()
        ]
        self._numbers = [(place, value) for place, value, *_ in self._scalars]
        self._scalar_positions = {name: position for position, name in records.scalars}
        self._key_of = paths.engines.scalars_key if paths.engines.keys_scalars else None
        self._key = self._key_of and self._key_of(first.scalars)

        positions = {name: position for position, name in records.addresses}
        self._allocated = []
        for place, (name, dtype, _) in enumerate(binding.allocated, len(arguments)):
            self._allocated.append((binding.shapes[name], dtype, positions.get(name)))
            places[name] = place
        self._cleared = [
            (places[name], bits)
            for name, bits in launcher.usage.cleared_outputs.items()
            if bits or name in arguments
        ]
        self._has_outputs_to_start = bool(self._allocated or self._cleared)
        self._outputs, self._pack = [places[x.name] for x in launcher.outputs], paths.pack
        self._only_output = self._outputs[0] if len(self._outputs) == 1 else None

    def call(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
        if len(values) != self._positional or len(named) != self._keywords or monitors.active:
            return MISSED
        try:
            if named:
                values += self._by_keyword(named)
            record = self._idle.pop()
        except LookupError:  # other keywords, or other threads have all the records
            return MISSED
        is_ready = self._place(record.address, values)
        for place, first in self._numbers:
            if values[place] is not first:
                is_ready = is_ready and self._set_scalars(record.words, values)
                break
        if not is_ready:
            self._idle.append(record)
            return MISSED
        if self._has_outputs_to_start:
            values = self._start_outputs(record.words, values)
        if stop := record.run():
            raise self._failure(stop, values)
        self._idle.append(record)
        if self._only_output is not None:
            return values[self._only_output]
        return self._pack(*[values[x] for x in self._outputs]) if self._outputs else None

    def _set_scalars(self, words: Any, values: tuple[Any, ...]) -> bool:
        """The record has the first call's. Returns whether the new ones fit this launch."""
        scalars = self._bits.copy() if self._key_of else None
        for place, first, name, convert in self._scalars:
            value = values[place]
            # Zeros are equal although their signs may differ.
            if value is first or (type(value) is type(first) and value == first and value):
                continue
            if type(value) not in NUMBER_TYPES:
                return False
            try:
                bits = convert(value)
            except ConversionError:
                return False
            if name in self._launcher.shaping and bits != self._bits[name]:
                return False
            if name in self._scalar_positions:
                words[self._scalar_positions[name]] = bits
            if scalars:
                scalars[name] = bits
        return not (self._key_of and scalars) or self._key_of(scalars) == self._key

    def _start_outputs(self, words: Any, values: tuple[Any, ...]) -> tuple[Any, ...]:
        for shape, dtype, position in self._allocated:
            values += (array := zeros(shape, dtype),)
            if position:
                words[position] = DATA_POINTERS[id(array) // POINTER_BYTES]
        for place, bits in self._cleared:
            (bits_of(values[place]) if bits else values[place]).fill(bits)
        return values

    def _failure(self, stop: Stop, values: tuple[Any, ...]) -> BaseException:
        """Only now is the call prepared, to word its fault."""
        arguments, binding = dict(zip(self._names, values, strict=False)), self._binding
        prepared = self._launcher.prepare_only(
            arguments, self._machine, self._config, binding.timeout
        )
        outputs: tuple[Array, ...] = values[len(arguments) :]
        for (name, *_), array in zip(binding.allocated, outputs, strict=True):
            prepared.set_array(name, array)
        explain_failure(error := prepared.failure(stop), prepared, arguments)
        return error


def _placer(
    arguments: Mapping[str, Any],
    first: PreparedLaunch,
    pattern: CallPattern,
    records: LaunchRecords,
    places: Mapping[str, int],
) -> Callable[[int, tuple[Any, ...]], bool]:
    from atlasasm.engines.cpu.placing import ArrayGuard, PairGuard, placer

    arrays, pairs = [], []
    for name, (buffer, may_be_read_only, alignment) in pattern.arrays.items():
        dtype, shape = arguments[name].dtype, arguments[name].shape
        arrays.append(ArrayGuard(places[buffer], dtype, shape, not may_be_read_only, alignment))
    # Arrays that lay apart must do so again, and those that overlapped must do so just as before.
    for left, right, low, high in pattern.pairs:
        distance = first.addresses[right] - first.addresses[left]
        overlap = low < distance < high
        distances = range(distance, distance + 1) if overlap else range(low + 1, high)
        pairs.append(PairGuard(places[left], places[right], distances, overlap))
    addresses = {position: places[name] for position, name in records.addresses if name in places}
    # The general path shares the records, so any of their words may be another call's.
    constants = {position: first.scalars[name] for position, name in records.scalars}
    constants |= {position: first.handles[name] for position, name in records.handles}
    return placer(arrays, pairs, addresses, constants)


def explain_failure(
    error: BaseException, prepared: PreparedLaunch, arguments: Mapping[str, Any]
) -> None:
    """Keep the launch with a fault, for the debugger, and say which arrays it may have changed."""
    from atlasasm.api.post_mortem import keep_launch

    keep_launch(error, prepared, arguments=arguments)
    note_partly_written(error, prepared.launcher.changed_in_place(arguments, prepared))
