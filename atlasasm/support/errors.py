"""The exceptions of the whole package."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from atlasasm.support.diagnostics import Diagnostic, Location


class AtlasError(Exception):
    """The base of all errors. `kind` names the error, and `str()` is the full report."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have constructors of their own, and errors must cross process pools.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class AssemblyError(AtlasError):
    """A program that the assembler, linker or verifier rejects, with all that they found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        first = next(d for d in self.diagnostics if d.severity == "error")
        super().__init__(first.kind, first.message)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class _KeptLaunch(Protocol):
    """What `api/post_mortem.py` gives a fault."""

    def debug(self, fault: "Fault") -> Any: ...

    def replay(self, fault: "Fault") -> Any: ...

    def ipython_traceback(self, fault: "Fault") -> list[str]: ...


class Fault(AtlasError):
    """An error that ended a launch.

    `block` and `lane` are linear indices, or None if the launch never began.
    """

    _launch: _KeptLaunch | None = None
    _was_debugged = False  # by `atlas-cuda --debug`, before the program got it

    def __init__(
        self,
        diagnostic: Diagnostic,
        *,
        instruction: str | None = None,
        block: int | None = None,
        lane: int | None = None,
        call_stack: tuple[Location, ...] = (),
    ) -> None:
        super().__init__(diagnostic.kind, diagnostic.message)
        self.diagnostic = diagnostic
        self.file = diagnostic.file
        self.line = diagnostic.line
        self.instruction = instruction
        self.block = block
        self.lane = lane
        self.call_stack = call_stack
        self.partly_written: tuple[str, ...] = ()  # the arguments whose arrays may have changed

    def debug(self) -> Any:
        """Replay the launch, and open the debugger's prompt at this fault.

        After `quit` it returns the `atlasasm.Debugger`, where the prompt left it.
        """
        return self._kept_launch().debug(self)

    @property
    def _render_traceback_(self) -> Callable[[], list[str]]:
        """IPython shows what this gives, if the exception has it."""
        if not self._launch:
            raise AttributeError("_render_traceback_")
        return functools.partial(self._launch.ipython_traceback, self)

    def _kept_launch(self) -> _KeptLaunch:
        if self._launch:
            return self._launch
        reason = (
            "its launch never began"
            if self.block is None
            else "it came from a stream or from the debugger, or it was pickled, so it does not "
            "have its launch's memory. Give the data to kernel.debug(...) instead"
        )
        raise AtlasError("InvalidArgument", f"this fault cannot be debugged: {reason}")

    def __reduce__(self) -> tuple[Any, ...]:
        make, arguments, state = super().__reduce__()
        return make, arguments, {name: x for name, x in state.items() if name != "_launch"}

    def __str__(self) -> str:
        return str(self.diagnostic)


class AtlasWarning(UserWarning):
    """A launch that is legal, but likely to give wrong numbers. `kind` is the warning's name."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic
        self.kind = diagnostic.kind
