"""Gives a stage the special operands of its own launch, within the fused one."""

import math

from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import Literal, Operand, Register, ScalarName, Source, Special
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.workloads.fusion.declarations import Declarations
from atlasasm.workloads.fusion.launches import FusedLaunch
from atlasasm.workloads.fusion.listing import Listing
from atlasasm.workloads.fusion.stages import Stage


def make(name: str, type_: Type, *operands: Operand, source: Type | None = None) -> Instruction:
    return Instruction(OPCODES[name], operands, type_, source)


class Coordinates:
    """What the fused launch lacks is computed once, in the stage's `prologue`."""

    def __init__(
        self, stage: Stage, launch: FusedLaunch, declarations: Declarations, listing: Listing
    ) -> None:
        self._launch, self._declarations, self._listing = launch, declarations, listing
        self._own, self.is_flattened = stage.task.binding.geometry, launch.flattens(stage)
        self._stage, is_renumbered = stage, self.is_flattened or stage.factor > 1
        self.keeps_blocks = self._own.block == launch.block and not is_renumbered
        self.prologue: list[Instruction] = []
        self._results: dict[tuple[object, ...], Register] = {}

    def compute(self, name: str, *operands: Operand, type_: Type = Type.u64) -> Register:
        key = name, type_, *operands
        if key not in self._results:
            self._results[key] = result = Register(self._listing.new_registers())
            source = Type.u64 if name == "cvt" else None
            self.prologue.append(make(name, type_, result, *operands, source=source))
        return self._results[key]

    def count(self, value: int, wanted: str) -> ScalarName:
        return ScalarName(self._declarations.count(value, wanted))

    def narrowed(self, source: Source, type_: Type) -> Source:
        """A u64, for an operand of another integer type."""
        is_readable = type_ is Type.u64 or isinstance(source, Special)
        return source if is_readable else self.compute("cvt", source, type_=type_)

    def special(self, name: str) -> Source:
        """A u64 that is no literal, so that it can be an index."""
        kind, _, axis = name.partition(".")
        own = self._own
        if kind == "origin" or (self.keeps_blocks and kind in ("lane", "blockdim")):
            return Special(name)
        if kind in ("blockdim", "griddim"):
            counts = own.block if kind == "blockdim" else own.grid
            count = counts["xyz".index(axis)] if axis else math.prod(counts)
            if kind == "griddim":
                return self.count(count, "blocks")
            return self.compute("mov", Literal(count))
        if axis:
            return self._along(kind, axis)
        if self.keeps_blocks and own.grid[:2] == self._launch.grid[:2]:
            return Special(name)
        return self._linear(kind)

    def position(self, axis: str) -> Source:
        """Within the stage's extent."""
        if self.is_flattened:
            return self._place() if axis == "x" else self.compute("mov", Literal(0))
        return Special(f"global.{axis}")

    def _along(self, kind: str, axis: str) -> Source:
        if (kind, axis) == ("global", "x") and self._stage.factor > 1:
            factor, phase = Literal(self._stage.factor), Literal(self._stage.phase)
            return self.compute("mad", self.position(axis), factor, phase)
        if kind == "global":
            return self.position(axis)
        if self.keeps_blocks:
            return Special(f"{kind}.{axis}")
        size = Literal(self._own.block["xyz".index(axis)])
        return self.compute("rem" if kind == "lane" else "div", self._along("global", axis), size)

    def _place(self) -> Source:
        width, height, depth = self._launch.extent
        row: Source = Special("global.y")
        if depth > 1:
            row = self.compute("mad", Special("global.z"), self.count(height, "lanes_y"), row)
        return self.compute("mad", row, self.count(width, "lanes_x"), Special("global.x"))

    def _linear(self, kind: str) -> Source:
        if self._own.block[1:] == self._own.grid[1:] == (1, 1):
            return self._along("global" if kind == "gid" else kind, "x")
        if kind == "gid":
            return self.compute("mad", *map(self.special, ("block", "blockdim", "lane")))
        counts, total = "blockdim" if kind == "lane" else "griddim", self._along(kind, "z")
        for axis in "yx":
            count = self.special(f"{counts}.{axis}")
            total = self.compute("mad", total, count, self._along(kind, axis))
        return total
