"""The hook through which a workload sees the calls of its own thread."""

from threading import get_ident
from typing import Any, Protocol


class Tracer(Protocol):
    def call(self, callee: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Record a call of a kernel, a fused function or an op. Returns its lazy result."""


tracers: dict[int, Tracer] = {}  # by thread. It is usually empty, which a call tests first


def current_tracer() -> Tracer | None:
    return tracers.get(get_ident())
