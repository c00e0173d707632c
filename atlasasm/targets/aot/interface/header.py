"""A kernel's header, and the other headers that it includes."""

import struct
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from atlasasm.compiler.capabilities import needs
from atlasasm.isa.cuda_names import argument_text, role_of
from atlasasm.isa.elements import RecordType
from atlasasm.isa.module import Body
from atlasasm.isa.signature import Signature
from atlasasm.isa.types import Type, format_value
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.runtime.device_abi import DeviceDescriptor
from atlasasm.runtime.geometry import format_axes
from atlasasm.runtime.sizes import declared_type
from atlasasm.targets.aot.interface.constants import INTERFACE_VERSION, abi_header
from atlasasm.targets.aot.interface.tables import KernelTables
from atlasasm.targets.builtin import Family, GeneratedKernel, PackageFile, Processor, code_symbol
from atlasasm.targets.c.escaping import comment, member_names, string
from atlasasm.targets.llvm.processors import ALL_LEVELS

_COMMON = tuple(
    f"atlas-{x}.h"
    for x in ("exact", "runtime", "tables", "faults", "pointers", "prints", "binding")
)
# A kernel's header includes the last of its family, which includes the others.
_RUNTIMES: dict[Family, tuple[str, ...]] = {
    "object": (*_COMMON, "atlas-cpu.h"),
    "c": (*_COMMON, "atlas-cpu.h"),
    "opencl": (*_COMMON, "atlas-device.h", "atlas-opencl.h"),
    "cuda": (*_COMMON, "atlas-device.h", "atlas-cuda.h"),
}


def runtime_headers(family: Family) -> dict[str, PackageFile]:
    folder = resources.files(__package__)
    copied = {name: folder.joinpath(name).read_text("utf-8") for name in _RUNTIMES[family]}
    headers = {"atlas-abi.h": abi_header(), **copied}
    return {name: PackageFile("runtime", text) for name, text in headers.items()}


def c_type(type_: Type) -> str:
    """A 16-bit float is passed as its bits."""
    if type_ in (Type.f32, Type.f64):
        return "float" if type_ is Type.f32 else "double"
    return f"{'' if type_.is_signed else 'u'}int{type_.bits}_t"


def members_of(signature: Signature) -> dict[str, str]:
    """The C name of each scalar and buffer, in the struct of arguments."""
    parameters = [parameter.name for parameter in signature.parameters]
    return member_names([*parameters, *signature.sizes, *(x.name for x in signature.buffers)])


def kernel_headers(
    kernel: GeneratedKernel, family: Family, processor: Processor
) -> dict[str, PackageFile]:
    headers = {f"{kernel.stem}.h": PackageFile("header", _header(kernel, family, processor))}
    if isinstance(kernel.descriptor, DeviceDescriptor):
        text = str(kernel.files[kernel.loaded].content)
        title = comment(f"{kernel.loaded} as a string, for {kernel.stem}.h.")
        lines = [title, *map(string, text.splitlines(keepends=True))]
        headers[f"{kernel.stem}-text.h"] = PackageFile("header", "\n".join(lines) + "\n")
    if kernel.cubins:
        headers[f"{kernel.stem}-cubins.h"] = PackageFile(
            "header", "\n".join(_cubins(kernel)) + "\n"
        )
    return headers


def _cubins(kernel: GeneratedKernel) -> Iterator[str]:
    """The cubins as arrays of 64-bit words, so that each is aligned."""
    yield comment(f"The cubins as arrays, for {kernel.stem}.h.")
    for number, name in enumerate(kernel.cubins):
        cubin = kernel.files[name].content
        assert isinstance(cubin, bytes)
        words = (f"{x:#x}," for (x,) in struct.iter_unpack("<Q", cubin + bytes(-len(cubin) % 8)))
        yield f"static const uint64_t cubin{number}[] = {{ {comment(name)}"
        yield from textwrap.wrap(" ".join(words), width=100)
        yield "};"
    names = "".join(f"cubin{number}, " for number in range(len(kernel.cubins)))
    yield f"static const void *const cubins[] = {{{names}NULL}};"


