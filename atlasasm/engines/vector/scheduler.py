"""Which lanes of a batch run next. The choice is deterministic, so a run can be replayed."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from atlasasm.engines.vector.lanes import Lanes
from atlasasm.isa.image import Image
from atlasasm.isa.opcode import Effect

# The last steps of each period go to the lowest block, so that a spinning block cannot starve it.
_PERIOD = 4096
LOWEST_BLOCK_FROM = 3072
# Lanes that spin stop holding up an `activemask` once they have polled so often to no effect. One
# value at many addresses may just be the data, so a poll of the same address counts for more.
_PATIENCE, _SAME_ADDRESS = 2048, 128
_POLLS_PER_TURN = 1021  # lanes yield after so many polls, whatever those saw


class Group(NamedTuple):
    """Lanes at the same pc and call depth. They need not have come through the same calls."""

    pc: int
    depth: int
    lanes: Lanes


# The states of parked lanes. They are plain numbers, since every step compares some.
_RUNNABLE = 0
_WAITING = 1  # for other lanes of their warp
_AT_BARRIER = 2
_SPINNING = 3  # they have polled memory and found it unchanged, so they yield to the others
_STATES = range(4)

# The least runs first: the state, two keys for the order, then the pc and depth.
Priority = tuple[int, int, float, int, int]


class Priorities:
    """The deepest call runs first, then the lowest pc, so that diverged lanes reconverge."""

    def __init__(self, image: Image) -> None:
        self._code = image.code
        self._last_recursive_call = {
            target: pc
            for pc, target in sorted(image.targets.items())
            if image.code[pc].opcode.name == "call" and image.placement_at(pc).start <= target <= pc
        }
        self._states: dict[int, int] = {}

    def __call__(self, pc: int, depth: int) -> Priority:
        state = self._states.get(pc)
        if state is None:
            is_barrier = Effect.BARRIER in self._code[pc].opcode.effects
            state = self._states[pc] = _AT_BARRIER if is_barrier else _RUNNABLE
        if depth > 1 and pc in self._last_recursive_call:
            # Wait for lanes that recurse from later calls, or each path would run by itself.
            return state, 1 - depth, self._last_recursive_call[pc] + 0.5, pc, depth
        return state, -depth, pc, pc, depth


class _Parked(NamedTuple):
    """The sets of lanes that wait at one pc and depth."""

    first: int  # the lowest lane id among them
    parts: tuple[Lanes, ...]


class Scheduler:
    """`current` is the group that runs next, or None when all lanes have ended.

    The other groups are parked. A group at a barrier becomes current only when no other lane of its
    blocks can run. A group at a warp instruction may become current too early, and is then handed
    back through `release`. Unless it `is_fair`, the lowest block gets no steps of its own.
    """

    def __init__(self, priorities: Priorities, started: Lanes, *, is_fair: bool = True) -> None:
        self._lowest_block_from = LOWEST_BLOCK_FROM if is_fair else _PERIOD
        self._priority = priorities
        self._layout = started.layout
        self._steps = 0
        self._polls = 0
        self._futile_polls = 0  # since the last poll that saw something new
        self._parked: dict[Priority, _Parked] = {}
        self._following: tuple[Group, ...] = ()  # the parties of a meeting, which run next
        self.current: Group | None = Group(0, 0, started)
        self.current_has_waited = False  # for other lanes of its warp

    def copy(self) -> "Scheduler":
        clone = copy.copy(self)
        clone._parked = self._parked.copy()
        return clone

    @property
    def is_alone(self) -> bool:
        """Whether the current group has all the running lanes."""
        return not (self._parked or self._following)

    def parked(self) -> Iterator[Group]:
        """All the running lanes but the current ones."""
        yield from self._following
        yield from self._in_states(*_STATES)

    def waiting(self) -> Iterator[Group]:
        """The lanes that wait for other lanes of their warp."""
        return self._in_states(_WAITING)

    def runnable(self) -> Iterator[Group]:
        """The parked lanes that wait for no others of their warp."""
        return self._in_states(_RUNNABLE, _SPINNING)

    def advancing(self) -> Iterator[Group]:
        """The runnable lanes, without those that have spun for long."""
        return self.runnable() if self._futile_polls < _PATIENCE else self._in_states(_RUNNABLE)

    def ends_turn(self) -> bool:
        """Called for each poll. One instruction may poll several flags, and so never look idle."""
        self._polls += 1
        return self._polls % _POLLS_PER_TURN == 0

    def count_poll(self, *, spins: bool, has_moved: bool) -> None:
        weight = 1 if has_moved else _SAME_ADDRESS
        self._futile_polls = self._futile_polls + weight if spins else 0

    def park(self, group: Group, state: int = _RUNNABLE) -> None:
        """A runnable group that is at a barrier waits there."""
        priority, lanes = self._priority(group.pc, group.depth), group.lanes
        if state != _RUNNABLE:
            priority = (state, *priority[1:])
        first, parts = self._parked.get(priority, (lanes.first, ()))
        # Blocks that wait for each other arrive one by one, and would leave a part each.
        if parts and (joined := parts[-1].followed_by(lanes)):
            parts, lanes = parts[:-1], joined
        self._parked[priority] = _Parked(min(first, lanes.first), (*parts, lanes))

    def advance(self, successors: Sequence[Group], *, spins: bool = False) -> None:
        """Replace the current group by its successors, and choose the next one."""
        self._steps += 1
        self.current_has_waited = False
        if len(successors) == 1 and not self._following:
            (group,) = successors
            if not self._parked or (
                self._steps % _PERIOD < self._lowest_block_from
                and not spins
                and (priority := self._priority(group.pc, group.depth)) < min(self._parked)
                and priority[0] == _RUNNABLE
            ):
                self.current = group
                return
        for group in successors:
            self.park(group, _SPINNING if spins else _RUNNABLE)
        self._choose()

    def wake(self) -> None:
        """Let the lanes that spin poll again."""
        for group in self._take(_SPINNING):
            self.park(group)

    def take_waiting(self) -> list[Group]:
        """Remove the lanes that wait for their warp. The caller must `release` them."""
        return self._take(_WAITING)

    def release(self, parties: Sequence[Group], waiting: Sequence[Group]) -> None:
        """Replace the current group. The parties run next, one after another, and the rest wait."""
        for group in waiting:
            self.park(group, _WAITING)
        for group in self._following:  # the debugger has broken up their meeting
            self.park(group)
        self._following = tuple(parties)
        self._choose(skips_waiting=self.current_has_waited)

    def drop_from(self, row: int) -> None:
        """End the lanes of this block and of all higher ones."""
        assert self.current
        for group in (self.current, *self._following):
            self.park(group)
        self._following = ()
        groups = [(self._pop(priority), priority[0]) for priority in [*self._parked]]
        for group, state in groups:
            if lower := group.lanes.split_at(row).chosen:
                self.park(group._replace(lanes=lower), state)
        self._choose()

    def retire(self, lanes: Lanes | None) -> None:
        """End all the current group's lanes except `lanes`."""
        assert self.current
        if lanes:
            self.current = self.current._replace(lanes=lanes)
        else:
            self._choose()

    def holdings(self) -> tuple[object, ...]:
        """The objects that it keeps alive, so that the debugger can measure a snapshot."""
        return self._parked, self._following, self.current

    def _in_states(self, *states: int) -> Iterator[Group]:
        for priority, parked in self._parked.items():
            if priority[0] in states:
                for lanes in parked.parts:
                    yield Group(*priority[3:], lanes)

    def _take(self, state: int) -> list[Group]:
        priorities = [priority for priority in self._parked if priority[0] == state]
        return [self._pop(priority) for priority in priorities]

    def _pop(self, priority: Priority) -> Group:
        _, _, _, pc, depth = priority
        return Group(pc, depth, self._layout.union(self._parked.pop(priority).parts))

    def _choose(self, *, skips_waiting: bool = False) -> None:
        self.current_has_waited = False
        if self._following:
            self.current, self._following = self._following[0], self._following[1:]
            return
        if not self._parked:
            self.current = None
            return
        priority, busy = min(self._parked), self._layout.height
        favours_lowest = self._steps % _PERIOD >= self._lowest_block_from
        if favours_lowest or (priority[0] != _RUNNABLE and len(self._parked) > 1):
            rows = {key: parked.first // self._layout.width for key, parked in self._parked.items()}
            # Blocks pass a barrier only if they lie below every block that has a lane elsewhere.
            busy = min((row for key, row in rows.items() if key[0] != _AT_BARRIER), default=busy)
            _, priority = min(
                (row if favours_lowest else 0, key)
                for key, row in rows.items()
                if (key[0] != _AT_BARRIER or row < busy)
                and not (skips_waiting and key[0] == _WAITING)
            )
        if priority[0] == _SPINNING:
            self.wake()
            self._choose(skips_waiting=skips_waiting)
            return
        self.current = group = self._pop(priority)
        self.current_has_waited = priority[0] == _WAITING
        if priority[0] == _AT_BARRIER and busy < self._layout.height:
            ready, early, _ = group.lanes.split_at(busy)
            assert ready
            self.current = group._replace(lanes=ready)
            if early:
                self.park(group._replace(lanes=early))
