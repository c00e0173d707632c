"""Assemble, link and run Atlas data-parallel kernels.

program = atlasasm.load("saxpy.atl")
z = atlasasm.compile(program)(x=x, y=y, a=2.5)

The package holds a plugin for pytest, which looks here for the word PYTEST_DONT_REWRITE.
"""

import importlib
from typing import TYPE_CHECKING

from atlasasm.support.version import VERSION

if TYPE_CHECKING:
    from atlasasm.api.backend import Backend, compile
    from atlasasm.api.checking import CheckError, checking
    from atlasasm.api.debugger import Debugger
    from atlasasm.api.fusion import fuse
    from atlasasm.api.intrinsics import intrinsic
    from atlasasm.api.kernel import CompiledKernel
    from atlasasm.api.observers import Check, Profile, Trace
    from atlasasm.api.program import Builder, Program, assemble, disassemble, load
    from atlasasm.isa.instruction import Instruction
    from atlasasm.runtime.config import LaunchConfig
    from atlasasm.stream.job import Progress
    from atlasasm.support.diagnostics import Diagnostic
    from atlasasm.support.errors import AssemblyError, AtlasError, AtlasWarning, Fault
    from atlasasm.targets.target import Target
    from atlasasm.tools.observe.check.findings import Finding
    from atlasasm.workloads.channels.pipeline import Channel, pipeline
    from atlasasm.workloads.distributions import Partial, Replicated, Split
    from atlasasm.workloads.workload import Workload, workload

__version__ = VERSION

__all__ = [
    "AssemblyError",
    "AtlasError",
    "AtlasWarning",
    "Backend",
    "Builder",
    "Channel",
    "Check",
    "CheckError",
    "CompiledKernel",
    "Debugger",
    "Diagnostic",
    "Fault",
    "Finding",
    "Instruction",
    "LaunchConfig",
    "Partial",
    "Profile",
    "Program",
    "Progress",
    "Replicated",
    "Split",
    "Target",
    "Trace",
    "Workload",
    "assemble",
    "checking",
    "compile",
    "disassemble",
    "fuse",
    "intrinsic",
    "load",
    "pipeline",
    "workload",
]

# Each name is imported when it is first used, so that assembling never loads NumPy.
_MODULES = {
    "api.backend": ("Backend", "compile"),
    "api.debugger": ("Debugger",),
    "api.checking": ("CheckError", "checking"),
    "api.kernel": ("CompiledKernel",),
    "api.observers": ("Check", "Profile", "Trace"),
    "api.program": ("Builder", "Program", "assemble", "disassemble", "load"),
    "support.diagnostics": ("Diagnostic",),
    "support.errors": ("AssemblyError", "AtlasError", "AtlasWarning", "Fault"),
    "api.fusion": ("fuse",),
    "api.intrinsics": ("intrinsic",),
    "isa.instruction": ("Instruction",),
    "tools.observe.check.findings": ("Finding",),
    "workloads.channels.pipeline": ("Channel", "pipeline"),
    "workloads.distributions": ("Partial", "Replicated", "Split"),
    "workloads.workload": ("Workload", "workload"),
    "runtime.config": ("LaunchConfig",),
    "stream.job": ("Progress",),
    "targets.target": ("Target",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("lang", "ops"):
            return importlib.import_module(f"{__name__}.{name}")
        for module, names in _MODULES.items():
            if name in names:
                value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
