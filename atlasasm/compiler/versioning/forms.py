"""Each integer of a kernel as a polynomial: in coordinates, arguments, loop counters and the rest.

A value is only congruent to its polynomial, so additions and multiplications may wrap. Whatever
widens, divides or compares it must first prove that the polynomial lies within the type.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from atlasasm.compiler.analysis.intervals import whole
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_AXES, LANE_COORDINATES, Coordinate
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.compiler.ir.types import BOOL, ValueType
from atlasasm.compiler.versioning.bounds import HUGE, NOTHING, Assumptions, Place, Symbol, Symbols
from atlasasm.compiler.versioning.invariants import recomputed
from atlasasm.compiler.versioning.polynomials import Polynomial
from atlasasm.isa.types import Type

_MOST_TERMS, _HIGHEST_DEGREE = 10, 4
_SPARE_BITS = 6  # a coefficient with fewer to spare is a hash's, which is meant to wrap
_WIDE_MASK = 1 << 30
_ZERO = Polynomial()
_ALONG_RUN = (Coordinate.BLOCK, Coordinate.BLOCK_X)


class Form(NamedTuple):
    polynomial: Polynomial
    needs: Assumptions = NOTHING


def is_integer(type_: ValueType) -> bool:
    return type_ is not BOOL and not type_.is_float


def difference(kind: ops.OpKind, truth: bool, left: Polynomial, right: Polynomial) -> Polynomial:
    """What is at least 0 exactly when `lt` or `le` of these gives `truth`."""
    margin = right - left - (kind is ops.LT)
    return margin if truth else -margin - 1


class Forms:
    """Derives an operation's form from those of its operands."""

    def __init__(self, kernel: KernelIR) -> None:
        self.symbols, self.further_blocks = Symbols(), Op(ops.PARAMETER, Type.u64)
        # Lanes may load different values from one address, if the kernel has a race.
        self._uniformity = Uniformity.of(kernel, kernel.block_size, {}, divergent={ops.LOAD})
        self._lane_counts = dict(zip(LANE_AXES, kernel.block, strict=True))
        self._lane_counts[Coordinate.LANE] = kernel.block_size
        self._leaves: dict[Op, Form] = {}
        self._invariant: set[Op] = set()
        self.late_steps: set[Op] = set()  # parts of a loop's step that the loop itself computes
        for op in kernel.ops():
            if (
                op.kind.is_lanewise
                and op.kind is not ops.PEEK
                and all(map(self.is_invariant, op.args))
            ):
                self._invariant.add(op)

    def is_invariant(self, op: Op) -> bool:
        """Whether it is the same for a whole run of blocks, so that the guard can compute it."""
        if op.kind is ops.COORDINATE:
            return op.coordinate in (Coordinate.BLOCK_Y, Coordinate.BLOCK_Z)
        return op.kind in (ops.CONST, ops.ARGUMENT) or op in self._invariant

    def _coordinate(self, number: int) -> Coordinate | None:
        source = self.symbols.table[number].source
        return (
            source.coordinate if isinstance(source, Op) and source.kind is ops.COORDINATE else None
        )

    def is_lane(self, number: int) -> bool:
        return self._coordinate(number) in LANE_COORDINATES

    def is_position(self, number: int) -> bool:
        """Whether the symbol is a coordinate of the block."""
        return self._coordinate(number) not in (None, *LANE_COORDINATES)

    def position_in(self, polynomial: Polynomial) -> Polynomial:
        return polynomial.part(self.is_position)

    def is_positional(self, polynomial: Polynomial) -> bool:
        """Whether only coordinates make it vary."""
        table = self.symbols.table
        return all(table[x].is_invariant or self._coordinate(x) for x in polynomial.variables())

    def is_regular(self, polynomial: Polynomial) -> bool:
        """Whether only a lane's coordinates make it vary within a block."""
        table = self.symbols.table
        return all(table[x].is_uniform or self.is_lane(x) for x in polynomial.variables())

    def computed(self, b: IRBuilder, polynomial: Polynomial, counters: Mapping[int, Op]) -> Op:
        """Its value, in 64 bits. What changes least is added first, but the constant last."""
        table, total = self.symbols.table, b.bits(0)

        def rank(number: int) -> tuple[int, int]:
            changes = not table[number].is_invariant
            return changes + self.is_lane(number) + 2 * (number in counters), number

        terms = [(sorted(monomial, key=rank), factor) for monomial, factor in polynomial.terms]
        for numbers, factor in sorted((x for x in terms if x[0]), key=lambda x: rank(x[0][-1])):
            term = b.bits(factor)
            for number in numbers:
                source = counters.get(number) or table[number].source
                assert isinstance(source, Op)
                if source in self.late_steps:
                    source = recomputed(b, source, {})
                term = b.mul(b.convert(source, Type.u64), term)
            total = b.add(total, term)
        return b.add(total, polynomial.constant_term)

    def of_leaf(self, op: Op) -> Form:
        if op not in self._leaves:
            self._leaves[op] = self._leaf(op)
        return self._leaves[op]

    def _leaf(self, op: Op) -> Form:
        if op.constant is not None:
            return Form(Polynomial.of(op.constant).wrapped(op.type.bits))
        if op.kind is not ops.COORDINATE or self.is_invariant(op):
            return self.opaque(op)
        if op.coordinate in _ALONG_RUN:
            first = self.symbols.invariant(op)
            return self.bounded(op, [first], [first + self.symbols.invariant(self.further_blocks)])
        last = self._lane_counts[op.coordinate] - 1
        return self.bounded(op, [_ZERO], [Polynomial.of(last)]) if last else Form(_ZERO)

    def bounded(
        self,
        op: Op,
        lows: Sequence[Polynomial],
        highs: Sequence[Polynomial],
        needs: Assumptions = NOTHING,
        *,
        is_loose: bool = False,
    ) -> Form:
        """A new symbol for the value as its type reads it."""
        symbol = Symbol(op, False, self._uniformity[op].is_uniform, is_loose, lows, highs, needs)
        return Form(self.symbols.add(symbol))

    def opaque(self, op: Op) -> Form:
        if self.is_invariant(op):
            return Form(self.symbols.invariant(op))
        least, most = ([Polynomial.of(end)] for end in whole(op.type))
        return self.bounded(op, least, most, is_loose=True)

    def exact(self, form: Form, type_: ValueType, place: Place) -> Form | None:
        """The form, with what it needs to equal the value, if that is likely."""
        polynomial, (least, most) = form.polynomial, whole(type_)
        if polynomial.value is not None:
            return Form(
                Polynomial.of((polynomial.value - least) % (type_.mask + 1) + least), form.needs
            )
        (monomial, factor), *others = polynomial.terms
        if not others and factor == len(monomial) == 1:
            source = self.symbols.table[monomial[0]].source
            if isinstance(source, Op) and source.type is type_:
                return form
        largest = max(abs(factor) for monomial, factor in polynomial.terms if monomial)
        if type_.bits >= 32 and largest >> type_.bits - _SPARE_BITS:
            return None
        tests = polynomial + min(-least, HUGE), -polynomial + min(most, HUGE)
        needs = self.symbols.prove_all(tests, place)
        return None if needs is None else Form(polynomial, form.needs | needs)

    def derive(self, op: Op, form_of: Callable[[Op], Form], place: Place) -> Form:
        """For an integer operation that is not a phi."""
        if not (
            op.kind.is_lanewise
            and all(is_integer(x.type) for x in op.args[op.kind is ops.SELECT :])
        ):
            return self.opaque(op)
        given = [form_of(arg) for arg in op.args[op.kind is ops.SELECT :]]
        if (ring := self._in_ring(op, given[0].polynomial, given[-1].polynomial)) is not None:
            is_small = len(ring.terms) <= _MOST_TERMS and all(
                len(x) <= _HIGHEST_DEGREE for x, _ in ring.terms
            )
            needs = given[0].needs | given[-1].needs
            return Form(ring.wrapped(op.type.bits), needs) if is_small else self.opaque(op)
        if op.kind is ops.CONVERT:
            return self.exact(given[0], op.args[0].type, place) or self.opaque(op.args[0])
        if op.kind is ops.OR and (total := self._disjoint_sum(given, place)):
            return total
        if self.is_invariant(op):
            return self.opaque(op)
        if op.kind is ops.SELECT:
            if (truth := _usual_truth(op)) is not None and self.is_invariant(op.args[0]):
                polynomial, needs = given[not truth]
                return Form(polynomial, needs | self.symbols.require(op.args[0], truth, place))
            return self.union(op, [(each, place) for each in given])
        a, b = (self.exact(given[at], op.type, place) or self.opaque(op.args[at]) for at in (0, -1))
        return self._nonlinear(op, a, b, place) or self.opaque(op)

    def _in_ring(self, op: Op, a: Polynomial, b: Polynomial) -> Polynomial | None:
        constant = op.args[-1].constant
        match op.kind:
            case ops.ADD:
                return a + b
            case ops.SUB:
                return a - b
            case ops.MUL:
                return a * b
            case ops.SHL if constant is not None:
                return a * (1 << constant)
            case ops.XOR if constant == op.type.mask:
                return -a - 1
            case ops.BITCAST | ops.CONVERT if op.type.bits <= op.args[0].type.bits:
                return a
        return None

    def _disjoint_sum(self, given: list[Form], place: Place) -> Form | None:
        """Compilers write `or` for a sum whose terms share no bit."""
        for high, low in (given, given[::-1]):
            unit = min((x & -x for _, x in high.polynomial.terms), default=1)
            tests = low.polynomial, -low.polynomial + (unit - 1)
            if self.symbols.prove_all(tests, place) == NOTHING:
                return Form(high.polynomial + low.polynomial, high.needs | low.needs)
        return None

    def union(self, op: Op, choices: Sequence[tuple[Form, Place]]) -> Form:
        """A value that is one of several. Their places may lie in loops that it is outside."""
        symbols, needs, is_loose = self.symbols, NOTHING, False
        lows, highs = list[Polynomial](), list[Polynomial]()
        for form, place in choices:
            if not (value := self.exact(form, op.type, place)):
                return self.opaque(op)
            low, high = (
                symbols.least(value.polynomial, place),
                symbols.most(value.polynomial, place),
            )
            if not (low.alternatives and high.alternatives):
                return self.opaque(op)
            lows += low.alternatives
            highs += high.alternatives
            needs |= value.needs | low.needs | high.needs
            is_loose |= low.is_loose or high.is_loose
        ends = [symbols.extreme(ops.MIN, lows)], [symbols.extreme(ops.MAX, highs)]
        return self.bounded(op, *ends, needs, is_loose=is_loose)

    def _nonlinear(self, op: Op, a: Form, b: Form, place: Place) -> Form | None:
        """Both operands are exact."""
        needs, x, y, constant = a.needs | b.needs, a.polynomial, b.polynomial, op.args[-1].integer
        match op.kind:
            case ops.MIN | ops.MAX:
                return self._clamped(op, a, b, place)
            case ops.AND if constant is not None and _is_high_mask(op.args[1]):
                return self.bounded(op, [x - (~constant & op.type.mask)], [x], needs)
            case ops.AND:
                return self._masked(op, a, b, place)
            case ops.REM if (signs := self._naturals(op, place, x, y)) is not None:
                return self.bounded(
                    op, [_ZERO], [y - 1], signs | (needs if op.type.is_signed else b.needs)
                )
            case ops.DIV | ops.SHR if (signs := self._naturals(op, place, x, y)) is not None:
                if op.kind is ops.SHR:
                    if constant is None:
                        return self.bounded(op, [_ZERO], [x], needs | signs)
                    y = Polynomial.of(1 << constant)
                return self._quotient(op, x, y, needs | signs, place)
            case ops.OR | ops.XOR if self._naturals(op, place, x, y) == NOTHING:
                ends = [self.symbols.most(each, place) for each in (x, y)]
                tops = [each.value for end in ends for each in end.alternatives]
                if len(tops) == 2 and None not in tops:
                    top = (1 << max(each or 0 for each in tops).bit_length()) - 1
                    needs |= ends[0].needs | ends[1].needs
                    return self.bounded(op, [_ZERO], [Polynomial.of(top)], needs, is_loose=True)
        return None

    def _naturals(self, op: Op, place: Place, *operands: Polynomial) -> Assumptions | None:
        return self.symbols.prove_all(operands if op.type.is_signed else (), place)

    def _is_loose(self, form: Form) -> bool:
        return any(symbol.is_loose for symbol in self.symbols.of(form.polynomial))

    def _clamped(self, op: Op, a: Form, b: Form, place: Place) -> Form:
        near = [each.polynomial for each in (a, b) if not self._is_loose(each)]
        either = self.union(op, [(a, place), (b, place)])
        (symbol,) = self.symbols.of(either.polynomial)
        if near and op.kind is ops.MIN:
            symbol.highs, symbol.is_loose = near, False
        elif near:
            symbol.lows = near
        symbol.needs |= a.needs | b.needs
        return either

    def _masked(self, op: Op, a: Form, b: Form, place: Place) -> Form | None:
        """The result is at most an operand that is not negative. The mask is the simpler one."""
        mask, other = (a, b) if self.symbols.is_invariant(a.polynomial) else (b, a)
        if (sign := self._naturals(op, place, mask.polynomial)) is None:
            return None
        top, x = mask.polynomial.value, other.polynomial
        if top is not None and not top & top + 1:
            # A wide mask is a conversion, which is not meant to change the value.
            is_wide, needs = top >= _WIDE_MASK, self.symbols.prove_all((x, -x + top), place)
            if needs is not None and (is_wide or not needs):
                return Form(x, other.needs | mask.needs | needs)
            return self.bounded(op, [_ZERO], [mask.polynomial], mask.needs, is_loose=is_wide)
        return self.bounded(op, [_ZERO], [mask.polynomial], mask.needs | sign)

    def _quotient(
        self, op: Op, x: Polynomial, y: Polynomial, needs: Assumptions, place: Place
    ) -> Form | None:
        symbols = self.symbols
        low, high = symbols.least(x, place), symbols.most(x, place)
        if not (symbols.is_invariant(y) and low.alternatives and high.alternatives):
            return None
        least, most = ([symbols.quotient(end.alternatives[0], y)] for end in (low, high))
        needs |= low.needs | high.needs
        return self.bounded(op, least, most, needs, is_loose=high.is_loose)


def _usual_truth(select: Op) -> bool | None:
    """The value of its condition, if that tests for a divisor of -1 or 0 as a division does."""
    test, _, other = select.args
    if test.kind is ops.EQ and test.args[1].integer == -1:
        return False
    is_nonzero = test.kind is ops.NE and test.args[1].integer == 0
    return True if is_nonzero and other.constant == other.type.mask else None


def _is_high_mask(constant: Op) -> bool:
    """Whether its bits are ones and then a few zeros, so that `and` rounds down."""
    cleared = ~constant.number & constant.type.mask
    return not cleared & cleared + 1 and cleared < 1 << constant.type.bits // 2
