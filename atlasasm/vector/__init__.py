"""The NumPy engine, which takes many blocks at once through each instruction."""

from atlasasm.vector.engine import VectorEngine

__all__ = ["VectorEngine"]
