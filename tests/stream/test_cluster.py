"""Streams on a real local cluster of two worker processes."""

import os
import signal
import socket
import subprocess

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import atlasasm
from atlasasm.stream import cluster
from atlasasm.stream.sinks import FileSink
from atlasasm.stream.sources import FileSource
from helpers.clusters import local_cluster
from helpers.mishaps import wait_for_draft
from helpers.streams import (
    DIVIDE,
    EVERYTHING,
    FLOAT_SUM,
    SAXPY,
    compiled,
    described,
    everything,
    floats,
    pieces,
)
from helpers.tools import SCRIPTS

X = floats(100_000)
Z = np.float32(2.5) * X + X


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as workers, Client(workers, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("n", [0, 33, 5001])
def test_a_cluster_gives_the_bits_of_a_whole_run(n, client):
    wanted = described(compiled(EVERYTHING)(**everything(n)))
    for engine, chunk in (("vector", 32), ("native", 96), ("auto", None)):
        kernel, given = compiled(EVERYTHING, engine), everything(n)
        assert described(kernel.stream(**given, chunk=chunk, client=client)) == wanted
    given = everything(n)
    given |= {"x": pieces(given["x"], 77), "count": pieces(given["count"], 5)}
    assert described(kernel.stream(**given, chunk=64, client=client)) == wanted


def test_float_sums_have_the_bits_of_a_stream_with_the_same_chunk(client):
    kernel, seen = compiled(FLOAT_SUM), []
    here, there = (
        (kernel.stream(x=X, chunk=1024, client=x, progress=seen.append), seen[-1].resonance[5])
        for x in (None, client)
    )
    assert here == there == (kernel.stream(x=da.from_array(X, 999), chunk=1024).compute(), here[1])


@pytest.mark.parametrize("is_shared", [True, False])
def test_workers_use_the_files_themselves_if_they_see_them(is_shared, client, folder, monkeypatch):
    np.save("x.npy", X.astype("f8"))
    X.tofile("y.bin")
    used = set()
    for class_, name in ((FileSource, "fill"), (FileSink, "write")):
        method = getattr(class_, name)
        monkeypatch.setattr(class_, name, lambda *x, m=method: used.add(m.__name__) or m(*x))
    if not is_shared:
        monkeypatch.setattr(client, "run", lambda _, paths, **__: {"a": [None] * len(paths)})
    compiled(SAXPY).stream(x="x.npy", y="y.bin", z="z.npy", chunk=1024, client=client)
    assert np.array_equal(np.load("z.npy"), Z)
    assert used == (set() if is_shared else {"fill", "write"})


SMOOTH = ".in x f32[n]\n.out y f32[n]\n.lanes n\n.stream n\nmax.u64 r0, %gid, 300\n"
SMOOTH += "add.u64 r1, %gid, 3\nmin.u64 r1, r1, n\nldg.f32 r0, x[r0 - 300]\nldg.f32 r1, x[r1 - 1]\n"
SMOOTH += "sub.f32 r0, r1, r0\nstg.f32 y[%gid], r0"


def test_parts_have_halos(client, folder):
    padded = np.pad(X, (300, 2), "edge")
    np.save("x.npy", X)
    for x in ("x.npy", X, pieces(X, 999), da.from_array(X, 9999)):
        compiled(SMOOTH).stream(x=x, y="y.npy", chunk=2048, client=client)
        assert np.array_equal(np.load("y.npy"), padded[302:] - padded[:-302])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("stg.f32 [Φ(0, 0, 0)], r0", "the boundary pool is written"),
        ("bra.eq.u64 %gid, 0, @end\nldg.f32 r0, y[%gid - 1]\n@end:", "y is written, and is used"),
        (".out sum u32[1] merge add\natom.max.u32 _, sum[0], 1", "sum is not only merged into"),
    ],
)
def test_chunks_that_depend_on_each_other_are_refused(change, reason, client):
    with pytest.raises(atlasasm.AtlasError, match=f"must run one after another: {reason}"):
        compiled(f"{SMOOTH}\n{change}").stream(x=X, chunk=1024, client=client)


