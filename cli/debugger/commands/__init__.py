"""The debugger's commands. Importing this package adds them all to the registry."""

from . import breakpoints, data, info, lanes, launches, memory, observing, running, stack, support  # noqa: F401
