"""What `to_jax` and `to_torch` share, which needs neither, and the runs of their own cases."""

import ctypes
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm.api.frameworks.gradients import Backward, no_backward
from atlasasm.api.frameworks.operations import ArrayType, array_type, by_name, named_leaves
from helpers import frameworks as k
from helpers.frameworks import call_of, numbers, same_bits
from helpers.tools import require_module

X, Y = numbers(37), numbers(38)[1:]
F32 = np.dtype("f4")
SCALE = [2.0]


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_inside_the_framework(framework, tmp_path):
    """In a process of its own, since their threads would make the other tests' forks unsafe."""
    require_module(framework)
    cases = Path(__file__).with_name(f"{framework}_cases.py")
    options = ["-q", "--budget", "full", "--basetemp", tmp_path, "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, cases], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_missing_extra(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(atlasasm.AtlasError) as error:
        getattr(k.saxpy, f"to_{framework}")(backward=k.chain)
    assert error.value.kind == "MissingExtra"
    assert str(error.value) == (
        f"to_{framework} needs {framework}: install atlasasm's extra, "
        f"as with pip install '.[{framework}]'"
    )


def run(operation, *values, **named):
    """As a framework does, with outputs that hold rubbish."""
    arguments = by_name(operation, values, named)
    call, type_ = call_of(operation, arguments)
    outputs = [np.full(x.shape, 77, x.dtype) for x in type_.outputs]
    call.run([arguments[x] for x in call.arrays], outputs)
    return call.returned(type_, arguments, [*(arguments[x] for x in call.written), *outputs])


def test_kernels():
    assert same_bits(run(k.saxpy._operation(), X, Y, np.array(0.5, F32)), k.saxpy(X, Y, 0.5))
    assert same_bits(run(k.assembled_saxpy()._operation(), X, Y, 3), k.saxpy(X, Y, 3))
    assert same_bits(run(k.spread._operation(), X, step=3), k.spread(X, step=3))
    found, wanted = run(k.several._operation(), X.round(), Y > 0), k.several(X.round(), Y > 0)
    assert found._fields == wanted._fields
    assert all(map(same_bits, found, wanted))
    y = Y.copy()
    assert run(k.add_reversed._operation(), X, y) is y
    assert same_bits(y, Y + X[::-1])


def test_a_cuda_kernel_takes_strided_arrays():
    operation, table = k.cuda_saxpy()[2, 32]._operation(), np.stack([X, Y], 1)
    assert run(operation, np.array(37), 2.0, table[:, 0], table[:, 1]) is None
    assert same_bits(table, np.stack([X, 2 * X + Y], 1))
    assert call_of(operation, {"n": 1, "a": 1, "x": X, "y": Y})[0].written == ("y",)
    with pytest.raises(atlasasm.AtlasError, match=r"a is no pointer, but the array is float32\[37"):
        run(operation, 37, X, X, Y)


def test_functions():
    assert same_bits(run(k.product._operation(), X, Y), X * Y)
    assert same_bits(run(k.product_backward._operation(), X, Y, Y), (Y * Y, Y * X))
    assert same_bits(run(k.chain._operation(), X, Y, 0.5), k.chain(X, Y, 0.5))
    y = Y.copy()
    result = run(operation := k.update._operation(), X, y)
    assert result.x is X
    assert same_bits(result.twice, 2 * (Y + X[::-1]))
    assert call_of(operation, {"x": X, "y": y})[0].written == ("y",)
    y, other = Y.copy(), Y.copy()
    (read := y.view()).setflags(write=False)
    assert same_bits(run(operation, read, y).twice, k.update(other, other).twice)


def test_a_workload_freezes_no_value(monkeypatch):
    @atlasasm.workload
    def scaled(x, a):
        return k.saxpy(x[: len(SCALE)], x[: len(SCALE)], SCALE[0] if a > 0 else 0)

    operation, one = scaled._operation(), np.ones(2, F32)
    assert run(operation, one, np.array(1.0)).tolist() == [3]
    assert run(operation, one, np.array(-1.0)).tolist() == [1]
    monkeypatch.setitem(globals(), "SCALE", [5.0])
    assert run(operation, one, np.array(1.0)).tolist() == [6]
    SCALE.append(0)
    with pytest.raises(atlasasm.AtlasError, match=r"float32\[2\] as its result, not float32\[1\]"):
        run(operation, one, np.array(1.0))
    assert run(operation, one, np.array(1.0)).tolist() == [6, 6]


def test_which_argument_is_returned_is_not_frozen(monkeypatch):
    chosen = atlasasm.workload(lambda x, y, a: x if a > 0 else y)._operation()
    assert [run(chosen, X, Y, np.array(a))[0] for a in (1.0, -1.0)] == [X[0], Y[0]]
    operation = atlasasm.workload(lambda x, y: x if SCALE[0] > 0 else y)._operation()
    assert run(operation, X, Y) is X
    monkeypatch.setitem(globals(), "SCALE", [-1.0])
    with pytest.raises(atlasasm.AtlasError, match="returned another array than x as its result"):
        run(operation, X, Y)
    assert run(operation, X, Y) is Y


def checks_its_range(x, a):
    if not 0 < a < 1:
        raise ValueError(f"got {a}")
    return x


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (checks_its_range, "and it raised ValueError: got 1"),
        (lambda x, a: k.saxpy(x, x, 1 / (int(a) - 1)), "and it raised ZeroDivisionError"),
        (lambda x, a: x[:a].copy(), r"float32\[3\] as its result, not float32\[1\]"),
        (lambda x, a: (x, None) if a == 1 else (None, x), "returned result1, not result0"),
        (lambda x, a: None if a == 1 else k.add_reversed(Y, x), "the array is read-only"),
        (lambda x, a: None if a == 1 else x.fill(0), "read-only"),
    ],
)
def test_a_function_for_which_1_cannot_stand_for_a_scalar(function, text):
    (x := X.copy()).setflags(write=False)  # as frameworks pass what is not written
    with pytest.raises((atlasasm.AtlasError, ValueError), match=text) as error:
        run(atlasasm.workload(function)._operation(), x, np.array(3))
    assert error.match("was traced with 1 in place of a")
    assert error.match(r"pass a Python number for a \(under jax.jit, a static one\), or give res")


