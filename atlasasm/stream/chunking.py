"""Choosing the length of a stream's chunks, and the halos of their windows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from atlasasm.isa.python_terms import in_source_terms
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.launcher import Launcher
from atlasasm.stream.growth import Growth, find_growth, launch_extent
from atlasasm.stream.halos import ChunkRequirements, find_requirements
from atlasasm.stream.plan import SLOTS, CutBuffer, StreamPlan

# The same on every machine, because a float `merge` rounds differently with another chunk length.
DEFAULT_POOL_BYTES = 12 << 20
_WIDEST_ATOMIC = 8


def with_chunks(
    plan: StreamPlan,
    launcher: Launcher,
    config: LaunchConfig,
    scalars: Mapping[str, int],
    chunk: int | None,
    pool: int | None,
) -> StreamPlan:
    """Complete a plan, or refuse a kernel that cannot run in chunks. `scalars` are bit patterns."""
    _check_request(plan, chunk, pool)
    if single := _in_one_chunk(plan, chunk, pool):
        return single
    growth = find_growth(plan.signature, plan.size, config, plan.values)
    if growth is None:
        raise _no_growth_error(launcher, plan)
    # A wide atomic is aligned in a window only if the window's start is.
    is_aligned = any(cut.buffer.name in launcher.usage.alignments for cut in plan.cuts)
    multiple = _WIDEST_ATOMIC if is_aligned else 1
    divisors = (cut.divisor * multiple for cut in plan.cuts)
    plan = replace(plan, granule=math.lcm(plan.granule, growth.pitch.numerator, *divisors))
    if single := _in_one_chunk(plan, chunk, pool):
        return single
    if plan.total is not None:
        growth.check(plan.total)
    found = find_requirements(launcher.kernel, growth, {**scalars, **plan.values}, plan)
    if found.refusal:
        raise found.refusal
    cuts = tuple(_with_halo(cut, plan, found, multiple) for cut in plan.cuts)
    plan = replace(
        plan,
        cuts=cuts,
        growth=growth,
        lookahead=_lookahead(cuts, growth, found.margin),
        max_size=found.max_size,
        is_proven=not found.unproven,
        carried=frozenset(found.carried),
        dependence=found.dependence,
    )
    return replace(plan, chunk=chunk_length(plan, chunk, pool))


def check_one_size(chunk: int | None, pool: int | None) -> None:
    if chunk is not None and pool is not None:
        raise ArgumentError("the size of a chunk is given as chunk or as pool, not both")


def _check_request(plan: StreamPlan, chunk: int | None, pool: int | None) -> None:
    check_one_size(chunk, pool)
    if chunk is not None and chunk % plan.granule:
        nearest = max(chunk - chunk % plan.granule, plan.granule)
        message = f"a chunk of {chunk:,} is no multiple of the granule, {plan.granule:,}"
        assert plan.signature.stream
        raise ArgumentError(message, declared=plan.signature.stream.location, hint=f"use {nearest}")


def _in_one_chunk(plan: StreamPlan, chunk: int | None, pool: int | None) -> StreamPlan | None:
    """The finished plan, if the whole input fits one chunk and so needs no analysis."""
    length = chunk_length(plan, chunk, pool)
    return replace(plan, chunk=length) if plan.total is not None and plan.total <= length else None


def _no_growth_error(launcher: Launcher, plan: StreamPlan) -> ArgumentError:
    kernel, size = launcher.kernel.image.kernel, plan.size
    hint = "start a lane for each row, with .lanes; a grid-stride loop then takes one round"
    return ArgumentError(
        f"{kernel.name} cannot be streamed: a chunk is some of a launch's blocks, and their number "
        f"does not grow in proportion to {size} along one axis",
        at=launch_extent(plan.signature).location or kernel.location,
        hint=in_source_terms(hint, kernel.location),
    )


def _with_halo(
    cut: CutBuffer, plan: StreamPlan, found: ChunkRequirements, multiple: int
) -> CutBuffer:
    name = cut.buffer.name
    # An index that comes from data usually stays near the lane's row. If not, the stream stops.
    guess = cut.rows(plan.granule) if name in found.unproven and cut.buffer.direction == "in" else 0
    before, after = (
        min(max(x, guess), cut.rows(found.max_size)) for x in found.halos.get(name, (0, 0))
    )
    return cut._replace(before=before + -before % multiple, after=after)


def _lookahead(cuts: tuple[CutBuffer, ...], growth: Growth, margin: int) -> int:
    """How far to read past a chunk. With a halo, that is at least far enough to see the end."""
    halos = (max(-(-x.after * x.divisor // x.factor), 1) for x in cuts if x.halo)
    return max(margin, growth.margin, *halos)


def chunk_length(plan: StreamPlan, chunk: int | None = None, pool: int | None = None) -> int:
    """`chunk`, or else the longest that fits the pool, as a multiple of the granule."""
    granule = plan.granule
    copies = [*((SLOTS, cut) for cut in plan.cuts), *((1, cut) for cut in plan.scratch)]
    if pool is not None and plan.pool_bytes_for(granule) > pool:
        least = f"{SLOTS} chunks of {granule:,} need {plan.pool_bytes_for(granule):,} bytes"
        halos = ", with their halos" if any(cut.halo for _, cut in copies) else ""
        raise ArgumentError(f"a pool of {format_size(pool)} is too small: {least}{halos}")
    if chunk is None:
        halos_bytes = sum(n * cut.halo * cut.row_bytes for n, cut in copies)
        room = pool or max(DEFAULT_POOL_BYTES, 2 * halos_bytes)
        step = sum(n * Fraction(x.factor * x.row_bytes, x.divisor) for n, x in copies) * granule
        count = (room - halos_bytes) // (step or SLOTS * granule)
        while count > 1 and plan.pool_bytes_for(count * granule) > room:
            count -= 1
        chunk = count * granule
    chunk = max(chunk if plan.total is None else min(chunk, plan.total), 1)
    return chunk + -chunk % granule
