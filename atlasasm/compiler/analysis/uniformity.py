"""Uniformity analysis: which values are equal, or step by a constant, across neighbouring lanes."""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from atlasasm.compiler.analysis.linearisation import Linearisation, linearise
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_COORDINATES, Coordinate, ExchangeMode, Variable
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.ir.types import BOOL
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.types import Type


class LaneStride(NamedTuple):
    """Lane l holds `first + l * stride`, wrapping. Nothing is known if `stride` is None.

    `first` is what the operation gives on its operands' firsts, and has `zeros` low zero bits.
    Unless `exact`, this is a prediction that must be tested at run time: that no conversion,
    division or clamp on the way met a boundary within the gang, and that lanes which took
    different branches are still in step.
    """

    stride: int | None
    zeros: int = 0
    exact: bool = True

    @property
    def is_uniform(self) -> bool:
        return self.stride == 0 and self.exact

    @property
    def is_linear(self) -> bool:
        return self.stride is not None and self.exact


VARYING = LaneStride(None)
UNIFORM = LaneStride(0)
_LONGEST_DIVIDED = 8  # with a longer stride, too many gangs would span two rows


class Uniformity:
    """The lane stride of each value and saved variable, and each region's linearisation.

    A lane's coordinate is varying unless `coordinates` has it. `variables` has what is known
    beforehand. Branches on the `agreed` conditions count as uniform, and `divergent` operations
    as varying.

    With `predicts`, strides that are not exact also pass through phis, barriers and more of the
    arithmetic. Code with pointers needs that, since it adds 32-bit indices to them in loops.
    """

    def __init__(
        self,
        regions: list[Region],
        width: int,
        coordinates: Mapping[Coordinate, LaneStride],
        variables: Mapping[Variable, LaneStride],
        agreed: Set[Op] = frozenset(),
        divergent: Set[ops.OpKind] = frozenset(),
        *,
        predicts: bool = False,
    ) -> None:
        self._agreed, self._divergent, self._width = agreed, divergent, width
        self.predicts = predicts
        self._coordinates = dict.fromkeys(LANE_COORDINATES, VARYING) | dict(coordinates)
        self._strides: dict[Op, LaneStride] = {}
        self.variables = dict(variables)
        self.routes: dict[Region, Linearisation] = {}
        self._regions = regions
        self._waiting: set[Op] = set()  # the phis of which only undefined operands are known
        self._changed: set[Op] = set()
        self._settle()

    def vary(self, operations: Iterable[Op]) -> None:
        """Take it that these vary, and work out what follows."""
        self._changed = {op for op in operations if self._strides.get(op) != VARYING}
        if self._changed:
            self._strides |= dict.fromkeys(self._changed, VARYING)
            self._settle()

    def assume(self, op: Op, known: LaneStride) -> None:
        """Take this for an operation that stands in none of the regions."""
        self._strides[op] = known

    def _settle(self) -> None:
        # The analysis is optimistic: a stride only ever gets less exact, so this ends.
        while True:
            for region in self._regions:
                self._visit(region)
            if not self._changed:
                if not (undefined := self._waiting - self._strides.keys()):
                    break
                self._strides |= dict.fromkeys(undefined, UNIFORM)
            self._changed = set()

    @classmethod
    def of(
        cls,
        kernel: KernelIR,
        width: int,
        coordinates: Mapping[Coordinate, LaneStride],
        divergent: Set[ops.OpKind] = frozenset(),
    ) -> "Uniformity":
        variables: dict[Variable, LaneStride] = {}
        for collective in kernel.collectives():
            variables |= {collective.result: UNIFORM} | {collective.operand: VARYING}
        variables |= {variable: VARYING for each in kernel.partitions() for variable in each}
        predicts = kernel.has_pointers and bool(coordinates)
        return cls(
            kernel.regions, width, coordinates, variables, divergent=divergent, predicts=predicts
        )

    def __getitem__(self, op: Op) -> LaneStride:
        return self._strides.get(op) or self._find(op) or UNIFORM

    def _find(self, op: Op) -> LaneStride | None:
        found = self._strides.get(op)
        if found is None and op.kind.is_leaf:
            found = UNIFORM if op.integer is None else LaneStride(0, _low_zeros(op.integer))
            if op.kind is ops.COORDINATE:
                found = self._coordinates.get(op.coordinate, UNIFORM)
            elif op.kind is ops.GANG_LANE:
                found = LaneStride(1, 64)
            self._strides[op] = found
        return found

    def never_wraps(self, op: Op) -> bool:
        """Whether a linear value is known to rise through the gang without overflowing its type."""
        return self._span_bits(self[op]) <= min(self[op].zeros, op.type.bits - op.type.is_signed)

    def _span_bits(self, known: LaneStride) -> int:
        """How many low bits the steps across the gang take up."""
        if known.stride is None or known.stride < 0:
            return 65
        return (known.stride * (self._width - 1)).bit_length()

    def _visit(self, region: Region) -> None:
        route = self.routes[region] = linearise(
            region.blocks, lambda op: self[op].is_uniform or op in self._agreed
        )
        for block in region.blocks:
            for op in block.ops:
                old = self._strides.get(op)
                if old is VARYING and op.kind is not ops.SAVE:
                    continue
                if old and op.kind.is_pure and self._changed.isdisjoint(op.args):
                    continue  # its operands come before it, so none has changed since its turn
                if (new := self._derive(op, block, route)) and (new := _join(old, new)) != old:
                    self._strides[op] = new
                    self._changed.add(op)

    def _derive(self, op: Op, block: Block, route: Linearisation) -> LaneStride | None:
        """None while the operands' strides are still unknown."""
        if op.kind is ops.RESTORE:
            return self.variables.get(op.variable)
        known = [found for arg in op.args if (found := self._find(arg))]
        if op.kind is ops.PHI:
            mixes = route.mixes(block)
            if mixes and not self.predicts:
                return VARYING
            merged = None
            for arg in op.args:
                if arg.kind is not ops.UNDEFINED and (each := self._find(arg)):
                    merged = _join(merged, self._carried(each, mixes=mixes))
            if merged is None and mixes:
                return VARYING
            if merged is None and known:
                self._waiting.add(op)
            return merged
        if len(known) < len(op.args):
            return None
        if op.kind is ops.SAVE:
            saved = _join(self.variables.get(op.variable), self._carried(known[0]))
            self.variables[op.variable] = saved
            return saved
        if op.kind is ops.EXCHANGE and self._width <= WARP_SIZE:
            return UNIFORM if _is_shared(op.exchange.mode, known) else VARYING
        if op.kind is ops.COLLECTIVE:
            return VARYING if op.combination.is_scan else UNIFORM
        if op.kind is ops.LOWEST_ARRAY:
            return UNIFORM
        if op.kind.is_access and any(arg.kind is ops.LOCAL for arg in op.args):
            return VARYING  # each lane has its own copy
        if op.kind.is_divergent or op.kind in self._divergent:
            return VARYING
        if self.predicts and is_counter_or_zero(op) and known[1].stride:
            return LaneStride(known[1].stride, exact=False)
        linear = None
        if not op.type.is_float and VARYING not in known:
            linear = self._linear(op, *known)
            if linear is None and self.predicts and known:
                linear = self._predicted(op, *known)
        if linear and linear.stride is not None:
            half = 1 << (op.type.bits - 1)
            stride = (linear.stride + half) % (2 * half) - half
            exact = linear.exact and all(each.exact for each in known)
            return LaneStride(stride, min(linear.zeros, 64), exact)
        return UNIFORM if all(each.is_uniform for each in known) else VARYING

    def _carried(self, known: LaneStride, *, mixes: bool = False) -> LaneStride:
        """What is left of a stride after a phi or a barrier."""
        if known.exact and not mixes:
            return known
        # A choice between uniform values is there to tell the lanes apart.
        if not self.predicts or known.stride is None or known.is_uniform:
            return VARYING
        return LaneStride(known.stride, exact=False)

    def _predicted(self, op: Op, *known: LaneStride) -> LaneStride | None:
        """The strides that `_linear` leaves out. `GangValues` has the guard for each."""
        is_arithmetic = op.kind.is_cheap or op.kind in (ops.DIV, ops.REM, ops.MULHI)
        if not is_arithmetic or op.type is BOOL or any(arg.type.is_float for arg in op.args):
            return None
        a, b, constant = known[0], known[-1], op.args[-1].integer
        if op.kind is ops.SELECT and not a.is_uniform:
            return None
        if all(each.stride == 0 for each in known):
            return UNIFORM
        span = self._span_bits(a)
        is_short = span < op.type.bits and (a.stride or 0) <= _LONGEST_DIVIDED
        match op.kind:
            case ops.SELECT if known[1].stride == b.stride:
                return _join(known[1], b)
            case ops.SELECT if not known[1].exact and b.is_uniform:  # as after a test for x % 0
                return LaneStride(known[1].stride, exact=False)
            case ops.DIV | ops.REM if b.stride == 0 and is_short:
                return LaneStride(a.stride if op.kind is ops.REM else 0, exact=False)
            # These two make a quotient and a remainder by a power of two that spans a gang.
            case ops.SHR if constant is not None and span <= constant:
                return LaneStride(0, exact=False)
            case ops.AND if constant is not None and _is_high_mask(constant, op.type.mask, span):
                return LaneStride(0, exact=False)
        return None

    def _linear(
        self, op: Op, a: LaneStride = VARYING, b: LaneStride = UNIFORM, *_: LaneStride
    ) -> LaneStride | None:
        """What integer arithmetic makes of strides."""
        if a.stride is None or b.stride is None or op.args[0].type.is_float:
            return None
        constant = op.args[-1].integer
        match op.kind:
            case ops.ADD:
                return LaneStride(a.stride + b.stride, min(a.zeros, b.zeros))
            case ops.SUB:
                return LaneStride(a.stride - b.stride, min(a.zeros, b.zeros))
            case ops.MUL if constant is not None or a.stride == b.stride == 0:
                return LaneStride(a.stride * (constant or 0), a.zeros + b.zeros)
            case ops.SHL if constant is not None:
                return LaneStride(a.stride << constant, a.zeros + constant)
            case ops.SHR if constant is not None and self._span_bits(a) <= min(a.zeros, constant):
                return UNIFORM
            case ops.AND if constant is not None and self._span_bits(a) <= a.zeros:
                steps = (1 << self._span_bits(a)) - 1
                if constant & steps in (0, steps):
                    return LaneStride(a.stride if constant & steps else 0, max(a.zeros, b.zeros))
            case ops.DIV | ops.REM if (a.stride, b.stride) == (1, 0) and not op.type.is_signed:
                # A row and a column from a linear index: most gangs lie within one row.
                return LaneStride(int(op.kind is ops.REM), exact=False)
            case ops.MIN | ops.MAX if (a.stride, b.stride) == (1, 0):
                # An index that is clamped to an edge: most gangs lie away from it.
                return LaneStride(1, exact=False)
            case ops.LT | ops.LE if self._is_one_sided(op, a, b):
                return UNIFORM
            case ops.BITCAST:
                return a
            case ops.CONVERT:
                return self._converted(op, a)
        return None

    def _is_one_sided(self, op: Op, a: LaneStride, b: LaneStride) -> bool:
        """Whether a comparison's bound lies between gangs, as in `lane < 32`."""
        rises_on_left = b.is_uniform
        value, bound = op.args if rises_on_left else op.args[::-1]
        known, limit = (a, b) if rises_on_left else (b, a)
        if not (known.is_linear and limit.is_uniform and self.never_wraps(value)):
            return False
        zeros = limit.zeros
        if (op.kind is ops.LT) != rises_on_left:  # the answer changes just after the bound
            zeros = 0 if bound.integer is None else _low_zeros(bound.integer + 1)
        return self._span_bits(known) <= zeros

    def _converted(self, op: Op, a: LaneStride) -> LaneStride | None:
        source = op.args[0]
        if op.type.bits < source.type.bits or a.stride == 0 or self.never_wraps(source):
            return a
        if abs(a.stride or 0) * self._width >= 1 << (source.type.bits - 1):
            return None
        return a._replace(exact=False)


