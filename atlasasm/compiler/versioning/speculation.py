"""Decides what the guard assumes: that blocks lie away from edges, and accesses within bounds.

A proof holds for every lane of a block, whichever branches that lane takes, since a vector access
touches the items of inactive lanes too. So it uses no branch at which lanes may diverge.
"""

from collections import Counter
from collections.abc import Iterable

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.analysis.ranges import implied_conditions
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.versioning.bounds import NOTHING, Assumption, Assumptions, Place
from atlasasm.compiler.versioning.counters import CountedLoop
from atlasasm.compiler.versioning.forms import Form, Forms, difference, is_integer
from atlasasm.compiler.versioning.polynomials import Polynomial
from atlasasm.support.graphs import reached

# A position is taken to lie above a constant up to this or within a block, and below any other.
_EDGE = 8
_NOTABLE_WORK = 6

_Comparisons = frozenset[frozenset[int]]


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
        self._counters: dict[int, CountedLoop] = {}
        self._known: dict[Op, Form] = {}
        self._widened: set[Op] = set()
        self._places: dict[Block, Place] = {}
        # The symbols of each undecided comparison on the way. An access that varies with one is
        # probably out of bounds without that branch, so the guard would never hold.
        self._tested: dict[Block, _Comparisons] = {}
        self._compared: dict[Op, _Comparisons] = {}
        branches = [block.condition for block in self._region.blocks if block.condition]
        branches += (op.args[0] for op in kernel.ops() if op.kind is ops.SELECT)
        self._productive = _productive_truths(self._region)
        self._branching = reached(branches, lambda op: (x for x in op.args if x.type is BOOL))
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
                self._visit_boolean(op, block, place)
            elif op in self._wanted and is_integer(op.type):
                self._known[op] = self._derive(op, block, place)
                widens = op.kind is ops.CONVERT and op.type.bits > op.args[0].type.bits
                if widens or not self._widened.isdisjoint(op.args):
                    self._widened.add(op)
            if op.conditions:
                self._visit_check(op, block, place)
        successors, truth = block.successors, block.condition and self._truth(block.condition)
        if isinstance(truth, bool) and _may_lose_an_arm(block):
            successors = [successors[not truth]]
        self.successors[block] = successors

    def _enter(self, block: Block) -> Place:
        above, sources = block.dominator, self._sources(block)
        if len(sources) == 1 and (not sources[0].loop or block in sources[0].loop):
            above = sources[0]
        place, tested = Place(), _Comparisons()
        if above:
            place, tested = self._places[above], self._tested[above]
        if above and sources == [above] and above.condition:
            place, tested = self._after_branch(above, above.condition, block)
        if block.loop and block.is_header:
            inside = {op for part in self._region.body_of(block.loop) for op in part.ops}
            loop = CountedLoop(block.loop, self._forms, self._known, inside, place)
            self.loops[block.loop] = self._counters[loop.counter] = loop
            self.assumptions.update(*(test.agreement or () for test in loop.tests))
            if all(test.agreement is None for test in loop.tests):
                tested |= {frozenset([loop.counter])}
        self._places[block], self._tested[block] = place, tested
        return place

    def _after_branch(self, fork: Block, condition: Op, block: Block) -> tuple[Place, _Comparisons]:
        (path, passed), tested = self._places[fork], self._tested[fork]
        tests = [x for x in self.loops[fork.loop].tests if x.block is fork] if fork.loop else []
        passed |= {test.comparison for test in tests}
        if self._forms.is_invariant(condition):
            path += (self._symbols.step(condition, fork.successors[0] is block),)
        elif tests and None not in (test.agreement for test in tests):
            # All lanes have passed these tests, which outdo earlier ones against the same sizes.
            sizes = {number for test in tests for number in test.margin.variables()}
            tested = frozenset(x for x in tested if not set() < x - self._moving(x) <= sizes)
        elif self._truth(condition) is None:
            tested |= self._compared.get(condition, frozenset())
        return Place(path, passed), tested

    def _derive(self, op: Op, block: Block, place: Place) -> Form:
        if op.kind is ops.PHI:
            if block.loop and block.is_header:
                return self.loops[block.loop].phis[op]
            ways = [(op.args[block.predecessors.index(x)], x) for x in self._sources(block)]
            if len(ways) == 1 and (not ways[0][1].loop or block in ways[0][1].loop):
                return self._form(ways[0][0])
            form = self._forms.union(op, [(self._form(x), self._places[at]) for x, at in ways])
            return self._loosened(op, form, any(self._is_protected([x], at) for x, at in ways))
        chosen = None
        if op.kind is ops.SELECT and (truth := self._truth(op.args[0])) is not None:
            chosen = 2 - truth
        elif op.kind in (ops.MIN, ops.MAX):
            is_less = self._decide(op, ops.LE, place)
            chosen = None if is_less is None else int(is_less != (op.kind is ops.MIN))
        if chosen is not None:
            self.choices[op] = chosen
            return self._form(op.args[chosen])
        form = self._forms.derive(op, self._form, place)
        tested = self._compared.get(op.args[0], ()) if op.kind is ops.SELECT else ()
        return self._loosened(op, form, any(map(self._moving, tested)))

    def _loosened(self, op: Op, form: Form, is_tested: bool) -> Form:
        """A choice that tests an index, as `j - n if j >= n else j` does, avoids its extremes."""
        for symbol in self._symbols.of(form.polynomial):
            symbol.is_loose |= is_tested and symbol.source is op
        return form

    def _visit_boolean(self, op: Op, block: Block, place: Place) -> None:
        truth, given = None, [self._truth(arg) for arg in op.args if arg.type is BOOL]
        if op.kind.is_comparison and is_integer(op.args[0].type):
            if op in self._branching:
                truth = self._decide(op, op.kind, place)
            self._compared[op] = frozenset([self._symbols_in(op.args)])
        elif op.kind in (ops.AND, ops.OR, ops.XOR):
            deciding = {ops.AND: False, ops.OR: True}.get(op.kind)
            if None not in given:
                truth = given[0] != given[1] if op.kind is ops.XOR else given[given[0] != deciding]
            elif deciding is not None and deciding in given:
                truth = deciding
            undecided = (arg for arg in op.args if self._truth(arg) is None)
            self._compared[op] = frozenset().union(*(self._compared.get(x, ()) for x in undecided))
        elif op.kind is ops.PHI and not block.is_header:  # as Python's `and` makes
            arriving = [op.args[block.predecessors.index(x)] for x in self._sources(block)]
            truths = {*map(self._truth, arriving)}
            truth = truths.pop() if len(truths) == 1 else None
            self._compared[op] = frozenset().union(*(self._compared.get(x, ()) for x in arriving))
        if truth is not None:
            self.truths[op] = truth

    def _symbols_in(self, values: Iterable[Op]) -> frozenset[int]:
        return frozenset(x for value in values for x in self._form(value).polynomial.variables())

    def _moving(self, numbers: frozenset[int]) -> set[int]:
        """The symbols that differ between lanes, blocks or rounds."""
        table = self._symbols.table
        return {x for x in numbers if not table[x].is_invariant or self._forms.is_position(x)}

    def _is_protected(self, values: Iterable[Op], block: Block) -> bool:
        moving = self._moving(self._symbols_in(values))
        return not all(map(moving.isdisjoint, self._tested[block]))

    def _operands(self, args: tuple[Op, ...], place: Place) -> tuple[Form, Form] | None:
        left, right = (self._forms.exact(self._form(x), x.type, place) for x in args)
        return (left, right) if left and right else None

    def _decide(self, op: Op, kind: ops.OpKind, place: Place) -> bool | None:
        """A comparison's result: the only one that it can have, or that in most blocks."""
        if not (pair := self._operands(op.args, place)):
            return None
        (left, left_needs), (right, right_needs) = pair
        if kind in (ops.LT, ops.LE):
            cases = [(truth, difference(kind, truth, left, right)) for truth in (True, False)]
        elif left == right:
            cases = [(kind is ops.EQ, Polynomial())]
        else:
            cases = [(kind is ops.NE, x) for x in (right - left - 1, left - right - 1)]
        likely = self._productive.get(op) if op.type is BOOL else self._unclamped(op, left, right)
        for truth, margin in cases:
            needs = self._symbols.prove(margin, place)
            if needs is None:
                continue
            needs |= left_needs | right_needs
            is_counted = not self._counters.keys().isdisjoint(margin.variables())
            is_productive = None if likely is None else likely == truth
            if (
                not needs
                or self._is_usual(margin, is_productive)
                or (is_counted and self._symbols.is_certain(margin, place))
            ):
                self.assumptions |= needs
                return truth
        for _, margin in cases if op.kind in (ops.LT, ops.LE) else ():
            self._note_test(op, margin)
        return None

    def _unclamped(self, op: Op, left: Polynomial, right: Polynomial) -> bool | None:
        """Whether `left <= right` where a minimum or maximum gives the operand with a position."""
        positions = [self._forms.position_in(x) for x in (left, right)]
        if op.kind is ops.MAX and all(x.terms for x in positions):  # a distance, as in `abs(i - r)`
            positions = [x.by_sign()[0] for x in positions]
        on_left, on_right = (bool(x.terms) for x in positions)
        return None if on_left == on_right else on_left == (op.kind is ops.MIN)

    def _note_test(self, op: Op, margin: Polynomial) -> None:
        if counters := self._counters.keys() & margin.variables():
            loop = self._counters[max(counters)]
            if not any(x.comparison is op and x.agreement is not None for x in loop.tests):
                loop.note_test(margin)

    def _is_usual(self, margin: Polynomial, is_productive: bool | None) -> bool:
        """Whether it depends on a lane's place in the grid, and is at least 0 away from edges."""
        forms = self._forms
        margin -= margin.part(self._counters.__contains__).by_sign()[0]  # the first round decides
        position = forms.position_in(margin)
        rising, falling = position.by_sign()
        if bool(rising.terms) == bool(falling.terms) or not forms.is_positional(margin):
            return False
        sign = 1 if rising.terms else -1
        limit = (position - margin).part(lambda x: not forms.is_lane(x)) * sign
        if limit.by_sign()[0].terms:  # a size, unless the work lies beyond it, as for a radius
            return bool(falling.terms) if is_productive is None else is_productive
        unit = min(abs(factor) for monomial, factor in margin.terms if monomial)
        extent = min(abs(factor) for _, factor in position.terms)
        edge = max(_EDGE * unit, extent - 2 * unit)
        return (-margin.constant_term * sign > edge) == bool(falling.terms)

    def _visit_check(self, op: Op, block: Block, place: Place) -> None:
        if op.kind.is_access and op.access.space not in (Space.GLOBAL, Space.SHARED):
            return
        needs = NOTHING
        for condition in op.conditions:
            if (more := self._needs_of(condition, place, block)) is None:
                return
            needs |= more
        if op.kind.is_access and op.args[1] in self._widened:
            offset = self._form(op.args[1])
            if self._forms.is_regular(offset.polynomial) and (
                offset.needs <= needs or not self._is_protected(op.args[1:2], block)
            ):
                self.offsets[op], needs = offset.polynomial, needs | offset.needs
        self.proved.add(op)
        self.assumptions |= needs

    def _needs_of(self, condition: Op, place: Place, block: Block) -> Assumptions | None:
        """What makes a check pass."""
        if (truth := self._truth(condition)) is not None:
            return NOTHING if truth else None
        if self._forms.is_invariant(condition):
            return self._symbols.require(condition, True, place)
        if condition.kind is ops.AND:
            left, right = (self._needs_of(arg, place, block) for arg in condition.args)
            return None if left is None or right is None else left | right
        is_order = condition.kind in (ops.LT, ops.LE) and is_integer(condition.args[0].type)
        if not (is_order and (pair := self._operands(condition.args, place))):
            return None
        margin = difference(condition.kind, True, pair[0].polynomial, pair[1].polynomial)
        if (needs := self._symbols.prove(margin, place)) is None:
            return None
        needs |= pair[0].needs | pair[1].needs
        is_protected = self._is_protected(condition.args, block)
        return None if is_protected and not all(x.is_evident for x in needs) else needs


def _may_lose_an_arm(fork: Block) -> bool:
    """Whether, without either arm, each block of a loop could still reach the latch."""
    loop = fork.loop
    if loop is None:
        return True
    if not all(x in loop for x in fork.successors):
        return False
    if loop.parent is None:
        return True
    # The arm may hold the only way to the outer loop's next round, unless each round passes one.
    block = loop.latch.dominator
    while block and block in loop:
        if block.loop is loop and any(x in loop.parent and x not in loop for x in block.successors):
            return True
        block = block.dominator
    return False


def _productive_truths(region: Region) -> dict[Op, bool]:
    """The values of conditions that lead to much more of the work than their opposites do."""
    work, found = Counter[Block | None](), dict[Op, bool]()
    for block in reversed(region.blocks):
        work[block] += sum(op.kind.cost for op in block.ops)
        work[block.dominator] += work[block]
        if block.condition:
            taken, other = (work[x] * (x.predecessors == [block]) for x in block.successors)
            if max(taken, other) >= 2 * min(taken, other) + _NOTABLE_WORK:
                found |= implied_conditions(block.condition, taken > other)
    return found
