"""Compiling C's expressions, and naming memory as the source does."""

import copy
from collections.abc import Iterator, Mapping

from atlasasm.engines.vector.decode import FIRST_CALL_KEY
from atlasasm.engines.vector.events import Area
from atlasasm.engines.vector.values import Array
from atlasasm.isa.c_types import CType
from atlasasm.isa.pointers import base_of
from atlasasm.isa.source_scopes import SourceAccess, SourceFrame
from atlasasm.isa.types import Type
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.pointers import array_at
from atlasasm.tools.debug.cuda import operators
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.lines import CudaLocations
from atlasasm.tools.debug.cuda.names import FrameNames, LaunchNames
from atlasasm.tools.debug.cuda.values import CNode, Stored
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions import nodes
from atlasasm.tools.debug.expressions.compiler import ExprCompiler
from atlasasm.tools.debug.expressions.contexts import EvalContext
from atlasasm.tools.debug.expressions.nodes import ExprNode, MemoryNode
from atlasasm.tools.debug.expressions.pointers import DereferenceNode
from atlasasm.tools.observe.catalog import Catalog
from atlasasm.tools.observe.records import Datum, TypedAddress


class CExpressionCompiler(ExprCompiler):
    """Unless it is `in_frame`, the names at a pc are those of the user's innermost frame there."""

    def __init__(self, catalog: Catalog, launch: Launch, given: Mapping[str, Array]) -> None:
        super().__init__(catalog, launch, {})
        self.launch_names = LaunchNames(catalog, self.scalars, given)
        self.variables, self.scopes = self.launch_names.variables, self.launch_names.scopes
        self.locations = CudaLocations(self.variables, self.scopes)
        self.context: EvalContext | None = None  # a thread's, for the count after an `@`
        self._is_in_program = launch.program is not None  # so allocations have names
        self._is_bound = False
        self._frame: SourceFrame | None = None
        self._watched_type: CType | None = None

    def in_frame(self, frame: SourceFrame | None) -> "CExpressionCompiler":
        """None is for a thread that has ended."""
        bound = copy.copy(self)
        bound._is_bound, bound._frame = True, frame
        return bound

    def watching(self, type_: CType) -> "CExpressionCompiler":
        """With a type for `$old` and `$new`."""
        bound = copy.copy(self)
        bound._watched_type, bound.context = type_, None
        return bound

    def frame_at(self, pc: int) -> SourceFrame | None:
        return self._frame if self._is_bound else self.variables.user_frame(pc)

    def _names(self, frame: SourceFrame | None) -> FrameNames:
        if frame and frame.pc < self.locations.kernel_start:  # it has yet to take its arguments
            frame = frame._replace(variables=())
        return FrameNames(self.launch_names, frame, self._watched_type, self.context)

    def names(self, pc: int) -> Iterator[str]:
        return iter(self._names(self.frame_at(pc)).all())

    def compile(self, text: str, pc: int) -> CNode:
        return _only(text, self._names(self.frame_at(pc)))

    def compile_all(self, text: str, pc: int) -> list[ExprNode]:
        return [_single(x) for x in self._names(self.frame_at(pc)).compiled(text)]

    def compile_condition(self, text: str, pc: int, *, watching: bool = False) -> ExprNode:
        return self.compile_anywhere(text, pc) if watching else _single(self.compile(text, pc))

    def compile_anywhere(self, text: str, pc: int) -> ExprNode:
        """Each lane finds its own call of this frame's function, and its variables there."""
        home = self.frame_at(pc)
        names = self._names(home)
        node, known = _single(_only(text, names)), dict[tuple[int, ...], ExprNode | str]()
        if not (home and names.used):
            return node

        def choose(context: EvalContext) -> ExprNode:
            pcs = _backtrace(context)
            if pcs not in known:
                known[pcs] = self._in_call_of(home, text, names.used, pcs)
            if isinstance(found := known[pcs], str):
                raise NoValueError(found)
            return found

        return nodes.DynamicNode(choose)

    def _in_call_of(
        self, home: SourceFrame, text: str, used: set[str], pcs: tuple[int, ...]
    ) -> ExprNode | str:
        """The node, or why there is none."""
        frame = next(
            (x for x in self.variables.backtrace(pcs) if x.function == home.function), None
        )
        names = self._names(frame)
        is_kernels = not home.is_inlined and home.pc in self.variables.body_pcs(0)
        given = self.launch_names.parameters if is_kernels else []
        for name in sorted(used):
            names.is_value(name)
            if name not in names.used and name not in given and not name.startswith("%"):
                return f"{name} is not in scope" if pcs else "the thread has ended"
        try:
            return _single(_only(text, names))
        except DebugError as error:
            return error.message if pcs else "the thread has ended"

    def compile_address(self, text: str, pc: int) -> MemoryNode:
        """What a pointer or a 64-bit integer points at, or else the object itself."""
        node = self.compile(text, pc)
        if node.type.kind == "pointer" and node.type.target.size:
            node = operators.dereferenced(node, self.catalog)
        elif node.type.kind == "pointer" or not isinstance(node, Stored):
            return DereferenceNode(operators.converted(types.SIZE_T, node), self.catalog)
        assert isinstance(node, Stored)
        return node

    def qualified(self, text: str, pc: int) -> str:
        return text

    def access(self, area: Area, offset: int, size: int, pc: int) -> SourceAccess | None:
        """What the source calls some bytes, if it has a type for them."""
        names = self.catalog.cuda
        if not names or area not in self.catalog.by_area:
            return None
        array = names.array(*area, offset, pc)
        if array.kind == "buffer" and (element := self.launch_names.elements.get(array.name)):
            index, within = divmod(offset - array.start, element.size)
            return SourceAccess(f"{array.name}[{index}]", element, within)
        return names.access(array, offset, size, pc)

    def item(self, address: TypedAddress, pc: int) -> tuple[str, CType]:
        """An expression for an item, and the type that it has in that expression."""
        area, _, offset, machine = address
        found, own = self.access(area, offset, machine.size, pc), types.OF_MACHINE[machine]
        if found and not found.offset and found.type.size == machine.size:
            if types.is_scalar(found.type):
                return found.text, found.type
            return f"*({own.name} *)&{found.text}", own
        if found:
            start, offset = f"&{found.text}", found.offset
        else:
            assert self.catalog.cuda
            array = self.catalog.cuda.array(*area, offset, pc)
            if self._is_in_program and area.kind == "buffer" and not (array.key or array.field):
                return f"the {own.name} at byte {offset} of {array.name}", own
            is_named = array.field or array.name.isidentifier()
            start = array.name if is_named else self.catalog.by_area[area].name
            offset -= array.start
        if offset % machine.size:
            return f"*({own.name} *)((char *){start} + {offset})", own
        return f"(({own.name} *){start})[{offset // machine.size}]", own

    def item_name(self, address: TypedAddress, pc: int) -> str:
        return self.item(address, pc)[0]

    def item_value(self, address: TypedAddress, datum: Datum | None, pc: int) -> Datum | None:
        return datum and as_datum(self.item(address, pc)[1], datum)

    def target_text(self, bits: int, provenance: int = 0, pc: int = 0, size: int = 1) -> str | None:
        """`size` is that of what the pointer points at."""
        base = provenance or base_of(bits)
        pointed = array_at(self.catalog.image, base)
        array = pointed and self.catalog.by_area.get(Area(*pointed[:2]))
        offset = (bits - base + (1 << 63)) % (1 << 64) - (1 << 63)
        if not (array and self.catalog.cuda):
            return None
        if found := self.access(array.area, offset, size, pc):
            text = f"(char *)&{found.text} + {found.offset}" if found.offset else f"&{found.text}"
        else:
            text = self.catalog.cuda.element(self.catalog.cuda.array(*array.area), offset, size, pc)
        return text if 0 <= offset < array.nbytes else f"{text}, out of bounds"


def as_datum(type_: CType, datum: Datum) -> Datum:
    """The low bits of a register or an item, as the source types them."""
    if not types.is_scalar(type_) or type_.size > (datum.type or Type.u8).size:
        return datum
    machine = types.machine_type(type_)
    bits = datum.bits & machine.mask
    return Datum(None, int(bits != 0)) if type_.kind == "bool" else Datum(machine, bits)


def _only(text: str, names: FrameNames) -> CNode:
    first, *others = names.compiled(text)
    if others:
        raise DebugError(f"`{text}` is several expressions, but one is needed")
    return first


def _single(node: CNode) -> CNode:
    """The node, which must be one number or pointer."""
    types.machine_type(node.type)
    return node


def _backtrace(context: EvalContext) -> tuple[int, ...]:
    """The lanes are split until they have the same calls open."""
    if context.position is None:
        return ()
    pc, depth = context.position
    calls = (context.register(FIRST_CALL_KEY + level, "") for level in reversed(range(depth)))
    return pc, *(nodes.uniform(call.data) for call in calls)
