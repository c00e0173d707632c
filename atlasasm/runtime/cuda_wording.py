"""What reports call the threads and the memory of a CUDA kernel's launch."""

import re
from functools import cached_property
from typing import NamedTuple

from atlasasm.isa.c_types import CType
from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.image import Image
from atlasasm.isa.operands import LAUNCH_SHARED, array_of
from atlasasm.isa.pointers import ARRAY_SHIFT, base_of, buffer_base
from atlasasm.isa.source_scopes import SourceAccess, SourceScopes, pointed_at
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.arrays import format_shape
from atlasasm.runtime.geometry import axis_count
from atlasasm.runtime.launch import Geometry, Launch, Triple, coordinates
from atlasasm.runtime.strided_names import StridedLayout, layout_of

_LAST_INDEX = re.compile(r"\[\d+\]$")


def index_text(index: int, axes: Triple) -> str:
    """Such as `5`, or `(5, 2)` with two axes."""
    count = axis_count(axes)
    return str(coordinates(index, axes)[:count] if count > 1 else index)


def block_name(block: int, geometry: Geometry, image: Image) -> str:
    return f"{'program' if image.is_triton else 'blockIdx'} {index_text(block, geometry.grid)}"


def thread_name(gid: int, geometry: Geometry, image: Image) -> str:
    block, thread = divmod(gid, geometry.block_size)
    own = f"{'thread' if image.is_triton else 'threadIdx'} {index_text(thread, geometry.block)}"
    return f"{own} of {block_name(block, geometry, image)}"


class SourceArray(NamedTuple):
    """A buffer, or a shared or local array, as the source reaches it."""

    kind: str
    key: str  # its name in the image, or "" if it has none
    name: str
    size: int
    start: int = 0  # the byte at which its pointer parameter points
    is_null: bool = False
    handle: int = 0  # of a buffer
    field: CType | None = None  # the type of its pointer, if that is inside a struct argument


