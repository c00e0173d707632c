"""The words and options of `atlas-run`. Importing this module must stay quick."""

import math
import os
import re
from collections.abc import Container, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import click

from atlasasm.isa.image import Image
from atlasasm.isa.types import Type
from atlasasm.runtime.config import TUNING_SECONDS, LaunchConfig
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError

from ..options import WarningPolicy, bundle, combine

_SIZE = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
_NUMBERED = re.compile(r"buf([0-9]{1,20})", re.IGNORECASE)


class Assignment(NamedTuple):
    """The `word` `NAME[:TYPE]=VALUE`. A numbered buffer, such as `buf3`, has a `handle`."""

    name: str
    type: Type | None
    value: str
    handle: int | None
    word: str


def parse_assignment(word: str) -> Assignment | None:
    """The assignment, or None for a word of another form, such as the path `./a=b.atl`.

    The name may be that of a struct's field, such as `box.width`.
    """
    target, equals, value = word.partition("=")
    name, colon, type_name = target.partition(":")
    if not equals or not all(map(str.isidentifier, name.split("."))):
        return None
    type_ = Type.__members__.get(type_name.lower())
    if colon and type_ is None:
        raise click.UsageError(
            f"{target}: no type is named {type_name!r}; use {listed(Type, 'or')}"
        )
    numbered = _NUMBERED.fullmatch(name)
    if numbered and int(numbered[1]) <= Type.u64.highest:
        return Assignment(f"buf{int(numbered[1])}", type_, value, int(numbered[1]), word)
    return Assignment(name, type_, value, None, word)


def with_declared_names(assignments: Iterable[Assignment], image: Image) -> list[Assignment]:
    """A word such as `buf1=...` makes no numbered buffer if the kernel declares that name."""
    signature, cuda = image.signature, image.kernel.cuda
    declared = {*signature.sizes, *(x.name for x in signature.parameters)}
    declared.update(x.name for x in signature.buffers)
    declared.update(x.spelling for x in (cuda.arguments if cuda else ()))
    return [declared_as(assignment, declared) for assignment in assignments]


def declared_as(assignment: Assignment, names: Container[str]) -> Assignment:
    name = re.split("[:=]", assignment.word)[0]
    return assignment._replace(name=name, handle=None) if name in names else assignment


def split_words(
    words: Iterable[str], *, is_tuning: bool = False
) -> tuple[list[str], list[Assignment]]:
    """Sort the positional words into the program's files and the kernel's arguments."""
    files: list[str] = []
    assignments: dict[str, Assignment] = {}
    for word in words:
        assignment = None if os.path.isfile(word) else parse_assignment(word)
        if assignment is None and word.startswith("="):
            raise click.UsageError("write NAME=VALUE with no space around the =")
        if is_tuning and re.fullmatch(r"[\d.]+", word) and not os.path.exists(word):
            raise click.UsageError(f"--tune takes no number: write --tune-seconds {word}")
        if assignment is None:
            files.append(word)
        elif assignments.setdefault(assignment.name, assignment) is not assignment:
            raise click.UsageError(f"{assignment.name} is given twice")
    if not files:
        raise click.UsageError("no program is given: name a FILE, or - for standard input")
    return files, list(assignments.values())


def _parse_axes(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,30}(?:[,x] ?\d{1,30}){0,2}", text.replace("_", "")):
        raise click.BadParameter(f"{text!r} is not one to three whole numbers, such as 16,16")
    return [int(axis) for axis in re.split("[,x]", text.replace("_", ""))]


def parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if match := _SIZE.fullmatch(text.replace("_", "")):
        size = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
        if match[2] or size.denominator == 1:
            return int(size)
    raise click.BadParameter(f"{text!r} is not a size, such as 4096, 64K, 512M or 1.5G")


def parse_seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if seconds > 0:
        return seconds
    raise click.BadParameter(f"{text!r} is not a number of seconds above 0")


def launch_config(grid: Any, lanes: Any, block: Any, shared: Any) -> LaunchConfig:
    try:
        return LaunchConfig(grid, block, lanes=lanes, shared=shared)
    except AtlasError as error:
        raise click.UsageError(error.message) from None


def config_options(config: LaunchConfig) -> dict[str, object]:
    """By the names of the options that make it."""
    return {name: getattr(config, name) for name in ("grid", "lanes", "block", "shared")}


_AXES: dict[str, Any] = {"metavar": "X[,Y[,Z]]", "callback": _parse_axes}

