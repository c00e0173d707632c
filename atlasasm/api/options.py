"""The options of `compile` and `Backend`."""

import math
import numbers
from dataclasses import dataclass

from atlasasm.api.engines import EngineSelector, Search, engine_names
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.budget import default_memory_limit
from atlasasm.runtime.config import TUNING_SECONDS
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import listed

_BEYOND_ANY_MEMORY = 1 << 56  # keeps sums of sizes within 64 bits


@dataclass(frozen=True, slots=True)
class Options:
    engine: str = "auto"
    threads: int | None = None
    opt: int = 1
    timeout: float | None = None
    memory_limit: int | None = None
    tune: bool | float | Search | None = None

    def __post_init__(self) -> None:
        if self.engine not in engine_names():
            message = f"no engine is named {self.engine!r}"
            raise ArgumentError(message, hint=f"use {listed(engine_names(), 'or')}")
        check_count("opt", self.opt)
        if self.threads is not None:
            check_count("threads", self.threads, least=1)
        if self.memory_limit is not None:
            check_count("memory_limit", self.memory_limit)
        timeout = self.timeout
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise ArgumentError(f"timeout takes a number of seconds above 0, not {timeout!r}")
        if self.tune is not None and self.tune is not False:
            self._check_tuning()

    def _check_tuning(self) -> None:
        tune = self.tune
        if not (isinstance(tune, Search) or (isinstance(tune, numbers.Real) and tune > 0)):
            message = f"tune takes True, False or a number of seconds above 0, not {tune!r}"
            raise ArgumentError(message)
        if self.engine not in ("auto", "native"):
            raise ArgumentError(f"only the engine native can be tuned, not {self.engine}")
        if not self.opt:
            raise ArgumentError("with the optional passes off, there is nothing to tune")

    @property
    def seconds(self) -> float | None:
        return None if self.timeout is None or self.timeout == math.inf else float(self.timeout)

    @property
    def limit(self) -> int:
        if self.memory_limit is None:
            return default_memory_limit()
        return min(int(self.memory_limit), _BEYOND_ANY_MEMORY)

    def engines(self, kernel: CheckedKernel) -> EngineSelector:
        threads = None if self.threads is None else int(self.threads)
        return EngineSelector(
            kernel, self.engine, threads=threads, optimise=bool(self.opt), tune=self._tuning
        )

    @property
    def _tuning(self) -> Search | bool:
        if self.tune is None or self.tune is False:
            return self.tune is None
        if isinstance(self.tune, Search):
            return self.tune
        return Search(TUNING_SECONDS if self.tune is True else float(self.tune))


def check_count(name: str, value: object, least: int = 0) -> int:
    """`value` as an `int`, provided that it is a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{name} takes a whole number from {least} up, not {value!r}")
    return int(value)
