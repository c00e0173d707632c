"""A kernel of any front end as an `Operation`."""

import functools
import operator
import secrets
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from atlasasm.api.frameworks.operations import (
    NO_DEFAULT,
    ArrayType,
    CallType,
    Parameter,
    Result,
    packed,
)
from atlasasm.api.signature import arguments_of, signature_of
from atlasasm.isa.elements import RecordType
from atlasasm.isa.expressions import Apply, Expression, as_offset_name, evaluate, names
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.arguments import check_writable
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.binding import bind_shapes
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.cuda_geometry import check_config
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.runtime.elements import dtype_of, stored_form
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.launcher import Launcher

_SYMBOLIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_STATIC = "pass a Python number: under jax.jit, close over it or name it in static_argnames"


class _Kernel:
    """`call` is the kernel, and `program` prints as its code, if that is all it depends on."""

    def __init__(
        self,
        call: Callable[..., Any],
        launcher: Launcher,
        config: LaunchConfig | None,
        program: object,
    ) -> None:
        self._call, self._launcher, self._config, self._program = call, launcher, config, program
        self._signature = signature_of(launcher.kernel.image)
        self.name = self._signature.name

    @cached_property
    def identity(self) -> str:
        if self._program is None:
            return secrets.token_hex(16)
        return f"{self._signature}\n{self._config!r}\n{self._program}"


class KernelOperation(_Kernel):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        image = self._launcher.kernel.image
        defaults = {x.name: x.default for x in self._signature.parameters}
        # Only a Python kernel declares an order. In others, what a call may leave out comes last.
        declared = arguments_of(image)
        if not image.is_python:
            declared.sort(key=lambda x: isinstance(x, Buffer) and x.direction == "out")
        self.parameters: dict[str, Parameter] = {}
        for x in declared:
            if isinstance(x, Buffer):
                if isinstance(x.holds, RecordType):
                    message = f"{x.name} holds records, which neither JAX nor PyTorch has"
                    raise ArgumentError(message, declared=x.location)
                is_output = x.direction == "out"
                self.parameters[x.name] = Parameter(
                    not is_output, is_output=is_output, is_read=not is_output
                )
            else:
                default = NO_DEFAULT if x.default is None else defaults[x.name]
                is_double = x.type is Type.f64
                self.parameters[x.name] = Parameter(x.default is None, default, False, is_double)
        self.parameters |= dict.fromkeys(image.signature.sizes, Parameter(False))
        self._scalars = self.parameters.keys() - self._launcher.buffers.keys()
        self._concrete_type = functools.lru_cache(maxsize=64)(self._checked_type)

    def type_of_call(self, arguments: Mapping[str, Any]) -> CallType:
        arrays: dict[str, ArrayType] = {}
        shaping: dict[str, Any] = {}
        for name, value in arguments.items():
            if name not in self._scalars:
                if type(value) is not ArrayType:
                    raise ArgumentError(f"{name} must be an array, not {value!r:.48}")
                arrays[name] = value
            elif name in self._launcher.shaping:
                if type(value) is ArrayType:
                    message = f"{name} decides a shape or the launch, so it cannot be an array"
                    raise ArgumentError(message, hint=_STATIC)
                shaping[name] = value
            elif type(value) is ArrayType and value.shape:
                raise ArgumentError(f"{name} is a scalar, but the array is {value}")
        numbers = [*shaping.values(), *[x for array in arrays.values() for x in array.shape]]
        if any(map(_is_symbolic, numbers)):
            if type_ := self._symbolic_type(arrays, shaping):
                return type_
            arrays = {k: ArrayType(x.dtype, (*map(int, x.shape),)) for k, x in arrays.items()}
            shaping = {k: int(x) if _is_symbolic(x) else x for k, x in shaping.items()}
        bits = [
            (name, self._launcher.scalar_bits(name, shaping[name]) if name in shaping else 0)
            for name in arguments
            if name in self._scalars
        ]
        return self._concrete_type(tuple(arrays.items()), tuple(bits))

    def _checked_type(
        self, arrays: tuple[tuple[str, ArrayType], ...], bits: tuple[tuple[str, int], ...]
    ) -> CallType:
        launcher, shapes = self._launcher, {name: x.shape for name, x in arrays}
        for name, array in arrays:
            if (buffer := launcher.buffers[name]).direction != "in":
                (stored_form if buffer.holds else check_writable)(buffer, np.empty(0, array.dtype))
        kernel, usage = launcher.kernel, launcher.usage
        return self._type(
            shapes, bind_shapes(kernel, usage, self._config, None, dict(bits), shapes).shapes
        )

    def _symbolic_type(
        self, arrays: Mapping[str, ArrayType], shaping: Mapping[str, Any]
    ) -> CallType | None:
        """It compares no lengths, which would tie compiled code to them. The launch does that."""
        launcher = self._launcher
        values = {k: x.default for k, x in self.parameters.items() if x.default is not NO_DEFAULT}
        values |= shaping
        for name, array in arrays.items():
            dimensions = launcher.buffers[name].dimensions
            if len(dimensions) != len(array.shape):
                return None
            for dimension, length in zip(dimensions, array.shape, strict=True):
                if found := as_offset_name(dimension):
                    values.setdefault(found[0], length - found[1])
        given = {*arrays, *self._scalars}
        if launcher.shaping - values.keys() or any(
            x.is_required and name not in given for name, x in self.parameters.items()
        ):
            return None
        shapes = {
            x.name: tuple(_symbolic_value(length, values) for length in x.dimensions)
            for x in launcher.outputs
        }
        return self._type(arrays, shapes)

    def _type(self, passed: Mapping[str, object], shapes: Mapping[str, Any]) -> CallType:
        outputs = self._launcher.outputs
        new = [x for x in outputs if x.name not in passed]
        return CallType(
            tuple(x.name for x in outputs if x.name in passed),
            tuple(Result(x.name, x.name if x.name in passed else None) for x in outputs),
            tuple(ArrayType(dtype_of(x.element), shapes[x.name]) for x in new),
            packed({x.name: x.name for x in outputs}),
        )

    def run(self, arguments: dict[str, Any], results: dict[str, Array | str]) -> None:
        for name in self._scalars:
            if type(value := arguments.get(name)) is np.ndarray:
                arguments[name] = _number(value)
        for name, output in results.items():
            if not isinstance(output, str):
                if name not in self._launcher.usage.cleared_outputs:
                    output.fill(0)  # as a plain call has, where the kernel writes nothing
                arguments[name] = output
        self._call(**arguments)


