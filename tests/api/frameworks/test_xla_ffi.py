"""XLA's side of a custom call, made by hand. jax_cases.py compares the structs with the header."""

import ctypes
from ctypes import POINTER, addressof, pointer, sizeof

import numpy as np
import pytest

import atlasasm
from atlasasm.api.frameworks import xla_ffi
from atlasasm.api.frameworks import xla_structs as xla
from atlasasm.api.frameworks.operations import array_type
from helpers import frameworks as k
from helpers.frameworks import call_of, numbers, same_bits

X, Y = numbers(37), numbers(38)[1:]
CANCELLED = 1


class Xla:
    """Its calls return None, or an error's code and message."""

    def __init__(self, address):
        self._handler = ctypes.CFUNCTYPE(ctypes.c_void_p, POINTER(xla.CallFrame))(address)
        self.api = xla.Api(XLA_FFI_Error_Create=xla.ErrorCreate(self._create_error))

    def _create_error(self, arguments):
        self._error = arguments[0].errc, arguments[0].message.decode()
        return 8

    def send(self, **fields):
        frame = xla.CallFrame(sizeof(xla.CallFrame), api=pointer(self.api), **fields)
        return self._handler(frame) and self._error

    def call(self, key, operands, results):
        def buffers(arrays):
            made = [pointer(xla.Buffer(data=x.ctypes.data)) for x in arrays]
            return (POINTER(xla.Buffer) * len(made))(*made)

        text = ctypes.create_string_buffer(key.encode())
        span, kind = xla.ByteSpan(addressof(text), len(key)), ctypes.c_int(xla.STRING_ATTRIBUTE)
        return self.send(
            args=xla.Args(size=len(operands), args=buffers(operands)),
            rets=xla.Rets(size=len(results), rets=buffers(results)),
            attrs=xla.Attrs(size=1, types=pointer(kind), attrs=pointer(pointer(span))),
        )

    def launch(self, kernel, arguments, results, batch=()):
        return self.call(
            key_of(kernel, arguments, results, batch),
            [x for x in arguments.values() if type(x) is np.ndarray],
            results,
        )


def key_of(kernel, arguments, results, batch=()):
    arrays = {name: x for name, x in arguments.items() if type(x) is np.ndarray}
    items = {name: x[(0,) * len(batch) + (...,)] for name, x in arrays.items()}
    call, _ = call_of(kernel._operation(), arguments | items)
    operands, results = (tuple(array_type("", x) for x in xs) for xs in (arrays.values(), results))
    return xla_ffi.key_of(xla_ffi.Launch(call, operands, results, batch))


@pytest.fixture
def runtime():
    return Xla(xla_ffi.handler_address())


def test_the_query_of_the_version(runtime):
    metadata = xla.Metadata(traits=1)
    query = xla.MetadataExtension(xla.ExtensionBase(type=xla.METADATA_EXTENSION), pointer(metadata))
    assert runtime.send(extension_start=addressof(query)) is None
    version = metadata.api_version
    assert (version.major_version, version.minor_version, metadata.traits) == (0, 3, 0)
    runtime.api.api_version.major_version = 1
    assert (
        "this jaxlib has version 1.0 of XLA's FFI"
        in runtime.send(extension_start=addressof(query))[1]
    )


def test_a_workload_cannot_change_its_copy_of_an_operand(runtime):
    clear = atlasasm.workload(lambda x, a: None if a == 1 else x.fill(0))
    assert "read-only" in runtime.launch(clear, {"x": X, "a": np.array(2)}, [])[1]


def test_a_call_runs_in_xlas_memory(runtime):
    y = np.full(74, 77, np.float32)
    with k.watching_addresses() as seen:
        assert runtime.launch(k.spread, {"x": X}, [y]) is None
    assert seen == [{"x": X.ctypes.data, "y": y.ctypes.data}]
    assert same_bits(y, k.spread(X))
    assert runtime.launch(k.spread, {"x": X[:0]}, [y[:0]]) is None


def test_a_batch_with_an_operand_that_is_written(runtime):
    xs, ys = numbers(1, 3, 5), numbers(2, 3, 5)
    wanted = ys + xs[..., ::-1]
    assert runtime.launch(k.add_reversed, {"x": xs, "y": ys}, [ys], (2, 3)) is None
    assert same_bits(ys, wanted)


def test_errors_go_as_text(runtime):
    at = np.int32([[0], [37]])
    with pytest.raises(atlasasm.Fault) as plain:
        k.gather(X, at[1])
    code, text = runtime.launch(k.gather, {"x": X[None], "at": at}, [np.zeros((2, 1), "f4")], (2,))
    assert code == xla.FAILED_PRECONDITION
    assert text == f"{plain.value}\nnote: this is item [1] of the batch that vmap made"

    @atlasasm.workload
    def careless(x):
        x[0] = 1

    careless._operation = lambda: atlasasm.Workload._operation(careless, ())
    _, text = runtime.launch(careless, {"x": X.copy()}, [])
    assert "x[0] = 1" in text
    assert "read-only" in text


def test_keys(runtime):
    def key(kernel, a):
        return key_of(kernel, {"x": X, "y": Y, "a": a}, [X])

    first, again = (key(k.assembled_saxpy(), 0.0) for _ in range(2))
    assert first != again
    stems = [x.rpartition(".")[0] for x in (first, again, key(k.saxpy, 0.0), key(k.saxpy, -0.0))]
    assert stems[0] == stems[1]
    assert len(set(stems)) == 3
    message = "this computation calls saxpy, but it was traced in another process"
    assert runtime.call("saxpy.1234.0", [], []) == (xla.INVALID_ARGUMENT, message)


def test_the_gate():
    gate = xla_ffi.Gate()
    runtime = Xla(gate.address)
    gate._route(silent := xla_ffi._Handler(lambda frame, answer: None))
    assert runtime.send() == (CANCELLED, "the call into atlasasm was interrupted.")
    gate.close()
    del silent
    assert runtime.send() == (CANCELLED, "Python is exiting.")
