"""Allocations of the emulated GPU, and the calls that it refuses."""

import threading

import numpy as np
import pytest

from atlasasm.api import monitors
from atlasasm.emulator import memory as memory_module
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.handles import DEVICE_HANDLES, END_OF_HOST, LOW_HANDLES, handle_of
from atlasasm.emulator.memory import GpuMemory
from atlasasm.isa.pointers import buffer_base

HOST = 0x7F12_3456_0000


@pytest.fixture
def memory():
    return GpuMemory(1 << 20)


def refusal(call, *arguments, code=ErrorCode.InvalidValue):
    with pytest.raises(CudaError) as caught:
        call(*arguments)
    assert caught.value.code is code
    return caught.value.message


def test_copies_and_fills_work_on_any_part(memory):
    a, b = memory.allocate(8, "a"), memory.allocate(8, "b")
    memory.writing(a.pointer, 8, "copy")[:] = range(8)
    memory.fill(b.pointer + 6, 0x1FF, 2, "fill")
    memory.copy(b.pointer + 1, a.pointer + 4, 4, "copy")
    assert memory.reading(b.pointer, 8, "copy").tolist() == [0, 4, 5, 6, 7, 0, 255, 255]
    assert a.pointer >= END_OF_HOST and not len(memory.span(a.pointer + 8, 0, "copy"))


def test_a_refused_call_says_what_is_wrong(memory):
    a = memory.allocate(4000, "cudaMalloc at main.cu:3").pointer
    named = "the allocation of 4,000 bytes from cudaMalloc at main.cu:3"
    assert refusal(memory.span, a + 4, 4000, "f") == f"f: bytes 4 to 4,003 are not all in {named}"
    assert refusal(memory.span, a - 4, 4, "f") == f"f: bytes -4 to -1 are not all in {named}"
    assert f"at byte 4 of {named}" in refusal(memory.free, a + 4, "f")
    assert refusal(memory.span, 0, 4, "f") == "f: the pointer is null"
    assert "an address of the host" in refusal(memory.free, HOST, "f")
    assert refusal(memory.span, 1 << 62, 4, "f").endswith("is in no allocation")
    memory.free(a, "cudaFree at main.cu:9")
    freed = f"f: {named} was already freed, by cudaFree at main.cu:9"
    assert refusal(memory.free, a, "f") == refusal(memory.span, a + 40, 4, "f") == freed


def test_an_origin_becomes_text_only_for_a_message(memory):
    class Line:
        def __str__(self):
            raise AssertionError

    a = memory.allocate(4, Line())
    memory.fill(a.pointer, 1, 4, Line())
    assert memory.free(a.pointer, Line()).data.tolist() == [1] * 4


def test_memory_runs_out_and_comes_back(memory):
    most = memory.allocate(1_000_000, "cudaMalloc")
    assert memory.available == (1 << 20) - 1_000_000
    for size in (100_000, 1 << 63):
        message = refusal(memory.allocate, size, "cudaMalloc", code=ErrorCode.MemoryAllocation)
        assert "the memory limit is 1 MiB" in message
    memory.free(most.pointer, "cudaFree")
    assert len(memory.allocate(1 << 20, "cudaMalloc").data) == 1 << 20


def test_what_the_system_refuses_is_out_of_memory_too():
    allocate = GpuMemory(1 << 56).allocate
    assert "system" in refusal(allocate, 1 << 55, "cudaMalloc", code=ErrorCode.MemoryAllocation)


def test_handles_wrap_around_those_that_are_live(memory):
    first, second = memory.allocate(4, "a"), memory.allocate(4, "b")
    memory.free(second.pointer, "free")
    memory._next_handle = DEVICE_HANDLES[-2]
    handles = [handle_of(memory.allocate(4, "c").pointer) for _ in range(3)]
    assert handles == [*DEVICE_HANDLES[-2:], handle_of(second.pointer)]
    assert memory.find(first.pointer) is first and not memory.freed(second.pointer)


