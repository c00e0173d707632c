"""Proves that the lanes of a block meet where they wait, and do not race on shared memory."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.image import Image
from atlasasm.isa.opcode import Effect
from atlasasm.stream.abstract_execution import Point
from atlasasm.stream.abstract_values import LANE, AffineForm, Facts
from atlasasm.support.graphs import closure
from atlasasm.workloads.analysis.code import code_shape
from atlasasm.workloads.analysis.constraints import LinearFacts, Variables, form_of, renamed

_LANES = 0b111 << LANE
_MOST_PAIRS = 200


class Access(NamedTuple):
    """Some lanes' access. Those of one instruction are together all that are in bounds."""

    pc: int
    facts: Facts
    offset: AffineForm  # in bytes
    size: int
    barriers: frozenset[str]  # one of these is the last that its lanes have passed


def divergent_regions(
    image: Image, forks: Mapping[int, int], counters: Mapping[int, Point], variables: Variables
) -> dict[int, range]:
    """For each branch at which a block's lanes may part: the code before they are together again.

    `forks` has the variables that decide each branch that may go either way, or -1 for data.
    """
    regions, varying = dict[int, range](), _LANES
    sources = {pc: -1 if x < 0 else variables.sources_of(x) for pc, x in forks.items()}
    while fresh := [pc for pc, x in sources.items() if x & varying and pc not in regions]:
        regions |= {pc: _region(image, pc) for pc in fresh}
        for counter, head in counters.items():
            if any(pc in region for pc in head for region in regions.values()):
                varying |= 1 << counter
    return regions


def _region(image: Image, fork: int) -> range:
    """The least range of code that no branch leaves but at its end, or to exit."""
    code, targets, region = image.code, image.targets, range(fork, fork + 1)
    while True:
        jumps = [targets[pc] for pc in region if pc in targets and code[pc].opcode.name != "call"]
        jumps = [x for x in jumps if code[x].opcode.name != "exit" or code[x].guard]
        wider = range(min([region.start, *jumps]), max([region.stop, *jumps]))
        if wider == region:
            return region
        region = wider


def waits_while_apart(
    kernel: CheckedKernel, regions: Mapping[int, range], waits: Iterable[Point]
) -> list[set[Point]]:
    """For each region in which some lanes may wait: all the waits that can follow its branch."""
    code, successors, found = kernel.image.code, code_shape(kernel).successors, []
    for fork, region in regions.items():
        has_ret = any(code[pc].opcode.name == "ret" for pc in region)
        if has_ret or any(pc in region for point in waits for pc in point):
            later = closure([fork], successors)
            found.append({point for point in waits if point[-1] in later})
    return found


def may_deadlock(image: Image, waits: Iterable[Point]) -> bool:
    """If lanes are apart. They still meet at one barrier, or at warp instructions of one kind."""
    code = image.code
    kinds = {x if is_barrier(image, x[-1]) else code[x[-1]].mnemonic for x in waits}
    return len(kinds) > 1


def is_barrier(image: Image, pc: int) -> bool:
    return Effect.BARRIER in image.code[pc].opcode.effects


def may_race(image: Image, accesses: Sequence[Access], block: Sequence[int], blocks: int) -> bool:
    """On one shared array, if all lanes pass each barrier together. `blocks` are variables."""
    code, pairs = image.code, 0
    for a, b in itertools.combinations_with_replacement(accesses, 2):
        if a.barriers.isdisjoint(b.barriers) or (code[a.pc].is_atomic and code[b.pc].is_atomic):
            continue
        if Effect.STORES not in code[a.pc].opcode.effects | code[b.pc].opcode.effects:
            continue
        (a_low, a_high), (b_low, b_high) = a.facts.bounds(a.offset), b.facts.bounds(b.offset)
        if a_low < b_high + b.size and b_low < a_high + a.size:
            pairs += 1
            if pairs > _MOST_PAIRS or _may_overlap(a, b, block, blocks):
                return True
    return False


def _may_overlap(a: Access, b: Access, block: Sequence[int], blocks: int) -> bool:
    """In two lanes of a block. The second has its own copy of every variable but the block's."""
    first, second = cast(LinearFacts, a.facts), cast(LinearFacts, b.facts)
    used = {n for terms, _ in second for n, _ in terms}.union(
        n for n, coeff in enumerate(b.offset.coeffs) if coeff
    )
    copies = {n: first.variables.named(("other", n)) for n in sorted(used) if not blocks >> n & 1}
    forms = {n: form_of(copy) for n, copy in copies.items()}
    facts: LinearFacts | None = first
    for terms, limit in second:
        copied = tuple(sorted((copies.get(n, n), coeff) for n, coeff in terms))
        facts = facts and facts.assuming(copied, limit)
    gap = renamed(b.offset, forms).minus(a.offset)
    for margin in (gap.shifted(b.size - 1), gap.times(-1).shifted(a.size - 1)):
        facts = facts and facts.assuming_non_negative(margin)
    lane = AffineForm((0, 0, 1, block[0], block[0] * block[1]), 0, 0)
    distance = renamed(lane, forms).minus(lane)
    return any(
        facts and facts.assuming_non_negative(distance.times(x).shifted(-1)) for x in (1, -1)
    )
