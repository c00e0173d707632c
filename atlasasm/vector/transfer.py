"""The instructions that reach memory: loads, stores, atomics, pools and the resonance vector."""

import numpy as np

from atlasasm.isa.types import Type
from atlasasm.runtime.pools import DEAD, Pools
from atlasasm.vector import atomics, floats
from atlasasm.vector.access import Access, pool_place
from atlasasm.vector.affine import Value, as_array
from atlasasm.vector.batch import Batch
from atlasasm.vector.code import Operation
from atlasasm.vector.compute import checked_class
from atlasasm.vector.faults import LaneFault, refuse
from atlasasm.vector.lanes import Lanes
from atlasasm.vector.places import Gather
from atlasasm.vector.schedule import Group
from atlasasm.vector.values import Array


def load(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    place = Access(batch, operation, group.lanes, values, writes=False).place()
    batch.write(operation, place.read())


def store(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    place = Access(batch, operation, group.lanes, values, writes=True).place()
    place.write(as_array(values[-1], group.lanes))


def fence(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    """Each step's accesses are complete before the next begins, so there is nothing to order."""


def atomic(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    lanes, type_ = group.lanes, operation.instruction.type
    assert type_
    name = operation.instruction.opcode.name.removeprefix("atom.")
    place = Access(batch, operation, lanes, values, writes=True).gather(aligned=True)
    operands = [as_array(value, lanes) for value in values[operation.address_inputs :]]
    fold = atomics.plain_fold(name, type_)
    if fold and operation.result_key is None and batch.code.optimise:
        _fold_into(place, lanes, fold, type_, *operands)
        return
    old, addresses, final = atomics.outcome(
        name, type_, *map(lanes.flat, (place.indices, place.read(), *operands))
    )
    Gather(place.items, addresses).write(final)
    batch.write(operation, old.reshape(lanes.shape))


def _fold_into(place: Gather, lanes: Lanes, fold: np.ufunc, type_: Type, values: Array) -> None:
    place.write(lanes.spread(values), fold)
    if type_.is_float:
        results = place.read()
        if floats.nan_lanes(results, type_) is not None:
            place.write(floats.canonical(results, type_))


def accumulate_resonance(
    batch: Batch, operation: Operation, group: Group, values: list[Value]
) -> None:
    lanes, resonance = group.lanes, batch.launch.memory.resonance
    assert resonance is not None
    place = Gather(resonance, checked_class(lanes, values[0]).astype(np.int64))
    _fold_into(place, lanes, np.add, Type.f64, as_array(values[1], lanes))


def _pools(batch: Batch) -> Pools:
    assert batch.launch.memory.pools
    return batch.launch.memory.pools


def allocate_pool(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    lanes, pools = group.lanes, _pools(batch)
    handles = pools.allocate(operation.literal, lanes.count)
    if len(handles) < lanes.count:
        pools.free(handles)
        raise LaneFault("PoolAllocationFailed", lanes.ids.item(len(handles)))
    batch.write(operation, handles.reshape(lanes.shape))


def free_pool(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    lanes, pools = group.lanes, _pools(batch)
    handles = lanes.flat(as_array(values[0], lanes))
    distinct, first_places = np.unique(handles, return_index=True)
    # Of the lanes that free one pool, the first finds it and the others do not.
    missing = np.ones(lanes.count, np.bool_)
    missing[first_places] = pools.lookup(distinct)[1] == DEAD
    refuse(lanes, missing.reshape(lanes.shape), "InvalidPoolHandle", handles.reshape(lanes.shape))
    pools.free(distinct)


def access_pool(batch: Batch, operation: Operation, group: Group, values: list[Value]) -> None:
    handles, offsets, *stored = (as_array(value, group.lanes) for value in values)
    assert operation.instruction.type
    place = pool_place(_pools(batch), group.lanes, operation.instruction.type, handles, offsets)
    if stored:
        place.write(stored[0])
    else:
        batch.write(operation, place.read())
