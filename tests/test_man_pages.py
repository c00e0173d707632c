import importlib
import re
import subprocess
import tomllib

import click
import pytest

from atlasasm.cli.options import HELP_OPTIONS
from helpers.tools import ROOT, system_tool

COMMANDS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def documented_options(name):
    page = (ROOT / "man" / f"{name}.1").read_text()
    section = re.search(r"^\.SH OPTIONS\n(.*?)^\.SH ", page, re.MULTILINE | re.DOTALL)[1]
    tags = " ".join(re.findall(r"^\.T[PQ].*\n(.*)", section, re.MULTILINE))
    plain = re.sub(r"\\f[BIRP]", " ", tags).replace("\\-", "-")
    return set(re.findall(r"(?<![\w-])(--[\w-]+|-\w)", plain))


def test_every_command_has_a_page_and_every_page_a_command():
    assert {page.stem for page in (ROOT / "man").iterdir()} == set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_lists_exactly_its_commands_options(name):
    command = importlib.import_module(f"atlasasm.cli.{COMMANDS[name].partition(':')[2]}").command
    parameters = command.get_params(click.Context(command, help_option_names=HELP_OPTIONS))
    options = (p for p in parameters if isinstance(p, click.Option))
    assert documented_options(name) == {s for p in options for s in (*p.opts, *p.secondary_opts)}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_formats_without_warnings(name):
    command = [system_tool("groff"), "-man", "-Tutf8", "-ww", ROOT / "man" / f"{name}.1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert name in done.stdout
