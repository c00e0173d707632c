"""`Workload.stream` gives the bits of plain calls, chunk by chunk."""

import collections
import io
import os
import pickle
import re
import tracemalloc

import numpy as np
import pytest

import atlasasm
from atlasasm import lang, ops
from atlasasm.lang import In, Out, global_id, i32
from atlasasm.runtime.errors import ArgumentError
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.streaming import call
from helpers.cuda_source import require_nvrtc
from helpers.streamed_chains import (
    affine,
    blur,
    count,
    divide,
    float_sums,
    increment,
    kernel,
    lookup,
    random_chain,
    three_stages,
    window_sum,
)
from helpers.streams import described, floats, pieces

X = np.random.default_rng(0).integers(1, 1000, 1003, np.int32)
PICTURE = floats(61 * 13).reshape(61, 13)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check(function, *values, chunk=64, chunks=2, **choices):
    """Both the results and the arguments end as after plain calls. Returns the last report."""
    ours, theirs = ([x.copy() for x in values] for _ in range(2))
    workload, reports = atlasasm.workload(function).schedule(**choices), []
    found = as_tuple(workload.stream(*ours, chunk=chunk, progress=reports.append))
    wanted = as_tuple(function(*theirs))
    assert [*map(type, found)] == [*map(type, wanted)]
    assert described((*found, *ours)) == described((*wanted, *theirs))
    assert len(reports) >= chunks
    return reports[-1]


def refusal(function, *values, **options):
    with pytest.raises((WorkloadError, ArgumentError)) as raised:
        atlasasm.workload(function).stream(*values, **({"chunk": 64} | options))
    return raised.value


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], call.plan_stream
    monkeypatch.setattr(call, "plan_stream", lambda x: made.append(plan(x)) or made[-1])
    return made


@pytest.mark.parametrize("seed", range(int(os.environ.get("ATLAS_STREAMED_CHAINS", "12"))))
def test_generated_chains(seed):
    function, values, chunk, is_fused = random_chain(seed)
    check(function, *values, chunk=chunk, fuse=is_fused)


@pytest.mark.parametrize("engine", ["vector", "native"])
def test_a_stencil_between_two_kernels(engine, plans):
    report = check(three_stages, X, place=engine)
    assert (report.done, report.total, report.chunk) == (1003, 1003, 64)
    assert [(x.before, x.after) for x in plans[0].plan.inputs] == [(16, 16)]


def test_a_chain_is_fused_and_has_no_halo(plans):
    check(lambda x: affine(x=affine(x=affine(x=x))), X)
    ((_, chain, plan),) = plans
    assert (len(chain.tasks), len(chain.originals), plan.scratch) == (1, 3, ())
    assert not any(cut.halo for cut in plan.cuts)


def test_pictures_and_fused_functions():
    square = atlasasm.fuse(lambda x: x * x > 1, engine="vector")
    check(lambda x: square(blur(x=blur(x=x))), PICTURE, chunk=8)


def test_ops_sum_has_the_bits_of_a_plain_call(plans):
    twice = atlasasm.fuse(lambda x: 2 * x + 1)
    check(lambda x: ops.sum(twice(x)), floats(150_001), chunk=1000)
    assert plans[0].chain.after[0].name == "sum.2"


def test_ops_collect_no_large_partial_sums(plans):
    check(lambda x: ops.sum(x, 0), floats(16384 * 32).reshape(-1, 32), chunk=4096)
    assert [x.name for x in plans[0].chain.originals] == ["sum", "sum.2"]


def test_ops_reduce_rows_and_use_them_in_the_same_chunk():
    centred = atlasasm.fuse(lambda x, mean: x - mean)
    x = floats(1200 * 40).reshape(1200, 40)
    check(lambda x: centred(x, ops.mean(x, 1, keepdims=True)), x, chunk=256)


