"""Turns a call that is new to a trace into tasks.

Fused functions and ops run as they are, on arrays over placeholder memory. The address of such an
array tells which array of the graph it is a part of.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.fusion import Runner
from atlasasm.api.fusion_arrays import Inputs
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.api.program import Program
from atlasasm.frontends.fusion.graph import FusionGraph, Node
from atlasasm.frontends.fusion.stages import Stage
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import BYTE, Array, Shape, address_of, public_dtype, type_of
from atlasasm.runtime.budget import over_limit
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.support.diagnostics import Diagnostic, Location
from atlasasm.workloads.footprints import fixed_scalars
from atlasasm.workloads.graph import GraphArray, Task, View
from atlasasm.workloads.tasks import Slot, make_task, placeholder, signature_names
from atlasasm.workloads.tracing.layout import Dtype, Layout, Whole, layout_in, size_of, whole_layout


class NotATask(Exception):
    """The call must run at once, as a plain call. The text says why."""


class Place(NamedTuple):
    """An array or a scalar that lies in the graph's array `number`."""

    number: int
    layout: Layout


class Passed(NamedTuple):
    """A result that is one of the call's own arguments."""

    position: int


class Draft:
    """A graph, to which one call adds its tasks."""

    runs = True  # otherwise its arrays may never exist whole, and the memory limit does not apply

    def __init__(
        self, arrays: Sequence[GraphArray], tasks: Sequence[Task], slots: int, at: Location
    ) -> None:
        self.arrays, self.tasks, self._slots, self._at = [*arrays], [*tasks], slots, at
        self.constants: list[int] = []  # scalars that follow the call's own
        self.warnings: list[Diagnostic] = []
        self._memory: dict[int, Array] = {}

    def add_array(self, name: str, dtype: Dtype, shape: Shape, is_given: bool = False) -> Place:
        self.arrays = [*with_array(self.arrays, name, (dtype, shape), is_given)]
        return Place(len(self.arrays) - 1, whole_layout(dtype, shape))

    def _array_name(self, name: str) -> str:
        return _unique(name, {x.name for x in self.arrays})

    def launch(
        self, kernel: CompiledKernel, arguments: Mapping[str, Any], name: str = ""
    ) -> dict[str, Place]:
        """An argument is a `Place`, a `Slot`, a number or None. Returns the new outputs."""
        launcher, names = kernel._launcher, signature_names(kernel)
        call, fixed = dict(arguments), fixed_scalars(launcher.kernel)
        for key, x in arguments.items():
            own = names.get(key, key)
            if type(x) is Place:
                call[key] = self._operand(kernel, key, own, x)
            elif x is not None and type(x) is not Slot and own not in fixed:
                call[key] = Slot(self._slots + len(self.constants))
                self.constants.append(launcher.scalar_bits(own, x))
        is_generated = bool(name)
        name = (name or kernel_name(launcher.kernel.image.kernel)).replace(".", "_")
        name = _unique(name, {x.name for x in self.tasks})
        task, outputs = make_task(name, kernel, call, self.arrays, self._at)
        if self.runs and sum(x.nbytes for x in outputs) > kernel._options.limit:
            raise NotATask("its outputs exceed the memory limit")
        self.tasks.append(dataclasses.replace(task, is_generated=is_generated))
        self.warnings += task.binding.warnings
        for x in outputs:
            self.add_array(x.name, x.dtype, x.shape)
        for operand in task.operands:
            if not (array := self.arrays[operand.view.array]).name:
                wanted = operand.argument if array.is_given else f"{name}.{operand.argument}"
                self.arrays[operand.view.array] = array._replace(name=self._array_name(wanted))
        made = (x for x in task.operands if x.argument not in arguments)
        return {x.name: Place(x.view.array, whole_layout(x.view.dtype, x.view.shape)) for x in made}

    def _operand(self, kernel: CompiledKernel, key: str, name: str, place: Place) -> View:
        launcher, layout = kernel._launcher, place.layout
        if (buffer := launcher.buffers.get(name)) is None:
            return layout.view(place.number)
        if isinstance(launcher, CudaLauncher):
            argument = launcher.arguments[key]
            is_written = argument.kind == "pointer" and launcher.may_write(argument, None)
            if not layout.is_contiguous:
                raise NotATask(f"{key} is not a contiguous array for a pointer")
        else:
            is_written = buffer.direction != "in"
            wanted = None if is_written or buffer.holds else _wider_dtype(layout, buffer.type)
            if wanted is not None:
                runner = self.runner(kernel._options, "convert")
                place = self.place_of(runner.fused(_convert, self.stand_in(place), wanted))
                layout = place.layout
            is_converted = layout.dtype.kind not in "bV" if buffer.holds else False
            if is_converted or (not buffer.holds and type_of(layout.dtype) is not buffer.type):
                raise NotATask(f"{key} must be converted from {layout.dtype}")
        if is_written and not (layout.is_writable and layout.is_contiguous):
            raise NotATask(f"it may write {key}, which is read-only or not contiguous")
        if not layout.is_contiguous:
            place = self.copy(place, None, kernel._options, "relayout")
        return place.layout.view(place.number)

    def copy(self, source: Place, target: Place | None, options: Options, name: str) -> Place:
        """The target is contiguous and lies apart from the source."""
        dtype, shape = source.layout.dtype, source.layout.shape
        if target is None:
            origin = self.arrays[source.number].name
            target = self.add_array(origin and f"{origin}.{name}", dtype, shape)
        bits = np.dtype(f"u{np.gcd(dtype.itemsize, 8)}")
        words = [self.stand_in(x) for x in (source, target)]
        if bits.itemsize != dtype.itemsize:
            words = [x[..., np.newaxis] for x in words]
        runner = self.runner(options, name)
        graph, result = runner.trace(_copy, [words[0].view(bits)], {}, Inputs())
        runner.compute(graph, result, words[1].view(bits))
        if name == "relayout":
            self.tasks[-1] = dataclasses.replace(self.tasks[-1], role="relayout")
        return target

    def runner(
        self, options: Options, name: str, slots: Mapping[str, Slot] | None = None
    ) -> Runner:
        """Its tasks get this name. `slots` replace those arguments of its first launch."""
        runner = _RecordingRunner(options)
        runner.draft, runner.name, runner.slots = self, name, slots or {}
        return runner

    def stand_in(self, place: Place) -> Array:
        if place.number not in self._memory:
            self._memory[place.number] = placeholder(self.arrays[place.number].nbytes).view(BYTE)
        return place.layout.over(self._memory[place.number])

    def place_of(self, array: Array) -> Place:
        """Of a stand-in, or of a view of one."""
        if not array.size:
            return self.add_array("", array.dtype, array.shape)
        for number, memory in self._memory.items():
            if 0 <= address_of(array) - address_of(memory) < len(memory):
                whole = self.arrays[number].dtype, self.arrays[number].shape
                if layout := layout_in(whole, memory, array):
                    return Place(number, layout)
        raise NotATask("it needs NumPy for these arrays")

    def result_of(self, result: Any) -> Any:
        """What a recording runner has returned, with a `Place` for each array."""
        if type(result) is tuple:
            return tuple(map(self.result_of, result))
        return result if type(result) is Place else self.place_of(result)


