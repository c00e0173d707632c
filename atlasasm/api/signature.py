"""What a compiled kernel takes, as plain values."""

from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.isa.expressions import format_expression
from atlasasm.isa.image import Image
from atlasasm.isa.types import format_value, value_of
from atlasasm.runtime.sizes import declared_type


class Parameter(NamedTuple):
    name: str
    type: str
    default: int | float | None


class Buffer(NamedTuple):
    """A dimension is a number, or the text of an expression over sizes and parameters."""

    name: str
    direction: str
    type: str
    dimensions: tuple[int | str, ...]
    merge: str | None


@dataclass(frozen=True, repr=False)
class Signature:
    """Everything is in the order of declaration. `str()` gives it on one line."""

    name: str
    parameters: tuple[Parameter, ...]
    sizes: tuple[str, ...]
    buffers: tuple[Buffer, ...]
    _text: str

    def __repr__(self) -> str:
        return self._text


def signature_of(image: Image) -> Signature:
    declared = image.signature
    parameters = tuple(
        Parameter(p.name, p.type.name, None if p.default is None else value_of(p.default, p.type))
        for p in declared.parameters
    )
    buffers = tuple(
        Buffer(
            b.name,
            b.direction,
            b.type.name,
            tuple(d if isinstance(d, int) else format_expression(d) for d in b.dimensions),
            b.merge,
        )
        for b in declared.buffers
    )
    inputs = [f"{b.name}: {declared_type(b)}" for b in declared.buffers if b.direction != "out"]
    for p in declared.parameters:
        default = "" if p.default is None else f" = {format_value(p.default, p.type)}"
        inputs.append(f"{p.name}: {p.type}{default}")
    outputs = [f"{b.name}: {declared_type(b)}" for b in declared.buffers if b.direction != "in"]
    text = f"{image.kernel.name}({', '.join(inputs)})"
    if outputs:
        text += f" -> {', '.join(outputs)}"
    return Signature(image.kernel.name, parameters, declared.sizes, buffers, text)
