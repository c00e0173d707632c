"""Packages against the copies in stored/."""

import subprocess
from pathlib import Path

import pytest

import atlasasm
from atlasasm.engines.packages import obstacle_to_running
from atlasasm.targets.aot.layout import FORMAT_VERSION
from atlasasm.targets.builtin import BUILT_IN
from helpers.packages import built, require, unpack
from helpers.stored_packages import SAMPLE_TARGETS, STORED, current_copies
from helpers.tools import system_tool


def unpack_samples(version, folder):
    unpack(STORED / f"format-{version}.tar.xz", folder)


def test_an_example_builds_as_it_did(tmp_path):
    for name, text in current_copies(tmp_path).items():
        advice = "if that is meant, run: PYTHONPATH=tests python -m helpers.stored_packages"
        assert text == (STORED / name).read_text(), f"{name} has changed; {advice}"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("target", SAMPLE_TARGETS)
def test_a_package_of_each_format_opens_and_runs(tmp_path, version, target):
    unpack_samples(version, tmp_path)
    program = atlasasm.load(tmp_path / target)
    require(target, to_run=target in ("c", "opencl"))
    engine = "vector" if obstacle_to_running(BUILT_IN[target]) else "auto"
    histogram = atlasasm.compile(program, "histogram", engine=engine)
    assert histogram(x=[0, 3, 3] * 100, bins=4).tolist() == [100, 0, 0, 200]
    with pytest.raises(atlasasm.Fault, match=r"histogram.atl:9:5: error: counts\[9\] is outside"):
        histogram(x=[0, 9], bins=4)
    if target != "opencl":
        assert atlasasm.compile(program, "recursion", engine=engine)(x=[10]).tolist() == [55]


@pytest.mark.parametrize("order", [1, -1], ids=["old first", "new first"])
def test_headers_of_two_interface_versions_cannot_share_a_source_file(here, order):
    """One kernel's tables would fill the other version's structs."""
    unpack_samples(1, here)
    built("saxpy.atl", "c", "new")
    headers = ["c/codegen/c/histogram.h", "new/codegen/c/saxpy.h"][::order]
    Path("main.c").write_text("".join(f'#include "{header}"\n' for header in headers))
    done = subprocess.run([system_tool("gcc"), "-fsyntax-only", "main.c"], capture_output=True)
    assert done.returncode and b"built for another version of atlas-runtime.h" in done.stderr
