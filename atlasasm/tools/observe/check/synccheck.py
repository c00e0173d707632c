"""Checks for shuffles from absent lanes, and for barriers that only some lanes come to."""

import functools

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import StepEvent
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.values import Array
from atlasasm.isa.cuda_terms import in_cuda_terms
from atlasasm.isa.opcode import Effect
from atlasasm.isa.table import OPCODES
from atlasasm.support.diagnostics import Note
from atlasasm.tools.observe.check.findings import Finding, Findings
from atlasasm.tools.observe.check.flow import Flow, NaturalLoop
from atlasasm.tools.observe.check.undefined import UndefinedValues
from atlasasm.tools.observe.observation import LaunchObserver

SHUFFLES = frozenset(name for name in OPCODES if name.startswith("shfl."))

_ABSENT, _SKIPPED = "absent-lane", "skipped-barrier"
_KEEP_LANES = "keep all lanes in the shuffle, and give the idle ones a neutral value such as 0"
_WORK = Effect.LOADS | Effect.STORES | Effect.POOL | Effect.RESONANCE | Effect.WARP | Effect.PRINTS


class ShuffleChecker(LaunchObserver):
    def __init__(self, findings: Findings, undefined: UndefinedValues | None) -> None:
        self._findings, self._undefined = findings, undefined

    def after_step(self, step: StepEvent) -> None:
        meeting, (pc, _, lanes) = step.meeting, step.group
        if not (meeting and step.operation.instruction.opcode.name in SHUFFLES):
            return
        absent = meeting.absent()
        if absent.any() and self._findings.is_enabled(_ABSENT, pc):
            own = meeting.lanes.ids.searchsorted(lanes.ids)
            if len(found := own[absent[own]]):
                describe = functools.partial(self._describe, step, found.item(0))
                key = _ABSENT, self._findings.line_key(pc)
                if self._undefined:
                    self._undefined.add(key, absent[own], describe)
                else:
                    self._findings.add(key, len(found), describe)

    def _describe(self, step: StepEvent, index: int) -> Finding:
        findings, meeting, batch, pc = self._findings, step.meeting, step.batch, step.group.pc
        assert meeting
        gid, source = meeting.lanes.ids.item(index) + batch.first_gid, meeting.sources().item(index)
        position, members = meeting.source_positions().item(index), meeting.members().item(index)
        running = [meeting.lanes, *(group.lanes for group in batch.scheduler.parked())]
        if source < 0 or batch.launched_lanes().index_of(source) is None:
            state, hint = (
                "does not exist",
                "launch whole warps, or give the shuffle a smaller width",
            )
        elif all(lanes.index_of(source) is None for lanes in running):
            state, hint = "has exited", _KEEP_LANES
        else:
            state, hint = "is not in the mask", _KEEP_LANES
            if findings.observation.image.is_cuda:
                hint = "the mask must name each lane that is read, and all of those must call"
        lane = findings.observation.catalog.lane_name(gid)
        message = f"{lane} shuffles from lane {position} of its warp, which {state}"
        note = f"the lanes that meet are {members:#010x}; it gets 0, which is undefined on a GPU"
        warning = findings.warning(_ABSENT, pc, message, hint, note)
        return Finding(warning, (findings.access("shuffle", pc, gid),))


