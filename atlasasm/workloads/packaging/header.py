"""A workload's header, and its example program."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

from atlasasm.isa.types import format_value
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.budget import format_size
from atlasasm.support.errors import AtlasError
from atlasasm.targets.aot.interface.header import (
    HeaderText,
    c_type,
    cpu_code_lines,
    indented,
    launch_lines,
)
from atlasasm.targets.aot.interface.host import allocation_lines, print_lines
from atlasasm.targets.builtin import Family, GeneratedKernel, PackageFile, Processor
from atlasasm.targets.c.escaping import comment, string
from atlasasm.workloads.graph_text import type_text
from atlasasm.workloads.packaging.fields import Fields
from atlasasm.workloads.packaging.interface import Interface, Member, value_text
from atlasasm.workloads.packaging.tables import WorkloadTables, constant_name

_MOST_EMBEDDED_BYTES = 64 << 20  # a C compiler needs many times as much memory
_BYTES_PER_LINE = 64
_ROLES = {"scalar": "", "in": "", "inout": ", changed in place", "result": ", a result"}


def workload_headers(
    interface: Interface,
    fields: Fields,
    tables: WorkloadTables,
    kernels: Sequence[GeneratedKernel],
    family: Family,
    processor: Processor,
) -> dict[str, PackageFile]:
    stem, lines, is_cpu = fields.stem, tables.lines(), family in ("object", "c")
    runtimes = ["atlas-workload.h", *["atlas-tiles.h"] * is_cpu]
    folder = resources.files(__package__)
    files = {x: PackageFile("runtime", folder.joinpath(x).read_text("utf-8")) for x in runtimes}
    if interface.constants:
        files[f"{stem}-data.h"] = PackageFile("header", "".join(_data(stem, interface.constants)))
        lines.insert(0, f'#include "{stem}-data.h"')
    includes = [runtimes[-1], *(f"{kernel.stem}.h" for kernel in kernels)]
    callees = "".join(_callee(kernel, family, processor, is_cpu) for kernel in kernels)
    text = _header(interface, fields, includes, callees, lines)
    return files | {f"{stem}.h": PackageFile("header", text)}


def _header(
    interface: Interface,
    fields: Fields,
    includes: Sequence[str],
    callees: str,
    tables: Sequence[str],
) -> str:
    stem, members = fields.stem, interface.members
    title = [f"The workload {interface.name}, for the shapes below. Written by atlas-build."]
    title += [f"It is built for {key} = {value_text(x)}." for key, x in interface.fixed.items()]
    arguments = [_declaration(x, fields) for x in members]
    arguments.append(f"void *{fields.workspace}; /* for temporaries, or NULL to allocate them */")
    lengths = [f"uint64_t {fields.of[x.name].name};" for x in members if x.role != "scalar"]
    lengths.append(f"uint64_t {fields.workspace}; /* in bytes */")
    private = f"""{callees}
static inline const atlas_workload *{stem}_atlas_plan(void) {{
{indented(tables)}
    return &workload;
}}
"""
    plan = f"{stem}_atlas_plan()"
    return HeaderText(
        noun="workload",
        stem=stem,
        title=title,
        includes=includes,
        arguments=arguments,
        lengths=lengths,
        private=private,
        defaults=f"atlas_workload_defaults({plan}, &arguments);",
        measure=[
            "(void)arguments, (void)fault;",
            f"return atlas_workload_measure({plan}, lengths);",
        ],
        launch=[f"return atlas_workload_launch({plan}, arguments, options, fault);"],
    ).text()


def _declaration(member: Member, fields: Fields) -> str:
    view, (name, type_, _) = member.view, fields.of[member.name]
    note = f"{member.name}: {type_text(view.dtype, view.shape)}{_ROLES[member.role]}"
    if member.default is not None:
        note += f" = {format_value(member.default, type_)}"
    if view.dtype.names:
        note += f"; a record has {view.dtype.itemsize} bytes"
    pointer = "*" * (member.role != "scalar")
    return f"{'const ' * (member.role == 'in')}{c_type(type_)} {pointer}{name}; {comment(note)}"


def _callee(kernel: GeneratedKernel, family: Family, processor: Processor, is_cpu: bool) -> str:
    """A kernel's launch with tables of the workload's own, and for tiles its bare code."""
    text = f"""
static inline atlas_status {kernel.stem}_atlas_run(
    const atlas_kernel *kernel, const void *arguments, const atlas_options *options,
    atlas_fault *fault) {{
{indented(launch_lines(kernel, family, processor))}
}}
"""
    if not is_cpu:
        return text
    return f"""{text}
static inline atlas_status {kernel.stem}_atlas_find(
    const atlas_kernel *kernel, const atlas_cpu_code **found, atlas_fault *fault) {{
{indented(cpu_code_lines(kernel, processor))}
    *found = &code;
    return atlas_check_level(kernel, code.level, fault);
}}
"""


def _data(stem: str, arrays: Mapping[int, Array]) -> Iterator[str]:
    """As strings, which compilers read many times faster than lists of numbers."""
    if (size := sum(x.nbytes for x in arrays.values())) > _MOST_EMBEDDED_BYTES:
        message = f"the workload captures arrays of {format_size(size)}, but a package embeds at "
        message += f"most {format_size(_MOST_EMBEDDED_BYTES)}: make the large ones arguments"
        raise AtlasError("LimitExceeded", message)
    yield comment(f"The arrays that the workload captures, for {stem}.h.") + "\n"
    octal, step = [f"\\{byte:o}" for byte in range(256)], _BYTES_PER_LINE
    for number, array in arrays.items():
        name, data = constant_name(number), array.tobytes().decode("latin-1")
        yield f'static const unsigned char {name}[] __attribute__((aligned(64))) = ""'
        yield from (
            f'\n"{data[at : at + step].translate(octal)}"' for at in range(0, len(data), step)
        )
        yield ";\n"


def example_lines(interface: Interface, fields: Fields) -> Iterator[str]:
    stem = fields.stem
    yield f"{stem}_arguments arguments = {stem}_defaults();"
    for member in interface.members:
        if member.role == "scalar" and member.default is None:
            yield f"arguments.{fields.of[member.name].name} = 1;"
    yield f"{stem}_lengths lengths;"
    yield f"atlas_status status = {stem}_measure(&arguments, &lengths, fault);"
    yield "if (status != ATLAS_OK) return status;"
    yield ""
    buffers = [(x, *fields.of[x.name][:2]) for x in interface.members if x.role != "scalar"]
    for member, name, type_ in buffers:
        is_filled = member.role != "result" and member.view.dtype.kind not in "bV"
        yield from allocation_lines(type_, name, f"data_{name}", is_filled)
    yield f"status = {stem}_launch(&arguments, NULL, fault);"
    yield ""
    yield "if (status == ATLAS_OK) {"
    yield f'    printf("%s ran\\n", {string(interface.name)});'
    for member, name, type_ in buffers:
        if member.role != "in":
            yield from (f"    {x}" for x in print_lines(member.name, type_, name, f"data_{name}"))
    yield "}"
    yield from (f"free(data_{name});" for _, name, _ in buffers)
    yield "return status;"
