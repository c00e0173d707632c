"""Faults and findings on the emulated GPU speak of the whole program."""

import numpy as np
import pytest

import atlasasm
from atlasasm.api.monitors import Caller
from atlasasm.emulator.errors import ErrorCode, code_of
from atlasasm.isa.c_types import CType, Declarations, Declared, TypeRecord
from atlasasm.isa.pointers import buffer_base
from atlasasm.runtime.strided_names import StridedLayout
from helpers.engines import Setup
from helpers.gpu import box, gpu_for, launch, load_ptx, upload, with_kernels

HOST = 0x7F12_3456_0000
NAMED = "the allocation of 16 bytes from cudaMalloc at main.cu:3"
on_both_engines = pytest.mark.parametrize("setup", [Setup("vector"), Setup("native")], ids=str)


def fault_of(module, name, *values, **shape):
    with pytest.raises(atlasasm.Fault) as caught:
        launch(module, name, *values, **shape)
    return caught.value


def notes(fault):
    return [note.message for note in fault.diagnostic.notes]


@on_both_engines
def test_an_overrun_names_the_allocation_and_the_launch(setup):
    gpu, module = with_kernels(setup)
    y, x = upload(gpu, np.zeros(4)), upload(gpu, np.zeros(8))
    launch(module, "add", y, x, 4, block=8)
    fault = fault_of(module, "add", y.pointer + 4, x, 4, block=8, caller=lambda: Caller("m.cu", 7))
    assert fault.message == "out-of-bounds read of y[3]: the array ends at y[2]"
    assert notes(fault)[1:] == [f"y points to byte 4 of {NAMED}", "in launch 2 of add, from m.cu:7"]
    assert "y[i] += x[i]" in str(fault) and "allocate more" in fault.diagnostic.hint
    assert code_of(fault) is ErrorCode.IllegalAddress
    assert fault_of(module, "number", box(y.pointer, 5), block=8).message == (
        "out-of-bounds write to box.data[4]: the array ends at box.data[3]"
    )


@on_both_engines
def test_a_bad_pointer_is_explained_as_an_argument_and_inside_one(setup):
    gpu, module = with_kernels(setup)
    x, freed = upload(gpu, np.zeros(4)), upload(gpu, np.zeros(4))
    gpu.memory.free(freed.pointer, "cudaFree at main.cu:9")
    # The host's heap may lie where the pointers of a managed allocation would go on.
    gpu.memory.adopt(np.zeros(4, np.uint8), "managed", "m", buffer_base(84), 84)
    cases = {
        0: "is null",
        8: "is null plus 8 bytes",
        HOST: "is an address of the host",
        buffer_base(84) + (0x55 << 32): "is an address of the host",
        0x5A5A_5A5A_5A5A_5A5A: "is 0x5a5a5a5a5a5a5a5a, which is in no allocation",
    }
    for pointer, problem in cases.items():
        direct = fault_of(module, "add", pointer, x, 1, block=8)
        inside = fault_of(module, "number", box(pointer, 1), block=8)
        assert direct.message == f"read of y[0], but y {problem}"
        assert direct.kind == inside.kind == "InvalidPointer"
        assert inside.message == f"write to memory, but the pointer {problem}"
    direct = fault_of(module, "add", freed, x, 1, block=8)
    inside = fault_of(module, "number", box(freed.pointer + 4, 1), block=8)
    assert direct.message == "use after free: read of y[0]"
    assert direct.kind == inside.kind == "InvalidPointer"
    assert notes(direct)[1:3] == [
        f"y points into {NAMED}",
        "that was freed by cudaFree at main.cu:9",
    ]
    assert notes(inside)[1] == f"the pointer points into {NAMED}"


