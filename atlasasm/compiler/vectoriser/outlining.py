"""Code for an access that stands out of line, in a function that all of one shape share.

The function takes the gang's mask and the shape's inputs. Vectors go in and out through a stack
slot. It returns the mask, or 0 once it has recorded a fault. With that mask it does nothing, so a
row of calls needs one test.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import NamedTuple

from atlasasm.compiler.analysis.access_shapes import AccessShape, shape_of
from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.analysis.uniformity import LaneStride, Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Function, Linkage, Op
from atlasasm.compiler.ir.types import BOOL, PTR, ValueType
from atlasasm.compiler.vectoriser.frame import GangPosition, ThreadFrame
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import FaultSite

# It emits an access for the lanes of a mask, and gives what that yields, if it is wanted.
Body = Callable[[GangValues, Op, Op, bool], Op | None]


class _Input(NamedTuple):
    """One form of one of the shape's inputs."""

    number: int
    form: str  # "first", "guard", "mask" or "vector"


class _Key(NamedTuple):
    shape: AccessShape
    keeps: bool
    is_cold: bool


class _Callee(NamedTuple):
    name: str
    scalars: list[_Input]
    vectors: list[_Input]  # in the slot, after the result
    captured: list[Op]  # the thread's own values that it uses
    sites: list[FaultSite]
    result_type: ValueType | None


class OutlinedAccesses:
    def __init__(self, frame: ThreadFrame, strides: Uniformity) -> None:
        self._frame, self._b, self._strides = frame, frame.b, strides
        self._depth = frame.options.recomputed_depth
        self._callees: dict[_Key, _Callee] = {}

    def has_common_shape(self, op: Op) -> bool:
        """Whether a function for its slow path would save time in compiling."""
        return op in self._common

    @cached_property
    def _common(self) -> set[Op]:
        alike = defaultdict(list)
        for op in self._frame.kernel.ops():
            if op.kind.is_access and not self._strides[op].is_uniform:
                alike[shape_of(op, self._strides, self._depth, is_cold=True)[0]].append(op)
        least = self._frame.options.fewest_outlined_accesses
        return {op for group in alike.values() if len(group) >= least for op in group}

    def call(
        self,
        values: GangValues,
        mask: Op,
        accesses: Iterable[Op],
        used: Container[Op],
        body: Body,
        *,
        is_cold: bool,
    ) -> dict[Op, Op]:
        """Do what `body` does for each in turn. All calls with one `is_cold` give one body."""
        b, frame, calls, parts = self._b, self._frame, [], 0
        for op in accesses:
            shape, inputs = shape_of(op, values.strides, self._depth, is_cold=is_cold)
            key = _Key(shape, op in used, is_cold)
            callee = self._callees.get(key) or self._define(key, values.strides.predicts, body)
            calls.append((op, callee, inputs, parts))
            parts += 1 + len(callee.vectors)
        size = 8 * frame.width << (parts - 1).bit_length()
        slot = frame.slot((OutlinedAccesses, size), size)
        # No vector that goes in or comes out is then live across a call.
        for _, callee, inputs, start in calls:
            for place, each in enumerate(callee.vectors, start + 1):
                b.write(self._part(slot, place), values.vector(inputs[each.number]))
        row = []
        for op, callee, inputs, start in calls:
            scalars = (_in_form(values, inputs[number], form) for number, form in callee.scalars)
            indices = op.access.fault.indices if op.access.fault else ()
            sites = [FaultSite(x.kind, op.location, indices or x.values) for x in callee.sites]
            first_lane = b.add(values.position.first_lane, op.lane_offset)
            fixed = self._part(slot, start), first_lane, frame.number_sites(sites)
            row.append((callee.name, (*fixed, *scalars, *callee.captured)))
        mask = self._call_row(row, mask)
        if any(callee.sites for _, callee, _, _ in calls):
            b.leave_unless(b.compare("ne", mask, 0), frame.stopped, rarely=True)
        return {
            op: b.read(callee.result_type, self._part(slot, start))
            for op, callee, _, start in calls
            if callee.result_type
        }

    def _call_row(self, row: list[tuple[str, tuple[Op, ...]]], mask: Op) -> Op:
        """A long row gets a function of its own, on which a compiler need spend little time."""
        b, frame = self._b, self._frame

        def call_each(mask: Op) -> Op:
            for name, args in row:
                mask = b.call(name, mask.type, mask, *args)
            return mask

        if len(row) < frame.options.shortest_outlined_row:
            return call_each(mask)
        with b.in_function(f"row{len(frame.outlined)}", Linkage.UNOPTIMISED) as function:
            b.return_(call_each(mask))
        frame.outlined.append(function)
        return b.call(function.name, mask.type, *_close(function, []))

    def _part(self, slot: Op, place: int) -> Op:
        return self._b.index(slot, place * 8 * self._frame.width)

    def _define(self, key: _Key, predicts: bool, body: Body) -> _Callee:
        b, frame, shape = self._b, self._frame, key.shape
        linkage = Linkage.COLD if key.is_cold else Linkage.OUT_OF_LINE
        strides = Uniformity([], frame.width, {}, {}, predicts=predicts)
        *code, access = shape.instantiate(strides)
        inputs = [op for op in code if op.kind is ops.PARAMETER]
        types = frame.mask_type, PTR, Type.u64, Type.u64
        mask, slot, first_lane, first_site = fixed = [Op(ops.PARAMETER, x) for x in types]
        with frame.in_function(linkage, first_site) as (function, sites):
            b.leave_unless(b.compare("ne", mask, 0), frame.stopped, rarely=True)
            start = b.block
            position = GangPosition(frame, b.bits(0))
            position.first_lane = first_lane
            values, given = GangValues(frame, strides, position, b.bits(0)), dict[Op, _Input]()
            for number, op in enumerate(inputs):
                for form in _forms(op, strides[op]):
                    values.give(op, form, parameter := self._parameter(op, form))
                    given[parameter] = _Input(number, form)
            for op in (op for op in code if op.kind.is_lanewise):
                values.compute(op, mask)
            if result := body(values, mask, access, key.keeps):
                b.write(slot, result)
            b.return_(mask)
        used = _used_values(function)
        scalars = [x for x in given if x in used and given[x].form != "vector"]
        vectors = [x for x in given if x in used and given[x].form == "vector"]
        for block in function.blocks:
            block.ops = [op for op in block.ops if op in used]
        with b.inserting(start, 0):
            new = {x: b.read(x.type, self._part(slot, n)) for n, x in enumerate(vectors, 1)}
        _substitute(function, new)
        captured = _close(function, [*fixed, *scalars])
        self._callees[key] = _Callee(
            function.name,
            [given[x] for x in scalars],
            [given[x] for x in vectors],
            captured,
            sites,
            result.type if result else None,
        )
        return self._callees[key]

    def _parameter(self, op: Op, form: str) -> Op:
        frame = self._frame
        types = {"first": op.type, "guard": BOOL, "mask": frame.mask_type}
        return Op(ops.PARAMETER, types.get(form) or frame.vector_type(op.type))


