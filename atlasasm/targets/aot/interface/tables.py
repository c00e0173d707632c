"""The constant tables that describe a kernel to C. `atlas-tables.h` has their types."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.cuda_names import role_of
from atlasasm.isa.expressions import Expression, format_expression
from atlasasm.isa.image import Image
from atlasasm.isa.operands import Address, Indirect, Message
from atlasasm.isa.printing import Conversion, conversions, plain_texts
from atlasasm.isa.signature import BLOCK_DIMENSIONS, view_offsets
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import Argument, FaultSite, print_record_words
from atlasasm.runtime.binding import shaping_scalars
from atlasasm.runtime.cuda_usage import stored_buffers
from atlasasm.runtime.grid_checks import affine_coverage, find_grid_strides, may_need_a_grid
from atlasasm.runtime.launch import Geometry
from atlasasm.runtime.printing import printed_types
from atlasasm.runtime.usage import find_usage
from atlasasm.targets.builtin import GeneratedKernel
from atlasasm.targets.c.escaping import string

_UNARY = {"+": "PLUS", "-": "NEGATE", "~": "INVERT", "!": "NOT", "floor": "FLOOR", "ceil": "CEIL"}
_BINARY = {
    "+": "ADD",
    "-": "SUBTRACT",
    "*": "MULTIPLY",
    "/": "DIVIDE",
    "%": "REMAINDER",
    "<<": "SHIFT_LEFT",
    ">>": "SHIFT_RIGHT",
    "&": "AND",
    "|": "OR",
    "^": "XOR",
    "==": "EQUAL",
    "!=": "UNEQUAL",
    "<": "BELOW",
    "<=": "AT_MOST",
    ">": "ABOVE",
    ">=": "AT_LEAST",
    "&&": "BOTH",
    "||": "EITHER",
    "min": "MIN",
    "max": "MAX",
}
_BYTES_PER_LINE = 20

# The other values of these faults are positions in the program, which say nothing to a caller.
_MEANINGFUL_VALUES = {"BarrierDivergence": 1, "UninitializedRegister": 0, "TypeMismatch": 0}
# How a message words a fault's values, where the plain numbers would not be clear.
_VALUE_FORMATS = {
    "BarrierDivergence": ("lane %llu at another barrier",),
    "DivisionByZero": ("a dividend whose bits are 0x%llx",),
    "MisalignedAtomic": ("the handle %llu", "the byte offset %llu"),
    "InvalidWarpMask": ("the mask 0x%llx",),
    "WarpDivergence": ("the mask 0x%llx", "of which the lanes 0x%llx never come"),
}
_POINTER_FORMATS = ("a pointer to the array at 0x%llx", "the byte offset %lld")


def word(value: int) -> str:
    value &= Type.u64.mask
    return str(value) if value < 1 << 31 else f"{value:#x}u"


def row(*fields: object) -> str:
    return f"{{{', '.join(str(int(x) if isinstance(x, bool) else x) for x in fields)}}}"


def _conversion_fields(conversion: Conversion, type_: Type | None) -> tuple[object, ...]:
    flags, width, precision, letter = conversion
    held = (type_.bits, type_.fraction_bits, type_.is_signed) if type_ else (1, 0, 0)
    return string(flags), width, -1 if precision is None else precision, f"'{letter}'", *held


def pointers_by_offset(image: Image) -> dict[str, KernelArgument]:
    """A CUDA kernel's pointers, by the parameters that hold their offsets."""
    arguments = image.kernel.cuda.arguments if image.kernel.cuda else ()
    return {x.offset: x for x in arguments if x.offset}


