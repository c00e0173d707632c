"""`why` in CUDA C++ and PTX. It passes over temporaries, moves and the toolkit's own code."""

import re
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

from atlasasm.isa.c_types import CType
from atlasasm.isa.limits import NUMBERED_REGISTERS
from atlasasm.isa.operands import Literal
from atlasasm.isa.types import Type
from atlasasm.support.diagnostics import Location
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler, as_datum
from atlasasm.tools.debug.cuda.formatting import number_text
from atlasasm.tools.debug.cuda.names import C_INDICES, PTX_INDICES
from atlasasm.tools.debug.cuda.variables import Holder
from atlasasm.tools.debug.expressions.arithmetic import LaneValues
from atlasasm.tools.debug.history import PastStep
from atlasasm.tools.debug.provenance import AN_ARGUMENT, LaneRegister, OriginSearch, ValueOrigin
from atlasasm.tools.debug.replay.timeline import Timeline
from atlasasm.tools.debug.source_origins import StatementOriginSearch
from atlasasm.tools.observe.records import TypedAddress

_MOVES = ("mov", "mov.pred", "bitcast")
_SOURCE_LANE = re.compile(r"(?<=shuffled from )lane ([0-9]+)")
_LANE_WORD = re.compile(r"(?<=another )lane|lane(?=s (?:updated|wrote))")
_ALL_BITS = Type.u64.mask


