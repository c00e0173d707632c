"""The options that the commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import click

from atlasasm.runtime.errors import suggestion
from atlasasm.support.diagnostics import OFF_BY_DEFAULT, WARNINGS, Diagnostic
from atlasasm.support.errors import AssemblyError
from atlasasm.support.version import VERSION

HELP_OPTIONS = ["-h", "--help"]

_Callback = Callable[..., Any]
_Decorator = Callable[[_Callback], _Callback]


def combine(*options: _Decorator) -> _Decorator:
    """One decorator that adds several options. The help lists them in this order."""

    def add(callback: _Callback) -> _Callback:
        for option in reversed(options):
            callback = option(callback)
        return callback

    return add


def bundle(name: str, make: _Callback) -> _Decorator:
    """Pass the options that are parameters of `make` as one argument, `name=make(...)`."""

    def wrap(callback: _Callback) -> _Callback:
        @functools.wraps(callback)
        def with_bundle(**given: Any) -> Any:
            taken = {field: given.pop(field) for field in inspect.signature(make).parameters}
            return callback(**{name: make(**taken)}, **given)

        return with_bundle

    return wrap


class WarningPolicy(NamedTuple):
    """What the `-W` options ask for."""

    nowarn: frozenset[str] = frozenset()
    as_errors: bool = False
    refused: frozenset[str] = frozenset()  # those of `nowarn` that a `-Wno-` turned off

    def apply(self, warnings: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        """The warnings to show. Under `-Werror`, any one raises an `AssemblyError`."""
        kept = tuple(warning for warning in warnings if warning.kind not in self.nowarn)
        if kept and self.as_errors:
            raise AssemblyError(replace(warning, severity="error") for warning in kept)
        return kept


def parse_defines(_: click.Context, __: click.Parameter, texts: Iterable[str]) -> dict[str, str]:
    defines = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not name.isidentifier() or (equals and not value):
            raise click.BadParameter(f"{text!r} is not of the form NAME or NAME=VALUE")
        defines[name] = value or "1"
    return defines


def parse_warnings(_: click.Context, __: click.Parameter, words: Iterable[str]) -> WarningPolicy:
    wanted: dict[str, bool | None] = dict.fromkeys(WARNINGS, True)
    wanted |= dict.fromkeys((*OFF_BY_DEFAULT, "error"))
    for word in words:
        name = word.removeprefix("no-")
        if name == "all":
            wanted |= dict.fromkeys(WARNINGS, name == word)
        elif name in wanted:
            wanted[name] = name == word
        else:
            advice = suggestion(name, wanted) or f"there are {', '.join(WARNINGS)}"
            raise click.BadParameter(f"no warning is named {name!r}; {advice}")
    nowarn = frozenset(name for name in WARNINGS if not wanted[name])
    refused = frozenset(name for name in nowarn if wanted[name] is False)
    return WarningPolicy(nowarn, bool(wanted["error"]), refused)


def repeatable(flag: str, name: str, metavar: str, help_: str, **settings: Any) -> Any:
    return click.option(flag, name, multiple=True, metavar=metavar, help=help_, **settings)


source_options = combine(
    repeatable("-I", "include_dirs", "DIR", "Look for included files in DIR."),
    repeatable(
        "-D",
        "defines",
        "NAME[=VALUE]",
        "Define a constant, overriding its .equ, or a C++ macro; VALUE defaults to 1.",
        callback=parse_defines,
    ),
    repeatable(
        "-W",
        "warning_policy",
        "no-NAME|error",
        "Turn off the warning NAME, or make warnings errors.",
        callback=parse_warnings,
    ),
)
cuda_options = combine(
    click.option("-G", "debug", is_flag=True, help="Compile CUDA C++ unoptimised, for debugging."),
    repeatable(
        "--cuda-flags", "cuda_flags", "FLAGS", "Compile CUDA C++ with FLAGS, such as -arch=sm_90."
    ),
)
library_options = combine(
    repeatable("-l", "libraries", "NAME", "Link what is needed from the library NAME."),
    repeatable("-L", "library_dirs", "DIR", "Look for libraries in DIR."),
)
opt_option = click.option(
    "-O",
    "opt",
    type=click.IntRange(min=0),
    default=1,
    metavar="LEVEL",
    help="-O0 turns the optional passes off.",
)
version_option = click.version_option(VERSION, message="%(prog)s %(version)s")