@pytest.mark.parametrize("engine", ["vector", "native"])
def test_float_sums_are_exact_even_where_blocks_run_twice(engine):
    x = floats(1003) * np.float32(2) ** np.random.default_rng(0).integers(-60, 60, 1003, np.int8)

    def function(x):
        y, sums = float_sums(x=x)
        return window_sum(x=y.view(np.int32), left=-3, right=20), sums

    check(function, x, place=engine)


def test_tables_are_made_first_and_merged_arrays_used_last(plans):
    def function(x, table):
        return affine(x=count(x=lookup(x=x, table=affine(x=table))).counts)

    check(function, X, np.arange(32, dtype=np.int32))
    ((before, chain, _),) = plans
    assert [x.name for x in (*before, *chain.after)] == ["affine", "affine.2"]


def test_arrays_change_in_place_beside_a_halo():
    def function(x):
        increment(x=x)
        return window_sum(x=x, left=-40, right=70), x

    check(function, X, chunk=16)


def test_views_and_inputs_of_other_lengths():
    def function(x, y):
        z = affine(x=x[3:])
        return window_sum(x=z[:-9], left=-1, right=1), z[5:905].reshape(-1, 9), affine(x=y), y

    check(function, X, X[:377])


FLAG = """.in x i32[n]\n.out seen i32[4]\n.lanes n\n.block 16
ldg.i32 r0, x[%gid]\nbra.ne.i32 r0, 7, @end\nstg.i32 seen[2], 1\n@end:"""


def test_chunks_share_an_array_that_is_written_anywhere():
    import dask.array as da

    x, function = np.arange(500, dtype=np.int32), lambda x: kernel("flag", FLAG)(x=x)
    check(function, x)
    assert "one after another: each one changes the same flag.seen" in str(
        refusal(function, da.from_array(x))
    )


@pytest.mark.parametrize("n", [0, 1, 16, 17])
def test_short_inputs(n):
    check(lambda x: (three_stages(x), *count(x=x)), X[:n], chunk=16, chunks=1)


def test_files_iterators_and_functions(tmp_path):
    workload, wanted, rows = atlasasm.workload(three_stages), three_stages(X), []
    x, raw, y = (tmp_path / name for name in ("x.npy", "x.bin", "y.npy"))
    np.save(x, X.astype(">i4"))
    X.tofile(raw)
    np.savetxt(text := tmp_path / "x.csv", X, "%d")
    assert workload.stream(str(x), out=y, chunk=100) is y
    workload.stream(pieces(X, 77), like={"x": X}, out=rows.append, chunk=100)
    with x.open("rb") as opened:
        workload.stream(x=opened, out=(written := io.BytesIO()), chunk=100)
    found = [np.load(y), np.concatenate(rows), np.frombuffer(written.getvalue(), np.int32)]
    found += [workload.stream(path, like={"x": np.int32}, pool=8000) for path in (raw, text)]
    found.append(workload.stream(np.load(x, "r"), out=np.empty_like(X), chunk=100))
    assert described(found) == described([wanted] * 6)


def test_the_functions_own_outputs_and_pairs(tmp_path):
    def function(x, out):
        increment(x=x)
        affine(x=x, y=out)

    paths = [tmp_path / f"{name}.npy" for name in "xyz"]
    np.save(paths[0], X)
    workload = atlasasm.workload(function)
    assert workload.stream((*paths[:2],), out=paths[2], like={"out": X}, chunk=64) is None
    assert described(map(np.load, paths)) == described([X, X + 1, affine(x=X + 1)])


def test_a_file_that_is_partly_written_is_not_taken_for_an_output(tmp_path):
    def function(x, y):
        affine(x=x[:10], y=y[:10])

    np.save(path := tmp_path / "y.npy", X)
    assert "y is changed, but can only be read" in str(refusal(function, X, path))
    assert np.array_equal(np.load(path), X)


def test_arguments_that_only_pass_through_are_split_too():
    workload, rows = atlasasm.workload(lambda x, y: (affine(x=x), y)), []
    workload.stream(X, X[::-1], out=(None, rows.append), chunk=64)
    assert len(rows) == 16 and np.array_equal(np.concatenate(rows), X[::-1])


