"""Loads and stores for a whole gang at once, and the tests that make them safe."""

from collections.abc import Sequence
from typing import NamedTuple

from atlasasm.compiler.analysis.intervals import range_of, whole
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, MemoryFlags, Space
from atlasasm.compiler.ir.function_builder import PLAIN, VOLATILE
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.types import PTR, VOID, element_of
from atlasasm.compiler.options import Feature
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import CACHE_LINE, SMALL_BUFFER_BYTES
from atlasasm.support.graphs import reached

_PLAIN_KINDS = {AtomicOp.LOAD: ops.LOAD, AtomicOp.STORE: ops.STORE}


class ScaledIndex(NamedTuple):
    """A u64 that is `index * scale`, where the index has been widened from its own type."""

    source: Op
    scale: int


def as_scaled(op: Op) -> ScaledIndex:
    scale = 1
    if op.kind in (ops.MUL, ops.SHL) and (factor := op.args[1].integer) is not None:
        factor = 1 << factor if op.kind is ops.SHL else factor
        if 0 < factor < 1 << 31:
            op, scale = op.args[0], factor
    if op.kind is ops.BITCAST and op.args[0].type is Type.i64:
        op = op.args[0]
    while op.kind is ops.CONVERT and not op.args[0].type.is_float:
        source = op.args[0].type
        # Widening a signed value through an unsigned type would change it.
        if not 8 <= source.bits < op.type.bits or (source.is_signed and op.type.bits < 64):
            break
        op = op.args[0]
    return ScaledIndex(op, scale)


class Butterfly(NamedTuple):
    """`(counter ^ flip) * scale`: the lanes take the items of an aligned run, in another order."""

    counter: Op
    flip: Op
    scale: int


def _as_butterfly(op: Op, strides: Uniformity, width: int) -> Butterfly | None:
    index, scale = as_scaled(op)
    if index.kind is not ops.XOR or index.type.is_signed or index.type.bits < 32 or width < 2:
        return None
    for counter, flip in (index.args, index.args[::-1]):
        known = strides[counter]
        is_aligned = known.is_linear and known.stride == 1 and 1 << known.zeros >= width
        if is_aligned and strides[flip].is_uniform:
            return Butterfly(counter, flip, scale)
    return None


