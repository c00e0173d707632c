"""The limits on expansion, enforced before the work is done wherever that can be foreseen."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from atlasasm.asm.blocks import Block, Item
from atlasasm.asm.lines import Line, SourceLine
from atlasasm.asm.report import FatalError
from atlasasm.isa.limits import MAX_NESTING

MAX_STATEMENTS = 2_000_000


class Budget:
    """Counts statements, block directives and the depth of nesting."""

    def __init__(self) -> None:
        self.statements = 0
        self._directives = 0
        self._depths: Counter[str] = Counter()

    def foresee(self, count: int, line: Line) -> None:
        """Refuse now if `count` more statements will pass the limit."""
        if self.statements + count > MAX_STATEMENTS:
            message = f"more than {MAX_STATEMENTS:,} statements after expansion"
            raise FatalError(line.error("LimitExceeded", message, line.shape.head))

    def count_directive(self, line: Line) -> None:
        """`.if` and `.for` are no statements, yet a loop full of them takes time."""
        self._directives += 1
        if self._directives > MAX_STATEMENTS:
            message = f"more than {MAX_STATEMENTS:,} `.if` and `.for` lines after expansion"
            raise FatalError(line.error("LimitExceeded", message, line.shape.head))

    @contextmanager
    def nested(self, what: str, line: Line, hint: str | None = None) -> Iterator[None]:
        if self._depths[what] == MAX_NESTING:
            message = f"{what} nested more than {MAX_NESTING} deep"
            raise FatalError(line.error("LimitExceeded", message, line.shape.head, hint=hint))
        self._depths[what] += 1
        try:
            yield
        finally:
            self._depths[what] -= 1


class Forecast:
    """How many statements some items must give, whatever their conditions decide."""

    def __init__(
        self,
        macro_used_by: Callable[[SourceLine], list[Item]],
        fixed_rounds: Callable[[SourceLine], int],
    ) -> None:
        self._macro_used_by = macro_used_by
        self._fixed_rounds = fixed_rounds
        self._known: dict[int, int] = {}

    def least(self, items: list[Item], depth: int = 0) -> int:
        if id(items) not in self._known and depth < MAX_NESTING:
            self._known[id(items)] = 0  # for a macro that uses itself
            self._known[id(items)] = sum(self._least_of(item, depth + 1) for item in items)
        return self._known.get(id(items), 0)

    def _least_of(self, item: Item, depth: int) -> int:
        if not isinstance(item, Block):
            used = self._macro_used_by(item)
            return 1 + (self.least(used, depth) if used else 0)
        if item.directive != ".for":
            return 0
        arm = item.arms[0]
        return self._fixed_rounds(arm.head) * (1 + self.least(arm.items, depth))
