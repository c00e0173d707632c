"""What the debugger needs of a launch's program: its constants, and a build with its variables."""

import dataclasses
import itertools
import weakref
from collections.abc import Mapping

import numpy as np

from atlasasm.api.program import linked_programs
from atlasasm.isa.image import Image
from atlasasm.isa.pointers import VARIABLE_HANDLES, variable_handles
from atlasasm.runtime.arrays import BYTE, Array, aligned_copy
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.runtime.launch import BoundArray, BufferMemory, Launch
from atlasasm.runtime.launcher import Launcher, PreparedLaunch
from atlasasm.runtime.launchers import launcher_of
from atlasasm.runtime.variables import VariableMemory
from atlasasm.support.errors import AtlasError
from atlasasm.tools.debug.debuggee import Debuggee

_debug_launchers: weakref.WeakKeyDictionary[Launcher, Launcher | None] = weakref.WeakKeyDictionary()


def debuggees(prepared: PreparedLaunch, given: Mapping[str, Array]) -> list[Debuggee]:
    """The launch built with -G, if that can be done, and then the launch as it is."""
    launcher = prepared.launcher
    linked = linked_programs.get(launcher)
    launches = [prepared]
    if launcher not in _debug_launchers:
        _debug_launchers[launcher] = _debug_launcher(launcher)
    if rebuilt := _debug_launchers[launcher]:
        launch = _with_statics_of(rebuilt, prepared.launch, prepared.image)
        launches.insert(0, dataclasses.replace(prepared, launcher=rebuilt, _launch=launch))
    equates = linked.equates if linked else {}
    return [Debuggee(x.launcher.kernel, x, {}, equates, given) for x in launches]


def _debug_launcher(launcher: Launcher) -> Launcher | None:
    """None unless the kernel compiles with -G, and then takes the same arguments and variables."""
    linked, image = linked_programs.get(launcher), launcher.kernel.image
    try:
        if isinstance(launcher, CudaLauncher) and launcher.debug_build:
            kernel = launcher.debug_build()
            declared = tuple(kernel.image.variables.values()) if kernel else ()
        elif linked and linked.debug_build and image.is_cuda:
            rebuilt = linked.debug_build(linked)
            kernel = rebuilt.kernels.get(image.kernel.name) if rebuilt else None
            declared = rebuilt.module.variables if rebuilt else ()
        else:
            return None
        if not (kernel and _interface(kernel.image) == _interface(image)):
            return None
        old, new = _variables(image), _variables(kernel.image)
        # The emulated GPU gives variables handles of its own, so there only names must agree.
        if not (old.items() <= new.items() if linked else old.keys() <= new.keys()):
            return None
        variables = VariableMemory(declared)
        variables.share(launcher.variables)
        return launcher_of(kernel, variables)
    except AtlasError:
        return None


def _interface(image: Image) -> object:
    signature = image.signature
    buffers = [(x.name, x.type) for x in signature.buffers]
    return buffers, [(x.name, x.type) for x in signature.parameters], signature.sizes


def _variables(image: Image) -> dict[str, int]:
    """The handles of those that have a state. The others are the compiler's strings and tables."""
    handles = variable_handles(image)
    return {name: handles[name] for name, x in image.variables.items() if x.access != "const"}


def _with_statics_of(launcher: Launcher, launch: Launch, old: Image) -> Launch:
    """The launch, with the constants and variables of the launcher's own code."""
    image, kept = launcher.kernel.image, _variables(old)
    stale = {name for name in (*old.constants, *old.variables) if name not in kept}
    arrays = {name: x for name, x in launch.arrays.items() if name not in stale}
    dropped = {x.handle for name, x in launch.arrays.items() if name in stale}
    buffers = {key: x for key, x in launch.memory.buffers.items() if key not in dropped}
    first = max((x for x in launch.memory.buffers if x not in VARIABLE_HANDLES), default=0) + 1
    for handle, (name, constant) in zip(itertools.count(first), image.constants.items()):
        arrays[name] = BoundArray(handle, constant.shape)
        buffers[handle] = BufferMemory(np.frombuffer(constant.data, BYTE), False)
    for name, handle in launcher.usage.variables.items():
        if name not in arrays:
            arrays[name] = BoundArray(handle, launcher.variables.declared[handle].shape)
            data, is_writable = launcher.variables.buffer(handle)
            buffers[handle] = BufferMemory(aligned_copy(data), is_writable)
    memory = dataclasses.replace(launch.memory, buffers=buffers)
    return dataclasses.replace(launch, arrays=arrays, memory=memory)
