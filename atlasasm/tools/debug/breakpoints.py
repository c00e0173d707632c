"""Breakpoints, watchpoints and catchpoints, and the table that numbers them."""

import dataclasses
import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from atlasasm.engines.vector.decode import PHASE_KEY
from atlasasm.engines.vector.events import Area
from atlasasm.support.diagnostics import SourceFile
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.cuda.values import Held, Stored
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.cuda.watching import WatchedVariable, pinned, watched_variable
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.expressions import nodes
from atlasasm.tools.debug.expressions.compiler import ExprCompiler
from atlasasm.tools.debug.expressions.containers import TupleNode, as_memory
from atlasasm.tools.debug.expressions.dprintf import DprintfFormat
from atlasasm.tools.debug.inspection import LaneView
from atlasasm.tools.debug.locations import LocationResolver
from atlasasm.tools.debug.shadow_run import ShadowChecker
from atlasasm.tools.observe.check.findings import Finding
from atlasasm.tools.observe.records import Datum
from atlasasm.tools.observe.source_lines import outermost

WatchKind = Literal["watch", "rwatch", "awatch"]


@dataclass(kw_only=True, eq=False)
class StopPoint:
    """A breakpoint, watchpoint or catchpoint. `spec` and `condition` are as a user types them."""

    number: int = 0
    spec: str
    condition: str | None = None
    enabled: bool = True
    temporary: bool = False
    ignore_count: int = 0  # how many more hits to skip
    hit_count: int = 0  # counts steps, not lanes
    hit_condition: Callable[[int], bool] | None = None  # takes the hit's number, from 1
    commands: list[str] = field(default_factory=list)  # for the prompt to run at each stop

    def count_hit(self) -> bool:
        """Count a hit, and return whether to stop or print at it."""
        self.hit_count += 1
        if self.ignore_count:
            self.ignore_count -= 1
            return False
        return self.hit_condition is None or self.hit_condition(self.hit_count)


class BreakpointSite(NamedTuple):
    """A breakpoint's condition and message, compiled in the scope of one of its pcs."""

    condition: nodes.ExprNode | None
    message: DprintfFormat | None
    depth: int | None = None  # of the inlined calls around its line, in a CUDA kernel


@dataclass(kw_only=True, eq=False)
class Breakpoint(StopPoint):
    """With a `message` it is a `dprintf`, which prints and does not stop.

    One without `sites` is in another kernel of the program.
    """

    message: str | None = None
    sites: Mapping[int, BreakpointSite] = field(default_factory=dict)


class WatchedRegister(NamedTuple):
    key: int


class WatchedMemory(NamedTuple):
    area: Area
    owner: int
    offset: int
    size: int


@dataclass(kw_only=True, eq=False)
class Watchpoint(StopPoint):
    """With no condition, it watches only `lane`'s registers and its copy of an array."""

    kind: WatchKind
    target: WatchedRegister | WatchedVariable | WatchedMemory
    lane: int
    scope_pc: int  # the scope in which its names were resolved
    compiler: ExprCompiler  # for its condition
    compiled_condition: nodes.ExprNode | None = None
    stored: Stored | None = None  # the object that it watches, in a CUDA kernel

    @property
    def is_per_lane(self) -> bool:
        return not isinstance(self.target, WatchedMemory) or self.target.area.kind == "local"


@dataclass(kw_only=True, eq=False)
class Catchpoint(StopPoint):
    """`check on`: it is hit where a finding first occurs. It has no number."""

    checker: ShadowChecker


class WatchedAccess(NamedTuple):
    """The access that triggered a watchpoint, with the values before and after it."""

    pc: int
    name: str
    old: Datum | None
    new: Datum | None
    wrote: bool


class Hit(NamedTuple):
    """`lanes` lanes hit a point in one step, and `lane` is the one to focus on."""

    point: StopPoint
    lane: int
    lanes: int
    access: WatchedAccess | None = None
    error: str | None = None  # why the condition could not be evaluated
    findings: Sequence[Finding] = ()


