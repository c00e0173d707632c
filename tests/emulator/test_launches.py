"""Launches on the emulated GPU: their arguments, and what CUDA refuses."""

import struct
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlasasm
from atlasasm.api.options import Options
from atlasasm.emulator import gpu as gpu_module
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.properties import MULTIPROCESSORS
from atlasasm.isa.pointers import buffer_base
from atlasasm.objects.link import InputFile
from atlasasm.runtime import packing
from atlasasm.runtime.cuda_pointers import InteriorPointer
from helpers.engines import Setup, on_every_engine
from helpers.gpu import box, gpu_for, items, launch, upload, with_kernels

HOST = 0x7F12_3456_0000
NATIVE = Setup("native")
on_both_engines = pytest.mark.parametrize("setup", [Setup("vector"), NATIVE], ids=str)


@on_every_engine()
def test_pointers_in_arguments_and_in_memory(setup):
    gpu, module = with_kernels(setup)
    x = upload(gpu, range(8))
    launch(module, "add", x, x.pointer + 16, 4, grid=2, block=3)
    assert items(x) == [4, 6, 8, 10, 4, 5, 6, 7]
    node, out = 0, upload(gpu, [0], np.int32)
    for value in range(5):
        node = upload(gpu, [node, value], np.uint64).pointer
    launch(module, "total", node, out)
    assert items(out, np.int32) == [10]


@on_both_engines
def test_each_launch_is_checked_against_its_own_sizes(setup):
    gpu, module = with_kernels(setup)
    x = upload(gpu, np.ones(32))
    for size in (32, 8, 20):
        y = upload(gpu, np.zeros(size))
        launch(module, "add", y, x, size, block=64)
        assert items(y) == [1] * size
    with pytest.raises(atlasasm.Fault, match=r"y\[20\]"):
        launch(module, "add", y, x, 21, block=64)


def test_no_launch_packs_a_table_or_binds_again_as_allocations_come_and_go(monkeypatch):
    gpu, module = with_kernels(NATIVE)
    first = upload(gpu, [9, 9])
    launch(module, "number", box(first.pointer, 1), block=4)
    rows = gpu.memory.table.rows
    monkeypatch.setattr(packing.ArgumentPacker, "pack", None)
    for size in range(rows):
        last = gpu.memory.allocate(16 + size % 64, "cudaMalloc")
    assert gpu.memory.table.rows > rows
    launch(module, "number", box(first.pointer, 2), block=4)
    launch(module, "number", box(last.pointer, 4), block=4)
    assert items(first) == [0, 1] and last.data[:16].view(np.float32).tolist() == [0, 1, 2, 3]
    gpu.memory.free(last.pointer, "cudaFree")
    with pytest.raises(atlasasm.Fault, match="use after free"):
        launch(module, "number", box(last.pointer, 4), block=4)


def test_an_allocation_of_more_than_2_gib_is_reached_by_code_that_ran_before_it():
    gpu, module = with_kernels(NATIVE)
    gpu.memory.machine.limit = 1 << 40
    launch(module, "number", box(upload(gpu, [0, 0]).pointer, 2), block=2)
    huge = gpu.memory.allocate((1 << 32) + 8, "cudaMalloc")  # only its last page is ever touched
    launch(module, "number", box(huge.pointer + (1 << 32), 2), block=2)
    assert huge.data[-8:].view(np.float32).tolist() == [0, 1]


@pytest.mark.parametrize("is_lent", [False, True])
def test_code_for_small_arrays_is_not_reused_for_a_huge_one_with_the_same_total(is_lent):
    gpu, module = with_kernels(NATIVE)
    gpu.memory.machine.limit = 1 << 40
    sizes = 1 << 30, 1 << 30, 1 << 31, 4  # few of their pages are ever touched
    if is_lent:
        a, b, huge, tiny = (np.zeros(size, np.uint8) for size in sizes)
    else:
        a, b, huge, tiny = (gpu.memory.allocate(size, "cudaMalloc") for size in sizes)
    launch(module, "add", a, b, 1)
    launch(module, "add", huge, tiny, 1)
    assert len(module.kernel("add")._engines._bound) == 2


def test_a_number_is_not_taken_for_an_address_in_a_low_heap():
    gpu, module = with_kernels()
    pinned = gpu.memory.adopt(np.zeros(64, np.uint8), "pinned", "cudaHostRegister", 30_000_000)
    out = upload(gpu, [0], np.int32)
    launch(module, "pick", box(0, 0), box(0, 30_000_004), out)
    assert items(out, np.int32) == [30_000_004]
    launch(module, "read_counter", 30_000_004)
    assert pinned.data[4] == 5


