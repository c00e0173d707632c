"""The options that atlas-dbg and `atlas-cuda --debug` share. Importing this must stay quick."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import click

from atlasasm.support.errors import AtlasError

from ..options import combine
from ..run.options import parse_size

_MAX_SCRIPT_BYTES = 16 << 20
_LAUNCH_NAME = re.compile(r"(.*?[^:\s])(?::([0-9]{1,18}))?")

script_options = combine(
    click.option(
        "-x",
        "--script",
        "scripts",
        multiple=True,
        metavar="SCRIPT",
        help="Run the commands in SCRIPT.",
    ),
    click.option(
        "-e", "--execute", "commands", multiple=True, metavar="COMMAND", help="Run this command."
    ),
    click.option(
        "--history",
        metavar="SIZE",
        callback=parse_size,
        help="Keep at most SIZE for going back; 512M by default.",
    ),
)


class InOrder(click.Command):
    """Records the order in which `-x` and `-e` were given, which click does not keep."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta["order"] = [parameter.name for parameter in order]
        return super().parse_args(ctx, args)


class ScriptLine(NamedTuple):
    text: str
    location: str | None = None  # FILE:LINE, if it comes from a script


def read_script(path: str) -> list[ScriptLine]:
    from atlasasm.tools.datafiles.numerals import decode_text

    try:
        with open(path, "rb") as stream:
            data = stream.read(_MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise AtlasError("FileError", f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_SCRIPT_BYTES:
        raise AtlasError("LimitExceeded", f"{path} is larger than {_MAX_SCRIPT_BYTES >> 20} MiB")
    texts = decode_text(data).split("\n")
    return [ScriptLine(text, f"{path}:{number}") for number, text in enumerate(texts, 1)]


def script_lines(scripts: Sequence[str], commands: Sequence[str]) -> list[ScriptLine]:
    """Those of `-x` and `-e`, for a command that is `InOrder`."""
    given = {"scripts": iter(scripts), "commands": iter(commands)}
    lines: list[ScriptLine] = []
    for name in click.get_current_context().meta["order"]:
        if name in given:
            word = next(given[name])
            lines += read_script(word) if name == "scripts" else [ScriptLine(word)]
    return lines


class LaunchName(NamedTuple):
    """`KERNEL:N` is the Nth launch of a kernel, and `KERNEL` is any."""

    kernel: str
    number: int | None = None

    @classmethod
    def parse(cls, text: str) -> "LaunchName":
        match = _LAUNCH_NAME.fullmatch(text.strip())
        if not match or text.strip().isdigit() or re.search(r"(?<!:):(?!:)", match[1]):
            raise click.UsageError(f"a launch is KERNEL or KERNEL:N, not `{text}`")
        if match[2] and not int(match[2]):
            raise click.UsageError("a kernel's launches count from 1")
        return cls(match[1], int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"{self.kernel}:{self.number}" if self.number else self.kernel

    @property
    def text(self) -> str:
        which = f"launch {self.number}" if self.number else "a launch"
        return f"{which} of {self.kernel}"


ANY_LAUNCH = LaunchName("*")
