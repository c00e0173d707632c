"""How a call of the API is declared."""

import struct
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

Handler = TypeVar("Handler", bound=Callable[..., None])

# "context" calls fail once a kernel has faulted, and "query" calls do not. A "registration" is held
# back until the first other call. `stand_in.c` makes the "internal" ones, which have no symbol.
CallKind = Literal["context", "query", "registration", "internal"]


class Call(NamedTuple):
    name: str
    handler: Callable[..., None]  # takes the `Runtime` and the arguments
    parameters: tuple[str, ...]
    layout: struct.Struct
    kind: CallKind = "context"
    kernel: tuple[int, int] | None = None  # which parameters are a kernel and its `void **args`
    is_per_thread: bool = False  # stream 0 is the calling thread's own


DECLARED: dict[str, Call] = {}


def call(
    parameters: str,
    names: str = "",
    kind: CallKind = "context",
    kernel: tuple[int, int] | None = None,
) -> Callable[[Handler], Handler]:
    """Let a function answer the calls with these names, or else the call with its own name.

    `parameters` has a code of `struct` for each: `Q` is a pointer or a `size_t`, `i` an int or an
    enum, and `I` an unsigned. A struct has a count, as `3I` has for a `dim3`, and becomes that many
    arguments. Parameters at the end may be left out, if the function ignores them.
    """

    def declare(handler: Handler) -> Handler:
        codes, layout = tuple(parameters.split()), struct.Struct(f"={parameters}")
        for name in names.split() or [handler.__name__]:
            DECLARED[name] = Call(name, handler, codes, layout, kind, kernel)
        return handler

    return declare
