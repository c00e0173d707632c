"""Checks a network before it runs, and gives an order in which it can run.

A stage's actions do not depend on timing, so if any order of them ends, every order does. One
simulation therefore decides whether the network deadlocks.
"""

import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import Note, listed
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.network import Action, Network

_UNBOUNDED = 1 << 62


class Simulation:
    """Each stage in turn goes on until it must wait."""

    def __init__(self, network: Network, depths: Sequence[int]) -> None:
        self.network, self.depths = network, depths
        self.places = [0] * len(network.stages)
        self.held, self.most_held = [0] * len(depths), [0] * len(depths)

    def __iter__(self) -> Iterator[tuple[int, Action]]:
        """Each action that can be done, with the number of its stage."""
        held, most, places, depths = self.held, self.most_held, self.places, self.depths
        before = None
        while places != before:
            before = places.copy()
            for number, (_, actions) in enumerate(self.network.stages):
                while places[number] < len(actions):
                    kind, channel, _, count = action = actions[places[number]]
                    if kind == "put":
                        if held[channel] >= depths[channel]:
                            break
                        held[channel] += 1
                        most[channel] = max(most[channel], held[channel])
                    elif kind != "run":
                        if held[channel] < count:
                            break
                        held[channel] -= kind == "get"
                    places[number] += 1
                    yield number, action

    def finish(self) -> dict[int, Action]:
        """The stages that wait forever, and what for."""
        for _ in self:
            pass
        stages = enumerate(zip(self.network.stages, self.places, strict=True))
        return {number: x.actions[at] for number, (x, at) in stages if at < len(x.actions)}


def check_network(
    network: Network, unfinished: Collection[int] = (), why: str | None = None
) -> None:
    """Raises `InvalidChannel` or `ChannelDeadlock`.

    The `unfinished` stages have more actions, and the caller may know `why` they wait.
    """
    _check_channels(network, unfinished)
    bounded = Simulation(network, network.depths)
    if not bounded.finish():
        return
    unbounded = Simulation(network, [_UNBOUNDED] * len(network.channels))
    if unbounded.finish():
        why = why or "a stage must put a first tile before it gets one"
        raise _deadlock(unbounded, f"no depth cures it: {why}")
    if unfinished:
        raise _deadlock(bounded, None)
    pairs = zip(network.channels, curing_depths(network), strict=True)
    cures = [f"{depth} for {x.name}" for x, depth in pairs if depth != x.depth]
    raise _deadlock(bounded, f"a depth of {listed(cures)} would cure it")


def curing_depths(network: Network, fixed: Collection[int] = ()) -> list[int]:
    """Depths at which it ends, of which none could be nearer to its own.

    Just one channel grows, if that is enough. The `fixed` ones do not, and if the others are not
    enough, none does.
    """
    own = network.depths
    free = [x for x in range(len(own)) if x not in fixed]
    waits = Simulation(network, own).finish().values()
    full = [[x.channel] for x in waits if x.kind == "put" and x.channel in free]
    cures = [x for channels in full if (x := _least_depths(network, channels))]
    return min(cures, key=sum, default=None) or (full and _least_depths(network, free)) or own


def _least_depths(network: Network, channels: Sequence[int]) -> list[int] | None:
    own = network.depths
    trial = Simulation(network, [_UNBOUNDED if x in channels else d for x, d in enumerate(own)])
    if trial.finish():
        return None
    depths = list(map(max, own, trial.most_held))
    for channel in channels:

        def is_enough(depth: int, channel: int = channel) -> bool:
            tried = [*depths[:channel], depth, *depths[channel + 1 :]]
            return not Simulation(network, tried).finish()

        low = high = own[channel]
        while not is_enough(high):  # most cures are small, so it doubles before it bisects
            low, high = high + 1, 2 * high
        depths[channel] = bisect.bisect_left(range(high), True, low, key=is_enough)
    return depths


