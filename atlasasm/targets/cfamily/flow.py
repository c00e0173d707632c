"""One lane's way through a region: values, branches and checks. Memory is left to a subclass."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from atlasasm.compiler.ir import ACCESSES, LEAVES, Block, Op, Region, Site, Variable
from atlasasm.targets.cfamily import scalars
from atlasasm.targets.cfamily.source import Source, held

# The text of an operation's value in one lane.
Lane = Callable[[Op], str]


def steering(regions: Sequence[Region]) -> set[Op]:
    """The values that can reach an address, a check, a divisor or an index into a table."""
    ops = [op for region in regions for op in region.ops()]
    saved: dict[Variable, list[Op]] = defaultdict(list)
    pending: list[Op] = []
    for op in ops:
        if op.name in ACCESSES:
            pending += (*op.args[:2], *op.detail.conditions(op))
        elif op.name in ("check", "lookup", "peek"):
            pending.append(op.args[0])
        elif op.name in ("div", "rem") and not op.type.is_float:
            pending += op.args
        elif op.name == "save":
            saved[op.detail].append(op.args[0])
    found = set()
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += saved[op.detail] if op.name == "restore" else op.args
    return found


class RegionWriter(ABC):
    def __init__(self, source: Source, region: Region, steers: set[Op]) -> None:
        self.source, self.region, self.steers = source, region, steers
        self.end = source.name("done", region)
        self._homes = {op: block for block in region.blocks for op in block.ops}
        self.users: dict[Op, list[Op | Block]] = defaultdict(list)
        self._far: set[Op] = set()
        for block in region.blocks:
            for op in block.ops:
                places = block.predecessors if op.name == "phi" else [block] * len(op.args)
                for argument, place in zip(op.args, places, strict=True):
                    self._note_use(argument, op, place)
            if block.condition:
                self._note_use(block.condition, block, block)

    def _note_use(self, op: Op, user: Op | Block, place: Block) -> None:
        self.users[op].append(user)
        if self._homes.get(op) is not place:
            self._far.add(op)

    def label_of(self, block: Block | None) -> str:
        return self.source.name("b", block) if block else self.end

    def scalar(self, op: Op) -> str:
        if op.constant is not None:
            return scalars.literal(self.source, op.constant, op.type)
        if op.name == "argument":
            return self.source.argument(op.detail)
        if op.name in LEAVES:
            return {"local": f"(local + {op.detail})", "resumed": "resumed"}.get(op.name) or (
                op.detail.replace(".", "_")
            )
        return self.source.name("v", op)

    def define(self, op: Op, value: str) -> None:
        name = self.scalar(op)
        if self.is_far(op):
            self.source.line(f"{self.source.declare(held(op.type), name)} = {value};")
        else:
            self.source.line(f"const {held(op.type)} {name} = {value};")

    def is_far(self, op: Op) -> bool:
        """Whether another block uses it."""
        return op in self._far

    def compute(self, op: Op) -> None:
        self.define(op, scalars.expression(self.source, op, [self.scalar(x) for x in op.args]))

    def require(self, conditions: Iterable[str], site: Site, reported: Iterable[str]) -> None:
        tests = list(conditions)
        if tests:
            failure = f"!{tests[0]}" if len(tests) == 1 else f"!({' && '.join(tests)})"
            self.source.line(f"if (RARELY({failure})) {self.fault(site, list(reported))}")

    def require_inside(self, op: Op, lane: Lane) -> None:
        access = op.detail
        if conditions := [lane(condition) for condition in access.conditions(op)]:
            self.require(conditions, access.site, [lane(x) for x in access.reported(op)])

    @abstractmethod
    def fault(self, site: Site, reported: Sequence[str]) -> str:
        """A statement that records it and leaves."""


class LaneWriter(RegionWriter):
    """Each lane takes its own branches, as a GPU's threads do."""

    def write(self) -> None:
        source = self.source
        for block in self.region.blocks:
            if block.predecessors:
                source.label(self.label_of(block))
            with source.braces():
                for op in block.ops:
                    if op.name != "phi" and op.place:
                        source.comment(op.place.pc)
                    self._write_op(op)
                self._leave(block)

    def _write_op(self, op: Op) -> None:
        if op.name == "phi":
            self.define(op, self._incoming(op))
        elif op.name == "check":
            self.require([self.scalar(op.args[0])], op.detail, map(self.scalar, op.args[1:]))
        elif op.name == "save":
            self.source.line(f"{kept(self.source, op.detail)} = {self.scalar(op.args[0])};")
        elif op.name == "restore":
            self.define(op, kept(self.source, op.detail))
        elif op.name in ACCESSES or op.name == "peek":
            self.access(op)
        else:
            self.compute(op)

    def _incoming(self, phi: Op) -> str:
        return self.source.declare(held(phi.type), self.source.name("next", phi))

    def _leave(self, block: Block) -> None:
        if block.is_latch:
            self.poll(block)
        if not block.successors:
            self.finish(block)
        elif block.condition:
            with self.source.braces(f"if ({self.scalar(block.condition)})"):
                self._go(block, block.successors[0])
        if block.successors:
            self._go(block, block.successors[-1])

    def _go(self, block: Block, target: Block) -> None:
        way = target.predecessors.index(block)
        for phi in target.phis():
            self.source.line(f"{self._incoming(phi)} = {self.scalar(phi.args[way])};")
        self.source.line(f"goto {self.label_of(target)};")

    @abstractmethod
    def access(self, op: Op) -> None: ...

    @abstractmethod
    def poll(self, block: Block) -> None: ...

    @abstractmethod
    def finish(self, block: Block) -> None:
        """The lane ends, or waits at the block's barrier."""


def kept(source: Source, variable: Variable) -> str:
    """What carries a lane's variable over a barrier."""
    return source.declare(held(variable.type), source.name("kept", variable), " = 0")