class BreakpointTable:
    """All breakpoints and watchpoints, by number."""

    def __init__(self, compiler: ExprCompiler, locations: LocationResolver) -> None:
        self._compiler, self._locations = compiler, locations
        self._points: dict[int, StopPoint] = {}
        self._last_number = 0

    def __iter__(self) -> Iterator[StopPoint]:
        return iter(list(self._points.values()))

    def __getitem__(self, number: int) -> StopPoint:
        if number not in self._points:
            hint = "`info breakpoints` lists them"
            raise DebugError(f"there is no breakpoint or watchpoint {number}", hint)
        return self._points[number]

    def enabled(self) -> list[StopPoint]:
        return [point for point in self if point.enabled]

    def remove(self, point: StopPoint) -> None:
        del self._points[point.number]

    def add_breakpoint(
        self,
        location: str,
        scope_pc: int,
        condition: str | None = None,
        *,
        temporary: bool = False,
        message: str | None = None,
    ) -> Breakpoint:
        """The location is resolved in the scope of `scope_pc`."""
        sites = self._locations.sites(location, scope_pc)
        if named := self._locations.line_of(location, scope_pc):
            location = f"{named[0].name}:{named[1]}"
        point = Breakpoint(spec=location, condition=condition, temporary=temporary, message=message)
        point.sites = self._sites(point, sites)
        self._add(point)
        return point

    def add_pending(self, point: Breakpoint) -> Breakpoint:
        self._add(point)
        return point

    def take_from(
        self, other: "BreakpointTable", is_here: Callable[[str], bool]
    ) -> list[tuple[StopPoint, str]]:
        """Take over another launch's breakpoints. Returns those that fail here, with reasons."""
        self._last_number, failed = other._last_number, list[tuple[StopPoint, str]]()
        for point in other:
            if not isinstance(point, Breakpoint) or point.spec.startswith("*"):
                continue  # it belongs to its launch
            other.remove(point)
            self._points[point.number], point.sites = point, {}
            try:
                if is_here(point.spec):
                    point.sites = self._sites(point, self._locations.sites(point.spec, 0))
            except DebugError as error:
                failed.append((point, error.message))
        self._points = dict(sorted(self._points.items()))
        return failed

    def add_watchpoint(
        self, kind: WatchKind, text: str, view: LaneView, condition: str | None = None
    ) -> Watchpoint:
        point = self.make_watchpoint(kind, text, view, condition)
        self._add(point)
        return point

    def set_condition(self, point: StopPoint, condition: str | None) -> None:
        if isinstance(point, Breakpoint):
            changed = dataclasses.replace(point, condition=condition)
            point.sites = self._sites(changed, {pc: x.depth for pc, x in point.sites.items()})
        elif isinstance(point, Watchpoint):
            point.compiled_condition = (
                point.compiler.compile_condition(condition, point.scope_pc, watching=True)
                if condition
                else None
            )
        point.condition = condition

    def _add(self, point: StopPoint) -> None:
        self._last_number += 1
        point.number = self._last_number
        self._points[point.number] = point

    def _sites(
        self, point: Breakpoint, sites: Mapping[int, int | None]
    ) -> dict[int, BreakpointSite]:
        return {pc: self._site(point, pc, depth) for pc, depth in sites.items()}

    def _site(self, point: Breakpoint, pc: int, depth: int | None) -> BreakpointSite:
        compiler = self._compiler
        if isinstance(compiler, CExpressionCompiler) and depth is not None:
            compiler = compiler.in_frame(compiler.variables.frames(pc)[-1 - depth])
        return BreakpointSite(
            compiler.compile_condition(point.condition, pc) if point.condition else None,
            None if point.message is None else DprintfFormat(point.message, compiler, pc),
            depth,
        )

    @np.errstate(all="ignore")
    def make_watchpoint(
        self, kind: WatchKind, text: str, view: LaneView, condition: str | None
    ) -> Watchpoint:
        """Check and build a watchpoint, without adding it to the table."""
        if isinstance(view, CudaView):
            point = _cuda_watchpoint(kind, text, view)
        else:
            point = self._watchpoint(kind, text, view)
        self.set_condition(point, condition)
        return point

    def _watchpoint(self, kind: WatchKind, text: str, view: LaneView) -> Watchpoint:
        node, context, scope_pc = view.node(text), view.context, view.scope_pc
        target: WatchedRegister | WatchedMemory
        if isinstance(node, nodes.RegisterNode) and node.key != PHASE_KEY:
            text, target = node.name, WatchedRegister(node.key)
        elif reference := as_memory(node, context):
            area, owner, offset, _ = address = reference.address
            if area.kind not in ("shared", "local") or not isinstance(node, nodes.ArrayNode):
                reference.checked_offsets(context)
            if not reference.is_contiguous or not math.prod(reference.shape):
                raise DebugError(f"{text} is not one run of memory", "watch whole rows, or one row")
            if not reference.shape:
                text = self._compiler.qualified(self._compiler.catalog.item_name(address), scope_pc)
                text = text.removesuffix(":u8") if isinstance(node, nodes.BoundaryNode) else text
            target = WatchedMemory(area, owner, offset, reference.nbytes)
        elif isinstance(node, TupleNode):
            part = f"{text}.{node.fields[0]}" if node.fields and not node.rank else f"{text}[0]"
            raise DebugError(f"{text} has several parts", f"watch one of them: {kind} {part}")
        else:
            name = next(iter(re.findall(r"(?<![%\w.])[^\W\d]\w*(?![\w(])", text)), "NAME")
            hint = f"to stop when it holds, use it as a condition: {kind} {name} if {text}"
            is_name = re.fullmatch(r"[\w.]+(?:\[\d+\])*", text.strip())
            hint = "it cannot change, so there is nothing to watch" if is_name else hint
            raise DebugError(f"{text} is neither a register nor memory", hint)
        return Watchpoint(
            spec=text,
            kind=kind,
            target=target,
            lane=view.gid,
            scope_pc=scope_pc,
            compiler=self._compiler,
        )

    def recreate_from(
        self, old: "BreakpointTable", view_at: Callable[[int, int], LaneView]
    ) -> list[tuple[StopPoint, str]]:
        """Recreate the points of an earlier build. Returns those that fail, with reasons.

        `view_at` gives the view of a lane in the scope of a pc.
        """
        lost = []
        for point in old:
            try:
                made = self._recreated(point, old, view_at)
            except DebugError as error:
                lost.append((point, error.message))
            else:
                made.number, made.enabled = point.number, point.enabled
                made.ignore_count, made.hit_condition = point.ignore_count, point.hit_condition
                made.commands = point.commands
                self._points[made.number] = made
        self._last_number = old._last_number
        return lost

    def _recreated(
        self, point: StopPoint, old: "BreakpointTable", view_at: Callable[[int, int], LaneView]
    ) -> StopPoint:
        scope_pc = point.scope_pc if isinstance(point, Watchpoint) else 0
        scope_pc = min(point.sites) if isinstance(point, Breakpoint) else scope_pc
        body = old._compiler.catalog.image.placement_at(scope_pc).body.name
        placements = self._compiler.catalog.image.placements
        start = next((x.start for x in placements if x.body.name == body), 0)
        if isinstance(point, Watchpoint):
            if isinstance(
                self._compiler, CExpressionCompiler
            ):  # its variables are all declared there
                start = self._compiler.variables.body_pcs(start)[-1]
            view = view_at(point.lane, start)
            return self.make_watchpoint(point.kind, point.spec, view, point.condition)
        assert isinstance(point, Breakpoint)
        location = point.spec
        named = old._locations.line_of(location, scope_pc)
        if location.startswith("*"):
            named = outermost(old._compiler.catalog.image.locations[scope_pc])[:2]
        if named:
            source, line = named
            line = _moved_line(line, source, self._locations.sources.get(source.name, source))
            location = f"{source.name}:{line}"
        made = dataclasses.replace(point, spec=location, hit_count=0)
        made.sites = self._sites(made, self._locations.sites(location, start))
        return made


