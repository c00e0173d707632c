"""CUDA's words for the machine's, and what a CUDA kernel's instructions were in its source."""

import re

from atlasasm.isa.cuda import VectorPart
from atlasasm.isa.image import Image
from atlasasm.isa.operands import Register

_IN_CUDA = {
    "lane": "thread",
    "lanes": "threads",
    "bar.sync": "__syncthreads()",
    "bar.warp": "__syncwarp()",
    "memfence.device": "__threadfence()",
    ".acquire": "memory_order_acquire",
    ".block": "thread_scope_block",
    ".device": "thread_scope_device",
}
_IN_NUMBA = {
    **{f"__{name}": f"cuda.{name}" for name in ("sync", "threadfence", "ballot_sync")},
    "atomicAdd": "cuda.atomic.add",
}
_TERM = re.compile(r"(?<![\w.])\.?\w+(?:\.\w+)?")
_BARRIERS = {
    "block.count": "__syncthreads_count()",
    "block.and": "__syncthreads_and()",
    "block.or": "__syncthreads_or()",
}


def in_cuda_terms(text: str, image: Image) -> str:
    """Translate advice, if the kernel is CUDA's. The text must hold no name of the user's."""
    if image.is_cuda:
        text = _TERM.sub(lambda term: _IN_CUDA.get(term[0], term[0]), text)
    for cuda, numba in _IN_NUMBA.items() if image.is_numba else ():
        text = text.replace(cuda, numba)
    return text


def barrier_name(image: Image, pc: int) -> str:
    name = image.code[pc].opcode.name
    return in_cuda_terms(_BARRIERS.get(name) or _IN_CUDA.get(name, name), image)


def vector_parts(image: Image) -> dict[int, VectorPart]:
    """By pc, the loads and stores that are parts of a wider one."""
    return {
        placement.start + part.index: part
        for placement in image.placements
        for part in (placement.body.cuda.vector_parts if placement.body.cuda else ())
    }


def unused_loads(image: Image) -> set[int]:
    """The parts of vector loads that nothing reads. The optimiser has widened such a load."""
    parts = vector_parts(image)
    read = {
        operand.index
        for instruction in (image.code if parts else ())
        for operand, _, _ in instruction.reads()
        if isinstance(operand, Register)
    }
    return {pc for pc in parts if (x := image.code[pc].written()) and x[0].index not in read}
