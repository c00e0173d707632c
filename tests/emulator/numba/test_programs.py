"""Numba's kernels and host calls, held to NumPy."""

import collections
import gc
import sys

import numpy as np
import pytest

import atlasasm
from atlasasm.api.options import Options
from atlasasm.emulator.gpu import process_gpu
from atlasasm.emulator.numba import install

X = np.random.default_rng(0).integers(0, 100, (48, 80)).astype(np.float32)


def test_the_device_is_found(cuda, capsys):
    assert cuda.is_available() and cuda.detect()
    assert "atlasasm emulated GPU" in capsys.readouterr().out
    assert cuda.get_current_device().MAX_THREADS_PER_BLOCK == 1024


def test_each_kind_of_argument_arrives(cuda):
    pair = collections.namedtuple("Pair", "array number")
    record = np.array([(3, 2.5)], np.dtype([("n", "i2"), ("x", "f8")], align=True))[0]

    @cuda.jit
    def add(out, small, half, flag, z, both, record, nothing):
        out[0] = small + np.float32(half) + flag + z.imag + both.array[1] + both.number + record.x
        record.n = len(nothing)

    out, given = np.zeros(1), (np.int8(-3), np.float16(0.5), True, 1 + 8j, pair(X[0], 100))
    add[1, 1](out, *given, record, ((), ()))
    assert out[0] == -3 + 0.5 + 1 + 8 + X[0, 1] + 100 + 2.5
    assert record["n"] == 2


def test_read_only_arrays_are_not_copied_back(cuda, tmp_path):
    @cuda.jit
    def add(a, b, out):
        out[0] = a[3, 4] + b[3, 4]

    np.save(tmp_path / "x.npy", X)
    mapped, out = np.asarray(np.load(tmp_path / "x.npy", mmap_mode="r")), np.zeros(1)
    add[1, 1](mapped, np.broadcast_to(X[0], X.shape), out)
    assert out[0] == X[3, 4] + X[0, 4]


def test_memory_that_the_host_shares_needs_no_copy(cuda):
    @cuda.jit
    def double(a):
        a[cuda.grid(1)] *= 2

    own = X[0].copy()
    with cuda.mapped(own) as mapped:
        double[1, 80](mapped)
    np.testing.assert_array_equal(own, 2 * X[0])
    for make in (cuda.mapped_array, cuda.managed_array, cuda.pinned_array):
        array = make(80, np.float32)
        array[:] = X[0]
        double[1, 80](array)
        np.testing.assert_array_equal(array, 2 * X[0])


def test_memory_is_freed_with_its_array(cuda):
    def free_bytes():
        gc.collect()
        cuda.current_context().memory_manager.deallocations.clear()
        return cuda.current_context().get_memory_info().free

    before, array = free_bytes(), cuda.device_array(1 << 20, np.uint8)
    assert free_bytes() == before - (1 << 20)
    del array
    assert free_bytes() == before
    with pytest.raises(cuda.driver.CudaAPIError, match="OUT_OF_MEMORY"):
        cuda.device_array(1 << 50, np.uint8)


def test_streams_and_events(cuda):
    stream, start, end = cuda.stream(), cuda.event(), cuda.event()
    start.record(stream)
    copied = cuda.to_device(X, stream).copy_to_host(stream=stream)
    with pytest.raises(cuda.driver.CudaAPIError, match="INVALID_HANDLE"):
        start.elapsed_time(end)
    end.record(stream)
    assert end.query() and start.elapsed_time(end) > 0
    np.testing.assert_array_equal(copied, X)


def test_libraries(cuda):
    from numba import guvectorize, vectorize
    from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_next

    @vectorize(["f4(f4, f4)"], target="cuda")
    def larger(a, b):
        return max(a, b)

    @guvectorize(["(f4[:], f4[:])"], "(n)->()", target="cuda")
    def last(row, out):
        out[0] = row[-1]

    @cuda.jit
    def draw(states, out):
        out[0] = xoroshiro128p_next(states, 0)

    np.testing.assert_array_equal(larger(X, X[:1]), np.maximum(X, X[0]))
    np.testing.assert_array_equal(last(X), X[:, -1])
    assert cuda.reduce(lambda a, b: a + b)(X.ravel()) == X.sum()
    states, out = create_xoroshiro128p_states(1, seed=7), np.zeros(1, np.uint64)
    first, second = states.copy_to_host()[0].tolist()
    draw.forall(1, tpb=1)(states, out)
    assert out[0] == (first + second) % 2**64


def test_print_and_exceptions(cuda, capsys):
    @cuda.jit(debug=True, opt=False)
    def show(a):
        print("at", cuda.grid(1), a[0])
        if a[0] <= 0:  # pytest would rewrite an `assert`
            raise AssertionError("not positive")

    show[1, 2](np.full(1, 1.5))
    assert capsys.readouterr().out == "at 0 1.500000\nat 1 1.500000\n"
    with pytest.raises(AssertionError, match="not positive"):
        show[1, 1](np.zeros(1))


