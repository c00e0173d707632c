"""The grammar, and its terminals as one regular expression that splits a line into words.

A word's kind is its terminal's name, such as `NUMBER`; a keyword or punctuation is its own kind.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import atlasasm.grammar

if TYPE_CHECKING:
    from lark import Lark, Token

GRAMMAR_PATH = os.path.join(os.path.dirname(atlasasm.grammar.__file__), "atlas.lark")


@cache
def load_grammar() -> "Lark":
    """A parser that takes a list of tokens."""
    from lark import Lark
    from lark.lexer import Lexer

    class GivenTokens(Lexer):
        def __init__(self, configuration: Any) -> None:
            pass

        def lex(self, tokens: Iterable["Token"]) -> Iterator["Token"]:  # type: ignore[override]
            return iter(tokens)

    with open(GRAMMAR_PATH, encoding="utf-8") as stream:
        return Lark(
            stream.read(),
            parser="lalr",
            lexer=GivenTokens,
            start=["line", "statement"],
            keep_all_tokens=True,
        )


class Terminals(NamedTuple):
    word: re.Pattern[str]  # group 1 is the word
    kinds: tuple[str, ...]  # by the number of the empty group that ends each alternative
    classifier: re.Pattern[str]
    fixed: dict[str, str]  # the terminal of each keyword and punctuation


@cache
def terminals() -> Terminals:
    # The order in which Lark's own lexer tries them.
    ordered = sorted(load_grammar().terminals, key=lambda t: (-t.priority, -len(t.pattern.value)))
    fixed = {t.pattern.value: t.name for t in ordered if t.pattern.type == "str"}
    # A keyword is lexed as a DIRECTIVE, and then found in `fixed`.
    tried = [t for t in ordered if not t.pattern.flags and t.name != "SPACE"]
    patterns = [t.pattern.to_regexp() for t in tried]
    return Terminals(
        re.compile(rf"\s*({'|'.join(patterns)})"),
        ("", *(t.name for t in tried)),
        re.compile("|".join(f"{pattern}()" for pattern in patterns)),
        fixed,
    )


def split_words(text: str) -> list[str]:
    """The tokens of a line, but for its spaces."""
    return terminals().word.findall(text.rstrip())


@lru_cache(maxsize=1 << 14)
def kind_of(word: str) -> str:
    """The kind of a word that `split_words` gave."""
    _, kinds, classifier, fixed = terminals()
    if word.lower() in fixed:
        return word.lower()
    match = classifier.fullmatch(word)
    return kinds[match.lastindex or 0] if match else "OTHER"
