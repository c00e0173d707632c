"""The hook through which a workload sees the launches of its own thread."""

from collections.abc import Mapping
from threading import get_ident
from typing import Any, Protocol


class Tracer(Protocol):
    def launch(self, kernel: Any, arguments: Mapping[str, Any]) -> Any:
        """Record a call of a `CompiledKernel`, and return what stands for its result."""


tracers: dict[int, Tracer] = {}  # by thread. It is usually empty, which a call tests first


def current_tracer() -> Tracer | None:
    return tracers.get(get_ident())
