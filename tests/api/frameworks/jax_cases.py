"""`to_jax`. test_frameworks.py runs these in a process of their own, since JAX starts threads."""

# ruff: noqa: F821

import ctypes
import gc
import subprocess
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.test_util import check_grads

import atlasasm
from atlasasm.api.frameworks import xla_structs
from atlasasm.lang import In, Out, f32, global_id, kernel
from helpers import frameworks as k
from helpers.frameworks import numbers, same_bits
from helpers.tools import ROOT, system_tool

jax.config.update("jax_num_cpu_devices", 2)

X, Y = numbers(37), numbers(38)[1:]

both_ways = pytest.mark.parametrize("staged", [jax.jit, lambda f: f], ids=["jit", "eager"])


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@both_ways
def test_a_kernel_gives_the_bits_of_a_plain_call(staged):
    wanted = k.saxpy(X, Y, 0.1)
    f = k.saxpy.to_jax()
    assert isinstance(found := staged(f)(X, Y, 0.1), jax.Array)
    assert same_bits(found, wanted)
    assert same_bits(staged(lambda x, y: f(x, a=np.float32(0.1), y=y))(X, Y), wanted)
    assert same_bits(staged(f)(X, Y, jnp.float32(0.1)), wanted)
    assembled = k.assembled_saxpy(engine="vector")
    assert same_bits(staged(assembled.to_jax())(X, Y), assembled(x=X, y=Y))
    assert staged(f)(X[:0], Y[:0], 1.0).shape == (0,)


@both_ways
def test_several_outputs_of_small_types(staged):
    x, keep = (X * 9).astype(ml_dtypes.bfloat16), Y > 0
    found = staged(k.several.to_jax())(x, keep, flip=True)
    wanted = k.several(x, keep, flip=True)
    assert found._fields == wanted._fields
    assert all(map(same_bits, found, wanted))


def test_what_a_kernel_does_not_write_is_zero():
    f = k.spread.to_jax()
    # XLA gives each round's output the memory of an earlier round's temporary.
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: f(y[::3], step=3) + 1, x))
    assert loop(jnp.zeros(12)).tolist() == [3, 1, 1] * 4
    with pytest.raises(atlasasm.AtlasError, match="step decides a shape or the launch"):
        jax.jit(f)(X, step=3)


@both_ways
def test_inout_is_functional(staged):
    f, y = k.add_reversed.to_jax(), jnp.array(Y)
    assert same_bits(staged(f)(X, y), Y + X[::-1])
    assert same_bits(y, Y)
    assert same_bits(staged(lambda y: f(y * 2, y * 2))(y), 2 * Y + 2 * Y[::-1])


def test_nothing_is_copied():
    x, y = jnp.ones(4096), jnp.ones(4096)
    addresses = {"x": x.unsafe_buffer_pointer(), "y": y.unsafe_buffer_pointer()}
    for f in (k.saxpy.to_jax(), jax.jit(k.saxpy.to_jax())):
        with k.watching_addresses() as seen:
            z = f(x, y, 2.0).block_until_ready()
        assert seen == [addresses | {"z": z.unsafe_buffer_pointer()}]
    with k.watching_addresses() as seen:
        new = jax.jit(k.add_reversed.to_jax(), donate_argnums=1)(x, y).block_until_ready()
    assert seen == [addresses]
    assert new.unsafe_buffer_pointer() == addresses["y"]


@both_ways
def test_vmap(staged):
    f, xs, scales = k.saxpy.to_jax(), numbers(37, 3), numbers(2)
    nested = jax.vmap(jax.vmap(f, (1, None, None)), (None, None, 0))
    wanted = [[k.saxpy(x.copy(), Y, a) for x in xs.T] for a in scales]
    assert same_bits(staged(nested)(xs, Y, scales), wanted)
    changed = staged(jax.vmap(k.add_reversed.to_jax(), (1, None)))(xs, Y)
    assert same_bits(changed, Y + xs.T[:, ::-1])
    assert staged(jax.vmap(f, (0, None, None)))(xs.T[:0], Y, 1.0).shape == (0, 37)


