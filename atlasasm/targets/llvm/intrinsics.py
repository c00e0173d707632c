"""Calls of intrinsics. A lowering is the body of a function, which LLVM inlines.

If it has types such as `<N x i32>`, it takes a vector of any length. Otherwise it takes one lane.
"""

import re
from collections.abc import Sequence

from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import lanes_of
from atlasasm.isa.intrinsics import Definition, defined
from atlasasm.targets.llvm.text import LlvmText, LlvmValue, spelled

_LENGTH = re.compile(r"(?<=<)N(?= x )|(?<=\.v)N(?=[if]\d)")


def print_intrinsic(text: LlvmText, op: Op, args: Sequence[LlvmValue]) -> LlvmValue:
    definition, result, lanes = defined(op.callee), spelled(op.type), lanes_of(op.type)
    body = definition.lowerings[definition.choice(text.targets) or ""]
    if _LENGTH.search(body):
        count = lanes or 1
        if not lanes:
            args = [text.cast("bitcast", x, f"<1 x {x.type}>") for x in args]
        type_ = f"<{count} x {spelled(definition.result)}>"
        body = _LENGTH.sub(str(count), body)
        return text.cast("bitcast", _call(text, definition, body, type_, args, count), result)
    element = spelled(definition.result)
    if not lanes:
        return _call(text, definition, body, element, args)
    types, vector = [*map(spelled, definition.parameters.values())], LlvmValue(result, "poison")
    for lane in range(lanes):
        own = [
            text.value(t, f"extractelement {x}, i32 {lane}")
            for t, x in zip(types, args, strict=True)
        ]
        value = _call(text, definition, body, element, own)
        vector = text.value(result, f"insertelement {vector}, {value}, i32 {lane}")
    return vector


def _call(
    text: LlvmText,
    definition: Definition,
    body: str,
    result: str,
    args: Sequence[LlvmValue],
    lanes: int = 0,
) -> LlvmValue:
    name = f"intrinsic.{definition.name}" + f".v{lanes}" * bool(lanes)
    named = zip(args, definition.parameters, strict=True)
    parameters = ", ".join(f"{x.type} %{parameter}" for x, parameter in named)
    text.lowerings[name] = f"{result} @{name}({parameters})", body
    # Its values take room in the caller's frame.
    text.value_count += body.count("=")
    text.vector_count += body.count("=") * bool(lanes)
    return text.value(result, f"call {result} @{name}({', '.join(map(str, args))})")
