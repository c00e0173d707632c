"""Makes a task from a call of a kernel, and a call from a task."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.kernel import CompiledKernel
from atlasasm.isa.signature import Signature
from atlasasm.runtime.arrays import BYTE, Array, address_of, public_dtype
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.machine import Machine, empty_machine
from atlasasm.runtime.pools import reserved_pages
from atlasasm.support.diagnostics import Location
from atlasasm.support.errors import AtlasError
from atlasasm.workloads.graph import GraphArray, Memory, Operand, Task, VaryingScalar, View

_NO_LIMIT = 1 << 56


class Slot(NamedTuple):
    """An argument that is item `number` of a run's scalars."""

    number: int


def placeholder(size: int) -> Array:
    """Bytes that have an address of their own, and take no memory while nothing touches them."""
    if size < 1 << 20:
        return np.empty(size + 64, BYTE)[:size]
    try:
        return np.frombuffer(reserved_pages(size), BYTE, size)
    except (OSError, OverflowError):
        problem = f"tracing a workload needs {format_size(size)} more of address space"
        raise AtlasError("OutOfMemory", f"{problem}: raise any limit of ulimit -v") from None


def signature_names(kernel: CompiledKernel) -> dict[str, str]:
    """For the arguments that a call spells differently from the signature."""
    launcher = kernel._launcher
    is_cuda = isinstance(launcher, CudaLauncher)
    return {name: x.name for name, x in launcher.arguments.items()} if is_cuda else {}  # type: ignore[attr-defined]


def make_task(
    name: str,
    kernel: CompiledKernel,
    arguments: Mapping[str, Any],
    arrays: Sequence[GraphArray],
    at: Location,
) -> tuple[Task, list[GraphArray]]:
    """Checks a call as a launch would. Each argument is a `View`, a `Slot` or a fixed value.

    A view may be passed for a parameter of its own type. The outputs that the call leaves out are
    returned too, to be added to `arrays`.
    """
    launcher, names = kernel._launcher, signature_names(kernel)
    signature = launcher.kernel.image.signature
    views = {key: x for key, x in arguments.items() if type(x) is View}
    slots = {key: x for key, x in arguments.items() if type(x) is Slot}
    fixed = {key: x for key, x in arguments.items() if key not in views and key not in slots}
    parameters = {x.name for x in signature.parameters}
    loaded = {key: views.pop(key) for key in [*views] if names.get(key, key) in parameters}

    memory = {x.array: placeholder(arrays[x.array].nbytes) for x in views.values()}
    passed = {key: x.of(memory[x.array]) for key, x in views.items()}
    zeros = {key: _value_of(signature, names.get(key, key), 0) for key in (*slots, *loaded)}
    call = passed | zeros | fixed
    prepared = launcher.prepare_only(
        {key: call[key] for key in arguments},
        empty_machine(_NO_LIMIT),
        kernel._config,
        kernel._timeout,
        allocate=lambda shape, dtype: np.ndarray(
            shape, dtype, placeholder(int(np.prod(shape)) * dtype.itemsize)
        ),
    )
    is_direct = (
        not prepared.originals
        and not prepared.other_buffers
        and all(x is not None for x in fixed.values())  # a null pointer
        and all(
            launcher.usage.alignments.get(names.get(key, key), 1) <= x.dtype.alignment
            for key, x in views.items()
        )
        and prepared.handles == prepared.binding.handles
        and all(
            prepared.addresses.get(names.get(key, key)) == address_of(x)
            for key, x in passed.items()
        )
    )
    outputs: list[GraphArray] = []
    for output, *_ in prepared.binding.allocated:
        buffer, words = launcher.buffers[output], prepared.arrays[output]
        shown = (
            as_elements(buffer, words) if buffer.holds else words.view(public_dtype(buffer.type))
        )
        views[output] = View(len(arrays) + len(outputs), 0, shown.dtype, shown.shape)
        outputs.append(GraphArray(f"{name}.{output}", shown.dtype, shown.shape, is_given=False))

    operands = [_operand(kernel, key, names.get(key, key), view) for key, view in views.items()]
    operands += [Operand(k, names.get(k, k), x, True, False, True) for k, x in loaded.items()]
    varying = tuple(VaryingScalar(key, names.get(key, key), x.number) for key, x in slots.items())
    unfixed = {names.get(key, key) for key in zeros}
    bits = {
        k: x for k, x in (prepared.binding.scalars | prepared.scalars).items() if k not in unfixed
    }
    binding = prepared.binding
    task = Task(name, kernel, tuple(operands), varying, fixed, bits, binding, at, is_direct)
    return task, outputs


def _operand(kernel: CompiledKernel, argument: str, name: str, view: View) -> Operand:
    usage = kernel._launcher.usage
    is_loaded = usage.loads_anywhere or name in usage.loaded_arrays
    reads = is_loaded and name not in usage.cleared_outputs
    return Operand(argument, name, view, reads, name in usage.changed_buffers)


def _value_of(signature: Signature, name: str, bits: int) -> Any:
    type_ = signature.scalar_type(name)
    if signature.scalar_element(name) is not type_:
        return bool(bits)
    return np.array(bits, f"u{type_.size}").view(public_dtype(type_))[()]


def scalar_bits(task: Task, memory: Memory, scalars: Sequence[int]) -> dict[str, int]:
    """Of the parameters that are not fixed, by their names in the signature."""
    loaded = ((x.name, x.view.of(memory[x.view.array])) for x in task.operands if x.is_scalar)
    convert = task.kernel._launcher.scalar_bits
    bits = {name: convert(name, array.reshape(())[()]) for name, array in loaded}
    return bits | {x.name: scalars[x.slot] for x in task.varying}


def prepare_task(
    task: Task,
    memory: Memory,
    scalars: Sequence[int],
    machine: Machine | None = None,
    clears: bool = True,
) -> tuple[PreparedLaunch, dict[str, Any]]:
    """The launch, with its outputs cleared as in a plain call, and that call's arguments."""
    kernel, signature = task.kernel, task.checked.image.signature
    bits = scalar_bits(task, memory, scalars)
    arguments = {x.argument: x.view.of(memory[x.view.array]) for x in task.operands}
    spellings = {x.name: x.argument for x in task.varying}
    spellings |= {x.name: x.argument for x in task.operands}
    for name, value in bits.items():
        arguments[spellings[name]] = _value_of(signature, name, value)
    arguments |= task.fixed
    prepare = kernel._launcher.prepare if clears else kernel._launcher.prepare_only
    machine = machine or empty_machine(kernel._options.limit)
    prepared = prepare(arguments, machine, kernel._config, kernel._timeout)
    for name, *_ in task.binding.allocated:  # the user's call has left these out
        arguments.pop(name, None)
    return prepared, arguments
