"""Faults, findings and the debugger speak of a Numba kernel as its source does."""

import linecache

import numpy as np
import pytest

import atlasasm
from atlasasm.api.monitors import monitoring
from atlasasm.api.post_mortem import SavingMonitor
from atlasasm.emulator.numba import install


def fault_of(launch, *arguments):
    with pytest.raises(atlasasm.Fault) as caught:
        launch(*arguments)
    return caught.value


def test_a_fault_has_the_element_the_lines_and_the_names(cuda):
    @cuda.jit(device=True)
    def below(a, i):
        return a[i + 1, 2].y

    @cuda.jit
    def shift(points, out):
        out[cuda.grid(1)] = below(points, cuda.grid(1))

    points = cuda.to_device(np.ones((4, 3), [("x", "f4"), ("y", "i2")]))
    text = str(fault_of(shift[1, 4], points, np.zeros(4)))
    assert "out-of-bounds read past the end of points, which has the shape (4, 3)" in text
    assert "that of points[4, 2].y, and also of points[3, 5]" in text
    assert "return a[i + 1, 2].y" in text and "in below, called here" in text
    assert "launch 1 of shift, from " in text and "from to_device at " in text
    shift[1, 3](points, out := np.zeros(4))
    assert out.tolist() == [1, 1, 1, 0]


def test_shared_arrays_and_barriers_have_their_python_names(cuda):
    @cuda.jit
    def mirror(a):
        unused = cuda.shared.array(2, np.int8)  # noqa: F841
        tile = cuda.shared.array((2, 32), np.float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        tile[y, x] = x
        a[y, x] = tile[1 - y, x]

    text = str(fault_of(mirror[1, (32, 2)], np.zeros((2, 32))))
    assert "tile[0, 0]" in text or "tile[1, 0]" in text
    assert "put a cuda.syncthreads() between" in text


def test_checking_finds_a_race_and_an_unwritten_read(cuda):
    @cuda.jit
    def total(a, out):
        out[0] += a[cuda.grid(1)]

    with pytest.raises(atlasasm.AtlasError) as caught, atlasasm.checking():
        total[1, 32](cuda.device_array(32), np.zeros(1))
    assert "writes out[0]" in str(caught.value)
    assert "reads a[0], which nothing has written" in str(caught.value)


@pytest.mark.parametrize("debug", [False, True])
def test_the_debugger_has_pythons_values(cuda, debug):
    install(debug=debug)

    @cuda.jit
    def overrun(out, a, pair, z, early):
        tile = cuda.shared.array((2, 2), np.int32)
        tile[1, 0] = early
        total = 0
        for n in range(3):
            total += a[0, n]
        row = tile[1, 0] * 100 + 1 // (early - 7)  # no exception, even in a debug build
        out[row] = total

    a = cuda.to_device(np.arange(24.0).reshape(4, 6))[:2, ::2]
    with monitoring(SavingMonitor()):  # for an exact replay
        fault = fault_of(overrun[1, 1], np.zeros(1), a, (5, 2.5), 1 + 2j, 7)
    debugger = atlasasm.Debugger(fault)
    wanted = {
        "a": "{{0.0, 2.0, 4.0}, {6.0, 8.0, 10.0}}",
        "a[1, -1]": "10.0",
        "a.shape": "{2, 3}",
        "a.size + a.ndim + a.strides[1]": "24",
        "pair[1]": "2.5",
        "z.imag": "2.0",
        "early": "7",
        "tile[1, 0]": "7",
        "cuda.threadIdx.x == 0 and True": "true",
    }
    for text, value in (wanted | {"row": "700"}).items():
        assert debugger.execute(f"print {text}").strip() == f"{text} = {value}"
    assert "6.0" in debugger.execute("print total")
    assert "overrun(out=" in debugger.execute("backtrace")


def test_a_post_mortem_has_variables_and_leaves_the_programs_own_code(cuda):
    table, scale = np.arange(8) * 3, 1

    @cuda.jit
    def fetch(a, j):
        at = table[j] * scale
        return a[at]

    @cuda.jit
    def gather(x, y):
        i = cuda.grid(1)
        y[i] = fetch(x, i)

    with monitoring(SavingMonitor()):
        fault = fault_of(gather[1, 8], np.ones(8), np.ones(8))
    own = dict(fetch.overloads), dict(gather.overloads)
    debugger = atlasasm.Debugger(fault)
    assert (debugger.evaluate("at"), debugger.evaluate("j")) == (9, 3)
    assert "i = 3  by i = cuda.grid(1)" in debugger.execute("why/4 at")
    assert own == (fetch.overloads, gather.overloads)


def test_a_kernel_whose_constant_has_changed_is_not_compiled_again(cuda):
    shift = 8

    @cuda.jit
    def overrun(x):
        at = cuda.grid(1) + shift
        x[at] = 1

    with monitoring(SavingMonitor()):
        fault = fault_of(overrun[1, 1], np.ones(8))
    shift = 9
    debugger = atlasasm.Debugger(fault)
    with pytest.raises(atlasasm.AtlasError, match="put `atlas-cuda --debug` before your command"):
        debugger.evaluate("at")


def test_evaluate_gives_every_row_of_a_strided_array(cuda):
    @cuda.jit
    def overrun(a):
        a[9, 0, 0] = 1

    whole = np.arange(48.0).reshape(2, 4, 6)
    with monitoring(SavingMonitor()):
        fault = fault_of(overrun[1, 1], cuda.to_device(whole)[:, :3, ::2])
    assert atlasasm.Debugger(fault).evaluate("a").tolist() == whole[:, :3, ::2].tolist()


def test_a_kernel_from_a_cell_of_ipython_has_its_source(cuda, monkeypatch):
    name, text = "<ipython-input-1-ab>", "@cuda.jit\ndef overrun(a):\n    a[5] = 1\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), names := {"cuda": cuda, "__name__": "cell"})
    assert "3 |     a[5] = 1" in str(fault_of(names["overrun"][1, 1], np.ones(2)))


def test_an_array_of_records_has_its_fields_in_a_debug_build(cuda):
    @cuda.jit
    def overrun(points):
        at = points[1].n
        points[at].x = 1

    points = np.array([(0.5, 1), (1.5, 7)], np.dtype([("x", "f4"), ("n", "i4")], align=True))
    with monitoring(SavingMonitor()):
        debugger = atlasasm.Debugger(fault_of(overrun[1, 1], points))
    assert (debugger.evaluate("at"), debugger.evaluate("points[1]")) == (7, {"x": 1.5, "n": 7})
