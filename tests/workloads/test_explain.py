"""`Workload.explain`."""

import re
import types
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import atlasasm
from atlasasm import AtlasError, ops
from helpers.workload_tools import axpy, double, grow, line_of, smooth, stencils, twice


def shaped(*shape):
    return types.SimpleNamespace(dtype=np.float32, shape=shape)


def pictures(report):
    return [ET.fromstring(x) for x in re.findall("<svg.*?</svg>", report._repr_html_(), re.S)]


def test_fusion_and_its_memory_need_only_shapes():
    report = twice.explain(shaped(1 << 28), shaped(1 << 28))
    assert (report.fused, report.tiled, report.pipelined) == ([("axpy", "axpy.2")], [], [])
    assert (report.plain_bytes, report.planned_bytes) == (1 << 30, 0)
    assert str(report) == repr(report)
    for part in (
        "twice is one graph, with 2 tasks in 1 step\n",
        "    axpy.2(a=3.0, x=axpy.z, y=y) -> axpy.2.z\n",
        "    axpy.z, from axpy to axpy.2: split along axis 0\n",
        "    1. fused(axpy, axpy.2)\n",
        "    axpy.z    f32[268435456]  never stored\n",
        "temporaries take 1 GiB as plain calls, and 0 bytes as planned",
    ):
        assert part in str(report)


def test_real_arrays_give_the_report_of_their_shapes_also_while_checking():
    x = np.ones(1 << 17, np.float32)
    wanted = str(twice.explain(shaped(len(x)), shaped(len(x))))
    assert str(twice.explain(x, x.copy())) == wanted
    with atlasasm.checking():
        assert str(twice.explain(x, x.copy())) == wanted


def test_tiles_halos_and_reasons():
    report = stencils.schedule(tile=1024).explain(shaped(8192))
    assert report.tiled == [("axpy", "smooth", "smooth.2")]
    assert "1. axpy, smooth, smooth.2: tiled in 8 tiles of 1,024 lanes, halo 1\n" in str(report)
    refused = [x for x in report.graphs[0].decisions if x.startswith("not fused: axpy and smooth")]
    assert refused
    assert refused[0] in str(report)


def test_repeated_launches_are_shown_once_after_the_steps():
    def steps(x, count):
        for _ in range(count):
            x = axpy(1, smooth(x), x)
        return x

    solver = atlasasm.workload(steps).schedule(tile=False)
    short, long = (str(solver.explain(shaped(999), count)).splitlines() for count in (5, 20))
    assert len(short) == len(long) < 30
    assert long[3:5] == ["  steps", "    1. fused(smooth, axpy) (and 19 more like it)"]
    (reason,) = (x for x in long if "not fused" in x)
    assert reason.endswith("(and 18 more like it)")


def test_a_fused_function_shows_only_its_arrays():
    divide = atlasasm.fuse(lambda x, by: x / by)
    text = str(atlasasm.workload(lambda x: divide(x[:, 0], ops.max(x))).explain(shaped(8, 3)))
    assert "    lambda(part of x, max.2.out) -> lambda.out\n" in text


def test_a_call_with_host_code_is_not_called_one_graph():
    def scaled(x):
        return smooth(np.sqrt(x))

    def summed(x):
        return float(ops.sum(x))

    def ends_plainly(x):
        return smooth(np.ones(4, np.float16)), smooth(x)

    x = np.ones(4, np.float32)
    texts = [str(atlasasm.workload(f).explain(x)) for f in (scaled, summed, ends_plainly)]
    assert all(" is a routine of host code and one graph, " in text for text in texts)
    assert re.search(r"outside the graphs\n.*py:\d+: host code needs the values", texts[0])
    assert ["from host code" in text for text in texts] == [True, False, False]


def test_a_schedules_pipeline():
    report = stencils.schedule(tile=1024, depth=3).explain(shaped(8192))
    assert report.pipelined == [("axpy", "smooth", "smooth.2")]
    assert "pipelined in 8 tiles of 1,024 lanes, halo 1, depth 3\n" in str(report)
    assert "  channels\n    axpy.z, from axpy to smooth: depth 3\n" in str(report)


@pytest.mark.parametrize("x", [shaped(8), np.ones(8, np.float32)], ids=["shape", "array"])
def test_the_functions_own_channels(x):
    @atlasasm.workload
    def staged(x):
        tiles = atlasasm.Channel(depth=5)

        def load():
            tiles.put(smooth(x))

        def store():
            return smooth(tiles.get())

        return atlasasm.pipeline(load, store)[1]

    assert "tiles, from load to store: depth 5" in str(staged.explain(x))


