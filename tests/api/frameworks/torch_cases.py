"""`to_torch`. test_frameworks.py runs these in a process of their own, since PyTorch is large."""

# ruff: noqa: F821

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import atlasasm
from atlasasm.lang import In, Out, f32, global_id, kernel
from atlasasm.runtime.interop import to_numpy
from helpers import frameworks as k
from helpers.frameworks import numbers, same_bits

X, Y = torch.tensor(numbers(37)), torch.tensor(numbers(38)[1:])

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def doubles(count=2):
    return [torch.tensor(x, requires_grad=True) for x in numbers(count, 5, dtype=float)]


def test_a_kernel_gives_the_bits_of_a_plain_call():
    op, wanted = k.saxpy.to_torch(), k.saxpy(X, Y, 0.1)
    assert isinstance(op(X, Y, 0.1), torch.Tensor)
    for a in (0.1, np.float32(0.1), torch.tensor(0.1)):
        assert same_bits(op(X, a=a, y=Y), wanted)
    with torch.inference_mode():
        assert same_bits(op(X, Y, 0.1), wanted)
    assert same_bits(k.assembled_saxpy().to_torch()(X, Y), k.assembled_saxpy()(x=X, y=Y))
    assert op(X[:0], Y[:0], 1).shape == (0,)
    assert k.spread.to_torch()(torch.ones(2), step=3).tolist() == [1, 0, 0] * 2


def test_several_outputs_of_small_types():
    x, keep = (X * 9).bfloat16(), Y > 0
    found, wanted = k.several.to_torch()(x, keep, flip=True), k.several(x, keep, flip=True)
    assert found._fields == wanted._fields
    assert all(map(same_bits, found, wanted))


def test_inout_changes_the_tensor():
    op, y = k.add_reversed.to_torch(), Y.clone()
    version = y._version
    assert op(X, y) is y
    assert same_bits(y, Y + X.flip(0))
    assert y._version > version


def test_strided_tensors():
    table = torch.stack([X, Y], 1)
    k.add_reversed.to_torch()(torch.tensor([1j]).conj().imag.expand(37), table[:, 1])
    assert same_bits(table, torch.stack([X, Y - 1], 1))
    k.cuda_saxpy()[2, 32].to_torch()(37, 2.0, table[:, 0], table[:, 1])
    assert same_bits(table[:, 1], 2 * X + (Y - 1))


def test_nothing_is_copied():
    y = Y.clone()
    with k.watching_addresses() as seen:
        z = k.saxpy.to_torch()(X, y, 2.0)
        k.add_reversed.to_torch()(X, y)
    addresses = {"x": X.data_ptr(), "y": y.data_ptr()}
    assert seen == [addresses | {"z": z.data_ptr()}, addresses]
    z.resize_(1000)


