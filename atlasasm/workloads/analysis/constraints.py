"""Facts as linear constraints on integer variables, with bounds by Fourier-Motzkin elimination.

A constraint belongs to its last variable. To bound a sum, its last variable is replaced by each of
that variable's limits in turn, so the search always ends.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Self

from atlasasm.isa.expressions import Exact
from atlasasm.isa.types import Type
from atlasasm.stream.abstract_execution import GiveUpError
from atlasasm.stream.abstract_values import (
    BASIS,
    BLOCK,
    UNBOUNDED,
    AffineForm,
    Coeffs,
    Facts,
    Range,
    quotient,
    trimmed,
)

Terms = tuple[tuple[int, int], ...]  # variables in ascending order, with their coefficients
Constraint = tuple[Terms, int]  # the sum is at most the number

_MOST_SEARCHES = 60_000
_MAX_COEFF = 1 << 64  # so that no real bound comes near `UNBOUNDED`


class Variables:
    """Those of one analysis. A set of them is a bit mask."""

    def __init__(self) -> None:
        # About how much each grows from one slab to the next.
        self.slopes: list[Exact] = [*BASIS[BLOCK]]
        # The variables of which each is a function, and itself.
        self.sources = [1 << number for number in range(len(BASIS))]
        self.searches = 0
        self._numbers: dict[object, int] = {}

    def named(self, name: object, slope: Exact = 0, sources: int = 0) -> int:
        if name not in self._numbers:
            self._numbers[name] = number = len(self.slopes)
            self.slopes.append(slope)
            self.sources.append(self.sources_of(sources) | 1 << number)
        return self._numbers[name]

    def sources_of(self, variables: int) -> int:
        found = 0
        for number, sources in enumerate(self.sources):
            found |= sources if variables >> number & 1 else 0
        return found

    def functions_of(self, variable: int) -> int:
        """These include the variable itself."""
        return sum((x >> variable & 1) << number for number, x in enumerate(self.sources))

    def slope(self, coeffs: Coeffs) -> Exact:
        return quotient(sum(a * b for a, b in zip(coeffs, self.slopes, strict=False) if a and b), 1)


def form_of(variable: int) -> AffineForm:
    return AffineForm(trimmed((*(0,) * variable, 1, *(0,) * len(BASIS))), 0, 0)


def coefficient(value: AffineForm, variable: int) -> Exact:
    return value.coeffs[variable] if variable < len(value.coeffs) else 0


def variables_of(value: AffineForm) -> int:
    return sum(1 << number for number, coeff in enumerate(value.coeffs) if coeff)


def renamed(value: AffineForm, forms: Mapping[int, AffineForm]) -> AffineForm:
    """With these forms in the place of some variables."""
    result = AffineForm.between(value.low, value.high)
    for variable, coeff in enumerate(value.coeffs):
        if coeff:
            result = result.plus((forms.get(variable) or form_of(variable)).times(coeff))
    return result


def is_exact(value: AffineForm) -> bool:
    """Whether it is a whole-numbered function of the variables."""
    return value.low == value.high and all(x.denominator == 1 for x in (value.low, *value.coeffs))


def non_negative(value: AffineForm) -> Constraint:
    """What the variables must satisfy for the value to be able to reach 0."""
    terms, scale = _terms_of(value.coeffs)
    return _negated(terms), math.floor(value.high * scale)


def _terms_of(coeffs: Coeffs) -> tuple[Terms, int]:
    """In whole numbers, and the factor that makes them so."""
    used = [(number, coeff) for number, coeff in enumerate(coeffs) if coeff]
    scale = math.lcm(*[coeff.denominator for _, coeff in used])
    return tuple([(number, int(coeff * scale)) for number, coeff in used]), scale


def _negated(terms: Terms) -> Terms:
    return tuple([(number, -coeff) for number, coeff in terms])


def _reduced(terms: Terms) -> tuple[Terms, int]:
    factor = math.gcd(*[coeff for _, coeff in terms])
    return (terms if factor == 1 else tuple([(n, x // factor) for n, x in terms])), factor


def _combined(a: Terms, times_a: int, b: Terms, times_b: int) -> Terms:
    sums = {number: coeff * times_a for number, coeff in a}
    for number, coeff in b:
        sums[number] = sums.get(number, 0) + coeff * times_b
    return tuple(sorted([term for term in sums.items() if term[1]]))


def _mask(terms: Terms) -> int:
    return sum([1 << number for number, _ in terms])


class LinearFacts(Facts):
    """A variable without constraints may be anything. The coefficients of each have no factor."""

    def __init__(self, variables: Variables, levels: tuple[dict[Terms, int], ...] = ()) -> None:
        self.variables = variables
        self._levels = levels  # the constraints of each variable
        # For the first few variables: those that its constraints lead to, and the bounds found.
        self._memos: list[tuple[int, dict[Terms, int | None]]] = []
        self._ranges: dict[Coeffs, Range] = {}

    def __iter__(self) -> Iterator[Constraint]:
        return (constraint for level in self._levels for constraint in level.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LinearFacts) and dict(self) == dict(other)

    __hash__ = object.__hash__

    def range_of(self, coeffs: Coeffs) -> Range:
        found = self._ranges.get(coeffs)
        if found is None:
            terms, scale = _terms_of(coeffs)
            ends = self.highest(_negated(terms)), self.highest(terms)
            below, above = (UNBOUNDED if x is None else quotient(x, scale) for x in ends)
            found = self._ranges[coeffs] = -below, above
        return found

    def block_part(self, coeffs: Coeffs) -> Coeffs:
        return self.variables.slope(coeffs), 0, 0, 0, 0

    def width(self, value: AffineForm) -> Exact:
        return 0 if value.low == value.high else super().width(value)

    def wrapped(self, value: AffineForm, type_: Type) -> AffineForm:
        if not -_MAX_COEFF <= min(value.coeffs) <= max(value.coeffs) <= _MAX_COEFF:
            return AffineForm.unknown(type_)
        return super().wrapped(value, type_)

    def highest(self, terms: Terms) -> int | None:
        """An upper bound on the sum, if there is one."""
        if not terms:
            return 0
        last = terms[-1][0]
        if last >= len(self._levels):
            return None
        while len(self._memos) <= last:
            reach = 1 << (number := len(self._memos))
            for key in self._levels[number]:
                for earlier, _ in key[:-1]:
                    reach |= self._memos[earlier][0]
            self._memos.append((reach, {}))
        found = self._memos[last][1]
        if terms not in found:
            found[terms] = self._search(terms)
        return found[terms]

    def _search(self, terms: Terms) -> int | None:
        self.variables.searches += 1
        if self.variables.searches > _MOST_SEARCHES:
            raise GiveUpError
        reduced, factor = _reduced(terms)
        if factor > 1:
            most = self.highest(reduced)
            return None if most is None else most * factor
        (last, coeff), linked, apart = terms[-1], [], []
        reach = self._memos[last][0]
        for term in reversed(terms):
            if self._memos[term[0]][0] & reach:
                reach |= self._memos[term[0]][0]
                linked.append(term)
            else:
                apart.append(term)
        if apart:  # one search for each axis, and not one for each combination of their limits
            a, b = self.highest(tuple(linked[::-1])), self.highest(tuple(apart[::-1]))
            return None if a is None or b is None else a + b
        bounds = []
        for key, limit in self._levels[last].items():
            if (own := key[-1][1]) * coeff > 0:
                rest = self.highest(_combined(terms, abs(own), key, -abs(coeff)))
                if rest is not None:
                    bounds.append((abs(coeff) * limit + rest) // abs(own))
        return min(bounds, default=None)

    def implies(self, terms: Terms, limit: int) -> bool:
        most = self.highest(terms)
        return most is not None and most <= limit

    def assuming_non_negative(self, value: AffineForm) -> Self | None:
        least, most = self.bounds(value)
        if least >= 0 or most < 0:
            return self if most >= 0 else None
        return self.assuming(*non_negative(value))

    def assuming(self, terms: Terms, limit: int) -> Self | None:
        """With the constraint, and with what it implies for the earlier variables."""
        if self.implies(terms, limit):
            return self
        if self.implies(_negated(terms), -limit - 1):
            return None
        facts: Self | None = self.adding((terms, limit))
        last, coeff = terms[-1]
        for key, other in self._levels[last].items() if last < len(self._levels) else ():
            if facts is not None and (own := key[-1][1]) * coeff < 0:
                rest = _combined(terms, abs(own), key, abs(coeff))
                facts = facts.assuming(rest, abs(own) * limit + abs(coeff) * other)
        return facts

    def adding(self, *constraints: Constraint) -> Self:
        """With constraints that say nothing new of their earlier variables."""
        levels, first = list(self._levels), None
        for given, limit in constraints:
            if not given:
                continue
            (terms, factor), last = _reduced(given), given[-1][0]
            levels += [{}] * (last + 1 - len(levels))
            if limit // factor < levels[last].get(terms, limit // factor + 1):
                levels[last] = levels[last] | {terms: limit // factor}
                first = last if first is None else min(first, last)
        if first is None:
            return self
        facts = type(self)(self.variables, tuple(levels))
        facts._memos = self._memos[:first]
        return facts

    def join(self, other: Self) -> Self:
        if other is self:
            return self
        pairs = [*zip(self._levels, other._levels, strict=False)]
        same = next((number for number, (a, b) in enumerate(pairs) if a != b), len(pairs))
        facts = self._with(self._levels[:same], same)
        for a, b in pairs[same:]:
            facts = facts.adding(*(x for x in a.items() if x in b.items()))
            for terms in sorted(a | b, key=len):
                if a.get(terms) != b.get(terms):
                    here, there = self.highest(terms), other.highest(terms)
                    most = None if here is None or there is None else max(here, there)
                    if most is not None and not facts.implies(terms, most):
                        facts = facts.adding((terms, most))
        return facts

    def kept_by(self, later: Self) -> Self:
        """Without the constraints that the later facts do not imply."""
        levels = [{k: x for k, x in level.items() if later.implies(k, x)} for level in self._levels]
        return self._with(tuple(levels))

    def without(self, variables: int) -> Self:
        if not variables & (1 << len(self._levels)) - 1:
            return self
        first = (variables & -variables).bit_length() - 1
        rest = [
            {k: x for k, x in d.items() if not _mask(k) & variables} for d in self._levels[first:]
        ]
        return self._with((*self._levels[:first], *rest), first)

    def advanced(self, variable: int) -> Self:
        """The facts after the variable has grown by 1."""
        levels = self._levels[variable:]
        rest = [{k: x + dict(k).get(variable, 0) for k, x in level.items()} for level in levels]
        return self._with((*self._levels[:variable], *rest), variable)

    def _with(self, levels: tuple[dict[Terms, int], ...], unchanged: int = 0) -> Self:
        facts = type(self)(self.variables, levels)
        facts._memos = self._memos[:unchanged]
        return facts
