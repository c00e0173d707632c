"""Generated programs give the same bits and prints, or the same fault, on every engine."""

import functools
import itertools
import re
import statistics

import pytest

import atlasasm
from atlasasm.isa.opcode import Order, Scope
from atlasasm.isa.operands import array_of
from atlasasm.isa.table import OPCODES
from helpers.comparing import compare
from helpers.engines import (
    DEVICES,
    EXTERNAL,
    FAST_NATIVE,
    PLAIN_NATIVE,
    PLAINEST,
    SETUPS,
    Setup,
    assert_same_outcome,
    compacted,
    outcome,
    ready,
    without_inlining,
)
from helpers.generator import generate
from helpers.seeds import failures

# The number of seeds for each setup.
SEEDS = {setup: 96 for setup in SETUPS if setup != PLAINEST} | {PLAIN_NATIVE: 16, FAST_NATIVE: 16}
SEEDS |= dict.fromkeys(EXTERNAL, 8) | {Setup(x.engine, 0): 2 for x in EXTERNAL}

RUNS = [(seed, x) for seed in range(max(SEEDS.values())) for x in SEEDS if seed < SEEDS[x]]


@functools.lru_cache(maxsize=2)
def prepared(seed, for_devices):
    faulty = seed % 4 == 3
    source, arguments = generate(seed, faulty=faulty, for_devices=for_devices)
    program = atlasasm.assemble(source, name=f"seed-{seed}.atl")
    expected = outcome(PLAINEST, program, arguments)
    assert faulty or not isinstance(expected, str), expected
    return program, arguments, expected


@pytest.mark.parametrize(("seed", "setup"), RUNS, ids=str)
def test_engines_agree(seed, setup):
    program, arguments, expected = prepared(seed, Setup(setup.engine) in DEVICES)
    with ready(setup):
        assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")


@pytest.mark.parametrize("seed", range(8))
def test_engines_agree_where_functions_are_too_large_to_inline(seed):
    sources = (generate(x, faulty=seed % 4 == 3) for x in range(1000 + seed, 2000, 8))
    source, arguments = next(x for x in sources if re.search(r"(call @L\d+\n) +\1", x.source))
    program = atlasasm.assemble(source)
    with without_inlining():
        got = outcome(Setup("native"), program, arguments)
    assert_same_outcome(got, outcome(PLAINEST, program, arguments), source)


@pytest.mark.parametrize("seed", range(6))
def test_engines_agree_where_accesses_are_compact(seed):
    program, arguments, expected = prepared(seed, False)
    with compacted():
        assert_same_outcome(outcome(Setup("native"), program, arguments), expected, f"seed {seed}")


@pytest.mark.parametrize(
    ("seed", "setup"),
    list(enumerate([Setup("native"), FAST_NATIVE, PLAIN_NATIVE, *EXTERNAL])),
    ids=str,
)
def test_engines_agree_on_calls_of_intrinsics(seed, setup):
    source, arguments = generate(seed, for_devices=setup in DEVICES, brief=True, intrinsics=True)
    program = atlasasm.assemble(source)
    assert "intrinsic." in source
    with ready(setup):
        got = outcome(setup, program, arguments)
    assert_same_outcome(got, outcome(PLAINEST, program, arguments), source)


def code_of(program):
    (kernel,) = program._linked.kernels.values()
    return kernel.image.code


def test_the_compared_programs_use_the_whole_instruction_table():
    missing = {*OPCODES, *Order, *Scope, "Indirect", "LocalName"}
    missing |= {(name, order) for name in ("ld", "st") for order in OPCODES[name].orders}
    plain = (generate(seed, faulty=seed % 4 == 3) for seed in range(SEEDS[Setup("native")]))
    for generated in itertools.chain([generate(0, brief=True, intrinsics=True)], plain):
        for x in code_of(atlasasm.assemble(generated.source)):
            missing -= {x.opcode.name, x.order, x.scope, (x.opcode.name, x.order)}
            if x.memory:
                missing -= {type(x.memory).__name__, type(array_of(x.memory)).__name__}
        if not missing:
            break
    assert missing == set()


def test_most_lanes_run_hundreds_of_instructions_to_the_end():
    runs = [prepared(seed, False) for seed in range(16) if seed % 4 != 3]
    assert min(len(code_of(program)) for program, _, _ in runs) > 200
    assert statistics.mean(expected["ended"].mean() for _, _, expected in runs) > 0.5


def test_a_sample_of_the_long_comparison():
    assert failures(compare, range(20_000, 20_028)) == {}
