"""Passes that remove work from a region in SSA form."""

from collections import defaultdict

from atlasasm.compiler.ir import COMPARISONS, EFFECTS, Op, Region
from atlasasm.isa.types import Type

# What these yield does not depend on which NaN they are given.
_BLIND_TO_NAN_BITS = COMPARISONS | {
    *("add", "sub", "mul", "div", "fma", "sqrt"),
    *("floor", "ceil", "trunc", "round", "convert", "canonical", "to_f16", "round_f16"),
}
_CHOICES = ("phi", "select")


def remove_unused(region: Region) -> None:
    pending = [op for op in region.ops() if op.name in EFFECTS]
    pending += (block.condition for block in region.blocks if block.condition)
    used = set()
    while pending:
        op = pending.pop()
        if op not in used:
            used.add(op)
            pending += op.args
    for block in region.blocks:
        block.ops = [op for op in block.ops if op in used]


def keep_halves_wide(region: Region) -> None:
    """An f16 that is only widened again needs its rounding, but not its bits."""
    for op in region.ops():
        if op.name == "from_f16" and (half := op.args[0]).name == "to_f16":
            op.name, op.args, op.detail = "round_f16", half.args, (half.detail, op.detail)


def defer_canonical_nans(region: Region) -> None:
    """Make a NaN canonical where its bits can be seen, and not after each operation."""
    deferring = _choices_among_results(region)
    seen = _seen_values(region, deferring)
    for block in region.blocks:
        ops = []
        for op in block.ops:
            if op in deferring or op.name in _BLIND_TO_NAN_BITS or _is_unseen_choice(op, seen):
                op.args = tuple(arg.args[0] if arg.name == "canonical" else arg for arg in op.args)
            elif op.name != "phi":
                args = list(op.args)
                for position, arg in enumerate(args):
                    if arg in deferring:
                        args[position] = Op("canonical", arg.type, (arg,), None, op.place)
                        ops.append(args[position])
                op.args = tuple(args)
            ops.append(op)
        block.ops = ops
    for block in region.blocks:
        for phi in block.phis():
            if phi in seen and phi not in deferring:
                args = list(phi.args)
                for position, source in enumerate(block.predecessors):
                    if args[position] in deferring:
                        args[position] = Op(
                            "canonical", phi.type, (args[position],), None, phi.place
                        )
                        source.ops.append(args[position])
                phi.args = tuple(args)


def _is_unseen_choice(op: Op, seen: set[Op]) -> bool:
    return op.name in _CHOICES and op not in seen


def _choices_among_results(region: Region) -> set[Op]:
    """The float phis and selects that can hold no NaN but the canonical one."""
    choices = {op for op in region.ops() if op.name in _CHOICES and op.type.is_float}
    users = defaultdict(list)
    spoiled = []
    for op in choices:
        for arg in op.args:
            if arg in choices:
                users[arg].append(op)
            elif arg.type.is_float and not _has_canonical_bits(arg):
                spoiled.append(op)
    while spoiled:
        op = spoiled.pop()
        if op in choices:
            choices.remove(op)
            spoiled += users[op]
    return choices


def _has_canonical_bits(op: Op) -> bool:
    if op.constant is None:
        return op.name in ("canonical", "convert")  # a bare `convert` is from an integer
    assert isinstance(op.type, Type)
    return op.constant & ~op.type.sign_bit <= op.type.infinity_bits


def _seen_values(region: Region, deferring: set[Op]) -> set[Op]:
    """The values whose bits reach memory or an integer, directly or through choices."""
    pending = [
        arg
        for op in region.ops()
        if op.name not in _BLIND_TO_NAN_BITS and op.name not in _CHOICES
        for arg in op.args
        if arg.type.is_float
    ]
    seen = set()
    while pending:
        op = pending.pop()
        if op not in seen:
            seen.add(op)
            if op.name in _CHOICES and op not in deferring:
                pending += op.args
    return seen
