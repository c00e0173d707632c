"""Building packages in this process, and C programs over them."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sysconfig
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

from atlasasm.cli import atlas_build, entry
from atlasasm.engines.packages import obstacle_to_running
from atlasasm.targets.aot import layout
from atlasasm.targets.builtin import BUILT_IN
from helpers.tools import ROOT, missing, system_tool

EXAMPLES = ROOT / "examples"
STRICT = ("-Wall", "-Wextra", "-Wshadow", "-Werror")


class Done(NamedTuple):
    status: int
    output: str
    errors: str


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A current folder that holds saxpy.atl."""
    shutil.copy(EXAMPLES / "saxpy.atl", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def atlas_build_command(*arguments):
    output, errors = io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
        pytest.raises(SystemExit) as stop,
    ):
        patch.setattr("sys.argv", ["atlas-build", *map(str, arguments)])
        entry.run_command(atlas_build.command)
    return Done(stop.value.code, output.getvalue(), errors.getvalue())


def built(source, target, folder, *options):
    done = atlas_build_command(source, "--target", target, "-o", folder, *options)
    assert done == (0, "", ""), done.errors
    return Path(folder)


def require(target, *, to_run=False):
    """Without what the target needs the test skips, but fails in CI."""
    known = BUILT_IN[target]
    if reason := known.obstacle_to_building() or (to_run and obstacle_to_running(known)):
        missing(reason)


def contents(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack(path, folder):
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())


def manifest_of(folder):
    return json.loads(Path(folder, layout.MANIFEST).read_bytes())


@contextlib.contextmanager
def editing_manifest(folder):
    """It gets a checksum that fits."""
    manifest = manifest_of(folder)
    yield manifest
    Path(folder, layout.MANIFEST).write_bytes(layout.sealed(manifest))


def output_of(tool, *arguments, **options):
    """Of a system tool or a program, which must succeed and warn of nothing."""
    command = [tool if isinstance(tool, Path) else system_tool(tool), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def cuda_headers():
    """The folder of cuda.h: the toolkit's, or that of NVIDIA's Python package for the runtime."""
    roots = os.environ.get("CUDA_HOME", "/usr/local/cuda"), sysconfig.get_path("purelib")
    for folder in (Path(roots[0], "include"), *Path(roots[1]).glob("nvidia/*/include")):
        if (folder / "cuda.h").exists():
            return folder
    return missing("cuda.h is not installed")


def shim_environment(code):
    from helpers import cuda_shim

    sources = sorted(code.glob("*.cu"))
    modules = [cuda_shim.compile_kernels(x.read_text(), Path(f"{x.stem}.so")) for x in sources]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": str(cuda_shim.library_folder()),
        cuda_shim.MODULE_VARIABLE: ":".join(str(module.resolve()) for module in modules),
    }
