"""Turns assumptions into the guard: a pure function that tests them all for a run of blocks."""

from collections import defaultdict
from collections.abc import Iterable

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, Function, Op
from atlasasm.compiler.ir.types import BOOL, VOID
from atlasasm.compiler.transforms.value_numbering import ValueNumbering
from atlasasm.compiler.versioning.bounds import HUGE, Assumption, Formula, Path, Symbols
from atlasasm.compiler.versioning.invariants import recomputed
from atlasasm.compiler.versioning.polynomials import Monomial, Polynomial
from atlasasm.isa.types import Type
from atlasasm.support.graphs import reached

# The guard fails on larger numbers, so that its own arithmetic cannot overflow.
_FACTOR_BITS, _VALUE_BITS, _TERM_BITS = 31, 47, 55


class GuardBuilder:
    """The guard's parameter is the number of blocks that follow the first one, along x.

    In its code a block's coordinates are those of the first.
    """

    def __init__(self, symbols: Symbols, further_blocks: Op) -> None:
        self._symbols, self._b = symbols, ValueNumbering(Block())
        self._further_blocks = self._b.append(further_blocks)
        self._copies = {self._further_blocks: self._further_blocks}
        self._products: dict[Monomial, Op] = {}
        self._limits: dict[Op, int] = {}  # how many bits each value may have

    def finish(self, assumptions: Iterable[Assumption], earlier: Function | None) -> Function:
        """The new guard also requires the `earlier` one."""
        b, tests, strongest = self._b, [], _strongest(sorted(assumptions))
        used_symbols = (n for each in strongest for x in each.alternatives for n in x.variables())
        # Formulas may nest too deeply for recursion, but each refers only to earlier symbols.
        for number in sorted(reached(used_symbols, self._symbols_in)):
            self._product((number,))
        for alternatives, path in strongest:
            holds = b.bits(0, BOOL)
            for polynomial in alternatives:
                test = b.compare("ge", self._value(polynomial), 0)
                holds = b.or_(
                    holds, b.bits(1, BOOL) if Assumption((polynomial,)).is_evident else test
                )
            for number, truth in path:
                condition = self._symbols.table[number].source
                assert isinstance(condition, Op)
                holds = b.or_(holds, b.xor(self._copy(condition), truth))
            tests.append(holds)
        tests += (b.compare("lt", b.as_unsigned(x), 1 << bits) for x, bits in self._limits.items())
        if earlier:
            self._copies[earlier.parameters[0]] = self._further_blocks
            tests.append(self._copy(earlier.blocks[0].ops[-1].args[0]))
        # With the tests that no block changes first, a compiler makes those only once.
        changing = _dependent_on_blocks(b.block.ops)
        result = b.op(ops.RETURN, VOID, (b.all_of(sorted(tests, key=changing.__contains__)),))
        used = backward_slice(b.block.ops, [result, self._further_blocks])
        b.block.ops = [op for op in b.block.ops if op in used]
        return Function([b.block])

    def _symbols_in(self, number: int) -> list[int]:
        source = self._symbols.table[number].source
        if not isinstance(source, Formula):
            return []
        return [*source.left.variables(), *source.right.variables()]

    def _limited(self, value: Op, bits: int) -> Op:
        self._limits[value] = min(bits, self._limits.get(value, bits))
        return value

    def _value(self, polynomial: Polynomial) -> Op:
        b = self._b
        total = b.bits(0, Type.i64)
        for monomial, factor in polynomial.terms:
            room = _TERM_BITS - abs(factor).bit_length()
            if monomial:
                total = b.add(
                    total, b.mul(self._limited(self._product(monomial), max(room, 0)), factor)
                )
            elif abs(factor) < 4 * HUGE:
                total = b.add(total, factor)
            else:
                self._limited(b.bits(1), 0)  # which fails
        return total

    def _product(self, monomial: Monomial) -> Op:
        if monomial not in self._products:
            if monomial[1:]:
                factors = (self._product(part) for part in (monomial[:-1], monomial[-1:]))
                value = self._b.mul(*(self._limited(x, _FACTOR_BITS) for x in factors))
            else:
                value = self._symbol(*monomial)
            self._products[monomial] = self._limited(value, _VALUE_BITS)
        return self._products[monomial]

    def _symbol(self, number: int) -> Op:
        b, source = self._b, self._symbols.table[number].source
        if not isinstance(source, Formula):
            assert source
            return b.convert(self._copy(source), Type.i64)
        left, right = self._value(source.left), self._value(source.right)
        if source.kind is not ops.DIV:
            return b.binary(source.kind, left, right)
        pair = b.binary(ops.MAX, left, 0), b.binary(ops.MAX, right, 1)
        return b.bitcast(b.div(*map(b.as_unsigned, pair)), Type.i64)

    def _copy(self, value: Op) -> Op:
        return recomputed(self._b, value, self._copies)


def _strongest(assumptions: Iterable[Assumption]) -> list[Assumption]:
    """Of those that differ only in a constant, the one that implies the others."""
    groups: dict[tuple[tuple[Polynomial, ...], Path], list[Assumption]] = defaultdict(list)
    for each in assumptions:
        shift = each.alternatives[0].constant_term
        groups[tuple(x - shift for x in each.alternatives), each.path].append(each)
    return [min(group, key=lambda x: x.alternatives[0].constant_term) for group in groups.values()]


def _dependent_on_blocks(code: list[Op]) -> set[Op]:
    found: set[Op] = set()
    for op in code:
        if any(x in found or x.kind in (ops.COORDINATE, ops.PARAMETER) for x in op.args):
            found.add(op)
    return found
