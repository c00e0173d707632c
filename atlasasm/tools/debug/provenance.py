"""The `why` command: a backward slice from a value, as a tree of the writes that led to it."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from atlasasm.engines.vector.events import POOLS
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.opcode import Effect, Order
from atlasasm.isa.operands import PRESET_REGISTERS, Literal, ScalarName
from atlasasm.runtime.aliases import alias_note
from atlasasm.runtime.errors import counted
from atlasasm.tools.debug.expressions.compiler import ExprCompiler
from atlasasm.tools.debug.history import HistorySearch, PastStep
from atlasasm.tools.debug.lane_groups import is_barrier
from atlasasm.tools.debug.replay.edits import SetMemory, SetRegister
from atlasasm.tools.debug.replay.timeline import Timeline
from atlasasm.tools.observe.records import Datum, LaneRecord, TypedAddress

_DEFAULT_VALUES = 20
_MAX_VALUES = 400
MAX_ITERATIONS = 5000
_LEVELS_WITH_INDICES = 3  # below this depth, the origins of array indices are left out
_LINKS_AT_EACH_END = 5  # of a long chain of NaNs, only the two ends are shown

AN_ARGUMENT, _A_CONSTANT = "an argument", "a constant"
_INITIAL_CONTENT = dict.fromkeys(("in", "inout", "numbered"), "an input") | {"const": _A_CONSTANT}
_INITIAL_CONTENT |= dict.fromkeys(("variable", "readonly"), "its value before the launch")
# How many leading inputs select the memory, for the instructions with no address operand.
_INDEX_INPUTS = {"pool.load": 2, "pool.store": 2, "res.accum": 1, "lea": 0}


class LaneRegister(NamedTuple):
    lane: int
    key: int


Storage = LaneRegister | TypedAddress


class ProgramLaunch(Protocol):
    """One of a program's launches, from which a value can be followed into earlier ones."""

    search: "OriginSearch"

    def start_search(self, *, to_enter: bool) -> None:
        """A new question begins. `to_enter` is if the user will go into the launch it finds."""

    def follow(self, origin: "ValueOrigin") -> None:
        """Give an input of this launch its write in an earlier one, or notes on its source."""

    def interrupt(self) -> None: ...


@dataclass(eq=False)
class ValueOrigin:
    """A node of the tree: a value as it was at `time`. With no `storage` it is a leaf."""

    name: str
    value: Datum | None
    storage: Storage | None = None
    time: int = 0
    reader: int | None = None  # the lane that read the value at `time`
    is_index: bool = False
    write: PastStep | None = None
    notes: list[str] = field(default_factory=list)
    sources: list["ValueOrigin"] = field(default_factory=list)
    has_more: bool = False  # whether its sources are left out
    gap: str | None = None  # describes the writes left out between this node and its parent
    text: str | None = None  # the value, if the source has a name for it
    is_input: bool = False  # whether it is in a buffer, as it was when the launch started
    is_folded: bool = False  # whether its write is inside a library, and is not followed
    launch: ProgramLaunch | None = None  # of its `storage` and `write`, if that is an earlier one


def _acquires(instruction: Instruction) -> bool:
    name = instruction.opcode.name
    if instruction.order or name == "memfence.thread":
        return instruction.order in (Order.acquire, Order.acq_rel) and name != "memfence.thread"
    return name.startswith("memfence.") or (instruction.is_atomic and bool(instruction.written()))


def _identity(origin: ValueOrigin) -> tuple[Storage | None, int | None]:
    return origin.storage, origin.write.time if origin.write else None


