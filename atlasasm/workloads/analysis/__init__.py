"""Bounds the accesses of one known launch, with the abstract interpreter of `stream/`.

Start at `accesses.py`. It gives the interpreter linear constraints for facts, and more variables.
"""
