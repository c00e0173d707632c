"""An operation as a function of JAX arrays, over one primitive.

Outside `jit` the primitive runs the operation at once, so nothing is compiled and a `Fault` gets
through. Inside, it is a custom call to the handler in `xla_ffi.py`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from atlasasm.api.frameworks import xla_ffi
from atlasasm.api.frameworks.calls import Call, make_call
from atlasasm.api.frameworks.gradients import Backward, no_backward
from atlasasm.api.frameworks.operations import (
    ArrayType,
    CallType,
    Operation,
    array_type,
    by_name,
    is_floating,
    packed,
)
from atlasasm.api.fusion_arrays import new_result
from atlasasm.runtime.arrays import Shape, aligned_copy
from atlasasm.runtime.errors import ArgumentError

_TARGET = "atlasasm"
_X64 = 'call jax.config.update("jax_enable_x64", True) first'

# Each operand starts with the axes of `batch`, or with 1 for an axis along which it is the same.
_launch = Primitive("atlasasm")
_launch.multiple_results = True


def jax_function(operation: Operation, backward: Operation | None) -> Callable[..., Any]:
    gradient = Backward(operation, backward) if backward else None

    def function(*values: Any, **named: Any) -> Any:
        arguments = by_name(operation, values, named)
        call, type_ = _typed(operation, arguments)
        bind = functools.partial(_launch.bind, call=call, outputs=type_.outputs, batch=())
        arrays = _operands(call, arguments)
        after = (_with_gradient(bind, call, gradient) if gradient else bind)(*arrays)
        result = call.returned(type_, arguments, after)
        returned = {x.argument for x in call.results}
        rest = {k: x for k, x in zip(call.written, after, strict=False) if k not in returned}
        if result is None:
            return packed(rest)
        return (result, *rest.values()) if rest else result

    function.__name__ = function.__qualname__ = operation.name
    return function


def _typed(operation: Operation, arguments: Mapping[str, Any]) -> tuple[Call, CallType]:
    types, others = {}, {}
    for name, value in arguments.items():
        if isinstance(value, jax.Array | np.ndarray):
            types[name] = _held_type(name, array_type(name, value))
            is_rounded = getattr(value, "weak_type", False) and value.dtype == np.float32
            if is_rounded and operation.parameters[name].is_double:
                message = f"{name} is f64, but JAX has rounded this Python number to float32"
                raise ArgumentError(message, hint=f"make it static, or {_X64}")
        else:
            others[name] = value
    type_ = operation.type_of_call(types | others)
    call = make_call(operation, types, others, type_, is_in_place=False)
    for name, output in zip(call.output_names, type_.outputs, strict=True):
        _held_type(name, output)
    return call, type_


def _operands(call: Call, arguments: Mapping[str, Any]) -> list[Any]:
    """Inside `shard_map`, all must vary along the same axes of the mesh, as the results will."""
    arrays = [arguments[name] for name in call.arrays]
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    varying = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(frozenset().union(*varying) - own) for own in varying]
    return [jax.lax.pcast(x, axes, to="varying") for x, axes in zip(arrays, missing, strict=True)]


def _held_type(name: str, type_: ArrayType) -> ArrayType:
    if (held := jax.dtypes.canonicalize_dtype(type_.dtype)) != type_.dtype:
        raise ArgumentError(f"{name} is {type_.dtype}, which JAX would narrow to {held}", hint=_X64)
    return type_


def _with_gradient(bind: Callable[..., Any], call: Call, backward: Backward) -> Any:
    def forward(*primals: Any) -> Any:
        arrays = {name: jnp.asarray(x.value) for name, x in zip(call.arrays, primals, strict=True)}
        after = bind(*arrays.values())
        types = {name: array_type(name, x) for name, x in arrays.items()}
        floating = {name: x for name, x in types.items() if is_floating(x.dtype)}
        perturbed = [name for name, x in zip(call.arrays, primals, strict=True) if x.perturbed]
        static = _Static((tuple(floating.items()), tuple(x for x in perturbed if x in floating)))
        return after, (backward.saved(call, arrays, after), static)

    def reverse(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        saved, (types, wanted) = residuals
        saved = saved | {x.name: x.value for x in call.constants if backward.needs(x.name)}
        incoming = {
            name: functools.partial(_instantiated, x)
            for name, x in zip(call.value_names, cotangents, strict=True)
            if x.dtype != jax.dtypes.float0
        }
        zeros = {name: functools.partial(jnp.zeros, x.shape, x.dtype) for name, x in types}
        arguments = backward.arguments(saved, incoming, zeros)
        own, type_ = _typed(backward.operation, arguments)
        after = _launch.bind(*_operands(own, arguments), call=own, outputs=type_.outputs, batch=())
        found = backward.gradients(own.by_name(arguments, after), types := dict(types), wanted)
        return tuple(found[x].astype(types[x].dtype) if x in found else None for x in call.arrays)

    function: Any = jax.custom_vjp(lambda *arrays: bind(*arrays))
    function.defvjp(forward, reverse, symbolic_zeros=True)
    return function


@jax.tree_util.register_static
class _Static(tuple[Any, ...]):
    """A residual that holds no array."""


def _instantiated(cotangent: Any) -> Any:
    is_zero = isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
    return jnp.zeros(cotangent.shape, cotangent.dtype) if is_zero else cotangent


def _run(*operands: Any, call: Call, outputs: Sequence[ArrayType], batch: Shape) -> list[Any]:
    arrays, home = [], None
    for name, operand in zip(call.arrays, operands, strict=True):
        devices = operand.devices() if isinstance(operand, jax.Array) else ()
        for device in devices:
            if device.platform != "cpu":
                hint = f'move it with jax.device_put({name}, jax.devices("cpu")[0])'
                raise ArgumentError(f"{name} is on {device}, but {call} runs on the CPU", hint=hint)
            home = home or (device if operand.committed and len(devices) == 1 else None)
        array = np.asarray(operand, operand.dtype).view()
        array.setflags(write=False)
        arrays.append(aligned_copy(array) if name in call.written else array)
    made = [new_result(batch + x.shape, x.dtype) for x in outputs]
    call.run(arrays, made, None, batch)
    if not home and jax.default_backend() != "cpu":
        home = jax.devices("cpu")[0]
    values = [arrays[place] for place in call.written_places] + made
    return list(jax.device_put(values, home, may_alias=True))


def _result_types(*operands: Any, call: Call, outputs: Sequence[ArrayType], batch: Shape) -> Any:
    written = [operands[place] for place in call.written_places]
    types = [(x.shape, x.dtype) for x in written] + [(batch + x.shape, x.dtype) for x in outputs]
    placing = {}
    if operands:
        whole = operands[0].sharding.update(spec=jax.sharding.PartitionSpec())
        placing = {"sharding": whole, "manual_axis_type": operands[0].manual_axis_type}
    return [jax.core.ShapedArray(shape, dtype, **placing) for shape, dtype in types]


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, call: Call, outputs: Any, batch: Shape
) -> tuple[Any, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    moved = [
        jnp.broadcast_to(x, (size if name in call.written else 1, *x.shape))
        if axis is None
        else jnp.moveaxis(x, axis, 0)
        for name, x, axis in zip(call.arrays, operands, axes, strict=True)
    ]
    values = _launch.bind(*moved, call=call, outputs=outputs, batch=(size, *batch))
    return values, [0] * len(values)


def _refuse_derivative(*_: Any, call: Call, **__: Any) -> None:
    raise no_backward(call.operation, "to_jax")


def _lower(context: Any, *operands: Any, call: Call, outputs: Any, batch: Shape) -> Any:
    inputs, results = (
        tuple(ArrayType(x.dtype, x.shape) for x in types)
        for types in (context.avals_in, context.avals_out)
    )
    key = xla_ffi.key_of(xla_ffi.Launch(call, inputs, results, batch))
    aliases = {place: number for number, place in enumerate(call.written_places)}
    rule = jax.ffi.ffi_lowering(_TARGET, operand_output_aliases=aliases)
    return rule(context, *operands, key=key)


def _refuse_platform(context: Any, *_: Any, call: Call, **__: Any) -> Any:
    platforms = [x for x in context.platforms or context.module_context.platforms if x != "cpu"]
    raise ArgumentError(
        f"{call} runs on the CPU, but this computation is for {platforms[0]}",
        hint='move its arrays with jax.device_put(x, jax.devices("cpu")[0])',
    )


jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(xla_ffi.handler_address()), platform="cpu")
_launch.def_impl(_run)
_launch.def_abstract_eval(_result_types)
batching.primitive_batchers[_launch] = _batched
ad.primitive_jvps[_launch] = _refuse_derivative
mlir.register_lowering(_launch, _lower, platform="cpu")
mlir.register_lowering(_launch, _refuse_platform)