class CudaOperation(_Kernel):
    """It has no results. It writes the arrays that its code and its types allow it to."""

    _launcher: CudaLauncher

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        launcher = self._launcher
        image = launcher.kernel.image
        check_config(image.kernel, self._config or LaunchConfig())
        doubles = {x.name for x in image.signature.parameters if x.type is Type.f64}
        arguments, usage = launcher.arguments.items(), launcher.usage
        loaded = launcher.buffers if usage.loads_anywhere else usage.loaded_arrays
        self.parameters = {
            name: Parameter(is_double=x.name in doubles, is_read=x.name in loaded)
            for name, x in arguments
        }
        self._pointers = {name for name, x in arguments if launcher.may_be_pointer(x)}
        self._scalars = {name for name, x in arguments if x.kind == "scalar"}
        self._writable = [
            name
            for name, x in arguments
            if name in self._pointers and launcher.may_write(x, x.type)
        ]

    def type_of_call(self, arguments: Mapping[str, Any]) -> CallType:
        self._launcher.check_names(arguments)
        arrays = {name: x for name, x in arguments.items() if type(x) is ArrayType}
        for name, array in arrays.items():
            if array.shape and name not in self._pointers:
                raise ArgumentError(f"{name} is no pointer, but the array is {array}")
        memory = {name for name, x in arrays.items() if x.shape or name not in self._scalars}
        return CallType(tuple(x for x in self._writable if x in memory), (), (), None)

    def run(self, arguments: dict[str, Any], results: dict[str, Array | str]) -> None:
        strided = {}
        for name, value in arguments.items():
            if type(value) is not np.ndarray:
                continue
            if name in self._scalars and not value.ndim:
                arguments[name] = _number(value)
            elif not value.flags.c_contiguous:
                arguments[name], strided[name] = np.ascontiguousarray(value), value
        self._call(**arguments)
        for name, original in strided.items():
            if name in self._writable:
                original[...] = arguments[name]


def kernel_operation(
    call: Callable[..., Any], launcher: Launcher, config: LaunchConfig | None, program: object
) -> KernelOperation | CudaOperation:
    kind = CudaOperation if isinstance(launcher, CudaLauncher) else KernelOperation
    return kind(call, launcher, config, program)


def _number(array: Array) -> Any:
    """A fast path takes numbers, but no arrays of one."""
    return array if array.dtype.kind == "V" else array[()]


def _is_symbolic(number: object) -> bool:
    return type(number).__name__ == "SymInt"


def _symbolic_value(expression: Expression, values: Mapping[str, Any]) -> Any:
    """Any operator but these few needs the integers themselves."""
    match expression:
        case str():
            return values[expression]
        case Apply(name, (left, right)) if (
            name in _SYMBOLIC and _is_whole(left) and _is_whole(right)
        ):
            return _SYMBOLIC[name](_symbolic_value(left, values), _symbolic_value(right, values))
        case Apply("floor" | "ceil" as name, (Apply("/", (left, int(by))),)) if (
            by > 0 and _is_whole(left)
        ):
            return (_symbolic_value(left, values) + (by - 1 if name == "ceil" else 0)) // by
    return int(evaluate(expression, {name: int(values[name]) for name in names(expression)}))


def _is_whole(expression: Expression) -> bool:
    if not isinstance(expression, Apply):
        return isinstance(expression, int | str)
    if expression.operator in ("floor", "ceil"):
        return True
    return expression.operator != "/" and all(map(_is_whole, expression.arguments))
