"""atlas-build: build a program ahead of time, into a package for one target."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from atlasasm.engines.loading import check_instantiated, find_kernel
from atlasasm.isa.limits import MAX_BLOCK_LANES
from atlasasm.objects.link import build, read_input
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import suggestion
from atlasasm.support.diagnostics import printable
from atlasasm.support.errors import AtlasError
from atlasasm.targets.registry import find_target, plugins, targets
from atlasasm.targets.target import Target

from . import options, reporting
from .entry import run_command
from .output_files import identity_of
from .run.options import (
    extent_options,
    launch_config,
    parse_size,
    split_words,
    tune_seconds_option,
    tuning_budget,
)
from .workload_files import finding_workload, refuse_options

if TYPE_CHECKING:
    from atlasasm.targets.builtin import Processor


def _parse_block(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,30}(?:[,x] ?[0-9]{1,30}){0,2}", text):
        raise click.BadParameter(f"{text!r} is not one to three whole numbers, such as 16,16")
    block = (*map(int, re.split("[,x]", text)), 1, 1)[:3]
    if not 1 <= math.prod(block) <= MAX_BLOCK_LANES:
        raise click.BadParameter(f"a block has 1 to {MAX_BLOCK_LANES:,} lanes")
    return block


def _list_targets(context: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if is_wanted and not context.resilient_parsing:
        click.echo("\n".join(map(printable, _target_listing())))
        context.exit()


@click.command("atlas-build")
@click.argument("words", metavar="FILE... [NAME=VALUE]...", nargs=-1, required=True)
@click.option("--target", "target_name", metavar="TARGET", required=True, help="Build for TARGET.")
@click.option("-o", "--output", metavar="DIR", required=True, help="Write the package to DIR.")
@click.option("--cpu", metavar="NAME", help="Tune for this processor; for cuda, such as sm_90.")
@click.option(
    "--syntax", type=click.Choice(["att", "intel"]), help="Of x86 assembly; att is the default."
)
@click.option(
    "--sve-bits",
    type=click.Choice(["256", "512"]),
    help="Use SVE registers of this length in full. The code then runs at no other.",
)
@click.option(
    "--block",
    metavar="X[,Y[,Z]]",
    callback=_parse_block,
    help="Build for blocks of this shape, not for the kernel's own.",
)
@click.option("-k", "--kernel", metavar="NAME", help="Build only this kernel, or this workload.")
@options.opt_option
@click.option(
    "--tune",
    is_flag=True,
    help="Find the fastest code for the input that NAME=VALUE words give, as in atlas-run.",
)
@tune_seconds_option
@extent_options
@click.option(
    "--shared", metavar="BYTES", callback=parse_size, help="Tune with this dynamic shared memory."
)
@click.option(
    "--list-targets",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_targets,
    help="Show the targets, their capabilities and what works here, and exit.",
)
@options.source_options
@options.cuda_options
@options.library_options
@options.version_option
@options.bundle("budget", lambda tune, tune_seconds: tuning_budget(tune or None, tune_seconds))
@options.bundle("config", lambda grid, lanes, shared: launch_config(grid, lanes, None, shared))
def command(
    words: tuple[str, ...],
    target_name: str,
    output: str,
    cpu: str | None,
    syntax: str | None,
    sve_bits: str | None,
    block: tuple[int, int, int] | None,
    kernel: str | None,
    opt: int,
    budget: float | None,
    config: LaunchConfig,
    warning_policy: options.WarningPolicy,
    **linking: Any,
) -> None:
    """Link FILEs, and build their kernels into a package that needs no Python.

    A FILE is source, an object, a program or an archive; - is standard input. The package holds
    the code, a C header for each kernel, and a Makefile with a host example. NAME=VALUE,
    --grid, --lanes and --shared give the launch that --tune times.

    For a workload in a Python file, NAME=VALUE gives each argument: x=f32[4,100] is an array,
    a=f32 a scalar, and a=2.5 a fixed value.
    """
    from atlasasm.targets.aot.building import BuildRequest, build_package
    from atlasasm.targets.aot.program import override_warnings
    from atlasasm.targets.aot.writing import check_destination, write_package

    if output in ("", "-"):
        raise click.UsageError("a package is a folder, so -o needs the name of one")
    target = _target(target_name)
    processor = _processor(target, cpu, syntax, sve_bits)
    files, assignments = split_words(words, is_tuning=bool(budget))
    if budget:
        from .run.package_tuning import check_tunable

        check_tunable(target, processor, opt)
    elif config != LaunchConfig() or (
        assignments and not any(x.lower().endswith(".py") for x in files)
    ):
        raise click.UsageError("NAME=VALUE, --grid, --lanes and --shared are only for --tune")
    earlier = check_destination(output)
    inputs = list(map(read_input, files))
    sources = {given.name: given.data for given in inputs if isinstance(given.data, bytes)}
    paths = [*files, *linking["include_dirs"], *linking["library_dirs"]]
    request = BuildRequest(
        target, (), processor, block, bool(opt), sources, linking["defines"], paths
    )
    with finding_workload(inputs, kernel) as found:
        if found:
            from .workload_building import build_found

            refuse_options({"tune": budget, "block": block, **linking})
            contents, read = build_found(found, assignments, request, warning_policy)
            _check_inputs_are_kept(output, earlier, read)
            write_package(output, contents)
            return
        if assignments and not budget:
            raise click.UsageError("NAME=VALUE is only for --tune, or for a workload that -k names")
        linked = build(inputs, nowarn=warning_policy.nowarn, **linking)
    _check_inputs_are_kept(output, earlier, [*files, *linked.files_read])
    names = [*linked.kernels]
    if kernel is not None:
        linked, name = find_kernel(linked, kernel, "-k NAME")
        names = [name]
    if not names:
        check_instantiated(linked, None, "-k NAME")
        raise AtlasError("UndefinedName", "no input has a kernel, so there is nothing to build")
    tuners = {}
    if budget:
        from .run.package_tuning import PackageTuner

        name = names[0] if kernel else find_kernel(linked, None, "-k NAME")[1]
        tuners[name] = PackageTuner(processor, files, assignments, config, budget, warning_policy)
    warnings = list(linked.warnings)
    if block:
        warnings += [x for name in names for x in override_warnings(linked.kernels[name], block)]
    reporting.print_diagnostics(warning_policy.apply(warnings))

    sources |= {path: Path(path).read_bytes() for path in linked.files_read if os.path.isfile(path)}
    request = dataclasses.replace(request, kernels=names, sources=sources, tuners=tuners)
    write_package(output, build_package(linked, request))


def _check_inputs_are_kept(output: str, earlier: Iterable[str], inputs: Iterable[str]) -> None:
    replaced = {identity_of(os.path.join(output, path)) for path in earlier}
    for path in inputs:
        if identity_of(path) in replaced:
            raise click.UsageError(f"the package would replace {path}, which is also an input")


def _target(name: str) -> Target:
    target = find_target(name)
    if target is None:
        advice = suggestion(name, targets()) or "--list-targets shows them"
        raise click.BadParameter(f"no target is named {name!r}; {advice}", param_hint="--target")
    return target


def _processor(
    target: Target, cpu: str | None, syntax: str | None, sve_bits: str | None
) -> "Processor":
    from atlasasm.targets.builtin import BuiltInTarget, Processor

    if cpu is not None and not (isinstance(target, BuiltInTarget) and target.takes_cpu):
        raise click.UsageError(f"the target {target.name} takes no --cpu")
    processor = Processor()
    if isinstance(target, BuiltInTarget):
        target.check_buildable()
        try:
            processor = target.processor(cpu)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--cpu") from None
    if sve_bits:
        if target.name not in ("aarch64-sve", "aarch64-sve2"):
            raise click.UsageError("--sve-bits is for the targets aarch64-sve and aarch64-sve2")
        processor = processor._replace(level=f"{processor.level}-{sve_bits}")
    if syntax and not processor.level.startswith("x86"):
        raise click.UsageError(f"--syntax is for x86 assembly, which {target.name} does not write")
    return processor._replace(syntax=syntax) if syntax else processor


def _target_listing() -> Iterator[str]:
    from atlasasm.compiler.capabilities import CAPABILITIES
    from atlasasm.targets.builtin import BUILT_IN

    working, broken = plugins()
    known: dict[str, Target] = {**BUILT_IN, **working}
    matrix = []
    for name, target in known.items():
        answers = dict.fromkeys(target.capabilities, "yes")
        if name in BUILT_IN:
            answers |= dict.fromkeys(BUILT_IN[name].device_dependent, "device")
        matrix.append([name, *(answers.get(capability, "no") for capability in CAPABILITIES)])
    yield from _table([["target", *CAPABILITIES], *matrix])
    yield ""
    yield from _table([*CAPABILITIES.items(), ("device", "where the device has it")])
    yield ""
    rows = [(name, target.summary, _usability(target)) for name, target in known.items()]
    rows += [(name, "", f"is broken: {problem}") for name, problem in broken]
    yield from _table([("target", "code for", "on this machine it"), *rows])


def _usability(target: Target) -> str:
    from atlasasm.engines.packages import obstacle_to_running
    from atlasasm.targets.builtin import BuiltInTarget

    if not isinstance(target, BuiltInTarget):
        return "builds"
    if obstacle := target.obstacle_to_building():
        return f"does not build: {obstacle}"
    if obstacle := obstacle_to_running(target):
        return f"builds, but does not run: {obstacle}"
    return "builds and runs"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads only slow NumPy's import
    run_command(command)
