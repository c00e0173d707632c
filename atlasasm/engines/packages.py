"""Opens a package, and makes the engines that run its prebuilt code."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.objects.link import InputFile, LinkedProgram, build
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.runtime.device_abi import DeviceDescriptor
from atlasasm.runtime.launcher import Engine
from atlasasm.runtime.records import from_json
from atlasasm.support.errors import AtlasError
from atlasasm.targets.aot import layout
from atlasasm.targets.aot.manifest import (
    EntryPoint,
    ListedWorkload,
    Manifest,
    damaged,
    read_file,
    read_manifest,
)
from atlasasm.targets.builtin import BUILT_IN, BuiltInTarget
from atlasasm.targets.llvm import processors


def obstacle_to_running(target: BuiltInTarget, level: str | None = None) -> str | None:
    """Why this machine cannot run the target's code, or None. `level` is a package's."""
    match target.family:
        case "object":
            if needed := processors.ALL_LEVELS.get(level or target.name):
                return processors.obstacle(needed)
            return target.obstacle_to_building()  # what `native` builds here also runs here
        case "c":
            from atlasasm.engines.cpu import c_engine

            return c_engine.obstacle()
        case _:
            from atlasasm.engines.device import cuda, opencl

            return cuda.obstacle() if target.family == "cuda" else opencl.obstacle()


class PackagedCode(NamedTuple):
    """One kernel's code. It must not refer to the kernel, which is its weak key in `loading`."""

    folder: str
    manifest: Manifest
    entry: EntryPoint
    descriptor: KernelDescriptor | DeviceDescriptor
    content: bytes
    cubins: tuple[bytes, ...]

    def engine(self, kernel: CheckedKernel, threads: int | None) -> Engine:
        target, level = BUILT_IN[self.manifest.target.name], self.manifest.target.level
        if obstacle := obstacle_to_running(target, level):
            built_for = level if target.family == "object" else target.name
            raise AtlasError(
                "UnusableTarget",
                f"{self.folder} was built for {built_for}, and cannot run here: {obstacle}; "
                "a named engine, such as native, runs its program instead",
            )
        entry, descriptor = self.entry, self.descriptor
        if isinstance(descriptor, KernelDescriptor):
            from atlasasm.engines.cpu.package_engine import PackageEngine

            return PackageEngine(target.name, kernel, entry, descriptor, self.content, threads)
        from atlasasm.engines.device import cuda, opencl
        from atlasasm.engines.device.engine import DeviceEngine, Prebuilt

        text = self.content.decode(errors="replace")
        prebuilt = Prebuilt(entry.block, text, entry.symbol, descriptor, entry.needs, self.cubins)
        device = cuda.default_device() if target.family == "cuda" else opencl.default_device()
        return DeviceEngine(kernel, device, optimise=self.manifest.optimise, prebuilt=prebuilt)


def open_package(
    folder: str, **linking: Any
) -> tuple[LinkedProgram, dict[CheckedKernel, PackagedCode], ListedWorkload]:
    """The program, its kernels' code if the target is built in, and its workload.

    Every file is checked, and nothing is run. `linking` holds options of `build`.
    """
    manifest = read_manifest(folder)
    wanted = {
        layout.PROGRAM,
        *(path for x in manifest.entry_points for path in (x.code, *x.cubins)),
    }
    # The code stays in memory, so that the bytes that run are the ones that were checked.
    checked = ((file.path, read_file(folder, file)) for file in manifest.files)
    contents = {path: content for path, content in checked if path in wanted}
    if layout.PROGRAM not in contents:
        raise damaged(folder, f"it does not list {layout.PROGRAM}")
    linked = build(
        [InputFile(os.path.join(folder, layout.PROGRAM), contents[layout.PROGRAM])], **linking
    )
    if sorted(linked.kernels) != sorted(entry.kernel for entry in manifest.entry_points):
        raise damaged(folder, "its entry points are not the kernels of its program")
    code = {}
    if manifest.target.name in BUILT_IN:
        for entry in manifest.entry_points:
            kernel = linked.kernels[entry.kernel]
            try:
                code[kernel] = _packaged_code(folder, manifest, entry, kernel, contents)
            except ValueError as error:
                problem = f"the entry point {entry.kernel} is malformed: {error}"
                raise damaged(folder, problem) from None
    paths = [layout.MANIFEST, *(file.path for file in manifest.files)]
    read = (*linked.files_read, *(os.path.join(folder, path) for path in paths))
    return dataclasses.replace(linked, files_read=read), code, manifest.workload


def _packaged_code(
    folder: str,
    manifest: Manifest,
    entry: EntryPoint,
    kernel: CheckedKernel,
    contents: Mapping[str, bytes],
) -> PackagedCode:
    """Raises `ValueError` if the entry point does not fit the files or the kernel."""
    if not contents.keys() >= {entry.code, *entry.cubins}:
        raise ValueError("its code is not among the files")
    target, level = BUILT_IN[manifest.target.name], manifest.target.level
    known = processors.ALL_LEVELS.get(level)
    is_level = known and target.name in ("native", known.target)
    if target.family == "object" and not is_level:
        raise ValueError(f"{target.name} has no level {level!r}")
    descriptor: KernelDescriptor | DeviceDescriptor
    if target.family in ("object", "c"):
        descriptor = from_json(KernelDescriptor, entry.abi)
    else:
        descriptor = from_json(DeviceDescriptor, entry.abi)
    pcs = [pc for site in descriptor.sites for pc in (site.location.pc, *site.location.calls)]
    if not all(0 <= pc < len(kernel.image.code) for pc in (*pcs, *entry.needs.values())):
        raise ValueError("it names an instruction that its kernel lacks")
    cubins = tuple(contents[path] for path in entry.cubins)
    return PackagedCode(folder, manifest, entry, descriptor, contents[entry.code], cubins)
