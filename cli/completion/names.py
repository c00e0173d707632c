"""The names that a program declares, found without running any of it."""

import ast
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from atlasasm.isa.cuda_names import argument_type, listed_names, role_of
from atlasasm.isa.module import Body
from atlasasm.isa.names import belongs_to_library
from atlasasm.objects.link.inputs import load_unit, read_input
from atlasasm.support.errors import AtlasError
from atlasasm.support.warning_filters import ignoring_warnings
from atlasasm.targets.aot.layout import PROGRAM

_ROLES = {"In": "in", "Out": "out", "InOut": "inout"}


class ArgumentName(NamedTuple):
    """An argument of a kernel. `role` is in, out, inout, param, size or just argument."""

    name: str
    role: str
    type: str = ""

    @property
    def summary(self) -> str:
        return f"{self.role} {self.type}".strip()


class ProgramNames(NamedTuple):
    kernels: dict[str, list[ArgumentName]]
    constants: list[str]
    workloads: dict[str, list[ArgumentName]]


def read_names(
    words: Iterable[str], defines: Mapping[str, str], include_dirs: Sequence[str]
) -> ProgramNames:
    """Read the words that name valid files. Nothing is linked, since more files may follow."""
    names = ProgramNames({}, [], {})
    for word in words:
        path = os.path.join(word, PROGRAM) if os.path.isdir(word) else word
        if path == "-" or not os.path.isfile(path):
            continue
        with contextlib.suppress(AtlasError, SyntaxError, ValueError, RecursionError):
            given = read_input(path)
            if given.is_python:
                for name, arguments, is_workload in _python_kernels(given.data):
                    (names.workloads if is_workload else names.kernels)[name] = arguments
                continue
            unit = load_unit(given, defines=defines, include_dirs=include_dirs)
            names.constants.extend(name for name in unit.equates if not belongs_to_library(name))
            shown = listed_names(unit.module.kernels)
            names.kernels.update({shown[x.name]: _declared(x) for x in unit.module.kernels})
    return names


def _declared(body: Body) -> list[ArgumentName]:
    from atlasasm.runtime.sizes import declared_type

    if body.cuda:
        arguments = body.cuda.arguments
        return [ArgumentName(x.spelling, role_of(x), argument_type(body, x)) for x in arguments]
    signature = body.signature
    assert signature
    return [
        *(ArgumentName(x.name, x.direction, declared_type(x)) for x in signature.buffers),
        *(ArgumentName(x.name, "param", str(x.element)) for x in signature.parameters),
        *(ArgumentName(size, "size") for size in signature.sizes),
    ]


def _python_kernels(source: bytes | str) -> Iterator[tuple[str, list[ArgumentName], bool]]:
    """The functions at the top level that are kernels or workloads, by their syntax alone."""
    with ignoring_warnings():
        statements = ast.parse(source).body
    functions = {x.name: x for x in statements if isinstance(x, ast.FunctionDef)}
    for name, function in functions.items():
        marks = (x.func if isinstance(x, ast.Call) else x for x in function.decorator_list)
        if mark := next((x for x in map(_last_name, marks) if x in ("kernel", "workload")), None):
            yield name, _python_names(function.args), mark == "workload"
    for statement in statements:
        match statement:  # such as `edges = atlasasm.workload(plain_edges)`
            case ast.Assign([ast.Name(name)], ast.Call(callee, [ast.Name(plain)])) if (
                _last_name(callee) == "workload" and plain in functions
            ):
                yield name, _python_names(functions[plain].args), True


def _python_names(arguments: ast.arguments) -> list[ArgumentName]:
    names: dict[str, ArgumentName] = {}
    sizes: dict[str, ArgumentName] = {}
    for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
        match argument.annotation:
            case ast.Subscript(kind, ast.Tuple([type_, *shape])) if _last_name(kind) in _ROLES:
                dimensions = [ast.unparse(x).strip("'") for x in shape]
                written = f"{_last_name(type_)}[{', '.join(dimensions)}]"
                names[argument.arg] = ArgumentName(argument.arg, _ROLES[_last_name(kind)], written)
                quoted = (x.value for x in shape if isinstance(x, ast.Constant))
                parts = (part.strip() for text in quoted for part in str(text).split(","))
                sizes |= {part: ArgumentName(part, "size") for part in parts if part.isidentifier()}
            case None:  # a workload's, which may be an array
                names[argument.arg] = ArgumentName(argument.arg, "argument")
            case annotation:
                names[argument.arg] = ArgumentName(argument.arg, "param", _last_name(annotation))
    return [*names.values(), *(size for size in sizes.values() if size.name not in names)]


def _last_name(node: ast.expr | None) -> str:
    """The last part of a dotted name: `kernel`, for `lang.kernel`."""
    return ast.unparse(node).rpartition(".")[2] if node else ""
