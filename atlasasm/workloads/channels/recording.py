"""Runs each stage once, on tiles without values, and records what it does.

Channels are as good as unbounded meanwhile, so a stage waits only for a tile that is yet to be put.
"""

import collections
import copy
import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, Literal, NoReturn

import numpy as np

from atlasasm.api.fusion import Fused
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.tracers import current_tracer, tracers
from atlasasm.runtime.arrays import zeros
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.runtime.errors import ArgumentError
from atlasasm.workloads.channels import effects
from atlasasm.workloads.channels.coroutines import Coroutine, run_while_ready
from atlasasm.workloads.channels.effects import Effects, TracedFunction, is_array
from atlasasm.workloads.channels.host_arrays import Guard, HostArrays, bare, guard_of
from atlasasm.workloads.channels.sharing import SharedMemory
from atlasasm.workloads.channels.sites import Site, user_frame, user_frames, variables_of
from atlasasm.workloads.channels.work import Call, Part, Put, Tile, Work, assign
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.network import Action
from atlasasm.workloads.tracing import calls
from atlasasm.workloads.tracing.draft import NotATask, Passed
from atlasasm.workloads.tracing.layout import Layout, is_plain, whole_layout
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, LazyArray, LazyScalar, new_lazy
from atlasasm.workloads.tracing.sites import user_location
from atlasasm.workloads.tracing.storage import UNUSED, Storage, new_storage
from atlasasm.workloads.tracing.values import leaves

_MOST_AHEAD = 1 << 16  # tiles beyond a channel's depth, at which even an endless producer stops
_HOST_HINT = (
    "a stage is recorded before its kernels run, so compute with kernels, fused functions and ops, "
    "store a tile with channel.get(out=array), and read results after the pipeline"
)
_ASSIGNING = Effects(frozenset([0]), (Passed(0),), operator.itemgetter(0))


class Queue:
    """A channel's tiles, while the stages are recorded."""

    def __init__(self, number: int, channel: Any) -> None:
        self.number = number
        self.limit: int = channel.depth + _MOST_AHEAD
        self.age: int = channel._serial
        self.tiles: collections.deque[Tile] = collections.deque()
        self.producers: set[StageRecorder] = set()
        self.is_abandoned = False  # no stage will put a first tile

    def has_room(self) -> bool:
        return len(self.tiles) < self.limit

    def has_news(self) -> bool:
        """Whether it has a tile, or will never have another."""
        has_ended = self.producers and all(x.coroutine.has_ended for x in self.producers)
        return bool(self.tiles or has_ended or self.is_abandoned)


class Recording:
    """Of all the stages. Unless it `runs`, a workload's lazy arrays have no memory."""

    def __init__(
        self, functions: Sequence[Callable[[], Any]], names: list[str], runs: bool
    ) -> None:
        self.names, self.runs, self.is_finished = names, runs, False
        self.stages = [StageRecorder(self, *x) for x in enumerate(functions)]
        self.queues: dict[Any, Queue] = {}  # by channel
        self.tiles: dict[Storage, Tile] = {}
        self.shared, self.host_arrays = SharedMemory(), HostArrays(functions, self._on_host)
        self.effects: dict[object, Effects] = {}
        self.unfinished: list[StageRecorder] = []
        self.hint: str | None = None  # for a deadlock that no depth cures
        self._most_tiles = 0

    def record(self) -> None:
        coroutines = [x.coroutine for x in self.stages]
        try:
            self.host_arrays.guard_all()
            run_while_ready(coroutines)
            while empty := self._never_used():
                empty.is_abandoned = True
                run_while_ready(coroutines)
            self.unfinished = [x for x in self.stages if not x.coroutine.has_ended]
            if any(x.iterated for x in self.unfinished):
                self.hint = "a `for` loop over a channel ends only when its producer has returned"
            self._guess_ends()
        finally:
            for coroutine in coroutines:
                coroutine.cancel()
            self.host_arrays.release()

    def _never_used(self) -> Queue | None:
        """One on which a `for` loop waits in vain: the oldest that no other stage knows of."""
        loops = [(x, x.iterated) for x in self.stages if x.iterated and not x.iterated.producers]
        loops.sort(key=lambda x: (len(self._knowing(x[0])), x[1].age))
        return loops[0][1] if loops else None

    def _knowing(self, waiting: "StageRecorder") -> list["StageRecorder"]:
        """The other waiting stages that have its channel in a variable."""
        channel = id([*self.queues][waiting.awaited.channel])
        return [x for x in self.stages if x is not waiting and channel in x.known()]

    def _guess_ends(self) -> None:
        """To name a cycle: a channel's missing end is the other waiting stage that knows of it."""
        done = {x[:2] for stage in self.stages for x in stage.actions}
        for stage in self.unfinished:
            stage.actions.append(stage.awaited)
        for stage in self.unfinished:
            missing = Action("put" if stage.awaited.kind == "get" else "get", stage.awaited.channel)
            if missing[:2] not in done and len(knowing := self._knowing(stage)) == 1:
                knowing[0].actions.append(missing)

    def lazy(self, tile: Tile) -> Any:
        if len(self.tiles) >= self._most_tiles:
            self.forget_unused()
        storage = new_storage(self, None)
        self.tiles[storage] = tile
        return new_lazy(tile.layout, storage)

    def forget_unused(self) -> None:
        """Keep in `tiles` only those for which host code still has a lazy array."""
        counts = [*map(getrefcount, self.tiles)]
        self.tiles = dict(x for x, n in zip(self.tiles.items(), counts, strict=True) if n > UNUSED)
        self._most_tiles = 2 * len(self.tiles) + 256

    # As the recorder of lazy arrays

    def settle(self) -> None:
        if not self.is_finished:
            _refuse("host code needs the values of a tile")

    def copy(self, source: Any, target: Any) -> Any:
        """Host code may want the values of a copy of a NumPy array, while that has them."""
        stage, guard = current_tracer(), guard_of(source)
        if not isinstance(stage, StageRecorder) or target is not None:
            return None
        if guard and not guard.is_written:
            return None
        target = new_lazy(whole_layout(source.dtype, source.shape), new_storage(self, None))
        return stage.assign(target, source)

    def fill(self, target: Any, value: Any) -> Any:
        stage = current_tracer()
        return stage.assign(target, value) if isinstance(stage, StageRecorder) else None

    def _on_host(self, guard: Guard) -> None:
        if guard.is_written:
            _refuse("host code uses an array that the pipeline has yet to write")
        stage = current_tracer()
        if isinstance(stage, StageRecorder) and stage.recording is self:
            stage.note_host_use(guard)
        else:
            self.host_arrays.expose(guard)


