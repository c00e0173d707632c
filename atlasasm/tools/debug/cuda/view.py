"""One thread of a CUDA kernel, seen from one of its frames."""

import re
from collections.abc import Iterator

import numpy as np

from atlasasm.engines.vector.values import Array, unsigned
from atlasasm.isa.c_types import CType
from atlasasm.isa.cuda_names import role_of
from atlasasm.isa.pointers import base_of
from atlasasm.isa.source_scopes import SourceFrame
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import DTYPES as ARRAY_DTYPES
from atlasasm.tools.debug.cuda import operators
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.cuda.formatting import ValueFormatter, absence
from atlasasm.tools.debug.cuda.names import in_array
from atlasasm.tools.debug.cuda.unrecorded import why_no_variables
from atlasasm.tools.debug.cuda.values import CNode, Held, Stored, Word
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions.contexts import GroupContext
from atlasasm.tools.debug.inspection import LaneView
from atlasasm.tools.debug.lane_groups import group_lanes
from atlasasm.tools.debug.provenance import LaneRegister, ValueOrigin
from atlasasm.tools.debug.replay.edits import Edit, SetMemory, SetRegister
from atlasasm.tools.debug.replay.timeline import Timeline
from atlasasm.tools.observe.records import Datum

_POINTER = re.compile(r"0x[0-9a-f]+ \(([^()]*)\)")


