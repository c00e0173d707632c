"""Tuning from Python. The caller must see one launch, and the default's bits."""

import pickle
import signal
from runpy import run_path

import numpy as np
import pytest

import atlasasm
from atlasasm.engines.cpu import tuned
from atlasasm.engines.cpu.engine import NativeEngine
from atlasasm.engines.tuning import search
from atlasasm.engines.tuning.trials import Trials
from helpers.tools import ROOT, require_module
from helpers.tuning import timings  # noqa: F401

pytestmark = pytest.mark.usefixtures("timings")

AMPLE = 1000
INCREMENT = """
.inout x u32[n]
.lanes n
.stream n
    ldg.u32 r0, x[%gid]
    add.u32 r0, r0, 1
    stg.u32 x[%gid], r0
"""


def compiled(source=INCREMENT, **options):
    return atlasasm.compile(atlasasm.assemble(source), **options)


def called(kernel, n=300):
    x = np.arange(n, dtype=np.uint32)
    kernel(x=x)
    assert x.tolist() == list(range(1, n + 1))
    return kernel.tuning


@pytest.fixture
def widths(monkeypatch):
    """The width that was asked for, each time that code is loaded."""
    asked, build = [], NativeEngine.build

    def recording(self, launch, settings, *rest):
        asked.append(settings.width)
        return build(self, launch, settings, *rest)

    monkeypatch.setattr(NativeEngine, "build", recording)
    return asked


def test_the_winner_runs_once_and_later_runs_use_it(widths):
    kernel = compiled(tune=AMPLE)
    assert kernel.tuning is None
    found = called(kernel)
    assert (found.outcome, found.settings, found.speed_up) == ("faster", (8, 0, 0), 2)
    assert (found.tried, found.is_complete, found.is_kept) == (2, True, True)
    assert called(kernel) == found
    assert widths == [0, 8, 8]
    for options in ({"engine": "native"}, {"tune": True}):
        widths.clear()
        assert (called(compiled(**options)), widths) == (found, [8])
    assert called(pickle.loads(pickle.dumps(kernel))) == found
    widths.clear()
    assert (called(compiled(engine="native", tune=False)), widths) == (None, [0])
    assert tuned.forget_all() == 1
    assert called(compiled(engine="native")) is None


def test_a_launch_of_another_size_is_searched_again():
    assert [called(compiled(tune=AMPLE), n).lanes for n in (300, 600, 3000)] == [300, 300, 3000]


def test_each_processor_has_its_own_result(monkeypatch):
    found = called(compiled(tune=AMPLE))
    with monkeypatch.context() as patch:
        patch.setattr("atlasasm.targets.llvm.toolchain.fingerprint", lambda: "another")
        assert called(compiled(engine="native")) is None
        assert called(compiled(tune=AMPLE), 400).lanes == 400
    assert list(tuned.kept_results()) == [found]


def test_a_small_gain_keeps_the_default(timings):  # noqa: F811
    timings[8] = 0.97
    found = called(compiled(tune=AMPLE))
    assert (found.outcome, found.settings, found.speed_up) == ("no-gain", (0, 0, 0), 1)


@pytest.mark.parametrize(
    ("turns", "is_clear"),
    [
        ([(10, 9)] * 7 + [(10, 30)], True),
        ([(10, 5)] + [(10, 10)] * 7, False),
        ([(9, 9)] + [(20, 10)] * 7, False),
        ([(10, 8)] * 5 + [(10, 11)] * 3, False),
    ],
)
def test_noise_is_no_gain(turns, is_clear):
    assert search.is_clear_gain(turns) == is_clear


def test_settings_that_give_the_same_code_are_one_version(monkeypatch, widths):
    monkeypatch.setattr(search, "_VALUES", {"width": (8, 16)})
    kernel = compiled(f"{INCREMENT}warp.add.u32 r1, r0, -1\nstg.u32 x[%gid], r1", tune=AMPLE)
    kernel(x=np.zeros(64, np.uint32))
    assert (kernel.tuning.tried, set(widths)) == (1, {0})


