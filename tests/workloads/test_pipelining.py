import random
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import atlasasm
from atlasasm.lang import In, InOut, Out, atomic_add, f32, global_id, i32, kernel, u32
from atlasasm.workloads.pipelining.step import PipelineStep
from atlasasm.workloads.planner import make_plan
from atlasasm.workloads.windows import WindowedTask


@kernel(lanes="n", block=8)
def add(x: In[f32, "n"], y: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = x[i] + 0.5 * y[i]


@kernel(lanes="n", block=4)
def blur(reach: i32, x: In[f32, "n"], out: Out[f32, "n"]):
    i = i32(global_id())
    out[i] = x[max(i - reach, 0)] - x[i] + x[min(i + reach, i32(len(x)) - 1)]


@kernel(lanes="n", block=8)
def bump(x: InOut[f32, "n"]):
    x[global_id()] += 1


@kernel(lanes="n", block=16)
def spread(x: In[f32, "n"], out: Out[f32, "n"]):
    """A lane may write into the next tile, and some elements stay zero."""
    i = global_id()
    if i % 4 == 3 and i + 1 < len(x):
        out[i + 1] = x[i]
    elif i % 4 == 1:
        out[i] = x[i]


@kernel(lanes="n", block=8)
def reverse(x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = x[len(x) - 1 - i]


@kernel(lanes="n", block=8)
def count(x: In[f32, "n"], bins: Out[u32, 4]):
    atomic_add(bins, u32(abs(x[global_id()])) % 4, 1)


@kernel(lanes="n", block=8)
def look_up(x: In[f32, "n"], table: In[f32, 4], out: Out[f32, "n"]):
    i = global_id()
    out[i] = table[u32(x[i])]


def numbers(n):
    return np.random.default_rng(n).random(n, np.float32)


def steps_of(workload, *arrays):
    plan = make_plan(workload._trace(*arrays).graph, workload._schedule)
    return [x for x in plan.steps if isinstance(x, PipelineStep)]


def refusal(workload, *arrays):
    with pytest.raises(atlasasm.AtlasError) as caught:
        workload(*arrays)
    return caught.value.diagnostic


@atlasasm.workload
def diamond(x):
    first = add(x, x)
    return add(first, blur(20, first))


def test_each_array_is_a_channel_for_each_consumer():
    piped, x = diamond.schedule(depth=7, tile=8), numbers(203)
    assert piped(x).tobytes() == diamond.__wrapped__(x).tobytes()
    (step,) = steps_of(piped, x)
    network = step.pipeline.network
    assert [x.name for x in network.stages] == ["add", "blur", "add.2"]
    assert {x.name for x in network.channels} == {"add.out->blur", "add.out->add.2", "blur.out"}
    assert (len(step.private), step.pipeline.tiling.count) == (2, 26)


def test_a_depth_too_small_for_a_halo_or_a_skew():
    x = numbers(200)
    found = refusal(diamond.schedule(depth=1, tile=64), x)
    assert found.kind == "ChannelDeadlock"
    assert found.notes[1].message == "blur waits here for 2 tiles of add.out->blur, which holds 1"
    found = refusal(diamond.schedule(depth=2, tile=8), x)
    assert found.hint == "a depth of 7 for add.out->blur and 4 for add.out->add.2 would cure it"


def test_channels_without_a_depth_are_as_deep_as_they_must_be():
    piped, x = diamond.schedule(depth={"blur.out": 1}, tile=8), numbers(200)
    assert sorted(steps_of(piped, x)[0].pipeline.network.depths) == [1, 4, 7]
    assert piped(x).tobytes() == diamond.__wrapped__(x).tobytes()


def test_only_the_named_groups_are_fused():
    workload, x = atlasasm.workload(lambda x: add(x, blur(1, bump(add(x, x))))), numbers(100)
    for fuse, stages in (True, 4), (["blur", "add.2"], 3):
        piped = workload.schedule(depth=2, tile=16, fuse=fuse)
        assert [len(step.tasks) for step in steps_of(piped, x)] == [stages]
        assert piped(x).tobytes() == workload.__wrapped__(x).tobytes()


def test_an_array_that_cannot_be_a_channel():
    workload, x = atlasasm.workload(lambda x: reverse(add(x, x))), numbers(100)
    assert workload.schedule(depth=2)(x).tobytes() == (x + np.float32(0.5) * x)[::-1].tobytes()
    found = refusal(workload.schedule(depth={"add.out": 2}), x)
    assert found.message.startswith("the schedule cannot make a channel of add.out: ")
    found = refusal(workload.schedule(depth={"x": 2}), x)
    assert (found.kind, found.message[-42:]) == (
        "IllegalSchedule",
        "it does not pass from one stage to another",
    )


def test_stages_run_at_once(monkeypatch):
    """The producer's second tile and the consumer's first can only end together."""
    meeting, run, calls = threading.Barrier(2, timeout=60), WindowedTask.run, []

    def met(self, *arguments):
        calls.append(name := self.task.name)
        if (name, calls.count(name)) in [("add", 2), ("add.2", 1)]:
            meeting.wait()
        run(self, *arguments)

    monkeypatch.setattr(WindowedTask, "run", met)
    atlasasm.workload(lambda x: add(x, add(x, x))).schedule(depth=1, tile=8)(numbers(32))
    assert len(calls) == 8


def test_no_intermediate_array_is_whole():
    piped, x = diamond.schedule(depth=2, tile=4096), numbers(1 << 18)
    out = np.empty_like(x)
    piped._call_into([out], {"x": x})
    tracemalloc.start()
    try:
        piped._call_into([out], {"x": x})
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 2
    finally:
        tracemalloc.stop()


def test_a_fault_is_that_of_plain_calls():
    def function(x, table):
        return add(x, look_up(add(x, x), table))

    x, table, faults, threads = numbers(400), numbers(4), [], threading.active_count()
    x[[150, 300]] = 9
    piped = atlasasm.workload(function).schedule(depth=1, tile=8)
    assert len(steps_of(piped, x, table)[0].tasks) == 3
    for call in function, piped:
        with pytest.raises(atlasasm.Fault) as caught:
            call(x, table)
        faults.append(str(caught.value))
    assert faults[0] == faults[1]
    assert not [x for x in threading.enumerate()[threads:] if x.name == "atlas-task"]


def test_ctrl_c_ends_every_stage(monkeypatch):
    run = WindowedTask.run

    def stuck(self, slabs, *arguments):
        if self.task.name == "blur" and slabs.start:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                pass
        run(self, slabs, *arguments)

    piped, x = diamond.schedule(depth=2, tile=64), numbers(1000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(WindowedTask, "run", stuck)
        piped(x)
    assert not [x for x in threading.enumerate() if x.name == "atlas-task"]
    assert piped(x).tobytes() == diamond.__wrapped__(x).tobytes()


def generated(seed):
    def function(x, y):
        rng, arrays = random.Random(seed), [x]
        for _ in range(rng.randint(2, 6)):
            last, other = arrays[-1], rng.choice(arrays)
            match rng.choice(["add", "add", "blur", "blur", "bump", "spread", "reverse", "into"]):
                case "add":
                    arrays.append(add(last, other))
                case "blur":
                    arrays.append(blur(rng.choice([1, 13]), last))
                case "bump":
                    bump(other)
                case "spread":
                    arrays.append(spread(last))
                case "reverse":
                    arrays.append(reverse(other))
                case "into" if last is not y and other is not y:
                    arrays.append(add(last, other, y))
        return count(arrays[-1]) if rng.random() < 0.3 else arrays[-1], rng.choice(arrays)

    return function


@pytest.mark.parametrize("seed", range(8))
def test_generated_chains(seed):
    rng, piped_count = random.Random(seed), 0
    for _ in range(12):
        function, n = generated(rng.random()), rng.choice([5, 101])
        expected = [*(given := (numbers(n), np.ones(n, np.float32))), *function(*given)]
        given, depth = (numbers(n), np.ones(n, np.float32)), rng.randint(1, 3)
        piped = atlasasm.workload(function).schedule(tile=rng.choice([1, 8, 24]))
        try:
            steps = steps_of(piped := piped.schedule(depth=depth), *given)
        except atlasasm.AtlasError as error:
            assert error.kind == "ChannelDeadlock"
            steps = steps_of(piped := piped.schedule(depth=99), *given)
        results = [*given, *piped(*given)]
        assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]
        piped_count += len(steps)
    assert piped_count > 3
