"""From a verified kernel to regions in SSA form, for a target that runs a block's lanes in turn."""

from atlasasm.compiler import cleanup
from atlasasm.compiler.ir import Lowered, Region, Specialisation
from atlasasm.compiler.lower import lower
from atlasasm.compiler.regions import split
from atlasasm.isa.checked import CheckedKernel


def to_regions(
    kernel: CheckedKernel, launch: Specialisation, *, optimise: bool
) -> tuple[Lowered, list[Region]]:
    lowered = lower(kernel, launch, optimise=optimise)
    regions = split(lowered, optimise=optimise)
    for region in regions:
        if optimise:
            cleanup.keep_halves_wide(region)
            cleanup.defer_canonical_nans(region)
        cleanup.remove_unused(region)
    return lowered, regions
