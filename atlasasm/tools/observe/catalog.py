"""The names of a launch's arrays, elements, blocks and lanes, as reports show them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from atlasasm.engines.vector.events import POOLS, RESONANCE, Area
from atlasasm.isa import classes
from atlasasm.isa.elements import Boolean, part_at, storage_of
from atlasasm.isa.image import Image
from atlasasm.isa.operands import LAUNCH_SHARED
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime import cuda_wording
from atlasasm.runtime.arrays import Array, Shape, element_name, format_shape, type_of
from atlasasm.runtime.geometry import axis_count
from atlasasm.runtime.launch import Launch, Triple, coordinates
from atlasasm.tools.observe.records import Datum, TypedAddress

BOUNDARY = Area("buffer", classes.BOUNDARY_HANDLE)
_VARIABLE_ROLES = {"writable": "variable", "readonly": "readonly", "const": "const"}
_LAUNCH_SHARED = Area("shared", LAUNCH_SHARED.name)


class NamedArray(NamedTuple):
    name: str
    area: Area
    type: Type
    shape: Shape
    # in, out, inout, const, variable, readonly, shared, local, numbered, boundary or resonance
    role: str
    buffer: Buffer | None = None  # if it holds bools or records; `type` and `shape` store them

    def __str__(self) -> str:
        if self.buffer:
            return (
                f"{self.name}: {self.buffer.element}{format_shape(self.buffer.outer(self.shape))}"
            )
        return f"{self.name}: {self.type}{format_shape(self.shape)}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.type.size


class Catalog:
    """Every array of a launch, by name and by memory area.

    `numbered` holds the arrays that were passed as `bufN`, which give their types and shapes.
    """

    def __init__(self, image: Image, launch: Launch, numbered: Mapping[str, Array]) -> None:
        self.image = image
        self.cuda = cuda_wording.MemoryNames(image, launch) if image.is_cuda else None
        self.geometry = launch.geometry
        self.lane_count = self.geometry.block_count * self.geometry.block_size  # with unused lanes
        declared = [(b.name, b.type, b.direction) for b in image.signature.buffers]
        constants = [(name, constant.type, "const") for name, constant in image.constants.items()]
        variables = [
            (name, variable.type, _VARIABLE_ROLES[variable.access])
            for name, variable in image.variables.items()
            if name in launch.arrays
        ]
        typed = {buffer.name: buffer for buffer in image.signature.buffers if buffer.holds}
        self.shared_views = launch.shared_views
        found = [
            NamedArray(
                name, Area("buffer", bound.handle), type_, bound.shape, role, typed.get(name)
            )
            for name, type_, role in (*declared, *constants, *variables)
            for bound in [launch.arrays[name]]
        ]
        for name, array in numbered.items():
            area, type_ = Area("buffer", int(name[3:])), type_of(array.dtype) or Type.u8
            found.append(NamedArray(name, area, type_, array.shape, "numbered"))
        shared = [(name, array.type, array.shape) for name, array in image.shared.items()]
        shared = [array for array in shared if array[0] not in self.shared_views]
        if launch.shared_bytes:
            shared.append((LAUNCH_SHARED.name, Type.u8, (launch.shared_bytes,)))
        found += [NamedArray(x[0], Area("shared", x[0]), *x[1:], "shared") for x in shared]
        for name, local in image.local.items():
            found.append(NamedArray(name, Area("local", name), local.type, local.shape, "local"))
        found.append(NamedArray("buf0", BOUNDARY, Type.u8, (classes.BOUNDARY_BYTES,), "boundary"))
        named = {entry.area for entry in found}
        for handle, region in launch.memory.buffers.items():
            area, shape = Area("buffer", handle), region.data.shape
            if area not in named:
                found.append(NamedArray(f"buf{handle}", area, Type.u8, shape, "numbered"))
        found.append(NamedArray("R", RESONANCE, Type.f64, (classes.CLASS_COUNT,), "resonance"))
        self.arrays: dict[str, NamedArray] = {}
        self.by_area: dict[Area, NamedArray] = {}
        for entry in found:
            self.arrays.setdefault(entry.name, entry)
            self.by_area.setdefault(entry.area, entry)

    def item_name(self, address: TypedAddress, pc: int = 0) -> str:
        """An expression for the item, such as `out[3, 7]` or `[pool(2) + 8]:f32`."""
        area, owner, offset, type_ = address
        if name := self._cuda_name(area, offset, type_.size, pc):
            return name
        if area == POOLS:
            return f"[pool({owner}) + {offset}]:{type_}"
        if area == BOUNDARY:
            class_, rest = divmod(offset, classes.CLASS_BYTES)
            page, byte = divmod(rest, classes.PAGE_BYTES)
            return f"Φ({class_}, {page}, {byte}):{type_}"
        array = self.by_area[area]
        name, found = self._python_name(array, offset)
        if found and storage_of(found) is type_:
            return name
        if array.type is type_ and offset % type_.size == 0:
            return element_name(array.name, array.shape, offset // type_.size)
        return f"[{array.name} + {offset}]:{type_}"

    def item_value(self, address: TypedAddress, datum: Datum | None) -> Datum | None:
        """The item's value as the source has it. A Python kernel stores a bool as a byte."""
        array = self.by_area.get(address.area)
        if datum is None or datum.type is not Type.u8 or array is None:
            return datum
        is_bool = isinstance(self._python_name(array, address.offset)[1], Boolean) or any(
            binding.meaning == ("<bool>", array.name) for binding in self.image.kernel.bindings
        )
        return Datum(None, int(datum.bits != 0)) if is_bool else datum

    def byte_name(self, area: Area, owner: int, offset: int, pc: int = 0) -> str:
        """The element that holds a byte, or the byte's address in memory with no elements."""
        if name := self._cuda_name(area, offset, 1, pc):
            return name
        if area in (POOLS, BOUNDARY):
            return self.item_name(TypedAddress(area, owner, offset, Type.u8)).removesuffix(":u8")
        array = self.by_area[area]
        name, _ = self._python_name(array, offset)
        return name or element_name(array.name, array.shape, offset // array.type.size)

    def _cuda_name(self, area: Area, offset: int, size: int, pc: int) -> str | None:
        if not self.cuda or area in (POOLS, BOUNDARY, RESONANCE):
            return None
        return self.cuda.element(self.cuda.array(*area, offset, pc), offset, size, pc)

    def _python_name(self, array: NamedArray, offset: int) -> tuple[str, Type | Boolean | None]:
        """The name and type of what holds a byte of a record, or of a shared view."""
        if buffer := array.buffer:
            position, within = divmod(offset, buffer.element.size)
            path, type_ = part_at(buffer.element, within)
            return element_name(array.name, buffer.outer(array.shape), position) + path, type_
        views = self.shared_views if array.area == _LAUNCH_SHARED else {}
        for name, view in views.items():
            if 0 <= (within := offset - view.offset) < view.nbytes:
                return element_name(name, view.shape, within // view.element.size), view.element
        return "", None

    def area_name(self, area: Area) -> str:
        if area == _LAUNCH_SHARED and self.shared_views:
            return ", ".join(self.shared_views)
        if self.cuda and area not in (POOLS, BOUNDARY, RESONANCE):
            return self.cuda.array(*area).name
        names = {POOLS: "pools", BOUNDARY: "the boundary pool"}
        return names.get(area) or self.by_area[area].name

    def global_position(self, gid: int) -> Triple:
        """A lane's `%global` coordinates."""
        grid, size, _ = self.geometry
        block, lane = divmod(gid, self.geometry.block_size)
        parts = zip(coordinates(block, grid), size, coordinates(lane, size), strict=True)
        x, y, z = (corner * length + within for corner, length, within in parts)
        return x, y, z

    def block_name(self, block: int) -> str:
        if self.cuda:
            return cuda_wording.block_name(block, self.geometry, self.image)
        grid = self.geometry.grid
        return f"block {_joined(coordinates(block, grid), axis_count(grid))}"

    def lane_name(self, gid: int) -> str:
        """A lane's name in reports, such as "lane 261 (5 of block 1)"."""
        if self.cuda:
            return cuda_wording.thread_name(gid, self.geometry, self.image)
        grid, size, _ = self.geometry
        block, lane = divmod(gid, self.geometry.block_size)
        where = f"{_joined(coordinates(lane, size), axis_count(size))} of {self.block_name(block)}"
        axes = max(axis_count(grid), axis_count(size))
        if axes > 1 and self.geometry.block_count > 1:
            where += f"; global {_joined(self.global_position(gid), axes)}"
        return f"lane {gid} ({where})"


def _joined(position: Triple, axes: int) -> str:
    return ",".join(map(str, position[:axes]))
