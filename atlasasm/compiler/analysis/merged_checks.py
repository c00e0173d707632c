"""Finds the offsets and indices that differ only by constants, so that one test covers them all."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Op
from atlasasm.isa.types import Type

_FURTHEST = 1 << 24  # a larger constant or stride is not merged, so that no span can overflow

Span = tuple[int, int]  # the least and the greatest


class _Split(NamedTuple):
    """A u64 that is a multiple of `root`, plus `distance`.

    If it was widened on the way from `narrow`, that is `root + step`, and must not wrap.
    """

    root: Op
    scale: int = 1
    distance: int = 0
    narrow: Op | None = None
    step: int = 0


@dataclass(eq=False)
class Family:
    """Values that lie at constant distances from the first of them, its `anchor`.

    If the anchor was widened from `narrow`, that needs `narrow + x` not to wrap for x in `steps`.
    """

    anchor: Op
    narrow: Op | None
    steps: Span = (0, 0)
    checked: dict[Op, Span] = field(default_factory=dict)  # the distances, for each limit


class Member(NamedTuple):
    family: Family
    distance: int


def find_families(accesses: Iterable[Op], strides: Uniformity) -> dict[Op, Member]:
    """The member for each offset and for what each condition tests, if that has a stride."""
    members: dict[Op, Member] = {}
    anchors: dict[Hashable, tuple[Family, _Split]] = {}

    def enter(value: Op) -> Member | None:
        if value in members or value.type is not Type.u64:
            return members.get(value)
        split = _split(value)
        known = [strides[x].stride for x in (value, split.narrow or value)]
        is_near = max(abs(split.distance), abs(split.step)) < _FURTHEST
        if not (is_near and all(x is not None and 0 <= x < _FURTHEST for x in known)):
            return None
        key = split.root, split.scale, split.narrow and split.narrow.type
        family, first = anchors.get(key) or anchors.setdefault(
            key, (Family(value, split.narrow), split)
        )
        family.steps = _including(family.steps, split.step - first.step)
        members[value] = Member(family, split.distance - first.distance)
        return members[value]

    for op in accesses:
        enter(op.args[1])
        for condition in (x for x in op.conditions if x.kind is ops.LT):
            value, limit = condition.args
            if strides[limit].is_uniform and (member := enter(value)):
                family, distance = members[condition] = member
                span = family.checked.get(limit, (distance, distance))
                family.checked[limit] = _including(span, distance)
    return members


def _including(span: Span, number: int) -> Span:
    return min(span[0], number), max(span[1], number)


def _split(op: Op) -> _Split:
    scale, distance, step, narrow = 1, 0, 0, None
    while op.args and not op.args[0].type.is_float:
        constant, source = _signed_constant(op.args[-1]), op.args[0].type
        if op.kind in (ops.ADD, ops.SUB) and constant is not None:
            constant = constant if op.kind is ops.ADD else -constant
            distance, step = distance + scale * constant, step + constant * bool(narrow)
        elif op.kind in (ops.MUL, ops.SHL) and constant is not None and not narrow:
            scale *= constant if op.kind is ops.MUL else 1 << constant % 64
        elif op.kind is ops.CONVERT and source.bits == 32 and not narrow:
            narrow = op.args[0]
        elif op.kind is not ops.BITCAST:
            break
        op = op.args[0]
    return _Split(op, scale, distance, narrow, step)


def _signed_constant(op: Op) -> int | None:
    bits, half = op.constant, 1 << op.type.bits - 1
    return None if bits is None else (bits ^ half) - half
