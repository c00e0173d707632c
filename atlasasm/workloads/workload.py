"""`@workload`: a function that calls kernels, as one program."""

import functools
import inspect
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

from atlasasm.api import monitors
from atlasasm.api.frameworks.methods import Exportable
from atlasasm.api.fusion import pickled
from atlasasm.api.tracers import current_tracer
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError
from atlasasm.workloads.schedule import DEFAULT_SCHEDULE, Schedule, plain_schedule
from atlasasm.workloads.tracing.pending import Ending
from atlasasm.workloads.tracing.tracer import Trace, Tracer
from atlasasm.workloads.tracing.trie import Trie
from atlasasm.workloads.tracing.values import names_for, positional_names

if TYPE_CHECKING:
    from atlasasm.api.debugger import Debugger
    from atlasasm.api.recorded_calls import RecordedCall
    from atlasasm.workloads.explaining.explanation import Explanation


class Workload(Exportable):
    """What `@workload` makes. Call it like its function."""

    def __init__(self, function: Callable[..., Any], schedule: Schedule) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._schedule = function, schedule
        self._trie, self._positional = Trie(), positional_names(function)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if monitors.active or current_tracer():
            return self._call_plainly(values, named)
        gains = self._trie.gains
        if gains.plain_calls and gains.skips((*values, *named.values())):
            return self._call_plainly(values, named)
        tracer = Tracer(self._schedule, self._trie)
        return tracer.run(self._function, names_for(self._positional), values, named)

    def _call_plainly(self, values: Sequence[Any], named: Mapping[str, Any]) -> Any:
        token = plain_schedule.set(plain_schedule.get(self._schedule))  # the outermost one decides
        try:
            return self._function(*values, **named)
        finally:
            plain_schedule.reset(token)

    def _call_into(self, outputs: Sequence[Array], named: Mapping[str, Any]) -> Any:
        """A call that computes the arrays of its result in `outputs`, where it can."""
        if monitors.active or current_tracer():
            return self._call_plainly((), named)
        return Tracer(self._schedule, self._trie).run(self._function, iter(()), (), named, outputs)

    def _trace(self, /, *values: Any, **named: Any) -> Trace:
        """It reads only the dtypes and shapes of the arrays, and refuses host code."""
        tracer = Tracer(self._schedule, Trie(), runs=False)
        trace = tracer.trace(self._function, names_for(self._positional), values, named)
        alive = weakref.ref(tracer)  # each lazy array refers to it
        del tracer
        return trace._replace(keeps_arrays=alive() is not None)

    def _watch(
        self, watch: Callable[[Ending], None], values: Sequence[Any], named: Mapping[str, Any]
    ) -> None:
        """A call that shows each graph before it runs it, and does not run the last."""
        tracer = Tracer(self._schedule, Trie(), watch=watch)
        tracer.run(self._function, names_for(self._positional), values, named)

    def _operation(self, results: Any = None, writes: Collection[str] = ()) -> Any:
        from atlasasm.workloads.exporting import workload_operation

        return workload_operation(self._function, self._trace, self._call_into, results, writes)

    def schedule(self, **choices: Any) -> "Workload":
        """The same workload, under this schedule."""
        return Workload(self._function, self._schedule.changed(choices))

    def explain(self, /, *values: Any, **named: Any) -> "Explanation":
        """How this call would run: its graphs, what is fused or not and why, and its memory.

        It calls the function, and leaves the arrays as they were. Unless host code needs values, an
        array may be anything that has a `dtype` and a `shape`.
        """
        from atlasasm.workloads.explaining.calls import explain_run, explain_trace, lacks_values
        from atlasasm.workloads.undoing import undoing

        name, arguments = getattr(self, "__name__", "the workload"), [*values, *named.values()]
        with undoing(self._function, arguments):
            if lacks_values(arguments):
                return explain_trace(name, self._schedule, lambda: self._trace(*values, **named))
            run = functools.partial(self._watch, values=values, named=named)
            return explain_run(name, self._schedule, arguments, run)

    def debug(self, /, *values: Any, **named: Any) -> "Debugger":
        """Open the debugger's prompt on the launches of this call. The arrays stay as they were.

        After `quit` it returns the `Debugger`, where the prompt left it.
        """
        from atlasasm.api.debugger import Debugger

        debugger = Debugger(self, *values, **named)
        debugger.interact()
        return debugger

    def _record(self, values: Sequence[Any], named: Mapping[str, Any]) -> "RecordedCall":
        from atlasasm.api.recorded_calls import record_call
        from atlasasm.workloads.undoing import undoing

        with undoing(self._function, [*values, *named.values()]):
            return record_call(lambda: self(*values, **named))

    def stream(
        self,
        /,
        *values: Any,
        like: Mapping[str, Any] | None = None,
        chunk: int | None = None,
        pool: int | None = None,
        client: Any = None,
        progress: Callable[[Any], object] | None = None,
        **named: Any,
    ) -> Any:
        """Run it chunk by chunk, in memory that does not grow with its input.

        It takes arrays, and the other options, as `kernel.stream` does. `out` says where the result
        goes, unless the function has a parameter of that name. `like` gives a dtype, or a dtype and
        a shape, for each argument that does not tell its own.
        """
        from atlasasm.workloads.streaming.call import StreamOptions, stream

        out = (
            None
            if "out" in inspect.signature(self._function).parameters
            else named.pop("out", None)
        )
        options = StreamOptions(out, like, chunk, pool, client, progress)
        positional = [*zip(names_for(self._positional), values, strict=False)]
        return stream(self._trace, self._schedule, positional, named, options)

    def __get__(self, instance: Any, owner: type | None = None) -> "Workload":
        """As a method. All instances share what it has recorded."""
        if instance is None:
            return self
        bound, method = object.__new__(Workload), MethodType(self._function, instance)
        names, rest = self._positional
        vars(bound).update(
            vars(self), _function=method, __wrapped__=method, _positional=(names[1:], rest)
        )
        return bound

    def __reduce__(self) -> str | tuple[object, ...]:
        function = self._function
        if isinstance(function, MethodType):  # pickle would look for the method by its name
            return _bound, (Workload(function.__func__, self._schedule), function.__self__)
        return pickled(self, function, self._schedule)

    def __repr__(self) -> str:
        return f"<Workload {getattr(self, '__qualname__', self._function)}>"


def _bound(method: Workload, instance: Any) -> Workload:
    return method.__get__(instance)


def workload(function: Callable[..., Any], /) -> Workload:
    """Run the kernels that a function calls as one program, with the bits of plain calls."""
    if not callable(function):
        raise ArgumentError(f"workload takes a function, not {function!r}")
    return Workload(function, DEFAULT_SCHEDULE)
