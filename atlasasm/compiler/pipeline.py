"""The list of passes, and the pipeline that is worked out from what a target requires.

| Property | The kernel is |
|---|---|
| `ir` | scalar code for one lane, with variables |
| `pointers` | with each access through a pointer either resolved or left generic |
| `frames` | with only loads and stores of its local arrays |
| `scheduled` | without `warp` operations, at which lanes would wait for each other |
| `split`, `loops`, `ssa` | at that `Stage` |
| `regions` | in SSA form, with its buffers resolved |
| `lean` | without operations whose results are unused |
| `gangs` | laid out in gangs of lanes |
"""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from typing import Any, NamedTuple

from atlasasm.compiler.analysis.ranges import RedundantCheck
from atlasasm.compiler.ir.editing import clone_kernel
from atlasasm.compiler.ir.nodes import IRError, KernelIR, Op
from atlasasm.compiler.lower.control_flow import lower
from atlasasm.compiler.options import CompileOptions, Feature, Specialisation
from atlasasm.compiler.remarks import Remark, Remarks
from atlasasm.compiler.transforms.addresses import simplify_addresses
from atlasasm.compiler.transforms.buffers import resolve_buffers
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code, remove_checks
from atlasasm.compiler.transforms.floats import (
    defer_canonical_nans,
    keep_halves_wide,
    remove_flushes,
)
from atlasasm.compiler.transforms.gangs import choose_width, form_gangs
from atlasasm.compiler.transforms.generic_accesses import decode_pointers, guess_arrays
from atlasasm.compiler.transforms.if_conversion import convert_ifs
from atlasasm.compiler.transforms.legalise import legalise
from atlasasm.compiler.transforms.local_arrays import (
    expand_frames,
    interleave_locals,
    promote_locals,
)
from atlasasm.compiler.transforms.loop_exits import merge_exits
from atlasasm.compiler.transforms.loops import canonicalise_loops
from atlasasm.compiler.transforms.pointers import cancel_bases, resolve_pointers
from atlasasm.compiler.transforms.simplify_cfg import simplify_cfg
from atlasasm.compiler.transforms.split import split_at_barriers
from atlasasm.compiler.transforms.ssa import construct_ssa
from atlasasm.compiler.transforms.swap_loops import fuse_swap_loops
from atlasasm.compiler.transforms.unrolling import unroll_loops
from atlasasm.compiler.transforms.value_numbering import number_values
from atlasasm.compiler.vectoriser.thread import vectorise
from atlasasm.compiler.versioning.assuming import assume_bounds
from atlasasm.compiler.versioning.barrier_forms import embed_barriers, extract_barriers
from atlasasm.compiler.versioning.barrier_loops import unroll_barrier_loops
from atlasasm.compiler.versioning.check_hoisting import hoist_checks
from atlasasm.compiler.versioning.counted_loops import choose_unrolling, unroll_short_loops
from atlasasm.compiler.versioning.idle_barriers import remove_idle_barriers
from atlasasm.compiler.versioning.limits import gains_from_version, is_usable
from atlasasm.compiler.versioning.load_groups import group_loads
from atlasasm.compiler.versioning.loop_splitting import split_loops
from atlasasm.compiler.versioning.offsets import chain_offsets
from atlasasm.compiler.versioning.partitions import find_partitions
from atlasasm.compiler.versioning.refilling import refill_gangs
from atlasasm.compiler.versioning.rows import find_rows
from atlasasm.compiler.versioning.shared_memory import (
    assume_shared_size,
    skip_clearing,
    straighten_shared,
)
from atlasasm.compiler.versioning.store_merging import merge_stores
from atlasasm.compiler.versioning.tiling import coarsen_lanes
from atlasasm.compiler.warps.scheduling import schedule_warps
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda_traps import refuse_unsupported
from atlasasm.isa.intrinsics import require_lowerings
from atlasasm.support.collector import collector_paused

PassResults = Mapping[str, Any]


class Pass(NamedTuple):
    """One that provides nothing is an optimisation. Packages store its name and its results."""

    name: str
    run: Callable[[KernelIR, CompileOptions], PassResults | None]
    requires: tuple[str, ...] = ()
    provides: tuple[str, ...] = ()


