"""Decides what the guard assumes: that blocks lie away from edges, and accesses within bounds.

A proof holds for every lane of a block, whichever branches that lane takes, since a vector access
touches the items of inactive lanes too. So it uses no branch at which lanes may diverge.
"""

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.versioning.bounds import NOTHING, Assumption, Assumptions, Place
from atlasasm.compiler.versioning.counters import CountedLoop
from atlasasm.compiler.versioning.forms import Form, Forms, difference, is_integer
from atlasasm.compiler.versioning.polynomials import Polynomial

_EDGE = 64  # a position is taken to lie above a constant up to this, and below any other limit
_FALSE = (Polynomial.of(-1),)


class Speculation:
    """One walk over a kernel that is not split. It changes nothing."""

    def __init__(self, kernel: KernelIR, forms: Forms) -> None:
        (self._region,) = kernel.regions
        self._forms, self._symbols = forms, forms.symbols
        self.assumptions: set[Assumption] = set()
        self.truths: dict[Op, bool] = {}
        self.choices: dict[Op, int] = {}  # which operand a minimum, maximum or select gives
        self.successors: dict[Block, list[Block]] = {}  # of each block that can still be reached
        self.proved: set[Op] = set()  # accesses and checks
        self.offsets: dict[Op, Polynomial] = {}  # of proved accesses, where that is a better form
        self.loops: dict[Loop, CountedLoop] = {}
        self._known: dict[Op, Form] = {}
        self._widened: set[Op] = set()
        self._places: dict[Block, Place] = {}
        # The symbols that the branches on the way have tested. An access that depends on one is
        # probably out of bounds without its branch, so the guard would never hold.
        self._tested: dict[Block, frozenset[int]] = {}
        self._compared: dict[Op, frozenset[int]] = {}
        branches = [block.condition for block in self._region.blocks if block.condition]
        branches += (op.args[0] for op in kernel.ops() if op.kind is ops.SELECT)
        self._branching = _logic_slice(branches)
        addresses = (op.args[1] for op in kernel.ops() if op.kind.is_access)
        checks = (condition for op in kernel.ops() for condition in op.conditions)
        self._wanted = backward_slice(kernel.ops(), [*branches, *addresses, *checks])
        for block in self._region.blocks:
            if not block.predecessors or self._sources(block):
                self._visit(block)

    def _sources(self, block: Block) -> list[Block]:
        return [x for x in block.predecessors if block in self.successors.get(x, ())]

    def _form(self, op: Op) -> Form:
        return self._forms.of_leaf(op) if op.kind.is_leaf else self._known[op]

    def _truth(self, op: Op) -> bool | None:
        return self.truths.get(op) if op.constant is None else bool(op.constant)

    def _visit(self, block: Block) -> None:
        place = self._enter(block)
        for op in block.ops:
            if op in self._wanted and op.type is BOOL:
                self._visit_boolean(op, place)
            elif op in self._wanted and is_integer(op.type):
                self._known[op] = self._derive(op, block, place)
                widens = op.kind is ops.CONVERT and op.type.bits > op.args[0].type.bits
                if widens or not self._widened.isdisjoint(op.args):
                    self._widened.add(op)
            if op.conditions:
                self._visit_check(op, block, place)
        successors, truth = block.successors, block.condition and self._truth(block.condition)
        # A loop keeps its exits, so that each of its blocks can still reach the latch.
        if isinstance(truth, bool) and all(not block.loop or x in block.loop for x in successors):
            successors = [successors[not truth]]
        self.successors[block] = successors

    def _enter(self, block: Block) -> Place:
        above, sources = block.dominator, self._sources(block)
        if len(sources) == 1 and (not sources[0].loop or block in sources[0].loop):
            above = sources[0]
        (path, passed), tested = (
            (self._places[above], self._tested[above]) if above else (Place(), frozenset())
        )
        if (
            above
            and sources == [above]
            and above.condition
            and self._truth(above.condition) is None
        ):
            counted = above.loop and self.loops[above.loop]
            test = counted and counted.test
            is_counted = bool(test and test.block is above)
            if counted and is_counted:
                passed |= {counted.counter}
            if self._forms.is_invariant(above.condition):
                path += (self._symbols.step(above.condition, above.successors[0] is block),)
            elif not (test and is_counted and test.agreement is not None):
                tested |= self._compared.get(above.condition, frozenset())
        place = self._places[block] = Place(path, passed)
        self._tested[block] = tested
        if block.loop and block.is_header:
            inside = {op for part in self._region.body_of(block.loop) for op in part.ops}
            loop = CountedLoop(block.loop, self._forms, self._known, inside, place)
            self.loops[block.loop] = loop
            self.assumptions |= (loop.test and loop.test.agreement) or NOTHING
        return place

    def _derive(self, op: Op, block: Block, place: Place) -> Form:
        if op.kind is ops.PHI:
            if block.loop and block.is_header:
                return self.loops[block.loop].phis[op]
            ways = [(op.args[block.predecessors.index(x)], x) for x in self._sources(block)]
            if len(ways) == 1 and (not ways[0][1].loop or block in ways[0][1].loop):
                return self._form(ways[0][0])
            return self._forms.union(op, [(self._form(x), self._places[at]) for x, at in ways])
        chosen = None
        if op.kind is ops.SELECT and (truth := self._truth(op.args[0])) is not None:
            chosen = 2 - truth
        elif op.kind in (ops.MIN, ops.MAX):
            is_less = self._decide(ops.LE, op.args, place)
            chosen = None if is_less is None else int(is_less != (op.kind is ops.MIN))
        if chosen is not None:
            self.choices[op] = chosen
            return self._form(op.args[chosen])
        return self._forms.derive(op, self._form, place)

    def _visit_boolean(self, op: Op, place: Place) -> None:
        truth, given = None, [self._truth(arg) for arg in op.args if arg.type is BOOL]
        if op.kind.is_comparison and is_integer(op.args[0].type):
            if op in self._branching:
                truth = self._decide(op.kind, op.args, place)
            self._compared[op] = self._moving(op)
        elif op.kind in (ops.AND, ops.OR, ops.XOR):
            deciding = {ops.AND: False, ops.OR: True}.get(op.kind)
            if None not in given:
                truth = given[0] != given[1] if op.kind is ops.XOR else given[given[0] != deciding]
            elif deciding is not None and deciding in given:
                truth = deciding
            undecided = (arg for arg in op.args if self._truth(arg) is None)
            self._compared[op] = frozenset().union(*(self._compared.get(x, ()) for x in undecided))
        if truth is not None:
            self.truths[op] = truth

    def _moving(self, comparison: Op) -> frozenset[int]:
        """The symbols in it that differ between lanes, blocks or rounds."""
        both = [self._form(arg).polynomial for arg in comparison.args]
        table = self._symbols.table
        varying = (x for each in both for x in each.variables() if not table[x].is_invariant)
        placed = (x for each in both for x in each.variables() if self._forms.is_position(x))
        return frozenset((*varying, *placed))

    def _operands(self, args: tuple[Op, ...], place: Place) -> tuple[Form, Form] | None:
        left, right = (self._forms.exact(self._form(x), x.type, place) for x in args)
        return (left, right) if left and right else None

    def _decide(self, kind: ops.OpKind, args: tuple[Op, ...], place: Place) -> bool | None:
        """A comparison's result: the only one that it can have, or that in most blocks."""
        if not (pair := self._operands(args, place)):
            return None
        (left, left_needs), (right, right_needs) = pair
        if kind in (ops.LT, ops.LE):
            cases = [(truth, difference(kind, truth, left, right)) for truth in (True, False)]
        elif left == right:
            cases = [(kind is ops.EQ, Polynomial())]
        else:
            cases = [(kind is ops.NE, x) for x in (right - left - 1, left - right - 1)]
        for truth, margin in cases:
            is_usual = self._is_usual(margin)
            needs = self._symbols.prove(margin, place)
            if needs is None:
                continue
            needs |= left_needs | right_needs
            if is_usual or not needs:
                self.assumptions |= needs
                return truth
        return None

    def _is_usual(self, margin: Polynomial) -> bool:
        """Whether it depends on a lane's place in the grid, and is at least 0 away from edges."""
        forms, position = self._forms, self._forms.position_in(margin)
        rising, falling = position.by_sign()
        if bool(rising.terms) == bool(falling.terms) or not forms.is_positional(margin):
            return False
        sign = 1 if rising.terms else -1
        limit = (position - margin).part(lambda x: not forms.is_lane(x)) * sign
        is_far = bool(limit.by_sign()[0].terms) or -margin.constant_term * sign > _EDGE * min(
            abs(factor) for _, factor in margin.terms[bool(margin.constant_term) :]
        )
        return is_far != bool(rising.terms)

    def _visit_check(self, op: Op, block: Block, place: Place) -> None:
        if op.kind.is_access and op.access.space not in (Space.GLOBAL, Space.SHARED):
            return
        needs, tested = NOTHING, self._tested[block]
        for condition in op.conditions:
            if (more := self._needs_of(condition, place, tested)) is None:
                return
            needs |= more
        if op.kind.is_access and op.args[1] in self._widened:
            offset = self._form(op.args[1])
            if self._forms.is_regular(offset.polynomial) and (
                offset.needs <= needs or tested.isdisjoint(offset.polynomial.variables())
            ):
                self.offsets[op], needs = offset.polynomial, needs | offset.needs
        self.proved.add(op)
        self.assumptions |= needs

    def _needs_of(self, condition: Op, place: Place, tested: frozenset[int]) -> Assumptions | None:
        """What makes a check pass."""
        if (truth := self._truth(condition)) is not None:
            return NOTHING if truth else None
        if self._forms.is_invariant(condition):
            failing = (*place.path, self._symbols.step(condition, False))
            return frozenset([Assumption(_FALSE, failing)])
        if condition.kind is ops.AND:
            left, right = (self._needs_of(arg, place, tested) for arg in condition.args)
            return None if left is None or right is None else left | right
        is_order = condition.kind in (ops.LT, ops.LE) and is_integer(condition.args[0].type)
        if not (is_order and (pair := self._operands(condition.args, place))):
            return None
        margin = difference(condition.kind, True, pair[0].polynomial, pair[1].polynomial)
        if (needs := self._symbols.prove(margin, place)) is None:
            return None
        needs |= pair[0].needs | pair[1].needs
        is_protected = not tested.isdisjoint(self._moving(condition))
        return None if is_protected and not all(x.is_evident for x in needs) else needs


def _logic_slice(conditions: list[Op]) -> set[Op]:
    """These booleans, and those that they are made of."""
    found = set(conditions)
    pending = list(found)
    for op in pending:
        fresh = [arg for arg in op.args if arg.type is BOOL and arg not in found]
        found.update(fresh)
        pending += fresh
    return found
