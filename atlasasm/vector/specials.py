"""The special operands, as formulas over the lanes of one batch."""

import functools
import operator
from typing import NamedTuple

from atlasasm.isa.operands import PRESET_REGISTERS
from atlasasm.isa.types import Type
from atlasasm.runtime.launch import Geometry, Triple
from atlasasm.vector.affine import Affine, Value, as_value
from atlasasm.vector.code import PHASE_KEY
from atlasasm.vector.lanes import PerAxis
from atlasasm.vector.registers import EMPTY, Cell
from atlasasm.vector.values import constant


class Specials(NamedTuple):
    geometry: Geometry
    origin: int
    corner: Triple  # the coordinates of the batch's first block
    axes: PerAxis

    def value(self, name: str, type_: Type) -> Value:
        if name == "origin":
            return constant(self.origin, type_)
        formula = _over_grid(name, self.geometry)
        base = formula.base + sum(map(operator.mul, formula.steps, self.corner[::-1]))
        return as_value(Affine(type_, base, _within(formula.steps, self.axes)), type_)

    def preset(self, key: int) -> Cell:
        """What a register holds when its lane starts."""
        if key in PRESET_REGISTERS:
            special, type_ = PRESET_REGISTERS[key]
            return Cell(self.value(special.name, type_), type_.value)
        return Cell(constant(0, Type.u32), Type.u32.value) if key == PHASE_KEY else EMPTY


@functools.lru_cache(maxsize=256)
def _over_grid(name: str, geometry: Geometry) -> Affine:
    kind, _, axis = name.partition(".")
    if kind in ("gid", "global"):
        block, size, lane = (
            _over_grid(f"{x}.{axis}", geometry) for x in ("block", "blockdim", "lane")
        )
        return block.times(size.base).plus(lane)
    x, y, z = geometry.block if kind in ("lane", "blockdim") else geometry.grid
    if kind in ("blockdim", "griddim"):
        return Affine(Type.u64, {"x": x, "y": y, "z": z, "": x * y * z}[axis])
    steps = {"x": (0, 0, 1), "y": (0, 1, 0), "z": (1, 0, 0), "": (x * y, x, 1)}[axis]
    return Affine(Type.u64, 0, (*steps, 0, 0, 0) if kind == "block" else (0, 0, 0, *steps))


@functools.lru_cache(maxsize=256)
def _within(steps: PerAxis, axes: PerAxis) -> PerAxis:
    """Nothing varies along an axis of one point."""
    return tuple(step if count > 1 else 0 for step, count in zip(steps, axes, strict=True))
