"""Polynomials with integer coefficients, whose variables are known by their numbers."""

from collections.abc import Callable, Iterable, Iterator

Monomial = tuple[int, ...]  # the variables that are multiplied, in ascending order


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        totals: dict[Monomial, int] = {}
        for monomial, factor in terms:
            totals[monomial] = totals.get(monomial, 0) + factor
        self.terms = tuple(sorted(term for term in totals.items() if term[1]))

    @classmethod
    def of(cls, value: "Polynomial | int") -> "Polynomial":
        return value if isinstance(value, Polynomial) else cls([((), value)])

    @classmethod
    def variable(cls, number: int) -> "Polynomial":
        return cls([((number,), 1)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __lt__(self, other: "Polynomial") -> bool:
        """An arbitrary order, which keeps generated code reproducible."""
        return self.terms < other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        return Polynomial(self.terms + Polynomial.of(other).terms)

    def __neg__(self) -> "Polynomial":
        return Polynomial((monomial, -factor) for monomial, factor in self.terms)

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        others = Polynomial.of(other).terms
        return Polynomial((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in others)

    @property
    def constant_term(self) -> int:
        return self.terms[0][1] if self.terms and not self.terms[0][0] else 0

    @property
    def value(self) -> int | None:
        """None unless it is a constant."""
        return None if self.terms and self.terms[-1][0] else self.constant_term

    def variables(self) -> Iterator[int]:
        return (number for monomial, _ in self.terms for number in monomial)

    def part(self, has: Callable[[int], bool]) -> "Polynomial":
        """The terms with a variable that passes the test."""
        return Polynomial(term for term in self.terms if any(map(has, term[0])))

    def split(self, number: int) -> tuple["Polynomial", "Polynomial"]:
        """`rest` and `factor`, such that it equals `rest + variable * factor`."""
        rest, factor = [], []
        for monomial, coefficient in self.terms:
            if number in monomial:
                at = monomial.index(number)
                factor.append((monomial[:at] + monomial[at + 1 :], coefficient))
            else:
                rest.append((monomial, coefficient))
        return Polynomial(rest), Polynomial(factor)

    def by_sign(self) -> tuple["Polynomial", "Polynomial"]:
        """The terms with positive coefficients, and those with negative ones."""
        return (
            Polynomial(term for term in self.terms if term[1] > 0),
            Polynomial(term for term in self.terms if term[1] < 0),
        )

    def divided(self, divisor: int) -> "Polynomial | None":
        """None unless the divisor divides each coefficient."""
        if any(factor % divisor for _, factor in self.terms):
            return None
        return Polynomial((monomial, factor // divisor) for monomial, factor in self.terms)

    def wrapped(self, bits: int) -> "Polynomial":
        """The congruent one whose coefficients are signed integers of so many bits."""
        half = 1 << bits - 1
        return Polynomial((x, (factor + half) % (2 * half) - half) for x, factor in self.terms)
