"""One chunk as a launch of its own."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from atlasasm.runtime.arrays import Array
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.engine import Engine
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.launcher import Launcher, Prepared
from atlasasm.runtime.machine import Machine
from atlasasm.stream.faults import chunk_failure
from atlasasm.stream.plan import Plan
from atlasasm.stream.reading import Chunk

_MANY = 1 << 20  # the chunks that an input of unknown length is taken to have


class Executor(NamedTuple):
    """A kernel, and how it is to run."""

    launcher: Launcher
    choose: Callable[[Launch, int], Engine]  # for so many launches like this one
    config: LaunchConfig
    timeout: float | None  # for each chunk
    memory_limit: int


class Partial(NamedTuple):
    """What a chunk gives beside its rows."""

    merged: dict[str, Array]
    resonance: Array | None


class Launches:
    """`fixed` holds the arguments that are not cut. All chunks run on one engine."""

    def __init__(self, executor: Executor, plan: Plan, fixed: Mapping[str, object]) -> None:
        self._executor, self._plan, self._fixed = executor, plan, fixed
        self._engine: Engine | None = None

    @property
    def engine_name(self) -> str | None:
        return self._engine.name if self._engine else None

    def prepare(self, chunk: Chunk) -> Prepared:
        launcher, _, config, timeout, limit = self._executor
        arguments = {**self._fixed, self._plan.size: chunk.length, **chunk.arrays}
        prepared = launcher.prepare(arguments, Machine(limit), config, timeout)
        prepared.launch.origin = chunk.origin
        return prepared

    def run(self, chunk: Chunk) -> Partial:
        prepared = self.prepare(chunk)
        if not prepared.binding.empty:
            self._engine = self._engine or self._executor.choose(
                prepared.launch, self._count(chunk)
            )
            if stop := self._engine.run(prepared.launch):
                raise chunk_failure(stop, prepared, self._plan, self._executor.config, chunk)
        merged = {buffer.name: prepared.arrays[buffer.name] for buffer in self._plan.merged}
        return Partial(merged, prepared.launch.memory.resonance)

    def _count(self, first: Chunk) -> int:
        total, length = self._plan.total, self._plan.chunk
        if total is None:
            return _MANY if first.length == length else 1
        return max(-(-total // length), 1)
