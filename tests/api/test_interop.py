"""The arrays of other libraries."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import atlasasm
from helpers.tools import ROOT, optional_module, require_module

BF16 = np.dtype(ml_dtypes.bfloat16)
SCALE = (
    ".param a {T} = 2\n.in x {T}[n]\n.out y {T}[n]\n.lanes n\n"
    "ldg.{T} r0, x[%gid]\nmul.{T} r0, r0, a\nstg.{T} y[%gid], r0"
)


def scale(type_="f32", direction="out"):
    source = SCALE.format(T=type_).replace(".out", f".{direction}")
    return atlasasm.compile(atlasasm.assemble(source), engine="vector")


@pytest.fixture(params=["dask", "h5py", "zarr"])
def stored(request, tmp_path):
    """Three ones, in a library whose `__array__` copies."""
    if request.param == "h5py":
        with optional_module("h5py").File(tmp_path / "data.h5", "w") as file:
            yield file.create_dataset("y", data=np.ones(3, np.float32))
    elif request.param == "zarr":
        yield optional_module("zarr").ones(3, dtype="f4")
    else:
        yield optional_module("dask.array").ones(3, dtype="f4", chunks=2)


@pytest.mark.parametrize("direction", ["out", "inout"])
def test_an_output_that_gives_only_copies_is_written_back(stored, direction):
    kernel = scale(direction=direction)[atlasasm.LaunchConfig(lanes=2)]
    assert kernel(x=[1, 2, 3], y=stored).tolist() == [2, 4, 1]
    assert np.asarray(stored).tolist() == [2, 4, 1]


def test_an_h5py_dataset_that_cannot_be_written_is_an_error(tmp_path):
    h5py = optional_module("h5py")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["y"] = np.ones(1, np.float32)
    with h5py.File(tmp_path / "data.h5") as file, pytest.raises(atlasasm.AtlasError) as caught:
        scale()(x=[1], y=file["y"])
    assert caught.value.message.startswith("y cannot be written")


class Wrapper:
    def __init__(self, copies):
        self.data, self._copies = np.zeros(2, np.float32), copies

    def __array__(self, dtype=None, copy=None):
        return self.data.copy() if self._copies else self.data


def test_an_output_must_give_a_view_or_take_an_assignment():
    scale()(x=[1, 2], y=(viewed := Wrapper(copies=False)))
    assert viewed.data.tolist() == [2, 4]
    with pytest.raises(atlasasm.AtlasError, match="a Wrapper gives only a copy"):
        scale()(x=[1, 2], y=Wrapper(copies=True))


def test_no_mask_is_lost():
    da = optional_module("dask.array")
    x = da.arange(4, dtype="f4", chunks=2)
    assert scale()(x=da.ma.masked_greater(x, 9)).tolist() == [0, 2, 4, 6]
    for masked in ({"x": da.ma.masked_greater(x, 2)}, {"x": [1], "a": np.ma.masked}):
        with pytest.raises(atlasasm.AtlasError, match="masked"):
            scale()(**masked)


def swapped(values):
    return np.array(values, BF16).view(np.uint16).byteswap().view(BF16.newbyteorder())


def test_bf16_in_the_other_byte_order():
    y = swapped([0, 0])
    assert scale("bf16")(x=swapped([1.5, -3]), y=y, a=swapped(2)) is y
    assert y.tobytes() == swapped([3, -6]).tobytes()
    assert scale("f32")(x=swapped([1.5, -3])).tolist() == [3, -6]


def test_a_fused_function_takes_an_array_interface():
    class Picture:  # as PIL's, it has no `__array__`
        @property
        def __array_interface__(self):
            return {"shape": (2,), "typestr": "|u1", "data": b"\x01\x02", "version": 3}

    halved = atlasasm.fuse(lambda x: x.astype(np.float32) / 2, engine="vector")
    assert halved(Picture()).tolist() == halved(x=Picture()).tolist() == [0.5, 1]
    assert atlasasm.workload(lambda x: halved(x))(Picture()).tolist() == [0.5, 1]


TENSORS = {
    "torch": """
x, y = torch.tensor([[1.5, 0], [-3, 0]]).bfloat16()[:, 0], torch.zeros(2).bfloat16()
scale("bf16")(x=x, y=y, a=torch.tensor(2).bfloat16())
assert y.tolist() == [3, -6]
assert scale("i64")(x=[torch.tensor(1)], a=torch.tensor(2**60 + 1))[0] == 2**60 + 1
assert atlasasm.fuse(lambda x, a: x * a)(x, x[0]).tolist() == [2.25, -4.5]
negated = torch.tensor([1 + 2j]).conj().imag
assert scale()(x=negated).tolist() == [-4]
with pytest.raises(atlasasm.AtlasError, match="gives only a copy"):
    scale()(x=[4], y=negated)
with pytest.raises(atlasasm.AtlasError, match=r"detach.*\\n.*\\.to_torch\\("):
    scale()(x=torch.ones(1, requires_grad=True))
""",
    "jax": """
x = jax.numpy.array([1.5, -3], "bfloat16")
assert scale("bf16")(x=x, a=jax.numpy.bfloat16(2)).tolist() == [3, -6]
assert scale()(x=jax.numpy.ones(1), a=jax.numpy.array(3)).tolist() == [3]
assert atlasasm.fuse(lambda x, a: x * a)(x, x[0]).tolist() == [2.25, -4.5]
with pytest.raises(atlasasm.AtlasError, match="read-only"):
    scale("bf16")(x=x, y=x)
with pytest.raises(atlasasm.AtlasError, match=r"call the function that \\.to_jax\\(\\) makes"):
    jax.jit(atlasasm.workload(lambda x: scale("bf16")(x=x)))(x)
""",
}


@pytest.mark.parametrize("framework", TENSORS)
def test_bf16_and_0d_tensors(framework):
    """In a process of its own, since their threads would make the other tests' forks unsafe."""
    require_module(framework)
    script = f"import pytest, atlasasm, {framework}\nfrom test_interop import scale\n"
    path = os.pathsep.join(str(ROOT / folder) for folder in ("tests", "tests/api"))
    done = subprocess.run(
        [sys.executable, "-c", script + TENSORS[framework]],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
