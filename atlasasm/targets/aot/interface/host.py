"""The folder `build/` of a package: a small host program, and the Makefile for it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.types import HALF_TYPES, Type
from atlasasm.runtime.abi import C_FLAGS
from atlasasm.runtime.pointer_targets import Unknown, pointer_targets
from atlasasm.targets.aot.interface.header import c_type, members_of
from atlasasm.targets.builtin import BuiltInTarget, GeneratedKernel, PackageFile, Processor
from atlasasm.targets.c.escaping import string
from atlasasm.targets.llvm.processors import ALL_LEVELS

_EXAMPLE_SIZE = 8
_NUMBERED_BYTES = 4096
_CUDA_BYTES = 1 << 16  # for each pointer, whose extent the kernel does not declare


def host_files(
    target: BuiltInTarget, processor: Processor, kernels: Sequence[GeneratedKernel]
) -> dict[str, PackageFile]:
    examples = {kernel.stem: _launch_lines(kernel) for kernel in kernels}
    return {
        "Makefile": PackageFile("makefile", _makefile(target, processor, kernels)),
        "example.c": example_file(target.name, "each kernel", examples),
    }


def _makefile(
    target: BuiltInTarget, processor: Processor, kernels: Sequence[GeneratedKernel]
) -> str:
    settings, rules, objects, libraries, products = "", "", "", "-pthread -lm", "example"
    if target.family == "object":
        architecture = ALL_LEVELS[processor.level].architecture
        objects = "".join(f" $(CODE)/{kernel.stem}.o" for kernel in kernels)
        settings = f"""
# On another architecture: a cross compiler, and an emulator.
ifneq ($(shell uname -m),{architecture})
ifeq ($(origin CC),default)
CC = {architecture}-linux-gnu-gcc
endif
LDFLAGS ?= -static
RUN ?= qemu-{architecture} -cpu max
endif
"""
    elif target.family == "c":
        objects = "".join(f" {kernel.stem}.o" for kernel in kernels)
        products += objects
        settings = f"""
# The bits depend on -ffp-contract=off. For speed, add a processor: make ARCH=-march=native
KERNEL_FLAGS = {" ".join(C_FLAGS)} -Wno-psabi $(ARCH)
"""
        rules = f"""
{objects.strip()}: %.o: $(CODE)/%.c
\t$(CC) $(KERNEL_FLAGS) -c $< -o $@
"""
    elif target.family == "opencl":
        libraries = f"-lOpenCL {libraries}"
    else:
        libraries = f"-lcuda {libraries}"
        settings = """
CUDA_HOME ?= /usr/local/cuda
CPPFLAGS += -isystem $(CUDA_HOME)/include
LDFLAGS += -L$(CUDA_HOME)/lib64/stubs
"""
    return f"""# `make` builds the host example, and `make run` runs it. Written by atlas-build.
CODE = ../codegen/{target.name}
CFLAGS ?= -std=c11 -O2 -Wall -Wextra

