"""Shared arrays that data indexes, such as a block's histogram or its copy of a look-up table."""

from collections import defaultdict

import numpy as np

from atlasasm.engines.vector.events import Area, StepEvent
from atlasasm.tools.observe.check.ordering import READ, WRITE, access_kind
from atlasasm.tools.observe.check.shadow_memory import ShadowMemory
from atlasasm.tools.observe.proof.classes import NoProofError
from atlasasm.tools.observe.records import shared_stride


class SharedTables:
    """No index can race between two barriers that have only loads, or only atomics, between them.

    If unwritten shared memory is a finding, all of the array must be written before.
    """

    def __init__(self, shadow: ShadowMemory, *, must_be_written: bool) -> None:
        self._shadow, self._must_be_written = shadow, must_be_written
        self.pcs: set[int] = set()  # of the accesses whose addresses are not known
        self._pcs: dict[Area, set[int]] = defaultdict(set)  # of all accesses since the barrier
        self._kinds: dict[int, str] = {}
        self._written: set[Area] = set()

    def access(self, step: StepEvent, area: Area) -> None:
        pc = step.group.pc
        self._pcs[area].add(pc)
        if pc not in self._kinds:
            self._kinds[pc] = access_kind(step.operation.instruction)
        if self._must_be_written and pc in self.pcs and area not in self._written:
            mapped, batch = self._shadow.of(area, step.batch), step.batch
            assert mapped
            starts = np.arange(batch.layout.height)[:, None] * shared_stride(batch, area)
            offsets = starts + np.arange(batch.shared_sizes[str(area.key)])
            if mapped.region.unwritten(offsets.reshape(-1), 1).any():
                raise NoProofError("data indexes a shared array that is partly unwritten")
            self._written.add(area)

    def end_epoch(self) -> None:
        """Call it when all the blocks pass a barrier, and at the end."""
        for pcs in self._pcs.values() if self.pcs else ():
            kinds = {self._kinds[pc] for pc in pcs}
            if pcs & self.pcs and kinds != {READ} and kinds & {READ, WRITE}:
                raise NoProofError("data decides whether accesses to a shared array race")
        self._pcs.clear()
