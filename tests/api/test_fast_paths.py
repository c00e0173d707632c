"""A call that repeats an earlier one takes a fast path, and no caller can tell."""

import gc
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm import LaunchConfig
from atlasasm.api import monitors
from atlasasm.api.fast_paths import FIRST_TRY
from atlasasm.lang import In, Out, global_id, u32
from atlasasm.runtime.launcher import Launcher
from helpers.cuda_source import require_nvrtc

PROGRAM = atlasasm.assemble("""
.param  a u32
.param  n u64
.in     x u32[m]
.out    y u32[n]
.out    total u32[1] merge add
.out    least u32[1] merge min
.lanes  n
    ldg.u32 r0, x[%gid]
    div.u32 r0, r0, a
    stg.u32 y[%gid], r0
    atom.add.u32 _, total[0], r0
    atom.min.u32 _, least[0], r0
""")
CUDA = """
__global__ void scale(int n, float a, const float *x, float *y, unsigned long long *same) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i];
    if (i == 0) atomicAdd(same, 1ULL);
}
"""
X = np.arange(7, 107, dtype="u4")


@pytest.fixture
def prepares(monkeypatch):
    """An item for each call that takes the general path."""
    calls, prepare = [], Launcher.prepare
    monkeypatch.setattr(Launcher, "prepare", lambda *given: calls.append(1) or prepare(*given))
    return calls


@pytest.fixture
def warm(prepares):
    def warm(call):
        for _ in range(FIRST_TRY):
            call()
        prepares.clear()
        call()
        assert not prepares

    return warm


def native(program=PROGRAM, **options):
    return atlasasm.compile(program, engine="native", **options)


def usual(**changes):
    outputs = {"y": X.copy(), "total": X[:1].copy(), "least": np.zeros(1, "u4")}
    return {"a": 1, "n": 100, "x": X.copy(), **outputs} | changes


def outcome(call, *values, **named):
    """All that a caller sees: the result or the error, and the arrays afterwards."""
    try:
        result = call(*values, **named)
        result = None if result is None else [(x.dtype, x.tolist()) for x in result]
    except atlasasm.AtlasError as error:
        result = type(error), str(error), getattr(error, "partly_written", None)
    given = (*values, *named.values())
    return result, [x.tolist() for x in given if isinstance(x, np.ndarray)]


def frozen(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)


def overlapping(first, second, distance, length=100):
    both = np.arange(400, dtype="u4")
    return usual(**{first: both[150:250], second: both[150 + distance :][:length]})


def renamed(old, new):
    return {new if name == old else name: value for name, value in usual().items()}


ALIKE = {
    "other arrays": lambda: usual(x=X[::-1].copy()),
    "another scalar": lambda: usual(a=3),
    "NumPy's scalars": lambda: usual(a=np.uint8(3), n=np.int64(100)),
    "a whole float": lambda: usual(a=2.0),
    "a read-only input": lambda: usual(x=frozen(X + 1)),
    "another order": lambda: dict(reversed(usual().items())),
    "an output just after": lambda: overlapping("x", "y", 100),
    "an output just before": lambda: overlapping("x", "y", -100),
}
UNLIKE = {
    "fewer lanes": lambda: usual(n=40),
    "a longer input": lambda: usual(x=np.arange(200, dtype="u4")),
    "a shorter input": lambda: usual(x=X[:99].copy()),
    "another rank": lambda: usual(x=X.reshape(100, 1).copy()),
    "another dtype": lambda: usual(x=X.astype("f4")),
    "swapped bytes": lambda: usual(y=X.astype(">u4")),
    "strides": lambda: usual(x=X[::-1], y=np.zeros(200, "u4")[::2]),
    "an unaligned array": lambda: usual(y=unaligned(X)),
    "a read-only output": lambda: usual(y=frozen(X.copy())),
    "a list": lambda: usual(x=list(range(100))),
    "a masked array": lambda: usual(x=np.ma.masked_equal(X, 9)),
    "a number for an array": lambda: usual(x=3),
    "None for an array": lambda: usual(y=None),
    "an array for a number": lambda: usual(a=np.array(2)),
    "a negative number": lambda: usual(a=-1),
    "a fraction": lambda: usual(a=np.float32(0.5)),
    "text": lambda: usual(a="1"),
    "another name": lambda: renamed("y", "z"),
    "one more name": lambda: usual(z=1),
    "the same array": lambda: overlapping("x", "y", 0),
    "the last element shared": lambda: overlapping("x", "y", 99),
    "the first element shared": lambda: overlapping("x", "y", -99),
    "outputs that overlap": lambda: overlapping("y", "total", 99, 1),
    "a fault": lambda: usual(a=0),
}


