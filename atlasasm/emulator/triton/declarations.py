"""What Triton knows of a kernel and leaves out of its PTX, for reports and the debugger."""

import linecache
from collections.abc import Iterable
from typing import Any

from atlasasm.emulator.ptx_index import named_paths
from atlasasm.frontends.ptx.source_files import shown_path
from atlasasm.isa.c_types import CType, Declared, TypeKind, TypeRecord
from atlasasm.isa.cuda import TRITON_SCRATCH
from atlasasm.support.diagnostics import SourceFile

_SCRATCH = [(name, "*u8") for name in TRITON_SCRATCH]
_KINDS: dict[str, TypeKind] = {"i": "signed", "u": "unsigned", "b": "bfloat", "f": "float"}


def declared_parameters(parameters: Iterable[tuple[str, str]]) -> tuple[Declared, ...]:
    """From their names, and their types as Triton spells them, such as `*fp32` or `i64`."""
    return tuple(Declared(name, _type(type_)) for name, type_ in (*parameters, *_SCRATCH))


def _type(spelling: str) -> CType:
    name = spelling.lstrip("*k")
    if name in ("i1", "u1"):
        number = TypeRecord("bool", "bool", 1)
    elif name.startswith("fp8") or not name[-1].isdigit():  # they are shown as bytes
        number = TypeRecord("unsigned", name, 1)
    else:
        number = TypeRecord(_KINDS[name[0]], name, int(name.lstrip("iubfp")) // 8)
    if spelling.startswith("*"):
        return CType((TypeRecord("pointer", spelling, 8, target=1), number))
    return CType((number,))


def moved_source(ptx: SourceFile, source: Any) -> dict[str, SourceFile]:
    """Triton's cache does not tell files apart, so the PTX may name a copy of this one."""
    if not hasattr(source, "fn"):
        return {}
    path = source.fn.fn.__code__.co_filename
    return {
        named: SourceFile(shown_path(path), "".join(linecache.getlines(path)))
        for named in named_paths(ptx)[:1]
        if named != path
    }