def _describe_lowering(kernel: KernelIR, _options: CompileOptions) -> PassResults:
    """Lowering itself makes the kernel, and so comes before the list."""
    return {"block": list(kernel.block), "inlined": not kernel.shared.call_stack_bytes}


# In the order in which they run.
PASSES = (
    Pass("lower", _describe_lowering, (), ("ir",)),
    Pass("resolve-pointers", resolve_pointers, ("ir",), ("pointers",)),
    Pass("unroll-loops", unroll_loops, ("pointers",)),
    Pass("promote-locals", promote_locals, ("pointers",)),
    Pass("expand-frames", expand_frames, ("pointers",), ("frames",)),
    Pass("schedule-warps", schedule_warps, ("frames",), ("scheduled",)),
    Pass("split", split_at_barriers, ("scheduled",), ("split",)),
    Pass("canonicalise-loops", canonicalise_loops, ("split",), ("loops",)),
    Pass("construct-ssa", construct_ssa, ("loops",), ("ssa",)),
    Pass("number-values", number_values, ("ssa",)),
    Pass("cancel-bases", cancel_bases, ("ssa",)),
    Pass("resolve-buffers", resolve_buffers, ("ssa",), ("regions",)),
    Pass("keep-halves-wide", keep_halves_wide, ("regions",)),
    Pass("remove-flushes", remove_flushes, ("regions",)),
    Pass("defer-nans", defer_canonical_nans, ("regions",)),
    _REMOVE_UNUSED := Pass("remove-unused", eliminate_dead_code, ("regions",), ("lean",)),
    Pass("form-gangs", form_gangs, ("regions", "lean"), ("gangs",)),
    Pass("simplify-addresses", simplify_addresses, ("gangs",)),
    Pass("flatten-choices", convert_ifs, ("gangs",)),
    Pass("fuse-swap-loops", fuse_swap_loops, ("gangs",)),
    Pass("merge-exits", merge_exits, ("gangs",)),
    Pass("choose-width", choose_width, ("gangs",)),
)
# These depend on what a target lacks, so its printer runs them, on a copy.
LEGALISING_PASSES = (Pass("legalise", legalise), _REMOVE_UNUSED)
DEVICE_PASSES = (Pass("decode-pointers", decode_pointers), *LEGALISING_PASSES)
_LAYOUT_PASSES = (Pass("interleave-locals", interleave_locals), Pass("guess-arrays", guess_arrays))
VECTORISING_PASSES = (
    *_LAYOUT_PASSES,
    Pass("vectorise", vectorise),
    Pass("simplify-cfg", simplify_cfg),
    *LEGALISING_PASSES,
)


def _between(first: str, last: str) -> tuple[Pass, ...]:
    names = [each.name for each in PASSES]
    return PASSES[names.index(first) : names.index(last) + 1]


# The fast version is lowered afresh. It stays one region until `extract-barriers`.
_BEFORE_VERSIONING = _between("lower", "schedule-warps")
VERSIONING_PASSES = (
    Pass("unroll-short-loops", unroll_short_loops),
    Pass("embed-barriers", embed_barriers),
    *_between("canonicalise-loops", "form-gangs"),
    Pass("find-rows", find_rows),
    Pass("assume-bounds", assume_bounds),
    Pass("find-partitions", find_partitions),
    Pass("unroll-barrier-loops", unroll_barrier_loops),
    Pass("split-loops", split_loops),
    Pass("assume-shared-size", assume_shared_size),
    Pass("skip-clearing", skip_clearing),
    Pass("merge-stores", merge_stores),
    Pass("coarsen", coarsen_lanes),
    Pass("remove-idle-barriers", remove_idle_barriers),
    Pass("chain-offsets", chain_offsets),
    Pass("extract-barriers", extract_barriers),
    *_between("remove-unused", PASSES[-1].name),
    Pass("hoist-checks", hoist_checks),
    Pass("refill-gangs", refill_gangs),
    Pass("group-loads", group_loads),
    Pass("choose-unrolling", choose_unrolling),
    *_LAYOUT_PASSES,
    Pass("straighten-shared", straighten_shared),
)

