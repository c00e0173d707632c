"""What a function can reach besides its lazy arguments, and whether it may write to arrays.

It follows the names in the bytecode through globals, closures, attributes and containers. Code of
other packages is not read: it can reach only what it is given.
"""

import builtins
import dis
import functools
import gc
import math
import sys
import sysconfig
from abc import ABC
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy import ndarray

from atlasasm.api.configuring import Configurable
from atlasasm.api.fusion import Fused
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.workloads.tracing.lazy import LazyArray, LazyScalar

_MOST_OBJECTS, _MOST_ATOMS = 1000, 20_000  # each takes about half a millisecond
_MOST_RESOLVED = 64  # of a longer list or dict, only new items are made real again
_ATOMS = frozenset({*NUMBER_TYPES, str, bytes, complex, range, slice, type(None), LazyScalar})
_CONTAINERS = frozenset({list, tuple, dict, defaultdict, OrderedDict})
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")})
_STORES = ("STORE_SUBSCR", "STORE_SLICE")
_ROOTS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM")
_REFLECTION = frozenset(
    {"globals", "eval", "exec", "__import__", "__globals__", "_getframe", "modules", "variables"}
)
_CONSTRUCTORS = "__new__", "__init__", "__post_init__"
_FUSED_METHODS = "sum", "mean", "min", "max", "clip"
_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "attrgetter", "setattr"})
_READING_ATTRIBUTES = (
    *("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "T", "transpose"),
    *("reshape", "ravel", "view", "squeeze", "swapaxes", "copy", "astype", "item", "tolist"),
)
_WRITING_ATTRIBUTES = frozenset([*dir(ndarray), "stream"]).difference(_READING_ATTRIBUTES)
_READING_FUNCTIONS = frozenset(
    map(
        id,
        (
            *(abs, all, any, bool, dict, divmod, enumerate, float, int, isinstance, len, list),
            *(max, min, print, range, reversed, round, slice, str, sum, super, tuple, zip),
            *(np.zeros, np.empty, np.ones, np.full, np.arange, np.array, np.dtype, ndarray),
            *(np.zeros_like, np.empty_like, np.ones_like, np.full_like, np.reshape, np.ravel),
            *NUMBER_TYPES,
            *vars(math).values(),
        ),
    )
)


class Usage(NamedTuple):
    """Of a function's code, with that of the functions that it defines."""

    chains: tuple[tuple[str, ...], ...]  # a global or a free variable, and attributes of it
    attributes: frozenset[str]  # of anything else
    imports: tuple[str, ...]
    assigned: tuple[str, ...]  # globals
    stores: bool  # into a subscript, or by an operator such as `+=`


@functools.lru_cache(maxsize=1024)
def _usage(code: CodeType) -> Usage:
    chains: list[list[str]] = []
    attributes, imports, stores, is_chained = set[str](), [], False, False
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    assigned = [x.argval for x in instructions if x.opname == "STORE_GLOBAL"]
    for x in instructions:
        is_chained = is_chained and x.opname in _ATTRIBUTES and not x.is_jump_target
        if is_chained:
            chains[-1].append(x.argval)
        elif x.opname in _ROOTS:
            chains.append([x.argval])
            is_chained = True
        elif x.opname in _ATTRIBUTES:
            attributes.add(x.argval)
        elif x.opname == "IMPORT_NAME":
            imports += [x.argval, x.argval.partition(".")[0]]
        stores |= x.opname in _STORES
    stores |= _may_update_array(code, instructions)
    found = {tuple(x) for x in chains}
    for inner in (_usage(x) for x in code.co_consts if type(x) is CodeType):
        found.update(inner.chains)
        attributes |= inner.attributes
        imports += inner.imports
        assigned += inner.assigned
        stores |= inner.stores
    return Usage(tuple(sorted(found)), frozenset(attributes), tuple(imports), (*assigned,), stores)


def _may_update_array(code: CodeType, instructions: list[dis.Instruction]) -> bool:
    """Whether it has an operator such as `+=`, other than for a local that only counts."""
    count = code.co_argcount + code.co_kwonlyargcount
    counters, others = set[str](), set(code.co_varnames[:count])
    for place, x in enumerate(instructions):
        if _is_update(x):
            first, second, _, store = instructions[place - 2 : place + 2]
            is_own = store.opname == "STORE_FAST" and first.opname.startswith("LOAD_FAST")
            if not (is_own and first.argval == store.argval and _is_constant(second)):
                return True
            counters.add(store.argval)
        elif x.opname.startswith("STORE_FAST"):
            last = instructions[place - 1]
            if (
                x.is_jump_target
                or x.opname != "STORE_FAST"
                or not (_is_constant(last) or _is_update(last))
            ):
                others.update(x.argval if isinstance(x.argval, tuple) else [x.argval])
    return not counters.isdisjoint(others)


def _is_update(instruction: dis.Instruction) -> bool:
    is_binary = instruction.opname == "BINARY_OP"
    return is_binary and instruction.argrepr.endswith("=")


def _is_constant(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT")


@functools.lru_cache(maxsize=1024)
def is_library_module(module: str | None) -> bool:
    if str(module).partition(".")[0] in ("atlasasm", "numpy", "builtins"):
        return True
    found = sys.modules.get(str(module))
    file = getattr(found, "__file__", None)
    if module == "__main__" or not isinstance(file, str):
        return module in sys.builtin_module_names
    return file.startswith(_LIBRARY_FOLDERS)


class Reach:
    """The package that defines `function` counts as the user's, also if it is installed.

    The lazy arrays of the `recorder` are left out.
    """

    def __init__(
        self, function: Any, others: list[tuple[str, Any]], recorder: object = None
    ) -> None:
        self.arrays: list[tuple[str, Any]] = []  # with a name for each
        # The lists and dicts in which a lazy array may be left, each with where to start looking.
        self.containers: list[tuple[Any, int]] = []
        self.globals: list[tuple[dict[str, Any], str]] = []  # that it may assign
        self.plain_classes: set[type] = set()  # of instances on which only the user's code works
        self.objects: dict[int, object] = {}  # all that it reaches, by their ids
        self.may_write, self._recorder = False, recorder
        self.is_complete = True  # or else it may reach any memory
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._names: set[str] = set()
        self._classes: set[type] = set()  # of the instances
        self._takes_any_name = False
        self._namespaces: dict[int, Mapping[str, Any]] = {}
        self._pending = pending = [("", function), *others]
        seen = self.objects
        while pending and self.is_complete:
            name, value = pending.pop()
            if type(value) not in _ATOMS and id(value) not in seen:
                seen[id(value)] = value
                self._visit(name, value)
                self.is_complete &= len(seen) + len(pending) < _MOST_OBJECTS
        self.may_write |= not self.is_complete

    def unused_keys(self, container: Any) -> set[object]:
        """If it has the attributes of an object: those that no code names."""
        if self._takes_any_name or id(container) not in self._namespaces or not self.is_complete:
            return set()
        return set(container).difference(self._names)

    def _is_foreign(self, module: Any) -> bool:
        module = str(module)
        is_own = module.partition(".")[0] == self._package != "atlasasm"
        return not is_own and is_library_module(module)

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Configurable) or id(value) in _READING_FUNCTIONS:
            return
        if kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ndarray):
            self.arrays.append((name, value))
            self.is_complete &= not value.dtype.hasobject
        elif kind is LazyArray:
            if value._storage.memory is not None and value._storage.recorder is not self._recorder:
                self.arrays.append((name, value._storage.memory))
        elif kind in _CONTAINERS:
            self._visit_items(name, value)
            if kind is defaultdict:
                self._pending.append((name, value.default_factory))
        elif issubclass(kind, ModuleType | type):
            if not self._is_foreign(value.__name__ if kind is ModuleType else value.__module__):
                self._add_namespace(vars(value))
                self._pending += [(name, x) for x in getattr(value, "__bases__", ())]
                self._pending += [(name, vars(value).get(x)) for x in _CONSTRUCTORS]
            elif value is not object and value is not tuple:
                self.may_write |= not (isinstance(value, type) and issubclass(value, Exception))
        else:
            self._visit_instance(name, value)

    def _visit_items(self, name: str, container: Any) -> None:
        is_dict, count = isinstance(container, dict), len(container)
        items = container.values() if is_dict else container
        if type(container) is not tuple:
            self.containers.append((container, count if count > _MOST_RESOLVED else 0))
        if count <= _MOST_ATOMS and _ATOMS.issuperset(map(type, items)):
            return
        if count > _MOST_OBJECTS:
            self.is_complete = False
        elif is_dict:
            self._pending += [(k if type(k) is str else name, x) for k, x in [*container.items()]]
        else:
            self._pending += [(name, x) for x in items]

    def _visit_function(self, function: FunctionType, is_fused: bool = False) -> None:
        """In a fused function, NumPy's functions work on tracers."""
        code, scope = function.__code__, function.__globals__
        cells: dict[str, Any] = {}
        if function.__closure__:
            for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
                cells[name] = next(iter(gc.get_referents(cell)), None)  # it may be empty
        if self._is_foreign(scope.get("__name__")):
            self.may_write = True
            self._pending += cells.items()
            return
        chains, attributes, imports, assigned, stores = _usage(code)
        if assigned:
            self.globals += [(scope, x) for x in assigned]
        self.may_write |= stores
        pending = self._pending
        for chain in chains:
            name, used = chain[0], 1
            value = cells[name] if name in cells else scope.get(name, vars(builtins).get(name))
            while type(value) is ModuleType and used < len(chain):
                name, used = chain[used], used + 1
                value = getattr(value, name, None)
            if not (is_fused and (type(value) is np.ufunc or value is np.where)):
                pending.append((name, value))
            if used < len(chain):
                attributes = attributes.union(chain[used:])
            if name in _REFLECTION or name in _ANY_ATTRIBUTE:
                attributes |= {name}
        pending += [(x, sys.modules.get(x)) for x in imports]
        if function.__defaults__ or function.__kwdefaults__:
            names = reversed(code.co_varnames[: code.co_argcount])
            pending += zip(names, reversed(function.__defaults__ or ()), strict=False)
            pending += (function.__kwdefaults__ or {}).items()
        if function.__dict__:
            self._add_namespace(function.__dict__)
        if attributes:
            self._add_names(attributes.difference(self._names, _FUSED_METHODS if is_fused else ()))

    def _visit_instance(self, name: str, value: Any) -> None:
        kind = type(value)
        module = kind.__module__
        if module.startswith("atlasasm."):  # a fused function or a workload has code to follow
            function = getattr(value, "_function", None)
            if kind is Fused and type(function) is FunctionType:
                self._visit_function(function, is_fused=True)
            else:
                self._pending.append((name, function))
            self.is_complete &= kind.__name__ not in ("Backend", "Variables")  # they lend memory
            return
        if issubclass(kind, np.dtype | np.number) or module == "logging":
            return
        if not self._is_foreign(module):
            own = [x for x in kind.__mro__ if not self._is_foreign(x.__module__)]
            for base in set(own) - self._classes:
                self._classes.add(base)
                self._add_namespace(vars(base))
            others = set(kind.__mro__).difference(own, (object, tuple, ABC, Generic))
            self.may_write |= bool(others)
            if hasattr(value, "__dict__"):
                self._add_namespace(vars(value))
                self.containers.append((vars(value), 0))
                slots = any(vars(x).get("__slots__") for x in own)
                if not (others or isinstance(value, tuple) or slots):
                    self.plain_classes.add(kind)
                    return
        elif _hides_memory(value):
            self.is_complete = False
        elif kind.__name__ not in ("method", "partial", "property", "SimpleNamespace"):
            self.may_write |= not kind.__name__.endswith(("descriptor", "getter"))
        self._pending += [(name, x) for x in gc.get_referents(value) if x is not kind]

    def _add_namespace(self, namespace: Mapping[str, Any]) -> None:
        self._namespaces[id(namespace)] = namespace
        self._pending += [
            (name, x)
            for name, x in [*namespace.items()]
            if name in self._names or self._takes_any_name or _is_implicit(name, x)
        ]

    def _add_names(self, names: frozenset[str]) -> None:
        self._names |= names
        self.may_write |= not names.isdisjoint(_WRITING_ATTRIBUTES)
        self.is_complete &= names.isdisjoint(_REFLECTION)
        self._takes_any_name |= (takes_any := not names.isdisjoint(_ANY_ATTRIBUTE))
        for namespace in self._namespaces.values():
            wanted = [*namespace] if takes_any else names
            self._pending += [(x, namespace[x]) for x in wanted if x in namespace]


def _hides_memory(value: Any) -> bool:
    """Whether it may hold the memory of an argument without holding an array, as a tensor does."""
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return hasattr(type(value), "data_ptr") or hasattr(type(value), "contents")
    return True


def _is_implicit(name: str, value: Any) -> bool:
    """Whether Python may call it without its name, as for an operator."""
    is_special = type(value) is FunctionType and name.startswith("__") and name not in _CONSTRUCTORS
    return is_special and value.__code__.co_filename != "<string>"  # not a dataclass's own
