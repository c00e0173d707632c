"""Generated programs give the same bits, or the same fault, on every engine."""

import functools

import pytest

import atlasasm
from support.engines import PLAINEST, SETUPS, assert_same_outcome, outcome
from support.generator import generate

DEFAULT_SEEDS = 24
ALL_SEEDS = 400

SEEDS = [
    pytest.param(seed, marks=[pytest.mark.sweep] if seed >= DEFAULT_SEEDS else [])
    for seed in range(ALL_SEEDS)
]


@functools.lru_cache(maxsize=1)
def prepared(seed):
    source, arguments = generate(seed, faulty=seed % 4 == 3)
    program = atlasasm.assemble(source, name=f"seed-{seed}.atl")
    return program, arguments, outcome(PLAINEST, program, arguments)


@pytest.mark.parametrize("setup", [setup for setup in SETUPS if setup != PLAINEST], ids=str)
@pytest.mark.parametrize("seed", SEEDS)
def test_engines_agree(seed, setup):
    program, arguments, expected = prepared(seed)
    assert seed % 4 == 3 or not isinstance(expected, str), expected
    assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")
