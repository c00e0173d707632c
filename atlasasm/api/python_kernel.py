"""`@kernel`: a Python function as a compiled kernel."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from threading import get_ident
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from atlasasm.api.configuring import MISSED, Configurable
from atlasasm.api.frameworks.methods import Exportable
from atlasasm.api.program import Program, program_of
from atlasasm.api.tracers import tracers
from atlasasm.frontends.python.captures import Captures
from atlasasm.frontends.python.kernels import KernelDefinition, translated
from atlasasm.frontends.python.library import module_of
from atlasasm.frontends.python.signatures import KernelOptions
from atlasasm.runtime.config import COMPILE_OPTIONS
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.support.errors import AssemblyError, AtlasWarning
from atlasasm.support.forks import delaying_forks
from atlasasm.support.warning_filters import unlocked_property

if TYPE_CHECKING:
    from atlasasm.api.backend import Backend
    from atlasasm.api.debugger import Debugger, Replay
    from atlasasm.api.frameworks.operations import Operation
    from atlasasm.api.kernel import CompiledKernel
    from atlasasm.api.observers import Observer
    from atlasasm.api.signature import SignatureInfo
    from atlasasm.engines.cpu.tuned import Tuning

_Extent = int | str | tuple[int | str, ...] | None
_STREAM_OPTIONS = ("chunk", "pool", "client", "progress")
_DIRECTIVES = KernelOptions._fields[:-1]


class _CallableKernel(Configurable["_CallableKernel"], Exportable):
    """A compiled kernel that also takes arguments by position, and checks its captured values.

    A pickled copy has no `captures`, since its code can no longer go out of date.
    """

    def __init__(
        self,
        compiled: "CompiledKernel",
        program: Program,
        names: tuple[str, ...],
        captures: Captures | None = None,
    ) -> None:
        self._compiled, self._program, self._names = compiled, program, names
        self._captures, self._configured = captures, {}

    @property
    def program(self) -> Program:
        self._check_captures()
        return self._program

    @property
    def signature(self) -> "SignatureInfo":
        return self._compiled.signature

    @property
    def tuning(self) -> "Tuning | None":
        return self._compiled.tuning

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if (captures := self._captures) is not None and captures.watched:
            captures.check()
        if tracers and (tracer := tracers.get(get_ident())):
            return tracer.call(self, values, named)
        compiled = self._compiled
        result = compiled._fast_call(values, named)
        if result is not MISSED:
            return result
        return compiled._call(self._by_name(values, named) if values else named, values)

    def debug(self, /, *values: Any, **named: Any) -> "Debugger":
        """As a compiled kernel's, but the arguments may also go by position."""
        self._check_captures()
        return self._compiled.debug(**self._by_name(values, named))

    def _replay(self, values: tuple[Any, ...], named: dict[str, Any]) -> "Replay":
        self._check_captures()
        return self._compiled._replay((), self._by_name(values, named))

    def _check_captures(self) -> None:
        if self._captures:
            self._captures.check()

    def _with(self, compiled: "CompiledKernel") -> "_CallableKernel":
        return _CallableKernel(compiled, self._program, self._names, self._captures)

    def _by_name(self, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if len(values) > len(self._names):
            most = counted(len(self._names), "argument")
            raise ArgumentError(
                f"{self.signature.name} takes {most} by position, not {len(values)}"
            )
        given = dict(zip(self._names, values, strict=False))
        if not named:
            return given
        for name in given.keys() & named.keys():
            raise ArgumentError(f"{name} is given twice")
        return given | named

    def _configure(self, config: Any) -> "_CallableKernel":
        return self._with(self._compiled._configure(config))

    def observed(self, *observers: "Observer") -> "_CallableKernel":
        return self._with(self._compiled.observed(*observers))

    def stream(self, /, *values: Any, **named: Any) -> Any:
        """As a compiled kernel's, but the arguments may also go by position."""
        self._check_captures()
        is_mapping = len(values) == 1 and isinstance(values[0], Mapping | None)
        own = {name: x for name, x in named.items() if name not in _STREAM_OPTIONS}
        arguments = values[0] if is_mapping else self._by_name(values, own)
        return self._compiled.stream(arguments, **named)

    def _operation(self, results: Any = None, writes: Collection[str] = ()) -> "Operation":
        return self._compiled._operation(results, writes, self)

    def __reduce__(self) -> tuple[object, ...]:
        about = {name: x for name, x in vars(self).items() if name in ("__name__", "__doc__")}
        return _CallableKernel, (self._compiled, self.program, self._names), about

    def __repr__(self) -> str:
        return f"<Kernel {self.signature}>"

    def _repr_html_(self) -> str:
        return self._compiled._repr_html_()


class Kernel(_CallableKernel, KernelDefinition):
    """What `@kernel` makes. It is used like a `CompiledKernel`, and has its `program`."""

    _captures: Captures

    def __init__(
        self, function: FunctionType, launch: KernelOptions, compiling: Mapping[str, Any]
    ) -> None:
        KernelDefinition.__init__(self, function, launch)
        functools.update_wrapper(self, function)
        self._compiling, code = compiling, function.__code__
        self._names = code.co_varnames[: code.co_argcount]
        self._configured = {}

    @unlocked_property
    @delaying_forks()
    def _program(self) -> Program:
        translation = translated(self)
        program = program_of(module_of([translation.body]))
        for warning in program.warnings:
            place = warning.file or "", warning.line or 0
            warnings.warn_explicit(AtlasWarning(warning), AtlasWarning, *place)
        return program

    @cached_property
    @delaying_forks()
    def _compiled(self) -> "CompiledKernel":  # type: ignore[override]
        from atlasasm.api.backend import compile

        return compile(self._program, **self._compiling)


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...


@overload
def kernel(
    *,
    lanes: _Extent = None,
    grid: _Extent = None,
    block: _Extent = None,
    stream: str | tuple[str, int] | None = None,
    merge: Mapping[str, str] | None = None,
    nowarn: str | Collection[str] = (),
    engine: str | None = None,
    threads: int | None = None,
    opt: int | None = None,
    timeout: float | None = None,
    memory_limit: int | None = None,
    tune: bool | float | None = None,
    backend: "Backend | None" = None,
) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function as the program of one lane.

    The options are a kernel's directives, and those of `compile`, which apply to calls of the
    result but are no part of its `program`. If the function uses a name that is not yet defined,
    it is compiled when it is first used.
    """
    for name in options.keys() - {*_DIRECTIVES, *COMPILE_OPTIONS}:
        known = (*_DIRECTIVES, *COMPILE_OPTIONS)
        message = f"kernel takes {', '.join(known)}, but not {name}"
        raise ArgumentError(message, hint=suggestion(name, known))
    compiling = {name: options.pop(name) for name in COMPILE_OPTIONS if name in options}
    launch = KernelOptions(**options, around=dict(sys._getframe(1).f_locals))

    def define(function: Any) -> Kernel:
        if not inspect.isfunction(function):
            hint = 'its options go by name, as in @kernel(lanes="n")'
            raise ArgumentError(f"kernel takes a function, not {function!r}", hint=hint)
        defined = Kernel(function, launch, compiling)
        try:
            _ = defined._compiled if compiling else defined.program  # which checks the options
        except AssemblyError as error:
            if not any(found.kind == "UndefinedName" for found in error.diagnostics):
                raise error.with_traceback(None) from None
            defined._captures.postpone(launch.around)
        return defined

    return define if function is None else define(function)