def test_a_task_that_runs_twice_changes_nothing(client, folder, monkeypatch):
    submit = client.submit

    def twice(function, *arguments, key):
        submit(function, *arguments, key=f"{key}-too").result()
        return submit(function, *arguments, key=key)

    monkeypatch.setattr(client, "submit", twice)
    given, wanted = everything(999), compiled(EVERYTHING)(**everything(999))
    np.save("count.npy", given["count"])
    got = compiled(EVERYTHING).stream(
        given, count=("count.npy", "new.npy"), chunk=64, client=client
    )
    assert described([np.load("new.npy"), *got[1:]]) == described(wanted)


def test_a_fault_is_the_first_and_reads_as_on_one_machine(client, folder):
    x = np.ones(50_000, "i4")
    x[[30_001, 49_999]] = 0
    np.save("x.npy", x)
    messages = []
    for way in (None, client):
        with pytest.raises(atlasasm.Fault) as caught:
            compiled(DIVIDE).stream(x="x.npy", y="y.npy", chunk=512, client=way)
        messages.append((str(caught.value), caught.value.block, caught.value.lane))
    assert messages[0] == messages[1]
    assert "%gid 30001" in messages[0][0]
    assert sorted(os.listdir()) == ["saxpy.atl", "x.npy"]


@pytest.mark.parametrize("n", [0, 5001])
def test_dask_arrays_are_arguments_and_results(n, client, monkeypatch):
    monkeypatch.setattr("atlasasm.stream.dask_arrays._PART_BYTES", 20_000)
    wanted, given = described(compiled(EVERYTHING)(**everything(n))), everything(n)
    given |= {"x": da.from_array(given["x"], (700, 2)), "count": da.from_array(given["count"], 99)}
    for way in (None, client):
        results = compiled(EVERYTHING).stream(**given, chunk=64, client=way)
        assert all(isinstance(result, da.Array) for result in results)
        assert described(da.compute(*results, scheduler=way or "threads")) == wanted
    z = compiled(SAXPY).stream(x=da.from_array(X, 9999), y=X, z=np.empty_like(X), client=client)
    assert np.array_equal(z, Z)


@pytest.mark.parametrize("z", ["z.npy", None])
def test_killing_a_worker_midway_changes_nothing(z, client, folder):
    client.wait_for_workers(2)
    np.save("x.npy", X)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(progress):
        if victims:
            assert progress.done < len(X) / 4
            os.kill(victims.pop(), signal.SIGKILL)

    given = {"x": "x.npy", "y": "x.npy"} | ({"z": z} if z else {})
    result = compiled(SAXPY).stream(**given, chunk=256, client=client, progress=kill)
    assert not victims
    assert np.array_equal(np.load(z) if z else result, Z)


def test_a_cluster_without_workers_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 0.2)
    with (
        local_cluster(0) as nobody,
        Client(nobody, set_as_default=False) as client,
        pytest.raises(atlasasm.AtlasError, match="no worker"),
    ):
        compiled(SAXPY).stream(x=X, y=X, client=client)


def test_the_command_takes_an_address(client, run):
    address, words = client.scheduler.address, "k.atl x=range:3000 --chunk 256"
    here, there = (run(f"{words} {more}", DIVIDE) for more in ("", f"--cluster {address}"))
    assert (there.status, there.err) == (3, here.err)
    assert run(f"k.atl x=ones:3000 -o y.npy --cluster {address}").status == 0
    assert np.load("y.npy").tolist() == [1000] * 3000


def test_a_scheduler_that_does_not_answer_is_a_clear_error(folder):
    (folder / "k.atl").write_text(DIVIDE)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        command = [SCRIPTS / "atlas-run", "k.atl", "x=1", "--cluster", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr == (
        f"error: cannot reach a Dask scheduler at {address}: none answered in 5 s [ClusterError]\n"
    )


def test_a_local_cluster_listens_on_loopback_only_and_ends_with_ctrl_c(folder):
    (folder / "k.atl").write_text(DIVIDE)
    command = [SCRIPTS / "atlas-run", "k.atl", "x=bin:-", "-o", "y.npy", "--cluster", "local:2"]
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        process.stdin.write(bytes(8))  # the command first looks at what the pipe holds
        process.stdin.flush()
        wait_for_draft(process, folder)
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        sockets = [x for member in family for x in member.net_connections() if x.status == "LISTEN"]
        os.killpg(process.pid, signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"interrupted\n")
    assert len(sockets) >= 6
    assert {x.laddr.ip for x in sockets} == {"127.0.0.1"}
    assert sorted(os.listdir()) == ["k.atl", "saxpy.atl"]
