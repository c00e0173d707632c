"""CUDA kernels whose threads wait for each other: locks, flags, lockstep and partial barriers."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm import Fault, LaunchConfig
from atlasasm.support.diagnostics import GPU_FINDINGS
from helpers.engines import Setup
from helpers.tools import require_module

require_module("nvidia")

SOURCE = Path(__file__).with_name("waiting.cu")
THREADS = np.tile(np.arange(96), 2)


def starting_with(*values):
    return np.pad(values, (0, len(THREADS) - len(values)))


EXPECTED = {
    "global_lock": starting_with(0, THREADS.sum()),
    "shared_lock": 24,
    "chain": 12 - THREADS // 8 + 4800,
    "warp_reduction": sum(range(96)),
    "warp_scan": 32 - THREADS % 32,
    "synchronised_scan": 32 - THREADS % 32,
    "named_barriers": np.where(THREADS < 64, 3 * (THREADS % 32 + 64) + 32_000, 0),
    "memory_barrier": np.where(THREADS < 90, (THREADS + 93) % 90, THREADS),
    "barrier_in_both_arms": np.where(THREADS % 3, 2, -2) * (95 - THREADS),
    "last_block": starting_with(0, 30, 5, 6),
    "timer": 1,
}
# They are slow to compile natively.
LARGE = ("shared_lock", "chain", "synchronised_scan", "named_barriers")


@pytest.fixture(scope="module")
def program():
    return atlasasm.load(SOURCE)


def launched(kernel):
    out = np.zeros(len(THREADS), np.int32)
    kernel[LaunchConfig(2, 96)](out)
    return out


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.scaled] * (x in LARGE)) for x in EXPECTED]
)
def test_the_native_engine_gives_a_gpus_result(program, name):
    out = launched(Setup("native").compile(program, name, timeout=60))
    np.testing.assert_array_equal(out, EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_checked_run_gives_it_too_and_finds_only_lockstep(program, name):
    check = atlasasm.Check(on=GPU_FINDINGS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", atlasasm.AtlasWarning)
        out = launched(Setup("vector").compile(program, name, timeout=60).observed(check))
    np.testing.assert_array_equal(out, EXPECTED[name])
    assert [x.kind for x in check.findings] == ["lockstep"] * name.startswith("warp_")
    if name == "warp_reduction":
        line = SOURCE.read_text().splitlines()[check.findings[0].line - 1]
        assert "the first that relies on lockstep" in line


@pytest.mark.parametrize("engine", ["vector", pytest.param("native", marks=pytest.mark.scaled)])
def test_lanes_that_never_meet_still_fault_beside_a_spin(program, engine):
    with pytest.raises(Fault, match=r"lane 3 never meets it \[WarpDivergence\]"):
        launched(Setup(engine).compile(program, "never_meeting", timeout=60))


def test_the_dry_run_lets_a_shuffle_pass_on_only_what_a_lane_has_acquired(program):
    out = launched(Setup("vector").compile(program, "relayed", timeout=60))
    np.testing.assert_array_equal(out, np.repeat([7, 8], 96) * (THREADS < 32))
    with pytest.raises(Fault, match="SharedMemoryRace"):
        launched(Setup("vector").compile(program, "shuffled_without_acquiring", timeout=60))