def _header(kernel: GeneratedKernel, family: Family, processor: Processor) -> str:
    image, stem, descriptor = kernel.unit.kernel.image, kernel.stem, kernel.descriptor
    signature, members = image.signature, members_of(image.signature)
    blocks = format_axes(kernel.unit.launch.block)
    title = f"The kernel {image.kernel.name}, in blocks of {blocks}. Written by atlas-build."
    symbols = _symbols(stem, descriptor) if isinstance(descriptor, KernelDescriptor) else ""
    lengths = [f"uint64_t {members[buffer.name]};" for buffer in signature.buffers]
    arguments = (_cuda_members if image.is_cuda else _argument_members)(image.kernel, members)
    private = f"""{symbols}
static inline const atlas_kernel *{stem}_atlas_tables(void) {{
{indented(KernelTables(kernel, members).lines())}
    return &kernel;
}}
"""
    tables = f"{stem}_atlas_tables()"
    return HeaderText(
        noun="kernel",
        stem=stem,
        title=[title],
        includes=_RUNTIMES[family][-1:],
        arguments=list(arguments),
        lengths=lengths,
        private=private,
        defaults=f"atlas_set_defaults({tables}, &arguments);",
        measure=[f"return atlas_measure({tables}, arguments, lengths, fault);"],
        launch=[
            f"const atlas_kernel *kernel = {tables};",
            *launch_lines(kernel, family, processor),
        ],
    ).text()


class HeaderText(NamedTuple):
    """What differs between the headers of kernels and of workloads. Each list has lines."""

    noun: str
    stem: str
    title: Sequence[str]
    includes: Sequence[str]
    arguments: Sequence[str]
    lengths: Sequence[str]
    private: str
    defaults: str
    measure: Sequence[str]
    launch: Sequence[str]

    def text(self) -> str:
        stem, title = self.stem, "\n".join(map(comment, self.title))
        includes = "\n".join(f'#include "{name}"' for name in self.includes)
        return f"""{title}
#ifndef ATLAS_KERNEL_{stem}_H
#define ATLAS_KERNEL_{stem}_H

{includes}

#if ATLAS_INTERFACE_VERSION != {INTERFACE_VERSION}
#error "this {self.noun} was built for another version of atlas-runtime.h"
#endif

typedef struct {stem}_arguments {{
{_struct_body(self.arguments)}
}} {stem}_arguments;

/* How many elements each buffer has, of the type that its pointer has. */
typedef struct {stem}_lengths {{
{_struct_body(self.lengths)}
}} {stem}_lengths;

/* Arguments with the parameters' defaults, and zero for all else. */
static inline {stem}_arguments {stem}_defaults(void);

/* Works out the lengths from the parameters and sizes. `fault` may be NULL. */
static inline atlas_status {stem}_measure(
    const {stem}_arguments *arguments, {stem}_lengths *lengths, atlas_fault *fault);

/* Runs the {self.noun} to its end. `options` and `fault` may be NULL. */
static inline atlas_status {stem}_launch(
    const {stem}_arguments *arguments, const atlas_options *options, atlas_fault *fault);

/* The rest is private. */
{self.private}
static inline {stem}_arguments {stem}_defaults(void) {{
    {stem}_arguments arguments;
    memset(&arguments, 0, sizeof arguments);
    {self.defaults}
    return arguments;
}}

static inline atlas_status {stem}_measure(
    const {stem}_arguments *arguments, {stem}_lengths *lengths, atlas_fault *fault) {{
{indented(self.measure)}
}}

static inline atlas_status {stem}_launch(
    const {stem}_arguments *arguments, const atlas_options *options, atlas_fault *fault) {{
{indented(self.launch)}
}}

#endif
"""


def indented(lines: Iterable[str]) -> str:
    return "\n".join(line if line.startswith("#") else f"    {line}" for line in lines)


def _struct_body(members: Iterable[str]) -> str:
    return indented(members) or "    uint64_t unused; /* C has no empty struct */"


def _cuda_members(body: Body, members: dict[str, str]) -> Iterator[str]:
    """In the order of the source. A pointer has its size beside it, so that it can be checked."""
    assert body.cuda and body.signature
    buffers = {buffer.name: buffer for buffer in body.signature.buffers}
    for argument in body.cuda.arguments:
        member, text = members[argument.name], argument_text(body, argument)
        if argument.kind == "scalar":
            yield f"{c_type(body.signature.scalar_type(argument.name))} {member}; {comment(text)}"
            continue
        (size,) = buffers[argument.name].dimensions
        if argument.kind == "struct":
            yield f"const void *{member}; {comment(f'the address of {text}, of {size} bytes')}"
        else:
            yield f"{'const ' * (role_of(argument) == 'in')}void *{member}; {comment(text)}"
            yield f"uint64_t {members[str(size)]}; {comment(f'the bytes at {argument.spelling}')}"


