"""The Python variables that stages can reach: globals, closures, attributes and containers."""

import contextlib
import ctypes
import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from atlasasm.frontends.fusion.errors import located
from atlasasm.frontends.fusion.graph import CallSite
from atlasasm.support.diagnostics import Note
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.lazy import LazyArray
from atlasasm.workloads.tracing.reach import Reach

Change = Callable[[Any], Any]  # gives what to put in place of a value, or that value itself

_ATOMS = frozenset({int, float, str, bool, type(None)})
_ACCESSES = ("LOAD_DEREF", "STORE_DEREF", "LOAD_GLOBAL", "STORE_GLOBAL")


class Search(Reach):
    """What the stages can reach, and the locals of some frames. Lazy arrays are left out."""

    def __init__(self, stages: Sequence[Any], frames: Iterable[FrameType] = ()) -> None:
        self.holders: dict[int, Any] = {}  # the objects that have variables, by their ids
        self.may_miss = False
        values = [("", x) for x in stages] + [x for frame in frames for x in frame.f_locals.items()]
        super().__init__(function_of(stages[0]) if stages else None, values)
        self.holders |= {id(x): x for x, _ in self.containers}
        self.may_miss |= not self.is_complete

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is functools.partial or (not self._is_foreign(kind.__module__) and _slots(kind)):
            self.holders[id(value)] = value
        if kind is not LazyArray:
            super()._visit(name, value)
        if not self.is_complete:  # the other variables are still worth finding
            self.may_miss = self.is_complete = True

    def _visit_function(self, function: FunctionType, is_fused: bool = False) -> None:
        if not self._is_foreign(function.__globals__.get("__name__")):
            self.holders[id(function)] = function
        super()._visit_function(function, is_fused)


def function_of(stage: Any) -> Any:
    while isinstance(stage, functools.partial | MethodType):
        stage = stage.__func__ if isinstance(stage, MethodType) else stage.func
    return stage


def replace_in(holder: Any, change: Change) -> None:
    """For one of `Search.holders`."""
    if type(holder) is FunctionType:
        _replace_attributes(holder, ["__defaults__"], change)
        for cell in holder.__closure__ or ():
            _replace_attributes(cell, ["cell_contents"], change)
        named = (x.name for x in _accesses(holder.__code__) if x.is_global)
        _replace_items(holder.__globals__, holder.__globals__.keys() & named, change)
    elif type(holder) is functools.partial:
        if (values := _changed(holder.args, change)) is not holder.args:
            holder.__setstate__((holder.func, values, holder.keywords, vars(holder)))  # type: ignore[attr-defined]
    elif type(holder) is list:
        if not _ATOMS.issuperset(map(type, holder)):
            _replace_items(holder, range(len(holder)), change)
    elif isinstance(holder, dict):
        _replace_items(holder, [*holder], change)
    else:
        _replace_attributes(holder, _slots(type(holder)), change)


def replace_locals(frame: FrameType, change: Change) -> None:
    variables = frame.f_locals
    _replace_items(variables, [*variables], change)
    if sys.version_info < (3, 13):  # where `f_locals` is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _slots(kind: type) -> list[str]:
    bases = (x for x in kind.__mro__ if "__slots__" in vars(x))
    return [name for x in bases for name, y in vars(x).items() if type(y) is MemberDescriptorType]


def _replace_items(holder: Any, keys: Iterable[Any], change: Change) -> None:
    for key in keys:
        if (new := _changed(old := holder[key], change)) is not old:
            holder[key] = new


def _replace_attributes(holder: Any, names: Iterable[str], change: Change) -> None:
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):  # a slot or a cell may be empty
            if (new := _changed(old := getattr(holder, name), change)) is not old:
                object.__setattr__(holder, name, new)


def _changed(value: Any, change: Change) -> Any:
    kind = type(value)
    if kind is not tuple and not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return change(value)
    items = [_changed(x, change) for x in value]
    is_same = all(x is y for x, y in zip(items, value, strict=True))
    return value if is_same else tuple.__new__(kind, items)


class _Access(NamedTuple):
    name: str
    is_global: bool
    sets: bool
    code: CodeType
    offset: int


@functools.lru_cache(maxsize=1024)
def _accesses(code: CodeType) -> list[_Access]:
    """To globals and free variables, also by the functions that it defines."""
    found = [
        _Access(x.argval, "GLOBAL" in x.opname, "STORE" in x.opname, code, x.offset)
        for x in dis.get_instructions(code)
        if x.opname in _ACCESSES
    ]
    found += [x for inner in code.co_consts if type(inner) is CodeType for x in _accesses(inner)]
    return [x for x in found if x.is_global or x.name in code.co_freevars]


def _variables(function: Any) -> Iterator[tuple[object, _Access]]:
    """Each access, with what identifies its variable."""
    if type(function) is FunctionType:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for x in _accesses(function.__code__):
            yield (id(function.__globals__ if x.is_global else cells[x.name]), x.name), x


def check_variables(stages: Sequence[Any], names: Sequence[str]) -> None:
    """What a stage would find in a variable that another sets depends on which is ahead."""
    functions = [*map(function_of, stages)]
    uses = [(*x, stage) for stage, function in enumerate(functions) for x in _variables(function)]
    setters = {variable: (x, stage) for variable, x, stage in uses if x.sets}
    for variable, use, user in uses:
        store, setter = setters.get(variable, (use, user))
        if setter != user:
            at, used_at = (
                located(CallSite(x.code, x.offset, functions[stage].__globals__))
                for x, stage in ((store, setter), (use, user))
            )
            raise WorkloadError(
                "InvalidChannel",
                f"{names[setter]} sets the variable {use.name}, which {names[user]} uses",
                at=at,
                notes=[Note(f"{names[user]} uses it here", used_at)],
                hint="stages run at once, so pass it through a channel, or return it",
            )
