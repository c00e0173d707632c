"""`Trace`, `Check` and `Profile`: what a launch can be observed with."""

import contextlib
import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TextIO, TypeVar

from atlasasm.api.engines import EngineSelector
from atlasasm.api.proved_checks import Proof, ProvedCheck
from atlasasm.api.race_guard import RaceGuard
from atlasasm.engines.vector import VectorEngine
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.runtime.launcher import Bind, PreparedLaunch
from atlasasm.support.diagnostics import FINDINGS, GPU_FINDINGS, OFF_BY_DEFAULT, listed
from atlasasm.support.errors import Fault
from atlasasm.support.files import atomic_write
from atlasasm.tools.observe.check.checker import attach_checks
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.strays import StrayChecker
from atlasasm.tools.observe.check.written_memory import WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver, Observation, run_observed
from atlasasm.tools.observe.profile.counters import Counters
from atlasasm.tools.observe.profile.hot_tier import ClassProfile
from atlasasm.tools.observe.profile.html_report import profile_frame, profile_page
from atlasasm.tools.observe.profile.summary import ArrayProfile, LineProfile, ProfileSummary
from atlasasm.tools.observe.profile.text_report import profile_text
from atlasasm.tools.observe.proof.prover import is_worth_proving
from atlasasm.tools.observe.trace.filters import Numbers, TraceFilter, read_spans
from atlasasm.tools.observe.trace.perfetto import PerfettoTracer
from atlasasm.tools.observe.trace.source_steps import SourceJsonTracer, SourceTextTracer
from atlasasm.tools.observe.trace.steps import JsonTracer, TextTracer, Write

_Result = TypeVar("_Result")

_TRACERS = {"text": TextTracer, "jsonl": JsonTracer, "perfetto": PerfettoTracer}
_CUDA_TRACERS = _TRACERS | {"text": SourceTextTracer, "jsonl": SourceJsonTracer}
_FORMATS_BY_ENDING = {".jsonl": "jsonl", ".json": "perfetto"}


class Observer(ABC):
    """An observer watches one launch at a time, and holds its results for the latest."""

    _shows_races = False  # so that a launch with one runs, and is not refused

    @abstractmethod
    def _attach(self, observation: Observation, files: contextlib.ExitStack) -> None: ...


class Trace(Observer):
    """Writes each step as it runs: to a path, to a text stream, or to standard output.

    `format` is "text", "jsonl" or "perfetto"; by default a path's ending decides (`.jsonl`,
    `.json`). `lanes` (by `%gid`) and `lines` are numbers, or text such as "0-7,12".
    """

    def __init__(
        self,
        file: str | os.PathLike[str] | TextIO | None = None,
        *,
        format: str | None = None,
        lanes: Numbers | None = None,
        lines: Numbers | None = None,
    ) -> None:
        is_path = isinstance(file, str | os.PathLike)
        is_stream = hasattr(file, "write") and not isinstance(
            file, io.RawIOBase | io.BufferedIOBase
        )
        if not (is_path or is_stream or file is None):
            raise ArgumentError(f"a trace goes to a path or a text stream, not {file!r}")
        if format is None:
            ending = os.path.splitext(file)[1] if isinstance(file, str | os.PathLike) else ""
            format = _FORMATS_BY_ENDING.get(ending.lower(), "text")
        if format not in _TRACERS:
            hint = f"use {listed(_TRACERS, 'or')}"
            raise ArgumentError(f"no trace format is named {format!r}", hint=hint)
        self._file, self._format = file, format
        self._lanes, self._lines = read_spans(lanes, "lanes"), read_spans(lines, "lines")

    def _attach(self, observation: Observation, files: contextlib.ExitStack) -> None:
        selection = TraceFilter(observation, self._lanes, self._lines)
        tracers = _CUDA_TRACERS if observation.image.is_cuda else _TRACERS
        tracer = tracers[self._format](observation, selection, self._open(files))
        observation.observers.append(tracer)

    def _open(self, files: contextlib.ExitStack) -> Write:
        if not isinstance(self._file, str | os.PathLike):
            return (self._file or sys.stdout).write
        stream = files.enter_context(atomic_write(self._file))
        return lambda text: stream.write(text.encode(errors="backslashreplace"))