def test_inside_scan_and_cond():
    f = k.saxpy.to_jax()

    def step(y, a):
        return jax.lax.cond(a > 0, lambda: f(X, y, a), lambda: y), None

    scales = numbers(2, 5)
    found = jax.jit(jax.vmap(lambda a: jax.lax.scan(step, Y, a)[0]))(scales)
    for row, own in zip(found, scales, strict=True):
        wanted = Y
        for a in own[own > 0]:
            wanted = k.saxpy(X, wanted, a)
        assert same_bits(row, wanted)


def test_a_branch_that_is_not_taken_does_not_fault():
    f = k.gather.to_jax()
    maybe = jax.jit(
        lambda is_taken: jax.lax.cond(is_taken, lambda: f(X, np.int32([99])), lambda: X[:1])
    )
    assert same_bits(maybe(False), X[:1])


@pytest.mark.parametrize("engine", ["vector", "native"])
def test_subnormals_survive_xlas_threads(engine):
    x = np.arange(1, 1 << 20, dtype=np.uint32).view(np.float32)
    plain = k.assembled_saxpy(engine=engine, threads=2)
    f = jax.jit(lambda x: plain.to_jax()(x, x, 1.0))
    for _ in range(3):
        assert same_bits(f(x), (x.view(np.uint32) * 2).view(np.float32))
    assert same_bits(plain(x=x, y=x, a=1), f(x))


def test_faults():
    f, at = k.gather.to_jax(), np.int32([0, 1, 37])
    with pytest.raises(atlasasm.Fault) as plain:
        k.gather(X, at)
    with pytest.raises(atlasasm.Fault) as eager:
        f(X, at)
    assert (eager.value.lane, str(eager.value)) == (2, str(plain.value))
    with pytest.raises(jax.errors.JaxRuntimeError) as staged:
        jax.jit(jax.vmap(f, (None, 0)))(X, np.stack([at * 0, at])).block_until_ready()
    assert f"{plain.value}\nnote: this is item [1] of the batch" in str(staged.value)


def test_nothing_is_narrowed():
    with pytest.raises(atlasasm.AtlasError, match="y is float64, which JAX would narrow"):
        k.widen.to_jax()(X, 0.1)
    with pytest.raises(atlasasm.AtlasError, match="x is float64, which JAX would narrow"):
        k.saxpy.to_jax()(X.astype(float), Y, 0.1)
    with pytest.raises(atlasasm.AtlasError, match="a is f64, but JAX has rounded"):
        jax.jit(k.widen.to_jax())(X, 0.1)
    with jax.enable_x64():
        assert same_bits(jax.jit(k.widen.to_jax())(X, 0.1), k.widen(X, 0.1))


def test_other_devices_are_refused():
    traced = jax.jit(k.saxpy.to_jax()).trace(X, Y, 1.0)
    with pytest.raises(
        atlasasm.AtlasError, match="runs on the CPU, but this computation is for tpu"
    ):
        traced.lower(lowering_platforms=("tpu",))


@both_ways
def test_a_cuda_kernel_returns_the_arrays_that_it_writes(staged):
    plain, wanted = k.cuda_saxpy()[2, 32], Y.copy()
    plain(37, 0.1, X, wanted)
    f, y = staged(plain.to_jax()), jnp.array(Y)
    assert same_bits(f(37, 0.1, X, y), wanted)
    assert same_bits(y, Y)


@both_ways
def test_gradients(staged, x64):
    x, y = numbers(5, dtype=float), numbers(6, dtype=float)[1:]
    for forward, backward, arguments in [
        (k.squares, k.squares_backward, (x, 1.5)),
        (k.multiply, k.multiply_backward, (x, y)),
        (k.product, k.product_backward, (x, y)),
        (k.fourth_powers, k.fourth_powers_backward, (x,)),
    ]:
        check_grads(staged(forward.to_jax(backward=backward)), arguments, 1, ["rev"])


def test_gradients_under_vmap_and_scan(x64):
    f, xs = k.squares.to_jax(backward=k.squares_backward), numbers(3, 4, dtype=float)

    def loss(f, xs):
        rows = jax.vmap(lambda x: jax.lax.scan(lambda y, _: (f(y, 0.5), None), x, length=2)[0])
        return rows(xs).sum()

    found = jax.jit(jax.grad(lambda xs: loss(f, xs)))(xs)
    np.testing.assert_allclose(found, jax.grad(lambda xs: loss(lambda y, a: a * y * y, xs))(xs))


