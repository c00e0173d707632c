"""`atlas-run FILE --help`: what the file's kernels take."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from atlasasm.engines.loading import find_kernel
from atlasasm.isa.cuda_names import listed_names
from atlasasm.isa.cuda_traps import refuse_unsupported
from atlasasm.isa.image import Image
from atlasasm.support.diagnostics import printable
from atlasasm.support.errors import AssemblyError

from ..workload_files import FoundWorkload, workload_among
from .options import parse_assignment, split_words
from .program import link_program

if TYPE_CHECKING:
    from atlasasm.api.description import Description

_LINKING = ("defines", "include_dirs", "libraries", "library_dirs", "cuda_flags", "debug")


class LaunchCommand(click.Command):
    """A command that takes `words` and a launch. After a file, `--help` is about its kernels."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def get_help(self, ctx: click.Context) -> str:
        arguments = [x for x in ctx.meta.get("arguments", ()) if x not in ctx.help_option_names]
        lenient = self.make_context(self.name, list(arguments), resilient_parsing=True)
        words = lenient.params.get("words") or ()
        if not any(os.path.isfile(word) or not parse_assignment(word) for word in words):
            return super().get_help(ctx)
        given = self.make_context(self.name, list(arguments), help_option_names=[]).params
        return _kernel_help(self.name or "", arguments, given)


def _kernel_help(program: str, arguments: Sequence[str], given: Mapping[str, Any]) -> str:
    """The help text. `arguments` are the words as typed, and `given` is click's parse of them."""
    with workload_among(split_words(given["words"])[0], given["kernel"]) as found:
        lines = _workload_lines(found) if found else _kernel_lines(program, arguments, given)
    lines.append(f"`{program} --help` lists the options, and the values that a buffer takes.")
    return "\n".join(map(printable, lines))


def _workload_lines(found: FoundWorkload) -> list[str]:
    function = found.workload._function
    parameters = inspect.signature(function).parameters.values()
    names = (x.replace(annotation=x.empty) for x in parameters)
    comment = [f"  {x}".rstrip() for x in (inspect.getdoc(function) or "").splitlines()]
    forms = "Give an array as NAME=FILE.npy or NAME:f32=random:100, and a number as NAME=2.5."
    title = f"workload {found.name}({', '.join(map(str, names))})"
    return [title, "", *comment, *[""] * bool(comment), forms, ""]


def _kernel_lines(program: str, arguments: Sequence[str], given: Mapping[str, Any]) -> list[str]:
    from atlasasm.api.description import describe

    from .inputs import example_command

    files, assignments = split_words(given["words"])
    linking = {name: given[name] for name in _LINKING}
    linked = link_program(files, given["warning_policy"], linking)
    names = [*linked.kernels]
    shows_all = given["kernel"] is None and len(names) > 1
    templates = linked.templates if given["kernel"] is None else {}
    if not shows_all and (names or not templates):
        linked, chosen = find_kernel(linked, given["kernel"], "-k NAME")
        names = [chosen]
    shown, lines = listed_names(linked.module.kernels), list[str]()
    for name in names:
        image = linked.kernels[name].image
        lines += _description_lines(described := describe(image))
        command = [program, *(["-k", shown[name]] if shows_all else []), *arguments]
        if image.kernel.bare and not described.arguments:
            lines += ["It has no signature: give it buffers such as buf1:f32=range:8.", ""]
        elif refusals := _refusals(image):
            lines += ["It cannot run here:", *refusals, ""]
        elif example := example_command(image, command, assignments):
            lines += ["Example:", f"  {example}", ""]
    for name, parameters in templates.items():
        choice = f"Choose an instance with -k '{name}<...>'. Then --help shows its arguments."
        lines += [f"template {parameters} {name}", "", choice, ""]
    return lines


def _refusals(image: Image) -> list[str]:
    try:
        refuse_unsupported(image)
    except AssemblyError as error:
        return [f"  {x.file}:{x.line}: {x.message}" for x in error.diagnostics]
    return []


def _description_lines(described: "Description") -> Iterator[str]:
    yield from (described.title, "")
    if described.comment:
        yield from (f"  {line}".rstrip() for line in (*described.comment, ""))
    if described.arguments:
        widths = [max(map(len, column)) for column in zip(*described.arguments, strict=True)]
        yield "Arguments:"
        for row in described.arguments:
            yield f"  {'  '.join(map(str.ljust, row, widths))}".rstrip()
        yield ""
    yield from (f"Launch: {'; '.join(described.launch) or 'set it with --lanes or --grid'}", "")