@pytest.mark.parametrize("change", [*ALIKE, *UNLIKE])
def test_a_call_gives_what_a_first_call_does(change, warm, prepares):
    kernel, make = native(), (ALIKE | UNLIKE)[change]
    warm(lambda: kernel(**usual()))
    found = outcome(kernel, **make())
    assert bool(prepares) == (change in UNLIKE)
    assert found == outcome(native(), **make())
    prepares.clear()
    for _ in range(2):  # a fault takes its record with it
        y, total, least = kernel(**usual())
        assert (y.tolist(), total[0], least[0]) == (X.tolist(), X.sum(), 7)
    assert len(prepares) == (change == "a fault")


def test_an_array_that_is_changed_in_place_is_noticed(warm):
    kernel, given = native(), usual()
    warm(lambda: kernel(**given))
    given["y"].flags.writeable = False
    with pytest.raises(atlasasm.AtlasError, match="read-only"):
        kernel(**given)


def test_each_call_allocates_and_clears_its_own_outputs(warm, prepares):
    kernel = native()
    warm(lambda: kernel(a=1, n=100, x=X))
    for a, (y, total, least) in [(a, kernel(a=a, n=100, x=X)) for a in (2, 3)]:
        assert (y.tolist(), total[0], least[0]) == ((X // a).tolist(), (X // a).sum(), 7 // a)
    assert not prepares


def test_shapes_and_configurations_may_take_turns(warm, prepares):
    kernel = native()

    def call_all():
        for n in (40, 60):
            assert kernel(a=1, n=n, x=X).total[0] == X[:n].sum()
            assert kernel[2, n // 4](a=1, n=100, x=X).total[0] == X[: n // 2].sum()
            assert kernel[LaunchConfig(lanes=n)](a=1, n=100, x=X).total[0] == X[:n].sum()

    warm(call_all)


@pytest.mark.parametrize(
    "config", [(2.0, 50), (2, 50.0), ((2.0,), 50), (2, 50, 0.0), (2, 50, 0, 0)]
)
def test_a_configuration_that_only_equals_a_good_one_is_refused(config):
    kernel = native()
    for good in ((2, 50), ((2,), 50), (2, 50, 0), ([2], np.int8(50))):
        assert kernel[good](a=1, n=100, x=X).total[0] == X.sum()
    with pytest.raises(atlasasm.AtlasError, match=r"whole numbers|a launch is given as"):
        kernel[config]


def test_a_call_in_place_is_repeated_only_in_place(warm):
    source = ".in x u32[n]\n.out y u32[n]\n.lanes n\nldg.u32 r0, x[%gid]\nadd.u32 r0, r0, 1\n"
    kernel, both = native(atlasasm.assemble(f"{source}stg.u32 y[%gid], r0")), np.zeros(999, "u4")
    warm(lambda: kernel(x=both[:-1], y=both[:-1]))
    assert set(both[:-1]) == {FIRST_TRY + 1}
    both[:] = range(999)
    kernel(x=both[:-1], y=both[1:])
    assert both.tolist() == list(range(999))


def test_a_fault_opens_the_debugger_on_its_own_call(warm):
    kernel = native()
    warm(lambda: kernel(a=1, n=100, x=X))
    with pytest.raises(atlasasm.Fault, match="DivisionByZero") as caught:
        kernel(a=0, n=100, x=X + 1)
    assert atlasasm.Debugger(caught.value).arrays["x"].tolist() == (X + 1).tolist()


def test_a_monitor_sees_it(warm):
    class Counter(monitors.Monitor):
        def watch(self, launch):
            seen.append(launch.caller.file)
            return super().watch(launch)

    kernel, seen = native(), []
    warm(lambda: kernel(**usual()))
    with monitors.monitoring(Counter()):
        kernel(**usual())
    assert seen == [__file__]


def test_a_scalar_that_now_reaches_a_race_is_checked(warm):
    source = ".param count u32\n.shared tile u32[1]\n.lanes 64\nbra.ge.u32 %lane, count, @end\n"
    kernel = native(atlasasm.assemble(f"{source}sts.u32 tile[0], %lane\n@end:"))
    warm(lambda: kernel(count=1))
    with pytest.raises(atlasasm.Fault, match=r"[Rr]ace"):
        kernel(count=64)


def test_every_call_still_warns_and_prints(capsys):
    warning = native(atlasasm.assemble(".out y u32[1]\nstg.u32 y[0], %gid"))
    printing = native(atlasasm.assemble('.lanes 1\nprint "hello"'))
    with pytest.warns(atlasasm.AtlasWarning) as caught:
        for _ in range(2 * FIRST_TRY):
            warning(), printing()
    assert len(caught) == capsys.readouterr().out.count("hello") == 2 * FIRST_TRY


ENDLESS = atlasasm.assemble("""
.param  again u32
.out    started u32[1]
.lanes  1
    stg.u32 started[0], again
@top:
    bra.ne.u32 again, 0, @top
""")


def test_a_timeout_stops_it(warm):
    kernel = native(ENDLESS, timeout=0.05)
    warm(lambda: kernel(again=0))
    assert outcome(kernel, again=1) == outcome(native(ENDLESS, timeout=0.05), again=1)


def test_ctrl_c_stops_it(warm):
    kernel, started, returned = native(ENDLESS, timeout=60), np.zeros(1, "u4"), threading.Event()
    warm(lambda: kernel(again=0, started=started))

    def interrupt():
        while not returned.wait(0.02):
            if started[0]:
                os.kill(os.getpid(), signal.SIGINT)
                return

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            kernel(again=1, started=started)
    finally:
        returned.set()
    (where,) = caught.value.args
    assert (where.kind, where.partly_written) == ("Interrupted", ("started",))
    assert kernel(again=0, started=started)[0] == 0


def test_threads_may_call_at_once(warm):
    kernel = native()
    warm(lambda: kernel(a=1, n=100, x=X))
    with ThreadPoolExecutor(4) as threads:
        totals = threads.map(lambda a: int(kernel(a=a, n=100, x=X * a).total[0]), range(1, 2000))
    assert set(totals) == {X.sum()}


def test_it_keeps_no_array_alive_and_counts_references_right(warm):
    kernel, given = native(), usual()
    warm(lambda: kernel(**given))
    before = [sys.getrefcount(value) for value in (given["x"], given["y"], X.dtype)]
    for _ in range(100):
        kernel(**given)
    assert [sys.getrefcount(value) for value in (given["x"], given["y"], X.dtype)] == before
    references = [weakref.ref(x) for x in given.values() if isinstance(x, np.ndarray)]
    given.clear()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_python_kernel_checks_its_positions_and_what_it_captured(warm):
    step = 1

    @atlasasm.lang.kernel(engine="native")
    def shift(x: In[u32, "n"], y: Out[u32, "n"]):  # noqa: F821
        y[global_id()] = x[global_id()] + step

    y = X.copy()
    warm(lambda: (shift[2, 50](X, y), shift[2, 50](X + 1, y=y), shift[2, 50](y=y, x=X + 2)))
    assert np.array_equal(y, X + 3)
    shift[2, 50](X, y=y)
    with pytest.raises(atlasasm.AtlasError, match="x is given twice"):
        shift[2, 50](X, x=y)
    step = 2
    with pytest.raises(atlasasm.AssemblyError, match="step"):
        shift[2, 50](X, y=y)


@pytest.fixture(scope="module")
def scale(tmp_path_factory):
    require_nvrtc()
    (path := tmp_path_factory.mktemp("cuda") / "scale.cu").write_text(CUDA)
    return atlasasm.load(path)


def floats(**changes):
    arrays = {"x": X.astype("f4"), "y": np.zeros(100, "f4"), "same": np.zeros(8, "u1").view("u8")}
    return [*({"n": 100, "a": 2.5, **arrays} | changes).values()]


def shifted(distance):
    both = np.arange(300, dtype="f4")
    return floats(n=1, x=both[100:200], y=both[100 + distance :][:100])


@pytest.mark.parametrize("first", [floats, lambda: shifted(0)], ids=["apart", "in place"])
def test_a_cuda_call_gives_what_a_first_call_does(scale, first, warm, prepares):
    changes = [
        floats,
        lambda: floats(n=np.int32(50), a=np.float32(-1)),
        lambda: floats(n=101),
        lambda: floats(n=1 << 40),
        lambda: floats(x=X.copy()),
        lambda: floats(x=frozen(X.astype("f4"))),
        lambda: floats(y=frozen(X.astype("f4"))),
        lambda: floats(y=np.zeros(200, "f4")[::2]),
        lambda: floats(y=None),
        lambda: floats(same=unaligned(np.zeros(1, "u8"))),
        lambda: floats()[:-1],
        *(lambda distance=distance: shifted(distance) for distance in (0, 1, -99, 100)),
    ]
    kernel = native(scale, threads=1)
    warm(lambda: kernel[2, 64](*first()))
    for make in changes:
        for given in (make, first):
            assert outcome(kernel[2, 64], *given()) == outcome(
                native(scale, threads=1)[2, 64], *given()
            )
    prepares.clear()
    kernel[2, 64](*first())
    assert not prepares
