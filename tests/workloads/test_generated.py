"""Generated graphs, under generated schedules, give the bits of plain calls in order."""

import random
from collections import Counter

import pytest

import atlasasm
from atlasasm.workloads.planner import make_plan
from helpers.workload_programs import random_arguments, random_program, random_schedule

REFUSALS = {"IllegalSchedule", "LayoutMismatch", "UnmergedPartial", "ChannelDeadlock"}


def outcome(function, first, second, a):
    """The results or the fault, and what the arguments hold afterwards."""
    first, second = first.copy(), second.copy()
    try:
        results = [(x.dtype, x.shape, x.tobytes()) for x in function(first, second, a)]
    except atlasasm.Fault as fault:
        results = fault.kind, fault.file, fault.line, fault.block, fault.lane, fault.message
    return results, first.tobytes(), second.tobytes()


def generated(seed):
    rng = random.Random(seed)
    program, shape = random_program(rng), (rng.choice([2, 7, 24, 45]), rng.choice([3, 16, 37]))
    workload = atlasasm.workload(lambda first, second, a: program(first, second, a))
    try:
        graph = workload._trace(*random_arguments(rng, shape)).graph
    except atlasasm.AtlasError as error:
        assert error.kind == "HostCode"
        graph = None
    choices = random_schedule(rng, graph and [task.name for task in graph.tasks])
    return rng, program, shape, workload.schedule(**choices), graph, choices


@pytest.mark.parametrize("seed", range(64))
def test_a_workload_does_what_plain_calls_do(seed):
    rng, program, shape, workload, _, choices = generated(seed)
    for call in range(3):  # the later ones reuse the trace, the plan and its memory
        arguments = random_arguments(rng, shape)
        try:
            found = outcome(workload, *arguments)
        except atlasasm.AtlasError as error:
            is_required = choices["depth"] or not isinstance(choices["fuse"], bool)
            assert error.kind in REFUSALS and (is_required or isinstance(choices["tile"], dict))
            workload = workload.schedule(fuse=True, tile=4, depth=None)
            found = outcome(workload, *arguments)
        assert found == outcome(program, *arguments), (call, choices)


def test_the_generated_schedules_do_every_thing():
    done = Counter()
    for seed in range(64):
        *_, workload, graph, _ = generated(seed)
        try:
            decisions = make_plan(graph, workload._schedule).decisions if graph else ()
        except atlasasm.AtlasError:
            done["refused"] += 1
            continue
        done.update({x.action for x in decisions if x.is_done} if graph else ["routine"])
    assert all(done[x] >= 2 for x in ("fuse", "tile", "pipeline", "place", "routine")), done
    assert 1 <= done["refused"] < 16, done
