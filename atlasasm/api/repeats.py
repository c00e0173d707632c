"""Calls like an earlier one, which skip all that it has checked and worked out.

For a small launch nearly all the time goes to Python, so this path calls few functions.
"""

from collections.abc import Mapping
from ctypes import addressof, c_char
from typing import Any

from numpy import ndarray

from atlasasm.isa.types import Type, identity_bits
from atlasasm.runtime.arrays import Array, bits_of, zeros
from atlasasm.runtime.engine import Engine, Stop
from atlasasm.runtime.launcher import Launcher, Prepared
from atlasasm.targets.native.engine import CpuEngine, Recurrence

_first_byte: Any = c_char.from_buffer


class Repeat:
    """For calls with the same names, shapes and sizes as one that ran natively, with no backend."""

    def __init__(
        self,
        launcher: Launcher,
        arguments: Mapping[str, Any],
        prepared: Prepared,
        recurrence: Recurrence,
    ) -> None:
        self._launcher, self._recurrence = launcher, recurrence
        bases, scalars = recurrence.places_of("base"), recurrence.places_of("scalar")
        self._arrays = [
            (name, value.dtype, launcher.buffers[name].direction != "in", bases.get(name))
            for name, value in arguments.items()
            if name in launcher.buffers
        ]
        given = [name for name in arguments if name not in launcher.buffers]
        self._sizes = [(x, prepared.launch.scalars[x]) for x in given if x in launcher.shaping]
        self._scalars = [(x, scalars.get(x)) for x in given if x not in launcher.shaping]
        self._allocated = [
            (name, prepared.arrays[name].shape, dtype, bases.get(name))
            for name, dtype, _ in prepared.binding.allocated
        ]
        outputs = launcher.outputs
        self._merged = [(x.name, identity_bits(x.merge, x.type)) for x in outputs if x.merge]

    def run(self, arguments: dict[str, Any]) -> Stop | bool:
        """False, with nothing changed, if the call is not alike after all.

        Otherwise it adds the outputs that it allocates to `arguments`.
        """
        execution = self._recurrence.take()
        words, bits_of_scalar = execution.words, self._launcher.scalar_bits
        for name, dtype, is_written, place in self._arrays:
            value = arguments[name]
            if type(value) is not ndarray or value.dtype is not dtype:
                return False
            flags = value.flags
            if flags.carray:
                address = addressof(_first_byte(value))
            elif flags.c_contiguous and flags.aligned and not is_written:
                address = value.ctypes.data
            else:
                return False
            if place:
                words[place] = address
        for name, bits in self._sizes:
            if bits_of_scalar(name, arguments[name]) != bits:
                return False
        for name, place in self._scalars:
            bits = bits_of_scalar(name, arguments[name])
            if place:
                words[place] = bits
        for name, shape, dtype, place in self._allocated:
            made: Array = zeros(shape, dtype)
            arguments[name] = made
            if place:
                words[place] = addressof(_first_byte(made))
        for name, identity in self._merged:
            bits_of(arguments[name])[...] = identity
        if stop := execution.run():
            return stop
        self._recurrence.give_back(execution)
        return True


def repeat_of(
    launcher: Launcher, arguments: Mapping[str, Any], prepared: Prepared, ran: Engine
) -> Repeat | None:
    """If the call's arrays were all used as they are, and it drew no warning."""
    assert isinstance(ran, CpuEngine)
    for name, buffer in launcher.buffers.items():
        array = prepared.arrays[name]
        if buffer.type is Type.bf16 or not array.size or array is not arguments.get(name, array):
            return None
    recurrence = None if prepared.binding.warnings else ran.recurrence(prepared.launch)
    return Repeat(launcher, arguments, prepared, recurrence) if recurrence else None
