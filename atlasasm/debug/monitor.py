"""Finding the hits of breakpoints and watchpoints as steps go by. It changes no point."""

from collections.abc import Callable, Iterable

import numpy as np

from atlasasm.debug.arithmetic import Values
from atlasasm.debug.errors import DebugError
from atlasasm.debug.expressions import Compiler
from atlasasm.debug.nodes import InRegister, Node, evaluate_apart, meeting
from atlasasm.debug.points import (
    Breakpoint,
    Change,
    Hit,
    Point,
    WatchedMemory,
    WatchedRegister,
    Watchpoint,
)
from atlasasm.debug.scenes import ManyLanes
from atlasasm.debug.timeline import Timeline
from atlasasm.isa.opcode import Effect
from atlasasm.observe.data import Datum, datum_of
from atlasasm.observe.records import executed, place_in
from atlasasm.vector.affine import as_array
from atlasasm.vector.batch import Batch
from atlasasm.vector.code import Operation
from atlasasm.vector.events import Observer, Step, Transfer
from atlasasm.vector.registers import EMPTY, Cell
from atlasasm.vector.schedule import Group
from atlasasm.vector.values import UNSIGNED, Array, recast, unsigned


class Monitor:
    """A hit shows the `focus` if that is among its lanes, and otherwise the first of them.

    With a condition it shows the first anyway, unless it `follows` the focus.
    """

    def __init__(
        self,
        timeline: Timeline,
        compiler: Compiler,
        points: Iterable[Point],
        focus: int,
        *,
        follows: bool,
    ) -> None:
        self.timeline = timeline
        self.compiler = compiler
        self.breakpoints: dict[int, list[Breakpoint]] = {}
        self.watchers: list[Observer] = []
        self.watched_pcs: set[int] = set()  # where a watchpoint may be hit
        self.watched: list[Hit] = []  # by the steps since it was last emptied
        self._focus = focus
        self._follows = follows
        for point in points:
            if isinstance(point, Breakpoint):
                for pc in point.sites:
                    self.breakpoints.setdefault(pc, []).append(point)
            elif isinstance(point, Watchpoint):
                watcher: _RegisterWatcher | _MemoryWatcher
                if isinstance(point.target, WatchedRegister):
                    watcher = _RegisterWatcher(self, point, point.target)
                else:
                    watcher = _MemoryWatcher(self, point, point.target)
                self.watched_pcs |= watcher.pcs
                self.watchers.append(watcher)
        self.pcs = self.watched_pcs | self.breakpoints.keys()

    def arrivals(self, say: Callable[[Breakpoint, int, ManyLanes], None] | None) -> list[Hit]:
        """Of the lanes that run next. `say` is for the breakpoints that print."""
        machine = self.timeline.machine
        group = machine.next_group
        if group is None or group.pc not in self.breakpoints:
            return []
        machine.settle()
        batch, group = machine.batch, machine.next_group or group
        batch.registers.focus(group.lanes, batch.narrowing)
        scene, hits = self.scene_of(batch, group), []
        for point in self.breakpoints[group.pc]:
            condition, message = point.sites[group.pc]
            if message and not say:
                continue
            try:
                met = meeting(condition, scene) if condition else scene
                if met and message and say:
                    say(point, group.pc, met)
                elif met:
                    hits.append(self.hit(point, met))
            except DebugError as error:
                hits.append(self.hit(point, scene)._replace(problem=error.message))
        return hits

    def scene_of(self, batch: Batch, group: Group) -> ManyLanes:
        return ManyLanes(batch, self.timeline.memory, group.lanes, batch.registers)

    def hit(self, point: Point, scene: ManyLanes) -> Hit:
        gids = scene.gids
        keeps_focus = (self._follows or not point.condition) and self._focus in gids
        return Hit(point, self._focus if keeps_focus else gids.item(0), scene.count)

    def test(self, point: Watchpoint, parts: list[ManyLanes]) -> Hit | None:
        """Of a step's lanes that touched the target, which come in parts that do not overlap."""
        try:
            met = [meeting(point.test, part) if point.test else part for part in parts]
        except DebugError as error:
            return self.hit(point, parts[0])._replace(problem=error.message)
        hits = [self.hit(point, part) for part in met if part]
        if not hits:
            return None
        return min(hits, key=lambda hit: hit.lane)._replace(lanes=sum(hit.lanes for hit in hits))


