"""Why two accesses that race are unordered, and how to order them."""

from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda_lines import is_in_toolkit
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import ScratchName, array_of
from atlasasm.support.diagnostics import Location
from atlasasm.tools.observe.check import ordering
from atlasasm.tools.observe.check.happens_before import Lack
from atlasasm.tools.observe.check.ordering import acquires, covers_launch, releases

_SAME_PC_HINT = "let only one lane do it, give each its own element, or use an atomic"
_ROW_HINT = "check for an index that passes the end of a row, into the next. If there is none: "


class HintedAccess(NamedTuple):
    pc: int
    block: int
    lane: int  # within the block
    location: Location
    element: str  # as the report names it
    block_size: int


class Explanation(NamedTuple):
    reason: str
    hint: str


class _Terms(NamedTuple):
    """How the kernel's language spells what orders accesses."""

    barrier: str
    warp_barrier: str
    fence: str
    acquire: str
    block: str
    device: str


_ASSEMBLY = _Terms("bar.sync", "bar.warp", "memfence.device", ".acquire", ".block", ".device")
_PYTHON = _Terms("barrier()", "warp_barrier()", "fence()", '"acquire"', '"block"', '"device"')


def explain_race(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess, lack: Lack | None
) -> Explanation:
    if kernel.image.is_triton:
        return _in_triton(kernel, earlier, later)
    terms, code = _terms_at(kernel, later), kernel.image.code
    atomics = code[earlier.pc].is_atomic + code[later.pc].is_atomic
    mixed = ", and an atomic is safe only beside other atomics" if atomics else ""
    if atomics == 2:
        reason = f"they are in different blocks, and the scope {terms.block} covers only one"
        return Explanation(reason, f"make the scope of both {terms.device}")
    if lack is Lack.FENCE:
        return Explanation(
            "the other access was released, and a relaxed read saw that, but did not acquire it",
            f"put a {terms.fence} after that read, or give the read the order {terms.acquire}",
        )
    if earlier.block != later.block:
        return _between_blocks(kernel, earlier, later, lack) or Explanation(
            f"they are in different blocks, which no barrier can order{mixed}",
            "give each block its own elements, use atomics for both, or split the launch in two",
        )
    barrier, remark = _within_block(kernel, earlier, later)
    reason = f"they are in one block, with no barrier between them{mixed}{remark}"
    rows = _row_advice(kernel, earlier, later)
    if earlier.pc == later.pc:
        return Explanation(reason, rows + _SAME_PC_HINT)
    if kernel.image.is_cuda:
        hint = _cuda_hint(kernel, earlier, later, barrier)
    elif ordering.access_kind(code[earlier.pc]) == ordering.access_kind(code[later.pc]):
        hint = f"put a {barrier} between them, or give each lane its own element"
    else:
        hint = f"if both update it, use an atomic; otherwise put a {barrier} between them"
    return Explanation(reason, rows + hint + _warp_advice(kernel, earlier, later, barrier))


def _in_triton(kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess) -> Explanation:
    if earlier.block != later.block:
        if any(x.is_atomic for x in ordering.reachable_code(kernel)):
            return Explanation(
                "they are in different programs, and the kernel's atomics do not order them",
                'use atomics for both, with scope="gpu". If one program hands data to another, put '
                'tl.debug_barrier() before the atomic that signals, and keep sem="acq_rel"',
            )
        return Explanation(
            "they are in different programs, which run in any order",
            "give each program its own elements, use an atomic such as tl.atomic_add, or split "
            "the launch in two",
        )
    if earlier.location[:2] == later.location[:2] and _both_write(kernel, earlier, later):
        return Explanation(
            "one store gives that element two different values",
            "mask all but one of them, or use an atomic such as tl.atomic_add",
        )
    return Explanation(
        "they are in one program, but Triton has given them to different threads",
        "put tl.debug_barrier() between them",
    )


def explain_refusal(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess
) -> Explanation:
    """For a race that the dry run has found."""
    barrier, remark = _within_block(kernel, earlier, later)
    hint = f"put a {barrier} between them; if both update it, use an atomic"
    if kernel.image.is_cuda:
        hint = _cuda_hint(kernel, earlier, later, barrier)
    hint += _warp_advice(kernel, earlier, later, barrier)
    reason = f"both are in block 0, with no barrier between them{remark}"
    hint = _SAME_PC_HINT if earlier.pc == later.pc else hint
    return Explanation(reason, _row_advice(kernel, earlier, later) + hint)


