"""The warning for arithmetic that wraps in 8 or 16 bits, and whose result is then widened.

A result carries its `Wrap` through variables and further arithmetic, up to a mask or a cast.
"""

from dataclasses import replace

from atlasasm.diagnostics import Diagnostic, Note
from atlasasm.translate.code import Code
from atlasasm.translate.kinds import INT, Kind
from atlasasm.translate.values import Scalar, Wrap

_OVERFLOWING = ("+", "-", "*", "**", "<<")


def marked(code: Code, symbol: str, left: Scalar, result: Scalar) -> Scalar:
    """The result of an operator that stands in the source."""
    kind = result.kind
    is_narrow = kind.type.bits <= 16 and not kind.is_float
    is_complement = symbol == "-" and left.number == kind.type.mask  # such as 255 - pixel
    if symbol not in _OVERFLOWING or not is_narrow or is_complement or result.wrap:
        return result
    return replace(result, wrap=Wrap(symbol, code.at))


def warn_if_widened(code: Code, value: Scalar, kind: Kind) -> None:
    """For a conversion that the source does not spell out."""
    if value.wrap is None or kind.type.bits <= value.kind.type.bits:
        return
    symbol, at = value.wrap
    message = f"`{symbol}` wraps in {value.kind}, before its result is widened to {kind}"
    wider = INT if kind.is_float and symbol == "<<" else kind
    hint = f"cast an operand first, as in {wider}(a) {symbol} b; if it should wrap, cast the result"
    notes = () if code.at[:2] == at[:2] else (Note("it is widened here", code.at),)
    code.warn(Diagnostic("warning", "narrow-wrap", message, at, notes, hint))