@on_both_engines
def test_the_address_of_a_struct_argument_works(setup):
    gpu, module = with_kernels(setup)
    out = upload(gpu, [0, 0], np.int32)
    for a, b in ((3, 4), (5, 6)):
        launch(module, "pick", box(0, a), box(0, b), out, block=2)
        assert items(out, np.int32) == [b, a]


@on_both_engines
def test_host_addresses_are_translated_wherever_an_argument_has_one(setup):
    gpu, module = with_kernels(setup)
    pinned = gpu.memory.adopt(np.zeros(16, np.uint8), "pinned", "cudaMallocHost", HOST)
    launch(module, "number", box(HOST + 4, 3), block=4)
    launch(module, "add", HOST, HOST + 12, 1)
    launch(module, "poke", HOST + 4)
    assert pinned.data.tobytes() == struct.pack("fiff", 2, 7, 1, 2)
    out = upload(gpu, [0], np.int64)
    launch(module, "distance", HOST, HOST + 16, out)
    assert items(out, np.int64) == [16]


@on_both_engines
def test_managed_memory_holds_the_hosts_pointers(setup):
    gpu, module = with_kernels(setup)
    address = buffer_base(handle := gpu.memory.low_handles()[0])
    arena = gpu.memory.adopt(np.zeros(512, np.uint8), "managed", "an arena", address, handle)
    a, b = (gpu.memory.adopt_part(arena, x, 16, "cudaMallocManaged") for x in (0, 256))
    a.data.view(np.uint64)[:], b.data.view(np.uint64)[:] = (b.host_address, 3), (0, 4)
    launch(module, "total", a.host_address, out := upload(gpu, [0], np.int32))
    assert items(out, np.int32) == [7]


@on_both_engines
def test_arrays_of_the_host_are_lent_for_one_launch(setup):
    gpu, module = with_kernels(setup)
    y, x = np.zeros(3, np.float32), np.arange(4, dtype=np.float32)
    fixed = np.frombuffer(x.tobytes(), np.uint8)
    launch(module, "add", y.view(np.uint8), x.view(np.uint8), 3, block=3)
    launch(module, "add", y.view(np.uint8), InteriorPointer(fixed, 4), 3, block=3)
    assert y.tolist() == [1, 3, 5]
    with pytest.raises(atlasasm.AtlasError, match="may write y, but the array is read-only"):
        launch(module, "add", fixed, fixed, 3)
    launch(module, "poke", InteriorPointer(x.view(np.uint8), 8))
    assert x.view(np.int32)[2] == 7
    node = upload(gpu, [0, 0], np.uint64)
    launch(module, "keep", x.view(np.uint8), node)
    with pytest.raises(atlasasm.Fault, match="an argument of an earlier launch"):
        launch(module, "total", node, upload(gpu, [0]))


def test_a_lent_array_is_not_kept_alive():
    _, module = with_kernels(NATIVE)
    x = np.zeros(4, np.uint8)
    launch(module, "add", x, x, 1)
    alive = weakref.ref(x)
    del x
    assert alive() is None


@pytest.mark.parametrize(
    ("shape", "code", "message"),
    [
        ({"grid": 0}, 9, "empty grid (0), which CUDA rejects; n / block rounds down"),
        ({"block": (4, 0, 1)}, 9, "empty block"),
        ({"grid": -1}, 9, "a grid of -1 blocks"),
        ({"grid": (1, 65_536, 1)}, 9, "65,536 blocks along y, but the limit is 65,535"),
        ({"grid": (1 << 30, 4, 1)}, 9, "= 4,294,967,296 blocks"),
        ({"block": (1, 1, 65)}, 9, "65 threads along z, but the limit is 64"),
        ({"block": (64, 32, 1)}, 9, "64 x 32 = 2,048 threads, but the limit is 1,024"),
        ({"block": 129}, 1, "at most 128 threads (its __launch_bounds__)"),
        ({"shared": 49_153}, 1, "the limit is 49,152; cudaFuncAttributeMaxDynamic"),
    ],
)
def test_launches_that_cuda_refuses(shape, code, message):
    _, module = with_kernels()
    launch(module, "bounded", grid=(2, 2, 2), block=(2, 1, 64), shared=49_152)
    with pytest.raises(CudaError) as caught:
        launch(module, "bounded", **shape)
    assert caught.value.code == code and message in caught.value.message


