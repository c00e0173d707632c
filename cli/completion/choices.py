"""What Tab offers for each kind of option and argument."""

import os
from collections.abc import Callable, Collection, Mapping

import click
from click.shell_completion import CompletionItem

from atlasasm.support.diagnostics import OFF_BY_DEFAULT, WARNINGS
from atlasasm.support.files import BUNDLED_LIBRARY

from .names import ArgumentName, ProgramNames, read_names

Items = list[CompletionItem]
Completer = Callable[[click.Context, str], Items]

_ASSEMBLY = (".atl", ".inc")
_OTHER_SOURCES = (".py", ".cu", ".ptx")
_PROGRAMS = (".atl", *_OTHER_SOURCES, ".ato", ".atx", ".a")


def completer_for(parameter: click.Parameter) -> Completer | None:
    """Choose by the parameter's name, or else by its metavar. None leaves it to click."""
    if completer := _BY_NAME.get(parameter.name or ""):
        return completer
    if isinstance(parameter, click.Argument):
        is_source = parameter.metavar == "SRC"
        return _files(*_ASSEMBLY, *_OTHER_SOURCES) if is_source else _files(*_PROGRAMS)
    if isinstance(parameter.type, click.Path | click.File):
        return _files()
    return _BY_METAVAR.get(parameter.metavar or "")


def paths(word: str, suffixes: Collection[str] = (), *, stem: str = "") -> Items:
    """Folders and files. A file with none of the `suffixes` is offered only if nothing else is."""
    folder, slash, start = word.rpartition("/")
    folders, files = [], []
    for name in _entries(expanded(folder + slash) or "."):
        if name.startswith(start) and (start or not name.startswith(".")):
            if os.path.isdir(expanded(folder + slash) + name):
                folders.append(f"{name}/")
            else:
                files.append(name)
    likely = [name for name in files if name.lower().endswith(tuple(suffixes))]
    names = likely + folders if suffixes and (likely or folders) else files + folders
    return [CompletionItem(stem + folder + slash + name) for name in names]


def expanded(word: str) -> str:
    """Expand `~` and variables, which the shell has not yet done."""
    return os.path.expanduser(os.path.expandvars(word))


def _entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _described(choices: Mapping[str, str]) -> Items:
    return [CompletionItem(value, help=text) for value, text in choices.items()]


def _files(*suffixes: str) -> Completer:
    return lambda _, word: paths(word, suffixes)


def _folders(_: click.Context, word: str) -> Items:
    return [item for item in paths(word) if item.value.endswith("/")]


def _positional(context: click.Context) -> list[str]:
    """The positional words so far. If the line ends in an option, click leaves them in `args`."""
    words = list(context.args)
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if isinstance(parameter, click.Argument) and isinstance(value, str | tuple):
            words += [value] if isinstance(value, str) else value
    return words


def _names(context: click.Context) -> ProgramNames:
    given = context.params
    folders = [*map(expanded, given.get("include_dirs") or ())]
    return read_names(map(expanded, _positional(context)), given.get("defines") or {}, folders)


def _arguments(context: click.Context) -> list[ArgumentName]:
    """The arguments of the kernel that would run, or of all kernels if none is chosen yet."""
    found = _names(context)
    kernels, workloads = found.kernels, found.workloads
    chosen = (kernels | workloads).get(context.params.get("kernel") or "main")
    return chosen or [name for names in (kernels or workloads).values() for name in names]


def _launch_words(context: click.Context, word: str) -> Items:
    is_tuning = context.params.get("tune") or context.params.get("tune_seconds")
    if context.command.name == "atlas-build" and not is_tuning:
        return paths(word, _PROGRAMS)
    declared = _arguments(context)
    target, equals, value = word.partition("=")
    name = target.partition(":")[0]
    if equals and name.isidentifier():
        is_scalar = any(x.name == name and x.role in ("param", "size") for x in declared)
        return [] if is_scalar else _buffer_values(f"{target}=", value)
    given = {other.partition("=")[0].partition(":")[0] for other in _positional(context)}
    wanted = (x for x in declared if x.role != "out" and x.name not in given)
    names = _described({f"{x.name}=": x.summary for x in wanted if x.name.startswith(word)})
    # Once a kernel is known, a second file is rare, and would crowd its names out.
    return names or paths(word, _PROGRAMS)


