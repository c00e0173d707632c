"""Faults, the debugger and the checker, on a workload."""

import io

import numpy as np
import pytest

import atlasasm
from atlasasm import AtlasError, Debugger, Fault
from helpers.workload_tools import double, grow, line_of, lookup, racy, smooth, twice

TABLE = np.arange(10, dtype=np.float32)
SCHEDULES = {
    "launches": {"fuse": False, "tile": False},
    "fused": {},
    "tiled": {"fuse": False, "tile": 256},
    "pipelined": {"tile": 256, "depth": 2},
}


def outside_at(lane):
    x = np.ones(2048, np.float32)
    x[lane] = 50
    return x


@pytest.mark.parametrize("manner", SCHEDULES)
def test_a_fault_is_that_of_plain_calls_and_opens_on_its_kernel(manner):
    scheduled, x = lookup.schedule(**SCHEDULES[manner]), outside_at(1500)
    if manner != "launches":
        assert getattr(scheduled.explain(x, TABLE), manner) == [("axpy", "look", "axpy.2")]
    with pytest.raises(Fault) as plain:
        lookup.__wrapped__(x, TABLE)
    for _ in range(2):  # later runs of a plan take a quicker way
        with pytest.raises(Fault) as caught:
            scheduled(x, TABLE)
        assert str(caught.value) == str(plain.value)
        (note,) = caught.value.__notes__
        assert note.startswith("the workload launches look at ")
        assert note.endswith(f"workload_tools.py:{line_of('lookup')}")
        scheduled(np.zeros_like(x), TABLE)
        debugger = Debugger(caught.value)
        assert (debugger.lane, debugger.line, debugger.is_exact) == (1500, line_of("look"), True)
        assert np.array_equal(debugger.arrays["x"], 2 * x)


def test_breakpoints_and_why_span_the_launches():
    debugger = Debugger(lookup, TABLE[:4], TABLE)
    assert (debugger.stop_reason, debugger.lane) == ("start", 0)
    shown = debugger.execute(f"break {line_of('look')} if i == 3\ncontinue")
    assert "Stopped in launch 1 of look" in shown
    assert (debugger.stop_reason, debugger.lane) == ("breakpoint", 3)
    assert "│ launch 1 of axpy, lane 3 " in debugger.execute("why x[i]")
    assert "The call ends with launch 2 of axpy" in debugger.execute("continue")
    assert (debugger.stop_reason, debugger.arrays["z"].tolist()) == ("end", [0, 4, 8, 12])
    debugger.execute("launch axpy:1\nnext-launch")
    assert [*debugger.arrays] == ["x", "table", "z"]


def test_a_breakpoint_in_host_code_is_refused_with_the_way_to_its_launch():
    debugger = Debugger(lookup, TABLE[:4], TABLE)
    with pytest.raises(AtlasError, match="which launches look: `next-launch look` stops"):
        debugger.execute(f"break workload_tools.py:{line_of('lookup')}")
    with pytest.raises(AtlasError, match="no kernel of the call has code at"):
        debugger.execute(f"break {line_of('grow')}")


def test_a_routine_leaves_the_callers_array():
    x = np.ones(4, np.float32)
    debugger = Debugger(grow, x, limit=100)
    assert x.tolist() == [1] * 4
    assert "At the start of launch 3 of double" in debugger.execute("next-launch double:3")
    assert debugger.evaluate("x[0]") == 4
    with pytest.raises(AtlasError, match="launch 2 of double does not come after launch 3 of"):
        debugger.execute("next-launch double:2")


def test_the_prompt_goes_to_the_calls_fault(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("continue\nquit\n"))
    debugger = lookup.debug(outside_at(700), TABLE)
    assert "The call faults in launch 1 of look." in capsys.readouterr().out
    assert (debugger.stop_reason, debugger.lane, debugger.line) == ("fault", 700, line_of("look"))


@pytest.mark.parametrize(
    ("error", "note"),
    [(KeyboardInterrupt(), "was interrupted"), (ValueError("odd"), "with ValueError: odd")],
)
def test_a_call_that_ends_early_keeps_its_launches(error, note):
    @atlasasm.workload
    def failing(x):
        double(x)
        raise error

    assert note in Debugger(failing, TABLE.copy()).notes[0]


def test_a_call_with_nothing_to_debug():
    with pytest.raises(TypeError, match="missing 1 required"):
        twice.debug(TABLE)
    with pytest.raises(AtlasError, match="launches no lane"):
        atlasasm.workload(smooth).debug(TABLE[:0])


def test_the_findings_are_those_of_plain_calls():
    found = []
    for function in (racy.schedule(), racy.__wrapped__):
        with atlasasm.checking(raises=False) as check:
            function(TABLE)
        found.append([*map(str, check.findings)])
    assert [x.kind for x in check.findings] == ["race", "unwritten-output"]
    assert found[0] == found[1]
    assert "in launch 1 of halve, from " in found[0][0]
    assert f"workload_tools.py:{line_of('racy')}\n" in found[0][0]
