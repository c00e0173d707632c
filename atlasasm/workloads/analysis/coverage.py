"""Proves that a launch stores to every byte of a buffer.

The stores' offsets must count through the buffer as the digits of a number do. That picks a lane
and a round for each byte. Another run then shows that no such lane can end without storing to it.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import BufferName
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.stream.abstract_execution import ZERO, GiveUpError, Point
from atlasasm.stream.abstract_states import AbstractState, Formula
from atlasasm.stream.abstract_values import UNBOUNDED, AffineForm, Case, Facts
from atlasasm.workloads.analysis.accesses import AccessFinder
from atlasasm.workloads.analysis.constraints import (
    coefficient,
    form_of,
    is_exact,
    non_negative,
    renamed,
)
from atlasasm.workloads.analysis.execution import LaunchExecution
from atlasasm.workloads.analysis.synchronisation import Access

_MOST_STORES = 16  # of one lane in one round
_MOST_STEPS = 20_000  # of all the runs. Beside a longer kernel, clearing a buffer costs nothing


class _Digit(NamedTuple):
    """It adds `stride` times a number below `base`: a variable, or the choice of a store."""

    stride: int
    base: int
    variable: int | None = None


class _Target(NamedTuple):
    """The bytes from `offset`, for all values of the variables that leave no margin negative."""

    offset: AffineForm
    size: int
    margins: list[AffineForm]


def is_covered(
    found: AccessFinder,
    launch: tuple[CheckedKernel, ShapeBinding, Mapping[str, int]],
    buffer: BufferName,
    nbytes: int,
) -> bool:
    """If the launch ends without a fault. Each access that was found to the buffer is a store."""
    kinds: dict[object, list[Access]] = {}
    for store in found.accesses.get(buffer, ()):
        if is_exact(store.offset):
            kinds.setdefault((store.offset.coeffs, store.size), []).append(store)
    for stores in kinds.values():
        targets = _targets(stores, found, nbytes)
        is_quick = 0 < len(targets) * found.steps <= _MOST_STEPS
        if is_quick and all(_StoreProof(*launch).run(found, buffer, x) for x in targets):
            return True
    return False


def _targets(stores: Sequence[Access], found: AccessFinder, nbytes: int) -> list[_Target]:
    """Together they are all the bytes. Empty if these stores' offsets do not suggest any."""
    coeffs, size = stores[0].offset.coeffs, stores[0].size
    used = [variable for variable, coeff in enumerate(coeffs) if coeff]
    if not all(x in found.counts or x in found.counters for x in used):
        return []
    sign = -1 if used and all(coeffs[x] < 0 for x in used) else 1
    starts = sorted({int(x.offset.low) * sign for x in stores})
    digits, ranges = _choices(starts) if len(starts) <= _MOST_STORES else [], list[AffineForm]()
    for variable in {*used, *found.counts}:
        lows, highs = zip(*(x.facts.bounds(form_of(variable)) for x in stores), strict=True)
        last = max(min(max(highs), found.counts.get(variable, UNBOUNDED) - 1), 0)
        # Of the lanes that have one offset, as in `if lane == 0`, it is enough that one stores.
        low, high = (0, last) if variable in used else (max(min(*lows, last), 0),) * 2
        ranges += form_of(variable).shifted(-low), AffineForm.of(high).minus(form_of(variable))
        if variable in used:
            digits.append(_Digit(int(coeffs[variable]) * sign, last + 1, variable))
    groups, targets = _groups(sorted(digits, key=lambda x: x[:2]), size, nbytes), []
    for parts in _expanded(groups) if groups else ():
        offset = functools.reduce(AffineForm.plus, parts)
        ends = (*zip(parts, (end for _, end in groups), strict=True), (offset, nbytes))
        margins = [*ranges, *(AffineForm.of(end - 1).minus(part) for part, end in ends)]
        mirrored = AffineForm.of(nbytes - size).minus(offset)
        targets.append(_Target(offset if sign > 0 else mirrored, size, margins))
    return targets


