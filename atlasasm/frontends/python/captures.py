"""Captured values: the names, attributes and helper functions that a kernel takes from outside.

Their values are compiled in, so a later change is an error, found by comparing with a snapshot. The
exception is a `def` that is in a loop, or that has made different kernels (a factory). There the
change is meant for the next kernel, and each kernel keeps its own values.
"""

import ast
import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from atlasasm.frontends.python.intrinsics import Intrinsic, PluginIntrinsic, ScalarType
from atlasasm.frontends.python.sources import NameResolver, ParsedFunction, cell_of
from atlasasm.isa.module import Body
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.support.errors import AssemblyError

_LIBRARIES = ("atlasasm", "math", "ml_dtypes", "numpy")


@dataclass
class _DefinitionSite:
    """What the kernels made by one `def` share."""

    code: CodeType  # keeps its id in use
    first: Body | None = None
    is_factory: bool = False
    latest_postponed: "Captures | None" = None
    rebound: set[str] = field(default_factory=set)  # globals reassigned between postponed kernels


@dataclass(slots=True)
class _Capture:
    title: str
    function: ParsedFunction  # where it is used
    read: Callable[[], Any]
    snapshot: Any


# By the id of their code, since a notebook's cell that runs again gives an equal one.
_sites = weakref.WeakValueDictionary[int, _DefinitionSite]()