def test_an_iterator_that_is_returned_gives_its_rows():
    workload = atlasasm.workload(lambda x: (affine(x=x), x))
    assert np.array_equal(workload.stream(pieces(X, 77), like={"x": X}, chunk=64)[1], X)


def test_a_dataset_is_not_read_while_it_is_written_under_another_name():
    class Dataset:
        dtype, shape, __getitem__ = X.dtype, X.shape, X.__getitem__

    def function(x, y):
        increment(x=x)
        return affine(x=y)

    assert "x is written where y lies" in str(refusal(function, *[Dataset()] * 2))


def test_the_arrays_may_exceed_the_memory_limit():
    options, x, rows = {"memory_limit": 100_000, "engine": "vector"}, np.resize(X, 50_000), []
    limited = atlasasm.compile(affine._owner.program, **options)
    halve = atlasasm.fuse(lambda x: x >> 1, **options)
    atlasasm.workload(lambda x: halve(limited(x=x))).stream(x, out=rows.append, pool=80_000)
    assert np.array_equal(np.concatenate(rows), (3 * x + 1) >> 1)


def test_too_little_address_space():
    with pytest.raises(atlasasm.AtlasError, match="more of address space"):
        atlasasm.workload(three_stages).stream(iter([X]), like={"x": (np.int32, 1 << 58)})


def test_records_and_bools():
    point = np.dtype([("a", "f4"), ("b", "i4")])

    @lang.kernel(lanes="n", engine="vector")
    def larger(p: In[point, "n"], q: Out[point, "n"], is_a: Out[bool, "n"]):
        i = global_id()
        q[i].b, is_a[i] = 2 * p[i].b, p[i].a > p[i].b

    check(
        lambda p: larger(larger(p).q), np.array([*zip(X[::-1], X, strict=True)], point), chunk=256
    )


COUNTER = """.in x {0}[n]\n.out y {0}[n]\n.out total {0}[1] merge add\n.lanes n\n.block 1
ldg.{0} r0, x[%gid]\natom.add.{0} r0, total[0], r0\nstg.{0} y[%gid], r0"""
PREFIX = """.inout x i32[n]\n.lanes n\n.block 16
max.u64 r0, %gid, 1\nldg.i32 r1, x[r0 - 1]\nstg.i32 x[%gid], r1"""


def test_blocks_that_depend_on_each_other():
    counter, floats_counter = (kernel("counter", COUNTER.format(x)) for x in ("i32", "f32"))
    check(lambda x: counter(x=x), X[:200])
    error = refusal(lambda x: window_sum(x=counter(x=x).y, left=-1, right=1), X)
    assert "two chunks need some of its blocks, which cannot update counter.total twice" in str(
        error
    )
    assert refusal(lambda x: floats_counter(x=x), floats(200)).kind == "UnmergedPartial"
    error = refusal(lambda x: kernel("shift", PREFIX)(x=x), X.copy())
    assert "its blocks may read what others write to x [LayoutMismatch]" in str(error)


def test_out_has_the_form_of_the_result(tmp_path):
    pair, path = collections.namedtuple("pair", "y counts"), tmp_path / "counts.npy"
    workload, y = atlasasm.workload(lambda x: {"a": pair(*count(x=x)), "n": 3}), np.empty_like(X)
    found = workload.stream(X, out={"a": {"y": y, "counts": path}}, chunk=64)
    assert found["a"].y is y and found["a"].counts is path and found["n"] == 3
    assert described([y, np.load(path)]) == described(count(x=X))


@pytest.mark.parametrize("n", [0, 1003])
def test_dask_arrays_give_lazy_results(n, monkeypatch):
    import dask.array as da

    def function(x):
        y, counts = count(x=three_stages(x))
        return y, y[7:], affine(x=counts)

    monkeypatch.setattr("atlasasm.stream.dask_arrays._PART_BYTES", 2000)
    found = atlasasm.workload(function).stream(da.from_array(X[:n], 300), chunk=64)
    assert found[0].numblocks[0] > 1 or not n
    assert described(da.compute(*found, scheduler="sync")) == described(function(X[:n]))


