"""Builds a workload into a package, with the C code that runs its plan."""
