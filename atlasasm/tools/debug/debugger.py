"""The debugger's interface: a launch, the lane in focus, and the commands that move time."""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Literal

from atlasasm.engines.vector.events import StepObserver
from atlasasm.engines.vector.scheduler import Group
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.runtime.faults import explain
from atlasasm.runtime.launch import Stop
from atlasasm.runtime.printing import texts
from atlasasm.support.errors import Fault
from atlasasm.tools.debug.breakpoints import Breakpoint, BreakpointTable, Catchpoint, StopPoint
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.cuda.origins import CudaOriginSearch
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.expressions.compiler import ExprCompiler
from atlasasm.tools.debug.expressions.contexts import GroupContext
from atlasasm.tools.debug.history import PastStep
from atlasasm.tools.debug.hits import HitDetector
from atlasasm.tools.debug.inspection import LaneView
from atlasasm.tools.debug.listeners import LaneTrace, OutputListener, launch_trace
from atlasasm.tools.debug.locations import LocationResolver
from atlasasm.tools.debug.printing import LivePrints
from atlasasm.tools.debug.provenance import OriginSearch, ProgramLaunch, ValueOrigin
from atlasasm.tools.debug.replay.edits import EndLanes, SetMemory
from atlasasm.tools.debug.replay.timeline import DEFAULT_BUDGET, Timeline
from atlasasm.tools.debug.run_control import (
    BarrierArrival,
    ForwardRun,
    LaneArrival,
    ReverseRun,
    StopCondition,
    StopEvent,
    StopReason,
    count_hits,
)
from atlasasm.tools.debug.shadow_run import ShadowChecker, ShadowRun
from atlasasm.tools.debug.source_origins import PythonOriginSearch
from atlasasm.tools.debug.stacks import Stacks
from atlasasm.tools.debug.stepping import Arrival, Level, StepRules
from atlasasm.tools.observe.catalog import Catalog
from atlasasm.tools.observe.profile.counters import Counters
from atlasasm.tools.observe.profile.hot_tier import ClassProfile, HotTierModel
from atlasasm.tools.observe.profile.summary import ProfileSummary


