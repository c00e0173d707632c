"""Loads the program at some paths, and remembers which of its kernels have prebuilt code."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from atlasasm.isa.checked import CheckedKernel
from atlasasm.objects.link import LinkedProgram, build, read_input
from atlasasm.objects.link.linker import with_instance
from atlasasm.runtime.errors import ArgumentError, choose_kernel
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AssemblyError

if TYPE_CHECKING:
    from atlasasm.engines.packages import PackagedCode
    from atlasasm.runtime.launcher import Engine
    from atlasasm.targets.aot.manifest import ListedWorkload

_packaged: "weakref.WeakKeyDictionary[CheckedKernel, PackagedCode]" = weakref.WeakKeyDictionary()
_workloads: "weakref.WeakKeyDictionary[LinkedProgram, ListedWorkload]" = weakref.WeakKeyDictionary()


def load_paths(paths: Sequence[str], **linking: Any) -> LinkedProgram:
    """The paths are files to link, or one package. `linking` holds options of `build`."""
    folders = [path for path in paths if path != "-" and os.path.isdir(path)]
    if not folders:
        return build(map(read_input, paths), **linking)
    if len(paths) > 1:
        raise ArgumentError(
            f"{folders[0]} is a folder, and a package cannot be linked with other files",
            hint="a package's program is its ir/program.atx",
        )
    from atlasasm.engines.packages import open_package

    linked, code, workload = open_package(folders[0], **linking)
    _packaged.update(code)
    if workload.name:
        _workloads[linked] = workload
    return linked


def find_kernel(linked: LinkedProgram, name: str | None, option: str) -> tuple[LinkedProgram, str]:
    """The program that has the kernel, and its name there. `option` is how to name one.

    For a new instance of a C++ template, that is the same inputs linked again.
    """
    if (workload := _workloads.get(linked)) and name in (None, workload.name):
        raise _only_from_c(workload, linked, option)
    try:
        return linked, choose_kernel(linked.kernels, name, option)
    except ArgumentError:
        if not linked.cuda_sources:
            raise
        from atlasasm.frontends.cuda.templates import template_of

        if template := template_of(str(name)):
            linked = _instantiated(linked, template, str(name))
            made = (x for x in linked.module.kernels if x.cuda and x.cuda.symbol == linked.instance)
            return linked, next((body.name for body in made), str(name))
        check_instantiated(linked, name, option)
        raise


def _only_from_c(workload: "ListedWorkload", linked: LinkedProgram, option: str) -> ArgumentError:
    message = f"the package holds the workload {workload.name}, which runs only from C"
    call = f"call {workload.function} of {workload.header}, or " * bool(workload.function)
    hint = f"{call}choose one of its kernels with {option}: {listed(linked.kernels, 'or')}"
    return ArgumentError(message, hint=hint)


def _instantiated(linked: LinkedProgram, template: str, name: str) -> LinkedProgram:
    try:
        return with_instance(linked, template, name)
    except AssemblyError as error:
        if template not in linked.templates:
            raise
        hint = f"the template is {template}{linked.templates[template]}"
        first, *others = error.diagnostics
        raise AssemblyError([replace(first, hint=first.hint or hint), *others]) from None


def check_instantiated(linked: LinkedProgram, name: str | None, option: str) -> None:
    """Refuse the bare name of a kernel template, and a program that has only such templates."""
    templates = linked.templates
    made = {
        x.cuda.name.partition("<")[0].rpartition("::")[2] for x in linked.module.kernels if x.cuda
    }
    if name and name in templates and name not in made:
        message, template = f"{name} is a template, which the source does not instantiate", name
        message += f": {name}{templates[name]}"
    elif templates and not linked.kernels:
        heads = listed(map("".join, templates.items()))
        message = f"the program has no kernel, only templates of kernels: {heads}"
        template = next(iter(templates))
    else:
        return
    hint = f"give its template arguments: {option.replace('NAME', repr(f'{template}<...>'))}"
    raise ArgumentError(message, hint=hint) from None


def factory_for(kernel: CheckedKernel) -> "Callable[[int | None], Engine] | None":
    """For a kernel from a package: a function from a number of threads to its code's engine."""
    code = _packaged.get(kernel)
    return functools.partial(code.engine, kernel) if code else None
