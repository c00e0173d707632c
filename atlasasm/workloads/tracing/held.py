"""Finds the large arrays that an argument holds. For one call, lazy ones take their places.

Otherwise they would be shared, and most launches on them would end a graph.
"""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from numpy import ndarray

from atlasasm.runtime.arrays import Array
from atlasasm.workloads.tracing.layout import is_plain
from atlasasm.workloads.tracing.reach import Reach
from atlasasm.workloads.tracing.storage import SMALL_BYTES


class Held(NamedTuple):
    name: str
    container: Any
    key: Any
    array: Array


def held_arrays(roots: Iterable[tuple[str, Any]], reach: Reach) -> Iterator[Held]:
    """Only in containers that are made real again, and never in another library's objects."""
    resolved = {id(container) for container, start in reach.containers if not start}
    pending, seen = [*roots], set[int]()
    while pending:
        name, holder = pending.pop()
        if type(holder) is SimpleNamespace or type(holder) in reach.plain_classes:
            holder = vars(holder)
        if id(holder) in seen or not (type(holder) in (dict, list) or isinstance(holder, tuple)):
            continue
        seen.add(id(holder))
        for key, item in [*holder.items()] if type(holder) is dict else enumerate(holder):
            if id(item) not in reach.objects:
                continue
            known_as = key if type(key) is str else name
            if type(item) is not ndarray:
                pending.append((known_as, item))
            elif id(holder) in resolved and item.nbytes > SMALL_BYTES and is_plain(item):
                yield Held(known_as, holder, key, item)
