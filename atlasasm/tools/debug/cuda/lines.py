"""Where the lines and functions of CUDA C++ and PTX start, which is where a debugger stops."""

import functools
import re
from collections.abc import Hashable, Iterable, Iterator

from atlasasm.isa.cuda_lines import brief_name
from atlasasm.isa.cuda_names import matching_kernels
from atlasasm.isa.image import Placement
from atlasasm.isa.operands import Indirect, Register
from atlasasm.isa.source_scopes import VariableInScope
from atlasasm.runtime.errors import suggestion
from atlasasm.support.diagnostics import Location, SourceFile, expansions_of
from atlasasm.tools.debug.cuda.variables import CudaVariables, PtxScopes
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.locations import LocationResolver

_ENDS = ("bra", "ret", "exit", "trap")
_FRAME = ("%SP", "%SPL")  # the registers in which NVVM keeps the address of a frame


class CudaLocations(LocationResolver):
    """A site is a pc, with the depth of inlined calls at which its line or function is."""

    def __init__(self, variables: CudaVariables, scopes: PtxScopes) -> None:
        super().__init__(variables.image)
        self._variables, self._scopes = variables, scopes
        self._keys: dict[Hashable, int] = {}
        self._chains: dict[Location, tuple[int, ...]] = {}
        self._starts: dict[int, list[int]] = {}  # the depths at which a pc starts a line
        self._entries = {x.start: self._after_prologue(x) for x in self._image.placements}
        self.kernel_start = self._entries[0]
        for placement in self._image.placements:
            self._find_starts(placement)

    def steps_by_line(self, pc: int) -> bool:
        return True

    def starts_line(self, pc: int) -> bool:
        return pc in self._starts

    def is_in_prologue(self, pc: int) -> bool:
        return pc < self._entries[self._image.placement_at(pc).start]

    def inline_depth(self, pc: int) -> int:
        return len(self._chain(pc)) - 1

    def line_depth(self, pc: int) -> int:
        """In optimised code, a line may begin inside a call that it inlines."""
        return self._starts[pc][0] if pc in self._starts else self.inline_depth(pc)

    def is_shown(self, pc: int) -> bool:
        return self._variables.user_location([pc]) is not None

    def _outermost_first(self, pc: int) -> list[Location]:
        return [*expansions_of(self._image.locations[pc])][::-1]

    def _chain(self, pc: int) -> tuple[int, ...]:
        """A number for the line at each depth. Each inlined copy of a line has its own."""
        location, keys = self._image.locations[pc], self._keys
        if location not in self._chains:
            lines = ((x.source.name, x.line, x.expansion) for x in self._outermost_first(pc))
            self._chains[location] = tuple(keys.setdefault(line, len(keys)) for line in lines)
        return self._chains[location]

    def _after_prologue(self, placement: Placement) -> int:
        """The first pc at which the function has taken its arguments."""
        code, start = self._image.code, placement.start
        head, end = self._chain(start), start + len(placement.body.instructions)
        pc = start
        while pc < end and self._chain(pc) == head and code[pc].opcode.name not in _ENDS:
            pc += 1
        if self._chain(pc) != head and pc < end:
            return pc
        # Its first statement is on the line of its name.
        parameters = [x for x in self._variables.frames(pc)[-1].variables if x.is_parameter]
        keys = (key for x in parameters for _, key in x.pieces if key is not None)
        taken = [min(self._scopes.use_of(key).writers, default=start) + 1 for key in keys]
        taken += (store + 1 for store in self._first_stores(parameters, range(start, pc)))
        return min(max(taken, default=start), pc)

    def _first_stores(self, variables: Iterable[VariableInScope], pcs: range) -> Iterator[int]:
        """Those that put variables in the frame: structs, and any whose address is taken."""
        unset = {
            place.offset + byte
            for variable in variables
            for place, _ in variable.pieces
            if place.kind == "local"
            for byte in range(place.size or variable.type.size)
        }
        for pc in pcs if unset else ():
            instruction = self._image.code[pc]
            if not isinstance(at := instruction.memory, Indirect) or at.index:
                continue
            if isinstance(at.base, Register) and self._scopes.name_of(at.base.index, pc) in _FRAME:
                if instruction.opcode.name != "st":
                    return
                if at.displacement in unset:
                    assert instruction.type
                    unset -= {at.displacement + byte for byte in range(instruction.type.size)}
                    yield pc

    def _find_starts(self, placement: Placement) -> None:
        """A line starts where a lane comes to it from another, but only once in straight code.

        So a statement of several lines does not bounce. Optimised code interleaves its lines, so
        there a line starts only once on a path, until that comes to the head of a loop.
        """
        image, entry = self._image, self._entries[placement.start]
        code, pcs = image.code, self._variables.body_pcs(placement.start)
        sources: dict[int, list[int]] = {pc: [] for pc in pcs}
        for pc in pcs[:-1]:
            if code[pc].opcode.name.startswith("bra"):
                sources[image.targets[pc]].append(pc)
            if code[pc].falls_through:
                sources[pc + 1].append(pc)
        # Every `ret` goes to the same few instructions, which have the line of the last.
        stop = placement.start + placement.body.labels.get("end", len(pcs) - 1)
        seen: dict[int, int] = {}  # lines, with their depths
        after: dict[int, dict[int, int]] = {}
        for pc in range(entry, max(min(stop, pcs[-1]), entry + 1)):
            chain, is_jump = self._chain(pc), code[pc].opcode.name == "bra"
            if pc == entry or sources[pc] != [pc - 1] or code[pc - 1].guard:
                seen = {}
                if self._variables.lacks_locals and (
                    ways := [after.get(x, {}) for x in sources[pc]]
                ):
                    seen = {k: x for k, x in ways[0].items() if all(k in way for way in ways)}
            before = [()] if pc == entry else [self._chain(x) for x in sources[pc]]
            new = [key for key in chain if key not in seen and any(key not in x for x in before)]
            lines = self._outermost_first(pc) if new else []
            if depths := [d for d in map(chain.index, new) if self._variables.is_users(lines[d])]:
                self._starts[pc] = depths
            # Without optimisation, a jump leads into each inlined call.
            if is_jump and not self._variables.lacks_locals:
                seen = {key: x for key, x in seen.items() if x < len(chain)}
            if added := {
                key: chain.index(key) for key in (new if is_jump else chain) if key not in seen
            }:
                seen = seen | added
            after[pc] = seen
        self._drop_jumps([pc for pc in pcs if pc in self._starts])

    def _drop_jumps(self, starts: list[int]) -> None:
        """The compiler joins branches by moves and a jump, to which it gives some nearby line.

        Those are a start only if their line has no other, as with `x = 2;` or `break;`.
        """
        jumps = [pc for pc in starts if self._only_jumps(pc)]
        lines = {self._chain(pc) for pc in set(starts).difference(jumps)}
        for pc in jumps:
            if self._chain(pc) in lines:
                del self._starts[pc]
            lines.add(self._chain(pc))

    def _only_jumps(self, start: int) -> bool:
        """Whether the line ends after some moves, or after a jump that leaves it or starts it."""
        code, chain, pc = self._image.code, self._chain(start), start
        while code[pc].opcode.name in ("mov", "mov.pred") and self._chain(pc + 1) == chain:
            pc += 1
        if code[pc].opcode.name != "bra" or code[pc].guard:
            return code[pc].opcode.name == "mov" and self.inline_depth(pc + 1) < len(chain)
        target = self._image.targets[pc]
        if self._chain(target) == chain:
            return target in self._starts
        return self._chain(target)[: len(chain)] != chain  # it is no inlined call

    def default_source(self, scope_pc: int) -> SourceFile:
        location = self._variables.user_location([scope_pc, 0])
        return (location or self._image.locations[0]).source

    def resolve(self, text: str, scope_pc: int) -> list[int]:
        return list(self.sites(text, scope_pc))

    def sites(self, text: str, scope_pc: int) -> dict[int, int | None]:
        if named := self.line_of(text, scope_pc):
            return dict(self._line_sites(*named))
        name = text.strip("'\"").removeprefix("@")
        if found := dict(self._function_sites(name)):
            return dict(sorted(found.items()))
        label = re.sub(r"\W", "_", name)  # `$L__BB0_2` is `_L__BB0_2` in the translation
        if text.startswith("*") or label in self.labels(scope_pc):
            return dict.fromkeys(super().resolve(text if text[0] == "*" else label, scope_pc))
        hint = suggestion(name, self.functions()) or "a location is LINE, FILE:LINE or a function"
        raise DebugError(f"the kernel calls no function {name}", hint)

    def _line_sites(self, source: SourceFile, number: int) -> Iterator[tuple[int, int]]:
        """Code that is not optimised has one for each copy, so that a `for` is hit just once."""
        lines: dict[int, list[tuple[int, int]]] = {}
        for pc in range(len(self._image.code)):
            for depth in self._starts.get(pc, ()) if not source.is_toolkit else self._new_at(pc):
                if (at := self._outermost_first(pc)[depth]).source.name == source.name:
                    lines.setdefault(at.line, []).append((pc, depth))
        found = min((line for line in lines if line >= number), default=None)
        if found is None or not number:
            raise DebugError(f"the kernel has no code at or after line {number} of {source.name}")
        copies: set[Hashable] = set()
        for pc, depth in lines[found]:
            copy = self._image.placement_at(pc).start, self._chain(pc)[depth]
            if (
                copy not in copies
                or not self._variables.has_locals
                or self._is_reentered(pc, depth)
            ):
                yield pc, depth
            copies.add(copy)

    def _new_at(self, pc: int) -> list[int]:
        """The depths at which the line differs from that of the instruction above."""
        before = self._chain(pc - 1) if pc else ()
        return [depth for depth, key in enumerate(self._chain(pc)) if key not in before]

    def _is_reentered(self, pc: int, depth: int) -> bool:
        """Whether an inlined call starts here. Two on one line may have the same location."""
        return self.inline_depth(pc - 1) < depth and self._image.targets.get(pc - 1) == pc

    @functools.cached_property
    def _calls(self) -> list[tuple[str, int, int]]:
        """Each function and each inlined call: its name, and its first site."""
        found = []
        for placement in self._image.placements:
            entry, seen = self._entries[placement.start], set[Hashable]()
            found.append((self._variables.frames(entry)[-1].function, entry, 0))
            for pc in self._variables.body_pcs(entry):
                for depth in self._new_at(pc):
                    call = self._outermost_first(pc)[depth].expansion
                    if call and (call not in seen or self._is_reentered(pc, depth)):
                        seen.add(call)
                        found.append((call.name, pc, depth))
        return found

    def functions(self) -> list[str]:
        """The user's, without template arguments."""
        own = (
            x for x in self._calls if self._variables.is_users(self._outermost_first(x[1])[x[2]])
        )
        return sorted({brief_name(name) for name, _, _ in own})

    def _function_sites(self, wanted: str) -> Iterator[tuple[int, int]]:
        """The name may leave out namespaces and template arguments, or give parameter types."""
        placements = self._image.placements
        for body in matching_kernels((x.body for x in placements), wanted):
            yield next(self._entries[x.start] for x in placements if x.body is body), 0
        tail = "::" + wanted.replace(" ", "").removeprefix("::")
        for name, pc, depth in self._calls:
            if any(f"::{x}".replace(" ", "").endswith(tail) for x in (name, brief_name(name))):
                yield pc, depth
