"""Builds the files of a workload's package, in memory."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from atlasasm.support.errors import AtlasError
from atlasasm.targets.aot.building import BuildRequest, build_package
from atlasasm.targets.aot.interface.host import example_file
from atlasasm.targets.aot.program import PortablePaths
from atlasasm.targets.builtin import BuiltInTarget, GeneratedKernel, PackageFile
from atlasasm.targets.c.escaping import kernel_stems
from atlasasm.workloads.graph_text import GraphText
from atlasasm.workloads.packaging.description import describe_workload
from atlasasm.workloads.packaging.fields import fields_of
from atlasasm.workloads.packaging.header import example_lines, workload_headers
from atlasasm.workloads.packaging.interface import Interface
from atlasasm.workloads.packaging.kernels import link_tasks
from atlasasm.workloads.packaging.plans import plan_package
from atlasasm.workloads.packaging.tables import WorkloadTables
from atlasasm.workloads.schedule import Schedule


def build_workload(
    interface: Interface, schedule: Schedule, request: BuildRequest
) -> dict[str, bytes]:
    """Each file's content, by its path. The plan chooses the kernels, and not the `request`."""
    if not interface.graph.tasks:
        message = f"{interface.name} launches no kernel, so there is nothing to build"
        raise AtlasError("UndefinedName", message)
    orchestration = _Orchestration(interface, schedule, request)
    linked = orchestration.linked
    return build_package(
        linked, dataclasses.replace(request, kernels=[*linked.kernels]), orchestration
    )


class _Orchestration:
    def __init__(self, interface: Interface, schedule: Schedule, request: BuildRequest) -> None:
        self._interface, self._schedule, self._request = interface, schedule, request
        self._fields, self._path = fields_of(interface), PortablePaths(request.given_paths).portable
        target = request.target
        self._target = target if isinstance(target, BuiltInTarget) else None
        has_tiles = isinstance(target, BuiltInTarget) and target.family in ("object", "c")
        self._plan = plan_package(interface.graph, schedule, has_tiles)
        self.linked, self._names = link_tasks(self._plan.tasks, reserved=interface.name)
        # With the workload's prefix, two workloads that share a kernel can be in one program.
        prefixed = (f"{interface.name}_{name}" for name in self.linked.kernels)
        _, *stems = kernel_stems([interface.name, *prefixed])
        self._stems = dict(zip(self.linked.kernels, stems, strict=True))

    def stem_of(self, kernel: str) -> str:
        return self._stems[kernel]

    def files(self, kernels: Sequence[GeneratedKernel]) -> dict[str, PackageFile]:
        interface, fields, plan = self._interface, self._fields, self._plan
        before, after = (
            GraphText(x, interface.scalars, self._path) for x in (plan.traced, plan.scheduled)
        )
        scheduled = after.plan(plan.steps, plan.memory, plan.decisions)
        files = {
            "ir/graph-traced.txt": PackageFile("graph", before.graph()),
            "ir/graph-scheduled.txt": PackageFile("graph", scheduled),
        }
        if target := self._target:
            by_stem = {kernel.stem: kernel for kernel in kernels}
            by_task = {task: by_stem[self._stems[name]] for task, name in self._names.items()}
            tables = WorkloadTables(interface, fields, plan, by_task, self._path)
            code = kernels, target.family, self._request.processor
            for name, file in workload_headers(interface, fields, tables, *code).items():
                files[f"codegen/{target.name}/{name}"] = file
            example = {fields.stem: example_lines(interface, fields)}
            files["build/example.c"] = example_file(target.name, "the workload", example)
        return files

    def manifest_fields(self) -> Mapping[str, Any]:
        fields = self._fields
        described = describe_workload(
            self._interface, fields, self._plan, self._schedule, self._names, self._path
        )
        if self._target:
            header = f"codegen/{self._target.name}/{fields.stem}.h"
            described |= {"header": header, "function": f"{fields.stem}_launch"}
        return {"workload": described}
