"""`--tune`, in atlas-run and atlas-build."""

import os

import pytest

from helpers.packages import atlas_build_command, manifest_of, require
from helpers.tuning import timings  # noqa: F401

pytestmark = pytest.mark.usefixtures("timings")

SAXPY = "saxpy.atl x=range:4 y=ones:4"
TUNE = "--tune-seconds 1000"
FOUND = "saxpy, 4 lanes: 2.00 times as fast with width 8: 500 ms, not 1 s (2 versions tried)"


def build(words):
    return atlas_build_command(*f"{words} -o package".split())


def test_a_result_is_shown_used_and_forgotten(run):
    assert run(f"{SAXPY} {TUNE} -o z=-") == (0, "1.0\n3.5\n6.0\n8.5\n", f"tuning: {FOUND}\n")
    assert f"  tuned        {FOUND}\n" in run("--info").out
    later = f"{SAXPY} --engine native --json"
    assert run(later).json["tuning"] == {
        "outcome": "faster",
        "width": 8,
        "unrolling": 0,
        "coarsening": 0,
        "default_seconds": 1,
        "seconds": 0.5,
        "tried": 2,
        "complete": True,
        "kept": True,
    }
    assert "tuning" not in run(f"{later} --no-tune").json
    assert run("--forget-tuning") == (0, "forgot 1 result of tuning\n", "")
    assert "tuning" not in run(later).json


def test_the_command_always_searches(run, timings):  # noqa: F811
    assert run(f"{SAXPY} {TUNE} --json").json["tuning"]["width"] == 8
    timings[8] = 2.0
    assert "nothing is clearly faster" in run(f"{SAXPY} {TUNE}").err
    assert run(f"{SAXPY} --engine native --json").json["tuning"]["width"] == 0


def test_it_says_if_the_cache_cannot_keep_the_result(run, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", "saxpy.atl")
    assert "later runs cannot use this" in run(f"{SAXPY} {TUNE}").err


@pytest.mark.parametrize(
    "option", ["--engine vector", "--check", "-O0", "--cluster local:1", "--no-tune"]
)
def test_what_cannot_be_tuned_is_a_usage_error(run, option):
    done = run(f"{SAXPY} {TUNE} {option}")
    assert (done.status, "tune" in done.err) == (2, True)


def test_seconds_after_tune_are_not_taken_for_a_file(run):
    assert "write --tune-seconds 5" in run(f"{SAXPY} --tune 5").err


def test_a_package_is_built_with_the_winner(run):
    require("native", to_run=True)
    assert build(f"{SAXPY} {TUNE} --target native") == (0, "", f"tuning: {FOUND}\n")
    (entry,) = manifest_of("package")["entry_points"]
    assert entry["tuning"] == {"width": 8, "unrolling": 0, "coarsening": 0}
    assert {"name": "choose-width", "width": 8} in entry["passes"]
    assert run("package x=2 y=1 -o z=-").out == "6.0\n"
    assert "atlas-build --tune" in run("package x=2 y=1 --tune").err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (f"{SAXPY} --target native", 2, "only for --tune"),
        (f"{SAXPY} --tune --target c", 2, "which c is not"),
        (f"{SAXPY} --tune --target native -O0", 2, "nothing to tune"),
        ("saxpy.atl --tune --target native", 1, "try atlas-build saxpy.atl --tune"),
        ("saxpy.atl x=zeros:0 y=zeros:0 --tune --target native", 1, "starts no lane"),
        (f"{SAXPY} {TUNE} --lanes 5 --target native", 3, "BufferOutOfBounds"),
    ],
)
def test_a_build_that_cannot_be_tuned(folder, words, status, message):
    require("native", to_run=True)
    done = build(words)
    assert (done.status, message in done.errors) == (status, True), done.errors
    assert not os.path.exists("package")


def test_code_for_another_processor_cannot_be_timed(folder):
    other = "x86-64-v3" if os.uname().machine == "aarch64" else "aarch64-neon"
    assert "--tune must run the code" in build(f"{SAXPY} --tune --target {other}").errors
