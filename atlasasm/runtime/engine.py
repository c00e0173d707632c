"""What the runtime asks of an engine."""

from dataclasses import dataclass
from typing import Protocol

from atlasasm.runtime.launch import Launch


@dataclass(frozen=True, slots=True)
class Stop:
    """Why and where a launch ended early. The runtime words it, so all engines say the same.

    | kind | values |
    |---|---|
    | `BufferOutOfBounds`, `SharedOutOfBounds` of an element | each index, exact, offset added |
    | those of an address, `MisalignedAtomic` | handle (0 if shared), byte offset modulo 2^64 |
    | `InvalidBufferHandle`, `ReadOnlyBuffer`, `InvalidPoolHandle` | handle |
    | `PoolOutOfBounds` | handle, byte offset, the pool's size |
    | `UninitializedRegister` | the read's place in `Instruction.reads()` |
    | `TypeMismatch` | that place, the `Type.value` found |
    | `DivisionByZero` | the dividend's bits |
    | `InvalidClassIndex`; `InvalidBoundaryCoordinates` | the class; the page |
    | `BarrierDivergence` | another lane of the block, the position where it waits |
    | `Trap`, `PoolAllocationFailed`, `CallStackOverflow`, `CallStackUnderflow` | none |
    | `Timeout`, `Interrupted` (Ctrl-C) | none |
    """

    kind: str
    pc: int
    block: int
    lane: int
    calls: tuple[int, ...] = ()  # positions of the open calls, outermost first
    values: tuple[int, ...] = ()


class Engine(Protocol):
    """Made from a `CheckedKernel` and options, it runs that kernel. Threads may call at once."""

    name: str

    def run(self, launch: Launch) -> Stop | None:
        """Run every lane to its end, or say what stopped the launch."""
