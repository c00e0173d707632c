"""Range analysis: the checks that cannot fail in one launch, found from its sizes.

Each integer gets an interval. The branches that lead to a block narrow those of their operands, and
what is computed from these is worked out again there. Values that go round a loop or over a barrier
are widened until they settle.
"""

from collections.abc import Hashable, Iterator, Mapping

from atlasasm.compiler.analysis.intervals import TRUE, Interval, derived, whole, wrapped
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import BLOCK_AXES, LANE_AXES, Coordinate, Variable
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions
from atlasasm.runtime.abi import Argument

# An access or a check, and one of its conditions that always holds. Or a phi that counts the rounds
# of a short loop, and None.
RedundantCheck = tuple[Op, Op | None]
_Facts = dict[int, Interval]  # by a value's number

_REWORKED_DEPTH = 10
_FREE_ROUNDS = 2  # before an interval that still grows is widened
_HEADROOM = 1 << 32  # so that a counter which is widened can still step without wrapping
_IN_ALL = {Coordinate.LANE_X: Coordinate.LANE, Coordinate.BLOCK_X: Coordinate.BLOCK}


def find_redundant_checks(
    kernel: KernelIR,
    options: CompileOptions,
    words: Mapping[Argument, int],
    grid: tuple[int, int, int],
) -> frozenset[RedundantCheck]:
    """An argument that is not among the `words` may be anything."""
    if sum(len(block.ops) for block in kernel.blocks()) > options.range_analysis_ops:
        return frozenset()
    counts = dict(zip(BLOCK_AXES + LANE_AXES, grid + kernel.block, strict=True))
    counts |= {Coordinate.BLOCK: grid[0] * grid[1] * grid[2], Coordinate.LANE: kernel.block_size}
    return _RangeAnalysis(kernel, words, counts).run(options.short_loop_rounds)


