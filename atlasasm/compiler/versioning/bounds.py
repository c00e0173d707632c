"""Symbolic bounds: proves inequalities for a run of blocks, from tests that a guard can make.

A polynomial's variables are **symbols**. An invariant symbol has one value for the whole run, which
the guard computes and requires to be a natural number. Any other has bounds, which are polynomials
in earlier symbols. To prove `p >= 0`, each of those is replaced by a bound, latest first.
"""

from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.versioning.polynomials import Polynomial

_MOST_ALTERNATIVES = 6
_MOST_TERMS = 12
HUGE = 1 << 60  # the guard fails unless the other terms of a polynomial are below half of it

# Invariant branch conditions, by their symbols, each with the value that leads to some code.
Path = tuple[tuple[int, bool], ...]


class Assumption(NamedTuple):
    """If the path is taken, one of these polynomials in invariant symbols is not negative."""

    alternatives: tuple[Polynomial, ...]
    path: Path = ()

    @property
    def is_evident(self) -> bool:
        """Whether it asks no more than that its symbols are natural numbers."""
        return any(
            x.constant_term >= HUGE // 2 or not x.by_sign()[1].terms for x in self.alternatives
        )


Assumptions = frozenset[Assumption]
NOTHING: Assumptions = frozenset()


class Formula(NamedTuple):
    """The minimum, maximum or quotient of two polynomials in invariant symbols."""

    kind: ops.OpKind
    left: Polynomial
    right: Polynomial


class Limit(NamedTuple):
    """What one of a loop's tests says of its counter."""

    test: Op
    rounds: Polynomial  # so many pass the test
    step: int = 0  # if it is not 0: in those, the counter times this is at most `reach`
    reach: Polynomial = Polynomial()


@dataclass
class Symbol:
    """`source` is the value in the kernel that it stands for, if there is one."""

    source: Op | Formula | None = None
    is_invariant: bool = False
    is_uniform: bool = True  # in a block
    is_loose: bool = False  # its bounds are those of a type, which its values seldom come near
    lows: Sequence[Polynomial] = ()  # each is a bound, so none means that it has none
    highs: Sequence[Polynomial] = ()
    needs: Assumptions = NOTHING  # for its bounds to hold
    limits: Sequence[Limit] = ()  # in place of `highs`, for a loop's counter


class Place(NamedTuple):
    """Where in the kernel a bound is wanted."""

    path: Path = ()
    passed: Set[Op] = frozenset()  # the tests of loops that this round has passed


class Bound(NamedTuple):
    alternatives: tuple[Polynomial, ...]
    needs: Assumptions
    is_loose: bool