def test_a_function_that_was_traced_with_1_may_keep_its_arrays():
    call, _ = call_of(k.chain._operation(), {"x": X, "y": Y, "a": np.ones((), F32)})
    assert not call.may_keep_arrays
    branching = atlasasm.workload(lambda x, a: k.saxpy(x, x, 1.0) if a else x)._operation()
    assert call_of(branching, {"x": X, "a": np.array(0)})[0].may_keep_arrays


def test_a_fused_function_may_return_a_tuple_of_one():
    assert same_bits(run(atlasasm.fuse(lambda x: (x + x,))._operation(), X), [X + X])


def test_a_routine():
    x, count = np.float32([1, 3]), ArrayType(np.dtype("i4"), ())
    with pytest.raises(atlasasm.AtlasError, match="give results= to to_jax or to_torch"):
        run(k.double_until._operation(), x, 20)
    found = run(k.double_until._operation(lambda x, limit: (x, count)), x, 20)
    assert [x.tolist() for x in found] == [[8, 24], 3]
    with pytest.raises(atlasasm.AtlasError, match="returned 2 results, not 1"):
        run(k.double_until._operation(x), x, 20)
    with pytest.raises(atlasasm.AtlasError, match="returned twice and x, not x and twice"):
        run(k.update._operation({"x": x, "twice": x}, ["y"]), x, x.copy())


