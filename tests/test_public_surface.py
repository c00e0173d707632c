"""What has been released stays. released.txt may gain words and lines, but never lose one."""

import importlib
import inspect
import tomllib

import pytest

import atlasasm
from atlasasm import lang, ops
from atlasasm.support.diagnostics import WARNINGS
from atlasasm.tools.editing import vocabulary
from helpers.tools import ROOT

# The rest of an `Instruction` is the toolchain's own.
INSTRUCTION = ("category", "is_control_flow", "is_memory_access", "is_pool_operation")


def parameters(function):
    """Each by name, with its place if it may be passed by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [f"{n}:{p.name}" if p.kind < p.VAR_POSITIONAL else p.name for n, p in enumerate(found)]


def surface():
    found = {"atlasasm.lang": lang.__all__, "warnings": list(WARNINGS)}
    found["language"] = [*vocabulary.DIRECTIVES, *vocabulary.SPECIALS, *vocabulary.stems()]
    found["atlasasm.Instruction"] = [x for x in INSTRUCTION if hasattr(atlasasm.Instruction, x)]
    for module in (atlasasm, ops):
        found[module.__name__] = module.__all__
        for name in set(module.__all__) - {"Instruction"}:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                members = [*vars(thing), *inspect.get_annotations(thing)]
                found[title] = sorted({x for x in members if not x.startswith("_")})
                for member in found[title]:
                    found[f"{title}.{member}()"] = parameters(getattr(thing, member, None))
            if name in (
                "Backend",
                "Channel",
                "Check",
                "LaunchConfig",
                "Trace",
            ) or not inspect.isclass(thing):
                found[f"{title}()"] = parameters(thing)
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    for name, entry in scripts.items():
        command = importlib.import_module(f"atlasasm.cli.{entry.partition(':')[2]}").command
        found[name] = [flag for each in command.params for flag in each.opts if flag[0] == "-"]
    return {name: set(words) for name, words in found.items() if words}


@pytest.fixture(scope="module")
def released():
    lines = map(str.split, (ROOT / "tests/released.txt").read_text().splitlines())
    return {name: set(words) for name, *words in lines}


def missing(wanted, present):
    lacking = {name: words - present.get(name, set()) for name, words in wanted.items()}
    return {name: words for name, words in lacking.items() if words}


def test_nothing_that_was_released_is_gone(released):
    assert missing(released, surface()) == {}


def test_all_that_is_public_is_recorded(released):
    assert missing(surface(), released) == {}, "add these to tests/released.txt"
