"""All the checks of one launch."""

from collections.abc import Collection

from atlasasm.observe.check.alignment import MisalignmentFinder
from atlasasm.observe.check.findings import Findings
from atlasasm.observe.check.leaks import LeakFinder
from atlasasm.observe.check.nans import NanFinder
from atlasasm.observe.check.race_reports import RaceReports
from atlasasm.observe.check.races import RaceFinder
from atlasasm.observe.check.spaces import Spaces
from atlasasm.observe.check.stamps import Stamps
from atlasasm.observe.check.unwritten import UnwrittenFinder
from atlasasm.observe.observation import Observation


def attach_checks(observation: Observation, off: Collection[str]) -> Findings:
    """Every check but those that are `off`. The result fills as the launch runs."""
    launch, findings = observation.launch, Findings(observation, off)
    stamps = Stamps(observation.kernel, launch.geometry)
    spaces = Spaces(stamps, launch)
    observation.instruments += [
        MisalignmentFinder(findings),
        UnwrittenFinder(findings, spaces),
        RaceFinder(launch, stamps, spaces, RaceReports(findings, stamps, spaces).add),
    ]
    # A backend's pools may be meant to outlive the launch.
    if launch.memory.pools and not launch.memory.kept:
        observation.instruments.append(LeakFinder(findings, launch.memory.pools))
    if "nan" not in off:
        observation.instruments.append(NanFinder(findings))
    return findings
