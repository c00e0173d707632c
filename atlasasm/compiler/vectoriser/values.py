"""A lane's value across a gang, in whichever form is asked for.

A value with a stride is computed as a scalar, for the gang's first lane, and becomes a vector only
on demand. A boolean also has a form as a mask. Forms that nothing uses are removed as dead code.
"""

from atlasasm.compiler.analysis.intervals import range_of
from atlasasm.compiler.analysis.uniformity import LaneStride, Uniformity, is_counter_or_zero
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_COORDINATES
from atlasasm.compiler.ir.function_builder import VOLATILE
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import BOOL, ValueType, Vector
from atlasasm.compiler.vectoriser.frame import GangPosition, ThreadFrame
from atlasasm.isa.types import Type

_LOGIC = (ops.AND, ops.OR, ops.XOR)
_BOUNDED = (ops.DIV, ops.REM, ops.MIN, ops.MAX, ops.CONVERT, ops.SHR, ops.AND)


def natural_type(frame: ThreadFrame, type_: ValueType, known: LaneStride) -> ValueType:
    """The type of the form in which a value is best kept."""
    if known.is_linear:
        return type_
    return frame.mask_type if type_ is BOOL else frame.vector_type(type_)


class GangValues:
    """Each method takes operations of the lane's code, and gives values of the thread's."""

    def __init__(
        self, frame: ThreadFrame, strides: Uniformity, position: GangPosition, resumed: Op
    ) -> None:
        self.frame, self.strides, self.position, self._resumed = frame, strides, position, resumed
        self._b, self._width = frame.b, frame.width
        self._firsts: dict[Op, Op] = {}
        self._vectors: dict[Op, Op] = {}
        self._masks: dict[Op, Op] = {}
        self._guards: dict[Op, Op] = {}

    def natural_type(self, op: Op) -> ValueType:
        return natural_type(self.frame, op.type, self.strides[op])

    def in_form(self, op: Op, type_: ValueType) -> Op:
        """The value as some `natural_type`."""
        if isinstance(type_, Vector):
            return self.vector(op)
        return self.first(op) if type_ is op.type else self.mask(op)

    def assign(self, op: Op, value: Op) -> None:
        """Record a result: a scalar if the operation is linear, and else a vector or a mask."""
        if self.strides[op].is_linear:
            self._firsts[op] = value
        else:
            (self._vectors if isinstance(value.type, Vector) else self._masks)[op] = value

    def give(self, op: Op, form: str, value: Op) -> None:
        """Record a value that comes from outside, as its "first", "guard", "mask" or "vector"."""
        known = {"first": self._firsts, "guard": self._guards, "mask": self._masks}
        known.get(form, self._vectors)[op] = value

    def test_prediction(self, op: Op, mask: Op | None) -> None:
        """Give a first value and a guard to a vector whose stride is not exact.

        The guard is for the lanes of `mask`. Without one it fails, at no cost.
        """
        b, (stride, _, exact) = self._b, self.strides[op]
        if stride is None or exact:
            return
        if mask is None:
            self._firsts[op], self._guards[op] = b.bits(0, op.type), b.bits(0, BOOL)
            return
        # A lane that will not use the value may hold an undefined one.
        vector = self._vectors[op] = b.op(ops.FREEZE, self.natural_type(op), (self.vector(op),), 0)
        lane = self.frame.lowest_lane(mask)
        held = b.read(op.type, b.index(Spills(self).slot(op), lane, op.type.size))
        self._firsts[op] = b.sub(held, b.mul(b.convert(lane, op.type), stride))
        astray = self.packed(b.compare("ne", vector, self._stepped(op, stride)))
        self._guards[op] = b.compare("eq", b.and_(mask, astray), 0)

    def compute(self, op: Op, mask: Op) -> None:
        """Emit a pure operation, for the lanes of `mask` at least."""
        b, known = self._b, self.strides[op]
        if known.stride and not known.exact and is_counter_or_zero(op):
            test, counter, _ = op.args
            is_chosen = b.compare("eq", b.and_(mask, self.mask(test)), mask)
            self._firsts[op] = self.first(counter)
            self._guards[op] = b.all_of([*self.guards(counter), is_chosen])
        elif known.stride is not None:
            self._firsts[op] = b.op(op.kind, op.type, (*map(self.first, op.args),), op.attribute)
            if known.exact:
                return
            self._guards[op] = b.all_of([*self.guards(*op.args), *self._own_guard(op)])
        if self._compares_strides(op):
            return  # its users each want a different form
        if op.kind in _LOGIC and all(map(self.has_mask, op.args)):
            self._masks[op] = b.binary(op.kind, *map(self.mask, op.args))
        else:
            self._vectors[op] = self._widened(op)

    def _widened(self, op: Op) -> Op:
        if op.kind is ops.CONVERT and op.type.is_float and self._is_exact_in_f64(op.args[0]):
            return self._converted_ramp(op)
        chooses_once = op.kind is ops.SELECT and self.strides[op.args[0]].is_uniform
        args = [self.first(op.args[0])] if chooses_once else []
        args += map(self.vector, op.args[len(args) :])
        return self._b.op(op.kind, self.frame.vector_type(op.type), tuple(args), op.attribute)

    def _is_exact_in_f64(self, op: Op) -> bool:
        """Whether it is a 64-bit integer with a stride, which is small in every lane."""
        known = self.strides[op]
        if op.type.bits < 64 or not (known.is_linear and known.stride):
            return False
        return max(map(abs, (*range_of(op), known.stride * self._width))) < 1 << 52

    def _converted_ramp(self, op: Op) -> Op:
        """Few processors convert a vector of 64-bit integers, so this converts only the first."""
        b, (source,) = self._b, op.args
        first = b.convert(b.bitcast(self.first(source), Type.i64), Type.f64)
        steps = [lane * (self.strides[source].stride or 0) for lane in range(self._width)]
        distances = b.convert(b.constants(steps, Type.i64), Type.f64)
        return b.convert(b.add(b.splat(first, self._width), distances), op.type)

    def first(self, op: Op) -> Op:
        """The first lane's value. The operation must have a stride."""
        match op.kind:
            case ops.CONST | ops.ARGUMENT:
                return op
            case ops.SHARED:
                return self._b.add(self.frame.shared, op.number)
            case ops.LOCAL:
                return self.frame.local_address(op.number, self.position.number)
            case ops.GANG_LANE | ops.UNDEFINED:
                return self._b.bits(0, op.type)
            case ops.RESUMED:
                return self._resumed
            case ops.COORDINATE if op.coordinate in LANE_COORDINATES:
                return self.position.coordinate(op.coordinate, as_vector=False)
            case ops.COORDINATE:
                return self._b.get(self.frame.block_coordinates[op.coordinate])
        return self._firsts[op]

    def vector(self, op: Op) -> Op:
        stride, _, exact = self.strides[op]
        if stride is not None and exact:
            return self._stepped(op, stride)
        if op.kind is ops.COORDINATE:
            return self.position.coordinate(op.coordinate, as_vector=True)
        if op in self._vectors:
            return self._vectors[op]
        return self.spread(self.mask(op)) if self.has_mask(op) else self._widened(op)

    def _stepped(self, op: Op, stride: int) -> Op:
        b = self._b
        firsts = b.splat(self.first(op), self._width)
        steps = [lane * stride for lane in range(self._width)]
        return b.add(firsts, b.constants(steps, op.type)) if stride else firsts

    def mask(self, op: Op) -> Op:
        """The lanes, active or not, in which a boolean holds."""
        if self.strides[op].is_uniform:
            return self._b.select(self.first(op), self.frame.all_lanes, 0)
        if op in self._masks:
            return self._masks[op]
        if self.has_mask(op):
            return self.frame.as_mask(self._counted_mask(op))
        return self.packed(self.vector(op))

    def spread(self, mask: Op) -> Op:
        if mask.kind is ops.TO_MASK:
            return mask.args[0]
        return self._b.op(ops.FROM_MASK, self.frame.vector_type(BOOL), (mask,))

    def packed(self, booleans: Op) -> Op:
        return self._b.op(ops.TO_MASK, self.frame.mask_type, (booleans,))

    def covers(self, holding: Op, mask: Op) -> Op:
        """Whether the first mask has every lane of the second."""
        b, is_full = self._b, mask is self.frame.all_lanes
        if holding.kind is ops.TO_MASK and (is_full or mask.kind is ops.TO_MASK):
            failing = b.not_(self.spread(holding))
            failing = failing if is_full else b.and_(failing, self.spread(mask))
            return b.compare("eq", self.packed(failing), 0)
        return b.compare("eq", b.and_(mask, holding), mask)

    def write_own(self, address: Op, vector: Op, mask: Op) -> None:
        """Write some lanes to memory that only this thread uses, by writing the rest back."""
        # Were the read not volatile, LLVM would make this a masked store, which is much slower.
        old = self._b.read(vector.type, address, VOLATILE)
        self._b.write(address, self._b.select(self.spread(mask), vector, old))

    def guards(self, *values: Op) -> list[Op]:
        """What must hold for these values to keep to their strides in this gang."""
        return [self._guards[op] for op in values if op in self._guards]

    def is_decided_at_ends(self, condition: Op) -> bool:
        """Whether `holds_throughout` can test it."""
        if self.strides[condition].is_uniform:
            return True
        if condition.kind is not ops.LT or not self._compares_strides(condition):
            return False
        value, limit = condition.args
        span = abs(self.strides[value].stride or 0) * self._width
        is_short = span <= value.type.mask
        return self.strides[limit].is_uniform and not value.type.is_signed and is_short

    def holds_throughout(self, condition: Op) -> Op:
        """A scalar test that implies the condition in every lane of the gang, active or not."""
        if self.strides[condition].is_uniform:
            return self.first(condition)
        b, (value, limit) = self._b, condition.args
        span = (self.strides[value].stride or 0) * (self._width - 1)
        least = b.add(self.first(value), min(span, 0))
        room = b.saturating_sub(self.first(limit), abs(span))
        return b.all_of([b.compare("lt", least, room), *self.guards(value)])

    def holds_between(self, condition: Op, lowest: Op, highest: Op) -> Op:
        """The same for the lanes from `lowest` to `highest`, if the value does not fall."""
        if self.strides[condition].is_uniform:
            return self.first(condition)
        b, (value, limit) = self._b, condition.args
        least, most = self.in_lane(value, lowest), self.in_lane(value, highest)
        tests = b.compare("le", least, most), b.compare("lt", most, self.first(limit))
        return b.all_of([*tests, *self.guards(value)])

    def in_lane(self, op: Op, lane: Op) -> Op:
        """What a value's stride says that this lane holds."""
        b, stride = self._b, self.strides[op].stride
        if not stride:
            return self.first(op)
        return b.add(self.first(op), b.mul(b.convert(lane, op.type), stride))

    def _own_guard(self, op: Op) -> list[Op]:
        """Tests that the operation meets no boundary within the gang, or chooses as predicted."""
        b, first, other = self._b, self.first(op.args[0]), self.first(op.args[-1])
        if op.kind is ops.SELECT:
            return [] if self.strides[op.args[2]].stride == self.strides[op].stride else [first]
        span = (self.strides[op.args[0]].stride or 0) * (self._width - 1)
        if not span or op.kind not in _BOUNDED or op.type.bits < op.args[0].type.bits:
            return []
        last, tests = b.add(first, span), []
        if op.kind in (ops.SHR, ops.AND):
            is_level = self.strides[op].stride == 0
            return [b.compare("eq", self.first(op), b.binary(op.kind, last, other))] * is_level
        if op.kind in (ops.DIV, ops.REM):
            tests += [b.compare("ge", first, 0)] if op.type.is_signed else []
            tests.append(b.compare("lt", b.rem(first, other), b.saturating_sub(other, span)))
        elif op.kind is not ops.CONVERT:
            tests.append(
                b.compare("le", *((last, other) if op.kind is ops.MIN else (other, first)))
            )
        return [*tests, b.compare("le" if span >= 0 else "ge", first, last)]

    def _compares_strides(self, op: Op) -> bool:
        return (
            op.kind.is_comparison
            and not op.args[0].type.is_float
            and all(self.strides[arg].stride is not None for arg in op.args)
        )

    def has_mask(self, op: Op) -> bool:
        """Whether it is a boolean whose mask needs no vector."""
        if op.type is not BOOL:
            return False
        if op in self._masks or self.strides[op].is_uniform:
            return True
        known = [self.strides[arg] for arg in op.args]
        are_exact = self._compares_strides(op) and all(each.exact for each in known)
        return are_exact and {each.stride for each in known} == {0, 1}

    def _counted_mask(self, op: Op) -> Op:
        """The lanes, as bits of a u64, in which a value of stride 1 compares so with a uniform."""
        b, count_is_left = self._b, self.strides[op.args[0]].stride == 1
        count, bound = op.args if count_is_left else op.args[::-1]
        # Flipping the sign bit maps the signed order onto the unsigned one.
        flip = count.type.is_signed << count.type.bits - 1
        first, limit = (b.xor(b.as_unsigned(self.first(x)), flip) for x in (count, bound))

        def lanes_before(distance: Op) -> Op:
            lanes = b.convert(distance, Type.u64)
            some = b.sub(b.shl(b.bits(1), b.and_(lanes, 63)), 1)
            return b.select(b.compare("lt", lanes, self._width), some, -1)

        def equal() -> Op:
            return b.add(lanes_before(b.sub(limit, first)), 1)

        def less() -> Op:
            if self.strides.never_wraps(count):
                return lanes_before(b.sub(b.binary(ops.MAX, limit, first), first))
            # Below the limit lie the lanes from the one that wraps to 0 to the one that reaches it.
            unreached = lanes_before(b.sub(limit, first))
            wrapped = b.shl(b.not_(lanes_before(b.not_(first))), 1)
            is_above = b.compare("gt", first, limit)
            return b.select(is_above, b.and_(unreached, wrapped), b.or_(unreached, wrapped))

        if op.kind in (ops.EQ, ops.NE):
            holds, negated = equal(), op.kind is ops.NE
        elif (op.kind is ops.LT) == count_is_left:
            holds, negated = less(), not count_is_left
        else:
            holds, negated = b.or_(less(), equal()), not count_is_left
        return b.not_(holds) if negated else holds


