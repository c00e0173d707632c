"""Gives a quotient, a minimum or a maximum a variable of its own, so that its form stays exact.

Then `i // w * w + i % w` is `i` again, and a guard on a clamped index holds wherever it is used.
"""

from atlasasm.isa.expressions import Exact
from atlasasm.isa.types import Type, value_of
from atlasasm.stream.abstract_values import UNBOUNDED, AffineForm, Case, quotient
from atlasasm.workloads.analysis.constraints import (
    LinearFacts,
    form_of,
    is_exact,
    non_negative,
    variables_of,
)

_MOST_VARIABLES = 96  # a search recurses through them
_NAMED = frozenset(["min", "max", "div", "rem", "shr", "mulhi", "and", "or", "xor"])


def exact_result(
    name: str, facts: LinearFacts, type_: Type, inputs: list[AffineForm]
) -> Case | None:
    """An integer instruction's result, and the facts that define it; or None if it has no rule."""
    name = name.removesuffix(".nofault")
    if name not in _NAMED or not all(map(is_exact, inputs)):
        return None
    if len(facts.variables.slopes) >= _MOST_VARIABLES:
        return None
    a, b = (facts.wrapped(x._replace(minimum=None, maximum=None), type_) for x in inputs)
    if not is_exact(a) or not is_exact(b):
        return None
    if name in ("and", "or", "xor"):  # these need only forms that are congruent
        return _bitwise(name, facts, type_, a, b) or _bitwise(name, facts, type_, b, a)
    if not all(type_.lowest <= end <= type_.highest for x in (a, b) for end in facts.bounds(x)):
        return None
    if name == "min":
        return _minimum(facts, a, b)
    if name == "max":
        where, value = _minimum(facts, a.times(-1), b.times(-1))
        return Case(where, value.times(-1))
    if (number := b.constant) is None:
        return None
    if name == "shr":
        return _floor_divided(facts, a, 1 << int(value_of(number, Type.u32)) % type_.bits)
    if name == "mulhi":
        return _floor_divided(facts, a.times(number), 1 << type_.bits)
    if number <= 0 or facts.bounds(a)[0] < 0:
        return None
    where, value = _floor_divided(facts, a, number)
    return Case(where, value if name == "div" else a.minus(value.times(number)))


def _bitwise(
    name: str, facts: LinearFacts, type_: Type, a: AffineForm, b: AffineForm
) -> Case | None:
    if name != "and":  # without common bits, they add
        low, high = facts.bounds(b)
        span = 1 << high.bit_length()
        is_apart = low >= 0 and not any(x % span for x in (a.low, *a.coeffs))
        return Case(facts, a.plus(b)) if is_apart else None
    if b.constant is None:
        return None
    for mask, keeps_low in ((b.constant & type_.mask, True), (~b.constant & type_.mask, False)):
        if mask & mask + 1 == 0:
            where, value = _floor_divided(facts, a, mask + 1)
            value = value.times(mask + 1)
            return Case(where, a.minus(value) if keeps_low else value)
    return None


def _floor_divided(facts: LinearFacts, value: AffineForm, divisor: int) -> Case:
    # Terms that are multiples of the divisor need no rounding.
    multiples = tuple(0 if x % divisor else x // divisor for x in value.coeffs)
    whole = AffineForm(multiples, 0, 0).shifted(value.low // divisor).times(1)
    rest = value.minus(whole.times(divisor))
    low, high = (end // divisor for end in facts.bounds(rest))
    if low == high:
        return Case(facts, whole.shifted(low))
    slope = quotient(facts.variables.slope(rest.coeffs), divisor)
    named = _variable(facts, ("/", rest[:2], divisor), slope, variables_of(rest))
    remainder = rest.minus(named.times(divisor))
    where = _bounding(_bounding(facts, remainder, 0, divisor - 1), named, low, high)
    return Case(where, whole.plus(named))


def _minimum(facts: LinearFacts, a: AffineForm, b: AffineForm) -> Case:
    behind, ahead = facts.bounds(a.minus(b))
    if ahead <= 0 or behind >= 0:
        return Case(facts, a if ahead <= 0 else b)
    slope = facts.variables.slope((a if ahead <= -behind else b).coeffs)
    named = _variable(facts, ("min", a[:2], b[:2]), slope, variables_of(a) | variables_of(b))
    where = _bounding(_bounding(facts, named.minus(a), -ahead, 0), named.minus(b), behind, 0)
    (a_low, a_high), (b_low, b_high) = facts.bounds(a), facts.bounds(b)
    return Case(_bounding(where, named, min(a_low, b_low), min(a_high, b_high)), named)


def _variable(facts: LinearFacts, definition: object, slope: Exact, sources: int) -> AffineForm:
    return form_of(facts.variables.named(definition, slope, sources))


def _bounding(facts: LinearFacts, value: AffineForm, low: int, high: int) -> LinearFacts:
    margins = value.shifted(-low), value.times(-1).shifted(high)
    return facts.adding(*(non_negative(x) for x in margins if x.high < UNBOUNDED >> 1))
