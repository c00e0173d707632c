"""Builds the stand-in library from `stand_in.c` and the table of calls."""

import platform
import re
from pathlib import Path

from atlasasm.emulator.cudart import channel
from atlasasm.emulator.cudart.calls import Call
from atlasasm.emulator.cudart.statuses import Status
from atlasasm.emulator.cudart.table import BY_SYMBOL
from atlasasm.engines.cpu import c_engine
from atlasasm.support import cache

# One object file serves both. It tells them apart by the name under which it was loaded.
NAMES = ("libcudart.so.13", "libcudart.so.12")

_C_TYPES = {"Q": "word", "i": "int", "I": "unsigned"}


def install(folder: Path) -> list[Path]:
    """Write the libraries into the folder, from the cache if it has them."""
    sources = {
        "stand_in.c": Path(__file__).with_name("stand_in.c").read_text(encoding="ascii"),
        "numbers.h": _numbers(),
        "functions.h": "".join(_function(n, *x) for n, x in enumerate(BY_SYMBOL.items())),
    }
    keys = {name: cache.key_of(name, sources) for name in NAMES}
    system = repr((platform.machine(), platform.libc_ver()))
    libraries = {name: cache.read_entry(key, system) or b"" for name, key in keys.items()}
    if not all(libraries.values()):
        libraries = _compile(sources)
        for name, key in keys.items():
            cache.write_entry(key, system, libraries[name])
    for name, content in libraries.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in NAMES]


def _compile(sources: dict[str, str]) -> dict[str, bytes]:
    compiler = c_engine.command("atlas-cuda")
    with c_engine.scratch_folder() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="ascii")
        words = ["-O1", "-w", "-fPIC", "-pthread", "-c", "stand_in.c"]
        c_engine.compiled(compiler, words, Path(folder, "stand_in.o"))
        libraries = {}
        for name in NAMES:
            Path(folder, "versions").write_text(f"{name} {{ global: cuda*; __cuda*; local: *; }};")
            naming = f"-Wl,-soname,{name},--version-script,versions"
            words = ["-shared", "-pthread", naming, "stand_in.o", "-ldl"]
            libraries[name] = c_engine.compiled(compiler, words, Path(folder, name))
        return libraries


def _numbers() -> str:
    calls = enumerate(BY_SYMBOL.items())
    values = {
        **{command.name: command.value for command in channel.Command},
        **{f"CALL_{name}": number for number, (name, x) in calls if x.kind == "internal"},
        "SOCKET_NAME": f'"{channel.SOCKET_NAME}"',
        "SOCKET_BUFFER_BYTES": channel.SOCKET_BUFFER_BYTES,
        "SPIN_NANOSECONDS": channel.SPIN_NANOSECONDS,
        "SLOW_TURN_NANOSECONDS": channel.SLOW_TURN_NANOSECONDS,
        "NO_SPIN_NANOSECONDS": channel.NO_SPIN_NANOSECONDS,
        "NOT_PERMITTED": Status.NotPermitted.value,
        "MISSING_CONFIGURATION": Status.MissingConfiguration.value,
        "ERRORS": ", ".join(
            f'{{{x.value}, {{"{x.spelling}", "{x.description}"}}}}' for x in Status
        ),
    }
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


def _function(number: int, symbol: str, call: Call) -> str:
    """It packs its arguments as `call.layout` says."""
    if call.kind == "internal":
        return ""
    if not call.parameters:
        return f"int {symbol}(void) {{ return forward({number}, NULL, 0, 0, 0); }}\n"
    typedefs, declared = "", []
    for index, code in enumerate(call.parameters):
        type_ = _C_TYPES[code[-1]]
        if count := re.sub(r"\D", "", code):
            typedefs += f"typedef struct {{ {type_} fields[{count}]; }} t{number}_{index};\n"
            type_ = f"t{number}_{index}"
        declared.append(f"{type_} a{index}")
    names = ", ".join(f"a{index}" for index in range(len(declared)))
    packed = f"struct __attribute__((packed)) {{ {'; '.join(declared)}; }} all = {{{names}}};"
    if call.kind == "registration":
        result, action = "word", f"defer({number}, &all, sizeof all)"
    else:
        kernel = "a{}, a{}".format(*call.kernel) if call.kernel else "0, 0"
        result, action = "int", f"forward({number}, &all, sizeof all, {kernel})"
    return f"{typedefs}{result} {symbol}({', '.join(declared)}) {{ {packed} return {action}; }}\n"
