"""Builds the files of a package, in memory, from a linked program."""

import json
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from atlasasm.compiler.capabilities import CAPABILITIES, needs
from atlasasm.compiler.ir.printer import format_ir, list_blocks
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import Compilation, Pass, PassResults, compile_kernel
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.isa.expressions import format_expression
from atlasasm.isa.module import Body
from atlasasm.isa.signature import Signature
from atlasasm.isa.types import format_value
from atlasasm.objects.disassembly import disassemble
from atlasasm.objects.link import InputFile, LinkedProgram, build
from atlasasm.runtime.cuda_geometry import check_block
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.launch import Triple
from atlasasm.runtime.lowering_errors import blaming_lowerings
from atlasasm.runtime.records import to_json
from atlasasm.support.errors import AssemblyError, AtlasError, Fault
from atlasasm.support.version import VERSION
from atlasasm.targets.aot import layout
from atlasasm.targets.aot.interface.header import kernel_headers, runtime_headers
from atlasasm.targets.aot.interface.host import host_files
from atlasasm.targets.aot.program import PortablePaths, declared_block, stored_program
from atlasasm.targets.builtin import (
    BuiltInTarget,
    GeneratedKernel,
    PackageFile,
    Processor,
    code_symbol,
)
from atlasasm.targets.c.escaping import kernel_stems
from atlasasm.targets.errors import check_local_memory, missing_capability
from atlasasm.targets.llvm.processors import ALL_LEVELS, targets_for, with_registers
from atlasasm.targets.registry import describe_exception
from atlasasm.targets.target import Target, TargetKernel

# Gives the values for the fields of the options that tuning searches.
Tuner = Callable[[CheckedKernel, Specialisation, CompileOptions], Mapping[str, Any]]


@dataclass(frozen=True)
class BuildRequest:
    """`sources` has each file that was read, and `given_paths` each path that the user typed."""

    target: Target
    kernels: Sequence[str]
    processor: Processor
    block: Triple | None = None
    optimise: bool = True
    sources: Mapping[str, bytes] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    given_paths: Sequence[str] = ()
    tuners: Mapping[str, Tuner] = field(default_factory=dict)  # by kernel


class Orchestration(Protocol):
    """What a package adds to its kernels, so that they run as one workload."""

    def stem_of(self, kernel: str) -> str: ...

    def files(self, kernels: Sequence[GeneratedKernel]) -> Mapping[str, PackageFile]:
        """By their paths. They include the example. A plug-in's target has no `kernels`."""

    def manifest_fields(self) -> Mapping[str, Any]: ...


def build_package(
    linked: LinkedProgram, request: BuildRequest, orchestration: Orchestration | None = None
) -> dict[str, bytes]:
    """Each file's content, by its path."""
    return _PackageBuilder(linked, request, orchestration).package()


def _check_cuda_block(body: Body, block: Triple | None) -> None:
    if body.cuda and block:
        try:
            check_block(body, block)
        except Fault as fault:
            raise AssemblyError([fault.diagnostic]) from None
    elif body.cuda and body.signature and not body.signature.block:
        hint = "built code serves one shape of block: give it with --block"
        raise ArgumentError(f"{kernel_name(body)} does not declare its block", hint=hint)