def test_a_stored_address_of_pinned_memory_is_explained():
    gpu, module = with_kernels()
    gpu.memory.adopt(np.zeros(16, np.uint8), "pinned", "cudaMallocHost", HOST)
    fault = fault_of(module, "total", upload(gpu, [HOST, 1], np.uint64), upload(gpu, [0]))
    assert "the host's address of the allocation of 16 bytes from cudaMallocHost" in fault.message
    assert "cudaHostGetDevicePointer" in fault.diagnostic.hint


def test_hints_are_for_a_program():
    gpu, module = with_kernels()
    hint = fault_of(module, "reverse", upload(gpu, [1, 2]), block=2, shared=4).diagnostic.hint
    assert hint.endswith("give more, as in kernel<<<grid, block, BYTES>>>")
    fault = fault_of(module, "count", 4)
    assert "taps[4]" in fault.message and "the variable" in fault.diagnostic.hint


@on_both_engines
def test_prints_come_before_a_failed_assertion(setup, capsys):
    _, module = with_kernels(setup)
    launch(module, "say", 2)
    assert code_of(fault_of(module, "say", 0)) is ErrorCode.Assert
    assert capsys.readouterr().out == "5 of 2\n5 of 0\n"


def test_a_race_is_refused_unless_the_program_is_told_to_run_it():
    gpu, module = with_kernels()
    fault = fault_of(module, "racy", upload(gpu, np.zeros(64)), block=64)
    assert fault.kind == "SharedMemoryRace" and notes(fault)[-2] == "in launch 1 of racy"
    assert "-Wno-race" in notes(fault)[-1]
    gpu, module = with_kernels(nowarn=["race"])
    launch(module, "racy", x := upload(gpu, np.zeros(64)), block=64)
    assert x.data.any()


def test_a_finding_names_the_allocation():
    gpu, module = with_kernels()
    with pytest.raises(atlasasm.AtlasError) as caught, atlasasm.checking():
        launch(module, "poke", upload(gpu, [0]), block=2)
        launch(module, "number", box(upload(gpu, [0]).pointer, 1), grid=2)
    assert "byte 0 of the allocation from cudaMalloc at main.cu:3" in str(caught.value)


def test_an_array_with_a_shape_and_strides_is_indexed_by_them():
    pointer = CType((TypeRecord("pointer", "float *", 8, 1), TypeRecord("float", "float", 4)))
    names = [f"a.{field}[{axis}]" for field in ("shape", "strides") for axis in range(2)]
    parameters = Declared("a", pointer), *(Declared(x, CType(())) for x in (*names, "at"))
    listed = ", ".join(f".param .u64 p{n}" for n in range(6))
    text = f""".entry k({listed}) {{ .reg .u64 a, at; ld.param.u64 a, [p0]; ld.param.u64 at, [p5];
        add.u64 a, a, at; st.global.f32 [a], 0.0; }}"""
    gpu = gpu_for()
    module = load_ptx(gpu, text, declared=Declarations({"k": parameters}, {}))
    fault = fault_of(module, "k", upload(gpu, np.zeros(6)), 2, 3, 12, 4, 28)
    assert fault.message == "out-of-bounds write past the end of a, which has the shape (2, 3)"
    assert "the address is that of a[2, 1], and also of a[1, 4]\n" in str(fault)
    fault = fault_of(module, "k", upload(gpu, np.zeros(6)), 2, 3, 4, 8, 2**64 - 4)  # transposed
    assert fault.message.startswith("out-of-bounds write before the start of a")
    assert "the address is that of a[1, -1], and also of a[-1, 0]\n" in str(fault)


def test_indices_agree_with_numpys_views():
    whole = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    for view in (whole, whole.T, whole[::-1, 1:, ::2], whole[1:2, :, ::-1], whole[0, 0, :1]):
        layout = StridedLayout(view.shape, view.strides)
        for index in np.ndindex(view.shape):
            assert layout.indices(4 * int(view[index] - view.flat[0]), 4) == index
    assert StridedLayout((3,), (8,)).indices(12, 4) is None
