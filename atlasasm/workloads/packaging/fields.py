"""The C names and types of a workload's arguments."""

from typing import NamedTuple

from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import type_of
from atlasasm.targets.c.escaping import kernel_stems, member_names
from atlasasm.workloads.graph import TaskGraph
from atlasasm.workloads.packaging.interface import Interface, Member
from atlasasm.workloads.packaging.launches import alignment_of


class Field(NamedTuple):
    name: str
    type: Type  # of a bool or a record: that of its words
    alignment: int


class Fields(NamedTuple):
    stem: str  # the prefix of the workload's files and functions
    of: dict[str, Field]  # by the name of a member
    workspace: str


def fields_of(interface: Interface) -> Fields:
    workspace, members = "workspace", interface.members
    while any(x.name == workspace for x in members):
        workspace += "_"
    names = member_names([*(x.name for x in members), workspace])
    fields = {x.name: _field(names[x.name], x, interface.graph) for x in members}
    return Fields(kernel_stems([interface.name])[0], fields, names[workspace])


def _field(name: str, member: Member, graph: TaskGraph) -> Field:
    array, dtype = member.view.array, member.view.dtype
    uses = ((task, x) for task in graph.users.get(array, ()) for x in task.operands)
    needed = (alignment_of(task, x) for task, x in uses if x.view.array == array)
    alignment = max([min(dtype.alignment, 8), *needed])
    word = next(size for size in (8, 4, 2, 1) if size <= alignment and not dtype.itemsize % size)
    type_ = (not dtype.names and type_of(dtype)) or Type[f"u{8 * word}"]
    return Field(name, type_, max(alignment, type_.size))