class Captures(NameResolver):
    """Records what one kernel captures. `watched` is empty if no change can be an error."""

    def __init__(self, kernel: FunctionType) -> None:
        super().__init__()
        self._kernel = kernel
        self.watched: list[_Capture] = []
        self._site = _sites.setdefault(id(kernel.__code__), _DefinitionSite(kernel.__code__))
        # By the id of its scope or owner, its name there, and whether only its shape is used.
        self._captured: dict[tuple[int, str, bool], tuple[_Capture, Any]] = {}
        # While a kernel is postponed: its scopes as they were when it was defined.
        self._globals: dict[str, Any] = {}
        self._locals: dict[str, Any] = {}
        self._awaited: set[str] | None = None
        if earlier := self._site.latest_postponed:
            earlier._end_iteration()

    def check(self) -> None:
        """Raise an `AssemblyError` if a captured value has changed. Every launch calls this."""
        for capture in self.watched:
            try:
                value = capture.read()
            except (KeyError, AttributeError, ValueError):  # deleting a name is not a change
                continue
            if value is not capture.snapshot and not _matches(value, capture.snapshot):
                if not self._site.is_factory:
                    raise self._stale_error(capture)
                self.watched = []

    def name(self, function: ParsedFunction, name: str) -> Any:
        python = function.function
        cell = cell_of(python, name)
        holder = python.__globals__ if cell is None else cell
        if captured := self._captured.get((id(holder), name, name in function.shape_only_names)):
            return captured[1]
        if self._shares_scope(python, is_local=cell is not None):
            loops, earlier = self._function.loops, self._globals if cell is None else self._locals
            if name in loops.later_functions and self._awaited is None:
                raise KeyError(name)  # it still names the previous iteration's function
            if name in earlier and (name in loops.names or name in self._site.rebound):
                return earlier[name]
        value = function.lookup(name)
        if cell is not None:
            read = functools.partial(getattr, cell, "cell_contents")
        else:
            read = functools.partial(python.__globals__.__getitem__, name)
        is_built_in = cell is None and name not in python.__globals__
        if not (is_built_in or _never_changes(name, value)):
            self._capture(function, name, holder, name, read, value)
        return value

    def attribute(self, function: ParsedFunction, owner: Any, node: ast.Attribute) -> Any:
        name = node.attr
        if captured := self._captured.get((id(owner), name, name in function.shape_only_names)):
            return captured[1]
        value = getattr(owner, name)
        # A tuple's fields and an array's attributes are watched with their owner.
        is_field = isinstance(owner, tuple) and name in getattr(owner, "_fields", ())
        is_whole = is_field or hasattr(type(owner), "__array__")
        if not (is_whole or _is_library(owner) or _never_changes(name, value)):
            read = functools.partial(getattr, owner, name)
            self._capture(function, ast.unparse(node), owner, name, read, value)
        return value

    def parse(self, python: FunctionType) -> ParsedFunction | None:
        is_new = python not in self._parsed
        function = super().parse(python)
        if function and is_new:
            self._capture_helper(function)
        return function

    def _capture_helper(self, function: ParsedFunction) -> None:
        """Watch a helper's code and defaults, which IPython's autoreload changes in place."""
        python = function.function
        if python is self._kernel or (python.__module__ or "").startswith("atlasasm."):
            return
        read = functools.partial(getattr, python, "__code__")
        self._capture(function, python.__name__, python, "__code__", read, python.__code__)
        if defaults := _defaults_of(python):
            title, read = f"a default of {python.__name__}", functools.partial(_defaults_of, python)
            self._capture(function, title, python, "__defaults__", read, defaults)

    def postpone(self, enclosing_locals: Mapping[str, Any]) -> None:
        """Save the scopes of a kernel that uses a name which is not defined yet.

        It is translated on first use, and by then its `def` may have run again with other values.
        """
        function, site = self._function, self._site
        for node in function.nodes():
            with contextlib.suppress(KeyError, AttributeError):
                self._resolve_dotted(function, node)
        self._awaited = set(function.loops.later_functions)
        self._globals, self._locals = (
            {name: value for name, value in scope.items() if name not in self._awaited}
            for scope in (self._kernel.__globals__, enclosing_locals)
        )
        earlier, site.latest_postponed = site.latest_postponed, self
        before = earlier._globals if earlier else {}
        site.rebound.update(x for x in before if self._globals.get(x) is not before[x])
        site.is_factory |= bool(before or site.first or function.loops.names)

    def begin(self) -> None:
        """Start translating. A postponed kernel rereads its values, unless a factory made it."""
        captured, self._captured = self._captured, {}
        if self._site.is_factory and self._awaited is not None:
            for key, (capture, value) in captured.items():
                is_intact = key[2] or _matches(value, capture.snapshot)
                self._captured[key] = capture, value if is_intact else _restore(capture.snapshot)
        for python in self._parsed.keys() - {self._kernel}:
            del self._parsed[python]

    def end(self, body: Body) -> None:
        """Finish a translation, and decide which values to watch."""
        site = self._site
        site.first = site.first or body
        site.is_factory |= bool(self._function.loops.names) or body != site.first
        self.watched = [] if site.is_factory else [x for x, _ in self._captured.values()]
        self._captured, self._globals, self._locals, self._awaited = {}, {}, {}, None

    @property
    def _function(self) -> ParsedFunction:
        function = self.parse(self._kernel)
        assert function
        return function

    def _shares_scope(self, python: FunctionType, *, is_local: bool) -> bool:
        """Whether a name of this function belongs to the scope that defined the kernel."""
        if python.__globals__ is not self._kernel.__globals__:
            return False
        scopes = [x.__code__.co_qualname.rpartition("<locals>")[0] for x in (python, self._kernel)]
        return not is_local or scopes[0].startswith(scopes[1])

    def _end_iteration(self) -> None:
        """Save the functions that the loop defined after the kernel, before they are replaced."""
        while self._awaited:
            name = self._awaited.pop()
            with contextlib.suppress(KeyError):
                self._globals[name] = self._locals[name] = self._function.lookup(name)

    def _resolve_dotted(self, function: ParsedFunction, node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return self.attribute(function, self._resolve_dotted(function, node.value), node)
        if isinstance(node, ast.Name) and node.id not in function.locals:
            return self.name(function, node.id)
        raise KeyError

    def _capture(
        self,
        function: ParsedFunction,
        title: str,
        holder: object,
        name: str,
        read: Callable[[], Any],
        value: Any,
    ) -> None:
        if is_shape_only := name in function.shape_only_names:
            capture = _Capture(title, function, lambda: _shape_of(read()), _shape_of(value))
        else:
            capture = _Capture(title, function, read, _snapshot(value))
        self._captured[id(holder), name, is_shape_only] = capture, value

    def _stale_error(self, capture: _Capture) -> AssemblyError:
        title, kernel = capture.title, self._function
        message = f"{title} has changed since {self._kernel.__name__} was compiled with its value"
        notes = (Note("the kernel is defined here", kernel.locate(kernel.node)),)
        hint = "define the kernel again, or pass what changes as an argument"
        at = capture.function.first_use(title)
        return AssemblyError([Diagnostic("error", "StaleValue", message, at, notes, hint)])


def _shape_of(value: Any) -> Any:
    """A table's length, or shape and dtype. Any other object is watched as a whole."""
    if type(value) in (list, tuple):
        return len(value)
    return (value.shape, value.dtype) if hasattr(type(value), "__array_interface__") else value


def _is_library(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _LIBRARIES


def _never_changes(name: str, value: object) -> bool:
    """Whether it is a library module, or an intrinsic or type under its own name."""
    if isinstance(value, Intrinsic | ScalarType):
        return name == getattr(value, "__name__", repr(value))
    return _is_library(value)


@dataclass(frozen=True, slots=True)
class _ArraySnapshot:
    shape: tuple[int, ...]
    dtype: Any
    data: bytes


def _snapshot(value: Any) -> Any:
    """A copy to compare with later, or the value itself if it is immutable."""
    if isinstance(value, list | tuple):
        items = [_snapshot(item) for item in value]
        is_immutable = isinstance(value, tuple) and all(map(operator.is_, items, value))
        return value if is_immutable else _like(value, items)
    array = _as_array(value)
    return value if array is None else _ArraySnapshot(array.shape, array.dtype, array.tobytes())


def _restore(saved: Any) -> Any:
    """Rebuild a value from its snapshot."""
    if isinstance(saved, _ArraySnapshot):
        import numpy as np

        return np.ndarray(saved.shape, saved.dtype, saved.data)
    return _like(saved, [_restore(x) for x in saved]) if isinstance(saved, list | tuple) else saved


def _matches(value: Any, saved: Any) -> bool:
    """Whether a value matches a snapshot, bit for bit. This runs at every launch."""
    if type(saved) is _ArraySnapshot:
        array = _as_array(value)
        if array is None or array.shape != saved.shape or array.dtype != saved.dtype:
            return False
        # `startswith` compares with a buffer without copying it.
        return saved.data.startswith(array if array.flags.c_contiguous else array.tobytes())
    if value is saved or type(value) is not type(saved):
        return value is saved
    if isinstance(saved, list | tuple):
        if len(value) != len(saved):
            return False
        return all(map(operator.is_, value, saved)) or all(map(_matches, value, saved))
    if isinstance(saved, CodeType):  # a notebook's cell has run again, or a module was reloaded
        return bool(value.replace(co_firstlineno=1) == saved.replace(co_firstlineno=1))
    if isinstance(saved, FunctionType):
        has_same_scope = value.__globals__ is saved.__globals__ and not saved.__closure__
        parts = [(x.__code__, _defaults_of(x), *x.__annotations__.values()) for x in (value, saved)]
        return has_same_scope and _matches(*parts)
    if isinstance(saved, PluginIntrinsic):
        return bool(value._definition.name == saved._definition.name)
    if isinstance(saved, int | str | bytes | range):
        return bool(value == saved)
    if isinstance(saved, float):
        return saved.hex() == float.hex(value)
    return hasattr(saved, "tobytes") and value.tobytes() == saved.tobytes()


def _defaults_of(function: FunctionType) -> tuple[Any, ...]:
    return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def _as_array(value: Any) -> Any:
    """A NumPy view of a mutable array-like object, or None."""
    if type(value).__name__ == "ndarray":
        return value
    if not (hasattr(type(value), "ndim") and hasattr(value, "__setitem__")):
        return None
    import numpy as np

    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):  # a tensor on a GPU, which no kernel can index either
        return None