class VectorAccess:
    """One load, store or atomic, for the lanes of `mask`.

    `stride` is the distance between the lanes' addresses, if scalar tests can check their bounds.
    """

    def __init__(self, values: GangValues, mask: Op, op: Op) -> None:
        self._values, self._mask, self._op = values, mask, op
        self._frame = frame = values.frame
        self._b, self._width, self._size = frame.b, frame.width, op.type.size
        self._base, self._offset = op.args[:2]
        self.kind = op.kind
        if op.access.space is Space.SHARED and op.access.update:
            # One thread runs the whole block, so an atomic load or store there is an ordinary one.
            self.kind = _PLAIN_KINDS.get(op.access.update, op.kind)
        self._type, self._is_scratch = frame.vector_type(op.type), op.access.space.is_scratch
        has_one_base = values.strides[self._base].is_uniform
        is_regular = has_one_base and all(map(values.is_decided_at_ends, op.conditions))
        self.stride = values.strides[self._offset].stride if is_regular else None
        self.butterfly = self._find_butterfly() if has_one_base else None
        # A pool's size is not known before the launch.
        is_small = op.access.space is not Space.POOL and frame.kernel.has_small_buffers
        self.has_narrow_offsets = has_one_base and (self._is_scratch or is_small)

    @property
    def is_contiguous(self) -> bool:
        return self.stride == self._size or self.butterfly is not None

    @property
    def is_interleaved(self) -> bool:
        """Whether a load is best made by loading all that lies between its items too."""
        count, rest = divmod(self.stride or 0, self._size)
        is_near = 1 < count <= self._frame.options.most_interleaved_stride
        return self.kind is ops.LOAD and not rest and is_near

    @property
    def may_be_consecutive(self) -> bool:
        """Whether it has no stride, but its offsets may well turn out to follow each other.

        Those of scans and sorting networks, such as `2 * i - (i & (n - 1))`, do for a large `n`.
        """
        frame, strides = self._frame, self._values.strides
        is_irregular = self.stride is None and not self.butterfly and self.kind is not ops.ATOMIC
        is_wanted = strides.predicts and frame.options.optimise and self._width > 1
        if not (is_irregular and is_wanted and self.has_narrow_offsets):
            return False

        def operands(op: Op) -> list[Op]:
            return [x for x in op.args if op.kind.is_pure and strides[x].stride is None]

        # An index that was loaded is seldom so regular.
        return not any(op.kind.is_access for op in reached([self._offset], operands))

    def consecutive_start(self) -> tuple[Op, Op]:
        """The first lane's address, and whether each other lane's item follows the one before."""
        b, (start, offsets) = self._b, self.lane_offsets(of_all=False)
        slot, type_ = self._frame.slot("consecutive", offsets.type.size), element_of(offsets.type)
        b.write(slot, offsets)
        first = b.read(type_, slot)
        steps = b.constants(range(0, self._size * self._width, self._size), type_)
        agreeing = b.compare("eq", offsets, b.add(b.splat(first, self._width), steps))
        address = b.index(start, b.convert(first, Type.u64))
        return address, self._frame.is_full(self._values.packed(agreeing))

    def _find_butterfly(self) -> Butterfly | None:
        strides = self._values.strides
        found = _as_butterfly(self._offset, strides, self._width)
        if found is None or found.scale != self._size or self.kind is ops.ATOMIC:
            return None
        for test in self._op.conditions:
            tested = test.kind is ops.LT and _as_butterfly(test.args[0], strides, self._width)
            if not (tested and tested[:2] == found[:2] and strides[test.args[1]].is_uniform):
                return None
        return found

    def is_safe(self) -> Op:
        """Whether the active lanes are in bounds, and for a regular access, all the others too."""
        b, values, conditions = self._b, self._values, self._op.conditions
        if self.butterfly:
            last = b.min(b.or_(self._run_start(self.butterfly), self._width - 1), 1 << 60)
            tests = [
                b.compare("lt", b.mul(last, as_scaled(value).scale), values.first(limit))
                for value, limit in (condition.args for condition in conditions)
            ]
            return b.all_of(tests)
        if self.stride is not None:
            tests = [*map(values.holds_throughout, conditions), *values.guards(self._offset)]
            if self.needs_full_gang:
                tests.append(self._frame.is_full(self._mask))
            return b.all_of(tests)
        return b.all_of([values.covers(self._mask_of(x), self._mask) for x in conditions])

    @property
    def needs_full_gang(self) -> bool:
        """A prediction is tested in the active lanes only, and with no check may mislead others."""
        is_checked = self._op.conditions or self._op.access.space is Space.LOCAL
        return not (is_checked or self._values.strides[self._offset].exact)

    @property
    def may_overhang(self) -> bool:
        """Whether inactive lanes may lie outside a row, as at the edges of a matrix."""
        strides, conditions, base = (
            self._values.strides,
            self._op.conditions,
            self._op.base_argument,
        )
        is_declared = base is not None and base.kind == "base"
        rises = all((strides[x.args[0]].stride or 0) >= 0 for x in conditions if x.kind is ops.LT)
        # A span that wraps around would pass for a short one.
        is_short = 0 < (self.stride or 0) * self._width <= Type.i64.highest
        return is_declared and len(conditions) > 1 and is_short and rises

    def is_safe_overhanging(self) -> Op:
        """Whether the active lanes are in bounds, and the others at least in the buffer."""
        b, values = self._b, self._values
        highest = b.xor(b.unary(ops.CLZ, b.convert(self._mask, Type.u64)), 63)
        ends = self._frame.lowest_lane(self._mask), highest
        tests = [values.holds_between(condition, *ends) for condition in self._op.conditions]
        span = (self.stride or 0) * (self._width - 1) + self._size
        room = b.saturating_sub(self._frame.size_of(self._base.argument), span - 1)
        tests.append(b.compare("lt", values.first(self._offset), room))
        return b.all_of([*tests, *values.guards(self._offset)])

    def _mask_of(self, condition: Op) -> Op:
        """A narrow index is tested in its own width, which takes half the vectors or fewer."""
        b, values = self._b, self._values
        if not (self.has_narrow_offsets and condition.kind is ops.LT):
            return values.mask(condition)
        (value, limit), start, strides = condition.args, b.bits(0), values.strides
        if not (limit.type is Type.u64 and strides[limit].is_uniform):
            return values.mask(condition)
        while value.kind is ops.ADD and any(strides[x].is_uniform for x in value.args):
            term, value = value.args if strides[value.args[0]].is_uniform else value.args[::-1]
            start = b.add(start, values.first(term))
        index, scale = as_scaled(value)
        if index.type.bits > 32 or strides[index].stride is not None:
            return values.mask(condition)
        # A dimension may be large where another is 0.
        end = b.min(values.first(limit), SMALL_BUFFER_BYTES)
        lowest, beyond = (self._index_at(x, start, index, scale) for x in (b.bits(0), end))
        count = b.splat(
            b.convert(b.sub(b.binary(ops.MAX, beyond, lowest), lowest), Type.u32), self._width
        )
        lowest = b.splat(b.convert(lowest, Type.u32), self._width)
        distances = b.sub(b.convert(values.vector(index), Type.u32), lowest)
        return values.packed(b.compare("lt", distances, count))

    def _index_at(self, place: Op, start: Op, index: Op, scale: int) -> Op:
        """The least index for which `start + index * scale` reaches `place`, within its type."""
        b, (least, most) = self._b, whole(index.type)
        # Counting from the least index keeps the dividend positive.
        distance = b.bitcast(b.sub(b.sub(place, start), least * scale), Type.i64)
        distance = b.min(b.binary(ops.MAX, distance, 0), (most + 1 - least) * scale)
        steps = b.div(b.add(b.as_unsigned(distance), scale - 1), scale)
        return b.add(b.bitcast(steps, Type.i64), least)

    def _first_address(self) -> Op:
        if self.butterfly:
            offset = self._b.mul(self._run_start(self.butterfly), self._size)
        else:
            offset = self._values.first(self._offset)
        return self._b.index(self._values.first(self._base), offset)

    def _run_start(self, butterfly: Butterfly) -> Op:
        b, values = self._b, self._values
        flipped = b.xor(values.first(butterfly.counter), values.first(butterfly.flip))
        return b.and_(b.convert(flipped, Type.u64), -self._width)

    def _flipped_bits(self, butterfly: Butterfly) -> list[tuple[int, Op]]:
        """Each bit of a lane's number in the gang, and whether the butterfly flips it."""
        b, flip = self._b, self._values.first(butterfly.flip)
        bits = (1 << power for power in range(self._width.bit_length() - 1))
        return [(bit, b.compare("ne", b.and_(flip, bit), 0)) for bit in bits]

    def _exchanged(self, vector: Op) -> Op:
        """From the order of the lanes to that of a butterfly's run, or back."""
        if self.butterfly is None:
            return vector
        b, exchanged = self._b, self._b.variable("exchanged", vector)
        for bit, is_flipped in self._flipped_bits(self.butterfly):
            with b.if_(is_flipped):
                now = b.get(exchanged)
                b.set(exchanged, b.shuffle(now, now, (lane ^ bit for lane in range(self._width))))
        return b.get(exchanged)

    def _exchanged_mask(self) -> Op:
        b, mask = self._b, self._mask
        for bit, is_flipped in self._flipped_bits(self.butterfly) if self.butterfly else ():
            lower = sum(1 << lane for lane in range(self._width) if not lane & bit)
            up, down = b.shl(b.and_(mask, lower), bit), b.and_(b.shr(mask, bit), lower)
            mask = b.select(is_flipped, b.or_(up, down), mask)
        return mask

    def load(self, *, in_loop: bool) -> Op:
        b = self._b
        if self._is_from_small_table:
            return self._permuted_table()
        if self.stride is None and not self.butterfly:
            # Inactive lanes read where it is safe to, since a masked gather would branch on each.
            return b.op(ops.GATHER, self._type, self.lane_offsets(of_all=True))
        first = self._first_address()
        if (self.is_contiguous or self.is_interleaved) and not self._is_scratch:
            self._prefetch(first, in_loop)
        if self.is_contiguous:
            # LLVM would reorder a burst's loads, which the processor prefetches less well.
            keeps_order = self._is_in_burst(in_loop) and self._size >= 4 and not self._is_scratch
            return self._exchanged(b.read(self._type, first, VOLATILE if keeps_order else PLAIN))
        if self.is_interleaved:
            return b.op(
                ops.READ_INTERLEAVED, self._type, (first,), (self.stride or 0) // self._size
            )
        return b.op(ops.READ_STRIDED, self._type, (first,), self.stride)

    @property
    def _is_from_small_table(self) -> bool:
        """Whether it gathers words from so few in shared memory that one vector holds them all."""
        op, (index, scale) = self._op, as_scaled(self._offset)
        can_permute = Feature.PERMUTATION not in self._frame.options.lacks
        is_gather = self.stride is None and not self.butterfly and op.access.space is Space.SHARED
        if not (can_permute and is_gather and self._size == scale == 4):
            return False
        tests = (x.args for x in op.conditions if x.kind is ops.LT)
        limits = [
            -(-limit.number // as_scaled(value).scale)
            for value, limit in tests
            if as_scaled(value).source is index and limit.kind is ops.CONST
        ]
        least, most = range_of(index)
        count = min([*limits, most + 1 if least >= 0 else 1 << 64])
        return (
            count <= min(self._width, WARP_SIZE) and self._width >= self._frame.options.usual_width
        )

    def _permuted_table(self) -> Op:
        b, words = self._b, self._frame.vector_type(Type.u32)
        table = b.read(words, self._values.first(self._base))
        indices = b.convert(self._values.vector(as_scaled(self._offset).source), Type.u32)
        sources = b.and_(indices, min(self._width, WARP_SIZE) - 1)
        return b.bitcast(b.op(ops.PERMUTE, words, (table, sources)), self._op.type)

    def _is_in_burst(self, in_loop: bool) -> bool:
        """Whether all the gangs of a block load one after another, and then compute."""
        kernel = self._frame.kernel
        return bool(kernel.guard and kernel.regions[1:]) and kernel.block[1] == 1 and not in_loop

    def _prefetch(self, first: Op, in_loop: bool) -> None:
        kernel, options = self._frame.kernel, self._frame.options
        size = (self.stride or self._size) * self._width
        distances: Sequence[int] = ()
        if kernel.coarsening > 1 and (in_loop or kernel.regions[1:]):
            return  # its copies' loads overlap, and it has no time to spare
        if kernel.regions[1:] and kernel.block[1] > 1:
            # Tiles touch more rows than the processor can follow.
            lead = options.tile_prefetch_bytes
            distances = range(lead, lead + size, CACHE_LINE)
        elif in_loop and size <= CACHE_LINE:  # each round may skip the lines of the next gangs
            distances = (CACHE_LINE, options.loop_prefetch_bytes)
        elif self._is_in_burst(in_loop):  # the processor would fetch nothing between two bursts
            lead = options.block_prefetch_bytes
            distances = range(lead, lead + size, CACHE_LINE)
        elif not in_loop and self._frame.has_gathers:
            # Among their many loads, the processor's prefetcher loses track of this one.
            lead = options.stream_prefetch_bytes
            distances = range(lead, lead + size, CACHE_LINE)
        for distance in distances:
            self._b.op(ops.PREFETCH, VOID, (self._b.index(first, distance),))

    def lane_offsets(self, *, of_all: bool) -> tuple[Op, Op]:
        """An address, and each lane's offset from it. `of_all` makes inactive lanes' safe too."""
        b, values = self._b, self._values
        offsets = values.vector(self._offset)
        if self.has_narrow_offsets:
            offsets = b.convert(offsets, Type.u32)
        if values.strides[self._base].is_uniform:
            start = b.bitcast(values.first(self._base), PTR)
        else:
            start = self._frame.launch  # which any lane may read
            origin = b.splat(b.bitcast(start, Type.u64), self._width)
            offsets = b.sub(b.add(values.vector(self._base), offsets), origin)
        return start, b.select(values.spread(self._mask), offsets, 0) if of_all else offsets

    def store_whole(self, vector: Op) -> None:
        b, first = self._b, self._first_address()
        if not self.is_contiguous:
            b.op(ops.WRITE_STRIDED, VOID, (first, vector), self.stride)
            return
        vector = self._exchanged(vector)
        if not self._frame.may_bypass_cache(self._op) or vector.type.size < CACHE_LINE:
            b.write(first, vector)
            return
        self._frame.totals.has_nontemporal_stores = True
        # The argument is all ones, so that no address passes, unless the launch wants streaming.
        stray, done = b.and_(b.bitcast(first, Type.u64), b.argument("streaming")), Block()
        with b.if_(b.compare("eq", stray, 0)):
            b.write(first, vector, MemoryFlags(nontemporal=True))
            b.jump(done)
        b.write(first, vector, VOLATILE)  # or LLVM would merge the two
        b.enter(done)

    def load_interleaved(self, count: int, *, in_loop: bool) -> list[Op]:
        """Each lane has `count` items side by side, and this access is to the first of them."""
        b, first, width = self._b, self._first_address(), self._width
        if not self._is_scratch:
            self._prefetch(first, in_loop)
        run = [b.read(self._type, b.index(first, k * self._type.size)) for k in range(count)]
        return [self._picked(run, range(k, count * width, count)) for k in range(count)]

    def store_interleaved(self, vectors: list[Op]) -> None:
        """The reverse of `load_interleaved`."""
        b, first, width = self._b, self._first_address(), self._width
        items = [b.bitcast(vector, self._op.type) for vector in vectors]
        order = [k * width + lane for lane in range(width) for k in range(len(items))]
        for start in range(0, len(order), width):
            picked = self._picked(items, order[start : start + width])
            b.write(b.index(first, start * self._size), picked)

    def _picked(self, vectors: list[Op], places: Sequence[int]) -> Op:
        """A vector of the elements at these places in the vectors, side by side."""
        b, width = self._b, self._width
        if len(vectors) <= 2:
            return b.shuffle(vectors[0], vectors[-1], places)
        middle = 2 * width
        low = self._picked(vectors[:2], [x if x < middle else 0 for x in places])
        high = self._picked(vectors[2:], [max(x - middle, 0) for x in places])
        return b.shuffle(low, high, (k + width * (x >= middle) for k, x in enumerate(places)))

    @property
    def can_store_part(self) -> bool:
        """Without AVX-512, LLVM turns a masked store of narrow elements into a branch for each."""
        return self.is_contiguous and (self._is_scratch or self._size >= 4)

    def store_part(self, vector: Op) -> None:
        args = self._first_address(), self._exchanged(vector), self._exchanged_mask()
        if self._is_scratch:
            self._values.write_own(*args)
        else:
            self._b.op(ops.WRITE_MASKED, VOID, args)
