"""The constant tables that describe a workload to C. `atlas-workload.h` has their types."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.targets.aot.interface.tables import TableWriter, row, word
from atlasasm.targets.builtin import GeneratedKernel
from atlasasm.targets.c.escaping import comment, string
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Task
from atlasasm.workloads.graph_text import array_names
from atlasasm.workloads.packaging.fields import Fields
from atlasasm.workloads.packaging.interface import Interface, Member
from atlasasm.workloads.packaging.launches import known_bits
from atlasasm.workloads.packaging.plans import PackagePlan
from atlasasm.workloads.steps import Step
from atlasasm.workloads.tiling.commands import clearing
from atlasasm.workloads.tiling.runs import Runs
from atlasasm.workloads.tiling.step import TiledStep


class WorkloadTables(TableWriter):
    """`path` gives the name of a source file that a package may hold."""

    def __init__(
        self,
        interface: Interface,
        fields: Fields,
        plan: PackagePlan,
        kernels: Mapping[Task, GeneratedKernel],
        path: Callable[[str], str],
    ) -> None:
        super().__init__()
        self._interface, self._fields, self._plan = interface, fields, plan
        self._kernels, self._path, self._graph = kernels, path, plan.scheduled
        self._tasks = {task: number for number, task in enumerate(plan.tasks)}
        self._callees = list(dict.fromkeys(kernel.stem for kernel in kernels.values()))
        self._homes: dict[int, Member] = {}  # the arrays that lie in the caller's memory
        for member in interface.members:
            number, array = member.view.array, self._graph.arrays[member.view.array]
            is_computed = not array.is_given and number in self._graph.users
            if member.role != "result" or (is_computed and member.view.nbytes == array.nbytes):
                self._homes.setdefault(number, member)
        self._offsets = plan.memory.offsets
        self._settings: list[str] = []
        self._numbers: list[int] = []

    def lines(self) -> list[str]:
        """Declarations for the inside of a function, of which the last is `workload`."""
        members = [*map(self._member, self._interface.members), self._workspace()]
        names = enumerate(array_names(self._graph))
        arrays = [f"{comment(name)} {self._storage(number)}" for number, name in names]
        callees = [
            row(f"{x}_atlas_tables", f"{x}_atlas_run", f"sizeof({x}_arguments)")
            for x in self._callees
        ]
        tasks = list(map(self._task, self._tasks))
        steps = [self._step(number, step) for number, step in enumerate(self._plan.steps)]
        fields = [
            string(self._interface.name),
            f"{self.table('atlas_member', 'members', members)}, {len(members)}",
            f"{self.table('atlas_storage', 'arrays', arrays)}, {len(arrays)}",
            self.table("atlas_callee", "callees", callees),
            f"{self.table('atlas_task', 'tasks', tasks)}, {len(self._plan.traced.tasks)}",
            self.table("atlas_setting", "settings", self._settings),
            f"{self.table('atlas_step', 'steps', steps)}, {len(steps)}",
            self._column("numbers", self._numbers, "size_t"),
        ]
        return self.ending_with("atlas_workload", "workload", fields)

    def _column(self, name: str, numbers: Iterable[int], type_: str = "uint64_t") -> str:
        lines = textwrap.wrap(", ".join(map(str, numbers)), width=88)
        return self.table(type_, name, [line.removesuffix(",") for line in lines])

    def _list(self, numbers: Sequence[int]) -> str:
        self._numbers += numbers
        return row(len(self._numbers) - len(numbers), len(numbers))

    def _offset(self, member: str) -> str:
        return f"offsetof({self._fields.stem}_arguments, {member})"

    def _member(self, member: Member) -> str:
        view, field = member.view, self._fields.of[member.name]
        is_copied = self._homes.get(view.array) is not member
        if member.role == "in":
            is_copied = sum(x.view.array == view.array for x in self._interface.members) > 1
        return row(
            string(member.name),
            f"ATLAS_ROLE_{member.role.upper()}",
            self._offset(field.name),
            view.array,
            view.offset,
            view.nbytes,
            field.type.size,
            field.alignment,
            word(member.default or 0),
            is_copied,
        )

    def _workspace(self) -> str:
        name, size = self._fields.workspace, workspace_bytes(self._plan)
        return row(string(name), "ATLAS_ROLE_WORKSPACE", self._offset(name), 0, 0, size, 1, 1, 0, 0)

    def _storage(self, number: int) -> str:
        array, offset = self._graph.arrays[number], self._offsets.get(number)
        home, contents = "NONE" if offset is None else "ARENA", "NULL"
        if number in self._homes:
            home = "MEMBER"
        elif array.is_given:
            home, contents = "CONSTANT", constant_name(number)
        elif array.is_kept:
            home = "OWN"
        users = [self._tasks[x] for x in self._plan.traced.users.get(number, ())]
        life = (users[0], users[-1]) if users and not array.is_given else (-1, -1)
        return row(f"ATLAS_HOME_{home}", array.nbytes, offset or 0, contents, *life)

    def _task(self, task: Task) -> str:
        geometry, config, first = task.binding.geometry, task.kernel._config, len(self._settings)
        self._settings += self._settings_of(task)
        size = geometry.extent if geometry.is_ragged else geometry.grid
        return row(
            string(task.name),
            string(self._path(task.at.source.name)),
            task.at.line,
            self._callees.index(self._kernels[task].stem),
            first,
            len(self._settings) - first,
            row(0, 1, 1) if task.binding.empty else row(*size),
            config.shared if config else 0,
            geometry.is_ragged,
            task.is_direct,
        )

    def _settings_of(self, task: Task) -> Iterator[str]:
        signature, operands = task.checked.image.signature, {x.name: x for x in task.operands}
        bits = known_bits(task, self._interface.scalars)
        for index, name in enumerate([*(x.name for x in signature.parameters), *signature.sizes]):
            if operand := operands.get(name):
                yield row("ATLAS_SET_LOADED", index, operand.view.array, operand.view.offset)
            elif bits.get(name):
                yield row("ATLAS_SET_BITS", index, 0, word(bits[name]))
        for index, buffer in enumerate(signature.buffers):
            if operand := operands.get(buffer.name):  # a null pointer has none
                kind = "ATLAS_SET_WRITTEN" if operand.writes else "ATLAS_SET_READ"
                yield row(kind, index, operand.view.array, operand.view.offset)

    def _step(self, number: int, step: Step) -> str:
        cleared = self._list(self._plan.memory.cleared[number])
        originals = self._list([self._tasks[x] for x in self._plan.originals(step)])
        tiles = "NULL, NULL"
        if isinstance(step, TiledStep):
            tiles = f"atlas_run_tiles, {self._tiling(f'tiles{number}', step.runs)}"
        return row(self._tasks[step.tasks[0]], cleared, originals, tiles)

    def _tiling(self, name: str, runs: Runs) -> str:
        overwritten, cleared = clearing(runs)
        stages = [self._stage(f"{name}_stage{n}", runs, n) for n in range(len(runs.tiling.tasks))]
        windows = [
            self._window(f"{name}_window{x}", runs, x, x in overwritten) for x in runs.windows
        ]
        clearings = [
            row(x, self._column(f"{name}_cleared{x}", [0, *cleared[x]])) for x in sorted(cleared)
        ]
        fields = row(
            f"{self.table('atlas_stage', f'{name}_stages', stages)}, {len(stages)}",
            f"{self.table('atlas_window', f'{name}_windows', windows)}, {len(windows)}",
            f"{self.table('atlas_clearing', f'{name}_clearings', clearings)}, {len(clearings)}",
            self._column(f"{name}_runs", np.flatnonzero([*runs.is_first, True])),
            runs.count,
            runs.seams,
        )
        return self.table("atlas_tiling", name, [fields])

    def _stage(self, name: str, runs: Runs, stage: int) -> str:
        tiling, task = runs.tiling, runs.tiling.tasks[stage]
        blocks = task.binding.geometry.block_count // footprints_of(task).slabs
        cached = tiling.windowed.union(*(x.arrays for x in tiling.tasks if x is not task))
        return row(
            self._tasks[task],
            f"{self._kernels[task].stem}_atlas_find",
            self._column(f"{name}_firsts", runs.firsts[stage] * blocks),
            self._column(f"{name}_stops", runs.stops[stage] * blocks),
            not cached.isdisjoint(task.written_arrays),
        )

    def _window(self, name: str, runs: Runs, array: int, is_overwritten: bool) -> str:
        window, tiling = runs.windows[array], runs.tiling
        columns = {x: getattr(window, x) for x in ("origins", "starts", "fresh", "ends")}
        columns["finished"] = tiling.finished(array) if array in tiling.exported else ()
        tables = [self._column(f"{name}_{key}", x) for key, x in columns.items()]
        return row(array, window.capacity, *tables, is_overwritten)


def constant_name(array: int) -> str:
    return f"constant{array}"


def workspace_bytes(plan: PackagePlan) -> int:
    """With room to align the arena."""
    return plan.memory.nbytes and plan.memory.nbytes + CACHE_LINE