def _choices(starts: list[int]) -> list[_Digit]:
    """Digits for the constant parts of the offsets, such as `2 * i` and `2 * i + 1` have."""
    digits = []
    while len(starts) > 1:
        stride, count = starts[1] - starts[0], 2
        while count < len(starts) and starts[count] - starts[count - 1] == stride:
            count += 1
        digits.append(_Digit(stride, count))
        starts = starts[::count]
    return digits


def _groups(digits: Sequence[_Digit], size: int, nbytes: int) -> list[tuple[list[_Digit], int]]:
    """Runs of digits that count without a gap, each cut off where the next begins: a row's end."""
    groups, group, unit, reach = [], list[_Digit](), size, size
    for digit in digits:
        if not 0 < digit.stride <= reach or digit.stride % unit:
            return []
        if digit.stride < reach:
            groups.append((group, digit.stride))
            group, unit = [], digit.stride
        group.append(digit)
        reach = digit.stride * digit.base
    return [*groups, (group, nbytes)] if reach >= nbytes else []


def _expanded(groups: Sequence[tuple[list[_Digit], int]]) -> Iterator[tuple[AffineForm, ...]]:
    """What each group adds to the offset, for each choice of a store."""
    sums = []
    for digits, _ in groups:
        parts = [ZERO]
        for stride, count, variable in digits:
            values = map(AffineForm.of, range(count)) if variable is None else [form_of(variable)]
            parts = [part.plus(value.times(stride)) for value in values for part in parts]
        sums.append(parts)
    return itertools.product(*sums)


class _StoreProof(LaunchExecution):
    """Follows the lanes of a target until they have stored to it."""

    def run(self, found: AccessFinder, buffer: BufferName, target: _Target) -> bool:
        state, offset, margins = self._whole_grid(), target.offset, target.margins
        # A new variable stands for the round in which a loop is to store.
        loops = [(x, head) for x, head in found.counters.items() if coefficient(offset, x)]
        wanted = {x: form_of(self.variables.named(("wanted", x))) for x, _ in loops}
        for counter, head in loops:
            rounds = form_of(self.variables.named(("rounds", head)))
            self._guesses[head] = [non_negative(wanted[counter].minus(rounds))]
        self._buffer, self._size, self._offset = buffer, target.size, renamed(offset, wanted)
        try:
            for margin in margins:
                facts = state.facts.assuming_non_negative(renamed(margin, wanted))
                if facts is None:
                    return True
                state.facts = facts
            if any(state.facts.bounds(margin)[0] < 0 for margin in self._margins(state)):
                return False
            self._run(state)
        except (GiveUpError, _MissedError):
            return False
        return True

    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        super()._note_branch(point, state, test, is_taken, is_passed)
        if is_taken and self._image.code[point[-1]].opcode.name == "exit":
            raise _MissedError

    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        instruction = self._image.code[pc]
        if Effect.STORES not in instruction.opcode.effects or not instruction.memory:
            return
        location, *others = [*self._locate(pc, state)] or [None]
        is_whole = instruction.type and instruction.type.size == self._size
        if location and not others and location.array == self._buffer and is_whole:
            state.facts = self._missing(location.offsets)

    def _missing(self, offsets: Sequence[Case]) -> Facts:
        """For the lanes that store elsewhere. Those that are out of bounds end with a fault."""
        gaps = ((facts, offset.minus(self._offset)) for facts, offset in offsets)
        sides = (
            x.assuming_non_negative(gap.times(sign).shifted(-1))
            for x, gap in gaps
            for sign in (1, -1)
        )
        if not (missing := [x for x in sides if x is not None]):
            raise _StoredError
        return functools.reduce(lambda a, b: a.join(b), missing)

    def _visit(self, point: Point, state: AbstractState) -> None:
        with contextlib.suppress(_StoredError):
            super()._visit(point, state)


class _MissedError(Exception):
    """A lane may end without having stored to the target."""


class _StoredError(Exception):
    """Every lane on this path has stored to the target."""
