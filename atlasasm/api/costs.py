"""Rough times of running and compiling a kernel, by which `auto` chooses an engine."""

from itertools import accumulate

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import NUMBERED_PREDICATES, NUMBERED_REGISTERS
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import Indirect
from atlasasm.runtime.launch import Geometry

LOADING_SECONDS = 0.05  # importing LLVM, which even a cached kernel needs

_COMPILING_SECONDS = 0.1
_COMPILING_SECONDS_PER_UNIT = 0.0002
_UNITS_TO_COMPILE_AN_ACCESS = 3
# Only about so many accesses get their code in line, which takes this much longer.
_MOST_INLINE_ACCESSES, _UNITS_TO_COMPILE_IN_LINE = 60, 37
_UNITS_TO_COMPILE_A_BREAK = 15  # a branch, call, barrier or warp instruction
# This cost is quadratic: each register is followed through each block where it is live.
_COMPILING_SECONDS_PER_REGISTER_AND_BREAK = 4e-6
_MOST_LIVE_REGISTERS = 1500  # PTX names thousands, but nearly all of them are short-lived
_UNITS_OF_A_TRANSCENDENTAL = 20
_UNITS_OF_A_WARP_INSTRUCTION = 4
_UNITS_OF_AN_ACCESS_THROUGH_A_POINTER = 8
_UNITS_TO_INTERPRET_AN_ATOMIC = 40
_VECTOR_SECONDS_PER_LOCAL_BYTE = 5e-10  # each lane's arrays are allocated and zeroed
_VECTOR_SECONDS_PER_UNIT = 5e-6
_VECTOR_SECONDS_PER_LANE_UNIT = 1e-9
# A loop's length is unknown, and to guess too short costs far more than a needless compile.
_LOOP_ROUNDS = 10_000
# For the same reason, even a tiny loop counts as this many units, if its kernel has as many.
_LEAST_LOOPING_UNITS = 200
_LONG_COMPILING_SECONDS = 0.5
_VECTOR_SECONDS_PER_LAUNCH = 1e-4
_VECTOR_SECONDS_PER_COUNTED_STEP = 3e-5  # in a dry run and again in the launch
_MOST_SERIAL_STEPS = 500  # a wait, and what it guards, are a small part of a long kernel


class Costs:
    """Estimates for one kernel. A unit of work is one simple instruction."""

    def __init__(self, kernel: CheckedKernel) -> None:
        image = kernel.image
        code = [image.code[pc] for pc in kernel.reachable]
        units = sum(map(_units, code))
        accesses = sum(instruction.is_memory_access for instruction in code)
        breaks = sum(pc in kernel.reachable for pc in image.targets)
        breaks += sum(bool(x.opcode.effects & (Effect.BARRIER | Effect.WARP)) for x in code)
        named = image.register_count + image.predicate_count
        named -= NUMBERED_REGISTERS + NUMBERED_PREDICATES
        live = min(named, len(code), _MOST_LIVE_REGISTERS)
        work = units + _UNITS_TO_COMPILE_AN_ACCESS * accesses + _UNITS_TO_COMPILE_A_BREAK * breaks
        work += _UNITS_TO_COMPILE_IN_LINE * min(accesses, _MOST_INLINE_ACCESSES)
        self.compiling_seconds = (
            _COMPILING_SECONDS
            + _COMPILING_SECONDS_PER_UNIT * work
            + _COMPILING_SECONDS_PER_REGISTER_AND_BREAK * live * breaks
        )
        in_loops = _looping_code(kernel) if kernel.has_loops else []
        looping = sum(map(_units, in_loops))
        self._may_spin = any(x.is_atomic and x.written() for x in in_loops)
        local_bytes = sum(array.nbytes for array in image.local.values())
        self._seconds_to_start_a_lane = local_bytes * _VECTOR_SECONDS_PER_LOCAL_BYTE
        self._has_loops, self._units_per_step = kernel.has_loops, units / len(code)
        least = min(units, _LEAST_LOOPING_UNITS)
        atomics = _UNITS_TO_INTERPRET_AN_ATOMIC * sum(x.is_atomic for x in code)
        self._units_run = max(units + atomics, looping and max(looping, least) * _LOOP_ROUNDS)

    def vector_seconds(self, geometry: Geometry) -> float:
        per_unit = _VECTOR_SECONDS_PER_UNIT + _lanes(geometry) * _VECTOR_SECONDS_PER_LANE_UNIT
        starting = _VECTOR_SECONDS_PER_LAUNCH + _lanes(geometry) * self._seconds_to_start_a_lane
        return starting + self._units_run * per_unit

    def counted_seconds(self, geometry: Geometry, steps: int) -> float:
        """The vector engine's time for a launch whose first block takes `steps` steps."""
        # The first block waits for none, but the others may go one by one.
        serial = self._may_spin * min(steps, _MOST_SERIAL_STEPS) * (geometry.block_count - 1)
        return self._parallel_seconds(geometry, steps) + serial * _VECTOR_SECONDS_PER_COUNTED_STEP

    def _parallel_seconds(self, geometry: Geometry, steps: int) -> float:
        per_lane = self._units_per_step * _VECTOR_SECONDS_PER_LANE_UNIT
        starting = _lanes(geometry) * self._seconds_to_start_a_lane
        return starting + steps * (_VECTOR_SECONDS_PER_COUNTED_STEP + _lanes(geometry) * per_lane)

    def steps_worth_counting(self, geometry: Geometry, launches: int) -> int:
        """The most steps at which the launches take half as long as compiling. 0: do no dry run."""
        if not self._has_loops or self.compiling_seconds < _LONG_COMPILING_SECONDS:
            return 0
        return int(self.compiling_seconds / 2 / launches / self._parallel_seconds(geometry, 1))


def _lanes(geometry: Geometry) -> int:
    return geometry.block_count * geometry.block_size


def _units(instruction: Instruction) -> int:
    if Effect.WARP in instruction.opcode.effects:
        return _UNITS_OF_A_WARP_INSTRUCTION
    if instruction.is_memory_access and isinstance(instruction.memory, Indirect):
        return _UNITS_OF_AN_ACCESS_THROUGH_A_POINTER
    return _UNITS_OF_A_TRANSCENDENTAL if instruction.category == "transcendental" else 1


def _looping_code(kernel: CheckedKernel) -> list[Instruction]:
    """What a backward jump spans, and all called code if a loop has a call."""
    code = kernel.image.code
    jumps = {pc: to for pc, to in kernel.image.targets.items() if pc in kernel.reachable}
    changes = [0] * (len(code) + 1)
    for pc, target in jumps.items():
        if target <= pc:
            changes[target] += 1
            changes[pc + 1] -= 1
    spans = list(accumulate(changes))
    calls = [pc for pc in jumps if code[pc].opcode.name == "call"]
    first_called = min((jumps[pc] for pc in calls), default=len(code))
    has_looping_call = any(spans[pc] for pc in calls)
    return [
        code[pc]
        for pc in kernel.reachable
        if spans[pc] or (has_looping_call and pc >= first_called)
    ]