class Spills:
    """Stack copies of vectors whose lanes are picked one by one.

    Each is written at the point where this object was made, which is before any loop over lanes.
    """

    def __init__(self, values: GangValues) -> None:
        self._values, self._b = values, values.frame.b
        self._block, self._position = self._b.block, len(self._b.block.ops)
        self._held: dict[Op | None, Op] = {}

    def slot(self, op: Op | None = None) -> Op:
        """A copy of the value. None gives memory for results."""
        if op not in self._held:
            frame = self._values.frame
            self._held[op] = frame.slot(len(self._held), 8 * frame.width)
            with self._b.inserting(self._block, self._position):
                if op:
                    self._b.write(self._held[op], self._values.vector(op))
                self._position += len(self._b.block.ops)
        return self._held[op]


class SingleLane:
    """The values of one lane, whose number in the gang is `index`."""

    def __init__(
        self, values: GangValues, spills: Spills, index: Op, known: dict[Op, Op] | None = None
    ) -> None:
        self._values, self._spills, self.index = values, spills, index
        self._known = known or {}

    def __getitem__(self, op: Op) -> Op:
        return self._get(op, self._values.frame.options.recomputed_depth)

    def _get(self, op: Op, depth: int) -> Op:
        if op not in self._known:
            self._known[op] = self._compute(op, depth)
        return self._known[op]

    def _compute(self, op: Op, depth: int) -> Op:
        values, b, known = self._values, self._values.frame.b, self._values.strides[op]
        if known.is_linear:
            return values.in_lane(op, self.index)
        is_cheap = op.kind.is_indexing and not any(x.type.is_float for x in (op, *op.args))
        if depth and op.kind.is_pure and (is_cheap or not known.exact):
            args = tuple(self._get(arg, depth - 1) for arg in op.args)
            return b.op(op.kind, op.type, args, op.attribute)
        if op.type is BOOL:
            mask = values.mask(op)
            return b.compare("ne", b.and_(b.shr(mask, b.convert(self.index, mask.type)), 1), 0)
        return b.read(op.type, b.index(self._spills.slot(op), self.index, op.type.size))
