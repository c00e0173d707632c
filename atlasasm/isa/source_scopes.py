"""What the C++ source calls the frames, registers and memory of a kernel made from PTX."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from atlasasm.isa.c_types import CType, TypeRecord
from atlasasm.isa.debug_info import ARRAY_KINDS, SAVED_PREFIX, DebugInfo, Place, SourceVariable
from atlasasm.isa.image import Image, Placement
from atlasasm.isa.limits import NUMBERED_REGISTERS
from atlasasm.isa.operands import LocalName, key_of
from atlasasm.support.diagnostics import Location, expansions_of


class Piece(NamedTuple):
    """A `Place` in an image. A register or a pointer has its `key`, as `key_of` gives it."""

    place: Place
    key: int | None = None


class VariableInScope(NamedTuple):
    """A variable at one position. Bytes that none of its `pieces` holds are optimised out."""

    name: str
    type: CType
    pieces: tuple[Piece, ...]
    is_parameter: bool = False


class SourceFrame(NamedTuple):
    """A call, inlined or not. Its variables are innermost first, so the first of a name wins."""

    function: str
    location: Location
    variables: tuple[VariableInScope, ...]
    pc: int
    is_inlined: bool
    level: int = 0  # how many calls that are not inlined are open inside it


class SourceAccess(NamedTuple):
    """An expression such as `tile[3][4]`, its type, and how far into it the access starts."""

    text: str
    type: CType
    offset: int


class SourceScopes:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._bodies: dict[int, _BodyScopes] = {}

    def frames(self, pc: int) -> list[SourceFrame]:
        """The calls that are inlined at a position, innermost first, and then its function."""
        body, locations = self._body(pc), list(expansions_of(self._image.locations[pc]))
        scopes = body.variables_by_call(pc)
        frames = []
        for depth, at in enumerate(reversed(locations)):
            own = scopes[depth] if depth < len(scopes) else []
            # A block's variable is not in scope above its declaration, where it would shadow one.
            declared = (x for x in own if x.is_parameter or x.line <= at.line)
            variables = tuple(body.variable(x, pc) for x in declared if x.name)
            name = at.expansion.name if at.expansion else body.function
            frames.append(SourceFrame(name, at, variables, pc, depth > 0))
        return frames[::-1]

    def backtrace(self, pcs: Iterable[int]) -> list[SourceFrame]:
        """The frames of a lane's position and then of its open calls, innermost first.

        The registers of a function belong to its innermost call. An outer call of it has saved
        its own in its local arrays.
        """
        frames: list[SourceFrame] = []
        inner: set[_BodyScopes] = set()
        for level, pc in enumerate(pcs):
            body = self._body(pc)
            for frame in self.frames(pc):
                variables = body.saved(frame.variables, pc) if body in inner else frame.variables
                frames.append(frame._replace(variables=variables, level=level))
            inner.add(body)
        return frames

    @cached_property
    def statics(self) -> dict[str, VariableInScope]:
        """The global, constant and shared variables that the kernel and its callees use."""
        bodies = [self._body(placement.start) for placement in reversed(self._image.placements)]
        return {x.name: body.variable(x) for body in bodies for x in body.debug.statics}

    def lookup(self, name: str, frame: SourceFrame) -> VariableInScope | None:
        """A variable of the frame, or else a static one, which may go without its namespace."""
        found = next((x for x in frame.variables if x.name == name), None)
        body = self._body(frame.pc)
        used = (body.variable(x) for x in body.debug.statics if x.name == name)
        if found := found or next(used, None) or self.statics.get(name):
            return found
        return next((x for key, x in self.statics.items() if key.endswith(f"::{name}")), None)

    def held_by(self, key: int, pc: int) -> str | None:
        """The innermost variable, or the field of one, that a register holds at a position."""
        for frame in self.frames(pc):
            for variable in frame.variables:
                for place, holder in variable.pieces:
                    if holder == key and place.kind == "register":
                        size = min(place.size or variable.type.size, variable.type.size)
                        return variable.name + variable.type.part_at(place.first_byte, size).path
        return None

    def access(self, array: str, offset: int, size: int, pc: int) -> SourceAccess | None:
        """What the bytes of one of the image's buffers or arrays are, such as `p[7].x`.

        For a pointer parameter's buffer, `offset` counts from where the pointer points. It may lie
        outside the array. Of several names for one array, that of the function at `pc` is chosen.
        """
        owners = sorted(self._owners.get(array, ()), key=lambda x: x[0] is not self._body(pc))
        whole = [x for x in owners if x[3] is None]
        inside = [x for x in owners if x[3] is not None and 0 <= offset - x[3] < x[2].size]
        for _, name, type_, start in (inside or whole)[:1]:
            path, part, first = type_.part_at(offset - (start or 0), size)
            return SourceAccess(name + path, part, offset - (start or 0) - first)
        return None

    def array_name(self, array: str, pc: int) -> str | None:
        """The variable or pointer parameter that is the whole of a buffer or an array."""
        owners = sorted(self._owners.get(array, ()), key=lambda x: x[0] is not self._body(pc))
        return next((name for _, name, _, start in owners if start is None), None)

    @cached_property
    def _owners(self) -> dict[str, list[tuple["_BodyScopes", str, CType, int | None]]]:
        """The variables in each array, with where they start, or None if they are all of it."""
        owners: dict[str, list[tuple[_BodyScopes, str, CType, int | None]]] = {}
        for placement in self._image.placements:
            body = self._body(placement.start)
            scoped = (x for scope in body.debug.scopes for x in scope.variables)
            for each in (*scoped, *body.debug.statics):
                name, type_, pieces, _ = body.variable(each)
                for place, _ in pieces:
                    if place.kind in ARRAY_KINDS.values():
                        start = place.offset if place.kind == "local" else None
                        owners.setdefault(place.name, []).append((body, name, type_, start))
        cuda = self._image.kernel.cuda
        for argument in cuda.arguments if cuda else ():
            if argument.type and argument.kind != "scalar":
                type_ = pointed_at(argument.type) if argument.kind == "pointer" else argument.type
                owner = self._body(0), argument.spelling or argument.name, type_, None
                owners[argument.name] = [owner]
        return owners

    def _body(self, pc: int) -> "_BodyScopes":
        placement = self._image.placement_at(pc)
        if placement.start not in self._bodies:
            self._bodies[placement.start] = _BodyScopes(self._image, placement)
        return self._bodies[placement.start]


def user_locations(locations: Iterable[Location]) -> list[Location]:
    """Of a position and its open calls, innermost first, the lines outside CUDA's own code.

    The first is where to show a fault inside `atomicAdd`. If there are none, it gives them all.
    """
    lines = [at for location in locations for at in expansions_of(location)]
    return [at for at in lines if not at.source.is_toolkit] or lines


def pointed_at(pointer: CType) -> CType:
    """What a pointer points at, as an array of unknown length. A reference has just the one."""
    if pointer.kind != "pointer":
        return pointer.target
    array = TypeRecord("array", f"{pointer.target.name}[]", target=pointer.record.target)
    return CType((*pointer.table, array), len(pointer.table))


class _BodyScopes:
    def __init__(self, image: Image, placement: Placement) -> None:
        self._image, self._placement = image, placement
        cuda = placement.body.cuda
        self.debug = (cuda and cuda.debug) or DebugInfo()
        self.function = next((x.function for x in self.debug.scopes[:1]), "") or placement.body.name

    def variables_by_call(self, pc: int) -> list[list[SourceVariable]]:
        """Those of the function and of each call inlined in it. Inner blocks' come first."""
        index, calls = pc - self._placement.start, list[list[SourceVariable]]()
        depths: dict[int | None, int] = {None: -1}  # of the call that each open scope is in
        for number, scope in enumerate(self.debug.scopes):
            if scope.parent in depths and any(a <= index < b for a, b in scope.ranges):
                depth = depths[scope.parent]
                if scope.function is not None or scope.parent is None:
                    depth += 1
                    calls[depth:] = [[]]
                    depths = {key: x for key, x in depths.items() if x < depth}
                depths[number] = depth
                calls[depth][:0] = sorted(scope.variables, key=lambda x: x.line)
        return calls

    def variable(self, variable: SourceVariable, pc: int | None = None) -> VariableInScope:
        """Without a position, it has only the pieces that hold everywhere."""
        pieces = tuple(self._pieces(variable, None if pc is None else pc - self._placement.start))
        type_ = CType(self.debug.types, variable.type)
        return VariableInScope(variable.name, type_, pieces, variable.is_parameter)

    def saved(self, variables: Iterable[VariableInScope], call: int) -> tuple[VariableInScope, ...]:
        """The variables with each register replaced by the array that holds it during a call."""
        code, slots = self._image.code, dict[int | None, str]()
        for pc in range(call + 1, len(code)):  # they are loaded again just after it
            if code[pc].opcode.name == "set":  # that makes a predicate of the byte just loaded
                continue
            array = next((x for x in code[pc].leaves() if isinstance(x, LocalName)), None)
            if code[pc].opcode.name != "ld" or not array or not array.name.startswith(SAVED_PREFIX):
                break
            target, following = code[pc].written(), code[pc + 1].written()
            is_predicate = target and target[0].index < NUMBERED_REGISTERS
            if written := following if is_predicate else target:
                slots[key_of(written[0])] = array.name

        def moved(pieces: Iterable[Piece]) -> Iterator[Piece]:
            for place, key in pieces:
                if key is None:
                    yield Piece(place)
                elif key in slots and place.kind == "register":
                    yield Piece(replace(place, kind="local", name=slots[key]))

        return tuple(x._replace(pieces=tuple(moved(x.pieces))) for x in variables)

    def _pieces(self, variable: SourceVariable, index: int | None) -> Iterator[Piece]:
        for place in variable.places:
            if place.stop is not None and (index is None or not place.start <= index < place.stop):
                continue
            if place.kind in ("register", "pointer"):
                if place.name in self._keys:
                    yield Piece(place, self._keys[place.name])
            elif place.kind in ("value", "parameter"):
                yield Piece(place)
            elif place.name in self._arrays:
                yield Piece(replace(place, name=self._arrays[place.name]))

    @cached_property
    def _keys(self) -> dict[str, int]:
        registers, predicates = self._placement.register_shift, self._placement.predicate_shift
        return {
            x.name: ~(x.index + predicates) if x.is_predicate else x.index + registers
            for x in self._placement.body.variables
        }

    @cached_property
    def _arrays(self) -> dict[str, str]:
        """The image's name for each array of the body."""
        body, start = self._placement.body, self._placement.start
        names = {name: name for name in self._image.buffers} if body.is_kernel else {}
        names.update(zip((array.name for array in body.local), self._placement.frame, strict=True))
        for pc, instruction in enumerate(body.instructions, start):
            leaves = zip(instruction.leaves(), self._image.code[pc].leaves(), strict=True)
            for own, placed in leaves:
                if type(own) in ARRAY_KINDS:
                    names[str(own)] = str(placed)
        return names
