"""Which handles the emulated GPU gives to what. A pointer's high bits are its handle plus 1."""

from atlasasm.isa.pointers import ARRAY_SHIFT, MAX_HANDLE

# Their pointers are addresses that a process can map, so the host and kernels can share them.
LOW_HANDLES = range(1, 127)
# The pointers of all the others lie above the host's addresses, so the two are never confused.
END_OF_HOST = 1 << 48
NOWHERE = 256  # an empty buffer, for a pointer argument that points into no allocation
LAUNCH_HANDLES = range(NOWHERE + 1, 1024)  # of struct arguments and lent arrays
DEVICE_HANDLES = range(LAUNCH_HANDLES.stop, MAX_HANDLE + 1)

HALF_SPAN = 1 << ARRAY_SHIFT - 1


def handle_of(pointer: int) -> int:
    """That of the nearest base. It is -1 near null."""
    return (pointer + HALF_SPAN >> ARRAY_SHIFT) - 1
