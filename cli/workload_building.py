"""`atlas-build` for a workload: from its NAME=TYPE[SHAPE] words to the files of a package."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from atlasasm.targets.aot.building import BuildRequest
from atlasasm.workloads.packaging.building import build_workload
from atlasasm.workloads.packaging.interface import Interface, trace_interface

from . import reporting
from .options import WarningPolicy
from .run.options import Assignment
from .workload_files import FoundWorkload, recording_warnings
from .workload_words import TypedWords


def build_found(
    found: FoundWorkload,
    assignments: Sequence[Assignment],
    request: BuildRequest,
    policy: WarningPolicy,
) -> tuple[dict[str, bytes], list[str]]:
    """The package's files, and the paths of its sources."""
    arguments = TypedWords(found, assignments).arguments()
    with found.calling(), recording_warnings() as noticed:
        interface = trace_interface(found.name, found.workload, arguments)
    noticed += (x for task in interface.graph.tasks for x in task.binding.warnings)
    reporting.print_diagnostics(policy.apply(dict.fromkeys(noticed)))
    others = {x: Path(x).read_bytes() for x in _source_paths(interface) if x not in request.sources}
    request = dataclasses.replace(request, sources={**request.sources, **others})
    return build_workload(interface, found.workload._schedule, request), [*request.sources]


def _source_paths(interface: Interface) -> list[str]:
    tasks = interface.graph.tasks
    images = dict.fromkeys(task.checked.image for task in tasks)
    places = [*(task.at for task in tasks), *(at for x in images for at in x.locations)]
    return [name for name in dict.fromkeys(at.source.name for at in places) if os.path.isfile(name)]
