"""Dask arrays as inputs and lazy results: the parts of a stream as a task graph."""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np

from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arrays import Array, public_dtype
from atlasasm.runtime.errors import ArgumentError
from atlasasm.stream.cluster import part_length
from atlasasm.stream.job import StreamJob
from atlasasm.stream.launches import PartialResult, Streamable, merge_partials
from atlasasm.stream.plan import CutBuffer, InputShape
from atlasasm.stream.sources import IteratorSource, RowSource
from atlasasm.stream.worker import PartResult, TaskConfig, run_part

_PART_BYTES = 64 << 20


def dask_source(buffer: Buffer, array: Any) -> RowSource:
    """A source that computes the array locally, one row of blocks at a time, as it is read."""
    if any(map(math.isnan, array.shape)):
        hint = f"call {buffer.name}.compute_chunk_sizes() first"
        raise ArgumentError(f"the shape of {buffer.name} is not known", hint=hint)

    def pieces() -> Iterator[Array]:
        for number in range(array.numblocks[0]):
            yield array.blocks[number].compute()

    return IteratorSource(buffer, pieces(), InputShape(array.shape, array.shape[1:]))


def lazy_outputs(
    job: StreamJob, arrays: Mapping[str, Any], recipe: Callable[[], Streamable]
) -> dict[str, Any]:
    """Each output as a dask array. `arrays` holds every cut input, as a dask or NumPy array."""
    results, total_partial = lazy_parts(job, arrays, recipe)
    for buffer in job.plan.merged:
        name, dtype = buffer.name, public_dtype(buffer.type)
        merged = dask.delayed(_merged_output)(total_partial, name, dtype)
        results[name] = da.from_delayed(merged, job.plan.uncut_shapes[name], dtype)
    return results


def lazy_parts(
    job: StreamJob, arrays: Mapping[str, Any], recipe: Callable[[], Streamable]
) -> tuple[dict[str, Any], Any]:
    """The cut outputs as dask arrays, and the `PartialResult` of all chunks, delayed."""
    plan, total = job.plan, job.plan.total or 0
    job.check_parallel("pass an output, so that the call runs at once, on one machine")
    step = part_length(plan, _PART_BYTES)
    origins = range(0, total or 1, step)
    lengths = [min(step, total - origin) for origin in origins]
    blocks = {
        cut.buffer.name: _windows(cut, da.asarray(arrays[cut.buffer.name]), origins, total)
        for cut in plan.inputs
    }
    config = TaskConfig.of(job, recipe, {}, {})
    common = dask.delayed(pickle.loads)(pickle.dumps(config))
    tasks = [
        dask.delayed(run_part)(
            common, origin, length, total, False, {x: parts[n] for x, parts in blocks.items()}
        )
        for n, (origin, length) in enumerate(zip(origins, lengths, strict=True))
    ]
    results = {}
    for cut in plan.outputs:
        name, dtype = cut.buffer.name, public_dtype(cut.buffer.type)
        parts = [
            da.from_delayed(dask.delayed(_rows)(task, name, dtype), cut.own_shape(*span), dtype)
            for task, *span in zip(tasks, origins, lengths, strict=True)
        ]
        results[name] = da.concatenate(parts)
    partials = [dask.delayed(_partials)(task) for task in tasks]
    return results, dask.delayed(_merge_parts)(common, *partials)


def _windows(cut: CutBuffer, array: Any, origins: range, total: int) -> Any:
    """Each part's window on an input, as a delayed array."""
    spans = [(cut.start(origin), cut.stop(origin + origins.step, total)) for origin in origins]
    if cut.halo:
        array = da.concatenate([array[start:stop] for start, stop in spans])
    sizes = tuple(stop - start for start, stop in spans), *((length,) for length in cut.row)
    return array.rechunk(sizes).to_delayed().ravel()


def _rows(result: PartResult, name: str, dtype: np.dtype[Any]) -> Array:
    return result.rows[name].view(dtype)


def _partials(result: PartResult) -> list[PartialResult]:
    """A task of its own, so that Dask can free a part's rows before the last part has run."""
    return result.partials


def _merge_parts(config: TaskConfig, *parts: list[PartialResult]) -> PartialResult:
    return merge_partials(config.plan, *(partial for part in parts for partial in part))


def _merged_output(partial: PartialResult, name: str, dtype: np.dtype[Any]) -> Array:
    return partial.merged[name].view(dtype)
