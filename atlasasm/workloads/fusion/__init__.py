"""Fuses tasks into one kernel, in which each lane runs their code one after another.

`stages`, `flow` and `pointers` look at one task. `launches` and `storage` decide whether a group
can be fused, and how. `writer` makes its program, and `fuser` its task.
"""

from atlasasm.workloads.fusion.fuser import fuse_tasks

__all__ = ["fuse_tasks"]
