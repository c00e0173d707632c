"""A fault of the emulated GPU is debugged as it was, whatever the program does afterwards."""

import numpy as np
import pytest

from atlasasm import Debugger, Fault
from atlasasm.api.options import Options
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.objects.link import InputFile

CHASE = """\
.version 8.0
.target sm_75
.address_size 64
.visible .entry chase(.param .u64 table)
{
    .reg .u64 %rd<3>;
    .reg .u32 %r1;
    ld.param.u64 %rd0, [table];
    ld.global.u64 %rd1, [%rd0];
    ld.global.u32 %r1, [%rd1];
    ld.global.u32 %r1, [%rd1 + 8];
    ret;
}
"""


def test_freed_memory_keeps_its_bytes_and_its_name():
    gpu = EmulatedGpu(Options("vector"))
    table, items = gpu.memory.allocate(8, "one call"), gpu.memory.allocate(8, "another call")
    table.data.view(np.uint64)[:], items.data.view(np.uint32)[:] = items.pointer, 7
    kernel = gpu.load([InputFile("chase.ptx", CHASE)]).kernel("chase")
    with pytest.raises(Fault, match="another call") as caught:
        kernel.launch((1, 1, 1), (1, 1, 1), 0, [table.pointer.to_bytes(8, "little")])
    items.data[:] = 0
    gpu.reset()
    debugger = Debugger(caught.value)
    assert (debugger.notes, debugger.evaluate("%r1")) == ((), 7)
    assert str(debugger.fault) == str(caught.value)
