"""Reads Triton's GPU IR from its text, since Triton's bindings can neither search nor edit it.

MLIR prints an operation on each line. Its regions start at the end of that line.
"""

import math
import re
from dataclasses import dataclass, field

_NAME = re.compile(r"%[\w.$#-]+")
_OPERATION = re.compile(r' *(?:(%[^=]*)= )?"?([\w.]*)(.*)')
_BLOCK_ARGUMENT = re.compile(r"(%[\w.$-]+)(?: =|:) ")
_RESULT_TYPE = re.compile(r" : (tensor<(\d+)x!tt\.ptr<\w+>, (#\w+)>)")
_LAYOUT = re.compile(
    r"^(#\w+) = #ttg\.blocked<\{sizePerThread = \[(\d+)\], threadsPerWarp = \[(\d+)\], "
    r"warpsPerCTA = \[(\d+)\]",
    re.MULTILINE,
)
_KEEPING_ARRAY = frozenset(
    ["tt.addptr", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.bitcast", "ttg.convert_layout"]
)
PARAMETER = "parameter"  # of the kernel


@dataclass(eq=False)
class Operation:
    """It also stands for its result. A block's argument, or a line like `} else {`, has no name."""

    name: str = ""
    row: int = 0
    text: str = ""
    operands: list["Operation"] = field(default_factory=list)
    body: list["Operation"] = field(default_factory=list)

    @property
    def parameter(self) -> "Operation | None":
        """The one that this pointer is known to come from."""
        value = self
        while value.name in _KEEPING_ARRAY:
            value = value.operands[0]
        return value if value.name == PARAMETER else None

    @property
    def is_consecutive(self) -> bool:
        """Whether it is `tl.arange`, plus scalars."""
        if self.name not in ("arith.addi", "arith.extsi"):
            return self.name == "tt.make_range"
        varying = [x for x in self.operands if x.name != "tt.splat"]
        return len(varying) == 1 and varying[0].is_consecutive


class GpuIr:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self._tiles = {name: math.prod(map(int, sizes)) for name, *sizes in _LAYOUT.findall(text)}
        self.operations: list[Operation] = []
        values: dict[str, Operation] = {}  # a name is used again only where the old one is unseen
        bodies = [self.operations]
        for row, line in enumerate(map(str.strip, self.lines)):
            match = _OPERATION.match(line)
            assert match
            results, name, rest = match.groups("")
            operands = [values.get(x) or Operation() for x in _NAME.findall(rest)]
            operation = Operation(name, row, line, operands)
            if name == "tt.func":
                values.clear()
            kind = PARAMETER if line.startswith("tt.func public") else ""
            values |= {x: Operation(kind) for x in _BLOCK_ARGUMENT.findall(rest)}
            values |= dict.fromkeys(_NAME.findall(results), operation)
            if line.startswith("}") and not line.endswith("{"):
                bodies.pop()
                continue
            bodies[-1].append(operation)
            if line.endswith("{") and not line.startswith("}"):
                bodies.append(operation.body)

    def own_elements(self, pointer: Operation) -> tuple[Operation, object] | None:
        """For a scalar plus consecutive offsets, each of which only one thread holds.

        Gives the scalar, and a key. With both equal, two pointers give each thread the same bytes.
        """
        if pointer.name != "tt.addptr" or not (type_ := _RESULT_TYPE.search(pointer.text)):
            return None
        base, offsets = pointer.operands[:2]
        has_copies = int(type_[2]) < self._tiles.get(type_[3], math.inf)
        if has_copies or base.name != "tt.splat" or not offsets.is_consecutive:
            return None
        return base.operands[0], (offsets, type_[1])
