"""Scripts for atlas-dbg. Its files are in memory, and a long command gets a Ctrl-C."""

import contextlib
import functools
import io
import re
import textwrap
from unittest import mock

import click

from atlasasm.cli.debugger import registry, repl
from atlasasm.cli.debugger.completion import complete
from atlasasm.cli.debugger.options import ScriptLine
from atlasasm.cli.debugger.scripts import ScriptError
from atlasasm.cli.debugger.session import LoadedProgram, QuitError, Session
from atlasasm.engines.vector import interpreter as vector
from atlasasm.isa.operands import SPECIALS
from atlasasm.isa.types import ALL_TYPES
from atlasasm.objects.link import InputFile, build
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine
from atlasasm.support.errors import AtlasError
from atlasasm.tools.datafiles.files import FORMATS
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.expressions.arithmetic import CONSTANTS, FUNCTIONS
from fuzz.mutation import spliced, stuttered
from fuzz.outcomes import check_printable

STAGES = ("with a command done", "with a command refused", "with a move", "with all done")
ACCEPTED = "with a move"

# Its last lane faults, unless a script changes that.
_SOURCE = """
    .equ LIMIT = 5
    .const c f16 = 1.5, -2
    .shared tile u32[4]
    .macro twice v
    add.u32 \\v, \\v, \\v
    .endm
    .kernel k
    .param a f32 = 2.5
    .in x f32[n]
    .out out u32[n]
    .out m i8[2, 3]
    .lanes n
    .block 4
    .reg sum
    mul.u32 sum, %lane, 3
    ldg.f32 r1, x[%gid]
    set.lt.f32 p0, r1, a
    pool.alloc r2, 8
    sts.u32 tile[%lane], sum
    bar.sync 0
    mov.u32 r0, 2
    @again: call @more
    loop r0, @again
    bra.p0 @done
    ldg.u8 r3, [Φ(1, 2, 3)]
    ldg.f16 r3, c[1]
    stg.i8 m[0, 1], -1
    @done: stg.u32 out[%gid + 1], sum
    .end
    .func more
    .local own u32[2]
    lea r9, own[1]
    shfl.up.u32 r4, r0, 1
    st.u32 *r9, r4
    print "%d", r4
    lds.u32 r4, tile[0]
    twice r4
    .end
"""
_ARGUMENTS = {"x": [0, 1, 2, 3, float("nan"), 1e30, -0.0]}
_MOST_STEPS = 300  # for one command
_MOST_LINES = 10

_TYPES = [type_.name for type_ in ALL_TYPES]
_NUMBERS = ["0", "1", "1", "2", "3", "6", "7", "-1", "64", "1.5", "1e40", "1e-400", "'a'", "0x80"]
_NUMBERS += ["4294967296", "9223372036854775808", "9" * 17, "9" * 30, "1e999", "(1<<4000)"]
_SCALARS = ["sum", "r0", "r1", "r2", "r3", "r9", "p0", "a", "n", "LIMIT", "$old", "$new", "phase"]
_SCALARS += [*CONSTANTS, *(f"%{name}" for name in list(SPECIALS)[::3])]
_ARRAYS = ["x", "out", "m", "c", "tile", "R", "buf0", "buf1", "shared", "own"]
_OPERATORS = "+ - * / % << >> & | ^ == != < >= && ||".split()  # noqa: SIM905
_PLACES = ["@done", "@again", "@more", "more", "k", "4", "17", "24", "31", "k.atl:20", "99", "0"]
_ODD_WORDS = [*'[](),:="\\/%@$#. \0\x1béΦ٣²', " if ", " block ", "\n", "a.npy", "a.html"]
_CONVERSIONS = [
    "%d",
    "%u",
    "%x",
    "%g",
    "%f",
    "%s",
    "%c",
    "%e",
    "%08.3f",
    "%%",
    "%",
    "%*d",
    "%99999d",
]


def seeds():
    for command in registry.COMMANDS.values():
        yield f"step 5\n{command.example}".encode()
    for line in ("break @done", "watch out", "display sum", "trace on", "check on"):
        yield f"{line}\ncontinue\nreverse-step".encode()


def mutated(data, rng):
    lines = data.decode(errors="replace").split("\n")[:_MOST_LINES]
    at, chance = rng.randrange(len(lines)), rng.random()
    if chance < 0.65:
        lines = spliced(lines, rng, [_command(rng)]) if chance < 0.3 else [*lines, _command(rng)]
        del lines[1 : max(1, len(lines) - _MOST_LINES + 1)]
    else:
        strangers = rng.choice([_ODD_WORDS, _NUMBERS, [_expression(rng)]])
        words = re.findall(r"\w+|\W", lines[at])
        words = stuttered(words, rng) if chance < 0.68 else spliced(words, rng, strangers)
        lines[at] = "".join(words)
    return "\n".join(lines).encode()


def _command(rng):
    """By the command's own line of usage."""
    command = rng.choice(list(registry.COMMANDS.values()))
    if rng.random() < 0.3:
        command = registry.COMMANDS[rng.choice(["print", "across", "set", "step", "watch", "why"])]
    if command.name == "commands":  # with no `end`, it would take all the lines that follow
        return f"commands\nprint {_expression(rng)}\n{rng.choice(['continue', 'up', ''])}\nend"
    if isinstance(command.completes, tuple) and command.completes:
        return f"{command.name} {rng.choice(command.completes)}"
    usage = re.sub(r"\[([^]]*)]", lambda m: rng.choice(["", *m[1].split("|") * 2]), command.usage)
    return re.sub(r'"?\b[A-Z]+\b"?|\.\.\.', lambda found: _argument(found[0], rng), usage)


