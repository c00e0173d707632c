"""Uses the distances between the offsets of a coarsened lane's accesses."""

from collections import defaultdict, deque

from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.value_numbering import number_values
from atlasasm.compiler.versioning.polynomials import Polynomial
from atlasasm.isa.types import Type

_MOST_TERMS = 12
_NEIGHBOURS = 4  # how many earlier accesses an offset is compared with


class _Sums:
    """64-bit integers as polynomials, modulo 2^64, in the values that are not sums or products."""

    def __init__(self, region: Region) -> None:
        self.atoms: list[Op] = []
        self._known: dict[Op, Polynomial] = {}
        for op in region.ops():
            if op.kind.is_indexing and _is_word(op) and all(map(_is_word, op.args)):
                found = _in_ring(op, self[op.args[0]], self[op.args[-1]])
                if found is not None and len(found.terms) <= _MOST_TERMS:
                    self._known[op] = found.wrapped(64)

    def __getitem__(self, op: Op) -> Polynomial:
        if op not in self._known and op.constant is not None:
            self._known[op] = Polynomial.of(op.constant).wrapped(64)
        elif op not in self._known:
            self._known[op] = Polynomial.variable(len(self.atoms))
            self.atoms.append(op)
        return self._known[op]

    def added(self, b: IRBuilder, total: Op, polynomial: Polynomial) -> Op:
        for monomial, factor in reversed(polynomial.terms):  # so the constant comes last
            term = b.bits(factor)
            for number in monomial:
                term = b.mul(b.convert(self.atoms[number], Type.u64), term)
            total = b.add(total, term)
        return total


def _is_word(op: Op) -> bool:
    return op.type in (Type.u64, Type.i64)


def _in_ring(op: Op, a: Polynomial, b: Polynomial) -> Polynomial | None:
    match op.kind:
        case ops.ADD:
            return a + b
        case ops.SUB:
            return a - b
        case ops.MUL if all(len(x) < _MOST_TERMS // 2 for x, _ in a.terms + b.terms):
            return a * b
        case ops.SHL if (count := op.args[1].constant) is not None:
            return a * (1 << count)
    return a if op.kind is ops.BITCAST else None


def _is_unchecked(op: Op) -> bool:
    return op.kind in (ops.LOAD, ops.STORE) and not (op.conditions or op.is_generic)


def chain_offsets(kernel: KernelIR, options: CompileOptions) -> None:
    """Straight-line strength reduction: each copy's offset is the one before it plus a pitch.

    Two loads that turn out to have one address, as in a stencil's neighbouring rows, become one.
    """
    if kernel.coarsening == 1:
        return
    (region,), strides = kernel.regions, uniformity_in_gang(kernel, options)
    sums = _Sums(region)
    recent: dict[Op, deque[tuple[Polynomial, Op]]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS))
    loaded: dict[object, Op] = {}

    def enter(_b: IRBuilder) -> None:
        recent.clear()
        loaded.clear()

    def rule(b: IRBuilder, op: Op) -> Op | None:
        if op.kind.effect is ops.SideEffect.WRITES:
            loaded.clear()
        if not _is_unchecked(op):
            return None
        base, offset, *data = op.args
        whole = sums[offset]
        if op.kind is ops.LOAD and loaded.setdefault((base, whole, op.type), op) is not op:
            return loaded[base, whole, op.type]
        pitches = [((whole - other).wrapped(64), start) for other, start in reversed(recent[base])]
        for pitch, start in sorted(pitches, key=lambda x: _cost(x[0]))[:1]:
            is_uniform = all(strides[sums.atoms[x]].is_uniform for x in pitch.variables())
            if is_uniform and _cost(pitch) < _cost(whole):
                op.args = base, sums.added(b, start, pitch), *data
        recent[base].append((whole, op.args[1]))
        return None

    rewrite(region, rule, on_entry=enter)
    number_values(kernel, options)
    eliminate_dead_code(kernel, options)


def _cost(polynomial: Polynomial) -> int:
    """Adding a constant is nearly free."""
    return sum(2 if monomial else 1 for monomial, _ in polynomial.terms)