def _cuda_watchpoint(kind: WatchKind, text: str, view: CudaView) -> Watchpoint:
    node, stored = view.node(text), None
    target: WatchedVariable | WatchedMemory
    if isinstance(node, Stored):
        reference = node.reference(view.context)
        reference.checked_offsets(view.context)
        address = reference.address
        target, stored = WatchedMemory(*address[:3], reference.nbytes), pinned(node, address)
        found = view.compiler.access(address.area, address.offset, reference.nbytes, view.scope_pc)
        if found and not found.offset and not node.bits and found.type.name == node.type.name:
            text = found.text
    elif isinstance(node, Held) and view.frame:
        target = watched_variable(view.compiler, node, view.frame)
    elif node.type.kind == "pointer":
        hint = f"watch what it points at: {kind} {text}[0], or {kind} {text}[0]@COUNT"
        raise DebugError(f"{text} is neither a variable nor memory", hint)
    else:
        hint = f"to stop when it holds, use it as a condition: {kind} NAME if {text}"
        raise DebugError(f"{text} is neither a variable nor memory", hint)
    compiler = view.compiler.watching(node.type.element)
    return Watchpoint(
        spec=text,
        kind=kind,
        target=target,
        lane=view.gid,
        scope_pc=view.scope_pc,
        compiler=compiler,
        stored=stored,
    )


def _moved_line(line: int, old: SourceFile, new: SourceFile) -> int:
    """A line's number after the file was edited, or the number of the line that replaced it."""
    matcher = difflib.SequenceMatcher(None, old.text.split("\n"), new.text.split("\n"))
    for _, start, stop, new_start, new_stop in matcher.get_opcodes():
        if start < line <= stop:
            return max(min(new_start + line - start, new_stop), new_start + 1)
    return line
