"""Reports a compiler's failure at the intrinsics whose text it was given."""

import contextlib
from collections.abc import Iterator, Sequence

from atlasasm.isa.checked import CheckedKernel
from atlasasm.support.diagnostics import Note, listed
from atlasasm.support.errors import AtlasError


@contextlib.contextmanager
def blaming_lowerings(kernel: CheckedKernel, targets: Sequence[str]) -> Iterator[None]:
    """Around compiling and loading the kernel. The rest of its code is known to compile."""
    try:
        yield
    except AtlasError as error:
        if error.kind not in ("CompilerError", "DeviceError"):
            raise
        choices = {x: x.choice(targets) or "" for x in kernel.intrinsics}
        texts = {x: x.lowerings[name] for x, name in choices.items() if name in x.lowerings}
        if not texts:
            raise
        quoted = [x for x, text in texts.items() if _quotes(error.message, text)]
        first, *others = suspects = quoted or list(texts)
        names = listed([f"{x.name} for {choices[x]}" for x in suspects], "or")
        notes = [Note(line) for line in error.message.splitlines() if line.strip()]
        notes += (Note(f"{x.name} is defined here", x.location) for x in others)
        raise first.error(f"the lowering of {names} does not compile", *notes) from None


def _quotes(message: str, text: str) -> bool:
    """Compilers show the line at fault. A short one, such as `}`, could be anyone's."""
    return any(len(line) > 8 and line in message for line in map(str.strip, text.splitlines()))
