import contextlib
import functools
import inspect
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import atlasasm
from atlasasm import Channel, ops, pipeline
from atlasasm.lang import In, InOut, Out, f32, global_id, kernel, u32
from helpers.workload_pipelines import add_to, in_every_way, marked, numbers, refusal, scale


@kernel(lanes="n")
def shifted(by: u32, x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = x[i + by]


@kernel(lanes="n")
def racy(x: In[f32, "n"], out: InOut[f32, "n"]):
    out[0] = x[global_id()]


@kernel(lanes="n")
def ramp(out: Out[f32, "n"]):
    out[global_id()] = 1


def chain(x, y, size=8):
    a, b = Channel(), Channel(depth=1)

    def load():
        for start in range(0, len(x), size):
            a.put(x[start : start + size])

    def work():
        for tile in a:
            b.put(scale(3, tile))

    def store():
        for start in range(0, len(x), size):
            b.get(out=y[start : start + size])

    pipeline(store, load, work)


@in_every_way
def test_a_chain_with_a_ragged_last_tile(way):
    x, y = numbers(37), np.zeros(37, np.float32)
    way(chain)(x, y)
    assert y.tobytes() == (3 * x).tobytes()


def test_a_chain_with_no_tiles():
    chain(numbers(0), numbers(0))
    assert pipeline() == ()
    a, b = Channel(), Channel()

    def count():
        b.put(np.array(len([*a])))

    assert pipeline(lambda: [*b], count) == ([0], None)
    both = [Channel(), Channel()]
    assert pipeline(lambda: [*both[1]], lambda: both[1].put(np.array(len([*both[0]]))))[0] == [0]


@in_every_way
def test_feedback_fan_out_and_two_gets_for_a_put(way):
    def function(x):
        left, right, sums, back, ahead = (Channel() for _ in range(5))

        def load():
            for row in x:
                left.put(row)
                right.put(row)

        def pairs():
            for _ in range(len(x) // 2):
                sums.put(add_to(left.get(), left.get()))

        def accumulate():
            for tile in sums:
                ahead.put(add_to(right.get(), add_to(right.get(), add_to(tile, back.get()))))
            return back.get()

        def decay():
            back.put(np.zeros_like(x[0]))
            for tile in ahead:
                back.put(scale(0.5, tile))

        return pipeline(load, pairs, accumulate, decay)[2]

    x, state = numbers(6, 5), np.zeros(5, np.float32)
    for one, other in x.reshape(3, 2, 5):
        state = (state + (other + one) + other + one) * np.float32(0.5)
    assert way(function)(x).tobytes() == state.tobytes()
    assert x.tobytes() == numbers(6, 5).tobytes()


@in_every_way
def test_fused_functions_ops_and_views_of_tiles(way):
    def function(x, y):
        tiles, sums = Channel(), Channel()

        def load():
            for i in range(3):
                shift = atlasasm.fuse(lambda t: t + i)  # noqa: B023
                tiles.put(tile := shift(x[:, 2 * i : 2 * i + 2]))
                sums.put(ops.max(tile))

        def store():
            for i in range(3):
                scale(sums.get(), tiles.get().reshape(-1)[2:], y[i])

        pipeline(load, store)

    x, y = numbers(4, 6), np.zeros((3, 6), np.float32)
    way(function)(x, y)
    for i in range(3):
        tile = x[:, 2 * i : 2 * i + 2] + i
        assert y[i].tobytes() == (tile.max() * tile.reshape(-1)[2:]).tobytes()


@pytest.mark.parametrize("own", [False, True])
@in_every_way
def test_a_tile_that_is_put_is_a_value(way, own):
    def function(x, total, y):
        a = Channel(depth=4)

        def running_total():
            array = scale(0, x[0]) if own else total
            for row in x:
                a.put(add_to(row, array))

        def store():
            for row in y:
                a.get(out=row)

        pipeline(running_total, store)

    x, y = numbers(4, 5), np.zeros((4, 5), np.float32)
    way(function)(x, np.zeros(5, np.float32), y)
    assert y.tobytes() == x.cumsum(axis=0).tobytes()


def test_a_tile_that_outlives_the_pipeline_has_its_own_memory():
    a, x, kept = Channel(), numbers(4), []
    _, returned = pipeline(lambda: [a.put(x), a.put(x)], lambda: kept.append(a.get()) or a.get())
    x[:] = 0
    assert type(returned) is np.ndarray
    assert returned.tobytes() == np.asarray(kept[0]).tobytes() == numbers(4).tobytes()


def test_a_cuda_kernel_in_a_stage():
    source = """
    .version 7.0
    .target sm_70
    .address_size 64
    .visible .entry twice(.param .u64 x, .param .u64 y) {
      .reg .u64 %a, %b, %i; .reg .u32 %t; .reg .f32 %f;
      ld.param.u64 %a, [x]; ld.param.u64 %b, [y];
      mov.u32 %t, %tid.x; mul.wide.u32 %i, %t, 4;
      add.u64 %a, %a, %i; add.u64 %b, %b, %i;
      ld.global.f32 %f, [%a]; add.f32 %f, %f, %f; st.global.f32 [%b], %f;
      ret;
    }"""
    twice, a, x = atlasasm.compile(atlasasm.assemble(source)), Channel(), numbers(3, 4)

    def work():
        buffer = np.empty(4, np.float32)
        for row in x:
            twice[1, 4](row, buffer)
            a.put(buffer)

    assert np.array(pipeline(work, lambda: [*a])[1]).tobytes() == (2 * x).tobytes()


def test_memory_does_not_grow_with_the_tiles():
    def peak(count, size=1 << 15):
        x, y = np.ones(count * size, np.float32), np.empty(count * size, np.float32)
        tracemalloc.start()
        try:
            atlasasm.workload(chain)(x, y, size)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(40)
    assert peak(80) - peak(16) < 64 * 4096  # a tile has 128 KiB


def test_a_temporary_like_an_argument_is_a_tile():
    def function(x):
        pipeline(lambda: [scale(2, row, np.empty_like(row)).shape for row in x])

    x = np.ones((64, 1 << 15), np.float32)
    for call in function, atlasasm.workload(function):
        call(x)
        tracemalloc.start()
        try:
            call(x)
            assert tracemalloc.get_traced_memory()[1] < x.nbytes // 4
        finally:
            tracemalloc.stop()


def test_a_trace_keeps_the_network():
    graph = atlasasm.workload(chain)._trace(numbers(12), numbers(12)).graph
    ((network, tasks, tiles),) = graph.networks
    assert [x[:2] for x in network.channels] == [("b", 1), ("a", 2)]
    assert [x.kind for x in network.stages[2].actions] == ["get", "run", "put"] * 2
    assert tasks[2] == ((), ("scale",), (), (), ("scale.2",), ())
    assert [(x.offset, x.shape) for x in tiles[1]] == [(0, (8,)), (32, (4,))]
    assert {marked(x.at) for x in graph.tasks if "scale" in x.name} == {"scale(3, tile)"}


def skewed(x, y):
    near, far = Channel(depth=2), Channel(depth=1, name="long way")

    def load():
        for row in x:
            near.put(scale(2, row, y[0]))
        far.put(x[0])

    def join():
        far.get()
        for _ in x:
            near.get()

    pipeline(load, join)


@in_every_way
def test_a_deadlock_names_its_cycle_its_lines_and_its_cure(way):
    y = np.zeros((1, 4), np.float32)
    found = refusal(way(skewed), numbers(5, 4), y).diagnostic
    assert found.kind == "ChannelDeadlock"
    assert found.message == "the pipeline would deadlock: load waits for join, which waits for load"
    assert [(x.message, marked(x.location)) for x in found.notes] == [
        (
            "load waits here for room in near, which is full with 2 tiles",
            "near.put(scale(2, row, y[0]))",
        ),
        ("join waits here for a tile of long way, which is empty", "far.get()"),
    ]
    assert found.hint == "a depth of 5 for near would cure it"
    assert marked(found.location) == "Channel(depth=2)"
    assert not y.any()


def test_a_schedule_overrides_depths():
    workload, x, y = atlasasm.workload(skewed), numbers(5, 4), np.zeros((1, 4), np.float32)
    workload.schedule(depth={"near": 5})(x, y)
    assert y.tobytes() == (2 * x[4]).tobytes()
    with atlasasm.checking():
        workload.schedule(depth=5)(x, y)
    workload(x[:2], y)
    assert refusal(workload.schedule(depth=1), x[:2], y).kind == "ChannelDeadlock"
    found = refusal(workload.schedule(depth={"naer": 5}), x[:2], y).diagnostic
    assert found.message == "the schedule names naer, but the workload has no such channel or array"
    assert "near" in found.hint


def test_a_loop_without_a_first_tile():
    a, b, c = Channel(), Channel(), Channel()

    def first():
        b.put(a.get())

    def second():
        c.put(b.get())

    def third():
        a.put(c.get())

    found = refusal(pipeline, first, second, third).diagnostic
    assert "first waits for third, which waits for second, which waits for first" in found.message
    assert found.hint == "no depth cures it: a stage must put a first tile before it gets one"


def test_a_for_loop_waits_for_its_producer_to_return():
    a, b = Channel(), Channel()

    def asks():
        a.put(np.zeros(1))
        return b.get()

    found = refusal(pipeline, asks, lambda: b.put(np.array(len([*a])))).diagnostic
    assert found.hint.endswith("loop over a channel ends only when its producer has returned")


def putting(channel, count):
    def producer():
        for _ in range(count):
            channel.put(np.zeros(1))

    return producer


def getting(channel, count):
    def consumer():
        for _ in range(count):
            channel.get()

    return consumer


@pytest.mark.parametrize(
    ("puts", "gets", "text"),
    [
        ([3], [2], "needs as many puts as gets: consumer gets 2 tiles, but producer puts 3"),
        ([1], [3], "needs as many puts as gets: producer puts 1 tile, but consumer gets more"),
        ([1], [], "has no consumer: no other stage gets what producer puts"),
        ([], [1], "has no producer: no other stage puts what consumer gets"),
        ([1, 1], [2], "has more than one producer: producer and producer.2"),
        ([2], [1, 1], "has more than one consumer: consumer and consumer.2"),
        (
            [1 << 60],
            [1],
            "needs as many puts as gets: consumer gets 1 tile, but producer puts more",
        ),
    ],
)
def test_invalid_channels(puts, gets, text, monkeypatch):
    monkeypatch.setattr("atlasasm.workloads.channels.recording._MOST_AHEAD", 50)
    a = Channel(name="a")
    error = refusal(pipeline, *(putting(a, x) for x in puts), *(getting(a, x) for x in gets))
    assert (error.kind, error.message) == ("InvalidChannel", f"the channel a {text}")
    assert marked(error.diagnostic.location).startswith("channel.")


@in_every_way
def test_stages_share_no_memory_that_one_writes(way):
    def function(x, y, start=4):
        pipeline(lambda: scale(2, x[:4], y[:4]), functools.partial(reader, x, y, start))

    def reader(x, y, start):
        scale(3, y[start : start + 4], y[8:])
        scale(3, x[:4])

    x, y = numbers(4), numbers(12)
    way(function)(x, y)
    assert y[8:].tobytes() == (3 * y[4:8]).tobytes()
    error = refusal(way(lambda x, y: function(x, y, 3)), x, y)
    assert error.kind == "InvalidChannel"
    assert error.message == "stage writes memory that reader reads, outside any channel"


def test_stages_may_write_their_own_columns():
    x, y = numbers(4), np.zeros((4, 2), np.float32)
    pipeline(lambda: scale(2, x, y[:, 0]), lambda: scale(3, x, y[:, 1]))
    assert y.tobytes() == np.stack([2 * x, 3 * x], axis=1).tobytes()
    error = refusal(pipeline, lambda: scale(2, x, y[:, 0]), lambda: scale(3, x, y[:, 0]))
    assert error.kind == "InvalidChannel"


def test_a_tile_passes_only_through_a_channel():
    x, left = numbers(4), []
    error = refusal(pipeline, lambda: left.append(scale(2, x)), lambda: scale(2, left[0]))
    assert error.message == "stage.2 uses a tile of stage, which has not come through a channel"


@pytest.mark.parametrize(
    "use", [lambda t, y: t[0] > 0, lambda t, y: t + 1, lambda t, y: y.__setitem__([0], t[:1])]
)
@in_every_way
def test_host_code_cannot_have_the_values_of_a_tile(way, use):
    def function(x, y):
        a = Channel()
        pipeline(lambda: a.put(scale(2, x, y)), lambda: use(a.get(), x))

    y = np.zeros(4, np.float32)
    error = refusal(way(function), numbers(4), y)
    assert (error.kind, error.message[:21]) == ("HostCode", "in a stage, host code")
    assert error.diagnostic.line == inspect.getsourcelines(use)[1]
    assert not y.any()


def test_a_stage_cannot_hide_a_refusal():
    def stage():
        with contextlib.suppress(Exception):
            float(ops.max(numbers(4)))

    assert refusal(pipeline, stage).kind == "HostCode"


def test_the_shapes_of_tiles_follow_lists_and_sizes():
    def stage():
        return [scale(2, [1] * n).shape + ramp(n=np.array(n)).shape for n in (1, 2)]

    assert pipeline(stage) == ([(1, 1), (2, 2)],)


def test_stages_share_no_variable_that_one_writes():
    source = ".var total u32[1]\nst.u32 total[0], 1"
    counter = atlasasm.compile(atlasasm.assemble(source))
    pipeline(lambda: [counter(), counter()])
    assert refusal(pipeline, counter, counter).kind == "InvalidChannel"


def test_misuse():
    a, x, fixed = Channel(), numbers(4), np.frombuffer(bytes(16), np.float32)

    def generator():
        yield x

    for function, text in [
        (lambda: a.put(x), "only a stage can put or get a tile"),
        (lambda: Channel(0), "depth takes a whole number from 1 up, not 0"),
        (lambda: pipeline(None), "a stage is a function, not NoneType"),
        (lambda: pipeline(generator), "the stage generator must be a plain function"),
        (lambda: pipeline(pipeline), "a stage cannot start a pipeline"),
        (lambda: pipeline(lambda: a.put(None)), "a tile is an array of numbers, not NoneType"),
        (lambda: pipeline(lambda: a.put((x, x))), "a tile is an array of numbers, not tuple"),
        (lambda: pipeline(lambda: scale(2, x, x[:2])), "n"),
        (lambda: pipeline(lambda: scale(2, x, fixed)), "writes an array that is read-only"),
        (
            lambda: pipeline(lambda: a.put(x), lambda: a.get(out=np.empty(3))),
            "the tile is float32[4], but out is float64[3]",
        ),
    ]:
        assert text in refusal(function).message


def test_a_fault_names_its_stage_and_its_line():
    a, x = Channel(), numbers(4)

    def work():
        for by, tile in enumerate(a):
            shifted(by, tile)

    with pytest.raises(atlasasm.Fault) as caught:
        pipeline(lambda: [a.put(x) for _ in range(3)], work)
    assert "in call 2 of the stage work" in caught.value.__notes__
    assert "shifted(by, tile)" in [str(x.statement).strip() for x in caught.traceback]


def test_a_finding_names_the_line_of_its_stage():
    def stage():
        racy(numbers(4), numbers(4))

    with pytest.raises(atlasasm.CheckError) as caught, atlasasm.checking():
        pipeline(stage)
    assert f"{__file__}:{stage.__code__.co_firstlineno + 1}" in str(caught.value)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_ends_every_stage(error):
    a, ended, threads = Channel(), [], threading.active_count()

    def waits():
        try:
            a.get()
        finally:
            ended.append(waits)

    def fails():
        if error is KeyboardInterrupt:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                pass
        raise error

    with pytest.raises(error):
        pipeline(waits, fails)
    assert (ended, threading.active_count()) == ([waits], threads)
