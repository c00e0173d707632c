"""Host code in a stage either does what it would if each call ran at once, or is refused."""

import collections
import dataclasses
import functools

import numpy as np
import pytest

from atlasasm import Channel, ops, pipeline
from helpers.workload_pipelines import add_to, in_every_way, marked, numbers, refusal, scale

TOTAL = np.zeros(4, np.float32)
STALE = "in a stage, host code uses an array that the pipeline has yet to write"


@dataclasses.dataclass(slots=True)
class Slotted:
    total: np.ndarray


class Holder:
    def __init__(self):
        self.totals = ([np.zeros(4, np.float32)],)

    def stage(self):
        add_to(numbers(4), self.totals[0][0])
        return self.totals[0][0].sum()


def in_a_global():
    add_to(numbers(4), TOTAL)
    return TOTAL[0] > 0


def in_an_argument(total):
    add_to(numbers(4), total)
    return float(total[0])


def in_a_default(total=np.zeros(4, np.float32)):  # noqa: B008
    add_to(numbers(4), total)
    return str(total)


def in_a_slot(holder):
    add_to(numbers(4), holder.total)
    return holder.total + 1


def in_a_local():
    total = np.zeros(4, np.float32)
    add_to(numbers(4), total)
    return np.asarray(total)[0]


def in_a_result():
    return add_to(numbers(4), np.zeros(4, np.float32)).max()


def in_another_view():
    totals = np.zeros((2, 4), np.float32)
    flat = totals.ravel()
    functools.reduce(lambda _, row: add_to(numbers(4), row), totals, None)
    return flat.tolist()


def in_an_earlier_view():
    seen = np.asarray(TOTAL)[:2]
    add_to(numbers(4), TOTAL)
    return seen[0]


@pytest.mark.parametrize(
    "stage",
    [
        *(in_a_global, in_a_default, in_a_local, in_a_result, in_another_view, in_an_earlier_view),
        functools.partial(in_an_argument, TOTAL),
        functools.partial(in_an_argument, total=TOTAL),
        functools.partial(in_a_slot, Slotted(TOTAL)),
        Holder().stage,
    ],
)
def test_old_values_are_never_read(stage):
    error = refusal(pipeline, stage)
    assert (error.kind, error.message) == ("HostCode", STALE)
    at = error.diagnostic.location
    assert at.source.line(at.line).split()[0] == "return"
    assert type(TOTAL) is type(in_a_default.__defaults__[0]) is np.ndarray
    assert not TOTAL.any()


def test_an_array_that_an_earlier_pipeline_has_left():
    left = collections.deque()
    pipeline(lambda: left.append(TOTAL[:]))
    assert refusal(pipeline, functools.partial(in_an_argument, left.pop())).message == STALE


def test_an_array_that_cannot_be_watched_is_not_written():
    def stage():
        rows = iter(np.zeros((2, 4), np.float32))
        add_to(numbers(4), next(rows))

    assert "writes an array that host code could read as " in refusal(pipeline, stage).message


@pytest.mark.parametrize("order", [1, -1])
def test_a_stage_cannot_read_what_another_writes(order):
    y = np.zeros(4, np.float32)
    stages = [lambda: scale(2, numbers(4), y), lambda: y.sum()]
    assert refusal(pipeline, *stages[::order]).kind in ("HostCode", "InvalidChannel")


def test_host_code_reads_what_no_call_writes_and_variables_end_as_they_were():
    x, ends, y, a = numbers(9), np.array([0, 2, 9]), np.zeros(9, np.float32), Channel()
    kept, last, given = [], None, (x, ends, y)

    def load():
        for start, stop in zip(ends, ends.copy()[1:], strict=False):
            a.put(scale(x.max(), x[start:stop]))

    def store():
        nonlocal last
        total = np.zeros(1, np.float32)
        for i, last in enumerate(a):
            y[ends[i] : ends[i + 1]] = last
            kept.extend([y[:2], x[:2], add_to(last[:1], total)])
        return total

    _, total = pipeline(load, store)
    assert y.tobytes() == (x.max() * x).tobytes()
    assert (total[0], last.tobytes()) == (y[0] + y[2], y[2:].tobytes())
    assert all(one is other for one, other in zip(given, (x, ends, y), strict=True))
    assert kept[2] is total
    assert all(type(z) is np.ndarray and z.flags.writeable for z in [*kept, *given, last])


@in_every_way
def test_assignments_are_recorded(way):
    def function(x, y):
        tiles, peaks = Channel(), Channel()

        def load():
            for row in x:
                padded = np.ones_like(row, shape=6)
                padded[1:-1] = scale(2, row.copy())
                padded[:1] = [7]
                tiles.put(padded)
                peaks.put(ops.max(row))

        def store():
            for i, tile in enumerate(tiles):
                y[i] = 3
                y[i, :6] = tile[None]
                y[i, -1] = peaks.get()

        pipeline(load, store)

    x, y = numbers(3, 4), np.zeros((3, 8), np.float32)
    way(function)(x, y)
    assert y.tolist() == [[7, *(2 * row), 1, 3, row.max()] for row in x]


def test_assignments_convert_and_are_checked():
    x, y = numbers(4), np.zeros((4, 2))

    def stage(stop):
        y[:stop, 1] = scale(2, x)

    pipeline(functools.partial(stage, 4))
    assert y.tolist() == [[0, 2 * z] for z in x]
    error = refusal(pipeline, functools.partial(stage, 3))
    assert error.message == "cannot assign an array of shape (4,) to one of shape (3,)"


def test_a_buffer_is_filled_again():
    a, x, buffer = Channel(), numbers(3, 4), np.zeros(4, np.float32)

    def load():
        for row in x.tolist():
            buffer[:] = row
            a.put(buffer)
            buffer[:] = 1
            a.put(add_to(np.array(row, np.float32), buffer))

    tiles = pipeline(load, lambda: [*a])[1]
    assert np.array_equal(tiles, [z for row in x for z in (row, row + 1)])


def test_other_changes_to_an_array_that_is_yet_to_be_read():
    a, buffer = Channel(), np.zeros(4, np.float32)

    def changes():
        a.put(buffer)
        np.add(buffer, 1, out=buffer)

    def changes_back():
        own = np.zeros(4)
        for value in 1, 2, 1:
            own[:] = value
            a.put(own)

    for stage, place in (changes, "a.put(buffer)"), (changes_back, "a.put(own)"):
        error = refusal(pipeline, stage, lambda: [*a])
        assert (error.kind, marked(error.diagnostic.location)) == ("HostCode", place)


def test_a_variable_that_one_stage_sets_and_another_uses():
    is_done = False

    def spins():
        while not is_done:
            pass

    def ends():
        nonlocal is_done
        is_done = True

    found = refusal(pipeline, spins, ends).diagnostic
    assert found.message == "ends sets the variable is_done, which spins uses"
    assert (found.kind, marked(found.notes[0].location)) == ("InvalidChannel", "is_done")