class _RegisterWatcher(Observer):
    def __init__(self, monitor: Monitor, point: Watchpoint, target: WatchedRegister) -> None:
        self._monitor, self._point, self._target = monitor, point, target
        use = monitor.compiler.scopes.use_of(target.key)
        self._readers = set() if point.kind == "watch" else use.readers
        self._writers = set() if point.kind == "rwatch" else use.writers
        self.pcs = self._readers | self._writers
        self._register: Node = InRegister(target.key, point.what)
        self._old = EMPTY
        self._parts: list[ManyLanes] = []

    def starting(self, batch: Batch, operation: Operation, group: Group) -> None:
        self._parts = []
        if group.pc not in self.pcs:
            return
        scene = self._monitor.scene_of(batch, group)
        if self._point.test:
            self._parts = self._with("$old", [scene])
        elif (place := place_in(batch, group.lanes, self._point.lane)) is not None:
            self._parts = [scene.only(np.array([place]))]
        self._old = batch.registers.read(self._target.key) if self._parts else EMPTY

    def stepped(self, step: Step) -> None:
        if not self._parts:
            return
        batch, (pc, _, lanes) = step.batch, step.group
        old, new, parts = self._old, batch.registers.read(self._target.key), self._parts
        if self._point.kind == "watch":
            changed = lanes.flat(_differs(old, new, step.group))
            masks = [changed if x.places is None else changed[x.places] for x in parts]
            parts = [x.only(m.nonzero()[0]) for x, m in zip(parts, masks, strict=True) if m.any()]
        if hit := self._monitor.test(self._point, self._with("$new", parts)):
            place = place_in(batch, lanes, hit.lane)
            assert place is not None
            before, after = (datum_of(*cell.at(lanes, place)) for cell in (old, new))
            change = Change(pc, self._point.what, before, after, wrote=pc in self._writers)
            self._monitor.watched.append(hit._replace(change=change))

    def _with(self, name: str, scenes: list[ManyLanes]) -> list[ManyLanes]:
        """The same lanes, knowing the register's present value by this name."""
        parts = []
        for scene in scenes:
            for part, values in evaluate_apart(self._register, scene):
                if isinstance(values, Values):
                    part.watched = {**part.watched, name: values}
                parts.append(part)
        return parts


def _differs(old: Cell, new: Cell, group: Group) -> Array:
    a, b = (recast(as_array(x.exact().data, group.lanes), UNSIGNED[8]) for x in (old, new))
    differs: Array = (a != b) | (old.tags != new.tags)
    return differs


class _MemoryWatcher(Observer):
    def __init__(self, monitor: Monitor, point: Watchpoint, target: WatchedMemory) -> None:
        self._monitor, self._point, self._target = monitor, point, target
        effects = {"watch": Effect.STORES, "rwatch": Effect.LOADS}.get(
            point.kind, Effect.LOADS | Effect.STORES
        )
        code = monitor.compiler.catalog.image.code
        self.pcs = {
            pc
            for pc, instruction in enumerate(code)
            if instruction.opcode.effects & effects or instruction.opcode.name == "res.accum"
        }
        self._touch: tuple[Transfer, Array, Array, Array] | None = None

    def transferring(self, batch: Batch, transfer: Transfer) -> None:
        self._touch, target, kind = None, self._target, self._point.kind
        wanted = transfer.stores if kind == "watch" else transfer.loads or kind == "awatch"
        if transfer.area != target.area or not wanted:
            return
        if target.area.kind == "shared" and self._point.test:
            offsets = transfer.offsets() % batch.shared[str(target.area.key)].shape[1]
        else:
            start = self._monitor.timeline.memory.start_of(batch, target.area, target.owner)
            if start is None:
                return
            offsets = transfer.offsets() - start
        leads = target.offset - offsets  # how far into each lane's item the target starts
        places = ((leads < transfer.type.size) & (leads > -target.size)).nonzero()[0]
        if len(places):
            self._touch = transfer, places, leads[places], transfer.items()[places]

    def stepped(self, step: Step) -> None:
        if not self._touch or self._touch[0] is not step.transfer:
            return
        (transfer, places, leads, old), self._touch = self._touch, None
        new = transfer.items()[places] if transfer.stores else old
        if self._point.kind == "watch":
            changed = self._changed(leads, old, new)
            places, old, new = places[changed], old[changed], new[changed]
            if not len(places):
                return
        scene = self._monitor.scene_of(step.batch, step.group).only(places)
        scene.watched = {"$old": Values(old, transfer.type), "$new": Values(new, transfer.type)}
        if hit := self._monitor.test(self._point, [scene]):
            index = int(scene.gids.searchsorted(hit.lane))
            spot = executed(step, places.item(index)).spot
            assert spot
            before, after = (Datum(spot.type, unsigned(x).item(index)) for x in (old, new))
            name = self._monitor.compiler.catalog.spot_name(spot)
            change = Change(step.group.pc, name, before, after, transfer.stores)
            self._monitor.watched.append(hit._replace(change=change))

    def _changed(self, leads: Array, old: Array, new: Array) -> Array:
        """Whether a watched byte changed, for an item may also cover others."""
        size = old.itemsize
        changed = (unsigned(old) ^ unsigned(new)).view(np.uint8).reshape(-1, size) != 0
        if leads.max() > 0 or leads.min() + self._target.size < size:
            within = np.arange(size) - leads[:, None]
            changed &= (within >= 0) & (within < self._target.size)
        return np.asarray(changed.any(axis=1))