class _RangeAnalysis:
    def __init__(
        self, kernel: KernelIR, words: Mapping[Argument, int], counts: Mapping[Coordinate, int]
    ) -> None:
        self._blocks = list(kernel.blocks())
        self._words, self._counts = words, counts
        self._numbers: dict[Op, int] = {}
        self._forms: dict[Hashable, int] = {}
        self._carried: dict[Op | Variable, Interval] = {}
        self._known: dict[Op, Interval] = {}  # where each is computed
        self._facts: dict[Block, _Facts] = {}
        self._reworked: dict[tuple[int, Op], Interval] = {}
        self._kept: list[_Facts] = []  # so that their ids stay apart
        self._results = {collective.result for collective in kernel.collectives()}

    def run(self, short_loop_rounds: int) -> frozenset[RedundantCheck]:
        rounds = 0
        while True:
            arriving, before = self._walk(), dict(self._carried)
            for key, interval in arriving.items():
                self._carried[key] = self._grown(key, interval, widens=rounds >= _FREE_ROUNDS)
            rounds += 1
            if before == self._carried:
                break
        self._carried = arriving  # what arrives from sound intervals is sound, and narrower
        self._walk()
        checks = frozenset(
            (op, condition)
            for block in self._blocks
            for op in block.ops
            for condition in op.conditions
            if self._value(condition, self._facts[block]) == TRUE
        )
        return checks | {(phi, None) for phi in self._counters(short_loop_rounds)}

    def _counters(self, most_rounds: int) -> Iterator[Op]:
        for latch in (block for block in self._blocks if block.is_latch):
            for phi in latch.successors[0].phis():
                step = phi.args[1]
                if phi.type.bits >= 32 and not phi.type.is_float and step.kind is ops.ADD:
                    least, most = self._value(phi, self._facts[latch])
                    is_rising = step.args[0] is phi and 0 < (step.args[1].constant or 0) < 1 << 30
                    if is_rising and most - least < most_rounds:
                        yield phi

    def _grown(self, key: Op | Variable, new: Interval, *, widens: bool) -> Interval:
        old, limits = self._carried.get(key, new), whole(key.type)
        least, most = old.joined(new)
        if widens and least < old.least:
            least = 0 if least >= 0 else limits.least
        if widens and most > old.most:
            most = limits.most - _HEADROOM if most <= limits.most - _HEADROOM else limits.most
        return Interval(least, most)

    def _walk(self) -> dict[Op | Variable, Interval]:
        """What reaches each loop's phis and each saved variable, if those hold `_carried`."""
        self._known, self._reworked, self._kept = {}, {}, []
        arriving: dict[Op | Variable, Interval] = {}

        def arrive(key: Op | Variable, interval: Interval) -> None:
            arriving[key] = arriving.get(key, interval).joined(interval)

        for block in self._blocks:
            facts = self._facts[block.dominator] if block.dominator else {}
            if len(block.predecessors) == 1:
                facts = self._on_edge(block.predecessors[0], block)
            self._facts[block] = facts
            for op in block.ops:
                if op.kind is ops.PHI:
                    self._known[op] = self._phi(op, block)
                    if block.is_header:
                        arrive(op, self._incoming(op, block, 0))
                elif op.kind is ops.SAVE:
                    arrive(op.variable, self._value(op.args[0], facts))
                elif op.kind is ops.RESTORE and op.variable not in self._results:
                    self._known[op] = (
                        self._carried.get(op.variable)
                        or arriving.get(op.variable)
                        or whole(op.type)
                    )
                elif op.kind.is_pure:
                    self._known[op] = derived(op, *(self._value(x, facts) for x in op.args))
            if block.is_latch:
                for phi in block.successors[0].phis():
                    arrive(phi, self._incoming(phi, block.successors[0], 1))
        return arriving

    def _phi(self, phi: Op, block: Block) -> Interval:
        if block.is_header:
            return self._carried.get(phi) or self._incoming(phi, block, 0)
        first, *others = (self._incoming(phi, block, way) for way in range(len(phi.args)))
        for other in others:
            first = first.joined(other)
        return first

    def _incoming(self, phi: Op, block: Block, way: int) -> Interval:
        return self._value(phi.args[way], self._on_edge(block.predecessors[way], block))

    def _on_edge(self, source: Block, target: Block) -> _Facts:
        facts = self._facts[source]
        if source.condition is None:
            return facts
        for op, truth in implied_conditions(source.condition, source.successors[0] is target):
            narrowed = [(op, Interval(truth, truth)), *self._narrowed(op, truth, facts)]
            facts = facts | {self._number(value): interval for value, interval in narrowed}
            self._kept.append(facts)
        return facts

    def _narrowed(self, op: Op, truth: bool, facts: _Facts) -> Iterator[tuple[Op, Interval]]:
        """The operands of a comparison that has this result."""
        if not op.kind.is_comparison or op.args[0].type.is_float:
            return
        left, right = op.args if truth or op.kind in (ops.EQ, ops.NE) else op.args[::-1]
        a, b = self._value(left, facts), self._value(right, facts)
        if op.kind in (ops.LT, ops.LE):
            gap = (op.kind is ops.LT) == truth
            yield left, a.within(Interval(a.least, b.most - gap))
            yield right, b.within(Interval(a.least + gap, b.most))
        elif (op.kind is ops.EQ) == truth:
            yield from ((left, a.within(b)), (right, b.within(a)))
        elif b.least == b.most:
            yield (
                left,
                a.within(Interval(a.least + (a.least == b.least), a.most - (a.most == b.most))),
            )

    def _value(self, op: Op, facts: _Facts, depth: int = _REWORKED_DEPTH) -> Interval:
        interval = self._leaf(op) if op.kind.is_leaf else self._known.get(op) or whole(op.type)
        if not facts:
            return interval
        if (id(facts), op) not in self._reworked:
            if depth and op.kind.is_pure and not op.kind.is_leaf:
                arguments = (self._value(argument, facts, depth - 1) for argument in op.args)
                interval = interval.within(derived(op, *arguments))
            self._reworked[id(facts), op] = interval.within(facts.get(self._number(op), interval))
        return self._reworked[id(facts), op]

    def _leaf(self, op: Op) -> Interval:
        if op.kind is ops.COORDINATE:
            return Interval(0, self._counts[op.coordinate] - 1)
        value = self._words.get(op.argument) if op.kind is ops.ARGUMENT else op.constant
        return whole(op.type) if value is None else wrapped(value, value, op.type)

    def _number(self, op: Op) -> int:
        """Equal for equal expressions: in a grid of one row, `%gid` is `%global.x`."""
        pending = [op]
        while pending:
            top = pending.pop()
            arguments = top.args if top.kind.is_pure else ()
            if unknown := [argument for argument in arguments if argument not in self._numbers]:
                pending += [top, *unknown]
            elif top not in self._numbers:
                attribute = top.attribute if top.kind.is_pure else top
                in_all = top.kind is ops.COORDINATE and _IN_ALL.get(top.coordinate)
                if in_all and self._counts[in_all] == self._counts[top.coordinate]:
                    attribute = in_all
                form = top.kind, top.type, attribute, *(self._numbers[x] for x in arguments)
                self._numbers[top] = self._forms.setdefault(form, len(self._forms))
        return self._numbers[op]


def implied_conditions(
    op: Op, truth: bool, depth: int = _REWORKED_DEPTH
) -> Iterator[tuple[Op, bool]]:
    """The conditions whose values follow from this one's."""
    yield op, truth
    if op.type is BOOL and depth:
        if op.kind is (ops.AND if truth else ops.OR):
            for argument in op.args:
                yield from implied_conditions(argument, truth, depth - 1)
        elif op.kind is ops.XOR and op.args[1].constant is not None:
            yield from implied_conditions(op.args[0], truth != bool(op.args[1].constant), depth - 1)
