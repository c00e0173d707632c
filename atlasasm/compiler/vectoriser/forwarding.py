"""Keeps shared memory in vector registers, while its addresses are static.

A store only notes which lane of which vector each item now is, and a load shuffles those together.
Items are written back when another kind of access needs them, or a later region may read them.
"""

from collections.abc import Iterable, Mapping

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import ValueType
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.compiler.vectoriser.shuffles import Element, assembled, extracted, sources, transposed

Offsets = Mapping[int, int]  # the byte offset in the array, for some lanes of a gang
_MOVES = (ops.SHUFFLE, ops.SELECT, ops.BITCAST)
_RAW_DEPTH = 12


class ForwardedArray:
    """One shared array. A **line** is an aligned run of as many items as a gang has lanes."""

    def __init__(self, frame: ThreadFrame, base: int) -> None:
        self._frame, self._b, self._base = frame, frame.b, base
        self._size = 0  # of an item
        self._items: dict[int, Element] = {}  # by offset
        self._dirty: set[int] = set()
        self._columns: dict[tuple[Op, ...], list[Op]] = {}  # of the rows that are the key

    def admits(self, offsets: Offsets, size: int) -> bool:
        """Whether a few shuffles can make this access."""
        line = size * self._frame.width
        is_near = len({x // line for x in offsets.values()}) <= self._frame.options.shuffled_vectors
        if not is_near or any(offset % size for offset in offsets.values()):
            return False
        if size != self._size:
            self.evict()
            self._size = size
        return True

    def load(self, offsets: Offsets, type_: ValueType) -> Op:
        return assembled(self._frame, self._elements(offsets, type_), type_)

    def load_column(self, offsets: Offsets, type_: ValueType) -> Op | None:
        """One lane of each of many vectors, as from a tile. They are transposed once for all."""
        found = [self._items[x] for x in offsets.values() if x in self._items]
        rows, width = tuple(sources(found)), self._frame.width
        if type_.size != self._size or len(rows) != width or len({x.lane for x in found}) > 1:
            return None
        if rows not in self._columns:
            self._columns[rows] = transposed(self._frame, rows)
        return self._b.bitcast(self._columns[rows][found[0].lane], type_)

    def load_one(self, offset: int, type_: ValueType) -> Op:
        if offset not in self._items:
            return self._b.read(type_, self._address(offset))
        return self._b.bitcast(extracted(self._frame, self._items[offset]), type_)

    def store(self, offsets: Offsets, vector: Op) -> None:
        self._items |= {offset: Element(vector, lane) for lane, offset in offsets.items()}
        self._dirty.update(offsets.values())

    def flush(self, live: Iterable[int] | None = None) -> None:
        """Write back every item, or those that have a byte at one of the `live` offsets."""
        wanted = self._dirty if live is None else {x - x % self._size for x in live if self._dirty}
        for start in self._lines(wanted & self._dirty):
            offsets = self._line(start)
            model = next(self._items[x] for x in offsets.values() if x in self._dirty)
            self._b.write(self._address(start), self._current(offsets, model.vector.type))
            self._dirty.difference_update(offsets.values())

    def evict(self) -> None:
        self.flush()
        self._items.clear()

    def _address(self, offset: int) -> Op:
        return self._b.index(self._frame.shared, self._base + offset)

    def _lines(self, offsets: Iterable[int]) -> list[int]:
        return sorted({offset - offset % (self._size * self._frame.width) for offset in offsets})

    def _line(self, start: int) -> Offsets:
        return {lane: start + lane * self._size for lane in range(self._frame.width)}

    def _read(self, start: int, type_: ValueType) -> Op:
        return self._b.read(self._frame.vector_type(type_), self._address(start))

    def _current(self, line: Offsets, type_: ValueType) -> Op:
        """A line may reach into the next array, so what is not dirty is read afresh."""
        held = {lane: self._items[x] for lane, x in line.items() if x in self._dirty}
        if len(held) < len(line):
            old = self._read(line[0], type_)
            held = {lane: held.get(lane, Element(old, lane)) for lane in line}
        return assembled(self._frame, held, type_)

    def _elements(self, offsets: Offsets, type_: ValueType) -> dict[int, Element]:
        items = self._items
        for start in self._lines(x for x in offsets.values() if x not in items):
            read = self._read(start, type_)
            for lane, offset in self._line(start).items():
                items.setdefault(offset, Element(read, lane))
        if len(sources(map(items.__getitem__, offsets.values()))) > 2:
            self._gather_lines(offsets, type_)
        return {lane: items[offset] for lane, offset in offsets.items()}

    def _gather_lines(self, offsets: Offsets, type_: ValueType) -> None:
        """Make each of their lines one vector, for this load and for later ones."""
        for start in self._lines(offsets.values()):
            held = {n: x for n, x in self._line(start).items() if x in self._items}
            whole = assembled(self._frame, {n: self._items[x] for n, x in held.items()}, type_)
            self._items |= {offset: Element(whole, lane) for lane, offset in held.items()}


class ForwardedValues:
    """What straight code knows, within a region and from one region to the next."""

    def __init__(self, frame: ThreadFrame) -> None:
        self._frame = frame
        self.arrays: dict[int, ForwardedArray] = {}  # by their places in shared memory
        self.saved: dict[tuple[Variable, int], Op] = {}  # with a gang's number
        self._raw: dict[Op, Op] = {}

    def array(self, base: int) -> ForwardedArray:
        return self.arrays.setdefault(base, ForwardedArray(self._frame, base))

    def raw(self, vector: Op, depth: int = _RAW_DEPTH) -> Op:
        """The same floats, but with any bits in their NaNs, which takes less work."""
        if vector.kind is ops.CANONICAL:
            return vector.args[0]
        if depth and vector.kind in _MOVES and vector not in self._raw:
            args = tuple(x if x.type.bits == 1 else self.raw(x, depth - 1) for x in vector.args)
            same = vector.kind, vector.type, args, vector.attribute
            self._raw[vector] = vector if args == vector.args else self._frame.b.op(*same)
        return self._raw.get(vector, vector)
