"""Buffers, pools, binding, launches and faults: all that the engines share."""
