"""The language that a function of PTX was compiled from."""

from atlasasm.frontends.ptx.demangling import numba_name
from atlasasm.frontends.ptx.symbols import FileContext
from atlasasm.isa.cuda import TRITON_COMMENT, Language

_PRODUCER = 12  # the first attribute of a unit, after its header and its abbreviation's code


def language_of(file: FileContext, symbol: str) -> Language:
    is_producer = file.debug.sections.data.get(".debug_info", b"").startswith(
        b"triton\0", _PRODUCER
    )
    if is_producer or TRITON_COMMENT in file.source.text[:1000]:
        return "triton"
    return "numba" if numba_name(symbol) else ""
