"""Launches a compiled Triton kernel on the emulated GPU."""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from triton.backends.nvidia.driver import make_tensordesc_arg

from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.python_calls import Call
from atlasasm.emulator.triton.arguments import extent_of, pointer_to
from atlasasm.emulator.triton.declarations import declared_parameters, moved_source
from atlasasm.emulator.triton.program_order import Overlap, overlap_of, ptx_for
from atlasasm.isa.c_types import Declarations
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.objects.link import InputFile
from atlasasm.runtime.arrays import zeros
from atlasasm.runtime.errors import ArgumentError, counted, launch_fault
from atlasasm.support.diagnostics import SourceFile

_FLOATS: dict[str, Any] = {"fp16": np.float16, "fp64": np.float64}


class _Argument(NamedTuple):
    """One parameter of the PTX."""

    name: str
    type: str  # as Triton spells it, such as `*fp32` or `i64`
    value: Any


class TritonLauncher:
    """Triton makes one for each compiled kernel. The PTX is translated at the first launch."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        self._types = list(source.signature.values())
        self._names = [x if isinstance(x, str) else f"arg{x}" for x in source.signature]
        self._kernels: dict[Overlap, GpuKernel] = {}
        self._by_text: dict[str, GpuKernel] = {}  # overlaps often need the same barriers

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        ptx: SourceFile,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Any,
        exit_hook: Any,
        *values: Any,
    ) -> None:
        metadata, grid = self._metadata, (_extent(x), _extent(y), _extent(z))
        if len(values) != len(self._names):
            counts = f"{counted(len(self._names), 'argument')}, not {len(values)}"
            raise ArgumentError(f"{metadata.name} takes {counts}")
        if enter_hook:
            enter_hook(launch_metadata)
        if programs := math.prod(grid):  # Triton skips an empty launch
            if metadata.launch_cooperative_grid and programs > 1:
                message = f"{metadata.name} needs a cooperative grid, but programs take turns here"
                hint = "split the kernel where its programs wait for each other"
                raise launch_fault("UnsupportedOperation", message, hint=hint)
            arguments = list(_flattened(self._names, self._types, values))
            pointers = {
                index: pointer_to(name, value)
                for index, (name, type_, value) in enumerate(arguments)
                if type_[0] == "*"
            }
            overlap = overlap_of(map(extent_of, pointers.values()))
            kernel = self._kernels.get(overlap) or self._load(ptx, arguments, overlap)
            packed = [
                pointers[index] if index in pointers else _packed(x, kernel.parameter_sizes[index])
                for index, x in enumerate(arguments)
            ]
            for size in (metadata.global_scratch_size, metadata.profile_scratch_size):
                packed.append(zeros((programs * size,)) if size else bytes(8))
            block = metadata.num_warps * WARP_SIZE, 1, 1
            kernel.launch(grid, block, metadata.shared, packed, Call().caller)
        if exit_hook:
            exit_hook(launch_metadata)

    def _load(self, ptx: SourceFile, arguments: list[_Argument], overlap: Overlap) -> GpuKernel:
        if (text := ptx_for(overlap, ptx.text)) not in self._by_text:
            self._by_text[text] = self._translated(SourceFile(ptx.name, text), arguments)
        kernel = self._kernels[overlap] = self._by_text[text]
        return kernel

    def _translated(self, ptx: SourceFile, arguments: list[_Argument]) -> GpuKernel:
        symbol, parameters = self._metadata.name, [(x.name, x.type) for x in arguments]
        declared = Declarations({symbol: declared_parameters(parameters)}, {})
        files = [InputFile(ptx.name, ptx.text)]
        kernel = process_gpu().load(files, declared, moved_source(ptx, self._source)).kernel(symbol)
        kernel.set_max_dynamic_shared(self._metadata.shared)
        return kernel


def _extent(count: Any) -> int:
    if not hasattr(count, "__index__") or count < 0:
        raise ArgumentError(f"a grid takes whole numbers from 0 up, not {count!r:.40}")
    return int(count)


def _flattened(names: Iterable[str], types: Iterable[Any], values: Any) -> Iterator[_Argument]:
    """Constants are in the code. A tuple or a tensor descriptor is passed part by part."""
    for name, type_, value in zip(names, types, values, strict=True):
        if isinstance(type_, tuple):
            fields = [f"{name}.{field}" for field in getattr(value, "_fields", ())]
            items = [f"{name}[{index}]" for index in range(len(type_))]
            yield from _flattened(fields or items, type_, value)
        elif type_.startswith("tensordesc"):
            nothing = [None] * (make_tensordesc_arg.__code__.co_argcount - 1)  # by the version
            base, *layout = make_tensordesc_arg(value, *nothing)
            yield _Argument(name, "*" + type_.partition("<")[2].partition("[")[0], base)
            for index, number in enumerate(layout):
                yield _Argument(f"{name}.layout[{index}]", "i64", number)
        elif type_ != "constexpr":
            yield _Argument(name, type_, value)


def _packed(argument: _Argument, size: int) -> bytes:
    """A number is converted as by Triton's own launcher, which truncates integers and bf16."""
    name, type_, value = argument
    try:
        if type_[0] in "iu":
            return (operator.index(value) % (1 << 8 * size)).to_bytes(size, "little")
        with np.errstate(over="ignore"):
            return bytes(_FLOATS.get(type_, np.float32)(float(value)).tobytes()[-size:])
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{name} has the type {type_}, so it cannot take {value!r:.40}"
        ) from None
