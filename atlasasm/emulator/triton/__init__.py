"""The stand-in through which Triton reaches the emulated GPU.

Triton's own compiler makes the PTX. `backend` takes the place of its NVIDIA backend and driver,
`program_order` adds barriers, `launcher` runs a kernel, `arguments` finds the memory of arrays, and
`autotuning` chooses a configuration without timing any.
"""

import functools
from typing import Any, NoReturn

from atlasasm.support.errors import AtlasError

VERSIONS = ("3.6", "3.7", "3.8", "3.9")


@functools.cache
def install() -> None:
    """Make every later launch of a Triton kernel in this process run on the emulated GPU."""
    import triton

    if ".".join(triton.__version__.split(".")[:2]) not in VERSIONS:
        raise AtlasError(
            "UnsupportedVersion",
            f"Triton {triton.__version__} is installed, but the emulated GPU supports "
            f"{VERSIONS[0]} to {VERSIONS[-1]}: pip install '.[triton]'",
        )
    if triton.knobs.runtime.interpret:
        _refuse_interpreter()

    from triton.runtime.interpreter import InterpretedFunction

    from atlasasm.emulator.triton import arguments, autotuning, backend

    InterpretedFunction.__init__ = _refuse_interpreter  # a program may set the variable itself
    backend.install()
    arguments.install()
    autotuning.install()


def _refuse_interpreter(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise AtlasError(
        "UnsupportedOperation",
        "TRITON_INTERPRET is set, so Triton's interpreter would run the kernels, and the emulated "
        "GPU would neither run nor check them: unset it",
    )