def test_devices_and_steps_side_by_side():
    both = atlasasm.workload(lambda x, y: (smooth(x), smooth(y)))
    text = str(
        both.schedule(fuse=False, place={"smooth.2": "opencl"}).explain(shaped(8), shaped(8))
    )
    assert "2. smooth.2: on opencl, may run beside smooth\n" in text
    assert "y is transferred from the host to opencl" in text


def test_a_routines_rounds_are_counted_and_undone():
    x = np.ones(4, np.float32)
    report = grow.explain(x, 100)
    assert x.tolist() == [1, 1, 1, 1]
    assert [(g.tasks, g.count, g.line) for g in report.graphs] == [
        (["sum"], 1, line_of("grow")),
        (["double", "sum"], 5, line_of("grow")),
    ]
    ending = f"workload_tools.py:{line_of('grow')}, because host code needs the values of an array"
    assert re.search(rf"graph 2 runs 5 times, and ends at \S+{ending}\n", str(report))
    with pytest.raises(AtlasError, match="to explain a routine, pass real arrays") as caught:
        grow.explain(shaped(4), 100)
    assert caught.value.kind == "HostCode"


def test_all_that_the_call_reaches_is_restored_even_after_an_error():
    captured, whole = np.ones(4, np.float32), np.arange(8, dtype=np.float32)

    class Model:
        def __init__(self):
            self.state, self.log = np.ones(4, np.float32), []

        @atlasasm.workload
        def step(self, parts, fails):
            for array in (captured, self.state, parts["first"]):
                double(array)
            parts["odd"][:] = 7
            self.state, self.extra = smooth(self.state), 1
            self.log.append(float(ops.sum(self.state)))
            assert not fails

    model, parts = Model(), {"first": whole[:4], "odd": whole[1::2]}
    state = model.state
    assert model.step.explain(parts, False).graphs
    with pytest.raises(AssertionError):
        model.step.explain(parts, True)
    assert vars(model) == {"state": state, "log": []}
    assert (captured.tolist(), state.tolist(), whole.tolist()) == ([1] * 4, [1] * 4, [*range(8)])


def test_plain_calls_are_listed():
    def converting(x):
        for _ in range(3):
            smooth(x)

    text = str(atlasasm.workload(converting).explain(np.ones(4, np.float16)))
    assert text.startswith("converting records no task\n\noutside the graphs\n")
    assert re.search(r"py:\d+: smooth runs as a plain call, since .* \(3 times\)$", text)


@pytest.mark.parametrize("x", [shaped(999), np.ones(999, np.float32)], ids=["shape", "array"])
@pytest.mark.parametrize("names", [["axpy", "smooth"], ["axpy", "smoth"]], ids=str)
def test_a_refused_schedule_is_refused_as_in_a_call(x, names):
    refused = stencils.schedule(fuse=names)
    with pytest.raises(AtlasError) as called:
        refused(np.ones(999, np.float32))
    with pytest.raises(AtlasError) as explained:
        refused.explain(x)
    assert (explained.value.kind, str(explained.value)) == ("IllegalSchedule", str(called.value))


def test_names_stay_text():
    name = "<script>&\x1b[2J"
    hostile = atlasasm.workload(lambda **arrays: smooth(smooth(arrays[name])))
    hostile.__name__ = name
    report = hostile.explain(**{name: shaped(8)})
    assert "\x1b" not in str(report) + report._repr_html_()
    assert "<script" not in report._repr_html_()
    assert "given <script>&" in "".join(pictures(report)[0].itertext())


@pytest.mark.parametrize("count", [1, 32, 40])
def test_the_picture_has_each_task_and_edge_inside_its_frame(count):
    @atlasasm.workload
    def chain(x):
        for _ in range(count):
            x = axpy(1, smooth(x), x)
        return x

    report = chain.explain(shaped(8))
    (svg,) = pictures(report)
    left, _, width, height = map(int, svg.get("viewBox").split())
    names = [x.text for x in svg if x.get("font-weight")]
    assert names == report.graphs[0].tasks[:64]
    assert ("and 16 more tasks" in svg.itertext()) == (count == 40)
    arrows = [x for x in svg if x.get("fill") == "none"]
    assert len(arrows) == len(names) - 1 + len(names) // 2 - 1
    texts = [x for x in svg if x.tag.endswith("text")]
    assert all(0 < int(x.get("y")) < height for x in texts)
    assert all(int(x.get("x")) + 7 * len(x.text) < left + width for x in texts)
