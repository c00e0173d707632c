"""Checks, memory accesses and pool operations for the lanes of a gang that are on.

An access takes one vector instruction where scalar tests show the whole gang to be in bounds.
Every other case goes lane by lane, and that is also where faults are found.
"""

from collections.abc import Callable, Sequence

from atlasasm.compiler.ir import BOOL, Access, Op, Site
from atlasasm.targets.native import primitives
from atlasasm.targets.native.assembly import Value, integer, mangled, type_name, vector_of, zero
from atlasasm.targets.native.frame import LAUNCH, Frame, lowest_lane
from atlasasm.targets.native.treatment import Treatment
from atlasasm.targets.native.values import GangValues, OneLane, Spills

_LaneBody = Callable[[OneLane], Value | None]


class Effects:
    """Emits the operations of one block, whose `mask` is never empty."""

    def __init__(
        self, frame: Frame, values: GangValues, first_lane: Value, mask: Value, *, is_hot: bool
    ) -> None:
        self._frame = frame
        self._code = frame.code
        self._values = values
        self._width = values.width
        self._first_lane = first_lane
        self._mask = mask
        self._is_hot = is_hot

    def check(self, op: Op) -> None:
        code, values = self._code, self._values
        holds, *reported = op.args
        if values.shapes[holds].is_uniform:
            failing, passes = self._mask, values.first(holds)
        else:
            failing = code.binary("and", self._mask, code.binary("xor", values.bits(holds), -1))
            passes = code.compare("eq", failing, 0)
        with code.unless(passes):
            self._fault(op.detail, self._lowest(failing), reported)

    def access(self, op: Op, *, is_used: bool) -> None:
        values, treatment = self._values, self._treatment(op)
        self._frame.note(op.place.pc if op.place else None, treatment)
        is_linear = treatment in (Treatment.VECTOR, Treatment.STRIDED)
        if treatment is Treatment.ONCE:
            if result := self._access_lane(op, self._lowest(self._mask)):
                values.assign(op, self._frozen(result))
        elif op.name == "load":
            self._load(op, is_linear)
        elif is_linear:
            self._store_linear(op)
        else:

            def each(lane: OneLane) -> Value | None:
                old = self._access_lane(op, lane)
                return old if is_used else None

            if result := self._by_lane(each, self._is_hot):
                values.assign(op, result)

    def _treatment(self, op: Op) -> Treatment:
        values, access = self._values, op.detail
        base, offset = (values.shapes[argument] for argument in op.args[:2])
        if values.shapes[op].is_uniform:  # all lanes do the same, so one does it
            return Treatment.ONCE
        if op.name == "atomic":
            return Treatment.BY_LANE if access.local else Treatment.LOCKED
        if (
            base.is_uniform
            and offset.stride is not None
            and all(map(values.is_decided_at_ends, access.conditions(op)))
        ):
            return Treatment.VECTOR if offset.stride == access.type.size else Treatment.STRIDED
        return Treatment.GATHER if op.name == "load" else Treatment.BY_LANE

    def pool_operation(self, op: Op) -> None:
        code, frame = self._code, self._frame
        name = f"atlas_{op.name}"
        if op.name in ("pool_hold", "pool_release"):
            code.call("void", name, frame.pools, frame.worker_number)
            return

        def call(lane: OneLane) -> Value:
            argument = lane[op.args[0]] if op.args else integer(op.detail)
            return code.call("i64", name, frame.pools, argument)

        if self._values.shapes[op].is_uniform:
            self._values.assign(op, call(self._lowest(self._mask)))
            return
        if op.name != "pool_find":
            code.call("void", "atlas_pool_hold_all", frame.pools, frame.worker_number)
        result = self._by_lane(call)
        assert result is not None
        if op.name != "pool_find":
            code.call("void", "atlas_pool_release_all", frame.pools)
        if op.type is BOOL:
            result = code.cast("trunc", result, type_name(BOOL, self._width))
        self._values.assign(op, result)

    def _lowest(self, mask: Value) -> OneLane:
        spills = Spills(self._values, self._frame.spill_rooms)
        return OneLane(self._values, spills, lowest_lane(self._code, mask))

    def _fault(self, site: Site, lane: OneLane, reported: Sequence[Op]) -> None:
        number = self._code.binary("add", self._first_lane, lane.index)
        self._frame.fault(site, number, *(lane[value] for value in reported))

    def _frozen(self, loaded: Value) -> Value:
        """To LLVM a load that races is undefined: it might check one value and use another."""
        return self._code.value(loaded.type, f"freeze {loaded}")

    def _is_full(self) -> Value:
        return self._code.compare("eq", self._mask, -1)

    def _address(self, base: Value, offset: Value) -> Value:
        return self._code.address(self._code.cast("inttoptr", base, "ptr"), offset)

    def _by_lane(self, body: _LaneBody, unrolled: bool = False) -> Value | None:
        """Run `body` for each lane that is on, and make a vector of what it returns."""
        code = self._code
        spills = Spills(self._values, self._frame.spill_rooms)
        results, element = spills.room(), None

        def run(index: Value) -> None:
            nonlocal element
            if result := body(OneLane(self._values, spills, index)):
                element = result.type
                code.store(result, code.address(results, index, element))

        remaining, loop, done = code.slot(self._mask.type), code.label(), code.label()
        code.store(self._mask, remaining)
        if unrolled:
            code.leave_unless(self._is_full(), loop)
            for index in range(self._width):
                run(integer(index))
        code.jump(done if unrolled else loop)
        code.start(loop)
        mask = code.load(self._mask.type, remaining)
        run(lowest_lane(code, mask))
        mask = code.binary("and", mask, code.binary("sub", mask, 1))
        code.store(mask, remaining)
        code.branch(code.compare("ne", mask, 0), loop, done)
        code.start(done)
        return (
            self._frozen(code.load(vector_of(element, self._width), results)) if element else None
        )

    def _access_lane(self, op: Op, lane: OneLane) -> Value | None:
        code = self._code
        access: Access = op.detail
        address = self._address(lane[op.args[0]], lane[op.args[1]])
        operands = [lane[operand] for operand in access.operands(op)]
        if conditions := access.conditions(op):
            assert access.site is not None
            with code.unless(code.all_of([lane[condition] for condition in conditions])):
                self._fault(access.site, lane, access.reported(op))
        if op.name == "load":
            return code.load(type_name(access.type), address)
        if op.name == "store":
            code.store(operands[0], address)
            return None
        return self._atomic(access, address, operands)

    def _atomic(self, access: Access, address: Value, operands: list[Value]) -> Value:
        code, type_ = self._code, type_name(access.type)
        assert access.combine is not None
        if access.local:  # one thread runs the whole block
            old = code.load(type_, address)
            code.store(primitives.apply(code, access.combine, [old, *operands]), address)
            return old
        ordering = f"monotonic, align {access.type.size}"
        name = access.operation
        if name == "exch" or not (access.type.is_float or name == "cas"):
            if name in ("min", "max") and not access.type.is_signed:
                name = "u" + name
            operation = "xchg" if name == "exch" else name
            return code.value(type_, f"atomicrmw {operation} {address}, {operands[0]} {ordering}")
        word, retry = f"i{access.type.bits}", code.label()
        code.enter(retry)
        seen = code.value(word, f"load atomic {word}, {address} {ordering}")
        old = code.cast("bitcast", seen, type_)
        new = code.cast("bitcast", primitives.apply(code, access.combine, [old, *operands]), word)
        outcome = code.value(
            f"{{{word}, i1}}", f"cmpxchg {address}, {seen}, {new} monotonic {ordering}"
        )
        code.leave_unless(code.value("i1", f"extractvalue {outcome}, 1"), retry, rarely=True)
        return old

    def _all_in_bounds(self, op: Op) -> Value:
        tests = map(self._values.holds_throughout, op.detail.conditions(op))
        return self._code.all_of([*tests, *self._values.guards(op.args[1])])

    def _lane_addresses(self, op: Op) -> list[Value]:
        """The one address of a contiguous access, or else one for each lane."""
        base, offset = op.args[:2]
        first = self._address(self._values.first(base), self._values.first(offset))
        stride = self._values.shapes[offset].stride or 0
        if stride == op.detail.type.size:
            return [first]
        return [self._code.address(first, lane * stride) for lane in range(self._width)]

    def _load(self, op: Op, is_linear: bool) -> None:
        code, values = self._code, self._values
        type_ = type_name(op.type, self._width)
        result, done = code.slot(type_), code.label()
        if is_linear:
            safe = self._all_in_bounds(op)
        else:
            allowed = code.all_of([self._mask, *map(values.bits, op.detail.conditions(op))])
            safe = code.compare("eq", allowed, self._mask)
        with code.unless(safe):
            slow = self._by_lane(lambda lane: self._access_lane(op, lane))
            assert slow is not None
            code.store(slow, result)
            code.jump(done)
        code.store(self._load_linear(op) if is_linear else self._gather(op), result)
        code.enter(done)
        values.assign(op, self._frozen(code.load(type_, result)))

    def _load_linear(self, op: Op) -> Value:
        code, type_ = self._code, type_name(op.type, self._width)
        addresses = self._lane_addresses(op)
        if len(addresses) == 1:
            return code.load(type_, addresses[0])
        vector = Value(type_, "poison")
        for lane, address in enumerate(addresses):
            element = code.load(type_name(op.type), address)
            vector = code.value(type_, f"insertelement {vector}, {element}, i32 {lane}")
        return vector

    def _gather(self, op: Op) -> Value:
        """Lanes that are off read where it is safe to: a masked gather would branch on each."""
        code, values = self._code, self._values
        (base, offset), on = op.args[:2], values.spread(self._mask)
        pointers, offsets = vector_of("ptr", self._width), values.vector(offset)
        if values.shapes[base].is_uniform:
            start = code.cast("inttoptr", values.first(base), "ptr")
            offsets = code.select(on, offsets, zero(offsets.type))
            addresses = code.value(pointers, f"getelementptr i8, {start}, {offsets}")
        else:
            wanted = code.cast(
                "inttoptr", code.binary("add", values.vector(base), offsets), pointers
            )
            addresses = code.select(on, wanted, code.splat(LAUNCH, self._width))
        return code.gather(op.type, self._width, addresses)

    def _store_linear(self, op: Op) -> None:
        code, access = self._code, op.detail
        vector = self._values.vector(op.args[2])
        addresses = self._lane_addresses(op)
        partial, slow, done = code.label(), code.label(), code.label()
        code.leave_unless(self._all_in_bounds(op), slow, rarely=True)
        code.leave_unless(self._is_full(), partial, rarely=True)
        if len(addresses) == 1:
            code.store(vector, addresses[0])
        else:
            for lane, address in enumerate(addresses):
                element = code.value(type_name(access.type), f"extractelement {vector}, i32 {lane}")
                code.store(element, address)
        code.jump(done)
        code.start(partial)
        # Without AVX-512, LLVM turns a masked store of narrow elements into a branch for each.
        is_maskable = len(addresses) == 1 and (access.local or access.type.size >= 4)
        if is_maskable:
            self._store_masked(vector, addresses[0], access.local)
        code.jump(done if is_maskable else slow)
        code.start(slow)
        self._by_lane(lambda lane: self._access_lane(op, lane))
        code.enter(done)

    def _store_masked(self, vector: Value, address: Value, is_local: bool) -> None:
        if is_local:
            self._values.store_own(vector, address, self._mask)
        else:
            name = f"llvm.masked.store.{mangled(vector.type)}.p0"
            on = self._values.spread(self._mask)
            self._code.call("void", name, vector, address, integer(1, 32), on)
