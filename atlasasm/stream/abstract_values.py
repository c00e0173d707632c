"""The abstract domain of the stream analysis: affine forms, and facts about their variables.

An integer is an affine function of five variables that locate a lane, plus an interval for
whatever is not affine. Arithmetic is exact, in integers and fractions. The variables are:

- `BLOCK`: the block's index along the streamed axis;
- `REST`: how much of the streamed size lies from that block's start to the end of the stream;
- `LANE` and the next two: the lane's x, y and z in its block.

The analysis of a known launch, in `workloads/analysis/`, adds further variables.
"""

import math
import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple, Self

from atlasasm.isa.expressions import Exact
from atlasasm.isa.types import Type

BLOCK, REST, LANE = 0, 1, 2
Coeffs = tuple[Exact, ...]  # one for each variable. Past the fifth, zeros at the end are left out
Range = tuple[Exact, Exact]

_ZEROS: Coeffs = (0,) * 5
# The coefficients of each variable by itself.
BASIS: tuple[Coeffs, ...] = tuple(tuple(int(a == b) for b in range(5)) for a in range(5))
UNBOUNDED = 1 << 200


def quotient(top: Exact, bottom: Exact) -> Exact:
    """The exact quotient, as an int where possible: fractions are slow."""
    whole, rest = divmod(top, bottom)
    return Fraction(top, bottom) if rest else whole


def trimmed(coeffs: Coeffs) -> Coeffs:
    end = len(coeffs)
    while end > len(BASIS) and not coeffs[end - 1]:
        end -= 1
    return coeffs[:end]


def _sum(a: Coeffs, b: Coeffs) -> Coeffs:
    return trimmed((*map(operator.add, a, b), *a[len(b) :], *b[len(a) :]))


