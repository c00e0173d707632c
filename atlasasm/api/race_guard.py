"""Checks for races on shared memory before a kernel is launched, whichever engine runs it."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction, Read
from atlasasm.isa.opcode import Effect, Role
from atlasasm.isa.operands import Indirect, LocalName, ScalarName, SharedName, array_of
from atlasasm.isa.pointers import base_of, space_of
from atlasasm.runtime.launch import Launch
from atlasasm.support.forks import delaying_forks
from atlasasm.support.graphs import closure
from atlasasm.support.version import VERSION

if TYPE_CHECKING:
    from atlasasm.engines.vector import VectorEngine

# Steps of the vector engine, which take about 20 microseconds each.
_STEPS_FOR_A_KERNEL = 1 << 17
_STEPS_FOR_A_RUN = 1 << 16
_STEPS_TO_START_A_RUN = 256
_STEPS_AFTER_THE_LAST_NEW_ACCESS = 1 << 12
_COMPARISONS_IN_A_STEP = 256  # the race finder makes this many in the time of one step
_RUNS_WITHOUT_A_VERDICT = 4
_LARGE_BITS = 13  # a count with this many is enough for several rounds of the largest block
_LOADED = object()


def _magnitude(bits: int) -> int:
    return min(bits.bit_length(), _LARGE_BITS)


def _shared_base(bits: int) -> int:
    base = base_of(bits)
    return base if space_of(base) == "shared" else 0


def _may_order(instruction: Instruction) -> bool:
    """Whether it is a barrier, a fence or the like, or a call, which may hold one."""
    name = instruction.opcode.name
    is_barrier = instruction.category == "synchronisation" or name in ("bar.warp", "call")
    return is_barrier or instruction.order is not None


class RaceGuard:
    """Checks the first block of each kind of launch, in a dry run of bounded length.

    Launches are of one kind if they agree in block, shared memory, the magnitudes of their extents
    and integer scalars, and the parameters that decide whether a barrier is skipped, which lanes
    meet at a `bar.warp`, or which shared array a pointer names. A kind that passes is recorded in
    the disk cache.
    """

    def __init__(self, kernel: CheckedKernel, vector: Callable[[], "VectorEngine"]) -> None:
        self._kernel, self._vector = kernel, vector
        code, parameters = kernel.image.code, kernel.image.signature.parameters
        # An access by a view's name is there only to report a bad index.
        views = {SharedName(view.name) for view in kernel.image.signature.shared_views}
        memories = {pc: memory for pc in kernel.reachable if (memory := code[pc].memory)}
        named = {
            pc
            for pc, memory in memories.items()
            if isinstance(array_of(memory), SharedName) and array_of(memory) not in views
        }
        # Once a `lea` names shared memory, any pointer may lead to it.
        has_shared = any(code[pc].opcode.name == "lea" for pc in named)
        indirect = {pc for pc, x in memories.items() if has_shared and isinstance(x, Indirect)}
        self._accesses = {pc for pc in named | indirect if code[pc].is_memory_access}
        is_needed = any(Effect.STORES in code[pc].opcode.effects for pc in self._accesses)
        self._steps_left = _STEPS_FOR_A_KERNEL if is_needed else 0
        self._runs: Counter[tuple[object, ...]] = Counter()
        deciding = self._inputs_of(self._barrier_tests()) if is_needed else set()
        self._exact = [x.name for x in parameters if ScalarName(x.name) in deciding]
        self._integers = [x.name for x in parameters if is_needed and not x.type.is_float]
        bases = self._inputs_of([next(code[pc].reads()) for pc in indirect]) if indirect else set()
        self._pointers = [name for name in self._integers if ScalarName(name) in bases]
        self.watched_parameters = (*self._exact, *self._integers)
        self.watches_parameters = bool(self.watched_parameters)

    def parameter_key(self, scalars: Mapping[str, int]) -> tuple[int, ...]:
        """Calls of one binding are of different kinds if they differ in this."""
        magnitudes = [_magnitude(scalars.get(name, 0)) for name in self._integers]
        arrays = [_shared_base(scalars.get(name, 0)) for name in self._pointers]
        return *magnitudes, *arrays, *[scalars.get(name, 0) for name in self._exact]

    def is_settled(self, launch: Launch) -> bool:
        """Whether launches of this kind need no more checks."""
        if self._steps_left <= 0 or launch.geometry.block_size == 1:
            return True
        return self._runs[self._kind_of(launch)] >= _RUNS_WITHOUT_A_VERDICT

    def check(self, launch: Launch) -> None:
        """Raise a `Fault` if the first block shows a race. The launch's memory is not changed."""
        if self._steps_left > 0 and not self.is_settled(launch):
            self._check(launch)

    @delaying_forks()
    def _check(self, launch: Launch) -> None:
        from atlasasm.support import cache

        kind = self._kind_of(launch)
        key = cache.key_of("no race", self._digest, kind)
        if cache.read_entry(key, VERSION) is None:
            if not self._run(launch):
                self._runs[kind] += 1
                return
            cache.write_entry(key, VERSION, b"")
        self._runs[kind] = _RUNS_WITHOUT_A_VERDICT

    def _kind_of(self, launch: Launch) -> tuple[object, ...]:
        _, block, extent = launch.geometry
        sizes = (launch.scalars[name] for name in self._kernel.image.signature.sizes)
        magnitudes = map(_magnitude, (*extent, *sizes))
        return block, launch.shared_bytes, *magnitudes, *self.parameter_key(launch.scalars)

    def _run(self, launch: Launch) -> bool:
        """Do a dry run. Returns whether it is conclusive: other data would hardly show a race."""
        from atlasasm.tools.observe.check.shared_races import SharedRaceChecker, race_fault
        from atlasasm.tools.observe.dry_run import dry_run

        finder = SharedRaceChecker(self._kernel, launch.geometry)
        limit, spent = min(self._steps_left, _STEPS_FOR_A_RUN), 0

        def keep_going(steps: int) -> bool:
            nonlocal limit, spent
            spent = steps + finder.compared // _COMPARISONS_IN_A_STEP
            if finder.visited >= self._accesses:
                limit = min(limit, spent + _STEPS_AFTER_THE_LAST_NEW_ACCESS)
            return spent < limit and not finder.race

        outcome = dry_run(self._vector(), launch, keep_going, finder)
        finder.compare()
        if finder.race:
            raise race_fault(finder.race, self._kernel, launch, finder.lines)
        self._steps_left -= spent + _STEPS_TO_START_A_RUN
        if spent >= _STEPS_FOR_A_RUN:
            return True  # another run would see no more, and cost as much
        is_thorough = finder.visited >= self._accesses and not finder.has_excused
        return is_thorough and not outcome.has_faulted and not self._depends_on_data

    @cached_property
    def _digest(self) -> str:
        from atlasasm.runtime import kernel_cache
        from atlasasm.support import cache

        image = self._kernel.image
        excused = ["race" in placement.body.nowarn for placement in image.placements]
        data = hashlib.sha256(b"".join(constant.data for constant in image.constants.values()))
        return cache.key_of(kernel_cache.kernel_digest(self._kernel), excused, data.digest())

    @cached_property
    def _depends_on_data(self) -> bool:
        """Whether a loaded value may reach a branch, a shared address or a `bar.warp`'s mask."""
        code = self._kernel.image.code
        reads = [x for pc in self._accesses for x in code[pc].reads() if x.role is Role.MEMORY]
        for instruction in (code[pc] for pc in self._kernel.reachable):
            if instruction.is_control_flow or instruction.opcode.name == "bar.warp":
                reads += instruction.reads()
        return _LOADED in self._inputs_of(reads)

    def _barrier_tests(self) -> list[Read]:
        """What the branches read that may skip an instruction that orders, and warps' masks."""
        code, targets = self._kernel.image.code, self._kernel.image.targets
        waits = [*map(_may_order, code)]
        before = [0, *itertools.accumulate(waits)]
        skipping = (pc for pc in targets if waits[pc] or before[targets[pc]] > before[pc])
        masked = (pc for pc, x in enumerate(code) if x.opcode.name == "bar.warp")
        return [read for pc in (*skipping, *masked) for read in code[pc].reads()]

    def _inputs_of(self, reads: list[Read]) -> set[object]:
        """The operands whose values may reach these reads, and `_LOADED` if a loaded one may."""
        sources: dict[object, list[object]] = defaultdict(list)
        for instruction in (self._kernel.image.code[pc] for pc in self._kernel.reachable):
            if (memory := instruction.memory) and isinstance(array_of(memory), LocalName):
                # A local array holds values as a register does.
                sources[array_of(memory)] += [read.operand for read in instruction.reads()]
            if target := instruction.written():
                sources[target[0]] += [x for x in instruction.leaves() if isinstance(x, LocalName)]
                sources[target[0]] += [read.operand for read in instruction.reads()]
                sources[target[0]] += [_LOADED] * instruction.is_memory_access
        return closure((read.operand for read in reads), sources)
