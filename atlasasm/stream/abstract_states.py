"""What registers and predicates can hold at one point of a kernel: narrowing, joining, widening."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from atlasasm.isa.expressions import Exact
from atlasasm.isa.types import Type
from atlasasm.stream.abstract_values import UNBOUNDED, AffineForm, Case, Facts, join_cases

Name = int | str  # a register's number, a special operand's name, or "size" for the streamed size
Term = Name | AffineForm

_MAX_FORMULA_NODES = 32
# Widening moves a growing bound to the loop's own limit, or to the next of these thresholds.
# They leave a counter room to step without wrapping around.
_THRESHOLDS: tuple[Exact, ...] = (0, 1 << 20, 1 << 30, 1 << 62, UNBOUNDED)


class Inequality(NamedTuple):
    """`left + gap <= right`."""

    type: Type
    left: Term
    right: Term
    gap: int


class Connective(NamedTuple):
    """The `and` of its parts, or else their `or`."""

    is_and: bool
    parts: tuple["Formula", ...]


class Opaque(NamedTuple):
    """A condition that the analysis does not follow."""

    tainted: bool  # whether it depends on the streamed size


Formula = Inequality | Connective | Opaque  # what a predicate holds, or a branch tests
TRUE, FALSE = Connective(True, ()), Connective(False, ())


def negated(formula: Formula) -> Formula:
    if isinstance(formula, Inequality):
        return Inequality(formula.type, formula.right, formula.left, 1 - formula.gap)
    if isinstance(formula, Connective):
        return Connective(not formula.is_and, tuple(map(negated, formula.parts)))
    return formula


def _nodes(formula: Formula) -> Iterator[Formula]:
    yield formula
    if isinstance(formula, Connective):
        for part in formula.parts:
            yield from _nodes(part)


def inequalities(formula: Formula) -> list[Inequality]:
    return [node for node in _nodes(formula) if isinstance(node, Inequality)]


def _map_inequalities(formula: Formula, change: Callable[[Inequality], Inequality]) -> Formula:
    if isinstance(formula, Connective):
        return formula._replace(parts=tuple(_map_inequalities(x, change) for x in formula.parts))
    return change(formula) if isinstance(formula, Inequality) else formula


@dataclass
class AbstractState:
    """Each form is congruent to its register's value. A register without one is not yet written."""

    facts: Facts
    values: dict[Name, AffineForm]
    predicates: dict[int, Formula]

    def copy(self, facts: Facts | None = None) -> "AbstractState":
        return AbstractState(facts or self.facts, dict(self.values), dict(self.predicates))

    def value(self, term: Term) -> AffineForm:
        if isinstance(term, AffineForm):
            return term
        return self.values.get(term) or AffineForm.unknown(Type.u64)

    def write(self, name: Name, value: AffineForm, step: int | None = None) -> None:
        """Set a register. Predicates that name it go on referring to its old value.

        If the write only adds the constant `step`, they are restated for the new value instead,
        so that a loop's test still narrows its counter.
        """
        old, facts = self.value(name), self.facts

        def updated(test: Inequality) -> Inequality:
            if name not in (test.left, test.right):
                return test
            if step is not None and test.left != test.right:
                ends = (*facts.bounds(old), *facts.bounds(old.shifted(step)))
                if test.type.lowest <= min(ends) and max(ends) <= test.type.highest:
                    return test._replace(gap=test.gap + (step if test.right == name else -step))
            left, right = (old if term == name else term for term in (test.left, test.right))
            return test._replace(left=left, right=right)

        if name in self.values:
            self.predicates = {n: _map_inequalities(x, updated) for n, x in self.predicates.items()}
        self.values[name] = value

    def set_predicate(self, number: int, formula: Formula) -> None:
        is_too_large = len(list(_nodes(formula))) > _MAX_FORMULA_NODES
        self.predicates[number] = Opaque(self.reads_size(formula)) if is_too_large else formula

    def reads_size(self, formula: Formula) -> bool:
        """Whether the formula could come out differently for another streamed size."""
        for node in _nodes(formula):
            if isinstance(node, Opaque) and node.tainted:
                return True
            if isinstance(node, Inequality) and (
                self.value(node.left).reads_size or self.value(node.right).reads_size
            ):
                for facts, left, right in self.operand_cases(node):
                    low, high = facts.difference_bounds(right, left)
                    if low < node.gap <= high:
                        return True
        return False

    def operand_cases(self, test: Inequality) -> list[tuple[Facts, AffineForm, AffineForm]]:
        """The exact values that the two sides can have together."""
        return [
            (both, left, right)
            for facts, left in self.facts.cases(self.value(test.left), test.type)
            for both, right in facts.cases(self.value(test.right), test.type)
        ]

    def assuming(self, formula: Formula) -> "AbstractState | None":
        """A new state for the lanes in which the formula holds, or None if there are none."""
        if isinstance(formula, Opaque):
            return self.copy()
        if isinstance(formula, Inequality):
            return join(*(self._narrowed(formula, *case) for case in self.operand_cases(formula)))
        if not formula.is_and:
            return join(*map(self.assuming, formula.parts))
        state: AbstractState | None = self.copy()
        for part in formula.parts:
            state = state and state.assuming(part)
        return state

    def _narrowed(
        self, test: Inequality, facts: Facts, left: AffineForm, right: AffineForm
    ) -> "AbstractState | None":
        narrowed = facts.assuming_non_negative(right.minus(left).shifted(-test.gap))
        if narrowed is None or facts.difference_bounds(right, left)[1] < test.gap:
            return None
        state = self.copy(narrowed)
        for term, compared, value in (
            (test.left, left, narrowed.at_most(left, right.shifted(-test.gap))),
            (test.right, right, narrowed.at_least(right, left.shifted(test.gap))),
        ):
            # A special operand may be wider than the comparison's type, which then truncates it.
            if isinstance(term, int) or (
                isinstance(term, str) and compared.has_same_range(self.values[term])
            ):
                state.values[term] = value
        return state

    def mapped(self, change: Callable[[AffineForm], AffineForm], facts: Facts) -> "AbstractState":
        """With each form changed, in predicates too."""

        def changed(test: Inequality) -> Inequality:
            left, right = (change(x) if isinstance(x, AffineForm) else x for x in test[1:3])
            return test._replace(left=left, right=right)

        predicates = {n: _map_inequalities(x, changed) for n, x in self.predicates.items()}
        return AbstractState(facts, {n: change(x) for n, x in self.values.items()}, predicates)

    def widened(self, later: "AbstractState", facts: Facts, loop_test: Formula) -> "AbstractState":
        """A state that covers `later`, loosely enough for a loop to reach a fixed point quickly.

        It has the given facts, and covers this state too if they do.
        """
        values, limits = later.values | self.values, list(_THRESHOLDS)
        for test in inequalities(loop_test):
            for term in (test.left, test.right):
                if (bound := later.value(term)).has_same_range(self.value(term)):  # loop-invariant
                    for end in (bound.low, bound.high):
                        limits += end + 1 - test.gap, end + test.gap - 1
        limits += [-limit for limit in limits]
        for name, old in self.values.items():
            if later.values.get(name, old) != old:
                new = later.facts.rebased(later.values[name], old.coeffs)
                low = old.low if new.low >= old.low else -_next_limit(limits, -new.low)
                high = old.high if new.high <= old.high else _next_limit(limits, new.high)
                imprecise = old.imprecise or new.imprecise or (low, high) != (old.low, old.high)
                tainted = old.tainted or new.tainted
                least, most = later.facts.bounds(later.values[name])
                minimum = None if old.minimum is None or least < old.minimum else old.minimum
                maximum = None if old.maximum is None or most > old.maximum else old.maximum
                values[name] = AffineForm(
                    old.coeffs, low, high, tainted, imprecise, minimum, maximum
                )
        return AbstractState(facts, values, _joined_predicates(self, later))


def _next_limit(limits: Iterable[Exact], end: Exact) -> Exact:
    return min((limit for limit in limits if end <= limit), default=UNBOUNDED)


def join(*states: AbstractState | None) -> AbstractState | None:
    """The state where paths meet. None stands for a path that no lane takes."""
    reachable = list(filter(None, states))
    return reduce(_join_two, reachable) if reachable else None


def _join_two(a: AbstractState, b: AbstractState) -> AbstractState:
    values, facts = b.values | a.values, a.facts.join(b.facts)
    for name, value in b.values.items():
        if value is not values[name] and value != values[name]:
            cases = Case(a.facts, values[name]), Case(b.facts, value)
            values[name] = join_cases(*cases, joined=facts)
    return AbstractState(facts, values, _joined_predicates(a, b))


def _joined_predicates(a: AbstractState, b: AbstractState) -> dict[int, Formula]:
    predicates = b.predicates | a.predicates
    for number, formula in b.predicates.items():
        if formula != predicates[number]:
            predicates[number] = Opaque(a.reads_size(predicates[number]) or b.reads_size(formula))
    return predicates
