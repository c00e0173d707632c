"""Some slabs of a task, on windows of its arrays."""

import numpy as np
import pytest

import atlasasm
from atlasasm.engines.vector import sums
from atlasasm.isa.types import Type
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.windows import Window, WindowedTask, whole_window
from helpers.streams import DIVIDE, compiled

PLACES = """
.in  x u64[h, w]
.out y u64[h, w]
    ldg.u64 r0, x[%global.y, %global.x]
    mad.u64 r0, r0, %griddim, %gid
    stg.u64 y[%global.y, %global.x], r0
"""
SUMS = """
.in  x f64[n]
.out y f64[4] merge add
.lanes n
.block 8
    ldg.f64 r0, x[%gid]
    and.u64 r1, %gid, 3
    atom.add.f64 _, y[r1], r0
"""


def windowed(kernel, x, cut):
    (task,) = atlasasm.workload(lambda x: kernel(x=x))._trace(x).graph.tasks
    return WindowedTask(task, frozenset(cut)), footprints_of(task).slabs


def run_on_copies(task, slabs, **arrays):
    places = {name: task.bytes_of(name, slabs) for name in arrays}
    parts = {name: whole_window(arrays[name]).part(x.start, x.stop) for name, x in places.items()}
    windows = {name: Window(places[name].start, x.copy()) for name, x in parts.items()}
    task.run(slabs, windows, {})
    parts["y"][:] = windows["y"].data


def test_slabs_see_the_ids_of_the_whole_launch():
    kernel = compiled(PLACES)[(2, 5), (4, 2)]
    x = np.arange(80, dtype=np.uint64).reshape(10, 8)
    (task, count), y = windowed(kernel, x, "xy"), np.zeros_like(x)
    for slabs in (range(3, count), range(1), range(1, 3)):
        run_on_copies(task, slabs, x=x, y=y)
    assert y.tobytes() == kernel(x=x).tobytes()


def test_a_fault_is_that_of_the_whole_launch():
    x = np.ones(1000, np.int32)
    x[777] = 0
    with pytest.raises(atlasasm.Fault) as plain:
        compiled(DIVIDE)(x=x)
    with pytest.raises(atlasasm.Fault) as part:
        run_on_copies(windowed(compiled(DIVIDE), x, "xy")[0], range(2, 4), x=x, y=x.copy())
    assert str(part.value) == str(plain.value)


@pytest.mark.parametrize("engine", ["vector", "native"])
@pytest.mark.parametrize("specials", [[], [np.inf, np.inf, 1, np.nan, -np.inf, 0, -np.inf]])
def test_the_accumulators_of_slabs_add_up_as_one_launch(engine, specials):
    rng, kernel = np.random.default_rng(0), compiled(SUMS, engine)
    x = rng.normal(size=400) * 2.0 ** (rng.integers(-40, 40, 400) * np.tile([0, 1, 2, 9], 100))
    x[300:304] = -x[4:8]
    x[12 : 12 + len(specials)] = specials
    (task, count), total = windowed(kernel, x, "x"), np.zeros((4, 5), np.uint64)
    for slab in range(count):
        kept, windows = {}, {"x": whole_window(x), "y": whole_window(np.zeros(4))}
        task.run(range(slab, slab + 1), windows, {}, kept)
        total = sums.combined(total, kept["y"])
    assert sums.rounded(total, Type.f64).tobytes() == kernel(x=x).tobytes()