class CudaOriginSearch(StatementOriginSearch):
    """In PTX that has no lines, each of its registers counts as a variable."""

    _compiler: CExpressionCompiler

    def __init__(self, timeline: Timeline, compiler: CExpressionCompiler) -> None:
        super().__init__(timeline, compiler)
        self._variables = compiler.variables
        # A node holds the replay of its launch, which must not outlive the tree.
        self._reads = WeakKeyDictionary[ValueOrigin, int]()  # the pc that read each value
        self._masks = WeakKeyDictionary[ValueOrigin, int]()  # the bits of a temporary that matter

    def find_write(self, origin: ValueOrigin) -> None:
        """A move from one register of a variable to another is no assignment."""
        is_new = not (origin.write or origin.notes)
        super().find_write(origin)
        if not (is_new and origin.write):
            return
        if not isinstance(origin.storage, LaneRegister):
            if origin.write.record.pc < self._kernel_start:  # it copies a struct to local memory
                origin.write, origin.notes = None, [AN_ARGUMENT]
            return
        holder = self._holder(origin.storage.key, self._reads.get(origin, origin.write.record.pc))
        link = origin
        while holder and link.write and self._name_at(link.write.record.pc) in _MOVES:
            pc, read = link.write.record.pc, OriginSearch.sources(self, link)
            if not (read and isinstance(read[0].storage, LaneRegister)):
                break
            others = self._variables.holders(pc).get(read[0].storage.key, [])
            is_same = any(other[:3] == holder[:3] for other in others)
            if others and not is_same:
                break
            super().find_write(link := read[0])
            if is_same:
                origin.write, origin.notes = link.write, link.notes
        is_given = holder and holder.is_parameter and origin.write
        if is_given and origin.write and origin.write.record.pc < self._kernel_start:
            origin.write, origin.notes = None, [AN_ARGUMENT]
        elif is_given:
            self._follow_to_call(origin)

    def _follow_to_call(self, origin: ValueOrigin) -> None:
        """A function's prologue only copies a parameter. The call gave it its value."""
        link = origin
        while link.write and self._compiler.locations.is_in_prologue(link.write.record.pc):
            read = OriginSearch.sources(self, link)
            if len(read) != 1 or not isinstance(storage := read[0].storage, LaneRegister):
                return
            OriginSearch.find_write(self, link := read[0])
            if 0 <= storage.key < NUMBERED_REGISTERS:
                if link.write and self._variables.user_location([link.write.record.pc]):
                    origin.write, origin.notes = link.write, link.notes
                return

    @property
    def _kernel_start(self) -> int:
        return self._compiler.locations.kernel_start

    def _name_at(self, pc: int) -> str:
        return self._code[pc].instruction.opcode.name

    def _holder(self, key: int, pc: int) -> Holder | None:
        """The variable that a register stands for, where the code at `pc` uses it."""
        if not self._variables.has_lines:
            scopes = self._compiler.launch_names.scopes
            name = scopes.name_of(key, pc)
            return Holder("", name, name, types.VOID, False) if name in scopes.spelled(pc) else None
        holders = self._variables.holders(pc).get(key, [])
        function = self._variables.user_frame(pc).function
        return next((x for x in holders if x.function == function), holders[0] if holders else None)

    def _read_by(self, origin: ValueOrigin) -> list[ValueOrigin]:
        """A call packs a struct into words, so it leaves out an operand whose bits are lost."""
        if origin.write is None:
            return []
        pc, mask = origin.write.record.pc, self._masks.get(origin, _ALL_BITS)
        instruction = self._code[pc].instruction
        name, last = instruction.opcode.name, instruction.operands[-1]
        literal = last.bits if isinstance(last, Literal) else None
        is_unsigned = str(instruction.source_type or instruction.type).startswith("u")
        if literal is not None and name in ("shl", "shr", "and") and is_unsigned:
            count = literal % 64
            mask = {"shl": mask >> count, "shr": mask << count, "and": mask & literal}[name]
        elif name == "cvt" and is_unsigned and instruction.type and not instruction.type.is_float:
            mask &= instruction.type.mask & (instruction.source_type or instruction.type).mask
        elif name not in (*_MOVES, "or"):
            mask = _ALL_BITS
        sources = super()._read_by(origin) if mask & _ALL_BITS else []
        exchange = origin.write.exchange and origin.write.exchange.source
        for source in sources:
            is_offered = exchange and not source.is_index
            self._reads[source] = exchange.pc if exchange and is_offered else pc
            self._masks[source] = mask if self._is_hidden(source, pc) else _ALL_BITS
        return sources

    def _is_hidden(self, source: ValueOrigin, pc: int) -> bool:
        """So is a pointer that only serves as an address. Its own indices are followed."""
        storage, pc = source.storage, self._reads.get(source, pc)
        if isinstance(storage, LaneRegister):
            holder = self._holder(storage.key, pc)
            return not holder or (source.is_index and holder.type.kind in ("pointer", "reference"))
        if not isinstance(storage, TypedAddress) or storage.area.kind != "local":
            return False
        found = self._compiler.access(storage.area, storage.offset, storage.type.size, pc)
        if source.is_index and found and found.type.kind in ("pointer", "reference"):
            return True
        is_users = self._variables.is_users_byte(str(storage.area.key), storage.offset)
        return self._variables.has_lines and not is_users

    def _rename(self, source: ValueOrigin) -> None:
        storage, pc = source.storage, self._reads[source]
        if isinstance(storage, TypedAddress):
            self._describe(source, *self._compiler.item(storage, pc))
        elif storage and (holder := self._holder(storage.key, pc)):
            self._describe(source, holder.name, holder.type)
        elif source.name.startswith("%"):
            stem, dot, axis = source.name[1:].partition(".")
            indices = C_INDICES if self._variables.has_lines else PTX_INDICES
            names = (name + dot + axis for name, own in indices.items() if own == stem and axis)
            source.name = next(names, source.name)
        for spelling, argument in self._compiler.launch_names.arguments.items():
            if storage is None and source.name == argument.name:
                self._describe(source, spelling, argument.type or types.VOID)
            elif storage is None and source.name == argument.offset:
                source.name, source.text = spelling, f"&{spelling}[0]"

    def _describe(self, source: ValueOrigin, name: str, type_: CType) -> None:
        source.name = name
        if source.value and types.is_scalar(type_):
            source.value = as_datum(type_, source.value)
            if type_.enumerators:
                source.text = number_text(type_, LaneValues.of(source.value))

    def _write_notes(self, origin: ValueOrigin, write: PastStep) -> Iterator[str]:
        for note in super()._write_notes(origin, write):
            named = _SOURCE_LANE.sub(lambda lane: self._catalog.lane_name(int(lane[1])), note)
            yield _LANE_WORD.sub("thread", named)

    def _initial_content(self, origin: ValueOrigin, storage: LaneRegister | TypedAddress) -> str:
        if isinstance(storage, TypedAddress) and storage.area.kind == "local":
            return "nothing has written it"
        is_argument = isinstance(storage, TypedAddress) and any(
            x.kind == "struct" and x.name == self._catalog.by_area[storage.area].name
            for x in self._compiler.launch_names.arguments.values()
        )
        return AN_ARGUMENT if is_argument else super()._initial_content(origin, storage)

    def _line_of(self, write: PastStep) -> Location:
        own = self._variables.user_location([write.record.pc, *write.calls])
        return own or super()._line_of(write)

    def _site(self, origin: ValueOrigin) -> Hashable:
        """A variable has several registers, so it goes by its name."""
        location = origin.write and self._line_of(origin.write)
        written = origin.name if isinstance(origin.storage, LaneRegister) else origin.storage
        return written, location and (location.source.name, location.line)
