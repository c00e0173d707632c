"""The search: coordinate descent over the settings, and then a second look at the winner."""

import math
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from atlasasm.engines.cpu.engine import LoadedKernel
from atlasasm.engines.cpu.tuned import Settings, Tuning
from atlasasm.engines.tuning.trials import Trials, TrialStoppedError
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.runtime.launcher import PreparedLaunch

# In the order in which they are tried. A pass takes the nearest value that is legal.
_VALUES = {"width": (32, 16, 64, 8, 1), "coarsening": (4, 2, 1, 8), "unrolling": (1, 2, 4, 8)}

_FEWEST_RUNS = 16  # of the default code, that the budget must have room for
_TURN_SECONDS = 0.01  # two versions take turns, so that a busy moment slows both
_SCREENING_TURNS, _FINAL_TURNS, _FEWEST_FINAL_TURNS = 3, 15, 3
_PROMISING_GAIN, _CLEAR_GAIN, _HOPELESS_GAIN = 1.02, 1.05, 0.7
_SLOWEST = 4  # a version is stopped if it takes this many times as long as the default,
_GRACE_SECONDS = 0.5  # and this much more


class Compiler(Protocol):
    """Compiles one kernel for one kind of launch, in two steps."""

    def render(self, settings: Settings) -> tuple[str, KernelDescriptor]:
        """The LLVM IR. Settings that give the same are one version."""

    def load(self, settings: Settings, text: str, descriptor: KernelDescriptor) -> LoadedKernel: ...


class _Version(NamedTuple):
    settings: Settings
    code: LoadedKernel


class _DifferentBitsError(Exception):
    pass


def tune(compiler: Compiler, prepared: PreparedLaunch, threads: int, budget: float) -> Tuning:
    """Searches for about `budget` seconds. The launch itself is left as it was, ready to run."""
    lanes = math.prod(prepared.launch.geometry.extent)
    result = Tuning(kernel_name(prepared.image.kernel), lanes, float(budget), "no-gain")
    try:
        return _Search(compiler, Trials(prepared, threads), budget).run(result, prepared)
    except _DifferentBitsError:
        # A version that agrees on this input might not on the next, so none is trusted.
        return result._replace(outcome="different-bits", is_complete=True)
    except TrialStoppedError as stop:
        return result._replace(outcome="too-long" if stop.is_timeout else "fault")
    except MemoryError:
        return result._replace(outcome="no-memory")


class _Search:
    def __init__(self, compiler: Compiler, trials: Trials, budget: float) -> None:
        self._compiler, self._trials, self._budget = compiler, trials, budget
        self._texts: set[str] = set()
        self._seconds_a_character = 0.0  # that LLVM takes
        self._default = self._best = self._load(Settings(), *compiler.render(Settings()))
        # The default must be compiled anyway, so the budget starts here.
        self._deadline = time.perf_counter() + budget
        self._is_complete = True
        self._expected = b""
        self._timeout = self._default_seconds = self._turn_cost = 0.0

    def run(self, result: Tuning, prepared: PreparedLaunch) -> Tuning:
        self._run_default(min(self._budget / _FEWEST_RUNS, prepared.launch.timeout or math.inf))
        for settings in self._candidates():
            self._try(settings)
        result = result._replace(tried=len(self._texts), is_complete=self._is_complete)
        if self._best is self._default:
            least = min(self._default_seconds, self._turn(self._default))
            return result._replace(default_seconds=least, seconds=least)
        return self._confirmed(result)

    def _run_default(self, timeout: float) -> None:
        self._expected, seconds = self._trials.digest(self._default.code, timeout)
        self._timeout = _SLOWEST * seconds + _GRACE_SECONDS
        self._check(self._default)
        start = time.perf_counter()
        self._default_seconds = self._turn(self._default)
        self._turn_cost = max(time.perf_counter() - start, _TURN_SECONDS)

    def _has_time(self, seconds: float = 0.0) -> bool:
        """Whether, after so long, the time is enough to time one more version and the winner."""
        turns = 2 * (_SCREENING_TURNS + _FEWEST_FINAL_TURNS)
        has_time = time.perf_counter() + seconds + turns * self._turn_cost < self._deadline
        self._is_complete &= has_time
        return has_time

    def _candidates(self) -> Iterator[Settings]:
        """Each differs from the best so far in one setting, until no such one is new."""
        seen, start = {Settings()}, None
        while start is not self._best:
            start = self._best
            for name, values in _VALUES.items():
                for value in values:
                    settings = self._best.settings._replace(**{name: value})
                    if settings not in seen:
                        if not self._has_time():
                            return
                        seen.add(settings)
                        yield settings

    def _load(self, settings: Settings, text: str, descriptor: KernelDescriptor) -> _Version:
        start = time.perf_counter()
        code = self._compiler.load(settings, text, descriptor)
        rate = (time.perf_counter() - start) / len(text)
        self._seconds_a_character = max(self._seconds_a_character, rate)
        self._texts.add(text)
        return _Version(settings, code)

    def _try(self, settings: Settings) -> None:
        text, descriptor = self._compiler.render(settings)
        # LLVM is not stopped halfway, so code that would take it too long is left out.
        if text in self._texts or not self._has_time(self._seconds_a_character * len(text)):
            return
        version = self._load(settings, text, descriptor)
        try:
            self._check(version)
            if self._is_promising(version):
                self._best = version
        except TrialStoppedError as stop:
            if not stop.is_timeout:
                raise _DifferentBitsError from None

    def _check(self, version: _Version) -> None:
        if self._trials.digest(version.code, self._timeout)[0] != self._expected:
            raise _DifferentBitsError

    def _turn(self, version: _Version) -> float:
        """The least time of as many runs as fit in a turn, and of at least one."""
        end, least = time.perf_counter() + _TURN_SECONDS, math.inf
        while least == math.inf or time.perf_counter() < end:
            least = min(least, self._trials.seconds(version.code, self._timeout))
        return least

    def _is_promising(self, version: _Version) -> bool:
        best, own = math.inf, math.inf
        for _ in range(_SCREENING_TURNS):
            best, own = min(best, self._turn(self._best)), min(own, self._turn(version))
            if best < _HOPELESS_GAIN * own:
                break
        return best > _PROMISING_GAIN * own

    def _confirmed(self, result: Tuning) -> Tuning:
        """The best of many noisy timings is flattered by luck, so only new ones decide."""
        self._check(self._best)
        turns: list[tuple[float, float]] = []
        while len(turns) < _FEWEST_FINAL_TURNS or (
            len(turns) < _FINAL_TURNS and time.perf_counter() + 2 * self._turn_cost < self._deadline
        ):
            turns.append((self._turn(self._default), self._turn(self._best)))
        default, best = map(min, zip(*turns, strict=True))
        result = result._replace(default_seconds=default, seconds=default)
        if not is_clear_gain(turns):
            return result
        return result._replace(outcome="faster", settings=self._best.settings, seconds=best)


def is_clear_gain(turns: list[tuple[float, float]]) -> bool:
    """Whether the second of each pair of times is lower at best, as a rule, and in 3 of 4 turns."""
    gains = sorted(before / after for before, after in turns)
    before, after = map(min, zip(*turns, strict=True))
    is_large = min(before / after, statistics.median(gains)) >= _CLEAR_GAIN
    return is_large and gains[len(gains) // 4] > 1
