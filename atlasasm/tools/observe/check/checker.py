"""Attaching all the checkers to a launch."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from atlasasm.isa.cuda_terms import unused_loads
from atlasasm.tools.observe.check.arenas import ArenaChecker
from atlasasm.tools.observe.check.divisions import DivisionChecker
from atlasasm.tools.observe.check.findings import Findings
from atlasasm.tools.observe.check.global_init import GlobalInitChecker
from atlasasm.tools.observe.check.gpu_alignment import GpuAlignmentChecker
from atlasasm.tools.observe.check.gpu_limits import LimitChecker
from atlasasm.tools.observe.check.happens_before import HappensBefore
from atlasasm.tools.observe.check.initcheck import InitChecker, LocalInitChecker
from atlasasm.tools.observe.check.lockstep import LockstepChecker
from atlasasm.tools.observe.check.memcheck import AlignmentChecker, LeakChecker
from atlasasm.tools.observe.check.nans import NanChecker
from atlasasm.tools.observe.check.ordering import needs_clocks
from atlasasm.tools.observe.check.race_reports import RaceReporter
from atlasasm.tools.observe.check.racecheck import Hazards, RaceChecker
from atlasasm.tools.observe.check.register_init import RegisterInitChecker, zeroing_pcs
from atlasasm.tools.observe.check.shadow_memory import ShadowMemory
from atlasasm.tools.observe.check.stamps import Stamps
from atlasasm.tools.observe.check.synccheck import BarrierChecker, ShuffleChecker
from atlasasm.tools.observe.check.triton_races import TritonRaceChecker
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.check.written_memory import WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver, Observation

_CHECKERS: dict[str, Callable[[Findings], LaunchObserver]] = {
    "division-by-zero": DivisionChecker,
    "lockstep": LockstepChecker,
    "nan": NanChecker,
    "skipped-barrier": BarrierChecker,
    "gpu-limit": LimitChecker,
}


class Checkers(NamedTuple):
    """They must see a step in this order."""

    of_accesses: list[LaunchObserver]  # without clocks, they need only accesses and barriers
    others: list[LaunchObserver]
    stamps: Stamps
    shadow: ShadowMemory


def attach_checks(
    observation: Observation, off: Collection[str], written: WrittenMemory | None = None
) -> Findings:
    """Attach every check that is not `off`. The result fills as the launch runs.

    `written` tells what earlier launches and copies have written, and learns what this one does.
    """
    findings = Findings(observation, off)
    checkers = make_checkers(findings, written=written)
    observation.observers += [*checkers.of_accesses, *checkers.others]
    return findings


def make_checkers(
    findings: Findings,
    new_undefined: Callable[[Findings], UndefinedValues] = UndefinedValues,
    written: WrittenMemory | None = None,
    report: Callable[[Hazards], None] | None = None,
) -> Checkers:
    """A checker whose verdict depends on a value needs a rule in `proof/code.py` too."""
    observation, off, launch = findings.observation, findings.off, findings.observation.launch
    has_times = needs_clocks(observation.kernel)
    stamps = Stamps(observation.kernel, launch.geometry, has_times=has_times)
    order = HappensBefore(observation.kernel, launch.geometry, stamps) if has_times else None
    shadow = ShadowMemory(stamps, launch, order)
    image, report = observation.image, report or RaceReporter(findings, stamps, shadow).add
    undefined = new_undefined(findings) if image.is_cuda else None
    races = partial(TritonRaceChecker, findings) if image.is_triton else RaceChecker
    # InitChecker reads the shadow memory, so it must see a step before RaceChecker records it.
    of_accesses: list[LaunchObserver] = [
        GpuAlignmentChecker(findings) if image.is_cuda else AlignmentChecker(findings),
        InitChecker(findings, shadow, undefined),
        races(launch, stamps, shadow, report, unused_loads(image)),
    ]
    others: list[LaunchObserver] = []
    if launch.program:
        others.append(ArenaChecker(findings, launch.program))
    # A backend's pools may be meant to outlive the launch.
    if launch.memory.pools and not launch.memory.is_persistent:
        others.append(LeakChecker(findings, launch.memory.pools))
    for kind, checker in (("absent-lane", ShuffleChecker), ("unwritten-local", LocalInitChecker)):
        if kind not in off:
            others.append(checker(findings, undefined))
    others += [make(findings) for kind, make in _CHECKERS.items() if kind not in off]
    if undefined and "unwritten-local" not in off and (zeroing := zeroing_pcs(image)):
        others.append(RegisterInitChecker(findings, undefined, zeroing))
    if undefined and written:
        others.append(GlobalInitChecker(findings, undefined, written))
    if undefined:  # it comes last, since the others tell it what a step has read
        others.append(undefined)
    return Checkers(of_accesses, others, stamps, shadow)
