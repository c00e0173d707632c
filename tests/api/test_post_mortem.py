"""`fault.debug()` and `Debugger(fault)`: a replay is exact, or says that it may not be."""

import copy
import io
import pickle
import sys
import weakref

import numpy as np
import pytest

import atlasasm
from atlasasm import AtlasError, AtlasWarning, Debugger, Fault, LaunchConfig
from atlasasm.api import monitors, post_mortem
from atlasasm.support.collector import collector_paused
from helpers.engines import on_every_engine

GATHER = """\
.in index u32[n]
.in x f32[m]
.out y f32[n]
.lanes n
.block 2
    ldg.u32 r0, index[%gid]
    ldg.f32 r1, x[r0]
    stg.f32 y[%gid], r1
"""
# Each lane overwrites its index before it uses it.
ADVANCE = """\
.inout index u32[n]
.in x f32[m]
.lanes n
    ldg.u32 r0, index[%gid]
    {}.u32 r1, r0, 5
    stg.u32 index[%gid], r1
    ldg.f32 r2, x[r0]
"""
X = np.arange(6, dtype=np.float32)


def compiled(source, **options):
    return atlasasm.compile(atlasasm.assemble(source), **{"engine": "vector", **options})


def indices(*values):
    return np.array(values, np.uint32)


def fault_of(call, *values, **named):
    with pytest.raises(Fault) as caught:
        call(*values, **named)
    return caught.value


def inexact(fault):
    with pytest.warns(AtlasWarning, match="For an exact history"):
        debugger = Debugger(fault)
    assert not debugger.is_exact
    return debugger


@on_every_engine()
def test_it_starts_at_the_fault_with_the_data_of_that_time(setup):
    index = indices(5, 4, 3, 6, 1, 0)
    fault = fault_of(setup.compile(atlasasm.assemble(GATHER)), index=index, x=X)
    index[:] = 0
    debugger = Debugger(fault)
    assert (debugger.stop_reason, debugger.lane, debugger.line) == ("fault", 3, 7)
    assert debugger.is_exact and debugger.notes == ()
    assert debugger.fault.message == fault.message
    assert "index[3] = 6, an input" in debugger.execute("why r0")
    debugger.execute("start")
    assert not debugger.arrays["y"].any()


def test_the_prompt_shows_the_fault_and_the_notes(monkeypatch, capsys):
    fault = fault_of(compiled(ADVANCE.format("add")), index=indices(0, 7), x=X)
    monkeypatch.setattr(sys, "stdin", io.StringIO("reverse-step\n"))
    assert fault.debug().line == 6
    out, err = capsys.readouterr()
    assert "This history may be wrong: the launch both reads and writes index," in out
    assert "is outside x" in err


def test_a_replay_without_the_same_fault_says_so():
    debugger = inexact(fault_of(compiled(ADVANCE.format("and")), index=indices(0, 7), x=X))
    assert "the replay has no fault, where the launch had BufferOutOfBounds" in debugger.notes[0]
    debugger = inexact(fault_of(compiled(ADVANCE.format("add")), index=indices(1, 7), x=X))
    assert "the replay has another fault" in debugger.notes[0]


def test_an_input_that_is_also_the_output_has_changed():
    source = ".in a f32[n]\n.out b f32[n]\n.lanes n\nldg.f32 r0, a[%gid]\nadd.f32 r0, r0, 1\n"
    kernel, x = compiled(source + "stg.f32 b[%gid], r0\ntrap 1"), X.copy()
    assert "reads and writes a," in inexact(fault_of(kernel, a=x, b=x)).notes[0]


def test_an_output_that_is_never_read_changes_no_step():
    fault = fault_of(compiled(GATHER), index=indices(1, 2, 9), x=X, y=np.zeros(3, np.float32))
    debugger = Debugger(fault)
    assert debugger.is_exact and "writes y without reading" in debugger.notes[0]


@pytest.mark.parametrize("index", [[1, 7], indices(1, 0, 7)[::2]], ids=["list", "strided"])
def test_an_argument_that_the_launch_copied_is_exact(index):
    debugger = Debugger(fault_of(compiled(ADVANCE.format("and")), index=index, x=X))
    assert (debugger.notes, debugger.evaluate("r0")) == ((), 7)


