"""A group of tasks as a network. It is plain data.

Stage `i` is task `i`, and its piece of work `t` is its slabs of tile `t`, which may be none. It
then puts tile `t` in each of its channels. No slab runs twice, so a stage reads its halo from
earlier tiles, which it leaves in the channel for as long as it needs them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atlasasm.workloads.graph import Task
from atlasasm.workloads.network import DEFAULT_DEPTH, Action, Fifo, Network, Stage
from atlasasm.workloads.tiling.accesses import Access, Integers, accesses_of
from atlasasm.workloads.tiling.tiles import Tiling, conflicts, ends_before, starts_from


class Link(NamedTuple):
    """What a channel carries: an array, from one stage to a later one."""

    array: int
    producer: int
    consumer: int


@dataclass(frozen=True, eq=False)
class Pipeline:
    tiling: Tiling
    network: Network
    links: tuple[Link, ...]  # one for each channel
    # Tile `t` of an array is its bytes from item `t` up to item `t + 1`. An array that a later
    # stage changes has no entry: its channels only tell how far the producer has come.
    edges: dict[int, Integers]
    streamed: frozenset[int]  # the arrays that exist only as tiles. The others are whole


def links_of(tasks: Sequence[Task]) -> list[Link]:
    pairs = conflicts([*accesses_of(tasks)])
    return list(dict.fromkeys(Link(x.array, x.stage, y.stage) for x, y in pairs))


def make_pipeline(tiling: Tiling) -> Pipeline:
    """Its channels have the default depth, and are not checked."""
    tasks, links = tiling.tasks, links_of(tiling.tasks)
    edges, streamed, fifos = dict[int, Integers](), set[int](), list[Fifo]()
    for array in {x.array for x in links}:
        accesses = [x for x in tiling.accesses if x.array == array]
        if (found := _edges(tiling, accesses)) is not None:
            edges[array] = found
            consumers = {x.consumer for x in links if x.array == array}
            if array in tiling.windowed and len({x.stage for x in accesses} - consumers) == 1:
                streamed.add(array)
    for array, producer, consumer in links:
        name, others = tiling.graph.arrays[array].name, [x for x in links if x.array == array]
        if any(x.producer != producer for x in others):
            name = f"{tasks[producer].name}->{name}"
        if any(x.consumer != consumer for x in others):
            name += f"->{tasks[consumer].name}"
        fifos.append(Fifo(name, DEFAULT_DEPTH, tasks[producer].at))
    stages = (
        Stage(task.name, tuple(_actions(tiling, links, edges, stage)))
        for stage, task in enumerate(tasks)
    )
    network = Network(tuple(fifos), tuple(stages))
    return Pipeline(tiling, network, tuple(links), edges, frozenset(streamed))


def _edges(tiling: Tiling, accesses: Sequence[Access]) -> Integers | None:
    """None unless its first user alone writes it, and is done with each tile that others need."""
    own = [x for x in accesses if x.stage == accesses[0].stage]
    if any(x.writes for x in accesses[len(own) :]):
        return None
    edges = np.minimum(starts_from(own, tiling.bounds), ends_before(accesses, tiling.bounds))
    return edges if (edges >= ends_before(accesses[len(own) :], tiling.bounds)).all() else None


def _actions(
    tiling: Tiling, links: Sequence[Link], edges: dict[int, Integers], stage: int
) -> Iterator[Action]:
    at, done = tiling.tasks[stage].at, np.arange(tiling.count + 1)
    taken: dict[int, list[int]] = {}  # how many tiles of each input it has got, before each tile
    for channel, (array, _, consumer) in enumerate(links):
        if consumer == stage and array in edges:
            reads = (x for x in tiling.accesses if (x.stage, x.array) == (stage, array))
            passed = np.searchsorted(edges[array][1:], starts_from(reads, tiling.bounds), "right")
            taken[channel] = np.minimum(passed, done).tolist()
        elif consumer == stage:
            taken[channel] = done.tolist()
    gets = {x: Action("get", x, at) for x in taken}
    puts = [Action("put", channel, at) for channel, x in enumerate(links) if x.producer == stage]
    run = Action("run", at=at)
    for tile in range(tiling.count):
        yield from (Action("peek", x, at, tile + 1 - counts[tile]) for x, counts in taken.items())
        yield run
        for channel, counts in taken.items():
            yield from [gets[channel]] * (counts[tile + 1] - counts[tile])
        yield from puts