def test_linked_files(cuda, tmp_path):
    (source := tmp_path / "set.cu").write_text(
        'extern "C" __device__ int triple(int x) { return 3 * x; }\n'
        'extern "C" __device__ void ignore(int x) {}\n'
    )
    options = {"device": True, "abi": "c", "abi_info": {"abi_name": "up"}}
    ptx, _ = cuda.compile_ptx(lambda x: x + 1, "i4(i4)", **options)
    triple = cuda.declare_device("triple", "i4(i4)", link=str(source), abi="c")
    ignore = cuda.declare_device("ignore", "void(i4)", link=str(source), abi="c")
    up = cuda.declare_device("up", "i4(i4)", link=cuda.PTXSource(ptx.encode()), abi="c")

    @cuda.jit
    def use(a):
        ignore(a[0])
        a[0] = up(triple(a[0]))

    use[1, 1](a := np.full(1, 5, np.int32))
    assert a[0] == 16
    assert ".loc" not in ptx


def test_the_cache_has_files_of_its_own(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda.config, "CACHE_DIR", str(tmp_path))

    def fill(a):
        a[a.size] = 1

    for hits in (0, 1):
        kernel = cuda.jit(cache=True)(fill)
        with pytest.raises(atlasasm.Fault, match=r"write to a\[3\]"):
            kernel[1, 1](np.zeros(3))
        assert sum(kernel.stats.cache_hits.values()) == hits
    files = [x.name for x in tmp_path.rglob("*") if x.is_file()]
    assert files and all(".atlas" in name for name in files)


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setattr(process_gpu(), "options", Options("native"))


def test_one_kernel_takes_any_strides(cuda, native):
    @cuda.jit("void(f4[:, :], f4[:, :])")
    def copy(a, out):
        column, row = cuda.grid(2)
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = a[row, column]

    on_device, out = cuda.to_device(X), cuda.device_array((20, 40), np.float32)
    for view in (np.s_[:20, :40], np.s_[:20, ::2], np.s_[::-2, 40:], np.s_[:20, :39:-1]):
        copy[(2, 3), (32, 8)](on_device[view], out)
        np.testing.assert_array_equal(out.copy_to_host(), X[view][:20])


def test_threads_leave_a_range_at_different_times(cuda, native):
    @cuda.jit
    def add(a, stops, first, out):
        i, total = cuda.grid(1), np.float32(0)
        for k in range(first + i, stops[i], 64):
            total += a[k]
        out[i] = total

    a, out, lanes = X.ravel(), np.zeros(64, np.float32), np.arange(64)
    for first in (0, -40):
        for stops in (0 * lanes, 0 * lanes + 1000, 0 * lanes + len(a), 37 * lanes, X[1, :64] * 30):
            add[1, 64](a, stops.astype(int), first, out)
            wanted = [a[np.arange(first + i, int(stops[i]), 64)].sum() for i in lanes]
            assert out.tolist() == wanted
    with pytest.raises(atlasasm.Fault, match=rf"read of a\[{len(a)}\]"):
        add[1, 64](a, 0 * lanes + len(a) + 1, 0, out)


def test_such_loops_and_strides_need_no_gather(cuda):
    from atlasasm.compiler.options import CompileOptions, Specialisation
    from atlasasm.compiler.pipeline import compile_kernel
    from atlasasm.compiler.remarks import Remark
    from atlasasm.runtime.strided_names import unit_strides

    @cuda.jit("void(f4[:], f4[:])")
    def copy(a, out):
        for i in range(cuda.grid(1), len(a), cuda.gridsize(1)):
            out[i] = a[i]

    (overload,) = copy.overloads.values()
    kernel = overload.library.get_cufunc().kernel.loaded._launcher.kernel
    launch = Specialisation((64, 1, 1), ragged=False, scalars=unit_strides(kernel.image))
    unit = compile_kernel(kernel, launch, {"gangs"}, CompileOptions())
    remarks = set().union(*unit.remarks().by_pc.values())
    assert Remark.VECTOR in remarks and not remarks & {Remark.GATHER, Remark.BY_LANE}


def test_what_is_not_supported_is_named(cuda):
    def wait():
        cuda.cg.this_grid().sync()

    with pytest.raises(atlasasm.AtlasError, match="does not support cooperative launches"):
        cuda.jit("void()")(wait)
    with pytest.raises(atlasasm.AtlasError, match=r"between processes.*cuIpcGetMemHandle"):
        cuda.to_device(X).get_ipc_handle()
    with pytest.raises(atlasasm.AtlasError, match=r"linking k\.cubin: link its \.cu or \.ptx"):
        cuda.jit("void()", link=[cuda.Cubin(b"\x7fELF", "k.cubin")])(lambda: None)
    with pytest.raises(Exception, match=r"^CUDA_ERROR_INVALID_VALUE: .* the limit is 1,024"):
        cuda.jit(lambda: None)[1, 1025]()


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        ("numba.cuda", "implementation", "Built-in", "the old one inside Numba"),
        ("numba_cuda", "__version__", "0.31.0", "0.31.0 is installed.*supports numba-cuda 0.30"),
        ("numba.cuda.core.config", "ENABLE_CUDASIM", 1, "NUMBA_ENABLE_CUDASIM"),
        ("numba.cuda.core.config", "DISABLE_CUDA", 1, "NUMBA_DISABLE_CUDA"),
        ("numba.cuda.cudadrv.nvvm", "is_available", bool, "NVVM library, which cannot be loaded"),
    ],
)
def test_a_numba_that_cannot_be_used_is_refused(cuda, owner, name, value, message):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules[owner], name, value, raising=False)
        with pytest.raises(atlasasm.AtlasError, match=message):
            install()