def _cuda_hint(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess, barrier: str
) -> str:
    first, second = earlier.location, later.location
    if first[:2] == second[:2]:
        return (
            "if several lanes update one element, use an atomic such as atomicAdd; otherwise read "
            f"into a variable, and write after a {barrier}"
        )
    where = "between them"
    if first.source == second.source:
        where = f"between line {first.line} and line {second.line}"
        if first.line > second.line and not (first.expansion or second.expansion):
            where = f"after line {first.line}, before line {second.line} runs"
    both_write = _both_write(kernel, earlier, later)
    return f"put a {barrier} {where}" + ", or give each lane its own element" * both_write


def _both_write(kernel: CheckedKernel, *accesses: HintedAccess) -> bool:
    return all(Effect.STORES in kernel.image.code[x.pc].opcode.effects for x in accesses)


def _row_advice(kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess) -> str:
    """PTX has only byte offsets, so `tile[0][20]` of a 20 x 20 array is seen as `tile[1][0]`."""
    has_rows = kernel.image.is_cuda and "][" in later.element
    return _ROW_HINT if has_rows and _both_write(kernel, earlier, later) else ""


def _terms_at(kernel: CheckedKernel, access: HintedAccess) -> _Terms:
    return _PYTHON if kernel.image.locations[access.pc].source.is_python else _ASSEMBLY


def _within_block(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess
) -> tuple[str, str]:
    """The barrier to suggest, and a remark on why the kernel's warp instructions do not do."""
    terms = _terms_at(kernel, later)
    used = {x.opcode.name for x in ordering.reachable_code(kernel) if x.category == "warp"}
    if earlier.lane // WARP_SIZE != later.lane // WARP_SIZE:
        remark = f"; a {terms.warp_barrier} orders only the lanes of one warp"
        return terms.barrier, remark if "bar.warp" in used else ""
    if "bar.warp" in used:
        return terms.warp_barrier, f", nor a {terms.warp_barrier} at which both meet"
    if used and not kernel.image.is_cuda:  # there, other pairs may span warps
        return terms.warp_barrier, "; a shuffle or a vote orders no memory"
    return terms.barrier, ""


def _warp_advice(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess, suggested: str
) -> str:
    barrier = _terms_at(kernel, later).warp_barrier
    is_one_warp = earlier.lane // WARP_SIZE == later.lane // WARP_SIZE
    if kernel.image.is_cuda:  # only one pair is known, and others may span warps
        is_one_warp = later.block_size <= WARP_SIZE
    return f". Within a warp, a {barrier} will do" if is_one_warp and suggested != barrier else ""


def _between_blocks(
    kernel: CheckedKernel, earlier: HintedAccess, later: HintedAccess, lack: Lack | None
) -> Explanation | None:
    """What is wrong with the kernel's signalling through atomics, if it has any."""
    terms, image = _terms_at(kernel, later), kernel.image
    own = {earlier.pc, later.pc}
    # The toolkit's atomic functions have an instruction for each address space.
    callees = [image.placement_at(pc) for pc in own if is_in_toolkit(image, pc)]
    own |= {x.start + index for x in callees for index in range(len(x.body.instructions))}
    code = [image.code[pc] for pc in kernel.reachable - own]
    signals = [x for x in code if x.is_atomic and not _names_scratch_memory(x)]
    reads = [x for x in signals if x.written()]
    writes = [x for x in signals if Effect.STORES in x.opcode.effects]
    if not (reads and writes):
        return None
    releasing = [x for x in code if releases(x)]
    if lack is Lack.SCOPE or any(map(_are_all_narrow, (reads, writes, releasing))):
        reason = f"they are in different blocks, and the scope {terms.block} covers only one"
        return Explanation(reason, f"make the scope {terms.device} in both atomics and fences")
    if lack is Lack.READ and not any(acquires(x) and covers_launch(x) for x in code):
        return Explanation(
            "they are in different blocks: the other access was released, but nothing acquires",
            f"put a {terms.fence} after the atomic that waits for it, or use {terms.acquire}",
        )
    if lack is Lack.READ:
        return Explanation(
            "they are in different blocks: the other access was released, but not to this lane",
            f"first wait for the signal with an atomic; if another lane does, "
            f"put a {terms.barrier} after it",
        )
    return Explanation(
        "they are in different blocks, and no fence or release has published the other access",
        f"put a {terms.fence} before the atomic that signals it, and a {terms.barrier} too if "
        "another lane signals",
    )


def _are_all_narrow(instructions: list[Instruction]) -> bool:
    return bool(instructions) and not any(map(covers_launch, instructions))


def _names_scratch_memory(access: Instruction) -> bool:
    return access.memory is not None and isinstance(array_of(access.memory), ScratchName)
