"""Parsing by shape: lines whose words are of the same kinds share one parse.

A parse therefore names words by their place in the line, and never holds their text.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from atlasasm.asm.lexer import kind_of, load_grammar, terminals
from atlasasm.isa.limits import MAX_NESTING

if TYPE_CHECKING:
    from lark import Token, Tree

END_OF_LINE = "$END"

_NAMING_KINDS = frozenset({"NAME", "STRING", "REGISTER", "PREDICATE", "BUFFER", "PHI"})
_EXPRESSION_RULES = frozenset({"leaf", "special", "unary", "binary", "call", "group"})
# Longer lines are rare, and would make the cache large.
_LONGEST_CACHED = 256


class Step(NamedTuple):
    """One step of an expression in postfix order, so that no length of it needs recursion."""

    rule: str  # special, unary, binary, call, or the kind of a single word
    at: int  # the word, operator or function
    arity: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Node:
    """The words from `start` up to `stop`: an expression with its `steps`, or another rule."""

    rule: str
    start: int
    stop: int
    has_names: bool  # or labels, whose meaning depends on where they stand
    steps: tuple[Step, ...] = ()
    children: tuple["Node", ...] = ()


@dataclass(frozen=True, slots=True)
class Statement:
    """What follows the mnemonic or directive: names and strings, and all else, each in order."""

    names: tuple[int, ...]
    nodes: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The word at which a parse fails. Nothing is `expected` where the nesting is too deep."""

    at: int
    expected: frozenset[str]


class Shape:
    """The kinds of a line's words. `head` is the place of its mnemonic or directive."""

    def __init__(self, kinds: tuple[str, ...]) -> None:
        self.kinds = kinds
        self.is_template = "ARGUMENT" in kinds or "{" in kinds
        labelled = ":" in kinds and kinds[0] in ("LABEL", "@", "ARGUMENT")
        self.head = kinds.index(":") + 1 if labelled else 0
        self.head_kind = kinds[self.head] if self.head < len(kinds) else END_OF_LINE
        self.has_label = kinds[:2] == ("LABEL", ":")

    @cached_property
    def statement(self) -> Statement | Mismatch:
        return self._parse(list(enumerate(self.kinds)), self.head)

    @cached_property
    def expression(self) -> Node | Mismatch:
        """The whole line as one expression, which is how `.if` takes it."""
        parsed = self._parse([(-1, ".if"), *enumerate(self.kinds)], -1)
        return parsed if isinstance(parsed, Mismatch) else parsed.nodes[0]

    def _parse(self, placed: list[tuple[int, str]], head: int) -> Statement | Mismatch:
        from lark import Token, UnexpectedToken

        depths = accumulate((kind == "(") - (kind == ")") for kind in self.kinds)
        for at, depth in enumerate(depths):
            if depth > MAX_NESTING:
                return Mismatch(at, frozenset())
        fixed = terminals().fixed
        tokens = [Token(fixed.get(kind, kind), kind, start_pos=at) for at, kind in placed]
        try:
            tree = load_grammar().parse(tokens, start="statement")  # type: ignore[arg-type]
        except UnexpectedToken as error:
            kinds = {name: kind for kind, name in fixed.items()}
            expected = frozenset(kinds.get(name, name) for name in error.accepts)
            ended = error.token.type == END_OF_LINE
            return Mismatch(len(self.kinds) if ended else _place(error.token), expected)
        words = (child for child in tree.children if isinstance(child, str))
        names = tuple(_place(w) for w in words if w in _NAMING_KINDS and _place(w) > head)
        return Statement(names, tuple(map(_node, _subtrees(tree))))


_cached_shape = lru_cache(maxsize=4096)(Shape)


def shape_of(words: tuple[str, ...]) -> Shape:
    kinds = tuple(map(kind_of, words))
    return _cached_shape(kinds) if len(kinds) <= _LONGEST_CACHED else Shape(kinds)


def _place(token: "Token") -> int:
    return token.start_pos or 0


def _subtrees(tree: "Tree[Token]") -> "list[Tree[Token]]":
    return [child for child in tree.children if not isinstance(child, str)]


def _node(tree: "Tree[Token]") -> Node:
    if tree.data in _EXPRESSION_RULES:
        return _expression(tree)
    children = tuple(map(_node, _subtrees(tree)))
    first, last = tree.children[0], tree.children[-1]
    assert isinstance(first, str)
    stop = _place(last) + 1 if isinstance(last, str) else children[-1].stop
    has_names = tree.data != "address" or children[0].has_names
    return Node(str(tree.data), _place(first), stop, has_names, children=children)


def _expression(root: "Tree[Token]") -> Node:
    parents_first, pending = [], [root]
    while pending:
        parents_first.append(pending.pop())
        pending += _subtrees(parents_first[-1])
    steps = []
    spans: list[tuple[int, int]] = []
    for tree in reversed(parents_first):
        words = [child for child in tree.children if isinstance(child, str)]
        arity = len(tree.children) - len(words)
        start, stop = _place(words[0]), _place(words[-1]) + 1
        if arity:
            start, stop = min(start, spans[-arity][0]), max(stop, spans[-1][1])
            del spans[-arity:]
        spans.append((start, stop))
        if tree.data != "group":
            rule = words[0].value if tree.data == "leaf" else str(tree.data)
            steps.append(Step(rule, _place(words[0]), arity, start, stop))
    return Node("expression", *spans[0], any(s.rule == "NAME" for s in steps), tuple(steps))
