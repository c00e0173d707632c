"""Running one program on each engine, with and without its optional passes."""

import contextlib
import functools
import io
import itertools
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions
from atlasasm.engines.cpu import c_engine
from atlasasm.engines.cpu import engine as cpu_engine
from atlasasm.engines.device import opencl
from helpers.tools import missing


class Setup(NamedTuple):
    engine: str
    opt: int | None = None
    is_large: bool = False  # within `ready` or `outcome`, any launch gets a fast version

    def __str__(self):
        if self.is_large:
            return f"{self.engine}-fast"
        return self.engine if self.opt is None else f"{self.engine}-O{self.opt}"

    def compile(self, program, kernel=None, **options):
        return atlasasm.compile(program, kernel, engine=self.engine, opt=self.opt, **options)


SETUPS = [Setup(engine, opt) for engine in ("vector", "native") for opt in (0, None)]
PLAINEST = SETUPS[0]

# It is slow to compile and seldom used, so the costlier tests give it fewer programs.
PLAIN_NATIVE = Setup("native", 0)

FAST_NATIVE = Setup("native", is_large=True)

# Those that go through a C, OpenCL or CUDA compiler. Without a GPU, `cuda` runs under the shim.
C, OPENCL, CUDA = EXTERNAL = [Setup(engine) for engine in ("c", "opencl", "cuda")]
DEVICES = [OPENCL, CUDA]

_PRINTS = "the printed text"

every_setup = pytest.mark.parametrize("setup", SETUPS, ids=str)


def on_every_engine(*external):
    """`SETUPS`, and these of `EXTERNAL` or else all. The `setup` fixture makes each ready."""
    setups = [*SETUPS, *(external or EXTERNAL)]
    return pytest.mark.parametrize("setup", setups, ids=str, indirect=True)


def require(setup):
    """Without the setup's compiler or device the test skips, but fails in CI."""
    obstacle = {"c": c_engine.obstacle, "opencl": opencl.obstacle}.get(setup.engine)
    if reason := obstacle and obstacle():
        missing(reason)


@contextlib.contextmanager
def ready(setup):
    if setup.engine == "cuda":
        from helpers.cuda_shim import cuda_device

        with cuda_device():
            yield setup
        return
    require(setup)
    with _sized(setup):
        yield setup


def _sized(setup):
    lanes = 0 if setup.is_large else cpu_engine.LARGE_LANES
    return mock.patch.object(cpu_engine, "LARGE_LANES", lanes)


def without_inlining():
    """On a CPU, a function that has several callers is treated as too large to inline."""
    options = functools.partial(CompileOptions, inlining_growth=0)
    return mock.patch.object(cpu_engine, "CompileOptions", options)


def compacted():
    """On a CPU, every kernel gets the code for accesses that a large one would."""
    limits = {"inline_plain_ops": 0, "inline_access_ops": 0, "shortest_outlined_row": 3}
    options = functools.partial(CompileOptions, **limits, fewest_outlined_accesses=1)
    return mock.patch.object(cpu_engine, "CompileOptions", options)


def named_outputs(program, kernel, result):
    """What a call returned, by the names of the outputs."""
    buffers = atlasasm.compile(program, kernel).signature.buffers
    names = [buffer.name for buffer in buffers if buffer.direction != "in"]
    return dict(zip(names, [result] if len(names) == 1 else result or [], strict=True))


def bits(array):
    return array.view(f"u{array.itemsize}")


def outcome(setup, program, arguments):
    """The text of the fault, or the bits of R and of each output. Both come with the prints."""
    backend = atlasasm.Backend()
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed, _sized(setup):
            result = setup.compile(program, backend=backend, timeout=60)(**arguments)
    except atlasasm.Fault as fault:
        return "\n".join([str(fault), *_sure_prints(printed.getvalue(), fault)])
    outputs = {"R": backend.resonance, **named_outputs(program, None, result)}
    return {name: bits(array) for name, array in outputs.items()} | {_PRINTS: printed.getvalue()}


def _sure_prints(text, fault):
    """Those of the lower blocks and the faulting lane. A line starts with its block and lane."""
    for line in text.splitlines():
        block, lane = map(int, line.split()[:2])
        if block < fault.block or (block, lane) == (fault.block, fault.lane):
            yield line


def _first_difference(got, want):
    pairs = itertools.zip_longest(got.split("\n"), want.split("\n"))
    return "{!r} is not {!r}".format(*next(pair for pair in pairs if pair[0] != pair[1]))


def assert_same_outcome(got, want, context):
    if isinstance(got, str) or isinstance(want, str):
        got, want = (x if isinstance(x, str) else "no fault" for x in (got, want))
        assert got == want, f"{context}: {_first_difference(got, want)}"
        return
    printed = got.get(_PRINTS), want.get(_PRINTS)
    assert printed[0] == printed[1], f"{context}: {_first_difference(*printed)}"
    for name in filter(_PRINTS.__ne__, want):
        wrong = np.argwhere(got[name] != want[name])
        at = tuple(wrong[0].tolist()) if len(wrong) else None
        assert at is None, (
            f"{context}: {name}{list(at)} is {got[name][at]:#x}, not {want[name][at]:#x}; "
            f"{len(wrong)} differ"
        )