def test_only_the_last_frees_are_remembered_in_full(memory, monkeypatch):
    monkeypatch.setattr(memory_module, "_MOST_REMEMBERED", 2)
    old, *_, last = [memory.free(memory.allocate(4, "a").pointer, "g").pointer for _ in range(4)]
    assert refusal(memory.free, old, "f") == f"f: the allocation at {old:#x} was already freed"
    assert refusal(memory.free, last, "f").endswith("by g")


def test_host_addresses_find_their_allocations(memory):
    a, b, c = (
        memory.adopt(np.zeros(16, np.uint8), "pinned", "cudaMallocHost", HOST + start)
        for start in (64, 0, 16)
    )
    found = [memory.find(HOST + x) for x in (-1, 0, 15, 16, 32, 33, 64, 80, 81)]
    assert found == [None, b, b, c, c, None, a, a, None]
    assert memory.translate(HOST + 80) == a.pointer + 16
    assert [memory.translate(x) for x in (HOST + 81, 7)] == [HOST + 81, 7]
    memory.fill(HOST + 18, 9, 1, "fill")
    assert memory.span(c.pointer + 2, 1, "copy") == 9
    assert memory.free(HOST + 16, "cudaFreeHost") is c and memory.find(HOST + 17) is None
    assert "already freed, by cudaFreeHost" in refusal(memory.free, HOST + 16, "f")


def managed(memory, size):
    handle = memory.low_handles()[0]
    return memory.adopt(np.zeros(size, np.uint8), "managed", "m", buffer_base(handle), handle)


def test_a_low_handle_is_reused_last(memory):
    a = managed(memory, 8)
    assert a.pointer == a.host_address and memory.find(a.pointer + (1 << 30)) is None
    memory.free(a.pointer, "free")
    assert memory.low_handles() == [*LOW_HANDLES[1:], LOW_HANDLES[0]]


def test_calls_are_checked_against_the_parts_of_an_arena(memory):
    arena = managed(memory, 1024)
    a, b = memory.adopt_part(arena, 0, 10, "a"), memory.adopt_part(arena, 256, 10, "b")
    memory.fill(b.pointer, 1, 10, "fill")
    assert arena.data.nonzero()[0].tolist() == [*range(256, 266)]
    assert "from b" in refusal(memory.span, b.pointer, 11, "f")
    assert memory.free(a.pointer, "g") is a and memory.find(b.pointer) is b
    assert "from a was already freed" in refusal(memory.free, a.pointer, "f")
    memory.free_all("reset")
    assert memory.find(b.pointer) is None and memory.available == 1 << 20


def test_rows_are_copied_and_announced_without_their_padding(memory):
    class Listener(monitors.Monitor):
        def before_memory_event(self, event):
            events.append(event)

    a, b, events = memory.allocate(10, "a"), memory.allocate(6, "b"), []
    with monitors.monitoring(Listener()):
        memory.writing_rows(a.pointer, 4, 2, 3, "in")[:] = [[1, 2], [3, 4], [5, 6]]
        memory.fill_rows(a.pointer + 1, 8, 9, 1, 2, "fill")
        memory.copy_rows(b.pointer, 2, a.pointer, 4, 2, 3, "copy")
        assert memory.reading_rows(b.pointer, 3, 1, 2, "out").tolist() == [[1], [4]]
    assert a.data.tolist() == [1, 9, 0, 0, 3, 4, 0, 0, 5, 9]
    assert b.data.tolist() == [1, 9, 3, 4, 5, 9]
    assert [x.call for x in events] == ["in", "fill", "copy", "out"]
    assert (events[2].target.strides, events[2].source.strides) == ((2, 1), (4, 1))
    assert "bytes 0 to 10" in refusal(memory.rows, a.pointer, 4, 3, 3, "f")
    refusal(memory.rows, a.pointer, 2, 3, 2, "f", code=ErrorCode.InvalidPitchValue)
    assert not memory.rows(0, 4, 2, 0, "f").size


def test_threads_allocate_at_once(memory):
    def work():
        for _ in range(300):
            pointers.append(memory.allocate(8, "a").pointer)
            memory.free(memory.allocate(8, "b").pointer, "free")

    pointers, threads = [], [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({*pointers}) == 1200 and memory.available == (1 << 20) - 1200 * 8
