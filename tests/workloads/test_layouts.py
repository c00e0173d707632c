"""The layouts that are inferred, the relayouts in a plan, and the schedules that are refused."""

import numpy as np
import pytest

import atlasasm
from atlasasm import Partial, Replicated, Split, ops
from atlasasm.lang import *
from atlasasm.workloads.planner import make_plan
from atlasasm.workloads.schedule import Schedule

PICTURE = np.arange(64 * 96, dtype=np.float32).reshape(64, 96) % 13
PLANE = {"lanes": "w, h", "block": (32, 8)}
Picture, Result = In[f32, "h", "w"], Out[f32, "h", "w"]


@kernel(**PLANE)
def double(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    out[j, i] = 2 * x[j, i]


@kernel(**PLANE)
def blur(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    out[j, i] = x[max(j - 2, 0), i] + x[min(j + 1, h - 1), i]


@kernel(lanes="w * h")
def flat_blur(x: Picture, out: Result):
    j, i = divmod(global_id(), w)
    out[j, i] = x[max(j - 1, 0), max(i - 1, 0)] + x[min(j + 1, h - 1), min(i + 1, w - 1)]


@kernel(lanes="h, w", block=(32, 8))
def by_columns(x: Picture, out: Out[f32, "w", "h"]):
    j, i = global_id(0), global_id(1)
    out[i, j] = x[j, min(i + 1, w - 1)]


@kernel(**PLANE)
def flip(x: Picture, out: Result):
    i, j = global_id(0), global_id(1)
    out[j, i] = x[h - 1 - j, i]


@kernel(**PLANE)
def count(x: Picture, counts: Out[u32, 32]):
    atomic_add(counts, u32(x[global_id(1), global_id(0)]) & 31, 1)


@kernel(**PLANE)
def share(x: Picture, counts: In[u32, 32], out: Result):
    i, j = global_id(0), global_id(1)
    out[j, i] = f32(counts[u32(x[j, i]) & 31])


@kernel(**PLANE)
def row_counts(x: Picture, counts: Out[u32, "h", 32]):
    j = global_id(1)
    atomic_add(counts, (j, u32(x[j, global_id(0)]) & 31), 1)


def after_double(consumer):
    @atlasasm.workload
    def chain(x):
        doubled = double(x)
        return consumer(doubled)

    return chain


@atlasasm.workload
def shares(x):
    counts = count(x)
    return share(x, counts)


def plan_of(function, x=PICTURE, **choices):
    return make_plan(function._trace(x).graph, Schedule().changed(choices))


def relayouts(plan):
    return [x.reason for x in plan.decisions if x.action == "relayout"]


def refusal(function, **choices):
    with pytest.raises(atlasasm.AtlasError) as caught:
        function.schedule(**choices)(PICTURE)
    return caught.value.diagnostic


def lines_of(diagnostic):
    places = diagnostic.location, *(note.location for note in diagnostic.notes)
    return [at.source.line(at.line).strip() for at in places]


@pytest.mark.parametrize(
    ("consumer", "needed", "kinds"),
    [
        (double, Split(0), ()),
        (ops.relu, Split(0), ()),
        (blur, Split(0, halo=2), ()),
        (flat_blur, Split(0, halo=1), ()),
        (by_columns, Split(1, halo=1), ("gather",)),
        (flip, Replicated(), ("gather",)),
    ],
)
def test_what_a_consumer_needs_is_inferred(consumer, needed, kinds):
    plan = plan_of(after_double(consumer), fuse=False)
    (edge,) = (x for x in plan.layouts if x.array == "double.out")
    assert (edge.given.distribution, edge.needed.distribution) == (Split(0), needed)
    assert edge.relayouts == kinds


def test_a_partial_is_merged_before_it_is_read():
    plan = plan_of(shares)
    assert [*map(str, plan.layouts)] == [
        "x, from the caller to count: replicated, then split along axis 0",
        "x, from the caller to share: replicated, then split along axis 0",
        "count.counts, from count to share: partial under add, then replicated",
        "share.out, from share to the caller: split along axis 0, then replicated",
    ]
    assert relayouts(plan) == [
        "count.counts is merged, since count gives it partial under add and share needs it "
        "replicated"
    ]
    expected = np.bincount(PICTURE.astype(int).ravel())[PICTURE.astype(int)]
    assert (shares.schedule()(PICTURE) == expected).all()


def test_atomics_within_a_blocks_own_rows_give_a_split_array():
    assert plan_of(atlasasm.workload(lambda x: row_counts(x))).layouts[-1].given[0] == Split(0)


def test_a_strided_array_is_copied():
    function = atlasasm.workload(lambda x: blur(double(x).T))
    error, plan = refusal(function, tile=["double", "blur"]), plan_of(function)
    assert error.kind == "LayoutMismatch"
    assert error.message.endswith("strided view of double.out, but needs it in C order")
    assert "double.out is copied into C order" in relayouts(plan)
    assert "split along axis 0, strided" in {str(x.given) for x in plan.layouts}


def test_an_array_is_transferred_between_places():
    assert relayouts(plan_of(after_double(blur), place={"blur": "opencl"})) == [
        "double.out is transferred from the host to opencl",
        "blur.out is transferred from opencl to the host",
    ]
    with pytest.raises(atlasasm.AtlasError, match=r"needs it split .* on opencl .LayoutMismatch"):
        plan_of(after_double(blur), place={"blur": "opencl"}, tile=["double", "blur"])


@pytest.mark.parametrize("action", ["fuse", "tile"])
def test_a_required_group_cannot_read_a_partial(action):
    error = refusal(shares, **{action: ["count", "share"]})
    assert (error.kind, error.message) == (
        "UnmergedPartial",
        f"the schedule cannot {action} count and share: share would read count.counts before it "
        "is merged",
    )
    assert error.notes[0].message == "count gives count.counts here, partial under add"
    assert lines_of(error) == ["return share(x, counts)", "counts = count(x)"]
    assert error.hint.endswith("the default schedule merges count.counts between them")


@pytest.mark.parametrize("action", ["fuse", "tile"])
def test_a_required_group_cannot_change_the_axis(action):
    error = refusal(after_double(by_columns), **{action: ["double", "by_columns"]})
    assert (error.kind, error.message) == (
        "LayoutMismatch",
        f"the schedule cannot {action} double and by_columns: double gives double.out split along "
        "axis 0, but by_columns needs it split along axis 1 with a halo of 1",
    )
    assert lines_of(error) == ["return consumer(doubled)", "doubled = double(x)"]


def test_a_halo_is_no_mismatch():
    assert refusal(after_double(blur), fuse=["double", "blur"]).kind == "IllegalSchedule"


@pytest.mark.parametrize("layout", [Split(0, halo=2), Split(-2, halo=5), Replicated()])
def test_a_layout_that_suits_the_code_is_accepted(layout):
    result = after_double(blur).schedule(layout={"double.out": layout, "x": Split()})(PICTURE)
    assert result.tobytes() == blur(double(PICTURE)).tobytes()


@pytest.mark.parametrize("rows", [1, 8])
def test_a_picture_within_one_row_of_blocks_suits_any_split(rows):
    assert plan_of(after_double(blur), PICTURE[:rows], layout={"double.out": Split(0)}).steps


@pytest.mark.parametrize(
    ("function", "name", "layout", "problem", "found"),
    [
        (
            blur,
            "double.out",
            Split(0, 1),
            "blur needs it split along axis 0 with a halo of 2",
            Split(0, 2),
        ),
        (blur, "double.out", Split(1, 2), "double gives it split along axis 0", Split(0)),
        (blur, "x", Split(2), "double sees it with 2 dimensions", Split(0)),
        (flip, "double.out", Split(0), "flip needs it replicated", Replicated()),
        (count, "count.counts", Split(0), "count gives it partial under add", Partial("add")),
        (count, "count.counts", Partial("max"), "count merges it by add", Partial("add")),
        (blur, "blur.out", Partial(), "blur does not merge into it by atomics alone", Split(0)),
    ],
)
def test_a_layout_that_does_not_suit_the_code_is_refused(function, name, layout, problem, found):
    error = refusal(after_double(function), layout={name: layout})
    assert error.kind == "LayoutMismatch"
    assert error.message == f"the schedule declares {name} {layout}, but {problem}"
    assert error.hint == f"declare it {found!r}, or leave it out of layout="


@pytest.mark.parametrize(("consumer", "choices"), [(double, {}), (blur, {"tile": 8})])
def test_nothing_is_fused_or_tiled_across_a_replicated_array(consumer, choices):
    function, choices = after_double(consumer), choices | {"place": "native"}
    assert len(plan_of(function, **choices).steps) == 1
    plan = plan_of(function, layout={"double.out": Replicated()}, **choices)
    assert len(plan.steps) == 2
    assert "the schedule keeps double.out whole" in {x.reason for x in plan.decisions}


def test_a_required_group_cannot_pass_a_replicated_array():
    error = refusal(after_double(double), fuse=["double"], layout={"double.out": Replicated()})
    assert error.kind == "LayoutMismatch"
    assert error.message == "the schedule cannot fuse double: it declares double.out replicated"


def test_a_layout_must_name_an_array():
    error = refusal(shares, layout={"count.count": Partial()})
    assert (error.kind, error.hint) == ("IllegalSchedule", "did you mean count.counts?")
    assert error.message.endswith("gives count.count a layout, but the workload has no such array")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Split("rows"), "the axis of a Split is an integer, not 'rows'"),
        (lambda: Split(0, halo=-1), "the halo of a Split is at least 0, not -1"),
        (lambda: Partial("mul"), "a Partial is merged by 'add', .* or 'xor', not 'mul'"),
        (lambda: shares.schedule(layout={"x": "split"}), "the layout of x cannot be 'split'"),
        (lambda: shares.schedule(layout={0: Split()}), "layout names an array by a string"),
    ],
)
def test_a_malformed_layout_is_refused(make, message):
    with pytest.raises(atlasasm.AtlasError, match=message):
        make()