class _PackageBuilder:
    def __init__(
        self, linked: LinkedProgram, request: BuildRequest, orchestration: Orchestration | None
    ) -> None:
        self._request, self._target, self._orchestration = request, request.target, orchestration
        self._paths = PortablePaths(request.given_paths)
        for name in request.kernels:
            _check_cuda_block(linked.kernels[name].image.kernel, request.block)
        blocks = dict.fromkeys(request.kernels, request.block)
        program = stored_program(linked.module, blocks, self._paths)
        # Fault sites hold instruction numbers, so compile the very program that the package stores.
        self._linked = build([InputFile(layout.PROGRAM, program)])
        self._files = {
            layout.PROGRAM: PackageFile("program", program),
            "ir/program.atl": PackageFile("listing", disassemble(self._linked.module)),
        }
        self._trace: list[dict[str, Any]] = []
        self._tuned: dict[str, Mapping[str, Any]] = {}

    def package(self) -> dict[str, bytes]:
        kernels, orchestration = self._linked.kernels, self._orchestration
        stems = (
            list(map(orchestration.stem_of, kernels)) if orchestration else kernel_stems(kernels)
        )
        units = list(map(self._compile, kernels.values(), stems))
        self._check_capabilities(units)
        trace = "".join(f"{json.dumps(step)}\n" for step in self._trace)
        self._files["ir/pass_trace.jsonl"] = PackageFile("trace", trace)
        entries = list(map(self._entry_point, units))
        generated = []
        if isinstance(self._target, BuiltInTarget):
            generated = self._generate(self._target, zip(units, stems, strict=True), entries)
        else:
            self._add(f"codegen/{self._target.name}", _emit_by_plugin(self._target, units))
        if orchestration:
            self._files |= orchestration.files(generated)
        contents = {path: _as_bytes(self._files[path].content) for path in sorted(self._files)}
        return contents | {layout.MANIFEST: layout.sealed(self._manifest(entries, contents))}

    def _add(self, folder: str, files: Mapping[str, PackageFile]) -> None:
        self._files |= {f"{folder}/{name}": file for name, file in files.items()}

    def _compile(self, kernel: CheckedKernel, stem: str) -> Compilation:
        steps: list[dict[str, Any]] = []

        def record(done: Pass, parameters: PassResults, unit: Compilation) -> None:
            path = f"ir/{stem}/{len(steps) + 1:02}-{done.name}.ir"
            self._files[path] = PackageFile("ir", format_ir(unit.ir, unit.lines))
            step = {
                "kernel": kernel.image.kernel.name,
                "pass": done.name,
                "requires": done.requires,
                "provides": done.provides,
                "parameters": dict(parameters),
                "operations": sum(map(len, list_blocks(unit.ir).values())),
                "ir": path,
            }
            steps.append(step)

        launch = Specialisation(
            declared_block(kernel), ragged=True, has_small_buffers=False, is_large=True
        )
        options = CompileOptions(optimise=self._request.optimise, targets=(self._target.name,))
        if level := ALL_LEVELS.get(self._request.processor.level):
            options = with_registers(options, level.features, level.sve_bits)
            options = replace(options, targets=targets_for(self._target.name, level.features))
        if tuner := self._request.tuners.get(name := kernel.image.kernel.name):
            with blaming_lowerings(kernel, options.targets):
                self._tuned[name] = tuner(kernel, launch, options)
            options = replace(options, **self._tuned[name])
        unit = compile_kernel(kernel, launch, {"ir", *self._target.requires}, options, after=record)
        self._trace += steps
        return unit

    def _check_capabilities(self, units: Sequence[Compilation]) -> None:
        errors = dict.fromkeys(
            missing_capability(
                f"the target {self._target.name}", name, unit.kernel.image.locations[pc]
            )
            for unit in units
            for name, pc in needs(unit).items()
            if name not in self._target.capabilities
        )
        if errors:
            raise AssemblyError(errors)
        for unit in units:
            check_local_memory(self._target.name, unit)

    def _entry_point(self, unit: Compilation) -> dict[str, Any]:
        name = unit.kernel.image.kernel.name
        return {
            "kernel": name,
            "signature": _signature(unit.kernel.image.signature),
            "block": list(unit.launch.block),
            "needs": needs(unit),
            **({"intrinsics": _intrinsics(unit)} if unit.kernel.intrinsics else {}),
            **({"tuning": dict(self._tuned[name])} if name in self._tuned else {}),
            "passes": [
                {"name": step["pass"], **step["parameters"]}
                for step in self._trace
                if step["kernel"] == name
            ],
        }

    def _generate(
        self,
        target: BuiltInTarget,
        units: Iterable[tuple[Compilation, str]],
        entries: Sequence[dict[str, Any]],
    ) -> list[GeneratedKernel]:
        folder, processor = f"codegen/{target.name}", self._request.processor
        generated = []
        for unit, stem in units:
            with blaming_lowerings(unit.kernel, unit.options.targets):
                generated.append(target.generate(unit, stem, processor))
        for entry, kernel in zip(entries, generated, strict=True):
            self._add(folder, kernel.files | kernel_headers(kernel, target.family, processor))
            entry["header"] = f"{folder}/{kernel.stem}.h"
            entry["function"] = f"{kernel.stem}_launch"
            entry["code"] = f"{folder}/{kernel.loaded}"
            if cubins := kernel.cubins:
                entry["cubins"] = [f"{folder}/{name}" for name in cubins]
            entry["symbol"] = code_symbol(kernel.stem)
            entry["abi"] = to_json(kernel.descriptor)
        self._add(folder, runtime_headers(target.family))
        self._add("build", host_files(target, processor, generated))
        return generated

    def _manifest(
        self, entries: Sequence[Mapping[str, Any]], contents: Mapping[str, bytes]
    ) -> dict[str, Any]:
        request, target = self._request, self._target
        level, tuned_for, features, _ = request.processor
        return {
            "format": layout.FORMAT,
            "format_version": layout.FORMAT_VERSION,
            "tools": {
                "atlasasm": VERSION,
                **(target.tools() if isinstance(target, BuiltInTarget) else {}),
            },
            "sources": [
                {"name": self._paths.portable(name), "sha256": layout.digest(content)}
                for name, content in request.sources.items()
            ],
            "defines": dict(sorted(request.defines.items())),
            "target": {
                "name": target.name,
                "level": level,
                "tuned_for": tuned_for,
                "features": list(features),
                "capabilities": [name for name in CAPABILITIES if name in target.capabilities],
            },
            "optimise": request.optimise,
            "entry_points": list(entries),
            **(self._orchestration.manifest_fields() if self._orchestration else {}),
            "files": [
                {
                    "path": path,
                    "role": self._files[path].role,
                    "bytes": len(content),
                    "sha256": layout.digest(content),
                }
                for path, content in contents.items()
            ],
        }


