"""The names and types of a function's parameters and shared arrays, which its PTX lacks."""

from collections.abc import Iterator
from typing import Any

from numba import cuda
from numba.cuda import types

from atlasasm.isa.c_types import CType, Declarations, Declared, MemberRecord, TypeKind, TypeRecord

_SHARED_PREFIX = "_cudapy_smem"


def declarations_of(result: Any) -> Declarations:
    """`result` is what Numba's compiler returns. The function may be a kernel."""
    table, function = _TypeTable(result.target_context), result.fndesc
    parameters = [
        part
        for name, type_ in zip(function.args, function.argtypes, strict=True)
        for part in table.parts(name, type_)
    ]
    arrays = list(_shared_arrays(result.type_annotation, table))
    symbols = [x for x in result.library.modules[0].globals if x.startswith(_SHARED_PREFIX)]
    # Numba makes the symbols in the order of the calls. An extension may make some of its own.
    variables = dict(zip(symbols, arrays, strict=True)) if len(symbols) == len(arrays) else {}
    records = tuple(table.records)
    return Declarations(
        {function.llvm_func_name: tuple(Declared(n, CType(records, row)) for n, row in parameters)},
        {symbol: Declared(name, CType(records, row)) for symbol, (name, row) in variables.items()},
    )


class _TypeTable:
    def __init__(self, context: Any) -> None:
        self._context = context
        self.records: list[TypeRecord] = []

    def parts(self, name: str, type_: Any) -> Iterator[tuple[str, int]]:
        """A name and a row for each parameter in the PTX, since a value is passed part by part."""
        count = _leaf_count(self._context.data_model_manager[type_].get_argument_type())
        if isinstance(type_, types.BaseTuple):
            fields = getattr(type_, "fields", ())
            for index, item in enumerate(type_):
                path = f".{fields[index]}" if fields else f"[{index}]"
                yield from self.parts(name + path, item)
        elif isinstance(type_, types.Array) and count == 5 + 2 * type_.ndim:
            word = self.row(types.intp)
            yield from ((f"{name}.{x}", word) for x in ("meminfo", "parent", "size", "itemsize"))
            yield name, self._pointer(type_.dtype)
            for field in ("shape", "strides"):
                yield from ((f"{name}.{field}[{axis}]", word) for axis in range(type_.ndim))
        elif isinstance(type_, types.CPointer):
            yield name, self._pointer(type_.dtype)
        elif isinstance(type_, types.Record):
            yield name, self._add(TypeRecord("reference", type_.name, 8, self.row(type_)))
        elif isinstance(type_, types.Complex):
            yield from ((f"{name}.{x}", self.row(type_.underlying_float)) for x in ("real", "imag"))
        elif _number_kind(type_):
            yield name, self.row(type_)
        else:
            untyped = self._add(TypeRecord("void", "void"))
            yield from ((name + f"[{index}]" * (count > 1), untyped) for index in range(count))

    def row(self, type_: Any) -> int:
        """That of a value in memory. A type that is none of these is a struct without members."""
        if isinstance(type_, types.NestedArray):
            return self.array(type_.dtype, type_.shape)
        size = self._context.get_abi_sizeof(self._context.get_data_type(type_))
        fields = []
        if isinstance(type_, types.Record):
            fields = [(name, x.type, x.offset) for name, x in type_.fields.items()]
        elif isinstance(type_, types.Complex):
            part = type_.underlying_float
            fields = [("real", part, 0), ("imag", part, size // 2)]
        members = tuple(MemberRecord(name, self.row(x), offset) for name, x, offset in fields)
        kind = _number_kind(type_) or "struct"
        return self._add(TypeRecord(kind, type_.name, size, members=members))

    def array(self, element: Any, shape: tuple[int, ...]) -> int:
        row = self.row(element)
        for axis in reversed(range(len(shape))):
            name = element.name + "".join(f"[{length or ''}]" for length in shape[axis:])
            size = shape[axis] * self.records[row].size
            row = self._add(TypeRecord("array", name, size, row, shape[axis] or None))
        return row

    def _pointer(self, target: Any) -> int:
        return self._add(TypeRecord("pointer", f"{target.name} *", 8, self.row(target)))

    def _add(self, record: TypeRecord) -> int:
        if record not in self.records:
            self.records.append(record)
        return self.records.index(record)


def _shared_arrays(annotation: Any, table: _TypeTable) -> Iterator[tuple[str, int]]:
    """For each call of `cuda.shared.array`, the variable that it sets, and the row of its type."""
    for _, block in sorted(annotation.blocks.items()):
        for statement in block.body:
            call: Any = getattr(statement, "value", None)
            if getattr(call, "op", None) != "call":
                continue
            if getattr(annotation.typemap[call.func.name], "typing_key", None) is cuda.shared.array:
                signature = annotation.calltypes[call]
                given = signature.args[0]
                lengths = given if isinstance(given, types.BaseTuple) else [given]
                shape = tuple(length.literal_value for length in lengths)
                name = statement.target.unversioned_name
                row = table.array(signature.return_type.dtype, shape)
                yield name if name.isidentifier() else "shared", row


def _number_kind(type_: Any) -> TypeKind | None:
    if isinstance(type_, types.Integer):
        return "signed" if type_.signed else "unsigned"
    if isinstance(type_, types.NPDatetime | types.NPTimedelta):
        return "signed"
    if isinstance(type_, types.Float):
        return "float"
    if type_ == types.bfloat16:
        return "bfloat"
    return "bool" if isinstance(type_, types.Boolean) else None


def _leaf_count(parts: object) -> int:
    return sum(map(_leaf_count, parts)) if isinstance(parts, tuple | list) else 1
