"""A workload or a fused function as an `Operation`."""

import inspect
import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.frameworks.calls import constant
from atlasasm.api.frameworks.operations import (
    NO_DEFAULT,
    ArrayType,
    CallType,
    Parameter,
    Result,
    array_type,
    named_leaves,
    rebuilt,
)
from atlasasm.runtime.arrays import BYTE, Array, address_of
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError

_MOST_TRACES = 64
_NOWHERE = np.empty((0, 0), BYTE)


class TracedCall(NamedTuple):
    """`result` has an `ArgumentName` for each argument in it, and an `ArrayType` for others."""

    result: Any
    written: Collection[str] = ()
    may_keep_arrays: bool = False


class Declared(NamedTuple):
    """What `to_jax` and `to_torch` are told of a function that cannot be traced."""

    results: Any = None  # arrays' types, or a function of the arguments that gives them
    writes: Collection[str] = ()


class FunctionOperation:
    """`call_into` calls the function, and tries to make its results in the arrays that it gets."""

    def __init__(
        self,
        function: Callable[..., Any],
        trace: Callable[[Mapping[str, Any]], TracedCall],
        call_into: Callable[[Mapping[str, Array], Mapping[str, Any]], Any],
        declared: Declared,
    ) -> None:
        self.name: str = getattr(function, "__name__", "function")
        self.identity = secrets.token_hex(16)  # what it computes may depend on any global
        self._trace, self._call_into = trace, call_into
        self.parameters: dict[str, Parameter] = {}
        for x in inspect.signature(function).parameters.values():
            if x.kind not in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY):
                message = f"each argument of {self.name} needs a name that a call can use"
                raise ArgumentError(message, hint=f"{x} is {x.kind.description}")
            is_required = x.default is x.empty
            self.parameters[x.name] = Parameter(
                is_required, NO_DEFAULT if is_required else x.default
            )
        self._results = declared.results
        self._traces: dict[object, TracedCall] = {}
        self._replaced: set[str] = set()  # the scalars for which some trace has taken 1
        self._writes = (
            (declared.writes,) if isinstance(declared.writes, str) else (*declared.writes,)
        )
        for name in (x for x in self._writes if x not in self.parameters):
            message = f"writes= names {name}, but {self.name} has no such argument"
            raise ArgumentError(message, hint=suggestion(str(name), self.parameters))

    def type_of_call(self, arguments: Mapping[str, Any]) -> CallType:
        if missing := [
            k for k, x in self.parameters.items() if x.is_required and k not in arguments
        ]:
            noun = "an argument" if len(missing) == 1 else "arguments"
            raise ArgumentError(f"{self.name} is missing {noun}, {listed(missing)}")
        is_declared = self._results is not None or self._writes
        traced = self._declared(arguments) if is_declared else self._traced(arguments)
        structure, written, may_keep_arrays = traced
        results, outputs = [], []
        for name, leaf in named_leaves(structure):
            is_argument = type(leaf) is ArgumentName
            results.append(Result(name, str(leaf) if is_argument else None))
            if not is_argument:
                outputs.append(self._output_type(name, leaf))
        if len({x.name for x in results}) < len(results):
            raise ArgumentError(f"two results of {self.name} have the same name")
        arrays = (x for x in self.parameters if type(arguments.get(x)) is ArrayType)
        in_order = tuple(x for x in arrays if x in written)
        return CallType(in_order, tuple(results), tuple(outputs), structure, may_keep_arrays)

    def _output_type(self, name: str, leaf: Any) -> ArrayType:
        if not (hasattr(leaf, "dtype") and hasattr(leaf, "shape")):
            message = f"the {name} of {self.name} is {leaf!r:.48}, which has no dtype and shape"
            raise ArgumentError(message, hint="give results= an array like it; 0-d for a number")
        return array_type(name, leaf)

    def _declared(self, arguments: Mapping[str, Any]) -> TracedCall:
        if not callable(self._results):
            return TracedCall(self._results, self._writes, True)
        defaults = {k: x.default for k, x in self.parameters.items() if not x.is_required}
        values = [(defaults | {**arguments})[name] for name in self.parameters]
        return TracedCall(self._results(*values), self._writes, True)

    def _traced(self, arguments: Mapping[str, Any]) -> TracedCall:
        """Each run checks these types, so a stale entry can give an error but no wrong value."""
        concrete = {name: _concrete(x) for name, x in arguments.items()}
        key = tuple(
            [(k, x if type(x) is ArrayType else constant(k, x)) for k, x in concrete.items()]
        )
        if (traced := self._traces.get(key)) is None:
            if len(self._traces) >= _MOST_TRACES:
                self._traces.clear()
            traced = self._traces[key] = self._trace_anew(concrete)
        return traced

    def _trace_anew(self, concrete: dict[str, Any]) -> TracedCall:
        """Host code may compute with scalars that are traced, if no shape depends on them."""
        try:
            return self._trace(concrete)
        except AtlasError as error:
            scalars = {k: x for k, x in concrete.items() if type(x) is ArrayType and not x.shape}
            if not scalars:
                self._note_results(error)
                raise
            first = error
        try:
            traced = self._trace(concrete | {k: x.dtype.type(1) for k, x in scalars.items()})
        except Exception as error:
            if first.kind != "HostCode":
                raise first from None
            if isinstance(error, AtlasError) and error.kind == "HostCode":
                self._note_results(error)
                error.add_note(f"note: {self._traced_with_ones(scalars)}")
                raise
            reason = error.message if isinstance(error, AtlasError) else error
            message = f"{self._traced_with_ones(scalars)}, and it raised {type(error).__name__}"
            raise ArgumentError(f"{message}: {reason}", hint=_cure(scalars)) from error
        self._replaced.update(scalars)
        return _for_any_values(traced, concrete)

    def _note_results(self, error: AtlasError) -> None:
        if error.kind == "HostCode":
            error.add_note(
                f"note: give results= to to_jax or to_torch, and then {self.name} is not traced"
            )

    def _traced_with_ones(self, scalars: Collection[str]) -> str:
        return f"{self.name} was traced with 1 in place of {listed(scalars)}"

    def run(self, arguments: dict[str, Any], results: dict[str, Array | str]) -> None:
        try:
            self._run(arguments, results)
        except (ArgumentError, ValueError) as error:
            if isinstance(error, ArgumentError) or "read-only" in str(error):
                self._traces.clear()
                arrays = (k for k, x in arguments.items() if type(x) is np.ndarray and not x.ndim)
                if scalars := [x for x in arrays if x in self._replaced]:
                    error.add_note(
                        f"note: {self._traced_with_ones(scalars)}. If another value changes what "
                        f"it returns or writes, {_cure(scalars)}"
                    )
            raise

    def _run(self, arguments: dict[str, Any], results: dict[str, Array | str]) -> None:
        memory = {k: _NOWHERE if isinstance(x, str) else x for k, x in results.items()}
        returned = dict(pairs := [*named_leaves(self._call_into(memory, arguments))])
        if len(pairs) != len(results):
            raise self._surprise(f"{counted(len(pairs), 'result')}, not {len(results)}")
        if [*returned] != [*results]:
            # Where the results are declared without names, they go by position.
            is_unnamed = all(name.startswith("result") for name in results)
            if self._results is None or not is_unnamed:
                raise self._surprise(f"{listed(returned)}, not {listed(results)}")
        for (name, output), (_, leaf) in zip(results.items(), pairs, strict=True):
            if isinstance(output, str):
                if not _is_same(leaf, arguments[output]):
                    raise self._surprise(f"another array than {output} as its {name}")
            elif not _is_same(leaf, output):
                output[...] = self._checked(name, leaf, output)

    def _checked(self, name: str, leaf: Any, output: Array) -> Array:
        value = np.asarray(leaf)
        # A Python number has no dtype of its own.
        is_number = type(leaf) in (bool, int, float)
        if is_number and np.can_cast(value.dtype, output.dtype, "same_kind"):
            value = np.asarray(leaf, output.dtype)
        found, wanted = (ArrayType(x.dtype, x.shape) for x in (value, output))
        if found != wanted:
            raise self._surprise(f"{found} as its {name}, not {wanted}")
        return value

    def _surprise(self, found: str) -> ArgumentError:
        hint = "the form of its results may depend only on shapes and on Python arguments"
        if self._results is not None or self._writes:
            hint = "results= must say what it returns"
        return ArgumentError(f"{self.name} returned {found}", hint=hint)


