"""Programs, and the ways to get one from text, files and bytes."""

import contextlib
import importlib
import os
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from atlasasm.engines.loading import find_kernel, load_paths
from atlasasm.isa.cuda_names import listed_names
from atlasasm.isa.expressions import Defines
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.intrinsics import call_of, modules_defining
from atlasasm.isa.names import is_label
from atlasasm.objects.link import InputFile, LinkedProgram, build, link_module
from atlasasm.runtime.errors import ArgumentError, counted, suggestion
from atlasasm.support.diagnostics import Diagnostic, listed
from atlasasm.support.errors import AtlasError

if TYPE_CHECKING:
    from atlasasm.isa.module import Module
    from atlasasm.runtime.launcher import Launcher
    from atlasasm.runtime.variables import VariableMemory, Variables

_Path = str | os.PathLike[str]

# For the debugger, which may be given just a launch.
linked_programs: "weakref.WeakKeyDictionary[Launcher, LinkedProgram]" = weakref.WeakKeyDictionary()


class Program:
    """A linked and verified program, whose code never changes. `str()` gives its assembly text.

    Get one from `assemble`, `load`, `Program.from_bytes` or a `Builder`.
    """

    __slots__ = ("__weakref__", "_instances", "_launchers", "_linked", "_memory")

    def __init__(self, linked: LinkedProgram, /) -> None:
        if not isinstance(linked, LinkedProgram):
            raise ArgumentError("get a Program from assemble, load, from_bytes or a Builder")
        self._linked = linked
        self._launchers: dict[str, Launcher] = {}
        self._instances: dict[str | None, tuple[Program, str]] = {}
        self._memory: VariableMemory | None = None
        if linked.module.variables:
            from atlasasm.runtime import variables

            self._memory = variables.VariableMemory(linked.module.variables)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> "Program":
        """The program in the bytes of a source, an object, or either format of `to_bytes`."""
        return cls(build([InputFile("<bytes>", _as_bytes(data))]))

    def to_bytes(self, format: Literal["atx", "hologram"] = "atx") -> bytes:
        """The bytes of an `.atx` file, or of the crate's serialised `Program`."""
        from atlasasm.objects.crate import write_crate
        from atlasasm.objects.elf import write_module

        if format not in ("atx", "hologram"):
            raise ArgumentError(f"no format is named {format!r}", hint="use atx or hologram")
        return (write_module if format == "atx" else write_crate)(self._linked.module)

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of its kernels. A CUDA kernel has its C++ name."""
        return tuple(listed_names(self._linked.module.kernels).values())

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """The instructions of each kernel and function, one body after another."""
        return tuple(each for body in self._linked.module.bodies for each in body.instructions)

    @property
    def variables(self) -> "Variables":
        """Its variables by name, as NumPy arrays that all its kernels use in place."""
        from atlasasm.runtime.variables import VariableMemory, Variables

        return Variables(self._memory or VariableMemory(()))

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """What the assembler and the verifier warned of."""
        return tuple(self._linked.warnings)

    def resolve_label(self, name: str, *, body: str | None = None) -> int:
        """The place in `instructions` of a label, or else of a kernel or function.

        Labels are local, so `body` names the kernel or function if several have the label.
        """
        name = name.removeprefix("@")
        starts, places, known, start = {}, {}, [], 0
        for each in self._linked.module.bodies:
            if body in (None, each.name):
                starts[each.name] = start
                known += [each.name, *each.labels]
                if name in each.labels:
                    places[each.name] = start + each.labels[name]
            start += len(each.instructions)
        if len(places) > 1:
            message = f"{listed(places)} each have a label @{name}"
            raise ArgumentError(message, hint="choose one with body=")
        place = next(iter(places.values()), starts.get(name))
        if place is None:
            message = f"{body or 'the program'} has no label @{name}"
            raise AtlasError(
                "UndefinedLabel", "; ".join(filter(None, [message, suggestion(name, known)]))
            )
        return place

    def _with_kernel(self, kernel: str | None) -> tuple["Program", str]:
        """The kernel's program and name. A new instance of a C++ template has its own program."""
        if self._instances and kernel in self._instances:
            return self._instances[kernel]
        linked, name = find_kernel(self._linked, kernel, "kernel=NAME")
        if linked is self._linked:
            return self, name
        program = Program(linked)
        if self._memory and program._memory:
            program._memory.share(self._memory)
        return self._instances.setdefault(kernel, (program, name))

    def _launcher(self, kernel: str | None) -> "Launcher":
        program, name = self._with_kernel(kernel)
        if program is not self:
            return program._launcher(name)
        if name not in self._launchers:
            from atlasasm.runtime.launchers import launcher_of

            self._launchers[name] = launcher_of(self._linked.kernels[name], self._memory)
            linked_programs[self._launchers[name]] = self._linked
        return self._launchers[name]

    def __eq__(self, other: object) -> bool:
        """Programs are equal if their code is, wherever it came from."""
        if not isinstance(other, Program):
            return NotImplemented
        return self._linked.module == other._linked.module

    def __hash__(self) -> int:
        return hash(tuple((b.name, len(b.instructions)) for b in self._linked.module.bodies))

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle takes the present values of the variables with it."""
        calls = (x for x in self.instructions if x.opcode.name == "intrinsic")
        if modules := modules_defining(call_of(x).name for x in calls):
            return _with_modules, (self.to_bytes(), modules), self._memory
        return Program.from_bytes, (self.to_bytes(),), self._memory

    def __setstate__(self, memory: "VariableMemory") -> None:
        self._memory = memory

    def __str__(self) -> str:
        from atlasasm.objects.disassembly import disassemble

        return disassemble(self._linked.module)

    def __repr__(self) -> str:
        return (
            f"<Program {', '.join(self.kernels)}: {counted(len(self.instructions), 'instruction')}>"
        )

    def _repr_html_(self) -> str:
        from atlasasm.api.notebook import kernels_html

        images = [kernel.image for kernel in self._linked.kernels.values()]
        return kernels_html(images, str(self), is_open=True)


class Builder:
    """Collects a program line by line. Messages give lines in the order they were added."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, instruction: Instruction | str) -> Self:
        """Add an instruction of another program, or any source text, directives included."""
        if not isinstance(instruction, Instruction | str):
            raise ArgumentError(f"add takes an instruction or text, not {instruction!r}")
        self._lines.append(str(instruction))
        return self

    def add_label(self, name: str) -> Self:
        """Label the next instruction. The `@` may be left out."""
        name = name.removeprefix("@")
        if not is_label(name):
            raise AtlasError("SyntaxError", f"{name!r} cannot be the name of a label")
        return self.add(f"@{name}:")

    def build(self) -> Program:
        """Assemble, link and verify what has been added so far."""
        return assemble("\n".join(self._lines), name="<builder>")


