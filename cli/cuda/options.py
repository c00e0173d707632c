"""The options of `atlas-cuda`. Importing this module must stay quick."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from ..options import bundle, combine, parse_defines, repeatable
from ..run.options import parse_seconds, parse_size


class GpuOptions(NamedTuple):
    """How launches are run and watched. Python programs get these as JSON."""

    check: bool
    debug: bool
    profile: bool
    engine: str
    threads: int | None
    timeout: float | None
    memory_limit: int | None

    @property
    def is_watching(self) -> bool:
        """Whether any option asks for a monitor."""
        return self.check or self.debug or self.profile


gpu_options = combine(
    click.option("--check", is_flag=True, help="Find races and other silent bugs."),
    click.option("--debug", is_flag=True, help="Open the debugger on a launch."),
    click.option("--profile", is_flag=True, help="Annotate the source with counts and times."),
    click.option(
        "--engine",
        type=click.Choice(["auto", "native", "vector", "c"]),
        default="auto",
        help="What runs the kernels; auto is the default.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="Run native code on N threads, not on every core.",
    ),
    click.option(
        "--timeout", callback=parse_seconds, metavar="S", help="Stop a launch after S seconds."
    ),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        callback=parse_size,
        help="Give the GPU SIZE of memory, such as 512M.",
    ),
    bundle("given", GpuOptions),
)


class BuildOptions(NamedTuple):
    """How source files are built."""

    include_dirs: Sequence[str]
    macros: Mapping[str, str]
    host_libraries: Sequence[str]
    library_dirs: Sequence[str]
    cuda_flags: Sequence[str]
    unoptimised: bool


build_options = combine(
    repeatable("-I", "include_dirs", "DIR", "Look for headers in DIR."),
    repeatable("-D", "macros", "NAME[=VALUE]", "Define a macro.", callback=parse_defines),
    repeatable("-l", "host_libraries", "NAME", "Link the host's library NAME."),
    repeatable("-L", "library_dirs", "DIR", "Look for libraries in DIR."),
    repeatable("--cuda-flags", "cuda_flags", "FLAGS", "Give nvcc FLAGS, such as -rdc=true."),
    click.option("-G", "unoptimised", is_flag=True, help="Build unoptimised, as --debug does."),
    bundle("building", BuildOptions),
)
