"""Runs the commands of the workflow in docs/testing.md, but for the one that installs packages."""

import os
import re
import shutil
import subprocess
import textwrap
import tomllib

from helpers.tools import ROOT, SCRIPTS, require_module, system_tool

PAGE = (ROOT / "docs/testing.md").read_text()
FILES = dict(re.findall(r"^```\w+ (\S+)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))
STEPS = re.findall(
    r"(?m)^ {8}run: (?:\|\n)?(.*\n(?: {10}.*\n)*)", FILES[".github/workflows/cuda.yml"]
)
TRITON = """import numpy as np, triton, triton.language as tl

@triton.jit
def double(x, N: tl.constexpr):
    tl.store(x + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))

def test_double():
    double[(1,)](x := np.ones(128, "f4"), 128)
    assert (x == 2).all()
"""


def test_the_job_installs_extras_that_exist():
    (extras,) = re.findall(r"pip install '.*\[(.*)\]'", STEPS[0])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def test_the_job_passes_on_correct_code(tmp_path):
    for tool in ("cmake", "ctest", "g++", "nvcc"):
        system_tool(tool)
    for module in ("nvidia.cu13", "numba_cuda", "triton"):
        require_module(module)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "tests").mkdir()
    cleared = FILES["tests/test_total.py"].replace("device_array(1)", "to_device(np.zeros(1))")
    (tmp_path / "tests/test_total.py").write_text(cleared)
    (tmp_path / "tests/test_double.py").write_text(TRITON)
    (tmp_path / "CMakeLists.txt").write_text(FILES["CMakeLists.txt"])
    paths, variables = tmp_path / "paths", tmp_path / "variables"
    environment = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}", "RUNNER_TEMP": tmp_path}
    environment |= {"GITHUB_PATH": paths, "GITHUB_ENV": variables}
    printed = ""
    for step in STEPS[1:]:
        command = ["bash", "-ec", textwrap.dedent(step)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        printed += done.stdout + done.stderr
        assert done.returncode == 0, printed
        environment |= dict(x.split("=", 1) for x in variables.read_text().splitlines())
        environment["PATH"] = f"{paths.read_text().strip()}:{environment['PATH']}"
    assert "--check: no findings in 1 launch\n" in printed
    assert "atlas-check: checked 2 launches\n" in printed and "2 passed" in printed