def test_a_monitor_makes_it_exact_within_its_budget():
    kernel = compiled(ADVANCE.format("and"))
    with monitors.monitoring(post_mortem.SavingMonitor(8)):
        small = fault_of(kernel, index=indices(0, 7), x=X)
        large = fault_of(kernel, index=indices(0, 7, 0), x=X)
    debugger = Debugger(small)
    assert (debugger.notes, debugger.evaluate("r0")) == ((), 7)
    inexact(large)


def test_memory_beyond_the_budget_is_named(monkeypatch):
    monkeypatch.setattr(post_mortem, "BUDGET", 16)
    debugger = inexact(fault_of(compiled(GATHER), index=indices(9), x=X))
    assert "present content of x." in debugger.notes[0] and debugger.stop_reason == "fault"


def test_many_faults_share_a_budget_and_the_oldest_say_that_they_lost_their_copies(monkeypatch):
    monkeypatch.setattr(post_mortem, "BUDGET", 5 << 19)
    kernel, x = compiled(GATHER), np.zeros(1 << 18, np.float32)
    faults = [fault_of(kernel, index=indices(1 << 18), x=x) for _ in range(5)]
    assert [fault._launch.nbytes >> 20 for fault in faults] == [0, 0, 1, 1, 1]
    assert "present content of index and x." in inexact(faults[0]).notes[0]
    assert Debugger(faults[2]).is_exact


def test_a_fault_that_is_dropped_frees_its_copies_at_once():
    kernel = compiled(GATHER)
    with collector_paused():
        try:
            kernel(index=indices(9), x=X)
        except Fault as fault:
            kept = weakref.ref(fault._launch)
        assert kept() is None


POOLED = ".param p u64\n.lanes 1\npool.load.u32 r0, p, 0\npool.store.u32 p, 0, 9\ntrap 1"


def test_the_pools_of_a_backend():
    backend = atlasasm.Backend("vector")
    kernel, pool = compiled(POOLED, backend=backend), backend.allocate_pool(4)
    backend.copy_to_pool(pool, 0, np.uint32(3))
    with monitors.monitoring(post_mortem.SavingMonitor()):
        saved = fault_of(kernel, p=pool)
    unsaved = fault_of(kernel, p=pool)
    backend.free_pool(pool)
    assert Debugger(saved).evaluate("r0") == 3
    assert "the pools" in inexact(unsaved).notes[0]


def test_a_launch_without_a_backend_starts_with_no_pools():
    debugger = Debugger(fault_of(compiled(".lanes 1\npool.alloc r0, 4\ntrap 1")))
    assert (debugger.notes, debugger.evaluate("r0")) == ((), 1)


def test_a_race_stops_at_the_finding():
    source = ".inout x u32[n]\n.lanes n\n.shared s u32[1]\nldg.u32 r0, x[%gid]\n"
    source += "sts.u32 s[0], r0\nlds.u32 r0, s[0]\nstg.u32 x[%gid], r0"
    fault = fault_of(compiled(source), x=indices(1, 2))
    debugger = Debugger(fault)
    assert (fault.kind, debugger.stop_reason) == ("SharedMemoryRace", "finding")
    assert (debugger.line, debugger.notes) == (fault.line, ())


def test_a_timeout_is_not_replayed():
    debugger = Debugger(fault_of(compiled(".lanes 1\n@again: bra @again", timeout=0.01)))
    assert debugger.stop_reason == "start" and "ran out of time" in debugger.notes[0]


def test_a_fault_of_an_op():
    logits = X.reshape(2, 3)
    debugger = Debugger(fault_of(atlasasm.ops.cross_entropy, logits, [0, 7], engine="vector"))
    assert "logits[1, 7] is outside" in debugger.fault.message and debugger.is_exact


def test_a_fault_without_its_launch_says_why():
    fault = fault_of(compiled(GATHER), index=indices(9), x=X)
    chunked = compiled(GATHER.replace(".block 2", ".stream n"))
    streamed = fault_of(chunked.stream, index=indices(9), x=X)
    for other in (pickle.loads(pickle.dumps(fault)), copy.deepcopy(fault), streamed):
        assert other.message == fault.message
        with pytest.raises(AtlasError, match=r"came from a stream .* or it was pickled"):
            other.debug()
    refused = fault_of(compiled(GATHER)[LaunchConfig(block=1 << 20)], index=[0], x=X)
    with pytest.raises(AtlasError, match="never began"):
        Debugger(refused)
    with pytest.raises(AtlasError, match="and no more"):
        Debugger(fault, x=X)
