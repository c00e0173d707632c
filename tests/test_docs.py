"""Runs what the docs show. Each page has a scratch folder that holds a copy of examples/."""

import linecache
import os
import re
import shutil
import subprocess
import sys

import pytest

from atlasasm.compiler.ir.parser import parse_ir
from atlasasm.compiler.ir.verifier import verify
from helpers.engines import OPENCL, C, require
from helpers.tools import ROOT, SCRIPTS, quick_scripts, require_module, system_tool

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = ROOT / "docs/architecture.md"
FENCED = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if re.search("^```(console|python)$", page.read_text(), re.M)]

ENGINES = {"targets.md": (C, OPENCL), "building.md": (C,)}  # whose tools a page needs
TOOLS = {
    "cuda-programs.md": ("nvcc",),
    "building.md": ("make", "cc"),
    "formats.md": ("nm",),
    "linking.md": ("ar",),
}
TOOLS |= {"program-debugging.md": ("nvcc",)}
MODULES = {
    "README.md": ("cuda",),
    "cuda.md": ("cuda",),
    "cuda-tutorial.md": ("cuda",),
    "python-debugging.md": ("cuda",),
    "frameworks.md": ("jax", "torch"),
    "numba.md": ("numba_cuda",),
    "running.md": ("PIL",),
    "testing.md": ("numba_cuda",),
    "triton.md": ("triton",),
    "streaming.md": ("dask", "distributed"),
}


def page_id(page):
    return page.name


def pattern_of(shown):
    """A line of `...` stands for any lines."""
    lines = (
        "(?:.*\n)*" if s.strip() == "..." else re.escape(s) + " *\n" for s in shown.splitlines()
    )
    return "".join(lines)


def run_session(text):
    """What stands after the debugger's prompt is typed in."""
    path = os.pathsep.join([str(quick_scripts()), str(SCRIPTS), os.environ["PATH"]])
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<!\\)\n", entry, maxsplit=1)
        printed = subprocess.run(
            ["bash", "-c", command],
            input="".join(re.findall(r"^\(atlas\)(.*\n)", shown, re.MULTILINE)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            env={**os.environ, "PATH": path, "COLUMNS": "80"},
        ).stdout
        pattern = pattern_of(shown)
        if re.search(r"\.cu\b", command):  # each release of NVRTC makes other instructions
            pattern = re.sub(r"(?<=step\\ )\d+", r"\\d+", pattern)
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize("page", RUNNABLE, ids=page_id)
def test_a_page_does_what_it_shows(page, tmp_path, monkeypatch):
    for setup in ENGINES.get(page.name, ()):
        require(setup)
    for tool in TOOLS.get(page.name, ()):
        system_tool(tool)
    for module in MODULES.get(page.name, ()):
        require_module(module)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, (language, name, text) in enumerate(FENCED.findall(page.read_text())):
        if name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        elif language == "console":
            run_session(text)
        elif language == "python":
            # As in a notebook, the source is kept, since a Python kernel is compiled from it.
            cell = f"<ipython-input-{number}-{page.stem}>"
            linecache.cache[cell] = len(text), None, text.splitlines(True), cell
            exec(compile(text, cell, "exec"), namespace)


def test_the_walk_throughs_add_an_instruction_and_a_pass(tmp_path):
    for folder in ("atlasasm", "tests", "grammar"):
        shutil.copytree(ROOT / folder, tmp_path / folder.replace("grammar", "atlasasm/grammar"))
    page = ARCHITECTURE.read_text()
    for _, name, text in FENCED.findall(page):
        if name:
            (tmp_path / name).write_text(text)
    for name, before, added in re.findall(r"(?m)^--- (\S+)\n (.*\n)\+(.*\n)", page):
        text = (tmp_path / name).read_text()
        assert text.count(before) == 1
        (tmp_path / name).write_text(text.replace(before, before + added))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    tests = ["-m", "pytest", "--budget", "full"]
    for arguments in (
        ["-c", "import atlasasm; atlasasm.assemble('andn.u8 r0, 3, 1')"],
        [*tests, "tests/engines/test_table.py", "-k", "(exact_result and i16) or no_form"],
        [*tests, "tests/compiler/test_passes.py", "-k", "cancel_differences or each_pass"],
    ):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)


def test_the_sample_of_the_ir_is_valid():
    blocks = (text for _, _, text in FENCED.findall(ARCHITECTURE.read_text()))
    (sample,) = (text for text in blocks if text.startswith("kernel double"))
    verify(kernel := parse_ir(sample))
    assert kernel.regions


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append((path, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    ("generator", "file"), [("instructions", "instructions.md"), ("chart", "speed.svg")]
)
def test_a_generated_file_is_current(generator, file):
    script = ROOT / "docs" / f"generate_{generator}.py"
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert printed.stdout == (ROOT / "docs" / file).read_text(), "run `make docs`"
