"""The errors for a file that cannot be read."""

import contextlib
from collections.abc import Iterator

from atlasasm.diagnostics import Diagnostic
from atlasasm.errors import AssemblyError


class Malformed(Exception):
    """Bytes that break their format. `reading` adds the file's name."""


def invalid(name: str, predicate: str, hint: str | None = None) -> AssemblyError:
    """The error that reads "`name` `predicate`"."""
    return AssemblyError([Diagnostic("error", "InvalidObject", f"{name} {predicate}", hint=hint)])


@contextlib.contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise invalid(name, f"is a damaged {what}: {error}") from None


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Malformed(problem)