# Make's own rules would rebuild the package's objects from their assembly.
.SUFFIXES:
{settings}
example: example.c{objects} $(wildcard $(CODE)/*.h)
\t$(CC) $(CPPFLAGS) $(CFLAGS) $(filter-out %.h,$^) $(LDFLAGS) {libraries} -o $@
{rules}
run: example
\t$(RUN) ./example

clean:
\trm -f {products}

.PHONY: run clean
"""


def example_file(target: str, what: str, examples: Mapping[str, Iterable[str]]) -> PackageFile:
    """`examples` has the lines of a function for each header, by its stem."""
    includes = "".join(f'#include "../codegen/{target}/{stem}.h"\n' for stem in examples)
    functions = "".join(
        f"\nstatic atlas_status {stem}_example(atlas_fault *fault) {{\n"
        + "".join(f"    {line}\n" if line else "\n" for line in lines)
        + "}\n"
        for stem, lines in examples.items()
    )
    calls = "".join(f"    failures += failed({stem}_example);\n" for stem in examples)
    text = f"""/* Runs {what} on made-up data. Copy this file to start your own. */
#include <stdio.h>
#include <stdlib.h>

{includes}{functions}
static int failed(atlas_status (*example)(atlas_fault *)) {{
    atlas_fault fault;
    if (example(&fault) == ATLAS_OK) return 0;
    fprintf(stderr, "%s\\n", fault.message);
    return 1;
}}

int main(void) {{
    int failures = 0;
{calls}    return failures != 0;
}}
"""
    return PackageFile("example", text)


def _launch_lines(kernel: GeneratedKernel) -> Iterator[str]:
    signature, stem = kernel.unit.kernel.image.signature, kernel.stem
    members = members_of(signature)
    yield f"{stem}_arguments arguments = {stem}_defaults();"
    for parameter in signature.parameters:
        if parameter.default is None:
            yield f"arguments.{members[parameter.name]} = 1;"
    is_cuda = kernel.unit.kernel.image.is_cuda
    for size in signature.sizes:
        yield f"arguments.{members[size]} = {_CUDA_BYTES if is_cuda else _EXAMPLE_SIZE};"
    yield f"{stem}_lengths lengths;"
    yield f"atlas_status status = {stem}_measure(&arguments, &lengths, fault);"
    yield "if (status != ATLAS_OK) return status;"
    yield ""
    # The prefix keeps a buffer's name from hiding another variable of the function.
    buffers = [(b, members[b.name], f"data_{members[b.name]}") for b in signature.buffers]
    for buffer, member, data in buffers:
        is_filled = buffer.direction != "out" and not is_cuda
        yield from allocation_lines(buffer.type, member, data, is_filled)
    yield "atlas_options options = {0};"
    yield from ["options.grid[0] = 1;"] * is_cuda
    keys = {argument.key for argument in kernel.descriptor.arguments}
    if handles := sorted(key for key in keys - {BOUNDARY_HANDLE} if isinstance(key, int)):
        yield f"static uint64_t zeros[{len(handles)}][{_NUMBERED_BYTES // 8}];"
        rows = (f"{{{handle}u, zeros[{i}], sizeof zeros[0]}}" for i, handle in enumerate(handles))
        yield f"atlas_buffer numbered[] = {{{', '.join(rows)}}};"
        yield "options.buffers = numbered;"
        yield f"options.buffer_count = {len(handles)};"
    yield f"status = {stem}_launch(&arguments, &options, fault);"
    if any(Unknown.ARRAY in targets for targets in pointer_targets(kernel.unit.kernel).values()):
        name = kernel.unit.kernel.image.kernel.name
        note = f"{name} follows pointers, and the made-up data of example.c holds no valid ones\n"
        yield f"if (status != ATLAS_OK) fputs({string(note)}, stderr);"
    yield ""
    yield "if (status == ATLAS_OK) {"
    yield f'    printf("%s ran\\n", {string(kernel.unit.kernel.image.kernel.name)});'
    for buffer, member, data in buffers:
        if buffer.direction != "in":
            yield from (
                f"    {line}" for line in print_lines(buffer.name, buffer.type, member, data)
            )
    yield "}"
    for _, _, data in buffers:
        yield f"free({data});"
    yield "return status;"


def allocation_lines(type_: Type, member: str, data: str, is_filled: bool) -> Iterator[str]:
    yield f"{c_type(type_)} *{data} = calloc(lengths.{member}, sizeof *{data});"
    if is_filled and type_ not in HALF_TYPES:
        loop = f"for (uint64_t i = 0; {data} && i < lengths.{member}; i++)"
        yield f"{loop} {data}[i] = i % {_EXAMPLE_SIZE};"
    yield f"arguments.{member} = {data};"


def print_lines(name: str, type_: Type, member: str, data: str) -> Iterator[str]:
    if type_ in HALF_TYPES:
        form, cast = "0x%04x", "unsigned"
    elif type_.is_float:
        form, cast = "%g", "double"
    else:
        form, cast = ("%lld", "long long") if type_.is_signed else ("%llu", "unsigned long long")
    yield f'printf("%s:", {string(name)});'
    yield f"for (uint64_t i = 0; i < lengths.{member} && i < {_EXAMPLE_SIZE}; i++)"
    yield f'    printf(" {form}", ({cast}){data}[i]);'
    yield 'printf("\\n");'
