"""Runs the function of a workload on lazy arrays, and records its launches."""