class Check(Observer):
    """Looks for races and other silent bugs. `on` and `off` take the names of findings.

    All are on by default but "nan", "stray-access", and those that `gpu` adds: what CUDA leaves
    undefined. For a CUDA kernel, only "nan" is off.

    In a large launch it skips the blocks that are proved to repeat others, unless `every_block`.
    """

    _shows_races = True
    _written: WrittenMemory | None = None
    _companions: tuple[LaunchObserver, ...] = ()  # they need to see only one block of each class

    def __init__(
        self,
        *,
        on: Iterable[str] = (),
        off: Iterable[str] = (),
        gpu: bool = False,
        every_block: bool = False,
    ) -> None:
        self._on, self._off = _names(on) | (GPU_FINDINGS if gpu else set()), _names(off)
        self._every_block = every_block
        self._findings: Findings | None = None
        self._proved: ProvedCheck | None = None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of the latest launch, even if it faulted."""
        return tuple(_after_launch(self._findings).all())

    @property
    def proof(self) -> Proof | None:
        """What the latest launch skipped, or None if every block was checked."""
        return self._proved.proof if self._proved else None

    def _attach(self, observation: Observation, files: contextlib.ExitStack) -> None:
        optional = {"nan"} if observation.image.is_cuda else {"nan", *OFF_BY_DEFAULT}
        self._findings = attach_checks(observation, optional - self._on | self._off, self._written)
        observation.observers += [StrayChecker(self._findings), *self._companions]
        self._proved = None

    def _shortcut(self, engines: EngineSelector) -> ProvedCheck | None:
        findings = _after_launch(self._findings)
        if not self._every_block and is_worth_proving(findings.observation.launch.geometry):
            self._proved = ProvedCheck(findings, self._written, engines, self._companions)
        return self._proved


class Profile(Observer):
    """Counts and times each source line. `str()` is the report."""

    def __init__(self) -> None:
        self._counters: Counters | None = None
        self._cached_summary: ProfileSummary | None = None

    @property
    def lines(self) -> tuple[LineProfile, ...]:
        """The source lines that hold an instruction, in order."""
        return self._summary.lines

    @property
    def arrays(self) -> tuple[ArrayProfile, ...]:
        """The arrays that were accessed. All pools count as one."""
        return self._summary.arrays

    @property
    def classes(self) -> ClassProfile | None:
        """The boundary pool's accesses and the model of a hot tier, if it was accessed."""
        return self._summary.classes

    def text(self, width: int = 100) -> str:
        return profile_text(self._summary, width)

    def html(self) -> str:
        """The report as a self-contained page."""
        return profile_page(self._summary)

    def __str__(self) -> str:
        return self.text() if self._counters else "a profile of no launch yet"

    def _repr_html_(self) -> str | None:
        return profile_frame(self._summary) if self._counters else None

    @property
    def _summary(self) -> ProfileSummary:
        self._cached_summary = self._cached_summary or ProfileSummary(_after_launch(self._counters))
        return self._cached_summary

    def _attach(self, observation: Observation, files: contextlib.ExitStack) -> None:
        self._counters, self._cached_summary = Counters(observation), None
        observation.observers.append(self._counters)


def checked_observers(given: Iterable[object]) -> tuple[Observer, ...]:
    observers = []
    for observer in given:
        if not isinstance(observer, Observer):
            raise ArgumentError(f"an observer is a Trace(), Check() or Profile(), not {observer!r}")
        observers.append(observer)
    return tuple(dict.fromkeys(observers))


def observe(
    observers: Sequence[Observer],
    kernel: CheckedKernel,
    prepared: PreparedLaunch,
    numbered: Mapping[str, Array],
    engines: EngineSelector | None = None,
    *,
    optimise: bool,
    is_checked: bool = False,
    run: Callable[[Bind], object] | None = None,
) -> None:
    """Run the launch. A trace's file is kept after a fault or Ctrl-C, which it may explain.

    With `engines`, a `Check` that is the only observer may leave blocks to them.
    """
    observation = Observation(kernel, prepared.launch, numbered, optimise=optimise)
    stop: Fault | KeyboardInterrupt | None = None
    with contextlib.ExitStack() as files:
        if prepared.launcher.usage.may_write_variables:
            files.enter_context(prepared.launcher.variables.lock)
        for observer in observers:
            observer._attach(observation, files)
        try:
            is_checked |= any(observer._shows_races for observer in observers)
            guard = None if is_checked else RaceGuard(kernel, lambda: VectorEngine(kernel)).check
            shortcut = None
            if engines and optimise and len(observers) == 1 and isinstance(observers[0], Check):
                shortcut = observers[0]._shortcut(engines)
            run_observed(prepared, observation, guard, run, shortcut.run if shortcut else None)
        except (Fault, KeyboardInterrupt) as error:
            stop = error
    if stop:
        raise stop


def _names(given: Iterable[str]) -> set[str]:
    names = {given} if isinstance(given, str) else set(given)
    for name in names - FINDINGS.keys():
        hint = suggestion(str(name), FINDINGS) or f"there are {listed(FINDINGS)}"
        raise ArgumentError(f"no finding is named {name!r}", hint=hint)
    return names


def _after_launch(result: _Result | None) -> _Result:
    if result is None:
        hint = "call kernel.observed(observer)(...) first"
        raise ArgumentError("this observer has seen no launch yet", hint=hint)
    return result
