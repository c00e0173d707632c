"""The 96 classes, their graph, and the boundary pool that they divide."""

CLASS_COUNT = 96
PAGE_COUNT = 48
PAGE_BYTES = 256
CLASS_BYTES = PAGE_COUNT * PAGE_BYTES
BOUNDARY_BYTES = CLASS_COUNT * CLASS_BYTES
BOUNDARY_HANDLE = 0
UNITY_CLASSES = (1, 4)


def mirror(class_: int) -> int:
    k, t = divmod(class_, 3)
    return 3 * (k ^ 1) + t


def neighbours(class_: int) -> tuple[int, ...]:
    """The five or six neighbours, in ascending order."""
    k, t = divmod(class_, 3)
    flips = [3 * (k ^ 1 << bit) + t for bit in range(1, 5)]
    moves = [3 * k + other for other in (t - 1, t + 1) if 0 <= other <= 2]
    return tuple(sorted(flips + moves))