def test_a_lazy_result_has_the_table_as_it_was_at_the_call():
    import dask.array as da

    workload, table = atlasasm.workload(lambda x, y: (affine(x=x), affine(x=y))), X[:8].copy()
    found = workload.stream(da.from_array(X), table, chunk=512)[1]
    table[:] = 0
    assert np.array_equal(found.compute(scheduler="sync"), affine(x=X[:8]))


def test_workers_get_programs_and_not_this_module(plans):
    @lang.kernel(lanes="n")
    def negate(x: In[i32, "n"], y: Out[i32, "n"]):
        y[global_id()] = -x[global_id()]

    check(lambda x: negate(affine(x=x)), X, chunk=256)
    chain = pickle.loads(pickle.dumps(plans[0].chain.recipe()))()
    assert [x.name for x in chain.originals] == ["affine", "negate"]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_fault_is_that_of_plain_calls_and_replaces_no_file(is_fused, tmp_path, plans):
    def function(x):
        increment(x=x)
        return affine(x=divide(x=affine(x=x, a=1, b=-1)))

    x, path = np.where(np.arange(1003) == 777, 0, X).astype(np.int32), tmp_path / "y.npy"
    path.write_text("old")
    with pytest.raises(atlasasm.Fault) as plain:
        function(x.copy())
    with pytest.raises(atlasasm.Fault) as streamed:
        workload = atlasasm.workload(function).schedule(fuse=is_fused)
        workload.stream(pieces(x, 100), like={"x": x}, out=path, chunk=64)
    assert (len(plans[0].chain.tasks) < 4) == is_fused
    assert str(streamed.value) == str(plain.value)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_a_result_of_all_chunks_is_refused():
    error = refusal(lambda x: lookup(x=x, table=count(x=x).counts), X)
    assert error.kind == "UnmergedPartial" and "test_streaming.py" in str(error)
    assert "lookup cannot be streamed: it needs count.counts, which is complete only" in str(error)
    assert "count gives count.counts here, partial under add" in str(error)
    shares = atlasasm.fuse(lambda x, total: x / total)
    assert refusal(lambda x: shares(x, ops.sum(x)), floats(100_000)).kind == "UnmergedPartial"


REVERSE = """.in x i32[n]\n.out y i32[n]\n.lanes n\n.block 16
sub.u64 r0, n, %gid\nldg.i32 r1, x[r0 - 1]\nstg.i32 y[%gid], r1"""


def test_reading_across_the_cut_is_refused_unless_the_array_may_be_whole():
    def function(x):
        return affine(x=kernel("reverse", REVERSE)(x=x))

    error = refusal(function, X)
    assert error.kind == "LayoutMismatch"
    assert "reverse cannot be streamed: the rows of x that it reads do not advance" in str(error)
    check(function, X, layout={"x": atlasasm.Replicated()})
    check(function, X, chunk=2000, chunks=1)
    square = floats(128 * 128).reshape(128, 128)
    assert refusal(lambda x: ops.transpose(blur(x=x)), square).kind == "LayoutMismatch"


def test_a_halo_as_long_as_the_input_is_refused(monkeypatch):
    monkeypatch.setattr("atlasasm.workloads.streaming.planning.DEFAULT_POOL_BYTES", 1000)
    error = refusal(lambda x: window_sum(x=x, left=0, right=500), X)
    assert error.kind == "LayoutMismatch" and re.search(
        r"each chunk would need 2\S* KiB of x", str(error)
    )


