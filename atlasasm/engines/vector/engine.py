"""The vector engine behind the `Engine` protocol."""

import contextlib
import functools
import math
import time
from collections.abc import Sequence

import numpy as np

from atlasasm.engines.vector import sums
from atlasasm.engines.vector.decode import DecodedKernel
from atlasasm.engines.vector.events import StepObserver
from atlasasm.engines.vector.interpreter import Allocate, Interpreter
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.launch import Launch, Stop
from atlasasm.runtime.launcher import BoundLaunch, PreparedLaunch


class VectorEngine:
    """Without `optimise` it takes the same steps, but holds every value in full for each lane."""

    name = "vector"
    is_on_device = False

    def __init__(self, kernel: CheckedKernel, *, optimise: bool = True) -> None:
        self._code = DecodedKernel(kernel, optimise=optimise)

    @functools.cached_property
    def allocated_code(self) -> DecodedKernel:
        """For `run`. A debugger, which calls `start`, can show dead registers too."""
        return self._code.with_register_allocation()

    def bind(self, prepared: PreparedLaunch) -> BoundLaunch:
        return BoundLaunch(self.name, lambda call: self.run(call.launch))

    def start(
        self,
        launch: Launch,
        allocate: Allocate | None = None,
        max_blocks: int | None = None,
        only_block: int | None = None,
    ) -> Interpreter:
        """An interpreter that is about to take its first step, with `max_blocks` in a batch."""
        _keep_freed_memory()
        return Interpreter(self._code, launch, allocate, max_blocks, only_block)

    def run(self, launch: Launch, observers: Sequence[StepObserver] = ()) -> Stop | None:
        _keep_freed_memory()
        interpreter = Interpreter(self.allocated_code, launch)
        deadline = math.inf if launch.timeout is None else time.monotonic() + launch.timeout
        try:
            interpreter.run(lambda: time.monotonic() < deadline, observers)
        except KeyboardInterrupt:
            if stop := interpreter.early_stop("Interrupted"):
                return stop
            raise
        finally:
            interpreter.batch.prints.store(launch.memory.prints)
        if launch.sums is not None:
            names = {x.handle: name for name, x in launch.arrays.items()}
            for (handle, _), accumulators in interpreter.batch.sums.items():
                launch.sums[names[int(handle)]] = sums.exported(accumulators)
        return interpreter.early_stop("Timeout") or interpreter.fault


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each step's arrays back to the system and faulting them in again.

    Its trim threshold rises to twice the largest block freed so far, if that is under 32 MiB.
    """
    with contextlib.suppress(MemoryError):
        np.empty(31 << 20, np.uint8)
