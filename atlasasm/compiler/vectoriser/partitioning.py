"""A stable partition of a block's words, a register at a time."""

import functools
import math

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.function_builder import FunctionBuilder
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import mask_type, vector_of
from atlasasm.compiler.vectoriser.frame import ThreadFrame
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import CACHE_LINE

_WORD, _NIBBLE, _PIECES_IN_ROUND = 4, 4, 8


@functools.cache
def _sources() -> tuple[int, ...]:
    """For each byte, the numbers of its set bits: one in each nibble, from the lowest."""
    found = ([lane for lane in range(8) if byte >> lane & 1] for byte in range(256))
    return tuple(sum(x << _NIBBLE * place for place, x in enumerate(lanes)) for lanes in found)


def partitioned(frame: ThreadFrame, vectors: list[Op], masks: list[Op]) -> list[Op]:
    """It takes and gives one vector for each gang."""
    b, type_, size = frame.b, vectors[0].type, _WORD * frame.kernel.block_size + CACHE_LINE
    words, flags, target = (frame.slot((ops.PARTITION, number), size) for number in range(3))
    for gang, vector in enumerate(vectors):
        b.write(b.index(words, gang, type_.size), vector)
    for width in (x for x in (1, 2, 4) if x >= frame.width):  # until each mask fills its bytes
        masks = [b.or_(x, b.shl(y, width)) for x, y in zip(masks[::2], masks[1::2], strict=True)]
    for number, mask in enumerate(masks):
        b.write(b.index(flags, number, mask.type.size), mask)
    _partition(frame, words, flags, target)
    return [b.read(type_, b.index(target, gang, type_.size)) for gang in range(len(vectors))]


def _partition(frame: ThreadFrame, words: Op, flags: Op, target: Op) -> None:
    """Each piece is written whole, and the next overwrites its excess."""
    b, count = frame.b, frame.kernel.block_size
    lanes = 16 if frame.options.vector_bytes == 16 * _WORD and count % 16 == 0 else 8
    type_, pieces, bits = vector_of(Type.u32, lanes), count // lanes, mask_type(lanes)
    in_round, filled = math.gcd(pieces, _PIECES_IN_ROUND), b.variable("filled", b.bits(0))
    for flip in (bits.mask, 0):
        with b.counting(pieces // in_round) as round_:
            for piece in (b.add(b.mul(round_, in_round), x) for x in range(in_round)):
                chosen = b.xor(b.read(bits, b.index(flags, piece, bits.size)), flip)
                packed = _compressed(b, b.read(type_, b.index(words, piece, type_.size)), chosen)
                b.write(b.index(target, b.get(filled), _WORD), packed)
                b.set(filled, b.add(b.get(filled), b.unary(ops.POPC, b.convert(chosen, Type.u64))))


def _compressed(b: FunctionBuilder, vector: Op, chosen: Op) -> Op:
    if chosen.type is Type.u16:
        return b.op(ops.COMPRESS, vector.type, (vector, chosen))
    nibbles = b.splat(b.lookup(_sources(), Type.u32, b.convert(chosen, Type.u32)), 8)
    sources = b.and_(b.shr(nibbles, b.constants(range(0, 32, _NIBBLE), Type.u32)), 7)
    return b.op(ops.PERMUTE, vector.type, (vector, sources))