def _check_channels(network: Network, unfinished: Collection[int]) -> None:
    stages = network.stages
    counts = Counter((x.kind, x.channel) for stage in stages for x in stage.actions)
    producers, consumers = network.users("put"), network.users("get")

    def uses(kind: str, channel: int) -> list[tuple[str, Action]]:
        return [(name, x) for name, actions in stages for x in actions if x[:2] == (kind, channel)]

    for channel, fifo in enumerate(network.channels):
        for kind, role, users, hint in (
            ("put", "producer", producers, "give each a channel of its own"),
            ("get", "consumer", consumers, "give each a channel, and put each tile in all of them"),
        ):
            if len(users[channel]) > 1:
                places = dict(uses(kind, channel))
                message = f"the channel {fifo.name} has more than one {role}: {listed(places)}"
                *notes, last = (Note(f"{name} {kind}s here", x.at) for name, x in places.items())
                raise WorkloadError(
                    "InvalidChannel", message, at=last.location, notes=notes, hint=hint
                )
    for channel, fifo in enumerate(network.channels):
        puts, gets = counts["put", channel], counts["get", channel]
        more, fewer, role = (
            ("put", "get", "consumer") if puts > gets else ("get", "put", "producer")
        )
        ahead, behind = (producers, consumers) if puts > gets else (consumers, producers)
        if puts == gets or any(x in unfinished for x in behind[channel]):
            continue
        waits = [stages[x].actions[-1][:2] for x in unfinished]
        if not behind[channel] and waits not in ([], [(more, channel)]):
            continue  # the other end may be in a stage that has yet to come to it
        least, most = sorted((puts, gets))
        name, action = uses(more, channel)[least]
        if not behind[channel]:
            lack = f"no other stage {fewer}s what {name} {more}s"
            message = f"the channel {fifo.name} has no {role}: {lack}"
        else:
            amount = "more" if ahead[channel][0] in unfinished else f"{most:,}"
            message = (
                f"the channel {fifo.name} needs as many puts as gets: "
                f"{stages[behind[channel][0]].name} {fewer}s {counted(least, 'tile')}, "
                f"but {name} {more}s {amount}"
            )
        raise WorkloadError("InvalidChannel", message, at=action.at)


def _deadlock(simulation: Simulation, hint: str | None) -> WorkloadError:
    network, waits = simulation.network, simulation.finish()
    producers, consumers = network.users("put"), network.users("get")
    peers = {n: (consumers if x.kind == "put" else producers)[x.channel] for n, x in waits.items()}
    cycle = _cycle({number: peer[0] for number, peer in peers.items() if peer})
    names = [network.stages[x].name for x in cycle or waits]
    if not cycle:
        message = f"{listed(names)} all wait, and no other stage is left"
    elif len(cycle) == 1:
        message = f"{names[0]} waits for itself"
    else:
        message = f"{names[0]} waits for " + ", which waits for ".join([*names[1:], names[0]])
    notes = [
        Note(f"{name} waits here {_awaited(simulation, waits[x])}", waits[x].at)
        for name, x in zip(names, cycle or waits, strict=True)
    ]
    at = network.channels[waits[(cycle or [*waits])[0]].channel].at
    message = f"the pipeline would deadlock: {message}"
    return WorkloadError("ChannelDeadlock", message, at=at, notes=notes, hint=hint)


def _cycle(awaited: dict[int, int]) -> list[int]:
    """The one with the earliest stage, from that stage on."""
    for start in awaited:
        path = [start]
        while path[-1] in awaited and len(path) <= len(awaited):
            if awaited[path[-1]] == start:
                return path
            path.append(awaited[path[-1]])
    return []


def _awaited(simulation: Simulation, action: Action) -> str:
    name, held = simulation.network.channels[action.channel].name, simulation.held[action.channel]
    if action.kind == "put":
        return f"for room in {name}, which is full with {counted(held, 'tile')}"
    state = f"holds {held}" if held else "is empty"
    return (
        f"for {'a tile' if action.tiles == 1 else f'{action.tiles} tiles'} of {name}, which {state}"
    )