class MemoryNames:
    def __init__(self, image: Image, launch: Launch) -> None:
        self._image, self._launch = image, launch
        self.scopes = SourceScopes(image)
        cuda = image.kernel.cuda
        self._arguments = [x for x in (cuda.arguments if cuda else ()) if x.name in launch.arrays]

    def array(self, kind: str, key: int | str, offset: int = 0, pc: int = 0) -> SourceArray:
        """`key` is a buffer's handle, or a name. The rest chooses among arguments that overlap."""
        if isinstance(key, int):
            return self._buffer(key, offset, pc)
        name = self.scopes.array_name(key, pc)
        if key == LAUNCH_SHARED.name:
            return SourceArray(
                kind, key, name or "dynamic shared memory", self._launch.shared_bytes
            )
        if kind == "shared":
            return SourceArray(kind, key, name or key, self._image.shared[key].nbytes)
        return SourceArray(kind, key, "local memory", self._image.local[key].nbytes)

    def _buffer(self, handle: int, offset: int, pc: int) -> SourceArray:
        arrays, size = self._launch.arrays, len(self._launch.memory.buffers[handle].data)
        memory = self._image.code[pc].memory
        named = str(array_of(memory)) if memory else ""

        def fitness(argument: KernelArgument) -> tuple[bool, bool, int]:
            distance = offset - self._start(argument)
            return argument.name == named, distance >= 0, -abs(distance)

        if sharing := [x for x in self._arguments if arrays[x.name].handle == handle]:
            best = max(sharing, key=fitness)
            start = self._start(best)
            is_null = start == -buffer_base(handle)
            name = best.spelling or best.name
            return SourceArray("buffer", best.name, name, size, start, is_null, handle)
        for key, array in arrays.items():
            if array.handle == handle:
                name = self.scopes.array_name(key, pc) or key
                return SourceArray("buffer", key, name, size, handle=handle)
        if fields := [x for x in self._pointer_fields if x.handle == handle]:
            return max(
                fields, key=lambda x: (x.start < size, x.start <= offset, -abs(offset - x.start))
            )
        program = self._launch.program
        name = (program and program.buffer_name(handle)) or "an array passed inside an argument"
        return SourceArray("buffer", "", name, size, handle=handle)

    @cached_property
    def _pointer_fields(self) -> list[SourceArray]:
        """What the user's struct arguments point into. An arena is many arrays, so it has none."""
        buffers, program, found = self._launch.memory.buffers, self._launch.program, []
        for argument in () if self._image.locations[0].source.is_toolkit else self._arguments:
            if argument.kind != "struct" or not argument.type:
                continue
            data = buffers[self._launch.arrays[argument.name].handle].data.tobytes()
            for at in range(0, len(data) - 7, 8):
                path, type_, first = argument.type.part_at(at, 8)
                bits = int.from_bytes(data[at : at + 8], "little")
                handle = (base_of(bits) >> ARRAY_SHIFT) - 1
                if type_.kind != "pointer" or first != at or handle not in buffers:
                    continue
                if not program or program.arena_parts(handle) is None:
                    name = (argument.spelling or argument.name) + path
                    size, start = len(buffers[handle].data), bits - base_of(bits)
                    found.append(SourceArray("buffer", "", name, size, start, False, handle, type_))
        return found

    def _start(self, argument: KernelArgument) -> int:
        bits = self._launch.scalars[argument.offset] if argument.offset else 0
        return int(value_of(bits, Type.i64))

    def access(self, array: SourceArray, offset: int, size: int, pc: int) -> SourceAccess | None:
        """The typed element or field at a byte of the array, which may lie outside it."""
        found = self.scopes.access(array.key, offset - array.start, size, pc)
        if array.field and array.field.target.size:
            path, part, first = pointed_at(array.field).part_at(offset - array.start, size)
            found = SourceAccess(array.name + path, part, offset - array.start - first)
        if found is None and array.kind == "local":
            return self._beyond_frame(array, offset, pc)
        if not (found and found.type.size):
            return None
        if layout := self.layout(array):
            return self._strided(array, layout, offset, found)
        if self._image.is_numba:
            return found._replace(text=found.text.replace("][", ", "))
        return found

    def layout(self, array: SourceArray) -> StridedLayout | None:
        """That of an argument whose shape and strides are arguments too."""
        return layout_of(array.name, self._spelled_scalars) if array.kind == "buffer" else None

    @cached_property
    def _spelled_scalars(self) -> dict[str, int]:
        cuda, scalars = self._image.kernel.cuda, self._launch.scalars
        arguments = cuda.arguments if cuda else ()
        return {x.spelling: scalars[x.name] for x in arguments if x.name in scalars}

    def _strided(
        self, array: SourceArray, layout: StridedLayout, offset: int, flat: SourceAccess
    ) -> SourceAccess | None:
        """`a[3, 2].x` for `a[302].x`."""
        pointer = next(x.type for x in self._arguments if x.name == array.key)
        assert pointer
        indices = layout.indices(offset - array.start, pointer.target.size)
        path = flat.text.removeprefix(array.name).partition("]")[2]
        return flat._replace(text=f"{array.name}{format_shape(indices)}{path}") if indices else None

    def _beyond_frame(self, array: SourceArray, offset: int, pc: int) -> SourceAccess | None:
        """A stray access is surely to a local array if that is the whole of its frame."""
        first, last = (self.scopes.access(array.key, x, 1, pc) for x in (0, array.size - 1))
        if not (first and last and first.type.size and first.text.count("[") == 1):
            return None
        name = _LAST_INDEX.sub("", first.text)
        if name == first.text or name != _LAST_INDEX.sub("", last.text):
            return None
        index, within = divmod(offset, first.type.size)
        return SourceAccess(f"{name}[{index}]", first.type, within)

    def element(self, array: SourceArray, offset: int, size: int = 1, pc: int = 0) -> str:
        """Such as `p[7].x`, or "byte 28 of arg0" if the array has no type."""
        found = self.access(array, offset, size, pc)
        return found.text if found else f"byte {offset - array.start} of {array.name}"

    def is_padding(self, array: SourceArray, offset: int, size: int, pc: int) -> bool:
        """Whether the bytes are in a struct, and in none of its fields."""
        found = self.access(array, offset, size, pc)
        if not found or found.type.kind != "struct":
            return False
        return not any(-size < found.offset - x.offset < x.type.size for x in found.type.members)
