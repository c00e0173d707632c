"""The executor: memory, threads, places, and the native loop over small launches."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.engines.cpu import sequence
from atlasasm.engines.cpu.helpers import helpers
from atlasasm.engines.cpu.sequence import LaunchSequence
from atlasasm.lang import In, InOut, Out, atomic_add, f32, global_id, i32, kernel, u32, u64
from atlasasm.workloads import concurrency, placement
from atlasasm.workloads.planner import make_plan
from helpers.engines import OPENCL, require

APART = {"fuse": False, "tile": False, "place": "native"}
X = np.arange(1000, dtype=np.float32)


@kernel(lanes="n")
def scale(a: f32, x: In[f32, "n"], y: Out[f32, "n"]):
    y[global_id()] = a * x[global_id()]


@kernel(lanes="n")
def evens(x: In[f32, "n"], y: Out[f32, "n"]):
    if global_id() % 2 == 0:
        y[global_id()] = x[global_id()]


@kernel(lanes="n")
def add_to(x: In[f32, "n"], total: InOut[f32, "n"]):
    total[global_id()] += x[global_id()]


@kernel(lanes="n")
def gather(x: In[f32, "n"], at: In[i32, "n"], y: Out[f32, "n"]):
    y[global_id()] = x[at[global_id()]]


@kernel(lanes="n", merge={"counts": "add"})
def count(x: In[f32, "n"], counts: Out[u32, 2]):
    atomic_add(counts, u32(x[global_id()] > 10), 1)


@kernel(lanes="n", block=1)
def churn(rounds: In[u64, "n"], y: Out[u64, "n"]):
    """It never ends if it is given 2^64 - 1."""
    value, left = u64(1), rounds[global_id()]
    while left:
        value, left = value * 6364136223846793005 + 1, left - 1
    y[global_id()] = value


FOR_EVER = np.uint64([2**64 - 1])


def plan_of(function, *arguments, **choices):
    workload = atlasasm.workload(function).schedule(**choices)
    return make_plan(workload._trace(*arguments).graph, workload._schedule)


@pytest.fixture
def sequences(monkeypatch):
    """Has an item for each run of the native loop."""
    runs, run = [], LaunchSequence.run
    monkeypatch.setattr(LaunchSequence, "run", lambda *given: runs.append(1) or run(*given))
    return runs


def long_chain(x):
    for a in range(2, 9):
        x = evens(scale(a, x)) if a == 6 else scale(a, x)
    return x


def test_a_chain_needs_two_buffers_and_clears_only_what_is_partly_written():
    x = np.ones(1 << 14, np.float32)
    plan = plan_of(long_chain, x, **APART)
    assert plan.memory.buffers == (x.nbytes, x.nbytes)
    assert [plan.traced.arrays[x].name for step in plan.memory.cleared for x in step] == ["evens.y"]


def test_repeated_calls_take_the_native_loop_and_follow_their_arguments(sequences):
    def mixed(a, x, total):
        add_to(scale(ops.sum(x), evens(scale(a, x[1:]))), total[:-1])
        return long_chain(x), count(x)

    workload = atlasasm.workload(mixed).schedule(**APART)
    for call in range(6):
        ours, plain = X.copy(), X.copy()
        found, wanted = workload(call + 0.5, X + call, ours), mixed(call + 0.5, X + call, plain)
        assert [x.tobytes() for x in (*found, ours)] == [x.tobytes() for x in (*wanted, plain)]
    assert sequences


@kernel(lanes=1)
def store(a: f32, y: Out[f32, 1]):
    y[0] = a


def test_a_nan_from_an_array_is_passed_as_a_plain_call_passes_it(sequences):
    def stored(x):
        return store(x[0])

    workload = atlasasm.workload(stored).schedule(**APART)
    for bits in (0xFFC12345, 0x7F800001, 0xFF800000, 0xFFC12345, 0x80000001):
        x = np.uint32([bits]).view(np.float32)
        assert workload(x).tobytes() == stored(x).tobytes()
    assert sequences


def test_a_fault_in_the_native_loop_is_that_of_a_plain_call(sequences):
    def gathered(x, at, total):
        add_to(gather(scale(2, x), at), total)

    workload, at = atlasasm.workload(gathered).schedule(**APART), np.zeros(1000, np.int32)
    for _ in range(3):
        workload(X, at, X.copy())
    at[700], total, before = 5000, X.copy(), len(sequences)
    with pytest.raises(atlasasm.Fault) as found:
        workload(X, at, total)
    with pytest.raises(atlasasm.Fault) as wanted:
        gathered(X, at, X.copy())
    assert (str(found.value), len(sequences)) == (str(wanted.value), before + 1)
    assert (total == X).all()
    at[700] = 1
    workload(X, at, total)
    assert total[700] == 702


def test_a_launch_that_turns_long_gets_threads_and_the_rest_still_runs(sequences):
    def in_order(rounds, x):
        return churn(rounds), scale(2, x)

    workload = atlasasm.workload(in_order).schedule(**APART)
    for rounds in (1, 1, 1, 300_000, 300_000, 1, 1):
        given = np.full(64, rounds, np.uint64), np.full(1 << 12, rounds, np.float32)
        assert [x.tolist() for x in workload(*given)] == [x.tolist() for x in in_order(*given)]
    assert sequences


@pytest.mark.parametrize("block", [0, 60])
def test_launches_that_share_a_helper_fault_and_grow_as_others_do(monkeypatch, block):
    monkeypatch.setattr(sequence, "_LEAST_SHARED_NANOSECONDS", 0)
    two = {"engine": "native", "threads": 2}
    churn_on_two, gather_on_two = (atlasasm.compile(x.program, **two) for x in (churn, gather))

    def both(rounds, x, at):
        return churn_on_two(rounds=rounds), gather_on_two[64, 16](x=x, at=at)

    workload, borrowed = atlasasm.workload(both).schedule(fuse=False, tile=False), []
    borrow = helpers.borrow
    monkeypatch.setattr(helpers, "borrow", lambda owner: borrowed.append(1) or borrow(owner))
    x, at = np.arange(1024, dtype=np.float32), np.arange(1024, dtype=np.int32)[::-1].copy()
    for call in range(60):
        rounds = np.full(64, call, np.uint64)
        rounds[block] += 2_000_000 * (call == 30)
        found, wanted = workload(rounds, x + call, at), both(rounds, x + call, at)
        assert [x.tolist() for x in found] == [x.tolist() for x in wanted]
    at[16 * block + 3] = -1
    with pytest.raises(atlasasm.Fault) as caught:
        workload(rounds, x, at)
    assert (caught.value.block, caught.value.lane) == (block, 3)
    assert borrowed and not helpers._owners


@pytest.mark.parametrize("beside", [False, True])
def test_ctrl_c_ends_every_launch(beside):
    def spin(rounds):
        return churn(rounds), beside and churn(rounds)

    workload = atlasasm.workload(spin).schedule(**APART)
    for _ in range(1 if beside else 3):
        workload(np.uint64([10**7 if beside else 1]))
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        workload(FOR_EVER)
    assert not [x for x in threading.enumerate() if x.name == "atlas-task"]


def test_ctrl_c_while_a_sequence_frees_its_helper_leaks_none(monkeypatch, sequences):
    monkeypatch.setattr(sequence, "_LEAST_SHARED_NANOSECONDS", 0)
    monkeypatch.setattr(sequence.LaunchRecord, "is_short", True)
    monkeypatch.setattr(sequence, "ALONE_NANOSECONDS", 10**10)
    double = atlasasm.compile(scale.program, threads=2, engine="native")
    workload = atlasasm.workload(lambda x: double(a=2, x=x)).schedule()
    for _ in range(12):
        workload(X)

    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(helpers, "give_up", interrupted)
    with pytest.raises(KeyboardInterrupt):
        workload(X)
    assert sequences and not helpers._owners


def test_independent_tasks_run_at_once_and_share_no_buffer(monkeypatch):
    monkeypatch.setattr(concurrency, "available_threads", lambda: 8)

    def both(x, y):
        return scale(2, scale(3, scale(4, x))), scale(5, scale(6, scale(7, y)))

    plan = plan_of(both, X, X + 1, **APART)
    assert plan.ancestors == (set(), {0}, {0, 1}, set(), {3}, {3, 4})
    assert len(plan.memory.buffers) == 4
    left, right = atlasasm.workload(both).schedule(**APART)(X, X + 1)
    assert (left == 24 * X).all() and (right == 210 * (X + 1)).all()


def test_tasks_do_not_run_at_once_if_that_takes_many_more_buffers(monkeypatch):
    monkeypatch.setattr(concurrency, "available_threads", lambda: 8)

    def each(x):
        return [count(scale(a, x)) for a in range(6)], store(1)

    small, large = (plan_of(each, np.empty(n, np.float32), **APART) for n in (1 << 20, 1 << 23))
    assert small.overlapping and len(small.memory.buffers) == 6
    assert not large.overlapping and large.memory.buffers == (4 << 23,)


def test_steps_that_wait_for_each_other_both_start():
    barrier = threading.Barrier(2, timeout=30)
    ended = []
    concurrency.run_at_once(
        lambda place: ended.append(place if place == 2 else barrier.wait()), [set(), set(), {0, 1}]
    )
    assert ended[2] == 2


def test_ctrl_c_while_a_thread_starts_leaves_no_work_running(monkeypatch):
    start, has_begun = threading.Thread.start, threading.Event()

    def interrupted(thread):
        start(thread)
        has_begun.wait(30)
        raise KeyboardInterrupt

    def run(place):
        has_begun.set()
        while True:
            time.sleep(0.001)

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        concurrency.run_at_once(run, [set()])
    assert not [x for x in threading.enumerate() if x.name == "atlas-task"]


def test_steps_run_in_order_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    concurrency.run_at_once((ended := []).append, [set(), set(), {0, 1}])
    assert ended == [0, 1, 2]


def test_the_first_error_wins_although_a_later_one_came_sooner():
    later = threading.Event()

    def run(place):
        if place:
            later.set()
        elif later.wait(30):
            time.sleep(0.02)
        raise ValueError(place)

    with pytest.raises(ValueError, match="0"):
        concurrency.run_at_once(run, [set(), set()])


def test_a_fault_ends_a_later_task_that_would_run_for_ever():
    def both(x, at, rounds):
        return gather(x, at), churn(rounds)

    with pytest.raises(atlasasm.Fault, match="BufferOutOfBounds"):
        atlasasm.workload(both).schedule(**APART)(X[:4], np.int32([0, 9, 0, 0]), FOR_EVER)


@pytest.mark.parametrize("choices", [APART, {"place": "native"}, {"tile": 256}])
def test_a_change_in_place_keeps_its_order_with_a_fault(choices):
    def around(x, at, early, late):
        add_to(x, early)
        add_to(gather(x, at), late)

    early, late, at = X.copy(), X.copy(), np.zeros(1000, np.int32)
    at[600] = 1000
    with pytest.raises(atlasasm.Fault) as found:
        atlasasm.workload(around).schedule(**choices)(X, at, early, late)
    assert (found.value.block, found.value.lane) == (2, 88)
    assert (early == 2 * X).all() and (late == X).all()


def test_threads_may_call_one_workload():
    workload = atlasasm.workload(long_chain).schedule(**APART)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda call: workload(X + call), range(200))
        assert all((x == long_chain(X + call)).all() for call, x in enumerate(results))


def test_place_chooses_each_engine_and_the_longer_name_wins():
    plan = plan_of(long_chain, X, fuse=False, place={scale: "vector", "scale.2": "c"})
    engines = {x.name: x.kernel._options.engine for x in plan.placed.tasks}
    assert [engines[x] for x in ("scale", "scale.2", "evens")] == ["vector", "c", "auto"]


def test_temporaries_stay_on_a_device(monkeypatch):
    require(OPENCL)
    from atlasasm.engines.device.opencl import default_device

    def mixed(x, total):
        add_to(scale(ops.max(x), long_chain(x)), total[:])
        add_to(x[:500], total[500:])
        return scale(2, total)

    device, fetched = type(default_device()), []
    copy_out = device.copy_out
    monkeypatch.setattr(
        device, "copy_out", lambda *given: fetched.append(given[-1].nbytes) or copy_out(*given)
    )
    choices, ours, plain = {"fuse": False, "place": "opencl"}, X.copy(), X.copy()
    assert [type(x) for x in plan_of(mixed, X, ours, **choices).steps] == [placement.DeviceStep]
    found = atlasasm.workload(mixed).schedule(**choices)(X, ours)
    assert (found.tobytes(), ours.tobytes()) == (mixed(X, plain).tobytes(), plain.tobytes())
    assert fetched.count(X.nbytes) == 2  # `total` for its slice, and the result


@pytest.mark.parametrize("fuse", [False, True])
def test_a_fault_on_a_device_repeats_no_change(fuse):
    require(OPENCL)

    def around(x, at, early):
        add_to(x, early)
        return scale(2, gather(x, at))

    early, at = X.copy(), np.full(1000, 1000, np.int32)
    with pytest.raises(atlasasm.Fault) as found:
        atlasasm.workload(around).schedule(place="opencl", fuse=fuse)(X, at, early)
    assert "x[1000] is outside x: f32[1000]" in str(found.value) and (early == 2 * X).all()


def test_a_device_drops_each_temporary_after_its_last_use(monkeypatch):
    require(OPENCL)
    counts, run = [], placement.run_task

    def counting(task, memory, *others):
        counts.append(sum(x is not None for x in memory))
        run(task, memory, *others)

    monkeypatch.setattr(placement, "run_task", counting)
    found = atlasasm.workload(long_chain).schedule(place="opencl", fuse=False)(X)
    assert max(counts) == 4 and (found == long_chain(X)).all()  # two beside `X` and the result


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"fuze": True}, "but not fuze(.|\n)*did you mean fuse"),
        ({"fuse": "scale"}, "fuse takes True, False or tasks"),
        ({"fuse": [3, 4]}, "names a task by a string or its kernel, not 3"),
        ({"tile": 0}, "tile takes a whole number from 1 up"),
        ({"tile": (64, 64)}, "tile takes one size"),
        ({"depth": {"a": 1.5}}, "depth takes a whole number"),
        ({"place": "gpu"}, "no engine is named 'gpu'"),
        ({"layout": 3}, "layout takes a dict"),
        ({"place": {"scael": "native"}}, "names scael(.|\n)*did you mean scale"),
        ({"fuse": ["scale", "scale.9"]}, "scale.9"),
    ],
)
def test_a_bad_schedule_is_refused(choices, message):
    with pytest.raises(atlasasm.AtlasError, match=message):
        atlasasm.workload(long_chain).schedule(**choices)(X)