class OriginSearch:
    """Fills in a `ValueOrigin` tree. It moves the timeline, and does not move it back.

    With a `past`, the nodes of each earlier launch are left to that launch's own search.
    """

    past: ProgramLaunch | None = None

    def __init__(self, timeline: Timeline, compiler: ExprCompiler) -> None:
        self._timeline, self._compiler, self._scopes = timeline, compiler, compiler.scopes
        self._locations = compiler.catalog.image.locations
        self._catalog, self._code = compiler.catalog, timeline.batch.code
        self._history = HistorySearch(timeline)
        self._expanded: set[tuple[int, int]] = set()  # writes, by time and lane
        self._shown: set[tuple[Storage | None, int | None]] = set()
        code = compiler.catalog.image.code
        self._barriers = {pc for pc in range(len(code)) if is_barrier(timeline.batch, pc)}
        self._warp_barriers = {pc for pc, x in enumerate(code) if x.opcode.name == "bar.warp"}
        self._acquires = {pc for pc, instruction in enumerate(code) if _acquires(instruction)}

    def explain(self, root: ValueOrigin, depth: int | None) -> None:
        """Expand `depth` levels; by default a screenful, or the path to a NaN's first cause."""
        self.trace(root)
        if depth is None and root.value and not root.value.is_finite:
            root, budget = self._follow_non_finite(root), _DEFAULT_VALUES // 3
        else:
            budget = _MAX_VALUES if depth else _DEFAULT_VALUES
        pending = deque([[root]])
        while pending:
            path = pending.popleft()
            origin, level = path[-1], len(path) - 1
            if not origin.write or origin.has_more or origin.is_folded:
                continue
            is_cut = level == depth if depth else origin.is_index
            search = self._search_of(origin)
            if not (sources := search.shown_sources(origin, level, depth)):
                continue
            write = origin.write.time, origin.write.record.lane
            if write in search._expanded and not isinstance(origin.storage, TypedAddress):
                origin.notes.append("explained elsewhere in this tree")
            elif is_cut or (level and len(sources) > budget):
                origin.has_more = True
            else:
                search._expanded.add(write)
                budget -= len(sources)
                in_launch = [above for above in path if above.launch is origin.launch]
                for source in sources:
                    search.find_write(source)
                    search._shown.add(_identity(source))
                    shown = source if depth else search.folded(source, in_launch)
                    origin.sources.append(self._traced(shown, origin))
                    pending.append([*path, shown])

    def trace(self, origin: ValueOrigin) -> None:
        """As `find_write`, but it goes on into earlier launches."""
        self._search_of(origin).find_write(origin)
        if origin.is_input and (launch := origin.launch or self.past):
            origin.is_input = False
            launch.follow(origin)

    def _traced(self, source: ValueOrigin, parent: ValueOrigin) -> ValueOrigin:
        source.launch = parent.launch
        self.trace(source)
        return source

    def _search_of(self, origin: ValueOrigin) -> "OriginSearch":
        return origin.launch.search if origin.launch else self

    def forget_tree(self) -> None:
        self._expanded, self._shown = set(), set()

    def shown_sources(
        self, origin: ValueOrigin, level: int, depth: int | None
    ) -> list[ValueOrigin]:
        keeps_indices = depth or level <= _LEVELS_WITH_INDICES
        return [source for source in self.sources(origin) if keeps_indices or not source.is_index]

    def is_new(self, origin: ValueOrigin) -> bool:
        """Whether the tree does not show this value yet. Its write must have been found."""
        return _identity(origin) not in self._shown

    def folded(self, origin: ValueOrigin, path: Sequence[ValueOrigin]) -> ValueOrigin:
        """Skip the loop iterations in which the last two writes' instruction updated the value."""
        pcs = {above.write.record.pc for above in path[-2:] if above.write}
        if len(path) < 2 or len(pcs) > 1 or origin.storage != path[-1].storage:
            return origin
        (pc,) = pcs
        latest, iterations = origin, 0
        while origin.write and origin.write.record.pc == pc and iterations < MAX_ITERATIONS:
            earlier = next((x for x in self.sources(origin) if x.storage == origin.storage), None)
            if earlier is None:
                break
            self.find_write(origin := earlier)
            iterations += 1
        if iterations < 2:
            return latest
        origin.gap = f"{iterations:,} earlier writes by the same instruction"
        return origin

    def _follow_non_finite(self, origin: ValueOrigin) -> ValueOrigin:
        """Follow a NaN back to the first NaN, and on to the first infinity if one caused it."""
        if origin.value and origin.value.is_nan:
            origin = self._follow(origin, "NaN", lambda value: value.is_nan)
            sources = self._search_of(origin).sources(origin)
            infinite = [x for x in sources if x.value and not x.value.is_finite and x.storage]
            if not infinite:
                return origin
            origin.sources = [self._traced(infinite[0], origin)]
            origin = infinite[0]
        return self._follow(origin, "infinity", lambda value: not value.is_finite)

    def _follow(
        self, root: ValueOrigin, noun: str, carries: Callable[[Datum], bool]
    ) -> ValueOrigin:
        head: list[ValueOrigin] = []
        tail: deque[ValueOrigin] = deque(maxlen=_LINKS_AT_EACH_END)
        origin, links = root, 0
        while True:
            sources = self._search_of(origin).sources(origin)
            carrier = next((x for x in sources if x.value and carries(x.value)), None)
            if carrier is None:
                break
            # Only the two ends are linked, so that the middle of a long chain can be freed.
            (head if len(head) < _LINKS_AT_EACH_END else tail).append(origin)
            origin, links = self._traced(carrier, origin), links + 1
        chain = [*head, *tail, origin]
        for above, below in itertools.pairwise(chain):
            above.sources = [below]
        if skipped := links - len(head) - len(tail):
            tail[0].gap = f"{counted(skipped, 'more write')} passed the {noun} on"
        if origin.write and not origin.is_folded:
            origin.notes.append(f"the {noun} starts here")
        return origin

    def find_write(self, origin: ValueOrigin) -> None:
        """Set `origin.write`, or add a note that says why there is no write."""
        storage, time = origin.storage, origin.time
        if storage is None or origin.write or origin.notes:
            return
        edited = max(self._edit_times(storage, time), default=None)
        if isinstance(storage, TypedAddress):
            origin.write = self._history.last_store(storage, edited or 0, time)
        else:
            writers = self._scopes.use_of(storage.key).writers
            origin.write = self._history.last_run(storage.lane, writers, edited or 0, time)
        if origin.write:
            origin.notes += self._write_notes(origin, origin.write)
        elif edited is not None:
            origin.notes.append(f"changed with set at step {edited}")
        else:
            origin.notes.append(note := self._initial_content(origin, storage))
            is_buffer = isinstance(storage, TypedAddress) and storage.area.kind == "buffer"
            origin.is_input = is_buffer and note not in (AN_ARGUMENT, _A_CONSTANT)

    def _edit_times(self, storage: Storage, time: int) -> Iterator[int]:
        for when, edits in self._timeline.edits.items():
            for edit in edits if when <= time else ():
                if isinstance(edit, SetRegister) and edit[:2] == storage:
                    yield when
                elif isinstance(edit, SetMemory) and isinstance(storage, TypedAddress):
                    yield from [when] if edit.address.overlaps(storage) else []

    def _initial_content(self, origin: ValueOrigin, storage: Storage) -> str:
        if isinstance(storage, LaneRegister):
            preset = PRESET_REGISTERS.get(storage.key)
            return f"which starts as {preset[0]}" if preset else "nothing has written it"
        role = "pool" if storage.area == POOLS else self._catalog.by_area[storage.area].role
        if role in _INITIAL_CONTENT:
            return _INITIAL_CONTENT[role]
        if role == "local":
            return "a local array starts as zeros"
        if origin.reader is None:
            return "nothing has written it"
        return "nothing had written it yet"

    def _write_notes(self, origin: ValueOrigin, write: PastStep) -> Iterator[str]:
        record, lanes = write.record, counted(write.lanes, "lane")
        opcode = self._code[record.pc].instruction.opcode
        is_atomic = opcode.name.startswith(("atom.", "res."))
        if alias := alias_note(self._catalog.image, record.pc):
            yield alias
        if write.exchange:
            source = write.exchange.source
            is_elsewhere = source and source.pc != record.pc
            where = f", which was at line {self._locations[source.pc].line}" if source else ""
            yield write.exchange.note + (where if is_elsewhere and "shfl" in opcode.name else "")
        if not isinstance(origin.storage, TypedAddress):
            if write.lanes > 1 and is_atomic:
                yield f"after {counted(write.lanes - 1, 'earlier lane')} of the same step"
            elif write.lanes > 1:
                yield f"combined over {lanes}, of which one is shown"
            return
        if opcode.name == "call":
            yield "each call starts with a frame of zeros"
        if write.lanes > 1:
            how = "updated it in turn" if is_atomic else "wrote it at once, which is a race"
            yield f"{lanes} {how}"
        if record.address and record.address != origin.storage:
            yield f"which wrote {self._compiler.item_name(record.address, record.pc)}"
        reader, size = origin.reader, self._catalog.geometry.block_size
        if reader is None or reader == record.lane or is_atomic:
            return
        is_near, ordering = reader // size == record.lane // size, self._acquires
        if is_near:
            is_same_warp = reader % size // WARP_SIZE == record.lane % size // WARP_SIZE
            ordering = ordering | self._barriers | (self._warp_barriers if is_same_warp else set())
        if self._history.last_run(reader, ordering, write.time, origin.time):
            return
        if is_near:
            yield "from another lane, with no barrier between the write and the read"
        else:
            yield "from another block, which nothing orders"

    def sources(self, origin: ValueOrigin) -> list[ValueOrigin]:
        """The operands and the memory that `origin.write` read."""
        if origin.write is None or origin.is_folded:
            return []
        time, own, _, witness, exchange, _ = origin.write
        record = witness or own
        sources = list(self._operands(record, time, first=1 if exchange else 0))
        if exchange and exchange.source:
            lane, pc, read_at, value = exchange.source
            sources[:0] = self._operands(LaneRecord(pc, lane, (value,), None, None, None), read_at)
        for source in sources:
            if source.storage is None and source.reader != own.lane:
                source.notes.append(f"in {self._catalog.lane_name(source.reader or 0)}")
        instruction = self._code[record.pc].instruction
        updates = instruction.opcode.name.startswith(("atom.", "res."))
        if record.address and (updates or Effect.LOADS in instruction.opcode.effects):
            found = self._content(record.address, time) if updates else record.content
            reader = None if updates or instruction.is_atomic else record.lane
            item = self._catalog.item_name(record.address)
            found = self._catalog.item_value(record.address, found)
            sources.insert(0, ValueOrigin(item, found, record.address, time, reader))
        return sorted(sources, key=lambda source: source.is_index)

    def _content(self, address: TypedAddress, time: int) -> Datum | None:
        """What an item held before the step at `time`."""
        write = self._history.last_store(address, 0, time)
        if write and write.record.address == address and not list(self._edit_times(address, time)):
            return write.record.content
        timeline = self._timeline
        timeline.seek(time)
        start = timeline.memory.position(timeline.batch, address)
        assert start is not None
        data = timeline.memory.bytes_of(address.area)[start : start + address.type.size]
        return Datum(address.type, int.from_bytes(data.tobytes(), "little"))

    def _operands(self, record: LaneRecord, time: int, first: int = 0) -> Iterator[ValueOrigin]:
        """The inputs that the record has, from `first` on. Those of an exchange only select."""
        operation = self._code[record.pc]
        name, inputs = operation.instruction.opcode.name, operation.inputs
        addressing = _INDEX_INPUTS.get(name, len(inputs) if first else operation.address_inputs)
        unchosen = 1 + record.inputs[0].bits if name == "sel" else None
        named = set()
        for index, (input_, value) in enumerate(zip(inputs, record.inputs, strict=False)):
            operand, is_index = input_.operand, index < addressing
            if (
                index < first
                or index == unchosen
                or operand in named
                or isinstance(operand, Literal)
            ):
                continue
            named.add(operand)
            if input_.key is not None:
                spelling = self._scopes.name_of(input_.key, record.pc)
                storage = LaneRegister(record.lane, input_.key)
                yield ValueOrigin(spelling, value, storage, time, record.lane, is_index)
            elif not is_index:
                notes = [AN_ARGUMENT] if isinstance(operand, ScalarName) else []
                yield ValueOrigin(str(operand), value, reader=record.lane, notes=notes)
