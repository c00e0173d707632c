"""The compact code for a batch of accesses in a large kernel: see `analysis/compaction.py`."""

from collections.abc import Container, Mapping

from atlasasm.compiler.analysis.compaction import Batch
from atlasasm.compiler.analysis.merged_checks import MergedCheck
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.vectoriser.effects import MaskedEffects
from atlasasm.compiler.vectoriser.memory import VectorAccess
from atlasasm.compiler.vectoriser.values import GangValues

_MASKING_VECTOR_BYTES = 64  # with AVX-512, a masked store costs no more than a plain one


class BatchEmitter:
    """For the batches of one block."""

    def __init__(
        self,
        values: GangValues,
        effects: MaskedEffects,
        mask: Op,
        merged: Mapping[Op, MergedCheck],
        used: Container[Op],
    ) -> None:
        self._values, self._effects, self._mask = values, effects, mask
        self._merged, self._used = merged, used
        self._frame, self._b = values.frame, values.frame.b

    def emit(self, batch: Batch) -> None:
        b, values, done = self._b, self._values, Block()
        wholes = {op: VectorAccess(values, self._mask, op) for op in batch.accesses}
        loaded = {
            op: Variable("loaded", values.natural_type(op)) for op in wholes if op in self._used
        }
        if batch.is_plain and all(whole.stride is not None for whole in wholes.values()):
            with b.if_(self._may_be_plain(wholes), likely=True):
                for op in wholes:
                    self._plain_access(op, loaded.get(op))
                b.jump(done)
        for op, result in self._effects.call_accesses(wholes, loaded).items():
            b.set(loaded[op], result)
        b.enter(done)
        for op, variable in loaded.items():
            values.assign(op, self._effects.frozen(op, b.get(variable)))

    def _may_be_plain(self, wholes: Mapping[Op, VectorAccess]) -> Op:
        tests = [x for whole in wholes.values() for x in whole.regular_tests(self._merged)]
        if any(self._is_vector_store(op) and not self._is_masked(op) for op in wholes):
            tests.append(self._frame.is_full(self._mask))
        return self._b.all_of([*dict.fromkeys(tests)])

    def _is_vector_store(self, op: Op) -> bool:
        return op.kind is ops.STORE and not self._values.strides[op].is_uniform

    def _is_masked(self, store: Op) -> bool:
        return self._frame.options.vector_bytes >= _MASKING_VECTOR_BYTES

    def _plain_access(self, op: Op, loaded: Variable | None) -> None:
        b, values = self._b, self._values
        if op.kind is ops.LOAD and not loaded:
            return
        address = b.index(values.first(op.args[0]), values.first(op.args[1]))
        if loaded:
            b.set(loaded, b.read(loaded.type, address))
        elif not self._is_vector_store(op):
            b.write(address, values.first(op.args[2]))
        elif self._is_masked(op):
            b.op(ops.WRITE_MASKED, VOID, (address, values.vector(op.args[2]), self._mask))
        else:
            b.write(address, values.vector(op.args[2]))