class AffineForm(NamedTuple):
    """`coeffs · variables`, plus an addend that lies in `[low, high]`."""

    coeffs: Coeffs
    low: Exact
    high: Exact
    tainted: bool = False  # whether the addend depends on the streamed size
    imprecise: bool = False  # whether the interval may be far too wide, as after a load
    minimum: Exact | None = None  # a lower bound on the whole value, from a comparison
    maximum: Exact | None = None

    @classmethod
    def of(cls, value: Exact) -> "AffineForm":
        return cls(_ZEROS, value, value)

    @classmethod
    def between(cls, low: Exact, high: Exact, *sources: "AffineForm") -> "AffineForm":
        """A bare interval, for a value that is computed from `sources` in a non-affine way."""
        tainted = any(source.reads_size for source in sources)
        return cls(_ZEROS, low, high, tainted, any(source.imprecise for source in sources))

    @classmethod
    def unknown(cls, type_: Type, *sources: "AffineForm") -> "AffineForm":
        return cls.between(type_.lowest, type_.highest, *sources)._replace(imprecise=True)

    @property
    def reads_size(self) -> bool:
        """Whether the value depends on the streamed size."""
        return self.tainted or bool(self.coeffs[REST])

    @property
    def constant(self) -> int | None:
        """The value, if it is the same for every lane and every streamed size."""
        is_constant = self.low == self.high and not any(self.coeffs) and not self.tainted
        return int(self.low) if is_constant else None

    @property
    def limits(self) -> tuple[Exact | None, Exact | None]:
        """The bounds on the whole value that need no facts."""
        if any(self.coeffs):
            return self.minimum, self.maximum
        low = self.low if self.minimum is None else max(self.low, self.minimum)
        return low, self.high if self.maximum is None else min(self.high, self.maximum)

    def has_same_range(self, other: "AffineForm") -> bool:
        return (self.coeffs, self.low, self.high) == (other.coeffs, other.low, other.high)

    def plus(self, other: "AffineForm") -> "AffineForm":
        (a, c), (b, d) = self.limits, other.limits
        return AffineForm(
            _sum(self.coeffs, other.coeffs),
            self.low + other.low,
            self.high + other.high,
            self.tainted or other.tainted,
            self.imprecise or other.imprecise,
            None if a is None or b is None else a + b,
            None if c is None or d is None else c + d,
        )

    def minus(self, other: "AffineForm") -> "AffineForm":
        return self.plus(other.times(-1))

    def shifted(self, step: Exact) -> "AffineForm":
        return self.plus(AffineForm.of(step)) if step else self

    def times(self, factor: Exact) -> "AffineForm":
        low, high = sorted((self.low * factor, self.high * factor))
        ends = (self.minimum, self.maximum)[:: -1 if factor < 0 else 1]
        least, most = (None if end is None else end * factor for end in ends)
        coeffs = trimmed(tuple(coeff * factor for coeff in self.coeffs))
        return AffineForm(coeffs, low, high, self.tainted, self.imprecise, least, most)

    def floor_divided(self, divisor: int) -> "AffineForm":
        """`divisor` must be positive."""
        coeffs = tuple(quotient(coeff, divisor) for coeff in self.coeffs)
        low, high = quotient(self.low, divisor), quotient(self.high, divisor)
        if _are_integers(coeffs):
            low, high = math.floor(low), math.floor(high)
        else:
            low -= quotient(divisor - 1, divisor)
        least, most = (x if x is None else x // divisor for x in (self.minimum, self.maximum))
        return AffineForm(coeffs, low, high, self.reads_size, self.imprecise, least, most)


class Case(NamedTuple):
    """A value in those lanes for which `facts` hold."""

    facts: "Facts"
    value: AffineForm


class Facts(ABC):
    """What is known of the variables in some lanes."""

    @abstractmethod
    def range_of(self, coeffs: Coeffs) -> Range:
        """Bounds on `coeffs · variables`."""

    @abstractmethod
    def assuming_non_negative(self, value: AffineForm) -> Self | None:
        """The facts in the lanes where `value >= 0`, or None if there are no such lanes."""

    @abstractmethod
    def join(self, other: Self) -> Self:
        """The facts that hold on both of two paths."""

    def tight_range_of(self, coeffs: Coeffs) -> Range:
        return self.range_of(coeffs)

    def block_part(self, coeffs: Coeffs) -> Coeffs:
        """The nearest coefficients that are the same for all the lanes of a block."""
        return *coeffs[:LANE], 0, 0, 0

    def bounds(self, value: AffineForm) -> tuple[int, int]:
        """The least and the greatest that the value can be."""
        low, high = self.tight_range_of(value.coeffs)
        low, high = low + value.low, high + value.high
        low = low if value.minimum is None else max(low, value.minimum)
        high = high if value.maximum is None else min(high, value.maximum)
        return math.ceil(low), math.floor(high)

    def difference_bounds(self, a: AffineForm, b: AffineForm) -> tuple[int, int]:
        """The bounds of a - b. Unlike `bounds(a.minus(b))`, this uses `b.minimum`."""
        low, high = self.bounds(a.minus(b))
        if b.minimum is not None:
            high = min(high, math.floor(self.bounds(a)[1] - b.minimum))
        return low, high

    def rebased(self, value: AffineForm, coeffs: Coeffs) -> AffineForm:
        """The same value with other coefficients. Its interval absorbs the difference."""
        if coeffs == value.coeffs:
            return value
        change = _sum(value.coeffs, tuple(-x for x in coeffs))
        low, high = self.range_of(change)
        low, high = low + value.low, high + value.high
        if _are_integers(coeffs):
            low, high = math.ceil(low), math.floor(high)
        tainted = value.tainted or bool(change[REST])
        return value._replace(coeffs=coeffs, low=low, high=high, tainted=tainted)

    def over_block(self, value: AffineForm) -> AffineForm:
        """The value with one interval for all the lanes of a block."""
        return self.rebased(value, self.block_part(value.coeffs))

    def width(self, value: AffineForm) -> Exact:
        """How much the value can vary within a block. A narrower form is more precise."""
        form = self.over_block(value)
        return form.high - form.low

    def at_most(self, value: AffineForm, limit: AffineForm) -> AffineForm:
        """`value`, narrowed by the knowledge that `value <= limit`."""
        if value.low == value.high:
            return value
        options = []
        for form in (value, self.over_block(value)):
            gap = limit.minus(AffineForm(form.coeffs, 0, 0))
            room = self.bounds(gap)[1] + (not _are_integers(form.coeffs))
            options.append(form._replace(high=max(min(form.high, room), form.low)))
        most = min(self.bounds(value)[1], self.bounds(limit)[1])
        return min(options, key=self.width)._replace(maximum=most)

    def at_least(self, value: AffineForm, limit: AffineForm) -> AffineForm:
        """`value`, narrowed by the knowledge that `value >= limit`."""
        if value.low == value.high:
            return value
        return self.at_most(value.times(-1), limit.times(-1)).times(-1)

    def wrapped(self, value: AffineForm, type_: Type) -> AffineForm:
        """A form that is congruent to `value` in the type, with its midpoint in range."""
        low, high = self.bounds(value)
        if high - low > type_.mask:
            return AffineForm.between(type_.lowest, type_.highest, value)
        wraps = (low + high) // 2 - type_.lowest >> type_.bits
        return value.shifted(-wraps << type_.bits)

    def cases(self, value: AffineForm, type_: Type) -> list[Case]:
        """The exact value in a type: one case, or two if it wraps around in some lanes."""
        value = self.wrapped(value, type_)
        low, high = self.bounds(value)
        if type_.lowest <= low and high <= type_.highest:
            return [Case(self, value)]
        wrap = (1 if low < type_.lowest else -1) << type_.bits
        lowest, highest, found = AffineForm.of(type_.lowest), AffineForm.of(type_.highest), []
        for form in (value, value.shifted(wrap)):
            facts = self.assuming_non_negative(form.minus(lowest))
            if facts := facts and facts.assuming_non_negative(highest.minus(form)):
                form = facts.at_most(facts.at_least(form, lowest), highest)
                found.append(Case(facts, form._replace(tainted=value.reads_size)))
        return found


@dataclass(frozen=True)
class StreamFacts(Facts):
    """The range of each variable, and of the linear combinations that branches have tested."""

    ranges: dict[Coeffs, Range]  # each key is scaled so that its first non-zero coefficient is 1
    pitch: Exact  # the streamed size is `pitch * BLOCK + REST`
    max_size: int  # an upper bound on the streamed size

    def range_of(self, coeffs: Coeffs) -> Range:
        """The range of `coeffs · variables`, from that of each variable, ignoring `max_size`."""
        low: Exact = 0
        high: Exact = 0
        for coeff, unit in zip(coeffs, BASIS, strict=True):
            if coeff:
                first, last = self.ranges[unit][:: 1 if coeff > 0 else -1]
                low, high = low + coeff * first, high + coeff * last
        return low, high

    def tight_range_of(self, coeffs: Coeffs) -> Range:
        low, high = self.range_of(coeffs)
        block, rest = coeffs[:LANE]
        if block or rest:
            # `max_size` confines BLOCK and REST to a triangle, so the extremes are at its corners.
            min_block, min_rest = (self.ranges[unit][0] for unit in BASIS[:LANE])
            spare = max(self.max_size - self.pitch * min_block - min_rest, 0)
            rates = quotient(block, self.pitch), rest, 0
            corner = block * min_block + rest * min_rest
            lane_low, lane_high = self.range_of((0, 0, *coeffs[LANE:]))
            low = max(low, corner + spare * min(rates) + lane_low)
            high = min(high, corner + spare * max(rates) + lane_high)
        if len(self.ranges) > len(BASIS) and any(coeffs):
            key, scale = _normalised(coeffs)
            if key in self.ranges:
                tested_low, tested_high = sorted(scale * end for end in self.ranges[key])
                low, high = max(low, tested_low), min(high, tested_high)
        return low, high

    def assuming_non_negative(self, value: AffineForm) -> Self | None:
        least, most = self.bounds(value)
        if least >= 0 or most < 0 or not any(value.coeffs):
            return self if most >= 0 else None
        # Each constraint says that `factor * (key · variables) >= limit`.
        ranges, coeffs = dict(self.ranges), value.coeffs
        constraints = [(*_normalised(coeffs), -value.high)]
        for index, coeff in enumerate(coeffs):
            if coeff:
                _, others = self.range_of((*coeffs[:index], 0, *coeffs[index + 1 :]))
                constraints.append((BASIS[index], coeff, -value.high - others))
        for key, factor, limit in constraints:
            low, high = ranges.get(key, (-UNBOUNDED, UNBOUNDED))
            end = quotient(limit, factor)
            if key in BASIS and key != BASIS[REST]:  # REST is a fraction if the pitch is
                end = math.ceil(end) if factor > 0 else math.floor(end)
            low, high = (max(low, end), high) if factor > 0 else (low, min(high, end))
            if low > high:
                return None
            ranges[key] = low, high
        return replace(self, ranges=ranges)

    def join(self, other: Self) -> Self:
        if other is self:
            return self
        ranges = {
            key: (min(low, other.ranges[key][0]), max(high, other.ranges[key][1]))
            for key, (low, high) in self.ranges.items()
            if key in other.ranges
        }
        return replace(self, ranges=ranges)

    def widened(self, later: Self, entry: Self) -> Self:
        """Facts that cover both. A range that has changed is that of `entry` again."""
        stable = {key: x for key, x in self.join(later).ranges.items() if x == self.ranges[key]}
        return replace(self, ranges={unit: entry.ranges[unit] for unit in BASIS} | stable)


def _are_integers(coeffs: Coeffs) -> bool:
    return all(coeff.denominator == 1 for coeff in coeffs)


def _normalised(coeffs: Coeffs) -> tuple[Coeffs, Exact]:
    """A key of `Facts.ranges`, and the factor that turns it back into `coeffs`."""
    scale = next(filter(None, coeffs))
    return tuple(coeff and quotient(coeff, scale) for coeff in coeffs), scale


def join_cases(*cases: Case, joined: Facts | None = None) -> AffineForm:
    """One form that covers every case, with the coefficients that make it narrowest.

    `joined` is the join of their facts, if the caller has it.
    """
    if len(cases) == 1:
        return cases[0].value
    own, (lows, highs) = (
        [x.coeffs for _, x in cases],
        zip(*(f.bounds(x) for f, x in cases), strict=True),
    )
    ends = min(lows), max(highs)
    if len(set(own)) == 1:
        return _hull([case.value for case in cases], ends)
    joined = joined or reduce(lambda a, b: a.join(b), (case.facts for case in cases))
    choices = dict.fromkeys((*own, *map(joined.block_part, own)))
    forms = (_hull([facts.rebased(x, coeffs) for facts, x in cases], ends) for coeffs in choices)
    return min(forms, key=joined.width)


def _hull(forms: list[AffineForm], ends: Range) -> AffineForm:
    """The interval hull of forms that have the same coefficients."""
    coeffs, lows, highs, tainted, imprecise, _, _ = zip(*forms, strict=True)
    return AffineForm(coeffs[0], min(lows), max(highs), any(tainted), any(imprecise), *ends)
