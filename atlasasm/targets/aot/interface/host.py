"""The folder `build/` of a package: a small host program, and the Makefile for it."""

from collections.abc import Iterator, Sequence

from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import HALF_TYPES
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
    return {
        "Makefile": PackageFile("makefile", _makefile(target, processor, kernels)),
        "example.c": PackageFile("example", _example(target.name, kernels)),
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


def _example(target: str, kernels: Sequence[GeneratedKernel]) -> str:
    includes = "".join(f'#include "../codegen/{target}/{each.stem}.h"\n' for each in kernels)
    functions = "".join(
        f"\nstatic atlas_status {each.stem}_example(atlas_fault *fault) {{\n"
        + "".join(f"    {line}\n" if line else "\n" for line in _launch_lines(each))
        + "}\n"
        for each in kernels
    )
    calls = "".join(f"    failures += failed({each.stem}_example);\n" for each in kernels)
    return f"""/* Runs each kernel on made-up data. Copy this file to start your own. */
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
        yield f"{c_type(buffer.type)} *{data} = calloc(lengths.{member}, sizeof *{data});"
        if buffer.direction != "out" and buffer.type not in HALF_TYPES and not is_cuda:
            loop = f"for (uint64_t i = 0; {data} && i < lengths.{member}; i++)"
            yield f"{loop} {data}[i] = i % {_EXAMPLE_SIZE};"
        yield f"arguments.{member} = {data};"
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
            yield from (f"    {line}" for line in _print_lines(buffer, member, data))
    yield "}"
    for _, _, data in buffers:
        yield f"free({data});"
    yield "return status;"


def _print_lines(buffer: Buffer, member: str, data: str) -> Iterator[str]:
    if buffer.type in HALF_TYPES:
        form, type_ = "0x%04x", "unsigned"
    elif buffer.type.is_float:
        form, type_ = "%g", "double"
    else:
        form, type_ = (
            ("%lld", "long long") if buffer.type.is_signed else ("%llu", "unsigned long long")
        )
    yield f'printf("%s:", {string(buffer.name)});'
    yield f"for (uint64_t i = 0; i < lengths.{member} && i < {_EXAMPLE_SIZE}; i++)"
    yield f'    printf(" {form}", ({type_}){data}[i]);'
    yield 'printf("\\n");'
