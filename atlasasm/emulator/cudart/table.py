"""Every symbol of `libcudart`, and what answers it. A call's number is its place in `CALLS`."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from atlasasm.emulator.cudart.api import (  # noqa: F401  (importing them declares their calls)
    allocations,
    copies,
    devices,
    graphs,
    kernels,
    registration,
    streams,
)
from atlasasm.emulator.cudart.calls import DECLARED, Call
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import Unsupported

# What the libraries of CUDA 12 and 13 export.
SYMBOLS = Path(__file__).with_name("symbols.txt").read_text(encoding="ascii").split()

IN_C = {
    *("__cudaUnregisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaInitModule"),
    *("__cudaGetKernel", "__cudaPushCallConfiguration", "__cudaPopCallConfiguration"),
    *("cudaGetLastError", "cudaPeekAtLastError", "cudaGetErrorName", "cudaGetErrorString"),
    "cudaCreateChannelDesc",
}

_ADVICE = {
    "GL|Graphics|VDPAU|External|NvSci": "run the program without graphics or other APIs' memory",
    "Array|Texture|Surface|ChannelDesc": "use memory from cudaMalloc in place of textures",
    "Graph|UserObject|Capture": "make graphs with cudaStreamBeginCapture, and do not edit them",
    "Ipc|Export.*(Pointer|Handle)|Import": "each process has its own GPU: copy through the host",
    "Library": "compile the kernels into the program with nvcc",
    "DriverEntryPoint|ExportTable|ProcAddress": "use the runtime API: there is no driver",
    "Cluster": "use a kernel for compute capability 8.0",
    "Batch": "make one call for each item",
}


def _refuse(rt: Runtime) -> None:
    hints = (hint for pattern, hint in _ADVICE.items() if re.search(pattern, rt.call.name))
    raise Unsupported("is not supported", next(hints, "do without it, or run this part on a GPU"))


def _calls() -> Iterator[tuple[str, Call]]:
    yield from ((name, x) for name, x in DECLARED.items() if x.kind == "internal")
    for symbol in SYMBOLS:
        name = symbol.removesuffix("_ptsz").removesuffix("_ptds")
        if symbol not in IN_C:
            found = DECLARED.get(name) or Call(name, _refuse, (), struct.Struct(""), "query")
            shown = "cudaLaunchKernel" if name == "__cudaLaunchKernel" else name
            yield symbol, found._replace(name=shown, is_per_thread=name != symbol)


BY_SYMBOL = dict(_calls())
CALLS = tuple(BY_SYMBOL.values())
