"""A kernel with its backward kernel, inside JAX or PyTorch.

python examples/softplus.py jax
python examples/softplus.py torch
"""

import sys

from atlasasm.lang import In, Out, exp, f32, global_id, kernel, log


@kernel(lanes="n")
def softplus(x: In[f32, "n"], beta: f32, y: Out[f32, "n"]):
    i = global_id()
    y[i] = max(x[i], 0.0) + log(1 + exp(-abs(beta * x[i]))) / beta


@kernel(lanes="n")
def softplus_backward(x: In[f32, "n"], beta: f32, grad_y: In[f32, "n"], grad_x: Out[f32, "n"]):
    i = global_id()
    grad_x[i] = grad_y[i] / (1 + exp(-beta * x[i]))


def gradient_by_jax(values):
    import jax

    function = softplus.to_jax(backward=softplus_backward)
    gradient = jax.jit(jax.grad(lambda x: function(x, 2.0).sum()))
    return gradient(jax.numpy.array(values))


def gradient_by_torch(values):
    import torch

    op = softplus.to_torch(backward=softplus_backward)
    x = torch.tensor(values, requires_grad=True)
    op(x, 2.0).sum().backward()
    return x.grad


if __name__ == "__main__":
    gradient = gradient_by_torch if sys.argv[1:] == ["torch"] else gradient_by_jax
    print(*(f"{x:.4f}" for x in gradient([-1.0, 0.0, 1.0]).tolist()))
