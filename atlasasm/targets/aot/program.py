"""The program as a package stores it.

It has only the kernels that are built, each with one shape of block, and no path of this machine.
"""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.expressions import names
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.module import Body, Constant, Module, ModuleVariable
from atlasasm.isa.operands import ConstantName
from atlasasm.isa.signature import BLOCK_FOR_LANES, Extent, Signature
from atlasasm.objects.elf import write_module
from atlasasm.objects.link import link_module
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.geometry import (
    axis_count,
    check_shared_memory,
    fixed_shared_arrays,
    format_axes,
    resolve_geometry,
)
from atlasasm.runtime.launch import Triple
from atlasasm.support.diagnostics import Diagnostic, Expansion, Location, SourceFile, listed
from atlasasm.support.errors import AssemblyError, Fault
from atlasasm.support.files import BUNDLED_LIBRARY

_Node = TypeVar("_Node")

_INSTALLED = os.path.dirname(BUNDLED_LIBRARY)


class PortablePaths:
    """Makes absolute paths relative, except those beside or under one that the user has `given`."""

    def __init__(self, given: Iterable[str]) -> None:
        self._given = tuple(path for path in given if os.path.isabs(path))

    def portable(self, path: str) -> str:
        if not os.path.isabs(path) or path in self._given:
            return path
        if _is_under(path, _INSTALLED):
            return f"atlasasm/{os.path.relpath(path, _INSTALLED)}"
        folders = (each if os.path.isdir(each) else os.path.dirname(each) for each in self._given)
        if any(_is_under(path, folder) for folder in folders):
            return path
        return os.path.relpath(path) if _is_under(path, os.getcwd()) else os.path.basename(path)


def _is_under(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def stored_program(
    module: Module, blocks: Mapping[str, Triple | None], paths: PortablePaths
) -> bytes:
    """An executable of the `stored_module`."""
    return write_module(_PathRewriter(paths).rewrite(stored_module(module, blocks)))


def stored_module(module: Module, blocks: Mapping[str, Triple | None]) -> Module:
    """The kernels named in `blocks`. A shape there replaces the `.block`."""
    bodies = [
        _with_block(body, blocks.get(body.name))
        for body in module.bodies
        if body.name in blocks or not body.is_kernel
    ]
    pruned = link_module(dataclasses.replace(module, bodies=tuple(bodies))).module
    return _without_variables(pruned)


def _without_variables(module: Module) -> Module:
    """A C host keeps no memory between launches. Literals, such as strings, become constants."""
    if not module.variables:
        return module
    variables, constants = {x.name: x for x in module.variables}, dict[str, Constant]()
    for body in module.bodies:
        own = {constant.name for constant in body.constants}
        for instruction, at in zip(body.instructions, body.locations, strict=False):
            names = {x.name for x in instruction.leaves() if isinstance(x, ConstantName)}
            for name in sorted((names - own - constants.keys()) & variables.keys()):
                constants[name] = _as_constant(variables[name], at)
    return dataclasses.replace(
        module, constants=(*module.constants, *constants.values()), variables=()
    )


def _as_constant(variable: ModuleVariable, use: Location) -> Constant:
    if not variable.is_constant:
        message = f"a package cannot hold the variable {variable.shown_name}"
        hint = "pass it as an argument, or link a program with atlas-ld and run that"
        raise AssemblyError([Diagnostic("error", "UnsupportedOperation", message, use, hint=hint)])
    return variable.as_constant()


def declared_block(kernel: CheckedKernel) -> Triple:
    """The shape of block to build for. A kernel that no launch could run is refused."""
    image, declared = kernel.image, kernel.image.signature.block
    try:
        check_shared_memory(image, 0)
        if declared is None:
            return (BLOCK_FOR_LANES if image.signature.lanes else 1, 1, 1)
        if unknown := dict.fromkeys(name for axis in declared.axes for name in names(axis)):
            problem = f"depends on {listed(unknown)}"
        elif 0 in (block := resolve_geometry(Signature(block=declared), LaunchConfig(), {}).block):
            problem = "has no lanes"
        else:
            return block
    except Fault as fault:
        raise AssemblyError([fault.diagnostic]) from None
    raise ArgumentError(
        f"the block of {image.kernel.name} {problem}",
        at=declared.location,
        hint="built code serves one shape of block: give it with --block",
    )


def override_warnings(kernel: CheckedKernel, block: Triple) -> Iterator[Diagnostic]:
    """The warning for `--block`. No launch gives it, since the shape becomes the kernel's own."""
    image, declared = kernel.image, kernel.image.signature.block
    fixed = fixed_shared_arrays(image)
    if not declared or not fixed or "block-override" in image.kernel.nowarn:
        return
    axes = [axis for axis in declared.axes if isinstance(axis, int)]
    x, y, z = (*axes, 1, 1, 1)[:3]
    if len(axes) == len(declared.axes) and (x, y, z) != block:
        yield Diagnostic(
            "warning",
            "block-override",
            f"this build has blocks of {format_axes(block)} lanes, "
            f"but {image.kernel.name} declares {format_axes((x, y, z))}",
            declared.location,
            hint=f"its shared arrays ({', '.join(fixed)}) keep their declared shapes",
        )


def _with_block(body: Body, block: Triple | None) -> Body:
    if block is None or body.signature is None:
        return body
    declared = body.signature.block
    axes = block[: axis_count(block)]
    extent = Extent(axes, declared.location if declared else body.location)
    return dataclasses.replace(body, signature=dataclasses.replace(body.signature, block=extent))


class _PathRewriter:
    """Copies a module, making the path in each of its source locations portable."""

    def __init__(self, paths: PortablePaths) -> None:
        self._paths = paths
        self._rewritten: dict[int, Any] = {}  # by `id`: many locations share a file or an expansion

    def rewrite(self, node: _Node) -> _Node:
        if isinstance(node, SourceFile | Expansion):
            if id(node) not in self._rewritten:
                self._rewritten[id(node)] = self._rebuild(node)
            result: _Node = self._rewritten[id(node)]
        else:
            result = self._rebuild(node)
        return result

    def _rebuild(self, node: Any) -> Any:
        match node:
            case SourceFile(name):
                return dataclasses.replace(node, name=self._paths.portable(name))
            case Expansion(kind, name, at):
                name = self._paths.portable(name) if kind == "include" else name
                return Expansion(kind, name, self.rewrite(at))
            case Location():
                source, expansion = self.rewrite(node.source), self.rewrite(node.expansion)
                return node._replace(source=source, expansion=expansion)
            case Instruction():
                return node
        if type(node) is tuple:
            return tuple(map(self.rewrite, node))
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            fields = dataclasses.fields(node)
            changes = {field.name: self.rewrite(getattr(node, field.name)) for field in fields}
            return dataclasses.replace(node, **changes)
        return node
