"""How a launch grows with the streamed size, and which of its blocks belong to a chunk."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from atlasasm.isa.expressions import (
    Apply,
    Exact,
    Expression,
    ExpressionError,
    evaluate,
    names,
)
from atlasasm.isa.signature import Extent, Signature
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.geometry import resolve_geometry
from atlasasm.runtime.launch import Geometry
from atlasasm.stream.abstract_values import BASIS, REST, AffineForm, quotient


@dataclass(frozen=True)
class Growth:
    """The launch's extent along `axis` is `rate * size`, plus a rounding error in `[low, high]`."""

    signature: Signature
    config: LaunchConfig
    values: Mapping[str, int]
    axis: int
    rate: Exact
    low: Exact
    high: Exact
    one_block: Geometry  # the launch, with a single block along the axis

    @cached_property
    def unit(self) -> int:
        """What one block adds to the extent: its lanes under `.lanes`, and 1 under `.grid`."""
        return self.one_block.block[self.axis] if self.signature.lanes else 1

    @cached_property
    def pitch(self) -> Exact:
        """How much of the streamed size goes to one block."""
        return quotient(self.unit, self.rate)

    @property
    def margin(self) -> int:
        """How far past a chunk the input must be read, to know which of its blocks exist."""
        is_exact = self.low > -1 and self.high < 1
        return 0 if is_exact else math.ceil(max(-self.low, 0) / self.rate) + 1

    def blocks_before(self, origin: int) -> int:
        return origin * self.pitch.denominator // self.pitch.numerator

    def extent(self, total: int) -> int:
        """The extent for a streamed size. It is rounded up, as `total` may be only provisional."""
        if self.low == self.high == 0 and self.rate == 1:
            return total
        return max(math.ceil(evaluate(self._declared, self._sizes(total))), 0)

    def check(self, total: int) -> None:
        """Refuse any size that a whole run would, except for the limit on the number of blocks."""
        with contextlib.suppress(ExpressionError):
            if evaluate(self._declared, self._sizes(total)) == self.extent(total):
                return
        resolve_geometry(self.signature, self.config, self._sizes(total))

    def geometry(self, total: int) -> Geometry:
        """The geometry of the whole launch."""
        grid, block, lanes = map(list, self.one_block)
        extent = self.extent(total)
        grid[self.axis] = -(-extent // self.unit)
        lanes[self.axis] = extent * block[self.axis] // self.unit
        return Geometry(*((x, y, z) for x, y, z in (grid, block, lanes)))

    @cached_property
    def _declared(self) -> Expression:
        return launch_extent(self.signature).axes[self.axis]

    def _sizes(self, total: int) -> dict[str, int]:
        assert self.signature.stream
        return {**self.values, self.signature.stream.size: total}


def launch_extent(signature: Signature) -> Extent:
    return signature.lanes or signature.grid or Extent((1,))


def with_extent(signature: Signature, axis: int, count: Expression) -> Signature:
    declared = launch_extent(signature)
    faster = (*declared.axes, 1)[:axis]  # a call's own grid may have more axes
    extent = replace(declared, axes=(*faster, count, *declared.axes[axis + 1 :]))
    return replace(signature, lanes=extent) if signature.lanes else replace(signature, grid=extent)


def find_growth(
    signature: Signature, size: str, config: LaunchConfig, values: Mapping[str, int]
) -> Growth | None:
    """None unless exactly one axis of the launch grows, and in proportion to the streamed size."""
    axes = launch_extent(signature).axes
    growing = [axis for axis, count in enumerate(axes) if size in names(count)]
    block = () if config.block or not signature.block else signature.block.axes
    if len(growing) != 1 or any(size in names(count) for count in block):
        return None
    (axis,) = growing
    try:
        form = _as_form(axes[axis], size, values)
    except ExpressionError:
        return None
    one_block = resolve_geometry(with_extent(signature, axis, 1), config, values)
    if form is None or (rate := form.coeffs[REST]) <= 0:
        return None
    return Growth(signature, config, values, axis, rate, form.low, form.high, one_block)


def _as_form(expression: Expression, size: str, values: Mapping[str, int]) -> AffineForm | None:
    """The expression as a form whose only variable, `REST`, stands for the size, if it is one."""
    if size not in names(expression):
        return AffineForm.of(evaluate(expression, values))
    if not isinstance(expression, Apply):
        return AffineForm(BASIS[REST], 0, 0)
    forms = [form for x in expression.arguments if (form := _as_form(x, size, values))]
    if len(forms) < len(expression.arguments):
        return None
    if expression.operator in ("*", "max"):
        forms.sort(key=lambda form: not any(form.coeffs))
    a, b = forms[0], forms[-1]
    constant = b.low if not any(b.coeffs) and b.low == b.high else None
    denominator = math.lcm(*(x.denominator for x in (a.coeffs[REST], a.low, a.high)))
    # A rounded value times a fraction takes finer steps than its form shows.
    slack = 1 - Fraction(1, denominator) if a.low == a.high else 1
    match expression.operator, len(forms):
        case "+", 2:
            return a.plus(b)
        case "-", 2:
            return a.minus(b)
        case "*", 2 if constant is not None:
            return a.times(constant)
        case "/", 2 if constant:
            return a.times(quotient(1, constant))
        case "<<", 2 if isinstance(constant, int) and 0 <= constant < 64:
            return a.times(1 << constant)
        case ">>", 2 if isinstance(constant, int) and 0 <= constant < 64:
            return a.floor_divided(1 << constant)
        case "floor", 1:
            return a._replace(low=a.low - slack)
        case "ceil", 1:
            return a._replace(high=a.high + slack)
        case "max", 2 if constant is not None and a.coeffs[REST] > 0:
            return a._replace(high=max(a.high, constant))
    return None
