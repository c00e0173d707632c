"""The errors that refuse a workload or its schedule."""

from collections.abc import Iterable

from atlasasm.support.diagnostics import Diagnostic, Location, Note
from atlasasm.support.errors import AtlasError


class WorkloadError(AtlasError):
    def __init__(
        self,
        kind: str,
        message: str,
        *,
        at: Location | None = None,
        hint: str | None = None,
        notes: Iterable[Note] = (),
    ) -> None:
        super().__init__(kind, message)
        self.diagnostic = Diagnostic("error", kind, message, at, tuple(notes), hint)

    def __str__(self) -> str:
        return str(self.diagnostic)
