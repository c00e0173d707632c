"""`@intrinsic`: a function for kernels, with a lowering for each target."""

import functools
import hashlib
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from atlasasm.frontends.python.intrinsics import PluginIntrinsic
from atlasasm.frontends.python.portable import translate_portable
from atlasasm.frontends.python.sources import source_of
from atlasasm.frontends.python.types import dtype_named
from atlasasm.isa import intrinsics
from atlasasm.isa.intrinsics import MAX_PARAMETERS, PORTABLE, TYPES, Definition
from atlasasm.isa.types import Type
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import Diagnostic, Location
from atlasasm.support.errors import AssemblyError
from atlasasm.targets.registry import NAME

_NO_TARGETS = {
    "vector": "the function itself is the vector engine's lowering",
    **dict.fromkeys(("native", "auto"), 'use "llvm", or a level such as "x86-64-v3"'),
    PORTABLE: "give a function as portable=",
}


class Intrinsic(PluginIntrinsic):
    """What `@intrinsic` makes. Outside a kernel, a call runs its NumPy function."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        functools.update_wrapper(self, definition.reference)

    @property
    def name(self) -> str:
        """What programs, packages and messages call it."""
        return self._definition.name

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        import numpy as np

        from atlasasm.engines.vector import floats
        from atlasasm.engines.vector.intrinsics import evaluate
        from atlasasm.engines.vector.values import DTYPES

        definition, arrays = self._definition, []
        given = inspect.signature(definition.reference).bind(*values, **named).arguments
        for name, type_ in definition.parameters.items():
            if refuse := getattr(value := given[name], "_apply_intrinsic", None):  # in `fuse`
                refuse(self.name, values)
            if not np.can_cast(np.result_type(_weak(value), DTYPES[type_]), DTYPES[type_]):
                message = f"the parameter {name} of {self.name} takes {type_}"
                raise ArgumentError(f"{message}, not {np.asarray(value).dtype}")
            arrays.append(np.asarray(value, DTYPES[type_]))
        with np.errstate(all="ignore"):
            result = evaluate(definition, *arrays)
            is_float = definition.result.is_float and result.size
            return (floats.canonical(result, definition.result) if is_float else result)[()]

    def check(self) -> list[str]:
        """Compare each lowering that can run here with the NumPy function, and give their names.

        The arguments are edge values and random ones. A difference raises `InvalidIntrinsic`.
        """
        from atlasasm.api.intrinsic_checks import check_lowerings

        return check_lowerings(self._definition)

    def __reduce__(self) -> str:
        """By reference, as a function is."""
        return self._definition.reference.__qualname__

    def __repr__(self) -> str:
        return f"<Intrinsic {self.name}{self._definition.signature}>"


def _weak(value: Any) -> Any:
    """Python's numbers take the parameter's type, as they do in NumPy."""
    import numpy as np

    return value if type(value) in (bool, int, float) else np.asarray(value)


def intrinsic(
    lowerings: Mapping[str, str] | None = None, /, *, portable: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Intrinsic]:
    """Define an intrinsic: a pure function of scalars, which Python kernels can call.

    The function's annotations give its types, and its body gives its meaning on NumPy arrays.
    `lowerings` has the body of a function for each target, in that target's language. Other targets
    use `portable`, a function in the kernel language.
    """
    if not isinstance(lowerings, Mapping | None):
        hint = 'write @intrinsic({"llvm": ..., "c": ...})'
        raise ArgumentError(f"intrinsic takes lowerings by target, not {lowerings!r}", hint=hint)

    def define(function: Callable[..., Any]) -> Intrinsic:
        if not inspect.isfunction(function):
            raise ArgumentError(f"intrinsic takes a function, not {function!r}")
        at = _location(function)
        parameters, result = _types(function, at)
        texts = {target: _text(target, text, at) for target, text in (lowerings or {}).items()}
        if not (portable is None or inspect.isfunction(portable)):
            raise _error(f"portable takes a function, not {portable!r}", at)
        code = translate_portable(portable, parameters, result, at) if portable else ()
        facts = parameters, result, texts, code, _fingerprint(function)
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()
        made = Definition(_name(function), parameters, result, function, texts, code, at, digest)
        return Intrinsic(intrinsics.define(made, is_unique="<" not in function.__qualname__))

    return define


def _error(message: str, at: Location, hint: str | None = None) -> AssemblyError:
    return AssemblyError([Diagnostic("error", "InvalidIntrinsic", message, at, hint=hint)])


def _location(function: FunctionType) -> Location:
    """Of its name, after the decorator, which may be long."""
    source, first = (
        source_of(function.__code__, function.__globals__),
        function.__code__.co_firstlineno,
    )
    name = function.__code__.co_name
    for number, line in enumerate(source.text.split("\n")[first - 1 :], first):
        if found := re.match(rf"\s*def\s+(?={re.escape(name)}\b)", line):
            return Location(source, number, found.end() + 1, len(name))
    return Location(source, first)


def _name(function: FunctionType) -> str:
    # A file that a command runs is the module `<file.py>`, and a spawned process renames the main.
    module = re.sub(r"^<(.*)\.pyw?>$", r"\1", str(function.__module__))
    name = f"{module.replace('__mp_main__', '__main__')}.{function.__qualname__}"
    return re.sub(r"[^A-Za-z0-9_.]|^\.", "_", name.replace(".<locals>", ""))


def _types(function: FunctionType, at: Location) -> tuple[dict[str, Type], Type]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except Exception as error:
        raise _error(f"an annotation raised {type(error).__name__}: {error}", at) from None

    def type_of(annotation: object, what: str) -> Type:
        dtype = dtype_named(annotation)
        if dtype is None or dtype.weak or dtype.type not in TYPES:
            hint = f"annotate it with one of {', '.join(map(str, TYPES))}"
            raise _error(f"{what} needs a machine type", at, hint)
        return dtype.type

    if not 1 <= len(signature.parameters) <= MAX_PARAMETERS:
        raise _error(f"an intrinsic has 1 to {MAX_PARAMETERS} parameters", at)
    for name, x in signature.parameters.items():
        if x.kind > x.POSITIONAL_OR_KEYWORD or x.default is not x.empty:
            raise _error(f"the parameter {name} must be positional, with no default", at)
        if not (name.isascii() and name[0].isalpha()):
            raise _error(f"the parameter {name} needs an ASCII name that starts with a letter", at)
    types = {
        n: type_of(x.annotation, f"the parameter {n}") for n, x in signature.parameters.items()
    }
    return types, type_of(signature.return_annotation, "the result")


def _text(target: object, text: object, at: Location) -> str:
    if not (isinstance(target, str) and NAME.fullmatch(target)) or target in _NO_TARGETS:
        raise _error(f"a lowering cannot be for {target!r}", at, _NO_TARGETS.get(str(target)))
    if not (isinstance(text, str) and text.strip() and text.isascii() and "\0" not in text):
        raise _error(f"the lowering for {target} must be the body of a function, in ASCII", at)
    return textwrap.dedent(text).strip()


def _fingerprint(function: FunctionType) -> object:
    """What tells apart two versions of a function, or two that one `def` has made."""

    def of(value: Any) -> object:
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, [*map(of, value.co_consts)]
        return (
            value.tobytes()
            if hasattr(value, "__array_interface__") and not isinstance(value, type)
            else repr(value)
        )

    enclosed = inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
    return of(function.__code__), [*map(of, enclosed.values())]
