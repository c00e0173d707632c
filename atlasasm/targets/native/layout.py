"""How a block's lanes are cut into gangs, each of which runs as one vector."""

from dataclasses import dataclass

from atlasasm.compiler.ir import Region, Specialisation
from atlasasm.compiler.shapes import UNIFORM, VARYING, Shape

_USUAL_WIDTH = 16
_WIDE_WIDTH = 32
_SHORTEST_ROW = 4  # shorter rows would leave most of a gang idle
_FEW_CARRIED_VALUES = 4


@dataclass(frozen=True)
class Layout:
    """Gangs lie along rows and never cross one. A row is the block's x, or the whole block."""

    block: tuple[int, int, int]
    width: int
    row_length: int
    row_count: int

    @property
    def gangs_per_row(self) -> int:
        return -(-self.row_length // self.width)

    @property
    def gang_count(self) -> int:
        return self.row_count * self.gangs_per_row

    @property
    def follows_x(self) -> bool:
        return self.row_length == self.block[0]

    @property
    def mask_type(self) -> str:
        return f"i{self.width}"

    def coordinate_shapes(self) -> dict[str, Shape]:
        zeros = self.width.bit_length() - 1
        row_zeros = (self.row_length & -self.row_length).bit_length() - 1
        across = UNIFORM if self.follows_x else VARYING
        return {
            "lane": Shape(1, min(zeros, row_zeros) if self.row_count > 1 else zeros),
            "lane.x": Shape(1, zeros) if self.follows_x else VARYING,
            "lane.y": across,
            "lane.z": across,
        }


def choose_layout(launch: Specialisation, regions: list[Region]) -> Layout:
    size = launch.block_size
    row = launch.block[0] if launch.block[0] >= _SHORTEST_ROW else size
    width = _WIDE_WIDTH if row % _WIDE_WIDTH == 0 and _is_latency_bound(regions) else _USUAL_WIDTH
    return Layout(launch.block, min(width, 1 << (row - 1).bit_length()), row, size // row)


def _is_latency_bound(regions: list[Region]) -> bool:
    """Whether loops carry few enough floats that twice the lanes still fit in registers."""
    carried = [
        sum(phi.type.bits // 32 for phi in block.phis() if phi.type.is_float)
        for region in regions
        for block in region.blocks
        if block.is_header
    ]
    return 0 < max(carried, default=0) <= _FEW_CARRIED_VALUES