class BarrierChecker(LaunchObserver):
    """CUDA wants a block's lanes to agree on the way to a barrier, unless they exit before it.

    Two barriers at once are a fault, so a lane that skips one has exited when it runs. What each
    lane did since the last barrier tells whether it went past: how often it went round each loop
    that has a barrier, and its last **work**, which is any instruction with an effect.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings, code = findings, findings.observation.image.code
        self._flow = Flow(findings.observation.image)
        waits = {pc for pc, x in enumerate(code) if Effect.BARRIER in x.opcode.effects}
        self._barriers = frozenset(waits)
        self._working = {pc for pc, x in enumerate(code) if waits and x.opcode.effects & _WORK}
        waits |= {pc for pc, x in enumerate(code) if waits and x.opcode.name == "call"}
        self._loops = {x.header: x for x in (self._flow.loops if waits else ()) if x.pcs & waits}
        # By lane id: for each loop's header, its turns; for each call depth, a pc or -1.
        self._turns: dict[int, Array] = {}
        self._work: dict[int, Array] = {}

    def after_batch(self, batch: Batch) -> None:
        self._turns, self._work = {}, {}

    def after_step(self, step: StepEvent) -> None:
        if not self._barriers:
            return
        (pc, depth, lanes), opcode = step.group, step.operation.instruction.opcode
        if pc in self._barriers:
            self._pass_barrier(step)
        elif pc in self._working or opcode.name == "call":
            self._work_at(step.batch, depth)[_index(lanes)] = pc
            if opcode.name == "call":
                self._work_at(step.batch, depth + 1)[lanes.ids] = -1
        for group in step.successors:
            loop = self._loops.get(group.pc)
            # A loop that ends in a call goes round when that returns.
            origin = group.pc - 1 if group.depth < depth else pc
            if loop and group.depth <= depth and origin in loop.pcs:
                if loop.header not in self._turns:
                    self._turns[loop.header] = np.zeros(step.batch.layout.size, np.int64)
                self._turns[loop.header][_index(group.lanes)] += 1
                self._work_at(step.batch, group.depth)[_index(group.lanes)] = -1

    def _work_at(self, batch: Batch, depth: int) -> Array:
        if depth not in self._work:
            self._work[depth] = np.full(batch.layout.size, -1, np.int32)
        return self._work[depth]

    def _pass_barrier(self, step: StepEvent) -> None:
        batch, (pc, depth, lanes) = step.batch, step.group
        is_everyone = lanes.count == batch.layout.size and not depth
        if is_everyone and all(x.min() == x.max() for x in self._turns.values()):
            for turns in self._turns.values():
                turns.fill(0)
            self._work.clear()
            return
        rows, firsts = np.unique(lanes.block_indices, return_index=True)
        ids = rows[:, None] * batch.layout.width + np.arange(batch.layout.width)
        is_waiting = lanes.table(np.ones((1, 1), np.bool_))[rows]
        calls = [lanes.flat(batch.call_site(level, lanes)) for level in range(step.group.depth)]
        # Each block's lanes have come through the same calls.
        paths = np.column_stack([*(sites[firsts] for sites in calls), np.full(len(rows), pc)])
        distinct, which = np.unique(paths, axis=0, return_inverse=True)
        for number, path in enumerate(
            distinct.tolist() if self._findings.is_enabled(_SKIPPED, pc) else ()
        ):
            chosen = which.reshape(-1) == number
            self._check(step, path, ids[chosen], is_waiting[chosen])
        for turns in self._turns.values():
            turns[ids] = 0
        for level, work in self._work.items():
            work[ids] = -1
            if level < len(calls):
                work[lanes.ids] = calls[level]

    def _check(self, step: StepEvent, path: list[int], ids: Array, is_waiting: Array) -> None:
        """`path` is the open calls and the barrier. The arrays have a row for each block."""
        has_skipped, is_open = np.zeros(ids.shape, np.bool_), np.ones(ids.shape, np.bool_)
        for depth, point in enumerate(path):
            work = self._work_at(step.batch, depth)[ids]
            follows = self._flow.follows(point, work) & ~is_waiting
            for loop in self._loops_around(point):
                turns = self._turns[loop.header][ids]
                least = turns.min(axis=1, keepdims=True, where=is_waiting, initial=turns.max())
                has_left = (turns < least) & follows & (work > max(loop.pcs))
                has_skipped |= is_open & ((turns > least) | has_left)
                is_open &= turns == least
            has_skipped |= is_open & follows & (work > point)
            is_open &= is_waiting | (work == point)
        if count := int(np.count_nonzero(has_skipped)):
            row, column = divmod(int(has_skipped.argmax()), ids.shape[1])
            waiting = ids[row][is_waiting[row] & ~has_skipped[row]].item(0)
            describe = functools.partial(self._describe, step, ids.item(row, column), waiting)
            self._findings.add((_SKIPPED, self._findings.line_key(path[-1])), count, describe)

    def _loops_around(self, pc: int) -> list[NaturalLoop]:
        return [x for x in self._loops.values() if pc in x.pcs and x.header in self._turns]

    def _describe(self, step: StepEvent, skipping: int, waiting: int) -> Finding:
        findings, pc, first = self._findings, step.group.pc, step.batch.first_gid
        lane, other = (
            findings.observation.catalog.lane_name(first + x) for x in (skipping, waiting)
        )
        image = findings.observation.image
        barrier = in_cuda_terms("bar.sync", image) if image.is_cuda else "barrier"
        message = f"{lane} skips this {barrier} and runs on, while {other} waits at it"
        notes: list[Note | str] = ["on a GPU that can hang, or let lanes through too early"]
        if step.group.lanes.index_of(skipping) is not None:
            message = f"{lane} comes to this {barrier} in a later iteration than {other}"
        elif (work := self._work[0].item(skipping)) >= 0:
            notes.insert(
                0, Note("it got as far as here", findings.observation.lines.location(work))
            )
        hint = "let every lane come to the barrier, and put only the work under the condition"
        warning = findings.warning(_SKIPPED, pc, message, hint, *notes)
        return Finding(warning, (findings.access("skip", pc, first + skipping),))


def _index(lanes: Lanes) -> Array | slice:
    return slice(None) if lanes.count == lanes.layout.size else lanes.ids
