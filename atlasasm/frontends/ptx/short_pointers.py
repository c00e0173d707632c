"""32-bit addresses of local memory and of parameters, which LLVM writes for Triton.

LLVM keeps all of a function's local variables in one array. Such an address is an offset in that
array, plus a number of the function's own, so that it faults if another function uses it. Older
releases cut a 64-bit address down to 32 bits, which leaves just the offset.

LLVM takes the address of a kernel's parameter only to choose among several. So that address is a
mere number, and a load through it is a choice among the parameters' values.
"""

import re
from typing import NamedTuple

from atlasasm.frontends.ptx.builder import Value
from atlasasm.isa.operands import Address, LocalName, Register

_DEPOT = re.compile(r"__local_depot([0-9]{1,3})")
SHORT_SHIFT = 20  # a frame is smaller


class ShortFrame(NamedTuple):
    array: LocalName
    start: int  # its short address, or 0 if its address is taken in 64 bits

    def address(self, short: Value) -> Address:
        """`short` has been extended to 64 bits."""
        offset = short - self.start
        if not isinstance(offset.operand, Register):
            offset = offset.code.copy(offset)
        assert isinstance(offset.operand, Register)
        return Address(self.array, offset.operand)


def short_frame(name: str, array: object, bits: int) -> ShortFrame | None:
    """None unless the variable is LLVM's frame, whose address is taken in so many bits."""
    if isinstance(array, LocalName) and (match := _DEPOT.fullmatch(name)):
        return ShortFrame(array, int(match[1]) + 1 << SHORT_SHIFT if bits == 32 else 0)
    return None
