"""A thread's own copy of a small buffer that lanes only count into.

Integer atomics whose results nobody reads may be applied in any order. So each thread applies them
to its own copy without locking, and merges that into the buffer when it has finished.
"""

from collections import defaultdict
from typing import NamedTuple

from atlasasm.compiler.ir import ACCESSES, Access, Argument, Op, Region, Specialisation
from atlasasm.isa.types import identity_bits
from atlasasm.targets.native.abi import LaunchWord
from atlasasm.targets.native.assembly import Value, constant, integer, type_name
from atlasasm.targets.native.frame import Frame

_MOST_BYTES = 1 << 16
_OPERATIONS = ("add", "min", "max", "and", "or", "xor")


class Tally(NamedTuple):
    buffer: Argument  # its base
    access: Access
    copy: Value
    items: Value  # how many it has, or 0 if this launch must do without


def locked_update(access: Access) -> str:
    """What `atomicrmw` calls the operation."""
    name = access.operation
    if name in ("min", "max") and not access.type.is_signed:
        return f"u{name}"
    return "xchg" if name == "exch" else name


class Tallies:
    def __init__(self, frame: Frame, regions: list[Region], launch: Specialisation) -> None:
        self._frame, self._code, self._block_size = frame, frame.code, launch.block_size
        ops = [op for region in regions for op in region.ops()]
        used = {argument for op in ops for argument in op.args}
        used |= {
            block.condition for region in regions for block in region.blocks if block.condition
        }
        self._accesses: dict[object, list[Op]] = defaultdict(list)
        for op in ops:
            if op.name in ACCESSES and not op.detail.local:
                self._accesses[op.args[0].detail if op.args[0].name == "argument" else None].append(
                    op
                )
        self._suitable = [
            buffer
            for buffer, accesses in self._accesses.items()
            if isinstance(buffer, Argument)
            and buffer.kind == "base"
            and _only_count(accesses, used)
        ]
        if None in self._accesses:  # a handle that is not known may be that of any buffer
            self._suitable = []
        self._tallies: dict[object, Tally] = {}

    def of(self, op: Op) -> Tally | None:
        return self._tallies.get(op.args[0].detail) if op.args[0].name == "argument" else None

    def open(self) -> None:
        """Before the thread's first block."""
        code = self._code
        for buffer in self._suitable:
            access = self._accesses[buffer][0].detail
            tally = Tally(
                buffer, access, self._frame.reserve(_MOST_BYTES), self._count(buffer, access)
            )
            self._tallies[buffer] = tally
            with code.counting_to(tally.items) as index:
                code.store(
                    _identity(access), code.address(tally.copy, index, type_name(access.type))
                )

    def _count(self, buffer: Argument, access: Access) -> Value:
        """A copy must be small, worth making, and of memory that has no other name."""
        code, frame = self._code, self._frame
        start, size = frame.argument(buffer), frame.argument(buffer._replace(kind="size"))
        count = code.binary("udiv", size, access.type.size)
        lanes = code.binary("mul", frame.launch_word(LaunchWord.BLOCK_COUNT), self._block_size)
        tests = [code.compare("ule", size, _MOST_BYTES), code.compare("ule", count, lanes)]
        for other in self._accesses:
            if isinstance(other, Argument) and other.kind == "base" and other != buffer:
                base, extent = frame.argument(other), frame.argument(other._replace(kind="size"))
                tests.append(code.compare("uge", code.binary("sub", base, start), size))
                tests.append(code.compare("uge", code.binary("sub", start, base), extent))
        return code.select(code.all_of(tests), count, integer(0))

    def merge(self) -> None:
        """After the thread's last block, also if that stopped."""
        code = self._code
        for buffer, access, copy, count in self._tallies.values():
            type_ = type_name(access.type)
            start = code.cast("inttoptr", self._frame.argument(buffer), "ptr")
            with code.counting_to(count) as index:
                value, onward = code.load(type_, code.address(copy, index, type_)), code.label()
                code.leave_unless(code.compare("ne", value, _identity(access)), onward)
                target, ordering = (
                    code.address(start, index, type_),
                    f"monotonic, align {access.type.size}",
                )
                code.value(type_, f"atomicrmw {locked_update(access)} {target}, {value} {ordering}")
                code.enter(onward)


def _only_count(accesses: list[Op], used: set[Op]) -> bool:
    first = accesses[0].detail
    return (
        first.operation in _OPERATIONS
        and not first.type.is_float
        and all(
            (op.detail.operation, op.detail.type) == (first.operation, first.type)
            for op in accesses
        )
        and used.isdisjoint(accesses)
    )


def _identity(access: Access) -> Value:
    name, type_ = access.operation, access.type
    bits = {"and": type_.mask, "or": 0, "xor": 0}.get(name)
    return constant(identity_bits(name, type_) if bits is None else bits, type_)
