"""Induction variables: a loop's phis in terms of its counter, and the most rounds that it makes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from atlasasm.compiler.analysis.ranges import implied_conditions
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, Loop, Op
from atlasasm.compiler.versioning.bounds import NOTHING, Assumptions, Limit, Place, Symbol, Symbols
from atlasasm.compiler.versioning.forms import Form, Forms, difference, is_integer
from atlasasm.compiler.versioning.polynomials import Polynomial

_DEPTH = 24  # of the expressions that are followed within a loop


class LoopTest(NamedTuple):
    """The loop goes on only if `comparison` gives `truth`, which is when `margin` is at least 0."""

    block: Block
    comparison: Op
    truth: bool
    margin: Polynomial
    agreement: Assumptions | None  # what makes all lanes of a block fail it in the same round


class CountedLoop:
    """The counter is 0 in the first round. `known` has the forms of values from outside."""

    def __init__(
        self, loop: Loop, forms: Forms, known: Mapping[Op, Form], inside: set[Op], place: Place
    ) -> None:
        self._loop, self._forms, self._known, self._inside = loop, forms, known, inside
        self._symbols: Symbols = forms.symbols
        self._place, self._symbol = place, Symbol(lows=[Polynomial()])
        self._counter = self._symbols.add(self._symbol)
        (self.counter,) = self._counter.variables()
        self._seen: dict[Op, Form] = {}
        phis = [phi for phi in loop.header.phis() if is_integer(phi.type)]
        self.phis = {phi: self._induction(phi) for phi in phis}
        self._seen = dict(self.phis)
        self.tests = [test for each in self._exits() if (test := self._bound(*each))]
        self.late_tests: dict[Polynomial, None] = {}  # see `note_test`

    def note_test(self, margin: Polynomial) -> None:
        """Record it if, for all lanes of a block, it is at least 0 up to some round."""
        room, slope = margin.split(self.counter)
        lanes = room.part(self._forms.is_lane)
        falls = slope.terms and not slope.by_sign()[0].terms and self._symbols.is_invariant(slope)
        sources = [x.source for x in self._symbols.of(margin) if x is not self._symbol]
        is_outside = all(source and source not in self._inside for source in sources)
        if not (falls and is_outside and self._forms.is_regular(room)):
            return
        least = self._symbols.least(lanes, self._place).alternatives
        if least and least[0].value is not None:
            self.late_tests[margin - lanes + least[0]] = None

    def at_most(self, rounds: int) -> Assumptions | None:
        """What makes it end within so many rounds."""
        return self._symbols.prove(-self._counter + rounds, self._place)

    def _form(self, op: Op, depth: int = _DEPTH) -> Form:
        if op.kind.is_leaf:
            return self._forms.of_leaf(op)
        if op not in self._inside:
            return self._known.get(op) or self._forms.opaque(op)
        if op not in self._seen:
            self._seen[op] = (
                self._forms.derive(op, lambda arg: self._form(arg, depth - 1), self._place)
                if depth
                else self._forms.opaque(op)
            )
        return self._seen[op]

    def _is_fixed(self, polynomial: Polynomial) -> bool:
        """Whether it is the same in every round."""
        return all(
            x is not self._symbol and (x.is_invariant or x.source not in self._inside)
            for x in self._symbols.of(polynomial)
        )

    def _induction(self, phi: Op) -> Form:
        start, following = map(self._form, phi.args)
        step = (following.polynomial - self._form(phi).polynomial).wrapped(phi.type.bits)
        if self._is_fixed(step):
            self._forms.late_steps |= self._inside & {x.source for x in self._symbols.of(step)}
            return Form(start.polynomial + step * self._counter, start.needs | following.needs)
        update = phi.args[1]
        falls = update.kind in (ops.SHR, ops.DIV) and update.args[0] is phi
        if falls and not phi.type.is_signed:
            first = self._forms.exact(start, phi.type, self._place)
            if first:
                return self._forms.bounded(phi, [Polynomial()], [first.polynomial], first.needs)
        return self._forms.opaque(phi)

    def _exits(self) -> Iterator[tuple[Block, Op, bool]]:
        """The comparisons that each round must pass, with their blocks and results."""
        loop, block = self._loop, self._loop.latch.dominator
        while block and block in loop:
            stays = [successor in loop for successor in block.successors]
            if block.condition and block.loop is loop and not all(stays):
                for op, truth in implied_conditions(block.condition, stays[0]):
                    if op.kind.is_comparison and is_integer(op.args[0].type):
                        yield block, op, truth
            block = block.dominator

    def _bound(self, block: Block, comparison: Op, truth: bool) -> LoopTest | None:
        """By induction: up to the round in which the margin is negative, no operand wraps."""
        operands = [self._form(arg) for arg in comparison.args]
        left, right = (each.polynomial for each in operands)
        found = self._margin(comparison.kind, truth, left, right)
        if found is None:
            return None
        margin, needs = found
        room, slope = margin.split(self.counter)
        if not (self._is_fixed(room) and self._symbols.is_invariant(slope)):
            return None
        symbol, type_ = self._symbol, comparison.args[0].type
        before = symbol.limits, symbol.needs, symbol.is_loose
        if self._limit(comparison, room, -slope):
            exact = [self._forms.exact(each, type_, self._place) for each in operands]
            if exact[0] and exact[1] and [x.polynomial for x in exact if x] == [left, right]:
                symbol.needs |= needs | exact[0].needs | exact[1].needs
                return LoopTest(block, comparison, truth, margin, self._agreement(room, -slope))
        symbol.limits, symbol.needs, symbol.is_loose = before
        return None

    def _margin(
        self, kind: ops.OpKind, truth: bool, left: Polynomial, right: Polynomial
    ) -> Form | None:
        if kind in (ops.LT, ops.LE):
            return Form(difference(kind, truth, left, right))
        slope = (right - left).split(self.counter)[1].value
        if not slope or truth != (kind is ops.NE):
            return None
        # A test for inequality ends the loop only if the distance comes to exactly 0.
        distance = right - left if slope < 0 else left - right
        start, step = distance.split(self.counter)[0], Polynomial.of(abs(slope))
        tests = [start]
        if not start.divided(abs(slope)):
            if not self._symbols.is_invariant(start):
                return None
            tests.append(self._symbols.quotient(start, step) * step - start)
        needs = self._symbols.prove_all(tests, self._place)
        return None if needs is None else Form(distance - 1, needs)

    def _limit(self, test: Op, room: Polynomial, step: Polynomial) -> bool:
        """Bound the counter by the first round in which `step * counter` exceeds `room`."""
        symbols, symbol, place = self._symbols, self._symbol, self._place
        needs, most = symbols.prove(step - 1, place), symbols.most(room, place)
        if needs is None or not most.alternatives or (most.is_loose and symbol.limits):
            return False
        is_uniform = symbols.is_uniform(room)
        if is_uniform and step.value == 1 and (runs := symbols.prove(room + 1, place)) is not None:
            limit, needs = Limit(test, room + 1), runs
        else:
            rounds = symbols.quotient(most.alternatives[0] + step, step)
            limit, needs = (
                Limit(test, rounds, (step.value or 0) * is_uniform, room),
                needs | most.needs,
            )
        symbol.limits, symbol.needs = [*symbol.limits, limit], symbol.needs | needs
        symbol.is_loose |= most.is_loose
        return True

    def _agreement(self, room: Polynomial, step: Polynomial) -> Assumptions | None:
        """In a grid-stride loop all blocks but one agree. Along a row, all or none would."""
        symbols = self._symbols
        if symbols.is_uniform(room):
            return NOTHING
        least = symbols.least(room, self._place)
        if not least.alternatives or least.is_loose or not self._forms.is_regular(room):
            return None
        slack = (
            symbols.quotient(least.alternatives[0] + step, step) - self._symbol.limits[-1].rounds
        )
        if slack.value is None and not self._forms.position_in(room).terms:
            return None
        needs = symbols.prove(slack, self._place)
        return None if needs is None else needs | least.needs | self._symbol.needs
