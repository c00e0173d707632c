"""The names, arrays and scalars of a fused kernel, and the arguments of its call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from atlasasm.isa.expressions import Expression
from atlasasm.isa.module import Constant, LocalArray, SharedArray
from atlasasm.isa.names import is_name
from atlasasm.isa.operands import LAUNCH_SHARED, ConstantName, LocalName, Named, SharedName
from atlasasm.isa.signature import Buffer, Extent, Parameter, Signature
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.arrays import public_dtype
from atlasasm.runtime.geometry import axis_count
from atlasasm.workloads.fusion.launches import FusedLaunch
from atlasasm.workloads.fusion.stages import Stage
from atlasasm.workloads.fusion.storage import Placing, Storage, Use
from atlasasm.workloads.graph import View
from atlasasm.workloads.tasks import Slot


def legal_name(wanted: str) -> str:
    """Names that start with `_` are left for registers."""
    name = "".join(x if f"_{x}".isidentifier() else "_" for x in wanted).lstrip("_")
    return name if is_name(name) else f"v_{name}"


class Declarations:
    """Lengths and integers are arguments, so that launches of other sizes share the code."""

    def __init__(self, kernel_name: str, storages: Sequence[Storage]) -> None:
        self.arguments: dict[str, Any] = {}
        self.sizes: list[str] = []
        self.constants: dict[tuple[Type, bytes], Constant] = {}
        self.shared: list[SharedArray] = []
        self.local: list[LocalArray] = []
        self.uses: dict[tuple[Stage, str], tuple[Use, Storage]] = {}
        self.buffers: dict[Storage, Buffer] = {}
        self.windows: dict[Storage, LocalName] = {}
        self._names = {kernel_name}
        self._counts: dict[int, str] = {}
        self._parameters: dict[str, Parameter] = {}
        self._scalars: dict[object, str] = {}
        self._arrays: dict[tuple[Stage, Named], Named] = {}
        for storage in storages:
            self.uses |= {(use.stage, use.buffer.name): (use, storage) for use in storage.uses}
            if storage.placing:
                self.buffers[storage] = self._buffer(storage, storage.placing)
        for storage in storages:
            if storage.window:
                self.windows[storage] = self._window(storage, len(storage.window))

    def _new_name(self, wanted: str) -> str:
        name = stem = legal_name(wanted)
        copies = 1
        while name in self._names:
            copies += 1
            name = f"{stem}_{copies}"
        self._names.add(name)
        return name

    def _buffer(self, storage: Storage, placing: Placing) -> Buffer:
        use = next((x for x in storage.uses if x.placing == placing), None)
        model = (use or storage.uses[0]).buffer
        name = self._new_name(model.name)
        declared: Sequence[Expression] = model.dimensions if use else ["size"]
        dimensions = tuple(map(self._dimension, declared, placing.shape))
        dtype = public_dtype(placing.type)
        self.arguments[name] = View(storage.array, placing.start, dtype, placing.shape)
        return Buffer(
            name, storage.direction, placing.type, dimensions, model.merge, model.location
        )

    def _dimension(self, declared: Expression, length: int) -> Expression:
        if isinstance(declared, int):
            return declared
        if length not in self._counts:
            self._counts[length] = name = self._new_name(
                declared if isinstance(declared, str) else "size"
            )
            self.sizes.append(name)
            self.arguments[name] = length
        return self._counts[length]

    def _window(self, storage: Storage, size: int) -> LocalName:
        first = storage.uses[0].buffer
        types = {x.instruction.type for use in storage.uses for x in use.accesses}
        type_ = types.pop() if len(types) == 1 else None
        type_ = type_ if type_ and size % type_.size == 0 else Type.u8
        name = self._new_name(f"{first.name}_local" if storage.placing else first.name)
        self.local.append(LocalArray(name, type_, (size // type_.size,), first.location))
        return LocalName(name)

    def count(self, value: int, wanted: str) -> str:
        """A size with this value if there is one, and otherwise a u64 parameter."""
        if value not in self._counts:
            self._counts[value] = self._parameter(Parameter(wanted, Type.u64), value)
        return self._counts[value]

    def _parameter(self, parameter: Parameter, argument: Any) -> str:
        name = self._new_name(parameter.name)
        self._parameters[name] = replace(parameter, name=name)
        if argument is not None:
            self.arguments[name] = argument
        return name

    def scalar(self, stage: Stage, name: str) -> str:
        """For one of a stage's parameters or sizes."""
        task, signature = stage.task, stage.task.checked.image.signature
        if name in signature.sizes:
            return self.count(task.fixed_bits[name], name)
        if (task, name) not in self._scalars:
            parameter = next(x for x in signature.parameters if x.name == name)
            unfixed: dict[str, Any] = {x.name: Slot(x.slot) for x in task.varying}
            unfixed |= {x.name: x.view for x in task.operands if x.is_scalar}
            argument, default = unfixed.get(name), None
            if argument is None and parameter.type.is_float:
                default = task.fixed_bits[name]  # a NaN keeps its payload
            elif argument is None:
                number = value_of(task.fixed_bits[name], parameter.type)
                argument = bool(number) if parameter.is_bool else number
            parameter = replace(parameter, default=default)
            self._scalars[task, name] = self._parameter(parameter, argument)
        return self._scalars[task, name]

    def array(self, stage: Stage, array: Named) -> Named:
        """For one of a stage's constants, shared arrays or local arrays."""
        if (stage, array) not in self._arrays:
            self._arrays[stage, array] = self._copy_of(stage, array)
        return self._arrays[stage, array]

    def _copy_of(self, stage: Stage, array: Named) -> Named:
        image = stage.task.checked.image
        if array == LAUNCH_SHARED:
            return array
        if isinstance(array, LocalName):
            self.local.append(replace(image.local[array.name], name=self._new_name(array.name)))
            return LocalName(self.local[-1].name)
        if isinstance(array, SharedName):
            self.shared.append(replace(image.shared[array.name], name=self._new_name(array.name)))
            return SharedName(self.shared[-1].name)
        table = image.constants.get(array.name) or image.variables[array.name].as_constant()
        if (key := (table.type, table.data)) not in self.constants:
            self.constants[key] = Constant(self._new_name(array.name), *key, False, table.location)
        return ConstantName(self.constants[key].name)

    def signature(self, launch: FusedLaunch) -> Signature:
        (x, y, z), (width, height, depth) = launch.extent, launch.block
        axes = zip("xyz", launch.extent[: axis_count((x, y, z))], strict=False)
        lanes = Extent(tuple(self.count(count, f"lanes_{axis}") for axis, count in axes))
        block = Extent(launch.block[: axis_count((width, height, depth))])
        parameters, buffers = self._parameters.values(), self.buffers.values()
        return Signature((*parameters,), (*self.sizes,), (*buffers,), block, lanes)
