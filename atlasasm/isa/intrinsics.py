"""The intrinsics that other packages define, by name, and the choice of their lowerings.

A program holds only an intrinsic's name and types. In one process, a name never changes its
meaning: a different definition gets a name of its own.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import IntrinsicCall
from atlasasm.isa.types import ALL_TYPES, HALF_TYPES, Type
from atlasasm.support.diagnostics import Diagnostic, Location, Note, listed
from atlasasm.support.errors import AssemblyError

GROUP = "atlasasm.intrinsics"
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.]*")
TYPES = tuple(type_ for type_ in ALL_TYPES if type_ not in HALF_TYPES)
MAX_PARAMETERS = 8
LLVM, PORTABLE = "llvm", "portable"


@dataclass(frozen=True, eq=False)
class Definition:
    """`portable` has no branch, reads the parameters as `ScalarName`s, and writes the result last.

    `digest` covers the types, the lowerings and the code of `reference`.
    """

    name: str
    parameters: Mapping[str, Type]
    result: Type
    reference: Callable[..., Any]  # on NumPy arrays
    lowerings: Mapping[str, str]  # by target
    portable: tuple[Instruction, ...]
    location: Location
    digest: str

    @property
    def signature(self) -> str:
        return _signature(self.parameters.values(), self.result)

    def choice(self, targets: Sequence[str]) -> str | None:
        """The first of these that has a lowering, or else `PORTABLE` if there is that one."""
        own = (target for target in targets if target in self.lowerings)
        return next(own, PORTABLE if self.portable else None)

    def error(self, message: str, *notes: Note, hint: str | None = None) -> AssemblyError:
        """A mistake of the intrinsic's author."""
        at = self.location
        return AssemblyError([Diagnostic("error", "InvalidIntrinsic", message, at, notes, hint)])


_defined: dict[str, Definition] = {}


def define(definition: Definition, *, is_unique: bool) -> Definition:
    """The definition, under its final name. `is_unique`: nothing else is meant to have its name."""
    if (
        not is_unique
        or _defined.setdefault(definition.name, definition).digest != definition.digest
    ):
        definition = replace(definition, name=f"{definition.name}.{definition.digest[:12]}")
    _defined[definition.name] = definition
    return definition


def defined(name: str) -> Definition:
    """Of an intrinsic that `resolve` has found."""
    return _defined[name]


def modules_defining(names: Iterable[str]) -> list[str]:
    return sorted({_defined[name].reference.__module__ for name in names if name in _defined})


def call_of(instruction: Instruction) -> IntrinsicCall:
    call = instruction.operands[1]
    assert isinstance(call, IntrinsicCall)
    return call


def resolve(image: Image, pcs: Iterable[int]) -> dict[Definition, Location]:
    """The intrinsics that these instructions call, each with its first call."""
    found: dict[Definition, Location] = {}
    for pc in sorted(pc for pc in pcs if image.code[pc].opcode.name == "intrinsic"):
        instruction, at = image.code[pc], image.locations[pc]
        call = call_of(instruction)
        definition = _defined.get(call.name) or _installed(call.name, at)
        if definition.signature != (called := _signature(call.types, instruction.type)):
            message = f"{call.name} is called as {called}, but it is {definition.signature}"
            hint = "build the program again, with this version of the intrinsic"
            notes = (Note("it is defined here", definition.location),)
            raise AssemblyError([Diagnostic("error", "TypeMismatch", message, at, notes, hint)])
        found.setdefault(definition, at)
    return found


def _signature(parameters: Iterable[Type], result: Type | None) -> str:
    return f"({', '.join(map(str, parameters))}) -> {result}"


def _installed(name: str, at: Location) -> Definition:
    """A file may name any module, so only those are imported that a package has declared."""
    from importlib.metadata import entry_points

    package, notes = name.partition(".")[0], []
    for point in entry_points(group=GROUP):
        if point.value.partition(":")[0].partition(".")[0] == package:
            try:
                point.load()
            except (Exception, SystemExit) as error:
                notes.append(
                    Note(f"importing {point.value} raised {type(error).__name__}: {error}")
                )
    if name in _defined:
        return _defined[name]
    message = f"the intrinsic {name} is not defined"
    hint = f"import its module first, or install a package that lists the module in {GROUP}"
    raise AssemblyError([Diagnostic("error", "UndefinedName", message, at, tuple(notes), hint)])


def require_lowerings(calls: Mapping[Definition, Location], targets: Sequence[str]) -> None:
    """`targets` has a target's name, and then the names of the other lowerings that suit it."""
    errors = [_missing(x, at, targets) for x, at in calls.items() if not x.choice(targets)]
    if errors:
        raise AssemblyError(errors)


def _missing(definition: Definition, at: Location, targets: Sequence[str]) -> Diagnostic:
    message = f"the intrinsic {definition.name} has no lowering for the target {targets[0]}"
    others = listed(["vector", *definition.lowerings])
    notes = (Note(f"it is defined here, for {others}", definition.location),)
    hint = f'give it a lowering for "{targets[-1]}" or a portable one, or choose another target'
    return Diagnostic("error", "MissingLowering", message, at, notes, hint)
