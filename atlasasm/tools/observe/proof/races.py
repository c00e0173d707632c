"""The races of the representatives: their counts over all blocks, and barriers that would end them.

A loop's rounds often make the same shared accesses between two barriers, and then have the same
races. So the checkers see such an **epoch** only once.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.accessors import Gather
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import Area, StepEvent, Transfer
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.values import Array
from atlasasm.isa.opcode import Effect
from atlasasm.isa.types import Type
from atlasasm.tools.observe.check.checker import make_checkers
from atlasasm.tools.observe.check.findings import Findings
from atlasasm.tools.observe.check.race_reports import RaceReporter
from atlasasm.tools.observe.check.racecheck import Hazards
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof.classes import NoProofError
from atlasasm.tools.observe.proof.tables import SharedTables

_MOST_DEFERRED = 1024  # steps
_MOST_REMEMBERED = 1 << 22  # accesses

_Kind = tuple[int, Area, str]  # the later access's pc, the area, and the earlier access's kind


class _Access(NamedTuple):
    step: StepEvent
    time: int
    since: int  # the time of the latest step that it may conflict with


class _Epoch:
    """The races among some accesses, and how often those have run."""

    def __init__(self) -> None:
        self.counts: dict[_Kind, Array] = {}  # by the earlier access's site, then by row
        self.racing: list[int] = []  # places among the accesses
        self.repeats = 1


class RepresentativeRaces(LaunchObserver):
    """It passes steps on to the `Checkers.of_accesses`, whose hazards come back to it."""

    def __init__(self, rows: int, findings: Findings, undefined: type[UndefinedValues]) -> None:
        self._rows, self.checkers = rows, make_checkers(findings, undefined, report=self._add)
        must_be_written = "unwritten-shared" not in findings.off
        self.tables = SharedTables(self.checkers.shadow, must_be_written=must_be_written)
        self._steps: list[tuple[int, int]] = []  # each one's pc, and a bit for each of its rows
        self._lanes: Lanes | None = None
        self._lane_rows, self._is_apart = 0, False
        self._divergent: set[int] = set()  # the pcs that some block runs with only part of it
        self._latest: dict[tuple[Area, bool], int] = {}  # the time of any access, and of a store
        self._deferred: list[_Access] = []
        self._is_new_epoch = True  # whether every block has just passed a barrier before those
        self._known: dict[Hashable, _Epoch] = {}
        self._remembered = 0
        self._others = self._epoch = _Epoch()  # the accesses that are not remembered
        self._access: _Access | None = None  # the one that the checkers are looking at
        self._has_raced = False
        self._firsts: list[tuple[int, _Kind, Hazards, Array]] = []
        self._seen: dict[_Kind, Array] = {}
        self._gaps: list[tuple[int, int]] = []  # pairs of times that need a barrier between them
        self._has_overlapping_stores = False
        self._accessing: dict[tuple[Area, bool], set[int]] = defaultdict(
            set
        )  # by whether they store
        self.atomics: dict[Area, set[tuple[str, Type]]] = defaultdict(set)

    @property
    def pcs(self) -> set[int]:
        """Those of all the accesses that race."""
        sites = self.checkers.stamps.pcs
        earlier = {sites[x] for seen in self._seen.values() for x in seen.nonzero()[0]}
        return earlier | {pc for pc, _, _ in self._seen}

    @property
    def time(self) -> int:
        """How many steps it has seen."""
        return len(self._steps)

    @property
    def have_different_paths(self) -> bool:
        """Whether lanes diverge within a block, and some step lacks a block that another has."""
        return bool(self._divergent) and len({rows for _, rows in self._steps}) > 1

    def may_pair_otherwise(self, time: int, line_of: Callable[[int], Hashable]) -> bool:
        """Whether the findings could change if, from `time` on, some block ran ahead of the others.

        It would take along their lanes that wait to reconverge. The same accesses would race, and
        with one line of each kind they pair in only one way.
        """
        if time == self.time:
            return False
        areas = {area for _, area, _ in self._seen}
        accessing = (pcs for (area, _), pcs in self._accessing.items() if area in areas)
        is_late = any(first >= time for first, *_ in self._firsts)
        return is_late or any(len({*map(line_of, pcs)}) > 1 for pcs in accessing)

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        if self.checkers.shadow.order:
            for checker in self.checkers.of_accesses:
                checker.before_transfer(batch, transfer)

    def after_step(self, step: StepEvent) -> None:
        time, transfer, instruction = self.time, step.transfer, step.operation.instruction
        self._log(step)
        has_clocks = self.checkers.shadow.order is not None
        if transfer:
            area, stores = transfer.area, transfer.stores
            access = _Access(step, time, self._latest.get((area, not stores), -1))
            self._latest[area, False] = self._latest[area, stores] = time
            self._accessing[area, stores].add(step.group.pc)
            if instruction.is_atomic:
                self.atomics[area].add((instruction.opcode.name, transfer.type))
            if area.kind == "shared":
                self.tables.access(step, area)
            if has_clocks or area.kind != "shared":
                self._check([access], self._others)
            else:
                self._deferred.append(access)
                if len(self._deferred) >= _MOST_DEFERRED:
                    self._end_epoch(is_whole=False)
            return
        is_barrier = Effect.BARRIER in instruction.opcode.effects
        if is_barrier:
            self._end_epoch(is_whole=step.batch.scheduler.is_alone)
            if step.batch.scheduler.is_alone:
                self.tables.end_epoch()
        if is_barrier or has_clocks:
            for checker in self.checkers.of_accesses:
                checker.after_step(step)

    def finish(self, *, is_complete: bool) -> None:
        self._end_epoch(is_whole=True)
        self.tables.end_epoch()

    def _log(self, step: StepEvent) -> None:
        (pc, depth, lanes), scheduler = step.group, step.batch.scheduler
        if lanes is not self._lanes:
            self._lanes, self._lane_rows = lanes, _row_bits(lanes)
            self._is_apart = any(_row_bits(x.lanes) & self._lane_rows for x in scheduler.parked())
        if self._is_apart or depth:
            self._divergent.add(pc)
        self._steps.append((pc, self._lane_rows))

    def _end_epoch(self, *, is_whole: bool) -> None:
        """With only barriers to order them, accesses race only with those of their own epoch."""
        accesses, self._deferred = self._deferred, []
        may_repeat, self._is_new_epoch = self._is_new_epoch and is_whole, is_whole
        key = tuple(_pattern(x.step) for x in accesses) if may_repeat and accesses else None
        if epoch := self._known.get(key):
            epoch.repeats += 1
            self._gaps += [(accesses[x].since, accesses[x].time) for x in epoch.racing]
        elif key and self._remembered < _MOST_REMEMBERED:
            self._remembered += sum(x.step.group.lanes.count for x in accesses)
            self._check(accesses, self._known.setdefault(key, _Epoch()))
        else:
            self._check(accesses, self._others)

    def _check(self, accesses: Sequence[_Access], epoch: _Epoch) -> None:
        self._epoch = epoch
        for place, access in enumerate(accesses):
            self._access, self._has_raced = access, False
            for checker in self.checkers.of_accesses:
                checker.after_step(access.step)
            if self._has_raced:
                epoch.racing.append(place)
                self._gaps.append((access.since, access.time))
                transfer = access.step.transfer
                if transfer and transfer.stores:
                    distances = np.diff(np.sort(transfer.offsets()))
                    self._has_overlapping_stores |= bool((distances < transfer.type.size).any())

    def _add(self, hazards: Hazards) -> None:
        stamps, access = self.checkers.stamps, self._access
        assert access
        if self.checkers.shadow.order or stamps.are_foreign(hazards.others, hazards.stamps).any():
            raise NoProofError("blocks race with each other, or lanes do in spite of a bar.warp")
        self._has_raced = True
        cells = stamps.sites_of(hazards.others).astype(np.intp) * self._rows
        cells += stamps.blocks_of(hazards.stamps)
        counts = np.bincount(cells, minlength=len(stamps.pcs) * self._rows).reshape(-1, self._rows)
        kind = access.step.group.pc, hazards.area, hazards.other_kind
        self._epoch.counts[kind] = self._epoch.counts.get(kind, 0) + counts
        seen = self._seen.setdefault(kind, np.zeros(counts.shape, np.bool_))
        if (is_new := (counts > 0) & ~seen).any():
            seen |= is_new
            self._firsts.append((access.time, kind, hazards, is_new))

    def report(
        self,
        reporter: RaceReporter,
        blocks: Sequence[int],
        sizes: Sequence[int],
        batches: Sequence[int],
    ) -> None:
        """As a check of every block would, which takes the `batches` of the `blocks` in order."""
        stamps = self.checkers.stamps
        firsts: dict[tuple[_Kind, int], tuple[int, int, int, int, int]] = {}
        for number, (time, kind, _, is_new) in enumerate(self._firsts):
            for site, row in np.argwhere(is_new).tolist():
                order = batches[row], time, number, site, row
                firsts[kind, site] = min(firsts.get((kind, site), order), order)
        totals: dict[_Kind, Array] = {}
        for epoch in (self._others, *self._known.values()):
            for kind, counts in epoch.counts.items():
                totals[kind] = totals.get(kind, 0) + counts @ np.array(sizes) * epoch.repeats
        for _, _, number, site, row in sorted(firsts.values()):
            _, kind, hazards, _ = self._firsts[number]
            is_wanted = stamps.sites_of(hazards.others) == site
            is_wanted &= stamps.blocks_of(hazards.stamps) == row
            first = hazards.part(is_wanted.nonzero()[0][:1])
            own, other = (stamps.moved(x, blocks[row] - row) for x in (first.stamps, first.others))
            reporter.add(first._replace(stamps=own, others=other), int(totals[kind][site]))

    def barriers(self, unfit: Container[int]) -> frozenset[int] | None:
        """The pcs before which barriers would put all racing accesses in the order that they had.

        A barrier can stand only where a block's lanes always come together. None if there is no
        such place between two accesses.
        """
        if self._has_overlapping_stores:
            return None
        chosen: set[int] = set()
        covered: set[tuple[int, int]] = set()
        for since, time in sorted(self._gaps):
            rows = self._steps[time][1]
            if (since, rows) not in covered:
                covered.add((since, rows))
                between = [pc for pc, x in self._steps[since + 1 : time + 1] if x & rows == rows]
                if chosen.isdisjoint(between):
                    fit = [pc for pc in between if pc not in self._divergent and pc not in unfit]
                    if not fit:
                        return None
                    chosen.add(fit[-1])
        return frozenset(chosen)


def _row_bits(lanes: Lanes) -> int:
    if lanes.count == lanes.layout.size:
        return (1 << lanes.layout.height) - 1
    return int.from_bytes(
        np.packbits(np.bincount(lanes.block_indices), bitorder="little"), "little"
    )


def _pattern(step: StepEvent) -> Hashable:
    assert step.transfer
    area, accessor, lanes, *_ = step.transfer
    ids = None if lanes.count == lanes.layout.size else lanes.ids.tobytes()
    if isinstance(accessor, Gather):
        place: Hashable = accessor.items.strides, accessor.indices.shape, accessor.indices.tobytes()
    else:
        place = accessor.start, accessor.view.shape, accessor.view.strides
    return step.group.pc, area, ids, place
