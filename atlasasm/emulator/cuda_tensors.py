"""Advice for a program that asks PyTorch for a CUDA device, which the emulated GPU is not."""

import functools
import sys

_ADVICE = (
    "The emulated GPU is no device of PyTorch's, so keep tensors on the CPU: Triton kernels take "
    'them there. In place of "cuda", write triton.runtime.driver.active.get_active_torch_device(), '
    "which is the CPU here and the GPU elsewhere."
)


@functools.cache
def install() -> None:
    """Add a note to the error that PyTorch raises. It must have been imported."""
    cuda = sys.modules["torch"].cuda
    initialise = cuda._lazy_init

    def explained() -> None:
        try:
            initialise()
        except (AssertionError, RuntimeError) as error:
            error.add_note(_ADVICE)
            raise

    cuda._lazy_init = explained
