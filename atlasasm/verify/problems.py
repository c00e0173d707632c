"""How the structural checks report what they find."""

from collections.abc import Iterator
from contextlib import contextmanager

from atlasasm.diagnostics import Diagnostic, Location


class MalformedError(Exception):
    """Ends the check of one instruction or declaration. Its arguments are a kind and a message."""


class Problems:
    """The errors so far: at most one for each instruction or declaration."""

    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []

    def add(self, error: MalformedError, location: Location | None) -> None:
        kind, message = error.args
        self.diagnostics.append(Diagnostic("error", kind, message, location))

    @contextmanager
    def at(self, location: Location | None) -> Iterator[None]:
        try:
            yield
        except MalformedError as error:
            self.add(error, location)


def within(value: object, lowest: int, highest: int) -> bool:
    """Whether it is a plain integer in that range, both ends included."""
    return type(value) is int and lowest <= value <= highest