class StageRecorder:
    """The tracer of one stage's thread."""

    def __init__(self, recording: Recording, number: int, function: Callable[[], Any]) -> None:
        self.recording, self._number, self._function = recording, number, function
        self.coroutine = Coroutine(self._run)
        self.actions: list[Action] = []
        self.work: Work = collections.deque()
        self.result: Any = None
        self.refusal: WorkloadError | None = None  # it stands, even if the stage catches it
        self.awaited = Action("run")
        self.iterated: Queue | None = None  # on which a `for` loop waits
        self._frames: list[Any] = []  # while it waits
        self._sites: dict[object, Site] = {}
        self._interned: dict[Any, Any] = {}
        self._on_host: set[Guard] = set()

    def _run(self) -> None:
        thread = threading.get_ident()
        try:
            tracers[thread] = self
            self.result = self._function()
        finally:
            tracers.pop(thread, None)
        if self.refusal:
            raise self.refusal
        if inspect.isgenerator(self.result) or inspect.iscoroutine(self.result):
            self.result.close()
            name = self.recording.names[self._number]
            message = f"the stage {name} must be a plain function, without yield or async"
            raise ArgumentError(message, hint="pass a tile on with channel.put(tile)")

    def known(self) -> set[int]:
        """The ids of its variables' values."""
        return {id(x) for frame in self._frames for x in variables_of(frame).values()}

    def refuse_host_code(self) -> NoReturn:
        _refuse("host code uses the elements of a workload's array")

    def note_host_use(self, guard: Guard) -> None:
        if guard not in self._on_host:
            self._on_host.add(guard)
            self.recording.host_arrays.expose(guard)
            self.recording.shared.use(guard.array, self._number, False, user_location(), guard)

    def store(self, target: Any, index: Any, value: Any) -> bool:
        """Record `target[index] = value`, unless host code must do it, or can do it at once."""
        guard, given = guard_of(target), guard_of(value)
        is_known = not given.is_written if given else type(value) not in LAZY_TYPES
        if guard and is_known and not (guard.is_read or guard.is_written):
            return False
        parts = index if type(index) is tuple else (index,)
        view = target[parts if any(x is ... for x in parts) else (*parts, ...)]
        if type(view) is not LazyArray:
            return False
        if type(value) not in LAZY_TYPES:
            elements, value = value, np.empty(np.shape(value), view.dtype)
            value[...] = elements
        while value.ndim > view.ndim and len(value) == 1:
            value = value[0, ...]
        lengths = zip(value.shape[::-1], view.shape[::-1], strict=False)
        if value.ndim > view.ndim or any(x not in (1, y) for x, y in lengths):
            message = f"cannot assign an array of shape {value.shape} to one of shape {view.shape}"
            raise ArgumentError(message, at=self._site().at)
        self.assign(view, value)
        return True

    # Channels

    def put(self, channel: Any, value: Any) -> None:
        site, queue = self._site(), self._queue(channel)
        value = value if isinstance(value, tuple | list | dict) else self._argument(value)
        is_scalar = isinstance(value, np.generic)
        if is_scalar and not is_array(value):
            value = np.asarray(value)
        if not is_array(value) or not (type(value) in LAZY_TYPES or is_plain(value)):
            given = value.dtype if is_array(value) else type(value).__name__
            hint = "`for tile in channel:` ends by itself" if value is None else None
            message = f"a tile is an array of numbers, not {given}"
            raise ArgumentError(message, at=site.at, hint=hint)
        source = self._operand(value, site, 0, False)
        layout = whole_layout(value.dtype, value.shape)
        if is_scalar:
            layout = layout.changed(is_writable=False, is_scalar=True)
        whole = source.tile if type(source) is Part else source
        put = Put(site, source, whole.writes if type(whole) is Tile else 0, Tile(layout, -1))
        self._act("put", queue, site, queue.has_room)
        queue.producers.add(self)
        queue.tiles.append(put.tile)
        self.work.append(put)

    def get(self, channel: Any, out: Any) -> Any:
        site, queue = self._site(), self._queue(channel)
        self._act("get", queue, site, queue.tiles.__len__)
        tile = queue.tiles.popleft()
        tile.stage, lazy = self._number, self.recording.lazy(tile)
        if out is None:
            return lazy
        target = self._argument(out)
        if not is_array(target):
            raise ArgumentError(f"out takes an array, not {type(out).__name__}", at=site.at)
        if (target.dtype, target.shape) != (lazy.dtype, lazy.shape):
            given, wanted = (f"{x.dtype}{list(x.shape)}" for x in (target, lazy))
            raise ArgumentError(f"the tile is {wanted}, but out is {given}", at=site.at)
        stored = self.assign(target, lazy)
        return stored if target is out else out

    def has_more(self, channel: Any) -> bool:
        site, queue = self._site(), self._queue(channel)
        self.iterated = queue
        self._wait(Action("get", queue.number, site.at), queue.has_news)
        self.iterated = None
        return bool(queue.tiles)

    def _queue(self, channel: Any) -> Queue:
        queues = self.recording.queues
        if channel not in queues:
            queues[channel] = Queue(len(queues), channel)
        return queues[channel]

    def _act(
        self, kind: Literal["put", "get"], queue: Queue, site: Site, is_ready: Callable[[], object]
    ) -> None:
        action = self._action(kind, queue.number, site)
        self._wait(action, is_ready)
        self.actions.append(action)

    def _action(self, kind: Literal["put", "get", "run"], channel: int, site: Site) -> Action:
        if (action := self._interned.get(key := (kind, channel, site))) is None:
            action = self._interned[key] = Action(kind, channel, site.at)
        return action

    def _wait(self, action: Action, is_ready: Callable[[], object]) -> None:
        if not is_ready():
            self.awaited, self._frames = action, [*user_frames()]
            self.coroutine.wait_until(is_ready)
            self._frames = []

    def _site(self) -> Site:
        frame = user_frame()
        if (site := self._sites.get(key := (frame.f_code, frame.f_lasti))) is None:
            site = self._sites[key] = Site(frame)
        return site

    # Calls

    def call(self, callee: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        site, kernel = self._site(), getattr(callee, "_compiled", callee)
        try:
            if isinstance(callee, Fused):
                return self._call_fused(site, callee, values, named)
            values = tuple(map(self._argument, values))
            named = {name: self._argument(x) for name, x in named.items()}
            if not isinstance(kernel, CompiledKernel):
                found = self._of(calls.op_call(callee, values, named), site)
                return self._add(site, callee, values, named, found)
            self._note_state(kernel, site)
            arguments = callee._by_name(values, named) if values else named
            known, key = self.recording.effects, effects.kernel_key(kernel, arguments)
            if key not in known:
                known[key] = effects.kernel_effects(kernel, arguments, site.at)
            return self._add(site, callee, values, named, known[key])
        except NotATask as error:
            _refuse(f"{calls.name_of(callee)} cannot be recorded, since {error}", None)

    def _call_fused(self, site: Site, fused: Fused, values: Any, named: dict[str, Any]) -> Any:
        runner, name, out = fused._runner, calls.name_of(fused), named.pop("out", None)
        graph, result = runner.trace(fused._function, values, named, calls.LazyInputs())
        found = self._of(calls.fused_call(runner, graph, result, out, name), site)
        arrays, graph.arrays = tuple(graph.arrays), []
        traced = TracedFunction(runner, graph, result, name)
        return self._add(site, traced, arrays, {} if out is None else {"out": out}, found)

    def _of(self, call: calls.Call, site: Site) -> Effects:
        known, key = self.recording.effects, effects.call_key(call)
        if key not in known:
            known[key] = effects.call_effects(call, site.at)
        return known[key]

    def assign(self, target: Any, source: Any) -> Any:
        return self._add(self._site(), assign, (target, source), {}, _ASSIGNING)

    def _note_state(self, kernel: CompiledKernel, site: Site) -> None:
        if kernel._backend:
            raise NotATask("it runs on a backend")
        launcher, usage = kernel._launcher, kernel._launcher.usage
        for name in usage.variables:
            is_written = name in usage.written_variables
            is_written |= usage.may_write_variables and usage.stores_anywhere
            variable = launcher.variables, name
            self.recording.shared.use_whole(variable, self._number, is_written, site.at)

    def _add(
        self,
        site: Site,
        callee: Any,
        values: tuple[Any, ...],
        named: dict[str, Any],
        found: Effects,
    ) -> Any:
        given = [*values, *named.values()]
        for place in found.written:
            if is_array(given[place]):
                given[place] = self._guarded(given[place], site)
        arguments = tuple(
            self._operand(x, site, place, place in found.written) if is_array(x) else x
            for place, x in enumerate(given)
        )
        tiles = [Tile(x, self._number) if isinstance(x, Layout) else None for x in found.results]
        names = self._interned.setdefault(tuple(named), tuple(named))
        self.work.append(Call(site, callee, arguments, names, tuple(tiles) if any(tiles) else ()))
        self.actions.append(self._action("run", -1, site))
        results = [self.recording.lazy(x) if x else None for x in tiles]
        for place, x in enumerate(found.results):
            if isinstance(x, Passed):
                results[place] = given[x.position]
        return found.pack(results)

    def _argument(self, value: Any) -> Any:
        """As an array, or else as a value that nothing else can change."""
        if type(value) is LazyScalar and value._storage.memory is not None:
            return value._value()
        if type(value) in NUMBER_TYPES or is_array(value):
            return value
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        if isinstance(value, bytearray | memoryview):
            return np.asarray(value)
        if any(map(is_array, leaves(value))):
            _refuse(f"a call cannot take arrays in a {type(value).__name__}", None)
        return copy.deepcopy(value)

    def _guarded(self, value: Any, site: Site) -> Any:
        """For what a call writes."""
        if type(value := bare(value)) in LAZY_TYPES:
            return value
        return self.recording.host_arrays.write(value, site.at, is_bare=True)

    def _operand(self, array: Any, site: Site, place: int, writes: bool) -> Any:
        """What the replay needs to find it."""
        recording, guard, is_exposed = self.recording, guard_of(array), True
        if writes and not array.flags.writeable:
            raise ArgumentError("this call writes an array that is read-only", at=site.at)
        if type(array) in LAZY_TYPES:
            storage, layout = array._storage, array._layout
            if storage.recorder is recording:
                return self._tile(storage, layout, site, writes)
            if not (recording.runs or guard):
                recording.shared.use(array, self._number, writes, site.at, place)
                return array
            is_exposed = storage.is_shared() or storage.recorder.is_finished
            if storage.memory is None:
                storage.memory = zeros(layout.whole[1], layout.whole[0])
            if layout.is_scalar:
                return array._value()
            array = layout.over(storage.memory) if array._real is None else array._real
        if writes:
            recording.host_arrays.write(array, site.at, is_bare=False)
        elif is_exposed:
            recording.host_arrays.read(array, guard, site.at)
        recording.shared.use(array, self._number, writes, site.at, place)
        return array

    def _tile(self, storage: Storage, layout: Layout, site: Site, writes: bool) -> Tile | Part:
        recording = self.recording
        if (tile := recording.tiles.get(storage)) is None:  # such as from `np.zeros_like`
            tile = recording.tiles[storage] = Tile(whole_layout(*layout.whole), self._number)
        if tile.stage != self._number:
            user, owner = (recording.names[x] for x in (self._number, tile.stage))
            message = f"{user} uses a tile of {owner}, which has not come through a channel"
            raise WorkloadError("InvalidChannel", message, at=site.at)
        tile.writes += writes
        return tile if layout is tile.layout else Part(tile, layout)


def _refuse(reason: str, hint: str | None = _HOST_HINT) -> NoReturn:
    error = WorkloadError("HostCode", f"in a stage, {reason}", at=user_location(), hint=hint)
    if isinstance(stage := current_tracer(), StageRecorder):
        stage.refusal = stage.refusal or error
    raise error
