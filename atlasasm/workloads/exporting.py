"""A workload as an operation for JAX and PyTorch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from atlasasm.api.frameworks.functions import ArgumentName, Declared, FunctionOperation, TracedCall
from atlasasm.api.frameworks.operations import ArrayType
from atlasasm.runtime.arrays import Array
from atlasasm.workloads.graph import View
from atlasasm.workloads.tracing.tracer import Trace
from atlasasm.workloads.tracing.values import mapped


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
        result = mapped(traced.result, View, lambda x: names.get(x) or ArrayType(x.dtype, x.shape))
        return TracedCall(result, written, traced.keeps_arrays)

    def call(outputs: Mapping[str, Array], arguments: Mapping[str, Any]) -> Any:
        return call_into([*outputs.values()], arguments)

    return FunctionOperation(function, traced_call, call, Declared(results, writes))
