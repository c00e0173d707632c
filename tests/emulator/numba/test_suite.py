"""A sample of numba-cuda's own tests. `tests/numba_suite.py` runs them all."""

import re

from helpers.tools import ROOT, require_module, run_command


def test_a_sample_of_numbas_own_tests_passes():
    require_module("numba_cuda")
    done = run_command("atlas-cuda", ROOT / "tests/numba_suite.py", "--every", 9)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 50