PROPERTIES = frozenset({"ir", "regions", "lean", "gangs"})  # those that a plug-in may require


class Compilation(NamedTuple):
    """A kernel's IR, with all that it was made from."""

    kernel: CheckedKernel
    launch: Specialisation
    options: CompileOptions
    ir: KernelIR

    @property
    def lines(self) -> list[int]:
        """The source line of each instruction."""
        return [location.line for location in self.kernel.image.locations]

    def vectorised(self, lacks: tuple[Feature, ...], **tuning: Any) -> KernelIR:
        """A CPU thread's code, for a printer. The IR must have the property `gangs`."""
        # The vectoriser only reads the regions, but the passes before it may change them.
        is_changed = self.ir.local or self.ir.has_pointers
        kernel = clone_kernel(self.ir) if is_changed else dataclasses.replace(self.ir)
        options = dataclasses.replace(self.options, lacks=lacks, **tuning)
        is_short = len(self.kernel.reachable) <= options.fast_version_instructions
        if not self.launch.is_large:
            options = dataclasses.replace(options, most_tuned_atomics=0)
        elif options.optimise and is_short and gains_from_version(self.ir, options):
            kernel.fast_version = self.fast_version(options)
        run_passes(kernel, VECTORISING_PASSES, options)
        return kernel

    def fast_version(self, options: CompileOptions) -> KernelIR | None:
        kernel = lower(self.kernel, self.launch, options)
        run_passes(kernel, (*_BEFORE_VERSIONING, *VERSIONING_PASSES), options)
        return kernel if is_usable(kernel, self.ir, options) else None

    def legalised(self, lacks: tuple[Feature, ...], redundant: Set[RedundantCheck]) -> KernelIR:
        """One lane's code, for a printer, without the checks that are `redundant`."""
        copies: dict[Op, Op] = {}
        kernel = clone_kernel(self.ir, copies)
        remove_checks(kernel, {(copies[op], x and copies.get(x, x)) for op, x in redundant})
        run_passes(kernel, DEVICE_PASSES, dataclasses.replace(self.options, lacks=lacks))
        return kernel

    def remarks(self) -> Remarks:
        by_pc: dict[int, set[Remark]] = {}
        for pc, remark in self.vectorised(()).remarks:
            by_pc.setdefault(pc, set()).add(remark)
        return Remarks(self.ir.width, by_pc)


def pipeline(requires: Collection[str], *, optimise: bool) -> list[Pass]:
    """The passes that lead to these properties, and the optimisations that then can run."""
    wanted = set(requires)
    for each in reversed(PASSES):
        if wanted.intersection(each.provides):
            wanted.update(each.requires)
    return [
        each
        for each in PASSES
        if wanted.intersection(each.provides)
        or (optimise and not each.provides and wanted.issuperset(each.requires))
    ]


@collector_paused()
def compile_kernel(
    kernel: CheckedKernel,
    launch: Specialisation,
    requires: Collection[str],
    options: CompileOptions,
    *,
    after: Callable[[Pass, PassResults, Compilation], object] | None = None,
) -> Compilation:
    """`after` is called after each pass."""
    refuse_unsupported(kernel.image)
    require_lowerings(kernel.intrinsics, options.targets)
    options = dataclasses.replace(options, has_gangs="gangs" in requires)
    unit = Compilation(kernel, launch, options, lower(kernel, launch, options))
    for each in pipeline(requires, optimise=options.optimise):
        results = run_passes(unit.ir, [each], options)
        if after:
            after(each, results, unit)
    return unit


@collector_paused()
def run_passes(kernel: KernelIR, passes: Iterable[Pass], options: CompileOptions) -> PassResults:
    results: dict[str, Any] = {}
    for each in passes:
        results |= each.run(kernel, options) or {}
        if os.environ.get("ATLAS_VERIFY_IR"):
            from atlasasm.compiler.ir.verifier import verify

            try:
                verify(kernel)
            except IRError as error:
                raise IRError(f"after the pass {each.name}, {error}") from None
    return results
