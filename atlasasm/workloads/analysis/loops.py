"""Finds a loop's invariant, in which induction variables are exact forms of its number of rounds.

The first rounds run one by one. They show what each register and each test gains in a round. The
invariant that follows from that is only a guess, which is widened until a round stays within it.
"""

from dataclasses import dataclass, field
from typing import cast

from atlasasm.stream.abstract_states import TRUE, AbstractState, Formula, Name, inequalities
from atlasasm.stream.abstract_values import AffineForm, trimmed
from atlasasm.workloads.analysis.constraints import (
    Constraint,
    LinearFacts,
    coefficient,
    form_of,
    is_exact,
    non_negative,
    variables_of,
)

_MOST_UNROLLED = 32  # rounds, while a constant changes by other than a fixed step
_MANY_ROUNDS = 1 << 24  # a last guess, at which most counters have not wrapped around


def facts_of(state: AbstractState) -> LinearFacts:
    return cast(LinearFacts, state.facts)


@dataclass
class Loop:
    """One run of a loop. The variable `rounds` counts the jumps back to its head."""

    rounds: int
    guesses: list[Constraint]
    is_bounded: bool = True
    _starts: list[AbstractState] = field(default_factory=list)  # of the rounds that ran singly
    _invariant: AbstractState | None = None
    # For each comparison that may end the loop: the difference of its sides, in each such round.
    _margins: dict[tuple[int, int], dict[int, AffineForm]] = field(default_factory=dict)
    _last_test: Formula = TRUE

    @property
    def stage(self) -> int:
        """It differs between the rounds that run singly, and is 0 for all the others."""
        return 0 if self._invariant else len(self._starts)

    def enter(self, state: AbstractState) -> AbstractState:
        """The state at the head, for lanes that come from above."""
        state = _forgetting(state, facts_of(state).variables.functions_of(self.rounds))
        state.facts = facts_of(state).adding((((self.rounds, 1),), 0), (((self.rounds, -1),), 0))
        self._starts.append(state.copy())
        return state

    def note_exit(self, pc: int, state: AbstractState, test: Formula) -> None:
        self._last_test = test
        for number, comparison in enumerate(() if self._invariant else inequalities(test)):
            for _, left, right in state.operand_cases(comparison)[:1]:
                self._margins.setdefault((pc, number), {})[len(self._starts)] = right.minus(left)

    def repeat(self, state: AbstractState) -> AbstractState | None:
        """The state at the head for lanes that jump back, or None if it has been run already."""
        state, before = self._advanced(state), self._invariant
        facts = facts_of(state)
        self.is_bounded &= facts.highest(((self.rounds, 1),)) is not None
        if before:
            kept = facts_of(before).kept_by(facts)
            if kept != before.facts:
                kept = kept.adding(*(x for x in self.guesses if _hold(x, facts, facts_of(before))))
            state = before.widened(state, kept, self._last_test)
            if state == before:
                return None
        elif self._is_worth_unrolling(state):
            self._starts.append(state.copy())
            return state
        else:
            state = self._generalised(state)
        self._invariant = state
        return state.copy()

    def _advanced(self, state: AbstractState) -> AbstractState:
        functions = facts_of(state).variables.functions_of(self.rounds)
        state = _forgetting(state, functions & ~(1 << self.rounds))

        def restated(value: AffineForm) -> AffineForm:
            step = coefficient(value, self.rounds)
            return value._replace(low=value.low - step, high=value.high - step) if step else value

        return state.mapped(restated, facts_of(state).advanced(self.rounds))

    def _is_worth_unrolling(self, state: AbstractState) -> bool:
        if not 2 <= len(self._starts) < _MOST_UNROLLED:
            return len(self._starts) < 2
        for name in state.values:
            a, b, c = (x.value(name).constant for x in (*self._starts[-2:], state))
            if a is not None and b is not None and c is not None and b - a != c - b:
                return True
        return False

    def _generalised(self, state: AbstractState) -> AbstractState:
        """A state for this round and, if all goes on as it has, for the later ones."""
        facts, done, before = facts_of(state), len(self._starts), self._starts[-1]
        rounds = form_of(self.rounds)
        for margins in self._margins.values():
            earlier, latest = margins.get(done - 1), margins.get(done)
            if earlier and latest and (step := _step(earlier, latest)):
                # The margin of the round before, which has not yet changed its sign.
                passed = latest.plus(rounds.shifted(-done).times(step)).times(-1 if step > 0 else 1)
                self.guesses += non_negative(passed), non_negative(passed.shifted(-1))
        self.guesses += non_negative(rounds.shifted(-done)), (((self.rounds, 1),), _MANY_ROUNDS)
        general = facts.without(1 << self.rounds)
        general = general.adding(*(x for x in self.guesses if _hold(x, facts)))
        inductions: dict[Name, AffineForm] = {}
        for name, value in state.values.items():
            if is_exact(value) and (step := _step(before.value(name), value)):
                coeffs = value.plus(rounds.times(step)).coeffs
                inductions[name] = facts.rebased(AffineForm(*value[:3]), coeffs)
        widened = before.widened(state, general, self._last_test)
        widened.values |= inductions
        return widened


def _hold(constraint: Constraint, *facts: LinearFacts) -> bool:
    return all(x.implies(*constraint) for x in facts)


def _step(before: AffineForm, after: AffineForm) -> int:
    is_shift = before.coeffs == after.coeffs and after.low - before.low == after.high - before.high
    return int(after.low - before.low) if is_shift else 0


def _forgetting(state: AbstractState, variables: int) -> AbstractState:
    """The same lanes and values, described without these variables."""
    facts = facts_of(state)

    def without(value: AffineForm) -> AffineForm:
        if not variables_of(value) & variables:
            return value
        kept = tuple(0 if variables >> n & 1 else x for n, x in enumerate(value.coeffs))
        slope = facts.variables.slope(value.coeffs) - facts.variables.slope(kept)
        low, high = facts.bounds(value)
        value = facts.rebased(value, trimmed((kept[0] + slope, *kept[1:])))
        return value._replace(minimum=low, maximum=high)

    return state.mapped(without, facts.without(variables))
