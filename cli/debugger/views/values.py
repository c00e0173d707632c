"""Values and arrays on one line, and sets of lanes as ranges."""

from collections.abc import Iterator

import numpy as np

from atlasasm.debug.arithmetic import Values
from atlasasm.debug.errors import DebugError
from atlasasm.runtime.arrays import Array, type_of
from atlasasm.vector.values import DTYPES

MOST_ELEMENTS = 200

_FORMS = {"": "", "d": "", "u": "", "f": "", "x": "x", "o": "o", "t": "b"}


def form_of(letter: str) -> str:
    """From gdb's letter to that of `Values.text`."""
    if letter not in _FORMS:
        raise DebugError(f"there is no format /{letter}", "use /x, /o or /t (binary) for the bits")
    return _FORMS[letter]


def flat_values(array: Array) -> Values:
    type_ = type_of(array.dtype)
    assert type_
    return Values(array.reshape(-1).view(DTYPES[type_]), type_)


def value_text(value: Values | Array, form: str = "", most: int = MOST_ELEMENTS) -> str:
    """An array is cut short after `most` elements."""
    if isinstance(value, Values):
        return value.text(0, form)
    values, places = flat_values(value), iter(range(min(value.size, most)))

    def nested(shape: tuple[int, ...], start: int, size: int) -> str:
        if not shape:
            return values.text(next(places), form)
        step, parts = size // max(shape[0], 1), []
        for index in range(shape[0] if size else 0):
            if start + index * step >= most:
                parts.append("...")
                break
            parts.append(nested(shape[1:], start + index * step, step))
        return f"[{', '.join(parts)}]"

    return nested(value.shape, 0, value.size)


def ranges(numbers: Array, most: int = 64) -> list[str]:
    """Ascending numbers as `0-7` or `1-31 by 2`. Beyond `most` ranges comes `...`."""
    found: list[str] = []
    for start, stop, step in progressions(numbers):
        if len(found) == most:
            return [*found, "..."]
        text = str(numbers[start]) if stop - start == 1 else f"{numbers[start]}-{numbers[stop - 1]}"
        found.append(text if step <= 1 else f"{text} by {step}")
    return found


def progressions(numbers: Array) -> Iterator[tuple[int, int, int]]:
    """The start, stop and step of each run. A step other than 1 takes four numbers to count."""
    steps = np.diff(numbers)
    turns = np.append((steps[1:] != steps[:-1]).nonzero()[0] + 1, len(steps))
    start = 0
    while start < len(steps):
        stop, step = int(turns[turns.searchsorted(start, "right")]) + 1, int(steps[start])
        if step != 1 and stop - start < 4:
            stop, step = start + 1, 0
        yield start, stop, step
        start = stop
    if start < len(numbers):
        yield start, start + 1, 0


def ranges_text(numbers: Array, width: int) -> str:
    """As many of the ranges as fit."""
    parts = ranges(numbers)
    while len(", ".join(parts)) > width and len(parts) > 2:
        parts[-2:] = ["..."]
    return ", ".join(parts)