def with_array(
    arrays: Sequence[GraphArray], name: str, whole: Whole, is_given: bool
) -> tuple[GraphArray, ...]:
    """One without a name takes that of its first use."""
    return *arrays, GraphArray(name and _unique(name, {x.name for x in arrays}), *whole, is_given)


def _copy(x: Any) -> Any:
    return x


def _convert(x: Any, dtype: Dtype) -> Any:
    return x.astype(dtype)


def _wider_dtype(layout: Layout, type_: Type) -> Dtype | None:
    """That of the type, if the array has other integers and it holds them all.

    A launch checks the values of any other conversion, or keeps the bits of their NaNs.
    """
    given, wanted = layout.dtype, public_dtype(type_)
    are_plain = given.kind in "iu" and wanted.kind in "iuf" and type_of(wanted) is type_
    is_wider = are_plain and given.itemsize < wanted.itemsize and np.can_cast(given, wanted)
    return wanted if is_wider and layout.shape and layout.sample.size else None


def _unique(name: str, taken: set[str]) -> str:
    counted = (f"{name}.{count}" for count in range(2, len(taken) + 3))
    return next(x for x in counted if x not in taken) if name in taken else name


class _RecordingRunner(Runner):
    draft: Draft
    name: str
    slots: Mapping[str, Slot]

    def launch(
        self, key: object, make: Callable[[], Program], arguments: Mapping[str, Any]
    ) -> None:
        place_of = self.draft.place_of
        call = {k: x if type(x) in NUMBER_TYPES else place_of(x) for k, x in arguments.items()}
        call |= {name: slot for name, slot in self.slots.items() if name in call}
        self.slots = {}
        self.draft.launch(self._kernel(key, make), call, self.name)

    def empty(self, shape: Shape, dtype: Dtype) -> Array:
        if self.draft.runs and (size := size_of((dtype, shape))) > self.options.limit:
            raise over_limit("the result", size, 0, self.options.limit)
        return self.draft.stand_in(self.draft.add_array("", dtype, tuple(shape)))

    def delivered(self, result: Array, out: Any = None) -> Any:
        if out is not None or result.ndim:
            return super().delivered(result, out)
        number, layout = self.draft.place_of(result)
        return Place(number, layout.changed(is_writable=False, is_scalar=True))

    def assign(self, target: Array, source: Array) -> None:
        if not target.flags.c_contiguous:
            raise NotATask("out is not contiguous")
        place_of = self.draft.place_of
        self.draft.copy(place_of(source), place_of(target), self.options, "copy")

    def contiguous(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        draft = self.draft
        return draft.stand_in(draft.copy(draft.place_of(array), None, self.options, "relayout"))

    def _run(
        self,
        graph: FusionGraph,
        results: tuple[Node, ...],
        outputs: list[Array],
        stage: Stage | None,
    ) -> None:
        self._launch_anew(graph, results, outputs, stage)
