"""Workloads on a real local cluster of two worker processes."""

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import atlasasm
from atlasasm.stream.sinks import FileSink
from atlasasm.stream.sources import FileSource
from helpers.clusters import local_cluster
from helpers.streamed_chains import affine, divide, float_sums, random_chain, three_stages
from helpers.streams import described, floats

X = floats(5001)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as workers, Client(workers, set_as_default=False) as client:
        yield client


def chain(x):
    y, sums = float_sums(x=atlasasm.fuse(lambda x: x * x * x, engine="vector")(x))
    return three_stages(y.view(np.int32)), affine(x=sums.view(np.int32))


def test_workers_read_and_write_the_files(client, tmp_path, monkeypatch):
    np.save(x := tmp_path / "x.npy", X)
    monkeypatch.delattr(FileSource, "_read")
    monkeypatch.setattr(FileSink, "write", None)
    reports, y = [], tmp_path / "y.npy"
    options = {"out": (y, None), "chunk": 256, "client": client, "progress": reports.append}
    _, sums = atlasasm.workload(chain).stream(x, **options)
    assert described([np.load(y), sums]) == described(chain(X))
    assert len(reports) > 2


def test_results_stay_on_the_cluster(client):
    found = atlasasm.workload(chain).stream(da.from_array(X, 999), chunk=256, client=client)
    assert described(client.compute(found, sync=True)) == described(chain(X))


@pytest.mark.parametrize("seed", range(4))
def test_generated_chains(seed, client):
    function, values, chunk, is_fused = random_chain(seed)
    workload, copies = (
        atlasasm.workload(function).schedule(fuse=is_fused),
        [x.copy() for x in values],
    )
    found = workload.stream(*copies, chunk=chunk, client=client)
    assert described([*found, *copies]) == described([*function(*values), *values])


def test_a_fault_comes_back_as_that_of_plain_calls(client):
    x, function = np.arange(-3000, 99, dtype=np.int32), lambda x: divide(x=affine(x=x, b=0))
    with pytest.raises(atlasasm.Fault) as plain:
        function(x)
    with pytest.raises(atlasasm.Fault) as streamed:
        atlasasm.workload(function).schedule().stream(x, chunk=64, client=client)
    assert str(streamed.value) == str(plain.value)
