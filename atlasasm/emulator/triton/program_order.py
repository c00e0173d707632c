"""Barriers that make a program's accesses to global memory take effect in the order of its source.

Triton leaves them out, and a GPU's warps mostly stay close enough together. Here one warp may run
to its end before the next starts. They go into Triton's GPU IR, whose control flow is the same for
all of a program's threads.

A barrier can halve a kernel's speed. So each says in a comment for which `Overlap` of the arguments
it is needed, and a launch drops the others.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from atlasasm.emulator.triton.gpu_ir import PARAMETER, GpuIr, Operation
from atlasasm.isa.cuda import TRITON_ORDER_BARRIER

_LOCATION = re.compile(r"loc\(#loc\d*\)$")
_LOOPS = ("scf.for", "scf.while")
_UNIFORM = ("module", "tt.func", "scf.if", *_LOOPS)  # threads run other regions by themselves
_BARRIER = f"bar.sync {TRITON_ORDER_BARRIER}; // for arrays that are "
_BARRIER_IN_PTX = re.compile(f"{_BARRIER}(.*)")


class Overlap(Enum):
    """How the arrays of a launch lie."""

    SEPARATE = "separate"
    SAME = "the same"  # any two that overlap have equal pointers
    SHIFTED = "shifted"


class Extent(NamedTuple):
    """The addresses that an argument can reach, and the one to which it points."""

    start: int
    end: int
    pointer: int


def overlap_of(extents: Iterable[Extent]) -> Overlap:
    found, reached, previous = Overlap.SEPARATE, 0, 0
    for start, end, pointer in sorted(extents):
        if start < reached:
            if pointer != previous:
                return Overlap.SHIFTED
            found = Overlap.SAME
        reached, previous = max(reached, end), pointer
    return found


def with_barriers(ttgir: str) -> str:
    """As inline assembly, so that Triton still places all the barriers that a GPU would have."""
    ir, needs = GpuIr(ttgir), defaultdict[int, list[str]](list)
    for overlap in Overlap:
        for row in _Placement(ir, overlap).rows:
            needs[row].append(overlap.value)
    lines = ir.lines.copy()
    for row, overlaps in needs.items():
        location = "".join(_LOCATION.findall(lines[row]))
        lines[row] = (
            f'tt.elementwise_inline_asm "{_BARRIER}{", ".join(overlaps)}" {{constraints = "=r", '
            f"packed_element = 1 : i32, pure = false}} -> i32 {location}\n{lines[row]}"
        )
    return "\n".join(lines)


def ptx_for(overlap: Overlap, ptx: str) -> str:
    """Without the barriers that such a launch does not need. The lines keep their numbers."""
    return _BARRIER_IN_PTX.sub(lambda match: match[0] * (overlap.value in match[1]), ptx)


class _Access(NamedTuple):
    stores: bool
    parameter: Operation | None = None  # None if it may be to any array
    own_elements: tuple[Operation, object] | None = None


_Accesses = frozenset[_Access]


class _Placement:
    """`rows` are the lines that need a barrier before them."""

    def __init__(self, ir: GpuIr, overlap: Overlap) -> None:
        self._ir, self._overlap, self.rows = ir, overlap, set[int]()
        self._walk(ir.operations, frozenset(), is_in_loop=False)

    def _walk(self, body: list[Operation], pending: _Accesses, is_in_loop: bool) -> _Accesses:
        """`pending` has the accesses since the last barrier. Gives those at the end."""
        at_entry, at_exit = pending, frozenset[_Access]()
        for operation in body:
            name, text = operation.name, operation.text
            if name in _LOOPS:
                pending |= set(self._accesses(operation.body, is_in_loop=True))
                self._walk(operation.body, pending, is_in_loop=True)
            elif name in _UNIFORM:
                before = frozenset() if name == "tt.func" else pending
                pending = before | self._walk(operation.body, before, is_in_loop)
            elif text.startswith("}"):  # `else`, or the `do` of a loop
                at_exit, pending = at_exit | pending, at_entry
            elif text.startswith("^"):  # any other block may branch to this one
                pending = at_entry.union(self._accesses(body, is_in_loop))
            elif name == "gpu.barrier" or text.startswith("ttg.barrier all"):
                pending = frozenset()
            elif accesses := frozenset(self._accesses([operation], is_in_loop)):
                if any(itertools.starmap(self._may_race, itertools.product(pending, accesses))):
                    self.rows.add(operation.row)
                    pending = frozenset()
                pending |= accesses
        return at_exit | pending

    def _accesses(self, body: list[Operation], is_in_loop: bool) -> Iterator[_Access]:
        for operation in body:
            name = operation.name
            if name in ("tt.load", "tt.store") or name.startswith("tt.atomic_"):
                pointer = operation.operands[0]
                own = None if is_in_loop else self._ir.own_elements(pointer)  # a loop changes it
                yield _Access(name != "tt.load", pointer.parameter, own)
            elif name == "tt.call" or "pure = false" in operation.text:
                yield _Access(stores=True)
            yield from self._accesses(operation.body, is_in_loop or name in _LOOPS)

    def _may_race(self, a: _Access, b: _Access) -> bool:
        if not (a.stores or b.stores):
            return False
        if a.own_elements and b.own_elements and a.own_elements[1] == b.own_elements[1]:
            x, y = a.own_elements[0], b.own_elements[0]
            if x is y or (x.name == y.name == PARAMETER and self._overlap is not Overlap.SHIFTED):
                return False
        are_two = a.parameter and b.parameter and a.parameter is not b.parameter
        return not (are_two and self._overlap is Overlap.SEPARATE)
