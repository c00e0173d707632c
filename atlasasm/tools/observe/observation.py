"""Running a launch on the vector engine with tracers, checkers or a profiler attached."""

from collections.abc import Callable, Mapping
from time import perf_counter

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.decode import DecodedOp
from atlasasm.engines.vector.engine import VectorEngine
from atlasasm.engines.vector.events import Area, StepEvent, StepObserver, Transfer
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.scheduler import Group
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.launch import Launch, Stop
from atlasasm.runtime.launcher import Bind, BoundLaunch, PreparedLaunch
from atlasasm.support.errors import Fault
from atlasasm.tools.observe.catalog import Catalog
from atlasasm.tools.observe.scopes import Scopes
from atlasasm.tools.observe.user_lines import UserLines


class LaunchObserver(StepObserver):
    """An observer of one whole launch, which is also told when the launch is over."""

    def finish(self, *, is_complete: bool) -> None:
        """No step follows. `is_complete` is false if a fault or Ctrl-C cut the launch short."""


class Observation(StepObserver):
    """Passes each event to `observers`, and keeps the step count and clock that they share."""

    def __init__(
        self,
        kernel: CheckedKernel,
        launch: Launch,
        numbered: Mapping[str, Array],
        *,
        optimise: bool = True,
    ) -> None:
        self.kernel = kernel
        self.image = kernel.image
        self.launch = launch
        self.optimise = optimise
        self.catalog = Catalog(kernel.image, launch, numbered)
        self.scopes = Scopes(kernel.image)
        self.lines = UserLines(kernel.image)
        self.observers: list[LaunchObserver] = []
        self.excused: Fault | None = None  # a fault that is put off until the launch has ended
        self.time = 0  # the number of the current step, as the debugger counts
        self.seconds = 0.0  # the engine's time for that step, without the observers'
        self._since: float | None = None

    def run_blocks(self, prepared: PreparedLaunch) -> Stop | None:
        return VectorEngine(self.kernel, optimise=self.optimise).run(prepared.launch, [self])

    def before_step(self, batch: Batch, operation: DecodedOp, group: Group) -> None:
        self.lines.note(batch, group)
        if self._since is None:
            # Decode and warm NumPy up now, or some instruction would be charged for it.
            for pc in self.kernel.reachable:
                batch.code[pc]
            np.unique(np.zeros(1))
            self._since = perf_counter()

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        self._notify(lambda observer: observer.before_transfer(batch, transfer))

    def before_free(self, batch: Batch, lanes: Lanes, handles: Array) -> None:
        self._notify(lambda observer: observer.before_free(batch, lanes, handles))

    def before_frame(self, batch: Batch, area: Area, offsets: Array, size: int) -> None:
        self._notify(lambda observer: observer.before_frame(batch, area, offsets, size))

    def after_batch(self, batch: Batch) -> None:
        self._notify(lambda observer: observer.after_batch(batch))

    def after_step(self, step: StepEvent) -> None:
        self.seconds = perf_counter() - (self._since or 0)
        for observer in self.observers:
            observer.after_step(step)
        self.time += 1
        self._since = perf_counter()

    def excuses(self, first: Stop, last: Stop, count: int) -> bool:
        is_excused = any(observer.excuses(first, last, count) for observer in self.observers)
        self.time += is_excused
        return is_excused

    def on_fault(self, fault: Stop) -> None:
        self._notify(lambda observer: observer.on_fault(fault))
        self.time += 1

    def finish(self, *, is_complete: bool) -> None:
        for observer in self.observers:
            observer.finish(is_complete=is_complete)

    def _notify(self, send: Callable[[LaunchObserver], None]) -> None:
        """The time that the observers take is left out of `seconds`."""
        start = perf_counter()
        for observer in self.observers:
            send(observer)
        self._since = (self._since or start) + perf_counter() - start


def run_observed(
    prepared: PreparedLaunch,
    observation: Observation,
    guard: Callable[[Launch], None] | None = None,
    run: Callable[[Bind], object] | None = None,
    run_blocks: Callable[[PreparedLaunch], Stop | None] | None = None,
) -> None:
    """Like `prepared.run`, or `run`. The observers are finished even after Ctrl-C or a fault.

    `run_blocks` takes the place of the vector engine.
    """
    try:
        if guard and not prepared.binding.empty:
            guard(prepared.launch)
        bound = BoundLaunch(VectorEngine.name, run_blocks or observation.run_blocks)
        (run or prepared.run)(lambda _: bound)
    except (Fault, KeyboardInterrupt):
        observation.finish(is_complete=False)
        raise
    observation.finish(is_complete=True)
    if observation.excused:
        raise observation.excused
