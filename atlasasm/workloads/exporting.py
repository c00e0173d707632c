"""A workload as an operation for JAX and PyTorch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from atlasasm.api.frameworks.functions import ArgumentName, Declared, FunctionOperation, TracedCall
from atlasasm.api.frameworks.operations import ArrayType
from atlasasm.runtime.arrays import Array
from atlasasm.workloads.graph import View
from atlasasm.workloads.tracing.tracer import Trace


def workload_operation(
    function: Callable[..., Any],
    trace: Callable[..., Trace],
    call_into: Callable[[Sequence[Array], Mapping[str, Any]], Any],
    results: Any,
    writes: Collection[str],
) -> FunctionOperation:
    """A trace gives only types. Each run calls the function again, so no value is frozen."""

    def traced_call(arguments: Mapping[str, Any]) -> TracedCall:
        traced = trace(**arguments)
        changed = {array for task in traced.graph.tasks for array in task.written_arrays}
        names = {view: ArgumentName(name) for name, view in traced.arguments.items()}
        written = [name for name, view in traced.arguments.items() if view.array in changed]
        return TracedCall(_typed(traced.result, names), written)

    return FunctionOperation(function, traced_call, call_into, Declared(results, writes))


def _typed(result: Any, names: Mapping[View, ArgumentName]) -> Any:
    if type(result) is View:
        return names.get(result) or ArrayType(result.dtype, result.shape)
    if isinstance(result, dict):
        return {key: _typed(x, names) for key, x in result.items()}
    if isinstance(result, tuple | list):
        make: Callable[..., Any] = getattr(result, "_make", type(result))
        return make([_typed(x, names) for x in result])
    return result