class ArgumentName(str):
    """In a traced result, it stands for that argument itself."""


def _cure(scalars: Collection[str]) -> str:
    return (
        f"pass a Python number for {listed(scalars)} (under jax.jit, a static one), "
        "or give results= and writes= to to_jax or to_torch"
    )


def _for_any_values(traced: TracedCall, arguments: Mapping[str, Any]) -> TracedCall:
    """Other values of the scalars might make it return another argument, or keep an array."""
    leaves = (
        arguments[x] if type(x) is ArgumentName and x not in traced.written else x
        for _, x in named_leaves(traced.result)
    )
    return traced._replace(result=rebuilt(traced.result, leaves), may_keep_arrays=True)


def _concrete(value: Any) -> Any:
    """A function may branch on a symbolic number, so compiled code must be tied to its value."""
    if type(value) is ArrayType:
        return ArrayType(value.dtype, (*map(int, value.shape),))
    kind = {"SymInt": int, "SymFloat": float, "SymBool": bool}.get(type(value).__name__)
    return kind(value) if kind else value


def _is_same(leaf: object, array: object) -> bool:
    if leaf is array:
        return True
    if not (isinstance(leaf, np.ndarray) and isinstance(array, np.ndarray)):
        return False
    is_alike = (leaf.dtype, leaf.shape, leaf.strides) == (array.dtype, array.shape, array.strides)
    return is_alike and address_of(leaf) == address_of(array)


def fused_operation(
    function: Callable[..., Any],
    call: Callable[..., Any],
    rehearse: Callable[..., Any],
    declared: Declared,
) -> FunctionOperation:
    """`rehearse` returns results that hold no values, and reads no array."""

    def trace(arguments: Mapping[str, Any]) -> TracedCall:
        arrays = {k: x for k, x in arguments.items() if type(x) is ArrayType}
        stand_ins = {k: np.broadcast_to(np.ones((), x.dtype), x.shape) for k, x in arrays.items()}
        result = rehearse(**{**arguments, **stand_ins})
        return TracedCall(rebuilt(result, (array_type(*x) for x in named_leaves(result))))

    def call_into(outputs: Mapping[str, Array], arguments: Mapping[str, Any]) -> Any:
        return call(**arguments, out=outputs.get("result"))

    return FunctionOperation(function, trace, call_into, declared)
