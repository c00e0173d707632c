"""Which frames are the user's, and which variable or PTX register each register is."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from atlasasm.isa.c_types import CType
from atlasasm.isa.image import Image
from atlasasm.isa.operands import ScalarName, key_of
from atlasasm.isa.source_scopes import SourceFrame, SourceScopes, VariableInScope
from atlasasm.support.diagnostics import Expansion, Location, expansions_of
from atlasasm.tools.observe.scopes import Scopes


class Holder(NamedTuple):
    """A variable, or the part of it called `name`, that a register holds somewhere in its body."""

    function: str
    variable: str
    name: str
    type: CType
    is_parameter: bool


class CudaVariables(SourceScopes):
    """It remembers what it finds, since a debugger asks about the same positions again."""

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self.image = image
        self._frames: dict[int, list[SourceFrame]] = {}
        self._holders: dict[int, dict[int, list[Holder]]] = {}
        self._local_spans: dict[str, set[range]] = {}

    def frames(self, pc: int) -> list[SourceFrame]:
        if pc not in self._frames:
            self._frames[pc] = super().frames(pc)
        return self._frames[pc]

    def is_users(self, location: Location) -> bool:
        """Whoever debugs one of the toolkit's own kernels wants to see its headers.

        The compiler gives some of an inlined call's instructions a line of the code around it.
        """
        if self.image.locations[0].source.is_toolkit:
            return True
        if call := location.expansion:
            is_borrowed = any(x[:2] == location[:2] for x in expansions_of(call.at))
            if is_borrowed or call in self._toolkit_calls:
                return False
        return not location.source.is_toolkit

    @functools.cached_property
    def _toolkit_calls(self) -> set[Expansion | None]:
        lines = (at for location in set(self.image.locations) for at in expansions_of(location))
        return {at.expansion for at in lines if at.source.is_toolkit}

    def user_location(self, pcs: Iterable[int]) -> Location | None:
        """Of a position and its open calls, the innermost line that is the user's."""
        lines = (at for pc in pcs for at in expansions_of(self.image.locations[pc]))
        return next(filter(self.is_users, lines), None)

    def user_frame(self, pc: int) -> SourceFrame:
        frames = self.frames(pc)
        return next((x for x in frames if self.is_users(x.location)), frames[0])

    @functools.cached_property
    def has_lines(self) -> bool:
        """False for PTX that has no `.loc`, which is its own source."""
        return self.image.locations[0].source.is_compiled

    @functools.cached_property
    def has_locals(self) -> bool:
        """Whether it was compiled with -G. Other code has one scope in each function."""
        infos = (x.body.cuda and x.body.cuda.debug for x in self.image.placements)
        # Triton gives each inlined call a scope, but records no variable.
        return not self.image.is_triton and any(
            info.is_debug_build
            or len(info.scopes) > 1
            or any(x.places and index for x in info.scopes[0].variables)
            for index, info in enumerate(infos)
            if info and info.scopes
        )

    @property
    def lacks_locals(self) -> bool:
        """Whether the source may have variables of which there is no record."""
        return self.has_lines and not self.has_locals

    @functools.cached_property
    def own_statics(self) -> dict[str, VariableInScope]:
        """Without those that the compiler has added, such as the text of an `assert`."""
        return {
            name: x for name, x in self.statics.items() if not name.startswith(("_Z", "__", "$"))
        }

    def body_pcs(self, pc: int) -> range:
        placement = self.image.placement_at(pc)
        return range(placement.start, placement.start + len(placement.body.instructions) + 1)

    def holders(self, pc: int) -> dict[int, list[Holder]]:
        """By key, the user's variables in the body around `pc`. A caller's come first.

        Code goes on reading a register after its variable has been copied to another.
        """
        pcs = self.body_pcs(pc)
        if pcs.start not in self._holders:
            found = self._holders[pcs.start] = {}
            for frame in self._user_frames(pcs):
                _add_holders(found, frame)
        return self._holders[pcs.start]

    def _user_frames(self, pcs: range) -> Iterator[SourceFrame]:
        for pc in pcs if self.has_locals else ():
            frames = self.frames(pc) if self.user_location([pc]) else []
            yield from (frame for frame in reversed(frames) if self.is_users(frame.location))

    def is_users_byte(self, array: str, offset: int) -> bool:
        """Whether a byte of a local array is in one of the user's variables."""
        if array not in self._local_spans:
            owner = next(x for x in self.image.placements if array in x.frame)
            self._local_spans[array] = {
                range(place.offset, place.offset + variable.type.size)
                for frame in self._user_frames(self.body_pcs(owner.start))
                for variable in frame.variables
                for place, _ in variable.pieces
                if (place.kind, place.name) == ("local", array)
            }
        return any(offset in span for span in self._local_spans[array])


def _add_holders(found: dict[int, list[Holder]], frame: SourceFrame) -> None:
    for variable in frame.variables:
        for place, key in variable.pieces:
            if key is not None and place.kind == "register":
                known, type_ = found.setdefault(key, []), variable.type
                if not any(x[:2] == (frame.function, variable.name) for x in known):
                    size = min(place.size or type_.size, type_.size)
                    path, part, _ = type_.part_at(place.first_byte, size)
                    names = frame.function, variable.name, variable.name + path
                    known.append(Holder(*names, part, variable.is_parameter))


class PtxScopes(Scopes):
    """Registers go by their names in PTX. Those that the translation added are hidden."""

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self._spelled: dict[int, dict[str, int]] = {}
        for placement in image.placements:
            keys, table = super().own(placement.start), dict[str, int]()
            for variable in (x for x in placement.body.variables if x.spelling):
                # Inner braces may declare a name again.
                name = variable.name if variable.spelling in table else variable.spelling
                table[name] = keys[variable.name]
            self._spelled[placement.start] = table

    def spelled(self, pc: int) -> dict[str, int]:
        """The registers that the PTX function around `pc` declares."""
        return self._spelled[self._image.placement_at(pc).start]

    def own(self, pc: int) -> dict[str, int]:
        return super().own(pc) | self.spelled(pc)

    def visible(self, pc: int) -> list[int]:
        return list(self.spelled(pc).values())

    def copies(self, sources: Sequence[int | str], pcs: range) -> set[int]:
        """The registers that nothing but a move from these registers or parameters writes."""
        found: set[int | str] = set(sources)
        for pc in pcs:
            instruction = self._image.code[pc]
            if instruction.opcode.name in ("mov", "bitcast") and (written := instruction.written()):
                key, operand = key_of(written[0]), instruction.operands[-1]
                is_copy = isinstance(operand, ScalarName) and operand.name in found
                is_copy |= any(pc in self.use_of(x).readers for x in found if isinstance(x, int))
                if is_copy and self.use_of(key).writers == {pc}:
                    found.add(key)
        return {key for key in found if isinstance(key, int)}