def _intrinsics(unit: Compilation) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "parameters": list(map(str, each.parameters.values())),
            "result": str(each.result),
            "lowering": each.choice(unit.options.targets),
        }
        for each in unit.kernel.intrinsics
    ]


def _signature(signature: Signature) -> dict[str, Any]:
    """The signature as JSON. Values and expressions are written as in source."""
    extents = {"lanes": signature.lanes, "grid": signature.grid}
    return {
        "parameters": [
            {
                "name": each.name,
                "type": str(each.type),
                "default": None if each.default is None else format_value(each.default, each.type),
            }
            for each in signature.parameters
        ],
        "sizes": list(signature.sizes),
        "buffers": [
            {
                "name": each.name,
                "direction": each.direction,
                "type": str(each.type),
                "dimensions": tuple(map(format_expression, each.dimensions)),
                "merge": each.merge,
            }
            for each in signature.buffers
        ],
        **{name: list(map(format_expression, x.axes)) for name, x in extents.items() if x},
    }


def _as_bytes(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode(errors="replace")


def _emit_by_plugin(target: Target, units: Sequence[Compilation]) -> dict[str, PackageFile]:
    """Calls a plug-in's `emit`, and reports its mistakes as errors, without a traceback."""

    def broken(problem: str) -> AtlasError:
        return AtlasError("UnusableTarget", f"the target {target.name} is broken: emit {problem}")

    try:
        files = target.emit([TargetKernel(unit) for unit in units])
    except AtlasError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename}:{frame.lineno}"
        raise broken(f"raised {describe_exception(error)}, at {where}") from error
    if not isinstance(files, Mapping):
        raise broken(f"gave {type(files).__name__}, not a mapping")
    for name, content in files.items():
        if not (isinstance(name, str) and layout.is_inner_path(name)):
            raise broken(f"gave the name {name!r}, which is no path inside its folder")
        if not isinstance(content, str | bytes):
            raise broken(f"gave {type(content).__name__} for {name}, not str or bytes")
    return {name: PackageFile("code", content) for name, content in files.items()}
