"""Float sums that no order of their terms can change, for the `merge add` outputs.

The bits of a float fall into bins of 64, whose bounds are fixed: ..., 2^-32, 2^32, 2^96, ... A term
spans at most two. An element's accumulator has an integer for the highest bin that a term has
reached, and one for the bin below it. Nothing is carried between them until they are rounded, so
dropping the lower one for a larger term gives what that term would have given by coming first.
This is Demmel and Nguyen's binned summation.

The element holds its accumulator, rounded. If it is found to hold anything else, another
instruction has written it, and the sum starts again from there.

A launch can hand its accumulators out, so that the chunks of a stream add up as one launch would.
Each is then five u64s, as in compiled code: the two integers, low word first, and the high bin's
number. In the bin `NOT_FINITE` the integers count the terms that are +inf and -inf; a NaN is both.
"""

from atlasasm.isa.image import Image
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type

ACCUMULATOR_BYTES = 40
NOT_FINITE = 34


def summed_buffers(image: Image) -> list[Buffer]:
    """The buffers that need an accumulator for each element."""
    wide = (x for x in image.signature.buffers if x.type in (Type.f32, Type.f64))
    merged = [x for x in wide if x.merge == "add"]
    return [
        buffer
        for buffer in merged
        if any(x.opcode.name == "atom.add" and x.type is buffer.type for x in image.code)
    ]