class CudaView(LaneView):
    """A thread that has ended has no `frame`."""

    compiler: CExpressionCompiler

    def __init__(
        self, timeline: Timeline, compiler: CExpressionCompiler, gid: int, frame: SourceFrame | None
    ) -> None:
        super().__init__(timeline, compiler.in_frame(frame), gid, frame.pc if frame else 0)
        self.frame, self.compiler.context = frame, self.context

    @np.errstate(all="ignore")
    def node(self, text: str) -> CNode:
        return self.compiler.compile(text, self.scope_pc).resolved(self.context)

    @np.errstate(all="ignore")
    def shown(self, node: CNode, form: str, limit: int) -> str:
        formatter = ValueFormatter(self.compiler, self.context, self.scope_pc, form, limit)
        return formatter.text(node)

    def described(self, expression: str | CNode, limit: int) -> str:
        """An expression's value, or in angle brackets why it has none."""
        try:
            node = self.node(expression) if isinstance(expression, str) else expression
            return self.shown(node, "", limit)
        except DebugError as error:
            return absence(error)

    def brief(self, text: str, limit: int) -> str:
        """As `described`, but a pointer is just where it points."""
        described = _POINTER.sub(r"\1", self.described(text, limit))
        return described.replace(", out of bounds", " (out of bounds)")

    def parameters(self) -> list[str]:
        """Those of the frame's function, or of the kernel."""
        frame = self.frame
        if not frame or (not frame.is_inlined and frame.pc in self.compiler.variables.body_pcs(0)):
            return list(self.compiler.launch_names.parameters)
        return list(dict.fromkeys(x.name for x in frame.variables if x.is_parameter))

    def variables(self) -> list[str]:
        """The frame's other variables. Of two with one name, only the inner can be seen."""
        own = [x.name for x in self.frame.variables if not x.is_parameter] if self.frame else []
        return list(dict.fromkeys(own))

    def declared_here(self) -> set[str]:
        """The variables in memory that the frame's line is about to declare."""
        frame, image = self.frame, self.compiler.catalog.image
        cuda = frame and image.placement_at(frame.pc).body.cuda
        if not (frame and cuda and cuda.debug and self.compiler.locations.starts_line(frame.pc)):
            return set()
        own = (x for scope in cuda.debug.scopes for x in scope.variables if not x.is_parameter)
        in_memory = (x for x in own if any(place.kind == "local" for place in x.places))
        return {x.name for x in in_memory if x.line == frame.location.line}

    def pointee(self, node: CNode) -> Stored:
        """All that a pointer points at, up to the end of its buffer or array."""
        first = operators.dereferenced(node, self.compiler.catalog)
        assert isinstance(first, Stored)
        return Stored(types.array_of(first.type, 0), first.locate)

    def results(self) -> list[tuple[str, Stored]]:
        """What the kernel may have written: its pointers' arrays and its `__device__` variables."""
        names, found = self.compiler.launch_names, []
        for name, argument in names.arguments.items():
            node, array = names.argument(argument), names.catalog.arrays.get(argument.name)
            if array and array.nbytes and role_of(argument) == "inout":
                is_typed = node.type.kind == "pointer" and node.type.target.size
                found.append((name, self.pointee(node) if is_typed else in_array(array, None)))
        for name, variable in names.variables.own_statics.items():
            arrays = (names.catalog.arrays.get(x.place.name) for x in variable.pieces)
            node = names.variable(variable)
            if isinstance(node, Stored) and any(x and x.role == "variable" for x in arrays):
                found.append((name, node))
        return found

    @np.errstate(all="ignore")
    def array(self, text: str) -> Array:
        node = self.node(text)
        node = self.pointee(node) if node.type.kind == "pointer" else node
        if node.type.kind != "array" or not isinstance(node, Stored):
            raise DebugError(f"{text} is a {node.type}, not an array in memory", "`print` shows it")
        return self.contents(node)

    def contents(self, node: Stored) -> Array:
        array, element = node.reference(self.context).array(self.context), node.type.element
        return array if types.is_scalar(element) else _records(array, element)

    def _by_position(self, context: GroupContext) -> Iterator[GroupContext]:
        for group in group_lanes(self._timeline.interpreter):
            if len(chosen := np.isin(context.gids, group.gids).nonzero()[0]):
                part = context.subset(chosen)
                part.position = None if group.pc is None else (group.pc, group.depth)
                yield part

    @np.errstate(all="ignore")
    def origin(self, text: str) -> ValueOrigin:
        node, time = self.node(text), self._timeline.time
        value = node.values(self.context).datum()
        named = self.shown(node, "", 1) if node.type.enumerators else None
        if isinstance(node, Stored):
            address = node.reference(self.context).address
            name, type_ = self.compiler.item(address, self.scope_pc)
            is_typed = self.compiler.access(address.area, address.offset, 1, self.scope_pc)
            name = name if is_typed and type_.name == node.type.name and not node.bits else text
            return ValueOrigin(name, value, address, time, text=named)
        source = next(node.covering()).source if isinstance(node, Held) else None
        if isinstance(source, int):
            return ValueOrigin(text, value, LaneRegister(self.gid, source), time, text=named)
        if source or text in self.compiler.launch_names.arguments:
            return ValueOrigin(text, value, notes=["an argument"])
        if isinstance(node, Held):
            return ValueOrigin(text, value, notes=["it never changes"])
        raise DebugError(f"{text} is neither a variable nor an element", "ask about its parts")

    @np.errstate(all="ignore")
    def edits(self, target: str, text: str) -> list[Edit]:
        """The value is converted as by C's assignment."""
        node = self.node(target)
        bits = unsigned(operators.converted(node.type, self.node(text)).values(self.context).data)
        if isinstance(node, Stored):
            return list(self._stores(node, bits.item()))
        if not isinstance(node, Held) or not all(x.source is not None for x in node.covering()):
            is_argument = target in self.compiler.launch_names.arguments
            if is_argument and self.frame and self.compiler.variables.has_locals:
                hint = "`step` goes to the kernel's first line"
                raise DebugError(f"{target} cannot be set until the kernel has taken it", hint)
            raise DebugError(f"{target} cannot be set: it is in neither a register nor memory")
        if node.variable and not self.compiler.variables.has_locals:
            hint = why_no_variables(self.compiler.catalog.image)
            raise DebugError(f"{target} cannot be set", hint)
        return [edit for word in node.covering() for edit in self._writes(node, word, bits.item())]

    def _stores(self, node: Stored, bits: int) -> Iterator[SetMemory]:
        reference = node.reference(self.context)
        old = int.from_bytes(reference.array(self.context).tobytes(), "little")
        if not node.bits:
            yield SetMemory(reference.address, bits)
            return
        merged, address = _merged(old, bits, node.first_bit, node.bits), reference.address
        for at, byte in enumerate(merged.to_bytes(reference.nbytes, "little")):
            yield SetMemory(address._replace(offset=address.offset + at), byte)

    def _writes(self, node: Held, word: Word, bits: int) -> Iterator[SetRegister]:
        """Set the variable's register, and each copy of it that the code may read instead."""
        assert word.source is not None and self.frame
        try:
            old = unsigned(word.node.values(self.context).data).item()
        except NoValueError:
            raise DebugError(f"{node.name} holds no value yet", "step past its line") from None
        start = 8 * (node.offset - word.first) + node.first_bit
        new = _merged(old, bits, start, node.bits or 8 * node.size) & (1 << 8 * word.size) - 1
        for key in sorted(self._registers_of(node, word.source, self.frame)):
            held = self.context.peek(key)
            if held and held.bits == old:
                is_pointer = held.type is Type.u64 and (
                    node.type.kind == "pointer" or self.context.provenance(key).item()
                )
                base = base_of(new) if is_pointer else 0
                yield SetRegister(self.gid, key, Datum(held.type, new), base)

    def _registers_of(self, node: Held, source: int | str, frame: SourceFrame) -> set[int]:
        own = {source} if isinstance(source, int) else set()
        if not node.variable:
            return own
        variables = self.compiler.variables
        holders = variables.holders(frame.pc)
        wanted = {x[:3] for key in own for x in holders.get(key, ()) if x.variable == node.variable}
        homes = {key for key, each in holders.items() if any(x[:3] in wanted for x in each)}
        pcs = variables.body_pcs(frame.pc)
        copies = self.compiler.launch_names.scopes.copies([source, *homes], pcs)
        now = (y.key for x in frame.variables if x.name != node.variable for y in x.pieces)
        return own | (homes | (copies - holders.keys())).difference(now)


def _merged(old: int, bits: int, start: int, width: int) -> int:
    """`old` with `width` bits replaced. `start` is negative if they begin in an earlier word."""
    mask = (1 << width) - 1
    mask, bits = (x << start if start >= 0 else x >> -start for x in (mask, bits & mask))
    return old & ~mask | bits


def _records(data: Array, element: CType) -> Array:
    """Structs, from their bytes. Each number in them is a field, named by its path."""
    leaves, offset = {}, 0
    while offset < element.size:
        path, type_, start = element.part_at(offset)
        if type_.kind == "bool" or (types.is_scalar(type_) and type_.size <= 8):
            dtype = bool if type_.kind == "bool" else ARRAY_DTYPES[types.machine_type(type_)]
            leaves[path.lstrip(".")] = (
                data[..., start : start + type_.size].copy().view(dtype)[..., 0]
            )
            offset = start + type_.size
        else:
            offset += 1
    if not leaves:
        return data
    records = np.empty(data.shape[:-1], [(name, x.dtype) for name, x in leaves.items()])
    for name, column in leaves.items():
        records[name] = column
    return records
