"""Whether stages may share their arrays lane by lane, and where the fused kernel keeps each."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import Element
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Shape, type_of
from atlasasm.runtime.errors import counted
from atlasasm.workloads.fusion.errors import CannotFuseError
from atlasasm.workloads.fusion.flow import Access
from atlasasm.workloads.fusion.launches import FusedLaunch
from atlasasm.workloads.fusion.stages import Stage
from atlasasm.workloads.graph import Operand, TaskGraph, View

_MOST_LOCAL_BYTES = 256  # of one array, in one lane


class Placing(NamedTuple):
    """The elements of a buffer, and where in its array they lie."""

    start: int
    end: int
    type: Type
    shape: Shape


class Use:
    """A buffer of one stage."""

    def __init__(self, stage: Stage, operand: Operand) -> None:
        task, view = stage.task, operand.view
        self.stage, self.operand, self.view = stage, operand, view
        self.buffer: Buffer = task.checked.image.buffers[operand.name]
        shape = task.binding.shapes[operand.name]
        if task.checked.image.is_cuda and view.shape and (type_ := type_of(view.dtype)):
            # Its bytes take the form in which other stages are likely to declare them.
            shape, sizes = view.shape, ("size",) * len(view.shape)
            self.buffer = replace(self.buffer, type=type_, dimensions=sizes)
        self.placing = Placing(view.offset, view.offset + view.nbytes, self.buffer.type, shape)
        self.is_cleared = operand.name in task.kernel._launcher.usage.cleared_outputs
        self.mentions = [x for x in stage.flow.accesses.values() if x.buffer == operand.name]
        self.loads = [x for x in self.mentions if x.has(Effect.LOADS)]
        self.stores = [x for x in self.mentions if x.has(Effect.STORES)]
        self.accesses = [x for x in self.mentions if x.has(Effect.LOADS | Effect.STORES)]

    def fits(self, placing: Placing) -> bool:
        """Whether its code has the same faults with a buffer that is declared in this way."""
        if placing == self.placing:
            return True
        has_own_bounds = placing[:2] == self.placing[:2]
        return all(
            _is_movable(x) or (has_own_bounds and not isinstance(x.instruction.memory, Element))
            for x in self.mentions
        )


def _is_movable(access: Access) -> bool:
    instruction = access.instruction
    if not instruction.is_memory_access:
        return not isinstance(instruction.memory, Element)
    return not instruction.is_atomic and access.is_inside


def _fit_a_local_array(uses: Sequence[Use], window: range) -> bool:
    """An access that may be out of bounds keeps its buffer, and so its fault."""
    if len(window) > _MOST_LOCAL_BYTES or not all(_is_movable(x) for u in uses for x in u.mentions):
        return False
    return all(x.rest for use in uses for x in use.accesses)


@dataclass(frozen=True, eq=False)
class Storage:
    """The place of some uses whose views overlap: a buffer, a local array, or both.

    With both, stores go to each and loads to the local array.
    """

    uses: tuple[Use, ...]
    placing: Placing | None  # of the buffer
    direction: Literal["in", "out", "inout"]
    window: range | None = None  # the bytes in the local array, which are these for lane 0

    @property
    def array(self) -> int:
        return self.uses[0].view.array


def plan_storage(graph: TaskGraph, stages: Sequence[Stage], launch: FusedLaunch) -> list[Storage]:
    """In the order in which the stages first use them."""
    planner = _Planner(graph, stages, launch)
    planner.check_scalars()
    uses = [Use(stage, x) for stage in stages for x in stage.task.operands if not x.is_scalar]
    storages = [x for group in _overlapping(uses) for x in planner.storages(group)]
    return sorted(storages, key=lambda x: uses.index(x.uses[0]))


def _overlapping(uses: Sequence[Use]) -> Iterator[list[Use]]:
    group: list[Use] = []
    for use in sorted(uses, key=lambda x: (x.view.array, not x.view.nbytes, x.view.offset)):
        if group and not any(use.view.overlaps(x.view) for x in group):
            yield sorted(group, key=uses.index)
            group = []
        group.append(use)
    if group:
        yield sorted(group, key=uses.index)


class _Planner:
    def __init__(self, graph: TaskGraph, stages: Sequence[Stage], launch: FusedLaunch) -> None:
        self._graph, self._launch, self._tasks = graph, launch, [stage.task for stage in stages]
        self._fresh = graph.fresh_arrays(self._tasks)
        self._private = graph.private_arrays(self._tasks)

    def _name(self, view: View) -> str:
        return self._graph.arrays[view.array].name

    def check_scalars(self) -> None:
        operands = [(task, x) for task in self._tasks for x in task.operands]
        for reader, scalar in (pair for pair in operands if pair[1].is_scalar):
            for writer, x in operands:
                if x.writes and x.view.overlaps(scalar.view):
                    takes = f"{reader.name} takes {scalar.argument} from {self._name(x.view)}"
                    raise CannotFuseError(f"{takes}, which {writer.name} writes")

    def storages(self, uses: list[Use]) -> Iterator[Storage]:
        if not any(use.operand.writes for use in uses):
            for placing in dict.fromkeys(use.placing for use in uses):
                yield Storage(tuple(x for x in uses if x.placing == placing), placing, "in")
            return
        self._check_clearing(uses)
        window = self._window((use, use.accesses) for use in uses)
        for earlier, later in itertools.combinations(() if window else uses, 2):
            if earlier.stage is not later.stage and earlier.view.overlaps(later.view):
                self._check_order(earlier, later)
        first, array = uses[0], uses[0].view.array
        is_zeros, loads = array in self._fresh, any(use.loads for use in uses)
        merges = bool(first.buffer.merge)
        if merges or not (window and is_zeros and _fit_a_local_array(uses, window)):
            window = None
        if window and array in self._private:
            yield Storage(tuple(uses), None, "out", window)
            return
        placing = self._placing(uses)
        clears = first.is_cleared and not is_zeros
        # A launch clears the whole of an output, and only if its code loads from it.
        if clears and not merges and (not loads or placing[:2] != first.placing[:2]):
            raise CannotFuseError(f"{first.stage.name} clears {self._name(first.view)}")
        window = window if loads else None
        is_output = is_zeros or all(use.buffer.direction != "inout" for use in uses)
        is_output = merges or clears or (is_output and bool(window or not loads))
        yield Storage(tuple(uses), placing, "out" if is_output else "inout", window)

    def _check_clearing(self, uses: list[Use]) -> None:
        """A launch clears an output before all its lanes start, and merges it after they end."""
        first, *others = uses
        for use in others:
            if first.buffer.merge or use.is_cleared:
                owner, other = (use, first) if use.is_cleared else (first, use)
                verb = "merges into" if owner.buffer.merge else "clears"
                does = f"{owner.stage.name} {verb} {self._name(owner.view)}"
                raise CannotFuseError(f"{does}, which {other.stage.name} uses")

    def _check_order(self, earlier: Use, later: Use) -> None:
        name, first, second = self._name(later.view), earlier.stage.name, later.stage.name
        for accesses, own, verb, does in (
            (earlier.stores, later.loads, "read", "write"),
            (earlier.loads, later.stores, "overwrite", "read"),
            (earlier.stores, later.stores, "overwrite", "write"),
        ):
            if accesses and own and not self._window([(earlier, accesses), (later, own)]):
                counts = self._elements(earlier, accesses), self._elements(later, own)
                if all(counts) and counts[0] != counts[1]:
                    has = f"each lane of {first} has {counted(counts[0], 'element')} of {name}"
                    raise CannotFuseError(f"{has}, but each lane of {second} has {counts[1]}")
                elements = f"elements of {name} that other lanes of {first} {does}"
                raise CannotFuseError(f"{second} may {verb} {elements}")

    def _elements(self, use: Use, accesses: list[Access]) -> int:
        """How many each lane of the task has to itself, if the next lane's follow them. Else 0."""
        window, step = self._window([(use, accesses)]), accesses[0].steps[0]
        size = self._graph.arrays[use.view.array].dtype.itemsize * use.stage.factor
        return step // size if window and len(window) * use.stage.factor == step else 0

    def _window(self, accesses: Iterable[tuple[Use, list[Access]]]) -> range | None:
        """The bytes around those of lane 0, if no two lanes can touch the same byte."""
        steps, ends = set(), list[int]()
        for use, group in accesses:
            for access in (x for x in group if x.window):
                steps.add(self._launch.steps(use.stage, access.steps))
                ends += (use.view.offset + end for end in (access.window.start, access.window.stop))
        if len(steps) != 1:
            return None
        reach = max(ends) - min(ends)
        for step, count in sorted(zip(map(abs, *steps), self._launch.extent, strict=True)):
            if count > 1 and step < reach:
                return None
            reach += step * (count - 1)
        return range(min(ends), max(ends))

    def _placing(self, uses: list[Use]) -> Placing:
        """One declaration for all of them, since a launch refuses outputs that overlap."""
        start, end = min(x.placing.start for x in uses), max(x.placing.end for x in uses)
        placings = [x.placing for x in uses if x.placing[:2] == (start, end)]
        placings.sort(key=lambda x: (-len(x.shape), -x.type.size))
        for placing in (*placings, Placing(start, end, Type.u8, (end - start,))):
            if not (misfits := [use for use in uses if not use.fits(placing)]):
                return placing
        raise CannotFuseError(
            f"they declare {self._name(uses[0].view)} in different ways, "
            f"and {misfits[0].stage.name} may go outside it"
        )
