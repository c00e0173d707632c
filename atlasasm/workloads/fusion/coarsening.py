"""Lets one lane do the work of several lanes of a flat stage, such as the channels of a pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from atlasasm.workloads.fusion.flow import Access
from atlasasm.workloads.fusion.stages import Stage

_MOST_FACTOR = 4  # the stage's code is written out as many times


def coarsened(stages: Sequence[Stage]) -> list[Stage]:
    """With copies of each flat stage whose lanes lie closer than another's in an array."""
    written = {array for stage in stages for array in stage.task.written_arrays}
    steps = {x: [(array, step) for array, step in _x_steps(x) if array in written] for x in stages}
    factors, pending = dict.fromkeys(stages, 1), [*stages]
    while pending:
        leader = pending.pop()
        wide = {array: step * factors[leader] for array, step in steps[leader]}
        for stage in (x for x in stages if x is not leader and factors[x] == 1 and _may_repeat(x)):
            for array, step in steps[stage]:
                factor, rest = divmod(wide.get(array, 0), step)
                if not rest and 1 < factor <= min(_MOST_FACTOR, stage.extent[0]):
                    factors[stage] = factor
                    pending.append(stage)
                    break
    return [_copy(x, factors[x], phase) for x in stages for phase in range(factors[x])]


def _x_steps(stage: Stage) -> Iterator[tuple[int, int]]:
    """For each access, its array and the bytes from one lane to the next."""
    arrays = {x.name: x.view.array for x in stage.task.operands}
    for access in stage.flow.accesses.values():
        if access.steps[0] > 0:
            yield arrays[access.buffer], access.steps[0]


def _may_repeat(stage: Stage) -> bool:
    has_atomics = any(x.is_atomic for x in stage.flow.code.values())
    clears = stage.task.kernel._launcher.usage.cleared_outputs
    return stage.extent[1:] == (1, 1) and not (stage.cooperation or has_atomics or clears)


def _copy(stage: Stage, factor: int, phase: int) -> Stage:
    if factor == 1:
        return stage
    accesses = {point: _moved(x, factor, phase) for point, x in stage.flow.accesses.items()}
    flow, count = replace(stage.flow, accesses=accesses), len(range(phase, stage.extent[0], factor))
    return replace(stage, flow=flow, extent=(count, 1, 1), factor=factor, phase=phase)


def _moved(access: Access, factor: int, phase: int) -> Access:
    (step, *others), window, rest = access.steps, access.window, access.rest
    shift = step * phase
    return replace(
        access,
        steps=(step * factor, *others),
        window=range(window.start + shift, window.stop + shift),
        rest=rest and rest._replace(displacement=rest.displacement + shift),
    )