def test_stages_that_are_joined_by_channels():
    def function(x, y):
        tiles = atlasasm.Channel(depth=2)

        def first():
            for start in range(0, len(x), 400):
                tiles.put(affine(x=x[start : start + 400]))

        def second():
            for start in range(0, len(x), 400):
                affine(x=tiles.get(), y=y[start : start + 400])

        atlasasm.pipeline(first, second)

    y = np.zeros_like(X)
    atlasasm.workload(function).stream(X, y, chunk=64)
    assert np.array_equal(y, 3 * (3 * X + 1) + 1)


def test_a_routine_is_refused():
    assert refusal(lambda x: affine(x=x) if x[0] else x, X).kind == "HostCode"
    printing = kernel("printing", '.in x i32[n]\n.lanes n\nprint "here"')
    assert refusal(lambda x: printing(x=x), X).kind == "HostCode"


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (iter([X]), {}, "must know the dtype and shape of x before it starts"),
        (iter([X]), {"like": {"x": "i4"}}, "must know the length of x"),
        (io.BytesIO(bytes(8)), {}, "must know the dtype of x"),
        (io.BytesIO(bytes(9)), {"like": {"x": "i4"}}, "9 bytes, which is no whole number of int32"),
        (io.BytesIO(bytes(8)), {"like": {"x": X}}, "x has 2 elements, but it must be i32[1003]"),
        (iter([X]), {"like": {"x": ("i4", 2000)}}, "x ends after 1,003 rows"),
        (iter([X]), {"like": {"x": ("i4", 1000)}}, "x goes on, but it must have 1,000 rows"),
        (iter([X]), {"like": {"x": "no type"}}, "which is no dtype or (dtype, shape)"),
        ("absent.npy", {}, "cannot read absent.npy for x"),
        (X, {"like": {"y": "i4"}}, "like describes y, but no such argument is passed"),
        (X, {"out": (None, "y.npy")}, "out[1] is given, but the workload's result has no such"),
        (X, {"out": X}, "out is written where x lies"),
        (X, {"out": X[:5].copy()}, "out has shape [5], but it must be i32[1003]"),
        (X, {"chunk": None, "pool": "4M"}, "write pool=4 << 20 for 4M"),
        (X, {"pool": 100}, "as chunk or as pool, not both"),
        (X, {"chunk": None, "pool": 100}, "a pool of 100 bytes is too small"),
    ],
)
def test_bad_arguments(x, options, message):
    assert message in str(refusal(three_stages, x, **options))


def test_the_memory_does_not_grow_with_the_input():
    workload, piece = atlasasm.workload(three_stages).schedule(place="native"), np.resize(X, 10_000)

    def peak(count):
        tracemalloc.start()
        like = {"x": (np.int32, count * len(piece))}
        workload.stream(iter([piece] * count), like=like, out=len, pool=1 << 19)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(300) < peak(10) + (1 << 19)


CUDA = """
extern "C" __global__ void smooth(const int *x, int *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 1000 / x[i] + x[max(i - 2, 0)] + x[min(i + 1, n - 1)];
}
extern "C" __global__ void tally(int *y, unsigned *bins, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) atomicAdd(&bins[y[i]++ & 7], 1);
}
"""


def test_cuda_kernels(tmp_path, plans):
    require_nvrtc()
    (path := tmp_path / "kernels.cu").write_text(CUDA)
    smooth, tally = (atlasasm.compile(atlasasm.load(path), x) for x in ("smooth", "tally"))

    def function(x, bins, beyond=0):
        y = np.zeros_like(x)
        smooth[32, 32](x, y, len(x))
        tally[32, 32](y, bins, len(x) - 1 + beyond)
        return window_sum(x=y, left=-1, right=1)

    bins = np.arange(8, dtype=np.uint32)
    check(function, X, bins)
    assert plans[0].plan.merged
    with pytest.raises(atlasasm.Fault) as plain:
        function(X, bins, 1)
    with pytest.raises(atlasasm.Fault) as streamed:
        atlasasm.workload(function).stream(X, bins, 1, chunk=64)
    assert str(streamed.value) == str(plain.value).replace(
        "arrays passed as y and", "array passed as"
    )