class Debugger:
    """It starts before the first step. A request that it refuses raises `DebugError`.

    With `only_block`, the other blocks do not run, and it serves only for a search by `why`.
    """

    def __init__(
        self, debuggee: Debuggee, budget: int = DEFAULT_BUDGET, only_block: int | None = None
    ) -> None:
        kernel, prepared, numbered, equates, given = debuggee
        if prepared.binding.empty:
            raise DebugError("the launch has no lanes, so there is nothing to debug")
        self.image = kernel.image
        self.catalog = Catalog(kernel.image, prepared.launch, numbered)
        self.compiler: ExprCompiler
        self.locations: LocationResolver
        if self.image.is_cuda:
            self.compiler = cuda = CExpressionCompiler(self.catalog, prepared.launch, given)
            self.locations = cuda.locations
        else:
            self.compiler = ExprCompiler(self.catalog, prepared.launch, equates)
            self.locations = LocationResolver(self.image)
        self.scopes = self.compiler.scopes
        self.breakpoints = BreakpointTable(self.compiler, self.locations)
        self.timeline = Timeline(kernel, prepared.launch, budget, only_block)
        self.stacks = Stacks(self.timeline, self.compiler)
        self.focus = 0
        self.tracing: Literal["off", "on", "all"] = "off"  # "on" is for the lane in focus
        self.catchpoint: Catchpoint | None = None
        self._debuggee = debuggee
        self.listener = OutputListener()
        self._prints = LivePrints(kernel, self.timeline, lambda line: self.listener.printed(line))
        self.past: ProgramLaunch | None = None  # if it is one of a program's launches
        self.shows_prints = any(x.opcode.name == "print" for x in kernel.image.code)
        self._memory_limit = prepared.memory_limit
        self._wait_starts: dict[tuple[int, int], int] = {}
        # What was reported at `_reported_time`, and must not stop a run that leaves from there.
        self._reported_time = 0
        self._reported_points: set[StopPoint] = set()
        self._reported_fault: Stop | None = None

    @property
    def time(self) -> int:
        return self.timeline.time

    @property
    def has_ended(self) -> bool:
        return self.timeline.interpreter.next_group is None

    @property
    def is_at_fault(self) -> bool:
        """Whether the next step is a fault that a run has stopped at."""
        return self._reported_fault is not None and self._reported_time == self.time

    def view(self, gid: int | None = None, scope_pc: int | None = None) -> LaneView:
        """By default, the view of the lane in focus, from its selected frame."""
        gid = self.focus if gid is None else gid
        return self.stacks.view(gid) if scope_pc is None else self.stacks.view_at(gid, scope_pc)

    def interrupt(self) -> None:
        """Stop after the current step. A signal handler or another thread may call this."""
        self.timeline.interrupted = True
        if self.past:
            self.past.interrupt()

    def explain_fault(self, stop: Stop) -> Fault:
        return explain(stop, self.image, self.timeline.memory.launch, self._memory_limit)

    def restart(self) -> None:
        """Go to the start, and forget every `assign`."""
        self.timeline.restart({})
        self.stacks.forget()
        self._forget_future()
        self._keep_focus_started()
        for point in self.breakpoints:
            point.hit_count = 0

    def run(self) -> StopEvent:
        self.restart()
        return self.resume()

    def resume(self) -> StopEvent:
        self._require_running()
        return self._run_forwards(StopCondition())

    def step(self, count: int = 1, *, by_line: bool = True) -> StopEvent:
        self._focus_group()
        return self._on_line(self._advance(count, self._rules(by_line).step, follows=True), by_line)

    def next(self, count: int = 1, *, by_line: bool = True) -> StopEvent:
        self._focus_group()
        counts = self._rules(by_line).next(self._level(by_line))
        return self._on_line(self._advance(count, counts, follows=True), by_line)

    def finish(self) -> StopEvent:
        return self._advance(1, self._rules(by_line=True).finish(self._calling_level()))

    def _rules(self, by_line: bool) -> StepRules:
        by_line = by_line and self.locations.steps_by_line(self.view().scope_pc)
        return StepRules(self.locations, by_line)

    def _level(self, by_line: bool = True) -> Level | None:
        """That of the selected frame, or by instruction that of the lane's innermost call."""
        group, frame = self.view().group, self.stacks.selected(self.focus)
        if not (group and frame):
            return None
        return (group.depth - frame.level, frame.depth) if by_line else (group.depth, 0)

    def _on_line(self, stop: StopEvent, by_line: bool) -> StopEvent:
        """Select the frame whose line a step has come to, or else the innermost."""
        pc = self.view().pc
        if stop.reason is StopReason.ARRIVED and pc is not None:
            depth_of = self.locations.line_depth if by_line else self.locations.inline_depth
            self.stacks.select_depth(self.focus, depth_of(pc))
        return stop

    def until(self, location: str | None) -> StopEvent:
        """Run to a location. With none, run to a later pc or line, which leaves a loop."""
        self._focus_group()
        pc, level = self.view().scope_pc, self._level() or (0, 0)
        if location is None:
            is_cuda = self.image.is_cuda
            counts = self._rules(is_cuda).until_later(pc, level if is_cuda else (level[0], 0))
            return self._on_line(self._advance(1, counts), is_cuda)
        sites = self.locations.sites(location, pc)
        stop = self._advance(1, lambda pc, depth: pc in sites or depth < level[0])
        if stop.reason is not StopReason.ARRIVED or (now := self.view().pc) is None:
            return stop
        if now not in sites:
            return stop._replace(notes=[f"The lane returned before it came to {location}."])
        if (depth := sites[now]) is not None:
            self.stacks.select_depth(self.focus, depth)
        return stop

    def barrier(self) -> StopEvent:
        self._require_running()
        view = self.view()
        if not view.is_in_batch:
            raise self._ended_lane_error()
        return self._run_forwards(BarrierArrival(self.timeline, view.block))

    def to_fault(self) -> StopEvent:
        """Run until the lane in focus, or an earlier one, faults; or else to the first fault.

        An engine that runs a block's lanes in turn reports that lane, though a later one may
        fault at an earlier instruction. Such later lanes are ended, as if they had not started.
        """
        self._focus_group()
        timeline, lane, width = self.timeline, self.focus, self.timeline.batch.layout.width
        edits = timeline.copy_edits()
        first: tuple[int, StopEvent] | None = None
        notes = []
        while True:
            stop = self._run_forwards(LaneArrival(timeline, lane, 1, lambda pc, depth: False, {}))
            if not stop.fault or self.focus <= lane:
                break
            first = first or (self.time, stop)
            if self.focus // width == lane // width:
                line = self.image.locations[stop.fault.pc].line
                notes.append(
                    f"Lane {self.focus} faults first, at line {line} ({stop.fault.kind}). It is "
                    "ended, with the later lanes of its block that are there, until `run`."
                )
                timeline.edit(EndLanes(self.focus))
                self._forget_future()
            self.focus = lane
        if stop.reason not in (StopReason.ARRIVED, StopReason.END):
            return stop._replace(notes=notes)
        if first is None:
            return stop if self.has_ended else self.resume()
        timeline.restart(edits)
        timeline.seek(first[0])
        self._forget_future()
        return self._stopped(first[1])._replace(notes=[f"Lane {lane} does not fault."])

    def reverse_resume(self) -> StopEvent:
        return self._run_backwards(None, 1, lambda pc, depth: True)

    def reverse_step(self, count: int = 1, *, by_line: bool = True) -> StopEvent:
        stop = self._run_backwards(self.focus, count, self._rules(by_line).step)
        return self._on_line(stop, by_line)

    def reverse_next(self, count: int = 1, *, by_line: bool = True) -> StopEvent:
        counts = self._rules(by_line).next(self._level(by_line))
        return self._on_line(self._run_backwards(self.focus, count, counts), by_line)

    def reverse_finish(self) -> StopEvent:
        counts = self._rules(by_line=True).finish(self._calling_level())
        return self._run_backwards(self.focus, 1, counts)

    def focus_on(self, gid: int) -> bool:
        """Focus on a lane. Returns whether time had to move, to the start of its batch."""
        timeline, geometry = self.timeline, self.catalog.geometry
        count, block = self.catalog.lane_count, gid // geometry.block_size
        if not 0 <= gid < count:
            raise DebugError(f"there is no lane {gid}: they are 0 to {count - 1}")
        position = self.catalog.global_position(gid)
        if any(at >= end for at, end in zip(position, geometry.extent, strict=True)):
            name = self.catalog.lane_name(gid)
            raise DebugError(f"{name} never starts: it lies beyond the lanes of the launch")
        moves = block not in timeline.batch.blocks
        if moves:
            with self._restoring_time():
                self._go_to_batch(block)
        self.focus = gid
        self.stacks.forget()
        return moves

    def assign(self, target: str, value: str, view: LaneView | None = None) -> str:
        """Set a register or an item, discard later history, and return the target's name."""
        view = view or self.view()
        for edit in view.edits(target, value):
            self.timeline.edit(edit)
        self._forget_future(keep_points=True)
        if self.image.is_cuda or not isinstance(edit, SetMemory):
            return target
        if (
            edit.address.owner != view.context.owners(edit.address.area)[0]
            and edit.address.area.kind == "local"
        ):
            return target  # the item's own name would mean that of another call
        return self.compiler.qualified(self.catalog.item_name(edit.address), view.scope_pc)

    def why(self, text: str, depth: int | None = None) -> ValueOrigin:
        origin = self.view().origin(text)
        self.explain(origin, depth)
        return origin

    def explain(self, origin: ValueOrigin, depth: int | None) -> None:
        """Fill in the tree. After an `InterruptError`, it has what was found so far."""
        now = self.time
        with self._restoring_time():
            self._new_search(to_enter=False).explain(origin, depth)
            self.timeline.seek(now)

    def rewind(self, text: str) -> ValueOrigin:
        """Go to just before the last write, and focus the lane that makes it.

        If that is in an earlier `launch`, nothing moves: the caller goes there.
        """
        origin, now = self.view().origin(text), self.time
        with self._restoring_time():
            self._new_search(to_enter=True).trace(origin)
            if origin.write is None:
                raise DebugError(f"no instruction wrote {origin.name}: {', '.join(origin.notes)}")
            if origin.launch:
                self.timeline.seek(now)
            else:
                self.go_before(origin.write)
        return origin

    def go_before(self, step: PastStep) -> None:
        self.timeline.seek(step.time)
        self.focus = step.record.lane
        self.stacks.forget()

    def _new_search(self, *, to_enter: bool) -> OriginSearch:
        search = self.origin_search()
        if self.past:
            search.past = self.past
            self.past.start_search(to_enter=to_enter)
        return search

    def origin_search(self) -> OriginSearch:
        if isinstance(self.compiler, CExpressionCompiler):
            return CudaOriginSearch(self.timeline, self.compiler)
        search = PythonOriginSearch if self.image.is_python else OriginSearch
        return search(self.timeline, self.compiler)

    def check(self, off: Collection[str]) -> ShadowChecker:
        """From now on, stop just before each finding first occurs, except the kinds in `off`."""
        checker = ShadowChecker(self._debuggee, self.timeline, off)
        checker.catch_up()
        self.catchpoint = Catchpoint(spec="check", checker=checker)
        return checker

    def profile(self) -> ProfileSummary:
        """Profile the whole launch in a shadow run. After an interrupt, only what has run."""
        shadow = ShadowRun(self._debuggee, self.timeline)
        shadow.observation.observers.append(counters := Counters(shadow.observation))
        shadow.run_past(math.inf, interruptible=True)
        self.timeline.interrupted = False
        return ProfileSummary(counters)

    def classes(self) -> ClassProfile | None:
        """The boundary pool's accesses from the start to now, counted in a shadow run."""
        if not self.time or BOUNDARY_HANDLE not in self._debuggee.prepared.launch.memory.buffers:
            return None
        shadow = ShadowRun(self._debuggee, self.timeline)
        shadow.observation.observers.append(model := HotTierModel())
        shadow.run_past(self.time - 1, interruptible=True, lead=0)
        self.timeline.raise_if_interrupted()
        return model.profile()

    def printed(self) -> tuple[Iterator[str], int]:
        """The text of each print so far, in a launch's order, and how many more were left out."""
        prints = self.timeline.batch.prints
        kept = prints.kept()
        return texts(self._debuggee.kernel, kept), prints.total - len(kept)

    def _active_points(self) -> list[StopPoint]:
        if self.catchpoint is None:
            return self.breakpoints.enabled()
        self.catchpoint.checker.catch_up()
        return [*self.breakpoints.enabled(), self.catchpoint]

    def _tracers(self) -> list[StepObserver]:
        if self.tracing == "all":
            return [launch_trace(self._debuggee, self.timeline, self.listener)]
        return [LaneTrace(self.timeline, self.focus, self.listener)] if self.tracing == "on" else []

    def _go_to_batch(self, block: int) -> None:
        timeline = self.timeline
        start = timeline.batch_start_time(block)
        if block < timeline.batch.first_block or start > timeline.time:
            timeline.seek(start)
        if block not in timeline.batch.blocks:
            timeline.run(lambda: block >= timeline.batch.blocks.stop)
            timeline.raise_if_interrupted()
        if block not in timeline.batch.blocks and (fault := timeline.interpreter.fault):
            faulty, wanted = map(self.catalog.block_name, (fault.block, block))
            raise DebugError(f"{wanted} never starts, as {faulty} faults", "`run` goes there")

    @contextlib.contextmanager
    def _restoring_time(self) -> Iterator[None]:
        now = self.time
        try:
            yield
        except (DebugError, InterruptError):
            self.timeline.interrupted = False  # a search in another launch may have seen it first
            try:
                self.timeline.seek(now)
            finally:
                self._keep_focus_started()
            raise

    def _require_running(self) -> None:
        if self.has_ended:
            hint = "`run` starts it again; `reverse-step` and `reverse-continue` go back"
            raise DebugError("the launch has ended", hint)

    def _focus_group(self) -> Group:
        self._require_running()
        if group := self.view().group:
            return group
        raise self._ended_lane_error()

    def _calling_level(self) -> Level:
        """The level of the selected frame, which must be a call."""
        if (level := self._level()) is None:
            raise self._ended_lane_error()
        if not any(level):
            is_outer = self.stacks.selected_number(self.focus)
            what = "the outermost frame" if is_outer else self.stacks.lane_name(self.focus)
            raise DebugError(f"{what} is not inside a call")
        return level

    def _ended_lane_error(self) -> DebugError:
        hint = "`reverse-step` goes back into it, and `lanes` shows which are still running"
        return DebugError(f"{self.stacks.lane_name(self.focus)} has ended", hint)

    def _advance(self, count: int, counts: Arrival, *, follows: bool = False) -> StopEvent:
        condition = LaneArrival(self.timeline, self.focus, count, counts, self._wait_starts)
        return self._run_forwards(condition, follows=follows)

    def _run_forwards(self, condition: StopCondition, *, follows: bool = False) -> StopEvent:
        self._expire_reported()
        known, block = self._reported_fault, self.focus // self.timeline.batch.layout.width
        if known and type(condition) is not StopCondition and known.block <= block:
            # Going past the fault would drop the lane that is being stepped.
            return self._stopped(StopEvent(StopReason.FAULT, fault=known))
        if stop := self._hits_on_leaving(follows):
            return self._stopped(stop)
        points = self._active_points()
        detector = HitDetector(self.timeline, self.compiler, points, self.focus, follows=follows)
        run = ForwardRun(detector, condition, self.focus if follows else None, self._print_dprintf)
        observers = [*self._tracers(), *[self._prints] * self.shows_prints]
        stop = self._stopped(run.run(known, observers))
        self._prints.flush()
        self._reported_points |= {x for x in points if isinstance(x, Breakpoint) and x.message}
        if stop.reason is StopReason.INTERRUPTED and not follows:
            self._reported_points.update(points)  # they have counted this step's hits
        return stop

    def _hits_on_leaving(self, follows: bool) -> StopEvent | None:
        """The hits at the current step, except a breakpoint that the focus is sitting on."""
        timeline = self.timeline
        points = [point for point in self._active_points() if point not in self._reported_points]
        detector = HitDetector(timeline, self.compiler, points, self.focus, follows=True)
        hits = detector.breakpoint_hits(self._print_dprintf)
        self._reported_points.update(points)
        if self.time != timeline.batch_start_time(timeline.batch.first_block):
            hits = [hit for hit in hits if hit.lane != self.focus]
        hits = detector.finding_hits() + ([] if follows else count_hits(hits))
        return StopEvent(StopReason.HIT, hits) if hits else None

    def _print_dprintf(self, point: Breakpoint, pc: int, context: GroupContext) -> None:
        if point.count_hit() and (message := point.sites[pc].message):
            for line in message.lines(context):
                if self.timeline.interrupted:
                    return
                self.listener.printed(line)

    def _run_backwards(self, lane: int | None, count: int, counts: Arrival) -> StopEvent:
        points, follows = self._active_points(), lane is not None
        detector = HitDetector(self.timeline, self.compiler, points, self.focus, follows=follows)
        return self._stopped(ReverseRun(detector, lane, count, counts).run(self._wait_starts))

    def _stopped(self, stop: StopEvent) -> StopEvent:
        """Move the focus to the cause of a stop, and remember what has been reported."""
        self._expire_reported()
        if stop.fault:
            self._reported_fault = fault = stop.fault
            self.focus = fault.block * self.timeline.batch.layout.width + fault.lane
        elif stop.hits:
            self.focus = stop.hits[0].lane
        elif stop.reason is StopReason.INTERRUPTED and not self.view().runs_next:
            self._focus_next_lane()
        self._keep_focus_started()
        self.stacks.forget()
        for point, *_ in stop.hits:
            site = isinstance(point, Breakpoint) and point.sites.get(self.view().pc or 0)
            if site and site.depth is not None:
                self.stacks.select_depth(self.focus, site.depth)
            self._reported_points.add(point)
            if point.temporary:
                self.breakpoints.remove(point)
        return stop

    def _keep_focus_started(self) -> None:
        batch = self.timeline.batch
        if self.focus >= batch.first_gid + batch.layout.size:
            self._focus_next_lane()

    def _focus_next_lane(self) -> None:
        batch = self.timeline.batch
        group = batch.scheduler.current
        self.focus = batch.first_gid + (group.lanes.first if group else 0)

    def _expire_reported(self) -> None:
        if self._reported_time != self.time:
            self._reported_time = self.time
            self._reported_points, self._reported_fault = set(), None

    def _forget_future(self, *, keep_points: bool = False) -> None:
        self._reported_fault = None
        self._prints.forget_from(self.time)
        self._wait_starts = {key: t for key, t in self._wait_starts.items() if key[1] < self.time}
        if not keep_points:
            self._reported_points = set()
