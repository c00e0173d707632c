# mypy: disable-error-code="name-defined, valid-type"
# ruff: noqa: F821
"""The tasks of `x.copy()` and of `target[...] = source`."""

import functools
from typing import Any

import numpy as np

from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.lang import In, InOut, global_id, i64, kernel, u8, u16, u32, u64
from atlasasm.runtime.arrays import BYTE
from atlasasm.workloads.tracing.draft import Draft, NotATask, Place
from atlasasm.workloads.tracing.layout import size_of, whole_layout

_OPTIONS = Options()
_WORDS = {1: u8, 2: u16, 4: u32, 8: u64}
_AXES = "xyz"


def add_copy(draft: Draft, source: Place, target: Place | None = None) -> Place:
    return draft.copy(source, target, _OPTIONS, "copy")


def add_assignment(draft: Draft, source: Place, target: Place) -> None:
    """As in NumPy, the source is broadcast, and is read before the target is written."""
    given, wanted = source.layout, target.layout
    if given.dtype != wanted.dtype:
        raise NotATask(f"it converts {given.dtype} to {wanted.dtype}")
    if not wanted.is_writable:
        raise NotATask("the target is read-only")
    arrays = draft.stand_in(source), draft.stand_in(target)
    is_uneven = len(wanted.shape) == 1 and given.strides[-1:] != wanted.strides
    if is_uneven and given.shape and np.shares_memory(*arrays):  # NumPy may not read it first
        raise NotATask("the two sides overlap, and have different steps")
    is_one_operand = source.number == target.number and not wanted.is_contiguous
    if is_one_operand or np.may_share_memory(*arrays):
        source = add_copy(draft, source)
    try:
        source = draft.place_of(np.broadcast_to(draft.stand_in(source), wanted.shape))
    except ValueError:
        raise NotATask(f"the shapes {given.shape} and {wanted.shape} differ") from None
    if wanted.is_contiguous:
        add_copy(draft, source, target)
    else:
        _add_strided(draft, source, target)


def _add_strided(draft: Draft, source: Place, target: Place) -> None:
    """Each operand is all of its array, as words."""
    layout = target.layout
    word = int(np.gcd(layout.dtype.itemsize, 8))
    # For each axis: the target's stride, the source's, and the length. The slowest comes last.
    axes = [*zip(layout.strides, source.layout.strides, layout.shape, strict=True)]
    axes.append((word, word, layout.dtype.itemsize // word))
    axes = sorted((x for x in axes if x[2] > 1), key=lambda x: abs(x[0]))
    if len(axes) > len(_AXES):
        raise NotATask(f"the target is not contiguous, and has more than {len(_AXES)} axes")
    extent = word
    for stride, _, length in axes:
        if abs(stride) < extent:
            raise NotATask("the target's elements may overlap")
        extent += abs(stride) * (length - 1)
    arguments: dict[str, Any] = {}
    for name, (number, lying) in (("source", source), ("target", target)):
        size = size_of(lying.whole)
        if size % word or lying.offset % word:
            raise NotATask(f"the {name} is a view of an array of smaller elements")
        memory = draft.stand_in(Place(number, whole_layout(*lying.whole)))
        arguments[name] = draft.place_of(memory.reshape(-1).view(BYTE).view(f"u{word}"))
        arguments[f"{name}_start"] = lying.offset // word
    axes += [(0, 0, 1)] * (len(_AXES) - len(axes))
    for axis, (stride, source_stride, length) in zip(_AXES, axes, strict=True):
        arguments |= {f"target_{axis}": stride // word, f"source_{axis}": source_stride // word}
        arguments[f"length_{axis}"] = length
    draft.launch(_assigning_kernel(word), arguments, "assign")


@functools.cache
def _assigning_kernel(size: int) -> CompiledKernel:
    word = _WORDS[size]

    @kernel(lanes="length_x, length_y, length_z")
    def assign(
        source: In[word, "m"],
        target: InOut[word, "n"],
        source_start: i64,
        source_x: i64,
        source_y: i64,
        source_z: i64,
        target_start: i64,
        target_x: i64,
        target_y: i64,
        target_z: i64,
        length_x: i64,
        length_y: i64,
        length_z: i64,
    ) -> None:
        x, y, z = global_id(0), global_id(1), global_id(2)
        value = source[source_start + x * source_x + y * source_y + z * source_z]
        target[target_start + x * target_x + y * target_y + z * target_z] = value

    return assign._compiled
