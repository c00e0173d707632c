"""An operation as a custom op of PyTorch.

Which arguments are tensors, and which of those are written, is known only at a call. So the op
that users get is a composite of untyped arguments. It allocates the outputs, and passes them to the
one op `atlasasm::launch`, which is what compiled graphs hold.
"""

import functools
import keyword
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from atlasasm.api.frameworks.calls import Call, make_call, note_item
from atlasasm.api.frameworks.gradients import Backward, no_backward
from atlasasm.api.frameworks.operations import (
    ArrayType,
    CallType,
    Operation,
    array_type,
    by_name,
    is_floating,
)
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Array, public_dtype
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AtlasError

_OMITTED = "(omitted)"
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

_Numbers = tuple[tuple[str, type], ...]  # the names and types of a call's numbers

# A compiled graph holds only a key, and may run at any time, so no entry is ever dropped.
_keys: dict[tuple[Call, _Numbers], str] = {}
_calls: dict[str, tuple[Call, _Numbers]] = {}

_library = torch.library.Library("atlasasm", "FRAGMENT")
# Unlike `Any`, an opaque type lets symbolic numbers through.
torch._C._register_opaque_type("atlasasm.Value")


def torch_op(operation: Operation, backward: Operation | None) -> Callable[..., Any]:
    # PyTorch's caches on disk know an op by its name alone.
    name = f"op_{re.sub('[^A-Za-z0-9]+', '_', operation.name)}_{secrets.token_hex(8)}"
    spellings = {_spelling(x, place): x for place, x in enumerate(operation.parameters)}
    parameters = ", ".join(f'atlasasm.Value? {x}="{_OMITTED}"' for x in spellings)
    _library.define(f"{name}({parameters}) -> atlasasm.Value", tags=[torch.Tag.pt2_compliant_tag])
    call = functools.partial(_call, operation, Backward(operation, backward) if backward else None)
    # No argument is declared a tensor, so only keys that the thread has can select a kernel.
    _library.impl(name, functools.partial(call, False), "CompositeImplicitAutograd")
    _library.impl(name, functools.partial(call, False), "ADInplaceOrView")
    _library.impl(name, functools.partial(call, True), "FuncTorchDynamicLayerFrontMode")
    op: Callable[..., Any] = getattr(torch.ops.atlasasm, name).default
    return op


def _spelling(name: str, place: int) -> str:
    """A schema has no place for some names."""
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_plain else f"argument{place}"


@dataclass(slots=True)
class _Bound:
    """A call with its numbers. To autograd it is one argument that is no tensor."""

    call: Call
    type: CallType
    key: str
    numbers: dict[str, Any]
    backward: Backward | None


