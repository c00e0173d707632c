"""Ready kernels for whole arrays. Each also takes the options of `compile`, such as `engine`."""

from atlasasm.ops.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from atlasasm.ops.losses import binary_cross_entropy, cross_entropy, huber_loss, mae_loss, mse_loss
from atlasasm.ops.matrices import matmul, transpose
from atlasasm.ops.reductions import argmax, argmin, cumsum, dot, max, mean, min, sum

__all__ = [
    "argmax",
    "argmin",
    "binary_cross_entropy",
    "cross_entropy",
    "cumsum",
    "dot",
    "elu",
    "gelu",
    "huber_loss",
    "leaky_relu",
    "log_softmax",
    "mae_loss",
    "matmul",
    "max",
    "mean",
    "min",
    "mse_loss",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sum",
    "tanh",
    "transpose",
]
