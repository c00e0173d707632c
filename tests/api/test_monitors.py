import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm import ops
from atlasasm.api import monitors
from atlasasm.api.monitors import LaunchFilter, Monitor, monitoring
from helpers.tools import ROOT

X = np.arange(8, dtype=np.float32)
COPY = ".in x f32[n]\n.out y f32[n]\n.lanes n\nldg.f32 r0, x[%gid]\nstg.f32 y[%gid], r0"


class Recorder(Monitor):
    def __init__(self):
        self.launches, self.errors = [], []

    @contextlib.contextmanager
    def watch(self, launch):
        self.launches.append(launch)
        try:
            yield
        except atlasasm.Fault as fault:
            self.errors.append(fault)
            raise


def named(name, body=COPY):
    return atlasasm.compile(atlasasm.assemble(f".kernel {name}\n{body}\n.end"))


@pytest.fixture
def seen():
    with monitoring(recorder := Recorder()):
        yield recorder
    assert monitors.active == []


def in_a_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: call()).result()


WAYS = {
    "call": lambda: named("k")(x=X),
    "observed": lambda: named("k").observed(atlasasm.Profile())(x=X),
    "backend": lambda: atlasasm.Backend().execute_program(atlasasm.assemble("exit")),
    "fused": lambda: atlasasm.fuse(lambda x: x + 1)(X),
    "op": lambda: ops.relu(X),
    "thread": lambda: in_a_thread(lambda: named("k")(x=X)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_launch_is_seen_with_its_caller(seen, way):
    WAYS[way]()
    (launch,) = seen.launches
    assert launch.caller == (__file__, WAYS[way].__code__.co_firstlineno)
    assert (launch.number, launch.engine_name) == (1, "vector")


def test_each_chunk_of_a_stream_is_a_launch_and_its_fault_passes_through(seen):
    kernel = atlasasm.compile(atlasasm.load(ROOT / "examples/stream.atl"))
    assert kernel.stream(x=np.arange(3000, dtype=np.float32), limit=9.5, chunk=1024).over == 2990
    assert [(x.stream_part, x.number) for x in seen.launches] == [("chunk", n) for n in (1, 2, 3)]
    with pytest.raises(atlasasm.Fault) as caught:
        named("k", f".stream n\n{COPY}\ntrap 1").stream(x=X)
    assert seen.errors == [caught.value]


def test_launches_are_numbered_from_the_outermost_monitor_and_by_kernel(seen):
    first, second = named("first"), named("second")
    first(x=X)
    with monitoring(Monitor()):
        second(x=X)
        first(x=X)
    line = sys._getframe().f_lineno - 1
    assert [(x.number, x.kernel_number) for x in seen.launches] == [(1, 1), (2, 1), (3, 2)]
    assert str(seen.launches[-1]) == f"launch 2 of first, from {__file__}:{line}"


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ((), [1, 2, 3, 4, 5, 6]),
        ((["scan"],), [1, 4]),
        ((["sca*"], 1, 2), [2, 4]),
        ((["sum", "scan"], 3), [6]),
        (([], 2, 1), [3]),
        ((["can"],), []),
    ],
)
def test_a_filter_selects_by_kernel_and_position(seen, options, numbers):
    for kernel in 2 * [*map(named, ("scan", "scatter", "sum"))]:
        kernel(x=X)
    chosen = LaunchFilter(*options)
    assert [x.number for x in seen.launches if chosen.selects(x)] == numbers
