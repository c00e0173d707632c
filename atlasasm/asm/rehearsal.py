"""Counting an expansion without making it, for macros that multiply under an `.if`.

No forecast can see through a condition, and really reaching the limit would take minutes.
"""

from collections.abc import Hashable

from atlasasm.asm.blocks import Item
from atlasasm.asm.includes import Includes
from atlasasm.asm.lines import Frame, Line
from atlasasm.asm.numbers import Number
from atlasasm.asm.preprocessor import Preprocessor
from atlasasm.asm.report import Report
from atlasasm.asm.symbols import Equate

_MOST_COMPARED_CONSTANTS = 100


class Rehearsal(Preprocessor):
    """Expands each distinct use of a macro once, and only adds its count when it recurs."""

    def __init__(self, includes: Includes) -> None:
        super().__init__(includes, Report())
        self._counts: dict[Hashable, int] = {}

    def _run_macro(self, use: Line, items: list[Item], frame: Frame) -> None:
        budget, circumstances = self._budget, self._circumstances(use, frame)
        if circumstances in self._counts:
            budget.foresee(self._counts[circumstances], use)
            budget.statements += self._counts[circumstances]
            return
        before, constants = budget.statements, self._public_constants()
        super()._run_macro(use, items, frame)
        if self._public_constants() == constants:  # else skipping it would lose its changes
            self._counts[circumstances] = budget.statements - before

    def _public_constants(self) -> Hashable:
        """Their values, or if there are many, only the time at which one last changed."""
        equates = self.symbols.equates.values()
        if len(equates) > _MOST_COMPARED_CONSTANTS:
            return self.symbols.public_time
        return tuple(equate.values[-1] for equate in equates)

    def _circumstances(self, use: Line, frame: Frame) -> Hashable:
        """All that can steer an expansion: the macro, its arguments and the constants in sight."""
        private: dict[str, Number | None] = {}
        for namespace in use.frame.namespace.outwards():
            for (_, name), entry in namespace.names.items() if namespace.parent else ():
                if isinstance(entry, Equate):
                    private.setdefault(name, entry.value_at(use.time))
        found = (self.symbols.find(use, at) for at in range(len(use.words)))
        named = tuple(value for value in found if isinstance(value, Number))
        arguments = tuple(argument.words for argument in frame.arguments.values())
        name = use.words[use.shape.head]
        return name, arguments, named, frozenset(private.items()), self._public_constants()