extent_options = combine(
    click.option("--grid", **_AXES, help="Launch this many blocks."),
    click.option("--lanes", **_AXES, help="Launch this many lanes."),
)
launch_options = combine(
    click.option("-k", "--kernel", metavar="NAME", help="Run this kernel or workload, not main."),
    extent_options,
    click.option("--block", **_AXES, help="Give each block this many lanes."),
    click.option(
        "--shared",
        metavar="BYTES",
        callback=parse_size,
        help="Set the size of dynamic shared memory, the array `shared`.",
    ),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        callback=parse_size,
        help="Stop buffers and pools at SIZE, such as 512M.",
    ),
    click.option(
        "--round",
        "rounding",
        is_flag=True,
        help="Convert .npy and .npz values to an array's type: floats round, integers must fit.",
    ),
    bundle("config", launch_config),
)


tune_seconds_option = click.option(
    "--tune-seconds",
    callback=parse_seconds,
    metavar="S",
    help=f"Tune for up to S seconds, not {TUNING_SECONDS:g}.",
)


def tuning_budget(tune: bool | None, tune_seconds: float | None) -> float | None:
    """The seconds to tune for, or None for no search."""
    if tune_seconds and tune is False:
        raise click.UsageError("--tune-seconds and --no-tune contradict each other")
    return tune_seconds or (TUNING_SECONDS if tune else None)


class ObserverOptions(NamedTuple):
    """The options, as given. An option that refines an observer also turns it on."""

    trace: bool
    trace_lanes: str | None
    trace_lines: str | None
    trace_file: str | None
    check: bool
    check_nan: bool
    check_gpu: bool
    check_every_block: bool
    profile: bool
    profile_html: str | None

    @property
    def is_enabled(self) -> bool:
        return any(value not in (None, False) for value in self)

    @property
    def checks(self) -> bool:
        return self.check or self.check_nan or self.check_gpu or self.check_every_block


_JOINED: dict[str, Any] = {  # a repeated option counts as one list
    "multiple": True,
    "callback": lambda _, __, parts: ",".join(parts) if parts else None,
}

observer_options = combine(
    click.option("--trace", is_flag=True, help="Print each step, with its lanes and values."),
    click.option(
        "--trace-lanes", metavar="GIDS", **_JOINED, help="Trace these lanes, such as 0-7,12."
    ),
    click.option("--trace-lines", metavar="LINES", **_JOINED, help="Trace these source lines."),
    click.option(
        "--trace-file", metavar="FILE", help="Trace to FILE: text, .jsonl, or .json for Perfetto."
    ),
    click.option("--check", is_flag=True, help="Find races and other silent bugs."),
    click.option("--check-nan", is_flag=True, help="Also find what makes a NaN or infinity."),
    click.option("--check-gpu", is_flag=True, help="Also find what would go wrong on a GPU."),
    click.option("--check-every-block", is_flag=True, help="Check repeated blocks too."),
    click.option("--profile", is_flag=True, help="Annotate the source with counts and times."),
    click.option("--profile-html", metavar="FILE", help="Write the profile as a page."),
    bundle("observe", ObserverOptions),
)


class StreamingFlags(NamedTuple):
    """The options, as given. Any of them turns streaming on."""

    stream: bool
    chunk: int | None
    pool: int | None
    cluster: str | None

    @property
    def is_enabled(self) -> bool:
        return self.stream or any(option is not None for option in self[1:])


def _parse_chunk(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    is_count = re.fullmatch(r"[\d_]+[kmg]?", text, re.IGNORECASE) and text.strip("0_kmgKMG")
    if is_count:
        return parse_size(context, option, text)
    raise click.BadParameter(f"{text!r} is not a length, such as 4096 or 64K; --pool takes bytes")


stream_options = combine(
    click.option(
        "--stream", is_flag=True, help="Run a .stream kernel or a workload chunk by chunk."
    ),
    click.option("--chunk", metavar="N", callback=_parse_chunk, help="Stream N at a time."),
    click.option(
        "--pool",
        metavar="SIZE",
        callback=parse_size,
        help="Stream through a pool of SIZE, such as 36K.",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Stream on a Dask scheduler, or on local:N."),
    bundle("streaming", StreamingFlags),
)


class RunOptions(NamedTuple):
    """All the options of `atlas-run` but those that say how to assemble and link."""

    outputs: Sequence[str]
    kernel: str | None
    config: LaunchConfig
    memory_limit: int | None
    rounding: bool
    engine: str
    threads: int | None
    timeout: float | None
    opt: int
    tune: bool | None
    tune_seconds: float | None
    as_json: bool
    explain: bool
    warning_policy: WarningPolicy
    observe: ObserverOptions
    streaming: StreamingFlags
