"""Proves that most blocks of a launch repeat a few others, so that only those need a check.

Start at `prover.py`.
"""
