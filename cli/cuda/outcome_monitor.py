"""Records launches among a run's outcomes. It is apart from `outcomes.py`, since it loads NumPy."""

import contextlib

from atlasasm.api.monitors import Monitor, MonitoredLaunch

from .outcomes import Outcome, Outcomes


class OutcomeMonitor(Monitor):
    """The first launch records the outcome, since a forked process may end without clean-up."""

    def __init__(self, outcomes: Outcomes, outcome: Outcome) -> None:
        self._outcomes, self._outcome = outcomes, outcome
        self._is_recorded = False

    def watch(self, launch: MonitoredLaunch) -> contextlib.AbstractContextManager[object]:
        if not self._is_recorded:
            self._outcomes.add(self._outcome)
            self._is_recorded = True
        return contextlib.nullcontext()
