"""Variables, and their types.

Each assignment is a site with a type. Where a read is reached by sites of different types, they
are all given the one in which these meet, and the kernel is translated again, until nothing
changes. So `total = 0` becomes an f32 if an f32 is added to it in a loop.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from atlasasm.diagnostics import Location
from atlasasm.translate.code import Code, Place, RefusalError
from atlasasm.translate.conversions import fitted
from atlasasm.translate.kinds import BOOL, INT, U64, Kind, common
from atlasasm.translate.values import Array, Number, Range, Scalar, Wrap, described, lifted

# For each name, the sites that reach a point. None stands for a point that nothing reaches.
Reach = Mapping[str, frozenset[Hashable]]
Registers = dict[tuple[str, bool], Place]  # by name, and whether it is a predicate

_UNASSIGNED, _REFUSED = "unassigned", "refused"
_WITHOUT_SITE = frozenset({_UNASSIGNED})


class _Held(NamedTuple):
    """A site that writes a register. `constant` is for a variable that is assigned only once."""

    kind: Kind
    literal: Number | None
    constant: Scalar | None
    is_natural: bool
    wrap: Wrap | None = None


@dataclass(frozen=True)
class _Parts:
    """A tuple, or a row of an `array`, whose parts are variables of their own."""

    count: int
    array: Array | None = None


@dataclass
class Inference:
    """What one translation learns for the next."""

    sites: dict[Hashable, Any] = field(default_factory=dict)
    kinds: dict[Hashable, Kind] = field(default_factory=dict)
    back_edges: dict[Hashable, Reach] = field(default_factory=dict)
    has_changed: bool = False


def joined(reaches: Iterable[Reach | None]) -> Reach | None:
    live = [reach for reach in reaches if reach is not None]
    if len(live) < 2:
        return live[0] if live else None
    names = {name: None for reach in live for name in reach}
    return {
        name: frozenset().union(*(reach.get(name, _WITHOUT_SITE) for reach in live))
        for name in names
    }


class Variables:
    """Those of one call. They are shown to debuggers as declared `at` a place, if there is one."""

    def __init__(
        self,
        code: Code,
        inference: Inference,
        reassigned: Collection[str],
        registers: Registers,
        at: Location | None,
    ) -> None:
        self.reach: Reach | None = {}
        self._code, self._inference, self._reassigned, self._at = code, inference, reassigned, at
        self._registers = registers

    def assign(self, name: str, value: Any, site: Hashable, *, is_last_use: bool = False) -> None:
        """A name that starts with `<` is the compiler's own."""
        key, value = (site, name), lifted(value)
        if isinstance(value, Scalar) and not self._is_too_large(name, value):
            value = self._write(name, value, key, is_last_use)
        elif isinstance(value, Array) and value.indices:
            self._assign_parts(name, value.indices, site)
            value = _Parts(len(value.indices), replace(value, indices=()))
        elif isinstance(value, tuple) and _has_scalars(value):
            self._assign_parts(name, value, site)
            value = _Parts(len(value))
        elif isinstance(value, Range) and _has_scalars((value,)):
            message = "a variable cannot hold a range whose bounds are not constant"
            raise self._code.refusal("UnsupportedOperation", message)
        self.bind(name, value, site)

    def bind(self, name: str, value: Any, site: Hashable) -> None:
        """Let the name stand for the value, with no register of its own."""
        key, inference = (site, name), self._inference
        earlier = inference.sites.get(key, value)
        if isinstance(value, _Held) or isinstance(earlier, _Held):
            inference.has_changed |= repr(earlier) != repr(value)  # a NaN equals nothing
        inference.sites[key] = value
        self.reach = {**(self.reach or {}), name: frozenset({key})}

    def _is_too_large(self, name: str, value: Scalar) -> bool:
        """Such a constant keeps its value as long as it needs no register."""
        is_large = value.kind == INT and not INT.holds(value.number or 0)
        return is_large and name.isidentifier() and name not in self._reassigned

    def _assign_parts(self, name: str, parts: tuple[Any, ...], site: Hashable) -> None:
        for place, part in enumerate(parts):
            self.assign(f"{name}[{place}]", part, site)

    def _write(self, name: str, value: Scalar, key: Hashable, is_last_use: bool) -> _Held:
        code, literal = self._code, value.literal
        kind = U64 if value.kind == INT and (literal or 0) > INT.type.highest else value.kind
        if wanted := self._inference.kinds.get(key):
            kind, literal = _with(wanted, _Held(kind, literal, None, False)) or kind, None
        value = fitted(code, value, kind)
        code.move(self._register(name, kind), value, is_last_use=is_last_use)
        is_constant = value.number is not None and name.partition("[")[0] not in self._reassigned
        return _Held(kind, literal, value if is_constant else None, value.is_natural, value.wrap)

    def _register(self, name: str, kind: Kind) -> Place:
        if (name, kind == BOOL) not in self._registers:
            spelling = name.replace("[", "_").replace("]", "")
            shown = (
                (spelling, self._at) if self._at and spelling.isidentifier() and name != "_" else ()
            )
            self._registers[name, kind == BOOL] = self._code.declare(kind, *shown)
        return self._registers[name, kind == BOOL]

    def refuse(self, names: Iterable[str]) -> None:
        """Their assignment has failed, so reading them fails without another message."""
        self.reach = {**(self.reach or {}), **dict.fromkeys(names, frozenset({_REFUSED}))}

    def forget(self, name: str) -> None:
        self.reach = {x: keys for x, keys in (self.reach or {}).items() if x != name}

    def is_surely_assigned(self, name: str) -> bool:
        return _UNASSIGNED not in (self.reach or {}).get(name, _WITHOUT_SITE)

    def read(self, name: str, title: str = "") -> Any:
        """A lane that comes by a path with no assignment faults, as the verifier warns."""
        code, title = self._code, title or name.partition("[")[0]
        keys = (self.reach or {}).get(name, _WITHOUT_SITE) - _WITHOUT_SITE
        if _REFUSED in keys:
            raise RefusalError
        if not keys:
            raise code.refusal("UninitializedRegister", f"{title} is read before it is assigned")
        sites = {key: self._inference.sites[key] for key in keys}
        first, *others = sites.values()
        if all(isinstance(site, _Held) for site in sites.values()):
            return self._read_register(name, title, sites)
        if not all(_is_same(first, other) for other in others):
            raise self._differs(title, sites.values())
        if not isinstance(first, _Parts):
            return first
        parts = tuple(self.read(f"{name}[{place}]", title) for place in range(first.count))
        return replace(first.array, indices=parts) if first.array else parts

    def _read_register(self, name: str, title: str, sites: Mapping[Hashable, _Held]) -> Scalar:
        typed_first = sorted(sites.values(), key=lambda x: (x.literal is not None, repr(x)))
        first, *others = typed_first
        kind = first.kind
        for other in others:
            if (met := _with(kind, other)) is None:
                raise self._differs(title, typed_first)
            kind = met
        inference = self._inference
        for key, site in sites.items():
            if site.kind != kind and inference.kinds.get(key) != kind:
                inference.kinds[key], inference.has_changed = kind, True
        is_constant = all(repr(x.constant) == repr(first.constant) for x in others)
        if first.constant and is_constant and self.is_surely_assigned(name):
            return first.constant
        is_natural = all(site.is_natural for site in typed_first)
        # The same one in each pass, so that the passes end.
        wrap = min((x.wrap for x in typed_first if x.wrap), key=repr, default=None)
        return Scalar(kind, self._register(name, kind), None, is_natural, wrap)

    def _differs(self, title: str, sites: Collection[Any]) -> RefusalError:
        texts = sorted(set(map(_site_text, sites)))
        forms = " or ".join(texts) if len(texts) > 1 else "one of several objects"
        are_numbers = all(isinstance(site, _Held) for site in sites)
        hint = "cast them to one type" if are_numbers else "only numbers can depend on the path"
        return self._code.refusal("TypeMismatch", f"{title} may be {forms} here", hint)

    def enter_loop(self, loop: Hashable) -> None:
        self.reach = joined([self.reach, self._inference.back_edges.get(loop)])

    def repeat_loop(self, loop: Hashable) -> None:
        """A refusal is not carried round, since it would silence its own cause."""
        inference = self._inference
        reach = {name: keys - {_REFUSED} for name, keys in (self.reach or {}).items()}
        if self.reach is not None and reach != inference.back_edges.get(loop):
            inference.back_edges[loop], inference.has_changed = reach, True


def _with(kind: Kind, site: _Held) -> Kind | None:
    """An integer literal takes any type that holds it."""
    is_taken = site.kind == INT and site.literal is not None and kind != BOOL
    if is_taken and (kind.is_float or kind.holds(site.literal or 0)):
        return kind
    return None if is_taken and kind == U64 else common(kind, site.kind)


def _has_scalars(items: tuple[Any, ...]) -> bool:
    """Whether one of them lives in a register, or could come to."""
    return any(
        isinstance(x, Scalar)
        or (isinstance(x, Array) and bool(x.indices))
        or (isinstance(x, Range) and None in (x.start.number, x.stop.number, x.step.number))
        or (isinstance(x, tuple) and _has_scalars(x))
        for x in items
    )


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, _Parts | Array | Scalar) and type(a) is type(b) and a == b)


def _site_text(site: Any) -> str:
    if isinstance(site, _Parts):
        return f"a row of {site.array.name}" if site.array else f"a tuple of {site.count}"
    return str(site.kind) if isinstance(site, _Held) else described(site)