class TableWriter:
    """Collects declarations for the inside of a function."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def table(self, type_: str, name: str, rows: Sequence[str], attribute: str = "") -> str:
        """Declares an array, and returns its name: or NULL, since C has no empty arrays."""
        if not rows:
            return "NULL"
        opening = f"static const {type_} {name}[]{attribute} = {{"
        self._lines += [opening, *(f"    {x}," for x in rows), "};"]
        return name

    def ending_with(self, type_: str, name: str, fields: Sequence[str]) -> list[str]:
        """All the declarations, and then that of a struct."""
        opening = f"static const {type_} {name} = {{"
        return [*self._lines, opening, *(f"    {field}," for field in fields), "};"]


class KernelTables(TableWriter):
    """`members` gives the name that each scalar and buffer has in the struct of arguments."""

    def __init__(self, kernel: GeneratedKernel, members: dict[str, str]) -> None:
        super().__init__()
        self._kernel, self._members = kernel, members
        self._image = image = kernel.unit.kernel.image
        self._signature = signature = image.signature
        self._usage = find_usage(kernel.unit.kernel)
        scalars = [*(parameter.name for parameter in signature.parameters), *signature.sizes]
        arrays = [*(buffer.name for buffer in signature.buffers), *image.constants]
        self._scalars = {name: index for index, name in enumerate(scalars)}
        self._arrays = {name: index for index, name in enumerate(arrays)}
        self._pointers = pointers_by_offset(image)
        self._terms: list[str] = []
        self._formulas: list[str] = []
        self._values: list[str] = []

    def lines(self) -> list[str]:
        """Declarations for the inside of a function, of which the last is `kernel`."""
        descriptor, signature = self._kernel.descriptor, self._signature
        scalars = self.table("atlas_scalar", "scalars", list(map(self._scalar, self._scalars)))
        arrays = self.table("atlas_array", "arrays", list(self._array_rows()))
        extent = signature.lanes or signature.grid
        axes = extent.axes if extent else ()
        first_axis, dimension_count = self._add_formulas(axes), len(self._formulas) - len(axes)
        views = signature.shared_views
        sizing = [*(x for view in views for x in view.dimensions), view_offsets(views)[-1]]
        first_shared = self._add_formulas(sizing := sizing if views else [])
        words = self.table("atlas_word", "words", list(map(self._argument, descriptor.arguments)))
        sites = self.table("atlas_site", "sites", list(map(self._site, descriptor.sites)))
        pointers = [row(self._arrays[x.name], self._scalars[y]) for y, x in self._pointers.items()]
        reaches = list(self._reach_rows())
        strided = {axis for _, axis in find_grid_strides(self._kernel.unit.kernel)}
        strides = sum(1 << (3 if axis is None else axis) for axis in strided)
        fields = [
            f"{string(self._image.kernel.name)}, {row(*self._kernel.unit.launch.block)}",
            f"{scalars}, {len(self._scalars)}",
            f"{arrays}, {len(self._arrays)}, {len(signature.buffers)}",
            f"{words}, {len(descriptor.arguments)}",
            f"{sites}, {len(descriptor.sites)}",
            self.table("atlas_reported", "reported", self._values),
            self.table("atlas_term", "terms", self._terms),
            f"{self.table('atlas_formula', 'formulas', self._formulas)}, {dimension_count}",
            f"{first_axis}, {len(axes)}, {int(signature.lanes is not None)}",
            f"{self.table('atlas_reach', 'reaches', reaches)}, {len(reaches)}, {strides}",
            f"{sum(array.nbytes for array in self._image.shared.values())}",
            f"{self._atomic_bytes()}, {int(self._usage.boundary)}, {int(self._usage.resonance)}",
            self.table("atlas_piece", "pieces", list(self._piece_rows())),
            f"{print_record_words(self._image)}",
            f"{first_shared}, {len(sizing)}",
            f"{self.table('atlas_pointer', 'pointers', pointers)}, {len(pointers)}",
            f"{int(self._image.is_cuda)}",
        ]
        return self.ending_with("atlas_kernel", "kernel", fields)

    def _offset(self, name: str) -> str:
        return f"offsetof({self._kernel.stem}_arguments, {self._members[name]})"

    def _scalar(self, name: str) -> str:
        if name in self._pointers:  # the launch works it out
            return row(string(name), 0, 0, 0, 0, 0, 0)
        type_ = self._signature.scalar_type(name)
        default = next((p.default for p in self._signature.parameters if p.name == name), None)
        narrowest, _ = self._usage.narrowest_reads.get(name, (Type.u64, 0))
        return row(
            string(name),
            self._offset(name),
            type_.size,
            type_.is_signed,
            name in shaping_scalars(self._signature),
            word(default or 0),
            word(narrowest.highest),
        )

    def _array_rows(self) -> Iterator[str]:
        changed = self._usage.changed_buffers
        kept = {x.name for x in self._pointers.values() if role_of(x) == "in"}
        kept -= stored_buffers(self._kernel.unit.kernel) if kept else set()
        for buffer in self._signature.buffers:
            yield row(
                string(buffer.name),
                self._offset(buffer.name),
                "NULL",
                buffer.type.size,
                self._add_formulas(buffer.dimensions),
                len(buffer.dimensions),
                buffer.direction != "in" and buffer.name not in kept,
                buffer.name in changed,
                buffer.name in self._usage.cleared_outputs,
                word(self._usage.cleared_outputs.get(buffer.name, 0)),
                self._usage.alignments.get(buffer.name, buffer.type.size),
            )
        for number, (name, constant) in enumerate(self._image.constants.items()):
            data = constant.data or b"\0"
            rows = [
                ", ".join(map(str, data[start : start + _BYTES_PER_LINE]))
                for start in range(0, len(data), _BYTES_PER_LINE)
            ]
            aligned = " __attribute__((aligned(64)))"
            table = self.table("unsigned char", f"constant{number}", rows, aligned)
            first = self._add_formulas(constant.shape)
            size = constant.type.size
            yield row(string(name), 0, table, size, first, 1, 0, 0, 0, 0, size)

    def _reach_rows(self) -> Iterator[str]:
        kernel, block = self._kernel.unit.kernel, self._kernel.unit.launch.block
        if may_need_a_grid(kernel, self._usage):
            for x in affine_coverage(kernel, Geometry((1, 1, 1), block, block), {}):
                span = self._arrays[x.buffer.name], x.dimensions.start, x.dimensions.stop
                yield row(x.axis, *span, word(x.reached))

    def _piece_rows(self) -> Iterator[str]:
        kernel = self._kernel.unit.kernel
        for pc in sorted(kernel.reachable):
            for message in (x for x in self._image.code[pc].operands if isinstance(x, Message)):
                *texts, last = map(string, plain_texts(message.text))
                values = zip(conversions(message.text), printed_types(kernel, pc), strict=True)
                for text, value in zip(texts, values, strict=True):
                    yield row(pc, text, *_conversion_fields(*value))
                yield row(pc, last, "NULL", 0, 0, 0, 0, 0, 0)

    def _add_formulas(self, expressions: Sequence[Expression]) -> int:
        """Adds the expressions to the tables, and returns the index of the first."""
        for expression in expressions:
            self._formulas.append(row(string(format_expression(expression)), len(self._terms)))
            self._terms += self._in_prefix_order(expression)
        return len(self._formulas) - len(expressions)

    def _in_prefix_order(self, expression: Expression) -> Iterator[str]:
        if expression in BLOCK_DIMENSIONS:
            block = self._kernel.unit.launch.block
            expression = (*block, math.prod(block))[BLOCK_DIMENSIONS.index(expression)]
        if isinstance(expression, str):
            yield row("ATLAS_SCALAR", self._scalars[expression], 0)
        elif isinstance(expression, Fraction):
            yield row("ATLAS_DIVIDE", 0, 0)
            for part in expression.as_integer_ratio():
                yield from self._in_prefix_order(part)
        elif isinstance(expression, int):
            if expression.bit_length() > 126:
                yield row("ATLAS_TOO_LARGE", 0, 0)
            else:
                yield row("ATLAS_NUMBER", word(expression), word(expression >> 64))
        else:
            names = _UNARY if len(expression.arguments) == 1 else _BINARY
            yield row(f"ATLAS_{names[expression.operator]}", 0, 0)
            for argument in expression.arguments:
                yield from self._in_prefix_order(argument)

    def _argument(self, argument: Argument) -> str:
        kind, key, axis = argument
        name = f"ATLAS_WORD_{kind.upper()}"
        if isinstance(key, int):
            return row(name, "ATLAS_NUMBERED", word(key))
        return row(name, (self._scalars if kind == "scalar" else self._arrays).get(key, 0), axis)

    def _site(self, site: FaultSite) -> str:
        location, first = self._image.locations[site.location.pc], len(self._values)
        values = site.values[: _MEANINGFUL_VALUES.get(site.kind)]
        code, formats = self._image.code[site.location.pc], _VALUE_FORMATS.get(site.kind, ())
        if isinstance(code.memory, Indirect) and code.is_memory_access:
            formats = _POINTER_FORMATS
        worded = itertools.chain(map(string, formats), itertools.repeat("NULL"))
        self._values += [row(signed, word(offset), next(worded)) for signed, offset in values]
        instruction = string(str(code))
        file = string(location.source.name)
        return row(string(site.kind), file, location.line, instruction, first, len(values))

    def _atomic_bytes(self) -> int:
        """The size of the widest atomic at a byte address. Writable buffers are aligned to it."""
        sizes = (
            instruction.type.size
            for instruction in self._image.code
            if instruction.is_atomic
            and isinstance(instruction.memory, Address)
            and instruction.type
        )
        return max(sizes, default=1)
