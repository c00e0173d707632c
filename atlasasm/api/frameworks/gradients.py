"""Joins an operation to its backward operation, by the names of their arguments.

The backward one may take the forward one's arguments and outputs, and `grad_` of its results. It
gives `grad_` of the arguments.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from atlasasm.api.frameworks.calls import Call
from atlasasm.api.frameworks.functions import FunctionOperation
from atlasasm.api.frameworks.operations import NO_DEFAULT, Operation, array_type, is_floating
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import listed

_PREFIX = "grad_"
_BY_PLACE = re.compile(r"result(\d*)")


def no_backward(operation: Operation, method: str) -> ArgumentError:
    return ArgumentError(
        f"{operation.name} cannot be differentiated, since it has no backward kernel",
        hint=f"give one to {method}(backward=...). A backward kernel has none of its own",
    )


class Backward:
    """Its arrays are those of either framework."""

    def __init__(self, forward: Operation, operation: Operation) -> None:
        self._forward, self.operation = forward, operation

    def check_names(self) -> None:
        """As far as they are known before a call. Those of a function's results are not."""
        forward, own = self._forward.parameters, self.operation.parameters
        if not isinstance(self._forward, FunctionOperation):
            for name, parameter in own.items():
                if parameter.is_required and not {name, name.removeprefix(_PREFIX)} & {*forward}:
                    raise self._unknown(name, [k for k, x in forward.items() if x.is_output])
        gradients = [_PREFIX + name for name, x in forward.items() if not x.is_output]
        outputs = [name for name, x in own.items() if x.is_output]
        if outputs and not any(x in gradients or _BY_PLACE.fullmatch(x) for x in own):
            message = f"{self._title} gives {listed(outputs)}, but no gradient"
            raise ArgumentError(message, hint=f"it may give {listed(gradients) or 'none'}")

    def _unknown(self, name: str, results: Collection[str]) -> ArgumentError:
        known = [*dict.fromkeys([*self._forward.parameters, *results])]
        example = next(iter(results), known[-1] if known else "y")
        return ArgumentError(
            f"{self._title} takes {name}, which the forward call does not have",
            hint=f"the gradient of {example} is named {_PREFIX}{example}, "
            f"and the forward call has {listed(known) or 'no arguments'}",
        )

    def needs(self, name: str) -> bool:
        """Whether it takes the forward call's argument or output of this name."""
        parameter = self.operation.parameters.get(name)
        return parameter is not None and not parameter.is_output

    def saved(self, call: Call, arrays: Mapping[str, Any], values: Sequence[Any]) -> dict[str, Any]:
        """What it `needs` of a call's arrays, as they were before it, and of its values."""
        for name in set(call.written).intersection(call.output_names):
            message = (
                f"{call} changes {name} and returns another {name}, so {_PREFIX}{name} is unclear"
            )
            raise ArgumentError(message, hint="give the result another name")
        outputs = {x for x in call.written if not self._forward.parameters[x].is_read}
        found = dict(zip(call.value_names, values, strict=True))
        found |= {name: x for name, x in arrays.items() if name not in outputs}
        return {name: x for name, x in found.items() if self.needs(name)}

    def arguments(
        self,
        saved: Mapping[str, Any],
        incoming: Mapping[str, Callable[[], Any]],
        zeros: Mapping[str, Callable[[], Any]],
    ) -> dict[str, Any]:
        """`saved` has what it `needs`. The others make, by name, the gradient of each
        floating-point result, and zeros like each floating-point array argument."""
        defaults = {k: x.default for k, x in self._forward.parameters.items()}
        gradients = {_PREFIX + name: make for name, make in {**zeros, **incoming}.items()}
        arguments = {}
        for name, parameter in self.operation.parameters.items():
            if name in saved:
                arguments[name] = saved[name]
            elif name in gradients:
                value = gradients[name]()
                if value.shape or not parameter.is_output:  # a scalar's may be an array of one
                    arguments[name] = value
            elif defaults.get(name, NO_DEFAULT) is not NO_DEFAULT:
                arguments[name] = defaults[name]
            elif parameter.is_required:
                raise self._unknown(name, incoming)
        return arguments

    def gradients(
        self, results: Mapping[str, Any], types: Mapping[str, Any], wanted: Collection[str]
    ) -> dict[str, Any]:
        """Of the `wanted` arguments, whose `ArrayType`s are among `types`."""
        order, found = [*self._forward.parameters], {}
        for name, array in results.items():
            if name.startswith(_PREFIX):
                found[name.removeprefix(_PREFIX)] = array
            elif place := _BY_PLACE.fullmatch(name):
                found |= dict.fromkeys(order[int(place[1] or 0) :][:1], array)
        gradients = {}
        for name in wanted:
            if name not in found:
                raise ArgumentError(
                    f"{self._title} gives no {_PREFIX}{name}, but {name} is being differentiated",
                    hint=f"add that output, or pass {name} through stop_gradient or detach",
                )
            array, own = found[name], types[name]
            if not own.shape and array.shape == (1,):
                array = array.reshape(())
            given = array_type(_PREFIX + name, array)
            # A scalar is converted to its parameter's type, so its gradient is converted back.
            is_converted = not own.shape and not given.shape and is_floating(given.dtype)
            if given != own and not is_converted:
                message = f"{self._title} gives {_PREFIX}{name} as {given}, but {name} is {own}"
                raise ArgumentError(message)
            gradients[name] = array
        return gradients

    @property
    def _title(self) -> str:
        return f"{self.operation.name}, the backward kernel of {self._forward.name},"
