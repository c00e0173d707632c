"""Arrays made on the spot: `zeros:N`, `ones:N`, `range:N` and `random:N[:SEED]`."""

import re
import zlib
from collections.abc import Callable

import numpy as np

from atlasasm.datafiles.numerals import parse_number
from atlasasm.datafiles.request import Data, Request
from atlasasm.isa.limits import MAX_DIMENSIONS
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import DTYPES, Array, bits_of, zeros
from atlasasm.runtime.conversion import ConversionError, converted, rounded, scalar_bits
from atlasasm.runtime.refusals import ArgumentError

GENERATORS = ("zeros", "ones", "range", "random")

_CHUNK = 1 << 18


def generate(text: str, request: Request) -> Data:
    """The array for a generator's text. With one length it is flat; `RxC` gives it a shape."""
    kind, lengths, *seeds = text.split(":")
    shape = tuple(map(_count, re.split("[xX×]", lengths)))
    if min((*shape, *map(_count, seeds))) < 0 or len(seeds) > (kind == "random"):
        form = f"{kind}:N[:SEED]" if kind == "random" else f"{kind}:N"
        message = f"{request.name}={text} is not of the form {form}"
        raise ArgumentError(message, hint="N is a whole number, or a shape such as 3x4")
    if len(shape) > MAX_DIMENSIONS:
        raise ArgumentError(f"{request.name} cannot have more than {MAX_DIMENSIONS} dimensions")
    type_ = request.element_type
    request.reserve(shape)
    array = zeros(shape, DTYPES[type_])
    if kind == "ones":
        bits_of(array)[...] = scalar_bits(1, type_)
    elif kind == "range":
        try:
            _fill(array, lambda start, stop: converted(np.arange(start, stop), type_))
        except ConversionError as error:
            raise ArgumentError(request.describe(error, shape), hint=request.type_hint) from None
    elif kind == "random":
        # Without a seed, runs repeat, yet two buffers differ.
        seed = _count(seeds[0]) if seeds else zlib.crc32(request.name.encode())
        source = np.random.PCG64(seed)
        _fill(array, lambda start, stop: _uniform(source.random_raw(stop - start), type_))
    return Data(array, flat=len(shape) == 1)


def _count(text: str) -> int:
    """A whole number that is not negative, or -1."""
    try:
        return scalar_bits(parse_number(text), Type.u64)
    except ConversionError:
        return -1


def _fill(array: Array, part: Callable[[int, int], Array]) -> None:
    """A chunk at a time, so that a large array needs no larger temporary."""
    flat = array.reshape(-1)
    for start in range(0, len(flat), _CHUNK):
        stop = min(start + _CHUNK, len(flat))
        try:
            flat[start:stop] = part(start, stop)
        except ConversionError as error:
            error.position += start
            raise


def _uniform(words: Array, type_: Type) -> Array:
    """Floats in [0, 1), or integers over the whole type. NumPy keeps raw streams stable."""
    if not type_.is_float:
        return words.astype(DTYPES[type_])
    precision = type_.fraction_bits + 1
    return rounded((words >> 64 - precision) * 2.0**-precision, type_)