def test_gradients_inside_shard_map():
    mesh, split, whole = jax.make_mesh((2,), ("i",)), jax.P("i"), jax.P()
    product = k.product.to_jax(backward=k.product_backward)
    f = jax.shard_map(product, mesh=mesh, in_specs=(split, whole), out_specs=split)
    with jax.set_mesh(mesh):
        x = jax.device_put(jnp.arange(4.0), split)
        found = jax.jit(jax.grad(lambda x, y: f(x, y).sum(), (0, 1)))(x, jnp.array([5.0, 7]))
    assert [x.tolist() for x in found] == [[5, 7, 5, 7], [2, 4]]


def test_a_gradient_needs_a_backward_kernel(x64):
    x = numbers(5, dtype=float)
    with pytest.raises(atlasasm.AtlasError, match="squares cannot be differentiated"):
        jax.grad(lambda x: k.squares.to_jax()(x, 1.0).sum())(x)
    assert same_bits(jax.grad(lambda y: k.squares.to_jax()(x, 1.0) @ y)(x), x * x)
    f = k.squares.to_jax(backward=k.squares_backward)
    with pytest.raises(atlasasm.AtlasError, match="cannot be differentiated"):
        jax.grad(lambda x: jax.grad(lambda x: f(x, 1.0).sum())(x).sum())(x)


@both_ways
def test_workloads(staged):
    assert same_bits(staged(k.chain.to_jax())(X, Y, 0.1), k.chain(X, Y, 0.1))
    y = jnp.array(Y)
    result, changed = staged(k.update.to_jax())(X, y)
    assert same_bits(changed, Y + X[::-1])
    assert same_bits(result.twice, 2 * (Y + X[::-1]))
    assert same_bits(y, Y)


def test_a_workload_computes_in_xlas_memory(monkeypatch):
    call_into, seen = atlasasm.Workload._call_into, []

    def spy(self, outputs, named):
        result = call_into(self, outputs, named)
        seen.append((named["x"].ctypes.data, result.ctypes.data))
        return result

    monkeypatch.setattr(atlasasm.Workload, "_call_into", spy)
    x = jnp.ones(4096)
    z = jax.jit(k.chain.to_jax())(x, x, 2.0).block_until_ready()
    assert seen == [(x.unsafe_buffer_pointer(), z.unsafe_buffer_pointer())]


def test_a_workload_may_get_one_array_twice():
    def twice(y):
        y = y * 2
        return k.cuda_saxpy()[1, 37].to_jax()(37, 1.0, y, y), k.update.to_jax()(y + 1, y + 1)[1]

    first, second = jax.jit(twice)(Y)
    assert same_bits(first, 4 * Y)
    assert same_bits(second, (2 * Y + 1) + (2 * Y + 1)[::-1])


def test_a_routine_needs_the_types_of_its_results():
    x = np.float32([1, 3])
    with pytest.raises(atlasasm.AtlasError, match="give results= to to_jax"):
        k.double_until.to_jax()(x, 20)
    f = k.double_until.to_jax(results=lambda x, limit: (x, jax.ShapeDtypeStruct((), jnp.int32)))
    found, counts = jax.jit(jax.vmap(f, (None, 0)))(x, np.float32([20, 5]))
    assert (found.tolist(), counts.tolist()) == ([[8, 24], [2, 6]], [3, 1])


def test_only_a_workload_that_keeps_its_arrays_gets_copies():
    saxpy, history = k.assembled_saxpy(), []

    def forgets(x, y):
        return saxpy(x=x, y=y)

    def remembers(x, y):
        history.append((x, z := forgets(x, y)))
        return z

    assert not atlasasm.workload(forgets)._trace(X, Y).keeps_arrays
    f = atlasasm.workload(remembers).to_jax()
    compiled = jax.jit(lambda x: f(x + 1, Y) + 1)
    for call in range(4):
        assert same_bits(compiled(X + call), forgets(X + call + 1, Y) + 1)
    for call, (x, z) in enumerate(history[-4:]):
        assert same_bits(x, X + call + 1) and same_bits(z, forgets(X + call + 1, Y))


