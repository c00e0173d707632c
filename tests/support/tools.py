"""Finding and running the commands and system tools."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))


def system_tool(name):
    """The tool's path. Without it the test skips, but fails in CI."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def run_command(name, *arguments, text=True, **options):
    """Run an installed command such as `atlas-as`, which must never show a traceback."""
    command = [SCRIPTS / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=text, timeout=120, **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    return done
