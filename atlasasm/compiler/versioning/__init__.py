"""The fast version of a kernel, which runs the blocks for which its guard holds.

It is optimised before it is split: as one region in SSA form, with barriers as operations.
"""
