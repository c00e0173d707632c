"""The debugger's values as Python's numbers and NumPy's arrays, for scripts."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from atlasasm.isa.pointers import ARRAY_SHIFT, base_of, buffer_base
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import DTYPES, Array, public_dtype, type_of
from atlasasm.runtime.elements import as_elements
from atlasasm.tools.debug.cuda import type_rules
from atlasasm.tools.debug.cuda.formatting import part_at, part_count
from atlasasm.tools.debug.cuda.values import CNode, Stored
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.expressions.arithmetic import LaneValues, UntypedKind
from atlasasm.tools.debug.expressions.containers import TupleNode
from atlasasm.tools.debug.inspection import Evaluated, LaneView, TupleValue


@np.errstate(all="ignore")
def evaluate(view: LaneView, text: str) -> Any:
    """A number, a bool, a copy of an array, a tuple, a list, or a dict of fields."""
    if isinstance(view, CudaView):
        return _c_value(view, view.node(text))
    node = view.node(text)
    if isinstance(node, TupleNode) and node.rank:
        return view.array(text)
    return _plain(view.evaluate(text))


def _plain(value: Evaluated) -> Any:
    if isinstance(value, LaneValues):
        number = value.number()
        if value.type is UntypedKind.BOOL:
            return bool(number)
        return float(number) if isinstance(number, Fraction) else number
    if not isinstance(value, TupleValue):
        return _public(value)
    items = [_plain(item) for item in value.items]
    if value.fields:
        return dict(zip(value.fields, items, strict=True))
    return items if value.type_name == "list" else tuple(items)


def _c_value(view: CudaView, node: CNode) -> Any:
    node = node.resolved(view.context)
    type_ = node.type
    if type_.kind not in ("array", "struct", "union"):
        number = _plain(node.values(view.context))
        return bool(number) if type_.kind == "bool" else number
    if type_.kind == "array" and isinstance(node, Stored):
        return _public(view.contents(node))
    parts = [part_at(type_, index) for index in range(part_count(node, view.context))]
    items = [_c_value(view, node.part(part, "")) for part in parts]
    if type_.kind == "array":
        return np.array(items) if type_rules.is_scalar(type_.element) else items
    return {part.name: item for part, item in zip(parts, items, strict=True)}


def _public(array: Array) -> Array:
    return array.view(public_dtype(Type.bf16)) if type_of(array.dtype) is Type.bf16 else array


def argument_arrays(debugger: Debugger, given: Mapping[str, Array]) -> dict[str, Array]:
    """Copies of the arrays of the call, as they are at this step.

    A CUDA kernel's have the dtype and shape of those that were `given`. Without one, an array is
    all that the pointer points at.
    """
    launch, view = debugger.timeline.memory.launch, debugger.view()
    arrays = {}
    if not isinstance(view, CudaView):
        for buffer in debugger.image.signature.buffers:
            handle, shape = launch.arrays[buffer.name]
            words = launch.memory.buffers[handle].data.copy().view(DTYPES[buffer.type])
            arrays[buffer.name] = _public(as_elements(buffer, words.reshape(shape)))
        return arrays
    names = view.compiler.launch_names
    for name, argument in names.arguments.items():
        if argument.kind != "pointer" and (argument.kind == "struct" or name not in given):
            continue
        bits = launch.scalars[argument.offset or argument.name]
        if argument.offset:
            bits = bits + buffer_base(launch.arrays[argument.name].handle) & Type.u64.mask
        if not (memory := launch.memory.buffers.get((base_of(bits) >> ARRAY_SHIFT) - 1)):
            continue
        data, node = memory.data[max(bits - base_of(bits), 0) :], names.argument(argument)
        if (own := given.get(name)) is not None:
            arrays[name] = data[: own.nbytes].copy().view(own.dtype).reshape(own.shape)
        elif len(data) and node.type.kind == "pointer" and node.type.target.size:
            arrays[name] = _public(view.contents(view.pointee(node)))
        elif len(data):
            arrays[name] = data.copy()
    return arrays