def test_checking_sees_the_launches():
    @kernel(lanes="n")
    def racy(x: In[f32, "n"], y: Out[f32, 1]):
        y[0] = x[global_id()]

    with pytest.raises(atlasasm.CheckError, match="racy"), atlasasm.checking():
        jax.jit(racy.to_jax())(X).block_until_ready()


def test_a_computation_keeps_its_kernel():
    compiled = jax.jit(k.assembled_saxpy().to_jax()).lower(X, Y).compile()
    jax.clear_caches()
    gc.collect()
    assert same_bits(compiled(X, Y), k.assembled_saxpy()(x=X, y=Y))


def test_no_way_of_waiting_holds_the_gil():
    f, big = k.saxpy.to_jax(), jnp.ones((300, 300))
    slow = jax.jit(lambda m: f((m @ m @ m)[0], m[0], 0.0))
    for read in (
        np.asarray,
        np.from_dlpack,
        lambda x: np.frombuffer(x, "f4"),
        lambda x: x.tolist(),
    ):
        assert read(slow(big))[0] == 1
    assert slow(big).unsafe_buffer_pointer()


SCRIPT = """
import sys, jax, atlasasm
from helpers.tools import ROOT

text = (ROOT / "examples/saxpy.atl").read_text().replace("mad.f32 r2, a,", sys.argv[1])
f = atlasasm.compile(atlasasm.assemble(text), engine="vector").to_jax()
jax.config.update("jax_compilation_cache_dir", sys.argv[2])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
x = jax.numpy.full(300_000, 3.0)
# XLA runs a computation on the calling thread if its own operations are few, hence the product.
loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, lambda _, y: f(x, y), x * x))
print(loop(x, 1)[0])
assert not loop(x, 10**4).is_ready()
"""


def test_the_cache_on_disk_and_an_exit_while_a_computation_runs(tmp_path):
    entries = []
    for instruction, wanted in [("add.f32 r2,", 12), ("mul.f32 r2,", 27), ("add.f32 r2,", 12)]:
        command = [sys.executable, "-c", SCRIPT, instruction, tmp_path]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=ROOT / "tests", timeout=120
        )
        assert (done.returncode, done.stdout) == (0, f"{wanted}.0\n"), done.stderr
        entries.append(len([*tmp_path.glob("jit__lambda*")]))
    assert entries == [1, 2, 2]


def test_the_structs_are_those_of_jaxlibs_header(tmp_path):
    names = {
        "ApiVersion": "Api_Version",
        "ExtensionBase": "Extension_Base",
        "MetadataExtension": "Metadata_Extension",
        "ErrorCreateArgs": "Error_Create_Args",
    }
    facts = [
        f"XLA_FFI_API_MAJOR == {xla_structs.API_MAJOR}",
        f"XLA_FFI_API_MINOR >= {xla_structs.API_MINOR}",
        f"XLA_FFI_Extension_Metadata == {xla_structs.METADATA_EXTENSION}",
        f"XLA_FFI_AttrType_STRING == {xla_structs.STRING_ATTRIBUTE}",
        f"XLA_FFI_Error_Code_INVALID_ARGUMENT == {xla_structs.INVALID_ARGUMENT}",
        f"XLA_FFI_Error_Code_FAILED_PRECONDITION == {xla_structs.FAILED_PRECONDITION}",
    ]
    for name, struct in vars(xla_structs).items():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            own = f"XLA_FFI_{names.get(name, name)}"
            for field, _ in struct._fields_:
                facts.append(f"offsetof({own}, {field}) == {getattr(struct, field).offset}")
    assert len(facts) > 50
    lines = ['#include "xla/ffi/api/c_api.h"', *(f'static_assert({x}, "");' for x in facts)]
    (tmp_path / "facts.cc").write_text("\n".join(lines))
    command = [system_tool("g++"), "-fsyntax-only", "-fpermissive", "-I", jax.ffi.include_dir()]
    subprocess.run([*command, tmp_path / "facts.cc"], check=True)
