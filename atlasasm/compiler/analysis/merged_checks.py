"""Finds the bounds checks of a block that differ only by constants, so one test covers them all."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Op
from atlasasm.isa.types import Type

_FURTHEST = 1 << 24  # a larger constant or stride is not merged, so that no span can overflow


class _Split(NamedTuple):
    """A u64 that is a multiple of `root`, plus `distance`.

    If it was widened on the way from `narrow`, that is `root + step`, and must not wrap.
    """

    root: Op
    scale: int = 1
    distance: int = 0
    narrow: Op | None = None
    step: int = 0


@dataclass(frozen=True, eq=False)
class MergedCheck:
    """Each of its checks holds if `value + x < limit` does, for each x in `reach`.

    That also needs `narrow + x` not to wrap, for each x in `narrow_reach`.
    """

    value: Op
    limit: Op
    reach: tuple[int, int]
    narrow: Op | None
    narrow_reach: tuple[int, int]


def merged_checks(conditions: Iterable[Op], strides: Uniformity) -> dict[Op, MergedCheck]:
    """The merged check of each condition that has one. Its values are those of the first."""
    groups: dict[Hashable, dict[Op, _Split]] = defaultdict(dict)
    for condition in conditions:
        if condition.kind is not ops.LT or condition.args[0].type is not Type.u64:
            continue
        value, limit = condition.args
        split = _split(value)
        known = [strides[x].stride for x in (value, split.narrow or value)]
        is_near = max(abs(split.distance), abs(split.step)) < _FURTHEST
        has_strides = all(x is not None and 0 <= x < _FURTHEST for x in known)
        if is_near and has_strides and strides[limit].is_uniform:
            key = split.root, split.scale, split.narrow and split.narrow.type, limit
            groups[key][condition] = split
    merged: dict[Op, MergedCheck] = {}
    for group in groups.values():
        (condition, first), *others = group.items()
        if others:
            distances = [x.distance - first.distance for x in group.values()]
            steps = [x.step - first.step for x in group.values()]
            reach, narrow_reach = ((min(x), max(x)) for x in (distances, steps))
            value, limit = condition.args
            check = MergedCheck(value, limit, reach, first.narrow, narrow_reach)
            merged |= dict.fromkeys(group, check)
    return merged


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
