"""Rough times of running and compiling a kernel, by which `auto` chooses an engine."""

from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.launch import Geometry

LOADING_SECONDS = 0.05  # importing LLVM, which even a cached kernel needs

_COMPILING_SECONDS = 0.1
_COMPILING_SECONDS_PER_UNIT = 0.0002
_UNITS_TO_COMPILE_AN_ACCESS = 40
_UNITS_OF_A_TRANSCENDENTAL = 20
_VECTOR_SECONDS_PER_UNIT = 5e-6
_VECTOR_SECONDS_PER_LANE_UNIT = 1e-9
# A loop's length is unknown, and to guess too short costs far more than a needless compile.
_LOOP_ROUNDS = 10_000


class Costs:
    def __init__(self, kernel: CheckedKernel) -> None:
        image = kernel.image
        code = [image.code[pc] for pc in kernel.reachable]
        units = sum(
            _UNITS_OF_A_TRANSCENDENTAL if i.category == "transcendental" else 1 for i in code
        )
        accesses = sum(instruction.is_memory_access for instruction in code)
        self.compiling_seconds = _COMPILING_SECONDS + _COMPILING_SECONDS_PER_UNIT * (
            units + _UNITS_TO_COMPILE_AN_ACCESS * accesses
        )
        loops = any(target <= pc and pc in kernel.reachable for pc, target in image.targets.items())
        self._units_run = units * (_LOOP_ROUNDS if loops else 1)

    def vector_seconds(self, geometry: Geometry) -> float:
        lanes = geometry.block_count * geometry.block_size
        return self._units_run * (_VECTOR_SECONDS_PER_UNIT + lanes * _VECTOR_SECONDS_PER_LANE_UNIT)