def _argument_members(body: Body, members: dict[str, str]) -> Iterator[str]:
    signature = body.signature
    assert signature
    for parameter in signature.parameters:
        note = f".param {parameter.name} {parameter.element}"
        if parameter.default is not None:
            note += f" = {format_value(parameter.default, parameter.type)}"
        yield f"{c_type(parameter.type)} {members[parameter.name]}; {comment(note)}"
    for size in signature.sizes:
        yield f"uint64_t {members[size]}; {comment(f'the size {size}')}"
    for buffer in signature.buffers:
        note = f".{buffer.direction} {buffer.name} {declared_type(buffer)}"
        note += f" merge {buffer.merge}" if buffer.merge else ""
        if isinstance(buffer.holds, RecordType):
            note += f", as {buffer.type} words; a record has {buffer.holds.layout}"
        type_ = "const " * (buffer.direction == "in") + c_type(buffer.type)
        yield f"{type_} *{members[buffer.name]}; {comment(note)}"


def _symbols(stem: str, descriptor: KernelDescriptor) -> str:
    symbol = code_symbol(stem)
    lines = [f"ATLAS_EXTERN void {symbol}(uint64_t *launch, uint64_t *worker);"]
    if descriptor.uses_pools:
        lines.append(f"ATLAS_EXTERN uint64_t {symbol}_pools_open(uint64_t *table, void *entries);")
        lines.append(f"ATLAS_EXTERN void {symbol}_pools_close(uint64_t *table);")
    return "\n" + "\n".join(lines) + "\n"


def launch_lines(kernel: GeneratedKernel, family: Family, processor: Processor) -> list[str]:
    """The body of a function that has `kernel`, `arguments`, `options` and `fault`."""
    if isinstance(kernel.descriptor, DeviceDescriptor):
        return _device_code(kernel, kernel.descriptor, family)
    return [
        *cpu_code_lines(kernel, processor),
        "return atlas_cpu_launch(kernel, &code, arguments, options, fault);",
    ]


def cpu_code_lines(kernel: GeneratedKernel, processor: Processor) -> list[str]:
    """They declare `code`, and refuse a processor whose SVE registers have another length."""
    symbol, descriptor = code_symbol(kernel.stem), kernel.descriptor
    assert isinstance(descriptor, KernelDescriptor)
    pools = f"{symbol}_pools_open, {symbol}_pools_close" if descriptor.uses_pools else "NULL, NULL"
    needed = ALL_LEVELS.get(processor.level)
    level = f"ATLAS_{needed.target if needed else 'any-processor'}".upper().replace("-", "_")
    return [
        "static const atlas_cpu_code code = {",
        f"    {symbol}, {pools},",
        f"    {level},",
        f"    {descriptor.frame_bytes}, {descriptor.shared_bytes}, {descriptor.saved_bytes},",
        "};",
        *(_sve_check(needed.sve_bits) if needed and needed.sve_bits else ()),
    ]


def _sve_check(bits: int) -> list[str]:
    """At each launch, since every thread has its own length. The workers inherit the caller's."""
    return [
        "if (atlas_check_level(kernel, code.level, fault)) return ATLAS_REFUSED;",
        "uint64_t sve_bytes;",
        '__asm__ volatile(".arch_extension sve\\n\\trdvl %0, #1" : "=r"(sve_bytes));',
        f"if (sve_bytes != {bits // 8})",
        '    return ATLAS_REFUSE(fault, "UnusableTarget",',
        f'        "%s was built for SVE registers of {bits} bits, but these have %d",',
        "        kernel->name, (int)sve_bytes * 8);",
    ]


def _device_code(
    kernel: GeneratedKernel, descriptor: DeviceDescriptor, family: Family
) -> list[str]:
    needed = [
        f"ATLAS_NEEDS_{name.upper().replace('-', '_')}" for name in sorted(needs(kernel.unit))
    ]
    needed += ["ATLAS_NEEDS_STOP"] * (descriptor.loop_pc is not None)
    return [
        *([f'#include "{kernel.stem}-cubins.h"'] if kernel.cubins else []),
        "static const atlas_device_code code = {",
        f'#include "{kernel.stem}-text.h"',
        f'    , "{code_symbol(kernel.stem)}", {"cubins" if kernel.cubins else "NULL"},',
        f"    {' | '.join(needed) or 0},",
        f"    {1 if descriptor.has_arena else len(descriptor.memories)},",
        f"    {descriptor.shared_bytes}, {descriptor.static_shared_bytes},",
        "};",
        f"static atlas_{family}_program program;",
        "return atlas_device_launch(",
        f"    kernel, &code, atlas_{family}_run, &program, arguments, options, fault);",
    ]
