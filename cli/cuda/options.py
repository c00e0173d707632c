"""The options of `atlas-cuda`. Importing this module must stay quick."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import click

from ..debugger.options import LaunchName, script_lines, script_options
from ..options import WarningPolicy, bundle, combine, parse_defines, parse_warnings, repeatable
from ..run.options import parse_seconds, parse_size


class GpuOptions(NamedTuple):
    """How launches are run and watched. Python programs get these as JSON."""

    check: bool = False
    debug: bool = False
    profile: bool = False
    check_nan: bool = False
    check_gpu: bool = False
    check_every_block: bool = False
    nowarn: Sequence[str] = ()  # as in a `WarningPolicy`
    refused: Sequence[str] = ()
    profile_html: str | None = None
    kernels: Sequence[str] = ()  # these three are for a `LaunchFilter`
    launch_skip: int = 0
    launch_count: int | None = None
    breaks: Sequence[tuple[str, int | None]] = ()  # each is a `LaunchName`
    script: Sequence[tuple[str, str | None]] = ()  # each is a `ScriptLine`
    batch: bool = False
    history: int | None = None
    engine: str = "auto"
    threads: int | None = None
    timeout: float | None = None
    memory_limit: int | None = None

    @property
    def is_watching(self) -> bool:
        """Whether any option asks for a monitor."""
        return self.check or self.debug or self.profile

    @property
    def selects_launches(self) -> bool:
        return bool(self.kernels or self.launch_skip) or self.launch_count is not None

    @property
    def profiles_lines(self) -> bool:
        return self.profile and (self.selects_launches or self.profile_html is not None)


def _gpu_options(warning_policy: WarningPolicy, **values: Any) -> GpuOptions:
    """An option that refines a monitor also turns it on."""
    values["check"] |= values["check_nan"] or values["check_gpu"] or values["check_every_block"]
    values["breaks"] = [*map(LaunchName.parse, values["breaks"])]
    values["script"] = script_lines(values.pop("scripts"), values.pop("commands"))
    values["debug"] |= any(values[x] for x in ("breaks", "script", "batch"))
    values["debug"] |= values["history"] is not None
    if (path := values["profile_html"]) is not None:
        from ..run.outputs import check_writable

        if path in ("", "-"):
            raise click.UsageError("--profile-html needs the name of a file")
        check_writable(path)
        values |= {"profile": True, "profile_html": os.path.abspath(path)}
    nowarn, refused = sorted(warning_policy.nowarn), sorted(warning_policy.refused)
    given = GpuOptions(**values, nowarn=nowarn, refused=refused)
    if given.selects_launches and not given.is_watching:
        options = "--kernel, --launch-skip and --launch-count"
        raise click.UsageError(f"{options} choose launches for --check, --debug or --profile")
    return given


def _bundled(callback: Callable[..., Any]) -> Callable[..., Any]:
    names = {*GpuOptions._fields, "warning_policy", "scripts", "commands"}
    names -= {"nowarn", "refused", "script"}

    @functools.wraps(callback)
    def with_bundle(**values: Any) -> Any:
        return callback(given=_gpu_options(**{x: values.pop(x) for x in names}), **values)

    return with_bundle


gpu_options = combine(
    click.option("--check", is_flag=True, help="Find races and other silent bugs."),
    click.option("--debug", is_flag=True, help="Open the debugger at a fault or a finding."),
    click.option("--profile", is_flag=True, help="Show each kernel's time, and the copies."),
    click.option("--check-nan", is_flag=True, help="Also find what makes a NaN or infinity."),
    click.option("--check-gpu", is_flag=True, help="Also check Atlas kernels as CUDA's are."),
    click.option("--check-every-block", is_flag=True, help="Check repeated blocks too."),
    repeatable(
        "-W", "warning_policy", "no-NAME", "Turn off the finding NAME.", callback=parse_warnings
    ),
    click.option(
        "--profile-html", metavar="FILE", help="Write a profile of source lines as a page."
    ),
    click.option(
        "-k",
        "--kernel",
        "kernels",
        multiple=True,
        metavar="NAME",
        help="Check, debug or profile only this kernel; NAME may have * and ?.",
    ),
    click.option(
        "--launch-skip",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Pass over the first N of those launches.",
    ),
    click.option(
        "--launch-count", type=click.IntRange(min=1), metavar="N", help="Take only the next N."
    ),
    click.option(
        "--break",
        "breaks",
        multiple=True,
        metavar="KERNEL[:N]",
        help="Open the debugger at each launch of KERNEL, or at its Nth.",
    ),
    script_options,
    click.option("--batch", is_flag=True, help="Run the debugger's commands, with no prompt."),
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
    _bundled,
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