def _forms(op: Op, known: LaneStride) -> tuple[str, ...]:
    if known.is_linear:
        return ("first",)
    if known.stride is not None:
        return "first", "guard", "vector"
    return ("mask",) if op.type is BOOL else ("vector",)


def _in_form(values: GangValues, op: Op, form: str) -> Op:
    if form == "guard":
        return values.frame.b.all_of(values.guards(op))
    return values.first(op) if form == "first" else values.mask(op)


def _used_values(function: Function) -> set[Op]:
    roots = [op for op in function.ops() if op.kind.must_run and op.kind is not ops.SET]
    roots += (block.condition for block in function.blocks if block.condition)
    return backward_slice(function.ops(), roots)


def _close(function: Function, parameters: list[Op]) -> list[Op]:
    """Give it these parameters, and one for each value from outside. It returns those values.

    A value that is another plus a constant is computed again, since that saves parameters.
    """
    own, new, captured, sums = {*function.ops(), *parameters}, dict[Op, Op](), [], []

    def capture(op: Op) -> Op:
        if op not in new:
            new[op] = Op(ops.PARAMETER, op.type)
            captured.append(op)
        return new[op]

    for op in (x for user in function.ops() for x in user.args if x not in own and x not in new):
        if op.kind in (ops.ADD, ops.INDEX) and op.args[1].integer is not None:
            start = op.args[0] if op.args[0].kind is ops.CONST else capture(op.args[0])
            new[op] = Op(op.kind, op.type, (start, op.args[1]), op.attribute)
            sums.append(op)
        elif op.kind is ops.ARGUMENT or not op.kind.is_leaf:
            capture(op)
    _substitute(function, new)
    function.blocks[0].ops[:0] = [*parameters, *map(new.__getitem__, captured + sums)]
    return captured


def _substitute(function: Function, new: dict[Op, Op]) -> None:
    for block in function.blocks:
        for op in block.ops:
            op.args = tuple(map(new.get, op.args, op.args))
        block.condition = block.condition and new.get(block.condition, block.condition)