def is_counter_or_zero(op: Op) -> bool:
    """Whether it is `x if 0 < rounds else 0`, as the next value of a `range` is in Numba.

    Lanes that get the 0 have left the loop before they use it.
    """
    if op.kind is not ops.SELECT or op.args[2].integer != 0 or op.type.bits != 64:
        return False
    test = op.args[0]
    return test.kind is ops.LT and test.args[0].integer == 0 and test.args[1].type is Type.i64


def _is_shared(mode: ExchangeMode, operands: list[LaneStride]) -> bool:
    """Whether an exchange gives all of a warp's active lanes the same result."""
    if mode in (ExchangeMode.ROTATE, ExchangeMode.BUTTERFLY) or not operands[0].is_uniform:
        return False
    return mode not in (ExchangeMode.SHUFFLE, ExchangeMode.MATCH) or operands[-1].is_uniform


def _low_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else 64


def _is_high_mask(value: int, all_ones: int, least_zeros: int) -> bool:
    """Whether its bits are ones, and then at least so many zeros."""
    return least_zeros <= _low_zeros(value) and (value | value - 1) & all_ones == all_ones


def _join(a: LaneStride | None, b: LaneStride) -> LaneStride:
    if a is None or a == b:
        return b
    if a.stride is None or a.stride != b.stride:
        return VARYING
    return LaneStride(a.stride, min(a.zeros, b.zeros), a.exact and b.exact)
