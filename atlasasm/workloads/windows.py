"""Runs some slabs of a task on windows of its arrays, on the task's own engine."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from atlasasm.api import monitors
from atlasasm.api.streams import windowed_kernel
from atlasasm.runtime.arrays import BYTE, DTYPES, Array, address_of, bits_of
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.runtime.launch import Geometry
from atlasasm.runtime.launcher import Bind, PreparedLaunch
from atlasasm.runtime.machine import Machine, empty_machine
from atlasasm.stream import window
from atlasasm.stream.faults import WindowPlace, whole_failure
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Memory, Operand, Task
from atlasasm.workloads.tasks import placeholder, prepare_task

_MOST_BINDINGS = 256
_NO_LIMIT = 1 << 56


class Window(NamedTuple):
    """Some of an array: flat bytes, from its byte `start`. A whole array is a window from 0."""

    start: int
    data: Array

    def part(self, start: int, stop: int) -> Array:
        """What it holds of these bytes of the array."""
        return self.data[max(start - self.start, 0) : max(stop - self.start, 0)]


def whole_window(array: Array) -> Window:
    return Window(0, array.reshape(-1).view(BYTE))


def row_bytes(task: Task, name: str) -> int:
    """A window on this buffer starts and ends at a multiple of this, within the operand's view."""
    launcher = task.kernel._launcher
    row = math.prod(task.binding.shapes[name][1:]) * launcher.buffers[name].type.size
    return math.lcm(row or 1, launcher.usage.alignments.get(name, 1))


def fill_cleared(task: Task, operand: Operand, held: Window) -> None:
    """If a plain call fills this output before it starts, do that for what the window holds."""
    launcher, view = task.kernel._launcher, operand.view
    if (bits := launcher.usage.cleared_outputs.get(operand.name)) is not None:
        data = held.part(view.offset, view.offset + view.nbytes)
        bits_of(data.view(DTYPES[launcher.buffers[operand.name].type]))[...] = bits


