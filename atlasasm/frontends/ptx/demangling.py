"""The C++ names behind the symbols of PTX, through the C++ runtime's demangler."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib")
_MAX_SYMBOL = 4096  # the demangler recurses, and its output can grow much faster than its input

# What the compilers add to make the names that are private to a file unique.
_STATIC_PREFIX = re.compile(r"__nv_static_([0-9]{1,4})_")
_FILE_SCOPE = re.compile(r"(?:\(anonymous namespace\)|\b_INTERNAL_[0-9a-f]{8}_\w*)::")
_LITERAL_SUFFIX = re.compile(r"\b([0-9]+)(?:ull|ul|ll|u|l)\b")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[-+*/%^&|~!=<>,]+| [\w:* ]+)?(?!\w)")
# Numba mangles a function's dotted name, and then tags it with a number: `B2v7` is `[abi:v7]`.
_NUMBA_TAG = re.compile(r"B[0-9]{1,2}v[0-9]+(?=B|E)")
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_ESCAPES = re.compile(r"_3c|_3e|(?:_[c-f][0-9a-f])(?:_[89ab][0-9a-f])+")


class CppName(NamedTuple):
    """The parts of `void ns::scan<int, 4>(int*, int)`."""

    plain: str  # scan
    name: str  # ns::scan<int, 4>
    parameters: tuple[str, ...] | None = None  # ("int*", "int"), if the symbol tells them

    def __str__(self) -> str:
        if self.parameters is None:
            return self.name
        return f"{self.name}({', '.join(self.parameters)})"


@functools.lru_cache(4096)
def demangle(symbol: str) -> CppName:
    """The name of a function or variable. A symbol that is not mangled is its own name."""
    if prefix := _STATIC_PREFIX.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :] or symbol
    is_mangled = symbol.startswith("_Z") and len(symbol) <= _MAX_SYMBOL
    if is_mangled and (name := numba_name(symbol)):
        return CppName(name, name)
    text = _demangler()(symbol) if is_mangled else None
    if text is None:
        return CppName(symbol, symbol)
    text = _LITERAL_SUFFIX.sub(r"\1", _FILE_SCOPE.sub("", text))
    outline = _outline(text)
    start, end, parameters = 0, len(text), None
    if match := re.search(r"\((#*)\)[\w &]*$", outline):
        end, parameters = match.start(), _split(text[match.start(1) : match.end(1)])
        start = outline.replace(") const::", ")#const::").rfind(" ", 0, end) + 1  # a result's type
    last = max(outline.rfind(":", start, end) + 1, start)
    plain = text[last : last + len(outline[last:end].partition("<")[0])]
    return CppName(plain.strip(), text[start:end], parameters)


def numba_name(symbol: str) -> str | None:
    """The `__name__` of a Python function. Its variables, such as `F__errcode__`, have none."""
    name, position = "", len("_ZN")
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        name = symbol[length.end() : position]
    if not (name and _NUMBA_TAG.match(symbol, position)) or symbol.endswith("__"):
        return None
    return _ESCAPES.sub(
        lambda x: bytes.fromhex(x[0].replace("_", "")).decode(errors="replace"), name
    )


def _outline(text: str) -> str:
    """`text`, with `#` for each character that is inside brackets or spells an operator."""
    text = _OPERATOR.sub(lambda match: "#" * len(match[0]), text).replace("# <", "##<")
    outline, open_brackets = [], list[str]()
    for character in text:
        if character in ")]}>" and open_brackets[-1:] == ["([{<"[")]}>".index(character)]]:
            open_brackets.pop()
        outline.append("#" if open_brackets else character)
        if character in "([{" or (character == "<" and outline[-2:-1] != [")"]):
            open_brackets.append(character)
    return "".join(outline)


def _split(parameters: str) -> tuple[str, ...]:
    commas = [match.start() for match in re.finditer(",", _outline(parameters))]
    spans = zip([-1, *commas], [*commas, len(parameters)], strict=True)
    return tuple(parameters[start + 1 : end].strip() for start, end in spans if parameters)


@functools.cache
def _demangler() -> Callable[[str], str | None]:
    """Without a C++ runtime, which NumPy needs too, symbols stay as they are."""
    for name in _RUNTIMES:
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        return functools.partial(_call, function, ctypes.CDLL(None).free)
    return lambda _: None


def _call(function: Callable[..., int], free: Callable[..., object], symbol: str) -> str | None:
    address = function(symbol.encode(), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    free(ctypes.c_void_p(address))
    return text
