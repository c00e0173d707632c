"""Joins tasks into one kernel, in which a lane keeps its intermediate values in registers."""