def assemble(
    text: str | bytes,
    *,
    defines: Defines | None = None,
    name: str = "<source>",
    include_dirs: Iterable[_Path] = (),
    libraries: Iterable[str] = (),
    library_dirs: Iterable[_Path] = (),
    nowarn: Collection[str] = (),
    cuda_flags: Iterable[str] = (),
    debug: bool = False,
) -> Program:
    """Assemble, link and verify source text, which messages call `name`.

    The text may also be CUDA C++ or PTX. Raises `AssemblyError`, which holds all that is wrong.
    """
    if isinstance(text, os.PathLike):
        raise ArgumentError("assemble takes source text, not a path", hint="use atlasasm.load")
    source = InputFile(name, text if isinstance(text, str) else _as_bytes(text))
    linking = _linking(defines, include_dirs, libraries, library_dirs, nowarn, cuda_flags, debug)
    return Program(build([source], **linking))


def load(
    *paths: _Path,
    defines: Defines | None = None,
    include_dirs: Iterable[_Path] = (),
    libraries: Iterable[str] = (),
    library_dirs: Iterable[_Path] = (),
    nowarn: Collection[str] = (),
    cuda_flags: Iterable[str] = (),
    debug: bool = False,
) -> Program:
    """Link any mix of sources, objects, archives and programs, each recognised by its content.

    A file whose name ends in `.py` is imported, and gives its kernels. A folder, alone, is a
    package of `atlas-build`, whose own code the engine `auto` runs. CUDA C++ is compiled with
    `cuda_flags`, such as "--use_fast_math", and with nvcc's `-G` if `debug` is true.
    """
    if not paths:
        raise ArgumentError("load needs at least one file")
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ArgumentError("load takes each file's path as an argument of its own")
    linking = _linking(defines, include_dirs, libraries, library_dirs, nowarn, cuda_flags, debug)
    return Program(load_paths(_texts(paths), **linking))


def disassemble(program: Program) -> str:
    """Source text that assembles to the same code."""
    return str(as_program(program))


def program_of(module: "Module") -> Program:
    return Program(link_module(module))


def as_program(program: object) -> Program:
    """Check that the argument is a program. A Python kernel gives its own."""
    program = getattr(program, "program", program)
    if isinstance(program, Program):
        return program
    raise ArgumentError(
        f"expected a Program, not {type(program).__name__}",
        hint="get one from atlasasm.assemble(text) or atlasasm.load(path)",
    )


def _linking(
    defines: Defines | None,
    include_dirs: Iterable[_Path],
    libraries: Iterable[str],
    library_dirs: Iterable[_Path],
    nowarn: Collection[str],
    cuda_flags: Iterable[str],
    debug: bool,
) -> dict[str, Any]:
    if not isinstance(defines, Mapping | None):
        raise ArgumentError("defines takes a mapping", hint='such as {"TILE": 16}')
    return {
        "defines": defines or {},
        "include_dirs": _texts(include_dirs),
        "libraries": _texts(libraries),
        "library_dirs": _texts(library_dirs),
        "nowarn": _texts(nowarn),
        "cuda_flags": _texts(cuda_flags),
        "debug": bool(debug),
    }


def _texts(items: Iterable[_Path] | _Path) -> list[str]:
    """A lone name or path counts as a list of one, not as its letters."""
    several = [items] if isinstance(items, str | os.PathLike) else items
    return [os.fspath(item) for item in several]


def _as_bytes(data: bytes | bytearray | memoryview) -> bytes:
    try:
        return bytes(memoryview(data))
    except TypeError:
        raise ArgumentError(f"a program cannot be read from {type(data).__name__}") from None


def _with_modules(data: bytes, modules: Iterable[str]) -> Program:
    """Unlike a program's file, a pickle may import the modules that define its intrinsics."""
    for name in modules:
        with contextlib.suppress(ImportError):  # a launch then says which intrinsic is missing
            importlib.import_module(name)
    return Program.from_bytes(data)