def _argument(kind, rng):
    match kind:
        case "EXPRESSION" | "CONDITION" | "VALUE" | "ADDRESS":
            return _expression(rng)
        case "TARGET" | "ARRAY":
            return rng.choice([rng.choice(_SCALARS[:7]), rng.choice(_ARRAYS), _memory(rng, 2)])
        case "LOCATION":
            return rng.choice(_PLACES)
        case "FORMAT":
            return rng.choice("xotd")
        case '"FORMAT"':
            return f'"{rng.choice(_CONVERSIONS)}"'
        case "NFT":
            return rng.choice(["", *_NUMBERS]) + rng.choice(["", *"xotd"]) + rng.choice(_TYPES)
        case "FILE":
            name = f"a.{rng.choice([*FORMATS])}"
            return rng.choice([name, f'"{name}"', f"~/{name}", "~", "-", "csv:-", "''"])
        case "COMMAND":
            return rng.choice(list(registry.COMMANDS))
        case "...":
            return ""
    return rng.choice(_NUMBERS[:6] * 4 + _NUMBERS)


def _expression(rng, depth=0):
    inner = functools.partial(_expression, rng, depth + 1)
    match rng.randrange(9 if depth < 3 else 2):
        case 0:
            return rng.choice(_NUMBERS)
        case 1 | 2:
            return rng.choice(_SCALARS[:10] * 3 + _SCALARS + _ARRAYS)
        case 3 | 4:
            return f"({inner()} {rng.choice(_OPERATORS)} {inner()})"
        case 5:
            name, function = rng.choice(list(FUNCTIONS.items()))
            return f"{name}({', '.join(inner() for _ in range(function[0]))})"
        case 6:
            return rng.choice("-~!*&") + inner()
    return _memory(rng, depth + 2)


def _memory(rng, depth):
    forms = ["A[E]", "A[E]", "A[E:E]", "A[:E]", "m[E, E]", "m[:, E]", "[A + E]:T", "Φ(E, E, E):T"]
    parts = {"A": _ARRAYS, "T": _TYPES}
    return re.sub(
        "[AET]",
        lambda found: rng.choice(parts.get(found[0]) or ["0", "1", _expression(rng, depth)]),
        rng.choice([*forms, "[pool(r2) + E]:T", "*(r9 + E)", "*(&A + E):T"]),
    )


def mended(data):
    return data


@functools.cache
def _load():
    linked = build([InputFile("k.atl", textwrap.dedent(_SOURCE).lstrip())])
    kernel = linked.kernels["k"]
    prepared = Launcher(kernel).prepare(_ARGUMENTS, Machine(1 << 26))
    return LoadedProgram(Debuggee(kernel, prepared, {}, linked.equates), [])


@contextlib.contextmanager
def _files_in_memory(script):
    """`source` reads the script itself, and whatever is saved is thrown away."""
    commands = "atlasasm.cli.debugger.commands"
    stand_ins = {
        f"{commands}.support.read_script": lambda _: script[-2:],
        f"{commands}.memory.atomic_write": lambda _: io.BytesIO(),
        f"{commands}.observing.atomic_write": lambda _: io.BytesIO(),
        f"{commands}.observing.check_writable": lambda _: None,
        "atlasasm.cli.run.outputs.check_writable": lambda _: None,
    }
    with contextlib.ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(mock.patch(name, stand_in))
        yield


def _interrupted_if_long(session):
    step, steps = vector.Interpreter._step, iter(range(_MOST_STEPS))

    def counted(interpreter, observers):
        if next(steps, None) is None:
            session.debugger.interrupt()
        step(interpreter, observers)

    return mock.patch.object(vector.Interpreter, "_step", counted)


def check(data):
    script = [ScriptLine(text) for text in data.decode(errors="replace").split("\n")[:_MOST_LINES]]
    output, results, has_moved = io.StringIO(), set(), False
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        contextlib.suppress(QuitError),
        _files_in_memory(script),
        # Each `check` or `reload` would reserve half of what is left under the campaign's limit.
        mock.patch("atlasasm.runtime.pools._MAX_ARENA_BYTES", 4 << 20),
    ):
        session = Session(_load(), _load, None)
        for line in script:
            complete(session.debugger, line.text)
            with _interrupted_if_long(session):
                results.add(_is_done(session, line))
            has_moved |= session.debugger.time > 0
    check_printable(output.getvalue())
    passed = True in results, False in results, has_moved, results == {True}
    yield from (stage for stage, is_passed in zip(STAGES, passed, strict=True) if is_passed)


def _is_done(session, line):
    """Stricter than `driver.try_command`, which also forgives `MemoryError` and `OSError`."""
    try:
        registry.execute(session, line.text)
    except (AtlasError, click.UsageError, ScriptError) as error:
        cause = error.cause if isinstance(error, ScriptError) else error
        if isinstance(cause, MemoryError | OSError):
            raise cause from None
        repl._report_failure(session.screen, line, cause)
        return False
    except KeyboardInterrupt:  # the one of `_interrupted_if_long`
        return False
    return True