class Symbols:
    def __init__(self) -> None:
        self.table: list[Symbol] = []
        self._named: dict[Hashable, Polynomial] = {}

    def add(self, symbol: Symbol) -> Polynomial:
        self.table.append(symbol)
        return Polynomial.variable(len(self.table) - 1)

    def invariant(self, source: Op | Formula) -> Polynomial:
        if source not in self._named:
            self._named[source] = self.add(Symbol(source, is_invariant=True))
        return self._named[source]

    def step(self, condition: Op, truth: bool) -> tuple[int, bool]:
        """A part of a `Path`."""
        return next(self.invariant(condition).variables()), truth

    def require(self, condition: Op, truth: bool, place: Place) -> Assumptions:
        """What gives an invariant condition this value."""
        failing = (*place.path, self.step(condition, not truth))
        return frozenset([Assumption((Polynomial.of(-1),), failing)])

    def of(self, polynomial: Polynomial) -> list[Symbol]:
        return [self.table[number] for number in polynomial.variables()]

    def is_invariant(self, polynomial: Polynomial) -> bool:
        return all(symbol.is_invariant for symbol in self.of(polynomial))

    def is_uniform(self, polynomial: Polynomial) -> bool:
        return all(symbol.is_uniform for symbol in self.of(polynomial))

    def extreme(self, kind: ops.OpKind, candidates: Iterable[Polynomial]) -> Polynomial:
        """The minimum or maximum of invariant polynomials."""
        best, *others = candidates
        for other in others:
            if (excess := (other - best).value) is None:
                best = self._extreme_of(kind, best, other)
            elif (excess < 0) == (kind is ops.MIN):
                best = other
        return best

    def _extreme_of(self, kind: ops.OpKind, a: Polynomial, b: Polynomial) -> Polynomial:
        """No symbol is negative. If the result may be, the symbol is its distance from `a`."""
        are_doubtful = [bool(x.by_sign()[1].terms) for x in (a, b)]
        if not (any if kind is ops.MIN else all)(are_doubtful):
            return self.invariant(Formula(kind, a, b))
        sign = 1 if kind is ops.MAX else -1
        return a + self.invariant(Formula(ops.MAX, (b - a) * sign, Polynomial())) * sign

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """Of invariant polynomials, rounded down and at least 0. The divisor must be positive."""
        if dividend.value is not None and divisor.value:
            return Polynomial.of(max(dividend.value // divisor.value, 0))
        return self.invariant(Formula(ops.DIV, dividend, divisor))

    def prove(self, polynomial: Polynomial, place: Place) -> Assumptions | None:
        """What makes it at least 0, or None if nothing that is likely to hold does."""
        bound = self.lower(polynomial, place)
        possible = tuple(x for x in bound.alternatives if x.value is None or x.value >= 0)
        if any(each.value is not None for each in possible):
            return bound.needs
        assumption = Assumption(possible, place.path)
        is_likely = any(each.by_sign()[0].terms or not each.constant_term for each in possible)
        if not is_likely or (bound.is_loose and not assumption.is_evident):
            return None
        return bound.needs | {assumption}

    def is_certain(self, polynomial: Polynomial, place: Place) -> bool:
        """Whether it is at least 0 wherever its symbols keep within their bounds."""
        values = (each.value for each in self.lower(polynomial, place).alternatives)
        return any(value is not None and value >= 0 for value in values)

    def prove_all(self, polynomials: Iterable[Polynomial], place: Place) -> Assumptions | None:
        needs = NOTHING
        for polynomial in polynomials:
            if (more := self.prove(polynomial, place)) is None:
                return None
            needs |= more
        return needs

    def least(self, polynomial: Polynomial, place: Place) -> Bound:
        """A lower bound with one alternative at most."""
        found = self.lower(polynomial, place)
        if len(found.alternatives) < 2:
            return found
        return found._replace(alternatives=(self.extreme(ops.MAX, found.alternatives),))

    def most(self, polynomial: Polynomial, place: Place) -> Bound:
        """An upper bound with one alternative at most."""
        found = self.lower(-polynomial, place)
        uppers = [-each for each in found.alternatives]
        return found._replace(alternatives=(self.extreme(ops.MIN, uppers),) if uppers else ())

    def lower(self, polynomial: Polynomial, place: Place) -> Bound:
        """Invariant polynomials, none of which is ever greater."""
        pending, done, needs, is_loose = [polynomial], list[Polynomial](), NOTHING, False
        while pending and len(done) < _MOST_ALTERNATIVES:
            each = pending.pop()
            varying = [x for x in each.variables() if not self.table[x].is_invariant]
            if len(each.terms) > _MOST_TERMS:
                continue
            if not varying:
                done.append(each)
                continue
            number = max(varying)
            rest, factor = each.split(number)
            others = sorted({*factor.variables()})
            if number in others:
                continue
            signs = self.prove_all(map(Polynomial.variable, others), place)
            if signs is not None:
                symbol = self.table[number]
                needs, is_loose = needs | signs | symbol.needs, is_loose or symbol.is_loose
                pending += (rest + x for x in self._least_products(number, factor, place)[::-1])
                del pending[:-_MOST_ALTERNATIVES]
        return Bound(tuple(dict.fromkeys(done)), needs, is_loose)

    def _least_products(self, number: int, factor: Polynomial, place: Place) -> list[Polynomial]:
        """Lower bounds of a symbol times a polynomial in natural numbers."""
        symbol, (positive, negative) = self.table[number], factor.by_sign()
        rising = [positive * low for low in symbol.lows] if positive.terms else [positive]
        falling = [negative * high for high in symbol.highs]
        for test, rounds, step, reach in symbol.limits:
            falling.append(negative * (rounds - (test in place.passed)))
            if step and test in place.passed and (share := negative.divided(step)):
                falling.append(share * reach)
        falling = falling if negative.terms else [negative]
        return [low + high for low in rising for high in falling]
