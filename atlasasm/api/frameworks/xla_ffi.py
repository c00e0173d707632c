"""The handler of XLA's custom calls. A call's one attribute is the key of its `Launch`.

A compiled computation holds only that key, and may run at any time, so no launch is ever dropped.
"""

import atexit
import ctypes
import functools
import hashlib
import itertools
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from atlasasm.api.frameworks import xla_structs as xla
from atlasasm.api.frameworks.calls import Call
from atlasasm.api.frameworks.operations import ArrayType
from atlasasm.engines.cpu.jit import bundled_library
from atlasasm.runtime.arrays import Array, Shape
from atlasasm.support.errors import AtlasError

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))

_launches: dict[bytes, "Launch"] = {}


@dataclass(frozen=True)
class Launch:
    """The operands are the call's arrays, and the results are its values."""

    call: Call
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]
    batch: Shape

    @cached_property
    def _viewers(self) -> tuple[list[Callable[[int], Array]], ...]:
        operands = [_viewer(x, is_writable=False) for x in self.operands]
        return operands, [_viewer(x, is_writable=True) for x in self.results]

    def run(self, frame: xla.CallFrame) -> None:
        (for_operands, for_results), call = self._viewers, self.call
        operands, results = frame.args.args, frame.rets.rets
        arrays = [view(operands[i][0].data) for i, view in enumerate(for_operands)]
        values = [view(results[i][0].data) for i, view in enumerate(for_results)]
        outputs = values
        if call.may_keep_arrays:  # XLA frees its own after the call
            arrays, values = ([x.copy() for x in each] for each in (arrays, values))
            for array in arrays:  # or a change to one would be lost in silence
                array.setflags(write=False)
        for number, place in enumerate(call.written_places):
            arrays[place] = values[number]  # the same memory, since the custom call aliases them
        call.run(arrays, values[len(call.written) :], None, self.batch)
        if call.may_keep_arrays:
            for output, value in zip(outputs, values, strict=True):
                output[...] = value


def _viewer(type_: ArrayType, is_writable: bool) -> Callable[[int], Array]:
    dtype, shape = type_.dtype, type_.shape
    size = math.prod(shape) * dtype.itemsize
    if not size:  # its address may be null
        return lambda _: np.empty(shape, dtype)
    memory_at: Callable[[int], Any] = (ctypes.c_char * size).from_address
    if is_writable:
        return lambda address: np.ndarray(shape, dtype, memory_at(address))

    def read_only(address: int) -> Array:
        array: Array = np.ndarray(shape, dtype, memory_at(address))
        array.setflags(write=False)
        return array

    return read_only


def key_of(launch: Launch) -> str:
    """Keep the launch. In another process its key names the same computation, or nothing."""
    call = launch.call
    constants = [(x.name, x.text) for x in call.constants]
    text = repr((call.operation.identity, call.arrays, constants, call.results, launch))
    digest = hashlib.sha256(text.encode()).hexdigest()[:32]
    # Kernels with the same code differ in their options, variables and observers.
    keys = (f"{call.operation.name}.{digest}.{number}" for number in itertools.count())
    return next(x for x in keys if _launches.setdefault(x.encode(), launch) == launch)


def _handle(address: int, answer: Any) -> None:
    frame = xla.CallFrame.from_address(address)
    try:
        if not (frame.extension_start and _answer_query(frame)):
            _launch_of(frame).run(frame)
        answer[0] = 0
    except BaseException as error:
        # Only text can pass through XLA. The error itself refers to memory that is about to go.
        if isinstance(error, AtlasError):
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        else:
            text = "".join(traceback.format_exception(error))
        is_refusal = isinstance(error, AtlasError) and error.kind == "InvalidArgument"
        code = xla.INVALID_ARGUMENT if is_refusal else xla.FAILED_PRECONDITION
        message = text.replace("\0", "\\0").encode(errors="backslashreplace")
        arguments = xla.ErrorCreateArgs(ctypes.sizeof(xla.ErrorCreateArgs), None, message, code)
        answer[0] = frame.api[0].XLA_FFI_Error_Create(arguments)


def _answer_query(frame: xla.CallFrame) -> bool:
    """XLA asks a new handler for the version that it was written for. False for any other frame."""
    if xla.ExtensionBase.from_address(frame.extension_start).type != xla.METADATA_EXTENSION:
        return False
    version = frame.api[0].api_version
    if version.major_version != xla.API_MAJOR or frame.struct_size < ctypes.sizeof(xla.CallFrame):
        message = (
            f"this jaxlib has version {version.major_version}.{version.minor_version} of XLA's "
            f"FFI, but atlasasm needs {xla.API_MAJOR}.{xla.API_MINOR} or a later {xla.API_MAJOR}.x"
        )
        raise AtlasError("UnsupportedVersion", message)
    metadata = xla.MetadataExtension.from_address(frame.extension_start).metadata[0]
    size = ctypes.sizeof(xla.ApiVersion)
    metadata.api_version = xla.ApiVersion(size, None, xla.API_MAJOR, xla.API_MINOR)
    metadata.traits = 0
    return True


def _launch_of(frame: xla.CallFrame) -> Launch:
    attributes, key = frame.attrs, b""
    if attributes.size == 1 and attributes.types[0] == xla.STRING_ATTRIBUTE:
        span = attributes.attrs[0][0]
        key = ctypes.string_at(span.ptr, span.len)
    if launch := _launches.get(key):
        return launch
    name = key.decode(errors="replace").rsplit(".", 2)[0]
    message = f"this computation calls {name}, but it was traced in another process"
    raise AtlasError("InvalidArgument", message)


class Gate:
    """`address` is that of the function for XLA, which `xla_gate.ll` defines."""

    def __init__(self) -> None:
        names = "atlas_xla_call", "atlas_xla_route"
        self._library = bundled_library("xla_gate.ll", names, __package__)
        self.address, route = (self._library.symbols[name] for name in names)
        self._route = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(route)
        self._handler = _Handler(_handle)
        self._route(self._handler)

    def close(self) -> None:
        """Wait for the calls that are under way. Later ones fail."""
        while self._route(None):
            time.sleep(0.001)


@functools.cache
def handler_address() -> int:
    gate = Gate()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gate))  # XLA's threads outlive this module
    atexit.register(gate.close)
    return gate.address
