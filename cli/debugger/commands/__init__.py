"""The commands. Importing a module here adds its commands to the registry."""

from . import changing, helping, info, lanes, looking, memory, moving, observing, stopping

__all__ = [
    "changing",
    "helping",
    "info",
    "lanes",
    "looking",
    "memory",
    "moving",
    "observing",
    "stopping",
]
