"""Kernels, fused functions and workloads as operations of JAX and PyTorch."""