def test_subnormals_survive_set_flush_denormal():
    x = torch.arange(1, 9, dtype=torch.int32).view(torch.float32)
    torch.set_flush_denormal(True)
    try:
        found = k.saxpy.to_torch()(x, x, 1.0)
        assert not (x + x).view(torch.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert same_bits(found, x + x)


def test_refusals():
    op = k.saxpy.to_torch()
    for x, text in [
        (X.to("meta"), "x is on meta, but saxpy runs on the CPU"),
        (X.to_sparse(), "x is torch.sparse_coo"),
        (to_numpy(X), "x is a NumPy array"),
        (X.to(torch.complex64), "x has the dtype torch.complex64"),
        (X[1:], r"it must be f32\[36\]"),
    ]:
        with pytest.raises(atlasasm.AtlasError, match=text):
            op(x, Y, 1.0)


def test_faults():
    op, at = k.gather.to_torch(), torch.tensor([0, 1, 37], dtype=torch.int32)
    with pytest.raises(atlasasm.Fault) as plain:
        k.gather(X, at)
    compiled = torch.compile(lambda x, at: op(x, at), fullgraph=True, backend="aot_eager")
    for call in (op, compiled, lambda x, at: torch.vmap(op, (None, 0))(x, at[None])):
        with pytest.raises(atlasasm.Fault) as found:
            call(X, at)
        assert (found.value.lane, str(found.value)) == (2, str(plain.value))


def test_checking_sees_the_launches():
    @kernel(lanes="n")
    def racy(x: In[f32, "n"], y: Out[f32, 1]):
        y[0] = x[global_id()]

    with pytest.raises(atlasasm.CheckError, match="racy"), atlasasm.checking():
        racy.to_torch()(X)


def test_opcheck():
    x, a = doubles(1)[0], torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    for op, arguments in [
        (k.squares.to_torch(backward=k.squares_backward), (x, a)),
        (k.add_reversed.to_torch(), (X, Y.clone())),
        (k.cuda_saxpy()[2, 32].to_torch(), (37, 0.5, X, Y.clone())),
        (k.chain.to_torch(), (X, Y, 0.5)),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_gradients():
    a = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        k.squares.to_torch(backward=k.squares_backward), (*doubles(1), a)
    )
    assert torch.autograd.gradcheck(k.product.to_torch(backward=k.product_backward), doubles())
    fourth_powers = k.fourth_powers.to_torch(backward=k.fourth_powers_backward)
    assert torch.autograd.gradcheck(fourth_powers, doubles(1))
    multiply = k.multiply.to_torch(backward=k.multiply_backward)
    assert torch.autograd.gradcheck(lambda x, y: multiply(x, y.clone()), doubles())


def test_a_gradient_from_an_output_that_was_passed():
    op = k.squares.to_torch(backward=atlasasm.fuse(lambda x, y, grad_y: 2 * y / x * grad_y))
    assert torch.autograd.gradcheck(lambda x: op(x, 1.0, torch.zeros_like(x)), doubles(1))


def test_a_gradient_needs_a_backward_kernel():
    x, _ = doubles()
    with pytest.raises(atlasasm.AtlasError, match="squares cannot be differentiated"):
        k.squares.to_torch()(x, 1.0).sum().backward()
    y = torch.ones(5, dtype=torch.float64)
    k.multiply.to_torch()(x, y)
    with pytest.raises(atlasasm.AtlasError, match="multiply cannot be differentiated"):
        y.sum().backward()
    op = k.squares.to_torch(backward=k.squares_backward)
    with pytest.raises(atlasasm.AtlasError, match="no derivative in forward mode"):
        torch.func.jvp(lambda x: op(x, 1.0), (x.detach(),), (x.detach(),))


def test_vmap():
    op, xs, scales = k.saxpy.to_torch(), torch.tensor(numbers(37, 3)), torch.tensor(numbers(2))
    nested = torch.vmap(torch.vmap(op, (1, None, None)), (None, None, 0))
    wanted = [[k.saxpy(x, Y, a) for x in xs.T] for a in scales]
    assert same_bits(nested(xs, Y, scales), wanted)
    ys = xs.T.clone()
    torch.vmap(k.add_reversed.to_torch(), (None, 0))(X, ys)
    assert same_bits(ys, xs.T + X.flip(0))
    squares, rows = k.squares.to_torch(backward=k.squares_backward), xs.double()
    assert same_bits(torch.vmap(torch.func.grad(lambda x: squares(x, 1.0).sum()))(rows), 2 * rows)


def test_one_compilation_serves_every_length():
    saxpy, add, spread = (x.to_torch() for x in (k.saxpy, k.add_reversed, k.spread))
    chain = k.chain.to_torch(results=lambda x, y, a: x)

    def function(x, y):
        add(x, y)
        return spread(chain(saxpy(x, y, x.shape[0]), y, 0.5), step=3) + 1

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for length in (5, 9, 30):
        x, y, other = X[:length].clone(), Y[:length].clone(), Y[:length].clone()
        assert same_bits(compiled(x, y), function(x, other))
        assert same_bits(y, other)
    assert counter.frame_count == 1


def test_inductor_copies_nothing():
    """The graph has only our ops, since compiling any C++ would take half a minute."""
    saxpy, update = k.saxpy.to_torch(), k.update.to_torch()

    def function(x, y, a):
        return saxpy(x, update(x, y).twice, a)

    y, options = Y.clone(), {"cpp.vec_isa_ok": False, "fx_graph_cache": False}
    compiled = torch.compile(function, fullgraph=True, dynamic=True, options=options)
    with k.watching_addresses() as seen:
        z = compiled(X, y, 1.5)
    assert same_bits(y, Y + X.flip(0))
    assert same_bits(z, k.saxpy(X, 2 * y, 1.5))
    assert seen[0] == {"x": X.data_ptr(), "y": y.data_ptr()}
    assert seen[-1]["z"] == z.data_ptr()


def test_a_routine():
    count = torch.empty((), dtype=torch.int64)
    op = k.double_until.to_torch(results=lambda x, limit: (x, count))
    assert [x.tolist() for x in op(torch.tensor([1.0, 3]), 20)] == [[8, 24], 3]
