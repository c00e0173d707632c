"""Runs pytest on small suites. One run holds many cases, since each takes a second to start."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from helpers.terminal import terminal
from helpers.tools import link_with_nvcc, require_module

KERNELS = """
import numpy as np
import atlasasm

_store = atlasasm.compile(atlasasm.assemble(
    ".param to u32\\n.inout y u32[2]\\n.lanes 2\\nmul.u32 r0, %gid, to\\nstg.u32 y[r0], 1"
))
_divide = atlasasm.compile(atlasasm.assemble(".param x f32\\ndiv.f32 r0, x, x"))

def fine(): _store(to=1, y=np.zeros(2, "u4"))
def race(): _store(to=0, y=np.zeros(2, "u4"))
def overrun(): _store(to=2, y=np.zeros(2, "u4"))
def nan(): _divide(x=0)
"""
SUITE = """
import contextlib, threading, unittest
import pytest
import atlasasm
from kernels import fine, nan, overrun, race

@pytest.fixture
def before(): race()

@pytest.fixture
def after():
    yield
    race()

def test_fine(): fine(), nan()
def test_race(): race()
def test_same_race_again(): race()
def test_fault(): overrun()
def test_setup(before): pass
def test_teardown(after): pass

def test_swallowed():
    with contextlib.suppress(BaseException):
        race()
        raise KeyError

def test_thread():
    (thread := threading.Thread(target=race)).start()
    thread.join()

def test_assertion():
    race()
    assert 1 == 2

def test_skipped():
    race()
    pytest.skip()

@pytest.mark.xfail(strict=True, raises=atlasasm.CheckError)
def test_expected(): race()

@pytest.mark.atlas_nocheck
def test_exempt(before): race()

@pytest.mark.atlas_nocheck("race")
def test_exempt_kind(): race()

@pytest.mark.atlas_nocheck("lockstep")
def test_other_kind(): race()

@pytest.mark.atlas_nocheck("races")
def test_bad_marker(): pass

def test_own_block():
    with atlasasm.checking(raises=False) as check:
        race()
    assert check.findings

class Old(unittest.TestCase):
    def test_old_fine(self): fine()
    def test_old_race(self): race()
    def test_old_fault(self): overrun()
    def test_old_assertion(self): race(), self.assertEqual(1, 2)
"""
RACE = "stg.u32 y[r0], 1\n"


def run_pytest(folder, *options, **files):
    for name, text in {"kernels": KERNELS, **files}.items():
        (folder / f"{name}.py").write_text(text)
    # Other plugins take longer to load than the tests to run.
    plugins = ["-p", "atlasasm", *["-p", "xdist"] * ("-n" in options)]
    command = [sys.executable, "-m", "pytest", *plugins, "--junit-xml=out.xml", *options]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


def outcomes(folder):
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return {
        case.get("name").removeprefix("test_"): (case[0].tag, case[0].text) if len(case) else None
        for case in cases
    }


@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["plain", "xdist"])
def test_a_finding_fails_the_test_that_made_it(tmp_path, options):
    done = run_pytest(tmp_path, "--atlas-check", "--strict-markers", *options, test_it=SUITE)
    found = outcomes(tmp_path)
    passed = {name for name, outcome in found.items() if outcome is None}
    assert passed == {"fine", "exempt", "exempt_kind", "own_block", "old_fine"}, done.stdout
    for name in ("race", "same_race_again", "swallowed", "thread", "skipped", "other_kind"):
        assert found[name][0] == "failure" and RACE in found[name][1]
    assert found["old_race"][1].startswith("1 finding: race at <source>:5\n")
    for name in ("setup", "teardown"):
        assert found[name][0] == "error" and RACE in found[name][1]
    assert found["expected"][0] == "skipped"
    assert "no finding is named 'races'; did you mean" in found["bad_marker"][1]
    assert "1 == 2" in found["assertion"][1] and "1 != 2" in found["old_assertion"][1]
    assert done.stdout.count(" Captured atlas-check call ") == 2
    for name in ("fault", "old_fault"):
        assert "[BufferOutOfBounds]" in found[name][1] and "def overrun" in found[name][1]
        assert "atlasasm/" not in found[name][1]
    assert ": the GPU is emulated, and every launch is checked\n" in done.stdout
    assert "\natlas-check: checked 18 launches\n" in done.stdout and done.returncode == 1


def test_findings_outside_the_tests_fail_the_run(tmp_path):
    files = {"conftest": "import kernels\nkernels.race()", "test_fine": "def test_it(): pass"}
    done = run_pytest(tmp_path, "--atlas-check", **files)
    assert "findings outside the tests" in done.stdout and RACE in done.stdout
    assert "1 passed" in done.stdout and done.returncode == 1
    done = run_pytest(tmp_path, "--atlas-check", conftest="", test_bad=files["conftest"])
    assert "ERROR collecting test_bad.py" in done.stdout and RACE in done.stdout


def test_the_settings_may_be_in_an_ini_file(tmp_path):
    settings = "[pytest]\natlas_check = true\natlas_check_on = nan\natlas_check_off = race"
    (tmp_path / "pytest.ini").write_text(settings)
    run_pytest(tmp_path, "-k", "test_fine or test_race", test_it=SUITE)
    found = outcomes(tmp_path)
    assert found["race"] is None and "[-Wnan]" in found["fine"][1]
    done = run_pytest(tmp_path, "-o", "atlas_check_off=nothing")
    assert "no finding is named 'nothing'" in done.stderr and done.returncode == 4


def test_without_an_option_it_does_nothing(tmp_path):
    test = """import sys, pytest
