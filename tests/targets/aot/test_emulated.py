"""ARM code, under qemu, gives what the other engines give."""

import functools

import numpy as np
import pytest

import atlasasm
from atlasasm.runtime.abi import C_FLAGS
from helpers.cases import read_cases
from helpers.emulated import EMULATIONS, register
from helpers.engines import PLAINEST, Setup, assert_same_outcome, outcome
from helpers.generator import generate
from helpers.packages import built, output_of
from helpers.tools import ROOT, system_tool

FIXED_LENGTHS = [Setup(name) for name in EMULATIONS if "only" in name]
SETUPS = [*(Setup(name) for name in EMULATIONS if "only" not in name), Setup("neon", 0)]
FILES = sorted((ROOT / "tests/engines/cases").glob("*.atl"))
CASES = [case for path in FILES for case in read_cases(path)]
SEEDS = 8


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    register(monkeypatch)


@pytest.mark.parametrize("setup", SETUPS, ids=str)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case, setup):
    case.check(setup)


@functools.lru_cache(maxsize=1)
def prepared(seed):
    source, arguments = generate(seed, faulty=seed % 4 == 3)
    program = atlasasm.assemble(source, name=f"seed-{seed}.atl")
    return program, arguments, outcome(PLAINEST, program, arguments)


@pytest.mark.parametrize("setup", SETUPS, ids=str)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_generated_program_agrees_with_the_vector_engine(seed, setup):
    program, arguments, expected = prepared(seed)
    assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")


@pytest.mark.parametrize("number", range(0, len(CASES), 11))
def test_a_case_at_a_fixed_length_of_sve(number):
    CASES[number].check(FIXED_LENGTHS[number % len(FIXED_LENGTHS)])


@pytest.mark.parametrize(("seed", "setup"), list(enumerate(FIXED_LENGTHS)), ids=str)
def test_a_generated_program_at_a_fixed_length_of_sve(seed, setup):
    program, arguments, expected = prepared(seed)
    assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")


def test_pools_outlive_a_launch():
    backend = atlasasm.Backend("neon")
    given, doomed = backend.allocate_pool(4), backend.allocate_pool(1)
    backend.copy_to_pool(given, 0, np.uint32([41]))
    source = f"""
        mov.u64 r0, {given}
        pool.load.u32 r1, r0, 0
        add.u32 r1, r1, 1
        pool.store.u32 r0, 0, r1
        pool.alloc r2, 8
        pool.store.u32 r2, 4, r1
        mov.u64 r0, {doomed}
        pool.free r0
    """
    backend.execute_program(atlasasm.assemble(source))
    assert backend.pool_view(given, "u32").tolist() == [42]
    assert backend.pool_view(doomed + 1, "u32").tolist() == [0, 42]
    with pytest.raises(atlasasm.AtlasError, match="no pool has the handle"):
        backend.pool_size(doomed)


CHOICES = """
.kernel k
.in x f32[n]
.out y f32[2, n]
.lanes n
.block {block}
    ldg.f32 r0, x[%gid]
    min.f32 r1, r0, 1
    stg.f32 y[0, %gid], r1
    setgt.f32 p0, r0, 2
    sel.f32 r1, p0, r0, 2
    stg.f32 y[1, %gid], r1
.end
"""
CALLER = """
#include <stdio.h>
#include "k.h"
int main(void) {
    union { uint32_t bits[4]; float x[4]; } in = {{0x7F800001, 0xFF800001, 0x7FC00000, 0x40400000}};
    float y[8];
    k_arguments arguments = {.n = 4, .x = in.x, .y = y};
    if (k_launch(&arguments, NULL, NULL) != ATLAS_OK) return 1;
    for (int i = 0; i < 8; i++) printf("%g ", y[i]);
}
"""


@pytest.mark.parametrize("block", [1, 4])
def test_a_choice_by_order_keeps_a_signalling_nan_out(block):
    x = np.uint32([0x7F80_0001, 0xFF80_0001, 0x7FC0_0000, 0x4040_0000]).view(np.float32)
    y = atlasasm.compile(atlasasm.assemble(CHOICES.format(block=block)), engine="neon")(x=x)
    assert y.tolist() == [[1, 1, 1, 1], [2, 2, 2, 3]]


@pytest.mark.parametrize("block", [1, 4])
@pytest.mark.parametrize(
    "compiler", [["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]], ids=str
)
def test_so_does_c_that_is_compiled_for_arm(compiler, block, tmp_path):
    system_tool("aarch64-linux-gnu-gcc")  # Clang uses its headers
    (tmp_path / "k.atl").write_text(CHOICES.format(block=block))
    (tmp_path / "main.c").write_text(CALLER)
    code = built(tmp_path / "k.atl", "c", tmp_path / "package") / "codegen" / "c"
    output_of(*compiler, *C_FLAGS, "-Wno-psabi", "-c", code / "k.c", cwd=tmp_path)
    linked = "main.c", "k.o", "-I", code, "-static", "-pthread", "-lm"
    output_of("aarch64-linux-gnu-gcc", *linked, cwd=tmp_path)
    assert output_of("qemu-aarch64", tmp_path / "a.out") == "1 1 1 1 2 2 2 3 "