def test_a_kernel_opts_in_to_more_shared_memory():
    gpu, module = with_kernels()
    kernel, x = module.kernel("reverse"), upload(gpu, [1, 2])
    kernel.set_max_dynamic_shared(100_000)
    launch(module, "reverse", x, block=2, shared=100_000)
    assert items(x) == [2, 1] and kernel.active_blocks(32, 100_000) == 1
    kernel.set_max_dynamic_shared(8)
    with pytest.raises(CudaError, match="the limit is 8"):
        launch(module, "reverse", x, block=2, shared=100_000)
    with pytest.raises(CudaError, match="0 to 166,912 bytes"):
        kernel.set_max_dynamic_shared(166_913)
    gpu.reset()
    assert kernel.attributes.max_dynamic_shared == 48 << 10


def test_attributes_and_occupancy_are_those_of_capability_8():
    _, module = with_kernels()
    racy, bounded = module.kernel("racy"), module.kernel("bounded")
    assert (racy.attributes.shared_bytes, racy.attributes.max_dynamic_shared) == (256, 48_896)
    assert module.kernel("count").attributes.constant_bytes == 16
    assert [racy.active_blocks(x, 0) for x in (1, 65, 256, 1024, 1025)] == [32, 21, 8, 2, 0]
    assert [racy.active_blocks(64, x) for x in (16_384, 49_152)] == [9, 0]
    assert racy.best_block() == (2 * MULTIPROCESSORS, 1024)
    assert bounded.best_block() == racy.best_block(0, 200) == (16 * MULTIPROCESSORS, 128)
    assert racy.best_block(lambda threads: 128 * threads)[1] <= 48_896 // 128
    assert racy.best_block(1 << 20) == (0, 0)
    with pytest.raises(CudaError):
        racy.active_blocks(0, 0)


@pytest.mark.parametrize(
    ("target", "version"), [("sm_75", 75), ("sm_80, debug", 80), ("debug, sm_90a", 90)]
)
def test_the_ptx_version_is_what_the_module_was_compiled_for(target, version):
    text = f"// .target sm_50\n.version 8.5\n.target {target}\n.address_size 64\n.entry k() {{}}"
    attributes = gpu_for().load([InputFile("k.ptx", text)]).kernel("k").attributes
    assert (attributes.ptx_version, attributes.binary_version) == (version, 80)


def test_properties_agree_with_attributes():
    device = gpu_for().device
    properties = device.properties
    assert [device.attribute(x) for x in (5, 6, 7)] == [*properties["maxGridSize"]]
    assert [device.attribute(x) for x in (75, 76, 10, 8, 21)] == [8, 0, 32, 49_152, 0]
    assert properties["totalGlobalMem"] == Options().limit and len(properties["uuid"]) == 16
    with pytest.raises(CudaError) as caught:
        device.attribute(0)
    assert caught.value.code is ErrorCode.InvalidValue


def test_threads_launch_at_once():
    gpu, module = with_kernels(NATIVE)
    y, x = upload(gpu, np.zeros(64)), upload(gpu, np.ones(64))
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda _: launch(module, "add", y, x, 64, block=64), range(200)))
    assert items(y) == [200] * 64


def test_auto_moves_repeated_small_launches_to_native_code(monkeypatch):
    gpu, module = with_kernels(Setup("auto"))
    monkeypatch.setattr("atlasasm.api.costs._VECTOR_SECONDS_PER_LAUNCH", 0.02)
    y, x = upload(gpu, [0]), upload(gpu, [1])
    for _ in range(20):
        launch(module, "add", y, x, 1)
    assert [x.engine_name for x in module.kernel("add")._engines._bound.values()] == ["native"]
    assert items(y) == [20]


def test_the_process_has_one_gpu_with_the_options_that_it_is_given(monkeypatch):
    monkeypatch.setattr(gpu_module, "_process_gpu", [])
    gpu = gpu_module.process_gpu()
    gpu_module.configure_process_gpu(Options("vector", memory_limit=4096), ["race"])
    assert gpu_module.process_gpu() is gpu
    assert (gpu.options.engine, gpu.device.total_memory, gpu.nowarn) == ("vector", 4096, {"race"})
