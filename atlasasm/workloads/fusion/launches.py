"""The launch of a fused kernel, and which of its lanes stands for each lane of a stage."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from atlasasm.isa.limits import MAX_BLOCKS
from atlasasm.runtime.geometry import format_axes
from atlasasm.workloads.fusion.errors import CannotFuseError
from atlasasm.workloads.fusion.flow import Steps
from atlasasm.workloads.fusion.stages import Stage


class FusedLaunch(NamedTuple):
    """A stage's lanes keep their `%global` coordinates, unless it is flat and the launch is not.

    Its x is then the lane's place in the launch, row by row.
    """

    block: tuple[int, ...]
    extent: tuple[int, ...]

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(-(-count // size) for count, size in zip(self.extent, self.block, strict=True))

    def flattens(self, stage: Stage) -> bool:
        return _rank(stage.extent) == 1 < _rank(self.extent) and not stage.cooperation

    def steps(self, stage: Stage, steps: Steps) -> Steps:
        """Of a stage's index, along the axes of this launch."""
        width, height, _ = self.extent
        if self.flattens(stage):
            steps = steps[0], steps[0] * width, steps[0] * width * height
        return tuple(step * (count > 1) for step, count in zip(steps, self.extent, strict=True))

    def covers(self, stage: Stage) -> bool:
        if self.flattens(stage):
            return stage.extent[0] <= math.prod(self.extent)
        return all(own <= count for own, count in zip(stage.extent, self.extent, strict=True))


def _rank(extent: Sequence[int]) -> int:
    return 3 if extent[2] > 1 else 2 if extent[1] > 1 else 1


def fused_launch(stages: Sequence[Stage]) -> FusedLaunch:
    cooperating = [stage for stage in stages if stage.cooperation]
    if not cooperating:
        return _covering_launch(stages)
    first, *others = cooperating
    if others:  # a lane that leaves one early would wait in the other
        clauses = (f"{stage.name} {stage.cooperation}" for stage in (first, others[0]))
        raise CannotFuseError(", and ".join(clauses))
    launch = FusedLaunch(first.task.binding.geometry.block, first.extent)
    for stage in stages:
        if not launch.covers(stage):
            own, needed = (format_axes(x.task.binding.geometry.extent) for x in (first, stage))
            keeps = f"{first.name} {first.cooperation}, so it must keep its {own} lanes"
            raise CannotFuseError(f"{keeps}, but {stage.name} needs {needed}")
    return launch


def _covering_launch(stages: Sequence[Stage]) -> FusedLaunch:
    rank = max(_rank(stage.extent) for stage in stages)
    flat = [stage for stage in stages if _rank(stage.extent) == 1 < rank]
    shaped = [stage for stage in stages if stage not in flat]
    extent = [max(stage.extent[axis] for stage in shaped) for axis in range(3)]
    if flat:
        for axis, pitch in enumerate(_pitches(shaped, flat, rank)):
            extent[axis] = max(extent[axis], pitch)
        rows = -(-max(stage.extent[0] for stage in flat) // math.prod(extent[: rank - 1]))
        extent[rank - 1] = max(extent[rank - 1], rows)
    # Of the stages' blocks, the one that takes the fewest to cover the lanes.
    launches = (FusedLaunch(x.task.binding.geometry.block, tuple(extent)) for x in shaped)
    launch = min(launches, key=lambda x: math.prod(x.grid))
    if math.prod(launch.grid) > MAX_BLOCKS:
        raise CannotFuseError("one launch cannot cover the lanes of all of them")
    return launch


def _pitches(shaped: Sequence[Stage], flat: Sequence[Stage], rank: int) -> list[int]:
    """The width and height of an array that both kinds use. A stage may leave out its edge."""
    arrays = {array for stage in flat for array in stage.task.arrays}
    for stage in shaped:
        shared = {x.name for x in stage.task.operands if x.view.array in arrays}
        for access in stage.flow.accesses.values():
            if access.buffer in shared and min(steps := access.steps[:rank]) > 0:
                return [slow // fast for fast, slow in itertools.pairwise(steps)]
    return []
