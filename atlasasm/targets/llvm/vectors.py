"""The operations that cross lanes, in the forms from which LLVM makes its best code."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import ValueType, Vector, lanes_of, vector_of
from atlasasm.targets.llvm.text import LlvmText, LlvmValue, integer, mangled, spelled

_WIDENED_AT_ONCE = 8
_SHUFFLED_BYTES = 16
_SPILLED_BYTES = 32  # at once: with 64, a gather beside non-temporal stores is much slower on Zen 5
_PERMUTATIONS = {8: "llvm.x86.avx2.permd", 16: "llvm.x86.avx512.permvar.si.512"}


@functools.lru_cache(maxsize=256)
def constants(values: tuple[int, ...], bits: int) -> LlvmValue:
    elements = ", ".join(str(integer(value, bits)) for value in values)
    return LlvmValue(f"<{len(values)} x i{bits}>", f"<{elements}>")


def print_vector_op(text: LlvmText, op: Op, args: list[LlvmValue]) -> LlvmValue | None:
    type_ = next(x.type for x in (op, *op.args) if isinstance(x.type, Vector))
    lanes, element, a = range(type_.lanes), spelled(type_.element), args[0]
    match op.kind:
        case ops.SPLAT:
            single = _inserted(text, type_, [a])
            return _shuffled(text, single, LlvmValue(single.type, "poison"), [0] * type_.lanes)
        case ops.SHUFFLE:
            return _shuffled(text, a, args[1], op.numbers)
        case ops.COMPRESS:
            chosen = text.cast("bitcast", args[1], "<16 x i1>")
            return text.call(a.type, "llvm.x86.avx512.mask.compress.v16i32", a, a, chosen)
        case ops.PERMUTE:
            return _permuted(text, a, args[1], type_.lanes)
        case ops.TO_MASK if text.sve_bits and type_.lanes > 1:
            return _collected(text, a, type_.lanes, spelled(op.type))
        case ops.TO_MASK:
            return text.cast("zext", text.cast("bitcast", a, f"i{type_.lanes}"), spelled(op.type))
        case ops.FROM_MASK:
            return _spread(text, a, type_.lanes)
        case ops.READ_INTERLEAVED:
            return _deinterleaved(text, type_, a, op.number)
        case ops.READ_STRIDED:
            addresses = (text.address(a, lane * op.number) for lane in lanes)
            return _inserted(text, type_, (text.load(element, x) for x in addresses))
        case ops.GATHER:
            return _gathered(text, type_, _lane_addresses(text, a, args[1], op.args[1].type))
        case ops.WRITE_STRIDED:
            for lane in lanes:
                value = text.value(element, f"extractelement {args[1]}, i32 {lane}")
                text.do(f"store {value}, {text.address(a, lane * op.number)}, align 1")
        case _:
            name, active = f"llvm.masked.store.{mangled(args[1].type)}.p0", args[2]
            text.call("void", name, args[1], a, integer(1, 32), _spread(text, active, type_.lanes))
    return None


def _shuffled(text: LlvmText, a: LlvmValue, b: LlvmValue, lanes: Sequence[int]) -> LlvmValue:
    type_ = f"<{len(lanes)} x {a.type.rpartition(' ')[2]}"
    return text.value(type_, f"shufflevector {a}, {b}, {constants(tuple(lanes), 32)}")


def _permuted(text: LlvmText, vector: LlvmValue, sources: LlvmValue, lanes: int) -> LlvmValue:
    """LLVM has no instruction for it. Each register is permuted, and the right results chosen."""
    step, results = min(text.permuted_lanes, lanes), []

    def registers(whole: LlvmValue) -> list[LlvmValue]:
        return [_shuffled(text, whole, whole, range(x, x + step)) for x in range(0, lanes, step)]

    first, *others = registers(vector)
    for own in registers(sources):
        result = text.call(own.type, _PERMUTATIONS[step], first, own)
        for number, other in enumerate(others, 1):
            is_beyond = f"icmp sge {own}, splat (i32 {number * step})"
            chosen = text.value(f"<{step} x i1>", is_beyond)
            permuted = text.call(own.type, _PERMUTATIONS[step], other, own)
            result = text.value(own.type, f"select {chosen}, {permuted}, {result}")
        results.append(result)
    return _joined(text, results, lanes)


def _inserted(text: LlvmText, type_: Vector, elements: Iterable[LlvmValue]) -> LlvmValue:
    vector = LlvmValue(spelled(type_), "poison")
    for lane, element in enumerate(elements):
        vector = text.value(vector.type, f"insertelement {vector}, {element}, i32 {lane}")
    return vector


def _joined(text: LlvmText, parts: list[LlvmValue], lanes: int) -> LlvmValue:
    while len(parts) > 1:
        pairs, count = zip(parts[::2], parts[1::2], strict=True), 2 * lanes // len(parts)
        parts = [_shuffled(text, a, b, range(count)) for a, b in pairs]
    return parts[0]


def _spread(text: LlvmText, mask: LlvmValue, lanes: int) -> LlvmValue:
    """Without mask registers, LLVM would often make a plain `bitcast` one lane at a time."""
    if text.permuted_lanes == 16:
        return text.cast("bitcast", text.cast("trunc", mask, f"i{lanes}"), f"<{lanes} x i1>")
    count = -(-lanes // 32)
    words = text.cast("bitcast", text.cast("zext", mask, f"i{32 * count}"), f"<{count} x i32>")
    copies = _shuffled(text, words, words, [lane // 32 for lane in range(lanes)])
    own = constants(tuple(1 << lane % 32 for lane in range(lanes)), 32)
    picked = text.value(own.type, f"and {copies}, {own.name}")
    return text.value(f"<{lanes} x i1>", f"icmp eq {picked}, {own.name}")


def _collected(text: LlvmText, booleans: LlvmValue, lanes: int, result: str) -> LlvmValue:
    """SVE has no instruction for a `bitcast` to a mask, so LLVM would take a lane at a time."""
    count, mask = min(lanes, 32), LlvmValue(result, "0")
    own = constants(tuple(1 << lane for lane in range(count)), 32)
    for first in range(0, lanes, count):
        part = _shuffled(text, booleans, booleans, range(first, first + count))
        bits = text.value(own.type, f"select {part}, {own}, {own.type} zeroinitializer")
        word = text.call("i32", f"llvm.vector.reduce.or.{mangled(own.type)}", bits)
        word = text.cast("zext" if result == "i64" else "trunc", word, result)
        mask = text.value(result, f"or {text.value(result, f'shl {word}, {first}')}, {mask.name}")
    return mask


def folded_mask(text: LlvmText, booleans: LlvmValue, op: Op) -> LlvmValue:
    """An integer that is 0 unless some lane is true, for a processor without mask registers.

    The booleans are combined in the width in which they were compared.
    """
    lanes = lanes_of(op.type) or 1
    while op.args and op.args[0].type is op.type:
        op = op.args[0]
    bits = op.args[0].type.bits if op.kind.is_comparison else 32
    folded = text.cast("sext", booleans, f"<{lanes} x i{bits}>")
    while lanes * bits > max(32 * text.permuted_lanes, 8 * _SHUFFLED_BYTES):
        lanes //= 2
        low, high = (_shuffled(text, folded, folded, range(x, x + lanes)) for x in (0, lanes))
        folded = text.value(low.type, f"or {low}, {high.name}")
    signs = text.value(f"<{lanes} x i1>", f"icmp slt {folded}, zeroinitializer")
    return text.cast("bitcast", signs, f"i{lanes}")


def _gathered(text: LlvmText, type_: Vector, addresses: Iterator[LlvmValue]) -> LlvmValue:
    """From scalar loads, which are as fast as the gather instructions or faster.

    Each piece is frozen, or LLVM would fetch every address first, and run out of registers.
    """
    lanes = min(type_.lanes, _SHUFFLED_BYTES // type_.element.size)
    piece, pieces = vector_of(type_, lanes), []
    assert isinstance(piece, Vector)
    for _ in range(type_.lanes // lanes):
        items = (text.load(spelled(type_.element), next(addresses)) for _ in range(lanes))
        pieces.append(text.value(spelled(piece), f"freeze {_inserted(text, piece, items)}"))
    return _joined(text, pieces, type_.lanes)


def _lane_addresses(
    text: LlvmText, base: LlvmValue, offsets: LlvmValue, type_: ValueType
) -> Iterator[LlvmValue]:
    """Through the stack, a word at a time, which is quicker than taking each out of the vector.

    LLVM would undo that if it knew where they are read from. Volatile reads would not move with
    the loads that use them.
    """
    slot, hidden = text.slot(offsets.type, offsets.type), text.slot(ops.GATHER, "ptr")
    lanes = lanes_of(type_) or 1
    count = min(lanes, 8 * _SPILLED_BYTES // type_.bits)
    for first in range(0, lanes, count):
        piece = _shuffled(text, offsets, offsets, range(first, first + count))
        text.do(f"store volatile {piece}, {text.address(slot, first * type_.bits // 8)}, align 1")
    text.do(f"store volatile {slot}, {hidden}")
    slot, step = text.value("ptr", f"load volatile ptr, {hidden}"), min(type_.size, 8)
    for start in range(0, type_.size, step):
        word = text.cast("zext", text.load(f"i{8 * step}", text.address(slot, start)), "i64")
        for shift in range(0, 8 * step, type_.bits):
            rest = text.value("i64", f"lshr {word}, {shift}") if shift else word
            is_last = shift + type_.bits == 8 * step
            yield text.address(
                base, rest if is_last else text.value("i64", f"and {rest}, {type_.mask}")
            )


def load_run(text: LlvmText, type_: Vector, first: LlvmValue) -> LlvmValue:
    """16-bit items are mostly widened next, which is quickest straight from memory."""
    at_once = max(text.permuted_lanes, _WIDENED_AT_ONCE)
    if type_.bits != 16 or type_.lanes <= at_once:
        return text.load(spelled(type_), first)
    piece = vector_of(type_, at_once)
    starts = range(0, type_.size, piece.size)
    parts = [text.load(spelled(piece), text.address(first, start)) for start in starts]
    # Freezing each keeps them apart.
    return _joined(text, [text.value(x.type, f"freeze {x}") for x in parts], type_.lanes)


def _deinterleaved(text: LlvmText, type_: Vector, first: LlvmValue, step: int) -> LlvmValue:
    """Each piece is picked from vectors of its own, since shuffles across pieces are slow.

    Its last vector is loaded from further back, so as to end at its last lane's item.
    """
    width, size = type_.lanes, type_.element.size
    piece, result = min(width, _SHUFFLED_BYTES // size), LlvmValue(spelled(type_), "poison")
    for start in (min(n * piece, (step - 1) * (piece - 1)) for n in range(step)):
        offsets = ((lane * step + start) * size for lane in range(0, width, piece))
        parts = [
            text.load(spelled(vector_of(type_, piece)), text.address(first, x)) for x in offsets
        ]
        loaded = text.value(result.type, f"freeze {_joined(text, parts, width)}")
        places = (lane % piece * step - start for lane in range(width))
        lanes = [
            width + lane - lane % piece + at if 0 <= at < piece else lane
            for lane, at in enumerate(places)
        ]
        result = _shuffled(text, result, loaded, lanes)
    return result
