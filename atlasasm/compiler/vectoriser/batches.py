"""The compact code for a batch of accesses in a large kernel: see `analysis/compaction.py`."""

from collections.abc import Container, Iterable, Mapping

from atlasasm.compiler.analysis.compaction import Batch
from atlasasm.compiler.analysis.merged_checks import Family, Span, find_families
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.vectoriser.effects import MaskedEffects
from atlasasm.compiler.vectoriser.memory import VectorAccess
from atlasasm.compiler.vectoriser.values import GangValues


class BatchEmitter:
    """For the batches of one block."""

    def __init__(
        self,
        values: GangValues,
        effects: MaskedEffects,
        mask: Op,
        accesses: Iterable[Op],
        used: Container[Op],
    ) -> None:
        self._values, self._effects, self._mask, self._used = values, effects, mask, used
        self._members = find_families(accesses, values.strides)
        self._tests: dict[tuple[Family, Op | None], Op] = {}
        self._frame, self._b = values.frame, values.frame.b
        self._masks_stores = values.frame.options.has_mask_registers  # then that costs nothing

    def emit(self, batch: Batch) -> None:
        b, values, done = self._b, self._values, Block()
        wholes = {op: VectorAccess(values, self._mask, op) for op in batch.accesses}
        loaded = {
            op: Variable("loaded", values.natural_type(op)) for op in wholes if op in self._used
        }
        if batch.is_plain and all(whole.stride is not None for whole in wholes.values()):
            with b.if_(self._may_be_plain(wholes), likely=True):
                starts: dict[tuple[Op, Op], Op] = {}
                for op in wholes:
                    self._plain_access(op, loaded.get(op), starts)
                b.jump(done)
        for op, result in self._effects.call_accesses(wholes, loaded).items():
            b.set(loaded[op], result)
        b.enter(done)
        for op, variable in loaded.items():
            values.assign(op, self._effects.frozen(op, b.get(variable)))

    def _may_be_plain(self, wholes: Mapping[Op, VectorAccess]) -> Op:
        values, tests, needs_full_gang = self._values, list[Op](), False
        for op, whole in wholes.items():
            offset = self._members.get(op.args[1])
            tests += [self._test(offset.family)] if offset else values.guards(op.args[1])
            for condition in op.conditions:
                if tested := self._members.get(condition):
                    tests += self._test(tested.family), self._test(tested.family, condition.args[1])
                else:
                    tests.append(values.holds_throughout(condition))
            needs_full_gang |= whole.needs_full_gang
            needs_full_gang |= self._is_vector_store(op) and not self._masks_stores
        if needs_full_gang:
            tests.append(self._frame.is_full(self._mask))
        return self._b.all_of([*dict.fromkeys(tests)])

    def _test(self, family: Family, limit: Op | None = None) -> Op:
        """Whether the members are below the limit, or with none, keep their distances."""
        if (family, limit) not in self._tests:
            b, values = self._b, self._values
            if limit:
                least, span = self._reach(family.anchor, family.checked[limit])
                tests = [b.compare("lt", least, b.saturating_sub(values.first(limit), span))]
            else:
                tests = values.guards(family.anchor)
                if family.narrow and family.steps != (0, 0):
                    least, span = self._reach(family.narrow, family.steps)
                    tests.append(b.compare("le", least, b.add(least, span)))
            self._tests[family, limit] = b.all_of(tests)
        return self._tests[family, limit]

    def _reach(self, op: Op, added: Span) -> tuple[Op, int]:
        """The least of `op + x` over the gang and that span of x, and how far the rest extend."""
        across = (self._values.strides[op].stride or 0) * (self._frame.width - 1)
        return self._b.add(self._values.first(op), added[0]), added[1] - added[0] + across

    def _is_vector_store(self, op: Op) -> bool:
        return op.kind is ops.STORE and not self._values.strides[op].is_uniform

    def _plain_access(
        self, op: Op, loaded: Variable | None, starts: dict[tuple[Op, Op], Op]
    ) -> None:
        b, values, (base, offset) = self._b, self._values, op.args[:2]
        if op.kind is ops.LOAD and not loaded:
            return
        distance = 0
        if member := self._members.get(offset):
            offset, distance = member.family.anchor, member.distance
        if (base, offset) not in starts:
            starts[base, offset] = b.index(values.first(base), values.first(offset))
        address = b.index(starts[base, offset], distance)
        if loaded:
            b.set(loaded, b.read(loaded.type, address))
        elif not self._is_vector_store(op):
            b.write(address, values.first(op.args[2]))
        elif self._masks_stores:
            b.op(ops.WRITE_MASKED, VOID, (address, values.vector(op.args[2]), self._mask))
        else:
            b.write(address, values.vector(op.args[2]))
