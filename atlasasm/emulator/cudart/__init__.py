"""The stand-in for `libcudart`, and the CUDA runtime that answers its calls."""