class WindowedTask:
    """A task that `is_direct`, with windows for the operands in `cut`. Threads may run it at once.

    Operands go by their names in the signature. An access outside a window is caught by the
    engine's bounds checks, and a fault is worded for the whole launch.
    """

    def __init__(self, task: Task, cut: frozenset[str]) -> None:
        assert task.is_direct
        self.task, self._footprints = task, footprints_of(task)
        kernel, self._axis = task.kernel, self._footprints.axis
        self._window, self._launcher, self._engines = windowed_kernel(
            kernel._launcher, kernel._engines, kernel._options, self._axis, cut
        )
        self._views = {x.name: x.view for x in task.operands if not x.is_scalar}
        self._cut = {name: row_bytes(task, name) for name in sorted(cut)}
        self._dtypes = {x: DTYPES[self._launcher.buffers[x].type] for x in self._views}
        whole = self._whole_launch()
        self._others = {name: x for name, x in whole.arrays.items() if name not in self._views}
        self._scalars = {**task.fixed_bits, window.BLOCKS: self._footprints.slabs}
        self._bindings: dict[tuple[int, ...], ShapeBinding] = {}
        self._has_chosen = False
        self.engine_name: str | None = None

    def bytes_of(self, name: str, slabs: range) -> range:
        """The bytes of its array that the window for an operand in `cut` must hold."""
        view, unit = self._views[name], self._cut[name]
        spans = filter(None, self._footprints.operands[name][:2])
        found = [x for span in spans if (x := span.bytes_of(slabs.start, slabs.stop, view.nbytes))]
        start = min((x.start for x in found), default=0)
        stop = max((x.stop for x in found), default=0)
        stop = min(stop + -stop % unit, view.nbytes)
        return range(view.offset + start - start % unit, view.offset + stop)

    def run(
        self,
        slabs: range,
        windows: Mapping[str, Window],
        scalars: Mapping[str, int],
        sums: dict[str, Array] | None = None,
    ) -> None:
        """`windows` has one for each buffer operand, and `scalars` is from `tasks.scalar_bits`.

        It clears no output: see `fill_cleared`. `sums` gains what `Launch.sums` describes.
        """
        if not slabs or self.task.binding.empty:
            return
        arrays, bits = self._others.copy(), {**self._scalars, **scalars}
        bits[window.FIRST_BLOCK] = slabs.start
        for name, view in self._views.items():
            shape = self.task.binding.shapes[name]
            if name in self._cut:
                needed, row = self.bytes_of(name, slabs), view.nbytes // (shape[0] or 1) or 1
                start = needed.start - view.offset
                bits.update(zip(window.start_names(name), (start // row, start), strict=True))
                shape = len(needed) // row, *shape[1:]
            else:
                needed = range(view.offset, view.offset + view.nbytes)
            data = windows[name].part(needed.start, needed.stop)
            arrays[name] = data.view(self._dtypes[name]).reshape(shape)
        binding, limit = self._binding(slabs, arrays), self.task.kernel._options.limit
        machine = Machine(limit) if self._launcher.usage.changes_machine else empty_machine(limit)
        addresses = {name: address_of(x) for name, x in arrays.items()}
        prepared = PreparedLaunch(
            self._launcher, binding, machine, arrays, addresses, bits, binding.handles, {}
        )
        prepared.sums = sums
        if not self._has_chosen:  # `auto` should know how many launches are to come
            self._engines.choose(prepared.launch, -(-self._footprints.slabs // len(slabs)))
            self._has_chosen = True
        run, optimise = functools.partial(self._run, prepared), bool(self.task.kernel._options.opt)
        monitors.run_chunk(self._engines, optimise, prepared, run, self._engines.bind)

    def _run(self, prepared: PreparedLaunch, bind: Bind) -> None:
        bound = bind(prepared)
        self.engine_name = bound.engine_name
        if stop := bound.run(prepared):
            whole, bits, places = self._whole_launch(), prepared.scalars, []
            whole.scalars |= bits
            for name in self._cut:
                start, held = bits[window.start_names(name)[0]], prepared.arrays[name].shape
                buffer, rows = whole.launcher.buffers[name], whole.binding.shapes[name][0]
                places.append(WindowPlace(buffer, start, held, rows))
            first = self._axis, bits[window.FIRST_BLOCK]
            kernel = self.task.checked
            raise whole_failure(stop, prepared, kernel, self._window, whole.launch, first, places)

    def _binding(self, slabs: range, arrays: Mapping[str, Array]) -> ShapeBinding:
        whole, axis = self.task.binding, self._axis
        grid, block, extent = map(list, whole.geometry)
        grid[axis] = len(slabs)
        extent[axis] = min(slabs.stop * block[axis], extent[axis]) - slabs.start * block[axis]
        key = extent[axis], *(len(arrays[name]) for name in self._cut)
        if (binding := self._bindings.get(key)) is None:
            sizes = {window.rows_name(name): len(arrays[name]) for name in self._cut}
            in_lanes = self.task.checked.image.signature.lanes
            sizes[window.EXTENT] = (extent if in_lanes else grid)[axis]
            if len(self._bindings) >= _MOST_BINDINGS:
                self._bindings.clear()
            binding = self._bindings[key] = dataclasses.replace(
                whole,
                geometry=Geometry(*((x, y, z) for x, y, z in (grid, block, extent))),
                scalars=whole.scalars | sizes,
                shapes=whole.shapes | {name: arrays[name].shape for name in self._cut},
                safe_in_place={},
            )
        return binding

    def _whole_launch(self) -> PreparedLaunch:
        """The plain call, on memory that nothing touches."""
        task, views = self.task, [x.view for x in self.task.operands]
        memory: Memory = [None] * (max(task.arrays, default=0) + 1)
        for view in sorted(views, key=lambda x: x.offset + x.nbytes):
            memory[view.array] = placeholder(view.offset + view.nbytes)
        scalars = [0] * (max((x.slot for x in task.varying), default=0) + 1)
        return prepare_task(task, memory, scalars, Machine(_NO_LIMIT), clears=False)[0]