def test_a_search_that_ran_out_of_time_is_repeated_with_more(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(search, "_TURN_SECONDS", AMPLE)
        cut_short = called(compiled(tune=AMPLE))
    assert (cut_short.tried, cut_short.is_complete) == (1, False)
    assert "before the time ran out" in str(cut_short)
    assert called(compiled(tune=AMPLE)) == cut_short
    assert called(compiled(tune=2 * AMPLE)).outcome == "faster"


def test_such_a_search_leaves_an_earlier_winner(monkeypatch, widths):
    winner = called(compiled(tune=AMPLE))
    monkeypatch.setattr(search, "_TURN_SECONDS", AMPLE)
    assert not called(compiled(tune=AMPLE), 3000).is_kept
    assert (list(tuned.kept_results()), widths[-1]) == ([winner], 8)


def test_without_a_cache_this_process_uses_the_winner(monkeypatch, widths):
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    assert (called(compiled(tune=AMPLE)).is_kept, widths[-1]) == (False, 8)


def test_variables_pools_r_and_prints_see_one_launch(capsys):
    program = atlasasm.assemble("""
        .var total u32[1]
        .param pool u64
        .lanes 16
        atom.add.u32 _, total[0], 1
        cvt.u32.u64 r1, %gid
        mul.u64 r2, %gid, 4
        pool.load.u32 r0, pool, r2
        add.u32 r0, r0, 5
        pool.store.u32 pool, r2, r0
        res.accum 3, 1.0
        print "%u\\n", r1
    """)
    backend = atlasasm.Backend(tune=AMPLE)
    pool, kernel = backend.allocate_pool(64), atlasasm.compile(program, backend=backend)
    kernel(pool=pool)
    assert kernel.tuning.outcome == "faster"
    assert (program.variables["total"][0], backend.resonance[3]) == (16, 16)
    assert backend.pool_view(pool, "u32").tolist() == [5] * 16
    assert capsys.readouterr().out.split() == [str(lane) for lane in range(16)]


def test_the_copies_overlap_as_the_arrays_do():
    require_module("cuda")
    source = """__global__ void twice(int *a, int *b) {
        a[threadIdx.x + 1] += 1;
        if (b[threadIdx.x] != 1) __trap();
    }"""
    kernel, x = compiled(source, tune=AMPLE), np.zeros(65, np.int32)
    kernel[1, 64](x, x[1:])
    assert (kernel.tuning.outcome, x.tolist()) == ("faster", [0] + [1] * 64)


def test_a_result_that_depends_on_the_order_of_lanes_keeps_the_default(widths):
    source = """
        .out x u32[64]
        .out next u32[1]
        .lanes 64
        atom.add.u32 r0, next[0], 1
        atom.add.u32 r0, next[0], 1
        stg.u32 x[%gid], r0
    """
    kernel = compiled(source, tune=AMPLE)
    assert kernel().next.tolist() == [128]
    assert (kernel.tuning.outcome, widths[-1]) == ("different-bits", 0)


def test_after_a_fault_the_next_call_is_tuned():
    kernel = compiled(f"{INCREMENT}div.u32 r0, 1, r0\nstg.u32 x[%gid], r0", tune=AMPLE)
    with pytest.raises(atlasasm.Fault, match="DivisionByZero"):
        kernel(x=np.full(64, 2**32 - 1, np.uint32))
    assert (kernel.tuning.outcome, list(tuned.kept_results())) == ("fault", [])
    assert kernel(x=np.zeros(64, np.uint32)).tolist() == [1] * 64
    assert kernel.tuning.outcome == "faster"


def test_an_endless_kernel_meets_its_own_timeout():
    kernel = compiled("@again: bra @again", tune=AMPLE, timeout=0.01)
    with pytest.raises(atlasasm.Fault, match="Timeout"):
        kernel()
    assert (kernel.tuning.outcome, list(tuned.kept_results())) == ("too-long", [])


def test_copies_count_against_the_memory_limit():
    assert called(compiled(tune=AMPLE, memory_limit=1000)).outcome == "no-memory"


def test_ctrl_c_leaves_the_arrays_and_keeps_nothing(monkeypatch):
    kernel, x = compiled(tune=AMPLE), np.zeros(300, np.uint32)
    with monkeypatch.context() as patch:
        patch.setattr(Trials, "seconds", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            kernel(x=x)
    assert (x.any(), list(tuned.kept_results())) == (False, [])
    assert called(kernel).outcome == "faster"


def test_a_stream_is_tuned_on_its_first_chunk():
    kernel, x = compiled(tune=AMPLE), np.arange(1000, dtype=np.uint32)
    assert kernel.stream(x=x, chunk=256).tolist() == list(range(1, 1001))
    assert (kernel.tuning.outcome, kernel.tuning.lanes) == ("faster", 256)


def test_the_example_in_python():
    kernel = run_path(str(ROOT / "examples/tuning.py"))["cube_roots"]
    assert np.allclose(kernel(np.float32([8, 27, 1000])), [2, 3, 10])
    assert kernel.tuning.kernel == "cube_roots"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": 0}, "above 0, not 0"),
        ({"tune": "yes"}, "above 0, not 'yes'"),
        ({"tune": True, "engine": "vector"}, "only the engine native"),
        ({"tune": True, "opt": 0}, "nothing to tune"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(atlasasm.AtlasError, match=message):
        compiled(**options)