@pytest.mark.atlas_nocheck
def test_it():
    assert {x for x in sys.modules if x.startswith(("atlasasm", "numpy"))} == {
        "atlasasm", "atlasasm.support", "atlasasm.support.version",
        "atlasasm.testing", "atlasasm.testing.plugin"}"""
    done = run_pytest(tmp_path, "--strict-markers", "-W", "error", test_it=test)
    assert done.returncode == 0 and "emulated" not in done.stdout, done.stdout


def test_an_installed_package_is_not_rewritten_as_a_plugin(tmp_path):
    """An editable install lists no files, so stand in for a usual one."""
    (info := tmp_path / "usual-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: usual\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pytest11]\natlasasm = atlasasm.testing.plugin\n")
    (info / "RECORD").write_text("atlasasm/__init__.py,,\n")
    (tmp_path / "test_it.py").write_text(
        "from atlasasm.isa import types\ndef test_it(): assert '@pytest_ar' not in vars(types)"
    )
    script = "import atlasasm, pytest; raise SystemExit(pytest.main())"
    command = [sys.executable, "-c", script, "-W", "error", "-p", "no:asyncio"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_numba_has_a_gpu_before_conftest_is_imported(tmp_path):
    require_module("numba_cuda")
    conftest = """from numba import cuda
assert cuda.is_available()
@cuda.jit
def add(x, y): y[cuda.grid(1)] += x[cuda.grid(1)]"""
    test = """import numpy as np, pytest
from numba import cuda
from conftest import add
@pytest.fixture(scope="module")
def new(): return cuda.device_array(4)
@pytest.fixture(scope="module")
def ones(): return cuda.to_device(np.ones(4))
def test_written(new, ones): add[1, 4](ones, np.ones(4))
def test_unwritten(new, ones): add[1, 4](ones, new)"""
    done = run_pytest(tmp_path, "--atlas-check", conftest=conftest, test_it=test)
    found = outcomes(tmp_path)
    assert found["written"] is None and "[-Wunwritten-global]" in found["unwritten"][1], done.stdout


PROGRAM = """
__global__ void fill(int *y, int step) { y[threadIdx.x * step] = 1; }
int main(int, char **words) {
    int *y;
    cudaMalloc(&y, 8);
    fill<<<1, 2>>>(y, words[1][0] == 'r' ? 0 : words[1][0] == 'o' ? 2 : 1);
    cudaFree(y);
    if (words[1][0] == 't') cudaFree(y);
}
"""


def test_executables_that_tests_start_are_served_and_checked(tmp_path):
    (tmp_path / "main.cu").write_text(PROGRAM)
    link_with_nvcc("-arch=compute_80", "-lineinfo", "main.cu", cwd=tmp_path)
    test = """import subprocess, pytest
@pytest.mark.parametrize("case", ["fine", "race", "overrun", "twice"])
def test_it(case): subprocess.run(["./a.out", case], check=True)
@pytest.mark.atlas_allow_faults
def test_allowed(): subprocess.run(["./a.out", "overrun"], check=True)
@pytest.mark.atlas_nocheck
def test_unchecked(): subprocess.run(["./a.out", "overrun"], check=True)"""
    done = run_pytest(tmp_path, "--atlas-check", "-n", "1", test_it=test)
    found = outcomes(tmp_path)
    assert found["it[fine]"] is None, done.stdout
    assert "main.cu:2" in found["it[race]"][1] and "[-Wrace]" in found["it[race]"][1]
    assert "[BufferOutOfBounds]" in found["it[overrun]"][1] and "cudaFree" in found["it[twice]"][1]
    assert found["allowed"] is None and "[BufferOutOfBounds]" in found["unchecked"][1]
    done = run_pytest(tmp_path, "--atlas", "--strict-markers", "-rP")
    failed = {name: outcome[1] for name, outcome in outcomes(tmp_path).items() if outcome}
    assert failed.keys() == {"it[overrun]", "unchecked"}, done.stdout
    assert all(x.startswith("main.cu:2") and "atlas_allow_faults" in x for x in failed.values())
    assert "[BufferOutOfBounds]" in done.stdout.partition(" PASSES ")[2]


def test_pdb_opens_the_debugger_on_a_fault_and_its_own_on_the_rest(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "test_it.py").write_text(SUITE)
    tests = " ".join(f"test_it.py::test_{x}" for x in ("fault", "race", "assertion"))
    with terminal(f"pytest --atlas-check --pdb {tests}", tmp_path) as shown:
        shown.wait_for("entering the Atlas debugger", "(atlas)")
        shown.type("why r0", "Enter")
        shown.wait_for("r0 = 2  by mul.u32")
        shown.type("quit", "Enter")
        shown.wait_for("assert 1 == 2", "(Pdb)")
        shown.type("continue", "Enter")
        shown.wait_for("3 failed", "status 1")
