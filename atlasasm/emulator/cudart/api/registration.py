"""The calls that nvcc's generated code makes, and those of the stand-in itself."""

import itertools
import re

from atlasasm.emulator.cudart.call_sites import CallSite
from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.registry import Binary, Function, ManagedVariable
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.handles import END_OF_HOST
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.support.errors import Fault

_LINKED_WRAPPER = 2  # the version of one that lists the fat binaries of a program's objects
_FREES = re.compile(r"\b(free\s*\(|delete\b)")
_FAT_BINARY_HEADER = "=6xHQ"  # its own size, and that of the rest


@call("i i", kind="internal")
def connected(rt: Runtime, version: int, inherits_context: int) -> None:
    rt.version, rt.inherits_context = version, bool(inherits_context)


@call("", kind="internal")
def resume(rt: Runtime) -> None:
    rt.resume()


@call("Q", kind="internal")
def initialise_module(rt: Runtime, handle: int) -> None:
    rt.registry.module(rt.registry.binaries[handle])


@call("Q Q 16Q", kind="internal")
def crashed(rt: Runtime, address: int, instruction: int, *registers: int) -> None:
    """Explain a segmentation fault, if a pointer to the GPU's memory caused it."""
    pointers = address, *(x for x in registers if x >= END_OF_HOST)
    live = next(filter(None, (rt.memory.find(x) for x in pointers if x >= END_OF_HOST)), None)
    freed = next(filter(None, map(rt.gpu.memory.freed, pointers)), None)
    if not (live or freed):
        return
    frames = rt.host.backtrace()
    callers = frames[frames.index(instruction) + 1 :] if instruction in frames else ()
    at = CallSite("", (instruction + 1, *callers), rt.code).location
    notes: tuple[Note, ...] = ()
    if live:
        message = f"host code crashed on a pointer to device memory, from {live.origin}"
        hint = "copy the data with cudaMemcpy, or allocate it with cudaMallocManaged"
        if not at:
            hint += ". To free it, call cudaFree"
        elif _FREES.search(at.source.line(at.line)):
            hint = "free it with cudaFree"
    else:
        assert freed
        message = f"use after free: host code crashed on a pointer into {freed}"
        notes, hint = (Note(f"that was freed by {freed.call}"),), "free it after its last use"
    rt.report("note", Fault(Diagnostic("error", "InvalidPointer", message, at, notes, hint)))


@call("Q", "__cudaRegisterFatBinary", "registration")
def register_binary(rt: Runtime, wrapper: int) -> None:
    version, address, objects = rt.host.get(wrapper, "=4xiQQ")
    addresses = [address]
    if is_relocatable := version == _LINKED_WRAPPER:
        entries = (rt.host.get(at, "Q")[0] for at in itertools.count(objects, 8))
        addresses = list(itertools.takewhile(bool, entries))
    parts = [rt.host.read(at, sum(rt.host.get(at, _FAT_BINARY_HEADER))) for at in addresses]
    rt.registry.binaries[wrapper] = Binary(parts, is_relocatable)


@call("Q Q Q Q", "__cudaRegisterFunction", "registration")
def register_function(rt: Runtime, handle: int, address: int, _: int, name: int) -> None:
    binary = rt.registry.binaries[handle]
    rt.registry.functions[address] = Function(binary, rt.host.read_string(name), name)


@call("Q Q Q Q", "__cudaRegisterVar", "registration")
def register_variable(rt: Runtime, handle: int, address: int, _: int, name: int) -> None:
    rt.registry.variables[address] = rt.registry.binaries[handle], rt.host.read_string(name)


@call("Q Q Q Q i Q", "__cudaRegisterManagedVar", "registration")
def register_managed(
    rt: Runtime, handle: int, pointer_at: int, _: int, name: int, is_extern: int, size: int
) -> None:
    variable = ManagedVariable(rt.host.read_string(name), size, pointer_at)
    rt.registry.binaries[handle].managed.append(variable)


@call("Q", "__cudaRegisterHostVar __cudaRegisterUnifiedTable", "registration")
def register_other(rt: Runtime, handle: int) -> None:
    """These serve kernels that read the host's variables or call its functions, and so fault."""