class SymInt:
    """As PyTorch's does, it computes without showing its value, unless it is made an `int`."""

    def __init__(self, value):
        self.value = value

    def __int__(self):
        return self.value

    def __add__(self, other):
        return SymInt(self.value + int(other))

    def __sub__(self, other):
        return SymInt(self.value - int(other))

    def __mul__(self, other):
        return SymInt(self.value * int(other))

    def __floordiv__(self, other):
        return SymInt(self.value // other)


def test_symbolic_lengths():
    output = "y f32[n * 2 - 1, ceil(n / 4), floor(n / 4), n % 4]"
    text = f".kernel k\n.in x f32[n + 1]\n.out {output}\n.lanes 1\nexit\n.end"
    operation = atlasasm.compile(atlasasm.assemble(text))._operation()
    (output,) = operation.type_of_call({"x": ArrayType(F32, (SymInt(11),))}).outputs
    assert [(type(x), int(x)) for x in output.shape] == [
        (SymInt, 19),
        (SymInt, 3),
        (SymInt, 2),
        (int, 2),
    ]
    with pytest.raises(atlasasm.AtlasError, match="has 1 dimension"):
        operation.type_of_call({"x": ArrayType(F32, (SymInt(11), 2))})


@pytest.mark.parametrize(
    ("action", "text"),
    [
        (lambda: run(k.saxpy._operation(), *range(6)), "saxpy takes 5 arguments, not 6"),
        (lambda: run(k.saxpy._operation(), X, x=X), "x is given twice"),
        (lambda: run(k.saxpy._operation(), xx=X), "no argument named xx.*\n.*did you mean x"),
        (lambda: run(k.saxpy._operation(), X, Y), "saxpy is missing an argument, a: f32"),
        (lambda: run(k.saxpy._operation(), [1], Y, 1), r"x must be an array, not \[1\]"),
        (lambda: run(k.saxpy._operation(), X, Y, X), "a is a scalar, but the array is float32"),
        (lambda: run(k.saxpy._operation(), X + 1j, Y, 1), "x has the dtype complex64"),
        (lambda: run(k.spread._operation(), X, step=np.array(2)), "step decides a shape"),
        (lambda: run(k.multiply._operation(), X, Y), r"the kernel writes y as f64\[n\]"),
        (lambda: run(k.chain._operation(), X), "chain is missing arguments, y and a"),
        (lambda: run(k.chain._operation(), (X, X), Y, 1), "x is a tuple that holds arrays"),
        (lambda: run(k.chain._operation(), X, Y, [1]), "a is a list, which is no array"),
        (lambda: run(k.chain._operation(3), X, Y, 1), "is 3, which has no dtype and shape"),
        (lambda: k.chain.to_jax(writes=["z"]), "writes= names z, but chain has no such"),
        (lambda: k.saxpy.to_jax(results=X), "results= and writes= are for workloads"),
        (lambda: k.saxpy.to_torch(backward=len), "backward= takes a kernel, a fused function or"),
        (
            lambda: k.squares.to_jax(backward=atlasasm.workload(lambda x, dy: x)),
            "takes dy, which the forward call does not have.*\n.*gradient of y is named grad_y",
        ),
        (
            lambda: k.chain.to_torch(backward=k.saxpy),
            "gives z, but no gradient.*\n.*it may give grad_x, grad_y and grad_a",
        ),
        (lambda: atlasasm.workload(lambda *x: x).to_jax(), "needs a name that a call can use"),
    ],
)
def test_refusals(action, text):
    with pytest.raises(atlasasm.AtlasError, match=text):
        action()


def test_the_names_of_results():
    result = (1, None, {"a": [2], "b": k.Updated(3, 4)})
    assert dict(named_leaves(result)) == {
        "result0": 1,
        "result2_a_0": 2,
        "result2_b_twice": 3,
        "result2_b_x": 4,
    }


def test_a_backward_kernel_is_joined_by_names():
    x, gradient = numbers(2, 5, dtype=float)
    backward = Backward(k.squares._operation(), k.squares_backward._operation())
    assert [name for name in "xay" if backward.needs(name)] == ["x", "a"]
    zeros = {"x": lambda: np.zeros(5), "a": lambda: np.zeros(())}
    arguments = backward.arguments({"x": x, "a": 1.5}, {"y": lambda: gradient}, zeros)
    results = run(backward.operation, **arguments)._asdict()
    types = {"x": array_type("x", x), "a": ArrayType(F32, ())}
    found = backward.gradients(results, types, ["x", "a"])
    assert same_bits(found["x"], 3 * x * gradient)
    assert found["a"].shape == ()
    np.testing.assert_allclose(found["a"], (x * x) @ gradient)
    assert backward.gradients({"result0": x, "result1": found["a"]}, types, ["x"])["x"] is x

    title = "squares_backward, the backward kernel of squares,"
    with pytest.raises(atlasasm.AtlasError, match=f"{title} takes grad_y, which the forward call"):
        backward.arguments({"x": x, "a": 1.5}, {"z": None}, {})
    with pytest.raises(atlasasm.AtlasError, match=f"{title} gives no grad_x, but x is being"):
        backward.gradients({}, types, ["x"])
    with pytest.raises(atlasasm.AtlasError, match=r"grad_x as float32\[37\], but x is float64\[5"):
        backward.gradients({"grad_x": X}, types, ["x"])
    assert "to_jax(backward=...)" in str(no_backward(backward.operation, "to_jax"))


def saved_by(forward, **arguments):
    """What a backward workload gets for `y`."""
    backward = Backward(forward._operation(), atlasasm.workload(lambda y: y)._operation())
    call, _ = call_of(forward._operation(), arguments)
    before = dict.fromkeys(call.arrays, "old")
    return backward.saved(call, before, ["new"] * len(call.value_names))["y"]


def test_a_backward_kernel_gets_an_output_although_an_array_was_passed_for_it():
    x = numbers(5, dtype=float)
    assert saved_by(k.squares, x=x, a=1) == saved_by(k.squares, x=x, a=1, y=x.copy()) == "new"
    assert saved_by(k.multiply, x=x, y=x.copy()) == "old"
    with pytest.raises(atlasasm.AtlasError, match="changes y and returns another y"):
        saved_by(atlasasm.workload(lambda x, y: {"y": k.multiply(x, y).copy()}), x=x, y=x.copy())


def test_a_cuda_kernels_outputs_are_what_it_only_writes(tmp_path):
    assert saved_by(k.cuda_saxpy()[2, 32], n=1, a=1, x=X, y=Y) == "old"
    (path := tmp_path / "one.cu").write_text("__global__ void one(float *y) { *y = 1; }")
    assert saved_by(atlasasm.compile(atlasasm.load(path))[1, 1], y=Y) == "new"


def test_a_fault_warns_only_of_the_callers_arrays():
    at, operation = np.int32([0, 37]), k.gather._operation()
    for named, written in [({}, ()), ({"y": np.zeros(2, F32)}, ("y",))]:
        with pytest.raises(atlasasm.Fault) as plain:
            k.gather(X, at, **named)
        with pytest.raises(atlasasm.Fault) as found:
            run(operation, X, at, **named)
        assert (str(found.value), found.value.partly_written) == (str(plain.value), written)


def test_a_call_has_the_default_floating_point_mode_and_restores_the_callers():
    library, third = ctypes.CDLL(None), np.full(1, 1 / 3, F32)
    toward_zero = 0xC00 if "x86" in platform.machine() else 0xC00000
    wanted = k.saxpy(third, third, 5)
    assert library.fesetround(toward_zero) == 0
    try:
        disturbed = third * 5 + third
        found = run(k.saxpy._operation(), third, third, 5)
        assert library.fegetround() == toward_zero
    finally:
        library.fesetround(0)
    assert same_bits(found, wanted)
    assert not same_bits(found, disturbed)


def test_a_call_from_a_workloads_host_code_is_not_recorded():
    @atlasasm.workload
    def outer(x):
        return k.saxpy(x, run(k.saxpy._operation(), X, Y, 1.0).copy(), 1.0)

    assert same_bits(outer(X), X + (X + Y))