def _bind(operation: Operation, backward: Backward | None, arguments: Mapping[str, Any]) -> _Bound:
    types, numbers, others = {}, {}, {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            if not value.is_cpu:
                message = f"{name} is on {value.device}, but {operation.name} runs on the CPU"
                raise ArgumentError(message, hint=f"pass {name}.cpu()")
            if value.layout is not torch.strided:
                raise ArgumentError(f"{name} is {value.layout}", hint=f"pass {name}.to_dense()")
            types[name] = array_type(name, value)
        elif isinstance(value, np.ndarray):
            message = f"{name} is a NumPy array, but an op takes tensors"
            raise ArgumentError(message, hint=f"pass torch.from_numpy({name})")
        elif type(value) in _SYMBOLIC or (type(value) in NUMBER_TYPES and _fits_scalar(value)):
            numbers[name] = value
        else:
            others[name] = value
    type_ = operation.type_of_call(types | numbers | others)
    call = make_call(operation, types, others, type_, is_in_place=True)
    entry = call, tuple([(k, _SYMBOLIC.get(type(x), type(x))) for k, x in numbers.items()])
    if not (key := _keys.get(entry)):
        _calls[key := f"{operation.name}.{secrets.token_hex(8)}"] = entry
        _keys[entry] = key
    return _Bound(call, type_, key, numbers, backward)


def _fits_scalar(number: Any) -> bool:
    return not isinstance(number, int | np.integer) or -(2**63) <= int(number) < 2**63


def _call(
    operation: Operation, backward: Backward | None, is_transformed: bool, *values: Any
) -> Any:
    given = by_name(operation, values, {}).items()
    arguments = {k: x for k, x in given if type(x) is not str or x != _OMITTED}
    bound = _bind(operation, backward, arguments)
    call = bound.call
    tensors = [arguments[name] for name in call.arrays]
    written = [arguments[name] for name in call.written]
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if is_tracked or is_transformed or torch.autograd.forward_ad._current_level >= 0:
        for name, place in zip(call.written, call.written_places, strict=True):
            if backward and backward.needs(name):  # as it is now
                tensors[place] = tensors[place].clone()
        after = _Function.apply(bound, *tensors)
        for tensor, value in zip(written, after, strict=False):
            tensor.copy_(value)
        outputs = after[len(written) :]
    else:
        outputs = _launch(bound, tensors)
    return call.returned(bound.type, arguments, [*written, *outputs])


def _launch(bound: _Bound, tensors: Sequence[Any]) -> list[Any]:
    """Returns the outputs."""
    call = bound.call
    outputs = [_empty(x, tensors) for x in bound.type.outputs]
    read = [x for name, x in zip(call.arrays, tensors, strict=True) if name not in call.written]
    written = [tensors[place] for place in call.written_places]
    numbers = [x.item() if isinstance(x, np.generic) else x for x in bound.numbers.values()]
    if written:
        torch.autograd.graph.increment_version(written)
    _launch_op(read, written + outputs, numbers, bound.key)
    return outputs


def _empty(type_: ArrayType, tensors: Sequence[Any]) -> Any:
    shape, dtype = type_.shape, _torch_dtype(type_.dtype)
    if tensors:  # if they are fake, so is this
        return tensors[0].new_empty(shape, dtype=dtype)
    return torch.empty(shape, dtype=dtype, device="cpu")


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _run(read: Sequence[Any], written: Sequence[Any], numbers: Sequence[Any], key: str) -> None:
    if key not in _calls:
        name = key.rpartition(".")[0]
        raise ArgumentError(f"this graph calls {name}, but it was traced in another process")
    call, kinds = _calls[key]
    values, inputs = [*map(_array, written)], iter(read)
    changed = dict(zip(call.written, values, strict=False))
    arrays = [changed[x] if x in changed else _array(next(inputs), False) for x in call.arrays]
    scalars = {name: kind(x) for (name, kind), x in zip(kinds, numbers, strict=True)}
    call.run(arrays, values[len(changed) :], scalars)


def _array(tensor: Any, is_writable: bool = True) -> Array:
    if tensor.requires_grad:
        tensor = tensor.detach()
    # `numpy()` would forbid any later resizing of the tensor's storage.
    is_brain_float = tensor.dtype is torch.bfloat16
    array = np.from_dlpack(tensor.view(torch.int16) if is_brain_float else tensor)
    if is_brain_float:
        array = array.view(public_dtype(Type.bf16))
    if not is_writable:
        array.setflags(write=False)
    return array


_library.define(
    "launch(Tensor[] read, Tensor(a!)[] written, Scalar[] numbers, str key) -> ()",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("launch", _run, "CompositeExplicitAutograd")
torch.library.register_fake("atlasasm::launch", lambda *_: None, lib=_library)
_launch_op = torch.ops.atlasasm.launch.default


class _Function(torch.autograd.Function):  # type: ignore[misc]
    """A call that changes no argument, and returns its values."""

    @staticmethod
    def forward(bound: _Bound, *tensors: Any) -> tuple[Any, ...]:
        arrays, places = [*tensors], bound.call.written_places
        for place in places:
            arrays[place] = arrays[place].clone(memory_format=torch.contiguous_format)
        return *[arrays[place] for place in places], *_launch(bound, arrays)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], values: Sequence[Any]) -> None:
        (bound, *tensors), call = inputs, inputs[0].call
        arrays = dict(zip(call.arrays, tensors, strict=True))
        saved = bound.backward.saved(call, arrays, values) if bound.backward else {}
        context.save_for_backward(*saved.values())
        context.bound, context.saved_names = bound, tuple(saved)
        context.types = {name: array_type(name, x) for name, x in arrays.items()}

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        call, backward, types = context.bound.call, context.bound.backward, context.types
        if not backward:
            raise no_backward(call.operation, "to_torch")
        others = context.bound.numbers | {x.name: x.value for x in call.constants}
        saved = {name: x for name, x in others.items() if backward.needs(name)}
        saved |= zip(context.saved_names, context.saved_tensors, strict=True)
        pairs = zip(call.value_names, gradients, strict=True)
        present = {name: x for name, x in pairs if x is not None and x.is_floating_point()}
        incoming = {name: functools.partial(present.get, name) for name in present}
        zeros = {
            name: functools.partial(torch.zeros, x.shape, dtype=_torch_dtype(x.dtype), device="cpu")
            for name, x in types.items()
            if is_floating(x.dtype)
        }
        arguments = backward.arguments(saved, incoming, zeros)
        own = _bind(backward.operation, None, arguments)
        after = _Function.apply(own, *[arguments[name] for name in own.call.arrays])
        wanted = [
            x
            for x, is_needed in zip(call.arrays, context.needs_input_grad[1:], strict=True)
            if is_needed
        ]
        found = backward.gradients(own.call.by_name(arguments, after), types, wanted)
        return None, *map(found.get, call.arrays)

    @staticmethod
    def jvp(context: Any, *_: Any) -> None:
        raise ArgumentError(f"{context.bound.call} has no derivative in forward mode")

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], bound: _Bound, *tensors: Any) -> tuple[Any, Any]:
        pairs, items = [*zip(tensors, axes[1:], strict=True)], []
        for index in range(info.batch_size):
            item = [x if axis is None else x.select(axis, index) for x, axis in pairs]
            try:
                items.append(_Function.apply(bound, *item))
            except AtlasError as error:
                note_item(error, (index,))
                raise
        if not items:
            raise ArgumentError(f"vmap has an empty batch for {bound.call}")
        values = tuple(map(torch.stack, zip(*items, strict=True)))
        return values, (0,) * len(values)
