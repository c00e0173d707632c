"""The stand-in through which Triton reaches the emulated GPU.

Triton's own compiler makes the PTX. `backend` takes the place of its NVIDIA backend and driver,
`launcher` runs a kernel, `arguments` finds the memory of arrays, and `autotuning` chooses a
configuration without timing any.
"""

import functools
import sys
from typing import Any, NoReturn

from atlasasm.support.errors import AtlasError

VERSIONS = ("3.6", "3.7", "3.8", "3.9")

_NO_CUDA_TENSORS = (
    "The emulated GPU runs Triton kernels on CPU tensors, and PyTorch has no CUDA device here. "
    'In place of "cuda", write triton.runtime.driver.active.get_active_torch_device(), '
    "which is the CPU here and the GPU elsewhere."
)


@functools.cache
def install() -> None:
    """Make every later launch of a Triton kernel in this process run on the emulated GPU."""
    import triton

    if ".".join(triton.__version__.split(".")[:2]) not in VERSIONS:
        raise AtlasError(
            "UnsupportedVersion",
            f"Triton {triton.__version__} is installed, but the emulated GPU supports "
            f"{VERSIONS[0]} to {VERSIONS[-1]}: pip install 'atlasasm[triton]'",
        )
    if triton.knobs.runtime.interpret:
        _refuse_interpreter()

    from triton.runtime.interpreter import InterpretedFunction

    from atlasasm.emulator.triton import arguments, autotuning, backend

    InterpretedFunction.__init__ = _refuse_interpreter  # a program may set the variable itself
    backend.install()
    arguments.install()
    autotuning.install()
    if torch := sys.modules.get("torch"):
        _explain_missing_cuda(torch)


def _refuse_interpreter(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise AtlasError(
        "UnsupportedOperation",
        "TRITON_INTERPRET is set, so Triton's interpreter would run the kernels, and the emulated "
        "GPU would neither run nor check them: unset it",
    )


def _explain_missing_cuda(torch: Any) -> None:
    """Add a note to the error that PyTorch raises for `device="cuda"`."""
    initialise = torch.cuda._lazy_init

    def explained() -> None:
        try:
            initialise()
        except (AssertionError, RuntimeError) as error:
            error.add_note(_NO_CUDA_TENSORS)
            raise

    torch.cuda._lazy_init = explained