def _buffer_values(stem: str, value: str) -> Items:
    from atlasasm.tools.datafiles.files import FORMATS
    from atlasasm.tools.datafiles.generators import GENERATORS
    from atlasasm.tools.datafiles.pictures import CHANNEL_KEYS

    pictures = (".png", ".jpg", ".jpeg")
    head, colon, rest = value.partition(":")
    if colon and head in GENERATORS:
        return []
    if colon and head in FORMATS:
        return paths(rest, stem=f"{stem}{head}:")
    if colon and head.lower().endswith(pictures):
        return [CompletionItem(f"{stem}{head}:{key}") for key in CHANNEL_KEYS]
    generators = _described({f"{stem}{name}:": "generator" for name in GENERATORS})
    return generators + paths(value, [*(f".{name}" for name in FORMATS), *pictures], stem=stem)


def _outputs(context: click.Context, word: str) -> Items:
    name, equals, path = word.partition("=")
    picture, colon, _ = word.rpartition(":")
    if colon and picture.lower().endswith(".png"):
        from atlasasm.tools.datafiles.pictures import SCALINGS

        return [CompletionItem(f"{picture}:{scaling}") for scaling in SCALINGS]
    if equals:
        return paths(path, stem=f"{name}=")
    given = {other.partition("=")[0] for other in context.params.get("outputs") or ()}
    wanted = (x for x in _arguments(context) if x.role in ("out", "inout") and x.name not in given)
    names = _described({f"{x.name}=": x.summary for x in wanted if x.name.startswith(word)})
    return names or paths(word)


def _program_words(context: click.Context, word: str) -> Items:
    """Files, and for the start of the first word the commands on `PATH` too."""
    is_command = word and os.sep not in word and not context.params.get("program")
    folders = os.get_exec_path() if is_command else []
    names = {name for folder in folders for name in _entries(folder) if name.startswith(word)}
    return paths(word) + [CompletionItem(name) for name in sorted(names)]


def _kernels(context: click.Context, _: str) -> Items:
    found = _names(context)
    kernels, workloads = found.kernels, found.workloads
    takes_workloads = context.command.name in ("atlas-run", "atlas-dbg", "atlas-build")
    offered = dict.fromkeys(workloads if takes_workloads else (), "workload")
    return [*map(CompletionItem, kernels), *_described(offered)]


def _constants(context: click.Context, _: str) -> Items:
    return [CompletionItem(f"{name}=") for name in _names(context).constants]


def _warnings(_: click.Context, word: str) -> Items:
    """Turning on a warning that is already on is rare, so it is offered only after a prefix."""
    choices = {"error": "make warnings errors", "all": "turn all on", "no-all": "turn all off"}
    for name, meaning in WARNINGS.items():
        choices[f"no-{name}"] = meaning
        if word or name in OFF_BY_DEFAULT:
            choices[name] = meaning
    return _described(choices)


def _libraries(context: click.Context, _: str) -> Items:
    names = set()
    for folder in (*(context.params.get("library_dirs") or ()), BUNDLED_LIBRARY):
        for name, suffix in map(os.path.splitext, _entries(expanded(folder))):
            if suffix in (".a", ".ato", ".atl"):
                names.add(name.removeprefix("lib") if suffix == ".a" else name)
    return [CompletionItem(name) for name in sorted(names)]


def _targets(_: click.Context, __: str) -> Items:
    """The built-in targets and the plug-ins, which are listed without being imported."""
    from importlib.metadata import entry_points

    from atlasasm.targets.builtin import BUILT_IN
    from atlasasm.targets.registry import GROUP

    plugins = dict.fromkeys(sorted(entry_points(group=GROUP).names), "a plug-in")
    return _described(plugins | {name: target.summary for name, target in BUILT_IN.items()})


_BY_NAME: dict[str, Completer] = {
    "words": _launch_words,
    "program": _program_words,
    "paths": _files(*_ASSEMBLY),
    "outputs": _outputs,
    "kernel": _kernels,
    "defines": _constants,
    "warning_policy": _warnings,
    "libraries": _libraries,
    "target_name": _targets,
}
_BY_METAVAR: dict[str, Completer] = {
    "FILE": _files(),
    "OUT": _files(),
    "SCRIPT": _files(),
    "DIR": _folders,
}
